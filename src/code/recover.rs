//! From the registers at an interrupt to the addresses that the thread used just before it, and will use next.

use super::instruction::{Effect, FlagEffect, Flow, Instruction, MemoryOperand, RegisterSet};
use super::registers::Registers;
use super::{Arch, Function, arm64};

const LOOK_BACK: usize = 8;
/// The compilers' out-of-line atomics have about a dozen instructions.
const LONGEST_ATOMIC_HELPER: usize = 16;

/// An access on the path through a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The instruction's address in the running program.
    pub instruction: u64,
    /// `None` if a register that it needs is lost, or it is thread-local.
    pub address: Option<u64>,
    pub size: u16,
    pub writes: bool,
    pub atomic: bool,
    pub thread_local: bool,
    /// The thread was waiting for this access. The others are witnesses: they carry no time.
    pub blamed: bool,
}

/// Recovers accesses, and keeps its buffers from one sample to the next.
pub struct Recovery {
    look_ahead: usize,
    /// The instructions before the sample, latest first, each with the registers before it.
    past: Vec<(usize, Registers)>,
    /// Pointers that are known to be in the stack frame, by their address. Unoptimised code keeps them all there.
    spills: Vec<(u64, u64)>,
    accesses: Vec<Access>,
}

impl Recovery {
    /// `look_ahead` is the most instructions to emulate after a sample.
    pub fn new(look_ahead: usize) -> Self {
        Self { look_ahead, past: Vec::new(), spills: Vec::new(), accesses: Vec::new() }
    }

    /// The accesses around `ip` in program order, of which at most one is blamed. `bias` is what loading added
    /// to the function's addresses. `None` if no instruction starts at `ip`.
    pub fn accesses(&mut self, function: &Function, bias: u64, ip: u64, sampled: &Registers) -> Option<&[Access]> {
        let at = function.index_of(ip.wrapping_sub(bias))?;
        self.spills.clear();
        self.accesses.clear();
        self.walk_back(function, bias, at, sampled);
        let blamed = self.blamed_distance(function, at);

        let mut state = self.past.last().map_or(*sampled, |(_, earliest)| *earliest);
        for distance in (1..=self.past.len()).rev() {
            let instruction = &function.instructions()[self.past[distance - 1].0];
            let slot = self.run(function.arch(), instruction, bias, &mut state, blamed == Some(distance));
            let after = distance.checked_sub(2).map_or(sampled, |later| &self.past[later].1);
            state.adopt(after, instruction.written);
            if let (Some(slot), Effect::Load { to, .. }) = (slot, instruction.effect) {
                self.spills.extend(state.get(to).map(|pointer| (slot, pointer)));
            }
        }
        state.adopt(sampled, RegisterSet::ALL);

        let mut next = Some(at);
        for step in 0..self.look_ahead.max(1) {
            let Some(index) = next else { break };
            next = successor(function, index, &state);
            let is_blamed = step == 0 && blamed == Some(0);
            self.run(function.arch(), &function.instructions()[index], bias, &mut state, is_blamed);
        }
        Some(&self.accesses)
    }

    fn walk_back(&mut self, function: &Function, bias: u64, at: usize, sampled: &Registers) {
        self.past.clear();
        while self.past.len() < LOOK_BACK {
            let (index, after) = self.past.last().map_or((at, sampled), |(index, state)| (*index, state));
            let Some(earlier) = predecessor(function, bias, index, after) else { break };
            self.past.push(earlier);
        }
    }

    /// How many instructions before the sample the thread stalled.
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

    /// Notes an instruction's accesses and runs it. Returns the frame slot that it uses for a pointer, if any.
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
            let MemoryOperand { size, writes, atomic, thread_local, .. } = *operand;
            let address = state.address(&operand.address, bias).filter(|_| !thread_local).map(|at| arch.untagged(at));
            let instruction = instruction.address.wrapping_add(bias);
            self.accesses.push(Access { instruction, address, size, writes, atomic, thread_local, blamed });
            blamed = false;
            if let Some(address) = address.filter(|_| writes) {
                self.spills
                    .retain(|(slot, _)| address.wrapping_sub(*slot) >= 8 && slot.wrapping_sub(address) >= size.into());
            }
            slot = address.filter(|_| size == 8 && operand.address.base.is_some_and(|base| arch.holds_frame(base)));
        }
        let mut loaded = None;
        match (slot, instruction.effect) {
            (Some(slot), Effect::Store { from }) => self.spills.extend(state.get(from).map(|pointer| (slot, pointer))),
            (Some(slot), Effect::Load { .. }) => {
                loaded = self.spills.iter().rfind(|spill| spill.0 == slot).map(|spill| spill.1);
            }
            _ => {}
        }
        state.run(instruction, bias, loaded);
        slot
    }
}

/// The instruction that ran before this one, and the registers before that. Of several that fit, it is the loop's
/// back edge, since a loop is mostly entered from there.
fn predecessor(function: &Function, bias: u64, index: usize, after: &Registers) -> Option<(usize, Registers)> {
    /// The work for one sample stays small at a label that many branches share.
    const MOST_CANDIDATES: usize = 16;
    let (mut last, mut fitting, mut back_edges) = (None, 0, 0);
    for (tried, source) in function.predecessors(index).enumerate() {
        if tried == MOST_CANDIDATES {
            return None;
        }
        let jumped = function.target(source) == Some(index);
        if let Some(before) = after.before(&function.instructions()[source], bias, jumped) {
            last = Some((source, before));
            fitting += 1;
            back_edges += usize::from(source >= index);
        }
    }
    last.filter(|(source, _)| {
        (fitting == 1 || back_edges == 1) && !matches!(function.instructions()[*source].flow, Flow::Call(_))
    })
}

/// The instruction that is certain to run next.
fn successor(function: &Function, index: usize, state: &Registers) -> Option<usize> {
    let neighbour = Some(index + 1).filter(|&next| next < function.instructions().len());
    match function.instructions()[index].flow {
        Flow::Next => neighbour,
        Flow::Conditional { condition, .. } if !state.is_taken(condition)? => neighbour,
        Flow::Jump(_) | Flow::Conditional { .. } => function.target(index),
        Flow::IndirectJump | Flow::Call(_) | Flow::Return | Flow::Trap => None,
    }
}

/// If the function is one of arm64's out-of-line atomics, the address of the call to it. Every atomic of a program
/// passes through the same few, so only the caller says which access it is.
pub fn atomic_helper_call(function: &Function, sampled: &Registers) -> Option<u64> {
    let code = function.instructions();
    let is_helper = function.arch() == Arch::Arm64
        && code.len() <= LONGEST_ATOMIC_HELPER
        && code.iter().all(|instruction| !instruction.written.contains(arm64::LINK_REGISTER))
        && code.iter().flat_map(Instruction::memory).any(|operand| operand.atomic)
        && code
            .iter()
            .any(|instruction| matches!(instruction.effect, Effect::Address { address, .. } if address.pc_relative));
    sampled.get(arm64::LINK_REGISTER).filter(|_| is_helper)?.checked_sub(4)
}

#[cfg(test)]
mod tests;
