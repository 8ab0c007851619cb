//! Decomposes an address into a pointer, a constant offset and a stride.
//!
//! An address such as `base + 24 * i + 8` is first written as a sum of values, each with a factor. An index is then
//! expanded through the additions, shifts and multiplications that produced it. The constants add up to the offset, and
//! the greatest common divisor of the unknown terms' factors is the stride.

use super::FunctionAnalysis;
use super::values::{Origin, Value};
use crate::disasm::{self, Address, Computation, Effect, Operation, Scaled};

/// How many steps of arithmetic are followed in an index.
const MAX_DEPTH: usize = 6;

/// How many counters are followed where each starts from, or steps by, the one before.
const MAX_NESTED_COUNTERS: usize = 3;

/// Pseudo-registers, which give an origin to a value that an instruction uses but leaves in no register.
pub const MEMORY_OPERAND: u8 = u8::MAX;
const ANY_NUMBER: u8 = u8::MAX - 1;

/// Values, each times a factor.
pub type Sum = Vec<(Value, i64)>;

pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl FunctionAnalysis {
    pub(super) fn address_sum(&self, index: usize, address: &Address) -> Option<Sum> {
        if let Some(value) = self.values.exact(index, address) {
            return Some(vec![(value, 1)]);
        }
        let base = address.base.map_or(Some(Value::ZERO), |base| self.values.register(index, base))?;
        Some(vec![(base.plus(address.displacement), 1), self.scaled(index, address.index?)?])
    }

    fn scaled(&self, index: usize, scaled: Scaled) -> Option<(Value, i64)> {
        Some((self.values.register(index, scaled.register)?, 1i64.wrapping_shl(scaled.shift.into())))
    }

    /// How a value was computed, if by adding and scaling. An index is taken not to overflow its width.
    pub(super) fn sum_behind(&self, origin: Origin) -> Option<Sum> {
        let Origin::Result(index, register) = origin else { return None };
        let index = index as usize;
        let term = |operand| match operand {
            disasm::Value::Constant(value) => Some((Value::ZERO.plus(value.cast_signed()), 1)),
            disasm::Value::Register(scaled) => self.scaled(index, scaled),
            disasm::Value::Unknown => Some((Value::of(Origin::Result(index as u32, MEMORY_OPERAND)), 1)),
        };
        let constant =
            |(value, factor): (Value, i64)| (value.origin == Origin::Zero).then(|| value.offset.wrapping_mul(factor));
        let times = |(value, factor): (Value, i64), by: i64| (value, factor.wrapping_mul(by));
        let multiple_of = |factor| (Value::of(Origin::Result(index as u32, ANY_NUMBER)), factor);
        let product = |left, right| match (constant(left), constant(right)) {
            (_, Some(by)) => times(left, by),
            (Some(by), _) => times(right, by),
            _ => multiple_of(1),
        };
        match self.function.instructions()[index].effect {
            Effect::Address { to, address, .. } if to.0 == register => self.address_sum(index, &address),
            Effect::MultiplyAdd { to, factors: [left, right], addend } if to.0 == register => {
                Some(vec![term(addend)?, product(term(left)?, term(right)?)])
            }
            Effect::Compute { to, computation: Computation { operation, left, right, .. } } if to.0 == register => {
                let (left, right) = (term(left)?, term(right)?);
                let power = |bits: u32| 1i64.checked_shl(bits);
                Some(match operation {
                    Operation::Add => vec![left, right],
                    Operation::Subtract => vec![left, times(right, -1)],
                    Operation::Multiply => vec![product(left, right)],
                    Operation::ShiftLeft => vec![times(left, power(constant(right)?.try_into().ok()?)?)],
                    Operation::Extract { width: 32, .. } if constant(right) == Some(0) => vec![left],
                    // Inverting all the bits of a number negates it and subtracts one.
                    Operation::Xor if constant(right) == Some(-1) => vec![times(left, -1), right],
                    // A mask leaves a multiple of its lowest bit.
                    Operation::And => vec![multiple_of(power(constant(right)?.trailing_zeros())?)],
                    _ => return None,
                })
            }
            _ => None,
        }
    }

    /// Reduces a sum to `(constant, stride)`, meaning the constant plus an unknown multiple of the stride.
    pub(super) fn as_index(&self, terms: impl Iterator<Item = (Value, i64)>) -> (i64, u64) {
        let (constant, unknowns) = self.expand(terms);
        self.with_counters(constant, unknowns, MAX_NESTED_COUNTERS)
    }

    /// Expands a sum into a constant, and the values that are not sums themselves, each with its factor.
    fn expand(&self, terms: impl Iterator<Item = (Value, i64)>) -> (i64, Vec<(Origin, i64)>) {
        let mut pending: Vec<(Value, i64, usize)> = terms.map(|(value, factor)| (value, factor, 0)).collect();
        let (mut constant, mut unknowns) = (0i64, Vec::<(Origin, i64)>::new());
        while let Some((value, factor, depth)) = pending.pop() {
            constant = constant.wrapping_add(value.offset.wrapping_mul(factor));
            if let Some(sum) = self.sum_behind(value.origin).filter(|_| depth < MAX_DEPTH) {
                pending.extend(sum.into_iter().map(|(value, inner)| (value, inner.wrapping_mul(factor), depth + 1)));
            } else if let Some((_, total)) = unknowns.iter_mut().find(|(origin, _)| *origin == value.origin) {
                *total = total.wrapping_add(factor);
            } else if value.origin != Origin::Zero {
                unknowns.push((value.origin, factor));
            }
        }
        (constant, unknowns)
    }

    /// Reduces an expanded sum to a constant and a stride, using what is known of the values that count a loop's turns.
    fn with_counters(&self, mut constant: i64, unknowns: Vec<(Origin, i64)>, levels: usize) -> (i64, u64) {
        let mut stride = 0;
        for (origin, factor) in unknowns {
            let (first, step) = self.as_counter(origin, levels).unwrap_or((0, 1));
            constant = constant.wrapping_add(first.wrapping_mul(factor));
            stride = gcd(stride, step.wrapping_mul(factor.unsigned_abs()));
        }
        (constant, stride)
    }

    /// The first value and the step of a loop's counter.
    fn as_counter(&self, origin: Origin, levels: usize) -> Option<(i64, u64)> {
        let (levels, mut first, mut step) = (levels.checked_sub(1)?, None, 0);
        for &input in self.values.merged(origin) {
            let (constant, mut unknowns) = self.expand([(input, 1)].into_iter());
            let advances = unknowns.extract_if(.., |&mut term| term == (origin, 1)).count() > 0;
            let (constant, stride) = self.with_counters(constant, unknowns, levels);
            let from = if advances { 0 } else { *first.get_or_insert(constant) };
            step = gcd(gcd(step, stride), constant.abs_diff(from));
            if step == 1 {
                break;
            }
        }
        // A counter that steps by 1 is an array index, and its first value says nothing about where the array starts.
        (step > 1).then_some((first?, step))
    }
}
