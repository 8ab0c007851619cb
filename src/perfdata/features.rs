//! Reads and writes the feature sections, in which perf.data describes the machine and the events.

use std::ops::Range;

use foldhash::HashMap;

use super::attr::{Attr, WRITTEN_BYTES};
use super::block::PIPE_FEATURE;
use super::bytes::{Cursor, Put, built};
use super::sideband::BuildId;
use super::walk::Records;
use crate::machine::{
    Cache, CacheLabel, CacheType, Cpu, CpuId, CpuSet, Geometry, Grouping, MAX_CPU, Node, Scopes, Topology, parse_size,
};
use crate::sorting::{OrderBy, SortedMap};

pub const TRACING_DATA: u8 = 1;
pub const BUILD_IDS: u8 = 2;
pub const HOST: u8 = 3;
pub const OS_RELEASE: u8 = 4;
pub const VERSION: u8 = 5;
pub const ARCH: u8 = 6;
pub const CPU_COUNT: u8 = 7;
pub const CPU_NAME: u8 = 8;
pub const CPU_ID: u8 = 9;
pub const COMMAND_LINE: u8 = 11;
pub const EVENT_NAMES: u8 = 12;
pub const CPU_TOPOLOGY: u8 = 13;
pub const NODES: u8 = 14;
pub const PMUS: u8 = 16;
pub const GROUPS: u8 = 17;
pub const STAT: u8 = 19;
pub const CACHES: u8 = 20;
pub const MEMORY_NODES: u8 = 22;
pub const LINE_SIZE: u8 = 34;
/// percache's own feature, which holds the stored names of the recorded program's code and data.
pub const NAMES: u8 = 200;

/// The features that anything here reads.
pub(super) const KNOWN: [u8; 19] = [
    BUILD_IDS,
    HOST,
    OS_RELEASE,
    VERSION,
    ARCH,
    CPU_COUNT,
    CPU_NAME,
    CPU_ID,
    COMMAND_LINE,
    EVENT_NAMES,
    CPU_TOPOLOGY,
    NODES,
    PMUS,
    GROUPS,
    STAT,
    CACHES,
    MEMORY_NODES,
    LINE_SIZE,
    NAMES,
];

/// The most CPUs that all the lists in one feature may add up to. A few bytes can stand for thousands of CPUs.
const MAX_LISTED_CPUS: usize = 1 << 20;
const MAX_MEMORY_RANGES: usize = 1 << 20;

/// Sections by number. One that is absent or malformed reads as `None`.
#[derive(Clone, Debug, Default)]
pub struct Features(pub SortedMap<u8, Vec<u8>>);

/// Reads CPU lists and counts their CPUs. It fails once they exceed [`MAX_LISTED_CPUS`].
struct CpuListReader(usize);

impl CpuListReader {
    fn next(&mut self, cursor: &mut Cursor) -> Option<CpuSet> {
        let cpus: CpuSet = cursor.string()?.parse().ok()?;
        self.0 += cpus.len();
        (self.0 <= MAX_LISTED_CPUS).then_some(cpus)
    }
}

