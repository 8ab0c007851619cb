//! The parts of a run that no sample shows, whatever the sampler.
//!
//! An analysis can judge only the samples that it has. The recorder notes what else went on: programs that the kernel
//! hid from it, and programs that were still at work when the command ended. The file itself shows lost records and a
//! missing end. Each of these takes a verdict away from the programs that it concerns.

use super::programs::{Judgement, Outcome, SHORTEST_JUDGED_NS, ThreadTime, time_with_rivals};
use crate::perfdata::Ending;
use crate::perfdata::supplement::Fact;
use crate::recording::{ProcessId, Recording};

/// At the usual rate, a program that is long enough to be judged leaves this many samples.
const FEWEST_SAMPLES_OF_A_PROGRAM: u64 = 200;

/// Each thread whose CPU time the recorder measured, with the program that it counts for and its own ID.
pub fn measured_threads(recording: &Recording) -> impl Iterator<Item = (ProcessId, u32, ThreadTime)> {
    recording.facts.iter().filter_map(|fact| match *fact {
        Fact::ThreadTime { pid, time, tid, start, end, cpu_ns } => {
            Some((recording.tasks.process(pid, time).0, tid, ThreadTime { start, end, cpu_ns }))
        }
        _ => None,
    })
}

/// Corrects and completes the judgements of an analysis that had `samples` samples. Returns why the run as a whole
/// cannot be judged, if that is so.
pub fn apply(
    recording: &Recording,
    samples: u64,
    programs: &mut Vec<Judgement>,
    is_selected: impl Fn(ProcessId) -> bool,
) -> Option<String> {
    let selected = |pid, time| Some(recording.tasks.process(pid, time).0).filter(|&process| is_selected(process));
    for fact in &recording.facts {
        if let Fact::Hidden { pid, time } = *fact
            && let Some(process) = selected(pid, time)
        {
            programs.retain(|program| program.processes != [process]);
            programs.push(hidden_program(recording, process));
        }
    }
    doubt_leftovers(recording, programs, &is_selected);
    let reason = gap_in_recording(recording, samples, programs.len())?;
    programs.iter_mut().for_each(|program| program.outcome = Outcome::Unseen(reason.clone()));
    Some(reason)
}

/// Takes the verdict away from each program that was still at work when the command ended.
pub fn doubt_leftovers(recording: &Recording, programs: &mut Vec<Judgement>, is_selected: &dyn Fn(ProcessId) -> bool) {
    let leftovers = recording.facts.iter().filter_map(|fact| match *fact {
        Fact::StillBusy { pid, time } => Some(recording.tasks.process(pid, time).0),
        _ => None,
    });
    for process in leftovers.filter(|&process| is_selected(process)) {
        let outcome = Outcome::Unseen(
            "The program was still busy when the command ended, so a part of its work was not sampled. Make the \
             command wait for it, or stop it."
                .to_owned(),
        );
        match programs.iter_mut().find(|program| program.processes.contains(&process)) {
            Some(program) => program.outcome = outcome,
            None => programs.push(Judgement { processes: vec![process], threads: 1, cpu_ns: None, outcome }),
        }
    }
}

/// The threads of everything that a hidden process started count as its own, since they might share memory.
fn hidden_program(recording: &Recording, process: ProcessId) -> Judgement {
    let own = measured_threads(recording).filter(|(owner, ..)| *owner == process);
    let threads: Vec<ThreadTime> = own.map(|(.., thread)| thread).collect();
    let cpu_ns = ThreadTime::total(&threads);
    let outcome = if time_with_rivals(&threads) >= SHORTEST_JUDGED_NS {
        Outcome::Unseen(
            "The kernel does not let this user sample the program, because it is setuid, has file capabilities or may \
             not be read. Run an ordinary copy of it, or run percache as the user that the program runs as."
                .to_owned(),
        )
    } else if cpu_ns < SHORTEST_JUDGED_NS {
        Outcome::TooShort
    } else {
        Outcome::Judged
    };
    Judgement { processes: vec![process], threads: threads.len(), cpu_ns: Some(cpu_ns), outcome }
}

/// Why no program of the run can be judged, if a part of the recording is missing.
pub fn gap_in_recording(recording: &Recording, samples: u64, program_count: usize) -> Option<String> {
    let losses = recording.losses();
    if recording.ending != Ending::Whole || losses.compression_is_damaged || losses.supplement_is_damaged {
        return Some(
            "The recording is cut short or damaged, so a part of the run is missing. Record again.".to_owned(),
        );
    }
    let lost = losses.lost_samples().saturating_add(losses.malformed);
    let share = 100.0 * lost as f64 / (lost as f64 + samples as f64).max(1.0);
    // Nothing says whose records were lost. In a run of several programs, they may have been all of one.
    let could_hide_a_line = lost >= FEWEST_SAMPLES_OF_A_PROGRAM && (program_count > 1 || share >= 10.0);
    (could_hide_a_line || share >= 50.0).then(|| {
        format!(
            "{lost} records ({share:.0}%) were lost while recording. Record with larger buffers \
             (`percache c2c -m`) or a lower rate (`percache c2c -F`)."
        )
    })
}
