//! The decoders, on hand-assembled bytes.

use proptest::prelude::*;

use super::*;

pub(super) const START: u64 = 0x40_1000;

pub(super) fn x86(hex: &str) -> Function {
    let digits: String = hex.split_whitespace().collect();
    let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap());
    Function::decode(Arch::X86_64, START, &bytes.collect::<Vec<_>>())
}

pub(super) fn arm64(words: &[u32]) -> Function {
    Function::decode(Arch::Arm64, START, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
}

/// The first instruction's accesses, then the registers that it writes.
fn summary(function: &Function) -> String {
    let instruction = &function.instructions()[0];
    let mut text = String::new();
    for access in instruction.memory() {
        let Address { base, index, displacement, pc_relative } = access.address;
        let marks = [(access.reads, "r"), (access.writes, "w"), (access.atomic, "a"), (access.thread_local, "t")];
        text.extend(marks.iter().filter(|mark| mark.0).map(|mark| mark.1));
        text += &format!("{}[", access.size);
        text.extend(base.map(|base| format!("r{}", base.0)));
        text.extend(index.map(|index| format!("+r{}:{}<<{}", index.register.0, index.bits, index.shift)));
        text += &if pc_relative { format!("{displacement:#x}] ") } else { format!("{displacement:+}] ") };
    }
    let written: Vec<u8> = (0..32).filter(|&number| instruction.written.contains(Register(number))).collect();
    text + &format!("{written:?}")
}

#[test]
fn x86_accesses() {
    for (assembly, hex, expected) in [
        ("mov rax,[rdi+8]", "488b4708", "r8[r5+8] [0]"),
        ("mov [rbx+rcx*4-4],edx", "89548bfc", "w4[r3+r2:64<<2-4] []"),
        ("lock add [rip+0x100],1", "f04883050001000001", "rwa8[0x401109] []"),
        ("xchg [rdi],eax", "8707", "rwa4[r5+0] [0]"),
        ("lock cmpxchg [rsi],cl", "f00fb00e", "rwa1[r4+0] [0]"),
        ("mov rax,fs:[0x28]", "64488b042528000000", "rt8[+40] [0]"),
        ("vmovdqu [rsi],ymm0", "c5fe7f06", "w32[r4+0] []"),
        ("push rbp", "55", "w8[r7-8] [7]"),
        ("rep movsq", "f348a5", "w8[r5+0] r8[r4+0] [2, 4, 5]"),
        ("mov eax,[edi]", "678b07", "r4[r255+0] [0]"),
        ("vpgatherdd ymm0,[rdi+ymm1*4],ymm2", "c4e26d90048f", "r4[r5+r255:64<<2+0] []"),
        ("lea rax,[rdi+8]", "488d4708", "[0]"),
        ("nop [rax]", "0f1f00", "[]"),
        ("prefetcht0 [rax]", "0f1808", "[]"),
    ] {
        assert_eq!(summary(&x86(hex)), expected, "{assembly}");
    }
}

#[test]
fn arm64_accesses() {
    for (assembly, word, expected) in [
        ("ldr x0,[x1,#8]", 0xf9400420, "r8[r1+8] [0]"),
        ("ldrb w0,[x1]", 0x39400020, "r1[r1+0] [0]"),
        ("ldrsh x0,[x1,w2,sxtw #1]", 0x78a2d820, "r2[r1+r2:32<<1+0] [0]"),
        ("ldrsw x0,[x1,x2,lsl #2]", 0xb8a27820, "r4[r1+r2:64<<2+0] [0]"),
        ("ldr x0,[x1,x2]", 0xf8626820, "r8[r1+r2:64<<0+0] [0]"),
        ("ldur w0,[x1,#-4]", 0xb85fc020, "r4[r1-4] [0]"),
        ("str x0,[x1,#16]!", 0xf8010c20, "w8[r1+16] [1]"),
        ("str q0,[x1],#16", 0x3c810420, "w16[r1+0] [1]"),
        ("ldp x2,x3,[sp],#32", 0xa8c20fe2, "r16[r31+0] [2, 3, 31]"),
        ("stp w2,w3,[x1,#8]", 0x29010c22, "w8[r1+8] []"),
        ("ldp q0,q1,[x1]", 0xad400420, "r32[r1+0] []"),
        ("ld1 {v0.16b,v1.16b},[x1],#32", 0x4cdfa020, "r32[r1+0] [1]"),
        ("ld1r {v0.4s},[x1]", 0x4d40c820, "r4[r1+0] []"),
        ("st1 {v0.s}[1],[x1]", 0x0d009020, "w4[r1+0] []"),
        ("ldaxr w0,[x1]", 0x885ffc20, "ra4[r1+0] [0]"),
        ("stlxr w3,x0,[x1]", 0xc803fc20, "wa8[r1+0] [3]"),
        ("stxp w3,x4,x5,[x1]", 0xc8231424, "wa16[r1+0] [3]"),
        ("ldar x0,[x1]", 0xc8dffc20, "r8[r1+0] [0]"),
        ("stlrb w0,[x1]", 0x089ffc20, "w1[r1+0] []"),
        ("ldapr w0,[x1]", 0xb8bfc020, "r4[r1+0] [0]"),
        ("ldaddal x0,x2,[x1]", 0xf8e00022, "rwa8[r1+0] [2]"),
        ("staddh w0,[x1]", 0x7820003f, "rwa2[r1+0] []"),
        ("swpb w0,w2,[x1]", 0x38208022, "rwa1[r1+0] [2]"),
        ("casal w0,w2,[x1]", 0x88e0fc22, "rwa4[r1+0] [0]"),
        ("casp x2,x3,x4,x5,[x1]", 0x48227c24, "rwa16[r1+0] [2, 3]"),
        ("ldr w0,.+8", 0x18000040, "r4[0x401008] [0]"),
        ("prfm pldl1keep,[x1]", 0xf9800020, "[]"),
        ("cmp x0,x1", 0xeb01001f, "[]"),
        ("mrs x3,tpidr_el0", 0xd53bd043, "[3]"),
    ] {
        assert_eq!(summary(&arm64(&[word])), expected, "{assembly}");
    }
}

#[test]
fn simple_effects_have_one_form_on_both_architectures() {
    let effect = |function: Function| function.instructions()[0].effect;
    let (to, from) = (Register(0), Register(1));
    for (x86_hex, arm64_word, expected) in [
        ("4889d0", 0xaa0103e0, Effect::Copy { to, from }),
        ("b807000000", 0x528000e0, Effect::Constant { to, value: 7 }),
        ("31c0", 0x2a1f03e0, Effect::Constant { to, value: 0 }),
        ("488d4210", 0x91004020, Effect::Address { to, address: Address::based(from, 16), bits: 64 }),
        ("4883e808", 0xd1002000, Effect::Address { to, address: Address::based(to, -8), bits: 64 }),
        ("488d05f90f0000", 0xb0000000, Effect::Address { to, address: Address::in_code(START + 4096), bits: 64 }),
        ("488b02", 0xf9400020, Effect::Load { to, second: None }),
        ("488910", 0xf9000001, Effect::Store { from }),
    ] {
        assert_eq!(effect(x86(x86_hex)), expected);
        assert_eq!(effect(arm64(&[arm64_word])), expected);
    }
}

#[test]
fn predecessors_leave_out_padding() {
    // 0: jmp 2;  1: nop;  2: dec ecx;  3: jne 2;  4: ret;  5: ret
    let function = x86("eb01 90 ffc9 75fc c3 c3");
    let predecessors = |index| function.predecessors(index).collect::<Vec<_>>();
    assert_eq!([0, 2, 4, 5].map(predecessors), [vec![], vec![0, 3], vec![3], vec![]]);
    assert_eq!([3, 4].map(|offset| function.index_of(START + offset)), [Some(2), None]);
}

#[test]
fn the_spelled_operand_comes_first() {
    let push_memory = Function::decode(Arch::X86_64, START, &[0xff, 0x37]);
    let first = push_memory.instructions()[0].memory().next().unwrap();
    assert_eq!((first.address.base, first.reads), (Some(Register(5)), true));
}

#[test]
fn an_excerpt_is_decoded_in_step_with_its_known_instruction() {
    // The tail of another instruction, an invalid byte, `lock inc qword [rdi]`, and `dec rsi`.
    let bytes = [0x00, 0x06, 0x06, 0xf0, 0x48, 0xff, 0x07, 0x48, 0xff, 0xce];
    let function = Function::decode_excerpt(Arch::X86_64, START, &bytes, START + 7).unwrap();
    let before = &function.instructions()[function.index_of(START + 7).unwrap() - 1];
    assert!(before.address == START + 3 && before.memory().next().unwrap().atomic);
    assert!(Function::decode_excerpt(Arch::X86_64, START, &bytes, START + 10).is_none());
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_bytes_decode_to_a_consistent_function(
        arch in prop::sample::select(vec![Arch::X86_64, Arch::Arm64]),
        start in prop_oneof![any::<u64>(), u64::MAX - 64..],
        bytes in prop::collection::vec(any::<u8>(), 0..400),
    ) {
        let function = Function::decode(arch, start, &bytes);
        for (index, instruction) in function.instructions().iter().enumerate() {
            prop_assert_eq!(function.index_of(instruction.address), Some(index));
            prop_assert!(instruction.memory().all(|access| access.size > 0 && (access.reads || access.writes)));
            for source in function.predecessors(index) {
                prop_assert!(source + 1 == index || function.target(source) == Some(index));
            }
        }
        Function::decode_excerpt(arch, start, &bytes, start.wrapping_add(7));
    }
}
