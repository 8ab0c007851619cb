//! What `c2c --measure` found: the CPU time that a command saves on one CPU, where no cache line moves.

use serde::Serialize;

/// Either the figures are present, or `reason` says why they are not. A percentage is one of the command's CPU time on
/// all of its CPUs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SharingCost {
    /// It is negative if the command needs more CPU time on one CPU.
    pub cpu_saved_percent: Option<f64>,
    /// The ends of its confidence interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub reason: Option<String>,
    /// Of the interval, in percent.
    pub confidence: f64,
    /// How often the command was run in each of the two ways.
    pub runs: usize,
    /// How many CPUs the command may use when it is not pinned.
    pub cpus: usize,
    /// The mean CPU time of a run on all of those CPUs, and on one.
    pub cpu_seconds: Option<f64>,
    pub one_cpu_seconds: Option<f64>,
    /// Whether the cost is large, and the findings account for less than half of it.
    pub unexplained: bool,
    /// The code whose samples vanish on one CPU, worst first. It is looked for only if the cost is unexplained.
    pub paid_by: Vec<PayingCode>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PayingCode {
    /// If the code is a library's, this is the user's function that called it.
    pub function: Option<String>,
    /// `file:line`.
    pub source: Option<String>,
    /// With the whole path.
    pub source_path: Option<String>,
    /// The instruction with the most samples, as `app+0x1234`.
    pub code: String,
    /// The time that it takes on all CPUs and not on one, as a percentage of all the samples on all CPUs.
    pub percent: f64,
}
