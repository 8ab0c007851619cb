//! Compares two commands by running them in turns.
//!
//! Taking turns lets each run be paired with its neighbour, so that a change in the machine's load affects both sides
//! alike. If a gate can neither pass nor fail after the planned runs, more are added, up to a cap.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use super::counts::{Criteria, Pairing};
use super::figures::Figures;
use super::limits::{Look, MAX_LOOKS, listed};
use super::runner::{Runner, counting_request, last_errors, quiet_streams, shown_streams};
use super::runs::{Flaws, Runs};
use super::{CompareError, per_cache, shell};
use crate::collect::counters::{Request, Schedule, StatError, WatchExecs};
use crate::collect::workload::{Launch, Target, WorkloadError};
use crate::event_tables::Tables;
use crate::machine::{CacheLevel, Grouping, Machine};
use crate::report::compare::{Changes, Comparison, CountChanges, FigureKind, Per, Side};
use crate::report::findings::GateOutcome;
use crate::report::stat::SYSTEM_WIDE;

/// The hardware events among them fit the counters of common CPUs together, so none is an estimate.
const DEFAULT_EVENTS: &str =
    "task-clock,page-faults,context-switches,cycles,instructions,cache-references,cache-misses,branch-misses";
const NOT_FOUND: u8 = 127;

pub struct Benchmark {
    /// In the shell's syntax.
    pub commands: [OsString; 2],
    /// Lists, as after `-e`.
    pub events: Vec<String>,
    pub metrics: Vec<String>,
    pub all_cpus: bool,
    pub runs: u32,
    /// The most runs of each command, including those that are added for a gate.
    pub max_runs: u32,
    pub warmups: u32,
    pub pre: Option<OsString>,
    pub post: Option<OsString>,
    pub shows_output: bool,
    pub per: Per,
    /// The level of the caches that get rows of their own.
    pub per_cache: Option<CacheLevel>,
}

impl Benchmark {
    fn request(&self, machine: &Machine, tables: &Tables) -> Result<Request, StatError> {
        let target = if self.all_cpus { Target::Cpus(None) } else { Target::Command };
        let uses_defaults = self.events.is_empty() && self.metrics.is_empty();
        let defaults = uses_defaults.then(|| match self.all_cpus {
            true => DEFAULT_EVENTS.replace("task-clock,", ""),
            false => DEFAULT_EVENTS.to_owned(),
        });
        let events: Vec<String> = self.events.iter().cloned().chain(defaults).collect();
        let mut request = counting_request(machine, tables, target, &events, &self.metrics)?;
        request.grouping = self.per_cache.map_or(request.grouping, Grouping::Cache);
        if uses_defaults {
            request.optional =
                request.groups.iter().flat_map(|group| &group.events).map(|event| event.origin).collect();
        }
        Ok(request)
    }

    /// Returns how to run a command in this round. Standard error is captured only in warm-ups, because writing it to a
    /// file would add to the counts.
    fn schedule(&self, round: u32) -> Result<Schedule, WorkloadError> {
        let streams = if self.shows_output { shown_streams()? } else { quiet_streams(round < self.warmups)? };
        let launch = Launch { streams: Some(Arc::new(streams)), ..Launch::default() };
        let (pre, post) = (self.pre.clone(), self.post.clone());
        let watch_execs = if round == 0 { WatchExecs::Always } else { WatchExecs::IfCheap };
        Ok(Schedule { runs: Some(1), pre, post, divert_output: true, launch, watch_execs, ..Schedule::default() })
    }

    fn failure(&self, side: usize, round: u32, status: u8, schedule: &Schedule) -> CompareError {
        let command = self.commands[side].to_string_lossy().into_owned();
        let errors = last_errors(schedule.launch.streams.as_ref().filter(|_| !self.shows_output));
        let program = command.split_whitespace().next().unwrap_or_default();
        let advice = match errors {
            _ if status == NOT_FOUND && !program.contains('/') && Path::new(program).is_file() => {
                format!("To run the program in this folder, write ./{program}.")
            }
            Some(errors) => format!("Its standard error ends with:\n{errors}"),
            None if self.shows_output => "If that status is expected, end both commands with `|| true`.".to_owned(),
            None => "See why with --show-output. If that is expected, end both commands with `|| true`.".to_owned(),
        };
        let run = match round.checked_sub(self.warmups) {
            Some(run) => format!("run {}", run + 1),
            None => "its warm-up".to_owned(),
        };
        CompareError::CommandFailed { command, status, run, advice }
    }
}

/// Whether more runs could decide the gate: no limit has failed, and none is blocked by a flaw in the runs.
fn needs_more_runs(changes: &CountChanges) -> bool {
    changes.gate.as_ref().is_some_and(|gate| {
        gate.outcome == GateOutcome::CannotJudge && gate.limits.iter().all(|limit| limit.reason.is_none())
    })
}

