//! Opens and reads the kernel's counters.
//!
//! 1. A [`Request`] names the events and the target. `metrics` adds the events that metrics need.
//! 2. `planner` decides on which CPUs and threads each event is opened, which gives the plan.
//! 3. `open` opens the counters. Where the kernel refuses, it settles for less and writes that into the plan.
//! 4. A [`Session`] switches the counters on and off, and reads them. Each read gives one reading.
//!
//! Nothing is summed or scaled here. The plan and the readings go to `analysis::counts`, and also to a [`Recorder`] if
//! the run is to be saved. That is why a report on a recording cannot differ from the live one.
//!
//! There are three ways to drive these steps. [`run()`] owns the loop: it starts a command, follows a [`Schedule`] and
//! hands each reading to an [`Observer`]. A [`Meter`] is for a caller with a loop of its own, such as `top`. A
//! [`Region`] counts a closure in this process.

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
