//! The ways to divide this machine, in the order in which keys step through them.

use crate::machine::{CacheLabel, CacheLevel, Grouping, Scopes, Topology};
use crate::sorting::SortedSet;

pub struct Groupings {
    /// Ascending.
    levels: Vec<u8>,
    /// Those that are not by cache.
    others: Vec<Grouping>,
}

impl Groupings {
    pub fn of(topology: &Topology) -> Self {
        use Grouping::{Cluster, Core, Cpu, Die, Global, Node, Socket};
        let rows = |grouping| Scopes::new(topology, grouping, CacheLabel::FirstCpu).map_or(0, |it| it.members().len());
        // On most machines, clusters, dies and nodes only repeat another grouping, and are then skipped.
        let is_new = |grouping: &Grouping| match grouping {
            Cluster => ![Core, Die, Socket].map(rows).contains(&rows(Cluster)),
            Die | Node => rows(*grouping) != rows(Socket),
            _ => true,
        };
        let levels: SortedSet<u8> = topology.data_caches().map(|cache| cache.level).collect();
        Self {
            levels: levels.into_iter().collect(),
            others: [Core, Cpu, Cluster, Die, Node, Socket, Global].into_iter().filter(is_new).collect(),
        }
    }

    /// For counters that were not opened on each CPU.
    pub fn totals_only() -> Self {
        Self { levels: Vec::new(), others: vec![Grouping::Global] }
    }

    pub fn last_level(&self) -> Option<Grouping> {
        self.levels.last().map(|&level| Grouping::Cache(CacheLevel::Level(level)))
    }

    pub fn after(&self, current: Grouping) -> Grouping {
        match self.others.iter().position(|&other| other == current) {
            Some(position) => self.others.get(position + 1).copied().or(self.last_level()),
            None => None,
        }
        .unwrap_or(self.others[0])
    }

    /// Returns the next cache level towards the core. After the L1, it wraps round to the last level.
    pub fn level_after(&self, current: Grouping) -> Grouping {
        let lower = match current {
            Grouping::Cache(CacheLevel::Level(level)) => self.levels.iter().rfind(|&&other| other < level),
            _ => None,
        };
        lower.map(|&level| Grouping::Cache(CacheLevel::Level(level))).or(self.last_level()).unwrap_or(current)
    }
}
