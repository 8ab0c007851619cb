//! Says which programs of a run were judged, and why a pattern could have gone unseen in the others.

use super::Context;
use super::clusters::Cluster;
use super::diagnosis::{Diagnosis, FEWEST_ADDRESSES};
use super::survey::{Role, Run, Survey};
use crate::analysis::contention::blind_spots::{doubt_leftovers, gap_in_recording, measured_threads};
use crate::analysis::contention::programs::{self, Judgement, Outcome, SHORTEST_JUDGED_NS, Toolchain};
use crate::analysis::locality::Filter;
use crate::perfdata::Sampler;
use crate::perfdata::supplement::Fact;
use crate::recording::{ProcessId, Recording};
use crate::report::findings::{MINOR_PERCENT, ProgramSummary};
use crate::report::locality::Weight;
use crate::report::percent;
use crate::sorting::SortedSet;

/// With fewer samples, a loop that takes a tenth of the time would have too few for a finding.
pub const FEWEST_SAMPLES: u64 = 200;

pub struct Standing<'a> {
    pub programs: Vec<ProgramSummary>,
    pub toolchain: Toolchain<'a>,
    pub cannot_judge: Option<String>,
}

/// Why some of a program's samples could not be given a pattern, if they are enough to hide a finding that fails a gate.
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
            "is in code that could not be decoded. Keep the program's binaries readable, and do not remove their \
             unwind tables. For JIT-compiled code, record as the user that runs the program.",
        ),
        (
            part(&is_lost),
            "is spent at loads whose addresses could not be worked out. Record with `percache mem`, without \
             --keep-registers, as a user who may read the program's memory.",
        ),
        (
            part(&|cluster, found| cluster.anchor().walk.is_none() && found.beyond_l2 > 0.0),
            "is in code whose binary was not found, so strides and pointer chases cannot be recognised. Point --symfs \
             at the recorded build.",
        ),
    ];
    let unseen = context.percent(gaps.iter().map(|(weight, _)| weight).sum());
    let (weight, text) = gaps.into_iter().max_by_key(|(weight, _)| *weight)?;
    (unseen >= MINOR_PERCENT).then(|| format!("{:.0}% of the program's time {text}", context.percent(weight)))
}

fn measured_ns(recording: &Recording, processes: &[ProcessId]) -> u64 {
    let own = measured_threads(recording).filter(|(process, ..)| processes.contains(process));
    own.fold(0, |sum, (.., thread)| sum.saturating_add(thread.cpu_ns))
}

fn too_few(samples: u64) -> String {
    format!(
        "There are too few samples: {samples} of the {FEWEST_SAMPLES} that are needed. Run for longer, or sample at a \
         higher rate with `percache mem -F`."
    )
}

const LONE_THREADS_SPARED: &str = "Under ptrace, `c2c` does not sample a thread while it runs alone, so a part of the \
     run has no samples. Record with `percache mem`.";

fn spares_lone_threads(recording: &Recording) -> bool {
    recording.setting.sampler == Sampler::Ptrace && !recording.facts.contains(&Fact::SamplesLoneThreads)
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
        let measured_ns = measured_ns(recording, &run.processes);
        let cpu_ns = sampled_ns.map(|sampled| sampled.max(measured_ns));
        // Hardware samples do not measure time, so there the time from the first to the last stands in for it.
        let is_short = cpu_ns.unwrap_or_else(|| measured_ns.max(run.span_ns())) < SHORTEST_JUDGED_NS;
        let is_covered = measured_ns > 0 && percent(run.total_weight, measured_ns) > 100.0 - MINOR_PERCENT;
        let outcome = match gap {
            _ if run.samples < FEWEST_SAMPLES && is_short => Outcome::TooShort,
            _ if spares_lone_threads(recording) && !is_covered => Outcome::Unseen(LONE_THREADS_SPARED.to_owned()),
            Some(reason) => Outcome::Unseen(reason),
            None if run.samples < FEWEST_SAMPLES => Outcome::Unseen(too_few(run.samples)),
            None => Outcome::Judged,
        };
        Judgement { processes: run.processes.clone(), threads: run.threads.len(), cpu_ns, outcome }
    };
    let mut judgements: Vec<Judgement> = survey.runs.iter().zip(gaps).map(judgement).collect();
    if !filter.is_selective() {
        judgements.extend(unsampled(recording, survey));
    }
    let is_sampled = |process| survey.runs.iter().any(|run| run.processes.contains(&process));
    doubt_leftovers(recording, &mut judgements, &|process| !filter.is_selective() || is_sampled(process));
    let missing = gap_in_recording(recording, survey.samples, judgements.len());
    if let Some(reason) = &missing {
        judgements.iter_mut().for_each(|program| program.outcome = Outcome::Unseen(reason.clone()));
    }
    let toolchain = Toolchain::of(&recording.tasks, &judgements, !filter.commands.is_empty());
    let programs = programs::summaries(&judgements, &recording.tasks, &toolchain);
    let most = survey.runs.iter().filter(|run| !toolchain.holds(run.processes.iter().copied())).map(|run| run.samples);
    let none_judged = || programs.iter().all(|it| !it.judged).then(|| too_few(most.max().unwrap_or(0)));
    let cannot_judge = missing.or_else(|| programs::cannot_judge(&programs)).or_else(none_judged);
    Standing { programs, toolchain, cannot_judge }
}

/// The processes that are known to have used a CPU for a while, and have no sample.
fn unsampled(recording: &Recording, survey: &Survey) -> Vec<Judgement> {
    let mut seen: SortedSet<ProcessId> = survey.runs.iter().flat_map(|run| &run.processes).copied().collect();
    let is_hidden = |process: ProcessId| {
        recording.facts.iter().any(|fact| matches!(fact, Fact::Hidden { pid, .. } if *pid == process.pid))
    };
    let judgement = |process: ProcessId| {
        let cpu_ns = seen.insert(process).then(|| measured_ns(recording, &[process]))?;
        let reason = match is_hidden(process) {
            true => "The kernel does not let this user sample the program. Run an ordinary copy of it, without setuid \
                 or file capabilities."
                .to_owned(),
            false if spares_lone_threads(recording) => LONE_THREADS_SPARED.to_owned(),
            false => too_few(0),
        };
        let unseen =
            Judgement { processes: vec![process], threads: 1, cpu_ns: Some(cpu_ns), outcome: Outcome::Unseen(reason) };
        (cpu_ns >= SHORTEST_JUDGED_NS).then_some(unseen)
    };
    measured_threads(recording).map(|(process, ..)| process).filter_map(judgement).collect()
}
