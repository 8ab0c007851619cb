//! `c2c --measure`: measures what sharing costs a command, by also running it on one CPU.
//!
//! On one CPU no cache line moves between cores, so the CPU time that the command saves there is the time that it
//! spent waiting for lines. Sampling costs CPU time too, so the sampled run is no part of the comparison. The command
//! is run again without a sampler, in turns on all of its CPUs and on one, until the interval is narrow.
//!
//! The difference means that only if both ways do the same work. So both get the same sizes of thread pools, and a run
//! that fails, spins, unpins itself or has other threads ends the measurement with a reason instead of a figure.

mod paying_code;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compare::census::Census;
use super::compare::runner::{Run, Runner, counting_request, last_errors, quiet_streams};
use super::compare::statistics::{Observation, Sample, change};
use super::compare::{CompareError, Figures};
use crate::collect::workload::{Launch, Target, WorkloadError, cannot};
use crate::event_tables::Tables;
use crate::machine::process::{self, CpuTime};
use crate::machine::{CpuSet, Machine};
use crate::report::compare::Change;
use crate::report::findings::{Findings, MINOR_PERCENT};
use crate::report::sharing_cost::SharingCost;
use crate::symbols::Search;
use crate::sys::Affinity;

const CONFIDENCE: f64 = 95.0;
/// Unless the user gives their number, pairs of runs are made until the interval is this many points wide, but at least
/// `LEAST_PAIRS` and at most `MOST_PAIRS`.
const WANTED_WIDTH: f64 = 10.0;
const LEAST_PAIRS: usize = 3;
const MOST_PAIRS: usize = 10;
/// It is added to every time limit, for the sake of short commands on a busy machine.
const SLACK_SECONDS: f64 = 2.0;
/// In a shorter run, starting the process outweighs the work, and its threads cannot be counted.
const LEAST_CPU_SECONDS: f64 = 0.05;
/// A repeat that uses less than this share of the sampled run's CPU time has not done the same work.
const LEAST_SHARE_OF_WORK: f64 = 0.1;
/// Taking turns on one CPU and in one cache costs a little. More than this percentage is a change in behaviour.
const MOST_ADDED_PERCENT: f64 = 15.0;

/// The variables by which runtimes are told how many threads to start, in place of one for each CPU.
const POOL_SIZES: [&str; 7] = [
    "GOMAXPROCS",
    "OMP_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "TOKIO_WORKER_THREADS",
    "RUST_TEST_THREADS",
    "DOTNET_PROCESSOR_COUNT",
    "PYTHON_CPU_COUNT",
];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// What percache's standard input is, and so whether the repeats can be given the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Input {
    /// A file, which the command started to read at this offset.
    File(u64),
    /// A pipe or a socket, whose contents are gone once they are read.
    Pipe,
    Other,
}

impl Input {
    fn of_percache() -> io::Result<Self> {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(match input.metadata()?.file_type() {
            kind if kind.is_file() => Self::File(input.stream_position()?),
            kind if kind.is_fifo() || kind.is_socket() => Self::Pipe,
            _ => Self::Other,
        })
    }
}

/// The sampled run, which tells the repeats what to expect.
pub struct FirstRun {
    command: Vec<OsString>,
    input: Input,
    started: (Instant, CpuTime),
    status: u8,
    seconds: f64,
    cpu_seconds: f64,
}

fn time_of_children() -> CpuTime {
    process::children_time(std::process::id()).unwrap_or_default()
}

impl FirstRun {
    pub fn begin(command: &[OsString]) -> Self {
        let (input, started) = (Input::of_percache().unwrap_or(Input::Other), (Instant::now(), time_of_children()));
        Self { command: command.to_vec(), input, started, status: 0, seconds: 0.0, cpu_seconds: 0.0 }
    }

    pub fn end(self, status: u8) -> Self {
        let cpu_seconds = time_of_children().since(self.started.1).total() as f64 / 1e9;
        Self { status, seconds: self.started.0.elapsed().as_secs_f64(), cpu_seconds, ..self }
    }

    /// On one CPU, the same work takes at most all of its CPU time and all of its waiting. The limit is twice that.
    pub fn time_limit(&self) -> Duration {
        Duration::from_secs_f64((2.0 * (self.seconds + self.cpu_seconds) + SLACK_SECONDS).ceil())
    }

