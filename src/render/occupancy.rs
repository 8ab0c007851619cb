//! The groups of resctrl on each L3, as text and as JSON.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::stat::{Column, place_json, write_columns};
use super::summary::{ABSENT, metric_text, metric_title};
use super::text::{percent, printable};
use crate::report::occupancy::{CacheUsage, FIGURES, GroupUsage, OccupancyReport, Usage};

/// A longer name loses its start, so that the figures still fit beside it.
const MAX_NAME_CHARS: usize = 34;

pub const TITLE: &str = "Groups of resctrl on each L3";
pub const NESTING: &str = "A resctrl control group includes the monitoring groups in its mon_groups folder.";

/// A column for each figure that the CPU monitors, and the share of the cache after the occupancy.
pub fn figures(report: &OccupancyReport, groups: &[&GroupUsage]) -> Vec<Column> {
    let column = |title: &str, cell: &dyn Fn(&GroupUsage) -> Option<String>| Column {
        title: title.to_owned(),
        cells: groups.iter().map(|group| cell(group).unwrap_or_else(|| ABSENT.to_owned())).collect(),
    };
    let mut columns = Vec::new();
    for (position, (name, _)) in FIGURES.into_iter().enumerate().filter(|(position, _)| report.is_monitored[*position])
    {
        let text = |group: &GroupUsage| Some(metric_text(name, *group.usage[position].as_ref().ok()?));
        columns.push(column(metric_title(name), &text));
        columns.extend((position == 0).then(|| column("of L3", &|group| group.share.map(percent))));
    }
    columns
}

/// The first `most` groups of each cache.
pub fn listed(report: &OccupancyReport, most: usize) -> (Vec<&CacheUsage>, Vec<&GroupUsage>) {
    report.caches.iter().flat_map(|cache| cache.groups.iter().take(most).map(move |group| (cache, group))).unzip()
}

/// What must be said under a table of the first `most` groups of each cache.
pub fn footnotes(report: &OccupancyReport, most: usize) -> Vec<String> {
    let is_cut = report.caches.iter().any(|cache| cache.groups.len() > most);
    let cut = is_cut.then(|| format!("These are the {most} largest groups of each L3. `--format json` has them all."));
    let is_nested = listed(report, most).1.iter().any(|group| group.parent.is_some());
    cut.into_iter().chain(is_nested.then(|| NESTING.to_owned())).collect()
}

fn short_name(group: &GroupUsage) -> String {
    let name: Vec<char> = printable(&group.name).chars().collect();
    match name.len().saturating_sub(MAX_NAME_CHARS) {
        0 => name.into_iter().collect(),
        excess => ['.'; 2].iter().chain(&name[excess + 2..]).collect(),
    }
}

pub fn text(out: &mut dyn Write, report: &OccupancyReport, most: usize) -> io::Result<()> {
    let (caches, groups) = listed(report, most);
    let labels = [
        Column { title: "cache".to_owned(), cells: caches.iter().map(|cache| cache.place.to_string()).collect() },
        Column { title: "group".to_owned(), cells: groups.iter().map(|group| short_name(group)).collect() },
    ];
    writeln!(out, "\n{TITLE}:")?;
    write_columns(out, &labels, &figures(report, &groups), true)
}

/// Adds each figure under its name, and the reasons for those that are null.
fn with_usage(mut object: Value, usage: &Usage) -> Value {
    let mut reasons = Map::new();
    for ((name, _), value) in FIGURES.iter().zip(usage) {
        object[name] = json!(value.as_ref().ok());
        reasons.extend(value.as_ref().err().map(|reason| (name.to_string(), json!(reason))));
    }
    object["reasons"] = reasons.into();
    object
}

pub fn json(report: &OccupancyReport) -> Value {
    let group = |group: &GroupUsage| {
        with_usage(json!({"group": group.name, "parent": group.parent, "share": group.share}), &group.usage)
    };
    let cache = |cache: &CacheUsage| {
        let mut object = with_usage(json!(place_json(&cache.place)), &cache.total);
        object["groups"] = cache.groups.iter().map(group).collect();
        object
    };
    json!({
        "elapsed": report.elapsed as f64 / 1e9,
        "rows": report.caches.iter().map(cache).collect::<Vec<_>>(),
        "notes": report.notes,
    })
}
