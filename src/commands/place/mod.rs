//! `place`: runs a command under each choice of CPUs, and says which is fastest.
//!
//! Pinning a program to one cache removes its slowest transfers, and also leaves it less cache. Only an experiment
//! tells which matters more. `placements` chooses the sets of CPUs. The command then runs once under each in every
//! round, so that a change in the machine's load affects all alike, and each run is paired with that round's unpinned
//! one. The first round is a warm-up, in which the command's threads are counted.
//!
//! Every comparison is a chance for noise to look like a gain, and so is every look at the results before the last
//! round. The risk of 5% is therefore divided among all of them (Bonferroni's correction). That is what allows the
//! rounds to stop as soon as the answer is clear.

mod placements;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use super::compare::census::Census;
use super::compare::runner::{Run, Runner, counting_request, last_errors, quiet_streams, shown_streams};
use super::compare::{CompareError, Figures, mean_ratio, paired_changes};
use crate::collect::counters::{Request, StatError};
use crate::collect::workload::{Launch, Target, WorkloadError, cannot};
use crate::event_tables::Tables;
use crate::machine::{CpuSet, Machine, Parts};
use crate::report::compare::ChangeRow;
use crate::report::place::{PlaceReport, Placement, Settings, UNPINNED, Uncounted};
use crate::sys::Affinity;

const CONFIDENCE: f64 = 95.0;
/// Unless the user gives their number, the rounds end at the first of these at which the answer is clear.
const LOOKS: [usize; 3] = [4, 7, 10];
/// A smaller gain, in percent, is not worth what pinning costs when the machine's load changes.
const LEAST_GAIN: f64 = 2.0;
/// A pinned run is stopped when it has taken this many times as long as the baseline, and `SLACK` more.
const SLOWEST: u32 = 4;
const SLACK: Duration = Duration::from_secs(2);
/// The slack while no run has succeeded, so that it is not known how long the command takes.
const BLIND_SLACK: Duration = Duration::from_secs(60);

/// These need no perf event.
const TIMES: &str = "user_time,system_time";
const EVENTS: &str = "cpu-migrations,context-switches";
const METRICS: [&str; 3] = ["l2_mpki", "l3_mpki", "cross_cache_pki"];

#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    #[error(transparent)]
    Run(#[from] CompareError),
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error("only CPU {0} may be used here, so there is one placement and nothing to compare\n{1}")]
    OneCpu(CpuSet, &'static str),
    #[error("--cpus {0} is more than the {count} CPUs that may be used here ({1})\nGive at most {count}.", count = .1.len())]
    TooManyCpus(usize, CpuSet),
    #[error("the command fails under every placement, so nothing is compared\n{0}")]
    AlwaysFails(String),
    #[error("stopped before each placement had been measured")]
    Stopped { status: u8 },
}

/// Lists the placements of `size` CPUs, or of the size that suits the machine.
pub fn plan(machine: &Machine, size: Option<usize>) -> Result<PlaceReport, PlaceError> {
    let online = machine.online().map_err(WorkloadError::from)?;
    let affinity = Affinity::save().map_err(cannot("find the CPUs that percache may use"))?;
    let allowed: CpuSet = affinity.cpus().filter(|&cpu| online.contains(cpu)).collect();
    if allowed.len() < 2 {
        let advice =
            if online.len() < 2 { "Use a machine with more CPUs." } else { "Widen the cpuset or the affinity." };
        return Err(PlaceError::OneCpu(allowed, advice));
    } else if let Some(size) = size.filter(|&size| size > allowed.len()) {
        return Err(PlaceError::TooManyCpus(size, allowed));
    }
    let topology = machine.topology(Parts::ALL).map_err(WorkloadError::from)?;
    Ok(placements::plan(&topology, &allowed, size))
}

pub struct Experiment<'a> {
    pub machine: &'a Machine,
    pub tables: &'a Tables<'a>,
    pub command: &'a [OsString],
    /// The number of rounds after the warm-up, if the user has chosen it.
    pub rounds: Option<usize>,
    pub shows_output: bool,
    /// It is given the number of finished runs, and the most that are planned.
    pub progress: &'a dyn Fn(u64, u64),
}

/// The report while it is being filled in, with what is kept for each of its placements.
struct Results {
    report: PlaceReport,
    figures: Vec<Figures>,
    censuses: Vec<Census>,
    /// The longest run of each.
    longest: Vec<Duration>,
    looks: Vec<usize>,
}

impl Results {
    /// The positions of the placements that have not failed. The first is the baseline.
    fn working(&self) -> Vec<usize> {
        (0..self.figures.len()).filter(|&at| self.report.placements[at].failure.is_none()).collect()
    }

