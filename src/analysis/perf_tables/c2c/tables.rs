//! Ranks and names the lines and rows of `c2c --stdio`.
//!
//! A line is one cache line, and a row holds its samples with the same offset and the same requested keys. Both are
//! ordered as perf orders them, ties included, so that the two reports can be compared row by row.

use std::cmp::{Ordering, Reverse};
use std::rc::Rc;

use foldhash::HashMap;

use super::call_graph::CallGraphRequest;
use super::line_counts::LineCounts;
use super::rows::{FirstSample, MeanKey, RowFolder, RowKey, RowSums};
use crate::analysis::{recording_notes, source_line};
use crate::perfdata::PerfDataError;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::{Mode, Owner, Recording, ResolvedAddress, is_kernel_address};
use crate::report::c2c::Counter::*;
use crate::report::c2c::{C2cTables, Code, Counters, Key, Line, Memory, Metric, NodeShare, Row};
use crate::report::percent;
use crate::sorting::{OrderBy, SortedMap};

pub struct TableRequest {
    pub metric: Metric,
    pub keys: Vec<Key>,
    pub line_size: u64,
    pub shows_all: bool,
    pub stats_only: bool,
    pub shows_source: bool,
    pub call_graph: Option<CallGraphRequest>,
}

pub fn tables(symbolizer: &Symbolizer, request: &TableRequest) -> Result<C2cTables, PerfDataError> {
    let recording = symbolizer.recording;
    let line_counts = LineCounts::take(recording, request.line_size, request.metric)?;
    let folder = RowFolder::new(recording, request);
    let (shared, rows) = folder.fold(&line_counts)?;
    let means = folder.halfway_means(&rows)?;
    let mut by_line = HashMap::<ResolvedAddress, Vec<_>>::default();
    rows.iter().for_each(|row| by_line.entry(row.0.resolved.line(request.line_size)).or_default().push(row));

    let mut builder = Builder { recording, symbolizer, request, means, codes: HashMap::default() };
    let mut lines: Vec<_> = by_line.into_iter().map(|(resolved, rows)| builder.line(resolved, &rows)).collect();
    lines.order_by_key(|(tie_break, line)| (Reverse(line.counters.sum(request.metric.counters())), *tie_break));
    let trace = recording.trace_event().map(|_| "memory".to_owned());
    let dropped = line_counts.moved.note_on_dropped_lines().map(|note| {
        note + " The figures under Global Shared Cache Line Event Information leave those cache lines out."
    });
    Ok(C2cTables {
        all: line_counts.all,
        shared,
        shared_lines: line_counts.moved.loads().len() as u64,
        events: recording.event_names.iter().cloned().chain(trace).collect(),
        metric: request.metric,
        keys: request.keys.clone(),
        is_double: request.line_size > recording.setting.line_size,
        node_ids: recording.setting.topology.nodes.iter().map(|node| node.id).collect(),
        lines: lines.into_iter().map(|(_, line)| line).collect(),
        notes: [recording_notes(recording), Vec::from_iter(dropped), symbolizer.notes()].concat(),
    })
}

/// Orders lines with equal counts as perf does: the kernel's first, unmapped ones last, and anonymous memory before
/// files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TieBreak {
    mode: Mode,
    is_unmapped: bool,
    device_and_inode: ((u32, u32), u64),
    anonymous_pid: u32,
    offset: u64,
    resolved: ResolvedAddress,
}

struct Builder<'a, 'recording> {
    recording: &'a Recording,
    symbolizer: &'a Symbolizer<'recording>,
    request: &'a TableRequest,
    means: HashMap<MeanKey, f64>,
    codes: HashMap<(Location, Mode), Rc<Code>>,
}

impl Builder<'_, '_> {
    fn line(&mut self, resolved: ResolvedAddress, sums: &[(&RowKey, &RowSums)]) -> (TieBreak, Line) {
        let first = sums.iter().map(|(_, row)| row.first).min().expect("a line is made of rows");
        let period = sums.iter().fold(0, |period: u64, (_, row)| period.saturating_add(row.period));
        let mut rows: Vec<Row> = sums.iter().map(|(key, row)| self.row(key, row, period)).collect();
        rows.order_by(|left, right| self.order(left, right));
        let mut counters = Counters::default();
        rows.iter().for_each(|row| counters += &row.counters);
        let mut physical: Vec<u64> = sums.iter().flat_map(|(_, row)| row.physical_lines.iter().copied()).collect();
        physical.sort_unstable();
        physical.dedup();
        let address = first.address & !(self.request.line_size - 1);
        (self.tie_break(resolved, first), Line { address, memory: self.memory(&physical), counters, rows })
    }

    fn tie_break(&self, resolved: ResolvedAddress, first: FirstSample) -> TieBreak {
        let mapping = self.recording.tasks.mapping(first.process, first.address, first.time);
        let file = mapping.map(|mapping| self.recording.tasks.file(mapping.file));
        let is_anonymous =
            file.is_some_and(|file| file.device == (0, 0)) && matches!(resolved.owner(), Owner::Process(_));
        TieBreak {
            mode: first.mode,
            is_unmapped: mapping.is_none(),
            device_and_inode: file.map(|file| (file.device, file.inode)).unwrap_or_default(),
            anonymous_pid: if is_anonymous { first.process.pid } else { 0 },
            offset: mapping.filter(|it| it.has_file).map_or(first.address, |it| it.file_offset(first.address)),
            resolved,
        }
    }

