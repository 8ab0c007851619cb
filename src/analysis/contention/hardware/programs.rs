//! Judges each program of a run from its hardware samples: would a contended line in it have been found?
//!
//! A program with one busy thread cannot contend. Any other needs enough samples from times when two of its threads
//! were on different CPUs, hardware that names the supplier of a load, and a verdict on each line that matters.
//!
//! Hardware samples do not measure time. To tell a program that was short from one that was sampled too seldom, a
//! thread's CPU time is estimated from its samples: each stands for one interval of the events' frequency, but
//! together they stand for no more than the time from the first to the last. The estimate is not reported.

use super::slices::SLICE_NS;
use super::survey::{SampleTotals, Survey};
use crate::analysis::contention::contended::Contended;
use crate::analysis::contention::programs::{Judgement, Outcome, SHORTEST_JUDGED_NS};
use crate::analysis::contention::sets::Sets;
use crate::recording::{ProcessId, Recording, Tasks, is_kernel_address};
use crate::report::findings::Verdict;
use crate::sorting::{OrderBy, SortedMap, SortedSet};

const FEWEST_PARALLEL_SAMPLES: u64 = 200;
/// A program's other threads count as idle if together they have at most one in this many of its samples, and less than
/// [`IDLE_NS`] of CPU time.
const IDLE_SHARE: u64 = 20;
const IDLE_NS: u64 = SHORTEST_JUDGED_NS / 5;
/// A line without a verdict keeps its program from being judged if it has this share of the program's samples.
const WEIGHTY_PERCENT: f64 = 1.0;
/// Such a line must also have been moving: at least one in this many of its samples is a transfer.
const MOVING_SHARE: u64 = 10;
/// A gap in a trace is taken to have lost as many samples as the usual buffer holds.
const SAMPLES_PER_GAP: u64 = 1 << 16;

/// Returns the reason why no program of the run can be judged, in whole sentences, if there is one.
fn obstacle(recording: &Recording, survey: &Survey) -> Option<String> {
    let all = survey.sum_of(survey.processes.keys().copied());
    let losses = recording.losses();
    Some(if all.loads == 0 {
        "No sample is a load with a data source (the cache that served it), so there is no way to see a cache line \
         move between cores. Record with `percache c2c record`."
            .to_owned()
    } else if let Some(blindness) = survey.blindness {
        format!("{blindness}. Record with `--sampler timer`.")
    } else if survey.has_peer_hits && !survey.has_stores {
        "No store was sampled. The loads show that data came from another core (a peer hit), but not whether that \
         core wrote it. Record stores too."
            .to_owned()
    } else if losses.trace_gaps.saturating_mul(SAMPLES_PER_GAP) >= all.samples {
        "Much of the trace may have been lost to full buffers. Record with larger buffers (-m) or a longer period \
         (-c)."
            .to_owned()
    } else {
        return None;
    })
}

/// Groups the sampled processes into programs. Processes that use the same shared memory form one program.
fn groups(survey: &Survey, tasks: &Tasks) -> Vec<Vec<ProcessId>> {
    let numbers: SortedMap<ProcessId, u32> = survey.processes.keys().copied().zip(0..).collect();
    let mut sets = Sets::new(numbers.len());
    let mut users = SortedMap::<u32, Vec<(ProcessId, u32)>>::new();
    for &(memory, process) in &survey.shared_memories {
        users.entry(memory).or_default().push((process, numbers[&process]));
    }
    for group in users.into_values().flat_map(|users| tasks.alive_together(users)) {
        group.iter().for_each(|&(_, number)| sets.join(group[0].1, number));
    }
    let mut groups = SortedMap::<u32, Vec<ProcessId>>::new();
    numbers.into_iter().for_each(|(process, number)| groups.entry(sets.find(number)).or_default().push(process));
    groups.into_values().collect()
}

/// What the samples show of one program's threads.
struct ThreadActivity {
    samples: u64,
    /// The samples from slices of time in which two threads were on different CPUs.
    parallel_samples: u64,
    /// Each thread's samples and estimated nanoseconds, with the busiest thread last.
    threads: Vec<(u64, u64)>,
}

impl ThreadActivity {
    fn of(processes: &[ProcessId], survey: &Survey) -> Self {
        let mut threads = SortedMap::<u32, SampleTotals>::new();
        for (tid, sums) in processes.iter().flat_map(|&process| survey.threads_of(process)) {
            *threads.entry(tid).or_default() += sums;
        }
        let estimate = |sums: &SampleTotals| {
            let span = sums.last_time - sums.first_time;
            let interval = survey.policy.interval;
            span.saturating_add(interval.unwrap_or(0)).min(sums.samples.saturating_mul(interval.unwrap_or(SLICE_NS)))
        };
        let mut threads: Vec<(u64, u64)> = threads.values().map(|sums| (sums.samples, estimate(sums))).collect();
        threads.order();
        Self {
            samples: threads.iter().map(|(samples, _)| samples).sum(),
            parallel_samples: survey.slices.parallel_samples(processes),
            threads,
        }
    }