/// Runs both commands and compares them. `progress` is given the number of finished runs and the total. If a signal
/// ends the runs early, the status to exit with is returned too.
pub fn compare_commands(
    machine: &Machine,
    tables: &Tables,
    benchmark: &Benchmark,
    criteria: &Criteria,
    progress: &dyn Fn(u64, u64),
) -> Result<(Comparison, Option<u8>), CompareError> {
    let mut runner = Runner::new(machine, tables, benchmark.request(machine, tables)?)?;
    runner.per = benchmark.per;
    let (invocations, uses_shell) = shell::invocations(&benchmark.commands);
    let (mut sides, mut stopped) = ([benchmark.per_cache; 2].map(Figures::with_caches), None);
    let (mut whole_rounds, mut wanted, mut runs) = (0, benchmark.runs, [Runs::default(), Runs::default()]);
    let names = benchmark.commands.each_ref().map(|command| command.to_string_lossy().into_owned());
    let judge = |sides: &[Figures; 2], [before, after]: &[Runs; 2], wanted: u32| {
        let look = Look::after(wanted, benchmark.runs, benchmark.max_runs);
        let flaws =
            Flaws::find([(&format!("'{}'", names[0]), before), (&format!("'{}'", names[1]), after)], benchmark.per);
        let pairing = Pairing { sides: sides.each_ref(), flaws: &flaws, look, interleaved: true, per: benchmark.per };
        let changes = pairing.changes(&[], criteria)?;
        let per_cache = per_cache::changes(&pairing, &changes);
        Ok::<_, CompareError>((changes, per_cache, flaws))
    };
    'rounds: for round in 0..benchmark.warmups + benchmark.max_runs {
        if round == benchmark.warmups + wanted {
            if !needs_more_runs(&judge(&sides, &runs, wanted)?.0) {
                break;
            }
            wanted = benchmark.max_runs.min(wanted + benchmark.runs.max(benchmark.max_runs.div_ceil(MAX_LOOKS)));
        }
        let is_warmup = round < benchmark.warmups;
        // Each goes first in every other round, so that neither always finds the caches as the other left them.
        for (turn, side) in (0..).zip(if round % 2 == 0 { [0, 1] } else { [1, 0] }) {
            progress(2 * u64::from(round) + turn, 2 * u64::from(benchmark.warmups + wanted));
            runner.request.command.clone_from(&invocations[side]);
            let schedule = benchmark.schedule(round)?;
            let figures = if is_warmup { &mut Figures::new() } else { &mut sides[side] };
            let run = runner.run(&schedule, (round == 0).then_some(criteria), figures)?;
            runs[side].lost_counters |= run.lost_counters;
            if run.interrupted.is_some() {
                stopped = run.interrupted;
                break 'rounds;
            } else if run.status != 0 {
                return Err(benchmark.failure(side, round, run.status, &schedule));
            }
        }
        whole_rounds += usize::from(!is_warmup);
    }
    let mut notes = runner.finish();
    if let Some(status) = stopped {
        if whole_rounds == 0 {
            return Err(CompareError::Stopped { status });
        }
        sides.iter_mut().for_each(|side| side.keep_first(whole_rounds));
        notes.push(format!("Stopped after {whole_rounds} of {wanted} runs of each command."));
    }
    if wanted > benchmark.runs {
        notes.push(format!(
            "After {} runs a change was past its limit but not significant, so more runs were made (at most {}). \
             Repeated testing makes a false alarm more likely, so the confidence was raised to {}%.",
            benchmark.runs,
            benchmark.max_runs,
            Look::Later.confidence(criteria.confidence)
        ));
    }

    let (changes, per_cache, flaws) = judge(&sides, &runs, wanted)?;
    let left_out = || sides[0].all.iter().filter(|figure| figure.optional && figure.key.kind == FigureKind::Event);
    notes.extend((left_out().count() > 0).then(|| {
        format!("Left out, since they cannot be counted here: {}. `percache doctor` says why.", listed(left_out()))
    }));
    notes.extend(uses_shell.then(|| "Both commands ran in `sh -c`, whose own work is counted too.".to_owned()));
    let target = benchmark.all_cpus.then(|| SYSTEM_WIDE.to_owned());
    let [before, after] =
        names.map(|name| Side { name, target: target.clone(), runs: Some(whole_rounds), ..Side::default() });
    Ok((
        Comparison {
            before,
            after,
            changes: Changes::Counts(changes),
            per_cache,
            warnings: flaws.into_warnings(),
            notes,
        },
        stopped,
    ))
}
