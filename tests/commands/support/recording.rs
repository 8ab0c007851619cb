//! Reports on recordings, and takes them apart without percache's own reader.

use std::collections::BTreeMap;

use serde_json::Value;

pub use super::encoding::{ATTR, Recording, SAMPLE, string, words};
use super::run::{Run, percache};
use super::{Machine, Output};

/// Kinds of record.
pub const THREAD_MAP: u32 = 73;
pub const CPU_MAP: u32 = 74;
pub const STAT_CONFIG: u32 = 75;
pub const STAT: u32 = 76;
pub const STAT_ROUND: u32 = 77;
pub const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;

/// Features.
pub const VERSION: u8 = 5;
pub const CACHES: u8 = 20;
const BLOCK_IN_PIPE: u64 = 200;

const MEMORY_CAP_KIB: u32 = 512 << 10;

pub fn word(bytes: &[u8], index: usize) -> usize {
    u64::from_ne_bytes(bytes[8 * index..][..8].try_into().unwrap()) as usize
}

pub fn set_word(bytes: &mut [u8], index: usize, value: u64) {
    bytes[8 * index..][..8].copy_from_slice(&value.to_ne_bytes());
}

impl Recording {
    /// percache beside this recording as perf.data, under a memory cap and with no sysfs to consult.
    pub fn percache(&self, line: &str) -> Run {
        let run = percache(line).with_file("perf.data", &self.0).env("SYSFS_PATH", "absent");
        run.after_shell(&format!("ulimit -v {MEMORY_CAP_KIB}"))
    }

    pub fn report(&self, flags: &str) -> Run {
        self.percache(&format!("stat report {flags}"))
    }

    #[track_caller]
    pub fn report_on(&self, reader: &Machine, flags: &str) -> Output {
        reader.percache(&format!("stat report {flags}")).with_file("perf.data", &self.0).ok()
    }

    /// Sends it down a pipe to standard input.
    pub fn piped_to(&self, reader: &Machine, line: &str) -> Run {
        reader.percache(line).with_file("sent", &self.0).after_shell("mkfifo pipe; cat sent > pipe & exec < pipe")
    }

    pub fn cut(&self, length: usize) -> Self {
        Self(self.0[..length].to_vec())
    }

    pub fn edited(&self, edit: impl FnOnce(&mut Parts)) -> Self {
        let mut parts = self.parts();
        edit(&mut parts);
        parts.joined()
    }

    /// With a checksum that fits the new JSON.
    pub fn with_json(&self, edit: impl FnOnce(&mut Value)) -> Self {
        self.edited(|parts| {
            let mut json = parts.json();
            edit(&mut json);
            let text = json.to_string();
            let (checksum, length) = (crc32fast::hash(text.as_bytes()), text.len() as u64);
            parts.block =
                [&parts.block[..12], &checksum.to_ne_bytes(), &length.to_ne_bytes(), text.as_bytes()].concat();
            parts.block.resize(parts.block.len().next_multiple_of(8), 0);
        })
    }

    /// With only what perf would record.
    pub fn foreign(&self) -> Self {
        self.edited(|parts| parts.block.clear())
    }

    /// The recording must be whole.
    pub fn parts(&self) -> Parts {
        let bytes = &self.0[..];
        if word(bytes, 1) == 16 {
            let (block, records): (Vec<_>, _) = split(&bytes[16..]).into_iter().partition(|(kind, _)| *kind == FEATURE);
            let block = block.iter().flat_map(|(_, body)| &body[8..]).copied().collect();
            return Parts { head: bytes[..16].to_vec(), block, records, features: BTreeMap::new() };
        }
        let (block, data) = (word(bytes, 3) + word(bytes, 4), word(bytes, 5));
        let (records, table) = bytes[data..].split_at(word(bytes, 6));
        let present = (0..64).filter(|bit| word(bytes, 9) >> bit & 1 == 1);
        let section = |index: usize| bytes[word(table, 2 * index)..][..word(table, 2 * index + 1)].to_vec();
        Parts {
            head: bytes[..block].to_vec(),
            block: bytes[block..data].to_vec(),
            records: split(records),
            features: present.zip((0..).map(section)).collect(),
        }
    }
}

pub struct Parts {
    /// The header and, in a file, the counter IDs and attributes.
    pub head: Vec<u8>,
    pub block: Vec<u8>,
    /// Kinds and bodies.
    pub records: Vec<(u32, Vec<u8>)>,
    pub features: BTreeMap<u8, Vec<u8>>,
}

fn split(mut bytes: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let record = bytes.split_off(..usize::from(u16::from_ne_bytes([bytes[6], bytes[7]]))).unwrap();
        records.push((u32::from_ne_bytes(record[..4].try_into().unwrap()), record[8..].to_vec()));
    }
    records
}

fn join<'a>(records: impl IntoIterator<Item = &'a (u32, Vec<u8>)>) -> Vec<u8> {
    let record = |(kind, body): &(u32, Vec<u8>)| {
        [&kind.to_ne_bytes()[..], &[0, 0], &u16::try_from(body.len() + 8).unwrap().to_ne_bytes(), body].concat()
    };
    records.into_iter().flat_map(record).collect()
}

impl Parts {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.block[24..][..word(&self.block, 2)]).unwrap()
    }

    pub fn bodies(&mut self, wanted: u32) -> impl Iterator<Item = &mut Vec<u8>> {
        self.records.iter_mut().filter(move |(kind, _)| *kind == wanted).map(|(_, body)| body)
    }

    pub fn first(&mut self, kind: u32) -> &mut Vec<u8> {
        self.bodies(kind).next().unwrap()
    }

    pub fn joined(mut self) -> Recording {
        if self.head.len() == 16 {
            let chunk = |chunk: &[u8]| (FEATURE, [&BLOCK_IN_PIPE.to_ne_bytes(), chunk].concat());
            let block: Vec<_> = self.block.chunks(60_000).map(chunk).collect();
            let (attrs, rest) =
                self.records.split_at(self.records.iter().take_while(|(kind, _)| *kind == ATTR).count());
            return Recording([self.head, join(attrs.iter().chain(&block).chain(rest))].concat());
        }
        let (records, data) = (join(&self.records), self.head.len() + self.block.len());
        let bits = self.features.keys().map(|bit| 1 << bit).sum();
        for (index, value) in [(5, data as u64), (6, records.len() as u64), (9, bits)] {
            set_word(&mut self.head, index, value);
        }
        let (mut table, mut offset) = (Vec::new(), data + records.len() + 16 * self.features.len());
        for section in self.features.values() {
            table.extend(words(&[offset as u64, section.len() as u64]));
            offset += section.len();
        }
        Recording(
            [self.head, self.block, records, table].into_iter().chain(self.features.into_values()).flatten().collect(),
        )
    }
}
