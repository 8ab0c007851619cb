//! The findings of `c2c` as text: each contended line with its verdict, its accesses and a fix.

use std::io::{self, Write};

use super::cost;
use crate::machine::CpuSet;
use crate::perfdata::Sampler;
use crate::render::said::{Advice, Said};
use crate::render::text::{WIDTH, counted, many, printable, with_separators, wrapped};
use crate::report::findings::{Finding, Findings, LineAccess, ProgramSummary, Region, Standing, Verdict};
use crate::report::first_few;
use crate::sorting::OrderBy;

const INDENT: &str = "   ";
/// The most accesses that the text shows for one line. JSON has them all.
const MOST_ACCESSES: usize = 12;
const MOST_FINDINGS: usize = 20;
/// The most programs that are named for each [`Standing`].
const MOST_PROGRAMS: usize = 4;

pub const ALL_TOO_SHORT: &str = "No program ran long enough to be judged.";
/// What stands in place of the fix of a minor finding.
const LEAVE_IT: &str = "A minor finding costs so little that a fix may gain nothing, so it can stay as it is.";
/// Goes with the first excerpt of a source file that is newer than the program.
pub const FILE_CHANGED: &str =
    "This file was changed after the program was built or recorded, so the lines shown may be the wrong ones.";
/// For a run in which sharing is not the trouble.
pub const TRY_MEM: &str = "If the program is still slow, `percache mem` shows which data it waits for.";

pub fn percentage(percent: f64) -> String {
    if percent < 9.5 { format!("{percent:.1}%") } else { format!("{percent:.0}%") }
}

pub fn sampler_name(sampler: Sampler) -> &'static str {
    match sampler {
        Sampler::Pebs => "Intel PEBS",
        Sampler::Ibs => "AMD IBS",
        Sampler::Spe => "Arm SPE",
        Sampler::Power => "the POWER PMU",
        Sampler::Timer => "timer",
        Sampler::Ptrace => "ptrace",
        Sampler::Other => "an event of your choice",
    }
}

/// ptrace does not sample a thread that runs alone, so its samples do not stand for the whole run.
pub fn parallel_share(sampler: Sampler, percent: f64) -> String {
    format!("{percent:.0}% of the {}", if sampler == Sampler::Ptrace { "samples" } else { "run" })
}

pub fn opening(report: &Findings) -> String {
    let sampler = sampler_name(report.sampler);
    let why = report.fallback.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let mut figures = vec![many(report.samples, "sample"), counted(report.threads, "thread")];
    figures.extend(report.transfers.map(|count| many(count, "load") + " from another core"));
    if let Some(coverage) = report.coverage {
        figures.insert(1, format!("{} with an address", with_separators(&coverage.with_address.to_string())));
        figures.push(format!("{} in parallel", parallel_share(report.sampler, coverage.parallel_percent)));
    }
    format!("Sampled by {sampler}{why}: {}.", figures.join(", "))
}

fn list(noun: &str, ids: &[u32]) -> String {
    format!("{noun}{} {}", if ids.len() == 1 { "" } else { "s" }, ranges(ids))
}

pub fn ranges(ids: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [only] => only.to_string(),
        _ => format!("{}-{}", run[0], run[run.len() - 1]),
    };
    ids.chunk_by(|id, next| id.checked_add(1) == Some(*next)).map(range).collect::<Vec<_>>().join(",")
}

/// Only a finding that is worth a fix has its verdict in capitals.
pub fn heading(finding: &Finding) -> String {
    let verdict = cost::verdict(finding);
    let verdict = match verdict.strip_prefix("minor") {
        Some(rest) => format!("Minor{rest}"),
        None => verdict.to_uppercase(),
    };
    format!("{verdict}, {}: {}", cost::estimate(finding), subject(finding))
}

pub fn region_in_words(finding: &Finding) -> String {
    let within = finding.object.as_deref().or(finding.program.as_deref()).map(printable);
    match (finding.region, within) {
        (Region::Kernel, _) => "kernel memory".to_owned(),
        (Region::Global, Some(object)) => format!("global in {object}"),
        (Region::Mapping, Some(object)) => format!("mapping of {object}"),
        (Region::Heap, Some(program)) => format!("heap of {program}"),
        (Region::Stack, Some(program)) => format!("stack of {program}"),
        (Region::Heap, None) => "heap".to_owned(),
        (Region::Stack, None) => "stack".to_owned(),
        _ => "unmapped memory".to_owned(),
    }
}

