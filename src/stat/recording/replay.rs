//! Reads a recording back, one round at a time.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;

use super::config::{Config, NUMBERING_VERSION};
use super::foreign::{self, Prelude};
use super::saved::{Presentation, RoundTrailer, Saved, SavedMachine};
use crate::machine::{Cache, CacheLabel, CacheLevel, CacheType, Grouping, GroupingError, Scopes, Topology};
use crate::perfdata::records::{self, CpuMap, Round, Stat, StatConfig, ThreadMap, Update};
use crate::perfdata::{Ending, PerfDataError, Reader, features};
use crate::stat::plan::PlannedEvent;
use crate::stat::{Count, Plan, Reading};

/// Counters in one round: 512 events on each of 8,192 CPUs.
pub const MAX_CELLS: usize = 1 << 22;
/// Rows and metric values that no count in the file stands behind: 512 refused events on each of 512 CPUs.
const MAX_UNBACKED: usize = 1 << 18;
const MAX_METRICS_PER_COUNT: usize = 32;
const MAX_NOTES: usize = 1000;

/// Completes "FILE ...".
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
    #[error("does not describe its machine\nperf leaves that out of a pipe, and writes it last in a file.")]
    NoMachine,
    #[error("cannot be grouped by {}: {reason}", .grouping.noun())]
    Ungroupable { grouping: Grouping, reason: String },
}

pub struct Replay {
    reader: Reader,
    pub machine: SavedMachine,
    pub plan: Plan,
    pub config: Config,
    pub presentation: Presentation,
    pub is_own: bool,
    /// The run's own notes, and warnings about the file, that have not been taken.
    pub notes: Vec<String>,
    /// How many the run had, including those past [`MAX_NOTES`].
    run_notes: usize,
    whole_runs: u32,
    event_of_id: HashMap<u64, usize>,
    reading: Reading,
    /// The record that ends the first round, until that round is handed out.
    first_round: Option<Vec<u8>>,
    faults: Faults,
}

/// What was wrong with single records.
#[derive(Default)]
struct Faults {
    unknown_ids: BTreeSet<u64>,
    misplaced: usize,
    running_above_enabled: usize,
    backwards: usize,
    malformed: usize,
    incomplete_rounds: usize,
    stats_this_round: usize,
    stats_per_round: Option<usize>,
}

fn foreign_machine(reader: &Reader) -> SavedMachine {
    let mut machine = foreign::machine(&reader.features);
    if !machine.topology.has_sound_caches() {
        machine.topology.caches.clear();
    }
    machine
}

