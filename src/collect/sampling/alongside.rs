//! Samples a workload that other code runs, on a thread of its own.
//!
//! `summary` counts and samples the same run. The counting code owns the command and the signals, and this file only
//! attaches a recorder. The recorder's thread is started while the signals are blocked, so it never receives one.

use std::io::{self, PipeWriter, Read};
use std::thread::{self, JoinHandle};

use super::workload::{Owner, Workload};
use super::{Observer, Outcome, Request, SamplingError, run};
use crate::collect::workload::cannot;
use crate::event::Resolver;
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::sys;

pub struct Alongside {
    /// The recording ends when this is closed.
    running: PipeWriter,
    recorder: JoinHandle<Result<Outcome, SamplingError>>,
}

impl Alongside {
    /// Returns once sampling is on, or has failed. `command` is the process of a command that waits for its `exec`.
    pub fn start(
        request: Request,
        command: Option<u32>,
        mut observer: impl Observer + Send + 'static,
    ) -> Result<Self, SamplingError> {
        let failed = || cannot("start the sampler");
        let ((ended, running), (mut is_ready, ready)) = (io::pipe().map_err(failed())?, io::pipe().map_err(failed())?);
        let record = move || {
            let machine = Machine::local(sys::mount_private_tracefs);
            let tables = Tables::of(&machine);
            let mut workload = Workload::attach(&request, command, Owner { ended, ready: Some(ready) })?;
            run::record(&Resolver::new(&machine, &tables, None), &request, &mut workload, &mut observer)
        };
        let recorder = thread::Builder::new().spawn(record).map_err(failed())?;
        // The recorder writes nothing. It closes its end when it is ready, and also if it fails.
        is_ready.read_to_end(&mut Vec::new()).map_err(failed())?;
        Ok(Self { running, recorder })
    }

    pub fn finish(self) -> Result<Outcome, SamplingError> {
        drop(self.running);
        self.recorder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
