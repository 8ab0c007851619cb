use proptest::prelude::*;

use super::*;
use crate::disasm::Register;
use crate::disasm::tests::{START, arm64, x86};

const BIAS: u64 = 0x5000_0000;
// perf's numbers for the x86 registers.
const AX: u8 = 0;
const CX: u8 = 2;
const SI: u8 = 4;
const DI: u8 = 5;
const BP: u8 = 6;
const SP: u8 = 7;
const FLAGS: u8 = 9;
const FS: u8 = 14;
const R8: u8 = 16;
const ZERO_FLAG: u64 = 1 << 6;

fn registers(arch: Arch, values: &[(u8, u64)]) -> Registers {
    assert!(values.is_sorted());
    Registers::from_perf(arch, values.iter().map(|(number, _)| 1 << number).sum(), values.iter().map(|value| value.1))
}

fn at_ip(ip: u64, registers: &Registers) -> Interrupted<'_> {
    Interrupted { ip, registers, stack: &[] }
}

/// The addresses around a sample at the given instruction. `*` marks the blamed one, and `~` a guess.
fn path(code: &Function, index: usize, look_ahead: usize, values: &[(u8, u64)]) -> String {
    path_with_stack(code, index, look_ahead, values, &[])
}

fn path_with_stack(code: &Function, index: usize, look_ahead: usize, values: &[(u8, u64)], stack: &[u8]) -> String {
    let (ip, sampled) = (code.instructions()[index].address + BIAS, registers(code.arch(), values));
    let describe = |access: &RecoveredAccess| {
        let address = access.address.map_or("?".to_owned(), |address| format!("{address:x}"));
        format!("{}{}{address}", if access.blamed { "*" } else { "" }, if access.is_guess { "~" } else { "" })
    };
    let mut recovery = Recovery::new(look_ahead);
    recovery
        .accesses(code, BIAS, Interrupted { ip, registers: &sampled, stack })
        .unwrap()
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_jump_into_a_loop_from_later_code_is_not_its_back_edge() {
    // next: mov rax,[rax+0x18]; test rax,rax; je end; enter: cmp [rax+0x20],ecx; jb next; mov rax,r8; jmp enter; end: ret
    let code = x86("488b40184885c0740a39482072f24c89c0ebf6c3");
    let found = path(&code, 0, 1, &[(AX, 0x1000), (FLAGS, 1), (R8, 0x2000)]);
    assert!(found.starts_with("*1020"), "{found}");
}

#[test]
fn a_slow_path_that_may_not_have_run_does_not_override_a_sampled_register() {
    // nop; back: nop; mov rax,[rdi]; nop; ret; slow: mov edi,0x666; jmp back
    let code = x86("90 90 488b07 90 c3 bf66060000 ebf3");
    assert_eq!(path(&code, 3, 1, &[(DI, 0x900)]), "*900");
}

#[test]
fn the_instruction_before_the_sample_is_blamed() {
    // lock inc qword ptr [rip+0x100]; mov [r8+8],eax; ret
    let code = x86("f048ff0500010000 41894008 c3");
    assert_eq!(path(&code, 1, 1, &[(R8, 0x900)]), format!("*{:x} 908", BIAS + START + 0x108));
    assert_eq!(path(&code, 0, 1, &[]), format!("{:x}", BIAS + START + 0x108));
    assert_eq!(Recovery::new(1).accesses(&code, BIAS, at_ip(BIAS + START + 1, &Registers::default())), None);
}

#[test]
fn an_unoptimised_loop_is_skipped_while_its_counter_is_small() {
    let reaches_the_store = |code: &str, branch, counter| {
        path(&x86(code), branch, 64, &[(AX, counter), (DI, 0x900), (BP, 0x7000)]).contains(" 900")
    };
    // again: add qword ptr [rbp-0x18],1; mov rax,[rbp-0x18]; cmp rax,[rbp-8]; jl again; mov [rdi],rax; ret
    let tested_last = "488345e801 488b45e8 483b45f8 7cf1 488907 c3";
    // again: mov rax,[rbp-0x18]; cmp rax,[rbp-8]; jge out; add qword ptr [rbp-0x18],1; jmp again; out: as above
    let tested_first = "488b45e8 483b45f8 7d07 488345e801 ebef 488907 c3";
    for (code, branch) in [(tested_last, 3), (tested_first, 2)] {
        assert!(reaches_the_store(code, branch, 150));
        assert!(!reaches_the_store(code, branch, 1_000_000));
        let waits_for_another_thread = code.replace("488345e801", "488345e001");
        assert!(!reaches_the_store(&waits_for_another_thread, branch, 150));
    }
}

#[test]
fn what_follows_a_loop_with_an_unknown_counter_is_a_guess() {
    // again: add qword ptr [rbp-0x18],1; mov rax,[rbp-0x18]; cmp rax,[rbp-8]; jl again; mov [rdi],rax; ret
    let code = x86("488345e801 488b45e8 483b45f8 7cf1 488907 c3");
    let found = path(&code, 1, 4, &[(DI, 0x900), (BP, 0x7000)]);
    assert!(found.ends_with(" 6fe8 6ff8 ~900"), "{found}");
}

#[test]
fn steps_are_undone() {
    // mov eax,[rdi+rcx*4]; push rax; add rdi,16; inc ecx; mov [rdi],eax; nop
    let code = x86("8b048f 50 4883c710 ffc1 8907 90");
    assert_eq!(path(&code, 5, 1, &[(CX, 3), (DI, 0x110), (SP, 0x7f8)]), "108 7f8 *110");
}

#[test]
fn an_overwritten_base_is_refilled_or_lost() {
    // mov rax,rsi; and eax,7; shl rax,3; add rax,rdi; mov rax,[rax+8]; mov rax,[rax]; nop
    let code = x86("4889f0 83e007 48c1e003 4801f8 488b4008 488b00 90");
    assert_eq!(path(&code, 5, 1, &[(AX, 0x500), (SI, 0x12), (DI, 0x100)]), "*118 500");
    assert_eq!(path(&code, 6, 1, &[(AX, 0x500), (SI, 0x12), (DI, 0x100)]), "118 *?");
}

#[test]
fn a_copy_tells_what_its_source_held() {
    // mov rsi,rdi; mov rdi,[rdi+8]; nop
    let code = x86("4889fe 488b7f08 90");
    assert_eq!(path(&code, 2, 1, &[(SI, 0x100), (DI, 0x999)]), "*108");
}

#[test]
fn a_pointer_is_followed_through_the_stack_frame() {
    // mov rax,[rbp-8]; mov rax,[rax]; mov rax,[rbp-8]; mov [rax+8],ecx; mov [rbp-4],ecx; mov rax,[rbp-8]; inc byte ptr [rax]
    let code = x86("488b45f8 488b00 488b45f8 894808 894dfc 488b45f8 fe00");
    assert_eq!(path(&code, 1, 8, &[(AX, 0x100), (BP, 0x808)]), "*800 100 800 108 804 800 ?");
}

#[test]
fn the_copy_of_the_stack_serves_unless_the_slot_has_changed_since() {
    // mov rax,[rbp-8]; mov rax,[rax]; mov [rbp-8],rax; nop
    let code = x86("488b45f8 488b00 488945f8 90");
    let sample = |index| path_with_stack(&code, index, 1, &[(BP, 0x808), (SP, 0x800)], &0x100u64.to_le_bytes());
    assert_eq!([2, 3].map(sample), ["800 *100 800", "800 ? *800"]);
}

#[test]
fn flags_choose_the_way_into_a_label() {
    // mov [rsi],eax; 1: nop; cmp eax,[rdi]; jne 1b; ret
    let code = x86("8906 90 3b07 75fb c3");
    let sample = |flags| path(&code, 1, 1, &[(SI, 0x100), (DI, 0x200), (FLAGS, flags)]);
    assert_eq!(sample(ZERO_FLAG), "*100");
    assert_eq!(sample(0), "200 200 *200");
}

#[test]
fn a_guessed_back_edge_gives_no_address_that_the_loop_changes() {
    // mov rsi,rdx; 1: add [rdi],eax; inc dword ptr [r8]; add rdi,8; cmp rdi,rcx; jne 1b
    let code = x86("4889d6 0107 41ff00 4883c708 4839cf 75f2");
    let found = path(&code, 2, 1, &[(CX, 0x140), (DI, 0x100), (R8, 0x900)]);
    assert_eq!(found, "? 900 *100 900");
}

#[test]
fn the_next_node_of_a_list_stands_in_for_the_lost_one() {
    // 1: mov rax,[rax+8]; test rax,rax; jne 1b; ret
    let code = x86("488b4008 4885c0 75f7 c3");
    assert!(path(&code, 1, 64, &[(AX, 0x100)]).ends_with("? *108"));
}

#[test]
fn an_unknown_way_and_a_call_end_the_walk() {
    // mov [rsi],eax; jp 1f; mov [rdi],eax; 1: nop; call rax; nop
    let code = x86("8906 7a02 8907 90 ffd0 90");
    assert_eq!(path(&code, 3, 1, &[(SI, 0x100), (DI, 0x200)]), "");
    assert_eq!(path(&code, 5, 1, &[(SI, 0x100), (DI, 0x200)]), "");
}

#[test]
fn a_string_instruction_is_blamed_itself() {
    // mov [rax],eax; rep movsb
    let code = x86("8900 f3a4");
    assert_eq!(path(&code, 1, 1, &[(AX, 0x50), (SI, 0x100), (DI, 0x200)]), "50 *200 100");
}

#[test]
fn emulation_leaves_a_loop_when_its_counter_says_so() {
    // 1: imul rax,rax; add rcx,1; cmp rcx,100; jl 1b; mov [rdi],rax; cmp rax,[rsi]; je 1b; mov [rsi],rax
    let code = x86("480fafc0 4883c101 4883f964 7cf2 488907 483b06 74ea 488906");
    let sample = |count| path(&code, 1, 64, &[(CX, count), (SI, 0x100), (DI, 0x200), (FLAGS, 0)]);
    assert_eq!(sample(90), "200 100");
    assert_eq!(sample(-900i64 as u64), "200 100");
    assert_eq!(sample(-9000i64 as u64), "", "the store is too far off");
}

#[test]
fn a_thread_local_needs_the_base_of_its_segment() {
    // inc qword ptr fs:[8]; nop
    let code = x86("6448ff042508000000 90");
    assert_eq!([0x63, 0x7_0000].map(|fs| path(&code, 1, 1, &[(FS, fs)])), ["*?", "*70008"]);
}

#[test]
fn arm64_indexing_is_undone() {
    // ldp x2,x3,[x1],#16; str x2,[x0,#8]!; add x4,x4,#1; nop
    let code = arm64(&[0xa8c10c22, 0xf8008c02, 0x91000484, 0xd503201f]);
    assert_eq!(path(&code, 2, 1, &[(0, 0x108), (1, 0xab00_0000_0000_0210)]), "200 *108");
}

#[test]
fn arm64_refills_a_page_address_and_an_index() {
    // adrp x0,0x2000; add x0,x0,#0x40; ubfiz x1,x2,#3,#4; ldr x0,[x0,x1]; mov x1,#0; nop
    let code = arm64(&[0xd0000000, 0x91010000, 0xd37d0c41, 0xf8616800, 0xd2800001, 0xd503201f]);
    assert_eq!(path(&code, 5, 1, &[(0, 9), (1, 0), (2, 0x32)]), format!("{:x}", BIAS + START + 0x2050));
}

#[test]
fn arm64_blames_either_side_and_recomputes_flags() {
    // ldr x5,[x6]; 1: ldxr x0,[x1]; add x0,x0,#1; stlxr w2,x0,[x1]; cbnz w2,1b; cmp x3,x4; b.hi 2f; str x0,[x7]; 2: ret
    let code = arm64(&[
        0xf94000c5, 0xc85f7c20, 0x91000400, 0xc802fc20, 0x35ffffa2, 0xeb04007f, 0x54000048, 0xf90000e0, 0xd65f03c0,
    ]);
    let sample = |index, left| path(&code, index, 8, &[(1, 0x100), (2, 0), (3, left), (4, 5), (6, 0x600), (7, 0x700)]);
    assert_eq!(sample(1, 0), "600 *100 100");
    assert!(sample(4, 5).ends_with("100 *100 700"));
    assert!(sample(6, 5).ends_with("100 700"));
    assert!(sample(6, 6).ends_with("100 100"));
}

type Model = fn(&mut [u64; 3]) -> Option<u64>;

/// x86-64 and arm64 code on registers 0 to 2, beside what it does and the address that it uses.
const STEPS: [(&str, u32, Model); 11] = {
    fn set(registers: &mut [u64; 3], to: usize, value: u64) -> Option<u64> {
        registers[to] = value;
        None
    }
    fn load(registers: &mut [u64; 3], to: usize, address: u64) -> Option<u64> {
        registers[to] = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some(address)
    }
    [
        ("4889d0", 0xaa0103e0, |r| set(r, 0, r[1])),
        ("4883c218", 0x91006021, |r| set(r, 1, r[1].wrapping_add(24))),
        ("4829c1", 0xcb000042, |r| set(r, 2, r[2].wrapping_sub(r[0]))),
        ("488d14c8", 0x8b020c01, |r| set(r, 1, r[0].wrapping_add(r[2] << 3))),
        ("4863c8", 0x93407c02, |r| set(r, 2, r[0] as i32 as u64)),
        ("c1e805", 0x53057c00, |r| set(r, 0, u64::from(r[0] as u32 >> 5))),
        ("48c1fa07", 0x9347fc21, |r| set(r, 1, (r[1] as i64 >> 7) as u64)),
        ("480fafc1", 0x9b027c00, |r| set(r, 0, r[0].wrapping_mul(r[2]))),
        ("488b4008", 0xf9400400, |r| load(r, 0, r[0].wrapping_add(8))),
        ("488b0cca", 0xf8627822, |r| load(r, 2, r[1].wrapping_add(r[2] << 3))),
        ("488902", 0xf9000020, |r| Some(r[1])),
    ]
};

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_recovered_address_is_the_one_that_was_used(
        steps in prop::collection::vec(prop::sample::select(&STEPS[..]), 9..20),
        at in 0..=LOOK_BACK,
        mut values in any::<[u64; 3]>(),
    ) {
        let (mut sampled, mut used) = (Registers::default(), Vec::new());
        for (index, (_, _, model)) in steps.iter().enumerate() {
            if index == at {
                (0..).zip(values).for_each(|(number, value)| sampled.set(Register(number), Some(value)));
            }
            used.extend(model(&mut values));
        }
        let words: Vec<u32> = steps.iter().map(|step| step.1).collect();
        for code in [x86(&steps.iter().map(|step| step.0).collect::<String>()), arm64(&words)] {
            let mut recovery = Recovery::new(64);
            let found = recovery.accesses(&code, 0, at_ip(code.instructions()[at].address, &sampled)).unwrap();
            prop_assert_eq!(found.len(), used.len());
            for (found, &used) in found.iter().zip(&used) {
                prop_assert!(found.address.is_none_or(|address| address == code.arch().untagged(used)));
            }
        }
    }

    #[test]
    fn any_code_and_registers_blame_at_most_one_access(
        arch in prop::sample::select(vec![Arch::X86_64, Arch::Arm64]),
        bytes in prop::collection::vec(any::<u8>(), 0..200),
        (mask, bias) in any::<(u64, u64)>(),
        values in prop::collection::vec(any::<u64>(), 0..64),
    ) {
        let (code, sampled) = (Function::decode(arch, START, &bytes), Registers::from_perf(arch, mask, values));
        let mut recovery = Recovery::new(64);
        for instruction in code.instructions() {
            let found = recovery.accesses(&code, bias, at_ip(instruction.address.wrapping_add(bias), &sampled)).unwrap();
            prop_assert!(found.iter().filter(|access| access.blamed).count() <= 1);
        }
    }
}

