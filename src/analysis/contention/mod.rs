//! Finds the cache lines that threads fight over, says whether the sharing is false or true, and names the fix.
//!
//! ```text
//!            +--> hardware --+
//! accesses --+               +--> contended lines --> findings --> gate
//!            +--> timed -----+    and programs
//! ```
//!
//! Hardware says of each sampled load whether another core answered it, while the timer and ptrace show only where
//! threads were waiting. So each has its own way to find the conflicts on a line. One `verdict` then judges those, by
//! the `groups` of bytes that are used together, and both end in the same list of contended lines. `findings`
//! gives those their fields, source lines and advice. Names come last, because reading debug information is slow and
//! few lines are reported.

pub(super) mod blind_spots;
mod chance;
mod contended;
mod findings;
pub mod gate;
mod groups;
mod hardware;
mod inspect;
mod locks;
pub(super) mod programs;
mod sets;
mod timed;
mod verdict;

pub use self::findings::{FindingsError, findings, findings_of};
pub use self::inspect::Inspector;
