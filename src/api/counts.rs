//! Counts for each cache: of the caller's own code, or from a recording.

use std::path::Path;
use std::rc::Rc;

use super::{Error, open};
use crate::analysis::counts::recording::{Replay, ReplayError};
use crate::analysis::counts::{Reporter, View};
use crate::collect::counters::Region;
use crate::event_tables::Tables;
use crate::machine::{CacheLevel, Grouping, Machine};
use crate::report::stat::{Place, Row, StatReport};

/// Which caches to split the counts by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The first-level data caches.
    L1,
    /// The second level.
    L2,
    /// The third level.
    L3,
    /// The highest level that each CPU has.
    Last,
}

impl Level {
    fn grouping(self) -> Grouping {
        Grouping::Cache(match self {
            Self::L1 => CacheLevel::Level(1),
            Self::L2 => CacheLevel::Level(2),
            Self::L3 => CacheLevel::Level(3),
            Self::Last => CacheLevel::Last,
        })
    }
}

/// One event in one place: a row of `percache stat`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// The event's name. It ends in `:u` if this user may count user space only.
    pub event: String,
    /// The place as perf labels it, such as `S0-D0-L3-ID8`, or `all`.
    pub place: String,
    /// The CPUs of that place. Empty for `all`, and for a thread.
    pub cpus: Vec<u32>,
    /// The cgroup that a recording counted it in.
    pub cgroup: Option<String>,
    /// The value in `unit`, or why there is none.
    pub value: Result<f64, String>,
    /// Such as `msec`. Empty for a plain count.
    pub unit: String,
    /// The share of the time that it had a counter, from 0 to 1. Below 1, `value` is an estimate.
    pub coverage: f64,
}

fn counts(report: &StatReport) -> Vec<Count> {
    let count = |row: &Row| Count {
        event: row.series.name.clone(),
        place: row.place.to_string(),
        cpus: match &*row.place {
            Place::Scope { cpus, .. } if report.grouping.splits_cpus() => cpus.iter().collect(),
            _ => Vec::new(),
        },
        cgroup: row.series.cgroup.clone(),
        value: row.value().map_err(|missing| missing.reason(row.series.refusal.as_deref()).to_owned()),
        unit: row.series.unit.clone(),
        coverage: row.coverage(),
    };
    report.rows.iter().map(count).collect()
}

/// Runs `work`, and gives its result with a count of each event in each cache. It needs no root.
///
/// `events` is a list as for `percache stat -e`. They count the calling thread and the threads and processes that
/// `work` starts, but not threads that exist already, such as those of a pool. Each call opens a descriptor for each
/// event and CPU, outside the counted time, and raises the soft limit on open files if it must.
///
/// ```
/// use percache::{Level, count_per_cache};
///
/// match count_per_cache("task-clock,page-faults", Level::Last, || vec![1u8; 1 << 20]) {
///     Ok((buffer, counts)) => {
///         for count in &counts {
///             println!("{} {:?} {} {}", count.place, count.value, count.unit, count.event);
///         }
///         let faults = counts.iter().filter(|count| count.event.starts_with("page-faults"));
///         assert!(faults.filter_map(|count| count.value.as_ref().ok()).sum::<f64>() >= 1.0);
///         assert_eq!(buffer.len(), 1 << 20);
///     }
///     // Containers and some distributions deny perf events. The text has the fix.
///     Err(error) => eprintln!("{error}"),
/// }
/// ```
///
/// # Errors
///
/// Before `work` runs: if an event is unknown, if none can be counted, or if the machine lacks the level. An event that
/// is refused while others count has the reason in place of its [`value`](Count::value).
pub fn count_per_cache<T>(events: &str, level: Level, work: impl FnOnce() -> T) -> Result<(T, Vec<Count>), Error> {
    let machine = Machine::local(|| None);
    let region = Region { events, metrics: &[], grouping: level.grouping() };
    let (result, report) = region.count(&machine, &Tables::of(&machine), work).map_err(Error::of_counting)?;
    Ok((result, counts(&report)))
}

/// The totals of a recording from `percache stat record` or `perf stat record`, made on any machine.
///
/// They are split by the caches of `level`, or with `None` as the run split them. Intervals are summed, and repeated
/// runs averaged. A file that is cut short gives the intervals that it holds.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-1/per-cache.data");
/// for count in percache::read_counts(path, Some(percache::Level::Last))? {
///     println!("{} {:?} {}", count.place, count.value, count.event);
///     assert!(count.place.contains("-L3-"));
/// }
/// # Ok::<(), percache::Error>(())
/// ```
///
/// # Errors
///
/// If the file is not a recording of counts, or does not say which cache they happened in.
pub fn read_counts(path: impl AsRef<Path>, level: Option<Level>) -> Result<Vec<Count>, Error> {
    let path = path.as_ref();
    let totals = Replay::open(open(path)?).and_then(|replay| totals(replay, level));
    totals.map(|report| counts(&report)).map_err(|error| Error::of_replay(path, error))
}

fn totals(mut replay: Replay, level: Option<Level>) -> Result<StatReport, ReplayError> {
    let grouping = replay.grouping(level.map(Level::grouping))?;
    let ungroupable =
        |error: crate::machine::GroupingError| ReplayError::Ungroupable { grouping, reason: error.to_string() };
    let recorded = View::new(replay.presentation, grouping, replay.config.interval > 0, true);
    let view = View { summary: true, hide_zero: false, runs: u32::MAX, ..recorded };
    let topology = Rc::new(std::mem::take(&mut replay.machine.topology));
    let mut reporter = Reporter::new(&replay.plan, topology, view).map_err(ungroupable)?;
    while replay.advance()? {
        reporter.take(&replay.plan, replay.reading()).map_err(ungroupable)?;
    }
    reporter.finish().ok_or(ReplayError::NoCounts(""))
}
