//! Processes and threads, as /proc shows them.

use super::CpuSet;
use super::sysfs::Folder;

/// The unit of times in /proc, which is 1/100 s on every architecture that percache supports.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub id: u32,
    pub name: String,
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user: u64,
    pub system: u64,
}

impl CpuTime {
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

pub fn all_threads() -> Vec<Thread> {
    Folder::new("/proc").numbered("").into_iter().flat_map(threads_of).collect()
}

/// The fields of a `stat` file that follow the name, which may hold anything.
fn stat_fields(folder: &Folder) -> Option<Vec<String>> {
    Some(folder.text("stat")?.rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

pub fn is_running(thread: u32) -> bool {
    stat_fields(&folder(thread)).is_some_and(|fields| !matches!(fields[0].as_str(), "Z" | "X"))
}

/// Adds up the ticks in these pairs of (user, system) fields.
fn sum_ticks(fields: &[impl AsRef<str>], pairs: &[(usize, usize)]) -> Option<CpuTime> {
    let time = |index: usize| Some(fields.get(index)?.as_ref().parse::<u64>().ok()? * NANOSECONDS_PER_TICK);
    pairs.iter().map(|&(user, system)| Some(CpuTime { user: time(user)?, system: time(system)? })).sum()
}

/// Of all its threads, and of the children that it has waited for.
pub fn process_time(process: u32) -> Option<CpuTime> {
    sum_ticks(&stat_fields(&folder(process))?, &[(11, 12), (13, 14)])
}

pub fn thread_time(thread: u32) -> Option<CpuTime> {
    sum_ticks(&stat_fields(&folder(thread).join(format!("task/{thread}")))?, &[(11, 12)])
}

pub fn time_on_cpus(cpus: &CpuSet) -> Option<CpuTime> {
    let of_line = |line: &str| {
        let fields: Vec<&str> = line.strip_prefix("cpu")?.split(' ').collect();
        fields[0].parse().ok().filter(|&cpu| cpus.contains(cpu))?;
        sum_ticks(&fields, &[(1, 3)])
    };
    Some(Folder::new("/proc").text("stat")?.lines().filter_map(of_line).sum())
}
