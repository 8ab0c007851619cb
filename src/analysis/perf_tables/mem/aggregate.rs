//! Sums samples into the rows of perf's tables.
//!
//! Most rows of a real recording hold one sample, so a table for each worker thread would cost memory and a long merge.
//! Instead, the workers decode samples and look up their contexts in parallel, and add them to one shared table in
//! batches. A worker that finds the table locked goes on filling its batch.

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::catalog::{Catalog, Ids};
use super::index::RowIndex;
use super::labels::{Context, ContextKey, Labeller, Needs, OptionalContext};
use super::layout::{Field, Figure, Key, Layout, Weight};
use super::wording::Aspect;
use crate::analysis::locality::filter::{Filter, FilterMatcher, Visibility};
use crate::analysis::locality::lock;
use crate::analysis::locality::numbering::Numbering;
use crate::perfdata::PerfDataError;
use crate::recording::{DataSource, Locator, Mode, Recording, Sample};

const BATCH: usize = 512;
const LARGEST_BATCH: usize = 16 * BATCH;
const MAX_KNOWN_KEYS: usize = 200_000;
const PREFETCHED: usize = 128;

/// The three latencies of a sample (access, instruction and pipeline), packed into one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Weights(u64);

impl Weights {
    const FIELDS: [(u32, u64); 3] = [(0, 0xffff_ffff), (32, 0xffff), (48, 0xffff)];

    #[inline(always)]
    fn of(sample: &Sample) -> Self {
        let instruction = u64::from(sample.instruction_latency);
        let pipeline = u64::from(sample.third_latency);
        Self(sample.weight.min(Self::FIELDS[0].1) | instruction << 32 | pipeline << 48)
    }

    #[inline(always)]
    pub fn get(self, weight: Weight) -> u64 {
        let (shift, mask) = Self::FIELDS[weight as usize];
        self.0 >> shift & mask
    }

    /// What a sample adds to the overhead.
    #[inline(always)]
    fn cost(self) -> u64 {
        self.get(Weight::Access).max(1)
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    /// The context of the row's earliest sample, which supplies whatever the sort keys leave open.
    pub context: u32,
    /// While samples are being added, this is the class of the row's contexts. Afterwards it is the row's position
    /// before sorting, which is its index in [`Extras`].
    pub tag: u32,
    pub weights: Weights,
    /// The data address. If rows differ only by cache line, it is the line's position in its owner's memory.
    pub address: u64,
    /// The time of the row's earliest sample. Sorting overwrites it with the current sort key.
    pub order: u64,
    pub samples: u64,
}

/// A value that only some layouts need for each row. It is kept in [`Extras`], so that a [`Row`] stays small.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Physical,
    Cost,
    CostIn(Mode),
    CostOf(Aspect, usize),
    Sum(Weight),
}

pub struct Extras {
    kinds: Vec<Extra>,
    words: Vec<u64>,
}

impl Extras {
    fn new(layout: &Layout) -> Self {
        let mut kinds = Vec::from_iter(layout.has(Key::Physical).then_some(Extra::Physical));
        kinds.extend((!layout.groups_by(Weight::Access)).then_some(Extra::Cost));
        for field in &layout.order {
            match *field {
                Field::Figure(Figure::KernelOverhead) => kinds.push(Extra::CostIn(Mode::Kernel)),
                Field::Figure(Figure::UserOverhead) => kinds.push(Extra::CostIn(Mode::User)),
                Field::Figure(Figure::Mean(weight)) => kinds.push(Extra::Sum(weight)),
                Field::Figure(Figure::Breakdown(aspect)) => {
                    kinds.extend((0..aspect.parts().len()).map(|part| Extra::CostOf(aspect, part)));
                }
                _ => {}
            }
        }
        Self { kinds, words: Vec::new() }
    }

    #[inline(always)]
    pub fn get(&self, row: &Row, kind: Extra) -> u64 {
        // With perf's default keys there are no extras, and the search is skipped.
        match if self.kinds.is_empty() { None } else { self.kinds.iter().position(|&known| known == kind) } {
            Some(position) => self.words[row.tag as usize * self.kinds.len() + position],
            None if matches!(kind, Extra::Cost) => row.samples.saturating_mul(row.weights.cost()),
            None => 0,
        }
    }

