//! Decodes arm64 into the model in `instruction`.
//!
//! yaxpeax-arm gives the opcode and the operands, but not which of them are read or written. This file works that out
//! for three classes of instruction: loads and stores, branches and system instructions, and arithmetic.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    InstDecoder, Instruction as Decoded, Opcode, Operand, SIMDSizeCode, ShiftStyle, SizeCode,
};

use super::instruction::{
    Address, Computation, Condition, Effect, FlagEffect, FlagTest, Flow, Hint, Instruction, MemoryOperand, Operation,
    Register, RegisterSet, Scaled, Value, low_bits,
};

pub const STACK_POINTER: Register = Register(31);
pub const FRAME_POINTER: Register = Register(29);
pub const LINK_REGISTER: Register = Register(30);

/// The registers that a call may change: x0 to x18, and the link register.
const CALLER_SAVED: RegisterSet = RegisterSet(0x4007_ffff);
/// Masks off the pointer authentication code in the upper bits of a return address.
pub const UNSIGNED_ADDRESS: u64 = (1 << 48) - 1;
const ZERO_REGISTER: u16 = 31;
const NOP: u32 = 0xd503_201f;

pub fn decode(start: u64, bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    bytes.as_chunks::<4>().0.iter().zip(0u64..).map(move |(word, index)| convert(start.wrapping_add(index * 4), word))
}

fn convert(address: u64, bytes: &[u8; 4]) -> Instruction {
    let mut instruction = Instruction::new(address, 4);
    let word = u32::from_le_bytes(*bytes);
    match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
        Ok(_) if word == NOP => instruction.effect = Effect::Filler,
        // The top-level field of the encoding identifies loads and stores, and branches.
        Ok(decoded) if word >> 25 & 0b0101 == 0b0100 => load_or_store(&decoded, word, &mut instruction),
        Ok(decoded) if word >> 26 & 0b111 == 0b101 => branch_or_system(&decoded, &mut instruction),
        Ok(decoded) => arithmetic(&decoded, &mut instruction),
        // Every instruction has four bytes, so decoding can go on after one that the decoder lacks, such as SVE. It is
        // assumed to change every register.
        Err(_) => (instruction.written, instruction.flags) = (RegisterSet::ALL, FlagEffect::Unknown),
    }
    instruction.hint = hint(word);
    instruction
}

fn hint(word: u32) -> Hint {
    // Bits 8 to 11 of a barrier are its option, and the lower two of those say which accesses it orders.
    const OPTION: u32 = 0xf00;
    const ORDERS_STORES: u32 = 0x200;
    const DSB: u32 = 0xd503_309f;
    const DMB: u32 = 0xd503_30bf;
    const ISB: u32 = 0xd503_3fdf;
    const YIELD: u32 = 0xd503_203f;
    const WFE: u32 = 0xd503_205f;
    match word {
        YIELD | WFE | ISB => Hint::Pause,
        _ if matches!(word & !OPTION, DSB | DMB) && word & ORDERS_STORES != 0 => Hint::Fence,
        _ => Hint::None,
    }
}

/// Returns the operand if it is a general register other than the zero register.
fn register(operand: Operand) -> Option<Register> {
    match operand {
        Operand::Register(_, ZERO_REGISTER) => None,
        Operand::Register(_, number) | Operand::RegisterOrSP(_, number) => Some(Register(number as u8)),
        _ => None,
    }
}

fn bits(operand: Operand) -> u8 {
    match operand {
        Operand::Register(SizeCode::W, _) | Operand::RegisterOrSP(SizeCode::W, _) => 32,
        _ => 64,
    }
}

fn scaled(number: u16, style: ShiftStyle, shift: u8) -> Option<Scaled> {
    let (bits, signed) = match style {
        ShiftStyle::LSL | ShiftStyle::UXTX | ShiftStyle::SXTX => (64, false),
        ShiftStyle::UXTW => (32, false),
        ShiftStyle::UXTH => (16, false),
        ShiftStyle::UXTB => (8, false),
        ShiftStyle::SXTW => (32, true),
        ShiftStyle::SXTH => (16, true),
        ShiftStyle::SXTB => (8, true),
        ShiftStyle::LSR | ShiftStyle::ASR | ShiftStyle::ROR => return None,
    };
    Some(Scaled { register: Register(number as u8), bits, signed, shift })
}

