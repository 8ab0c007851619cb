//! Compares two recordings of counts.
//!
//! A confidence interval needs several observations on each side. Repeated runs supply them. A single run that was
//! recorded at intervals is instead cut into at most 16 consecutive *batches*, whose rates are the observations. Using
//! the intervals themselves would make the confidence interval too narrow, since neighbouring ones are alike.

use std::rc::Rc;

use super::counts::{Criteria, Pairing};
use super::figures::{Figure, Figures, totals_view};
use super::limits::{Look, listed};
use super::machines::Hardware;
use super::runs::{Flaws, Runs};
use super::{CompareError, per_cache};
use crate::analysis::counts::recording::{Replay, ReplayError};
use crate::analysis::counts::{Reading, Reporter, View, misses_most};
use crate::machine::{CacheLevel, Grouping, GroupingError, Topology};
use crate::note::NoteKind;
use crate::report::compare::{Changes, Comparison, FigureKind, Per, Side};
use crate::report::stat::{OF_PROCESSES, OF_THREADS};

/// The batches double in length whenever there are this many.
const MAX_BATCHES: usize = 16;
/// The limit on the number of runs times the number of figures, in one recording.
const MAX_VALUES: usize = 1 << 22;

/// The readings of one run that end its batches: every one, then every second, and so on.
#[derive(Default)]
struct Batches {
    ends: Vec<Reading>,
    seen: u64,
    doublings: u32,
}

impl Batches {
    fn add(&mut self, reading: &Reading) {
        self.seen += 1;
        if self.seen.is_multiple_of(1 << self.doublings) {
            self.ends.push(reading.clone());
        }
        if self.ends.len() == MAX_BATCHES {
            self.ends = std::mem::take(&mut self.ends).into_iter().skip(1).step_by(2).collect();
            self.doublings += 1;
        }
    }

    /// Returns the readings that end the batches. A short remainder is joined to the batch before it.
    fn finish(mut self, last: &Reading) -> Vec<Reading> {
        let usual = self.ends.first().map_or(0, |first| first.time);
        self.ends.retain(|end| last.time.saturating_sub(end.time) > usual / 2);
        self.ends.push(last.clone());
        self.ends
    }
}

/// A recording, read to its end.
pub struct Counted {
    name: String,
    subject: String,
    hardware: Hardware,
    counts_cpus: bool,
    /// Whether it watches CPUs or running tasks at intervals, in which case its length is arbitrary.
    is_open_ended: bool,
    totals: Figures,
    rates: Figures,
    is_batched: bool,
    runs: Runs,
    /// Whether it is the recording of a command, but does not say how that command ended.
    lacks_status: bool,
    notes: Vec<String>,
}