    fn nanoseconds(threads: &[(u64, u64)]) -> u64 {
        threads.iter().fold(0, |sum, (_, time)| sum.saturating_add(*time))
    }

    fn has_one_busy_thread(&self) -> bool {
        let others = &self.threads[..self.threads.len() - 1];
        let their_samples: u64 = others.iter().map(|(samples, _)| samples).sum();
        their_samples.max(1) * IDLE_SHARE <= self.samples && Self::nanoseconds(others) < IDLE_NS
    }
}

/// Whether a line without a verdict could be one that fails a gate. A few of a thread's own lines move whenever it
/// changes CPU, and the kernel's lines are no part of a program.
fn could_be_contended(line: &Contended) -> bool {
    let moves_often = line.transfers.is_some_and(|transfers| transfers.count * MOVING_SHARE >= line.samples);
    moves_often && line.percent >= WEIGHTY_PERCENT && !is_kernel_address(line.touches[0].data.address)
}

/// Judges one program. `lines` are the contended lines that it touched. `is_concurrent` says that it had a second
/// thread or shared writable memory, whether or not the samples show that. `misses_threads` says that the
/// recorder's flags left some threads out.
fn outcome(activity: &ThreadActivity, lines: &[&Contended], is_concurrent: bool, misses_threads: bool) -> Outcome {
    let ThreadActivity { samples, parallel_samples, .. } = *activity;
    let (unknown, decided): (Vec<&Contended>, Vec<_>) = lines.iter().partition(|line| line.verdict == Verdict::Unknown);
    // However few the samples are, nothing is hidden if nearly all of them are on lines with a verdict.
    let is_accounted_for = decided.iter().map(|line| line.samples).sum::<u64>() * 10 >= samples * 9;
    let is_alone = !is_concurrent && activity.threads.len() == 1 || activity.has_one_busy_thread();
    if is_concurrent && misses_threads && parallel_samples < FEWEST_PARALLEL_SAMPLES && !is_accounted_for {
        return Outcome::Unseen("Some of its threads may not have been sampled. Sample all of its threads.".to_owned());
    }
    let is_well_sampled = parallel_samples >= FEWEST_PARALLEL_SAMPLES || is_accounted_for;
    let undecided = unknown.iter().find(|line| (is_concurrent || !is_alone) && could_be_contended(line));
    if !is_well_sampled && !is_alone && ThreadActivity::nanoseconds(&activity.threads) < SHORTEST_JUDGED_NS {
        Outcome::TooShort
    } else if let Some(reason) = undecided.and_then(|line| line.reason.as_ref()) {
        Outcome::Unseen(format!("A cache line that moved between cores has no verdict: {reason}."))
    } else if is_well_sampled || is_alone {
        Outcome::Judged
    } else {
        Outcome::Unseen(format!(
            "Too few samples were taken while threads ran in parallel: {parallel_samples} of the \
             {FEWEST_PARALLEL_SAMPLES} that are needed. Run for longer or at a higher rate, with at least two idle \
             CPUs."
        ))
    }
}

/// Returns the judgement of each selected program, and the reason why the run as a whole cannot be judged, if there is
/// one.
pub fn judge_programs(
    recording: &Recording,
    survey: &Survey,
    lines: &[Contended],
    is_selected: impl Fn(ProcessId) -> bool,
) -> (Vec<Judgement>, Option<String>) {
    let obstacle = obstacle(recording, survey);
    let concurrent = SortedSet::from_iter(recording.tasks.concurrent_processes());
    let misses_threads = recording.setting.samples_every_thread == Some(false);
    let judge = |mut processes: Vec<ProcessId>| {
        let activity = ThreadActivity::of(&processes, survey);
        let is_own =
            |line: &&Contended| line.touches.iter().any(|touch| processes.binary_search(&touch.data.process).is_ok());
        let outcome = obstacle.clone().map(Outcome::Unseen).unwrap_or_else(|| {
            let is_concurrent = processes.iter().any(|process| concurrent.contains(process));
            outcome(&activity, &Vec::from_iter(lines.iter().filter(is_own)), is_concurrent, misses_threads)
        });
        processes.order_by_key(|&process| !is_selected(process));
        Judgement { processes, threads: activity.threads.len(), cpu_ns: None, outcome }
    };
    let mut programs: Vec<Judgement> = groups(survey, &recording.tasks).into_iter().map(judge).collect();
    // CPU time is only an estimate here. It may excuse one program of a run as too short, but not all of them.
    if programs.iter().all(|program| program.outcome == Outcome::TooShort) {
        let reason = format!(
            "There are too few samples: {FEWEST_PARALLEL_SAMPLES} are needed from threads that run in parallel. Run \
             for longer, or at a higher rate."
        );
        programs.iter_mut().for_each(|program| program.outcome = Outcome::Unseen(reason.clone()));
    }
    programs.retain(|program| is_selected(program.processes[0]));
    (programs, obstacle)
}
