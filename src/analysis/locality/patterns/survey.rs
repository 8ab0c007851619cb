//! Reads a recording once, and keeps enough of each program's samples to judge it.
//!
//! Memory must not grow with the length of a run, so at most [`MAX_KEPT`] samples are kept. When there are that many,
//! the program that has most loses half of its own. Samples are kept or dropped in bursts, because the order of the
//! addresses shows only between neighbours. Which bursts stay is decided by a hash, so that the choice cannot fall in
//! step with the program's phases.
//!
//! A large recording of hardware samples is read only in part, since the overview already reads all of it.

use foldhash::{HashMap, HashSet};

use crate::accesses::{Access, AccessKind, Callers, Origin, Sampled, Stream};
use crate::analysis::locality::filter::{FilterMatcher, Visibility};
use crate::analysis::locality::levels::MemoryLevel;
use crate::analysis::locality::{Filter, Operation, SampleSymbolizer};
use crate::perfdata::{PerfDataError, Sampler};
use crate::program::Location;
use crate::recording::{DataSource, Locator, ProcessId, Recording};
use crate::report::locality::Weight;
use crate::sorting::OrderBy;

const MAX_KEPT: usize = 1 << 16;
const BURST: u64 = 256;
/// How many blocks of a recording of hardware samples are read.
const MAX_BLOCKS: usize = 96;
const MAX_BLAMED_INSTRUCTIONS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The sample stands for a load or a store.
    Waited,
    /// The thread was not at a load or a store.
    Computed,
    Undecoded,
    /// It stands for no time, and only adds an address at which the thread was seen to run a busy instruction.
    Witness,
}

#[derive(Clone, Copy, Debug)]
pub struct Kept {
    /// The instruction, with the process and the time of the sample.
    pub code: Location,
    pub role: Role,
    pub tid: u32,
    pub weight: u32,
    pub address: Option<u64>,
    pub size: Option<u16>,
    pub kind: AccessKind,
    pub is_on_stack: bool,
    pub callers: Callers,
    /// The distance to the instruction's next address, where the sample's registers gave both.
    pub step: Option<i32>,
    /// How many lines the thread was seen to use at this moment in the same set of L1, this one included.
    pub rivals: u8,
    /// Hardware found the data in L1 or L2.
    pub was_near: bool,
    /// It is kept until the samples of its program have been halved more often than this.
    rank: u8,
}

/// The samples of all the processes that ran one executable.
#[derive(Default)]
pub struct Run {
    /// Never empty.
    pub processes: Vec<ProcessId>,
    pub threads: HashSet<u32>,
    pub samples: u64,
    pub total_weight: u64,
    /// In order of time.
    pub kept: Vec<Kept>,
    pub kept_weight: u64,
    halvings: u8,
}

impl Run {
    pub fn weight(&self) -> f64 {
        self.total_weight as f64
    }

    /// The time from its first kept sample to its last.
    pub fn span_ns(&self) -> u64 {
        self.kept
            .first()
            .zip(self.kept.last())
            .map_or(0, |(first, last)| last.code.time.saturating_sub(first.code.time))
    }

    pub fn examined(&self) -> u64 {
        self.kept.iter().filter(|kept| kept.role != Role::Witness).count() as u64
    }
}

pub struct Survey {
    /// The heaviest first.
    pub runs: Vec<Run>,
    pub samples: u64,
    pub weighted_by: Weight,
}

struct Surveyor<'a> {
    recording: &'a Recording,
    matcher: FilterMatcher<'a>,
    only: Option<Operation>,
    locator: Locator<'a>,
    survey: Survey,
    run_of_process: HashMap<ProcessId, usize>,
    run_of_program: HashMap<Option<&'a std::path::Path>, usize>,
    kept_count: usize,
    /// The instructions that were waited for, and whether each has ever lost its address.
    blamed: HashMap<u64, bool>,
    /// The sets of L1 repeat at this distance.
    way_bytes: u64,
}

