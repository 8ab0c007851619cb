//! Turns the values of counters into the rows of a report, for a live run and for a recorded one alike.
//!
//! ```text
//!   Request --> Plan --> Readings --> Reporter --> StatReport --> render
//!               \____________/
//!             recorded and replayed
//! ```
//!
//! A [`Plan`] says which events are counted, and on which CPUs and threads. A [`Reading`] holds the value of every
//! counter at one instant. `collect::counters` makes both from the kernel, and [`recording`] reads both from a file.
//! The [`Reporter`] needs only those, the topology and a [`View`], so one code path serves `stat` and `stat report`.
//!
//! Readings are not summed or scaled when they are taken. If they were, a recording could be shown only in the grouping
//! that it was made with, and each counter could not be scaled by its own running time.
//!
//! | File | Job |
//! |---|---|
//! | `naming`, `locate`, `layout` | Decide, once for a run, which counters add up to which row. |
//! | `metrics`, `metric_layout` | Bind the formulas of metrics to events, and decide where each is computed. |
//! | `sum`, `reporter` | Add up the counters of each reading, and evaluate the metrics. |
//! | `core_kinds`, `withheld` | Correct for hybrid CPUs, and for hypervisors that hide events. |
//! | `history` | Keeps a bounded number of readings for a chart. |
//!
//! Some terms recur. An event's *origin* is a number shared by all the events that one typed name expanded to, as on
//! each kind of core. A *box* is one instance of an uncore PMU, such as one memory controller, and its *domain* is the
//! set of CPUs that it counts for. A *tool event*, such as `duration_time`, is computed by percache and has no counter.

mod core_kinds;
mod history;
mod layout;
mod locate;
mod metric_layout;
pub mod metrics;
mod naming;
mod plan;
mod reading;
pub mod recording;
mod reporter;
mod sum;
mod withheld;

pub use self::core_kinds::lacks_reference_event;
pub use self::history::History;
pub use self::layout::{RowLayout, View};
pub use self::naming::merge_events;
pub use self::plan::{CounterSite, Plan, PlannedEvent, PlannedMetric, PmuRole, refusal_notes, user_only_note};
pub use self::reading::{Count, Dropped, Reading, misses_most};
pub use self::reporter::Reporter;
pub use self::sum::Deltas;
pub use self::withheld::withheld_events;
