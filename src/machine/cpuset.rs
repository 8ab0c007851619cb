//! Sets of CPU numbers, and the two ways in which the kernel spells them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::sorting::OrderBy;

/// The highest CPU number that is accepted. The largest kernel configuration has 8,192 CPUs.
pub const MAX_CPU: u32 = 32_767;

/// A sorted set of CPU numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CpuSet(#[serde(deserialize_with = "sorted_cpus")] Vec<u32>);

fn sorted_cpus<'de, Source: serde::Deserializer<'de>>(source: Source) -> Result<Vec<u32>, Source::Error> {
    let cpus = CpuSet::from(Vec::deserialize(source)?).0;
    match cpus.last() {
        Some(&last) if last > MAX_CPU => Err(serde::de::Error::custom(CpuListError::TooHigh(last))),
        _ => Ok(cpus),
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CpuListError {
    #[error("'{0}' is not a CPU number or range; write a list such as 0-3,8")]
    Malformed(String),
    #[error("the range {0}-{1} runs backwards; write {1}-{0}")]
    Backwards(u32, u32),
    #[error("CPU {0} is above the limit of {MAX_CPU}")]
    TooHigh(u32),
}

impl CpuSet {
    /// Reads a hexadecimal mask such as `00000001,000000ff`.
    pub fn from_mask(text: &str) -> Option<Self> {
        let mut cpus = Vec::new();
        let digits = text.trim().chars().rev().filter(|&digit| digit != ',');
        for (base, digit) in (0..=MAX_CPU).step_by(4).zip(digits) {
            let bits = digit.to_digit(16)?;
            cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| base + bit));
        }
        Some(Self(cpus))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().copied()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.position(cpu).is_some()
    }

    pub fn position(&self, cpu: u32) -> Option<usize> {
        self.0.binary_search(&cpu).ok()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.iter().filter(|&cpu| other.contains(cpu)).collect())
    }

    pub fn difference(&self, other: &Self) -> Self {
        Self(self.iter().filter(|&cpu| !other.contains(cpu)).collect())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|cpu| other.contains(cpu))
    }
}

impl From<Vec<u32>> for CpuSet {
    fn from(mut cpus: Vec<u32>) -> Self {
        cpus.sort_unstable();
        cpus.dedup();
        Self(cpus)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Vec::from_iter(cpus).into()
    }
}

impl FromStr for CpuSet {
    type Err = CpuListError;

    fn from_str(text: &str) -> Result<Self, CpuListError> {
        let mut ranges = Vec::new();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let number = |digits: &str| match digits.trim().parse::<u32>() {
                Ok(cpu) if cpu <= MAX_CPU => Ok(cpu),
                Ok(cpu) => Err(CpuListError::TooHigh(cpu)),
                Err(_) => Err(CpuListError::Malformed(part.to_owned())),
            };
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            let (low, high) = (number(low)?, number(high)?);
            if low > high {
                return Err(CpuListError::Backwards(low, high));
            }
            ranges.push((low, high));
        }
        // Overlapping ranges are trimmed before they are expanded, so that repeating a wide range costs no memory.
        ranges.order();
        let mut cpus: Vec<u32> = Vec::new();
        for (low, high) in ranges {
            let next = cpus.last().map_or(0, |last| last + 1);
            cpus.extend(low.max(next)..=high);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self.0.chunk_by(|low, high| low + 1 == *high).map(|run| match run {
            [low, .., high] => format!("{low}-{high}"),
            _ => run[0].to_string(),
        });
        formatter.pad(&ranges.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_may_be_unordered_spaced_and_overlapping() {
        let cpus: CpuSet = " 8, 0-2,1 - 3,\r\n".parse().unwrap();
        assert_eq!(cpus.to_string(), "0-3,8");
    }

    #[test]
    fn masks_count_from_the_right() {
        assert_eq!(CpuSet::from_mask("1,0000000A").unwrap().to_string(), "1,3,32");
        assert_eq!(CpuSet::from_mask("0x3"), None);
    }

    #[test]
    fn bad_lists_name_the_part() {
        assert_eq!("0,x".parse::<CpuSet>(), Err(CpuListError::Malformed("x".into())));
        assert_eq!("3-1".parse::<CpuSet>(), Err(CpuListError::Backwards(3, 1)));
        assert_eq!("0-40000".parse::<CpuSet>(), Err(CpuListError::TooHigh(40_000)));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn lists_round_trip(cpus in prop::collection::vec(0..300u32, 0..60)) {
            let cpus = CpuSet::from(cpus);
            prop_assert_eq!(cpus.to_string().parse(), Ok(cpus));
        }

        #[test]
        fn whatever_parses_is_sorted_and_in_range(text in "[0-9,x -]{0,24}") {
            if let Ok(cpus) = text.parse::<CpuSet>() {
                prop_assert!(cpus.0.is_sorted_by(|low, high| low < high));
                prop_assert!(cpus.iter().all(|cpu| cpu <= MAX_CPU));
            }
        }
    }
}
