//! Notices when the kernel drops the counters of a command, or of a program that the command starts.
//!
//! When a task executes a program that gives it privileges, or that its user may not read, the kernel removes the
//! task's counters. No call fails: the counters just keep the little that they had. There are two ways to notice.
//!
//! [`ExecWatch`] is exact. An ordinary `exec` writes a COMM record, and then an MMAP record for the program's code.
//! Dropping the counters writes an EXIT record between the two, and nothing follows it. The watch needs an event on
//! each CPU, which every new thread has to copy, so a run has one only where [`WatchExecs`] asks for it.
//!
//! [`misses_most`](crate::analysis::counts::misses_most) costs nothing, and sees only large losses. It sets the time for which the counters ran against
//! the CPU time that the kernel reports for the command when it ends.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use perf_event_open_sys::bindings::{self as abi, PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

use super::exits::{name_in, records, time_of, word};
use crate::analysis::counts::Dropped;
use crate::collect::refusal::with_room;
use crate::collect::workload::{Target, cpus_open_to_target, find_program};
use crate::event::Encoding;
use crate::machine::{CpuSet, Machine};
use crate::report::first_few;
use crate::sorting::{OrderBy, SortedMap, SortedSet};
use crate::sys::{self, Counter, OpenOptions, Owner, Readiness, Ring};

/// Starting a program writes about 1 KiB, and the kernel wakes percache when half of a ring is used.
const RING_BYTES: usize = 64 << 10;
/// An MMAP record with the longest path. A ring with less room than this may have lost a record.
const LONGEST_RECORD: usize = 4200;
/// Up to this many CPUs, the watch adds at most about 0.1 ms to the start of a thread.
const MAX_CHEAP_CPUS: usize = 32;
/// How many words of a command are taken for possible programs, as in `taskset -c 0 ./server`.
const MAX_WORDS: usize = 8;
const MAX_NAMES: usize = 4;
/// When a run has an [`ExecWatch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WatchExecs {
    /// If the command names a program whose counters the kernel might drop.
    #[default]
    IfSuspected,
    /// Also if the machine has few CPUs.
    IfCheap,
    Always,
}

impl WatchExecs {
    /// The CPUs on which to watch this command, if it is to be watched.
    pub fn cpus(self, machine: &Machine, command: &[OsString]) -> Option<CpuSet> {
        let cpus = || cpus_open_to_target(machine, &Target::Command).ok();
        let is_wanted = self == Self::Always || self == Self::IfCheap && cpus()?.len() <= MAX_CHEAP_CPUS;
        (is_wanted || names_guarded_program(command)).then(cpus)?
    }
}

fn names_guarded_program(command: &[OsString]) -> bool {
    let words = command.iter().flat_map(|word| word.as_bytes().split(|byte| b" \t\n;&|()".contains(byte)));
    // The first is taken whole as well, since a path may contain a space.
    let words = command.iter().take(1).map(|word| word.as_bytes()).chain(words);
    let words: SortedSet<&[u8]> = words.filter(|word| !matches!(word, [] | [b'-', ..])).take(MAX_WORDS).collect();
    words.into_iter().filter_map(|word| find_program(OsStr::from_bytes(word))).any(|path| is_guarded(&path))
}

