//! The memory accesses of a recording, as one stream for every sampler.
//!
//! Samplers differ in what they measure. PEBS, IBS, SPE and POWER's PMU give the address of one access in each sample.
//! The timer and ptrace give only a thread's registers, from which the accesses around the interrupted instruction
//! are worked out. A [`Stream`] hides that difference: it gives each sample with its [`Access`]es, and what a
//! sampler cannot know is `None`. Every report reads this stream, so no two of them can disagree about an address.
//!
//! ```text
//! hardware sample ------------------------------------------------+
//!                                                                 +--> Stream
//! registers --> recover --+--> timeline --> window --> refine ----+
//!                         |
//! stored batch -----------+
//! ```
//!
//! The recorder normally runs `recover` itself and stores the result in batches, so that the registers and the stack,
//! which hold the program's private data, never reach the file. Only perf's recordings, and those made with
//! `--keep-registers`, are recovered when they are read.

mod access;
pub mod batch;
pub mod recover;
mod refine;
mod spread;
mod stream;
pub mod timeline;
pub mod window;

pub use self::access::{Access, AccessKind, Callers, Decoding, Origin, Sampled};
pub use self::stream::Stream;
