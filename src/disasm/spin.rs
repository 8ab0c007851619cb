//! Recognises a spin loop: one that does nothing but load the same memory until another thread changes it.
//!
//! The body of the loop is followed twice, and each register, stack slot and the flags are put in one of three classes.
//! A value is steady if it is the same in every turn, polled if it comes from a steady address, and changing if it
//! depends on the turn before. A spin loop stores only to its stack frame, loads only from addresses that do not
//! change, and branches only on polled or steady values. It may count its turns, but it computes nothing else.
//!
//! A loop with a `pause` says itself that it waits, so it may also compute, and give up after some turns.

use super::instruction::{
    Address, Computation, Condition, Effect, FlagEffect, Flow, Hint, Instruction, Operation, Register, Value,
};
use super::{Arch, Function};

/// An unoptimised spin loop has about a dozen instructions.
const LONGEST_BODY: usize = 24;

/// A spin loop, as indexes of instructions.
#[derive(Clone, Copy, Debug)]
pub(super) struct SpinLoop {
    first: u32,
    last: u32,
    /// The load that it waits on.
    pub poll: u32,
}

/// A value that is made from two others has the greater of their classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Steady,
    /// Loaded by the instruction at this index, from a stack slot that the loop does not write.
    PolledOnStack(usize),
    Polled(usize),
    Changing,
}

impl SpinLoop {
    /// Returns the innermost loop around an instruction, if that is a spin loop.
    pub fn around(function: &Function, index: usize) -> Option<Self> {
        let code = function.instructions();
        let mut ends = index..code.len().min(index + LONGEST_BODY);
        let (first, last) = ends.find_map(|end| Some((function.target(end).filter(|&start| start <= index)?, end)))?;
        let body = Some(&code[first..=last]).filter(|body| body.len() <= LONGEST_BODY)?;
        let mut turn = Turn::new(function.arch(), body);
        for (index, instruction) in (first..).zip(body).chain((first..).zip(body)) {
            turn.follow(index, instruction)?;
        }
        let (Class::PolledOnStack(poll) | Class::Polled(poll)) = turn.condition else { return None };
        (turn.pauses || !turn.works).then_some(Self { first: first as u32, last: last as u32, poll: poll as u32 })
    }

    pub fn contains(self, index: usize) -> bool {
        (self.first as usize..=self.last as usize).contains(&index)
    }
}

/// What is known at one point of a turn.
struct Turn {
    arch: Arch,
    registers: [Class; 32],
    /// The stack slots that the loop writes.
    slots: Vec<(Address, Class)>,
    flags: Class,
    /// The most telling polled value that a branch depends on.
    condition: Class,
    pauses: bool,
    /// Whether the loop makes progress of its own.
    works: bool,
}

impl Turn {
    fn new(arch: Arch, body: &[Instruction]) -> Self {
        let class = |number| match body.iter().any(|step| step.written.contains(Register(number as u8))) {
            true => Class::Changing,
            false => Class::Steady,
        };
        let written = body.iter().flat_map(Instruction::memory).filter(|operand| operand.writes);
        Self {
            arch,
            registers: std::array::from_fn(class),
            slots: written.map(|operand| (operand.address, Class::Changing)).collect(),
            flags: Class::Steady,
            condition: Class::Steady,
            pauses: body.iter().any(|step| step.hint == Hint::Pause),
            works: false,
        }
    }

    fn register(&self, register: Register) -> Class {
        self.registers.get(usize::from(register.0)).copied().unwrap_or(Class::Changing)
    }

    fn is_slot(&self, address: &Address) -> bool {
        let is_in_frame = address.base == Some(self.arch.frame_pointer()) && address.displacement < 0;
        address.index.is_none() && (is_in_frame || address.base == Some(self.arch.stack_pointer()))
    }

    /// Returns the class of what an instruction loads, or `None` if no spin loop has such an access.
    fn loaded(&self, index: usize, instruction: &Instruction) -> Option<Class> {
        let Some(operand) = instruction.memory().next() else { return Some(Class::Steady) };
        let Address { base, index: scaled, .. } = operand.address;
        let mut parts = base.into_iter().chain(scaled.map(|scaled| scaled.register));
        let is_slot = self.is_slot(&operand.address);
        if parts.any(|part| self.register(part) == Class::Changing) || operand.writes && (operand.atomic || !is_slot) {
            return None;
        }
        Some(match self.slots.iter().find(|(slot, _)| *slot == operand.address) {
            _ if !operand.reads => Class::Steady,
            Some(&(_, class)) => class,
            None if is_slot => Class::PolledOnStack(index),
            None => Class::Polled(index),
        })
    }

    fn follow(&mut self, index: usize, instruction: &Instruction) -> Option<()> {
        let loaded = self.loaded(index, instruction)?;
        let inputs = match instruction.effect {
            Effect::Constant { .. } | Effect::Load { .. } => Class::Steady,
            Effect::Store { from } => self.register(from),
            // Such an instruction turns the flags into a number, as `setl` does.
            Effect::Opaque if instruction.flags == FlagEffect::Kept && instruction.written.0 != 0 => self.flags,
            _ => {
                let read = (0..32).map(Register).filter(|&register| instruction.read.contains(register));
                let compared = match instruction.flags {
                    FlagEffect::From(Computation { left, right, .. }) => [left, right],
                    _ => [Value::Unknown; 2],
                };
                let compared = compared.into_iter().filter_map(|value| match value {
                    Value::Register(scaled) => Some(scaled.register),
                    _ => None,
                });
                read.chain(compared).map(|register| self.register(register)).max().unwrap_or(Class::Steady)
            }
        };
        let result = loaded.max(inputs);
        match instruction.flow {
            Flow::Next => self.works |= is_work(instruction, result),
            Flow::Jump(_) => {}
            Flow::Conditional { condition: Condition::AnyBit { register, .. }, .. } => {
                self.branch_on(self.register(register));
            }
            Flow::Conditional { .. } => self.branch_on(self.flags),
            Flow::IndirectJump | Flow::Call(_) | Flow::Return | Flow::Trap => return None,
        }
        if instruction.flags != FlagEffect::Kept {
            self.flags = result;
        }
        for (number, class) in (0..).zip(&mut self.registers) {
            if instruction.written.contains(Register(number)) {
                *class = result;
            }
        }
        for operand in instruction.memory().filter(|operand| operand.writes) {
            self.slots.iter_mut().filter(|(slot, _)| *slot == operand.address).for_each(|(_, class)| *class = result);
        }
        Some(())
    }

    fn branch_on(&mut self, class: Class) {
        match class {
            Class::Changing => self.works = true,
            polled => self.condition = self.condition.max(polled),
        }
    }
}

/// Whether an instruction computes something that depends on earlier turns, other than a count of them.
fn is_work(instruction: &Instruction, result: Class) -> bool {
    match instruction.effect {
        Effect::Filler | Effect::Load { .. } | Effect::Store { .. } | Effect::Copy { .. } => false,
        Effect::Address { address: Address { index: None, .. }, .. }
        | Effect::Compute {
            computation: Computation { operation: Operation::Add | Operation::Subtract, right: Value::Constant(_), .. },
            ..
        } => false,
        // It changes neither a general register nor the flags, so it works on floating-point numbers or vectors.
        Effect::Opaque if instruction.written.0 == 0 && instruction.flags == FlagEffect::Kept => {
            instruction.hint == Hint::None && !instruction.is_plain_store()
        }
        // A comparison is judged by the branch on it, and a change to a stack slot is an unoptimised count.
        _ => result == Class::Changing && instruction.written.0 != 0,
    }
}
