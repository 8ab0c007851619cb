//! The cgroups on each cache, as text and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::stat::{Column, place_json, write_columns};
use super::summary::ABSENT;
use super::text::{WIDTH, percent, printable, with_separators};
use crate::report::neighbours::{Neighbour, NeighbourReport, Neighbourhood, Ranking};

/// The most cgroups that the text lists for one cache. JSON has them all.
const MOST_CGROUPS: usize = 10;

pub const REST: &str = "(rest) is a cgroup's own work, without that of its child cgroups, so nothing is counted twice.";

pub fn name(row: &Neighbour) -> String {
    let marks = [(row.is_rest && row.cgroup.is_some(), " (rest)"), (row.is_target, " (target)")];
    let marks: String = marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).collect();
    row.cgroup.as_deref().unwrap_or("(outside this container)").to_owned() + &marks
}

/// Returns the words that complete "ranked by".
pub fn ranking(report: &NeighbourReport) -> String {
    match (report.ranking, &report.miss_level) {
        (Ranking::Misses, Ok(level)) => format!("L{level} misses"),
        _ => "time".to_owned(),
    }
}

pub fn why_no_misses(report: &NeighbourReport) -> Option<String> {
    report.miss_level.as_ref().err().map(|why| format!("No misses are counted, because {why}"))
}

/// Every column but the name.
pub fn figures(report: &NeighbourReport, rows: &[Neighbour]) -> Vec<Column> {
    let column = |title: &str, cell: &dyn Fn(&Neighbour) -> Option<String>| Column {
        title: title.to_owned(),
        cells: rows.iter().map(|row| cell(row).unwrap_or_else(|| ABSENT.to_owned())).collect(),
    };
    let mut columns = vec![
        column("CPUs used", &|row| row.cpus_used.map(|cpus| format!("{cpus:.3}"))),
        column("time", &|row| row.time_share.map(percent)),
    ];
    if let Ok(level) = report.miss_level {
        columns.extend([
            column(&format!("L{level} misses"), &|row| row.misses.map(|misses| with_separators(&misses.to_string()))),
            column("of all", &|row| row.miss_share.map(percent)),
            column("MPKI", &|row| row.mpki.map(|mpki| with_separators(&format!("{mpki:.1}")))),
        ]);
    }
    columns
}

/// Writes the table. A long name is continued on the next line rather than cut, since its end is what tells containers
/// apart.
fn table(out: &mut dyn Write, report: &NeighbourReport, rows: &[Neighbour]) -> io::Result<()> {
    let mut numbers = Vec::new();
    write_columns(&mut numbers, &[], &figures(report, rows), true)?;
    let names = ["cgroup".to_owned()].into_iter().chain(rows.iter().map(name));
    for (numbers, name) in String::from_utf8_lossy(&numbers).lines().zip(names) {
        let name: Vec<char> = printable(&name).chars().collect();
        for (number, part) in name.chunks(WIDTH.saturating_sub(numbers.len() + 2).max(1)).enumerate() {
            let start = if number == 0 { numbers } else { "" };
            writeln!(out, "{start:0$}  {1}", numbers.len(), String::from_iter(part))?;
        }
    }
    Ok(())
}

pub fn text(out: &mut dyn Write, report: &NeighbourReport) -> io::Result<()> {
    for Neighbourhood { place, cgroups } in &report.places {
        if cgroups.is_empty() {
            writeln!(out, "\nNo cgroup ran on {place} for long enough to rank.")?;
            continue;
        }
        writeln!(out, "\nCgroups on {place}, by {}:", ranking(report))?;
        table(out, report, &cgroups[..cgroups.len().min(MOST_CGROUPS)])?;
        if let more @ 1.. = cgroups.len().saturating_sub(MOST_CGROUPS) {
            writeln!(out, "  and {more} more; --format json has them all")?;
        }
    }
    Ok(())
}

/// Returns the remarks that go under the tables. A reason that is already in `said` is not repeated.
pub fn remarks(report: &NeighbourReport, said: &[String]) -> Vec<String> {
    let has_rest = report.places.iter().flat_map(|place| &place.cgroups).any(|row| row.is_rest);
    let lack = report.miss_level.as_ref().err().map(|why| match said.iter().any(|remark| remark.ends_with(why)) {
        true => "For the same reason, the cgroups are ranked by time alone.".to_owned(),
        false => format!("The cgroups are ranked by time alone, because {why}"),
    });
    lack.into_iter().chain(has_rest.then(|| REST.to_owned())).collect()
}

pub fn json(report: &NeighbourReport) -> Value {
    let place = |listed: &Neighbourhood| {
        let mut object = json!(place_json(&listed.place));
        object["cgroups"] = json!(listed.cgroups);
        object
    };
    json!({
        "elapsed": report.elapsed as f64 / 1e9,
        "ranked_by": report.ranking,
        "miss_level": report.miss_level.as_ref().ok(),
        "reason": report.miss_level.as_ref().err(),
        "rows": report.places.iter().map(place).collect::<Vec<_>>(),
    })
}
