//! Counts, for each cache line, the loads that moved it between cores, in bounded memory.
//!
//! The first pass of `c2c` needs these counts to choose the few lines that its second pass looks at closely. A program
//! that streams data from one core to another moves every line of its buffers, so a complete table would grow with the
//! run. Up to [`MAX_LINES`] lines, the counts are exact. Past that, the less busy half of the table is dropped, and
//! counting goes on. A dropped line that moves again starts from zero, so a count is never too high.
//!
//! The second pass counts the chosen lines afresh, so their figures in the report stay exact.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::recording::{Owner, ResolvedAddress};

const MAX_LINES: usize = 200_000;
/// A line with one in this many of its owner's loads is dropped last, so that a program that moves many lines cannot
/// push out those of a quieter one. The reports choose only lines with at least this share.
const PROTECTED_SHARE: u64 = 1000;

#[derive(Default)]
pub struct MovedLines {
    loads: HashMap<ResolvedAddress, u64>,
    /// The loads of the lines that were dropped. An owner has an entry once it has lost a line.
    dropped: HashMap<Owner, u64>,
}

impl MovedLines {
    #[inline(always)]
    pub fn add(&mut self, line: ResolvedAddress, loads: u64) {
        match self.loads.get_mut(&line) {
            Some(known) => *known += loads,
            None => {
                self.loads.insert(line, loads);
                if self.loads.len() > MAX_LINES {
                    self.keep_busiest(MAX_LINES / 2);
                }
            }
        }
    }

    /// Sums the tables of a pass's worker threads. Lines are ranked only once all of their counts are in.
    pub fn merge(tables: impl IntoIterator<Item = Self>) -> Self {
        let mut tables = tables.into_iter();
        let mut all = tables.next().unwrap_or_default();
        for table in tables {
            for (line, loads) in table.loads {
                *all.loads.entry(line).or_default() += loads;
            }
            for (owner, loads) in table.dropped {
                *all.dropped.entry(owner).or_default() += loads;
            }
        }
        if all.loads.len() > MAX_LINES {
            all.keep_busiest(MAX_LINES);
        }
        all
    }

    /// `count` must be less than the number of lines in the table.
    #[cold]
    fn keep_busiest(&mut self, count: usize) {
        let totals = self.totals_by_owner();
        let rank = |(line, loads): (ResolvedAddress, u64)| {
            let is_protected = loads > 0 && loads * PROTECTED_SHARE >= totals[&line.owner()];
            (Reverse((is_protected, loads)), line)
        };
        let mut ranking: Vec<_> = self.loads.drain().map(rank).collect();
        ranking.select_nth_unstable(count);
        for (Reverse((_, loads)), line) in ranking.drain(count..) {
            *self.dropped.entry(line.owner()).or_default() += loads;
        }
        self.loads.extend(ranking.into_iter().map(|(Reverse((_, loads)), line)| (line, loads)));
    }

    /// The loads of each line that was kept.
    #[inline(always)]
    pub fn loads(&self) -> &HashMap<ResolvedAddress, u64> {
        &self.loads
    }

    /// Includes the loads of dropped lines, so that a line's share of its owner's loads is not overstated.
    pub fn totals_by_owner(&self) -> HashMap<Owner, u64> {
        let mut totals = self.dropped.clone();
        for (line, loads) in &self.loads {
            *totals.entry(line.owner()).or_default() += loads;
        }
        totals
    }

    pub fn note_on_dropped_lines(&self) -> Option<String> {
        if self.dropped.is_empty() {
            return None;
        }
        let dropped: u64 = self.dropped.values().sum();
        let total = dropped + self.loads.values().sum::<u64>();
        Some(format!(
            "More than {MAX_LINES} cache lines moved between cores, so only the busiest were kept. The ones that were \
             dropped had {dropped} of the {total} loads that the ranking is based on."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::ProcessId;

    fn line(pid: u32, number: usize) -> ResolvedAddress {
        ResolvedAddress::new(ProcessId { pid, generation: 0 }, None, 64 * number as u64)
    }

    #[test]
    fn a_flood_of_lines_stays_within_the_limit_and_spares_busy_lines_and_quiet_programs() {
        let mut moved = MovedLines::default();
        moved.add(line(1, 0), 6);
        moved.add(line(2, 0), 3);
        for number in 1..=2 * MAX_LINES {
            moved.add(line(1, number), 5);
            assert!(moved.loads().len() <= MAX_LINES);
        }
        assert_eq!([moved.loads()[&line(1, 0)], moved.loads()[&line(2, 0)]], [6, 3]);
        assert_eq!(moved.totals_by_owner()[&line(1, 0).owner()], 6 + 10 * MAX_LINES as u64);
    }
}
