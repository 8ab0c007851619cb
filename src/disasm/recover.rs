//! Recovers the addresses that a thread used just before an interrupt, and those that it will use next.
//!
//! A timer interrupt usually arrives once a slow access has finished. The sampled instruction is then the one after it,
//! and the register that held the address may already be overwritten. So recovery takes three steps:
//!
//! 1. Walk back up to [`LOOK_BACK`] instructions, undoing each one as far as possible.
//! 2. Replay those instructions forwards. That fills in values that the backward walk lost, such as a pointer that was
//!    loaded from the stack, and lists their accesses.
//! 3. Emulate onwards from the sample, for as long as the registers decide the path.
//!
//! At most one access is *blamed*: the thread was waiting for it, so the sample's time is charged to it. The others
//! only show which bytes the thread uses.
//!
//! Blaming the sampled instruction itself would be simpler, but on x86-64 nearly all samples of a contended access
//! land on the instruction after it, so that finds no contention.

use super::frame::{POINTER_SIZE, StackCopy};
use super::instruction::{Effect, FlagEffect, Flow, Instruction, MemoryOperand};
use super::path::{Lookahead, predecessor};
use super::registers::Registers;
use super::{Arch, Function};

/// How many instructions before a sample are examined.
const LOOK_BACK: usize = 8;
/// Emulation stops once it has found this many accesses for a sample.
const MOST_ACCESSES: usize = 24;

/// An access on the path through a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecoveredAccess {
    /// The instruction's address in the running program.
    pub instruction: u64,
    /// `None` if it depends on an unknown register, or on a thread-local base that was not sampled.
    pub address: Option<u64>,
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    pub atomic: bool,
    pub thread_local: bool,
    pub base: Base,
    /// Whether the thread was waiting for this access. Only such an access is charged with the sample's time.
    pub blamed: bool,
    /// Whether it follows a skipped loop of unknown length, and so may not happen for a long time.
    pub is_guess: bool,
}

/// The kind of base register in an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    /// This does not prove that the address is on the stack: optimised code may keep any pointer in that register.
    FramePointer,
    Other,
}

/// A thread as a sample found it.
#[derive(Clone, Copy)]
pub struct Interrupted<'a> {
    pub ip: u64,
    pub registers: &'a Registers,
    /// A copy of the stack, from the stack pointer upwards. It may be empty.
    pub stack: &'a [u8],
}

/// Recovers accesses, and keeps its buffers from one sample to the next.
pub struct Recovery {
    look_ahead: usize,
    /// The instructions before the sample, latest first, each with the registers before it.
    past: Vec<(usize, Registers)>,
    frame: StackCopy,
    accesses: Vec<RecoveredAccess>,
}

impl Recovery {
    /// `look_ahead` is the most instructions to emulate after a sample.
    pub fn new(look_ahead: usize) -> Self {
        Self { look_ahead, past: Vec::new(), frame: StackCopy::default(), accesses: Vec::new() }
    }

    /// Returns the accesses around a sample in program order, or `None` if no instruction starts at the sample's
    /// address. `bias` is the load bias, which the loader added to the function's addresses.
    pub fn accesses(&mut self, function: &Function, bias: u64, sampled: Interrupted) -> Option<&[RecoveredAccess]> {
        let arch = function.arch();
        let code = function.instructions();
        let at = function.index_of(sampled.ip.wrapping_sub(bias))?;
        self.accesses.clear();
        self.frame.reset(sampled.registers.get(arch.stack_pointer()), sampled.stack);
        self.walk_back(function, bias, at, sampled.registers);
        let blamed = self.blamed_distance(function, at);

        // The stack was copied after these instructions ran, so the earlier contents of what they wrote are unknown.
        for (index, before) in &self.past {
            for operand in code[*index].memory().filter(|operand| operand.writes) {
                if let Some(address) = before.address(&operand.address, bias) {
                    self.frame.write(address, operand.size, None);
                }
            }
        }
        let mut state = self.past.last().map_or(*sampled.registers, |(_, earliest)| *earliest);
        for distance in (1..=self.past.len()).rev() {
            let instruction = &code[self.past[distance - 1].0];
            let slot = self.run(arch, instruction, bias, &mut state, blamed == Some(distance));
            let after = distance.checked_sub(2).map_or(sampled.registers, |later| &self.past[later].1);
            state.adopt(after, instruction.written);
            if let (Some(slot), Effect::Load { to, .. }) = (slot, instruction.effect) {
                self.frame.write(slot, POINTER_SIZE, state.get(to));
            }
        }

        let (mut ahead, mut next) = (Lookahead::default(), Some(at));
        for step in 0..self.look_ahead.max(1) {
            let Some(index) = next.filter(|_| self.accesses.len() < MOST_ACCESSES) else { break };
            next = ahead.successor(function, index, &mut state, &mut self.frame);
            let known = self.accesses.len();
            self.run(arch, &code[index], bias, &mut state, step == 0 && blamed == Some(0));
            self.accesses[known..].iter_mut().for_each(|access| access.is_guess = ahead.has_guessed);
        }
        self.blame_next_link();
        Some(&self.accesses)
    }

