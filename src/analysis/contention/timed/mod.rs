//! Finds contended cache lines in the samples of the timer and ptrace.
//!
//! These samplers see no cache miss. They show which line a thread was waiting for, and which lines other threads
//! were using at about that time. A sample is *contended* if another thread was running on another CPU at that
//! instant, used the same line shortly before and shortly after, and one of the two writes to it.
//!
//! The samples arrive in windows of time. For each window:
//!
//! 1. `schedule` works out which threads were running at each instant, and `uses` sorts the accesses by line.
//! 2. `line` counts the contended samples of each line, and whether they conflict over the same bytes.
//! 3. `totals` adds those counts to the sums of the whole run, and `programs` does so for each thread's CPU time.
//!
//! At the end, `verdict` picks the lines and arrays to report, and `programs` says which programs were seen well enough
//! to be judged. docs/software-sampling.md gives the rules and their measured accuracy.
//!
//! Counting every line that two threads touch would be simpler, but it blames threads that merely hand lines to each
//! other, as the stages of a pipeline do.

mod line;
mod programs;
mod schedule;
#[cfg(test)]
mod tests;
mod totals;
mod uses;
mod verdict;

use std::collections::BTreeSet;

use self::programs::Activity;
use self::schedule::{Presence, Schedule};
use self::totals::Totals;
use self::uses::{LineUse, Threads};
use self::verdict::Finding;
use super::contended::{Analysis, Contended};
use crate::accesses::Stream;
use crate::accesses::window::Window;
use crate::perfdata::{PerfDataError, Sampler};
use crate::recording::{Locator, ProcessId, Tasks};
use crate::report::findings::{Cost, Evidence, Interleaving, Verdict};
use crate::report::percent;

pub fn analyse(
    stream: Stream,
    line_size: u64,
    is_selected: impl Fn(ProcessId) -> bool,
) -> Result<Analysis, PerfDataError> {
    let recording = stream.recording;
    let presence = match recording.setting.sampler {
        Sampler::Ptrace => Presence::Rounds,
        _ if recording.has_switches() => Presence::Switches,
        _ => Presence::Spacing,
    };
    let mut detector = Detector::new(&recording.tasks, presence, line_size);
    stream.windows(|window| {
        detector.add(&window);
        Ok::<_, PerfDataError>(())
    })?;
    let programs = detector.activity.judge(recording, &is_selected);
    let mut analysis = Analysis { programs, ..detector.finish(is_selected) };
    if presence == Presence::Spacing && analysis.samples > 0 {
        let note = "The recording has no switch records, so threads that take quick turns may seem to contend. \
                    Record with --switch-events.";
        analysis.notes.push(note.to_owned());
    }
    Ok(analysis)
}

struct Detector<'a> {
    locator: Locator<'a>,
    presence: Presence,
    line_size: u64,
    activity: Activity,
    totals: Totals,
}

impl<'a> Detector<'a> {
    fn new(tasks: &'a Tasks, presence: Presence, line_size: u64) -> Self {
        let (locator, activity) = (Locator::new(tasks), Activity::new(tasks));
        Self { locator, presence, line_size, activity, totals: Totals::default() }
    }

    fn add(&mut self, window: &Window) {
        let threads = Threads::of(window.timeline, &mut self.locator);
        let schedule = Schedule::new(window.timeline, &threads, self.presence);
        self.activity.add(window, &threads, &schedule);
        self.totals.make_room();
        let uses = uses::by_line(window, self.line_size, &mut self.locator);
        let context = line::Context { window, threads: &threads, schedule: &schedule, line_size: self.line_size };
        for uses in uses.chunk_by(|first: &LineUse, second| first.line == second.line) {
            if let Some(contention) = context.contention_on(uses) {
                self.totals.add(&context, uses, contention);
            }
        }
    }

    fn finish(self, is_selected: impl Fn(ProcessId) -> bool) -> Analysis {
        let Self { activity, totals, line_size, .. } = self;
        let (notes, time_by_process) = (Vec::from_iter(totals.note_on_dropped_lines()), activity.time_by_process());
        let program_ns = |processes: &BTreeSet<ProcessId>| {
            let times = processes.iter().filter_map(|process| time_by_process.get(process));
            times.fold(0u64, |sum, &time| sum.saturating_add(time))
        };
        let mut findings = verdict::findings(totals.into_lines(), line_size, program_ns);
        findings.retain(|finding| finding.worst.processes().into_iter().any(&is_selected));
        let contended = |finding: Finding| {
            let whole = program_ns(&finding.worst.processes());
            contended(finding, whole, line_size)
        };
        let lines = findings.into_iter().map(contended).filter(|line| !line.touches.is_empty()).collect();
        let (samples, threads, coverage) = activity.overall(is_selected);
        Analysis { samples, threads, coverage: Some(coverage), lines, notes, ..Analysis::default() }
    }
}

fn contended(Finding { verdict, conflicts, line_count, worst }: Finding, program_ns: u64, line_size: u64) -> Contended {
    let samples = conflicts.samples();
    let same_bytes = if line_count == 1 { conflicts.same_bytes } else { conflicts.ever_overlapped };
    let (share, touches) = (percent(conflicts.nanoseconds, program_ns), worst.into_touches());
    let groups = super::groups::of(&touches, line_size);
    let interleaving = match &groups[..] {
        [first, second, ..] if line_count > 1 && verdict == Verdict::FalseSharing => first.ranges.get(1).map(|next| {
            let start = first.ranges[0].start;
            Interleaving { element_size: second.ranges[0].start - start, stride: next.start - start }
        }),
        _ => None,
    };
    Contended {
        verdict,
        mixed: verdict == Verdict::FalseSharing && same_bytes * 5 > samples,
        cost: Cost { percent: share, low: share, high: share, waiting: Some(0.0), ..Cost::default() },
        groups,
        interleaving,
        reason: (verdict == Verdict::Unknown).then(|| "its lines have too few samples to compare bytes".to_owned()),
        evidence: Evidence { other_bytes: samples - same_bytes, same_bytes, undecided: 0 },
        samples,
        percent: share,
        line_count,
        transfers: None,
        touches,
    }
}
