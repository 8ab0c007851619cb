//! Finds contended lines in timer and ptrace samples, which have registers and no addresses.
//!
//! docs/software-sampling.md gives the method and its rules.

mod callers;
mod collect;
mod coverage;
mod line;
mod schedule;
pub(super) mod sets;
#[cfg(test)]
mod tests;
mod trail;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::collect::LOOK_AHEAD;
use self::coverage::Seen;
use self::line::Judge;
use self::schedule::{Evidence, Schedule};
use self::trail::Trail;
use self::verdict::{Finding, Line};
use super::contended::{Analysis, CALLERS, Contended, Touch};
use crate::access::{ProcessId, Recording};
use crate::perfdata::{PerfDataError, Sampler};
use crate::program::{Code, Location};
use crate::report::findings::{self, Verdict};

/// A witness in fewer than one in this many of its thread's samples on a line is not shown. It may come from a
/// path that was guessed wrongly.
const SAMPLES_PER_WITNESS: u64 = 100;

/// Gives the code of the function around a location.
type FunctionAt<'a> = &'a dyn Fn(Location) -> Option<Code<'a>>;

pub fn analyse(
    recording: &Recording,
    function_at: FunctionAt,
    line_size: u64,
    is_selected: impl Fn(ProcessId) -> bool,
) -> Result<Analysis, PerfDataError> {
    let trail = collect::collect(recording, function_at)?;
    let evidence = match recording.setting.sampler {
        Sampler::Ptrace => Evidence::Rounds,
        _ if recording.has_switches() => Evidence::Switches(&recording.switches),
        _ => Evidence::Spacing,
    };
    let is_threaded = recording.tasks.concurrent_processes().any(&is_selected);
    let mut analysis = judge(trail, evidence, line_size, is_threaded, is_selected);
    callers::find(recording, function_at, &mut analysis.lines)?;
    if let Evidence::Spacing = evidence {
        let note = "The recording has no switch records, so threads that take quick turns may seem to contend. \
                    Record with --switch-events.";
        analysis.notes.push(note.to_owned());
    }
    Ok(analysis)
}

fn judge(
    mut trail: Trail,
    evidence: Evidence,
    line_size: u64,
    is_threaded: bool,
    is_selected: impl Fn(ProcessId) -> bool,
) -> Analysis {
    trail.confirm_guesses();
    trail.fill_steady_addresses();
    let schedule = Schedule::new(&trail, evidence);
    let seen = Seen::new(&trail, &schedule, &is_selected);
    verdict::sort_by_line(&mut trail.touches, line_size);

    let mut samples_by_process: BTreeMap<ProcessId, u64> = BTreeMap::new();
    for (thread, number) in trail.threads.values.iter().zip(0..) {
        *samples_by_process.entry(thread.process).or_default() += schedule.samples_of(number).len() as u64;
    }
    let processes =
        |threads: &[u32]| threads.iter().map(|&thread| trail.threads[thread].process).collect::<BTreeSet<_>>();
    let program_samples = |threads: &[u32]| processes(threads).iter().map(|process| samples_by_process[process]).sum();
    let findings = verdict::findings(&Judge { trail: &trail, schedule: &schedule, line_size }, program_samples);
    let lines =
        findings.iter().filter(|finding| processes(&finding.worst.judged.threads).into_iter().any(&is_selected));
    Analysis {
        samples: seen.samples,
        threads: seen.threads,
        coverage: Some(seen.coverage()),
        cannot_judge: seen.cannot_judge(is_threaded),
        lines: lines.map(|found| contended(&trail, found, program_samples(&found.worst.judged.threads))).collect(),
        ..Analysis::default()
    }
}

fn contended(trail: &Trail, finding: &Finding, program_samples: u64) -> Contended {
    let Finding { verdict, tally, lines, worst } = finding;
    let samples = tally.contended();
    let (same_bytes, other_bytes) = match lines {
        1 => (tally.true_samples, tally.false_samples),
        _ => (tally.overlapped_samples, samples - tally.overlapped_samples),
    };
    Contended {
        verdict: *verdict,
        reason: (*verdict == Verdict::Unknown).then(|| "its lines have too few samples to compare bytes".to_owned()),
        evidence: findings::Evidence { other_bytes, same_bytes, undecided: 0 },
        samples,
        program_samples,
        line_count: *lines,
        transfers: None,
        touches: touches(trail, worst),
    }
}

/// Those of the threads that contend. A witness has no samples.
fn touches(trail: &Trail, line: &Line) -> Vec<Touch> {
    let mut by_thread: BTreeMap<u32, u64> = line.judged.threads.iter().map(|&thread| (thread, 0)).collect();
    for sample in line.touches.chunk_by(|first, second| first.tick == second.tick) {
        by_thread.entry(trail.tick(&sample[0]).thread).and_modify(|samples| *samples += 1);
    }
    let mut touches = BTreeMap::new();
    for (position, touch) in
        (0..).zip(line.touches).filter(|(_, touch)| by_thread.contains_key(&trail.tick(touch).thread))
    {
        let (tick, site) = (trail.tick(touch), trail.site(touch));
        let first = || Touch {
            data: Location { process: site.process, address: trail.address(touch), time: tick.time },
            size: Some(site.size.into()),
            writes: site.writes,
            is_atomic: site.atomic,
            is_on_stack: site.is_on_stack,
            tid: trail.threads[tick.thread].tid,
            ip: site.instruction,
            callers: [0; CALLERS],
            cpus: Vec::new(),
            samples: 0,
        };
        let (known, sightings) =
            touches.entry((touch.place, tick.thread, touch.site())).or_insert_with(|| (first(), 0));
        *sightings += 1;
        known.samples += u64::from(line.judged.contended.binary_search(&position).is_ok());
        if let Err(at) = known.cpus.binary_search(&tick.cpu) {
            known.cpus.insert(at, tick.cpu);
        }
    }
    touches.retain(|(_, thread, _), (touch, sightings)| {
        touch.samples > 0 || *sightings * SAMPLES_PER_WITNESS >= by_thread[thread]
    });
    touches.into_values().map(|(touch, _)| touch).collect()
}
