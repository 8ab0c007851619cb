//! Yields every sample in the order of time, for `mem report -D`.
//!
//! The file is only roughly in that order, and sorting all of it would hold every sample in memory. So a first pass
//! finds the earliest time of each block, and the blocks are then merged with a heap. A block is read only when its
//! earliest sample is due. Memory thus holds just the blocks that overlap in time, which is about one round of the
//! recorder's buffers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use foldhash::HashMap;

use crate::analysis::locality::filter::{Filter, FilterMatcher, Visibility};
use crate::analysis::locality::symbolizer::{MappingRef, SampleSymbolizer};
use crate::perfdata::PerfDataError;
use crate::recording::{Locator, Sample};
use crate::report::mem::RawSample;
use crate::sorting::OrderBy;

/// A sample that has been read, but is not due yet.
struct QueuedSample {
    time: u64,
    site: u32,
    pid: u32,
    tid: u32,
    ip: u64,
    address: u64,
    physical: u64,
    page_size: u64,
    weight: u64,
    source: u64,
}

/// The state of the merge. Call [`Self::next`] for each sample.
pub struct RawSamples<'a> {
    symbolizer: &'a SampleSymbolizer<'a>,
    matcher: FilterMatcher<'a>,
    locator: Locator<'a>,
    buffer: Vec<u8>,
    /// The blocks that have not been read, each with the time of its earliest sample. The next one to read is last.
    unread: Vec<(u64, u32)>,
    /// The remaining samples of each open block. The next one is last.
    open: HashMap<u32, Vec<QueuedSample>>,
    /// The time of the next sample of each open block.
    due: BinaryHeap<Reverse<(u64, u32)>>,
    site_numbers: HashMap<(MappingRef<'a>, u64), u32>,
    /// The names of the binary and the symbol, for each distinct instruction.
    sites: Vec<(Option<String>, Option<String>)>,
}

impl<'a> RawSamples<'a> {
    pub fn new(symbolizer: &'a SampleSymbolizer<'a>, filter: &'a Filter) -> Result<Self, PerfDataError> {
        let recording = symbolizer.recording;
        let mut unread = Vec::new();
        let mut buffer = Vec::new();
        for block in 0..recording.block_count() {
            let mut earliest = u64::MAX;
            recording.read_block(block, &mut buffer, &mut |sample| earliest = earliest.min(sample.time))?;
            unread.push((earliest, block as u32));
        }
        unread.order_by_key(|&block| Reverse(block));
        Ok(Self {
            symbolizer,
            matcher: FilterMatcher::new(filter, symbolizer),
            locator: Locator::new(&recording.tasks),
            buffer,
            unread,
            open: HashMap::default(),
            due: BinaryHeap::new(),
            site_numbers: HashMap::default(),
            sites: Vec::new(),
        })
    }

    fn read(&mut self, block: u32) -> Result<(), PerfDataError> {
        let mut samples = Vec::new();
        self.symbolizer.recording.read_block(block as usize, &mut self.buffer, &mut |sample| {
            if self.matcher.visibility_of(sample, &mut self.locator) != Visibility::Shown {
                return;
            }
            let Sample { time, pid, tid, ip, address, physical, data_page_size: page_size, weight, source, .. } =
                *sample;
            let code = MappingRef::code(sample, &mut self.locator);
            let site = *self.site_numbers.entry((code, ip)).or_insert_with(|| {
                let binary = self.symbolizer.binary(code).map(|binary| binary.long);
                self.sites.push((binary, self.symbolizer.symbol(code, ip).map(|symbol| symbol.name)));
                self.sites.len() as u32 - 1
            });
            samples.push(QueuedSample { time, site, pid, tid, ip, address, physical, page_size, weight, source });
        })?;
        samples.order_by_number(|sample| sample.time);
        samples.reverse();
        if let Some(first) = samples.last() {
            self.due.push(Reverse((first.time, block)));
            self.open.insert(block, samples);
        }
        Ok(())
    }

    fn take(&mut self) -> Option<QueuedSample> {
        let mut turn = self.due.peek_mut()?;
        let Reverse((_, block)) = *turn;
        let rest = self.open.get_mut(&block)?;
        let sample = rest.pop();
        if let Some(next) = rest.last() {
            *turn = Reverse((next.time, block));
        } else {
            PeekMut::pop(turn);
            self.open.remove(&block);
        }
        sample
    }

    pub fn next(&mut self) -> Result<Option<RawSample<'_>>, PerfDataError> {
        while let Some(&next) = self.unread.last()
            && self.due.peek().is_none_or(|due| next < due.0)
        {
            self.unread.pop();
            self.read(next.1)?;
        }
        Ok(self.take().map(
            |QueuedSample { site, pid, tid, ip, address, physical, page_size, weight, source, .. }| {
                let (binary, symbol) = &self.sites[site as usize];
                let binary = binary.as_deref();
                let symbol = symbol.as_deref();
                RawSample { pid, tid, ip, address, physical, page_size, weight, source, binary, symbol }
            },
        ))
    }
}
