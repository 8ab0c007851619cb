//! A recording of samples, opened for any number of passes.
//!
//! Opening builds the index and the history of the processes. A pass then reads the samples from the file again, one
//! block at a time, so no sample stays in memory. In [`Recording::fold`], each worker thread takes the next unread
//! block and adds its samples to a state of its own. The caller merges those states at the end.

use std::fs::File;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use perf_event_open_sys::bindings::PERF_SAMPLE_CALLCHAIN;

use super::copies::CodeCopies;
use super::index::{Block, Contents, Losses, RecordIndex, Switch, is_timer};
use super::line_filter::LineFilter;
use super::locator::Locator;
use super::selection::Selection;
use super::setting::Setting;
use super::tasks::Tasks;
use super::trace::SpeTrace;
use crate::perfdata::features::{self, Features};
use crate::perfdata::jvm::JvmRecord;
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::{Layouts, Mode, Sample};
use crate::perfdata::sideband::{SWITCH, SWITCH_CPU_WIDE, TEXT_POKE};
use crate::perfdata::supplement::{Batch, Fact, Supplement};
use crate::perfdata::walk::{Data, Opened, Record, Records, Run};
use crate::perfdata::{Attr, Described, Ending, PerfDataError};
use crate::sorting::{OrderBy, SortedMap};

/// Each worker thread has its own tables, so more workers would cost memory for little gain.
const MAX_WORKERS: usize = 8;

/// A callback that receives how much work a pass has done, and how much there is in all.
pub type Progress = Box<dyn Fn(u64, u64) + Send + Sync>;

/// Returns how many worker threads to use for this number of blocks.
pub fn worker_count(blocks: usize) -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS).min(blocks)
}

/// A block that holds samples of the timer or ptrace, or context switches for them.
pub struct TimedBlock {
    pub position: usize,
    /// The time of its earliest sample or switch.
    pub earliest: u64,
}

pub enum TimedRecord<'a> {
    /// A raw sample. `mask` says which registers it has.
    Registers {
        sample: &'a Sample<'a>,
        mask: u64,
    },
    Switch(Switch),
    /// Samples and switches as the recorder stores them by default.
    Batch(Batch),
}

pub struct Recording {
    pub attrs: Vec<Attr>,
    /// One name for each of `attrs`. [`Sample::event`] is an index into both.
    pub event_names: Vec<String>,
    pub features: Features,
    pub setting: Setting,
    pub tasks: Tasks,
    pub copies: CodeCopies,
    pub facts: Vec<Fact>,
    pub jvm_records: Vec<JvmRecord>,
    pub ending: Ending,
    /// `None` if the recording has memory samples. Otherwise, it counts the samples of each event, for the error
    /// message.
    pub other_samples: Option<SortedMap<u32, u64>>,
    /// Whether it has a hardware trace that is not SPE, such as that of Intel PT.
    pub has_other_trace: bool,
    pub description_is_damaged: bool,
    /// The context switches, sorted by CPU and time. They are kept only for an SPE trace, which needs them all at once.
    switches: Vec<Switch>,
    has_batches: bool,
    losses: Losses,
    /// For each block, the number of malformed samples that the latest pass found in it.
    malformed_samples: Vec<AtomicU64>,
    has_damaged_batch: AtomicBool,
    data: Data,
    inflated: Option<Data>,
    layouts: Layouts,
    blocks: Vec<Block>,
    trace: Option<SpeTrace>,
    progress: Option<Progress>,
}

impl Recording {
    pub fn open(file: File, progress: Option<Progress>) -> Result<Self, PerfDataError> {
        let Opened { attrs, features, private, private_is_damaged, data } = Opened::new(file)?;
        let described = private.as_deref().and_then(Described::read);
        let on_progress = |done| progress.iter().for_each(|report| report(done, data.span.end));
        let mut index = RecordIndex::new(attrs, features, &on_progress);
        let mut ending = data.walk(&mut index)?;
        let inflated = index.take_inflated()?.map(Data::bare).transpose()?;
        if let Some(inflated) = &inflated {
            let is_whole = inflated.walk(&mut index)? == Ending::Whole;
            index.losses.compression_is_damaged |= !is_whole && ending == Ending::Whole;
        }
        if index.attrs.is_empty() && ending == Ending::Whole {
            ending = Ending::Cut;
        }
        let promises_end = !data.has_stated_end && described.as_ref().is_some_and(|described| described.has_end_mark);
        if promises_end && ending == Ending::Whole && !index.facts.contains(&Fact::End) {
            ending = Ending::Unfinished;
        }
        let event_names = event_names(&index, described.as_ref());
        let RecordIndex { attrs, features, layouts, blocks, mut switches, .. } = index;
        switches.order_by_key(|switch| (switch.cpu, switch.time));
        let cpu_id = features.string(features::CPU_ID).or_else(|| described.as_ref()?.cpu_id.clone());
        Ok(Self {
            setting: Setting::new(described, &features, &attrs, index.spe.is_some()),
            trace: index.spe.map(|info| SpeTrace::new(info, index.clock, cpu_id, &attrs)),
            tasks: Tasks::new(index.changes, index.build_ids, &index.facts),
            facts: index.facts,
            jvm_records: index.jvm_records,
            has_batches: index.has_batches,
            copies: index.copies,
            other_samples: (!index.has_memory_samples).then_some(index.other_samples),
            has_other_trace: index.has_other_trace,
            description_is_damaged: private_is_damaged,
            losses: index.losses,
            malformed_samples: blocks.iter().map(|_| AtomicU64::new(0)).collect(),
            has_damaged_batch: AtomicBool::new(false),
            attrs,
            event_names,
            features,
            switches,
            ending,
            data,
            inflated,
            layouts,
            blocks,
            progress,
        })
    }

