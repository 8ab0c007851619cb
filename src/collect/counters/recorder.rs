//! Saves a run's readings to a perf.data file as they come.
//!
//! `analysis::counts::recording` describes the file, and reads it back. The file gets its name only once the workload
//! has started, so a run that fails to start does not replace an earlier recording.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::StatError;
use super::constants::constant;
use super::metrics::count_instances;
use crate::analysis::counts::recording::{Presentation, RoundTrailer, RunSettings, Saved, SavedMachine};
use crate::analysis::counts::{CounterSite, Plan, Reading, View};
use crate::collect::features::common_features;
use crate::collect::workload::Target;
use crate::draft::RecordingDraft;
use crate::event::generic::TOOLS;
use crate::machine::{CpuSet, Machine, Parts};
use crate::metric::AggregationMode;
use crate::perfdata::features::{self, Features};
use crate::perfdata::records::{CpuMap, Round, Stat, ThreadMap, Update};
use crate::perfdata::{Attr, Destination, Preamble, Provenance, Writer};

/// With the rest of a trailer, this many characters always fit in a record.
const MAX_NOTE_CHARS: usize = 1000;
const MAX_NOTES_PER_ROUND: usize = 8;

pub struct Recorder<'a> {
    machine: &'a Machine,
    destination: Destination,
    saved_machine: SavedMachine,
    provenance: Provenance,
    config: RunSettings,
    presentation: Presentation,
    /// The texts of the notes that have not been written yet.
    pub notes: Vec<String>,
    draft: Option<RecordingDraft>,
    writer: Option<Writer>,
    /// The sites of each event. An event that was refused has none.
    sites: Vec<Vec<CounterSite>>,
}

/// Returns the ID that the file gives to every counter of an event.
fn id_of(event: usize) -> u64 {
    event as u64 + 1
}