impl Counted {
    /// With a `level`, it also reads the figures of each cache, and fails if the recording does not have them.
    pub fn read(name: String, mut replay: Replay, level: Option<CacheLevel>) -> Result<Self, ReplayError> {
        level.map(|level| replay.grouping(Some(Grouping::Cache(level)))).transpose()?;
        let ungroupable =
            |error: GroupingError| ReplayError::Ungroupable { grouping: Grouping::Global, reason: error.to_string() };
        replay.plan.events.iter_mut().for_each(|event| event.hidden = false);
        replay.plan.all_threads = false;
        let (plan, machine) = (replay.plan.clone(), std::mem::take(&mut replay.machine));
        let hardware = Hardware::new(machine.model, machine.cpu_id, &machine.topology);
        let topology: Rc<Topology> = Rc::new(machine.topology);
        let view = View { scale: replay.config.scale, ..totals_view() };
        let reporters = |intervals| {
            let reporter =
                |grouping| Reporter::new(&plan, topology.clone(), View { grouping, intervals, ..view.clone() });
            Ok((reporter(view.grouping)?, level.map(Grouping::Cache).map(reporter).transpose()?))
        };
        let (mut reporter, mut by_cache) = reporters(false).map_err(ungroupable)?;
        let ([mut totals, mut rates], mut batches) = ([level; 2].map(Figures::with_caches), Batches::default());
        let (mut runs, mut has_status) = (Runs::default(), false);
        let mut add_run = |run: &Reading, totals: &mut Figures| {
            runs.add(run);
            let has_ending = run.exit_status.is_some() || run.stopped;
            has_status |= has_ending;
            // A recording that does not say how a run ended does not say whether its counters were dropped either.
            runs.lost_counters |= !has_ending && run.counting_time == run.time && misses_most(&plan, run);
            for report in reporter.take(&plan, run).map_err(ungroupable)? {
                for (figures, per) in [(&mut *totals, Per::Run), (&mut rates, Per::Second)] {
                    figures.add_wall_time(run.time);
                    figures.add(&report, &plan, per, run.counting_time);
                }
            }
            for report in by_cache.as_mut().map_or(Ok(Vec::new()), |it| it.take(&plan, run)).map_err(ungroupable)? {
                for (figures, per) in [(&mut *totals, Per::Run), (&mut rates, Per::Second)] {
                    figures.per_cache.iter_mut().for_each(|caches| caches.add(&report, &plan, per, run.counting_time));
                }
            }
            Ok::<_, ReplayError>(())
        };
        // The end of the first run, or as far as it goes.
        let (mut first_run, mut notes) = (Reading::default(), Vec::new());
        while replay.advance()? {
            let reading = replay.reading();
            if totals.reports == 0 {
                batches.add(reading);
                first_run.clone_from(reading);
            }
            let places = totals.per_cache.as_ref().map_or(0, |caches| caches.places.len());
            if reading.last && totals.reports * totals.all.len() * (1 + places) >= MAX_VALUES {
                notes.push(format!("Only its first {} runs are compared.", totals.reports));
                break;
            } else if reading.last {
                add_run(reading, &mut totals)?;
            }
        }
        if totals.reports == 0 && !first_run.counts.is_empty() {
            add_run(&Reading { last: true, stopped: replay.is_own, ..first_run.clone() }, &mut totals)?;
        }
        let ends = batches.finish(&first_run);
        let is_batched = totals.reports == 1 && ends.len() > 1;
        if is_batched {
            let (mut reporter, mut by_cache) = reporters(true).map_err(ungroupable)?;
            rates = Figures::with_caches(level);
            let mut start = 0;
            for end in &ends {
                let length = end.counting_time.saturating_sub(std::mem::replace(&mut start, end.counting_time));
                for report in reporter.take(&plan, end).map_err(ungroupable)? {
                    rates.add(&report, &plan, Per::Second, length);
                }
                if let Some((reporter, caches)) = by_cache.as_mut().zip(rates.per_cache.as_mut()) {
                    let reports = reporter.take(&plan, end).map_err(ungroupable)?;
                    reports.iter().for_each(|report| caches.add(report, &plan, Per::Second, length));
                }
            }
            rates.add_wall_time(first_run.time);
        }
        // The rows say why an event was not counted, and totals need no grouping.
        notes.extend(replay.notes.into_iter().filter_map(|note| note.text_unless(NoteKind::Refusal)));
        let counts_cpus = plan.threads.is_empty();
        let is_attached =
            plan.subject.starts_with(OF_PROCESSES) || replay.is_own && plan.subject.starts_with(OF_THREADS);
        Ok(Self {
            is_open_ended: replay.config.interval > 0 && (counts_cpus || is_attached),
            lacks_status: !has_status && !counts_cpus && !is_attached,
            runs,
            subject: plan.subject,
            name,
            hardware,
            counts_cpus,
            totals,
            rates,
            is_batched,
            notes,
        })
    }

    fn figures(&self, per: Per) -> &Figures {
        if per == Per::Run { &self.totals } else { &self.rates }
    }

    fn events(&self) -> impl Iterator<Item = &Figure> {
        self.totals.all.iter().filter(|figure| figure.key.kind == FigureKind::Event && figure.is_counted())
    }

    fn side(&self, per: Per) -> Side {
        Side {
            name: self.name.clone(),
            target: Some(self.subject.clone()),
            machine: self.hardware.description(),
            runs: Some(self.totals.reports),
            batches: (per == Per::Second && self.is_batched).then_some(self.rates.reports),
            samples: None,
        }
    }
}