    /// Returns a row's physical address, or 0 if the layout has none. It is always the first of the row's words.
    #[inline(always)]
    fn physical(&self, row: usize) -> u64 {
        if self.kinds.first() == Some(&Extra::Physical) { self.words[row * self.kinds.len()] } else { 0 }
    }

    #[inline(always)]
    fn add(&mut self, row: usize, sample: &PendingSample) {
        let start = row * self.kinds.len();
        self.words.resize(self.words.len().max(start + self.kinds.len()), 0);
        for (word, kind) in self.words[start..].iter_mut().zip(&self.kinds) {
            *word = match *kind {
                Extra::Physical => sample.physical,
                Extra::CostIn(mode) if mode != sample.mode => continue,
                Extra::CostOf(aspect, part) if aspect.part_of(sample.source) != part => continue,
                Extra::Sum(weight) => word.saturating_add(sample.weights.get(weight)),
                _ => word.saturating_add(sample.weights.cost()),
            };
        }
    }
}

/// A sample that waits in a batch, with the row that it would make by itself.
struct PendingSample {
    row: Row,
    hash: u64,
    physical: u64,
    weights: Weights,
    source: DataSource,
    mode: Mode,
}

pub struct RowTable<'a> {
    pub catalog: Catalog<'a>,
    pub rows: Vec<Row>,
    pub extras: Extras,
    /// Whether some row holds samples whose levels or snoops would print differently.
    pub mixes_texts: bool,
    /// The catalog's indices of the keys for which equal values can have different texts.
    ambiguous: Vec<usize>,
    index: RowIndex,
    hasher: RandomState,
}

#[inline(always)]
fn hash_of(hasher: &RandomState, row: &Row, physical: u64) -> u64 {
    hasher.hash_one((row.weights.0 ^ u64::from(row.tag).rotate_left(20), row.address ^ physical.rotate_left(29)))
}

impl RowTable<'_> {
    fn make_room(&mut self, more: usize) {
        if self.index.has_room_for(self.rows.len() + more) {
            return;
        }
        self.index.reset_for(self.rows.len() + more);
        let mut hashes = Vec::new();
        for first in (0..self.rows.len()).step_by(PREFETCHED) {
            let positions = first..self.rows.len().min(first + PREFETCHED);
            hashes.clear();
            hashes.extend(positions.clone().map(|at| hash_of(&self.hasher, &self.rows[at], self.extras.physical(at))));
            self.index.prefetch(hashes.iter().copied(), |_| 0);
            positions.zip(&hashes).for_each(|(position, &hash)| _ = self.index.find_or_add(hash, position, |_| false));
        }
    }

    fn add_all(&mut self, batch: &mut Vec<PendingSample>) {
        self.make_room(batch.len());
        for samples in batch.chunks(PREFETCHED) {
            let touch = |position: usize| self.rows.get(position).map_or(0, |row| row.weights.0 ^ row.samples);
            self.index.prefetch(samples.iter().map(|sample| sample.hash), touch);
            samples.iter().for_each(|sample| self.add(sample));
        }
        batch.clear();
    }

    #[inline(always)]
    fn add(&mut self, sample: &PendingSample) {
        let (new, next) = (sample.row, self.rows.len());
        let known = self.index.find_or_add(sample.hash, next, |position| {
            let row = &self.rows[position];
            (row.tag, row.weights, row.address) == (new.tag, new.weights, new.address)
                && self.extras.physical(position) == sample.physical
        });
        match known {
            Some(position) => self.merge(position, new),
            None => self.rows.push(new),
        }
        if !self.extras.kinds.is_empty() {
            self.extras.add(known.unwrap_or(next), sample);
        }
    }

    #[inline(always)]
    fn merge(&mut self, position: usize, new: Row) {
        let row = &mut self.rows[position];
        let catalog = &self.catalog;
        row.samples += 1;
        if row.context != new.context {
            for &key in &self.ambiguous {
                let [first, other] = [row.context, new.context].map(|context| catalog.entry(context, key).text);
                self.mixes_texts |= first != other;
            }
            let tiebreak = |context: u32| catalog.contexts[context as usize].tiebreak();
            if new.order < row.order || new.order == row.order && tiebreak(new.context) < tiebreak(row.context) {
                row.context = new.context;
            }
        }
        row.order = row.order.min(new.order);
    }
}

