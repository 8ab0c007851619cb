//! The surroundings of a command that percache runs as an experiment, and not on the user's behalf.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::{WorkloadError, cannot, exec_error};
use crate::machine::CpuSet;
use crate::sys::{Child, Signals};

/// By default, a command inherits all of these from percache, and may run for any time.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// Its standard input, output and error.
    pub streams: Option<Arc<[File; 3]>>,
    /// The CPUs that it is pinned to.
    pub cpus: Option<CpuSet>,
    /// The variables that are set for it, by name and value.
    pub environment: Vec<(OsString, OsString)>,
    /// How long to wait for it. Ending it after that is the job of a [`super::ProcessTree`].
    pub time_limit: Option<Duration>,
}

impl Launch {
    /// Forks the command, which waits until it is released. Without streams of its own, `diverts_output` sends its
    /// standard output to standard error.
    pub fn hold(&self, command: &[OsString], signals: &Signals, diverts_output: bool) -> Result<Child, WorkloadError> {
        let errors = io::stderr();
        let streams = match &self.streams {
            Some(streams) => streams.each_ref().map(|file| Some(file.as_fd())),
            None => [None, diverts_output.then(|| errors.as_fd()), None],
        };
        let child = Child::hold_on(command, signals, streams, &self.environment).map_err(exec_error(command))?;
        if let Some(cpus) = &self.cpus {
            child.pin(cpus).map_err(cannot(format!("pin the command to CPU {cpus}")))?;
        }
        Ok(child)
    }
}
