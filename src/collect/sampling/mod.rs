//! Records samples of a program or of the whole machine to a perf.data file, for `mem` and `c2c`.
//!
//! There are three ways to get samples. The hardware and the timer both use perf events: `plan` or `timer` chooses
//! the events, `open` opens them, and `run` empties the kernel's buffers until the workload ends. `ptrace` needs no
//! perf events, and makes up records of the same form itself. All three hand their records to `file`:
//!
//! ```text
//!                              +--> convert --+   (only the timer's and ptrace's)
//! buffers or ptrace --> file --+--------------+--> perf.data
//!                        |
//!                        +--> capture, watcher
//! ```
//!
//! `capture` keeps the mapped binaries open, and `watcher` looks for work that the samples miss. When the recording
//! has ended, `names` stores what those binaries say about everything that was sampled. A JVM's names are in no binary,
//! so `jvms` reads them as the samples arrive.
//!
//! The one-step commands record to a temporary file too. Analysing in memory would be a little quicker, but then they
//! could differ from `record` followed by `report`.

mod alongside;
mod backlog;
mod buffers;
mod capture;
mod convert;
mod error;
mod file;
mod go_test;
mod header;
mod jvms;
mod live_code;
mod measured_jvms;
pub mod memory_events;
mod names;
mod open;
mod plan;
mod ptrace;
mod recovery;
mod registers;
mod reloads;
mod request;
mod run;
mod snapshot;
mod timer;
mod watcher;
mod workload;

use std::fs::File;

pub use self::alongside::Alongside;
pub use self::capture::Capture;
pub use self::error::SamplingError;
pub use self::names::keep_names;
pub use self::ptrace::probe as probe_ptrace;
pub use self::request::{CallGraph, Choice, Kinds, Need, Privilege, Rate, Request};
use crate::event::Resolver;
use crate::note::Note;
use crate::perfdata::Sampler;

/// Receives the messages for the user during a recording.
pub trait Observer {
    /// A warning, or something that the user should know when reading the report.
    fn note(&mut self, note: Note);
    /// Something that is happening now.
    fn progress(&mut self, text: &str);
    /// Describes an event that has been opened. It is shown only with `-v`.
    fn detail(&mut self, text: &str);
}

/// Counts of what was recorded, and of what was lost on the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCounts {
    pub samples: u64,
    /// Records for which a buffer had no room. Nearly all are samples.
    pub lost: u64,
    /// Samples that the hardware took and the driver could not make sense of.
    pub dropped: u64,
    pub throttles: u64,
    pub trace_bytes: u64,
    pub trace_gaps: u64,
    /// Parts of a trace in which a sample was due while the last was still under way.
    pub collisions: u64,
    pub file_bytes: u64,
}

pub struct Outcome {
    /// The exit status of the workload.
    pub status: u8,
    pub sampler: Sampler,
    pub counts: RecordCounts,
    /// The recording, open for reading and writing. `None` if it went to a pipe.
    pub file: Option<File>,
    /// The binaries as they were when they ran.
    pub capture: Capture,
}

pub fn record(resolver: &Resolver, request: &Request, observer: &mut dyn Observer) -> Result<Outcome, SamplingError> {
    if request.choice == Choice::Ptrace {
        ptrace::check_request(request)?;
    }
    let for_go = go_test::with_debug_info(&request.command).map(|command| Request { command, ..request.clone() });
    if for_go.is_some() {
        observer.note(
            format!("percache passes `{}` to Go, so that the findings can name fields.", go_test::KEEP_DEBUG_INFO)
                .into(),
        );
    }
    let request = for_go.as_ref().unwrap_or(request);
    let mut workload = workload::Workload::hold(request, observer)?;
    let recorded = match request.choice {
        Choice::Ptrace => ptrace::record(resolver.machine, request, &mut workload, observer),
        _ => run::record(resolver, request, &mut workload, observer),
    };
    let status = workload.finish(recorded.is_err(), observer);
    recorded.map(|outcome| Outcome { status, ..outcome })
}

/// Checks a request as far as that is possible without opening an event.
pub fn check(resolver: &Resolver, request: &Request) -> Result<(), SamplingError> {
    match request.choice {
        Choice::Timer => registers::check_request(request),
        Choice::Ptrace => ptrace::check_request(request),
        _ => match plan::Plan::for_hardware(resolver, request) {
            Err(SamplingError::NoMemoryPmu { .. }) if request.allows_timer() => Ok(()),
            planned => planned.map(drop),
        },
    }
}