/// What the line is part of, and its address.
pub fn subject(finding: &Finding) -> String {
    let place = region_in_words(finding);
    let what = finding
        .symbol
        .as_ref()
        .or(finding.type_name.as_ref())
        .map_or(place.clone(), |name| format!("`{}` ({place})", printable(&unqualified(name))));
    let line = match finding.line_count {
        1 => format!("cache line {:#x}", finding.address),
        count => format!("a shared array of {count} cache lines, the worst at {:#x}", finding.address),
    };
    format!("{what}, {line}")
}

/// Removes the modules and namespaces from a name. They are recognised by starting in lower case.
pub fn unqualified(name: &str) -> String {
    let mut text = String::new();
    for part in name.split("::") {
        let stem = text.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        match text[stem..].starts_with(char::is_lowercase) && !part.starts_with('{') {
            true => text.truncate(stem),
            false if !text.is_empty() => text += "::",
            false => {}
        }
        text += part;
    }
    text
}

/// Each step of `brevity` leaves out more.
pub fn access_cells(access: &LineAccess, program: Option<&str>, brevity: u8) -> [String; 6] {
    let bytes = match access.size {
        Some(size @ 2..) => format!("{}-{}", access.offset, access.offset + size - 1),
        _ => access.offset.to_string(),
    };
    let kind = if access.atomic {
        "atomic"
    } else if access.writes {
        "write"
    } else {
        "read"
    };
    let threads = match (&access.tids[..], &access.thread_names[..]) {
        ([tid], [Some(name)]) if Some(name.as_str()) != program && brevity < 2 => format!("{tid} {name}"),
        (tids, _) => {
            Some(ranges(tids)).filter(|text| text.len() <= 20).unwrap_or_else(|| counted(tids.len(), "thread"))
        }
    };
    let function = access.function.clone().or(access.code.clone()).unwrap_or_else(|| format!("{:#x}", access.ip));
    let field = access.field.as_ref().map(ToString::to_string).unwrap_or_default();
    let source = access.source.clone().unwrap_or_default();
    let [field, function] = [field, function].map(|name| if brevity > 0 { unqualified(&name) } else { name });
    [bytes, field, kind.to_owned(), threads, function, source].map(|cell| printable(&cell).into_owned())
}

/// Shortens text by cutting off its start, since the end of a name says the most.
fn shortened(text: &str, width: usize) -> String {
    match text.chars().count().checked_sub(width) {
        Some(excess @ 1..) => "..".chars().chain(text.chars().skip(excess + 2)).collect(),
        _ => text.to_owned(),
    }
}

fn accesses(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    let mut shown: Vec<(usize, &LineAccess)> = finding.accesses.iter().enumerate().collect();
    // Drop an access that repeats the one before it from the same source line, such as the read before a write.
    shown.dedup_by(|(_, later), (_, earlier)| {
        later.is_repeat
            && later.function.is_some()
            && (&later.function, &later.source) == (&earlier.function, &earlier.source)
    });
    let distinct = shown.len();
    shown.order_by_key(|(_, access)| (access.is_repeat, std::cmp::Reverse(access.samples)));
    shown.truncate(MOST_ACCESSES);
    shown.order_by_key(|(position, _)| *position);
    let table = |brevity| {
        let mut rows = vec![["bytes", "field", "access", "thread", "where", ""].map(str::to_owned)];
        rows.extend(shown.iter().map(|(_, access)| access_cells(access, finding.program.as_deref(), brevity)));
        let is_used = |column: &usize| rows[1..].iter().any(|row| !row[*column].is_empty());
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<(usize, usize)> = (0..6).filter(is_used).map(|column| (column, widest(column))).collect();
        (rows, widths)
    };
    let fits = |widths: &[(usize, usize)]| {
        widths.iter().map(|(_, width)| width + 2).sum::<usize>() <= WIDTH + 2 - INDENT.len()
    };
    let (rows, mut widths) = (0..2).map(table).find(|(_, widths)| fits(widths)).unwrap_or_else(|| table(2));
    while !fits(&widths) {
        // The column of fields matters most, so it is narrowed last.
        let slack = |&&mut (column, width): &&mut (usize, usize)| if column == 1 { width * 2 / 3 } else { width };
        widths.iter_mut().max_by_key(slack).into_iter().for_each(|(_, width)| *width -= 1);
    }
    for row in &rows {
        let cells: Vec<String> =
            widths.iter().map(|&(column, width)| format!("{:width$}", shortened(&row[column], width))).collect();
        writeln!(out, "{INDENT}{}", cells.join("  ").trim_end())?;
    }
    match distinct - shown.len() {
        0 => Ok(()),
        rest => writeln!(out, "{INDENT}and {rest} more with fewer samples; --format json has them all"),
    }
}

