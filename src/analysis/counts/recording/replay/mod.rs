//! Reads a recording back, one round at a time.
//!
//! Opening reads up to the end of the first round, because the plan of one of perf's files can only be inferred from
//! its counts. After that only the latest reading is held, so a long recording or a pipe takes no more memory than a
//! short one.
//!
//! A damaged record does not fail the report. It is counted and skipped, and notes at the end say what was wrong. Only
//! a plan that is out of all proportion to the file's counts is refused, because laying it out could exhaust memory.

mod damage;
mod regroup;

use std::fs::File;

use foldhash::HashMap;

use self::damage::{Faults, why_empty};
use super::config::{NUMBERING_VERSION, RunSettings};
use super::foreign::{self, Prelude};
use super::recorded_metrics::RecordedSource;
use super::saved::{Presentation, RoundTrailer, Saved, SavedMachine, restore_note};
use crate::analysis::counts::metrics::MetricError;
use crate::analysis::counts::{Count, Plan, PlannedEvent, Reading};
use crate::event_tables::Tables;
use crate::machine::{CpuId, Grouping};
use crate::note::Note;
use crate::perfdata::records::{self, CpuMap, Round, Stat, StatConfig, ThreadMap, Update};
use crate::perfdata::{PerfDataError, Provenance, Reader, features};

/// The most counters that one round may have: 512 events on each of 8,192 CPUs.
pub const MAX_COUNTERS: usize = 1 << 22;
/// The most rows and metric values that a plan may have beyond its counts: 512 refused events on each of 512 CPUs.
const MAX_UNBACKED: usize = 1 << 18;
const MAX_METRICS_PER_COUNT: usize = 32;
const MAX_NOTES: usize = 1000;

/// Each message is worded to follow the name of the file.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    File(#[from] PerfDataError),
    #[error(
        "is a sampling recording, not a stat recording\nRead it with `percache mem report`, `percache c2c report` or `perf report`, or record counts with `percache stat record`."
    )]
    Samples,
    #[error("holds no counts{0}")]
    NoCounts(&'static str),
    #[error(
        "does not describe its machine\nperf leaves that description out of a pipe, and writes it at the very end \
         of a file."
    )]
    NoMachine,
    #[error("cannot be grouped by {}: {reason}", .grouping.noun())]
    Ungroupable { grouping: Grouping, reason: String },
}

pub struct Replay {
    reader: Reader,
    pub machine: SavedMachine,
    pub plan: Plan,
    pub config: RunSettings,
    pub presentation: Presentation,
    pub provenance: Provenance,
    /// Whether percache wrote the file, and its private block could be read.
    pub is_own: bool,
    /// The run's own notes, and warnings about the file. The caller takes them out as it shows them.
    pub notes: Vec<Note>,
    /// The number of notes that the run had, including those past [`MAX_NOTES`].
    run_notes: usize,
    whole_runs: u32,
    event_of_id: HashMap<u64, usize>,
    reading: Reading,
    /// The record that ends the first round, until that round is handed out.
    first_round: Option<Vec<u8>>,
    faults: Faults,
}

fn foreign_machine(reader: &Reader) -> SavedMachine {
    let mut machine = foreign::machine(&reader.features);
    if !machine.topology.has_sound_caches() {
        machine.topology.caches.clear();
    }
    machine
}

/// Refuses a plan that is far larger than the number of `counts` in a round. A few damaged bytes could otherwise claim
/// millions of rows.
fn check_size(plan: &Plan, counts: usize) -> Result<(), PerfDataError> {
    let cpus = |event: &PlannedEvent| event.cpus.as_ref().map_or(1, |cpus| cpus.len());
    let threads = |event: &PlannedEvent| if event.encoding.tool().is_some() { 1 } else { plan.threads.len().max(1) };
    let sites = plan.events.iter().map(|event| cpus(event) * threads(event)).fold(0, usize::saturating_add);
    let places = plan.events.iter().map(cpus).fold(plan.threads.len(), usize::max);
    if sites > MAX_COUNTERS {
        Err(too_many_counters())
    } else if sites > counts + MAX_UNBACKED {
        Err(PerfDataError::damaged(format!("it claims {sites} counters, and has counts for {counts}")))
    } else if plan.metrics.len() * places > counts * MAX_METRICS_PER_COUNT + MAX_UNBACKED {
        Err(PerfDataError::damaged("it claims far more metric values than it has counts"))
    } else {
        Ok(())
    }
}

