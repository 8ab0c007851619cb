//! Divides a machine's CPUs into the rows of a report.
//!
//! A [`Grouping`] is what the user asked for, such as `--per-socket`. A [`Scope`] is one of the resulting parts, such
//! as socket 1. [`Scopes::of`] is the only function that maps a CPU to its scope, so all commands agree on it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::cache::{Cache, CacheDetail};
use super::{Cpu, CpuSet, Parts, Topology};
use crate::sorting::{SortedMap, SortedSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CacheLevel {
    Level(u8),
    /// The highest level that each CPU has.
    Last,
    /// A level that the machine lacks. perf accepts one when it records, and then has a row for each die.
    Absent(u8),
}

/// What the rows of a report stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Grouping {
    #[default]
    Global,
    Node,
    Socket,
    Die,
    Cluster,
    Cache(CacheLevel),
    Core,
    Cpu,
    Thread,
}

impl Grouping {
    /// Whether rows are told apart by where the count happened.
    pub fn splits_cpus(self) -> bool {
        !matches!(self, Self::Global | Self::Thread)
    }

    /// The parts of the topology that [`Scopes::new`] needs, if any.
    pub fn parts(self) -> Option<Parts> {
        match self {
            Self::Global | Self::Thread | Self::Cpu => None,
            Self::Node | Self::Socket | Self::Die | Self::Cache(CacheLevel::Absent(_)) => Some(Parts::SOCKETS),
            Self::Cluster | Self::Core => Some(Parts::CORES),
            Self::Cache(CacheLevel::Last) => Some(Parts { cores: false, caches: CacheDetail::LastLevel }),
            Self::Cache(CacheLevel::Level(_)) => Some(Parts { cores: false, caches: CacheDetail::All }),
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Global => "machine",
            Self::Node => "node",
            Self::Socket => "socket",
            Self::Die => "die",
            Self::Cluster => "cluster",
            Self::Cache(_) => "cache",
            Self::Core => "core",
            Self::Cpu => "cpu",
            Self::Thread => "thread",
        }
    }
}

/// Which of a cache's two numbers its label shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheLabel {
    #[default]
    FirstCpu,
    InstanceId,
}

/// A part of the machine. Scopes of one kind sort as perf sorts its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Machine,
    Node(u32),
    Socket(i32),
    Die { socket: i32, die: i32 },
    Cluster { socket: i32, die: i32, cluster: i32 },
    Cache { socket: i32, die: i32, level: u8, label: u32, first_cpu: u32, id: Option<u32> },
    AbsentCache { socket: i32, die: i32, level: u8 },
    Core { socket: i32, die: i32, cluster: i32, core: i32 },
    Cpu(u32),
}

impl Scope {
    pub fn grouping(self) -> Grouping {
        match self {
            Self::Machine => Grouping::Global,
            Self::Node(_) => Grouping::Node,
            Self::Socket(_) => Grouping::Socket,
            Self::Die { .. } => Grouping::Die,
            Self::Cluster { .. } => Grouping::Cluster,
            Self::Cache { level, .. } => Grouping::Cache(CacheLevel::Level(level)),
            Self::AbsentCache { level, .. } => Grouping::Cache(CacheLevel::Absent(level)),
            Self::Core { .. } => Grouping::Core,
            Self::Cpu(_) => Grouping::Cpu,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Machine => write!(formatter, "all"),
            Self::Node(node) => write!(formatter, "N{node}"),
            Self::Socket(socket) => write!(formatter, "S{socket}"),
            Self::Die { socket, die } => write!(formatter, "S{socket}-D{die}"),
            Self::Cluster { socket, die, cluster } => write!(formatter, "S{socket}-D{die}-CLS{cluster}"),
            Self::Cache { socket, die, level, label, .. } => write!(formatter, "S{socket}-D{die}-L{level}-ID{label}"),
            Self::AbsentCache { socket, die, level } => write!(formatter, "S{socket}-D{die}-L{level}-ID-1"),
            Self::Core { socket, die, core, .. } => write!(formatter, "S{socket}-D{die}-C{core}"),
            Self::Cpu(cpu) => write!(formatter, "CPU{cpu}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}\n{}", self.cause("this machine"), self.advice())]
pub enum GroupingError {
    NoCaches,
    NoSuchLevel { wanted: u8, present: String },
}

impl GroupingError {
    /// Says what is missing. `machine` is how to refer to the machine, which may be that of a recording.
    pub fn cause(&self, machine: &str) -> String {
        match self {
            Self::NoCaches => format!("the kernel describes no caches on {machine}"),
            Self::NoSuchLevel { wanted, present } => {
                format!("{machine} has no L{wanted} cache; its levels are {present}")
            }
        }
    }

    pub fn advice(&self) -> &'static str {
        match self {
            Self::NoCaches => "Use --per-core, --per-die or --per-socket.",
            Self::NoSuchLevel { .. } => "Name one of those, or use --per-cache alone for the last level.",
        }
    }
}

/// A topology divided by a grouping.
pub struct Scopes<'a> {
    topology: &'a Topology,
    grouping: Grouping,
    cache_of_cpu: SortedMap<u32, &'a Cache>,
    label: CacheLabel,
}

