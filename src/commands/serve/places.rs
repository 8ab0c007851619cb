//! Makes the Prometheus labels that say where something was counted, and keeps them the same when CPUs go offline.

use crate::machine::{CacheLabel, CacheLevel, CpuSet, Grouping, Scope, Scopes, Topology};
use crate::report::serve::Labels;
use crate::report::stat::Place;
use crate::sorting::SortedMap;

#[derive(Default)]
pub struct PlaceLabels {
    /// The label that each cache first had, by level and CPU. It is kept even if the CPU that it names goes offline.
    first_labels: SortedMap<(u8, u32), Scope>,
    /// The die and the last-level cache of each CPU.
    around: SortedMap<u32, (Scope, Option<Scope>)>,
}

impl PlaceLabels {
    /// Learns of the CPUs that are new.
    pub fn survey(&mut self, topology: &Topology, label: CacheLabel) {
        if topology.cpus.iter().all(|cpu| self.around.contains_key(&cpu.number)) {
            return;
        }
        let Ok(dies) = Scopes::new(topology, Grouping::Die, label) else { return };
        self.around.extend(topology.cpus.iter().map(|cpu| (cpu.number, (dies.of(cpu.number), None))));
        let caches = Scopes::new(topology, Grouping::Cache(CacheLevel::Last), label);
        for (cache, cpus) in caches.map(|caches| caches.members()).unwrap_or_default() {
            let cache = self.steady(cache, &cpus);
            self.around.extend(cpus.iter().map(|cpu| (cpu, (dies.of(cpu), Some(cache)))));
        }
    }

    fn steady(&mut self, scope: Scope, cpus: &CpuSet) -> Scope {
        let Scope::Cache { level, .. } = scope else { return scope };
        let first = cpus.iter().find_map(|cpu| self.first_labels.get(&(level, cpu))).copied().unwrap_or(scope);
        self.first_labels.extend(cpus.iter().map(|cpu| ((level, cpu), first)));
        first
    }

    pub fn labels(&mut self, place: &Place) -> Labels {
        let (scope, cpus) = match place {
            Place::Thread(thread) => return vec![("thread", thread.name.clone()), ("tid", thread.id.to_string())],
            Place::Scope { scope, cpus } => (self.steady(*scope, cpus), cpus),
        };
        let around = |cpu: Option<u32>| self.around.get(&cpu?).copied();
        let (die, cache) = match scope {
            Scope::Cpu(cpu) => around(Some(cpu)).unzip(),
            Scope::Core { .. } => (None, around(cpus.first()).map(|(_, cache)| cache)),
            _ => (None, None),
        };
        let of_cache = cache.flatten().into_iter().flat_map(numbers).filter(|(name, _)| name.starts_with("cache"));
        let all = die.into_iter().flat_map(numbers).chain(numbers(scope)).chain(of_cache);
        all.map(|(name, number)| (name, number.to_string())).collect()
    }
}

fn numbers(scope: Scope) -> Vec<(&'static str, i64)> {
    let in_die = |socket: i32, die: i32, rest: &[(&'static str, i64)]| {
        [&[("socket", socket.into()), ("die", die.into())], rest].concat()
    };
    match scope {
        Scope::Machine => Vec::new(),
        Scope::Node(node) => vec![("node", node.into())],
        Scope::Socket(socket) => vec![("socket", socket.into())],
        Scope::Die { socket, die } | Scope::AbsentCache { socket, die, .. } => in_die(socket, die, &[]),
        Scope::Cluster { socket, die, cluster } => in_die(socket, die, &[("cluster", cluster.into())]),
        Scope::Cache { socket, die, level, label, .. } => {
            in_die(socket, die, &[("cache_level", level.into()), ("cache_id", label.into())])
        }
        Scope::Core { socket, die, cluster, core } => {
            in_die(socket, die, &[("cluster", cluster.into()), ("core", core.into())])
        }
        Scope::Cpu(cpu) => vec![("cpu", cpu.into())],
    }
}