struct Worker<'a> {
    matcher: FilterMatcher<'a>,
    rests: Numbering<OptionalContext>,
    known: HashMap<ContextKey, Ids>,
    /// The context of each event's hidden samples.
    hidden: HashMap<u32, Ids>,
    batch: Vec<PendingSample>,
}

impl<'a> Worker<'a> {
    #[cold]
    fn learn(
        &mut self,
        key: ContextKey,
        needs: Needs,
        sample: Sample,
        locator: &mut Locator<'a>,
        table: &Mutex<RowTable<'a>>,
    ) -> Ids {
        // Each anonymous mapping gives new keys, so there can be far more of them than contexts.
        if self.known.len() == MAX_KNOWN_KEYS {
            self.known.clear();
        }
        let ids = lock(table).catalog.ids(&needs.context(&sample, locator));
        self.known.insert(key, ids);
        ids
    }
}

pub fn aggregate_samples<'a>(
    recording: &'a Recording,
    filter: &'a Filter,
    layout: &Layout,
    labeller: Labeller<'a>,
) -> Result<RowTable<'a>, PerfDataError> {
    let symbolizer = labeller.symbolizer;
    let needs = Needs::of(layout);
    let hasher = RandomState::default();
    let grouped = [Weight::Access, Weight::Instruction, Weight::Pipeline].into_iter().zip(Weights::FIELDS);
    let weight_bits: u64 =
        grouped.filter(|(it, _)| layout.groups_by(*it)).map(|(_, (shift, mask))| mask << shift).sum();
    let [by_address, by_line, by_physical] = [Key::DataSymbol, Key::DataLine, Key::Physical].map(|key| layout.has(key));
    let catalog = Catalog::new(layout, labeller);
    let line_size = recording.setting.line_size;
    let table = Mutex::new(RowTable {
        ambiguous: [Key::Level, Key::Snoop].into_iter().filter_map(|key| catalog.position(key)).collect(),
        catalog,
        rows: Vec::new(),
        extras: Extras::new(layout),
        mixes_texts: false,
        index: RowIndex::default(),
        hasher: hasher.clone(),
    });
    let start = || Worker {
        matcher: FilterMatcher::new(filter, symbolizer),
        rests: Numbering::default(),
        known: HashMap::default(),
        hidden: HashMap::default(),
        batch: Vec::new(),
    };
    let workers = recording.fold(
        start,
        #[inline(always)]
        |worker, sample, locator| {
            let (ids, address, physical) = match worker.matcher.visibility_of(sample, locator) {
                Visibility::Dropped => return,
                Visibility::Hidden => {
                    let context = Context { event: sample.event, is_hidden: true, ..Context::default() };
                    (*worker.hidden.entry(sample.event).or_insert_with(|| lock(&table).catalog.ids(&context)), 0, 0)
                }
                Visibility::Shown => {
                    let address = match (by_address, by_line) {
                        (true, _) => sample.address,
                        (false, true) => locator.resolve(sample, sample.address).line(line_size).position,
                        (false, false) => 0,
                    };
                    let key = needs.key(sample, locator, &mut worker.rests);
                    let ids = match worker.known.get(&key) {
                        Some(&ids) => ids,
                        None => worker.learn(key, needs, *sample, locator, &table),
                    };
                    (ids, address, if by_physical { sample.physical } else { 0 })
                }
            };
            let weights = Weights::of(sample);
            let source = DataSource(sample.source);
            let (tag, order) = (ids.class, sample.time);
            let row = Row {
                context: ids.context,
                tag,
                weights: Weights(weights.0 & weight_bits),
                address,
                order,
                samples: 1,
            };
            let hash = hash_of(&hasher, &row, physical);
            worker.batch.push(PendingSample { row, hash, physical, weights, source, mode: sample.mode });
            // Wait for the lock only when the batch is full. Until then, it is better to go on decoding.
            if worker.batch.len() == LARGEST_BATCH {
                lock(&table).add_all(&mut worker.batch);
            } else if worker.batch.len().is_multiple_of(BATCH)
                && let Ok(mut table) = table.try_lock()
            {
                table.add_all(&mut worker.batch);
            }
        },
    )?;
    let mut table = table.into_inner().unwrap_or_else(PoisonError::into_inner);
    workers.into_iter().for_each(|mut worker| table.add_all(&mut worker.batch));
    table.index = RowIndex::default();
    table.catalog.rank();
    (0..).zip(&mut table.rows).for_each(|(position, row)| row.tag = position);
    Ok(table)
}
