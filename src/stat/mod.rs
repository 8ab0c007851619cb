//! Counting: a [`Request`] becomes a [`Plan`], a run gives [`Reading`]s, and a [`Reporter`] turns those into rows.

mod constants;
mod control;
mod counters;
mod error;
mod exits;
mod history;
mod layout;
mod locate;
mod meter;
mod metric_layout;
pub mod metrics;
mod naming;
mod open;
mod plan;
mod planner;
mod probe;
mod reading;
pub mod recording;
mod refusal;
mod region;
mod reporter;
mod run;
mod session;
mod sum;
mod watch;

pub use self::control::{Control, ControlSpec};
pub use self::error::{StatError, cannot};
pub use self::history::History;
pub use self::layout::{Layout, View};
pub use self::meter::Meter;
pub use self::naming::merge_events;
pub use self::open::{Opener, USER_ONLY_NOTE, add_modifier, with_room};
pub use self::plan::{Cell, Plan, PlannedEvent, PmuRole, REFUSAL_NOTE, refusal_notes};
pub use self::planner::{Request, Target, cpus_open_to_target, find_threads, usable_cpus};
pub use self::probe::Prober;
pub use self::reading::{Count, Reading};
pub use self::refusal::{Attempt, Reach, explain, is_denial};
pub use self::region::Region;
pub use self::reporter::Reporter;
pub use self::run::{
    GRACE, Observer, Schedule, Start, exec_error, exit_status, inheritance_note, plan_run, run, run_with,
};
pub use self::session::Session;
pub use self::sum::Span;
pub use self::watch::Watch;