/// A few bytes of a plan can stand for millions of rows, so it must be in proportion to a round's `counts`.
fn check_size(plan: &Plan, counts: usize) -> Result<(), PerfDataError> {
    let cpus = |event: &PlannedEvent| event.cpus.as_ref().map_or(1, |cpus| cpus.len());
    let threads = |event: &PlannedEvent| if event.encoding.tool().is_some() { 1 } else { plan.threads.len().max(1) };
    let cells = plan.events.iter().map(|event| cpus(event) * threads(event)).fold(0, usize::saturating_add);
    let places = plan.events.iter().map(cpus).fold(plan.threads.len(), usize::max);
    if cells > MAX_CELLS {
        Err(too_many_cells())
    } else if cells > counts + MAX_UNBACKED {
        Err(PerfDataError::damaged(format!("it claims {cells} counters, and has counts for {counts}")))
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

/// The machine of any perf.data file.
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
                _ if prelude.stats.len() + prelude.updates.len() > MAX_CELLS => return Err(too_many_cells().into()),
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
        let Saved { machine, plan, presentation, mut notes } = saved.unwrap_or_else(|| {
            let machine = foreign_machine(&reader);
            Saved {
                plan: foreign::plan(&reader, &prelude, &machine.topology),
                machine,
                presentation: Presentation::default(),
                notes: Vec::new(),
            }
        });
        check_size(&plan, prelude.stats.len())?;
        let run_notes = notes.len();
        notes.truncate(MAX_NOTES);
        notes.extend(reader.private_is_damaged.then(|| {
            "percache's own part of the recording is damaged, so only what perf would record is used.".to_owned()
        }));
        notes.extend(
            config.is_none().then(|| "The recording has lost its STAT_CONFIG record, so these are totals.".to_owned()),
        );
        let version =
            if is_own { Some(NUMBERING_VERSION.to_owned()) } else { reader.features.string(features::VERSION) };
        let config = Config::from_record(&config.unwrap_or(StatConfig(Vec::new())), version.as_deref(), &mut notes);
        let reading = Reading::zero(&plan);
        let mut replay = Self {
            reader,
            machine,
            plan,
            config,
            presentation,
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
            command_time: None,
            notes: Vec::new(),
        });
        (self.reading.time, self.reading.counting_time) = (round.time, trailer.counting_time);
        (self.reading.last, self.reading.command_time) =
            (trailer.last || self.config.interval == 0, trailer.command_time);
        self.whole_runs = self.whole_runs.saturating_add(self.reading.last.into());
        let room = MAX_NOTES.saturating_sub(self.run_notes);
        self.run_notes += trailer.notes.len();
        self.notes.extend(trailer.notes.into_iter().take(room));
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

    fn note_faults(&mut self) {
        let faults = &self.faults;
        // After its last interval, perf writes one more set of counts and no round.
        let is_perfs_tail =
            !self.is_own && self.config.interval > 0 && faults.stats_per_round == Some(faults.stats_this_round);
        let ends_early = faults.stats_this_round > 0 && !is_perfs_tail || self.is_own && !self.reading.last;
        // A signal also ends `-r` early, but then a file has its features, and is as the run was seen.
        let (runs, planned) = (self.whole_runs, self.presentation.runs);
        let lacks_runs = runs < planned && self.reader.features.0.is_empty();
        self.notes.extend(match self.reader.ending {
            Ending::Whole if !ends_early && lacks_runs => {
                Some(format!("The recording ends after {runs} of its {planned} runs."))
            }
            Ending::Whole if !ends_early => None,
            Ending::Whole if !self.reader.is_pipe && faults.stats_this_round == 0 => {
                Some("The recording ends early: its recorder could not go on.".to_owned())
            }
            Ending::Unfinished => Some(
                "The recording is cut short: its recorder was killed, or is still running. These are its whole rounds."
                    .to_owned(),
            ),
            Ending::Damaged(offset) => {
                Some(format!("The recording is damaged at byte {offset}. These are its whole rounds up to there."))
            }
            Ending::Whole | Ending::Cut => Some("The recording is cut short. These are its whole rounds.".to_owned()),
        });
        let left_out = self.run_notes.saturating_sub(MAX_NOTES);
        self.notes.extend((left_out > 0).then(|| format!("The recording has {left_out} more notes.")));
        let ids: Vec<String> = faults.unknown_ids.iter().map(u64::to_string).collect();
        let problems = [
            (ids.len(), format!("counts with an unknown counter id ({}) were left out", ids.join(", "))),
            (
                faults.misplaced,
                format!("{} counts for a CPU or thread that was not counted were left out", faults.misplaced),
            ),
            (
                faults.running_above_enabled,
                format!("{} counts have a running time above their enabled time", faults.running_above_enabled),
            ),
            (faults.backwards, format!("{} counts are below those of the round before", faults.backwards)),
            (faults.malformed, format!("{} records are malformed", faults.malformed)),
            (
                faults.incomplete_rounds,
                format!("{} rounds do not have as many counts as the first", faults.incomplete_rounds),
            ),
        ];
        let damage = problems
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(_, problem)| format!("The recording is damaged: {problem}."));
        self.notes.extend(damage);
    }

    /// Why the recording cannot give rows for this grouping, if it cannot.
    fn obstacle(&self, grouping: Grouping) -> Option<String> {
        let (plan, topology) = (&self.plan, &self.machine.topology);
        let reason = match grouping {
            Grouping::Global => return None,
            Grouping::Thread if plan.separate_threads => return None,
            Grouping::Thread => "its threads were not counted apart\nRecord with --per-thread, -p or -t.",
            _ if counts_on_any_cpu(plan) => {
                "its counters followed their tasks from CPU to CPU\nRecord with -a, or with a grouping such as --per-cache."
            }
            Grouping::Cpu => return None,
            _ if topology.cpus.is_empty() => "it does not describe its machine\nUse -A for a row for each CPU.",
            Grouping::Cluster if !self.is_own => "perf does not record clusters\nUse another grouping.",
            Grouping::Node if topology.nodes.is_empty() && !self.is_own => {
                "it does not describe its machine's nodes\nUse another grouping."
            }
            _ => {
                return Scopes::new(topology, grouping, CacheLabel::FirstCpu)
                    .err()
                    .map(|error| error.to_string().replace("this machine", "its machine"));
            }
        };
        Some(reason.to_owned())
    }

    /// The grouping that was asked for, or else the nearest to the recorded one that the file supports.
    pub fn grouping(&mut self, asked: Option<Grouping>) -> Result<Grouping, ReplayError> {
        let grouping = asked.unwrap_or(self.config.grouping);
        let Some(reason) = self.obstacle(grouping) else { return Ok(grouping) };
        if asked.is_some() {
            return Err(ReplayError::Ungroupable { grouping, reason });
        }
        let topology = &mut self.machine.topology;
        let (nearest, rows) = match (grouping, Scopes::new(topology, grouping, CacheLabel::FirstCpu).err()) {
            _ if counts_on_any_cpu(&self.plan) || grouping == Grouping::Thread => {
                (Grouping::Global, "These are totals.")
            }
            _ if topology.cpus.is_empty() => (Grouping::Cpu, "There is a row for each CPU instead."),
            (Grouping::Cluster, _) => (grouping, "Each die is shown as one cluster."),
            (_, Some(GroupingError::NoSuchLevel { wanted, .. })) => {
                (Grouping::Cache(CacheLevel::Absent(wanted)), "As perf did, each row sums a die.")
            }
            (Grouping::Cache(CacheLevel::Level(1)), _) => {
                topology.caches = private_caches(topology);
                (grouping, "")
            }
            _ => (Grouping::Die, "There is a row for each die instead."),
        };
        let cause = reason.lines().next().unwrap_or_default();
        self.notes
            .push(format!("The recording was made per {}, but {cause}. {rows}", grouping.noun()).trim_end().to_owned());
        Ok(nearest)
    }
}

