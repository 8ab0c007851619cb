//! Checks that a recording has memory samples, and words what a reader should know before trusting its figures.

use crate::perfdata::{Ending, Sampler};
use crate::recording::Recording;
use crate::report::first_few;

/// The error for a recording without memory samples. Its text is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
#[error("has no memory samples: it holds {holds}\n{advice}")]
pub struct NoMemorySamples {
    holds: String,
    advice: &'static str,
}

pub fn require_memory_samples(recording: &Recording) -> Result<(), NoMemorySamples> {
    let Some(others) = &recording.other_samples else { return Ok(()) };
    let names = &recording.event_names;
    let mut events: Vec<&str> = others.keys().map(|&event| names[event as usize].as_str()).collect();
    if events.is_empty() {
        events.extend(names.iter().map(String::as_str));
    }
    let events = first_few(&events, 4);
    let is_counted = !recording.attrs.is_empty() && recording.attrs.iter().all(|attr| attr.sampling.is_none());
    let (mut holds, advice) = match others.values().sum::<u64>() {
        0 if is_counted => (format!("counts of {events}"), "Read it with `percache stat report`."),
        _ if recording.setting.sampler.is_timed() => (
            format!(
                "{} samples, which do not say which cache served a load or how long it took",
                recording.setting.sampler.name()
            ),
            "To see its contended cache lines, run `percache c2c report`.",
        ),
        0 if recording.attrs.is_empty() => ("no events".to_owned(), "Record again."),
        0 => (format!("0 samples of {events}"), "Record for longer, or at a higher rate with -F."),
        total if recording.setting.sampler == Sampler::Ibs => (
            format!("{total} of {events} without an address"),
            "Before Linux 6.1, the IBS driver records no addresses. Use `percache c2c --sampler timer`.",
        ),
        total => (
            format!("{total} sample{} of {events}", if total == 1 { "" } else { "s" }),
            "Record with `percache mem record` or `percache c2c record`.",
        ),
    };
    if recording.has_other_trace {
        holds += ", and a trace that is not Arm SPE";
    }
    if recording.ending != Ending::Whole {
        holds += ", and it is cut short";
    }
    Err(NoMemorySamples { holds, advice })
}

/// Checks that a recording shows accesses in either way: as memory samples, or as samples of the timer or ptrace.
pub fn require_accesses(recording: &Recording) -> Result<(), NoMemorySamples> {
    if recording.setting.sampler.is_timed() { Ok(()) } else { require_memory_samples(recording) }
}

/// Returns notes on whatever is lost or damaged in a recording. Call it after the last pass, because only a pass finds
/// malformed samples.
pub fn recording_notes(recording: &Recording) -> Vec<String> {
    let losses = recording.losses();
    let ending = match recording.ending {
        Ending::Whole => None,
        Ending::Unfinished => Some(
            "The recording is cut short: its recorder was killed, or is still running. The report covers only the \
             part that was written."
                .into(),
        ),
        Ending::Cut => Some(
            "The recording is cut short, so the report covers only its first part. Copy the file \
             again to get the rest."
                .into(),
        ),
        Ending::Damaged(offset) => Some(format!(
            "The recording is damaged at byte {offset}, so the report covers only what comes before that."
        )),
    };
    let counted = |count: u64, text: &str| (count > 0).then(|| format!("{text}: {count}."));
    let kinds: Vec<String> = losses.unknown.keys().map(u32::to_string).collect();
    let lost = losses.lost_samples();
    [
        ending,
        losses.compression_is_damaged.then(|| {
            "The recording's compressed records are damaged or cut short. Those after the damage are left \
                 out."
                .into()
        }),
        losses.supplement_is_damaged.then(|| "Some of the recording's samples are damaged, and are left out.".into()),
        recording.description_is_damaged.then(|| "The recording's description of its machine is damaged.".into()),
        counted(lost, "Samples lost while recording").map(|note| {
            note + " Record with larger buffers (-m) or a lower \
             rate (-F)."
        }),
        counted(losses.trace_gaps, "Gaps in the trace, from a full buffer")
            .map(|note| note + " Record with larger buffers (-m)."),
        counted(losses.throttles, "Times that the kernel paused sampling")
            .map(|note| note + " Record at a lower rate (-F)."),
        counted(losses.unknown.values().sum(), &format!("Skipped records of unknown type ({})", kinds.join(", "))),
        counted(losses.malformed, "Skipped malformed records"),
    ]
    .into_iter()
    .flatten()
    .collect()
}
