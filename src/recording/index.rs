//! The first pass over a recording, which finds where its samples are and collects everything that is not a sample.
//!
//! The file is walked in blocks. For a block with samples, only its position is kept, so that later passes can read
//! blocks independently and in parallel. Other records, such as mappings and thread names, are few, and are kept in
//! memory.
//!
//! Compressed records cannot be read independently, because together they form one zstd stream. They are inflated into
//! a temporary file, which is then indexed in the same way.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;

use perf_event_open_sys::bindings::{
    PERF_SAMPLE_DATA_SRC, PERF_SAMPLE_REGS_USER, PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE,
};

use super::DataSource;
use super::copies::CodeCopies;
use super::spe::SpeInfo;
use super::tasks::Change;
use crate::perfdata::features::Features;
use crate::perfdata::jvm::JvmRecord;
use crate::perfdata::records::{self, SAMPLE, Update};
use crate::perfdata::sample::{Layouts, Mode, Origin};
use crate::perfdata::sideband::{self as kind, BuildId, Comm, MISC_FLAG, Mmap, Task, TimeConversion, TraceOwner};
use crate::perfdata::supplement::{Fact, Supplement};
use crate::perfdata::walk::{Record, Visitor};
use crate::perfdata::{Attr, PerfDataError};
use crate::sorting::SortedMap;

/// Compressed records may grow to this many times their size, or to [`ALWAYS_INFLATED_BYTES`].
const MAX_INFLATION: u64 = 200;
const ALWAYS_INFLATED_BYTES: u64 = 256 << 20;

/// A span of the recording that can be read by itself.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub span: Range<u64>,
    pub contents: Contents,
    /// The time of the earliest timer sample or context switch in it, if it has any.
    pub earliest_timed: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Contents {
    Records,
    InflatedRecords,
    Trace(TraceOwner),
}

/// A thread starts or stops running on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub cpu: u32,
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub is_out: bool,
}

impl Switch {
    /// Reads a SWITCH, SWITCH_CPU_WIDE or ITRACE_START record. Returns `None` if the record names no CPU.
    #[inline(always)]
    pub fn of(record: Record, Origin { pid, tid, time, cpu }: Origin) -> Option<Self> {
        let is_out = record.kind != kind::ITRACE_START && record.misc & MISC_FLAG != 0;
        Some(Self { cpu: cpu?, time, pid, tid, is_out })
    }
}

/// What is missing from a recording, or could not be read.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    /// The lost samples according to LOST records, and according to LOST_SAMPLES records. A recorder may report the
    /// same losses in both ways, so the two must not be added.
    pub samples: [u64; 2],
    pub trace_gaps: u64,
    pub throttles: u64,
    /// Counts the records of each unknown kind.
    pub unknown: SortedMap<u32, u64>,
    pub malformed: u64,
    pub compression_is_damaged: bool,
    /// Whether one of percache's own records could not be read. It may have held hundreds of samples.
    pub supplement_is_damaged: bool,
}

impl Losses {
    pub fn lost_samples(&self) -> u64 {
        self.samples[0].max(self.samples[1])
    }
}

/// All compressed records form one zstd stream, which the writer need not have finished.
struct Inflater {
    decoder: zstd::stream::write::Decoder<'static, BufWriter<File>>,
    compressed_bytes: u64,
}

#[derive(Default)]
pub(super) struct RecordIndex<'a> {
    pub attrs: Vec<Attr>,
    pub features: Features,
    pub layouts: Layouts,
    pub blocks: Vec<Block>,
    pub changes: Vec<(u64, Change)>,
    pub switches: Vec<Switch>,
    pub build_ids: Vec<BuildId>,
    pub copies: CodeCopies,
    pub facts: Vec<Fact>,
    pub jvm_records: Vec<JvmRecord>,
    /// Whether the samples of some event hold the thread's registers.
    pub has_registers: bool,
    /// Whether the recorder has stored batches of recovered accesses in place of registers.
    pub has_batches: bool,
    /// The names that EVENT_UPDATE records give to events, by event ID.
    pub renamed: Vec<(u64, String)>,
    pub spe: Option<SpeInfo>,
    pub has_other_trace: bool,
    pub clock: Option<TimeConversion>,
    pub losses: Losses,
    pub has_memory_samples: bool,
    /// Counts the samples of each event. Counting stops at the first memory sample.
    pub other_samples: SortedMap<u32, u64>,
    on_progress: Option<&'a dyn Fn(u64)>,
    inflater: Option<Inflater>,
    in_inflated: bool,
    block_has_samples: bool,
    block_earliest_timed: Option<u64>,
}

