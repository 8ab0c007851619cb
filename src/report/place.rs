//! What `place` found: how long a command takes on each choice of CPUs, and which choice is best.

use serde::Serialize;

use super::compare::ChangeRow;
use crate::machine::CpuSet;

pub const UNPINNED: &str = "unpinned";
pub const ONE_CPU: &str = "one-cpu";

#[derive(Clone, Debug, Default, Serialize)]
pub struct PlaceReport {
    /// The number of CPUs in each placement but `unpinned` and `one-cpu`.
    pub size: usize,
    /// How often the command was measured under each placement. It is 0 for a dry run.
    pub runs: usize,
    /// The chance that all the intervals of the wall time hold together, in percent.
    pub confidence: Option<f64>,
    /// The confidence of each single interval, which is higher to allow for their number.
    pub confidence_of_each: Option<f64>,
    /// The placement that the others are compared with. It is `unpinned`, unless the command fails there.
    pub baseline: Option<String>,
    pub placements: Vec<Placement>,
    pub left_out: Vec<LeftOut>,
    /// The name of the placement to use. `None` means "do not pin".
    pub best: Option<String>,
    pub settings: Option<Settings>,
    /// The figures that cannot be counted here, by their reason.
    pub uncounted: Vec<Uncounted>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Placement {
    pub name: String,
    pub description: String,
    /// The other placements that come to the same CPUs.
    pub same_as: Vec<String>,
    pub cpus: CpuSet,
    /// How many cores, last-level caches and nodes those CPUs have. `None` where the kernel describes none.
    pub cores: usize,
    pub caches: Option<usize>,
    pub nodes: Option<usize>,
    /// The mean wall time.
    pub seconds: Option<f64>,
    /// The change in the wall time from the baseline, and the ends of its interval.
    pub change_percent: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub significant: Option<bool>,
    /// Why it has no figures.
    pub failure: Option<String>,
    /// The wall time, and then the counts that may explain it. In each, `before` is the baseline.
    pub figures: Vec<ChangeRow>,
}

/// A placement that this machine has, and that cannot be tried with these CPUs.
#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Uncounted {
    pub figures: Vec<String>,
    pub reason: String,
}

/// How to get a placement, in the syntax of each tool.
#[derive(Clone, Debug, Serialize)]
pub struct Settings {
    pub taskset: String,
    pub systemd: String,
    pub docker: String,
}

impl Settings {
    pub fn of(cpus: &CpuSet) -> Self {
        Self {
            taskset: format!("taskset -c {cpus}"),
            systemd: format!("AllowedCPUs={cpus}"),
            docker: format!("--cpuset-cpus={cpus}"),
        }
    }
}

impl PlaceReport {
    pub fn is_baseline(&self, placement: &Placement) -> bool {
        self.baseline.as_ref() == Some(&placement.name)
    }

    pub fn winner(&self) -> Option<&Placement> {
        self.placements.iter().find(|placement| self.best.as_ref() == Some(&placement.name))
    }
}
