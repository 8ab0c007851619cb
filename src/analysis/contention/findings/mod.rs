//! Turns the contended lines of a recording into the findings that a report shows.
//!
//! [`findings`] runs the analysis that suits the recording's sampler, and then names each line that it found. `fields`
//! finds the variable or field at each offset, and `fix` words the advice. `rows` merges the accesses of one field, and
//! `straddle` joins two lines that one object lies across.

pub(super) mod callers;
mod fields;
mod fix;
mod java;
mod moved;
mod rows;
mod spacing;
mod straddle;

use self::fields::LineFields;
use self::straddle::NamedLine;
use super::contended::{Analysis, Contended, UnmetLine};
use super::programs::{self, Judgement, Outcome, Toolchain};
use super::{blind_spots, hardware, timed};
use crate::accesses::Stream;
use crate::analysis::{NoMemorySamples, SourceSite, debug_info_advice, recording_notes, region_of, require_accesses};
use crate::perfdata::PerfDataError;
use crate::program::Symbolizer;
use crate::recording::{ProcessId, Recording};
use crate::report::findings::{Finding, Findings, Region, Verdict};
use crate::sorting::SortedSet;
use crate::symbols::Search;

/// Why a file gives no findings. Its text is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
pub enum FindingsError {
    #[error(transparent)]
    File(#[from] PerfDataError),
    #[error(transparent)]
    NoAccesses(#[from] NoMemorySamples),
}

/// Like [`findings`], for a caller that needs nothing else from the recording.
pub fn findings_of(recording: &Recording, search: Search, programs: &[String]) -> Result<Findings, FindingsError> {
    require_accesses(recording)?;
    Ok(findings(&Symbolizer::new(recording, search), recording.setting.line_size, programs)?)
}

/// Finds and names the contended lines. `programs` selects processes by name; an empty list selects all of them.
pub fn findings(symbolizer: &Symbolizer, line_size: u64, programs: &[String]) -> Result<Findings, PerfDataError> {
    Ok(findings_with_touches(symbolizer, line_size, programs)?.0)
}

/// Like [`findings`], but also returns the contended line behind each finding.
pub(super) fn findings_with_touches(
    symbolizer: &Symbolizer,
    line_size: u64,
    programs: &[String],
) -> Result<(Findings, Vec<Contended>), PerfDataError> {
    let recording = symbolizer.recording;
    let is_selected = |process: ProcessId| programs.is_empty() || is_named(recording, process, programs);
    let Analysis {
        samples,
        threads,
        transfers,
        coverage,
        cannot_judge,
        programs: mut judgements,
        mut lines,
        unmet,
        mut notes,
    } = if recording.setting.sampler.is_timed() {
        timed::analyse(Stream::new(recording, symbolizer), line_size, is_selected)?
    } else {
        hardware::analyse(symbolizer, line_size, is_selected)?
    };
    notes.extend(moved::adjust(&mut lines, symbolizer));
    doubt_unmet(&unmet, &lines, &mut judgements, symbolizer);
    let gap = blind_spots::apply(recording, samples, &mut judgements, is_selected);
    let touches = lines.iter().flat_map(|line| &line.touches);
    let advice: SortedSet<String> =
        touches.filter_map(|touch| debug_info_advice(symbolizer, callers::own_code(touch, symbolizer))).collect();
    let toolchain = Toolchain::of(&recording.tasks, &judgements, !programs.is_empty());
    let named = lines.into_iter().map(|line| named_line(line, line_size, symbolizer, &toolchain)).collect();
    let (mut named, lines): (Vec<_>, Vec<_>) =
        straddle::join(named, line_size).into_iter().map(|it| (it.finding, it.line)).unzip();
    fix::advise(&mut named, &lines, symbolizer, line_size);
    let summaries = programs::summaries(&judgements, &recording.tasks, &toolchain);
    let cannot_judge = match samples == 0 && summaries.is_empty() {
        true => Some(no_samples(programs)),
        false => gap.or(cannot_judge).or_else(|| programs::cannot_judge(&summaries)),
    };
    let findings = Findings {
        sampler: recording.setting.sampler,
        fallback: recording.setting.fallback.clone(),
        samples,
        threads,
        line_size,
        transfers,
        coverage,
        cannot_judge,
        programs: summaries,
        lines: named,
        gate: None,
        measured: None,
        notes: [recording_notes(recording), notes, symbolizer.notes(), Vec::from_iter(advice)].concat(),
    };
    Ok((findings, lines))
}

/// Takes the verdict away from each program that has an unmet line, unless false sharing was found in it all the same.
fn doubt_unmet(unmet: &[UnmetLine], lines: &[Contended], programs: &mut [Judgement], symbolizer: &Symbolizer) {
    for UnmetLine { accesses, .. } in unmet {
        let Some(program) = programs.iter_mut().find(|it| it.processes.contains(&accesses[0].0.process)) else {
            continue;
        };
        let has_finding = lines.iter().any(|line| {
            line.verdict == Verdict::FalseSharing
                && !line.is_minor()
                && program.processes.contains(&line.touches[0].data.process)
        });
        let is_jvms_own = accesses.iter().all(|&(code, data)| symbolizer.jvms.is_profiling(code, data));
        if has_finding || is_jvms_own || matches!(program.outcome, Outcome::Unseen(_)) {
            continue;
        }
        let [one, other] = accesses.map(|(code, _)| callers::code_name(code, symbolizer));
        let places = if one == other { one } else { format!("{one} and {other}") };
        program.outcome = Outcome::Unseen(format!(
            "Two threads were busy with different bytes of one cache line, in {places}, but they seldom ran at the \
             same time. Give the program at least two idle CPUs, or run it for longer."
        ));
    }
}

fn no_samples(programs: &[String]) -> String {
    match programs {
        [] => "There are no samples. Run the program for longer.".to_owned(),
        _ => format!("No sampled program is named {}. Check --comm.", programs.join(" or ")),
    }
}

/// Whether a process has one of the wanted names, which may hold the wildcards `*` and `?`. The kernel keeps only 15
/// bytes of a name, so a name of that length also matches any longer one that starts with it.
fn is_named(recording: &Recording, process: ProcessId, wanted: &[String]) -> bool {
    const KEPT_BYTES: usize = 15;
    let Some(name) = recording.tasks.program_name(process) else { return false };
    wanted.iter().any(|wanted| {
        wanted == name
            || name.len() == KEPT_BYTES && wanted.starts_with(name)
            || glob::Pattern::new(wanted).is_ok_and(|pattern| pattern.matches(name))
    })
}

fn named_line(line: Contended, line_size: u64, symbolizer: &Symbolizer, toolchain: &Toolchain) -> NamedLine {
    let setting = &symbolizer.recording.setting;
    let tasks = &symbolizer.recording.tasks;
    let first = line.touches[0].data;
    let (region, object) = region_of(symbolizer, first, line.touches.iter().any(|touch| touch.is_on_stack));
    let runtime = spacing::runtime_of(&line.touches, symbolizer);
    // An interpreter's own name for its pointer to the program's data, such as `*ptr`, would only mislead.
    let nameable = if runtime.is_some() && region != Region::Global { &[] } else { &line.touches[..] };
    let fields = LineFields::of(nameable, region, line_size, symbolizer);
    let sites: Vec<SourceSite> =
        line.touches.iter().map(|touch| SourceSite::of(symbolizer, touch.code(), touch.calls())).collect();

    let cpus: SortedSet<u32> = line.touches.iter().flat_map(|touch| touch.cpus.iter().copied()).collect();
    let l3_of = |&cpu: &u32| setting.topology.data_caches().find(|cache| cache.level == 3 && cache.cpus.contains(cpu));
    let known = |ids: SortedSet<u32>| (!ids.is_empty()).then(|| ids.into_iter().collect());
    let pids: SortedSet<u32> = line.touches.iter().map(|touch| touch.data.process.pid).collect();
    let root = fields.root();
    let finding = Finding {
        verdict: line.verdict,
        mixed: line.mixed,
        minor: line.is_minor(),
        cost: line.cost,
        reason: line.reason.clone(),
        address: first.address & !(line_size - 1),
        pids: pids.into_iter().collect(),
        program: tasks.program_name(first.process).map(str::to_owned),
        in_toolchain: toolchain.holds(line.touches.iter().map(|touch| touch.data.process)),
        region,
        symbol: root.clone().filter(|_| fields.is_by_address),
        type_name: root.filter(|_| !fields.is_by_address),
        object,
        line_count: line.line_count,
        samples: line.samples,
        percent: line.percent,
        evidence: line.evidence,
        groups: line.groups.clone(),
        interleaving: line.interleaving,
        transfers: line.transfers,
        l3_caches: known(cpus.iter().filter_map(l3_of).map(|cache| cache.first_cpu()).collect()),
        nodes: known(cpus.iter().filter_map(|&cpu| setting.node_of_cpu(cpu)).collect()),
        cpus: cpus.into_iter().collect(),
        accesses: rows::accesses(&line.touches, &fields, &sites, line_size, symbolizer),
        callers: callers::chains(&line.touches, &sites, symbolizer),
        fix: match runtime {
            Some(runtime) => spacing::advice(runtime, &line, region, line_size, symbolizer),
            None => java::advice(&line, &fields, symbolizer, line_size),
        },
        declaration: None,
    };
    NamedLine { finding, extents: fields.extents().collect(), line, is_joined: false }
}
