//! Processes and threads, as /proc shows them.

use serde::{Deserialize, Serialize};

use super::CpuSet;
use super::sysfs::Folder;

/// The unit of times in /proc, which is 1/100 s on every architecture that percache supports.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub id: u32,
    pub name: String,
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    pub user: u64,
    pub system: u64,
}

impl CpuTime {
    pub fn total(self) -> u64 {
        self.user + self.system
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { user: self.user.saturating_sub(earlier.user), system: self.system.saturating_sub(earlier.system) }
    }
}

impl std::iter::Sum for CpuTime {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::default(), |sum, time| Self { user: sum.user + time.user, system: sum.system + time.system })
    }
}

fn folder(id: u32) -> Folder {
    Folder::new(format!("/proc/{id}"))
}

pub fn thread(id: u32) -> Option<Thread> {
    Some(Thread { id, name: folder(id).text("comm")? })
}

/// Empty if there is no such process.
pub fn threads_of(process: u32) -> Vec<Thread> {
    folder(process).join("task").numbered("").into_iter().filter_map(thread).collect()
}

pub fn all_processes() -> Vec<u32> {
    Folder::new("/proc").numbered("")
}

/// How many descriptors this process has.
pub fn open_descriptors() -> usize {
    Folder::new("/proc/self/fd").names().len()
}

pub fn all_threads() -> Vec<Thread> {
    all_processes().into_iter().flat_map(threads_of).collect()
}

fn status_numbers(thread: u32, key: &str) -> Vec<u32> {
    let status = folder(thread).text("status").unwrap_or_default();
    super::policy::status_field(&status, key)
        .unwrap_or("")
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}

/// A number in a thread's `status` file, such as `Tgid` or `TracerPid`.
pub fn status_number(thread: u32, key: &str) -> Option<u32> {
    status_numbers(thread, key).first().copied()
}

/// The CPUs that a thread's affinity allows.
pub fn allowed_cpus(thread: u32) -> Option<CpuSet> {
    super::policy::status_field(&folder(thread).text("status")?, "Cpus_allowed_list")?.parse().ok()
}

/// `key` is `Uid` or `Gid`.
pub fn effective_id(thread: u32, key: &str) -> Option<u32> {
    status_numbers(thread, key).get(1).copied()
}

/// Returns the fields of a `stat` file that follow the thread's name. The name may contain spaces and brackets, so the
/// line is split at its last bracket.
fn stat_fields(folder: &Folder) -> Option<Vec<String>> {
    Some(folder.text("stat")?.rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

pub fn is_running(thread: u32) -> bool {
    stat_fields(&folder(thread)).is_some_and(|fields| !matches!(fields[0].as_str(), "Z" | "X"))
}

/// Stricter than [`is_running`]: a thread that has begun to exit does not count.
pub fn is_alive(thread: u32) -> bool {
    const EXITING: u64 = 4;
    let flags = stat_fields(&folder(thread)).and_then(|fields| fields.get(6)?.parse::<u64>().ok());
    flags.is_some_and(|flags| flags & EXITING == 0)
}

pub fn live_threads_of(process: u32) -> Vec<u32> {
    folder(process).join("task").numbered("").into_iter().filter(|&thread| is_alive(thread)).collect()
}

/// The processes that one thread has started.
pub fn children_of(process: u32, thread: u32) -> Vec<u32> {
    let list = folder(process).join(format!("task/{thread}")).text("children").unwrap_or_default();
    list.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// A field of ticks, in nanoseconds.
fn ticks(fields: &[String], index: usize) -> Option<u64> {
    Some(fields.get(index)?.parse::<u64>().ok()? * NANOSECONDS_PER_TICK)
}

/// Adds up these pairs of (user, system) fields.
fn sum_ticks(fields: &[String], pairs: &[(usize, usize)]) -> Option<CpuTime> {
    pairs
        .iter()
        .map(|&(user, system)| Some(CpuTime { user: ticks(fields, user)?, system: ticks(fields, system)? }))
        .sum()
}

/// Returns the CPU time of all of a process's threads, and of the children that it has waited for.
pub fn process_time(process: u32) -> Option<CpuTime> {
    sum_ticks(&stat_fields(&folder(process))?, &[(11, 12), (13, 14)])
}

/// Returns the CPU time of only the children that a process has waited for.
pub fn children_time(process: u32) -> Option<CpuTime> {
    sum_ticks(&stat_fields(&folder(process))?, &[(13, 14)])
}

pub fn thread_time(thread: u32) -> Option<CpuTime> {
    sum_ticks(&stat_fields(&folder(thread).join(format!("task/{thread}")))?, &[(11, 12)])
}

/// The numbers on each CPU's line of /proc/stat, after the CPU's own.
fn cpu_lines() -> Vec<(u32, Vec<String>)> {
    let of_line = |line: &str| {
        let (cpu, fields) = line.strip_prefix("cpu")?.split_once(' ')?;
        Some((cpu.parse().ok()?, fields.split(' ').map(str::to_owned).collect()))
    };
    Folder::new("/proc").text("stat").unwrap_or_default().lines().filter_map(of_line).collect()
}

/// The nanoseconds that each CPU has spent on tasks and interrupts.
pub fn busy_times() -> foldhash::HashMap<u32, u64> {
    // user, nice, system, irq and softirq
    let busy = |fields: &[String]| [0, 1, 2, 5, 6].into_iter().map(|index| ticks(fields, index)).sum::<Option<u64>>();
    cpu_lines().into_iter().filter_map(|(cpu, fields)| Some((cpu, busy(&fields)?))).collect()
}

pub fn time_on_cpus(cpus: &CpuSet) -> Option<CpuTime> {
    cpu_lines().iter().filter(|(cpu, _)| cpus.contains(*cpu)).map(|(_, fields)| sum_ticks(fields, &[(0, 2)])).sum()
}