    /// When the recording's file was last written.
    pub fn modified(&self) -> Option<std::time::SystemTime> {
        self.data.file.metadata().and_then(|file| file.modified()).ok()
    }

    /// The event whose samples come from an SPE trace.
    pub fn trace_event(&self) -> Option<u32> {
        self.trace.as_ref().map(|trace| trace.event)
    }

    /// Whether the samples still hold the threads' registers, so that reading their accesses needs the program's code.
    pub fn has_registers(&self) -> bool {
        self.attrs.iter().any(is_timer)
    }

    pub fn has_call_chains(&self) -> bool {
        self.attrs.iter().filter_map(|attr| attr.sampling).any(|sampling| sampling.has(PERF_SAMPLE_CALLCHAIN))
    }

    pub fn has_switches(&self) -> bool {
        let mut samplings = self.attrs.iter().filter_map(|attr| attr.sampling);
        self.has_batches || samplings.any(|sampling| sampling.has_switch_records())
    }

    /// The period that the timer started with, in nanoseconds.
    pub fn timer_period(&self) -> Option<u64> {
        let attr = self.attrs.iter().find(|attr| is_timer(attr)).or(self.attrs.first())?;
        match attr.sampling?.has_frequency() {
            true => 1_000_000_000u64.checked_div(attr.sample_period),
            false => Some(attr.sample_period),
        }
    }

    /// Whether sampling began with the command's first instruction, and not after a delay or in a running process.
    pub fn is_sampled_from_exec(&self) -> bool {
        self.attrs.first().and_then(|attr| attr.sampling).is_some_and(|sampling| sampling.is_enabled_on_exec())
    }

    /// Whether no thread of a sampled process can have run unsampled. For a recording that does not say so itself, the
    /// events must have been enabled at the command's start and inherited by its threads.
    pub fn samples_every_thread(&self) -> bool {
        let is_inherited = self.attrs.first().and_then(|attr| attr.sampling).is_some_and(|it| it.is_inherited());
        self.setting.samples_every_thread.unwrap_or(self.is_sampled_from_exec() && is_inherited)
    }

    /// Returns what is missing from the recording. Malformed samples are included only after a pass has read them.
    pub fn losses(&self) -> Losses {
        let in_samples: u64 = self.malformed_samples.iter().map(|count| count.load(Relaxed)).sum();
        Losses {
            malformed: self.losses.malformed + in_samples,
            supplement_is_damaged: self.losses.supplement_is_damaged || self.has_damaged_batch.load(Relaxed),
            ..self.losses.clone()
        }
    }

    /// Blocks are numbered in the order of the file.
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub fn read_block(
        &self,
        block: usize,
        buffer: &mut Vec<u8>,
        visit: &mut dyn FnMut(&Sample),
    ) -> Result<(), PerfDataError> {
        self.read_block_at(block, buffer, None, visit)
    }

    #[inline(always)]
    fn read_block_at(
        &self,
        block: usize,
        buffer: &mut Vec<u8>,
        filter: Option<&LineFilter>,
        mut visit: impl FnMut(&Sample),
    ) -> Result<(), PerfDataError> {
        let Block { span, contents, .. } = self.blocks[block].clone();
        let data = self.data_of(block);
        let mut malformed = 0;
        if let (Contents::Trace(owner), Some(trace)) = (contents, &self.trace) {
            malformed = trace.read((data, span, owner), (&self.tasks, &self.switches), buffer, filter, visit)?;
        } else if !matches!(contents, Contents::Trace(_)) {
            let mut records = Records(data.read(span, buffer)?);
            while let Some(run) = records.next_run() {
                if run.kind != SAMPLE {
                    continue;
                }
                for position in filter.map_or(Selection::first(run.count), |filter| self.select(&run, filter)) {
                    match self.layouts.sample_of_run(&run, position) {
                        Some(sample) => visit(&sample),
                        None => malformed += 1,
                    }
                }
            }
        }
        self.malformed_samples[block].store(malformed, Relaxed);
        Ok(())
    }

    /// Chooses the samples of a run that pass the filter, and those that are malformed.
    #[inline(never)]
    fn select(&self, run: &Run, filter: &LineFilter) -> Selection {
        let mut selection = Selection::default();
        for position in 0..run.count {
            match self.layouts.sample_of_run(run, position) {
                Some(sample) => selection.add_if(filter.may_hold(sample.address), position),
                None => selection.add_if(true, position),
            }
        }
        selection
    }

