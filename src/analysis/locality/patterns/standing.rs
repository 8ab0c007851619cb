//! Says which programs of a run were judged, and why a pattern could have gone unseen in the others.

use foldhash::HashSet;

use super::Context;
use super::clusters::Cluster;
use super::diagnosis::{Diagnosis, FEWEST_ADDRESSES};
use super::survey::{Role, Run, Survey};
use crate::analysis::contention::blind_spots::{gap_in_recording, measured_threads};
use crate::analysis::contention::programs::{self, Judgement, Outcome, SHORTEST_JUDGED_NS, Toolchain};
use crate::analysis::locality::Filter;
use crate::perfdata::Sampler;
use crate::perfdata::supplement::Fact;
use crate::recording::{ProcessId, Recording};
use crate::report::findings::ProgramSummary;
use crate::report::locality::Weight;

/// With fewer samples, a loop that takes a tenth of the time would have too few for a finding.
pub const FEWEST_SAMPLES: u64 = 200;
/// A program cannot be judged if this much of it, in percent, is out of sight.
const MOST_UNSEEN_PERCENT: f64 = 25.0;

pub struct Standing<'a> {
    pub programs: Vec<ProgramSummary>,
    pub toolchain: Toolchain<'a>,
    pub cannot_judge: Option<String>,
}

/// Why a large part of one program's samples could not be given a pattern, if that is so.
pub fn gap(context: Context, diagnosed: &[(Cluster, Diagnosis)]) -> Option<String> {
    let undecoded = context.run.kept.iter().filter(|kept| kept.role == Role::Undecoded);
    let part = |is_unseen: &dyn Fn(&Cluster, &Diagnosis) -> bool| {
        let heavy = diagnosed.iter().filter(|(cluster, _)| context.percent(cluster.weight) >= super::LEAST_PERCENT);
        heavy.filter(|(cluster, diagnosis)| is_unseen(cluster, diagnosis)).map(|(cluster, _)| cluster.weight).sum()
    };
    let is_lost = |cluster: &Cluster, found: &Diagnosis| {
        found.addresses < FEWEST_ADDRESSES && cluster.waits() >= super::FEWEST_SAMPLES
    };
    let gaps = [
        (
            undecoded.map(|kept| u64::from(kept.weight)).sum(),
            "is in code that could not be decoded. Keep its binaries readable and their unwind tables, and record \
             generated code as the user that runs it.",
        ),
        (
            part(&is_lost),
            "waits at loads whose addresses could not be worked out. Record with `percache mem`, without \
             --keep-registers, as a user who may read the program's memory.",
        ),
        (
            part(&|cluster, found| cluster.anchor().walk.is_none() && found.beyond_l2 > 0.0),
            "is in code that is not at hand, so its strides and pointer chases are unknown. Give the recorded build \
             with --symfs.",
        ),
    ];
    let (weight, text) = gaps.into_iter().max_by_key(|(weight, _)| *weight)?;
    let percent = context.percent(weight);
    (percent >= MOST_UNSEEN_PERCENT).then(|| format!("{percent:.0}% of it {text}"))
}

fn measured_ns(recording: &Recording, processes: &[ProcessId]) -> u64 {
    let own = measured_threads(recording).filter(|(process, ..)| processes.contains(process));
    own.fold(0, |sum, (.., thread)| sum.saturating_add(thread.cpu_ns))
}

fn too_few(recording: &Recording, samples: u64) -> String {
    let advice = match recording.setting.sampler {
        Sampler::Ptrace => "Run for longer, and record with `percache mem`: `c2c` stops no thread that runs alone.",
        _ => "Run for longer, or raise -F.",
    };
    format!("There are too few samples: {samples}, where {FEWEST_SAMPLES} are needed. {advice}")
}

/// `gaps` has the result of [`gap`] for each of the survey's runs.
pub fn judge<'a>(
    recording: &'a Recording,
    survey: &Survey,
    gaps: Vec<Option<String>>,
    filter: &Filter,
) -> Standing<'a> {
    let judgement = |(run, gap): (&Run, Option<String>)| {
        let sampled_ns = (survey.weighted_by == Weight::Time).then_some(run.total_weight);
        let cpu_ns = sampled_ns.map(|sampled| sampled.max(measured_ns(recording, &run.processes)));
        let outcome = match gap {
            _ if run.samples < FEWEST_SAMPLES && cpu_ns < Some(SHORTEST_JUDGED_NS) => Outcome::TooShort,
            Some(reason) => Outcome::Unseen(reason),
            None if run.samples < FEWEST_SAMPLES => Outcome::Unseen(too_few(recording, run.samples)),
            None => Outcome::Judged,
        };
        Judgement { processes: run.processes.clone(), threads: run.threads.len(), cpu_ns, outcome }
    };
    let mut judgements: Vec<Judgement> = survey.runs.iter().zip(gaps).map(judgement).collect();
    if !filter.is_selective() {
        judgements.extend(unsampled(recording, survey));
    }
    let missing = gap_in_recording(recording, survey.samples, judgements.len());
    if let Some(reason) = &missing {
        judgements.iter_mut().for_each(|program| program.outcome = Outcome::Unseen(reason.clone()));
    }
    let toolchain = Toolchain::of(&recording.tasks, &judgements, !filter.commands.is_empty());
    let programs = programs::summaries(&judgements, &recording.tasks, &toolchain);
    let most = survey.runs.iter().filter(|run| !toolchain.holds(run.processes.iter().copied())).map(|run| run.samples);
    let none_judged = || programs.iter().all(|it| !it.judged).then(|| too_few(recording, most.max().unwrap_or(0)));
    let cannot_judge = missing.or_else(|| programs::cannot_judge(&programs)).or_else(none_judged);
    Standing { programs, toolchain, cannot_judge }
}

/// The processes that are known to have used a CPU for a while, and have no sample.
fn unsampled(recording: &Recording, survey: &Survey) -> Vec<Judgement> {
    let mut seen: HashSet<ProcessId> = survey.runs.iter().flat_map(|run| &run.processes).copied().collect();
    let is_hidden = |process: ProcessId| {
        recording.facts.iter().any(|fact| matches!(fact, Fact::Hidden { pid, .. } if *pid == process.pid))
    };
    let judgement = |process: ProcessId| {
        let cpu_ns = seen.insert(process).then(|| measured_ns(recording, &[process]))?;
        let reason = match is_hidden(process) {
            true => "The kernel does not let this user sample it. Run an ordinary copy of it.".to_owned(),
            false => too_few(recording, 0),
        };
        let unseen =
            Judgement { processes: vec![process], threads: 1, cpu_ns: Some(cpu_ns), outcome: Outcome::Unseen(reason) };
        (cpu_ns >= SHORTEST_JUDGED_NS).then_some(unseen)
    };
    measured_threads(recording).map(|(process, ..)| process).filter_map(judgement).collect()
}