fn counts_on_any_cpu(plan: &Plan) -> bool {
    plan.events.iter().any(|event| event.cpus.is_none() && event.refusal.is_none())
}

/// An L1 for each core, which is so on every CPU that perf runs on.
fn private_caches(topology: &Topology) -> Vec<Cache> {
    let cores =
        Scopes::new(topology, Grouping::Core, CacheLabel::FirstCpu).map(|scopes| scopes.members()).unwrap_or_default();
    let cache = |cpus| Cache {
        level: 1,
        kind: Some(CacheType::Data),
        id: None,
        cpus,
        cpus_reported: false,
        geometry: Default::default(),
    };
    cores.into_values().map(cache).collect()
}

fn too_many_cells() -> PerfDataError {
    PerfDataError::damaged(format!("it claims more than {MAX_CELLS} counters"))
}

fn why_empty(reader: &Reader, is_of_stat: bool) -> &'static str {
    match reader.ending {
        // Nothing marks the end of a pipe.
        Ending::Whole if reader.is_pipe && is_of_stat => {
            ": it is cut short, or its run could not start\nLook at what the recorder printed."
        }
        Ending::Whole if is_of_stat => {
            ": its run could not start, or there was no room for them\nLook at what the recorder printed."
        }
        Ending::Whole => {
            "\nIt is not a stat recording, or its run could not start. Record with `percache stat record`."
        }
        Ending::Unfinished => {
            ": it is cut short, because its recorder was killed or is still running\nWith -I, counts are saved at each interval."
        }
        Ending::Cut => ": it is cut short before the end of its first round\nCopy it again in full, or record again.",
        Ending::Damaged(_) => ": it is damaged before the end of its first round\nCopy it again, or record again.",
    }
}