impl Survey {
    pub fn of<'a>(symbolizer: &'a SampleSymbolizer<'a>, filter: &Filter) -> Result<Self, PerfDataError> {
        let (recording, caches) = (symbolizer.recording, super::caches(symbolizer.recording));
        let is_timed = recording.setting.sampler.is_timed();
        // A timer's sample has no operation of its own, so that condition is applied to the access that it waited for.
        let own_filter = Filter { only: filter.only.filter(|_| !is_timed), ..filter.clone() };
        let weighted_by = if is_timed { Weight::Time } else { Weight::Latency };
        let mut surveyor = Surveyor {
            recording,
            matcher: FilterMatcher::new(&own_filter, symbolizer),
            only: filter.only,
            locator: Locator::new(&recording.tasks),
            survey: Self { runs: Vec::new(), samples: 0, weighted_by },
            run_of_process: HashMap::default(),
            run_of_program: HashMap::default(),
            kept_count: 0,
            blamed: HashMap::default(),
            way_bytes: (caches.l1_bytes / caches.l1_ways).max(caches.line_size),
        };
        Stream::new(recording, symbolizer.program()).spread(MAX_BLOCKS, |sampled| surveyor.add(sampled))?;
        Ok(surveyor.survey.finished())
    }

    fn finished(mut self) -> Self {
        if self.weighted_by == Weight::Latency && self.runs.iter().all(|run| run.total_weight == 0) {
            self.weighted_by = Weight::Samples;
        }
        for run in &mut self.runs {
            if self.weighted_by == Weight::Samples {
                run.total_weight = run.samples;
                run.kept.iter_mut().for_each(|kept| kept.weight = 1);
            }
            run.kept.order_by_number(|kept| kept.code.time);
            run.kept_weight = run.kept.iter().map(|kept| u64::from(kept.weight)).sum();
        }
        self.runs.order_by_number(|run| u64::MAX - run.total_weight);
        self
    }
}

impl Surveyor<'_> {
    fn run_of(&mut self, process: ProcessId) -> usize {
        let Self { recording, survey, run_of_program, .. } = self;
        *self.run_of_process.entry(process).or_insert_with(|| {
            let program = recording.tasks.executable(process).map(|file| &*file.path);
            let number = *run_of_program.entry(program).or_insert(survey.runs.len());
            if number == survey.runs.len() {
                survey.runs.push(Run::default());
            }
            survey.runs[number].processes.push(process);
            number
        })
    }

    fn add(&mut self, sampled: &Sampled) {
        let (sample, sampler) = (sampled.sample, self.recording.setting.sampler);
        if self.matcher.visibility_of(sample, &mut self.locator) != Visibility::Shown {
            return;
        }
        let waited = sampled.main_access().filter(|access| match self.only {
            Some(Operation::Load) => access.kind.reads(),
            Some(Operation::Store) => access.kind.writes(),
            None => true,
        });
        let weight = match waited {
            _ if sampler.is_timed() => sample.period,
            Some(access) if access.kind.reads() => sample.weight,
            _ => 0,
        };
        let weight = u32::try_from(weight).unwrap_or(u32::MAX);
        self.survey.samples += 1;
        let process = self.locator.process(sample);
        let number = self.run_of(process);
        let run = &mut self.survey.runs[number];
        let rank = burst_rank(run.samples / BURST);
        (run.samples, run.total_weight) = (run.samples + 1, run.total_weight.saturating_add(weight.into()));
        if rank < run.halvings {
            return;
        }
        run.threads.insert(sample.tid);
        let plain = Kept {
            code: Location { process, address: sample.ip, time: sample.time },
            role: if sampled.is_understood() { Role::Computed } else { Role::Undecoded },
            tid: sample.tid,
            weight,
            address: None,
            size: None,
            kind: AccessKind::Unknown,
            is_on_stack: false,
            callers: sampled.callers(),
            step: None,
            rivals: 0,
            was_near: was_near(DataSource(sample.source), sampler),
            rank,
        };
        let of_access = |plain: &Kept, access: &Access, role, weight| {
            let Access { instruction, address, size, kind, is_on_stack, .. } = *access;
            let (code, step) = (Location { address: instruction, ..plain.code }, step_of(access, sampled.accesses));
            Kept { code, role, weight, address, size, kind, is_on_stack, step, ..*plain }
        };
        let known = run.kept.len();
        let line_size = self.recording.setting.line_size;
        run.kept.push(waited.map_or(plain, |waited| Kept {
            rivals: rivals_of(waited, sampled.accesses, line_size, self.way_bytes),
            ..of_access(&plain, waited, Role::Waited, weight)
        }));
        if let Some(waited) = waited.filter(|_| sampler.is_timed() && self.blamed.len() < MAX_BLAMED_INSTRUCTIONS) {
            *self.blamed.entry(waited.instruction).or_default() |= waited.address.is_none();
        }
        if waited.is_none_or(|waited| waited.address.is_none() || self.blamed.get(&waited.instruction) == Some(&false))
        {
            let witness = witness(&self.blamed, sampled, waited.is_some_and(|waited| waited.address.is_some()));
            run.kept.extend(witness.map(|access| of_access(&plain, access, Role::Witness, 0)));
        }
        self.make_room(number, known);
    }

    /// `known` is how many samples the program had before the latest were added.
    fn make_room(&mut self, run: usize, known: usize) {
        self.kept_count += self.survey.runs[run].kept.len() - known;
        while self.kept_count >= MAX_KEPT {
            let Some(largest) = self.survey.runs.iter_mut().max_by_key(|run| run.kept.len()) else { return };
            self.kept_count -= largest.kept.len();
            largest.halvings += 1;
            largest.kept.retain(|kept| kept.rank >= largest.halvings);
            largest.kept.shrink_to_fit();
            self.kept_count += largest.kept.len();
        }
    }
}

