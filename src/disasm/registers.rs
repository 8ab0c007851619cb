//! What is known of a thread's registers and flags at one instruction, and arithmetic on those values.
//!
//! Each register and flag is either known or unknown. A computation returns `None` if it needs an unknown one.

use super::Arch;
use super::instruction::{
    Address, Computation, Condition, FlagTest, Operation, Register, RegisterSet, Scaled, Value, low_bits,
};

/// The DWARF number of each of perf's x86 registers, up to r15.
const X86_FROM_PERF: [u8; 24] = {
    const NO: u8 = Register::UNTRACKED.0;
    [0, 3, 2, 1, 4, 5, 6, 7, NO, NO, NO, NO, NO, NO, NO, NO, 8, 9, 10, 11, 12, 13, 14, 15]
};
const X86_PERF_FLAGS: u8 = 9;
const X86_PERF_FS: u8 = 14;

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    values: [u64; 32],
    known: RegisterSet,
    pub(super) flags: Flags,
    pub(super) thread_base: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flags {
    zero: Option<bool>,
    negative: Option<bool>,
    overflow: Option<bool>,
    below: Option<bool>,
}

impl Registers {
    /// Reads the registers of a sample. `mask` is the event's `sample_regs_user`, and `values` has one value for each
    /// of its set bits, lowest first.
    pub fn from_perf(arch: Arch, mask: u64, values: impl IntoIterator<Item = u64>) -> Self {
        let mut registers = Self::default();
        for (number, value) in (0..64u8).filter(|number| mask >> number & 1 == 1).zip(values) {
            match (arch, X86_FROM_PERF.get(usize::from(number))) {
                (Arch::Arm64, _) => registers.set(Register(number), Some(value)),
                (Arch::X86_64, _) if number == X86_PERF_FLAGS => {
                    let [below, zero, negative, overflow] = [0, 6, 7, 11].map(|bit| Some(value >> bit & 1 == 1));
                    registers.flags = Flags { zero, negative, overflow, below };
                }
                // The ptrace sampler stores the segment's base here. The kernel stores only a 16-bit selector, which is
                // of no use.
                (Arch::X86_64, _) if number == X86_PERF_FS => {
                    registers.thread_base = Some(value).filter(|&base| base > u16::MAX.into());
                }
                (Arch::X86_64, Some(&dwarf)) => registers.set(Register(dwarf), Some(value)),
                (Arch::X86_64, None) => {}
            }
        }
        registers
    }

    /// The values of the stack pointer and the frame pointer.
    pub fn stack_and_frame(&self, arch: Arch) -> Option<(u64, u64)> {
        self.get(arch.stack_pointer()).zip(self.get(arch.frame_pointer()))
    }

    pub(super) fn get(&self, register: Register) -> Option<u64> {
        self.known.contains(register).then(|| self.values[usize::from(register.0)])
    }

    pub(super) fn set(&mut self, register: Register, value: Option<u64>) {
        match (self.values.get_mut(usize::from(register.0)), value) {
            (Some(slot), Some(value)) => {
                *slot = value;
                self.known.insert(register);
            }
            (Some(_), None) => self.forget(RegisterSet(1 << register.0)),
            (None, _) => {}
        }
    }

    pub(super) fn forget(&mut self, registers: RegisterSet) {
        self.known.0 &= !registers.0;
    }

    /// The registers that are known here, and unknown in `other`.
    pub(super) fn known_only_here(&self, other: &Self) -> RegisterSet {
        RegisterSet(self.known.0 & !other.known.0)
    }

    /// Copies from `other` its flags, the given `registers`, and any register that is unknown here. Only values that
    /// `other` knows are copied.
    pub(super) fn adopt(&mut self, other: &Self, registers: RegisterSet) {
        let mut remaining = other.known.0 & (registers.0 | !self.known.0);
        self.known.0 |= remaining;
        while remaining != 0 {
            let number = remaining.trailing_zeros() as usize;
            self.values[number] = other.values[number];
            remaining &= remaining - 1;
        }
        if other.flags.zero.is_some() {
            self.flags = other.flags;
        }
    }

    pub(super) fn scaled(&self, Scaled { register, bits, signed, shift }: Scaled) -> Option<u64> {
        Some(extend(self.get(register)?, bits, signed).wrapping_shl(shift.into()))
    }

    pub(super) fn value(&self, value: Value) -> Option<u64> {
        match value {
            Value::Constant(value) => Some(value),
            Value::Register(scaled) => self.scaled(scaled),
            Value::Unknown => None,
        }
    }

    pub(super) fn address(&self, address: &Address, bias: u64) -> Option<u64> {
        let base = address.base.map_or(Some(if address.pc_relative { bias } else { 0 }), |base| self.get(base))?;
        let index = address.index.map_or(Some(0), |index| self.scaled(index))?;
        Some(base.wrapping_add(index).wrapping_add_signed(address.displacement))
    }

    pub(super) fn compute(&self, computation: &Computation) -> Option<u64> {
        let (left, right) = self.sides(computation)?;
        let count = right % u64::from(computation.bits);
        let result = match computation.operation {
            Operation::Add => left.wrapping_add(right),
            Operation::Subtract => left.wrapping_sub(right),
            Operation::Multiply => left.wrapping_mul(right),
            Operation::And => left & right,
            Operation::Or => left | right,
            Operation::Xor => left ^ right,
            Operation::ShiftLeft => left << count,
            Operation::ShiftRight => left >> count,
            Operation::ShiftRightSigned => (extend(left, computation.bits, true) as i64 >> count) as u64,
            Operation::Extract { width, signed } => extend(left >> count, width, signed),
        };
        Some(low_bits(result, computation.bits))
    }

    fn sides(&self, Computation { left, right, bits, .. }: &Computation) -> Option<(u64, u64)> {
        Some((low_bits(self.value(*left)?, *bits), low_bits(self.value(*right)?, *bits)))
    }

    pub(super) fn flags_from(&self, computation: &Computation) -> Option<Flags> {
        let (left, right) = self.sides(computation)?;
        let result = self.compute(computation)?;
        let sign = |value: u64| value >> (computation.bits - 1) & 1 == 1;
        // The architectures define the carry differently, so `below` is derived only from a subtraction.
        let (overflow, below) = match computation.operation {
            Operation::Subtract => (sign((left ^ right) & (left ^ result)), Some(left < right)),
            Operation::Add => (sign(!(left ^ right) & (left ^ result)), None),
            _ => (false, None),
        };
        Some(Flags { zero: Some(result == 0), negative: Some(sign(result)), overflow: Some(overflow), below })
    }

    pub(super) fn is_taken(&self, condition: Condition) -> Option<bool> {
        match condition {
            Condition::Flags { test, holds } => Some(self.flags.test(test)? == holds),
            Condition::AnyBit { register, mask, holds } => Some((self.get(register)? & mask != 0) == holds),
            Condition::Unknown => None,
        }
    }
}

impl Flags {
    fn test(self, test: FlagTest) -> Option<bool> {
        Some(match test {
            FlagTest::Equal => self.zero?,
            FlagTest::Below => self.below?,
            FlagTest::BelowOrEqual => self.below? || self.zero?,
            FlagTest::Less => self.negative? != self.overflow?,
            FlagTest::LessOrEqual => self.zero? || self.negative? != self.overflow?,
            FlagTest::Negative => self.negative?,
            FlagTest::Overflow => self.overflow?,
        })
    }
}

fn extend(value: u64, bits: u8, signed: bool) -> u64 {
    let spare = 64 - bits;
    if signed { ((value << spare) as i64 >> spare) as u64 } else { low_bits(value, bits) }
}
