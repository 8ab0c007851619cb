//! What percache adds to a recording, as JSON. docs/internals/formats.md describes it.
//!
//! Every field of these types is saved, so none can be left out. A new field needs
//! `#[serde(default)]`, and the recordings in tests/fixtures fail if an old one changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::counts::Plan;
use crate::analysis::counts::reading::Dropped;
use crate::machine::Topology;
use crate::machine::process::CpuTime;
use crate::note::{Note, NoteKind};
use crate::perfdata::Provenance;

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

/// Recovers the kind of a stored note. Version 1 stores only the text, so these opening words are part of the format.
pub fn restore_note(text: String) -> Note {
    const OPENINGS: [(&str, NoteKind); 2] =
        [("Cannot count", NoteKind::Refusal), ("Events marked :u", NoteKind::UserOnly)];
    let known = OPENINGS.into_iter().find(|(opening, _)| text.starts_with(opening));
    Note { kind: known.map_or(NoteKind::General, |(_, kind)| kind), text }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::counts::{PlannedEvent, refusal_notes, user_only_note};
    use crate::event::Encoding;

    #[test]
    fn every_kind_of_note_survives_being_stored_as_text() {
        let refused: PlannedEvent = serde_json::from_value(serde_json::json!({
            "name": "cycles", "named_by_user": true, "pmu": "cpu", "role": "Core", "encoding": Encoding::new(0, 0),
            "scale": 1.0, "unit": "", "origin": 0, "per_core": false, "snapshot": false, "optional": false,
            "hidden": false, "refusal": "there is no core PMU.",
        }))
        .unwrap();
        let mut notes = refusal_notes([&refused].into_iter());
        notes.extend([user_only_note("it is denied."), Note::from("CPU 3 went offline.".to_owned())]);
        let restored: Vec<Note> = notes.iter().map(|note| restore_note(note.text.clone())).collect();
        assert_eq!((restored.len(), &restored), (3, &notes));
    }
}