/// Who used the cache line, and what its cost rests on.
pub fn circumstances(finding: &Finding, said: &mut Said) -> String {
    let mut places = Vec::from_iter(finding.l3_caches.as_ref().map(|caches| match &caches[..] {
        [only] => format!("the L3 of CPU {only}"),
        _ => format!("{} L3 caches, those of CPUs {}", caches.len(), caches.iter().copied().collect::<CpuSet>()),
    }));
    places.extend(finding.nodes.as_ref().map(|nodes| list("node", nodes)));
    let plural = if finding.pids.len() == 1 { "" } else { "es" };
    let mut text = format!("Used by process{plural} {}", ranges(&finding.pids));
    if !finding.cpus.is_empty() {
        text += &format!(" on {}", list("CPU", &finding.cpus));
    }
    if !places.is_empty() {
        text += &format!(" ({})", places.join("; "));
    }
    if let Some(transfers) = finding.transfers {
        text += &format!(". {} from another core", many(transfers.count, "load"));
        if transfers.remote > 0 {
            text += &format!(" ({} remote)", with_separators(&transfers.remote.to_string()));
        }
        text += &transfers.mean_latency.map(|cycles| format!(", {cycles} cycles on average")).unwrap_or_default();
    }
    let (other, same) = (finding.evidence.other_bytes, finding.evidence.same_bytes);
    if other > 0 && same > 0 {
        let [other, same] = [other, same].map(|count| with_separators(&count.to_string()));
        text += &format!(". Contended samples: {other} over different bytes, {same} over the same bytes");
    }
    [vec![text + "."], cost::explanation(finding, said)].concat().join(" ")
}

/// What must be said of the run as a whole, if anything.
pub fn outcome(report: &Findings) -> Option<String> {
    match (&report.cannot_judge, report.lines.is_empty()) {
        (Some(why), true) => Some(format!("This run cannot be judged. {}", printable(why))),
        (Some(why), false) => Some(format!(
            "The findings may be incomplete, because a part of this run cannot be judged. {}",
            printable(why)
        )),
        (None, true) if report.has_no_judged_program() => Some(ALL_TOO_SHORT.to_owned()),
        (None, true) => Some(format!("No contended cache line was found. {TRY_MEM}")),
        (None, false) => None,
    }
}

/// Which programs were judged and which were not. A run of one program needs no such list.
pub fn programs(report: &Findings) -> Option<String> {
    let groups = [
        (Standing::Judged, "Judged"),
        (Standing::CannotJudge, "Cannot be judged"),
        (Standing::TooShort, "Too short to judge"),
        (Standing::Toolchain, "Left out as the toolchain"),
    ];
    let sentence = |(standing, heading): (Standing, &str)| {
        let names = ProgramSummary::distinct_names(report.programs.iter().filter(|it| it.standing == standing));
        (!names.is_empty()).then(|| format!("{heading}: {}.", printable(&first_few(&names, MOST_PROGRAMS))))
    };
    (report.programs.len() > 1).then(|| groups.into_iter().filter_map(sentence).collect::<Vec<_>>().join(" "))
}

/// Whether a finding's fix is shown. That of a minor one is, only if a gate with a low threshold has failed on it.
/// `number` counts from 1.
fn is_worth_fixing(report: &Findings, number: usize) -> bool {
    !report.lines[number - 1].minor || report.gate.as_ref().is_some_and(|gate| gate.failed.contains(&number))
}

