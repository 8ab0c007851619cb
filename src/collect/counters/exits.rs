//! Finds the counts of each thread of a command, for `--per-thread`.
//!
//! The threads do not exist when the counters are opened, so they cannot be given counters of their own. They inherit
//! copies, and a read returns only the total of all the copies. But the kernel can write a READ record with a thread's
//! own counts when that thread ends. Those records are collected during the run, together with the FORK and COMM
//! records that name the threads. At the end, the ended threads' counts are taken out of the total, and what remains is
//! the first thread's row.

use std::io;

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_RECORD_COMM, PERF_RECORD_FORK, PERF_RECORD_READ, PERF_TYPE_SOFTWARE,
};

use super::set::Counters;
use crate::analysis::counts::{Count, Plan, Reading};
use crate::collect::refusal::with_room;
use crate::event::Encoding;
use crate::machine::process::Thread;
use crate::sorting::{OrderBy, SortedMap, SortedSet};
use crate::sys::{Counter, OpenOptions, Owner, Ring};

/// Half of what an ordinary user may lock for each CPU. An exit takes 40 bytes of each ring.
const RING_BYTES_PER_CPU: usize = 256 << 10;

/// Identifies a counter by its CPU and its event's position in the plan. A clock has no event.
type CounterKey = (u32, Option<usize>);

enum Naming {
    Inherited { parent: u32 },
    Set(String),
}

pub struct Exits {
    /// A ring for each counter: the kernel orders the exits of one counter, but not those of two.
    exits: Vec<(CounterKey, Ring)>,
    /// A ring for each CPU.
    births: Vec<Ring>,
    /// An event that is not inherited stops the kernel from swapping the first thread's counters with a child's.
    _anchor: Counter,
    /// The counts of each thread that has ended. A counter that is not listed counted 0.
    ended: SortedMap<u32, SortedMap<CounterKey, Count>>,
    /// Each comes with its time and its thread.
    namings: Vec<(u64, u32, Naming)>,
}

pub(super) fn word<const N: usize>(body: &[u8], offset: usize) -> [u8; N] {
    body.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

/// Splits the bytes of a ring buffer into records, each as its type, flags and body.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u32, u32, &[u8])> {
    std::iter::from_fn(move || {
        let (record, rest) = bytes.split_at_checked(u16::from_ne_bytes(word(bytes, 6)).into())?;
        bytes = rest;
        Some((u32::from_ne_bytes(word(record, 0)), u16::from_ne_bytes(word(record, 4)).into(), record.get(8..)?))
    })
}

/// Returns the time of a record whose counter was opened with `report_births`.
pub(super) fn time_of(body: &[u8]) -> u64 {
    u64::from_ne_bytes(word(body, body.len().saturating_sub(8)))
}

/// The thread's name in a COMM record.
pub(super) fn name_in(body: &[u8]) -> String {
    let name = body.get(8..).and_then(|rest| rest.split(|&byte| byte == 0).next()).unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}

impl Exits {
    /// The counters must have been opened on `command` with `report_exits`.
    pub fn watch(counters: &Counters, command: u32) -> io::Result<Self> {
        let dummy = Encoding::new(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into()).user_only();
        let open = |options, cpu| with_room(|| Counter::open(&dummy, options, Owner::Thread(command), cpu, None));
        let cpus: SortedSet<u32> = counters.on_cpus().map(|(cpu, ..)| cpu).collect();
        let rings_per_cpu = 1 + counters.on_cpus().count() / cpus.len().max(1);
        let bytes = (RING_BYTES_PER_CPU / rings_per_cpu / 2).next_power_of_two();
        let exits = counters.on_cpus().map(|(cpu, event, counter)| Ok(((cpu, event), Ring::map(counter, bytes)?)));
        let options =
            OpenOptions { inherit: true, enable_on_exec: true, report_births: true, ..OpenOptions::default() };
        let births = cpus.iter().map(|&cpu| Ring::map(&open(options, Some(cpu))?, bytes));
        Ok(Self {
            exits: exits.collect::<io::Result<_>>()?,
            births: births.collect::<io::Result<_>>()?,
            _anchor: open(OpenOptions::default(), None)?,
            ended: SortedMap::new(),
            namings: Vec::new(),
        })
    }

    pub fn collect(&mut self) {
        let mut bytes = Vec::new();
        for (key, ring) in &mut self.exits {
            bytes.clear();
            ring.drain_into(&mut bytes);
            for (.., body) in records(&bytes).filter(|(kind, ..)| *kind == PERF_RECORD_READ) {
                let [value, enabled, running] = [8, 16, 24].map(|offset| u64::from_ne_bytes(word(body, offset)));
                let of_thread = self.ended.entry(u32::from_ne_bytes(word(body, 4))).or_default();
                if running > 0 {
                    let total = of_thread.entry(*key).or_default();
                    *total = total.plus(Count { value, enabled, running });
                }
            }
        }
        bytes.clear();
        self.births.iter_mut().for_each(|ring| ring.drain_into(&mut bytes));
        for (kind, _, body) in records(&bytes) {
            let id = |offset| u32::from_ne_bytes(word(body, offset));
            let time = time_of(body);
            if kind == PERF_RECORD_FORK {
                self.namings.push((time, id(8), Naming::Inherited { parent: id(12) }));
            } else if kind == PERF_RECORD_COMM {
                self.namings.push((time, id(4), Naming::Set(name_in(body))));
            }
        }
    }

    /// Moves each ended thread's share out of the command's totals. Returns how many threads
    /// started and never reported, and so stay in the first row.
    pub fn split(mut self, plan: &mut Plan, reading: &mut Reading) -> usize {
        self.namings.order_by_number(|(time, ..)| *time);
        let first = plan.threads[0].clone();
        let mut names = SortedMap::from_iter([(first.id, first.name)]);
        for (_, thread, naming) in self.namings {
            let name = match naming {
                Naming::Inherited { parent } => names.get(&parent).cloned().unwrap_or_default(),
                Naming::Set(name) => name,
            };
            names.insert(thread, name);
        }
        self.ended.remove(&first.id);
        let ids = [first.id].into_iter().chain(self.ended.keys().copied());
        plan.threads =
            ids.map(|id| Thread { id, name: names.remove(&id).unwrap_or_else(|| "unknown".to_owned()) }).collect();
        for (index, (event, counts)) in plan.events.iter_mut().zip(&mut reading.counts).enumerate() {
            let cpus = event.cpus.take().unwrap_or_default();
            let of_thread = |counted: &SortedMap<CounterKey, Count>| {
                let on = |cpu, event| counted.get(&(cpu, event)).copied().unwrap_or_default();
                let timed = |cpu| Count {
                    enabled: on(cpu, None).running.max(on(cpu, Some(index)).running),
                    ..on(cpu, Some(index))
                };
                cpus.iter().map(timed).fold(Count::default(), Count::plus)
            };
            if event.encoding.tool().is_none() {
                let ended: Vec<Count> = self.ended.values().map(of_thread).collect();
                let total = counts.drain(..).fold(Count::default(), Count::plus);
                counts.push(ended.iter().copied().fold(total, Count::since));
                counts.extend(ended);
            }
        }
        names.len()
    }
}
