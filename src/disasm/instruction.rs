//! A model of what an instruction does, in terms that fit every architecture.
//!
//! It describes only what is needed to follow addresses: control flow, memory operands, and simple integer results. An
//! instruction with any other result is [`Effect::Opaque`].

/// A general register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    /// Stands for a register whose value is never known, such as the vector of indexes in a gather.
    pub const UNTRACKED: Self = Self(u8::MAX);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(pub(super) u32);

impl RegisterSet {
    pub(super) const ALL: Self = Self(u32::MAX);

    pub fn contains(self, register: Register) -> bool {
        self.0 & Self::bit(register) != 0
    }

    pub(super) fn insert(&mut self, register: Register) {
        self.0 |= Self::bit(register);
    }

    fn bit(register: Register) -> u32 {
        1u32.checked_shl(register.0.into()).unwrap_or(0)
    }
}

/// The low `bits` of a register, extended to 64 and then shifted left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaled {
    pub register: Register,
    pub bits: u8,
    pub signed: bool,
    pub shift: u8,
}

impl Scaled {
    pub(super) fn whole(register: Register) -> Self {
        Self { register, bits: 64, signed: false, shift: 0 }
    }

    fn is_whole(self) -> bool {
        self.bits == 64 && self.shift == 0
    }
}

/// `base + index + displacement`, with the registers as they are before the instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub base: Option<Register>,
    pub index: Option<Scaled>,
    pub displacement: i64,
    /// Whether the address is relative to the instruction. `displacement` then holds the target's address in the file,
    /// to which the load bias must be added.
    pub pc_relative: bool,
}

impl Address {
    pub(super) fn based(base: Register, displacement: i64) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub(super) fn in_code(address: u64) -> Self {
        Self { displacement: address as i64, pc_relative: true, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryOperand {
    pub address: Address,
    /// The size in bytes, which is at least 1. For a string instruction, it is the size of one element.
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    /// Whether it is an atomic read-modify-write, or one half of a load-exclusive and store-exclusive pair.
    pub atomic: bool,
    /// Whether the address is relative to the base of the `fs` or `gs` segment.
    pub thread_local: bool,
}

/// Where control goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(u64),
    Conditional {
        target: u64,
        condition: Condition,
    },
    IndirectJump,
    /// The target is unknown if the call is indirect, or a system call.
    Call(Option<u64>),
    Return,
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The branch is taken if the test gives `holds`.
    Flags {
        test: FlagTest,
        holds: bool,
    },
    /// The branch is taken if "the register has a bit of the mask set" gives `holds`.
    AnyBit {
        register: Register,
        mask: u64,
        holds: bool,
    },
    Unknown,
}

/// A test of how the left value of the last comparison relates to the right. `Below` is unsigned and `Less` is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagTest {
    Equal,
    Below,
    BelowOrEqual,
    Less,
    LessOrEqual,
    Negative,
    Overflow,
}

/// The main result of an instruction, where it is simple.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing is known of the registers that it writes.
    Opaque,
    /// A no-op, such as those that fill the gap before an aligned label.
    Filler,
    Constant {
        to: Register,
        value: u64,
    },
    /// Copies all 64 bits of a register.
    Copy {
        to: Register,
        from: Register,
    },
    /// Computes an address without using it, as `lea`, `adr`, `adrp` and 64-bit sums do. The result is cut to `bits`.
    Address {
        to: Register,
        address: Address,
        bits: u8,
    },
    /// Loads the first memory operand into `to`, extending it if it is narrower. A load of a pair puts the second half
    /// in `second`.
    Load {
        to: Register,
        second: Option<Register>,
    },
    /// Stores a register, or as much of it as fits, in the first memory operand.
    Store {
        from: Register,
    },
    Compute {
        to: Register,
        computation: Computation,
    },
    /// arm64's `madd` and its widening forms, which index an array in one step.
    MultiplyAdd {
        to: Register,
        factors: [Value; 2],
        addend: Value,
    },
}