/// What to do about a finding, for a format that shows one finding after another. `None` if nothing is left to say.
pub fn new_advice<'a>(report: &'a Findings, number: usize, said: &mut Said) -> Option<Advice<'a>> {
    let finding = &report.lines[number - 1];
    let (fix, words) = (finding.fix.as_ref()?, |text| Advice { text, declaration: None, is_repeat: false });
    match finding.verdict {
        _ if !is_worth_fixing(report, number) => said.once(LEAVE_IT).map(|text| words(text.to_owned())),
        Verdict::FalseSharing => Some(said.advice(number, fix, finding.declaration.as_ref())),
        _ => Some(words(said.without_repeats(fix))),
    }
}

/// Whether a finding's advice is a change to make, which is labelled "Fix".
pub fn has_fix(report: &Findings, number: usize) -> bool {
    report.lines[number - 1].verdict == Verdict::FalseSharing && is_worth_fixing(report, number)
}

/// Why its verdict is unknown, and what to do about it, for a format that shows each finding by itself.
pub fn advice(finding: &Finding, is_worth_fixing: bool) -> Vec<String> {
    let reason = finding.reason.as_ref().map(|reason| format!("Why: {reason}."));
    let label = if finding.verdict == Verdict::FalseSharing { "Fix: " } else { "" };
    let fix = |fix: &String| {
        if is_worth_fixing { format!("{label}{}", printable(fix)) } else { LEAVE_IT.to_owned() }
    };
    reason.into_iter().chain(finding.fix.as_ref().map(fix)).collect()
}

/// Whether there are findings, and none of them matters.
pub fn has_only_minor_lines(report: &Findings) -> bool {
    report.cannot_judge.is_none()
        && !report.lines.is_empty()
        && !(1..=report.lines.len()).any(|number| is_worth_fixing(report, number))
}

pub fn write(out: &mut dyn Write, report: &Findings) -> io::Result<()> {
    for text in [opening(report)].into_iter().chain(programs(report)).chain(outcome(report)) {
        out.write_all(wrapped(&text, "", "").as_bytes())?;
    }
    let mut said = Said::default();
    for (number, finding) in (1..).zip(&report.lines).take(MOST_FINDINGS) {
        write!(out, "\n{}", wrapped(&heading(finding), &format!("{number}. "), INDENT))?;
        accesses(out, finding)?;
        for chain in &finding.callers {
            let text = format!("Callers: {}", printable(&chain.join(" < ")));
            out.write_all(wrapped(&text, INDENT, &INDENT.repeat(2)).as_bytes())?;
        }
        let mut paragraphs = vec![circumstances(finding, &mut said)];
        paragraphs.extend(finding.reason.as_ref().map(|reason| said.without_repeats(&format!("Why: {reason}."))));
        let advice = new_advice(report, number, &mut said);
        let label = if has_fix(report, number) { "Fix: " } else { "" };
        paragraphs.extend(advice.as_ref().map(|advice| format!("{label}{}", printable(&advice.text))));
        paragraphs.iter().try_for_each(|text| out.write_all(wrapped(text, INDENT, INDENT).as_bytes()))?;
        if let Some(declaration) = advice.and_then(|advice| advice.declaration) {
            crate::render::declaration::write(out, declaration, INDENT)?;
        }
    }
    if let rest @ 1.. = report.lines.len().saturating_sub(MOST_FINDINGS) {
        writeln!(out, "\nand {rest} smaller findings; --format json has them all.")?;
    }
    super::sharing_cost::write(out, report)?;
    if has_only_minor_lines(report) {
        write!(out, "\n{}", wrapped(TRY_MEM, "", ""))?;
    }
    report.gate.as_ref().map_or(Ok(()), |gate| crate::render::gate::write(out, gate))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_types_and_the_owner_of_a_closure() {
        let names = ["app::stats::TOTALS.hits", "app::Queue<std::string::String>::push", "app::main::{closure#0}"];
        assert_eq!(names.map(unqualified), ["TOTALS.hits", "Queue<String>::push", "main::{closure#0}"]);
    }
}
