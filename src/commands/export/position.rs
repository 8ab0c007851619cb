//! The topology columns.

use super::schema::Column;
use super::table::Table;
use crate::machine::{CacheLabel, CacheLevel, Grouping, Scope, Scopes, Topology};
use crate::sorting::SortedMap;

const NUMBERED: [Column; 10] = {
    use Column::*;
    [Socket, Die, Node, CacheLevel, CacheId, CacheSysfsId, L2Id, Cluster, Core, Cpu]
};

/// Where a CPU is, or what several have in common.
#[derive(Clone, Copy, Default)]
pub struct Position<'a> {
    /// The values of the columns in [`NUMBERED`].
    numbers: [Option<i64>; NUMBERED.len()],
    core_kind: Option<&'a str>,
}

impl Position<'_> {
    fn shared_with(self, other: Self) -> Self {
        Self {
            numbers: std::array::from_fn(|at| self.numbers[at].filter(|_| self.numbers[at] == other.numbers[at])),
            core_kind: self.core_kind.filter(|_| self.core_kind == other.core_kind),
        }
    }

    pub fn put(&self, table: &mut Table) {
        NUMBERED.into_iter().zip(self.numbers).for_each(|(column, number)| table.number(column, number));
        table.text(Column::CoreKind, self.core_kind);
    }
}

pub struct Positions<'a> {
    topology: &'a Topology,
    /// In the order of the topology's CPUs.
    of_cpus: Vec<Position<'a>>,
    of_domains: SortedMap<Grouping, Vec<Position<'a>>>,
}

impl<'a> Positions<'a> {
    /// `domains` are those that [`Self::of`] will be asked about.
    pub fn new(topology: &'a Topology, domains: impl Iterator<Item = Grouping>) -> Self {
        let divided = |grouping| Scopes::new(topology, grouping, CacheLabel::FirstCpu).ok();
        let [last, second] = [CacheLevel::Last, CacheLevel::Level(2)].map(|level| divided(Grouping::Cache(level)));
        let cache = |scopes: &Option<Scopes>, cpu| match scopes.as_ref()?.of(cpu) {
            Scope::Cache { level, first_cpu, id, .. } => Some((level, first_cpu, id)),
            _ => None,
        };
        let position = |cpu: &crate::machine::Cpu| {
            let (last, second) = (cache(&last, cpu.number), cache(&second, cpu.number));
            let numbers = [
                // As in the report, a socket or die that the kernel does not number is 0.
                Some(cpu.socket.unwrap_or(0).into()),
                Some(cpu.die.unwrap_or(0).into()),
                cpu.node.map(i64::from),
                last.map(|(level, ..)| level.into()),
                last.map(|(_, first_cpu, _)| first_cpu.into()),
                last.and_then(|(.., id)| id).map(i64::from),
                second.filter(|(level, ..)| *level == 2).map(|(_, first_cpu, _)| first_cpu.into()),
                cpu.cluster.map(i64::from),
                cpu.core.map(i64::from),
                Some(cpu.number.into()),
            ];
            let kind = topology.core_kinds.iter().find(|kind| kind.cpus.contains(cpu.number));
            Position { numbers, core_kind: kind.map(|kind| kind.pmu.as_str()) }
        };
        let (of_cpus, mut of_domains) = (topology.cpus.iter().map(position).collect::<Vec<_>>(), SortedMap::new());
        for domain in domains {
            of_domains.entry(domain).or_insert_with(|| {
                let scopes = divided(domain);
                let scope_of = |cpu: &crate::machine::Cpu| scopes.as_ref().map(|scopes| scopes.of(cpu.number));
                let mut shared: SortedMap<_, Position> = SortedMap::new();
                for (cpu, &own) in topology.cpus.iter().zip(&of_cpus) {
                    shared.entry(scope_of(cpu)).and_modify(|all| *all = all.shared_with(own)).or_insert(own);
                }
                topology.cpus.iter().map(|cpu| shared[&scope_of(cpu)]).collect()
            });
        }
        Self { topology, of_cpus, of_domains }
    }

    /// Returns a CPU's position. With a `domain`, it keeps only what all the CPUs in that domain have in common. For
    /// example, a counter for a whole socket is not in any one of its caches.
    pub fn of(&self, cpu: Option<u32>, domain: Option<Grouping>) -> Position<'a> {
        let Some(cpu) = cpu else { return Position::default() };
        match self.topology.cpus.binary_search_by_key(&cpu, |known| known.number) {
            Ok(at) => domain.and_then(|domain| self.of_domains.get(&domain)).unwrap_or(&self.of_cpus)[at],
            Err(_) => Position {
                numbers: NUMBERED.map(|column| (column == Column::Cpu).then_some(cpu.into())),
                core_kind: None,
            },
        }
    }
}
