//! Chooses the sets of CPUs to try, from the topology and the CPUs that the command may use.
//!
//! All placements but `unpinned` and `one-cpu` have the same number of CPUs, because runtimes size their thread pools
//! from it. They differ only in what those CPUs share. Except in `siblings`, every core gets one thread before any core
//! gets a second. Where several caches or nodes would do, the one with the most allowed cores is taken.

use crate::machine::{Cache, CpuSet, Topology};
use crate::report::place::{LeftOut, ONE_CPU, PlaceReport, Placement, UNPINNED};
use crate::sorting::{SortedMap, SortedSet};

/// The topology, cut down to the allowed CPUs.
struct Layout<'a> {
    topology: &'a Topology,
    allowed: &'a CpuSet,
    /// The allowed CPUs of each core.
    cores: Vec<CpuSet>,
    /// The last-level caches that have an allowed CPU, each with those CPUs.
    caches: Vec<(&'a Cache, CpuSet)>,
    nodes: Vec<CpuSet>,
    kinds: Vec<(&'a str, CpuSet)>,
}

/// Takes one item from each list in turn, until all are empty.
fn in_turns(lists: &[Vec<u32>]) -> Vec<u32> {
    let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
    (0..longest).flat_map(|turn| lists.iter().filter_map(move |list| list.get(turn).copied())).collect()
}

impl<'a> Layout<'a> {
    fn new(topology: &'a Topology, allowed: &'a CpuSet) -> Self {
        let within = |cpus: &CpuSet| Some(cpus.intersection(allowed)).filter(|cpus| !cpus.is_empty());
        // An L4 serves a whole socket, so the L3 is the cache that a placement can choose.
        let level = topology.data_caches().map(|cache| cache.level).filter(|&level| level <= 3).max();
        let caches = topology.data_caches().filter(|cache| Some(cache.level) == level);
        Self {
            topology,
            allowed,
            cores: topology.cores().iter().filter_map(within).collect(),
            caches: caches.filter_map(|cache| Some((cache, within(&cache.cpus)?))).collect(),
            nodes: topology.nodes.iter().filter_map(|node| within(&node.cpus)).collect(),
            kinds: topology.core_kinds.iter().filter_map(|kind| Some((&*kind.pmu, within(&kind.cpus)?))).collect(),
        }
    }

    fn cores_in(&self, cpus: &CpuSet) -> Vec<Vec<u32>> {
        self.cores
            .iter()
            .filter(|core| core.overlaps(cpus))
            .map(|core| core.intersection(cpus).iter().collect())
            .collect()
    }

    /// Returns the first of the sets that have the most cores.
    fn roomiest<'s>(&self, sets: impl Iterator<Item = &'s CpuSet>) -> Option<&'s CpuSet> {
        sets.min_by_key(|cpus| std::cmp::Reverse((self.cores_in(cpus).len(), cpus.len())))
    }

    fn caches_of_size(&self, size: Option<u64>) -> impl Iterator<Item = &CpuSet> {
        self.caches.iter().filter(move |(cache, _)| cache.geometry.size == size).map(|(_, cpus)| cpus)
    }

    /// The sizes of the last-level caches, largest first.
    fn cache_sizes(&self) -> Vec<Option<u64>> {
        let sizes = SortedSet::from_iter(self.caches.iter().map(|(cache, _)| cache.geometry.size));
        Vec::from_iter(sizes).into_iter().rev().collect()
    }

    /// The cores of one cache, or as many as each kind of cache and of core can offer.
    fn default_size(&self) -> usize {
        let room = |cpus: &CpuSet| [self.cores_in(cpus).len(), cpus.len()].into_iter().find(|&count| count > 1);
        let caches = self.cache_sizes().into_iter().filter_map(|size| self.roomiest(self.caches_of_size(size)));
        let size = caches.chain(self.kinds.iter().map(|(_, cpus)| cpus)).filter_map(room).min();
        size.or_else(|| room(self.roomiest(self.nodes.iter()).unwrap_or(self.allowed))).unwrap_or(1)
    }

    /// Orders CPUs so that the first few share as little as possible: nodes take turns, as do the caches of each node,
    /// and second threads come last.
    fn spread_over(&self, cpus: &CpuSet) -> Vec<u32> {
        let mut by_thread = SortedMap::<usize, SortedMap<_, SortedMap<_, Vec<u32>>>>::new();
        for (thread, cpu) in self.cores_in(cpus).into_iter().flat_map(|core| core.into_iter().enumerate()) {
            let node = self.topology.cpu(cpu).map(|cpu| (cpu.node, cpu.socket));
            let cache = self.caches.iter().position(|(_, cpus)| cpus.contains(cpu));
            by_thread.entry(thread).or_default().entry(node).or_default().entry(cache).or_default().push(cpu);
        }
        let of_node = |caches: SortedMap<_, Vec<u32>>| in_turns(&Vec::from_iter(caches.into_values()));
        by_thread.into_values().flat_map(|nodes| in_turns(&Vec::from_iter(nodes.into_values().map(of_node)))).collect()
    }

    /// Orders CPUs so that the first few share a cache, and no core.
    fn packed_into(&self, cpus: &CpuSet) -> Vec<u32> {
        in_turns(&self.cores_in(cpus))
    }

    /// Lists the CPUs of the cores that have several, core by core, starting with those of `home`.
    fn siblings(&self, home: &CpuSet) -> Vec<u32> {
        let cores = [home, &self.allowed.difference(home)].map(|cpus| self.cores_in(cpus)).concat();
        cores.into_iter().filter(|core| core.len() > 1).flatten().collect()
    }

    /// Lists each placement that the machine has: its name, its description, and its CPUs in the order of preference.
    fn candidates(&self) -> Vec<(String, String, Vec<u32>)> {
        let mut all = Vec::new();
        let mut offer = |name: &str, description: String, cpus| all.push((name.to_owned(), description, cpus));
        let level = self.caches.first().map_or("cache".to_owned(), |(cache, _)| cache.short_name());
        let sizes = self.cache_sizes();
        let homes: Vec<&CpuSet> = sizes.iter().filter_map(|&size| self.roomiest(self.caches_of_size(size))).collect();
        for (number, (home, size)) in homes.iter().zip(&sizes).enumerate() {
            let kib = size.filter(|_| sizes.len() > 1).map(|size| size >> 10);
            let size = kib.map(|kib| if kib % 1024 == 0 { (kib >> 10, "MiB") } else { (kib, "KiB") });
            let suffix = size.map_or("other".to_owned(), |(count, unit)| format!("{count}{unit}"));
            let name = if number == 0 { "one-cache".to_owned() } else { format!("one-cache-{suffix}") };
            let of_size = size.map(|(count, unit)| format!(" of {count} {unit}")).unwrap_or_default();
            offer(&name, format!("the cores of one {level}{of_size}"), self.packed_into(home));
        }
        if self.cores.iter().any(|core| core.len() > 1) {
            let cpus = self.siblings(homes.first().unwrap_or(&self.allowed));
            offer("siblings", "as few cores as possible, using SMT threads".to_owned(), cpus);
        }
        if self.caches.len() > 1 || self.nodes.len() > 1 {
            offer("spread", format!("as many {level}s and nodes as possible"), self.spread_over(self.allowed));
        }
        if let Some(node) = self.roomiest(self.nodes.iter()).filter(|_| self.nodes.len() > 1) {
            offer("one-node", format!("spread over the {level}s of one node"), self.spread_over(node));
        }
        for (kind, cpus) in self.kinds.iter().filter(|_| self.kinds.len() > 1) {
            offer(kind, format!("only cores of the kind {kind}"), self.packed_into(cpus));
        }
        all
    }

    fn placement(&self, name: String, description: String, cpus: CpuSet) -> Placement {
        let used = |sets: &mut dyn Iterator<Item = &CpuSet>| sets.filter(|set| set.overlaps(&cpus)).count();
        Placement {
            name,
            description,
            cores: used(&mut self.cores.iter()),
            caches: Some(used(&mut self.caches.iter().map(|(_, cpus)| cpus))).filter(|&count| count > 0),
            nodes: Some(used(&mut self.nodes.iter())).filter(|&count| count > 0),
            cpus,
            ..Placement::default()
        }
    }
}