impl<'a> Recorder<'a> {
    pub fn new(
        machine: &'a Machine,
        destination: Destination,
        target: &Target,
        view: &View,
        interval: Option<Duration>,
        presentation: Presentation,
    ) -> Result<Self, StatError> {
        let topology = (*machine.topology(Parts::ALL)?).clone();
        let mut constants = BTreeMap::new();
        for (tool, name, _) in TOOLS {
            constants.extend(constant(tool, machine, target)?.map(|value| (name.to_owned(), value)));
        }
        constants.extend(
            [AggregationMode::PerChip, AggregationMode::PerCore]
                .map(|mode| (mode.noun().to_owned(), count_instances(machine, mode).into())),
        );
        let (model, cpu_id) = (machine.model_name().map(str::to_owned), machine.cpu_id(None).map(|id| id.to_string()));
        let config = RunSettings {
            grouping: view.grouping,
            interval: interval.map_or(0, |interval| interval.as_millis() as u64),
            scale: view.scale,
        };
        let saved_machine = SavedMachine { model, cpu_id, topology, constants };
        Ok(Self {
            machine,
            destination,
            saved_machine,
            provenance: Provenance::here_and_now(),
            config,
            presentation,
            notes: Vec::new(),
            draft: None,
            writer: None,
            sites: Vec::new(),
        })
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Finds out whether the file can be written. Nothing is changed yet.
    pub fn open(&mut self) -> io::Result<&RecordingDraft> {
        let draft = self.draft.take().map_or_else(|| RecordingDraft::new(&self.destination), Ok)?;
        Ok(self.draft.insert(draft))
    }

    /// Gives the file its name, if anything has been written. Call it once the workload has started.
    pub fn publish(&mut self) -> io::Result<()> {
        self.draft.as_mut().zip(self.writer.as_mut()).map_or(Ok(()), |(draft, writer)| draft.publish(writer))
    }

    /// Whether the file has its name, so that what has been written can be read there.
    pub fn is_published(&self) -> bool {
        self.draft.as_ref().is_some_and(RecordingDraft::is_published)
    }

    /// Writes everything that comes before the readings, unless that is done.
    pub fn start(&mut self, plan: &Plan) -> io::Result<()> {
        if self.writer.is_some() {
            return Ok(());
        }
        let medium = self.open()?.medium()?;
        let attrs: Vec<Attr> = plan
            .events
            .iter()
            .enumerate()
            .map(|(index, event)| Attr { encoding: event.encoding, ids: vec![id_of(index)], ..Attr::default() })
            .collect();
        let features = self.features(plan, &attrs);
        let saved = Saved {
            machine: std::mem::take(&mut self.saved_machine),
            plan: plan.clone(),
            presentation: self.presentation,
            notes: std::mem::take(&mut self.notes),
            provenance: std::mem::take(&mut self.provenance),
        };
        let writer = self
            .writer
            .insert(Writer::create(medium, Preamble { attrs, private: serde_json::to_vec(&saved)?, features })?);

        let all_cpus: CpuSet = plan.events.iter().flat_map(|event| event.cpus.iter().flat_map(CpuSet::iter)).collect();
        let mut records = Vec::new();
        for (index, event) in plan.events.iter().enumerate() {
            // perf cannot read a file that mixes per-CPU counters with counters for any CPU, so the latter are stored
            // under the first CPU.
            let cpus = event.cpus.clone().or_else(|| all_cpus.first().map(|cpu| [cpu].into_iter().collect()));
            let sites =
                plan.sites(event).into_iter().map(|site| CounterSite { cpu: site.cpu.or(all_cpus.first()), ..site });
            self.sites.push(sites.filter(|_| event.refusal.is_none()).collect());
            let updates = [
                (!event.unit.is_empty()).then(|| Update::Unit(event.unit.clone())),
                (event.scale != 1.0).then_some(Update::Scale(event.scale)),
                cpus.map(|cpus| Update::Cpus(CpuMap(cpus))),
                writer.is_pipe().then(|| Update::Name(event.name.clone())),
            ];
            updates.iter().flatten().for_each(|update| update.write(id_of(index), &mut records));
        }
        ThreadMap(plan.threads.iter().map(|thread| (thread.id, thread.name.clone())).collect()).write(&mut records);
        CpuMap(all_cpus).write(&mut records);
        self.config.to_record().write(&mut records);
        writer.write(&records)
    }

    fn features(&self, plan: &Plan, attrs: &[Attr]) -> Features {
        let events: Vec<_> = attrs
            .iter()
            .zip(&plan.events)
            .map(|(attr, event)| (attr, event.name.as_str(), event.pmu.as_str()))
            .collect();
        let mut out = common_features(self.machine, &self.saved_machine.topology, &events);
        out.0.insert(features::STAT, Vec::new());
        // perf's heading shows these words in quotes of its own.
        out.set_command_line(&[plan.subject.replace('\'', "")]);
        out
    }

    /// Each round goes out in one write, so a killed recorder leaves whole rounds.
    pub fn reading(&mut self, plan: &Plan, reading: &Reading) -> io::Result<()> {
        self.start(plan)?;
        let mut records = Vec::new();
        for (index, (sites, counts)) in self.sites.iter().zip(&reading.counts).enumerate() {
            for (site, count) in sites.iter().zip(counts) {
                let thread = site.thread.unwrap_or(0) as u32;
                Stat {
                    id: id_of(index),
                    cpu: site.cpu,
                    thread,
                    value: count.value,
                    enabled: count.enabled,
                    running: count.running,
                }
                .write(&mut records);
            }
        }
        let notes = self
            .notes
            .drain(..self.notes.len().min(MAX_NOTES_PER_ROUND))
            .map(|note| note.chars().take(MAX_NOTE_CHARS).collect());
        let trailer = RoundTrailer {
            counting_time: reading.counting_time,
            last: reading.last,
            command_time: reading.command_time,
            exit_status: reading.exit_status,
            stopped: reading.stopped,
            dropped: reading.dropped,
            notes: notes.collect(),
        };
        Round { is_final: self.config.interval == 0, time: reading.time, trailer: &serde_json::to_vec(&trailer)? }
            .write(&mut records);
        self.writer.as_mut().map_or(Ok(()), |writer| writer.write(&records))?;
        if self.is_published() { Ok(()) } else { self.publish() }
    }

    pub fn finish(mut self) -> io::Result<()> {
        let named = if self.is_published() { self.publish() } else { Ok(()) };
        named.and(self.writer.map_or(Ok(()), Writer::finish))
    }
}