/// Whether an event takes registers on a timer, from which addresses can be worked out.
pub(super) fn is_timer(attr: &Attr) -> bool {
    attr.encoding.type_id == PERF_TYPE_SOFTWARE
        && attr.encoding.config[0] <= crate::event::generic::TASK_CLOCK
        && attr.sampling.is_some_and(|sampling| sampling.has(PERF_SAMPLE_REGS_USER))
}

impl<'a> RecordIndex<'a> {
    pub fn new(attrs: Vec<Attr>, features: Features, on_progress: &'a dyn Fn(u64)) -> Self {
        let layouts = Layouts::new(&attrs);
        let build_ids = features.build_ids();
        let has_registers = attrs.iter().any(is_timer);
        Self { layouts, build_ids, has_registers, attrs, features, on_progress: Some(on_progress), ..Self::default() }
    }

    /// Returns the temporary file of inflated records, if there were any. Records that are visited after this call are
    /// taken to lie in that file.
    pub fn take_inflated(&mut self) -> Result<Option<File>, PerfDataError> {
        self.in_inflated = true;
        let Some(Inflater { mut decoder, .. }) = self.inflater.take() else { return Ok(None) };
        self.losses.compression_is_damaged |= decoder.flush().is_err();
        Ok(Some(decoder.into_inner().into_inner().map_err(|error| error.into_error())?))
    }

    fn inflate(&mut self, bytes: &[u8]) -> Result<(), PerfDataError> {
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            none => {
                let decoder = zstd::stream::write::Decoder::new(BufWriter::new(tempfile::tempfile()?))?;
                none.insert(Inflater { decoder, compressed_bytes: 0 })
            }
        };
        inflater.compressed_bytes += bytes.len() as u64;
        let limit = ALWAYS_INFLATED_BYTES.max(inflater.compressed_bytes * MAX_INFLATION);
        // Inflate in small steps, so that the limit is never passed by much.
        for piece in bytes.chunks(4 << 10) {
            match inflater.decoder.write_all(piece) {
                Err(error) if error.raw_os_error().is_some() => return Err(PerfDataError::NoRoom(error)),
                Err(_) => self.losses.compression_is_damaged = true,
                Ok(()) if inflater.decoder.get_ref().get_ref().metadata()?.len() > limit => {
                    return Err(PerfDataError::damaged(format!("it inflates to over {MAX_INFLATION} times its size")));
                }
                Ok(()) => continue,
            }
            break;
        }
        Ok(())
    }

    /// Finds out whether a sample is a memory sample. It is called only until the first of those is found.
    #[cold]
    fn classify_sample(&mut self, record: Record) {
        let Some(sample) = self.layouts.sample(record.misc, record.body) else { return };
        let source = DataSource(sample.source);
        // Tracepoints and breakpoints have an address too, but no data source field.
        let has_source =
            self.attrs[sample.event as usize].sampling.is_some_and(|sampling| sampling.has(PERF_SAMPLE_DATA_SRC));
        // `--call-graph dwarf` asks `cycles` for addresses too, and gets whatever PEBS last held.
        let has_address =
            sample.address != 0 && self.attrs[sample.event as usize].encoding.type_id != PERF_TYPE_HARDWARE;
        self.has_memory_samples = has_source && (has_address || source.is_load() || source.is_store());
        *self.other_samples.entry(sample.event).or_default() += 1;
    }

    fn note_timed(&mut self, time: u64) {
        self.block_earliest_timed = Some(self.block_earliest_timed.map_or(time, |earliest| earliest.min(time)));
    }

    /// Collects a record that is not a sample. Returns `None` if the record is malformed.
    fn note(&mut self, record: Record, trailing: Range<u64>) -> Option<()> {
        let Record { kind, misc, body } = record;
        let origin = || self.layouts.origin(body).unwrap_or_default();
        match kind {
            kind::MMAP | kind::MMAP2 => {
                let mmap = Box::new(Mmap::read(kind, misc, body)?);
                match Mode::of(misc) {
                    Mode::Kernel => self.changes.push((0, Change::MapKernel(mmap))),
                    Mode::GuestKernel | Mode::GuestUser => {}
                    _ => self.changes.push((origin().time, Change::Map(mmap))),
                }
            }
            kind::COMM => self.changes.push((origin().time, Change::Name(Comm::read(misc, body)?))),
            kind::FORK => {
                let fork = Change::Fork { task: Task::read(body)?, copies_mappings: misc & MISC_FLAG == 0 };
                self.changes.push((origin().time, fork));
            }
            kind::EXIT => self.changes.push((origin().time, Change::Exit(Task::read(body)?))),
            // An SPE trace needs all switches at once, to tell which thread each sample belongs to. The timer's
            // switches are read later, together with its samples.
            kind::SWITCH | kind::SWITCH_CPU_WIDE | kind::ITRACE_START if self.spe.is_some() => {
                self.switches.extend(Switch::of(record, origin()));
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE if self.has_registers => self.note_timed(origin().time),
            kind::LOST | kind::LOST_SAMPLES => {
                let total = &mut self.losses.samples[usize::from(kind == kind::LOST_SAMPLES)];
                *total = total.saturating_add(kind::lost_count(kind, body)?);
            }
            kind::AUX => self.losses.trace_gaps += u64::from(kind::Aux::read(body)?.has_gap),
            kind::TEXT_POKE if Mode::of(misc) == Mode::User && JvmRecord::is_in(body) => {
                self.jvm_records.push(JvmRecord::read(body)?);
            }
            kind::TEXT_POKE if Mode::of(misc) == Mode::User => match Supplement::read(body) {
                None => self.losses.supplement_is_damaged = true,
                Some(Supplement::Code(copy)) => {
                    let Origin { pid, time, .. } = origin();
                    self.copies.add(pid, time, copy);
                }
                Some(Supplement::Fact(fact)) => self.facts.push(fact),
                Some(Supplement::Batch(batch)) => {
                    self.has_batches = true;
                    self.note_timed(batch.earliest);
                }
            },
            kind::THROTTLE => self.losses.throttles += 1,
            kind::BUILD_ID => self.build_ids.push(BuildId::read(misc, body)?),
            kind::TIME_CONV => self.clock = Some(TimeConversion::read(body)?),
            kind::AUXTRACE_INFO => {
                self.spe = SpeInfo::read(body);
                self.has_other_trace = self.spe.is_none();
            }
            records::AUXTRACE if self.spe.is_some() && !self.in_inflated && !trailing.is_empty() => {
                let contents = Contents::Trace(TraceOwner::read(body)?);
                self.blocks.push(Block { span: trailing, contents, earliest_timed: None });
                self.has_memory_samples = true;
            }
            records::ATTR if self.attrs.len() < MAX_LATE_EVENTS => {
                self.attrs.push(record.attr()?);
                self.layouts = Layouts::new(&self.attrs);
                self.has_registers = self.attrs.iter().any(is_timer);
            }
            records::FEATURE => self.features.add_record(body),
            records::EVENT_UPDATE => {
                if let Some((id, Update::Name(name))) = Update::read(body) {
                    self.renamed.push((id, name));
                }
            }
            _ if kind::is_known(kind) => {}
            _ if self.losses.unknown.len() < MAX_UNKNOWN_KINDS || self.losses.unknown.contains_key(&kind) => {
                *self.losses.unknown.entry(kind).or_default() += 1;
            }
            _ => return None,
        }
        Some(())
    }
}