/// Returns a report that lists the placements, and has no figures yet. `allowed` must have two CPUs or more.
pub fn plan(topology: &Topology, allowed: &CpuSet, size: Option<usize>) -> PlaceReport {
    let layout = Layout::new(topology, allowed);
    let (size, candidates) = (size.unwrap_or_else(|| layout.default_size()), layout.candidates());
    let first = candidates.iter().find_map(|(.., cpus)| cpus.first().copied()).or(allowed.first());
    let mut placements = vec![
        layout.placement(UNPINNED.into(), "wherever the scheduler likes".into(), allowed.clone()),
        layout.placement(
            ONE_CPU.into(),
            "one CPU, so no cache line moves between cores".into(),
            first.into_iter().collect(),
        ),
    ];
    let mut left_out = Vec::new();
    for (name, description, cpus) in candidates {
        let chosen: CpuSet = cpus.iter().copied().take(size).collect();
        if chosen.len() < size {
            left_out.push(LeftOut { name, reason: format!("it has room for {} of the {size} CPUs", chosen.len()) });
        } else if let Some(same) = placements.iter_mut().find(|known| known.cpus == chosen) {
            same.same_as.push(name);
        } else {
            placements.push(layout.placement(name, description, chosen));
        }
    }
    PlaceReport { size, placements, left_out, ..PlaceReport::default() }
}