fn value(operand: Operand) -> Value {
    match operand {
        Operand::Register(_, ZERO_REGISTER) | Operand::RegShift(_, _, _, ZERO_REGISTER) => Value::Constant(0),
        Operand::RegShift(style, shift, _, number) => {
            scaled(number, style, shift).map_or(Value::Unknown, Value::Register)
        }
        Operand::Immediate(value) => Value::Constant(value.into()),
        Operand::Imm16(value) => Value::Constant(value.into()),
        Operand::Imm64(value) => Value::Constant(value),
        Operand::ImmShift(value, shift) => Value::Constant(u64::from(value).wrapping_shl(shift.into())),
        _ => register(operand).map_or(Value::Unknown, |register| Value::Register(Scaled::whole(register))),
    }
}

fn relative(address: u64, operands: &[Operand]) -> u64 {
    let offset = operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(*offset),
        _ => None,
    });
    address.wrapping_add_signed(offset.unwrap_or(0))
}

fn branch_or_system(decoded: &Decoded, instruction: &mut Instruction) {
    use Opcode::*;
    let [first, second, ..] = decoded.operands;
    let target = relative(instruction.address, &decoded.operands);
    let on_bits = |mask, holds| {
        let condition = |register| Condition::AnyBit { register, mask, holds };
        Flow::Conditional { target, condition: register(first).map_or(Condition::Unknown, condition) }
    };
    instruction.flow = match (decoded.opcode, value(second)) {
        (B, _) => Flow::Jump(target),
        (Bcc(code) | BCcc(code), _) => Flow::Conditional { target, condition: condition(code) },
        (CBZ | CBNZ, _) => on_bits(low_bits(u64::MAX, bits(first)), decoded.opcode == CBNZ),
        (TBZ | TBNZ, Value::Constant(bit)) => on_bits(1 << (bit % 64), decoded.opcode == TBNZ),
        (BR | BRAA | BRAAZ | BRAB | BRABZ, _) => Flow::IndirectJump,
        (BL, _) => Flow::Call(Some(target)),
        (BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ | SVC, _) => Flow::Call(None),
        (RET | RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR, _) => Flow::Return,
        (BRK | HLT, _) => Flow::Trap,
        _ => Flow::Next,
    };
    match (decoded.opcode, instruction.flow) {
        (_, Flow::Call(_)) => (instruction.written, instruction.flags) = (CALLER_SAVED, FlagEffect::Unknown),
        (MRS | SYSL(_), _) => register(first).into_iter().for_each(|to| instruction.written.insert(to)),
        (MSR, _) => instruction.flags = FlagEffect::Unknown,
        _ => {}
    }
}

fn condition(code: u8) -> Condition {
    // An odd code is the opposite of the even one before it.
    let (test, holds_if_even) = match code >> 1 {
        0 => (FlagTest::Equal, true),
        1 => (FlagTest::Below, false),
        2 => (FlagTest::Negative, true),
        3 => (FlagTest::Overflow, true),
        4 => (FlagTest::BelowOrEqual, false),
        5 => (FlagTest::Less, false),
        6 => (FlagTest::LessOrEqual, false),
        _ => return Condition::Unknown,
    };
    Condition::Flags { test, holds: holds_if_even == (code & 1 == 0) }
}

fn arithmetic(decoded: &Decoded, instruction: &mut Instruction) {
    use Opcode::*;
    let computation = computation(decoded);
    instruction.flags = match (decoded.opcode, computation) {
        (ADDS | SUBS | ANDS, Some(computation)) => FlagEffect::From(computation),
        (BICS | ADCS | SBCS | CCMP | CCMN | SUBPS | RMIF | SETF8 | SETF16, _) => FlagEffect::Unknown,
        (FCMP | FCMPE | FCCMP | FCCMPE | FJCVTZS, _) => FlagEffect::Unknown,
        _ => FlagEffect::Kept,
    };
    let sum = |to, from| Effect::Address { to, address: Address::in_code(relative(from, &decoded.operands)), bits: 64 };
    match (decoded.opcode, register(decoded.operands[0])) {
        (UDF, _) => instruction.flow = Flow::Trap,
        (CCMP | CCMN, _) | (_, None) => {}
        (opcode, Some(to)) => {
            instruction.written.insert(to);
            for operand in &decoded.operands[1..] {
                match *operand {
                    Operand::RegShift(.., number) if number != ZERO_REGISTER => {
                        instruction.read.insert(Register(number as u8));
                    }
                    operand => register(operand).into_iter().for_each(|from| instruction.read.insert(from)),
                }
            }
            instruction.effect = match opcode {
                ADR => sum(to, instruction.address),
                ADRP => sum(to, instruction.address & !0xfff),
                MADD | SMADDL | UMADDL if computation.is_none() => {
                    let [_, left, right, addend] = decoded.operands.map(value);
                    Effect::MultiplyAdd { to, factors: [left, right], addend }
                }
                _ => computation.map_or(Effect::Opaque, |computation| Effect::of(to, computation)),
            };
        }
    }
}

