//! `place` as text, and the words that its page shares.

use std::io::{self, Write};

use super::compare::wording::{self, signed_percent};
use super::text::{columns, counted, wrapped};
use crate::machine::CpuSet;
use crate::render::said::Said;
use crate::report::compare::ChangeRow;
use crate::report::place::{ONE_CPU, PlaceReport, Placement, UNPINNED};

/// A longer list of CPUs is cut short in a table, and given in full below it.
const MOST_CPU_CHARACTERS: usize = 20;

pub fn opening(report: &PlaceReport) -> String {
    let is_sized = |placement: &Placement| ![UNPINNED, ONE_CPU].contains(&placement.name.as_str());
    let size = match report.placements.iter().any(is_sized) {
        true => format!(" Apart from {UNPINNED} and {ONE_CPU}, each has {}.", counted(report.size, "CPU")),
        false => String::new(),
    };
    let placements = counted(report.placements.len(), "placement");
    match report.runs {
        0 => format!("{placements} would be tried.{size}"),
        runs => format!("{placements}, with {runs} interleaved runs each.{size}"),
    }
}

pub fn count_or_unknown(count: Option<usize>) -> String {
    count.map_or("?".to_owned(), |count| count.to_string())
}

/// Formats a figure's mean under its own placement.
pub fn mean(row: &ChangeRow) -> String {
    wording::spread(row.after.as_ref(), row).0
}

/// Returns the change in a placement's wall time with its interval, or what stands in its place.
pub fn change(report: &PlaceReport, placement: &Placement) -> String {
    let row = placement.figures.first();
    match row.and_then(|row| Some((row, row.change?))) {
        _ if report.is_baseline(placement) => String::new(),
        None => "failed".to_owned(),
        Some((row, change)) if change.significant == Some(true) => {
            format!("{} ({})", wording::change(&change, row), wording::interval(&change, row))
        }
        Some((row, change)) => format!("unclear ({})", wording::interval(&change, row)),
    }
}

/// The figures besides the wall time that some placement has, each with its row under every placement that works.
pub fn figures(report: &PlaceReport) -> (Vec<&Placement>, Vec<(String, Vec<String>)>) {
    let working: Vec<&Placement> = report.placements.iter().filter(|it| it.failure.is_none()).collect();
    let mut lines: Vec<(String, Vec<String>)> = Vec::new();
    for (column, placement) in working.iter().enumerate() {
        for row in placement.figures.iter().skip(1) {
            let label = wording::label(row);
            let at = lines.iter().position(|(known, _)| *known == label).unwrap_or_else(|| {
                lines.push((label, vec!["n/a".to_owned(); working.len()]));
                lines.len() - 1
            });
            let is_marked = row.change.is_some_and(|change| change.significant == Some(true));
            lines[at].1[column] = mean(row) + if is_marked { "*" } else { "" };
        }
    }
    (working, lines)
}

/// Returns the sentences on how to read the figures, and on what is missing from them.
pub fn remarks(report: &PlaceReport) -> Vec<String> {
    let mut remarks = Vec::new();
    for Placement { name, failure, same_as, .. } in &report.placements {
        remarks.extend(failure.as_ref().map(|why| format!("The command was not measured under {name}. {why}")));
        remarks.extend((!same_as.is_empty()).then(|| {
            format!(
                "These placements have the same CPUs as {name}, so they were not run separately: {}.",
                same_as.join(", ")
            )
        }));
    }
    let mut said = Said::default();
    let left_out =
        report.left_out.iter().map(|it| format!("Left out: {}, since {}. Try a smaller --cpus.", it.name, it.reason));
    remarks.extend(left_out.map(|remark| said.without_repeats(&remark)));
    if report.placements.len() == 2 && report.size > 2 && report.left_out.is_empty() {
        remarks.push("To try only some of these CPUs, give their number with --cpus.".to_owned());
    }
    if let (Some(all), Some(each), Some(baseline)) = (report.confidence, report.confidence_of_each, &report.baseline) {
        let together = if each > all {
            format!(", so that all the intervals of the times together have {all}%")
        } else {
            String::new()
        };
        remarks.push(format!(
            "Figures are means, and * marks a clear change from {baseline}. Each interval has {each}% confidence{together}."
        ));
    }
    let mut spreads = report.placements.iter().flat_map(|it| &it.figures).filter_map(|row| row.after);
    if spreads.any(|spread| spread.estimated) {
        remarks
            .push("~ marks an estimate: there were more events than hardware counters, so they took turns.".to_owned());
    }
    remarks.extend(report.uncounted.iter().map(|it| format!("Not counted: {}: {}", it.figures.join(", "), it.reason)));
    remarks
}

