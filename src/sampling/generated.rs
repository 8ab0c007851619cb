//! Copies the code around samples that have no file to read it from later: a JIT compiler's, and the vDSO's.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::{HashMap, HashSet, fast::FixedState};

use crate::machine::maps;
use crate::perfdata::emit::Emitter;
use crate::perfdata::sample::{Layouts, Origin};
use crate::perfdata::sideband::{CodeCopy, Mmap};
use crate::perfdata::walk::Record;

/// How much is copied on each side of a block: enough to find where instructions start, and to follow a loop.
const MARGIN_BYTES: u64 = 256;
/// Each of the tables stops growing here.
const MAX_ENTRIES: usize = 1 << 18;

pub struct GeneratedCode {
    layouts: Layouts,
    /// From start to end, and apart. They are those of all processes together, so that a child has its parent's.
    ranges: BTreeMap<u64, u64>,
    /// The processes and addresses that were sampled since code was last mapped.
    seen: HashSet<(u32, u64)>,
    /// By process and block: the earliest sample at an address that is new.
    due: BTreeMap<(u32, u64), Origin>,
    /// By process and block: a hash of the last copy.
    copied: HashMap<(u32, u64), u64>,
}

impl GeneratedCode {
    pub fn new(layouts: Layouts) -> Self {
        Self {
            layouts,
            ranges: BTreeMap::new(),
            seen: HashSet::default(),
            due: BTreeMap::new(),
            copied: HashMap::default(),
        }
    }

    pub fn note_mapping(&mut self, mmap: &Mmap) {
        if !mmap.is_executable || mmap.file.is_on_disk() || self.ranges.len() >= MAX_ENTRIES {
            return;
        }
        let (mut start, mut end) = (mmap.start, mmap.start.saturating_add(mmap.length));
        while let Some((&other_start, &other_end)) =
            self.ranges.range(..=end).next_back().filter(|(_, end)| **end >= start)
        {
            self.ranges.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.ranges.insert(start, end);
        // A compiler that makes its code writable to change it maps it anew afterwards.
        self.seen.clear();
    }

    fn range_around(&self, address: u64) -> Option<Range<u64>> {
        self.ranges.range(..=address).next_back().map(|(&start, &end)| start..end).filter(|range| address < range.end)
    }

    pub fn note_sample(&mut self, record: Record) {
        let Some(sample) = self.layouts.sample(record.misc, record.body) else { return };
        if self.range_around(sample.ip).is_none() {
            return;
        }
        let origin = Origin { pid: sample.pid, tid: sample.tid, time: sample.time, cpu: sample.cpu };
        let block = (sample.pid, CodeCopy::block_of(sample.ip));
        let is_new = self.seen.len() < MAX_ENTRIES && self.seen.insert((sample.pid, sample.ip));
        match self.due.get_mut(&block) {
            Some(first) => first.time = first.time.min(sample.time),
            None if is_new => _ = self.due.insert(block, origin),
            None => {}
        }
    }

    /// Copies what the noted samples need, unless the recording has it already. A process that has ended, or
    /// whose memory this user may not read, gives nothing.
    pub fn put_copies(&mut self, out: &mut Emitter) {
        for ((pid, block), Origin { tid, time, .. }) in std::mem::take(&mut self.due) {
            let Some(range) = self.range_around(block) else { continue };
            let start = block.saturating_sub(MARGIN_BYTES).max(range.start);
            let end = block.saturating_add(CodeCopy::BLOCK_BYTES + MARGIN_BYTES).min(range.end);
            let Ok(bytes) = maps::read_memory(tid, start..end).or_else(|_| maps::read_memory(pid, start..end)) else {
                continue;
            };
            let hash = FixedState::default().hash_one(&bytes);
            if self.copied.len() < MAX_ENTRIES && self.copied.insert((pid, block), hash) != Some(hash) {
                out.time = time;
                out.code_copy((pid, tid), &CodeCopy { start, bytes });
            }
        }
    }
}
