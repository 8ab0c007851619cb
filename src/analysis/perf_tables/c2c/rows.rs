//! The second pass of `c2c --stdio`, which sums the samples of the lines that are shown into rows.
//!
//! Each worker thread sums into its own table, and the tables are merged at the end. The order of the samples does not
//! matter, with one exception that can take a third pass: see [`RowFolder::halfway_means`].

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use super::classes::{Classes, PackedCounters};
use super::line_counts::{LineCounts, resolve_address};
use super::tables::TableRequest;
use crate::perfdata::PerfDataError;
use crate::recording::{FileId, LineFilter, Locator, Mode, ProcessId, Recording, ResolvedAddress, Sample};
use crate::report::c2c::{Counters, Key};
use crate::sorting::OrderBy;

/// A line is shown if it has at least one in this many of the loads that lines are ranked by.
const LEAST_SHARE: u64 = 1000;
/// A worker keeps this many single loads for each mean latency, and for all of them together.
const KEPT_FOR_EACH_MEAN: usize = 4096;
const KEPT_BY_EACH_WORKER: usize = 1 << 17;

const RECENT_KEYS: usize = 2048;

/// The time and the latency of a load.
type Load = (u64, u64);

/// What the samples of one row have in common. Fields that the request does not group by are 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowKey {
    pub resolved: ResolvedAddress,
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub object: Option<FileId>,
}

impl RowKey {
    #[inline(always)]
    fn slot(&self) -> usize {
        let mixed = self.resolved.folded() ^ self.ip << 20 ^ u64::from(self.tid) << 40;
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_KEYS.ilog2())) as usize
    }
}

impl Hash for RowKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.resolved, self.ip, self.tid).hash(hasher);
    }
}

/// Identifies a mean latency by its row and its position in [`RowSums::latencies`].
pub type MeanKey = (RowKey, usize);

/// The earliest sample of a row, which stands for the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FirstSample {
    pub time: u64,
    pub process: ProcessId,
    pub tid: u32,
    pub mode: Mode,
    pub ip: u64,
    pub address: u64,
}

