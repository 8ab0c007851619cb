use proptest::prelude::*;

use super::*;

const NEOVERSE_N1: u64 = 0x413f_d0c1;

fn packet(header: &[u8], payload: u64) -> Vec<u8> {
    [header, &payload.to_le_bytes()[..1 << (header[header.len() - 1] >> 4 & 3)]].concat()
}

fn load(pc: u64) -> Vec<u8> {
    let packets =
        [(0xb0, pc), (0x65, 7), (0x49, 0), (0x52, 0x16), (0x99, 4), (0x98, 90), (0xb2, 0x5000), (0x43, 9), (0x71, 33)];
    packets.iter().flat_map(|&(header, payload)| packet(&[header], payload)).collect()
}

fn pcs(bytes: &[u8]) -> (Vec<u64>, u64, usize) {
    let mut records = records(bytes);
    (records.by_ref().map(|record| record.pc).collect(), records.bad_packets(), records.left_over())
}

#[test]
fn every_field_is_read() {
    let bytes = [
        packet(&[0xb0], 0xc0ff_8000_0000_1000),
        packet(&[0x64], 41),
        packet(&[0x49], 1),
        packet(&[0x72], 1 << 40 | 6),
        packet(&[0x20, 0x98], 300),
        packet(&[0x21, 0x98], 999),
        packet(&[0x99], 12),
        vec![0; 11],
        packet(&[0xb2], 0x2aff_0000_0000_0040),
        packet(&[0x23, 0xb2], 0x9999),
        packet(&[0xb3], 0x8000_0001_0000_0040),
        packet(&[0xb4], 0x8888),
        packet(&[0x53], 0x10d),
        vec![0x01],
    ];
    let expected = SpeRecord {
        pc: 0xffff_8000_0000_1000,
        is_kernel: true,
        context: Some(41),
        timestamp: None,
        address: 0xffff_0000_0000_0040,
        physical: 0x1_0000_0040,
        latency: 300,
        issue_latency: 12,
        operation: Operation::Store,
        is_atomic: false,
        events: 1 << 40 | 6,
        source: Some(0x10d),
    };
    assert_eq!(records(&bytes.concat()).collect::<Vec<_>>(), [expected]);
}

#[test]
fn an_alignment_packet_skips_to_its_boundary() {
    let mut bytes = [load(1), vec![0x23, 0x00]].concat();
    bytes.resize(bytes.len().next_multiple_of(16), 0xff);
    bytes.extend(load(2));
    assert_eq!(pcs(&bytes), (vec![1, 2], 0, 0));
}

#[test]
fn a_bad_header_costs_its_own_record() {
    for header_at in [0, 9, 14, 16, 19, 22, 25, 34, 36] {
        let mut damaged = load(2);
        damaged[header_at] = 0xff;
        assert_eq!(pcs(&[load(1), damaged, load(3)].concat()), (vec![1, 3], 1, 0), "{header_at}");
    }
}

#[test]
fn a_cut_record_is_left_over() {
    for kept in 0..load(2).len() {
        assert_eq!(pcs(&[&load(1), &[0; 3][..], &load(2)[..kept]].concat()), (vec![1], 0, kept));
    }
}

#[test]
fn vector_arithmetic_counts_as_memory_and_branches_do_not() {
    let is_memory = |header, subclass| {
        let bytes = [packet(&[0xb0], 4), vec![header, subclass, 0x01]].concat();
        records(&bytes).next().unwrap().is_memory()
    };
    assert!(is_memory(0x49, 0x16) && is_memory(0x48, 0x08) && is_memory(0x48, 0x88) && is_memory(0x48, 0x04));
    assert!(!is_memory(0x48, 0x02) && !is_memory(0x4a, 0x01));
}

/// The operation, level flags, level number, snoop and extended snoop.
fn fields(midr: u64, operation: Operation, source: u16, events: u64) -> [u64; 5] {
    let bits = SpeRecord { operation, source: Some(source), events, ..SpeRecord::default() }.data_source(midr);
    [bits & 0x1f, bits >> 5 & 0x3fff, bits >> 33 & 0xf, bits >> 19 & 0x1f, bits >> 38 & 3]
}