impl Effect {
    /// Returns the simplest effect that puts the result of a computation in `to`.
    pub(super) fn of(to: Register, computation: Computation) -> Self {
        use Operation::{Add, Or, Subtract, Xor};
        use Value::Constant;
        let Computation { operation, left, right, bits } = computation;
        let sum = |address| Self::Address { to, address, bits };
        match (operation, left, right) {
            (Xor | Subtract, Value::Register(left), Value::Register(right)) if left == right => {
                Self::Constant { to, value: 0 }
            }
            (Add | Or, Constant(0), Constant(value)) => Self::Constant { to, value: low_bits(value, bits) },
            _ if bits != 64 => Self::Compute { to, computation },
            (Add | Or, Constant(0), Value::Register(from)) | (Add | Or, Value::Register(from), Constant(0))
                if from.is_whole() =>
            {
                Self::Copy { to, from: from.register }
            }
            (Add, Value::Register(base), Constant(step)) if base.is_whole() => {
                sum(Address::based(base.register, step as i64))
            }
            (Subtract, Value::Register(base), Constant(step)) if base.is_whole() => {
                sum(Address::based(base.register, step.wrapping_neg() as i64))
            }
            (Add, Value::Register(base), Value::Register(index)) if base.is_whole() => {
                sum(Address { index: Some(index), ..Address::based(base.register, 0) })
            }
            _ => Self::Compute { to, computation },
        }
    }
}

/// An operation on the low `bits` of two values. The result's upper bits are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Computation {
    pub operation: Operation,
    pub left: Value,
    pub right: Value,
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// The `width` bits of the left value that start at the bit which the right value names.
    Extract {
        width: u8,
        signed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Constant(u64),
    Register(Scaled),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagEffect {
    Kept,
    Unknown,
    From(Computation),
}

/// What an instruction without operands or results is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    None,
    /// It waits until earlier stores have reached the cache, as `mfence` and `dmb` do.
    Fence,
    /// It tells the core that the thread is spinning, as `pause`, `yield`, `isb` and `wfe` do.
    Pause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    /// Every general register that it may change. For a call, those that the callee need not preserve.
    pub written: RegisterSet,
    /// The general registers from which its result may be computed, for a result that [`Effect`] does not describe.
    pub read: RegisterSet,
    /// The address that it asks the cache to load, if it is a prefetch.
    pub prefetch: Option<Address>,
    pub effect: Effect,
    /// A register that also changes by a constant, as in `push`, `pop`, and pre-indexed or post-indexed addressing.
    pub step: Option<(Register, i32)>,
    pub flags: FlagEffect,
    /// Whether it is a string instruction with `rep`, which can be interrupted part-way.
    pub repeats: bool,
    pub hint: Hint,
    pub(super) operands: [Option<MemoryOperand>; 2],
}

impl Instruction {
    /// Creates an instruction with no effects, for a decoder to fill in.
    pub(super) fn new(address: u64, length: u8) -> Self {
        Self {
            address,
            length,
            flow: Flow::Next,
            written: RegisterSet::default(),
            read: RegisterSet::default(),
            prefetch: None,
            effect: Effect::Opaque,
            step: None,
            flags: FlagEffect::Kept,
            repeats: false,
            hint: Hint::None,
            operands: [None; 2],
        }
    }

    /// Whether it waits for earlier stores. Every atomic instruction does on x86-64, and most do on arm64.
    pub(super) fn is_fence(&self) -> bool {
        self.hint == Hint::Fence || self.memory().any(|operand| operand.atomic)
    }

    /// Whether it writes to memory through the store buffer. A call's return address does not count.
    pub(super) fn is_plain_store(&self) -> bool {
        self.flow == Flow::Next && self.memory().any(|operand| operand.writes && !operand.atomic)
    }

    /// Yields the memory that it accesses. `lea`, `nop` and prefetches access none.
    pub fn memory(&self) -> impl Iterator<Item = &MemoryOperand> {
        self.operands.iter().flatten()
    }
}

pub(super) fn low_bits(value: u64, bits: u8) -> u64 {
    value & u64::MAX >> (64 - bits)
}