    fn time_limit(&self, at: usize) -> Option<Duration> {
        let baseline = self.working().into_iter().map(|at| self.longest[at]).find(|time| !time.is_zero());
        let limit = baseline.map_or(SLOWEST * self.longest[0] + BLIND_SLACK, |time| SLOWEST * time + SLACK);
        (at > 0).then(|| Duration::from_secs(limit.as_secs_f64().ceil() as u64))
    }

    fn add_note(&mut self, note: String) {
        if !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }

    /// Works out every change from the rounds so far.
    fn compare(&mut self) -> Result<(), CompareError> {
        let working = self.working();
        let chances = (self.figures.len() - 1) * self.looks.len();
        // It is printed, so it is rounded, towards the safe side.
        let confidence = (1000.0 * (100.0 - (100.0 - CONFIDENCE) / chances as f64)).ceil() / 1000.0;
        for placement in &mut self.report.placements {
            placement.figures.clear();
        }
        for &at in &working {
            let mut rows = paired_changes([&self.figures[working[0]], &self.figures[at]], confidence)?.rows;
            let [before, after] = [working[0], at].map(|at| self.figures[at].wall_times());
            let wall_time = rows.first_mut().and_then(|row| row.change.as_mut());
            if let Some((change, (percent, interval))) = wall_time.zip(mean_ratio(&before, &after, confidence)) {
                (change.percent, change.interval) = (Some(percent), Some(interval));
                change.significant = Some(interval.low > 0.0 || interval.high < 0.0);
            }
            rows.iter_mut().filter(|_| at == working[0]).for_each(|row| row.change = None);
            self.report.placements[at].figures = rows;
        }
        self.report.placements.iter_mut().for_each(copy_wall_time);
        self.report.baseline = working.first().map(|&at| self.report.placements[at].name.clone());
        (self.report.confidence, self.report.confidence_of_each) = (Some(CONFIDENCE), Some(confidence));
        Ok(())
    }

    /// Moves the figures that no placement has to the list of those that cannot be counted.
    fn list_uncounted(&mut self) {
        let rows = || self.report.placements.iter().flat_map(|placement| &placement.figures);
        let is_counted = |name: &String| rows().any(|row| row.name == *name && row.after.is_some());
        let lacking: Vec<ChangeRow> = rows().filter(|row| !is_counted(&row.name)).cloned().collect();
        for ChangeRow { name, reason, .. } in lacking {
            let (uncounted, reason) = (&mut self.report.uncounted, reason.unwrap_or_default());
            self.report.placements.iter_mut().for_each(|placement| placement.figures.retain(|row| row.name != name));
            match uncounted.iter().position(|known| known.reason == reason) {
                _ if uncounted.iter().any(|known| known.figures.contains(&name)) => {}
                Some(at) => uncounted[at].figures.push(name),
                None => uncounted.push(Uncounted { figures: vec![name], reason }),
            }
        }
    }

    fn conclude(mut self) -> Result<PlaceReport, CompareError> {
        self.compare()?;
        self.list_uncounted();
        let best = best_of(&self.report.placements);
        if let Some(at) = best {
            let (winner, [own, unpinned]) = (&self.report.placements[at], [at, 0].map(|at| &self.censuses[at]));
            let name = winner.name.clone();
            (self.report.best, self.report.settings) = (Some(name.clone()), Some(Settings::of(&winner.cpus)));
            if own.threads < unpinned.threads && (1..unpinned.busy_threads).contains(&own.busy_threads) {
                self.add_note(format!(
                    "The command starts fewer threads under {name} ({}) than unpinned ({}). Check that it still does \
                     the same work.",
                    own.threads, unpinned.threads
                ));
            }
        }
        Ok(self.report)
    }
}

fn copy_wall_time(placement: &mut Placement) {
    let wall_time = placement.figures.first();
    let change = wall_time.and_then(|row| row.change);
    let interval = change.and_then(|change| change.interval);
    placement.seconds = wall_time.and_then(|row| Some(row.after?.mean));
    placement.change_percent = change.and_then(|change| change.percent);
    (placement.low, placement.high) = (interval.map(|it| it.low), interval.map(|it| it.high));
    placement.significant = change.and_then(|change| change.significant);
}

fn wins(placement: &Placement) -> bool {
    placement.significant == Some(true) && placement.change_percent.is_some_and(|percent| percent <= -LEAST_GAIN)
}

/// Returns the position of the placement to use, or `None` if that is the unpinned one.
fn best_of(placements: &[Placement]) -> Option<usize> {
    let seconds = |at: &usize| placements[*at].seconds.unwrap_or(f64::MAX);
    let winners = (0..placements.len()).filter(|&at| wins(&placements[at]));
    let baseline = || placements.iter().position(|placement| placement.failure.is_none());
    let best = winners.min_by(|left, right| seconds(left).total_cmp(&seconds(right))).or_else(baseline);
    best.filter(|&at| placements[at].name != UNPINNED)
}

