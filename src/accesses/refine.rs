//! Improves the accesses of each sample with what the same thread's other samples show.
//!
//! One sample leaves two things open. An access behind a loop of unknown length may not happen for a long time, and a
//! load that overwrote its own base register has lost its address. Other samples of the same instruction often settle
//! both.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use super::timeline::{TimedSample, Timeline};
use super::{Access, AccessKind, Origin};

/// One memory operand of one instruction, as one thread runs it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Operand {
    tid: u32,
    instruction: u64,
    size: Option<u16>,
    kind: AccessKind,
}

impl Hash for Operand {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.instruction ^ u64::from(self.tid) << 40);
    }
}

impl Operand {
    fn of(sample: &TimedSample, access: &Access) -> Self {
        Self { tid: sample.tid, instruction: access.instruction, size: access.size, kind: access.kind }
    }
}

/// The samples must be sorted by time, and their accesses must be in the same order.
pub(super) fn refine(timeline: &mut Timeline) {
    drop_unconfirmed_guesses(timeline);
    fill_steady_addresses(timeline);
}

/// Each access, with the position of its sample.
fn all_accesses(timeline: &Timeline) -> impl Iterator<Item = (usize, &TimedSample, &Access)> {
    (0..timeline.sample_count()).flat_map(move |index| {
        timeline.accesses_of(index).iter().map(move |access| (index, timeline.sample(index), access))
    })
}

/// Keeps a guess only if the same thread was seen several times to make that very access, near in time. Samples
/// would not keep falling at the end of a loop that is long.
fn drop_unconfirmed_guesses(timeline: &mut Timeline) {
    const FEWEST_SIGHTINGS: usize = 3;
    const NEAR_NS: u64 = 1_000_000_000;
    let key = |sample: &TimedSample, access: &Access| (Operand::of(sample, access), access.address);
    let guesses = all_accesses(timeline).filter(|(.., access)| access.origin == Origin::Guessed);
    let mut sightings: HashMap<_, Vec<u64>> =
        guesses.map(|(_, sample, guess)| (key(sample, guess), Vec::new())).collect();
    if sightings.is_empty() {
        return;
    }
    for (_, sample, access) in all_accesses(timeline).filter(|(.., access)| access.origin != Origin::Guessed) {
        if let Some(times) = sightings.get_mut(&key(sample, access)) {
            times.push(sample.time);
        }
    }
    let is_confirmed = |sample: &TimedSample, guess: &Access| {
        let times = &sightings[&key(sample, guess)];
        let first = times.partition_point(|&seen| seen < sample.time.saturating_sub(NEAR_NS));
        times.get(first + FEWEST_SIGHTINGS - 1).is_some_and(|seen| seen.abs_diff(sample.time) <= NEAR_NS)
    };
    let mut kept = 0;
    for (sample, own) in &mut timeline.samples {
        let start = kept;
        for position in own.clone() {
            let access = timeline.accesses[position as usize];
            if access.origin != Origin::Guessed || is_confirmed(sample, &access) {
                timeline.accesses[kept as usize] = access;
                kept += 1;
            }
        }
        *own = start..kept;
    }
    timeline.accesses.truncate(kept as usize);
}

/// Gives a lost address back where the same thread used one address at that instruction both before and after, and
/// nearly always keeps to one address there.
fn fill_steady_addresses(timeline: &mut Timeline) {
    const FEWEST_SIGHTINGS: usize = 4;
    const SIGHTINGS_PER_CHANGE: usize = 10;
    let lost = all_accesses(timeline).filter(|(.., access)| access.address.is_none());
    // For each operand that lost an address: the samples that have one for it, and that address.
    let mut sightings: HashMap<_, Vec<(usize, u64)>> =
        lost.map(|(_, sample, access)| (Operand::of(sample, access), Vec::new())).collect();
    if sightings.is_empty() {
        return;
    }
    for (index, sample, access) in all_accesses(timeline) {
        if let Some((address, seen)) = access.address.zip(sightings.get_mut(&Operand::of(sample, access))) {
            seen.push((index, address));
        }
    }
    sightings.retain(|_, seen| {
        seen.sort_unstable();
        seen.dedup();
        let changes = seen.windows(2).filter(|pair| pair[0].1 != pair[1].1).count();
        seen.len() >= FEWEST_SIGHTINGS && changes * SIGHTINGS_PER_CHANGE <= seen.len()
    });
    for (index, (sample, own)) in timeline.samples.iter().enumerate() {
        let accesses = &mut timeline.accesses[own.start as usize..own.end as usize];
        for access in accesses.iter_mut().filter(|access| access.address.is_none()) {
            let Some(seen) = sightings.get(&Operand::of(sample, access)) else { continue };
            let next = seen.partition_point(|&(seen_in, _)| seen_in < index);
            let (before, after) = (seen[next.saturating_sub(1)].1, seen[next.min(seen.len() - 1)].1);
            access.address = (before == after).then_some(before);
        }
    }
}
