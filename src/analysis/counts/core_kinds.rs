//! How long a task spent on each kind of a hybrid's cores.
//!
//! A counter that follows a task is enabled for all of the task's time, but runs only on its own kind of core. Scaling
//! it by those two times takes the other kinds' time for multiplexing, and overstates the count. An event that is open
//! on every kind shows the difference: together its counters ran for some share of the enabled time, and only the rest
//! was lost to multiplexing. Dividing one counter's running time by that share gives the time on its kind of core.

use super::plan::{Plan, PlannedEvent, PmuRole};
use super::reading::Count;
use crate::event::Group;
use crate::machine::Machine;
use crate::sorting::{SortedMap, SortedSet};

/// The events that are open on every kind of core, and so can serve as a reference for the others. It maps each origin
/// to the event's position in the plan on each PMU.
#[derive(Default)]
pub struct ReferenceEvents<'a>(SortedMap<usize, SortedMap<&'a str, usize>>);

fn follows_task(event: &PlannedEvent) -> bool {
    event.role == PmuRole::HybridCore && event.cpus.is_none()
}

/// Whether there are core events, and none of them is on every kind of core. A task is then counted on each CPU apart,
/// where a clock gives its time.
pub fn lacks_reference_event(groups: &[Group], machine: &Machine) -> bool {
    let mut kinds_of_origin = SortedMap::<usize, usize>::default();
    let on_cores = groups.iter().flat_map(|group| &group.events).filter(|event| event.pmu.is_core());
    on_cores.for_each(|event| *kinds_of_origin.entry(event.origin).or_default() += 1);
    kinds_of_origin.into_values().max().is_some_and(|kinds| kinds < machine.core_pmus().len())
}

impl<'a> ReferenceEvents<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(plan: &'a Plan) -> Self {
        let following = || plan.events.iter().enumerate().filter(|(_, event)| follows_task(event));
        let kinds: SortedSet<&str> = following().map(|(_, event)| event.pmu.as_str()).collect();
        let mut by_origin = SortedMap::<usize, SortedMap<&str, usize>>::new();
        for (index, event) in following().filter(|(_, event)| event.refusal.is_none()) {
            by_origin.entry(event.origin).or_default().insert(&event.pmu, index);
        }
        by_origin.retain(|_, on_kinds| on_kinds.len() == kinds.len() && kinds.len() > 1);
        Self(by_origin)
    }

    /// Whether the plan has counters that need a reference event, and no event that can be one.
    pub fn are_lacking(&self, plan: &Plan) -> bool {
        self.0.is_empty() && plan.events.iter().any(follows_task)
    }

    /// Returns `count` with its enabled time cut down to the time spent on the event's own kind of core. `count_of`
    /// gives the same thread's count of another event.
    pub fn on_own_kind(&self, event: &PlannedEvent, count: Count, count_of: impl Fn(usize) -> Count) -> Count {
        let reference = self.0.get(&event.origin).or_else(|| self.0.values().next());
        let Some(on_kinds) = reference.filter(|_| follows_task(event)) else { return count };
        let running: u128 = on_kinds.values().map(|&index| u128::from(count_of(index).running)).sum();
        let here = count_of(on_kinds[event.pmu.as_str()]).running.max(count.running);
        let enabled = (u128::from(here) * u128::from(count.enabled)).checked_div(running).unwrap_or(u128::MAX);
        Count { enabled: enabled.min(count.enabled.into()).max(count.running.into()) as u64, ..count }
    }
}
