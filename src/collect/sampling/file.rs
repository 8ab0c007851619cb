//! The file that is being recorded, and the way of a record into it.
//!
//! Records arrive in `pending`, from the kernel's buffers or from the recorder itself. Every few milliseconds they
//! are inspected: counted, and shown to the parts that must act while a process lives. They then move to `ready`, the
//! timer's and ptrace's by way of the [`Converter`]. What is ready is written several times a second.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::backlog::{Backlog, Converted};
use super::capture::{Capture, Captured};
use super::convert::{Converter, Pass};
use super::jvms::Jvms;
use super::measured_jvms::MeasuredPass;
use super::watcher::Watcher;
use super::{Outcome, RecordCounts, Request, SamplingError};
use crate::collect::workload::Target;
use crate::draft::RecordingDraft;
use crate::perfdata::emit::{self, Compressor, Emitter, Trace};
use crate::perfdata::features::Features;
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::Layouts;
use crate::perfdata::sideband::{self, Aux, BuildId, Comm, MISC_FLAG, MappedFile, Mmap, Task};
use crate::perfdata::supplement::Fact;
use crate::perfdata::walk::{Record, Records};
use crate::perfdata::{Destination, Preamble, Sampler, Sampling, Writer};
use crate::sorting::SortedMap;
use crate::sys::monotonic_time;

/// The most that a killed recorder loses.
pub const WRITE_EVERY: Duration = Duration::from_millis(200);
/// So much is gathered from the CPUs for one write.
const WRITE_BYTES: usize = 1 << 20;
const MAX_BINARIES: usize = 1 << 16;

/// What ends with a pass over the buffers. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Pass,
    /// The records so far are written, with a mark that tells readers that they can sort what came before.
    Round,
    /// No record that is older than the pending ones can still arrive.
    CompleteRound,
    Recording,
}

pub struct SampleFile {
    writer: Writer,
    draft: RecordingDraft,
    destination: Destination,
    /// Of the first event, which made-up records are taken to come from.
    sampling: Sampling,
    /// Of the records as they arrive.
    layouts: Layouts,
    /// Whole records that have arrived, and how many of their bytes have been inspected.
    pub pending: Vec<u8>,
    inspected: usize,
    /// Records in the form that the file stores.
    ready: Vec<u8>,
    /// The time of a recent record, which no record about a task is later than.
    now: u64,
    compressor: Option<Compressor>,
    scratch: Vec<u8>,
    round_has_records: bool,
    trace_offsets: Vec<u64>,
    /// `None` if they are not wanted. A path has no ID if its file has none, or changed during the run.
    build_ids: Option<SortedMap<PathBuf, Option<Vec<u8>>>>,
    capture: Capture,
    /// Only for samples that hold registers.
    backlog: Option<Backlog>,
    /// Only for other samples. The converter has its own.
    jvms: Jvms,
    /// The binaries of the pending mappings.
    mapped: Vec<(MappedFile, Arc<Captured>)>,
    /// Events that count whole CPUs miss no process, and need none.
    watcher: Option<Watcher>,
    pub counts: RecordCounts,
    /// Whether a program or a thread has started since this was last cleared.
    pub saw_new_task: bool,
}

impl SampleFile {
    pub fn create(request: &Request, mut preamble: Preamble) -> Result<Self, SamplingError> {
        let (destination, sampling) = (request.destination.clone(), preamble.attrs[0].sampling.unwrap_or_default());
        let failed = |cause| SamplingError::Write { destination: destination.clone(), cause, has_records: false };
        let compressor = request.compression.map(Compressor::new).transpose().map_err(failed)?;
        let layouts = Layouts::new(&preamble.attrs);
        let converter = (sampling.user_registers != 0).then(|| Converter::new(request, &mut preamble.attrs));
        let backlog = converter.map(|converter| Backlog::start(converter?)).transpose().map_err(failed)?;
        let draft = RecordingDraft::new(&destination).map_err(failed)?;
        let writer = draft.medium().and_then(|medium| Writer::for_samples(medium, preamble)).map_err(failed)?;
        Ok(Self {
            writer,
            draft,
            destination,
            sampling,
            layouts,
            pending: Vec::new(),
            inspected: 0,
            ready: Vec::new(),
            now: 0,
            compressor,
            scratch: Vec::new(),
            round_has_records: false,
            trace_offsets: Vec::new(),
            build_ids: request.build_ids.then(SortedMap::new),
            capture: Capture::new(request.build_ids),
            backlog,
            jvms: Jvms::new(sampling),
            mapped: Vec::new(),
            watcher: (!matches!(request.target, Target::Cpus(_))).then(Watcher::default),
            counts: RecordCounts::default(),
            saw_new_task: false,
        })
    }

    pub fn is_pipe(&self) -> bool {
        self.writer.is_pipe()
    }