fn computation(decoded: &Decoded) -> Option<Computation> {
    use Opcode::*;
    use Value::Constant;
    let bits = bits(decoded.operands[0]);
    let [_, left, right, third] = decoded.operands.map(value);
    let (operation, left, right) = match (decoded.opcode, left, right, third) {
        (MOVZ, ..) => (Operation::Add, Constant(0), left),
        (MOVN, Constant(value), ..) => (Operation::Add, Constant(0), Constant(!value)),
        (ADD | ADDS, ..) => (Operation::Add, left, right),
        (SUB | SUBS, ..) => (Operation::Subtract, left, right),
        (AND | ANDS, ..) => (Operation::And, left, right),
        (ORR, ..) => (Operation::Or, left, right),
        (EOR, ..) => (Operation::Xor, left, right),
        (LSLV, ..) => (Operation::ShiftLeft, left, right),
        (LSRV, ..) => (Operation::ShiftRight, left, right),
        (ASRV, ..) => (Operation::ShiftRightSigned, left, right),
        (MADD, _, _, Constant(0)) => (Operation::Multiply, left, right),
        (UBFM | SBFM, Value::Register(source), Constant(rotation), Constant(top)) => {
            let signed = decoded.opcode == SBFM;
            let rotation = rotation as u8 % bits;
            let top = top as u8 % bits;
            if top >= rotation {
                (Operation::Extract { width: top - rotation + 1, signed }, left, right)
            } else {
                let field = Scaled { bits: top + 1, signed, shift: bits - rotation, ..source };
                (Operation::Add, Constant(0), Value::Register(field))
            }
        }
        _ => return None,
    };
    Some(Computation { operation, left, right, bits })
}

/// How an instruction of the load and store class uses memory, and which of its operands it writes.
#[derive(Clone, Copy, PartialEq)]
enum Transfer {
    /// Writes each register before the address.
    Load,
    ExclusiveLoad,
    Store,
    /// Writes its status to the first operand.
    ExclusiveStore,
    /// Writes the old value to the first operand.
    CompareAndSwap,
    /// Writes the old value to the second operand.
    ReadModifyWrite,
    /// Prefetches and memory tags.
    NoData,
}

fn transfer(opcode: Opcode, word: u32) -> Transfer {
    use Opcode::*;
    const ATOMIC_MASK: u32 = 0x3f20_0c00;
    const ATOMIC: u32 = 0x3820_0000;
    match opcode {
        PRFM | PRFUM | LDG | LDGM | STG | STGM | STZG | STZGM | ST2G | STZ2G => Transfer::NoData,
        LDXR | LDXRB | LDXRH | LDXP | LDAXR | LDAXRB | LDAXRH | LDAXP => Transfer::ExclusiveLoad,
        STXR | STXRB | STXRH | STXP | STLXR | STLXRB | STLXRH | STLXP => Transfer::ExclusiveStore,
        CAS(_) | CASB(_) | CASH(_) | CASP(_) => Transfer::CompareAndSwap,
        STR | STRB | STRH | STRW | STUR | STURB | STURH | STTR | STTRB | STTRH | STP | STNP | STLR | STLRB | STLRH
        | STLLR | STLLRB | STLLRH | STLUR | STLURB | STLURH | ST1 | ST2 | ST3 | ST4 => Transfer::Store,
        LDAPR | LDAPRB | LDAPRH => Transfer::Load,
        _ if word & ATOMIC_MASK == ATOMIC => Transfer::ReadModifyWrite,
        _ => Transfer::Load,
    }
}

