//! Words the notes for a recording that is cut short or damaged.

use super::{MAX_NOTES, Replay};
use crate::note::Note;
use crate::perfdata::{Ending, Reader};
use crate::sorting::SortedSet;

/// What was wrong with single records.
#[derive(Default)]
pub struct Faults {
    pub unknown_ids: SortedSet<u64>,
    pub misplaced: usize,
    pub running_above_enabled: usize,
    pub backwards: usize,
    pub malformed: usize,
    pub incomplete_rounds: usize,
    pub stats_this_round: usize,
    pub stats_per_round: Option<usize>,
}

impl Replay {
    pub(super) fn note_faults(&mut self) {
        let faults = &self.faults;
        // After its last interval, perf writes one more set of counts and no round.
        let is_perfs_tail =
            !self.is_own && self.config.interval > 0 && faults.stats_per_round == Some(faults.stats_this_round);
        let ends_early = faults.stats_this_round > 0 && !is_perfs_tail || self.is_own && !self.reading.last;
        // A signal also ends `-r` early. The recorder then finishes the file and writes its features, and nothing is
        // missing from it.
        let (runs, planned) = (self.whole_runs, self.presentation.runs);
        let lacks_runs = runs < planned && self.reader.features.0.is_empty();
        let ending = match self.reader.ending {
            Ending::Whole if !ends_early && lacks_runs => {
                Some(format!("The recording ends after {runs} of its {planned} runs."))
            }
            Ending::Whole if !ends_early => None,
            Ending::Whole if !self.reader.is_pipe && faults.stats_this_round == 0 => {
                Some("The recording ends early: its recorder could not go on.".to_owned())
            }
            Ending::Unfinished => Some(
                "The recording is cut short: its recorder was killed, or is still running. Only its complete readings \
                 are shown."
                    .to_owned(),
            ),
            Ending::Damaged(offset) => Some(format!(
                "The recording is damaged at byte {offset}. Only the complete readings before that are shown."
            )),
            Ending::Whole | Ending::Cut => {
                Some("The recording is cut short. Only its complete readings are shown.".to_owned())
            }
        };
        let left_out = self.run_notes.saturating_sub(MAX_NOTES);
        let more = (left_out > 0).then(|| format!("The recording has {left_out} more notes."));
        let ids: Vec<String> = faults.unknown_ids.iter().map(u64::to_string).collect();
        let problems = [
            (ids.len(), format!("counts with an unknown counter id ({}) were left out", ids.join(", "))),
            (
                faults.misplaced,
                format!("{} counts for a CPU or thread that was not counted were left out", faults.misplaced),
            ),
            (
                faults.running_above_enabled,
                format!("{} counts have a running time above their enabled time", faults.running_above_enabled),
            ),
            (faults.backwards, format!("{} counts are lower than in the reading before", faults.backwards)),
            (faults.malformed, format!("{} records are malformed", faults.malformed)),
            (
                faults.incomplete_rounds,
                format!("{} readings do not have as many counts as the first", faults.incomplete_rounds),
            ),
        ];
        let damage = problems
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(_, problem)| format!("The recording is damaged: {problem}."));
        self.notes.extend(ending.into_iter().chain(more).chain(damage).map(Note::from));
    }
}

pub fn why_empty(reader: &Reader, is_of_stat: bool) -> &'static str {
    match reader.ending {
        // Nothing marks the end of a pipe.
        Ending::Whole if reader.is_pipe && is_of_stat => {
            ": it is cut short, or its run could not start\nLook at what the recorder printed."
        }
        Ending::Whole if is_of_stat => {
            ": its run could not start, or there was no room for them\nLook at what the recorder printed."
        }
        Ending::Whole => {
            "\nIt is not a stat recording, or its run could not start. Record with `percache stat record`."
        }
        Ending::Unfinished => {
            ": it is cut short, because its recorder was killed or is still running\nWith -I, counts are saved at each interval."
        }
        Ending::Cut => ": it is cut short before the end of its first reading\nCopy it again in full, or record again.",
        Ending::Damaged(_) => ": it is damaged before the end of its first reading\nCopy it again, or record again.",
    }
}
