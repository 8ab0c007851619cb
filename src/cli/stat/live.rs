//! Sends a live run's readings to the screen and, under `stat record`, to a recording.

use std::io;

use anyhow::anyhow;

use super::printer::Printer;
use crate::analysis::counts::{Plan, Reading, View};
use crate::cli::output::ReaderLeft;
use crate::collect::counters::{Observer, Recorder};
use crate::draft;
use crate::machine::{Machine, Parts};
use crate::note::Note;
use crate::perfdata::Destination;
use crate::sys::describe_error;

pub struct Live<'a> {
    pub machine: &'a Machine,
    pub view: View,
    pub printer: Printer<'a>,
    pub recorder: Option<Recorder<'a>>,
    /// Whether the plan is only complete at the first reading, as for the threads of a command.
    pub plan_comes_late: bool,
    pub has_read: bool,
}

fn recording_error(destination: &Destination, error: &io::Error, is_kept: bool) -> anyhow::Error {
    if error.kind() == io::ErrorKind::BrokenPipe {
        return ReaderLeft.into();
    }
    anyhow!(
        "cannot write the recording to {destination}: {}\n{}{}",
        describe_error(error),
        draft::advice(error),
        if is_kept { " The readings that were already written can be read." } else { "" }
    )
}

impl Live<'_> {
    fn record(&mut self, act: impl FnOnce(&mut Recorder) -> io::Result<()>) -> anyhow::Result<()> {
        self.recorder.as_mut().map_or(Ok(()), |recorder| {
            act(recorder).map_err(|error| recording_error(recorder.destination(), &error, recorder.is_published()))
        })
    }

    /// However the run ended, the recording is finished and the runs that were made are printed.
    pub fn finish(self, status: anyhow::Result<u8>) -> anyhow::Result<u8> {
        let recorded = self.recorder.map_or(Ok(()), |recorder| {
            let destination = recorder.destination().clone();
            recorder.finish().map_err(|error| recording_error(&destination, &error, false))
        });
        // Notes on counts that never came would only hide the error.
        let printed = if status.is_ok() || self.has_read { self.printer.finish() } else { Ok(()) };
        match status {
            Err(error) if error.is::<ReaderLeft>() => recorded.and(Err(error)),
            status => status.and_then(|status| recorded.and(printed).map(|()| status)),
        }
    }
}

impl Observer for Live<'_> {
    type Error = anyhow::Error;

    fn begin(&mut self, plan: &Plan) -> anyhow::Result<()> {
        let draws_machine = self.printer.makes_page() && self.view.grouping.splits_cpus();
        let parts = if draws_machine { Some(Parts::ALL) } else { self.view.parts(plan) };
        let topology = parts.map(|parts| self.machine.topology(parts)).transpose()?.unwrap_or_default();
        self.printer.name_machine(|| self.machine.model_name());
        self.printer.start(plan, topology, self.view.clone())?;
        let comes_late = self.plan_comes_late;
        self.record(|recorder| if comes_late { recorder.open().map(drop) } else { recorder.start(plan) })
    }

    fn started(&mut self) -> anyhow::Result<()> {
        self.record(|recorder| recorder.publish())?;
        self.printer.workload_started()
    }

    /// Neither failure costs the other its copy of this reading.
    fn reading(&mut self, plan: &Plan, reading: &Reading) -> anyhow::Result<()> {
        self.has_read = true;
        let recorded = self.record(|recorder| recorder.reading(plan, reading));
        recorded.and(self.printer.reading(plan, reading))
    }

    fn note(&mut self, note: Note) {
        self.recorder.iter_mut().for_each(|recorder| recorder.notes.push(note.text.clone()));
        self.printer.notes.add(note);
    }

    fn progress(&mut self, text: &str) {
        self.printer.notes.print("", text);
    }
}
