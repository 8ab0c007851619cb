//! Holds the open events, and the ring buffers through which the kernel hands over their records.
//!
//! There is an event for each CPU and each sampled thread, but all events of one CPU write to the same ring. A ring
//! for each event would multiply the locked memory by the number of threads, and an ordinary user may lock little.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use perf_event_open_sys::bindings as abi;

use super::SamplingError;
use super::file::{SampleFile, Stage};
use super::open::Opened;
use super::plan::{Plan, Role};
use crate::collect::workload::{WorkloadError, cannot};
use crate::perfdata::emit::Trace;
use crate::perfdata::sideband::TimeConversion;
use crate::sorting::{OrderBy, SortedMap};
use crate::sys::{self, Readiness, Ring};

/// What an ordinary user may lock for each CPU.
const RECORD_BYTES: usize = 512 << 10;
const TRACE_BYTES: usize = 4 << 20;
const LEAST_BYTES: usize = 32 << 10;

struct CpuBuffer {
    ring: Ring,
    /// The counters that write to this ring, as positions in the list of all counters. The first owns the ring.
    writers: Vec<usize>,
    /// The position of the writer that is polled. The threads of those before it have ended, and polling such a
    /// counter returns at once.
    watched: usize,
}

pub struct Buffers {
    buffers: Vec<CpuBuffer>,
    counters: Vec<Opened>,
    /// For each event of the plan, its role and whether it leads a group.
    events: Vec<(Role, bool)>,
    /// The roles whose events are switched on.
    running: Vec<Role>,
    /// The sampled thread, if there is only one. Trace data is labelled with it.
    only_thread: Option<u32>,
    scratch: Vec<u8>,
}

