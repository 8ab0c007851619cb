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
//! only show which bytes the thread uses, unless their [`Timing`] says more.
//!
//! Blaming the sampled instruction itself would be simpler, but on x86-64 nearly all samples of a contended access
//! land on the instruction after it, so that finds no contention.

mod awaited;

use super::frame::StackCopy;
use super::instruction::{Effect, FlagEffect, Flow, Hint, Instruction, MemoryOperand, RegisterSet};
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
    pub timing: Timing,
}

/// How an access relates to the instant of its sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// It has yet to run.
    Ahead,
    /// It is a plain store that will run within the look-ahead, even counting the loops that were skipped.
    Imminent,
    /// It was among the last [`LOOK_BACK`] instructions.
    Recent,
    /// It is a plain store that may still have been in the store buffer, while the thread was waiting at a fence or an
    /// atomic instruction for that buffer to empty.
    Awaited,
    /// The thread was in a spin loop, and this is the load that it repeats.
    Polled,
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
    /// The fence or atomic instruction at which the sample waited, with the registers before it.
    fence: Option<(usize, Registers)>,
    frame: StackCopy,
    accesses: Vec<RecoveredAccess>,
}

impl Recovery {
    /// `look_ahead` is the most instructions to emulate after a sample.
    pub fn new(look_ahead: usize) -> Self {
        Self { look_ahead, past: Vec::new(), fence: None, frame: StackCopy::default(), accesses: Vec::new() }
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

        let fence = self.fence_distance(function, at, blamed);
        let state_at = |distance: usize| distance.checked_sub(1).map_or((at, *sampled.registers), |it| self.past[it]);
        self.fence = fence.map(state_at);
        let mut state = self.replay(function, bias, sampled.registers, blamed);
        if let Some(distance) = fence {
            let since_fence = self.past[distance..].iter().map(|(index, _)| &code[*index]);
            for store in since_fence.take_while(|earlier| !earlier.is_fence()) {
                let own = self.accesses.iter_mut().filter(|it| it.instruction == store.address.wrapping_add(bias));
                own.filter(|it| it.writes).for_each(|access| access.timing = Timing::Awaited);
            }
        }

        let mut spin_loop = function.spin_loop(at);
        // A thread that leaves the loop without polling again was only passing through.
        let mut is_spinning = false;
        let (mut ahead, mut next) = (Lookahead::default(), Some(at));
        for step in 0..self.look_ahead.max(1) {
            let Some(index) = next.filter(|_| self.accesses.len() < MOST_ACCESSES) else { break };
            spin_loop = spin_loop.filter(|spin| is_spinning || spin.contains(index));
            is_spinning |= spin_loop.is_some_and(|spin| spin.poll as usize == index);
            next = ahead.successor(function, index, &mut state, &mut self.frame);
            let known = self.accesses.len();
            self.run(arch, &code[index], bias, &mut state, step == 0 && blamed == Some(0));
            let is_imminent = step as u64 + ahead.skipped < self.look_ahead as u64 && code[index].is_plain_store();
            for access in &mut self.accesses[known..] {
                access.is_guess = ahead.has_guessed;
                access.timing = if is_imminent && access.writes { Timing::Imminent } else { Timing::Ahead };
            }
        }
        self.blame_next_link();
        if let Some(spin) = spin_loop {
            let poll = code[spin.poll as usize].address.wrapping_add(bias);
            let polls = self.accesses.iter_mut().filter(|access| access.instruction == poll);
            polls.min_by_key(|it| it.address.is_none()).into_iter().for_each(|it| it.timing = Timing::Polled);
        }
        Some(&self.accesses)
    }

    /// Runs the instructions of `past` forwards and lists their accesses. `last` are the registers after them, and the
    /// result is those with whatever the run adds.
    fn replay(&mut self, function: &Function, bias: u64, last: &Registers, blamed: Option<usize>) -> Registers {
        let (code, known) = (function.instructions(), self.accesses.len());
        // The stack was copied after these instructions ran, so the earlier contents of what they wrote are unknown.
        for (index, before) in &self.past {
            for operand in code[*index].memory().filter(|operand| operand.writes) {
                if let Some(address) = before.address(&operand.address, bias) {
                    self.frame.write(address, operand.size, None);
                }
            }
        }
        let mut state = self.past.last().map_or(*last, |(_, earliest)| *earliest);
        for distance in (1..=self.past.len()).rev() {
            let instruction = &code[self.past[distance - 1].0];
            let place = self.run(function.arch(), instruction, bias, &mut state, blamed == Some(distance));
            let after = distance.checked_sub(2).map_or(last, |later| &self.past[later].1);
            // Where the way back was a guess, the walk forgot registers that are known from here on. What the replay has
            // made of those may come from a path that the thread did not take.
            let forgotten = after.known_only_here(&self.past[distance - 1].1);
            state.adopt(after, RegisterSet(instruction.written.0 | forgotten.0));
            if let (Some((address, size)), Effect::Load { to, .. }) = (place, instruction.effect) {
                self.frame.write(address, size, state.get(to));
            }
        }
        self.accesses[known..].iter_mut().for_each(|access| access.timing = Timing::Recent);
        state
    }

    /// Returns how many instructions before the sampled one the thread was waiting for its store buffer to empty.
    fn fence_distance(&self, function: &Function, at: usize, blamed: Option<usize>) -> Option<usize> {
        let instruction = |distance: usize| {
            let index = distance.checked_sub(1).map_or(Some(at), |it| Some(self.past.get(it)?.0))?;
            Some(&function.instructions()[index])
        };
        // A fence that has no operand is never blamed. As with an access, an arm64 core may stop on either side of it.
        let nearby = if function.arch() == Arch::Arm64 { [0, 1] } else { [1, 2] };
        let bare = nearby.into_iter().find(|&distance| instruction(distance).is_some_and(|it| it.hint == Hint::Fence));
        blamed.filter(|&distance| instruction(distance).is_some_and(Instruction::is_fence)).or(bare)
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

    /// Lists an instruction's accesses and emulates it. Returns the address and the size of its last operand, if
    /// that is known.
    fn run(
        &mut self,
        arch: Arch,
        instruction: &Instruction,
        bias: u64,
        state: &mut Registers,
        mut blamed: bool,
    ) -> Option<(u64, u16)> {
        let mut place = None;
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
                timing: Timing::Ahead,
            });
            blamed = false;
            place = address.map(|address| (address, size));
            if let Some(address) = address.filter(|_| writes) {
                let stored = match instruction.effect {
                    Effect::Store { from } => state.get(from),
                    _ => None,
                };
                self.frame.write(address, size, stored);
            }
        }
        let source = place.filter(|_| matches!(instruction.effect, Effect::Load { .. }));
        state.run(instruction, bias, source.and_then(|(address, size)| self.frame.load(address, size)));
        place
    }
}

#[cfg(test)]
mod tests;