/// The addresses of the accesses with some timing. `callers` are return addresses, and `code` holds all functions.
fn with_timing(timing: Timing, code: &[Function], ip: u64, values: &[(u8, u64)], callers: &[u64]) -> Vec<Option<u64>> {
    let function_at = &mut |address| {
        let function = code.iter().rfind(|function| function.instructions()[0].address <= address)?;
        Some((std::sync::Arc::new(function.clone()), 0))
    };
    let ((function, _), mut recovery) = (function_at(ip).unwrap(), Recovery::new(16));
    recovery.accesses(&function, 0, at_ip(ip, &registers(function.arch(), values))).unwrap();
    let accesses = recovery.with_awaited_stores((&function, 0), callers, function_at);
    accesses.iter().filter(|access| access.timing == timing).map(|access| access.address).collect()
}

/// The same, for a sample at an instruction of a single function.
fn in_one(timing: Timing, code: Function, index: usize, values: &[(u8, u64)]) -> Vec<Option<u64>> {
    let ip = code.instructions()[index].address;
    with_timing(timing, &[code], ip, values, &[])
}

#[test]
fn a_fence_awaits_the_stores_since_the_last_one() {
    let values = [(SI, 0x800), (DI, 0x900), (SP, 0x7000)];
    // Each fence comes between `mov [rsi],eax` and `mov [rdi],eax`, and again after some arithmetic.
    // They are mfence, a JVM's `lock add dword ptr [rsp-0x40],0`, and `lock inc dword ptr [rbx]`.
    for (fence, steps) in ["0faef0", "f0834424c000", "f0ff03"].into_iter().flat_map(|it| [(it, 0), (it, 20)]) {
        let code = x86(&format!("8906 {fence} 8907 {} {fence} c3", "ffc0".repeat(steps)));
        assert_eq!(in_one(Timing::Awaited, code, 4 + steps, &values), [Some(0x900)], "{fence} {steps}");
    }
    // str x2,[x0]; dmb ish; ret. An arm64 core may stop on either side of the barrier, and `dmb ishld` orders no store.
    for (barrier, index, expected) in [(0xd5033bbf, 1, 1), (0xd5033bbf, 2, 1), (0xd50339bf, 2, 0)] {
        let awaited = in_one(Timing::Awaited, arm64(&[0xf9000002, barrier, 0xd65f03c0]), index, &[(0, 0x900)]);
        assert_eq!(awaited, vec![Some(0x900); expected]);
    }
}