impl Buffers {
    /// Without a size from the user, the buffers shrink until the limit on locked memory allows them.
    pub fn map(
        plan: &Plan,
        counters: Vec<Opened>,
        asked: [Option<usize>; 2],
        only_thread: Option<u32>,
    ) -> Result<Self, SamplingError> {
        let events = plan.events.iter().map(|event| (event.role, !event.is_member)).collect();
        let mut this =
            Self { buffers: Vec::new(), counters, events, running: Vec::new(), only_thread, scratch: Vec::new() };
        let has_trace = plan.events.iter().any(|event| event.role == Role::Trace);
        let mut sizes = [asked[0].unwrap_or(RECORD_BYTES), if has_trace { asked[1].unwrap_or(TRACE_BYTES) } else { 0 }];
        while let Err(cause) = this.map_with(sizes) {
            let is_short = matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM));
            let free = (0..2).filter(|&index| is_short && asked[index].is_none() && sizes[index] > LEAST_BYTES);
            let Some(largest) = free.max_by_key(|&index| sizes[index]) else {
                return Err(SamplingError::Buffer { kib: (sizes[0] >> 10) + (sizes[1] >> 10), cause });
            };
            sizes[largest] /= 2;
        }
        for CpuBuffer { writers, .. } in &this.buffers {
            let share = |&other: &usize| this.counters[other].counter.share_ring_of(&this.counters[writers[0]].counter);
            writers[1..].iter().try_for_each(share).map_err(cannot("send the events of a CPU to one buffer"))?;
        }
        Ok(this)
    }

    fn role_of(&self, counter: &Opened) -> Role {
        self.events[counter.event].0
    }

    fn map_with(&mut self, [record_bytes, trace_bytes]: [usize; 2]) -> io::Result<()> {
        let mut on_cpus: SortedMap<u32, Vec<usize>> = SortedMap::new();
        (0..).zip(&self.counters).for_each(|(index, counter)| on_cpus.entry(counter.cpu).or_default().push(index));
        let map = |mut writers: Vec<usize>| {
            writers.order_by_key(|&index| self.role_of(&self.counters[index]) != Role::Trace);
            let first = &self.counters[writers[0]];
            let mut ring = Ring::map(&first.counter, record_bytes)?;
            if self.role_of(first) == Role::Trace {
                ring.map_trace(&first.counter, trace_bytes)?;
            }
            Ok(CpuBuffer { ring, writers, watched: 0 })
        };
        self.buffers = on_cpus.into_values().map(map).collect::<io::Result<_>>()?;
        Ok(())
    }

    /// The kernel's IDs of the counters whose event, given by its position in the plan, passes the test.
    pub fn ids(&self, test: impl Fn(usize) -> bool) -> Vec<u64> {
        self.counters.iter().filter(|counter| test(counter.event)).map(|counter| counter.id).collect()
    }

    pub fn time_conversion(&self) -> Option<TimeConversion> {
        self.buffers.first()?.ring.time_conversion()
    }

    /// Notes that events are on without switching them, because the kernel does that at the command's `exec`.
    pub fn assume_running(&mut self, roles: &[Role]) {
        self.running.extend(roles);
    }

    pub fn switch(&mut self, roles: &[Role], on: bool) -> Result<(), WorkloadError> {
        self.running.retain(|role| !roles.contains(role));
        self.running.extend(roles.iter().filter(|_| on));
        let mut leaders = self
            .counters
            .iter()
            .filter(|counter| self.events[counter.event].1 && roles.contains(&self.role_of(counter)));
        leaders.try_for_each(|leader| leader.counter.set_enabled(on)).map_err(cannot("switch the events on or off"))
    }

    /// Waits until a ring is half full, one of `others` is ready, or the time is up. Returns the state of `others`.
    pub fn wait(&mut self, others: &[BorrowedFd], timeout: Duration) -> Result<Vec<Readiness>, WorkloadError> {
        let watched = |buffer: &CpuBuffer| Some(self.counters[*buffer.writers.get(buffer.watched)?].counter.as_fd());
        let descriptors: Vec<_> = others.iter().copied().chain(self.buffers.iter().filter_map(watched)).collect();
        let mut ready = sys::wait_for_readiness(&descriptors, Some(timeout)).map_err(cannot("wait for samples"))?;
        let buffers = self.buffers.iter_mut().filter(|buffer| buffer.watched < buffer.writers.len());
        for (buffer, state) in buffers.zip(ready.split_off(others.len())) {
            buffer.watched += usize::from(state == Readiness::Closed);
        }
        Ok(ready)
    }

    /// Hands everything that is waiting to the file, as one pass.
    pub fn drain(&mut self, file: &mut SampleFile, stage: Stage) -> Result<(), SamplingError> {
        for (index, CpuBuffer { ring, writers, .. }) in (0..).zip(&mut self.buffers) {
            ring.drain_into(&mut file.pending);
            self.scratch.clear();
            let position = ring.drain_trace_into(&mut self.scratch);
            if !self.scratch.is_empty() {
                let (cpu, reference) = (self.counters[writers[0]].cpu, sys::monotonic_time());
                file.write_trace(&Trace {
                    bytes: &self.scratch,
                    position,
                    reference,
                    buffer: index,
                    cpu,
                    thread: self.only_thread,
                })?;
                // The kernel switches off an event whose trace has filled the buffer.
                let tracers = writers.iter().map(|&writer| &self.counters[writer]);
                for tracer in
                    tracers.filter(|own| self.events[own.event].0 == Role::Trace && self.running.contains(&Role::Trace))
                {
                    tracer.counter.set_enabled(true).map_err(cannot("switch the trace back on"))?;
                }
            }
            file.write_if_large()?;
        }
        file.end(stage)
    }

    /// Asks the kernel how many records found no room, and returns that with an event ID to report them under. A loss
    /// is reported in the ring only once there is room again, so the last one would be missed. This needs Linux 6.0.
    pub fn lost(&mut self, plan: &Plan) -> (u64, u64) {
        let counts_losses =
            |counter: &&Opened| plan.events[counter.event].sampling.read_format & u64::from(abi::PERF_FORMAT_LOST) != 0;
        let lost = |own: &Opened| own.counter.read(3, &mut self.scratch).ok()?.nth(2);
        (self.counters.iter().filter(counts_losses).filter_map(lost).sum(), self.counters[0].id)
    }
}