/// Returns the answer, without the settings that give it.
pub fn verdict(report: &PlaceReport) -> String {
    let Some(winner) = report.winner() else {
        let is_open = |it: &Placement| it.significant == Some(false) && it.change_percent.is_some_and(|by| by < -5.0);
        let advice = if report.placements.iter().any(is_open) { " More runs, with -r, may show a gain." } else { "" };
        return format!("Do not pin: no placement is clearly faster than {UNPINNED}.{advice}");
    };
    let (name, baseline) = (&winner.name, report.baseline.as_deref().unwrap_or(UNPINNED));
    let Some(percent) = winner.change_percent else {
        return format!("Best: {name}. The command fails unpinned, and no other placement is clearly faster.");
    };
    let is_close = |it: &&Placement| it.name != *name && it.low.is_some_and(|low| low <= percent);
    let close: Vec<&str> = report.placements.iter().filter(is_close).map(|it| it.name.as_str()).collect();
    let ties =
        if close.is_empty() { String::new() } else { format!(" It is not clearly ahead of {}.", close.join(", ")) };
    let cause = match name == ONE_CPU {
        true => {
            " If a program is faster on one CPU, its threads often fight over cache lines. `percache c2c` finds \
             those."
        }
        false => "",
    };
    let gain = signed_percent(-percent).replace('+', "");
    format!("Best: {name}, which takes {gain} less time than {baseline}.{ties}{cause}")
}

/// Each tool's name, with the setting that gives the best placement.
pub fn settings(report: &PlaceReport) -> Vec<(&'static str, &str)> {
    let all = report.settings.iter();
    all.flat_map(|it| [("shell", &*it.taskset), ("systemd", &*it.systemd), ("Docker", &*it.docker)]).collect()
}

/// Returns the start of a long list, or `None` if the list fits a table.
fn shortened(cpus: &CpuSet) -> Option<String> {
    let list = cpus.to_string();
    let start = list.get(..=MOST_CPU_CHARACTERS).and_then(|_| list[..MOST_CPU_CHARACTERS - 3].rsplit_once(','));
    start.map(|(start, _)| format!("{start},..."))
}

pub fn text(out: &mut dyn Write, report: &PlaceReport) -> io::Result<()> {
    writeln!(out, "{}", wrapped(&opening(report), "", ""))?;
    let against = format!("against {}", report.baseline.as_deref().unwrap_or(UNPINNED));
    let rest: &[&str] = if report.runs == 0 { &["nodes", "what it is"] } else { &["time", &against] };
    let mut rows = vec![["placement", "CPUs", "cores", "caches"].iter().chain(rest).map(|&it| it.to_owned()).collect()];
    for placement in &report.placements {
        let Placement { name, cpus, cores, caches, .. } = placement;
        let mark = if report.best.as_ref() == Some(name) { "  best" } else { "" };
        let rest = match report.runs {
            0 => [count_or_unknown(placement.nodes), placement.description.clone()],
            _ => [placement.figures.first().map(mean).unwrap_or_default(), change(report, placement) + mark],
        };
        let cpus = shortened(cpus).unwrap_or_else(|| cpus.to_string());
        rows.push([name.clone(), cpus, cores.to_string(), count_or_unknown(*caches)].into_iter().chain(rest).collect());
    }
    write!(out, "{}", columns(&rows, |column| (2..5).contains(&column)))?;

    let (working, lines) = figures(report);
    // Four figures of a row fit beside a name.
    for lines in lines.chunks(4) {
        let head = ["placement".to_owned()].into_iter().chain(lines.iter().map(|(label, _)| format!("{label} ")));
        let mut rows: Vec<Vec<String>> = vec![head.collect()];
        for (at, placement) in working.iter().enumerate() {
            let aligned = |cell: &String| if cell.ends_with('*') { cell.clone() } else { format!("{cell} ") };
            rows.push([placement.name.clone()].into_iter().chain(lines.iter().map(|it| aligned(&it.1[at]))).collect());
        }
        write!(out, "\n{}", columns(&rows, |column| column > 0))?;
    }

    let cut = report.placements.iter().filter(|placement| shortened(&placement.cpus).is_some());
    let lists = cut.map(|it| format!("The CPUs of {} are {}.", it.name, it.cpus.to_string().replace(',', ", ")));
    let remarks: String = lists.chain(remarks(report)).map(|remark| wrapped(&remark, "", "  ")).collect();
    write!(out, "{}{remarks}", if remarks.is_empty() { "" } else { "\n" })?;
    if report.runs > 0 {
        write!(out, "\n{}", wrapped(&verdict(report), "", ""))?;
    }
    settings(report).iter().try_for_each(|(tool, setting)| writeln!(out, "  {tool:8} {setting}"))
}