/// Limits the events that a pipe may announce after other records, since each one rebuilds the table of IDs.
const MAX_LATE_EVENTS: usize = 256;
/// Limits the unknown kinds of record that are counted separately. Records of further kinds count as malformed.
const MAX_UNKNOWN_KINDS: usize = 8;

impl Visitor for RecordIndex<'_> {
    #[inline(always)]
    fn record(&mut self, record: Record, trailing: Range<u64>) -> Result<(), PerfDataError> {
        match record.kind {
            SAMPLE => {
                self.block_has_samples = true;
                if !self.has_memory_samples {
                    self.classify_sample(record);
                }
                if self.has_registers {
                    self.note_timed(self.layouts.origin_of(record).map_or(u64::MAX, |origin| origin.time));
                }
            }
            kind::COMPRESSED | kind::COMPRESSED2 if !self.in_inflated => {
                match kind::compressed_bytes(record.kind, record.body) {
                    _ if self.losses.compression_is_damaged => {}
                    Some(bytes) => self.inflate(bytes)?,
                    None => self.losses.compression_is_damaged = true,
                }
            }
            _ => self.losses.malformed += u64::from(self.note(record, trailing).is_none()),
        }
        Ok(())
    }

    fn skips_samples(&self) -> bool {
        self.has_memory_samples && !self.has_registers
    }

    fn block(&mut self, span: Range<u64>) {
        if let Some(report) = self.on_progress.filter(|_| !self.in_inflated) {
            report(span.end);
        }
        let earliest_timed = self.block_earliest_timed.take();
        if std::mem::take(&mut self.block_has_samples) || earliest_timed.is_some() {
            let contents = if self.in_inflated { Contents::InflatedRecords } else { Contents::Records };
            self.blocks.push(Block { span, contents, earliest_timed });
        }
    }
}
