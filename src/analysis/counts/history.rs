//! Keeps a bounded number of evenly spaced readings, however long a run lasts.
//!
//! When the history is full, every second reading is dropped and the spacing doubles. Readings are totals since the
//! start, so dropping one only joins its interval to the next, and no count is lost.

use super::{Count, Reading};

const MAX_STEPS: usize = 120;
const MIN_STEPS: usize = 8;
/// A run whose readings are large keeps fewer of them, to stay within this.
const MAX_BYTES: usize = 64 << 20;

pub struct History {
    /// Every `stride`th reading, and the latest.
    readings: Vec<Reading>,
    pub stride: u64,
    pub intervals: u64,
}

impl History {
    pub fn new() -> Self {
        Self { readings: Vec::new(), stride: 1, intervals: 0 }
    }

    /// Readings after the end of the first run are left out.
    pub fn add(&mut self, reading: &Reading) {
        if self.readings.last().is_some_and(|latest| latest.last) {
            return;
        }
        let bytes = reading.counts.iter().map(Vec::len).sum::<usize>() * size_of::<Count>();
        let most = (MAX_BYTES / bytes.max(1)).clamp(MIN_STEPS, MAX_STEPS) & !1;
        if !self.intervals.is_multiple_of(self.stride) {
            self.readings.pop();
        } else if self.readings.len() >= most {
            self.readings = std::mem::take(&mut self.readings).into_iter().skip(1).step_by(2).collect();
            self.stride *= 2;
        }
        self.readings.push(reading.clone());
        self.intervals += 1;
    }

    pub fn readings(&self) -> &[Reading] {
        &self.readings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_are_even_and_end_with_the_latest_reading() {
        let mut history = History::new();
        for time in 1..=2000 {
            history.add(&Reading { time, ..Reading::default() });
            let expected = (1..=time).filter(|step| step % history.stride == 0 || *step == time);
            assert!(history.readings().iter().map(|reading| reading.time).eq(expected), "after {time}");
            assert!(history.readings().len() <= MAX_STEPS);
        }
        assert_eq!((history.intervals, history.stride), (2000, 32));
    }
}