/// Whether the program is setuid or setgid, has file capabilities or cannot be read. That is only a suspicion: whether
/// the kernel drops its counters also depends on the user and the mount.
fn is_guarded(program: &Path) -> bool {
    program.metadata().is_ok_and(|file| file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
        || File::open(program).map_or(true, |file| sys::has_file_capabilities(&file))
}

enum ExecRecord {
    Exec(String),
    Map,
    Exit,
}

/// Follows the programs that a command executes.
pub struct ExecWatch {
    command: u32,
    rings: Vec<(Counter, Ring)>,
    /// Whether every task has ended or been dropped, after which the descriptors are always ready.
    is_closed: bool,
    /// Each comes with its time and thread. A record waits here until no earlier one can be left in another CPU's ring.
    steps: Vec<(u64, u32, ExecRecord)>,
    /// Records up to this time may have been lost, so an `exec` among them proves nothing.
    doubtful_until: u64,
    /// The threads that are in `exec`, with their programs.
    starting: SortedMap<u32, String>,
    /// The programs whose counters were dropped, up to one more than a note names.
    programs: SortedSet<String>,
    dropped: Option<Dropped>,
}

impl ExecWatch {
    /// `command` must not have executed its program yet.
    pub fn open(command: u32, cpus: &CpuSet, inherit: bool) -> io::Result<Self> {
        let dummy = Encoding::new(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into()).user_only();
        let options =
            OpenOptions { inherit, enable_on_exec: true, report_births: true, report_code: true, ..Default::default() };
        let on_cpu = |cpu| {
            let counter = with_room(|| Counter::open(&dummy, options, Owner::Thread(command), Some(cpu), None))?;
            Ring::map(&counter, RING_BYTES).map(|ring| (counter, ring))
        };
        Ok(Self {
            command,
            rings: cpus.iter().map(on_cpu).collect::<io::Result<_>>()?,
            is_closed: false,
            steps: Vec::new(),
            doubtful_until: 0,
            starting: SortedMap::default(),
            programs: SortedSet::new(),
            dropped: None,
        })
    }

    /// When one of them is ready, [`Self::collect`] is due.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().filter(|_| !self.is_closed).map(|(counter, _)| counter.as_fd())
    }

    /// Moves the records out of every ring. Says whether a ring was so full that it may have lost some.
    fn drain(&mut self) -> bool {
        let (mut bytes, mut was_full) = (Vec::new(), false);
        for (_, ring) in &mut self.rings {
            bytes.clear();
            ring.drain_into(&mut bytes);
            was_full |= bytes.len() + LONGEST_RECORD > RING_BYTES;
            for (kind, flags, body) in records(&bytes) {
                let (step, thread_offset) = match kind {
                    abi::PERF_RECORD_COMM if flags & abi::PERF_RECORD_MISC_COMM_EXEC != 0 => {
                        (ExecRecord::Exec(name_in(body)), 4)
                    }
                    abi::PERF_RECORD_MMAP => (ExecRecord::Map, 4),
                    abi::PERF_RECORD_EXIT => (ExecRecord::Exit, 8),
                    _ => continue,
                };
                self.steps.push((time_of(body), u32::from_ne_bytes(word(body, thread_offset)), step));
            }
        }
        was_full
    }

    pub fn collect(&mut self) {
        let states = sys::wait_for_readiness(&Vec::from_iter(self.descriptors()), Some(Duration::ZERO));
        self.is_closed |= states.is_ok_and(|states| states.contains(&Readiness::Closed));
        let latest = |steps: &[(u64, u32, ExecRecord)]| steps.iter().map(|(time, ..)| *time).max().unwrap_or(0);
        let was_full = self.drain();
        // The rings are drained twice. Any record older than one of the first pass is in its ring by the second, so
        // records up to this time are complete.
        let settled = latest(&self.steps);
        if self.drain() || was_full {
            self.starting.clear();
            self.doubtful_until = latest(&self.steps);
        }
        self.steps.order_by_number(|(time, ..)| *time);
        for (time, thread, step) in self.steps.extract_if(.., |(time, ..)| *time <= settled) {
            match (step, self.starting.remove(&thread)) {
                (ExecRecord::Exec(program), _) if time > self.doubtful_until => {
                    drop(self.starting.insert(thread, program))
                }
                (ExecRecord::Exit, Some(program)) => {
                    let lost = if thread == self.command { Dropped::Command } else { Dropped::Part };
                    self.dropped = self.dropped.max(Some(lost));
                    if self.programs.len() <= MAX_NAMES {
                        self.programs.insert(program);
                    }
                }
                _ => {}
            }
        }
    }

    /// What has been dropped so far.
    pub fn dropped(&self) -> Option<Dropped> {
        self.dropped
    }
}

/// Says what was lost, why, and what to do about it.
pub fn note(dropped: Dropped, watch: Option<&ExecWatch>) -> String {
    let programs: Vec<String> =
        watch.iter().flat_map(|watch| &watch.programs).map(|name| format!("'{name}'")).collect();
    let cause = match programs.len() {
        0 => "The counters missed most of the command's CPU time. The kernel drops them for".to_owned(),
        count => format!(
            "The kernel dropped the counters of {}{}, as it does for",
            first_few(&programs[..count.min(MAX_NAMES)], MAX_NAMES),
            if count > MAX_NAMES { " and others" } else { "" }
        ),
    };
    let effect = match dropped {
        Dropped::Part => "The counts leave out that program's work.",
        Dropped::Command => "So there are no counts.",
    };
    format!(
        "{cause} a program that is setuid or setgid, has file capabilities, or cannot be read. {effect} Run a plain \
         copy of the program, or count whole CPUs with -a."
    )
}
