//! Reads the accesses of a recording, in the order and with the parallelism that its sampler allows.

use std::sync::mpsc;
use std::thread;

use super::recover::{CodeBytes, CodePosition, Module, ProcessCode, Recoverer};
use super::timeline::{TimedSample, Timeline};
use super::window::{Window, Windows};
use super::{Access, Decoding, Sampled, batch};
use crate::perfdata::PerfDataError;
use crate::program::{Location, Program, Reason};
use crate::recording::{Locator, Recording, Sample, TimedRecord, worker_count};

/// The samples of a recording, each with its accesses. It can be read any number of times.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub recording: &'a Recording,
    /// Has the code for samples that still hold their registers.
    pub program: &'a dyn Program,
}

#[inline(always)]
fn visit_measured<T>(sample: &Sample, visit: impl FnOnce(&Sampled) -> T) -> T {
    visit(&Sampled { sample, accesses: Access::measured(sample).as_slice(), recovered: None })
}

impl<'a> Stream<'a> {
    pub fn new(recording: &'a Recording, program: &'a dyn Program) -> Self {
        Self { recording, program }
    }

    /// Gives each sample to one of several states, in no order, and returns the states: at least one.
    pub fn fold<State: Send>(
        self,
        start: impl Fn() -> State + Sync,
        add: impl Fn(&mut State, &Sampled, &mut Locator<'a>) + Sync,
    ) -> Result<Vec<State>, PerfDataError> {
        if self.recording.setting.sampler.is_timed() {
            let (mut state, mut locator) = (start(), Locator::new(&self.recording.tasks));
            self.try_for_each(|sampled| {
                add(&mut state, sampled, &mut locator);
                Ok::<_, PerfDataError>(())
            })?;
            return Ok(vec![state]);
        }
        self.fold_measured(start, add)
    }

    /// Like [`Self::fold`], for an analysis that needs what only hardware measures.
    pub fn fold_measured<State: Send>(
        self,
        start: impl Fn() -> State + Sync,
        add: impl Fn(&mut State, &Sampled, &mut Locator<'a>) + Sync,
    ) -> Result<Vec<State>, PerfDataError> {
        self.recording.fold(
            start,
            #[inline(always)]
            |state, sample, locator| {
                visit_measured(
                    sample,
                    #[inline(always)]
                    |sampled| add(state, sampled, locator),
                )
            },
        )
    }

    /// Hardware samples come in the order of the file, and those of the timer and ptrace in the order of their times.
    pub fn try_for_each<E: From<PerfDataError>>(
        self,
        mut visit: impl FnMut(&Sampled) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.recording.setting.sampler.is_timed() {
            return self.windows(|Window { timeline, mut own }| own.try_for_each(|at| timeline.visit(at, &mut visit)));
        }
        let (mut buffer, blocks) = (Vec::new(), self.recording.block_count());
        for block in 0..blocks {
            let mut outcome = Ok(());
            self.recording.read_block(block, &mut buffer, &mut |sample| {
                if outcome.is_ok() {
                    outcome = visit_measured(sample, &mut visit);
                }
            })?;
            outcome?;
            self.recording.report_progress(block + 1, blocks);
        }
        Ok(())
    }

    /// The samples of the timer or ptrace, a window of time at once. Other threads decode the blocks ahead.
    pub fn windows<E: From<PerfDataError>>(self, mut visit: impl FnMut(Window) -> Result<(), E>) -> Result<(), E> {
        let blocks = &self.recording.timed_blocks();
        let mut later_blocks_from = vec![u64::MAX; blocks.len()];
        for position in (1..blocks.len()).rev() {
            later_blocks_from[position - 1] = later_blocks_from[position].min(blocks[position].earliest);
        }
        let workers = worker_count(blocks.len());
        thread::scope(|scope| {
            // The workers take the blocks in turns, so reading their channels in turns restores the order.
            let start_worker = |first| {
                let (sender, receiver) = mpsc::sync_channel(1);
                let work = move || {
                    let mut reader = BlockReader::new(self);
                    let mut own = blocks.iter().skip(first).step_by(workers);
                    let _ = own.try_for_each(|block| sender.send(reader.read(block.position)).map_err(drop));
                };
                thread::Builder::new().spawn_scoped(scope, work).ok().map(|_| receiver)
            };
            let receivers: Vec<_> = (0..workers).map(start_worker).collect();
            let (mut windows, mut own_reader) = (Windows::default(), BlockReader::new(self));
            for (number, (block, later_from)) in blocks.iter().zip(later_blocks_from).enumerate() {
                // Where a worker could not be started, this thread does its part.
                let received = receivers[number % workers].as_ref().and_then(|receiver| receiver.recv().ok());
                windows.add(&received.unwrap_or_else(|| own_reader.read(block.position))?, later_from, &mut visit)?;
                self.recording.report_progress(number + 1, blocks.len());
            }
            windows.finish(&mut visit)
        })
    }
}

struct BlockReader<'a> {
    stream: Stream<'a>,
    locator: Locator<'a>,
    recoverer: Recoverer,
    buffer: Vec<u8>,
}

impl<'a> BlockReader<'a> {
    fn new(stream: Stream<'a>) -> Self {
        let Recording { tasks, setting, .. } = stream.recording;
        Self { stream, locator: Locator::new(tasks), recoverer: Recoverer::new(setting.arch), buffer: Vec::new() }
    }

    fn read(&mut self, block: usize) -> Result<Timeline, PerfDataError> {
        let mut timeline = Timeline::default();
        self.stream.recording.read_timed_block(block, &mut self.buffer, |record| match record {
            TimedRecord::Batch(stored) => batch::read_into(&stored, &mut timeline),
            TimedRecord::Switch(switch) => timeline.switches.push(switch),
            TimedRecord::Registers { sample, mask } => {
                let mut code = RecordedCode { stream: self.stream, locator: &mut self.locator, sample };
                let found = self.recoverer.recover(sample, mask, &mut code);
                timeline.push(TimedSample::new(sample, found.decoding, found.callers), found.accesses);
            }
        })?;
        Ok(timeline)
    }
}

/// The code of one sample's process: from its files, or else from the copies that the recorder made.
struct RecordedCode<'a, 'b> {
    stream: Stream<'a>,
    locator: &'b mut Locator<'a>,
    sample: &'b Sample<'b>,
}

impl ProcessCode for RecordedCode<'_, '_> {
    fn position(&mut self, address: u64) -> Option<CodePosition> {
        let (mapping, Sample { pid, time, .. }) = (self.locator.code(self.sample, address)?, *self.sample);
        if mapping.has_file {
            return Some(CodePosition { module: Module::File(mapping.file.0), offset: mapping.file_offset(address) });
        }
        let (version, _) = self.stream.recording.copies.around(pid, address, time)?;
        Some(CodePosition { module: Module::Generated { pid, version }, offset: address })
    }

    fn read(&mut self, address: u64) -> Result<CodeBytes, Decoding> {
        let (process, time) = (self.locator.process(self.sample), self.sample.time);
        let function = self.stream.program.code(Location { process, address, time });
        function
            .map(|code| CodeBytes { start: code.start, bytes: code.bytes.to_vec(), is_whole_function: true })
            .or_else(|why| {
                let lack =
                    if matches!(why, Reason::Unusable(_)) { Decoding::FileMissing } else { Decoding::Undecodable };
                let (_, copy) = self.stream.recording.copies.around(process.pid, address, time).ok_or(lack)?;
                Ok(CodeBytes { start: copy.start, bytes: copy.bytes.clone(), is_whole_function: false })
            })
    }
}
