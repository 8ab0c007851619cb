//! Tells false sharing from true, from the hardware samples of one line.
//!
//! A transfer, which is a load that another core answered, follows a write by some other thread. The sample does not
//! say which thread, so the transfer is split between the other threads in proportion to their sampled writes. Each
//! part is evidence of true sharing if that thread writes the bytes that the load reads, and of false sharing if it
//! writes only other bytes. It is undecided if that depends on a size that is unknown.
//!
//! A verdict is given only if it would stand whichever way the undecided evidence fell.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::findings::{Evidence, Verdict};

/// A thread counts as writing some bytes if at least one in this many of its writes to the line overlaps them.
const LEAST_OVERLAP: u64 = 10;
/// A line with fewer samples gets no verdict, because the one sample that would show an overlap could easily be
/// missing.
pub const LEAST_SAMPLES: u64 = 16;
/// An access of unknown size is taken to end within this many bytes.
const WORD: u64 = 8;

/// One thread's sampled accesses to the same bytes of a line.
#[derive(Clone, Copy, Debug)]
pub struct ByteUse {
    pub tid: u32,
    pub position: u64,
    pub size: Option<u64>,
    pub writes: bool,
    pub samples: u64,
    pub transfers: u64,
}

/// The position of an access, and its size if that is known.
type Bytes = (u64, Option<u64>);

/// Whether two accesses overlap. Returns `None` if that depends on a size that is unknown.
fn overlap(one: Bytes, other: Bytes) -> Option<bool> {
    let ((start, size), (later, _)) = if one.0 <= other.0 { (one, other) } else { (other, one) };
    match (later - start, size) {
        (0, _) => Some(true),
        (gap, Some(size)) => Some(gap < size),
        (gap, None) => (gap >= WORD).then_some(false),
    }
}

/// Finds, for each thread, what looks like the word of a lock: the bytes that it writes most, provided that another
/// thread writes them too and that those writes are a fair part of its samples.
fn common_words(uses: &[ByteUse], written: &BTreeMap<u32, BTreeMap<Bytes, u64>>) -> BTreeMap<u32, Bytes> {
    let mut samples = BTreeMap::<u32, u64>::new();
    let mut writers = BTreeMap::<Bytes, usize>::new();
    uses.iter().for_each(|it| *samples.entry(it.tid).or_default() += it.samples);
    written.values().flat_map(BTreeMap::keys).for_each(|&bytes| *writers.entry(bytes).or_default() += 1);
    let word = |(&tid, writes): (&u32, &BTreeMap<Bytes, u64>)| {
        let (&bytes, &count) = writes.iter().max_by_key(|(_, count)| **count)?;
        (writers[&bytes] > 1 && count * LEAST_OVERLAP >= samples[&tid]).then_some((tid, bytes))
    };
    written.iter().filter_map(word).collect()
}

fn weigh(uses: &[ByteUse]) -> Evidence {
    let mut written = BTreeMap::<u32, BTreeMap<Bytes, u64>>::new();
    let mut loaded = BTreeMap::<Bytes, BTreeMap<u32, u64>>::new();
    for &ByteUse { tid, position, size, samples, .. } in uses.iter().filter(|it| it.writes) {
        *written.entry(tid).or_default().entry((position, size)).or_default() += samples;
    }
    let words = common_words(uses, &written);
    let all_written = BTreeSet::from_iter(written.values().flat_map(BTreeMap::keys));
    for &ByteUse { tid, position, size, transfers, .. } in uses.iter().filter(|it| it.transfers > 0) {
        // A thread may read a constant beside a lock, such as a mutex's kind, just before it takes the lock. That read
        // only takes the miss that the write would have taken, so it is charged to the lock's word.
        let is_constant = || all_written.iter().all(|&&other| overlap((position, size), other) != Some(true));
        let bytes = words.get(&tid).copied().filter(|_| is_constant()).unwrap_or((position, size));
        *loaded.entry(bytes).or_default().entry(tid).or_default() += transfers;
    }
    // The evidence for other bytes, for the same bytes, and undecided, in that order. `kind` below is an index into it.
    let mut weights = [0.0; 3];
    for (bytes, loaders) in loaded {
        let relation = |writes: &BTreeMap<Bytes, u64>| {
            let count = |answer| {
                writes
                    .iter()
                    .filter(|(other, _)| overlap(bytes, **other) == answer)
                    .map(|(_, count)| count)
                    .sum::<u64>()
            };
            let total = writes.values().sum::<u64>();
            let same = count(Some(true));
            let undecided = count(None);
            let kind = [same, same + undecided].into_iter().position(|count| count * LEAST_OVERLAP >= total);
            (kind.map_or(0, |kind| kind + 1), total)
        };
        let relations: BTreeMap<u32, (usize, u64)> =
            written.iter().map(|(&tid, writes)| (tid, relation(writes))).collect();
        let mut of_all = [0; 3];
        relations.values().for_each(|&(kind, writes)| of_all[kind] += writes);
        for (tid, transfers) in loaders {
            let mut of_others = of_all;
            relations.get(&tid).inspect(|&&(kind, writes)| of_others[kind] -= writes);
            let total = of_others.iter().sum::<u64>().max(1) as f64;
            weights
                .iter_mut()
                .zip(of_others)
                .for_each(|(weight, writes)| *weight += transfers as f64 * writes as f64 / total);
        }
    }
    let [other_bytes, same_bytes, undecided] = weights.map(|weight| weight.round() as u64);
    Evidence { other_bytes, same_bytes, undecided }
}

