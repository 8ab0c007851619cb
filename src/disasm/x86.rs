//! Decodes x86-64 into the model in `instruction`.
//!
//! iced-x86 does the decoding, and lists the registers and memory that each instruction uses. This file adds the
//! results of the common integer instructions from which compilers build addresses. Any other instruction makes the
//! registers that it writes unknown.

use iced_x86::{
    CodeSize, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction as Decoded, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register as Named, UsedMemory,
};

use super::instruction::{
    Address, Computation, Condition, Effect, FlagEffect, FlagTest, Flow, Hint, Instruction, MemoryOperand, Operation,
    Register, RegisterSet, Scaled, Value,
};

pub const FRAME_POINTER: Register = Register(6);
pub const STACK_POINTER: Register = Register(7);

/// The registers that a call may change: rax, rdx, rcx, rsi, rdi and r8 to r11.
const CALLER_SAVED: RegisterSet = RegisterSet(0b1111_0011_0111);

pub fn decode(start: u64, bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    let mut factory = InstructionInfoFactory::new();
    Decoder::with_ip(64, bytes, start, DecoderOptions::NONE)
        .into_iter()
        .take_while(|decoded| !decoded.is_invalid())
        .map(move |decoded| convert(&decoded, &mut factory))
}

fn convert(decoded: &Decoded, factory: &mut InstructionInfoFactory) -> Instruction {
    let mut instruction = Instruction::new(decoded.ip(), decoded.len() as u8);
    let info = factory.info(decoded);
    for used in info.used_registers().iter().filter(|used| writes(used.access())) {
        instruction.written.insert(register(used.register()));
    }
    // A conditional move may keep the old value of its destination, which is therefore one of its inputs.
    for used in info.used_registers().iter().filter(|used| used.access() != OpAccess::Write) {
        instruction.read.insert(register(used.register()));
    }
    instruction.prefetch = prefetch(decoded);
    let accesses = info.used_memory().iter().filter_map(|used| memory_operand(decoded, used));
    for (slot, access) in instruction.operands.iter_mut().zip(accesses) {
        *slot = Some(access);
    }
    instruction.flow = flow(decoded);
    instruction.hint = match decoded.mnemonic() {
        Mnemonic::Mfence | Mnemonic::Sfence => Hint::Fence,
        Mnemonic::Pause => Hint::Pause,
        _ => Hint::None,
    };
    instruction.repeats = decoded.is_string_instruction() && (decoded.has_rep_prefix() || decoded.has_repne_prefix());
    if let Flow::Call(_) = instruction.flow {
        instruction.written = CALLER_SAVED;
        instruction.flags = FlagEffect::Unknown;
        return instruction;
    }
    let pops_itself = decoded.mnemonic() == Mnemonic::Pop && destination(decoded) == Some(STACK_POINTER);
    if decoded.stack_pointer_increment() != 0 && !pops_itself {
        instruction.step = Some((STACK_POINTER, decoded.stack_pointer_increment()));
    }
    let computation = computation(decoded);
    instruction.effect = effect(decoded, computation);
    instruction.flags = flag_effect(decoded, computation);
    instruction
}