/// Whether more rounds are unlikely to change the answer: no other placement can beat the best one by much.
fn is_clear(placements: &[Placement]) -> bool {
    let best = best_of(placements);
    let to_beat = best.and_then(|at| placements[at].change_percent).unwrap_or(0.0) - LEAST_GAIN;
    let is_beaten = |placement: &Placement| placement.low.map_or(placement.significant.is_none(), |low| low > to_beat);
    placements.iter().enumerate().all(|(at, placement)| Some(at) == best || is_beaten(placement))
}

/// Says why a run cannot be used, if it cannot.
fn failure(run: &Run, launch: &Launch) -> Option<String> {
    if let Some(limit) = launch.time_limit.filter(|_| run.was_stopped) {
        return Some(format!("It did not finish within {} s, and was stopped.", limit.as_secs()));
    } else if run.status != 0 {
        let errors =
            last_errors(launch.streams.as_ref()).map(|lines| format!(" Its standard error ends with:\n{lines}"));
        return Some(format!("It failed with status {}.{}", run.status, errors.unwrap_or_default()));
    }
    let has_left = launch.cpus.is_some() && run.census.left_its_cpus;
    has_left.then(|| "It sets its own CPU affinity, so it did not stay on these CPUs.".to_owned())
}

impl Experiment<'_> {
    fn request(&self, events: &[&str], metrics: &[&str]) -> Result<Request, StatError> {
        let [events, metrics] = [events, metrics].map(|names| Vec::from_iter(names.iter().map(|&name| name.into())));
        let request = counting_request(self.machine, self.tables, Target::Command, &events, &metrics)?;
        Ok(Request { command: self.command.to_vec(), ..request })
    }

    /// Runs the command under the placement at `at`. Returns the status to exit with, if a signal has stopped it.
    fn run(
        &self,
        runner: &mut Runner,
        results: &mut Results,
        at: usize,
        is_warmup: bool,
    ) -> Result<Option<u8>, CompareError> {
        let launch = Launch {
            streams: Some(Arc::new(if self.shows_output { shown_streams()? } else { quiet_streams(is_warmup)? })),
            cpus: (at > 0).then(|| results.report.placements[at].cpus.clone()),
            time_limit: results.time_limit(at),
            ..Launch::default()
        };
        let figures = if is_warmup { &mut Figures::new() } else { &mut results.figures[at] };
        let run = match runner.run_alone(launch.clone(), is_warmup, figures) {
            // The command has not started yet. Its times can still be compared where perf events are refused.
            Err(CompareError::Stat(StatError::NothingToCount(reason))) if is_warmup => {
                let figures = EVENTS.split(',').chain(METRICS).map(str::to_owned).collect();
                results.report.uncounted.push(Uncounted { figures, reason });
                runner.request = self.request(&[TIMES], &[])?;
                runner.run_alone(launch.clone(), is_warmup, &mut Figures::new())?
            }
            run => run?,
        };
        if run.interrupted.is_some() {
            return Ok(run.interrupted);
        }
        let errors_are_kept = Launch { streams: launch.streams.clone().filter(|_| !self.shows_output), ..launch };
        results.report.placements[at].failure = failure(&run, &errors_are_kept);
        results.longest[at] = results.longest[at].max(Duration::from_secs_f64(run.seconds));
        if run.left_processes {
            results.add_note("The command leaves processes running. They were ended after each run.".to_owned());
        }
        if is_warmup {
            results
                .report
                .notes
                .extend(run.census.note_on_taking_turns(run.seconds, run.cpu_seconds).filter(|_| at == 0));
            results.censuses[at] = run.census;
        }
        Ok(None)
    }

    fn run_rounds(&self, runner: &mut Runner, results: &mut Results) -> Result<Option<u8>, PlaceError> {
        let (most, mut done) = (results.looks[results.looks.len() - 1], 0);
        for round in 0..=most {
            // Each round starts with another placement, so that none always follows the same one.
            let mut order = results.working();
            let count = order.len();
            order.rotate_left(round % count);
            for (turn, at) in order.into_iter().enumerate() {
                (self.progress)(done, done + ((most - round + 1) * count - turn) as u64);
                if let Some(status) = self.run(runner, results, at, round == 0)? {
                    return Ok(Some(status));
                }
                done += 1;
            }
            if results.working().is_empty() {
                let unpinned = results.report.placements[0].failure.clone();
                return Err(PlaceError::AlwaysFails(unpinned.unwrap_or_default()));
            }
            results.report.runs = round;
            if results.looks.contains(&round) {
                results.compare()?;
                if is_clear(&results.report.placements) {
                    break;
                }
            }
        }
        Ok(None)
    }

    /// Fills in the figures of a report from [`plan`]. If a signal ends the rounds early, the status to exit with is
    /// returned too.
    pub fn measure(&self, report: PlaceReport) -> Result<(PlaceReport, Option<u8>), PlaceError> {
        let count = report.placements.len();
        let mut results = Results {
            report,
            figures: vec![Figures::new(); count],
            censuses: vec![Census::default(); count],
            longest: vec![Duration::ZERO; count],
            looks: self.rounds.map_or(LOOKS.to_vec(), |rounds| vec![rounds]),
        };
        let request = self.request(&[TIMES, EVENTS], &METRICS).map_err(CompareError::from)?;
        let mut runner = Runner::new(self.machine, self.tables, request)?;
        let stopped = self.run_rounds(&mut runner, &mut results);
        results.report.notes.extend(runner.finish());
        let (stopped, runs) = (stopped?, results.report.runs);
        if let Some(status) = stopped {
            if runs < 2 {
                return Err(PlaceError::Stopped { status });
            }
            results.figures.iter_mut().for_each(|figures| figures.keep_first(runs));
            results.add_note(format!("Stopped after {runs} runs under each placement."));
        }
        Ok((results.conclude()?, stopped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes the results of these wall times, in milliseconds. The first list is the unpinned one's, and an empty list
    /// stands for a failure.
    fn results(times: &[&[u64]]) -> Results {
        let placement = |(at, times): (usize, &&[u64])| Placement {
            name: if at == 0 { UNPINNED.to_owned() } else { at.to_string() },
            cpus: vec![at as u32].into(),
            failure: times.is_empty().then(String::new),
            ..Placement::default()
        };
        let figures = |times: &&[u64]| {
            let mut figures = Figures::new();
            times.iter().for_each(|time| figures.add_wall_time(time * 1_000_000));
            figures
        };
        Results {
            report: PlaceReport { placements: times.iter().enumerate().map(placement).collect(), ..Default::default() },
            figures: times.iter().map(figures).collect(),
            censuses: vec![Census::default(); times.len()],
            longest: Vec::new(),
            looks: LOOKS.to_vec(),
        }
    }

    fn verdict(times: &[&[u64]]) -> (Option<String>, bool) {
        let report = results(times).conclude().unwrap();
        (report.best, is_clear(&report.placements))
    }

    const STEADY: &[u64] = &[1000, 1002, 998, 1001];

    #[test]
    fn the_fastest_clear_gain_wins() {
        let report = results(&[STEADY, &[800, 802, 799, 801], &[500, 501, 499, 500], &[]]).conclude().unwrap();
        assert_eq!((report.best.as_deref(), is_clear(&report.placements)), (Some("2"), true));
        assert_eq!(report.settings.unwrap().docker, "--cpuset-cpus=2");
        assert_eq!(report.confidence_of_each, Some(99.445));
    }

    #[test]
    fn a_loss_a_tiny_gain_and_noise_do_not_win() {
        assert_eq!(verdict(&[STEADY, &[2000, 2010, 1990, 2000], &[990, 992, 988, 991]]), (None, true));
        assert_eq!(verdict(&[STEADY, &[500, 1100, 600, 1050]]), (None, false));
    }

    #[test]
    fn a_gain_in_every_round_wins_however_much_the_unpinned_time_swings() {
        let unpinned = [230, 240, 2900, 235, 225, 230, 240, 1800, 230, 235];
        assert_eq!(verdict(&[&unpinned, &[100; 10]]).0.as_deref(), Some("1"));
    }

    #[test]
    fn if_the_command_fails_unpinned_the_others_are_still_compared() {
        assert_eq!(verdict(&[&[], STEADY, &[500, 501, 499, 500]]).0.as_deref(), Some("2"));
        assert_eq!(verdict(&[&[], STEADY, &[2000, 2010, 1990, 2000]]).0.as_deref(), Some("1"));
    }

    #[test]
    fn equal_placements_seldom_give_a_winner_however_often_one_looks() {
        let mut random = fastrand::Rng::with_seed(7);
        let has_winner = |_: &u32| {
            let times = [(); 6].map(|()| [(); 10].map(|()| (0..4).map(|_| random.u64(200..300)).sum::<u64>()));
            LOOKS.iter().any(|&runs| verdict(&times.each_ref().map(|times| &times[..runs])).0.is_some())
        };
        let false_winners = (0..200).filter(has_winner).count();
        assert!(false_winners <= 10, "{false_winners} of 200");
    }
}
