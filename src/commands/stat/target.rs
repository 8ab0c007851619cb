//! Decides what `stat` counts: its command, running tasks or whole CPUs.

use super::StatOptions;
use crate::collect::workload::Target;
use crate::commands::usage::usage;
use crate::event::Group;
use crate::machine::{CpuSet, Grouping};

/// What the user said about the target. The fields may contradict each other.
pub struct TargetOptions<'a> {
    pub all_cpus: bool,
    pub cpus: Option<&'a CpuSet>,
    pub processes: &'a [u32],
    pub threads: &'a [u32],
    /// Comma-separated names or regular expressions.
    pub for_each_cgroup: Option<&'a str>,
    /// Also count the threads and processes that the target starts.
    pub inherit: bool,
}

/// Chooses the target. `groups` are the events to count: if all of them are uncore events, they see the whole machine.
pub fn choose_target<'a>(
    asked: &StatOptions,
    groups: impl Iterator<Item = &'a Group>,
    notes: &mut Vec<String>,
) -> anyhow::Result<Target> {
    let named = &asked.target;
    let in_cgroups = asked.in_cgroups();
    let wants_cpus = named.all_cpus || named.cpus.is_some() || in_cgroups;
    if !named.processes.is_empty() || !named.threads.is_empty() {
        notes.extend(
            wants_cpus.then(|| "-a and -C are overruled by -p and -t: only those tasks are counted.".to_owned()),
        );
        return Ok(if named.processes.is_empty() {
            Target::Threads(named.threads.to_vec())
        } else {
            Target::Processes(named.processes.to_vec())
        });
    }
    if named.cpus.is_some_and(|cpus| cpus.is_empty()) {
        return usage("-C names no CPU\nGive a list such as 0-3,8.");
    }
    let mut counted = groups.flat_map(|group| &group.events).filter(|event| event.encoding.tool().is_none()).peekable();
    let only_uncore = counted.peek().is_some() && counted.all(|event| event.pmu.is_uncore());
    if !wants_cpus && !asked.command.is_empty() {
        if !only_uncore {
            return Ok(Target::Command);
        }
        notes.push(
            "Counting system-wide: these are uncore events, which see every process and not just the command."
                .to_owned(),
        );
    }
    match asked.grouping {
        Grouping::Thread if named.cpus.is_some() || in_cgroups || only_uncore => usage(
            "--per-thread cannot go with -C, cgroups or uncore events, which do not tell threads apart\nUse it with a command, -p, -t or -a.",
        ),
        Grouping::Thread => Ok(Target::AllThreads),
        _ => Ok(Target::Cpus(named.cpus.cloned())),
    }
}
