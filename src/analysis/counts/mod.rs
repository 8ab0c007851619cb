//! Turns a [`Plan`] and its [`Reading`]s into the rows of a report, for a live run and for a recorded one alike.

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

pub use self::core_kinds::lacks_yardstick;
pub use self::history::History;
pub use self::layout::{Layout, View};
pub use self::naming::merge_events;
pub use self::plan::{Cell, Plan, PlannedEvent, PlannedMetric, PmuRole, refusal_notes, user_only_note};
pub use self::reading::{Count, Dropped, Reading, misses_most};
pub use self::reporter::Reporter;
pub use self::sum::Span;
pub use self::withheld::withheld_events;
