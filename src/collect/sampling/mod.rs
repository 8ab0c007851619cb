//! Recording samples: a [`Request`] becomes a plan of events, whose buffers are copied to a perf.data file.

mod backlog;
mod buffers;
mod capture;
mod convert;
mod error;
mod file;
mod go_test;
mod header;
mod live_code;
pub mod memory_events;
mod names;
mod open;
mod plan;
mod ptrace;
mod registers;
mod request;
mod run;
mod snapshot;
mod timer;
mod watcher;
mod workload;

use std::fs::File;

pub use self::capture::Capture;
pub use self::error::SamplingError;
pub use self::names::keep_names;
pub use self::ptrace::probe as probe_ptrace;
pub use self::request::{CallGraph, Choice, Kinds, Need, Privilege, Rate, Request};
use crate::event::Resolver;
use crate::perfdata::Sampler;

/// Takes what there is to say during a recording.
pub trait Observer {
    /// Something to know when reading the samples.
    fn note(&mut self, text: String);
    /// Something that is happening now.
    fn progress(&mut self, text: &str);
    /// An event that is open, for those who ask.
    fn detail(&mut self, text: &str);
}

/// What went into a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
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
    /// The workload's.
    pub status: u8,
    pub sampler: Sampler,
    pub tally: Tally,
    /// Open to read and write. `None` for a pipe.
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
        observer.note(format!("Go is given `{}`, so that the findings can name fields.", go_test::KEEP_DEBUG_INFO));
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

/// Finds what is wrong with a request, short of asking the kernel.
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