fn saved_block(reader: &mut Reader) -> Option<Saved> {
    let saved = serde_json::from_slice::<Saved>(&reader.private.take()?)
        .ok()
        .filter(|saved| saved.plan.events.len() == reader.attrs.len() && saved.machine.topology.is_sound());
    reader.private_is_damaged = saved.is_none();
    saved
}

/// Reads the description of the machine from any perf.data file, whether of counts or of samples.
pub fn recorded_machine(file: File) -> Result<SavedMachine, ReplayError> {
    let mut reader = Reader::open(file)?;
    let machine = saved_block(&mut reader).map_or_else(|| foreign_machine(&reader), |saved| saved.machine);
    if machine.topology.cpus.is_empty() { Err(ReplayError::NoMachine) } else { Ok(machine) }
}

impl Replay {
    /// Reads up to the end of the first round.
    pub fn open(file: File) -> Result<Self, ReplayError> {
        let mut reader = Reader::open(file)?;
        let saved = saved_block(&mut reader);
        if saved.is_none()
            && reader.attrs.iter().any(|attr| attr.sample_period != 0)
            && !reader.features.0.contains_key(&features::STAT)
        {
            return Err(ReplayError::Samples);
        }
        let event_of_id: HashMap<u64, usize> = reader
            .attrs
            .iter()
            .enumerate()
            .flat_map(|(event, attr)| attr.ids.iter().map(move |&id| (id, event)))
            .collect();
        let (mut prelude, mut config, mut faults) = (Prelude::default(), None, Faults::default());
        let first_round = loop {
            let Some((kind, body)) = reader.next_record()? else {
                return Err(ReplayError::NoCounts(why_empty(&reader, saved.is_some() || config.is_some())));
            };
            let parsed = match kind {
                _ if prelude.stats.len() + prelude.updates.len() > MAX_COUNTERS => {
                    return Err(too_many_counters().into());
                }
                records::STAT => {
                    Stat::read(body).map(|stat| prelude.stats.push((event_of_id.get(&stat.id).copied(), stat)))
                }
                records::STAT_ROUND if Round::read(body).is_some() => break body.to_vec(),
                records::STAT_ROUND => None,
                records::STAT_CONFIG => StatConfig::read(body).map(|record| config = Some(record)),
                records::THREAD_MAP => ThreadMap::read(body).map(|map| prelude.threads = Some(map)),
                records::CPU_MAP => CpuMap::read(body).map(|map| prelude.cpus = Some(map)),
                records::EVENT_UPDATE => Update::read(body).and_then(|(id, update)| {
                    let event = *event_of_id.get(&id)?;
                    prelude
                        .updates
                        .extend(Some((event, update)).filter(|(_, update)| !matches!(update, Update::Cpus(_))));
                    Some(())
                }),
                records::SAMPLE if saved.is_none() && config.is_none() => return Err(ReplayError::Samples),
                _ => Some(()),
            };
            faults.malformed += usize::from(parsed.is_none());
        };

        let is_own = saved.is_some();
        let Saved { machine, plan, presentation, notes, provenance } = saved.unwrap_or_else(|| {
            let machine = foreign_machine(&reader);
            Saved {
                plan: foreign::plan(&reader, &prelude, &machine.topology),
                machine,
                presentation: Presentation::default(),
                notes: Vec::new(),
                provenance: Provenance::of_foreign(&reader.features),
            }
        });
        check_size(&plan, prelude.stats.len())?;
        let run_notes = notes.len();
        let mut notes: Vec<Note> = notes.into_iter().take(MAX_NOTES).map(restore_note).collect();
        let mut warnings = Vec::new();
        warnings.extend(reader.private_is_damaged.then(|| {
            "percache's own part of the recording is damaged, so only the part in perf's format is used.".to_owned()
        }));
        warnings.extend(
            config.is_none().then(|| "The recording has lost its STAT_CONFIG record, so these are totals.".to_owned()),
        );
        let version =
            if is_own { Some(NUMBERING_VERSION.to_owned()) } else { reader.features.string(features::VERSION) };
        let config =
            RunSettings::from_record(&config.unwrap_or(StatConfig(Vec::new())), version.as_deref(), &mut warnings);
        notes.extend(warnings.into_iter().map(Note::from));
        let reading = Reading::zero(&plan);
        let mut replay = Self {
            reader,
            machine,
            plan,
            config,
            presentation,
            provenance,
            is_own,
            notes,
            run_notes,
            whole_runs: 0,
            event_of_id,
            reading,
            first_round: Some(first_round),
            faults,
        };
        prelude.stats.iter().for_each(|(_, stat)| replay.store(stat));
        Ok(replay)
    }

