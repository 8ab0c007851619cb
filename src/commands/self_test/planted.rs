//! Tests each sampler on planted false sharing.
//!
//! Two threads write neighbouring words, which the sampler must report. They then write words that are far apart, for
//! which it must report nothing.

use std::ffi::OsString;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::{Judgement, trial};
use crate::analysis::contention::{FindingsError, findings_of};
use crate::collect::sampling::{self, Choice, Request, SamplingError};
use crate::commands::unheard::Unheard;
use crate::event::Resolver;
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::recording::Recording;
use crate::report::findings::{Finding, Findings, Verdict};
use crate::report::self_test::Trial;
use crate::symbols::Search;
use crate::sys::Affinity;

const RUN_TIME: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Adjacent,
    Padded,
}

/// It is aligned beyond the size of any cache line, together with the adjacent line that may be prefetched with it.
#[repr(align(512))]
struct Words([AtomicU64; 64]);

/// The workload, for a process of its own.
pub fn contend(layout: Layout) {
    static WORDS: Words = Words([const { AtomicU64::new(0) }; 64]);
    let cpus: Vec<u32> = Affinity::save().map(|affinity| affinity.cpus().collect()).unwrap_or_default();
    let count = |word: &AtomicU64, cpu: Option<&u32>| {
        let affinity = Affinity::save().ok();
        affinity.iter().zip(cpu).for_each(|(affinity, &cpu)| affinity.move_to(cpu));
        let start = Instant::now();
        while start.elapsed() < RUN_TIME {
            for _ in 0..10_000 {
                word.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    // Two hardware threads of one core share an L1, so they would not contend. These two CPUs are chosen to be on
    // different cores.
    let far = cpus.get((cpus.len() / 2).saturating_sub(1).max(1)).filter(|_| cpus.len() > 1);
    thread::scope(|scope| {
        scope.spawn(|| count(&WORDS.0[0], cpus.first()));
        scope.spawn(|| count(&WORDS.0[if layout == Layout::Padded { 32 } else { 1 }], far));
    });
}

enum Failure {
    NotTested(String),
    Signal(u8),
}

fn sample(resolver: &Resolver, choice: Choice, command: Vec<OsString>) -> Result<Findings, Failure> {
    let outcome =
        sampling::record(resolver, &Request::for_sharing(choice, command), &mut Unheard).map_err(|error| {
            Failure::NotTested(match error {
                SamplingError::NoMemoryPmu { advice } => advice,
                SamplingError::TimerRefused { reason } | SamplingError::Refused { reason, .. } => reason,
                other => other.to_string(),
            })
        })?;
    let file = outcome.file.filter(|_| outcome.status == 0).ok_or(Failure::Signal(outcome.status))?;
    let recording = Recording::open(file, None).map_err(FindingsError::File);
    let read = recording.and_then(|recording| findings_of(&recording, Search::default(), &[]));
    read.map_err(|error| Failure::NotTested(format!("the recording {error}")))
}

fn judge(adjacent: &Findings, padded: &Findings) -> Judgement {
    let is_planted = |line: &&Finding| {
        let writes = |offset| line.accesses.iter().any(|access| access.offset == offset && access.writes);
        line.verdict == Verdict::FalseSharing && writes(0) && writes(8)
    };
    let (found, alarms) = (adjacent.lines.iter().find(is_planted), padded.lines.len());
    if let Some(reason) = adjacent.why_absence_is_no_proof().filter(|_| found.is_none()) {
        return Err(reason);
    }
    let share = found.map_or("Not found in".to_owned(), |line| format!("Found in {:.0}% of", line.percent));
    let figures = format!("{share} {} samples. Contended cache lines after padding: {alarms}.", adjacent.samples);
    Ok((found.is_some() && alarms == 0, figures))
}

pub fn trials(
    machine: &Machine,
    tables: &Tables,
    contender: &dyn Fn(Layout) -> Vec<OsString>,
) -> Result<Vec<Trial>, u8> {
    let resolver = Resolver::new(machine, tables, None);
    let samplers = [("hardware", Choice::Hardware(None)), ("timer", Choice::Timer), ("ptrace", Choice::Ptrace)];
    let has_two_cpus = Affinity::save().is_ok_and(|affinity| affinity.cpus().count() > 1);
    let run = |(name, choice): (&str, Choice)| {
        let sampled = |layout| match has_two_cpus {
            true => sample(&resolver, choice, contender(layout)),
            false => Err(Failure::NotTested("it takes two CPUs.".to_owned())),
        };
        let judgement = match sampled(Layout::Adjacent).and_then(|adjacent| Ok((adjacent, sampled(Layout::Padded)?))) {
            Ok((adjacent, padded)) => judge(&adjacent, &padded),
            Err(Failure::NotTested(reason)) => Err(reason),
            Err(Failure::Signal(status)) => return Err(status),
        };
        Ok(trial(format!("sharing-{name}"), format!("Planted false sharing, with --sampler {name}"), judgement))
    };
    samplers.into_iter().map(run).collect()
}
