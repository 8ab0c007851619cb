//! Estimates how much of the time that threads stall on a line is wasted by its transfers.
//!
//! Not all of it is. An atomic instruction is slow even on a line that no other core wants, so a thread that counts all
//! the time spends all its time there, however seldom its neighbour looks in. But a line moves only when another thread
//! comes for it, and each move stalls both sides about equally. So what a thread loses is at most the other threads'
//! *pull* on the line, which is the time that they stall there themselves. For two threads, the cost is thus twice the
//! time of the rarer side. A thread that only reads loses the line only to writes.
//!
//! A plain store takes the line away without stalling, so its pull is estimated from how often it is seen instead.
//! A spin loop pulls at the line too, but its own time is waiting, and is never a cost.

use std::ops::AddAssign;

use crate::analysis::contention::chance::{self, Tally};
use crate::report::findings::{Cost, CostBasis};
use crate::report::percent;
use crate::sorting::SortedMap;

/// A transfer takes about as long as this many instructions.
const TRANSFER: f64 = 500.0;
/// A store is seen in the samples of this many instructions after it, and of up to this many before it.
const SEEN_AFTER: f64 = 8.0;
const SEEN_BEFORE: f64 = 64.0;

/// The time of the contended samples of some accesses, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// Stalled in a sample that only reads the line.
    pub reading: Tally,
    /// Stalled in a sample that also writes to it.
    pub writing: Tally,
    /// Just after a plain store that did not stall.
    pub storing: Tally,
    pub spinning: Tally,
    /// Shortly before a plain store. These samples have no stake in the line, and count only for the pull.
    pub nearing: Tally,
}

impl Times {
    pub fn samples(&self) -> u64 {
        self.reading.samples + self.writing.samples + self.storing.samples + self.spinning.samples
    }

    pub fn nanoseconds(&self) -> u64 {
        [self.writing, self.storing, self.spinning]
            .iter()
            .fold(self.reading.weight, |sum, it| sum.saturating_add(it.weight))
    }

    /// Returns the pull of the writes, and that of all the accesses.
    fn pull(&self, deviations: f64) -> [f64; 2] {
        // Either count can be too low: samples avoid quick instructions, and the path to a store may be unknown.
        let [after, before] = [self.storing, self.nearing].map(|tally| tally.shifted(deviations));
        let stores = (after / SEEN_AFTER).max((after + before) / (SEEN_AFTER + SEEN_BEFORE));
        let of_writes = self.writing.shifted(deviations) + stores * TRANSFER;
        [of_writes, of_writes + self.reading.shifted(deviations) + self.spinning.shifted(deviations)]
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        self.reading += other.reading;
        self.writing += other.writing;
        self.storing += other.storing;
        self.spinning += other.spinning;
        self.nearing += other.nearing;
    }
}

/// One of those who pull at a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Thread(u32),
    /// A task that moves between threads, known by the number of its group of bytes.
    Task(usize),
}

/// A party may be listed more than once.
pub fn estimate(times: &[(Party, Times)], program_ns: u64) -> Cost {
    let mut parties = SortedMap::<Party, Times>::new();
    times.iter().for_each(|&(party, times)| *parties.entry(party).or_default() += times);
    let waste = |deviations| {
        let all =
            parties.values().map(|it| it.pull(deviations)).fold([0.0; 2], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
        let lost = |own: &Times| {
            let [by_writes, by_all] = [0, 1].map(|kind| (all[kind] - own.pull(deviations)[kind]).max(0.0));
            (own.reading.shifted(deviations).min(by_writes) + own.writing.shifted(deviations)).min(by_all)
        };
        parties.values().map(lost).sum()
    };
    let waiting = parties.values().fold(0, |sum: u64, own| sum.saturating_add(own.spinning.weight));
    Cost { waiting: Some(percent(waiting, program_ns)), ..chance::cost(CostBasis::CpuTime, program_ns, waste) }
}
