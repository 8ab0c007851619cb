//! Finds the machine's cache instances in sysfs.
//!
//! Sysfs has no list of caches. Each CPU has a folder for every cache that it uses, so a shared cache appears once for
//! each of its CPUs. Two folders are taken for the same instance if they agree on the level, the type, the first
//! sharing CPU and the `id`. If the kernel gives neither a list of CPUs nor an `id`, the cache is assumed to belong to
//! one core.
//!
//! Reading every folder in full would take thousands of files on a large machine. So a cache's description is read
//! through its first CPU only, and callers say with [`CacheDetail`] how much they need.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::CpuSet;
use super::sysfs::Folder;
use crate::sorting::{OrderBy, SortedMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CacheType {
    Data,
    Instruction,
    Unified,
}

impl CacheType {
    /// As sysfs spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "Data",
            Self::Instruction => "Instruction",
            Self::Unified => "Unified",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Data, Self::Instruction, Self::Unified].into_iter().find(|kind| kind.name() == name)
    }
}

/// One instance. What the kernel does not report is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    pub level: u8,
    pub kind: Option<CacheType>,
    /// The sysfs `id`: unique within a level and type, and unmoved by CPU hotplug.
    pub id: Option<u32>,
    /// Never empty.
    pub cpus: CpuSet,
    /// False where the kernel does not say who shares the cache, and one core is assumed.
    pub cpus_reported: bool,
    pub geometry: Geometry,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Geometry {
    /// In bytes.
    pub size: Option<u64>,
    pub line_size: Option<u32>,
    pub sets: Option<u32>,
    pub ways: Option<u32>,
}

impl Cache {
    pub fn first_cpu(&self) -> u32 {
        self.cpus.first().unwrap_or(0)
    }

    /// `L1d`, `L1i`, `L2` and so on.
    pub fn short_name(&self) -> String {
        let suffix = match self.kind {
            Some(CacheType::Data) => "d",
            Some(CacheType::Instruction) => "i",
            Some(CacheType::Unified) | None => "",
        };
        format!("L{}{suffix}", self.level)
    }
}

/// How much of the hierarchy to read. All of it is 6,000 files on 384 CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CacheDetail {
    None,
    /// Only each CPU's highest level. If that is an L4, the L3 is read too.
    LastLevel,
    All,
}

/// The attributes of a cache that are the same in the folders of all its CPUs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Description {
    level: u8,
    kind: Option<CacheType>,
    shared: Option<CpuSet>,
    geometry: Geometry,
}

/// Lists each instance once, by level, type and first CPU.
pub fn read_caches(cpus_folder: &Folder, online: &CpuSet, detail: CacheDetail) -> Vec<Cache> {
    if detail == CacheDetail::None {
        return Vec::new();
    }
    let mut descriptions: Vec<Description> = Vec::new();
    // A description read through one CPU serves the same index of every CPU that it lists.
    let mut described: HashMap<(u32, u32), usize> = HashMap::default();
    let mut indexes_of_sharer: HashMap<u32, Vec<u32>> = HashMap::default();
    let mut instances: SortedMap<_, (usize, Vec<u32>)> = SortedMap::new();

    for cpu in online.iter() {
        let cpu_folder = cpus_folder.join(format!("cpu{cpu}"));
        // The CPUs that share a last-level cache have it at the same index, which saves a listing.
        let known = indexes_of_sharer.remove(&cpu).filter(|_| detail == CacheDetail::LastLevel);
        let indexes = known.unwrap_or_else(|| cpu_folder.join("cache").numbered("index"));
        for &index in indexes.iter().rev() {
            let folder = cpu_folder.join(format!("cache/index{index}"));
            let position = match described.get(&(cpu, index)) {
                Some(&position) => position,
                None => {
                    let Some(description) = describe(&folder) else { continue };
                    for sharer in description.shared.iter().flat_map(CpuSet::iter) {
                        described.insert((sharer, index), descriptions.len());
                        indexes_of_sharer.entry(sharer).or_insert_with(|| indexes.clone());
                    }
                    descriptions.push(description);
                    descriptions.len() - 1
                }
            };
            // The ID is read for every CPU, because CPUs with different IDs have different caches, even if
            // `shared_cpu_list` says that they share one.
            let id: Option<u32> = folder.value("id");
            let Description { level, kind, shared, .. } = &descriptions[position];
            let first_sharer = match (shared, id) {
                (Some(shared), _) => shared.first(),
                (None, Some(_)) => None,
                (None, None) => Some(first_thread_of_core(&cpu_folder).unwrap_or(cpu)),
            };
            let key = (*level, *kind, first_sharer, id);
            instances.entry(key).or_insert((position, Vec::new())).1.push(cpu);
            if detail == CacheDetail::LastLevel && *level <= 3 {
                break;
            }
        }
    }

    let to_cache = |((level, kind, _, id), (position, cpus)): ((_, _, _, Option<u32>), (usize, Vec<u32>))| {
        let description = &descriptions[position];
        let cpus_reported = description.shared.is_some() || id.is_some();
        Cache { level, kind, id, cpus: cpus.into(), cpus_reported, geometry: description.geometry }
    };
    let mut caches: Vec<Cache> = instances.into_iter().map(to_cache).collect();
    caches.order_by_key(|cache| (cache.level, cache.kind, cache.first_cpu()));
    caches
}

/// A folder without a level says nothing usable.
fn describe(folder: &Folder) -> Option<Description> {
    let positive = |name| folder.value::<u32>(name).filter(|&value| value > 0);
    let listed = folder.value::<CpuSet>("shared_cpu_list");
    Some(Description {
        level: folder.value("level").filter(|&level| level > 0)?,
        kind: folder.text("type").and_then(|name| CacheType::from_name(&name)),
        shared: listed.or_else(|| CpuSet::from_mask(&folder.text("shared_cpu_map")?)).filter(|cpus| !cpus.is_empty()),
        geometry: Geometry {
            size: folder.text("size").and_then(|text| parse_size(&text)),
            line_size: positive("coherency_line_size"),
            sets: positive("number_of_sets"),
            ways: positive("ways_of_associativity"),
        },
    })
}

fn first_thread_of_core(cpu_folder: &Folder) -> Option<u32> {
    cpu_folder.value::<CpuSet>("topology/thread_siblings_list")?.first()
}

/// Reads `32K` and its like.
pub fn parse_size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(['K', 'M', 'G']);
    let shift = match &text[digits.len()..] {
        "" => 0,
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|&bytes| bytes > 0)
}