impl<'a> Scopes<'a> {
    /// `label` falls back to the first CPU unless every cache in use has an instance ID.
    pub fn new(topology: &'a Topology, grouping: Grouping, label: CacheLabel) -> Result<Self, GroupingError> {
        let cache_of_cpu = match grouping {
            Grouping::Cache(level) => choose_caches(topology, level)?,
            _ => SortedMap::new(),
        };
        let all_have_ids = cache_of_cpu.values().all(|cache| cache.id.is_some());
        let label = if all_have_ids { label } else { CacheLabel::FirstCpu };
        Ok(Self { topology, grouping, cache_of_cpu, label })
    }

    pub fn cache_label(&self) -> CacheLabel {
        self.label
    }

    /// Whether some cache's CPUs are an assumption; see [`Cache::cpus_reported`].
    pub fn sharing_is_assumed(&self) -> bool {
        self.cache_of_cpu.values().any(|cache| !cache.cpus_reported)
    }

    pub fn of(&self, number: u32) -> Scope {
        let place = |number| self.topology.cpu(number).copied().unwrap_or(Cpu { number, ..Cpu::default() });
        // A cache that spans dies is still one row, under the die of its first CPU.
        let cache = self.cache_of_cpu.get(&number);
        let cpu = place(cache.map_or(number, |cache| cache.first_cpu()));
        let (socket, die, cluster) = (cpu.socket.unwrap_or(0), cpu.die.unwrap_or(0), cpu.cluster.unwrap_or(0));
        match (self.grouping, cache) {
            (Grouping::Global | Grouping::Thread, _) => Scope::Machine,
            (Grouping::Node, _) => Scope::Node(cpu.node.unwrap_or(0)),
            (Grouping::Socket, _) => Scope::Socket(socket),
            (Grouping::Cache(CacheLevel::Absent(level)), _) => Scope::AbsentCache { socket, die, level },
            (Grouping::Die, _) | (Grouping::Cache(_), None) => Scope::Die { socket, die },
            (Grouping::Cluster, _) => Scope::Cluster { socket, die, cluster },
            (Grouping::Cache(_), Some(cache)) => {
                let first_cpu = cache.first_cpu();
                let label = cache.id.filter(|_| self.label == CacheLabel::InstanceId).unwrap_or(first_cpu);
                Scope::Cache { socket, die, level: cache.level, label, first_cpu, id: cache.id }
            }
            (Grouping::Core, _) => Scope::Core { socket, die, cluster, core: cpu.core.unwrap_or(number as i32) },
            (Grouping::Cpu, _) => Scope::Cpu(number),
        }
    }

    /// Every scope, with its online CPUs.
    pub fn members(&self) -> SortedMap<Scope, CpuSet> {
        let mut members: SortedMap<Scope, Vec<u32>> = SortedMap::new();
        for cpu in &self.topology.cpus {
            members.entry(self.of(cpu.number)).or_default().push(cpu.number);
        }
        members.into_iter().map(|(scope, cpus)| (scope, cpus.into())).collect()
    }
}

/// A CPU that lacks the level, such as a low-power core outside the L3, gets the highest below it.
fn choose_caches(topology: &Topology, level: CacheLevel) -> Result<SortedMap<u32, &Cache>, GroupingError> {
    let present: SortedSet<u8> = topology.data_caches().map(|cache| cache.level).collect();
    let highest = match level {
        CacheLevel::Absent(_) => return Ok(SortedMap::new()),
        _ if present.is_empty() => return Err(GroupingError::NoCaches),
        CacheLevel::Last => u8::MAX,
        CacheLevel::Level(wanted) if present.contains(&wanted) => wanted,
        CacheLevel::Level(wanted) => {
            let present = present.iter().map(|level| format!("L{level}")).collect::<Vec<_>>().join(", ");
            return Err(GroupingError::NoSuchLevel { wanted, present });
        }
    };
    let mut chosen: SortedMap<u32, &Cache> = SortedMap::new();
    for cache in topology.data_caches().filter(|cache| cache.level <= highest) {
        for cpu in cache.cpus.iter() {
            let best = chosen.entry(cpu).or_insert(cache);
            if cache.level > best.level {
                *best = cache;
            }
        }
    }
    Ok(chosen)
}

/// Works out what each CPU of an uncore PMU's `cpumask` counts for, such as a socket or an L3. Sysfs does not say.
///
/// The answer is the widest grouping in which every scope contains exactly one CPU of the mask.
pub fn domain_of_mask(topology: &Topology, mask: &CpuSet) -> Grouping {
    use Grouping::{Cluster, Core, Die, Node, Socket};
    let levels: SortedSet<u8> = topology.data_caches().map(|cache| cache.level).filter(|&level| level > 2).collect();
    let caches = Vec::from_iter(levels).into_iter().rev().map(|level| Grouping::Cache(CacheLevel::Level(level)));
    let candidates: Vec<_> =
        [Socket, Die, Node].into_iter().chain(caches).chain([Cluster, Core, Grouping::Cpu]).collect();
    let fits = |grouping: &Grouping, complete: bool| {
        Scopes::new(topology, *grouping, CacheLabel::FirstCpu).is_ok_and(|scopes| {
            let occupied: SortedSet<Scope> = mask.iter().map(|cpu| scopes.of(cpu)).collect();
            occupied.len() == mask.len() && (!complete || scopes.members().len() == mask.len())
        })
    };
    let exact = candidates.iter().find(|grouping| fits(grouping, true));
    // Boxes that firmware has switched off leave domains without a CPU in the mask.
    let partial = || candidates.iter().find(|grouping| mask.len() > 1 && fits(grouping, false));
    exact.or_else(partial).copied().unwrap_or(Grouping::Global)
}