#[test]
fn a_store_that_a_branch_may_skip_is_not_awaited() {
    // again: test eax,eax; je over; mov [rdi],eax; over: mov [rsi],eax; 10 times inc ecx; lock inc [rbx]; jmp again
    let code = x86(&format!("85c0 7402 8907 8906 {} f0ff03 ebdf", "ffc1".repeat(10)));
    assert_eq!(in_one(Timing::Awaited, code, 15, &[(SI, 0x800), (DI, 0x900)]), [Some(0x800)]);
}

#[test]
fn an_unlock_awaits_the_stores_of_those_who_called_it() {
    const BX: u8 = 1;
    let at = |offset, bytes: &[u8]| Function::decode(Arch::X86_64, START + offset, bytes);
    // xchg [rdi],eax; ret
    let unlock = at(0x200, &[0x87, 0x07, 0xc3]);
    // mov [rbx+8],eax; jmp unlock
    let between = at(0x100, &[0x89, 0x43, 0x08, 0xe9, 0xf8, 0, 0, 0]);
    // mov [rbx],eax; mov [rsi],eax; call; ret. A callee need not preserve rsi.
    let caller = |target: u8| at(0, &[0x89, 0x03, 0x89, 0x06, 0xe8, 0xf7, target, 0, 0, 0xc3]);
    let awaited = |target| {
        let (code, values) =
            ([caller(target), between.clone(), unlock.clone()], [(BX, 0x900), (SI, 0x800), (DI, 0x700)]);
        with_timing(Timing::Awaited, &code, START + 0x202, &values, &[START + 9])
    };
    assert_eq!(awaited(1), [Some(0x900), None]);
    assert_eq!(awaited(0), [Some(0x908), Some(0x900), None]);
}

