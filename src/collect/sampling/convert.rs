//! Turns the timer's and ptrace's samples into what the file stores, while the program runs.
//!
//! A raw sample holds the thread's registers and the top of its stack, which are the program's private data. The
//! recorder works out the accesses and the callers from them, and writes those in a batch, beside a plain sample for
//! perf. The raw bytes never reach the file, so they are not in a pipe or in a killed recorder's file either.
//!
//! To read a sample's code, the recorder must know what its process had mapped at that time. Each CPU has its own
//! buffer, so a mapping can arrive after a sample that needs it, though by no more than one pass over the buffers.
//! The records are therefore sorted by time, and those newer than everything in the pass before wait for the next.
//!
//! Each sample then takes its process's mappings with it, so that the samples of a large machine can be shared out
//! among several threads.

use std::sync::Arc;
use std::{io, thread};

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::Request;
use super::capture::Captured;
use super::live_code::{LiveCode, ThreadCode};
use super::plan::flag;
use crate::accesses::batch::BatchWriter;
use crate::accesses::recover::Recoverer;
use crate::accesses::timeline::{SwitchFilter, TimedSample, Timeline};
use crate::disasm::Arch;
use crate::perfdata::emit::{self, Emitter};
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::{Layouts, Origin};
use crate::perfdata::sideband::{self as kind, CodeCopy, Comm, MISC_FLAG, MappedFile, Mmap, Task};
use crate::perfdata::walk::{Record, Records};
use crate::perfdata::{Attr, Sampling};
use crate::recording::{Switch, worker_count};

/// The table of copied code stops growing here.
const MAX_COPIES: usize = 1 << 18;
/// Fewer samples than this are not worth another thread.
const SAMPLES_PER_THREAD: usize = 1024;

/// What one pass over the buffers has found.
pub struct Pass {
    pub records: Vec<u8>,
    /// The binaries of the mappings among the records.
    pub binaries: Vec<(MappedFile, Arc<Captured>)>,
    /// No record that is older than these can still arrive.
    pub is_complete: bool,
    /// The result is about to be written, so it must hold the accesses of all samples so far.
    pub ends_round: bool,
}

pub struct Converter {
    /// Of the records as the kernel writes them.
    layouts: Layouts,
    sampling: Sampling,
    keeps_registers: bool,
    keeps_switches: bool,
    /// The records that wait for the next pass.
    held: Vec<u8>,
    /// The time of the newest record so far.
    newest: u64,
    binaries: HashMap<MappedFile, Arc<Captured>>,
    code: LiveCode,
    /// One for each thread that the work can be shared among.
    recoverers: Vec<Recoverer>,
    switches: SwitchFilter,
    batches: BatchWriter,
    /// With `--keep-registers`: by process and block, a checksum of the generated code that the file has for it.
    copied: HashMap<(u32, u64), u32>,
}

impl Converter {
    /// `attrs` describe the events as they are opened. They are changed to describe what the file will hold.
    pub fn new(request: &Request, attrs: &mut [Attr]) -> io::Result<Self> {
        let recoverer = |_| Recoverer::new(Arch::from_name(std::env::consts::ARCH));
        let converter = Self {
            layouts: Layouts::new(attrs),
            sampling: attrs[0].sampling.unwrap_or_default(),
            keeps_registers: request.keeps_registers,
            keeps_switches: request.switches || request.keeps_registers,
            held: Vec::new(),
            newest: 0,
            binaries: HashMap::default(),
            code: LiveCode::default(),
            recoverers: (0..worker_count(usize::MAX)).map(recoverer).collect(),
            switches: SwitchFilter::default(),
            batches: BatchWriter::new()?,
            copied: HashMap::default(),
        };
        if !request.keeps_registers {
            for sampling in attrs.iter_mut().filter_map(|attr| attr.sampling.as_mut()) {
                sampling.sample_type &= !u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
                sampling.flags &= !flag::when(!request.switches, flag::SWITCHES);
                (sampling.user_registers, sampling.user_stack_bytes) = (0, 0);
            }
        }
        Ok(converter)
    }

