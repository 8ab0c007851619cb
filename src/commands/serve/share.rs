//! Divides a request by cgroup, so that each cgroup's counters can come and go without the others'.

use super::ServeError;
use crate::collect::counters::Request;
use crate::event::{Event, Group};
use crate::machine::Machine;
use crate::sorting::{SortedMap, SortedSet};

fn events(request: &Request) -> impl Iterator<Item = &Event> {
    request.groups.iter().flat_map(|group| &group.events)
}

/// Returns the cgroups of `-G` in order, with `None` for events that have no cgroup. The list is never empty.
pub fn cgroups(request: &Request) -> Vec<Option<String>> {
    let mut seen = SortedSet::new();
    let counted = events(request).filter(|event| event.encoding.tool().is_none());
    let found: Vec<_> =
        counted.map(|event| event.cgroup.clone()).filter(|cgroup| seen.insert(cgroup.clone())).collect();
    if found.is_empty() { vec![None] } else { found }
}

/// Returns the part of the request that is for one cgroup, on the CPUs that `machine` has now. Tool events belong to no
/// cgroup, and go with the first.
pub fn of(request: &Request, cgroup: &Option<String>, machine: &Machine) -> Request {
    let first = cgroups(request).swap_remove(0);
    let is_own = |event: Option<&Event>| {
        let counted = event.filter(|event| event.encoding.tool().is_none());
        request.for_each_cgroup || counted.map_or(&first, |event| &event.cgroup) == cgroup
    };
    let mut groups: Vec<Group> = request.groups.iter().filter(|group| is_own(group.events.first())).cloned().collect();
    for event in groups.iter_mut().flat_map(|group| &mut group.events) {
        // A PMU's list of CPUs changes as they go offline.
        event.pmu = machine.pmu(&event.pmu.name).unwrap_or_else(|| event.pmu.clone());
        if request.for_each_cgroup {
            event.cgroup.clone_from(cgroup);
        }
    }
    let metrics = request.metrics.iter().filter(|metric| {
        is_own(metric.formula.terms().next().and_then(|origin| events(request).find(|event| event.origin == origin)))
    });
    Request {
        target: request.target.clone(),
        command: request.command.clone(),
        groups,
        optional: SortedSet::new(),
        hidden: SortedSet::new(),
        metrics: metrics.cloned().collect(),
        // A counter that follows a task waits while that is on another kind of core, which is not multiplexing.
        split_cpus: request.split_cpus || machine.is_hybrid(),
        ..*request
    }
}

/// Refuses two different events with one name, since a series is identified by its labels alone. The events that one
/// typed name gave, such as one for each chip on POWER, are summed and so do not clash.
pub fn require_distinct_names(request: &Request) -> Result<(), ServeError> {
    let mut sums: SortedMap<_, Vec<_>> = SortedMap::new();
    for event in events(request) {
        let labels = (&event.name, &event.pmu.name, &event.cgroup);
        sums.entry((labels, event.origin)).or_default().push((event.encoding, &event.filter));
    }
    let mut neighbours = sums.iter().zip(sums.iter().skip(1));
    match neighbours.find(|((left, one), (right, other))| left.0 == right.0 && one != other) {
        Some(((((name, ..), _), _), _)) => Err(ServeError::SameName((*name).clone())),
        None => Ok(()),
    }
}
