//! Turns the records of an Arm SPE trace into samples.
//!
//! An SPE record has no process ID, and counts time in ticks of the CPU's timer. The time is converted with the
//! recording's TIME_CONV record. The thread comes from the record's context packet if that names a known thread, and
//! otherwise from the last context switch on the record's CPU.

use std::ops::Range;

use super::index::Switch;
use super::spe::{self, Core, Records, SpeInfo, SpeRecord};
use super::tasks::Tasks;
use super::{LineFilter, Selection, slot};
use crate::perfdata::Attr;
use crate::perfdata::sample::{Mode, Sample};
use crate::perfdata::sideband::{TimeConversion, TraceOwner};
use crate::perfdata::walk::{BLOCK_BYTES, Data};

pub(super) struct SpeTrace {
    info: SpeInfo,
    clock: Option<TimeConversion>,
    cpu_id: Option<String>,
    pub event: u32,
    period: u64,
}

impl SpeTrace {
    pub fn new(info: SpeInfo, clock: Option<TimeConversion>, cpu_id: Option<String>, attrs: &[Attr]) -> Self {
        let event = attrs.iter().position(|attr| attr.encoding.type_id == info.pmu_type).unwrap_or(0);
        let period = attrs.get(event).map_or(1, |attr| attr.sample_period);
        Self { info, clock, cpu_id, event: event as u32, period }
    }

    /// Visits the memory samples in one span of the trace, apart from some that a filter rules out. Returns how often
    /// its packets could not be decoded.
    #[inline(always)]
    pub fn read(
        &self,
        (data, mut span, owner): (&Data, Range<u64>, TraceOwner),
        (tasks, switches): (&Tasks, &[Switch]),
        buffer: &mut Vec<u8>,
        filter: Option<&LineFilter>,
        mut visit: impl FnMut(&Sample),
    ) -> std::io::Result<u64> {
        let mut sources = DataSourceCache::new(self.info.core(owner.cpu.unwrap_or(u32::MAX), self.cpu_id.as_deref()));
        let mut threads = ThreadFinder { tasks, switches, owner, known: [const { (0, None, 0..0) }; _] };
        let mut bad_packets = 0;
        loop {
            let end = span.end.min(span.start + BLOCK_BYTES as u64);
            let mut records = spe::records(data.read(span.start..end, buffer)?);
            let mut selection = Selection::default();
            loop {
                let record = match selection.next() {
                    Some(position) => records.read(position),
                    // The last selection stopped at this record, which may have a new shape.
                    None => {
                        let record = records.next();
                        selection = select(&mut records, filter);
                        record
                    }
                };
                let Some(record) = record else { break };
                if !record.is_memory() {
                    continue;
                }
                // Without a time, the last mapping of an address is the best guess.
                let time = match (&self.clock, record.timestamp) {
                    (Some(clock), Some(ticks)) => clock.time(ticks),
                    _ => u64::MAX - 1,
                };
                let (pid, tid) = threads.of(record.context, time);
                visit(&Sample {
                    event: self.event,
                    mode: if record.is_kernel { Mode::Kernel } else { Mode::User },
                    pid,
                    tid,
                    cpu: owner.cpu,
                    time,
                    period: self.period,
                    ip: record.pc,
                    address: record.address,
                    physical: record.physical,
                    source: sources.of(&record),
                    is_atomic_in_trace: record.is_atomic,
                    weight: record.latency.into(),
                    ..Sample::default()
                });
            }
            bad_packets += records.bad_packets();
            if end == span.end {
                return Ok(bad_packets + u64::from(records.left_over() > 0));
            }
            span.start = end - records.left_over().min(BLOCK_BYTES / 2) as u64;
        }
    }
}

#[inline(never)]
fn select(records: &mut Records, filter: Option<&LineFilter>) -> Selection {
    match filter {
        Some(filter) => records.select(
            #[inline(always)]
            |address| filter.may_hold(address),
        ),
        None => records.select(|_| true),
    }
}

/// Finds the process and thread that a record belongs to.
struct ThreadFinder<'a> {
    tasks: &'a Tasks,
    switches: &'a [Switch],
    owner: TraceOwner,
    /// A direct-mapped cache. Each entry has a thread, its process if it is known, and the times when that holds.
    known: [(u32, Option<u32>, Range<u64>); 256],
}

impl ThreadFinder<'_> {
    /// Returns the IDs of the process and of the thread.
    #[inline(always)]
    fn of(&mut self, context: Option<u32>, time: u64) -> (u32, u32) {
        // In a container, the context packet holds the host's ID for the thread, which no other record uses.
        if let Some(tid) = context
            && let Some(pid) = self.pid_of(tid, time)
        {
            return (pid, tid);
        }
        self.by_switches(context, time)
    }

    #[inline(never)]
    fn by_switches(&mut self, context: Option<u32>, time: u64) -> (u32, u32) {
        let on_cpu = self.owner.cpu.and_then(|cpu| running(self.switches, cpu, time));
        let tid = on_cpu.or(context).or(self.owner.tid).unwrap_or(u32::MAX);
        (self.pid_of(tid, time).unwrap_or(tid), tid)
    }

    #[inline(always)]
    fn pid_of(&mut self, tid: u32, time: u64) -> Option<u32> {
        let known = &mut self.known[tid as usize % 256];
        if known.0 != tid || !known.2.contains(&time) {
            let (pid, times) = self.tasks.pid_of(tid, time);
            *known = (tid, pid, times);
        }
        known.1
    }
}

/// Caches data sources, because working one out takes many branches that the CPU cannot predict.
struct DataSourceCache {
    core: Core,
    /// Each entry holds the event bits, the operation packed with the source code, and the resulting data source.
    known: [(u64, u64, u64); 256],
}

impl DataSourceCache {
    fn new(core: Core) -> Self {
        Self { core, known: [(0, u64::MAX, 0); 256] }
    }

    #[inline(always)]
    fn of(&mut self, record: &SpeRecord) -> u64 {
        let code = u64::from(record.source.unwrap_or(0)) << 1 | u64::from(record.source.is_some());
        let kind = (record.operation as u64) << 32 | code;
        let known = &mut self.known[slot(record.events << 40 ^ record.events ^ kind << 4)];
        if (known.0, known.1) != (record.events, kind) {
            // A copy of only these fields spares the caller from storing the whole record.
            let SpeRecord { events, operation, source, .. } = *record;
            *known =
                (events, kind, SpeRecord { events, operation, source, ..SpeRecord::default() }.data_source(self.core));
        }
        known.2
    }
}

/// Returns the thread of the last switch on a CPU before `time`. `switches` must be sorted by CPU and time.
fn running(switches: &[Switch], cpu: u32, time: u64) -> Option<u32> {
    let until = switches.partition_point(|switch| (switch.cpu, switch.time) <= (cpu, time));
    switches[..until].last().filter(|switch| switch.cpu == cpu).map(|switch| switch.tid)
}
