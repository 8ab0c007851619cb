//! Stores in a new recording the names that its reports will need, since the binaries may be rebuilt or left behind.
//!
//! This file only feeds a [`Collector`] with the instructions and data of each sample. It runs no report.

use std::fs::File;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::contended::CALLERS;
use super::timed::LOOK_AHEAD;
use crate::access::{Locator, ProcessId, Sample};
use crate::code::{Arch, Function, Interrupted, Recovery, Registers, return_addresses};
use crate::perfdata::{PerfDataError, add_feature, features};
use crate::program::{Collector, Location, Program, Role, Symbolizer};

/// Decoded code takes some 50 times its size, so a thread forgets its functions at this many bytes.
const MAX_CODE_BYTES: usize = 1 << 20;
const MAX_STACKS: usize = 1 << 16;

/// `file` is the one that the program's recording was opened from, and can be written to.
pub fn keep_names(program: &Symbolizer, file: &File) -> Result<(), PerfDataError> {
    let recording = program.recording;
    let has_registers = recording.setting.sampler.is_timed();
    if recording.other_samples.is_some() && !has_registers {
        return Ok(());
    }
    let start = || (Collector::new(program), RegisterReader::new(program));
    let parts = recording.fold(start, |(collector, reader), sample, locator| {
        let (process, time) = (locator.process(sample), sample.time);
        let at = |address| Location { process, address, time };
        collector.add_instruction(at(sample.ip), Role::Sampled);
        for address in sample.frames().skip(1) {
            // perf's tables name the return address, and findings the call before it.
            collector.add_instruction(at(address), Role::Context);
            collector.add_instruction(at(address.wrapping_sub(1)), Role::Context);
        }
        match recording.timer_registers(sample).zip(recording.setting.arch) {
            Some((mask, arch)) => reader.feed(collector, (sample, locator), arch, mask),
            None if sample.address != 0 => collector.add_data(at(sample.address)),
            None => {}
        }
    })?;
    let collector = parts.into_iter().map(|(collector, _)| collector).reduce(Collector::merge);
    let section = collector.expect("a fold has a state").finish(has_registers)?;
    Ok(add_feature(file, features::NAMES, &section)?)
}

/// Works out the accesses and callers of a timer's samples.
struct RegisterReader<'a> {
    program: &'a Symbolizer<'a>,
    recovery: Recovery,
    /// By process and start.
    functions: HashMap<(ProcessId, u64), Arc<Function>>,
    code_bytes: usize,
    /// A hash of each sampled address with the code addresses on its stack. Samples that agree in those have the same
    /// callers, so only the first is unwound.
    stacks: HashSet<u64>,
}

impl<'a> RegisterReader<'a> {
    fn new(program: &'a Symbolizer<'a>) -> Self {
        let (functions, stacks) = Default::default();
        Self { program, recovery: Recovery::new(LOOK_AHEAD), functions, code_bytes: 0, stacks }
    }

    fn function(&mut self, arch: Arch, at: Location) -> Option<Arc<Function>> {
        let Ok(code) = self.program.code(at) else {
            let copy = self.program.recording.copies.around(at.process.pid, at.address, at.time)?;
            return Function::decode_excerpt(arch, copy.start, &copy.bytes, at.address).map(Into::into);
        };
        if self.code_bytes > MAX_CODE_BYTES {
            (self.functions, self.code_bytes) = Default::default();
        }
        let decode = || {
            self.code_bytes += code.bytes.len();
            Function::decode(arch, code.start, code.bytes).into()
        };
        Some(self.functions.entry((at.process, code.start)).or_insert_with(decode).clone())
    }

    fn feed(&mut self, collector: &mut Collector, (sample, locator): (&Sample, &mut Locator), arch: Arch, mask: u64) {
        let (process, time) = (locator.process(sample), sample.time);
        let at = |address| Location { process, address, time };
        let Some(function) = self.function(arch, at(sample.ip)).filter(|_| !sample.registers.is_empty()) else {
            return;
        };
        let registers = Registers::from_perf(arch, mask, sample.registers.iter());
        let sampled = Interrupted { ip: sample.ip, registers: &registers, stack: sample.stack };
        for access in self.recovery.accesses(&function, 0, sampled).into_iter().flatten() {
            collector
                .add_instruction(at(access.instruction), if access.blamed { Role::Sampled } else { Role::Context });
            access.address.into_iter().for_each(|address| collector.add_data(at(address)));
        }

        let stack = sample.stack.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let is_code = |&word: &u64| locator.code(sample, word).is_some_and(|mapping| mapping.is_executable);
        let code_addresses: Vec<u64> = sample.registers.iter().chain(stack).filter(is_code).collect();
        if self.stacks.len() == MAX_STACKS {
            self.stacks.clear();
        }
        if self.stacks.insert(self.stacks.hasher().hash_one((process, sample.ip, code_addresses))) {
            let decode = |address| self.program.code(at(address)).ok();
            let decode = |address| decode(address).map(|code| Function::decode(arch, code.start, code.bytes));
            for address in return_addresses(sampled, decode).take(CALLERS) {
                collector.add_instruction(at(address - 1), Role::Context);
            }
        }
    }
}