    fn launch(&self, cpu: Option<u32>) -> Result<Launch, WorkloadError> {
        let mut streams = quiet_streams(true)?;
        if let Input::File(offset) = self.input {
            // Opening it anew leaves the offset of percache's own descriptor alone.
            let reopened = File::open("/proc/self/fd/0");
            let rewound = reopened.and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
            streams[0] = rewound.map_err(cannot("read standard input again"))?;
        }
        Ok(Launch {
            streams: Some(Arc::new(streams)),
            cpus: cpu.map(|cpu| CpuSet::from(vec![cpu])),
            environment: pool_settings(),
            time_limit: Some(self.time_limit()),
        })
    }

    fn did_more_than(&self, repeat: &Run) -> bool {
        self.cpu_seconds > LEAST_CPU_SECONDS && repeat.cpu_seconds < LEAST_SHARE_OF_WORK * self.cpu_seconds
    }

    /// Says why a run cannot be used, if it cannot.
    fn flaw(&self, run: &Run, launch: &Launch) -> Option<String> {
        let (is_pinned, limit) = (launch.cpus.is_some(), self.time_limit().as_secs());
        let place = if is_pinned { "on one CPU" } else { "when it was repeated" };
        let input = match self.input {
            Input::Pipe if !is_pinned => {
                " Its standard input is a pipe, which cannot be read twice. If it needs that input, redirect it from a file."
            }
            _ => "",
        };
        Some(if run.was_stopped {
            let cause = if is_pinned { " That can happen when a thread spins until another one acts." } else { input };
            format!("The command did not finish within {limit} s {place}, and was stopped.{cause}")
        } else if run.status != 0 {
            let errors = last_errors(launch.streams.as_ref());
            let errors = errors.map(|lines| format!(" Its standard error ends with:\n{lines}")).unwrap_or_default();
            format!("The command failed with status {} {place}.{input}{errors}", run.status)
        } else if run.left_processes {
            "The command leaves processes running, so its total CPU time cannot be measured. percache ended the \
             processes that the repeated run left."
                .into()
        } else if is_pinned && (run.census.left_its_cpus || run.cpu_seconds > 1.2 * run.seconds + LEAST_CPU_SECONDS) {
            "The command sets its own CPU affinity, so it did not stay on one CPU.".to_owned()
        } else if !input.is_empty() && self.did_more_than(run) {
            format!("The command did far less work {place}.{input}")
        } else if !is_pinned && run.cpu_seconds < LEAST_CPU_SECONDS {
            format!("The command uses less than {LEAST_CPU_SECONDS} s of CPU time {place}. Give it more work.")
        } else {
            return None;
        })
    }
}

/// Returns the settings that keep each runtime's pool as large on one CPU as on all. The user's own settings stand.
fn pool_settings() -> Vec<(OsString, OsString)> {
    let size = std::thread::available_parallelism().map_or(1, usize::from).to_string();
    let unset = POOL_SIZES.into_iter().filter(|name| std::env::var_os(name).is_none());
    // Of two equal options, a JVM takes the later one.
    let mut java = OsString::from(format!("-XX:ActiveProcessorCount={size} "));
    java.push(std::env::var_os(JAVA_OPTIONS).unwrap_or_default());
    unset.map(|name| (name.into(), OsString::from(&size))).chain([(JAVA_OPTIONS.into(), java)]).collect()
}

/// Says how the threads differ between the runs on all CPUs and those on one, if they do.
///
/// Runtimes start idle helpers, and move work between threads, as timing has it. So the threads differ only if every
/// run on one side has more of them than any run on the other, and more busy ones as well.
fn other_threads([all, one]: [&[Census]; 2]) -> Option<String> {
    let has_more = |more: &[Census], fewer: &[Census]| {
        let exceeds =
            |big: &Census, small: &Census| big.threads > small.threads && big.busy_threads > small.busy_threads;
        more.iter().all(|big| fewer.iter().all(|small| exceeds(big, small)))
    };
    // A run that was over before any thread had used a tick of CPU time shows nothing.
    let is_seen = all.iter().chain(one).all(|census| census.busy_threads > 0);
    (is_seen && (has_more(all, one) || has_more(one, all))).then(|| {
        format!(
            "The command starts a different number of threads on one CPU: it keeps {} busy there, and {} on all CPUs. \
             Give it a fixed number of threads.",
            one[0].busy_threads, all[0].busy_threads
        )
    })
}

/// The runs on all CPUs, and those on one.
type Sides = [Vec<Run>; 2];

