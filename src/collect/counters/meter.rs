//! Counters that stay open, for a caller that has a loop of its own and reads when it likes.

use super::open::Opener;
use super::planner::plan_run;
use super::session::Session;
use super::set::inheritance_note;
use super::{Request, StatError};
use crate::analysis::counts::{Plan, Reading, Reporter, View};
use crate::event_tables::Tables;
use crate::machine::{CpuSet, Machine};
use crate::note::Note;
use crate::sys::OpenOptions;

pub struct Meter<'a> {
    pub plan: Plan,
    /// These say which events were left out or changed when the counters were opened.
    pub notes: Vec<Note>,
    session: Session<'a>,
}

impl<'a> Meter<'a> {
    /// Opens the counters, and leaves them switched off. The request must have no command.
    pub fn open(machine: &'a Machine, tables: &Tables, request: &Request) -> Result<Self, StatError> {
        let mut planned = plan_run(machine, request)?;
        let options = OpenOptions { inherit: request.inherit, ..OpenOptions::default() };
        let counters = Opener::new(machine, tables, &mut planned, options, false).open_all()?;
        planned.notes.extend(inheritance_note(counters.copied_per_thread()));
        Ok(Self { plan: planned.plan, notes: planned.notes, session: Session::new(machine, &request.target, counters) })
    }

    /// Opens the counters, and switches them on.
    pub fn start(machine: &'a Machine, tables: &Tables, request: &Request) -> Result<Self, StatError> {
        let mut meter = Self::open(machine, tables, request)?;
        meter.set_enabled(true)?;
        Ok(meter)
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<(), StatError> {
        self.session.set_enabled(enabled, &self.plan)
    }

    pub fn read_last(&mut self) -> Result<&Reading, StatError> {
        Ok(self.session.read(&self.plan, true)?)
    }

    pub fn read(&mut self) -> Result<&Reading, StatError> {
        Ok(self.session.read(&self.plan, false)?)
    }

    pub fn latest(&self) -> &Reading {
        &self.session.counters.reading
    }

    /// The CPUs whose counters have stopped since the last call.
    pub fn newly_offline(&mut self) -> CpuSet {
        self.session.newly_offline(&self.plan)
    }
}

/// Makes the reporter for a live run. It reads only as much of the machine's topology as the view needs.
pub fn live_reporter(plan: &Plan, machine: &Machine, view: View) -> Result<Reporter, StatError> {
    let topology = view.parts(plan).map(|parts| machine.topology(parts)).transpose()?.unwrap_or_default();
    Ok(Reporter::new(plan, topology, view)?)
}