    /// Computes the named metrics from the recorded events, in place of the metrics that were recorded.
    pub fn replace_metrics(&mut self, words: &[String]) -> Result<(), MetricError> {
        let tables = Tables::for_cpu(self.machine.cpu_id.as_deref().and_then(CpuId::parse));
        let words: Vec<String> = words.iter().map(|word| word.trim().to_owned()).collect();
        self.plan.metrics = RecordedSource::metrics(&words, &self.plan, &self.machine, &tables)?;
        Ok(())
    }

    pub fn is_pipe(&self) -> bool {
        self.reader.is_pipe
    }

    fn store(&mut self, stat: &Stat) {
        self.faults.stats_this_round += 1;
        let Some(&index) = self.event_of_id.get(&stat.id) else {
            self.faults.unknown_ids.extend(Some(stat.id).filter(|_| self.faults.unknown_ids.len() < 4));
            return;
        };
        let (event, counts) = (&self.plan.events[index], &mut self.reading.counts[index]);
        let cpu = event.cpus.as_ref().map_or(Some(0), |cpus| cpus.position(stat.cpu?));
        let threads = counts.len() / event.cpus.as_ref().map_or(1, |cpus| cpus.len().max(1));
        let Some(count) = cpu
            .filter(|_| (stat.thread as usize) < threads)
            .and_then(|cpu| counts.get_mut(cpu * threads + stat.thread as usize))
        else {
            // perf writes a tool event for every thread, and only the first holds a value.
            self.faults.misplaced += usize::from(event.encoding.tool().is_none());
            return;
        };
        self.faults.running_above_enabled += usize::from(stat.running > stat.enabled);
        self.faults.backwards += usize::from(
            !self.reading.last && (stat.running < count.running || stat.value < count.value && !event.snapshot),
        );
        *count = Count { value: stat.value, enabled: stat.enabled, running: stat.running };
    }

    fn end_round(&mut self, body: &[u8]) -> bool {
        let Some(round) = Round::read(body) else { return false };
        let trailer = serde_json::from_slice::<RoundTrailer>(round.trailer).ok();
        self.faults.malformed += usize::from(self.is_own && trailer.is_none());
        let stats = std::mem::take(&mut self.faults.stats_this_round);
        self.faults.incomplete_rounds += usize::from(*self.faults.stats_per_round.get_or_insert(stats) != stats);
        let trailer = trailer.unwrap_or(RoundTrailer {
            counting_time: round.time,
            last: round.is_final,
            ..RoundTrailer::default()
        });
        (self.reading.time, self.reading.counting_time) = (round.time, trailer.counting_time);
        (self.reading.last, self.reading.command_time) =
            (trailer.last || self.config.interval == 0, trailer.command_time);
        (self.reading.exit_status, self.reading.stopped) = (trailer.exit_status, trailer.stopped);
        self.reading.dropped = trailer.dropped;
        self.whole_runs = self.whole_runs.saturating_add(self.reading.last.into());
        let room = MAX_NOTES.saturating_sub(self.run_notes);
        self.run_notes += trailer.notes.len();
        self.notes.extend(trailer.notes.into_iter().take(room).map(restore_note));
        true
    }

    /// Moves to the next whole round. Says whether there is one.
    pub fn advance(&mut self) -> Result<bool, ReplayError> {
        if let Some(first) = self.first_round.take() {
            return Ok(self.end_round(&first));
        }
        while let Some((kind, body)) = self.reader.next_record()? {
            match (kind, Stat::read(body)) {
                (records::STAT, Some(stat)) => self.store(&stat),
                (records::STAT_ROUND, _) if Round::read(body).is_some() => {
                    let body = body.to_vec();
                    return Ok(self.end_round(&body));
                }
                (records::STAT | records::STAT_ROUND, _) => self.faults.malformed += 1,
                _ => {}
            }
        }
        self.note_faults();
        Ok(false)
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }
}

fn too_many_counters() -> PerfDataError {
    PerfDataError::damaged(format!("it claims more than {MAX_COUNTERS} counters"))
}
