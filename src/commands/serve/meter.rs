//! Works out what one counter adds to the totals at each reading, including an estimate for multiplexing.

use crate::analysis::counts::Count;

/// In nanoseconds. The kernel gives each event a turn every few milliseconds. A longer wait is therefore not
/// multiplexing, and is not estimated from the next turn.
const LONGEST_WAIT: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    pub last: Count,
    /// Since the reading before.
    pub change: Count,
    /// An estimate of the events that occurred since the reading before, but were not counted.
    pub missed: f64,
    /// The enabled time of recent readings in which the event never had a counter. It is carried over to the next
    /// estimate. Otherwise a client that scraped every millisecond would lower the estimates for all clients.
    waited: u64,
}

impl Meter {
    pub fn take(&mut self, now: Count) {
        (self.change, self.last, self.missed) = (now.since(self.last), now, 0.0);
        let Count { value, enabled, running } = self.change;
        if running == 0 {
            self.waited = self.waited.saturating_add(enabled);
            return;
        }
        let waited = Some(std::mem::take(&mut self.waited)).filter(|&waited| waited < LONGEST_WAIT).unwrap_or(0);
        self.missed = value as f64 * (enabled.saturating_sub(running) + waited) as f64 / running as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// One event in each millisecond, of which `counts` says whether it had a counter.
    fn estimate(milliseconds: u64, between_readings: u64, counts: impl Fn(u64) -> bool) -> f64 {
        let (mut meter, mut count, mut total) = (Meter::default(), Count::default(), 0.0);
        for time in 1..=milliseconds {
            let value = u64::from(counts(time));
            count = count.plus(Count { value, enabled: MILLISECOND, running: value * MILLISECOND });
            if time % between_readings == 0 {
                meter.take(count);
                total += meter.change.value as f64 + meter.missed;
            }
        }
        total
    }

    #[test]
    fn the_estimate_does_not_depend_on_how_often_it_is_read() {
        for between_readings in [1, 2, 3, 40, 1200] {
            assert!((estimate(1200, between_readings, |time| time % 12 > 8 || time % 12 == 0) - 1200.0).abs() < 1e-6);
        }
    }

    #[test]
    fn a_long_wait_is_not_made_up_for() {
        assert_eq!(estimate(5000, 1000, |time| time > 4000), 1000.0);
    }
}
