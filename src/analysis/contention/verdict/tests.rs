use super::*;

/// A thread's plain update of 8 bytes, which is in conflict whenever it is seen.
fn update(tid: u32, offset: u64, sightings: u64) -> ByteUse {
    ByteUse { tid, bytes: offset..offset + 8, writes: true, sightings, conflicts: sightings, ..ByteUse::default() }
}

fn atomic(tid: u32, offset: u64, sightings: u64) -> ByteUse {
    ByteUse { is_atomic: true, ..update(tid, offset, sightings) }
}

fn read(tid: u32, offset: u64, sightings: u64) -> ByteUse {
    ByteUse { writes: false, ..update(tid, offset, sightings) }
}

fn by_both(uses: impl Fn(u32) -> Vec<ByteUse>) -> Vec<ByteUse> {
    [uses(1), uses(2)].concat()
}

/// The verdict, and then the first byte of each span, with `|` between the groups and `*` on a truly shared one.
fn summary(uses: &[ByteUse], is_in_library: bool) -> String {
    let sharing = Sharing::of(uses, &|_| is_in_library);
    let group = |group: &ByteGroup| {
        let starts: Vec<String> = group.ranges.iter().map(|range| range.start.to_string()).collect();
        starts.join(",") + if group.is_truly_shared { "*" } else { "" }
    };
    let verdict = match sharing.verdict() {
        Verdict::FalseSharing if sharing.is_mixed() => "mixed",
        Verdict::FalseSharing => "false",
        _ => "true",
    };
    format!("{verdict} {}", Vec::from_iter(sharing.byte_groups().iter().map(group)).join("|"))
}

#[test]
fn each_threads_fields_are_one_group_however_they_alternate() {
    let uses = by_both(|tid| vec![update(tid, 8 * u64::from(tid), 100), read(tid, 16 + 8 * u64::from(tid), 100)]);
    assert_eq!(summary(&uses, false), "false 8,24|16,32");
}

#[test]
fn counters_that_every_thread_updates_are_truly_shared_however_many_fit() {
    let uses = by_both(|tid| (0..8).map(|word| atomic(tid, 8 * word, 100)).collect());
    assert_eq!(summary(&uses, false), "true 0,8,16,24,32,40,48,56*");
}

#[test]
fn a_reference_count_beside_fields_that_are_only_read_is_mixed() {
    let with_reads = |reads| by_both(|tid| vec![read(tid, 0, reads), read(tid, 8, reads), atomic(tid, 16, 100)]);
    assert_eq!(summary(&with_reads(50), false), "mixed 0,8|16*");
    assert_eq!(summary(&with_reads(5), false), "true 0,8|16*");
}

#[test]
fn a_ticket_beside_a_slot_for_each_thread_is_mixed() {
    let uses = by_both(|tid| vec![atomic(tid, 0, 200), atomic(tid, 8 * u64::from(tid), 100)]);
    assert_eq!(summary(&uses, false), "mixed 0*|8|16");
}

#[test]
fn a_lock_keeps_the_data_that_it_guards_but_not_a_neighbour() {
    let locked = by_both(|tid| vec![atomic(tid, 0, 100), update(tid, 8, 30), read(tid, 16, 90)]);
    assert_eq!(summary(&locked, false), "true 0,8,16*");
    let with = |more: &[ByteUse]| summary(&[&locked, more].concat(), false);
    assert_eq!(with(&[read(3, 24, 200)]), "mixed 0,8,16*|24", "its thread never takes the lock");
    assert_eq!(with(&[atomic(1, 24, 200)]), "mixed 0,8,16*|24", "an atomic needs no lock");
    assert_eq!(with(&by_both(|tid| vec![read(tid, 24, 400)])), "mixed 0,8,16*|24", "it is read without the lock");
}

#[test]
fn plain_writers_are_no_lock_to_a_neighbour_that_is_only_read() {
    let uses = by_both(|tid| vec![update(tid, 0, 100), read(tid, 8, 60)]);
    assert_eq!(summary(&uses, false), "mixed 0*|8");
    assert_eq!(summary(&[&uses[..], &[read(3, 16, 60)]].concat(), false), "mixed 0*|8|16");
    let with_lock_elsewhere = |lock_waits| Vec::from_iter(uses.iter().map(|it| ByteUse { lock_waits, ..it.clone() }));
    assert_eq!([2, 50].map(|waits| summary(&with_lock_elsewhere(waits), false)), ["mixed 0*|8", "true 0,8*"]);
    let undecoded = Vec::from_iter(uses.iter().map(|it| ByteUse { may_be_atomic: true, ..it.clone() }));
    assert_eq!(summary(&undecoded, false), "true 0,8*");
    // A spin lock is taken with an atomic instruction and released with a plain store.
    assert_eq!(summary(&[uses, by_both(|tid| vec![atomic(tid, 0, 100)])].concat(), false), "true 0,8*");
}

#[test]
fn a_librarys_lock_keeps_its_own_words() {
    let uses = by_both(|tid| vec![atomic(tid, 0, 100), read(tid, 48, 300)]);
    assert_eq!([true, false].map(|is_in_library| summary(&uses, is_in_library)), ["true 0,48*", "mixed 0*|48"]);
}

#[test]
fn two_locks_of_different_threads_are_mixed() {
    let uses = [atomic(1, 0, 100), atomic(2, 0, 100), atomic(3, 8, 100), atomic(4, 8, 100)];
    assert_eq!(summary(&uses, false), "mixed 0*|8*");
}

#[test]
fn a_thread_that_seldom_reads_all_the_counters_does_not_join_them() {
    let uses = [update(1, 0, 500), update(2, 8, 500), ByteUse { bytes: 0..16, ..read(3, 0, 20) }];
    assert_eq!(summary(&uses, false), "false 0|8");
}