    fn data_of(&self, block: usize) -> &Data {
        let is_inflated = matches!(self.blocks[block].contents, Contents::InflatedRecords);
        self.inflated.as_ref().filter(|_| is_inflated).unwrap_or(&self.data)
    }

    /// Returns the blocks that hold timer or ptrace samples or their context switches, in the order of the file.
    pub fn timed_blocks(&self) -> Vec<TimedBlock> {
        let timed = |(position, block): (usize, &Block)| Some(TimedBlock { position, earliest: block.earliest_timed? });
        self.blocks.iter().enumerate().filter_map(timed).collect()
    }

    pub fn read_timed_block(
        &self,
        block: usize,
        buffer: &mut Vec<u8>,
        mut visit: impl FnMut(TimedRecord),
    ) -> Result<(), PerfDataError> {
        let has_registers = self.has_registers();
        let mut read = |record: Record| {
            match record.kind {
                SAMPLE if has_registers => {
                    let sample = &self.layouts.sample(record.misc, record.body)?;
                    let timer = Some(&self.attrs[sample.event as usize]).filter(|attr| is_timer(attr));
                    if let Some(sampling) = timer.and_then(|attr| attr.sampling) {
                        visit(TimedRecord::Registers { sample, mask: sampling.user_registers });
                    }
                }
                SWITCH | SWITCH_CPU_WIDE if has_registers => {
                    let switch = self.layouts.origin(record.body).and_then(|origin| Switch::of(record, origin));
                    switch.into_iter().for_each(|switch| visit(TimedRecord::Switch(switch)));
                }
                TEXT_POKE if Mode::of(record.misc) == Mode::User => {
                    if let Some(Supplement::Batch(packed)) = Supplement::read(record.body) {
                        match packed.unpack() {
                            Some(batch) => visit(TimedRecord::Batch(batch)),
                            None => self.has_damaged_batch.store(true, Relaxed),
                        }
                    }
                }
                _ => {}
            }
            Some(())
        };
        let records = Records(self.data_of(block).read(self.blocks[block].span.clone(), buffer)?);
        let malformed = records.filter(|&record| read(record).is_none()).count();
        self.malformed_samples[block].store(malformed as u64, Relaxed);
        Ok(())
    }

    /// Updates the progress display, for a pass that reads the blocks itself instead of calling [`Self::fold`].
    pub fn report_progress(&self, done: usize, total: usize) {
        self.progress.iter().for_each(|report| report(done as u64, total as u64));
    }

    /// Passes every sample to `add`, on several threads and in no particular order. Each thread has its own state, made
    /// by `start`. Returns the states, of which there is at least one.
    pub fn fold<'a, State: Send>(
        &'a self,
        start: impl Fn() -> State + Sync,
        add: impl Fn(&mut State, &Sample, &mut Locator<'a>) + Sync,
    ) -> Result<Vec<State>, PerfDataError> {
        self.fold_at(None, start, add)
    }

    /// Like [`Self::fold`], but the samples that a filter rules out are not decoded.
    pub fn fold_at<'a, State: Send>(
        &'a self,
        filter: Option<&LineFilter>,
        start: impl Fn() -> State + Sync,
        add: impl Fn(&mut State, &Sample, &mut Locator<'a>) + Sync,
    ) -> Result<Vec<State>, PerfDataError> {
        let length = |block: &Block| block.span.end - block.span.start;
        let next = AtomicUsize::new(0);
        let done = AtomicU64::new(0);
        let total = self.blocks.iter().map(length).sum();
        let work = || {
            let mut state = start();
            let mut locator = Locator::new(&self.tasks);
            let mut buffer = Vec::new();
            loop {
                let position = next.fetch_add(1, Relaxed);
                let Some(block) = self.blocks.get(position) else { return Ok(state) };
                self.read_block_at(
                    position,
                    &mut buffer,
                    filter,
                    #[inline(always)]
                    |sample| add(&mut state, sample, &mut locator),
                )?;
                if let Some(report) = &self.progress {
                    report(done.fetch_add(length(block), Relaxed) + length(block), total);
                }
            }
        };
        let states = Mutex::new(Vec::new());
        on_threads(worker_count(self.blocks.len()), &|| {
            let state = work();
            states.lock().unwrap_or_else(PoisonError::into_inner).push(state);
        });
        states.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect()
    }
}

/// Runs `work` on this thread and on up to `count - 1` others. Where no thread can be started, this one does it all.
fn on_threads(count: usize, work: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| {
        for _ in 1..count {
            _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

fn event_names(index: &RecordIndex, described: Option<&Described>) -> Vec<String> {
    let listed = index.features.event_names().or_else(|| Some(described?.events.clone())).unwrap_or_default();
    let name = |(position, attr): (usize, &Attr)| listed.get(position).cloned().unwrap_or_else(|| attr.encoding.name());
    let mut names: Vec<String> = index.attrs.iter().enumerate().map(name).collect();
    for (id, name) in &index.renamed {
        if let Some(known) = index.layouts.event_with_id(*id).and_then(|event| names.get_mut(event as usize)) {
            known.clone_from(name);
        }
    }
    names
}