fn register(named: Named) -> Register {
    const DWARF: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let number = named.is_gpr().then(|| DWARF.get(named.full_register().number())).flatten();
    number.map_or(Register::UNTRACKED, |&number| Register(number))
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn address(base: Named, index: Named, scale: u32, displacement: u64) -> Address {
    let present = |named| (named != Named::None).then(|| register(named));
    let index = present(index).map(|index| Scaled { shift: scale.trailing_zeros() as u8, ..Scaled::whole(index) });
    Address { base: present(base), index, displacement: displacement as i64, pc_relative: false }
}

fn memory_operand(decoded: &Decoded, used: &UsedMemory) -> Option<MemoryOperand> {
    let reads = reads(used.access());
    let writes = writes(used.access());
    let address = if used.address_size() != CodeSize::Code64 || used.segment() == Named::GS {
        Address::based(Register::UNTRACKED, 0)
    } else if decoded.is_ip_rel_memory_operand() && used.base() == Named::None {
        Address::in_code(used.displacement())
    } else {
        address(used.base(), used.index(), used.scale(), used.displacement())
    };
    let size = if decoded.is_string_instruction() { decoded.memory_size() } else { used.memory_size() };
    (reads || writes).then(|| MemoryOperand {
        address,
        size: size.size().max(1) as u16,
        reads,
        writes,
        atomic: decoded.has_lock_prefix() || decoded.mnemonic() == Mnemonic::Xchg,
        thread_local: matches!(used.segment(), Named::FS | Named::GS),
    })
}

fn prefetch(decoded: &Decoded) -> Option<Address> {
    use Mnemonic::{Prefetch, Prefetchnta, Prefetcht0, Prefetcht1, Prefetcht2, Prefetchw};
    matches!(decoded.mnemonic(), Prefetch | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw).then(|| {
        let (base, index) = (decoded.memory_base(), decoded.memory_index());
        address(base, index, decoded.memory_index_scale(), decoded.memory_displacement64())
    })
}

fn flow(decoded: &Decoded) -> Flow {
    let target = decoded.near_branch_target();
    match decoded.flow_control() {
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Conditional { target, condition: condition(decoded) },
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(decoded.is_call_near().then_some(target)),
        FlowControl::Return => Flow::Return,
        _ => Flow::Trap,
    }
}

fn condition(decoded: &Decoded) -> Condition {
    let (test, holds) = match decoded.condition_code() {
        _ if !decoded.is_jcc_short_or_near() => return Condition::Unknown,
        ConditionCode::e => (FlagTest::Equal, true),
        ConditionCode::ne => (FlagTest::Equal, false),
        ConditionCode::b => (FlagTest::Below, true),
        ConditionCode::ae => (FlagTest::Below, false),
        ConditionCode::be => (FlagTest::BelowOrEqual, true),
        ConditionCode::a => (FlagTest::BelowOrEqual, false),
        ConditionCode::l => (FlagTest::Less, true),
        ConditionCode::ge => (FlagTest::Less, false),
        ConditionCode::le => (FlagTest::LessOrEqual, true),
        ConditionCode::g => (FlagTest::LessOrEqual, false),
        ConditionCode::s => (FlagTest::Negative, true),
        ConditionCode::ns => (FlagTest::Negative, false),
        ConditionCode::o => (FlagTest::Overflow, true),
        ConditionCode::no => (FlagTest::Overflow, false),
        _ => return Condition::Unknown,
    };
    Condition::Flags { test, holds }
}

/// Returns the operand if it is a general register or the low part of one. That excludes ah, bh, ch and dh.
fn low_register(decoded: &Decoded, operand: u32) -> Option<Named> {
    let is_register = operand < decoded.op_count() && decoded.op_kind(operand) == OpKind::Register;
    let named = is_register.then(|| decoded.op_register(operand))?;
    (named.is_gpr() && !matches!(named, Named::AH | Named::BH | Named::CH | Named::DH)).then_some(named)
}

/// Returns the first operand if a write to it replaces a whole register. Writes of 8 or 16 bits keep the rest.
fn destination(decoded: &Decoded) -> Option<Register> {
    low_register(decoded, 0).filter(|named| named.size() >= 4).map(register)
}

fn value(decoded: &Decoded, operand: u32) -> Value {
    let signed = matches!(decoded.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd);
    match low_register(decoded, operand) {
        Some(named) => Value::Register(Scaled { bits: bits(named), signed, ..Scaled::whole(register(named)) }),
        None => decoded.try_immediate(operand).map_or(Value::Unknown, Value::Constant),
    }
}

fn bits(named: Named) -> u8 {
    named.size() as u8 * 8
}

fn computation(decoded: &Decoded) -> Option<Computation> {
    let bits = bits(low_register(decoded, 0)?);
    let operand = |operand| value(decoded, operand);
    // With three operands, the first is only written.
    let last_two = |operation| {
        let left = decoded.op_count().checked_sub(2)?;
        Some((operation, operand(left), operand(left + 1)))
    };
    let (operation, left, right) = match decoded.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd => {
            (Operation::Add, Value::Constant(0), operand(1))
        }
        Mnemonic::Inc => (Operation::Add, operand(0), Value::Constant(1)),
        Mnemonic::Dec => (Operation::Subtract, operand(0), Value::Constant(1)),
        Mnemonic::Neg => (Operation::Subtract, Value::Constant(0), operand(0)),
        Mnemonic::Not => (Operation::Xor, operand(0), Value::Constant(u64::MAX)),
        Mnemonic::Add => last_two(Operation::Add)?,
        Mnemonic::Sub | Mnemonic::Cmp => last_two(Operation::Subtract)?,
        Mnemonic::Imul => last_two(Operation::Multiply)?,
        Mnemonic::And | Mnemonic::Test => last_two(Operation::And)?,
        Mnemonic::Or => last_two(Operation::Or)?,
        Mnemonic::Xor => last_two(Operation::Xor)?,
        Mnemonic::Shl | Mnemonic::Sal | Mnemonic::Shlx => last_two(Operation::ShiftLeft)?,
        Mnemonic::Shr | Mnemonic::Shrx => last_two(Operation::ShiftRight)?,
        Mnemonic::Sar | Mnemonic::Sarx => last_two(Operation::ShiftRightSigned)?,
        _ => return None,
    };
    Some(Computation { operation, left, right, bits })
}

