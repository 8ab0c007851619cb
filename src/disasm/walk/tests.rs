//! The analysis of loops, on what clang makes of small C functions for both architectures.
//!
//! `struct s` has an `int` and is 128 bytes long. `struct n` has the pointers `l` and `r`, and then a `long k`.

use proptest::prelude::*;

use super::*;
use crate::disasm::{Arch, Function};

const START: u64 = 0x1000;

fn all_walks(arch: Arch, bytes: &[u8]) -> Vec<Walks> {
    let function = Function::decode(arch, START, bytes);
    let addresses: Vec<u64> = function.instructions().iter().map(|instruction| instruction.address).collect();
    let walks = |address| Walker::around(function.clone(), address)?.walks(address);
    addresses.into_iter().filter_map(walks).collect()
}

fn accesses(arch: Arch, code: &str) -> Vec<Walk> {
    all_walks(arch, &hex::decode(code).unwrap()).into_iter().filter_map(|walks| walks.access).collect()
}

/// The last access of the same function on each architecture.
fn last_accesses(x86: &str, arm64: &str) -> [Walk; 2] {
    [(Arch::X86_64, x86), (Arch::Arm64, arm64)].map(|(arch, code)| accesses(arch, code).pop().unwrap())
}

fn bytes_of(walk: &Walk) -> Vec<(i64, u32, bool)> {
    walk.spans.iter().map(|span| (span.offset, span.size, span.is_link)).collect()
}

#[test]
fn the_copies_of_an_unrolled_scan_make_one_visit_with_one_step() {
    // for (long i = 0; i < 1000; i++) total += p[i].a;
    for walk in last_accesses(
        "b98000000031c0660f1f8400000000004863540f804801c24863040f4801d04881c1000100004881f980f4010075e1c3",
        "e80300aae0031faa08010291097d80520a0198b8290900f10b0180b9080104910a000a8b40010b8b41ffff54c0035fd6",
    ) {
        let scan = Scan { step: Some(256), copies: 1, turns: Some(500), restart: Restart::Unknown };
        assert_eq!((&walk.motion, walk.offset), (&Motion::Scan(scan), 128));
        assert_eq!(bytes_of(&walk), [(0, 4, false), (128, 4, false)]);
    }
}

#[test]
fn a_column_of_unknown_width_is_a_scan_that_restarts_one_element_on() {
    // for (long j = 0; j < n; j++) for (long i = 0; i < n; i++) m[i * n + j]++;
    for walk in last_accesses(
        "4885f67e35488d04f5000000004531c04889fa4889f1662e0f1f840000000000488302014801c24883c1ff75f34983c0014883c7084939\
         f075d6c3",
        "3f0400f1eb010054e8031faa29f07dd3ea0300aaeb0301aa4c0140f96b0500f18c0500914c0100f94a01098b61ffff5408050091002000\
         911f0101eba1feff54c0035fd6",
    ) {
        assert_eq!(
            walk.motion,
            Motion::Scan(Scan { step: None, copies: 1, turns: None, restart: Restart::Shifted(8) })
        );
    }
}

#[test]
fn a_search_down_a_tree_is_a_chase_with_its_key_and_its_link() {
    // while (n && n->k != k) n = k < n->k ? n->l : n->r;
    for walk in last_accesses(
        "4889f84885ff741d0f1f84000000000048397010740f0f9ec10fb6c9488b04c84885c075ebc3",
        "e00000b4080840f91f0101eb80000054e8c79f1a005868f860ffffb5c0035fd6",
    ) {
        assert_eq!(walk.motion, Motion::Chase { starts_in_table: false });
        assert_eq!(bytes_of(&walk), [(0, 16, true), (16, 8, false)]);
    }
}

#[test]
fn recursion_through_a_loaded_pointer_is_a_chase() {
    // if (n) { visit(n->l); visit(n->r); }
    for (arch, code) in [
        (Arch::X86_64, "4885ff7416534889fb488b3fe8efffffff488b7b08e8e6ffffff5b31c0c3"),
        (
            Arch::Arm64,
            "600100b4fd7bbea9f30b00f9f30300aa000040f9fd030091faffff97600640f9f8ffff97f30b40f9fd7bc2a8e0031faac0035fd6",
        ),
    ] {
        let walk = accesses(arch, code).remove(0);
        assert_eq!((&walk.motion, bytes_of(&walk)), (&Motion::Chase { starts_in_table: false }, vec![(0, 16, true)]));
    }
}

#[test]
fn an_index_from_another_array_is_irregular_and_its_prefetch_is_seen() {
    // for (long i = 0; i < n; i++) { __builtin_prefetch(&t[x[i + 8]]); total += t[x[i]].k; }
    for walk in last_accesses(
        "4885d27e2f4531c031c0660f1f440000428b4c8620488d0c490f180ccf428b0c86488d0c49480344cf104983c0014c39c275ddc331c0c3",
        "5f0400f10b020054e80300aae0031faa298000910a0380522b0140b9420400f16b210a9b600180f92b015eb8291100916b210a9b6b0940\
         f96001008be1feff54c0035fd6e0031faac0035fd6",
    ) {
        assert_eq!((walk.motion, walk.is_prefetched), (Motion::Irregular, true));
    }
}

#[test]
fn without_a_loop_the_address_is_given_in_terms_of_the_arguments() {
    // return p[i].a;
    let motions = last_accesses("48c1e6078b0437c3", "28e079d3006868b8c0035fd6").map(|walk| walk.motion);
    let passed = |factors| Motion::Passed { factors, through: 0, is_loaded: false };
    assert_eq!(motions, [passed(vec![(4, 128), (5, 1)]), passed(vec![(0, 1), (1, 128)])]);
}

#[test]
fn a_pointer_keeps_its_step_across_a_call_and_a_stack_slot() {
    // again: mov rdi,[rsp+8]; call elsewhere; add rdi,200; mov [rsp+8],rdi; jmp again
    let code = hex::decode("488b7c2408e8000100004881c7c800000048897c2408ebe8").unwrap();
    let arguments = all_walks(Arch::X86_64, &code).remove(1).arguments;
    let (_, walk) = arguments.iter().find(|(register, _)| *register == 5).unwrap();
    assert!(matches!(walk.motion, Motion::Scan(Scan { step: Some(200), .. })), "{walk:?}");
}

#[test]
fn the_stored_form_stays_readable() {
    let stored = r#"{"access": {"motion": {"scan": {"step": 8, "copies": 1, "turns": null, "restart": {"shifted": 4}}},
        "within": {"header": 0, "latch": 9, "start": 0, "end": 10}, "first": 0, "offset": 0, "from_base": 0,
        "spans": [{"offset": 0, "size": 4, "writes": false, "is_link": false, "is_conditional": false}],
        "is_prefetched": false}, "arguments": []}"#;
    let walk = serde_json::from_str::<Walks>(stored).unwrap().access.unwrap();
    assert_eq!(walk.motion, Motion::Scan(Scan { step: Some(8), copies: 1, turns: None, restart: Restart::Shifted(4) }));
}

proptest! {
    #![proptest_config(crate::seeded_cases())]
    #[test]
    fn any_bytes_can_be_analysed(bytes in prop::collection::vec(prop_oneof![any::<u8>(), 0x70..0x80u8, 0xf0..=0xffu8], 0..48)) {
        for arch in [Arch::X86_64, Arch::Arm64] {
            for walk in all_walks(arch, &bytes).into_iter().filter_map(|walks| walks.access) {
                prop_assert!(walk.spans.is_sorted_by_key(|span| span.offset));
            }
        }
    }
}