#[test]
fn each_maker_has_its_own_source_codes() {
    assert_eq!(fields(NEOVERSE_N1, Operation::Load, 9, 0), [2, 0x22, 2, 1, 2]);
    assert_eq!(fields(0xc00f_ac40, Operation::Load, 9, 0), [2, 0x22, 2, 2, 0]);
    assert_eq!(fields(0x480f_d060, Operation::Load, 9, 0), [2, 0x102, 0xd, 1, 0]);
    assert_eq!(fields(NEOVERSE_N1, Operation::Store, 0, 0x4), [4, 1, 0xf, 1, 0]);
}

#[test]
fn events_stand_in_for_an_unknown_core_or_code() {
    assert_eq!(fields(0, Operation::Load, 9, 0x10c | 1 << 23 | 1 << 21), [2, 0x42, 3, 0x10, 0]);
    assert_eq!(fields(0, Operation::Store, 0, 0x4), [4, 0xa, 1, 1, 0]);
    assert_eq!(fields(NEOVERSE_N1, Operation::Load, 15, 0x30c), [2, 0x44, 3, 1, 0]);
}

fn info(kind: u32, words: &[u64]) -> Option<SpeInfo> {
    let mut body = [kind.to_ne_bytes(), [0; 4]].concat();
    body.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
    SpeInfo::read(&body)
}

#[test]
fn both_versions_of_the_info_name_the_core() {
    let old = info(4, &[9, 1]).unwrap();
    assert_eq!((old.pmu_type, old.midr(0)), (9, None));
    assert_eq!(old.core(0, Some("0x00000000413fd0c1")), NEOVERSE_N1.into());

    let mixed = info(4, &[2, 4, 9, 2, 0, 0, 4, NEOVERSE_N1, 9, 256, 1 << 23, 0, 5, 4, 77, 9, 256, 0]).unwrap();
    assert_eq!([0, 5, 1, u32::MAX].map(|cpu| mixed.midr(cpu)), [Some(NEOVERSE_N1), Some(77), None, None]);
    assert_eq!(mixed.core(0, None), Core::new(NEOVERSE_N1, 1 << 23));
    assert_eq!(info(1, &[9, 1]), None);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_bytes_decode_and_spare_the_records_well_after_them(
        noise in prop::collection::vec(prop_oneof![any::<u8>(), Just(0xb0), Just(0x20), Just(0), Just(0x71)], 0..200),
    ) {
        let (found, _, left_over) = pcs(&[noise.clone(), load(1), load(2), load(3)].concat());
        prop_assert!(found.ends_with(&[2, 3]) && left_over == 0);
        prop_assert!(pcs(&noise).2 <= noise.len());
    }

    #[test]
    fn a_record_reads_the_same_in_a_stream_of_known_shapes_as_alone(
        choices in prop::collection::vec((0..16usize, any::<u64>()), 0..40),
    ) {
        let record = |&(shape, value): &(usize, u64)| {
            let optional = [&[0x43][..], &[0x20, 0xb2], &[0x21, 0x98], &[0x62]].into_iter().enumerate();
            let middle = optional.filter(|(bit, _)| shape >> bit & 1 == 1).flat_map(|(_, header)| packet(header, value));
            [packet(&[0xb0], value), packet(&[0x49], value), middle.collect(), vec![0; shape % 3], vec![1]].concat()
        };
        let alone: Vec<SpeRecord> = choices.iter().map(|choice| records(&record(choice)).next().unwrap()).collect();
        prop_assert_eq!(records(&choices.iter().flat_map(record).collect::<Vec<_>>()).collect::<Vec<_>>(), alone);
    }

    #[test]
    fn any_info_is_read_or_refused(words in prop::collection::vec(prop_oneof![any::<u64>(), 0..8u64], 0..24)) {
        prop_assert_eq!(info(4, &words).is_some(), words.len() == 2 || words.len() >= 4);
    }
}