/// Returns the mean CPU time of each side, and the change between them.
fn compared(sides: &Sides) -> Option<([f64; 2], Change)> {
    let [all, one] = sides.each_ref().map(|runs| {
        let times: Vec<_> = runs.iter().map(|run| Observation { value: run.cpu_seconds, weight: 1.0 }).collect();
        Sample::new(&times, 0.0, false)
    });
    let (all, one) = (all?, one?);
    Some(([all.spread.mean, one.spread.mean], change(&all, &one, true, CONFIDENCE)))
}

/// Fills in the figures, or returns the reason why the runs give none.
fn conclude(sides: &Sides, cost: &mut SharingCost) -> Result<(), String> {
    let censuses = sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|run| run.census.clone())));
    other_threads([&censuses[0], &censuses[1]]).map_or(Ok(()), Err)?;
    let Some(([all, one], Change { percent: Some(percent), interval: Some(interval), .. })) = compared(sides) else {
        return Err(
            "The command's CPU time varies too much between runs. Ask for more runs, as in --measure=20.".into()
        );
    };
    if percent > MOST_ADDED_PERCENT && interval.low > 0.0 {
        return Err(format!(
            "The command uses {percent:.0}% more CPU time on one CPU. Its threads may spin until another one acts, or \
             evict each other's data."
        ));
    }
    (cost.cpu_saved_percent, cost.low, cost.high) = (Some(-percent), Some(-interval.high), Some(-interval.low));
    (cost.cpu_seconds, cost.one_cpu_seconds) = (Some(all), Some(one));
    let mut notes = sides[0].iter().filter_map(|run| run.census.note_on_taking_turns(run.seconds, run.cpu_seconds));
    // It is given if it applies to most of the runs.
    cost.notes.extend(notes.nth(sides[0].len() / 2));
    Ok(())
}

pub struct Experiment<'a> {
    pub machine: &'a Machine,
    pub tables: &'a Tables<'a>,
    pub first: &'a FirstRun,
    /// The number of runs in each way, if the user has chosen it.
    pub pairs: Option<usize>,
    /// It is given the number of finished runs, and the total that is planned.
    pub progress: &'a dyn Fn(u64, u64),
}

/// Why there is no figure. The status is the one to exit with, if a signal is the cause.
struct Unmeasured(String, Option<u8>);

impl From<CompareError> for Unmeasured {
    fn from(error: CompareError) -> Self {
        Self(format!("The command could not be repeated: {error}"), None)
    }
}

