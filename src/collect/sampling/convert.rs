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
//!
//! The work has two stages, which `backlog` runs side by side. The [`Converter`] does what must be done while a process
//! lives: it decodes generated code and reads JVMs. The [`Finisher`] decodes the code that is in files, which can take
//! long in a large binary and can be done at any time.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::Request;
use super::capture::Captured;
use super::jvms::Jvms;
use super::live_code::{LiveCode, ThreadCode};
use super::recovery::Recoverers;
use crate::accesses::batch::BatchWriter;
use crate::accesses::timeline::{SwitchFilter, TimedSample, Timeline};
use crate::accesses::{Callers, Decoding};
use crate::perfdata::emit::{self, Emitter};
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::{Layouts, Origin};
use crate::perfdata::sideband::{self as kind, CodeCopy, Comm, MISC_FLAG, MappedFile, Mmap, Task};
use crate::perfdata::walk::{Record, Records};
use crate::perfdata::{Attr, Sampling, flag};
use crate::recording::Switch;
use crate::sorting::{OrderBy, SortedMap};

/// The table of copied code stops growing here.
const MAX_COPIES: usize = 1 << 18;

/// What one pass over the buffers has found.
pub struct Pass {
    pub records: Vec<u8>,
    /// The binaries of the mappings among the records.
    pub binaries: Vec<(MappedFile, Arc<Captured>)>,
    /// No record that is older than these can still arrive.
    pub is_complete: bool,
    /// The result is about to be written, so it must hold the accesses of all samples so far.
    pub ends_round: bool,
    /// When the last buffer had been emptied, on the monotonic clock.
    pub ended_at: u64,
}

/// A pass between the two stages.
#[derive(Default)]
pub struct Prepared {
    /// For the file.
    records: Vec<u8>,
    switches: Vec<Switch>,
    recovered: Vec<Timeline>,
    /// The raw samples that are yet to be decoded, and the code of each one's process.
    raw: Vec<u8>,
    raw_code: Vec<ThreadCode>,
    ends_round: bool,
}

pub struct Finisher {
    sampling: Sampling,
    recoverers: Recoverers,
    batches: BatchWriter,
}

pub struct Converter {
    /// Of the records as the kernel writes them.
    layouts: Layouts,
    sampling: Sampling,
    keeps_registers: bool,
    keeps_switches: bool,
    /// A JVM's compilers share no line with its program, and their code takes longer to decode than all the rest.
    skips_compilers: bool,
    /// The records that wait for the next pass.
    held: Vec<u8>,
    /// The time of the newest record so far.
    newest: u64,
    binaries: HashMap<MappedFile, Arc<Captured>>,
    code: LiveCode,
    jvms: Jvms,
    recoverers: Recoverers,
    switches: SwitchFilter,
    /// With `--keep-registers`: by process and block, a checksum of the generated code that the file has for it.
    copied: HashMap<(u32, u64), u32>,
}

impl Converter {
    /// `attrs` describe the events as they are opened. They are changed to describe what the file will hold.
    pub fn new(request: &Request, attrs: &mut [Attr]) -> io::Result<(Self, Finisher)> {
        let sampling = attrs[0].sampling.unwrap_or_default();
        let finisher = Finisher { sampling, recoverers: Recoverers::new(request, attrs), batches: BatchWriter::new()? };
        let converter = Self {
            layouts: Layouts::new(attrs),
            sampling,
            keeps_registers: request.keeps_registers,
            keeps_switches: request.switches || request.keeps_registers,
            skips_compilers: request.for_sharing && !request.keeps_registers,
            held: Vec::new(),
            newest: 0,
            binaries: HashMap::default(),
            code: LiveCode::default(),
            jvms: Jvms::new(sampling),
            recoverers: Recoverers::new(request, attrs),
            switches: SwitchFilter::default(),
            copied: HashMap::default(),
        };
        if !request.keeps_registers {
            for sampling in attrs.iter_mut().filter_map(|attr| attr.sampling.as_mut()) {
                sampling.sample_type &= !u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
                sampling.flags &= !flag::when(!request.switches, flag::SWITCHES);
                (sampling.user_registers, sampling.user_stack_bytes) = (0, 0);
            }
        }
        Ok((converter, finisher))
    }

    /// See [`Jvms::pace`].
    pub fn pace(&self) -> Option<Duration> {
        self.jvms.pace()
    }

    /// See [`Jvms::quiet_until`].
    pub fn quiet_until(&self) -> Option<Instant> {
        self.jvms.quiet_until()
    }