#[test]
fn a_pointer_that_is_loaded_again_has_the_same_value() {
    // mov rsi,[rcx]; mov eax,[rsi]; mov rsi,[rcx]; mov [rsi],eax; ret
    let code = x86("488b31 8b06 488b31 8906 c3");
    assert_eq!(path(&code, 2, 2, &[(CX, 0x500), (SI, 0x900)]), "500 *900 500 900");
}

#[test]
fn a_loop_that_only_waits_for_a_load_is_spinning() {
    let polls = |hex, index, flag| !in_one(Timing::Polled, x86(hex), index, &[(AX, flag), (DI, 0x900)]).is_empty();
    // again: mov eax,[rdi]; test eax,eax; je again; ret
    assert!(polls("8b07 85c0 74fa c3", 1, 0));
    assert!(!polls("8b07 85c0 74fa c3", 1, 1), "the flag is set, so the thread only passes through");
    // The same loop, starting with something else.
    assert!(polls("f390 8b07 85c0 74f8 c3", 1, 0), "pause");
    assert!(polls("ffc1 8b07 85c0 74f8 c3", 2, 0), "inc ecx");
    assert!(!polls("0fafc9 8b07 85c0 74f7 c3", 2, 0), "imul ecx,ecx");
    assert!(!polls("890e 8b07 85c0 74f8 c3", 2, 0), "mov [rsi],ecx");
    assert!(!polls("48ffc7 8b07 85c0 74f7 c3", 2, 0), "inc rdi");
    // again: ldar w1,[x0]; cbz w1,again; ret
    let code = arm64(&[0x88dffc01, 0x34ffffe1, 0xd65f03c0]);
    assert_eq!(in_one(Timing::Polled, code, 1, &[(0, 0x900), (1, 0)]), [Some(0x900)]);
}

#[test]
fn the_test_of_an_unoptimised_loop_follows_its_body() {
    // jmp test; again: mov [rdi],eax; test: cmp [rbp-8],ecx; jl again; ret
    let code = x86("eb02 8907 394df8 7cf9 c3");
    assert!(path(&code, 2, 1, &[(DI, 0x900), (BP, 0x7000)]).ends_with("6ff8 *900 6ff8"));
}
