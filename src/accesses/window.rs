//! Puts timer or ptrace samples in the order of their times, and cuts them into windows.
//!
//! What a sample means depends on what other threads did around the same time, so an analysis needs many samples in
//! memory at once. It never needs to look further than [`MARGIN_NS`], though. Holding one window at a time therefore
//! keeps the memory of a report the same however long the run was.
//!
//! Windows overlap. Each owns the samples in its middle, and has its neighbours' nearest samples as context:
//!
//! ```text
//! |      own samples      |margin|
//!                  |margin|      own samples      |margin|
//!                                          |margin|  own samples  |
//! ```
//!
//! A recording is not sorted, since each CPU has its own buffer. The caller says with each part that it adds how
//! early any later part can start, and the samples before that time are sorted and passed on.

use std::ops::Range;

use super::refine::refine;
use super::timeline::{SwitchFilter, TimedSample, Timeline};

pub const MARGIN_NS: u64 = 100_000_000;
/// A window owns at least this many samples, since thin contention shows only in many. It is four seconds of two
/// threads at the timer's first rate.
const LEAST_SAMPLES: usize = 1 << 15;
/// It also lasts at least this long, so that the margins are a small part of it however many threads there are.
const LEAST_NS: u64 = 5 * MARGIN_NS;

pub struct Window<'a> {
    /// The samples are sorted by time.
    pub timeline: &'a Timeline,
    /// The samples that are in no other window's `own`.
    pub own: Range<usize>,
}

#[derive(Default)]
pub struct Windows {
    unsorted: Timeline,
    /// An empty timeline that takes turns with `unsorted`, so that neither has to grow again.
    spare: Timeline,
    /// How many samples and switches were too late to be passed on when `unsorted` was last sorted.
    left_over: usize,
    /// The time of the last sample that was passed on.
    latest: u64,
    filter: SwitchFilter,
    current: Timeline,
    /// The position of the current window's first own sample.
    own_from: usize,
    /// The time at which its own samples end, once it has enough of them.
    own_until: Option<u64>,
}

impl Windows {
    /// No later part may have a sample or a switch before `later_parts_from`.
    pub fn add<E>(
        &mut self,
        part: &Timeline,
        later_parts_from: u64,
        visit: &mut impl FnMut(Window) -> Result<(), E>,
    ) -> Result<(), E> {
        self.unsorted.extend_from(part, 0..part.sample_count());
        self.unsorted.switches.extend_from_slice(&part.switches);
        // Waiting until there are twice as many keeps the sorting cheap when little can be passed on.
        if self.unsorted.sample_count() + self.unsorted.switches.len() >= 2 * self.left_over {
            self.pass_on(Some(later_parts_from), visit)?;
        }
        Ok(())
    }

    pub fn finish<E>(mut self, visit: &mut impl FnMut(Window) -> Result<(), E>) -> Result<(), E> {
        self.pass_on(None, visit)?;
        refine(&mut self.current);
        visit(Window { timeline: &self.current, own: self.own_from..self.current.sample_count() })
    }

    fn pass_on<E>(&mut self, before: Option<u64>, visit: &mut impl FnMut(Window) -> Result<(), E>) -> Result<(), E> {
        let mut sorted = std::mem::replace(&mut self.unsorted, std::mem::take(&mut self.spare));
        sorted.samples.sort_by_key(|(sample, _)| (sample.time, sample.pid, sample.tid));
        sorted.switches.sort_by_key(|switch| switch.time);
        let ready = before.map_or(sorted.sample_count(), |time| sorted.count_before(time));
        let mut switches = sorted.switches.iter().copied().peekable();
        for index in 0..ready {
            // Only a damaged file has a sample that is earlier than it was announced to be.
            self.latest = self.latest.max(sorted.sample(index).time);
            let sample = TimedSample { time: self.latest, ..*sorted.sample(index) };
            while let Some(switch) = switches.next_if(|switch| switch.time < sample.time) {
                self.filter.note_switch(switch, |kept| self.current.switches.push(kept));
            }
            self.end_window_if_due(sample.time, visit)?;
            self.filter.note_sample(|kept| self.current.switches.push(kept));
            self.current.push(sample, sorted.accesses_of(index));
        }
        while let Some(switch) = switches.next_if(|switch| before.is_none_or(|time| switch.time < time)) {
            self.filter.note_switch(switch, |kept| self.current.switches.push(kept));
        }
        self.unsorted.extend_from(&sorted, ready..sorted.sample_count());
        self.unsorted.switches.extend(switches);
        self.left_over = self.unsorted.sample_count() + self.unsorted.switches.len();
        sorted.clear();
        self.spare = sorted;
        Ok(())
    }

    /// `now` is the time of the sample that is about to be added.
    fn end_window_if_due<E>(&mut self, now: u64, visit: &mut impl FnMut(Window) -> Result<(), E>) -> Result<(), E> {
        let Some(end) = self.own_until else {
            let has_enough = self.current.sample_count() - self.own_from >= LEAST_SAMPLES
                && now.saturating_sub(self.current.sample(self.own_from).time) >= LEAST_NS;
            self.own_until = has_enough.then_some(now);
            return Ok(());
        };
        if now.saturating_sub(end) <= MARGIN_NS {
            return Ok(());
        }
        // The next window's part is copied first, since refining changes the accesses.
        let (mut next, shared_from) = (Timeline::default(), end - MARGIN_NS);
        next.extend_from(&self.current, self.current.count_before(shared_from)..self.current.sample_count());
        next.switches.extend(self.current.switches.iter().filter(|switch| switch.time >= shared_from));
        refine(&mut self.current);
        visit(Window { timeline: &self.current, own: self.own_from..self.current.count_before(end) })?;
        (self.own_from, self.own_until) = (next.count_before(end), None);
        // Copying the margin back is cheaper than growing the next window's lists from its size.
        self.current.clear();
        self.current.extend_from(&next, 0..next.sample_count());
        self.current.switches.extend(next.switches);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::super::Decoding;
    use super::*;
    use crate::recording::Sample;

    #[test]
    fn every_sample_is_owned_once_in_order_with_its_margins_and_no_window_grows() {
        const PERIOD: u64 = 250_000;
        const PER_PART: u64 = 1000;
        let (mut owned, mut windows) = (Vec::new(), Windows::default());
        let last = (100 * PER_PART - 1) * PERIOD + 1;
        let visit = &mut |Window { timeline, own }: Window| {
            let time = |index| timeline.sample(index).time;
            assert!(time(0) <= time(own.start).saturating_sub(MARGIN_NS - PERIOD));
            assert!(time(timeline.sample_count() - 1) >= last.min(time(own.end - 1) + MARGIN_NS - PERIOD));
            assert!(timeline.sample_count() < LEAST_SAMPLES + 3000);
            owned.extend(own.map(time));
            Ok::<_, Infallible>(())
        };
        // As in a recording, each round has all of one CPU's samples, and then all of the other's.
        for (round, cpu) in (0..100).flat_map(|round| [(round, 0), (round, 1)]) {
            let mut part = Timeline::default();
            for number in round * PER_PART..(round + 1) * PER_PART {
                let sample = Sample { time: number * PERIOD + cpu, tid: cpu as u32, ..Sample::default() };
                part.push(TimedSample::new(&sample, Decoding::Decoded, [0; 4]), &[]);
            }
            let Ok(()) = windows.add(&part, (round + cpu) * PER_PART * PERIOD, visit);
        }
        let Ok(()) = windows.finish(visit);
        assert!(owned.len() == 200_000 && owned.is_sorted_by(|time, next| time < next));
    }
}