impl FirstSample {
    #[inline(always)]
    fn of(sample: &Sample, locator: &mut Locator) -> Self {
        let &Sample { time, tid, mode, ip, address, .. } = sample;
        Self { time, process: locator.process(sample), tid, mode, ip, address }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub total: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct OnCpu {
    pub metric: u64,
    pub stores: u64,
}

#[derive(Clone, Debug)]
pub struct RowSums {
    pub first: FirstSample,
    pub counters: Counters,
    /// The latest samples' counters, which the end of the pass moves to `counters`.
    recent: PackedCounters,
    pub period: u64,
    /// The latencies of remote, local and other loads, in that order.
    pub latencies: [Latency; 3],
    /// Some of the loads behind each of `latencies`. They are all there if there were few.
    loads: [Vec<Load>; 3],
    /// The counts for each CPU, sorted by CPU.
    pub cpus: Vec<(u32, OnCpu)>,
    /// The index in `cpus` that was used last. It usually fits again, as a block's samples nearly all come from one
    /// CPU.
    latest_cpu: usize,
    /// The physical addresses of the line, sorted.
    pub physical_lines: Vec<u64>,
    /// The samples and the period of each call chain.
    pub chains: HashMap<Vec<u64>, [u64; 2]>,
}

/// Returns the index of `key` in a sorted list, after inserting `new` if the key is missing.
#[cold]
fn position<Key: Ord + Copy, Item>(list: &mut Vec<Item>, key: Key, key_of: fn(&Item) -> Key, new: Item) -> usize {
    list.binary_search_by_key(&key, key_of).unwrap_or_else(|position| {
        list.insert(position, new);
        position
    })
}

impl RowSums {
    fn new(first: FirstSample) -> Self {
        let (cpus, physical_lines, chains) = Default::default();
        Self {
            first,
            counters: Counters::default(),
            recent: PackedCounters::default(),
            period: 0,
            latest_cpu: 0,
            latencies: Default::default(),
            loads: Default::default(),
            cpus,
            physical_lines,
            chains,
        }
    }

    #[inline(always)]
    fn add_cpu(&mut self, cpu: u32, more: OnCpu) {
        if self.cpus.get(self.latest_cpu).is_none_or(|(latest, _)| *latest != cpu) {
            self.latest_cpu = position(&mut self.cpus, cpu, |(cpu, _)| *cpu, (cpu, OnCpu::default()));
        }
        let (_, sums) = &mut self.cpus[self.latest_cpu];
        *sums = OnCpu { metric: sums.metric + more.metric, stores: sums.stores + more.stores };
    }

    #[inline(always)]
    fn add_physical(&mut self, line: u64) {
        if self.physical_lines.last() != Some(&line) {
            position(&mut self.physical_lines, line, |line| *line, line);
        }
    }

    #[inline(always)]
    fn add_latency(&mut self, column: usize, more: Latency) {
        let Latency { total, count } = self.latencies[column];
        self.latencies[column] = Latency { total: total.saturating_add(more.total), count: count + more.count };
    }

    fn add_chain(&mut self, chain: Vec<u64>, [samples, period]: [u64; 2]) {
        let sums = self.chains.entry(chain).or_default();
        *sums = [sums[0] + samples, sums[1].saturating_add(period)];
    }

    fn merge(&mut self, other: Self) {
        self.first = self.first.min(other.first);
        self.counters += &other.counters;
        self.period = self.period.saturating_add(other.period);
        other.latencies.into_iter().enumerate().for_each(|(column, more)| self.add_latency(column, more));
        self.loads.iter_mut().zip(other.loads).for_each(|(loads, more)| loads.extend(more));
        other.cpus.into_iter().for_each(|(cpu, more)| self.add_cpu(cpu, more));
        other.physical_lines.into_iter().for_each(|line| self.add_physical(line));
        other.chains.into_iter().for_each(|(chain, more)| self.add_chain(chain, more));
    }
}

/// What becomes of the samples with one key.
#[derive(Clone, Copy)]
struct Destination {
    /// Whether their line moved between cores.
    is_shared: bool,
    /// The position of their row, or `u32::MAX` if their line is not shown.
    row: u32,
}

/// What one thread has summed.
struct Worker {
    classes: Classes,
    rows: Vec<RowSums>,
    positions: HashMap<RowKey, u32>,
    /// A direct-mapped cache of the keys that have rows.
    recent: Box<[Option<(RowKey, Destination)>; RECENT_KEYS]>,
    room_for_loads: usize,
}

impl Worker {
    /// A line is shown if it has at least `least` loads. If the sample is the first of its row, this adds the row.
    #[inline(never)]
    fn find(
        &mut self,
        key: RowKey,
        first: FirstSample,
        request: &TableRequest,
        counts: &LineCounts,
        least: u64,
    ) -> Destination {
        let loads = counts.moved.loads().get(&key.resolved.line(request.line_size));
        let mut destination = Destination { is_shared: loads.is_some(), row: u32::MAX };
        if !request.stats_only && (request.shows_all || loads.is_some_and(|&loads| loads >= least)) {
            destination.row = *self.positions.entry(key).or_insert_with(|| {
                self.rows.push(RowSums::new(first));
                self.rows.len() as u32 - 1
            });
            self.recent[key.slot()] = Some((key, destination));
        }
        destination
    }
}

/// Puts samples into rows.
pub struct RowFolder<'a> {
    recording: &'a Recording,
    request: &'a TableRequest,
    /// Whether the rows differ by instruction, pid, tid and object.
    by: [bool; 4],
}

impl<'a> RowFolder<'a> {
    pub fn new(recording: &'a Recording, request: &'a TableRequest) -> Self {
        let by = [Key::Instruction, Key::Pid, Key::Tid, Key::Object].map(|key| request.keys.contains(&key));
        Self { recording, request, by }
    }

    #[inline(always)]
    fn key(&self, resolved: ResolvedAddress, sample: &Sample, locator: &mut Locator) -> RowKey {
        let [by_ip, by_pid, by_tid, by_object] = self.by;
        RowKey {
            resolved,
            ip: if by_ip { sample.ip } else { 0 },
            pid: if by_pid { sample.pid } else { 0 },
            tid: if by_tid { sample.tid } else { 0 },
            object: by_object.then(|| locator.code(sample, sample.ip).map(|mapping| mapping.file)).flatten(),
        }
    }