/// Half of all bursts have at least rank 1, a quarter rank 2, and so on.
fn burst_rank(burst: u64) -> u8 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    burst.wrapping_add(1).wrapping_mul(GOLDEN_RATIO).leading_zeros() as u8
}

fn was_near(source: DataSource, sampler: Sampler) -> bool {
    !sampler.is_timed()
        && matches!(MemoryLevel::of(source, sampler), MemoryLevel::L0 | MemoryLevel::L1 | MemoryLevel::L2)
}

/// Picks an access near a sample whose instruction has been waited for at other times. One that tends to lose its
/// address is preferred, and with `only_lossy` no other is taken.
fn witness<'a>(blamed: &HashMap<u64, bool>, sampled: &Sampled<'a>, only_lossy: bool) -> Option<&'a Access> {
    let others = sampled.accesses.iter().skip(sampled.main_access().iter().len());
    let certain = others.filter(|it| it.address.is_some() && it.origin != Origin::Guessed && !it.is_on_stack);
    let first = |is_lossy: bool| certain.clone().find(|it| blamed.get(&it.instruction) == Some(&is_lossy));
    first(true).or_else(|| first(false).filter(|_| !only_lossy))
}

/// The recorder follows a thread for some instructions around a sample, which may cover several turns of a loop.
fn step_of(access: &Access, all: &[Access]) -> Option<i32> {
    let again = all.iter().filter(|other| other.instruction == access.instruction);
    let own = access.address?;
    let distances = again.filter_map(|other| i32::try_from(other.address?.wrapping_sub(own).cast_signed()).ok());
    distances.filter(|&distance| distance != 0).min_by_key(|distance| distance.unsigned_abs())
}

fn rivals_of(access: &Access, all: &[Access], line_size: u64, way_bytes: u64) -> u8 {
    let Some(own) = access.address.filter(|_| all.len() > 1).map(|address| address / line_size) else { return 1 };
    let sets = way_bytes / line_size;
    let line = |access: &Access| access.address.map(|address| address / line_size).filter(|it| it % sets == own % sets);
    // Each instruction counts once. Several lines of one instruction are a stride, which is judged from the code.
    let is_new = |&(number, access): &(usize, &Access)| {
        let is_repeat = |earlier: &Access| {
            line(earlier) == line(access) || line(earlier).is_some() && earlier.instruction == access.instruction
        };
        line(access).is_some() && !all[..number].iter().any(is_repeat)
    };
    all.iter().enumerate().filter(is_new).count() as u8
}
