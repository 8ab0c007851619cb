//! A recording of samples, opened for any number of passes.

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::copies::Copies;
use super::index::{Block, Contents, Index, Losses, Switch, is_timer};
use super::locator::Locator;
use super::setting::Setting;
use super::tasks::Tasks;
use super::trace::Trace;
use crate::perfdata::features::{self, Features};
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::{Layouts, Sample};
use crate::perfdata::walk::{Data, Opened, Records};
use crate::perfdata::{Attr, Described, Ending, PerfDataError};

/// Each has its own tables, so more would cost memory for little gain.
const MAX_WORKERS: usize = 8;

/// Is told how many bytes of how many a pass has done.
pub type Progress = Box<dyn Fn(u64, u64) + Send + Sync>;

pub struct Recording {
    pub attrs: Vec<Attr>,
    /// In the order of `attrs`, which [`Sample::event`] counts in.
    pub event_names: Vec<String>,
    pub features: Features,
    pub setting: Setting,
    pub tasks: Tasks,
    pub copies: Copies,
    /// By CPU and time. Only SPE and timer recordings keep them.
    pub switches: Vec<Switch>,
    pub ending: Ending,
    /// What the recording holds instead, if it has no memory samples: how many samples, by event.
    pub other_samples: Option<BTreeMap<u32, u64>>,
    /// Such as that of Intel PT.
    pub has_other_trace: bool,
    pub description_is_damaged: bool,
    losses: Losses,
    /// By block, as the latest pass over it found them.
    malformed_samples: Vec<AtomicU64>,
    data: Data,
    inflated: Option<Data>,
    layouts: Layouts,
    blocks: Vec<Block>,
    trace: Option<Trace>,
    progress: Option<Progress>,
}

impl Recording {
    pub fn open(file: File, progress: Option<Progress>) -> Result<Self, PerfDataError> {
        let Opened { attrs, features, private, private_is_damaged, data } = Opened::new(file)?;
        let described = private.as_deref().and_then(Described::read);
        let on_progress = |done| progress.iter().for_each(|report| report(done, data.span.end));
        let mut index = Index::new(attrs, features, &on_progress);
        let mut ending = data.walk(&mut index)?;
        let inflated = index.take_inflated()?.map(Data::bare).transpose()?;
        if let Some(inflated) = &inflated {
            let is_whole = inflated.walk(&mut index)? == Ending::Whole;
            index.losses.compression_is_damaged |= !is_whole && ending == Ending::Whole;
        }
        if index.attrs.is_empty() && ending == Ending::Whole {
            ending = Ending::Cut;
        }
        let event_names = event_names(&index, described.as_ref());
        let Index { attrs, features, layouts, blocks, mut switches, .. } = index;
        switches.sort_by_key(|switch| (switch.cpu, switch.time));
        let cpu_id = features.string(features::CPU_ID).or_else(|| described.as_ref()?.cpu_id.clone());
        Ok(Self {
            setting: Setting::new(described, &features, &attrs, index.spe.is_some()),
            trace: index.spe.map(|info| Trace::new(info, index.clock, cpu_id, &attrs)),
            tasks: Tasks::new(index.changes, index.build_ids),
            copies: index.copies,
            other_samples: (!index.has_memory_samples).then_some(index.other_samples),
            has_other_trace: index.has_other_trace,
            description_is_damaged: private_is_damaged,
            losses: index.losses,
            malformed_samples: blocks.iter().map(|_| AtomicU64::new(0)).collect(),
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

    /// Which registers a sample has, as a mask, if it is a timer's.
    pub fn timer_registers(&self, sample: &Sample) -> Option<u64> {
        Some(self.attrs.get(sample.event as usize).filter(|attr| is_timer(attr))?.sampling?.user_registers)
    }

    pub fn has_switches(&self) -> bool {
        self.attrs.iter().filter_map(|attr| attr.sampling).any(|sampling| sampling.has_switch_records())
    }

    /// Malformed samples are among them once a pass has come across them.
    pub fn losses(&self) -> Losses {
        let in_samples: u64 = self.malformed_samples.iter().map(|count| count.load(Relaxed)).sum();
        Losses { malformed: self.losses.malformed + in_samples, ..self.losses.clone() }
    }

    /// Blocks are in the order of the file.
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    #[inline]
    pub fn read_block(
        &self,
        block: usize,
        buffer: &mut Vec<u8>,
        mut visit: impl FnMut(&Sample),
    ) -> Result<(), PerfDataError> {
        let Block { span, contents } = self.blocks[block].clone();
        let data =
            self.inflated.as_ref().filter(|_| matches!(contents, Contents::InflatedRecords)).unwrap_or(&self.data);
        let mut malformed = 0;
        if let (Contents::Trace(owner), Some(trace)) = (contents, &self.trace) {
            malformed = trace.read((data, span, owner), (&self.tasks, &self.switches), buffer, visit)?;
        } else if !matches!(contents, Contents::Trace(_)) {
            let mut sample = Sample::default();
            for record in Records(data.read(span, buffer)?).filter(|record| record.kind == SAMPLE) {
                match self.layouts.read_into(record.misc, record.body, &mut sample) {
                    Some(()) => visit(&sample),
                    None => malformed += 1,
                }
            }
        }
        self.malformed_samples[block].store(malformed, Relaxed);
        Ok(())
    }

    /// Gives each sample to one of several states, in no order, and returns the states: at least one.
    pub fn fold<'a, State: Send>(
        &'a self,
        start: impl Fn() -> State + Sync,
        add: impl Fn(&mut State, &Sample, &mut Locator<'a>) + Sync,
    ) -> Result<Vec<State>, PerfDataError> {
        let length = |block: &Block| block.span.end - block.span.start;
        let (next, done, total) = (AtomicUsize::new(0), AtomicU64::new(0), self.blocks.iter().map(length).sum());
        let work = || {
            let (mut state, mut locator, mut buffer) = (start(), Locator::new(&self.tasks), Vec::new());
            loop {
                let position = next.fetch_add(1, Relaxed);
                let Some(block) = self.blocks.get(position) else { return Ok(state) };
                self.read_block(position, &mut buffer, |sample| add(&mut state, sample, &mut locator))?;
                if let Some(report) = &self.progress {
                    report(done.fetch_add(length(block), Relaxed) + length(block), total);
                }
            }
        };
        let workers =
            std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS).min(self.blocks.len());
        std::thread::scope(|scope| {
            // Where no thread can be started, this one does all the work.
            let others: Vec<_> =
                (1..workers).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
            let own = work();
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.chain([own]).collect()
        })
    }
}

fn event_names(index: &Index, described: Option<&Described>) -> Vec<String> {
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
