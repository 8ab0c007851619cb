//! Resolves `-e`, and the flags that refer to the events before them.

use crate::commands::usage::usage;
use crate::event::{Event, Group, PmuFilter, Resolver};
use crate::machine::cgroup::Hierarchy;
use crate::machine::{Machine, pmu_name};
use crate::sorting::SortedSet;

/// What the user said about events.
pub struct EventOptions<'a> {
    /// In the order in which they were typed, because a filter or a cgroup applies to the events before it.
    pub items: Vec<EventItem<'a>>,
    /// The number of times that `-d` was given.
    pub detail: u8,
    /// `--null`: count no default events.
    pub no_defaults: bool,
    pub all_user: bool,
    pub all_kernel: bool,
    /// `--cputype`
    pub core_kind: Option<&'a str>,
    /// `--pmu-filter`
    pub pmu_pattern: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub enum EventItem<'a> {
    /// The value of an `-e`.
    Events(&'a str),
    /// The value of a `--filter`.
    Filter(&'a str),
    /// The value of a `-G`.
    Cgroups(&'a str),
}

impl<'a> EventItem<'a> {
    pub fn cgroups(&self) -> Option<&'a str> {
        if let Self::Cgroups(list) = *self { Some(list) } else { None }
    }
}

pub fn pmu_filter(options: &EventOptions, machine: &Machine) -> anyhow::Result<Option<PmuFilter>> {
    if let Some(kind) = options.core_kind {
        let names: Vec<&str> = machine.core_pmus().iter().map(|pmu| pmu.name.as_str()).collect();
        let kind = kind.to_lowercase();
        return match names.iter().find(|name| **name == kind || name.ends_with(&format!("_{kind}"))) {
            Some(name) => Ok(Some(PmuFilter::CoreType((*name).to_owned()))),
            None if names.is_empty() => {
                usage(format!("--cputype {kind} names no kind of core: this machine has no core PMU\nDrop the flag."))
            }
            None => usage(format!("--cputype {kind} names no kind of core\nThis machine has {}.", names.join(", "))),
        };
    }
    match options.pmu_pattern {
        Some(pattern) if !machine.pmu_names().iter().any(|name| pmu_name::matches(pattern, name)) => {
            usage(format!("--pmu-filter {pattern} matches no PMU\n`percache doctor` shows the PMUs of this machine."))
        }
        pattern => Ok(pattern.map(|pattern| PmuFilter::Pattern(pattern.to_owned()))),
    }
}

fn events_of(groups: &mut [Group]) -> impl Iterator<Item = &mut Event> {
    groups.iter_mut().flat_map(|group| &mut group.events)
}

/// Returns the events of `-e`, and the cgroups of a `-G` that had no events before it.
pub fn typed_events(items: &[EventItem], resolver: &Resolver) -> anyhow::Result<(Vec<Group>, Vec<String>)> {
    let (mut groups, mut leading_cgroups) = (Vec::new(), Vec::new());
    // These are the positions of the first group of the latest -e, and of the first that no -G has followed yet.
    let (mut last_list, mut without_cgroup) = (0, 0);
    for run in items.chunk_by(|left, right| left.cgroups().is_some() && right.cgroups().is_some()) {
        match run[0] {
            EventItem::Events(text) => {
                last_list = groups.len();
                groups.extend(resolver.resolve_list(text)?);
            }
            EventItem::Filter(filter) => add_filter(&mut groups[last_list..], filter)?,
            EventItem::Cgroups(_) => {
                let names: Vec<String> = run
                    .iter()
                    .filter_map(EventItem::cgroups)
                    .flat_map(|list| list.split(','))
                    .map(|name| name.trim().to_owned())
                    .collect();
                if groups.is_empty() {
                    leading_cgroups = names;
                } else {
                    assign_cgroups(&mut groups[without_cgroup..], &names)?;
                    without_cgroup = groups.len();
                }
            }
        }
    }
    Ok((groups, leading_cgroups))
}

fn add_filter(groups: &mut [Group], filter: &str) -> anyhow::Result<()> {
    let mut tracepoints = events_of(groups)
        .filter(|event| matches!(event.pmu.name.as_str(), "tracepoint" | "kprobe" | "uprobe"))
        .peekable();
    if tracepoints.peek().is_none() {
        return usage(
            "--filter must follow an -e with a tracepoint; on other events it needs BPF, which is not supported",
        );
    }
    for event in tracepoints {
        event.filter =
            Some(event.filter.take().map_or_else(|| filter.to_owned(), |earlier| format!("({earlier}) && ({filter})")));
    }
    Ok(())
}

/// One name serves every event. Several go with the typed events in order, and an empty one skips an event.
pub fn assign_cgroups(groups: &mut [Group], names: &[String]) -> anyhow::Result<()> {
    let origins: SortedSet<usize> = events_of(groups).map(|event| event.origin).collect();
    if names.len() > origins.len().max(1) {
        return usage(
            "-G names more cgroups than there are events before it\nTo count the same events in each, use --for-each-cgroup.",
        );
    }
    for event in events_of(groups).filter(|event| event.encoding.tool().is_none() && event.cgroup.is_none()) {
        let position =
            if names.len() == 1 { 0 } else { origins.iter().filter(|&&origin| origin < event.origin).count() };
        event.cgroup = names.get(position).filter(|name| !name.is_empty()).cloned();
    }
    Ok(())
}

/// Copies the groups once for each cgroup that matches one of the comma-separated patterns.
pub fn for_each_cgroup(groups: &[Group], patterns: &str) -> anyhow::Result<Vec<Group>> {
    let hierarchy = Hierarchy::find()?;
    let (mut copies, mut seen) = (Vec::new(), SortedSet::new());
    for pattern in patterns.split(',') {
        for name in hierarchy.expand(pattern.trim())?.into_iter().filter(|name| seen.insert(name.clone())) {
            let first = copies.len();
            copies.extend_from_slice(groups);
            events_of(&mut copies[first..]).for_each(|event| event.cgroup = Some(name.clone()));
        }
    }
    Ok(copies)
}

pub fn restrict_privilege(groups: &mut [Group], options: &EventOptions) {
    let (user, kernel) = (options.all_user, options.all_kernel);
    for event in events_of(groups).filter(|_| user || kernel) {
        (event.encoding.exclude_kernel, event.encoding.exclude_user) = (user, kernel);
    }
}

/// The defaults of a build without tables, which has no default metrics.
pub const PLAIN_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,cpu-cycles,instructions";
