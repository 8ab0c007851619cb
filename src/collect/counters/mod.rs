//! Opens and reads the kernel's counters. A [`Request`] becomes a plan, and a run of that plan gives readings.

mod constants;
mod drops;
mod error;
mod exits;
mod meter;
pub mod metrics;
mod open;
mod planner;
mod probe;
mod recorder;
mod region;
mod run;
mod schedule;
mod session;
mod set;

pub use self::drops::WatchExecs;
pub use self::error::StatError;
pub use self::meter::{Meter, live_reporter};
pub use self::open::Opener;
pub use self::planner::{Request, plan_run};
pub use self::probe::Prober;
pub use self::recorder::Recorder;
pub use self::region::Region;
pub use self::run::{Observer, run, run_with};
pub use self::schedule::Schedule;
pub use self::session::Session;
pub use self::set::inheritance_note;
