//! What changed between two commands or two recordings.

use serde::Serialize;

use super::findings::{GateOutcome, Region, Verdict};
use super::locality::Pattern;

/// The name of the figure that every comparison of counts starts with.
pub const WALL_TIME: &str = "wall-time";
/// The unit of every time.
pub const SECONDS: &str = "s";

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub before: Side,
    pub after: Side,
    #[serde(flatten)]
    pub changes: Changes,
    /// Under `--per-cache`, a row for each figure and cache. It never has a gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_cache: Option<CountChanges>,
    /// Reasons to doubt that the two sides can be compared.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Side {
    /// The command or the file, as it was given.
    pub name: String,
    /// What a recording counted.
    pub target: Option<String>,
    /// Of a recording.
    pub machine: Option<String>,
    pub runs: Option<usize>,
    /// How many batches the run's intervals were divided into. The batches take the place of repeated runs.
    pub batches: Option<usize>,
    /// The number of samples, for a recording that has them.
    pub samples: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Changes {
    Counts(CountChanges),
    Findings(Box<FindingChanges>),
}

impl Comparison {
    /// `None` without a gate.
    pub fn outcome(&self) -> Option<GateOutcome> {
        match &self.changes {
            Changes::Counts(counts) => counts.gate.as_ref().map(|gate| gate.outcome),
            Changes::Findings(findings) => findings.gate.as_ref().map(|gate| gate.outcome),
        }
    }
}

/// What the counts of events are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Run,
    Second,
}

#[derive(Clone, Debug, Serialize)]
pub struct CountChanges {
    /// The confidence level of every interval, in percent.
    pub confidence: f64,
    /// Whether the two commands were run in turns, so that each run is compared with the one next to it.
    pub interleaved: bool,
    pub per: Per,
    /// Wall time, then events, then metrics.
    pub rows: Vec<ChangeRow>,
    pub gate: Option<LimitGate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FigureKind {
    Time,
    Event,
    Metric,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChangeRow {
    pub name: String,
    /// The cache that the row is about, which its name also ends with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    pub kind: FigureKind,
    pub unit: String,
    /// Whether a fall is an improvement. It is false where that is not known.
    pub lower_is_better: bool,
    pub before: Option<Spread>,
    pub after: Option<Spread>,
    pub change: Option<Change>,
    /// Why the change could not be worked out.
    pub reason: Option<String>,
}

/// One figure over the runs or batches of one side.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub mean: f64,
    /// The standard deviation, and that as a percentage of the mean.
    pub deviation: Option<f64>,
    pub deviation_percent: Option<f64>,
    pub min: f64,
    pub max: f64,
    pub count: usize,
    /// Whether it was scaled up for time spent waiting for a counter.
    pub estimated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// In the row's unit.
    pub difference: f64,
    pub difference_interval: Option<Interval>,
    /// `None` for a change from 0.
    pub percent: Option<f64>,
    /// The confidence interval of `percent`. It is also `None` if the earlier figure is not significantly above 0.
    pub interval: Option<Interval>,
    /// `None` where a side has one run.
    pub significant: Option<bool>,
    /// The change in the typical run, which is the mean of the middle half of the runs. A rank test decides whether it
    /// is significant.
    pub typical: Shift,
    /// The change in the mean without the rarest runs at either end, with the significance of the whole mean.
    #[serde(skip)]
    pub without_rare_runs: Shift,
}

impl Change {
    pub fn by(&self, measure: Measure) -> Shift {
        match measure {
            Measure::Mean => {
                Shift { difference: self.difference, percent: self.percent, significant: self.significant }
            }
            Measure::Typical => self.typical,
        }
    }
}

/// The statistic that summarises the runs of one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Mean,
    Typical,
}

/// A change by one measure. The fields mean what those of [`Change`] do.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shift {
    pub difference: f64,
    pub percent: Option<f64>,
    pub significant: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitGate {
    pub outcome: GateOutcome,
    pub limits: Vec<LimitVerdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Above,
    Below,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitVerdict {
    pub name: String,
    /// A position in [`CountChanges::rows`].
    pub row: usize,
    pub direction: Direction,
    /// The size of the rise or fall that is allowed, in percent.
    pub limit: f64,
    /// Whether the change is past the limit, significantly or not.
    pub exceeded: bool,
    /// The measure that `exceeded` and the outcome rest on.
    pub measure: Measure,
    pub outcome: GateOutcome,
    /// Why the runs cannot be judged, if more runs would not help.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FindingChanges {
    /// The findings of `c2c`, which are those that the gate judges.
    #[serde(flatten)]
    pub lines: ChangeLists<FindingSummary>,
    pub gate: Option<FindingGate>,
    /// The findings of `mem`.
    pub mem: PatternChanges,
}

/// Each list is worst first.
#[derive(Clone, Debug, Serialize)]
pub struct ChangeLists<Summary> {
    pub new: Vec<FindingChange<Summary>>,
    pub gone: Vec<FindingChange<Summary>>,
    pub still_there: Vec<FindingChange<Summary>>,
}

impl<Summary> ChangeLists<Summary> {
    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.gone.is_empty() && self.still_there.is_empty()
    }
}

/// One finding before and after. Findings are matched between the recordings by their names.
#[derive(Clone, Debug, Serialize)]
pub struct FindingChange<Summary = FindingSummary> {
    pub before: Option<Summary>,
    pub after: Option<Summary>,
}

impl<Summary> FindingChange<Summary> {
    pub fn latest(&self) -> Option<&Summary> {
        self.after.as_ref().or(self.before.as_ref())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct PatternChanges {
    #[serde(flatten)]
    pub lists: ChangeLists<PatternSummary>,
    /// For each recording, why a pattern could have gone unseen in it.
    pub cannot_judge: FindingChange<String>,
}

/// One pattern of one loop on one object, in one recording. The fields are those of [`super::locality::Finding`].
#[derive(Clone, Debug, Serialize)]
pub struct PatternSummary {
    pub pattern: Pattern,
    pub object: String,
    pub region: Region,
    pub fields: Vec<String>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub samples: u64,
    pub percent: f64,
    pub working_set_bytes: u64,
    pub fix: Option<String>,
}

/// The contended lines that share a name in one recording. Fields other than sums and lists describe the worst of them.
#[derive(Clone, Debug, Serialize)]
pub struct FindingSummary {
    pub verdict: Verdict,
    /// The variable or type, or else the busiest function.
    pub name: Option<String>,
    pub region: Region,
    /// Without array indices.
    pub fields: Vec<String>,
    /// The code that touches it, as in `count_hits (server.c:20)`.
    pub sites: Vec<String>,
    pub line_count: usize,
    pub samples: u64,
    /// Its samples as a percentage of its program's samples.
    pub percent: f64,
    pub fix: Option<String>,
}

/// The result of `--fail-on`. A finding is given by its number in its own list, starting at 1.
#[derive(Clone, Debug, Serialize)]
pub struct FindingGate {
    pub outcome: GateOutcome,
    /// In percent of a program's samples.
    pub threshold: f64,
    /// New findings that reach the threshold.
    pub failed: Vec<usize>,
    /// New findings below it.
    pub minor: Vec<usize>,
    /// Findings that are still there and have grown.
    pub grown: Vec<usize>,
    /// Those that seem to have grown, with too few samples to tell.
    pub unclear: Vec<usize>,
}