    pub fn prepare(&mut self, pass: Pass) -> io::Result<Prepared> {
        self.binaries.extend(pass.binaries);
        let held = std::mem::take(&mut self.held);
        let with_origin = |record| (self.layouts.origin_of(record).unwrap_or_default(), record);
        let mut records: Vec<(Origin, Record)> =
            Records(&held).chain(Records(&pass.records)).map(with_origin).collect();
        records.order_by_number(|(origin, _)| origin.time);
        let complete_until = if pass.is_complete { u64::MAX } else { self.newest };
        self.newest = self.newest.max(records.last().map_or(0, |(origin, _)| origin.time));

        let (mut converted, mut samples, mut switches) = (Vec::new(), Vec::new(), Vec::new());
        let (mut raw, mut raw_code, mut skipped) = (Vec::new(), Vec::new(), Timeline::default());
        for (origin, record) in records {
            match record.kind {
                _ if origin.time > complete_until => emit::copy(&mut self.held, record),
                SAMPLE => {
                    self.put_sample(record, &mut converted);
                    self.switches.note_sample(|kept| switches.push(kept));
                    let code = self.code.of(origin.pid, origin.tid);
                    let sample = self.layouts.sample(record.misc, record.body);
                    let is_skipped = self.skips_compilers && self.jvms.is_compiler(origin.pid, origin.tid);
                    if let Some(sample) = sample.as_ref().filter(|_| is_skipped) {
                        skipped.push(TimedSample::new(sample, Decoding::Decoded, Callers::default()), &[]);
                    } else if sample.is_some_and(|it| code.needs_process(it.ip)) {
                        samples.push((record, code));
                    } else if !self.keeps_registers {
                        emit::copy(&mut raw, record);
                        raw_code.push(code);
                    }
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

        self.jvms.begin_pass(pass.ended_at);
        // Samples that keep their registers are decoded again when they are read, from the copies that this makes.
        if !self.keeps_registers && !self.jvms.is_empty() {
            samples.iter_mut().for_each(|(_, code)| code.jvm = self.jvms.follower(code.pid).cloned());
        }
        let (mut parts, out) = (
            self.recoverers.recover(&mut samples)?,
            &mut Emitter { out: &mut converted, sampling: self.sampling, time: 0 },
        );
        if !self.jvms.is_empty() {
            self.read_jvms(&samples, &mut parts, pass.ends_round, out);
        }
        if self.keeps_registers {
            samples.into_iter().for_each(|(record, code)| self.put_generated_code(record, code, out));
            return Ok(Prepared { records: converted, ..Prepared::default() });
        }
        parts.push(skipped);
        Ok(Prepared { records: converted, switches, recovered: parts, raw, raw_code, ends_round: pass.ends_round })
    }

    /// Writes the sample that perf reads.
    fn put_sample(&self, record: Record, out: &mut Vec<u8>) {
        if self.keeps_registers {
            emit::copy(out, record);
        } else if let Some(raw_part) = self.layouts.registers_and_stack(record.body) {
            emit::copy_without(out, record, raw_part);
        }
    }

    /// Writes what the JVMs say about their samples, and gives those samples the callers that the JVMs know of.
    fn read_jvms(&mut self, raw: &[(Record, ThreadCode)], parts: &mut [Timeline], ends_round: bool, out: &mut Emitter) {
        let places = || (0..parts.len()).flat_map(|part| (0..parts[part].sample_count()).map(move |at| (part, at)));
        let samples = raw.iter().filter_map(|(record, _)| self.layouts.sample(record.misc, record.body));
        let (mut by_pid, mut owners) = (SortedMap::<u32, Vec<_>>::new(), Vec::new());
        for (sample, (part, at)) in samples.zip(places()).filter(|(it, _)| self.jvms.follower(it.pid).is_some()) {
            let (accesses, callers) = (parts[part].accesses_of(at), &parts[part].sample(at).callers);
            let own = by_pid.entry(sample.pid).or_default();
            owners.push((part, at, sample.pid, own.len()));
            own.push(self.jvms.sample(&sample, accesses, callers, self.newest));
        }
        self.jvms.end_pass(&mut by_pid, ends_round, out);
        for (part, at, pid, position) in owners {
            let callers = &by_pid[&pid][position].callers;
            parts[part].set_callers(at, std::array::from_fn(|depth| callers.get(depth).copied().unwrap_or(0)));
        }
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
                self.jvms.note_mapping(&mmap, time, self.binaries.get(&mmap.file));
                self.code.note_mapping(&mmap, time, self.binaries.get(&mmap.file).cloned());
            }
            kind::COMM => match Comm::read(misc, body)? {
                Comm { pid, is_exec: true, .. } => {
                    self.jvms.note_end(pid, time);
                    self.code.note_exec(pid);
                }
                Comm { pid, tid, name, .. } => {
                    self.jvms.note_thread(pid, tid, &name);
                    self.code.note_thread(pid, tid);
                }
            },
            kind::FORK => self.code.note_fork(Task::read(body)?),
            kind::EXIT => {
                let task = Task::read(body)?;
                self.code.note_exit(task);
                self.jvms.note_thread_end(task.pid, task.tid);
                if !self.code.is_alive(task.pid) {
                    self.jvms.note_end(task.pid, time);
                }
            }
            _ => {}
        }
        Some(())
    }
}

impl Finisher {
    /// Returns the records for the file.
    pub fn finish(&mut self, prepared: Prepared) -> io::Result<Vec<u8>> {
        let Prepared { mut records, switches, recovered, raw, raw_code, ends_round } = prepared;
        let rest = self.recoverers.recover(&mut Records(&raw).zip(raw_code).collect::<Vec<_>>())?;
        let out = &mut Emitter { out: &mut records, sampling: self.sampling, time: 0 };
        switches.into_iter().try_for_each(|switch| self.batches.add_switch(switch, out))?;
        for part in recovered.iter().chain(&rest) {
            (0..part.sample_count())
                .try_for_each(|at| self.batches.add_sample(part.sample(at), part.accesses_of(at), out))?;
        }
        if ends_round {
            self.batches.flush(out)?;
        }
        Ok(records)
    }
}
