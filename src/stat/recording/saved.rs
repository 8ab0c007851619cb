//! What percache adds to a recording, as JSON. docs/recordings.md describes it.
//!
//! Every field of these types is saved, so none can be left out. A new field needs
//! `#[serde(default)]`, and the recordings in tests/fixtures fail if an old one changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::machine::Topology;
use crate::machine::process::CpuTime;
use crate::perfdata::Provenance;
use crate::stat::Plan;
use crate::stat::reading::Dropped;

/// The private block. The grouping, interval and scaling are in perf's STAT_CONFIG record.
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    pub machine: SavedMachine,
    pub plan: Plan,
    pub presentation: Presentation,
    pub notes: Vec<String>,
    #[serde(default)]
    pub provenance: Provenance,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SavedMachine {
    pub model: Option<String>,
    pub cpu_id: Option<String>,
    pub topology: Topology,
    /// The literals of formulas, such as `smt_on`, and the number of each `chip` and `core` of POWER.
    pub constants: BTreeMap<String, u64>,
}

/// The flags of the run that shaped its output.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Presentation {
    pub instance_ids: bool,
    pub raw_counters: bool,
    pub hybrid_merge: bool,
    pub percore_show_thread: bool,
    pub hide_zero: bool,
    pub show_optional: bool,
    pub summary: bool,
    pub runs: u32,
    pub metric_only: bool,
    pub list_runs: bool,
    pub no_big_num: bool,
    pub no_csv_summary: bool,
}

/// Follows the fields of a STAT_ROUND record.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RoundTrailer {
    pub counting_time: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_time: Option<CpuTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<Dropped>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}