impl Experiment<'_> {
    fn run_pairs(&self, runner: &mut Runner, cpus: &[u32], sides: &mut Sides) -> Result<(), Unmeasured> {
        let (least, most) = self.pairs.map_or((LEAST_PAIRS, MOST_PAIRS), |pairs| (pairs, pairs));
        for pair in 0..most {
            // Each goes first in every other pair. Taking the CPUs in turn allows for cores of different kinds.
            for (turn, side) in (0..).zip(if pair % 2 == 0 { [0, 1] } else { [1, 0] }) {
                (self.progress)(2 * pair as u64 + turn, 2 * least.max(pair + 1) as u64);
                let cpu = (side == 1).then(|| cpus[pair * cpus.len().div_ceil(least) % cpus.len()]);
                let launch = self.first.launch(cpu).map_err(CompareError::from)?;
                let run = runner.run_alone(launch.clone(), true, &mut Figures::new())?;
                if run.interrupted.is_some() {
                    return Err(Unmeasured("The repeats were interrupted.".to_owned(), run.interrupted));
                }
                self.first.flaw(&run, &launch).map_or(Ok(()), |flaw| Err(Unmeasured(flaw, None)))?;
                sides[side].push(run);
            }
            let interval = compared(sides).and_then(|(_, change)| change.interval);
            if pair + 1 >= least && interval.is_some_and(|interval| interval.high - interval.low <= WANTED_WIDTH) {
                break;
            }
        }
        Ok(())
    }

    fn fill_in(&self, cpus: &[u32], cost: &mut SharingCost) -> Result<(), Unmeasured> {
        if cpus.len() < 2 {
            return Err(Unmeasured(
                "The command may use only one CPU here, so there is nothing to compare.".into(),
                None,
            ));
        } else if self.first.status != 0 {
            let status = self.first.status;
            return Err(Unmeasured(format!("The command ended with status {status}, so it was not repeated."), None));
        }
        // These are no counters, so this works where perf events are refused.
        let times = ["user_time,system_time".to_owned()];
        let request = counting_request(self.machine, self.tables, Target::Command, &times, &[]);
        let request = request.map_err(CompareError::from)?;
        let mut runner = Runner::new(self.machine, self.tables, request).map_err(CompareError::from)?;
        runner.request.command.clone_from(&self.first.command);
        let mut sides = Sides::default();
        let ran = self.run_pairs(&mut runner, cpus, &mut sides);
        runner.finish();
        cost.runs = sides[0].len().min(sides[1].len());
        ran?;
        conclude(&sides, cost).map_err(|reason| Unmeasured(reason, None))?;
        if self.first.did_more_than(&sides[0][0]) {
            cost.notes.push(
                "The repeats did far less work than the sampled run. That run may have compiled code or read \
                     files that the repeats did not need to."
                    .into(),
            );
        }
        if self.machine.smt_is_on().unwrap_or(false) {
            cost.notes
                .push("Threads that share a core by SMT slow each other down, and the cost includes that too.".into());
        }
        Ok(())
    }

    /// Repeats the command. If a signal stops that, the status to exit with is returned too.
    pub fn measure(&self, findings: &Findings, search: &Search) -> (SharingCost, Option<u8>) {
        let cpus: Vec<u32> = Affinity::save().map(|affinity| affinity.cpus().collect()).unwrap_or_default();
        let mut cost = SharingCost { confidence: CONFIDENCE, cpus: cpus.len(), ..SharingCost::default() };
        if let Err(Unmeasured(reason, status)) = self.fill_in(&cpus, &mut cost) {
            return (SharingCost { reason: Some(reason), ..cost }, status);
        }
        let is_large = |saved: &f64| *saved >= MINOR_PERCENT && cost.low.is_some_and(|low| low > 0.0);
        cost.unexplained =
            cost.cpu_saved_percent.filter(is_large).is_some_and(|saved| findings.cost_percent() < saved / 2.0);
        if cost.unexplained {
            match paying_code::find(self, cpus[0], search) {
                Ok(code) if code.is_empty() => cost.notes.push(
                    "No source line stands out. The time is spread over many lines, or spent in the kernel.".to_owned(),
                ),
                Ok(code) => cost.paid_by = code,
                Err(why) => cost.notes.push(format!("The code that loses the time cannot be named: {why}")),
            }
        }
        (cost, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(seconds: &[f64], threads: &[(usize, usize)]) -> Vec<Run> {
        let run = |(&cpu_seconds, &(threads, busy)): (&f64, &(usize, usize))| {
            let mut run = Run { cpu_seconds, ..Run::default() };
            (run.census.threads, run.census.busy_threads) = (threads, busy);
            run
        };
        seconds.iter().zip(threads.iter().cycle()).map(run).collect()
    }

    fn concluded(sides: Sides) -> Result<[f64; 3], String> {
        let mut cost = SharingCost::default();
        conclude(&sides, &mut cost).map(|()| [cost.low, cost.cpu_saved_percent, cost.high].map(Option::unwrap))
    }

    #[test]
    fn the_saving_is_a_share_of_the_time_on_all_cpus() {
        let [low, saved, high] =
            concluded([runs(&[4.0, 4.1, 3.9], &[(3, 2)]), runs(&[1.0, 1.02, 0.98], &[(3, 2)])]).unwrap();
        assert!((saved - 75.0).abs() < 1e-9 && (74.0..saved).contains(&low) && (saved..76.0).contains(&high));
    }

    #[test]
    fn spinning_and_wild_times_give_a_reason() {
        let reason = |all: &[f64], one: &[f64]| concluded([runs(all, &[(3, 2)]), runs(one, &[(3, 2)])]).unwrap_err();
        assert!(reason(&[1.0, 1.01, 0.99], &[2.0, 2.1, 1.9]).contains("100% more CPU time"));
        assert!(reason(&[0.1, 9.0, 0.2], &[1.0; 3]).contains("varies too much"));
    }

    #[test]
    fn only_a_steady_difference_in_the_threads_that_work_gives_a_reason() {
        let is_refused = |all, one| concluded([runs(&[2.0, 2.1, 1.9], all), runs(&[1.0; 3], one)]).is_err();
        assert!(is_refused(&[(3, 2)], &[(2, 1)]) && is_refused(&[(3, 2)], &[(9, 8)]));
        let idle_helpers = is_refused(&[(9, 2)], &[(3, 2)]);
        let by_chance = is_refused(&[(6, 3), (5, 2)], &[(5, 2)]);
        assert!(!idle_helpers && !by_chance && !is_refused(&[(3, 2)], &[(0, 0)]));
    }
}
