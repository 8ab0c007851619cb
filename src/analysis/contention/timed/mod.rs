//! Finds contended cache lines in the samples of the timer and ptrace.
//!
//! These samplers see no cache miss. They show which line a thread was waiting for, and which lines other threads
//! were using at about that time. A sample is *contended* if another thread was running on another CPU at that
//! instant, used the same line shortly before and shortly after, and one of the two writes to it.
//!
//! The samples arrive in windows of time. For each window:
//!
//! 1. `schedule` works out which threads were running at each instant. `uses` sorts the accesses by line and says what
//!    each has to do with its sample's time, after `sweeps` has folded interleaved arrays.
//! 2. `line` finds the contended samples of each line, and whether they conflict over the same bytes.
//! 3. `totals` adds those to the sums of the whole run, and `programs` does so for each thread's CPU time.
//!
//! At the end, `verdict` picks the lines and arrays to report, `cost` estimates what each wastes, and `programs` says
//! which programs were seen well enough
//! to be judged. docs/internals/contention.md gives the rules, and docs/c2c.md their measured accuracy.
//!
//! Counting every line that two threads touch would be simpler, but it blames threads that merely hand lines to each
//! other, as the stages of a pipeline do.

mod cost;
mod line;
mod programs;
mod schedule;
mod sweeps;
#[cfg(test)]
mod tests;
mod totals;
mod unmet;
mod uses;
mod verdict;

use self::programs::Activity;
use self::schedule::{Presence, Schedule};
use self::sweeps::Arrays;
use self::totals::Totals;
use self::unmet::Unmet;
use self::uses::{LineUse, Threads};
use self::verdict::Judge;
use super::contended::{Analysis, Contended, is_in_library, rank};
use crate::accesses::Stream;
use crate::accesses::window::Window;
use crate::perfdata::{PerfDataError, Sampler};
use crate::program::Location;
use crate::recording::{Locator, ProcessId, Tasks};
use crate::sorting::SortedSet;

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
    let mut analysis =
        Analysis { programs, ..detector.finish(is_selected, &|code| is_in_library(stream.program, code)) };
    if presence == Presence::Spacing && analysis.samples > 0 {
        let note = "The recording has no context switch records, so threads that only take turns on a CPU may seem to \
             contend. Record with --switch-events.";
        analysis.notes.push(note.to_owned());
    }
    Ok(analysis)
}

struct Detector<'a> {
    locator: Locator<'a>,
    presence: Presence,
    line_size: u64,
    activity: Activity<'a>,
    arrays: Arrays,
    totals: Totals,
    unmet: Unmet,
}

impl<'a> Detector<'a> {
    fn new(tasks: &'a Tasks, presence: Presence, line_size: u64) -> Self {
        let (locator, activity) = (Locator::new(tasks), Activity::new(tasks));
        Self {
            locator,
            presence,
            line_size,
            activity,
            arrays: Arrays::default(),
            totals: Totals::default(),
            unmet: Unmet::default(),
        }
    }

    fn add(&mut self, window: &Window) {
        let threads = Threads::of(window.timeline, &mut self.locator);
        let schedule = Schedule::new(window.timeline, &threads, self.presence);
        self.activity.add(window, &threads, &schedule);
        self.totals.make_room();
        let uses = uses::by_line(window, &threads, &mut self.arrays, self.line_size, &mut self.locator);
        let context = line::Context { window, threads: &threads, schedule: &schedule, line_size: self.line_size };
        let lines = uses.chunk_by(|first: &LineUse, second| first.line == second.line);
        let seldom_parallel = self.activity.seldom_parallel();
        let contended = lines.filter_map(|uses| {
            let contention = context.contention_on(uses);
            let process = threads.all[context.thread_number(&uses[0]) as usize].process;
            if seldom_parallel.contains_key(&process) {
                let is_rival = |thread| !self.activity.is_jvm_service(thread);
                self.unmet.add(&context, uses, contention.as_ref(), is_rival);
            }
            Some((uses, contention?))
        });
        self.totals.add(&context, contended.collect());
    }

    fn finish(self, is_selected: impl Fn(ProcessId) -> bool, is_in_library: &dyn Fn(Location) -> bool) -> Analysis {
        let Self { activity, arrays, totals, line_size, unmet, .. } = self;
        let (notes, time_by_process) = (Vec::from_iter(totals.note_on_dropped_lines()), activity.time_by_process());
        let program_ns = |processes: &SortedSet<ProcessId>| {
            let times = processes.iter().filter_map(|process| time_by_process.get(process));
            times.fold(0u64, |sum, &time| sum.saturating_add(time))
        };
        let judge = Judge { line_size, arrays: &arrays, program_ns: &program_ns, is_in_library };
        let mut lines = judge.findings(totals.into_lines());
        lines.retain(|line: &Contended| line.touches.iter().any(|touch| is_selected(touch.data.process)));
        rank(&mut lines);
        let unmet = unmet.into_lines(&activity.seldom_parallel(), &program_ns);
        let (samples, threads, coverage) = activity.overall(is_selected);
        Analysis { samples, threads, coverage: Some(coverage), lines, unmet, notes, ..Analysis::default() }
    }
}
