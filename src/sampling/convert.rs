//! Turns the timer's and ptrace's samples into what the file stores, while the program runs.
//!
//! A raw sample holds the thread's registers and the top of its stack, which are the program's private data. The
//! recorder works out the accesses and the callers from them, and writes those in a batch, beside a plain sample for
//! perf. The raw bytes never reach the file, so they are not in a pipe or in a killed recorder's file either.
//!
//! To read a sample's code, the recorder must know what its process had mapped at that time. Each CPU has its own
//! buffer, so a mapping can arrive after a sample that needs it, though by no more than one pass over the buffers.
//! The records are therefore sorted by time, and those newer than everything in the pass before wait for the next.

use std::io;

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::Request;
use super::capture::Capture;
use super::live_code::LiveCode;
use super::plan::flag;
use crate::access::Switch;
use crate::accesses::batch::BatchWriter;
use crate::accesses::recover::Recoverer;
use crate::accesses::timeline::{SwitchFilter, TimedSample};
use crate::code::Arch;
use crate::perfdata::emit::{self, Emitter};
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::{Layouts, Origin};
use crate::perfdata::sideband::{self as kind, CodeCopy, Comm, MISC_FLAG, Mmap, Task};
use crate::perfdata::walk::{Record, Records};
use crate::perfdata::{Attr, Sampling};

/// The table of copied code stops growing here.
const MAX_COPIES: usize = 1 << 18;

pub struct Converter {
    /// Of the records as the kernel writes them.
    layouts: Layouts,
    register_mask: u64,
    keeps_registers: bool,
    keeps_switches: bool,
    /// The records that wait for the next pass.
    held: Vec<u8>,
    /// The time of the newest record so far.
    newest: u64,
    code: LiveCode,
    recoverer: Recoverer,
    switches: SwitchFilter,
    batches: BatchWriter,
    /// With `--keep-registers`: by process and block, a checksum of the generated code that the file has for it.
    copied: HashMap<(u32, u64), u32>,
}

impl Converter {
    /// `layouts` and `sampling` describe the events as they are opened.
    pub fn new(request: &Request, layouts: Layouts, sampling: Sampling) -> io::Result<Self> {
        Ok(Self {
            layouts,
            register_mask: sampling.user_registers,
            keeps_registers: request.keeps_registers,
            keeps_switches: request.switches || request.keeps_registers,
            held: Vec::new(),
            newest: 0,
            code: LiveCode::default(),
            recoverer: Recoverer::new(Arch::from_name(std::env::consts::ARCH)),
            switches: SwitchFilter::default(),
            batches: BatchWriter::new()?,
            copied: HashMap::default(),
        })
    }

    /// Changes the description of the events to say what the file will hold.
    pub fn describe_output(&self, attrs: &mut [Attr]) {
        for sampling in attrs.iter_mut().filter_map(|attr| attr.sampling.as_mut()).filter(|_| !self.keeps_registers) {
            let raw_parts = u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
            *sampling = Sampling {
                sample_type: sampling.sample_type & !raw_parts,
                flags: sampling.flags & !flag::when(!self.keeps_switches, flag::SWITCHES),
                user_registers: 0,
                user_stack_bytes: 0,
                ..*sampling
            };
        }
    }

    /// Takes the records of one pass over the buffers. `is_complete` says that no earlier record can still come.
    pub fn convert(&mut self, new: &[u8], is_complete: bool, capture: &Capture, out: &mut Emitter) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let with_origin = |record| (self.layouts.origin_of(record).unwrap_or_default(), record);
        let mut records: Vec<(Origin, Record)> = Records(&held).chain(Records(new)).map(with_origin).collect();
        records.sort_by_key(|(origin, _)| origin.time);
        let complete_until = if is_complete { u64::MAX } else { self.newest };
        self.newest = self.newest.max(records.last().map_or(0, |(origin, _)| origin.time));
        for (origin, record) in records {
            match record.kind {
                _ if origin.time > complete_until => emit::copy(&mut self.held, record),
                SAMPLE => self.convert_sample(record, out)?,
                kind::SWITCH | kind::SWITCH_CPU_WIDE => self.convert_switch(record, origin, out)?,
                _ => {
                    self.follow_task(record, origin.time, capture);
                    emit::copy(out.out, record);
                }
            }
        }
        Ok(())
    }

    /// Writes the batch that is being gathered, so that the file has the accesses of all its samples.
    pub fn flush(&mut self, out: &mut Emitter) -> io::Result<()> {
        self.batches.flush(out)
    }

    fn convert_sample(&mut self, record: Record, out: &mut Emitter) -> io::Result<()> {
        let Some(sample) = self.layouts.sample(record.misc, record.body) else { return Ok(()) };
        let mut code = self.code.of(sample.pid, sample.tid);
        let found = self.recoverer.recover(&sample, self.register_mask, &mut code);
        if self.keeps_registers {
            emit::copy(out.out, record);
            // Whoever reads the registers later needs the code too, and it is in no file.
            if let Some(copy) = code.copy.filter(|_| self.copied.len() < MAX_COPIES) {
                let checksum = crc32fast::hash(&copy.bytes);
                if self.copied.insert((sample.pid, CodeCopy::block_of(copy.start)), checksum) != Some(checksum) {
                    Emitter { out: out.out, time: sample.time, ..*out }.code_copy((sample.pid, sample.tid), &copy);
                }
            }
            return Ok(());
        }
        let Some(raw_part) = self.layouts.registers_and_stack(record.body) else { return Ok(()) };
        emit::copy_without(out.out, record, raw_part);
        let mut kept = Vec::new();
        self.switches.note_sample(|switch| kept.push(switch));
        kept.into_iter().try_for_each(|switch| self.batches.add_switch(switch, out))?;
        self.batches.add_sample(&TimedSample::new(&sample, found.decoding, found.callers), found.accesses, out)
    }

    #[inline]
    fn convert_switch(&mut self, record: Record, origin: Origin, out: &mut Emitter) -> io::Result<()> {
        if self.keeps_switches {
            emit::copy(out.out, record);
        }
        let mut kept = None;
        if let Some(switch) = Switch::of(record, origin).filter(|_| !self.keeps_registers) {
            self.switches.note_switch(switch, |switch| kept = Some(switch));
        }
        kept.map_or(Ok(()), |switch| self.batches.add_switch(switch, out))
    }

    fn follow_task(&mut self, Record { kind, misc, body }: Record, time: u64, capture: &Capture) -> Option<()> {
        match kind {
            kind::MMAP2 if misc & MISC_FLAG == 0 => {
                let mmap = Mmap::read(kind, misc, body)?;
                self.code.note_mapping(&mmap, time, capture.of(&mmap.file).cloned());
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