    /// How often a JVM needs the buffers to be emptied, while there is one.
    pub fn pace(&self) -> Option<Duration> {
        self.backlog.as_ref().map_or_else(|| self.jvms.pace(), Backlog::pace)
    }

    /// Adds to the pending records.
    pub fn emitter(&mut self, time: u64) -> Emitter<'_> {
        Emitter { out: &mut self.pending, sampling: self.sampling, time }
    }

    pub fn is_published(&self) -> bool {
        self.draft.is_published()
    }

    fn has_records(&self) -> bool {
        self.is_published() && self.counts.file_bytes > 0
    }

    fn failure(&self, cause: io::Error) -> SamplingError {
        SamplingError::Write { destination: self.destination.clone(), cause, has_records: self.has_records() }
    }

    /// Gives the file its name. Call it once the workload has started: until then a failure costs no earlier file.
    pub fn publish(&mut self) -> Result<(), SamplingError> {
        let published = self.draft.publish(&mut self.writer);
        published.map_err(|cause| SamplingError::Write {
            destination: self.destination.clone(),
            cause,
            has_records: false,
        })
    }

    /// For perf's own records, which are never compressed.
    pub fn write_plain(&mut self, records: &[u8]) -> Result<(), SamplingError> {
        self.writer.write(records).map_err(|cause| self.failure(cause))?;
        self.counts.file_bytes = self.writer.offset();
        Ok(())
    }

    pub fn write_trace(&mut self, trace: &Trace) -> Result<(), SamplingError> {
        let (offset, mut bytes) = (self.writer.offset(), std::mem::take(&mut self.scratch));
        bytes.clear();
        trace.write(&mut bytes);
        self.write_plain(&bytes)?;
        self.trace_offsets.push(offset);
        self.counts.trace_bytes += trace.bytes.len() as u64;
        (self.scratch, self.round_has_records) = (bytes, true);
        Ok(())
    }

    /// See [`Watcher::assume_hidden`].
    pub fn assume_hidden(&mut self, pid: u32) {
        self.watcher.iter_mut().for_each(|watcher| watcher.assume_hidden(pid));
    }

    /// Whether the recording should go on, although the command has ended, to see what it has left running.
    pub fn awaits_leftovers(&mut self) -> bool {
        self.inspect();
        self.watcher.as_mut().is_some_and(Watcher::awaits_leftovers)
    }

    /// May be called in the middle of a pass over the buffers.
    pub fn write_if_large(&mut self) -> Result<(), SamplingError> {
        if self.backlog.is_none() && self.pending.len() >= WRITE_BYTES { self.pass_on(Stage::Pass) } else { Ok(()) }
    }

    /// Call it when every CPU's buffer has been emptied once more.
    pub fn end(&mut self, stage: Stage) -> Result<(), SamplingError> {
        self.inspect();
        let out = &mut Emitter { out: &mut self.pending, sampling: self.sampling, time: 0 };
        self.capture.declare_builds(stage == Stage::Recording, out);
        if let Some(watcher) = &mut self.watcher {
            if stage == Stage::Recording { watcher.finish(self.now, out) } else { watcher.look(self.now, out) }
        }
        self.pass_on(stage)?;
        if stage == Stage::Recording && self.is_pipe() {
            Fact::End.write(&mut Emitter { out: &mut self.ready, sampling: self.sampling, time: 0 });
            self.write_ready(true)?;
        }
        Ok(())
    }

    fn pass_on(&mut self, stage: Stage) -> Result<(), SamplingError> {
        self.inspect();
        self.inspected = 0;
        let (binaries, ends_round) = (std::mem::take(&mut self.mapped), stage != Stage::Pass);
        let Some(backlog) = &mut self.backlog else {
            let (records, layouts, sampling) = (&self.pending, &self.layouts, self.sampling);
            MeasuredPass { records, binaries: &binaries, layouts, sampling, ends_round }
                .read(&mut self.jvms, &mut self.ready);
            self.ready.append(&mut self.pending);
            return self.write_if_due(ends_round);
        };
        let room = Vec::with_capacity(self.pending.len().min(WRITE_BYTES));
        let (records, is_complete) = (std::mem::replace(&mut self.pending, room), stage >= Stage::CompleteRound);
        backlog.push(Pass { records, binaries, is_complete, ends_round, ended_at: monotonic_time() });
        self.take_converted(stage == Stage::Recording)
    }

    /// Takes what the converter has finished. With `waits`, that is everything.
    pub fn take_converted(&mut self, waits: bool) -> Result<(), SamplingError> {
        loop {
            let next = self.backlog.as_mut().map_or(Ok(None), |backlog| backlog.next(waits));
            let Some(Converted { records, ends_round, .. }) = next.map_err(|cause| self.failure(cause))? else {
                return Ok(());
            };
            self.ready.extend(records);
            self.write_if_due(ends_round)?;
        }
    }

    fn write_if_due(&mut self, ends_round: bool) -> Result<(), SamplingError> {
        let has_records = self.round_has_records || !self.ready.is_empty();
        if ends_round && has_records || self.ready.len() >= WRITE_BYTES { self.write_ready(ends_round) } else { Ok(()) }
    }

    fn write_ready(&mut self, ends_round: bool) -> Result<(), SamplingError> {
        let mut records = std::mem::take(&mut self.ready);
        if let Some(compressor) = &mut self.compressor {
            self.scratch.clear();
            compressor.compress(&records, &mut self.scratch).map_err(|cause| self.failure(cause))?;
            std::mem::swap(&mut records, &mut self.scratch);
        }
        if ends_round {
            emit::mark(&mut records, sideband::FINISHED_ROUND);
        }
        self.write_plain(&records)?;
        records.clear();
        (self.ready, self.round_has_records) = (records, !ends_round);
        Ok(())
    }

    /// Acts on the records that have arrived since the last call. The sooner it is called, the likelier a
    /// short-lived binary is still there to be opened.
    pub fn inspect(&mut self) {
        let (records, mut last) = (std::mem::take(&mut self.pending), None);
        for record in Records(&records[self.inspected..]) {
            match record.kind {
                SAMPLE => self.counts.samples += 1,
                sideband::SWITCH => {}
                _ => _ = self.inspect_other(record),
            }
            last = Some(record);
        }
        self.now = self.now.max(last.and_then(|record| self.layouts.origin_of(record)).map_or(0, |origin| origin.time));
        (self.inspected, self.pending) = (records.len(), records);
    }

    fn inspect_other(&mut self, Record { kind, misc, body }: Record) -> Option<()> {
        let time = self.layouts.origin(body).map_or(0, |origin| origin.time);
        self.now = self.now.max(time);
        match kind {
            sideband::LOST => self.counts.lost += sideband::lost_count(kind, body)?,
            sideband::LOST_SAMPLES => self.counts.dropped += sideband::lost_count(kind, body)?,
            sideband::THROTTLE => self.counts.throttles += 1,
            sideband::AUX => {
                let Aux { has_gap, has_collision } = Aux::read(body)?;
                self.counts.trace_gaps += u64::from(has_gap);
                self.counts.collisions += u64::from(has_collision);
            }
            sideband::COMM if misc & MISC_FLAG != 0 => {
                self.saw_new_task = true;
                self.watcher.as_mut()?.note_exec(Comm::read(misc, body)?.pid, time);
            }
            sideband::FORK => {
                self.saw_new_task = true;
                self.watcher.as_mut()?.note_fork(Task::read(body)?);
            }
            sideband::EXIT => self.watcher.as_mut()?.note_exit(Task::read(body)?, time),
            sideband::MMAP2 => self.note_mapping(Mmap::read(kind, misc, body)?, time),
            _ => {}
        }
        Some(())
    }

    fn note_mapping(&mut self, mmap: Mmap, time: u64) {
        self.capture.note_mapping(&mmap, time);
        let Mmap { pid, is_executable, file, .. } = mmap;
        let captured = self.capture.of(&file).filter(|_| is_executable);
        self.mapped.extend(captured.map(|captured| (file.clone(), captured.clone())));
        let Some(known) = self.build_ids.as_mut().filter(|known| is_executable && known.len() < MAX_BINARIES) else {
            return;
        };
        // Before Linux 5.12, no record has an ID.
        let id = file.build_id.clone().or_else(|| captured?.build_id.clone());
        let path = if pid == emit::NO_PROCESS { super::snapshot::kernel_binary_name(file.path) } else { file.path };
        let listed = known.entry(path).or_insert_with(|| id.clone());
        listed.take_if(|listed| Some(&*listed) != id.as_ref());
    }

    /// `ran` says how the run went. After a failure, the file keeps its records but stays marked as unfinished, so that
    /// no gate takes it for the whole run.
    pub fn finish(mut self, ran: Result<(), SamplingError>, sampler: Sampler) -> Result<Outcome, SamplingError> {
        let named = if self.is_published() { self.publish() } else { Ok(()) };
        ran?;
        let (mut last, has_records) = (Features::default(), self.has_records());
        let ids: Vec<BuildId> =
            self.build_ids.into_iter().flatten().filter_map(|(path, id)| Some(BuildId { path, id: id? })).collect();
        if !ids.is_empty() {
            last.set_build_ids(&ids);
        }
        if sampler == Sampler::Spe {
            last.set_trace_index(&self.trace_offsets);
        }
        let failed = |cause| SamplingError::Write { destination: self.destination, cause, has_records };
        let finished = self.writer.finish_with(last).map_err(failed);
        Ok(Outcome { status: 0, sampler, counts: self.counts, file: named.and(finished)?, capture: self.capture })
    }
}