fn effect(decoded: &Decoded, computation: Option<Computation>) -> Effect {
    use Mnemonic::{Cdqe, Cmp, Lea, Mov, Movsx, Movsxd, Movzx, Nop, Pop, Push, Test};
    let store =
        |operand| low_register(decoded, operand).map_or(Effect::Opaque, |from| Effect::Store { from: register(from) });
    match (decoded.mnemonic(), destination(decoded)) {
        (Nop, _) => Effect::Filler,
        (Cmp | Test, _) => Effect::Opaque,
        (Push, _) => store(0),
        (Mov, None) if decoded.op0_kind() == OpKind::Memory => store(1),
        (Pop, Some(to)) => Effect::Load { to, second: None },
        (Mov | Movzx | Movsx | Movsxd, Some(to)) if decoded.op1_kind() == OpKind::Memory => {
            Effect::Load { to, second: None }
        }
        (Cdqe, _) => {
            let to = register(Named::RAX);
            let right = Value::Register(Scaled { bits: 32, signed: true, ..Scaled::whole(to) });
            Effect::of(to, Computation { operation: Operation::Add, left: Value::Constant(0), right, bits: 64 })
        }
        (Lea, Some(to)) => {
            let base = decoded.memory_base();
            let index = decoded.memory_index();
            let address = if decoded.is_ip_rel_memory_operand() {
                Address::in_code(decoded.ip_rel_memory_address())
            } else {
                address(base, index, decoded.memory_index_scale(), decoded.memory_displacement64())
            };
            let bits = if base.is_gpr32() || index.is_gpr32() { 32 } else { bits(decoded.op0_register()) };
            Effect::Address { to, address, bits }
        }
        (_, Some(to)) => computation.map_or(Effect::Opaque, |computation| Effect::of(to, computation)),
        _ => Effect::Opaque,
    }
}

fn flag_effect(decoded: &Decoded, computation: Option<Computation>) -> FlagEffect {
    use Mnemonic::{Add, And, Cmp, Dec, Inc, Neg, Or, Sub, Test, Xor};
    match (decoded.mnemonic(), computation) {
        _ if decoded.rflags_modified() == 0 => FlagEffect::Kept,
        // `dec` does not change the carry flag. Modelling it as a subtraction would compute a carry, so it is modelled
        // as adding -1, which leaves the carry unknown.
        (Dec, Some(computation)) => {
            FlagEffect::From(Computation { operation: Operation::Add, right: Value::Constant(u64::MAX), ..computation })
        }
        (Add | Sub | Cmp | Inc | Neg | And | Test | Or | Xor, Some(computation)) => FlagEffect::From(computation),
        _ => FlagEffect::Unknown,
    }
}
