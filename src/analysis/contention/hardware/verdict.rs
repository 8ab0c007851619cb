//! Applies the verdict to the hardware samples of one line, which may lack sizes and writers.
//!
//! A conflict is a transfer: a load that another core answered, on a line that another thread was seen to write. A
//! sample has no size, and without the binary its instruction gives none. The line is then judged twice, with the
//! smallest and the largest likely size, and gets a verdict only if both agree. The same is done where an access
//! may or may not be atomic.

use crate::analysis::contention::groups::{ByteUse, Users};
use crate::analysis::contention::verdict::Sharing;
use crate::report::findings::{Evidence, Verdict};

/// A line with fewer samples gets no verdict, because the one sample that would show an overlap could easily be
/// missing.
pub const LEAST_SAMPLES: u64 = 16;
/// An access of unknown size is taken to end within this many bytes.
pub const WORD: u64 = 8;

const NO_WRITER: &str = "another core wrote to the cache line, but no sample shows which thread wrote or which bytes. \
     Record stores too, or for longer";
const TOO_FEW_SAMPLES: &str =
    "the cache line has too few samples to tell which thread uses which bytes. Record for longer, or at a higher rate";
const NO_SIZES: &str = "the accesses are under 8 bytes apart and their sizes are unknown, so they may overlap. To get \
     the sizes, point --symfs at the recorded binary";
const NO_ATOMICS: &str = "this CPU's samples do not show which accesses are atomic, so the written bytes may be a lock \
     that guards the others. Check the source of those accesses for a lock";

pub struct Judged {
    pub sharing: Sharing,
    pub evidence: Evidence,
    /// Why the verdict is unknown, if it is.
    pub doubt: Option<&'static str>,
}

impl Judged {
    /// `uses_with` lists the line's accesses, given the size to assume where that is unknown. Their conflicts are
    /// their transfers.
    pub fn of(uses_with: impl Fn(u64) -> Vec<ByteUse>, is_in_library: &dyn Fn(usize) -> bool) -> Self {
        let [narrow, wide] = [1, WORD].map(|size| {
            let mut uses = uses_with(size);
            let users = Users::of(uses.iter());
            for used in &mut uses {
                let has_writer = users.rivals_of(&ByteUse { writes: false, ..used.clone() }) > 0;
                used.conflicts *= u64::from(has_writer);
            }
            uses
        });
        let conflicts = narrow.iter().map(|used| used.conflicts).sum();
        let sharing = Sharing::of(&narrow, is_in_library);
        let has_sizes = narrow.iter().zip(&wide).all(|(narrow, wide)| narrow.bytes == wide.bytes);
        let widened = (!has_sizes).then(|| Sharing::of(&wide, is_in_library));
        let [one, other] = [&sharing, widened.as_ref().unwrap_or(&sharing)];
        let doubt = if conflicts == 0 {
            Some(NO_WRITER)
        } else if narrow.iter().map(|used| used.sightings).sum::<u64>() < LEAST_SAMPLES {
            Some(TOO_FEW_SAMPLES)
        } else if one.verdict() != other.verdict() {
            Some(NO_SIZES)
        } else {
            let as_plain =
                || Vec::from_iter(narrow.iter().map(|used| ByteUse { may_be_atomic: false, ..used.clone() }));
            let differs = || Sharing::of(&as_plain(), is_in_library).verdict() != one.verdict();
            (narrow.iter().any(|used| used.may_be_atomic) && differs()).then_some(NO_ATOMICS)
        };
        let [one, other] = [one, other].map(|sharing| sharing.evidence(conflicts));
        let evidence = Evidence {
            other_bytes: one.other_bytes.min(other.other_bytes),
            same_bytes: one.same_bytes.min(other.same_bytes),
            undecided: one.same_bytes.abs_diff(other.same_bytes),
        };
        Self { sharing, evidence, doubt }
    }

    pub fn verdict(&self) -> Verdict {
        if self.doubt.is_some() { Verdict::Unknown } else { self.sharing.verdict() }
    }

    /// Whether the samples show that one thread wrote to the line while another loaded from it.
    pub fn has_writer(&self) -> bool {
        self.evidence != Evidence::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each thread is on the line at its own offset.
    fn judged(offsets: &[u64], size: Option<u64>, writes: bool) -> Judged {
        let uses_with = |assumed| {
            let used = |(tid, &offset): (u32, &u64)| {
                let bytes = offset..offset + size.unwrap_or(assumed);
                ByteUse { tid, bytes, writes, sightings: 100, conflicts: 40, ..ByteUse::default() }
            };
            (1..).zip(offsets).map(used).collect()
        };
        Judged::of(uses_with, &|_| false)
    }

    #[test]
    fn sizes_decide_between_neighbours_in_one_word() {
        assert_eq!(
            [Some(4), Some(8), None].map(|size| judged(&[0, 4], size, true).verdict()),
            [Verdict::FalseSharing, Verdict::TrueSharing, Verdict::Unknown]
        );
        assert_eq!(judged(&[0, 4], None, true).evidence, Evidence { undecided: 80, ..Evidence::default() });
        assert_eq!(judged(&[0, 8], None, true).verdict(), Verdict::FalseSharing);
    }

    #[test]
    fn a_verdict_that_rests_on_a_possible_lock_is_unknown() {
        let doubt = |neighbour_is_written| {
            let used = |tid, offset, writes| {
                let bytes = offset..offset + 8;
                ByteUse { tid, bytes, writes, sightings: 100, conflicts: 40, may_be_atomic: true, ..ByteUse::default() }
            };
            let uses = |_| [1, 2].map(|tid| [used(tid, 0, true), used(tid, 16, neighbour_is_written)]).concat();
            Judged::of(uses, &|_| false).doubt
        };
        assert_eq!([false, true].map(doubt), [Some(NO_ATOMICS), None]);
    }

    #[test]
    fn one_pair_on_the_same_word_does_not_outweigh_the_rest() {
        let judged = judged(&[0, 8, 16, 24, 32, 40, 48, 56, 0], None, true);
        assert_eq!((judged.verdict(), judged.sharing.is_mixed()), (Verdict::FalseSharing, false));
    }

    #[test]
    fn a_line_that_no_other_thread_writes_has_no_verdict() {
        for judged in [judged(&[0, 0], None, false), judged(&[0], None, true)] {
            assert_eq!((judged.verdict(), judged.has_writer()), (Verdict::Unknown, false));
        }
    }
}
