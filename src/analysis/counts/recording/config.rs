//! Reads and writes perf's STAT_CONFIG record, which holds the grouping, the interval and whether counts are scaled.
//!
//! perf stores the grouping as a number, and has twice inserted a new grouping in the middle of its list. So mode 4 has
//! meant cores, then caches, then clusters. The numbering is told from the version of perf that wrote the file, and
//! from whether the record has the AGGR_LEVEL tag, which came with caches.

use crate::machine::{CacheLevel, Grouping};
use crate::perfdata::records::StatConfig;

const MODE: u64 = 0;
const INTERVAL: u64 = 1;
const SCALE: u64 = 2;
const AGGR_LEVEL: u64 = 3;
/// The AGGR_LEVEL that stands for the highest.
const LAST_LEVEL: u64 = 5;

/// The version of perf that percache's recordings claim, so that readers use that release's numbering.
pub const NUMBERING_VERSION: &str = "7.3";

const CACHE: Option<Grouping> = Some(Grouping::Cache(CacheLevel::Last));
const EVERYWHERE: [Grouping; 4] = [Grouping::Cpu, Grouping::Global, Grouping::Socket, Grouping::Die];
/// The modes from 4 up, in each of the three numberings. `None` is a number that perf never writes.
const BEFORE_CACHES: &[Option<Grouping>] = &[Some(Grouping::Core), Some(Grouping::Thread), None, Some(Grouping::Node)];
const BEFORE_CLUSTERS: &[Option<Grouping>] =
    &[CACHE, Some(Grouping::Core), Some(Grouping::Thread), None, Some(Grouping::Node)];
const CURRENT: &[Option<Grouping>] =
    &[Some(Grouping::Cluster), CACHE, Some(Grouping::Core), Some(Grouping::Thread), None, Some(Grouping::Node)];
/// The first release with `--per-cluster`.
const CLUSTERS_SINCE: (u32, u32) = (6, 9);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunSettings {
    pub grouping: Grouping,
    /// In milliseconds; 0 for none.
    pub interval: u64,
    pub scale: bool,
}

fn modes(later: &[Option<Grouping>]) -> impl Iterator<Item = Option<Grouping>> {
    EVERYWHERE.map(Some).into_iter().chain(later.iter().copied())
}

fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

impl RunSettings {
    pub fn to_record(self) -> StatConfig {
        let (kind, level) = match self.grouping {
            Grouping::Cache(CacheLevel::Level(level)) => (CACHE, level.into()),
            other => (Some(other), LAST_LEVEL),
        };
        let mode = modes(CURRENT).position(|mode| mode == kind).unwrap_or(1) as u64;
        StatConfig(vec![(MODE, mode), (INTERVAL, self.interval), (SCALE, self.scale.into()), (AGGR_LEVEL, level)])
    }

    /// `version` is that of the perf that wrote it.
    pub fn from_record(record: &StatConfig, version: Option<&str>, warnings: &mut Vec<String>) -> Self {
        let value = |wanted| record.0.iter().rfind(|(tag, _)| *tag == wanted).map(|(_, value)| *value);
        let unknown = record.0.iter().filter(|(tag, _)| *tag > AGGR_LEVEL).take(4);
        warnings.extend(
            unknown.map(|(tag, _)| format!("The recording has an unknown STAT_CONFIG tag, {tag}, which is ignored.")),
        );
        let (mode, release) = (value(MODE).unwrap_or(1), version.and_then(release));
        let later = match (value(AGGR_LEVEL), release) {
            (None, None) => BEFORE_CACHES,
            (None, Some(release)) if release < CLUSTERS_SINCE => BEFORE_CACHES,
            (Some(_), Some(release)) if release < CLUSTERS_SINCE => BEFORE_CLUSTERS,
            _ => CURRENT,
        };
        if release.is_none() && value(AGGR_LEVEL).is_some() && mode >= EVERYWHERE.len() as u64 {
            warnings.push(
                "The recording does not say which version of perf wrote it, so its grouping is read as perf 7.3 would \
                 write it."
                    .to_owned(),
            );
        }
        let grouping = match (modes(later).nth(mode as usize).flatten(), value(AGGR_LEVEL)) {
            (CACHE, Some(level @ 1..LAST_LEVEL)) => Grouping::Cache(CacheLevel::Level(level as u8)),
            (Some(grouping), _) => grouping,
            (None, _) => {
                warnings.push(format!("The recording has an unknown aggregation mode, {mode}, so these are totals."));
                Grouping::Global
            }
        };
        Self { grouping, interval: value(INTERVAL).unwrap_or(0), scale: value(SCALE) != Some(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mode_four_has_had_three_meanings() {
        let read = |tags: &[(u64, u64)], version| {
            let mut warnings = Vec::new();
            (RunSettings::from_record(&StatConfig(tags.to_vec()), version, &mut warnings).grouping, warnings.len())
        };
        let with_level = [(MODE, 4), (AGGR_LEVEL, 2)];
        assert_eq!(read(&[(MODE, 4)], Some("6.1.187")), (Grouping::Core, 0));
        assert_eq!(read(&[(MODE, 7)], None), (Grouping::Node, 0));
        assert_eq!(read(&with_level, Some("6.8.12")), (Grouping::Cache(CacheLevel::Level(2)), 0));
        assert_eq!(read(&with_level, Some("6.12.g1234")), (Grouping::Cluster, 0));
        assert_eq!(read(&with_level, None), (Grouping::Cluster, 1));
        assert_eq!(read(&[(MODE, 2), (9, 9)], Some("7.3")), (Grouping::Socket, 1));
    }

    #[test]
    fn every_grouping_round_trips() {
        for grouping in modes(CURRENT).flatten().chain([Grouping::Cache(CacheLevel::Level(4))]) {
            let config = RunSettings { grouping, interval: 100, scale: false };
            assert_eq!(RunSettings::from_record(&config.to_record(), Some(NUMBERING_VERSION), &mut Vec::new()), config);
        }
    }
}