impl Features {
    fn section(&self, feature: u8) -> Option<Cursor<'_>> {
        self.0.get(&feature).map(|bytes| Cursor(bytes))
    }

    pub(super) fn set(&mut self, feature: u8, build: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) {
        self.0.insert(feature, built(build));
    }

    pub fn string(&self, feature: u8) -> Option<String> {
        self.section(feature)?.string()
    }

    pub fn set_string(&mut self, feature: u8, text: &str) {
        self.set(feature, |out| out.string(text));
    }

    pub fn set_command_line(&mut self, words: &[String]) {
        self.set(COMMAND_LINE, |out| out.list(words, |out, word| _ = out.string(word)));
    }

    /// Reads the CPU model. Unlike in the event tables, an x86 model is written here in decimal, with commas.
    pub fn cpu_id(&self) -> Option<CpuId> {
        let text = self.string(CPU_ID)?;
        let [vendor, family, model, stepping] = text.split(',').collect::<Vec<_>>()[..] else {
            return CpuId::parse(&text);
        };
        Some(CpuId::X86 {
            vendor: vendor.to_owned(),
            family: family.parse().ok()?,
            model: model.parse().ok()?,
            stepping: stepping.parse().ok(),
        })
    }

    pub fn set_cpu_id(&mut self, cpu: &CpuId) {
        let text = match cpu {
            CpuId::X86 { vendor, family, model, stepping } => {
                format!("{vendor},{family},{model},{}", stepping.unwrap_or(0))
            }
            other => other.to_string(),
        };
        self.set_string(CPU_ID, &text);
    }

    /// In the order of the attributes.
    pub fn event_names(&self) -> Option<Vec<String>> {
        let mut cursor = self.section(EVENT_NAMES)?;
        let (count, attr_bytes) = (cursor.u32()?, cursor.u32()?);
        let name = |_| {
            let (_, ids, name) = (cursor.take(attr_bytes as usize)?, cursor.u32()?, cursor.string()?);
            cursor.take(8 * ids as usize).map(|_| name)
        };
        (0..count).map(name).collect()
    }

    pub fn set_event_names(&mut self, events: &[(&Attr, &str)]) {
        self.set(EVENT_NAMES, |out| {
            let start = out.u32(events.len() as u32).u32(WRITTEN_BYTES as u32);
            events.iter().fold(start, |out, (attr, name)| {
                attr.write_ids(attr.write(out).u32(attr.ids.len() as u32).string(name))
            })
        });
    }

    /// Returns the names of the PMUs by their type numbers.
    pub fn pmus(&self) -> Option<HashMap<u32, String>> {
        Some(self.section(PMUS)?.list(|cursor| cursor.u32().zip(cursor.string()))?.into_iter().collect())
    }

    pub fn set_pmus(&mut self, pmus: &[(u32, &str)]) {
        self.set(PMUS, |out| out.list(pmus, |out, (type_id, name)| _ = out.u32(*type_id).string(name)));
    }

    /// perf refuses a file with tracepoints unless it has their `format` files, by system, and
    /// tracefs's `header_page` and `header_event`.
    pub fn set_tracing_data(&mut self, headers: [&str; 2], formats: &SortedMap<String, Vec<String>>) {
        const PAGE_BYTES: u32 = 4096;
        let sized = |out: &mut Vec<u8>, text: &str| _ = out.u64(text.len() as u64).bytes(text.as_bytes());
        self.set(TRACING_DATA, |out| {
            out.bytes(b"\x17\x08\x44tracing0.6\0").bytes(&[cfg!(target_endian = "big").into(), 8]).u32(PAGE_BYTES);
            sized(out.bytes(b"header_page\0"), headers[0]);
            sized(out.bytes(b"header_event\0"), headers[1]);
            // The sections for ftrace's own events (here) and for symbols, strings and task names (below) are left
            // empty.
            out.u32(0).u32(formats.len() as u32);
            for (system, files) in formats {
                out.text(system, system.len() + 1).list(files, |out, file| sized(out, file));
            }
            out.u32(0).u32(0).u64(0)
        });
    }

    /// perf records neither clusters nor the instance IDs of caches.
    pub fn topology(&self) -> Option<Topology> {
        let (mut cursor, mut lists) = (self.section(CPU_TOPOLOGY)?, CpuListReader(0));
        let (sockets, cores) = (cursor.list(|cursor| lists.next(cursor))?, cursor.list(|cursor| lists.next(cursor))?);
        let present = self.section(CPU_COUNT).and_then(|mut counts| counts.u32()).unwrap_or(0).min(MAX_CPU + 1);
        // Old versions of perf wrote no core and socket IDs, and added the die IDs later still.
        let ids: Vec<(u32, u32)> = (0..present).map_while(|_| cursor.u32().zip(cursor.u32())).collect();
        let dies: Vec<u32> =
            cursor.list(Cursor::string).map(|_| (0..present).map_while(|_| cursor.u32()).collect()).unwrap_or_default();
        let nodes = self.nodes().unwrap_or_default();
        let index = |sets: &mut dyn Iterator<Item = (u32, &CpuSet)>| {
            sets.flat_map(|(id, cpus)| cpus.iter().map(move |cpu| (cpu, id))).collect::<SortedMap<_, _>>()
        };
        let (socket_of, core_of) = (index(&mut (0..).zip(&sockets)), index(&mut (0..).zip(&cores)));
        let node_of = index(&mut nodes.iter().map(|node| (node.id, &node.cpus)));
        let cpu = |(&number, &socket): (&u32, &u32)| {
            let (core, socket) =
                ids.get(number as usize).copied().unwrap_or((core_of.get(&number).copied().unwrap_or(number), socket));
            let known = |id: u32| i32::try_from(id).ok();
            let die = dies.get(number as usize).copied().and_then(known);
            Cpu {
                number,
                socket: Some(socket as i32),
                die,
                cluster: None,
                core: known(core),
                node: node_of.get(&number).copied(),
            }
        };
        Some(Topology {
            cpus: socket_of.iter().map(cpu).collect(),
            offline: (0..present).filter(|cpu| !socket_of.contains_key(cpu)).collect(),
            caches: self.caches().unwrap_or_default(),
            nodes,
            core_kinds: Vec::new(),
        })
    }

    /// Adds the feature in a FEATURE record, which is how a pipe carries them.
    pub fn add_record(&mut self, body: &[u8]) {
        let mut cursor = Cursor(body);
        let feature = cursor.u64().filter(|&feature| feature != PIPE_FEATURE).and_then(|it| u8::try_from(it).ok());
        self.0.extend(feature.map(|feature| (feature, cursor.0.to_vec())));
    }

    pub fn build_ids(&self) -> Vec<BuildId> {
        let entries = Records(self.section(BUILD_IDS).map_or(&[], |cursor| cursor.0));
        entries.filter_map(|entry| BuildId::read(entry.misc, entry.body)).collect()
    }

    pub fn line_size(&self) -> Option<u32> {
        self.section(LINE_SIZE)?.u32()
    }

    /// Ranges of physical addresses with their nodes, sorted.
    pub fn memory_nodes(&self) -> Option<Vec<(Range<u64>, u32)>> {
        let mut cursor = self.section(MEMORY_NODES)?;
        cursor.u64().filter(|&version| version == 1)?;
        let (block_bytes, mut ranges) = (cursor.u64()?, Vec::<(Range<u64>, u32)>::new());
        for _ in 0..cursor.u64()? {
            let (node, _, blocks) = (cursor.u64()? as u32, cursor.u64()?, cursor.u64()?);
            let bitmap = cursor.take(usize::try_from(blocks.div_ceil(64) * 8).ok()?)?;
            for block in (0..blocks).filter(|block| bitmap[*block as usize / 8] >> (block % 8) & 1 == 1) {
                let (start, end) = (block.checked_mul(block_bytes)?, (block + 1).checked_mul(block_bytes)?);
                match ranges.last_mut() {
                    Some((last, of)) if last.end == start && *of == node => last.end = end,
                    _ => ranges.push((start..end, node)),
                }
                (ranges.len() <= MAX_MEMORY_RANGES).then_some(())?;
            }
        }
        ranges.order_by_key(|(range, _)| range.start);
        Some(ranges)
    }

    pub fn nodes(&self) -> Option<Vec<Node>> {
        let mut lists = CpuListReader(0);
        self.section(NODES)?.list(|cursor| {
            let (id, _memory) = (cursor.u32()?, cursor.take(16)?);
            Some(Node { id, cpus: lists.next(cursor)? })
        })
    }

    fn caches(&self) -> Option<Vec<Cache>> {
        let (mut cursor, mut lists) = (self.section(CACHES)?, CpuListReader(0));
        cursor.u32().filter(|&version| version == 1)?;
        let mut caches = cursor.list(|cursor| {
            let level = u8::try_from(cursor.u32()?).ok()?;
            let [line_size, sets, ways] =
                [cursor.u32()?, cursor.u32()?, cursor.u32()?].map(|value| (value > 0).then_some(value));
            let (kind, size) = (CacheType::from_name(&cursor.string()?), parse_size(&cursor.string()?));
            Some(Cache {
                level,
                kind,
                id: None,
                cpus: lists.next(cursor)?,
                cpus_reported: true,
                geometry: Geometry { size, line_size, sets, ways },
            })
        })?;
        caches.retain(|cache| !cache.cpus.is_empty());
        caches.order_by_key(|cache| (cache.level, cache.kind, cache.first_cpu()));
        Some(caches)
    }

    pub fn set_topology(&mut self, topology: &Topology) {
        let present =
            topology.cpus.iter().map(|cpu| cpu.number).chain(topology.offline.iter()).max().map_or(0, |last| last + 1);
        let lists = |out: &mut Vec<u8>, grouping| {
            let domains = Scopes::new(topology, grouping, CacheLabel::FirstCpu)
                .map(|scopes| scopes.members())
                .unwrap_or_default();
            out.list(&domains.into_values().collect::<Vec<_>>(), |out, cpus| _ = out.string(&cpus.to_string()));
        };
        let id = |number, part: fn(&Cpu) -> Option<i32>| {
            topology.cpu(number).map_or(-1, |cpu| part(cpu).unwrap_or(0)) as u32
        };
        self.set(CPU_COUNT, |out| out.u32(present).u32(topology.cpus.len() as u32));
        self.set(CPU_TOPOLOGY, |out| {
            lists(out, Grouping::Socket);
            lists(out, Grouping::Core);
            (0..present).for_each(|cpu| _ = out.u32(id(cpu, |cpu| cpu.core)).u32(id(cpu, |cpu| cpu.socket)));
            lists(out, Grouping::Die);
            (0..present).fold(out, |out, cpu| out.u32(id(cpu, |cpu| cpu.die)))
        });
        if !topology.nodes.is_empty() {
            self.set(NODES, |out| {
                out.list(&topology.nodes, |out, node| _ = out.u32(node.id).u64(0).u64(0).string(&node.cpus.to_string()))
            });
        }
        if !topology.caches.is_empty() {
            self.set(CACHES, |out| {
                out.u32(1).list(&topology.caches, |out, Cache { level, kind, cpus, geometry, .. }| {
                    let [line_size, sets, ways] =
                        [geometry.line_size, geometry.sets, geometry.ways].map(|value| value.unwrap_or(0));
                    out.u32((*level).into())
                        .u32(line_size)
                        .u32(sets)
                        .u32(ways)
                        .string(kind.map_or("Unknown", CacheType::name));
                    out.string(&format!("{}K", geometry.size.unwrap_or(0) >> 10)).string(&cpus.to_string());
                })
            });
        }
    }
}