    fn order(&self, left: &Row, right: &Row) -> Ordering {
        let metric = self.request.metric;
        // When rows are ranked by local HITMs, remote ones break ties, and the other way round.
        let weight = |row: &Row| Reverse((row.counters.sum(metric.counters()), row.counters.sum(&metric.pair())));
        let by_key = |key: &Key| match key {
            Key::Offset => Ordering::Equal,
            Key::Pid => right.pid.cmp(&left.pid),
            Key::Tid => left.tid.cmp(&right.tid),
            Key::Instruction => (left.ip as i64).cmp(&(right.ip as i64)),
            Key::Object => right.code.object.cmp(&left.code.object),
        };
        let by_keys = || self.request.keys.iter().map(by_key).fold(Ordering::Equal, Ordering::then);
        (left.offset, weight(left)).cmp(&(right.offset, weight(right))).then_with(by_keys)
    }

    fn memory(&self, physical_lines: &[u64]) -> Memory {
        let nodes = physical_lines.iter().filter_map(|&line| self.recording.setting.node_of_memory(line));
        Memory {
            nodes: nodes.filter(|&node| node <= crate::machine::MAX_CPU).collect(),
            physical_lines: physical_lines.len(),
        }
    }

    fn row(&mut self, key: &RowKey, sums: &RowSums, line_period: u64) -> Row {
        let &RowSums { first, counters, .. } = sums;
        let request = self.request;
        let metric = counters.sum(request.metric.counters());
        let location = Location { process: first.process, address: first.ip, time: first.time };
        let mut by_node = SortedMap::<u32, Vec<_>>::new();
        for (cpu, on_cpu) in &sums.cpus {
            if let Some(node) = self.recording.setting.node_of_cpu(*cpu) {
                by_node.entry(node).or_default().push((*cpu, on_cpu));
            }
        }
        let share = |part: u64, whole: u64| (whole > 0).then(|| percent(part, whole));
        let nodes = by_node.into_iter().map(|(node, cpus)| NodeShare {
            node,
            cpus: cpus.iter().map(|(cpu, _)| *cpu).collect(),
            metric_percent: share(cpus.iter().map(|(_, sums)| sums.metric).sum(), metric),
            store_percent: share(cpus.iter().map(|(_, sums)| sums.stores).sum(), counters[Stores]),
        });
        let mean = |column: usize| {
            let latency = sums.latencies[column];
            self.means.get(&(*key, column)).copied().unwrap_or(latency.total as f64 / latency.count.max(1) as f64)
        };
        let is_shown = metric > 0 || counters[Stores] > 0;
        Row {
            is_shown,
            offset: first.address & (request.line_size - 1),
            memory: self.memory(&sums.physical_lines),
            counters,
            pid: first.process.pid,
            tid: first.tid,
            thread_name: self
                .recording
                .tasks
                .thread_name(first.tid, u64::MAX)
                .map_or_else(|| format!(":{}", first.tid as i32), str::to_owned),
            ip: first.ip,
            mean_latencies: [0, 1, 2].map(mean),
            cpu_count: sums.cpus.len(),
            nodes: nodes.collect(),
            callers: request
                .call_graph
                .as_ref()
                .filter(|_| is_shown)
                .map(|graph| graph.build(&sums.chains, line_period, location, self.symbolizer))
                .unwrap_or_default(),
            code: self.code(location, first.mode),
        }
    }

    fn code(&mut self, location: Location, mode: Mode) -> Rc<Code> {
        let symbolizer = self.symbolizer;
        let mapping = self.symbolizer.mapping(location);
        let describe = || {
            let has_symbols = self.request.keys.contains(&Key::Instruction);
            let label = has_symbols.then(|| symbolizer.symbol(location).ok()).flatten();
            let in_file = mapping.filter(|mapping| mapping.has_file && !is_kernel_address(location.address));
            let offset = in_file.map_or(location.address, |mapping| mapping.file_offset(location.address));
            let object = mapping.map(|mapping| symbolizer.file_name(mapping.file));
            let line = || source_line(symbolizer.frames(location).ok()?.first()?);
            let source = (has_symbols && self.request.shows_source)
                .then(line)
                .flatten()
                .or_else(|| {
                    label.as_ref().map(|label| format!("{}+{}", label.name, location.address.wrapping_sub(label.start)))
                })
                .or_else(|| object.as_ref().map(|object| format!("{object}[{offset:x}]")));
            let mode = match mode {
                Mode::Kernel => 'k',
                Mode::User => '.',
                Mode::GuestKernel => 'g',
                Mode::GuestUser => 'u',
                Mode::Hypervisor | Mode::Unknown => 'H',
            };
            let source = source.unwrap_or_else(|| "??:0".to_owned());
            Rc::new(Code { mode, symbol: label.map(|label| label.name), offset, object, source })
        };
        // The time matters only for choosing the mapping, so all samples in one mapping can share an entry.
        let key = (Location { time: mapping.map_or(0, |mapping| mapping.time), ..location }, mode);
        self.codes.entry(key).or_insert_with(describe).clone()
    }
}
