//! Chooses which cgroups to count when there are too few file descriptors for all of them.
//!
//! They are ranked by the CPU time that they have used lately, without that of their children. The time is rounded to a
//! power of two, and a cgroup that is already counted gets a bonus, so the choice does not change at every look.

use std::cmp::Reverse;
use std::time::Duration;

use crate::machine::cgroup::{Cgroup, Hierarchy};
use crate::sorting::{OrderBy, SortedMap};

/// How long to watch the cgroups before the first choice.
const FIRST_LOOK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Chooser {
    /// The CPU time of each cgroup at the last choice, in microseconds. Version 1 of cgroups does not report it.
    used: Option<SortedMap<Cgroup, u64>>,
}

impl Chooser {
    /// The `room` cgroups that were the busiest since the last choice, or else those that have tasks.
    pub fn choose(
        &mut self,
        hierarchy: &Hierarchy,
        mut all: Vec<Cgroup>,
        room: usize,
        is_counted: impl Fn(&Cgroup) -> bool,
    ) -> Vec<Cgroup> {
        if all.len() <= room {
            self.used = None;
            return all;
        }
        let look = || -> SortedMap<Cgroup, u64> {
            all.iter().filter_map(|cgroup| Some((cgroup.clone(), hierarchy.cpu_time(&cgroup.name)?))).collect()
        };
        let before = self.used.take().unwrap_or_else(|| {
            let used = look();
            std::thread::sleep(FIRST_LOOK);
            used
        });
        let now = self.used.insert(look());
        let mut own: SortedMap<&str, i64> = SortedMap::default();
        for (cgroup, &used) in now.iter() {
            let recent = used.saturating_sub(before.get(cgroup).copied().unwrap_or(0)) as i64;
            *own.entry(&cgroup.name).or_default() += recent;
            cgroup.ancestors().take(1).for_each(|parent| *own.entry(parent).or_default() -= recent);
        }
        all.order_by_cached_key(|cgroup| {
            let milliseconds = own.get(cgroup.name.as_str()).map_or(0, |own| own / 1000).max(0);
            // A cgroup keeps its counters until another is clearly busier.
            let activity = (milliseconds + 1).ilog2() + u32::from(milliseconds > 0 && is_counted(cgroup));
            let has_tasks = !now.contains_key(cgroup) && hierarchy.has_tasks(&cgroup.name);
            (Reverse((activity, has_tasks, is_counted(cgroup))), cgroup.ancestors().count())
        });
        all.truncate(room);
        all
    }
}
