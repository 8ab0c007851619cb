//! Where each CPU sits, and which caches it uses.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::cache::{Cache, CacheDetail, CacheType, read_caches};
use super::sysfs::Folder;
use super::{CacheLabel, CpuSet, Grouping, MAX_CPU, Scopes};
use crate::sorting::SortedSet;

const MAX_CACHES_PER_CPU: u32 = 10;

/// An online CPU, with the raw sysfs numbers. What the kernel does not report is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub number: u32,
    pub socket: Option<i32>,
    pub die: Option<i32>,
    pub cluster: Option<i32>,
    pub core: Option<i32>,
    pub node: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: u32,
    pub cpus: CpuSet,
}

/// The CPUs of one core PMU, on a machine that has several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoreKind {
    pub pmu: String,
    pub cpus: CpuSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// Sorted by number.
    pub cpus: Vec<Cpu>,
    pub offline: CpuSet,
    pub nodes: Vec<Node>,
    pub caches: Vec<Cache>,
    pub core_kinds: Vec<CoreKind>,
}

/// Which of the parts that are slow to read are wanted. Sockets, dies and nodes are always read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts {
    /// Cores and clusters.
    pub cores: bool,
    pub caches: CacheDetail,
}

impl Parts {
    pub const SOCKETS: Self = Self { cores: false, caches: CacheDetail::None };
    pub const CORES: Self = Self { cores: true, caches: CacheDetail::None };
    pub const ALL: Self = Self { cores: true, caches: CacheDetail::All };

    pub fn union(self, other: Self) -> Self {
        Self { cores: self.cores || other.cores, caches: self.caches.max(other.caches) }
    }
}

impl Topology {
    pub(super) fn read(sysfs: &Folder, online: &CpuSet, core_kinds: Vec<CoreKind>, parts: Parts) -> Self {
        let cpus_folder = sysfs.join("devices/system/cpu");
        let nodes = read_nodes(&sysfs.join("devices/system/node"), online);
        let sockets = shared_ids(&cpus_folder, online, "physical_package_id", "package_cpus_list");
        let dies = shared_ids(&cpus_folder, online, "die_id", "die_cpus_list");
        let read_cpu = |number| {
            let known = |name| topology_folder(&cpus_folder, number).value::<i32>(name).filter(|&id| id >= 0);
            Cpu {
                number,
                socket: sockets[&number],
                die: dies[&number].filter(|&id| id >= 0),
                cluster: parts.cores.then(|| known("cluster_id")).flatten(),
                core: parts.cores.then(|| known("core_id")).flatten(),
                node: nodes.iter().find(|node| node.cpus.contains(number)).map(|node| node.id),
            }
        };
        let present: CpuSet = cpus_folder.value("present").unwrap_or_default();
        Self {
            cpus: online.iter().map(read_cpu).collect(),
            offline: present.difference(online),
            caches: read_caches(&cpus_folder, online, parts.caches),
            nodes,
            core_kinds,
        }
    }

    pub fn has_sound_caches(&self) -> bool {
        let mut caches_of: HashMap<u32, u32> = HashMap::default();
        self.caches.iter().flat_map(|cache| cache.cpus.iter()).for_each(|cpu| *caches_of.entry(cpu).or_default() += 1);
        caches_of.values().all(|&count| count <= MAX_CACHES_PER_CPU)
            && self.caches.iter().all(|cache| !cache.cpus.is_empty())
    }

    /// Checks the invariants that other code relies on. A topology from sysfs always has them, but one from a damaged
    /// recording may not.
    pub fn is_sound(&self) -> bool {
        self.cpus.is_sorted_by(|left, right| left.number < right.number)
            && self.cpus.last().is_none_or(|cpu| cpu.number <= MAX_CPU)
            && self.has_sound_caches()
    }

    pub fn cpu(&self, number: u32) -> Option<&Cpu> {
        let position = self.cpus.binary_search_by_key(&number, |cpu| cpu.number).ok()?;
        Some(&self.cpus[position])
    }

    /// The CPUs of each core, in the order of their first CPUs. A CPU whose core is not reported has one to itself.
    pub fn cores(&self) -> Vec<CpuSet> {
        let cores = Scopes::new(self, Grouping::Core, CacheLabel::FirstCpu).map(|cores| cores.members());
        SortedSet::from_iter(cores.unwrap_or_default().into_values()).into_iter().collect()
    }

    /// The caches that hold data, which are the ones that counts are grouped by.
    pub fn data_caches(&self) -> impl Iterator<Item = &Cache> + Clone {
        self.caches.iter().filter(|cache| cache.kind != Some(CacheType::Instruction))
    }
}

fn topology_folder(cpus_folder: &Folder, cpu: u32) -> Folder {
    cpus_folder.join(format!("cpu{cpu}/topology"))
}

/// Returns an ID, such as that of the socket, for each online CPU. The file `list` names the CPUs that have the same
/// ID, so it is read only for the first and the last of them. That saves hundreds of files on a large machine.
fn shared_ids(cpus_folder: &Folder, online: &CpuSet, name: &str, list: &str) -> HashMap<u32, Option<i32>> {
    let id_of = |cpu| topology_folder(cpus_folder, cpu).value::<i32>(name);
    let (mut ids, mut lists_help) = (HashMap::default(), true);
    for cpu in online.iter() {
        if ids.contains_key(&cpu) {
            continue;
        }
        let id = id_of(cpu);
        ids.insert(cpu, id);
        if lists_help {
            let sharers: CpuSet = topology_folder(cpus_folder, cpu).value(list).unwrap_or_default();
            let last = sharers.iter().last().filter(|&last| last != cpu && sharers.contains(cpu));
            lists_help = id.is_some() && last.is_some_and(|last| id_of(last) == id);
            sharers.iter().filter(|_| lists_help).for_each(|sharer| _ = ids.entry(sharer).or_insert(id));
        }
    }
    ids
}

fn read_nodes(folder: &Folder, online: &CpuSet) -> Vec<Node> {
    let read_node = |id| {
        let listed = folder.value::<CpuSet>(&format!("node{id}/cpulist"));
        Node { id, cpus: listed.unwrap_or_default().intersection(online) }
    };
    folder.numbered("node").into_iter().map(read_node).collect()
}