/// Merges the notes of both sides. One that both have is given once, and any other after its file's name.
pub fn merged_notes(sides: [(&str, &[String]); 2]) -> Vec<String> {
    let [(before, old), (after, new)] = sides;
    let of_before = old.iter().map(|note| if new.contains(note) { note.clone() } else { format!("{before}: {note}") });
    of_before.chain(new.iter().filter(|note| !old.contains(note)).map(|note| format!("{after}: {note}"))).collect()
}

fn require_common_event(before: &Counted, after: &Counted) -> Result<(), CompareError> {
    if before.events().any(|event| after.totals.get(&event.key).is_some_and(Figure::is_counted)) {
        return Ok(());
    }
    let [old, new] = [before, after].map(|side| format!("{} has {}.", side.name, listed(side.events())));
    let has_namesake = |one: &Counted, other: &Counted| {
        one.events().any(|event| other.events().any(|namesake| namesake.answers_to(&event.name, true)))
    };
    let advice = match has_namesake(before, after) || has_namesake(after, before) {
        true => "Modifiers such as :u change what is counted. Record both with the same -e, as the same user.",
        false => "Record both with the same -e.",
    };
    Err(CompareError::NothingInCommon(format!("{old}\n{new}\n{advice}")))
}

/// Compares two recordings. `events` selects events by name, and selects all if it is empty.
pub fn compare_counts(
    [before, after]: &[Counted; 2],
    events: &[String],
    per: Option<Per>,
    criteria: &Criteria,
) -> Result<Comparison, CompareError> {
    if !before.runs.lost_counters && !after.runs.lost_counters {
        require_common_event(before, after)?;
    }
    let chosen = per.unwrap_or(if before.is_open_ended && after.is_open_ended { Per::Second } else { Per::Run });
    let sides = [before.figures(chosen), after.figures(chosen)];
    let flaws = Flaws::find([before, after].map(|side| (side.name.as_str(), &side.runs)), chosen);
    let pairing = Pairing { sides, flaws: &flaws, look: Look::First, interleaved: false, per: chosen };
    let changes = pairing.changes(events, criteria)?;
    let per_cache = per_cache::changes(&pairing, &changes);

    let mut warnings = flaws.into_warnings();
    warnings.extend(before.hardware.warning(&after.hardware));
    if before.counts_cpus != after.counts_cpus || before.counts_cpus && before.subject != after.subject {
        warnings.push(format!("The targets differ: {} against {}.", before.subject, after.subject));
    }
    let mut notes = merged_notes([(&before.name, &before.notes), (&after.name, &after.notes)]);
    for side in [before, after].into_iter().filter(|side| side.lacks_status && changes.gate.is_some()) {
        notes.push(format!("{} does not say how its command ended, so the gate assumes that it succeeded.", side.name));
    }
    if per.is_none() && chosen == Per::Second {
        notes.push(
            "Counts are per second, because both recordings count CPUs or tasks at intervals. `--per run` gives \
             totals."
                .into(),
        );
    } else if per.is_none() && before.counts_cpus && after.counts_cpus {
        notes.push("Counts of whole CPUs grow with the length of a run. `--per second` compares rates.".into());
    } else if per.is_none() && before.is_batched && after.is_batched {
        notes.push(
            "These are totals. `--per second` compares the rates of the intervals, with a confidence interval.".into(),
        );
    }
    Ok(Comparison {
        before: before.side(chosen),
        after: after.side(chosen),
        changes: Changes::Counts(changes),
        per_cache,
        warnings,
        notes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch_ends(times: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (mut batches, mut last) = (Batches::default(), Reading::default());
        for time in times {
            last.time = time;
            batches.add(&last);
        }
        batches.finish(&last).iter().map(|end| end.time).collect()
    }

    #[test]
    fn batches_are_few_and_even_and_cover_the_run() {
        assert_eq!(batch_ends([100, 200, 300, 301]), [100, 200, 301]);
        assert_eq!(batch_ends([7]), [7]);
        assert_eq!(batch_ends(1..=1050), [128, 256, 384, 512, 640, 768, 896, 1050]);
    }
}