    /// Makes the pass. Returns the counters of all shared lines, whether they are shown or not, and the rows.
    pub fn fold(&self, line_counts: &LineCounts) -> Result<(Counters, HashMap<RowKey, RowSums>), PerfDataError> {
        let &TableRequest { line_size, metric, shows_all, .. } = self.request;
        let least = line_counts.all.sum(metric.counters()).div_ceil(LEAST_SHARE).max(1);
        let keeps_chains = self.request.call_graph.is_some();
        let start = || Worker {
            classes: Classes::new(metric),
            rows: Vec::new(),
            positions: HashMap::default(),
            recent: Box::new([None; _]),
            room_for_loads: KEPT_BY_EACH_WORKER,
        };
        let filter = LineFilter::new(&self.recording.tasks, &mut line_counts.moved.loads().keys().copied(), line_size);
        let parts = self.recording.fold_at(
            filter.as_ref().filter(|_| !shows_all),
            start,
            #[inline(always)]
            |worker, sample, locator| {
                if sample.address == 0 && !shows_all {
                    return;
                }
                let key = self.key(resolve_address(sample, locator), sample, locator);
                let destination = match &worker.recent[key.slot()] {
                    Some((known, destination)) if *known == key => *destination,
                    _ => worker.find(key, FirstSample::of(sample, locator), self.request, line_counts, least),
                };
                let class = worker.classes.of(sample);
                class.samples += u64::from(destination.is_shared);
                let Some(row) = worker.rows.get_mut(destination.row as usize) else { return };
                let room_for_loads = &mut worker.room_for_loads;
                if sample.time <= row.first.time {
                    row.first = row.first.min(FirstSample::of(sample, locator));
                }
                row.recent.add(&class.packed, &mut row.counters);
                row.period = row.period.saturating_add(sample.period);
                if let Some(column) = class.latency_column {
                    row.add_latency(column, Latency { total: sample.weight, count: 1 });
                    if *room_for_loads > 0 && row.loads[column].len() < KEPT_FOR_EACH_MEAN {
                        row.loads[column].push((sample.time, sample.weight));
                        *room_for_loads -= 1;
                    }
                }
                if let Some(cpu) = sample.cpu.filter(|&cpu| cpu <= crate::machine::MAX_CPU) {
                    row.add_cpu(cpu, OnCpu { metric: class.metric, stores: class.stores });
                }
                if sample.physical != 0 {
                    row.add_physical(sample.physical & !(line_size - 1));
                }
                if keeps_chains && !sample.callchain.is_empty() {
                    row.add_chain(sample.frames().collect(), [1, sample.period]);
                }
            },
        )?;
        let mut shared = Counters::default();
        let mut rows = HashMap::<RowKey, RowSums>::default();
        for Worker { classes, rows: own, positions, .. } in parts {
            classes.add_to(&mut shared);
            let mut keys = Vec::from_iter(positions);
            keys.order_by_number(|&(_, position)| position.into());
            for ((key, _), mut sums) in keys.into_iter().zip(own) {
                sums.recent.move_to(&mut sums.counters);
                match rows.get_mut(&key) {
                    Some(row) => row.merge(sums),
                    None => _ = rows.insert(key, sums),
                }
            }
        }
        Ok((shared, rows))
    }

    /// Recomputes the mean latencies that lie exactly halfway between two whole cycles.
    ///
    /// perf keeps a running mean in floating point, so its rounding errors decide whether it prints such a mean rounded
    /// up or down. To print the same, this computes a running mean in the order of time. A mean of many loads is seldom
    /// exactly halfway, so the loads that the second pass kept are usually enough. Otherwise it takes a third pass.
    pub fn halfway_means(&self, rows: &HashMap<RowKey, RowSums>) -> Result<HashMap<MeanKey, f64>, PerfDataError> {
        let mut means = HashMap::default();
        let mut incomplete = HashMap::<MeanKey, Vec<Load>>::default();
        for (key, row) in rows {
            for (column, (&Latency { total, count }, loads)) in row.latencies.iter().zip(&row.loads).enumerate() {
                if count <= 2 || count % 2 == 1 || total % count != count / 2 {
                    continue;
                } else if loads.len() as u64 == count {
                    means.insert((*key, column), running_mean(loads.clone()));
                } else {
                    incomplete.insert((*key, column), Vec::new());
                }
            }
        }
        if !incomplete.is_empty() {
            self.collect_loads(&mut incomplete)?;
            means.extend(incomplete.into_iter().map(|(key, loads)| (key, running_mean(loads))));
        }
        Ok(means)
    }

    /// Makes a pass that finds all the loads of these means.
    fn collect_loads(&self, wanted: &mut HashMap<MeanKey, Vec<Load>>) -> Result<(), PerfDataError> {
        let line_size = self.request.line_size;
        let filter = LineFilter::new(
            &self.recording.tasks,
            &mut wanted.keys().map(|(key, _)| key.resolved.line(line_size)),
            line_size,
        );
        let parts = self.recording.fold_at(
            filter.as_ref(),
            || (Classes::new(self.request.metric), Vec::new()),
            |(classes, found), sample, locator| {
                let column = classes.of(sample).latency_column;
                let key = column.map(|column| (self.key(resolve_address(sample, locator), sample, locator), column));
                found.extend(key.filter(|key| wanted.contains_key(key)).map(|key| (key, (sample.time, sample.weight))));
            },
        )?;
        for (key, load) in parts.into_iter().flat_map(|(_, found)| found) {
            wanted.entry(key).or_default().push(load);
        }
        Ok(())
    }
}

fn running_mean(mut loads: Vec<Load>) -> f64 {
    loads.sort_unstable();
    (1u64..).zip(loads).fold(0.0, |mean, (count, (_, latency))| mean + (latency as f64 - mean) / count as f64)
}