/// Returns a line's verdict, the reason if that is unknown, and the evidence.
///
/// Returns `None` if nothing shows that one thread wrote to the line while another used it. `was_dirty` says that the
/// hardware saw the line modified in another core, which shows that even if no write was sampled.
pub fn judge(uses: &[ByteUse], was_dirty: bool) -> Option<(Verdict, Option<&'static str>, Evidence)> {
    let evidence = weigh(uses);
    let Evidence { other_bytes, same_bytes, undecided } = evidence;
    let unknown = |reason| Some((Verdict::Unknown, Some(reason), evidence));
    if evidence == Evidence::default() {
        unknown("the line was written to on another core, but no sample shows by whom or which bytes. Record stores too, or for longer")
            .filter(|_| was_dirty)
    } else if uses.iter().map(|it| it.samples).sum::<u64>() < LEAST_SAMPLES {
        unknown(
            "too few samples fell on the line to tell whose bytes are whose. Record for longer, or at a higher rate",
        )
    } else if same_bytes >= other_bytes + undecided {
        Some((Verdict::TrueSharing, None, evidence))
    } else if other_bytes > same_bytes + undecided {
        Some((Verdict::FalseSharing, None, evidence))
    } else {
        unknown(
            "the accesses are under 8 bytes apart and their sizes are unknown. Give the recorded binary with --symfs",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(tid: u32, position: u64, size: Option<u64>) -> ByteUse {
        ByteUse { tid, position, size, writes: true, samples: 100, transfers: 40 }
    }

    fn verdict(uses: &[ByteUse]) -> Option<Verdict> {
        judge(uses, false).map(|(verdict, ..)| verdict)
    }

    #[test]
    fn sizes_decide_between_neighbours_in_one_word() {
        let pair = |size| verdict(&[update(1, 0, size), update(2, 4, size)]);
        assert_eq!(
            [Some(4), Some(8), None].map(pair),
            [Verdict::FalseSharing, Verdict::TrueSharing, Verdict::Unknown].map(Some)
        );
        assert_eq!(verdict(&[update(1, 0, None), update(2, 8, None)]), Some(Verdict::FalseSharing));
    }

    #[test]
    fn counters_that_every_thread_updates_are_truly_shared_however_many_fit() {
        let uses: Vec<ByteUse> = (1..=2).flat_map(|tid| (0..8).map(move |word| update(tid, 8 * word, None))).collect();
        assert_eq!(verdict(&uses), Some(Verdict::TrueSharing));
    }

    #[test]
    fn one_pair_on_the_same_word_does_not_outweigh_the_rest() {
        let uses: Vec<ByteUse> = (0..9).map(|tid| update(tid, 8 * u64::from(tid % 8), None)).collect();
        assert_eq!(
            judge(&uses, true),
            Some((Verdict::FalseSharing, None, Evidence { other_bytes: 350, same_bytes: 10, undecided: 0 }))
        );
    }

    #[test]
    fn a_constant_beside_a_lock_is_falsely_shared_only_by_those_who_never_take_it() {
        let lock = |tid| ByteUse { transfers: 5, ..update(tid, 0, Some(4)) };
        let kind = |tid| ByteUse { writes: false, transfers: 90, ..update(tid, 16, Some(4)) };
        assert_eq!(verdict(&[lock(1), lock(2), kind(1), kind(2)]), Some(Verdict::TrueSharing));
        assert_eq!(verdict(&[lock(1), lock(2), kind(3)]), Some(Verdict::FalseSharing));
        let own_lock = ByteUse { position: 40, ..lock(2) };
        assert_eq!(
            verdict(&[lock(1), own_lock, kind(1), ByteUse { position: 56, ..kind(2) }]),
            Some(Verdict::FalseSharing)
        );
    }

    #[test]
    fn a_line_without_a_writer_counts_only_if_it_was_dirty() {
        let readers = [1, 2].map(|tid| ByteUse { writes: false, ..update(tid, 0, None) });
        assert_eq!(verdict(&readers), None);
        assert_eq!(judge(&readers, true).unwrap().0, Verdict::Unknown);
        assert_eq!(verdict(&[update(1, 0, None)]), None);
    }
}