    /// Returns the records for the file.
    pub fn convert(&mut self, pass: Pass) -> io::Result<Vec<u8>> {
        self.binaries.extend(pass.binaries);
        let held = std::mem::take(&mut self.held);
        let with_origin = |record| (self.layouts.origin_of(record).unwrap_or_default(), record);
        let mut records: Vec<(Origin, Record)> =
            Records(&held).chain(Records(&pass.records)).map(with_origin).collect();
        records.sort_by_key(|(origin, _)| origin.time);
        let complete_until = if pass.is_complete { u64::MAX } else { self.newest };
        self.newest = self.newest.max(records.last().map_or(0, |(origin, _)| origin.time));

        let (mut converted, mut samples, mut switches) = (Vec::new(), Vec::new(), Vec::new());
        for (origin, record) in records {
            match record.kind {
                _ if origin.time > complete_until => emit::copy(&mut self.held, record),
                SAMPLE => {
                    self.put_sample(record, &mut converted);
                    self.switches.note_sample(|kept| switches.push(kept));
                    samples.push((record, self.code.of(origin.pid, origin.tid)));
                }
                kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                    if self.keeps_switches {
                        emit::copy(&mut converted, record);
                    }
                    if let Some(switch) = Switch::of(record, origin) {
                        self.switches.note_switch(switch, |kept| switches.push(kept));
                    }
                }
                _ => {
                    self.follow_task(record, origin.time);
                    emit::copy(&mut converted, record);
                }
            }
        }

        let (parts, out) =
            (self.recover(&mut samples)?, &mut Emitter { out: &mut converted, sampling: self.sampling, time: 0 });
        if self.keeps_registers {
            samples.into_iter().for_each(|(record, code)| self.put_generated_code(record, code, out));
            return Ok(converted);
        }
        switches.into_iter().try_for_each(|switch| self.batches.add_switch(switch, out))?;
        for part in &parts {
            (0..part.sample_count())
                .try_for_each(|at| self.batches.add_sample(part.sample(at), part.accesses_of(at), out))?;
        }
        if pass.ends_round {
            self.batches.flush(out)?;
        }
        Ok(converted)
    }

    /// Writes the sample that perf reads.
    fn put_sample(&self, record: Record, out: &mut Vec<u8>) {
        if self.keeps_registers {
            emit::copy(out, record);
        } else if let Some(raw_part) = self.layouts.registers_and_stack(record.body) {
            emit::copy_without(out, record, raw_part);
        }
    }

    /// Works out the accesses of the samples, and returns them in the same order, in one part for each thread.
    fn recover(&mut self, samples: &mut [(Record, ThreadCode)]) -> io::Result<Vec<Timeline>> {
        let (layouts, mask) = (&self.layouts, self.sampling.user_registers);
        let recover_part = move |(samples, recoverer): (&mut [(Record, ThreadCode)], &mut Recoverer)| {
            let mut part = Timeline::default();
            for (record, code) in samples {
                let Some(sample) = layouts.sample(record.misc, record.body) else { continue };
                let found = recoverer.recover(&sample, mask, code);
                part.push(TimedSample::new(&sample, found.decoding, found.callers), found.accesses);
            }
            part
        };
        let each = samples.len().div_ceil(self.recoverers.len()).max(SAMPLES_PER_THREAD);
        let mut shares = samples.chunks_mut(each).zip(&mut self.recoverers);
        thread::scope(|scope| {
            let own = shares.next();
            let start = |share| thread::Builder::new().spawn_scoped(scope, move || recover_part(share));
            let others = shares.map(start).collect::<io::Result<Vec<_>>>()?;
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
            Ok(own.map(recover_part).into_iter().chain(joined).collect())
        })
    }

    /// Whoever reads a sample's registers later needs its code too, and generated code is in no file.
    fn put_generated_code(&mut self, record: Record, code: ThreadCode, out: &mut Emitter) {
        let Some(copy) = code.copy.filter(|_| self.copied.len() < MAX_COPIES) else { return };
        let Origin { pid, tid, time, .. } = self.layouts.origin_of(record).unwrap_or_default();
        let checksum = crc32fast::hash(&copy.bytes);
        if self.copied.insert((pid, CodeCopy::block_of(copy.start)), checksum) != Some(checksum) {
            Emitter { out: out.out, time, ..*out }.code_copy((pid, tid), &copy);
        }
    }

    fn follow_task(&mut self, Record { kind, misc, body }: Record, time: u64) -> Option<()> {
        match kind {
            kind::MMAP2 if misc & MISC_FLAG == 0 => {
                let mmap = Mmap::read(kind, misc, body)?;
                self.code.note_mapping(&mmap, time, self.binaries.get(&mmap.file).cloned());
            }
            kind::COMM => match Comm::read(misc, body)? {
                Comm { pid, is_exec: true, .. } => self.code.note_exec(pid),
                Comm { pid, tid, .. } => self.code.note_thread(pid, tid),
            },
            kind::FORK => self.code.note_fork(Task::read(body)?),
            kind::EXIT => self.code.note_exit(Task::read(body)?),
            _ => {}
        }
        Some(())
    }
}
