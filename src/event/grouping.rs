//! Rearranges the groups of events that the user typed into groups that the kernel accepts.
//!
//! The kernel has two rules that users need not follow:
//!
//! 1. A group may contain events of only one hardware PMU. So each group is split by PMU, and its software events join
//!    the core PMU's group if there is exactly one.
//! 2. Intel's top-down events can be read only in a group that the `slots` event leads. So they are moved into such a
//!    group, and a `slots` event is added if no group has room for them.

use super::{Encoding, Event, Resolver};
use crate::machine::PmuKind;
use crate::sorting::{OrderBy, SortedMap};

/// Events that are on the counters together, or not at all. The first leads.
#[derive(Clone, Debug)]
pub struct Group {
    pub events: Vec<Event>,
    /// Whether the group is split into single events if it does not fit on the counters.
    pub weak: bool,
}

impl Group {
    pub fn of_one(event: Event) -> Self {
        Self { events: vec![event], weak: false }
    }
}

pub fn regroup(groups: Vec<Group>, resolver: &Resolver) -> Vec<Group> {
    let mut groups: Vec<Group> = groups.into_iter().flat_map(split_by_pmu).collect();
    put_top_down_under_slots(&mut groups, resolver);
    groups
}

/// A group holds the events of one hardware PMU, so each box gets a group of its own.
fn split_by_pmu(group: Group) -> Vec<Group> {
    if group.events.len() == 1 || group.events.iter().any(|event| event.modifiers.has('X')) {
        return vec![group];
    }
    let mut cores = group.events.iter().filter(|event| event.pmu.is_core()).map(|event| event.pmu.name.clone());
    // On a hybrid, joining one kind of core would hide a software event from the other kind.
    let host = cores.next().filter(|first| cores.all(|other| other == *first));
    let mut by_pmu: SortedMap<String, Vec<Event>> = SortedMap::new();
    let mut tools = Vec::new();
    for event in group.events {
        let pmu = match event.pmu.kind {
            _ if event.encoding.tool().is_some() => {
                tools.push(Group::of_one(event));
                continue;
            }
            PmuKind::Software => host.as_deref().unwrap_or("software"),
            _ => &event.pmu.name,
        };
        by_pmu.entry(pmu.to_owned()).or_default().push(event);
    }
    by_pmu.into_values().map(|events| Group { events, weak: group.weak }).chain(tools).collect()
}

/// Intel's fixed counter of issue slots.
const SLOTS: u64 = 0x400;

impl Event {
    fn top_down_config(&self) -> Option<u64> {
        let config = self.encoding.config[0];
        let candidate = config == SLOTS || config & !0x700 == 0x8000;
        let raw = self.pmu.is_core() && self.encoding.type_id == self.pmu.type_id;
        (candidate && raw && self.pmu.alias_names().any(|name| name == "slots")).then_some(config)
    }

    pub fn is_slots(&self) -> bool {
        self.top_down_config() == Some(SLOTS)
    }

    /// Whether this is a top-down event. Each counts a share of `slots`, and must be in a group that `slots` leads.
    pub fn needs_slots(&self) -> bool {
        self.top_down_config().is_some_and(|config| config != SLOTS)
    }
}

/// Whether a top-down event can join this group. It would inherit the filters of the group's `slots`, so they must
/// equal its own. The group also must not contain the same top-down event already.
fn has_room_for(group: &Group, share: &Event) -> bool {
    let filters = |event: &Event| (event.encoding.exclude_user, event.encoding.exclude_kernel, event.cgroup.clone());
    group.events.iter().any(|event| event.is_slots() && filters(event) == filters(share))
        && group.events.iter().all(|event| event.top_down_config() != share.top_down_config())
}

fn put_top_down_under_slots(groups: &mut Vec<Group>, resolver: &Resolver) {
    let has_slots = |group: &Group| group.events.iter().any(Event::is_slots);
    let is_stray = |group: &Group| !has_slots(group) && group.events.iter().any(Event::needs_slots);
    while let Some(stray) = groups.iter().position(is_stray) {
        let shares = || groups[stray].events.iter().filter(|event| event.needs_slots());
        match groups.iter().position(|group| shares().all(|share| has_room_for(group, share))) {
            Some(home) => {
                let moved: Vec<Event> = groups[stray].events.extract_if(.., |event| event.needs_slots()).collect();
                let events = &mut groups[home].events;
                let after_top_down = events.iter().take_while(|event| event.top_down_config().is_some()).count();
                events.splice(after_top_down..after_top_down, moved);
            }
            None => {
                let events = &mut groups[stray].events;
                let slots = events.iter().find(|event| event.needs_slots()).map(|model| slots_like(model, resolver));
                events.extend(slots);
            }
        }
    }
    groups.retain(|group| !group.events.is_empty());
    for group in groups.iter_mut().filter(|group| group.events.iter().any(Event::needs_slots)) {
        group.events.order_by_key(|event| !event.is_slots());
    }
}

pub fn slots_like(model: &Event, resolver: &Resolver) -> Event {
    Event {
        encoding: Encoding { config: [SLOTS, 0, 0, 0, 0], ..model.encoding },
        origin: resolver.new_origin(),
        cgroup: model.cgroup.clone(),
        only_cpus: model.only_cpus.clone(),
        ..Event::new("slots", model.pmu.clone())
    }
}
