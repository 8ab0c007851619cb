//! Finds the processes that could contend for memory: those with several threads, and those that share a mapping.

use std::ops::Range;

use foldhash::HashMap;

use super::{ProcessId, Tasks};
use crate::recording::Mapping;
use crate::sorting::OrderBy;

impl Tasks {
    /// Yields the processes that had a second thread, or shared writable memory with another process. A process may
    /// appear several times.
    pub fn concurrent_processes(&self) -> impl Iterator<Item = ProcessId> {
        let states = self.threads.iter().flat_map(|(&tid, states)| states.iter().filter(move |state| state.pid != tid));
        let with_threads = states.map(|state| self.process(state.pid, state.since).0);
        with_threads.chain(self.memory_sharers().into_iter().flatten())
    }

    /// The smallest range of addresses that holds every mapping of shared memory.
    pub fn shared_span(&self) -> Range<u64> {
        let shared = self.shared_mappings().map(|(_, mapping)| mapping.start..mapping.end);
        shared.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default()
    }

    /// Every mapping of shared memory in any process, with the number of that memory.
    pub fn shared_mappings(&self) -> impl Iterator<Item = (u32, &Mapping)> {
        let mappings = self.lives().flat_map(|(_, life)| &life.space.mappings).chain(self.kernel_mappings());
        mappings.filter_map(|mapping| Some((mapping.shared_memory?, mapping)))
    }

    /// Pairs of processes that map the same shared memory, where some process may write to it. Two that share memory
    /// are in one pair, or are linked by a chain of pairs.
    pub fn memory_sharers(&self) -> Vec<[ProcessId; 2]> {
        let mut uses = HashMap::<u32, Vec<(ProcessId, &Mapping)>>::default();
        for (process, life) in self.lives() {
            for mapping in &life.space.mappings {
                mapping.shared_memory.into_iter().for_each(|it| uses.entry(it).or_default().push((process, mapping)));
            }
        }
        let mut pairs = Vec::new();
        let mut shares_since = HashMap::<ProcessId, u64>::default();
        let groups = uses.into_values().flat_map(|uses| self.alive_together(uses));
        for group in groups.filter(|group| group.iter().any(|(_, mapping)| mapping.is_writable)) {
            for &(process, mapping) in &group {
                pairs.extend((process != group[0].0).then_some([group[0].0, process]));
                let since = shares_since.entry(process).or_insert(mapping.time);
                *since = mapping.time.min(*since);
            }
        }
        // A forked child inherits its parent's mappings without a record of its own.
        let mut by_start: Vec<_> = self.lives().collect();
        by_start.order_by_number(|(_, life)| life.start);
        for (child, life) in by_start {
            let has_shared = |parent: &ProcessId| shares_since.get(parent).is_some_and(|&time| time <= life.start);
            if let Some(parent) = life.parent.filter(has_shared) {
                pairs.push([parent, child]);
                shares_since.insert(child, life.start);
            }
        }
        pairs
    }

    /// Splits the users of one shared memory into groups whose lifetimes overlap. Programs that run one after another
    /// share nothing, even if they map the same file, or files that were given the same inode.
    pub fn alive_together<T>(&self, mut users: Vec<(ProcessId, T)>) -> Vec<Vec<(ProcessId, T)>> {
        let lifetime =
            |process| self.life(process).map_or(0..u64::MAX, |life| life.start..life.end.unwrap_or(u64::MAX));
        users.order_by_key(|&(process, _)| lifetime(process).start);
        let (mut groups, mut last_end) = (Vec::<Vec<_>>::new(), 0);
        for user in users {
            let Range { start, end } = lifetime(user.0);
            match groups.last_mut().filter(|_| start < last_end) {
                Some(group) => group.push(user),
                None => groups.push(vec![user]),
            }
            last_end = last_end.max(end);
        }
        groups
    }
}
