//! Runs one instruction forwards or backwards, on registers of which only some are known.
//!
//! Going forwards, a result is known if all of its inputs are. Going backwards, the registers that the instruction
//! wrote become unknown, unless it can be inverted, as a copy or an addition can. A backward step can also show that
//! the instruction cannot have just run, because the flags or its result disagree with the registers. `path` uses that
//! to choose between the instructions that lead to a label.

use super::instruction::{
    Address, Computation, Effect, FlagEffect, Flow, Instruction, Operation, Register, Value, low_bits,
};
use super::registers::{Flags, Registers};

impl Registers {
    /// Advances the registers past the instruction. `loaded` is the value that a load finds in memory, if that is
    /// known.
    pub(super) fn run(&mut self, instruction: &Instruction, bias: u64, loaded: Option<u64>) {
        let result = match &instruction.effect {
            Effect::Load { to, .. } => Some((*to, loaded)),
            effect => self.result(effect, bias),
        };
        let stepped = instruction.step.map(|(register, step)| (register, self.moved(register, step.into())));
        match &instruction.flags {
            FlagEffect::Kept => {}
            FlagEffect::Unknown => self.flags = Flags::default(),
            FlagEffect::From(computation) => self.flags = self.flags_from(computation).unwrap_or_default(),
        }
        self.forget(instruction.written);
        for (register, value) in [stepped, result].into_iter().flatten() {
            self.set(register, value);
        }
    }

    fn moved(&self, register: Register, step: i64) -> Option<u64> {
        Some(self.get(register)?.wrapping_add_signed(step))
    }

    /// Returns the register that an effect computes from other registers, and its new value.
    fn result(&self, effect: &Effect, bias: u64) -> Option<(Register, Option<u64>)> {
        match effect {
            Effect::Constant { to, value } => Some((*to, Some(*value))),
            Effect::Copy { to, from } => Some((*to, self.get(*from))),
            Effect::Address { to, address, bits } => {
                Some((*to, self.address(address, bias).map(|sum| low_bits(sum, *bits))))
            }
            Effect::Compute { to, computation } => Some((*to, self.compute(computation))),
            Effect::Opaque
            | Effect::Filler
            | Effect::Load { .. }
            | Effect::Store { .. }
            | Effect::MultiplyAdd { .. } => None,
        }
    }

    /// Takes these as the registers after the instruction, and returns those before it. `jumped` says whether a branch
    /// was taken. Returns `None` if the instruction cannot have led to this state.
    pub(super) fn before(&self, instruction: &Instruction, bias: u64, jumped: bool) -> Option<Self> {
        if let Flow::Conditional { condition, .. } = instruction.flow
            && self.is_taken(condition) == Some(!jumped)
        {
            return None;
        }
        let mut before = *self;
        before.forget(instruction.written);
        if let Some((to, Some(value))) = before.result(&instruction.effect, bias)
            && self.get(to).is_some_and(|actual| actual != value)
        {
            return None;
        }
        if instruction.flags != FlagEffect::Kept {
            before.flags = Flags::default();
        }
        if let Some((register, step)) = instruction.step {
            before.set(register, self.moved(register, -i64::from(step)));
        }
        if let Some((source, value)) = self.source(&instruction.effect, &before)
            && before.get(source).is_none()
        {
            before.set(source, Some(value));
        }
        Some(before)
    }

    /// Inverts an effect: returns its first input, given its result in `self` and its other input in `before`.
    fn source(&self, effect: &Effect, before: &Self) -> Option<(Register, u64)> {
        match *effect {
            Effect::Copy { to, from } => Some((from, self.get(to)?)),
            Effect::Address { to, address, bits: 64 } => {
                let rest = before.address(&Address { base: None, ..address }, 0)?;
                Some((address.base?, self.get(to)?.wrapping_sub(rest)))
            }
            // For a 32-bit counter, assume that the upper half was zero before too, since its previous step cleared it.
            Effect::Compute {
                to,
                computation: Computation { operation, left: Value::Register(left), right, bits },
            } if left.register == to && left.shift == 0 && left.bits >= bits => {
                let value = match operation {
                    Operation::Add => self.get(to)?.wrapping_sub(before.value(right)?),
                    Operation::Subtract => self.get(to)?.wrapping_add(before.value(right)?),
                    _ => return None,
                };
                Some((to, low_bits(value, bits)))
            }
            _ => None,
        }
    }
}