    /// Moves the blame to the next node of a linked list, if the blamed access has lost its address.
    ///
    /// A load such as `node = node->next` overwrites the address that it waited for. Its next execution has a known
    /// address, and is blamed instead. The time then still goes to the right instruction, and to a node of the same
    /// list.
    fn blame_next_link(&mut self) {
        let mut from_blamed = self.accesses.iter_mut().skip_while(|access| !access.blamed);
        let Some(lost) = from_blamed.next().filter(|blamed| blamed.address.is_none()) else { return };
        let is_again = |next: &&mut RecoveredAccess| (next.instruction, next.writes) == (lost.instruction, lost.writes);
        if let Some(next) = from_blamed.find(is_again).filter(|next| next.address.is_some() && !next.is_guess) {
            (lost.blamed, next.blamed) = (false, true);
        }
    }

    fn walk_back(&mut self, function: &Function, bias: u64, at: usize, sampled: &Registers) {
        self.past.clear();
        while self.past.len() < LOOK_BACK {
            let (index, after) = self.past.last().map_or((at, sampled), |(index, state)| (*index, state));
            let Some(earlier) = predecessor(function, bias, index, after) else { break };
            self.past.push(earlier);
        }
    }

    /// Returns how many instructions before the sampled one the thread stalled. 0 means the sampled one itself.
    fn blamed_distance(&self, function: &Function, at: usize) -> Option<usize> {
        let current = &function.instructions()[at];
        let past = |distance: usize| self.past.get(distance - 1).map(|(index, _)| &function.instructions()[*index]);
        let is_atomic = |instruction: &Instruction| instruction.memory().any(|operand| operand.atomic);
        let stalled = past(1).filter(|previous| previous.memory().next().is_some());
        match function.arch() {
            // The interrupt is taken once the stalled instruction has retired, with any branch fused to it.
            Arch::X86_64 if current.repeats => Some(0),
            Arch::X86_64 if stalled.is_some() => Some(1),
            Arch::X86_64 => {
                let is_branch = matches!(past(1)?.flow, Flow::Conditional { .. });
                (is_branch && past(2)?.flags != FlagEffect::Kept).then_some(2)
            }
            // A core may finish the stalled instruction or abandon it, so either side can be the one.
            Arch::Arm64 => Some(usize::from(stalled.is_some_and(|stalled| is_atomic(stalled) || !is_atomic(current)))),
        }
    }

    /// Lists an instruction's accesses and emulates it. Returns the address of the pointer-sized stack slot that it
    /// uses, if any.
    fn run(
        &mut self,
        arch: Arch,
        instruction: &Instruction,
        bias: u64,
        state: &mut Registers,
        mut blamed: bool,
    ) -> Option<u64> {
        let mut slot = None;
        for operand in instruction.memory() {
            let MemoryOperand { size, reads, writes, atomic, thread_local, .. } = *operand;
            let segment = if thread_local { state.thread_base } else { Some(0) };
            let address = state.address(&operand.address, bias).zip(segment);
            let address = address.map(|(address, segment)| arch.untagged(address.wrapping_add(segment)));
            let site = instruction.address.wrapping_add(bias);
            let base = match operand.address.base {
                Some(base) if base == arch.stack_pointer() => Base::StackPointer,
                Some(base) if base == arch.frame_pointer() => Base::FramePointer,
                _ => Base::Other,
            };
            self.accesses.push(RecoveredAccess {
                instruction: site,
                address,
                size,
                reads,
                writes,
                atomic,
                thread_local,
                base,
                blamed,
                is_guess: false,
            });
            blamed = false;
            let in_frame = address.filter(|_| base != Base::Other);
            slot = in_frame.filter(|_| size == POINTER_SIZE);
            if let Some(address) = in_frame.filter(|_| writes) {
                let stored = match instruction.effect {
                    Effect::Store { from } => slot.and(state.get(from)),
                    _ => None,
                };
                self.frame.write(address, size, stored);
            }
        }
        let loaded =
            slot.filter(|_| matches!(instruction.effect, Effect::Load { .. })).and_then(|slot| self.frame.read(slot));
        state.run(instruction, bias, loaded);
        slot
    }
}

#[cfg(test)]
mod tests;