fn load_or_store(decoded: &Decoded, word: u32, instruction: &mut Instruction) {
    let transfer = transfer(decoded.opcode, word);
    let [first, second, ..] = decoded.operands;
    let written = match (transfer, first) {
        (Transfer::Load | Transfer::ExclusiveLoad, _) => [register(first), register(second)],
        (Transfer::CompareAndSwap, Operand::RegisterPair(size, number)) => {
            [number, number + 1].map(|number| register(Operand::Register(size, number)))
        }
        (Transfer::CompareAndSwap | Transfer::ExclusiveStore, _) => [register(first), None],
        (Transfer::ReadModifyWrite, _) => [register(second), None],
        (Transfer::NoData, _) => {
            [register(first).filter(|_| matches!(decoded.opcode, Opcode::LDG | Opcode::LDGM)), None]
        }
        (Transfer::Store, _) => [None; 2],
    };
    written.into_iter().flatten().for_each(|register| instruction.written.insert(register));
    instruction.effect = match (transfer, register(first)) {
        (Transfer::Load | Transfer::ExclusiveLoad, Some(to)) => Effect::Load { to, second: register(second) },
        (Transfer::Store, Some(from)) => Effect::Store { from },
        _ => Effect::Opaque,
    };
    let address = decoded.operands.iter().find_map(|&operand| addressing(operand, instruction));
    instruction.prefetch = address.filter(|_| matches!(decoded.opcode, Opcode::PRFM | Opcode::PRFUM));
    instruction.operands[0] = address.filter(|_| transfer != Transfer::NoData).map(|address| MemoryOperand {
        address,
        size: size(decoded, word).max(1),
        reads: !matches!(transfer, Transfer::Store | Transfer::ExclusiveStore),
        writes: !matches!(transfer, Transfer::Load | Transfer::ExclusiveLoad),
        atomic: !matches!(transfer, Transfer::Load | Transfer::Store),
        thread_local: false,
    });
}

/// Returns the address that an operand names, if any. If the operand also updates its base register, that is noted in
/// `instruction`.
fn addressing(operand: Operand, instruction: &mut Instruction) -> Option<Address> {
    let mut moving = |base: u16, step: Option<i32>| {
        let base = Register(base as u8);
        instruction.step = step.filter(|_| !instruction.written.contains(base)).map(|step| (base, step));
        instruction.written.insert(base);
        base
    };
    Some(match operand {
        Operand::RegPreIndex(base, offset, true) => Address::based(moving(base, Some(offset)), offset.into()),
        Operand::RegPreIndex(base, offset, false) => Address::based(Register(base as u8), offset.into()),
        Operand::RegPostIndex(base, step) => Address::based(moving(base, Some(step)), 0),
        Operand::RegPostIndexReg(base, _) => Address::based(moving(base, None), 0),
        Operand::RegRegOffset(base, index, _, style, shift) => Address {
            index: scaled(index, style, shift).filter(|_| index != ZERO_REGISTER),
            ..Address::based(Register(base as u8), 0)
        },
        Operand::PCOffset(offset) => Address::in_code(instruction.address.wrapping_add_signed(offset)),
        _ => return None,
    })
}

fn size(decoded: &Decoded, word: u32) -> u16 {
    use Opcode::*;
    let vector = |size| match size {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    };
    let whole = |operand| match operand {
        Operand::SIMDRegister(size, _) => vector(size),
        Operand::RegisterPair(size, number) => u16::from(bits(Operand::Register(size, number))) / 4,
        _ => u16::from(bits(operand)) / 8,
    };
    let [first, second, ..] = decoded.operands;
    match (decoded.opcode, first) {
        (LD1R | LD2R | LD3R | LD4R, Operand::SIMDRegisterGroup(_, _, element, count))
        | (_, Operand::SIMDRegisterGroupLane(_, element, count, _)) => vector(element) * u16::from(count),
        (_, Operand::SIMDRegisterGroup(size, _, _, count)) => vector(size) * u16::from(count),
        (LDPSW, _) => 8,
        (LDRSW, _) => 4,
        (LDP | LDNP | LDXP | LDAXP | STP | STNP | STXP | STLXP, _) => 2 * whole(second),
        (LDR | CASP(_), _) | (_, Operand::SIMDRegister(..)) => whole(first),
        _ => 1 << (word >> 30),
    }
}
