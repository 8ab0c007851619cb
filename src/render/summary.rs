//! `summary` as text and as JSON.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::stat::{Column, metric_json, place_json, write_columns};
use super::text::{percent, printable, with_separators, wrapped};
use super::{json_document, neighbours, occupancy};
use crate::machine::{CacheLevel, CpuSet, Grouping};
use crate::report::metric::{MetricValue, remarks};
use crate::report::occupancy::OCCUPANCY;
use crate::report::stat::Place;
use crate::report::summary::{SummaryReport, SummaryRow, TIME_SHARE, TimeBasis, Waits, Worst};

/// A metric, its title, and its decimals. `None` shows a ratio as a percentage.
pub const COLUMNS: [(&str, &str, Option<usize>); 14] = [
    ("l1d_mpki", "L1d MPKI", Some(1)),
    ("l2_mpki", "L2 MPKI", Some(1)),
    ("l3_mpki", "L3 MPKI", Some(1)),
    ("l3_miss_ratio", "L3 miss", None),
    (OCCUPANCY, "L3 used MiB", Some(1)),
    ("l3_memory_bandwidth", "memory MB/s", Some(0)),
    ("cross_cache_pki", "other cache PKI", Some(1)),
    ("l1d_miss_ratio", "L1d miss", None),
    ("l2_miss_ratio", "L2 miss", None),
    ("l3_miss_latency", "L3 miss ns", Some(0)),
    ("l3_local_bandwidth", "local MB/s", Some(0)),
    ("memory_read_bandwidth", "read MB/s", Some(0)),
    ("memory_write_bandwidth", "write MB/s", Some(0)),
    ("memory_bandwidth", "total MB/s", Some(0)),
];
const MAX_CPU_LIST: usize = 22;
pub const ABSENT: &str = "n/a";
/// The most groups of resctrl that the text lists for one cache, without and with `--neighbours`.
const MOST_GROUPS: [usize; 2] = [3, 10];
/// A row that is less than this many times the median of the others does not stand out.
const NOTABLE_RATIO: f64 = 1.1;

/// `name` is one of [`COLUMNS`].
pub fn metric_title(name: &'static str) -> &'static str {
    COLUMNS.iter().find(|(known, ..)| *known == name).map_or(name, |(_, title, _)| title)
}

/// Converts a metric's value to the unit of its title.
pub fn in_unit_of_title(name: &str, value: f64) -> f64 {
    if name == OCCUPANCY { value / f64::from(1 << 20) } else { value }
}

/// `name` is one of [`COLUMNS`].
pub fn metric_text(name: &str, value: f64) -> String {
    let decimals = COLUMNS.iter().find(|(known, ..)| *known == name).and_then(|(.., decimals)| *decimals);
    let value = in_unit_of_title(name, value);
    decimals.map_or_else(|| percent(value), |decimals| with_separators(&format!("{value:.decimals$}")))
}

/// Where the metrics come from, why any is absent, and whether they are estimates.
pub fn remarks_on(metrics: &[MetricValue]) -> Vec<String> {
    let estimated = metrics.iter().any(|metric| metric.value.is_ok() && metric.coverage < 1.0);
    let estimates =
        estimated.then(|| "The events took turns on the hardware counters, so the figures are estimates.".to_owned());
    remarks(metrics).into_iter().chain(estimates).collect()
}

/// Says which row is worst, and by how much.
pub fn verdict(report: &SummaryReport) -> Option<String> {
    let Worst { place, figure, value, others, median, ratio } = report.worst.as_ref()?;
    let noun = place.grouping().noun();
    let (superlative, what, [own, usual]) = match *figure {
        TIME_SHARE => {
            let basis = if report.time_basis == TimeBasis::Cycles { "cycles" } else { "time" };
            ("busiest", format!("share of the {basis}"), [*value, *median].map(percent))
        }
        name => (
            "worst",
            metric_title(name).replace("miss", "miss ratio"),
            [*value, *median].map(|it| metric_text(name, it)),
        ),
    };
    let rest = if *others == 1 { "the other's".to_owned() } else { "the others' median of".to_owned() };
    Some(match ratio {
        Some(ratio @ NOTABLE_RATIO..) => {
            format!("The {superlative} {noun} is {place}: its {what} is {own}, {ratio:.1} times {rest} {usual}.")
        }
        None if *value > 0.0 => {
            format!("The {superlative} {noun} is {place}: its {what} is {own}, against {rest} {usual}.")
        }
        _ => format!("No {noun} stands out: the highest {what} is {own}, on {place}, against {rest} {usual}."),
    })
}

/// A column for each metric that has a value on one of `lines`. The cells of `total` come before theirs.
fn metric_columns(total: Option<&[MetricValue]>, lines: &[&[MetricValue]]) -> Vec<Column> {
    let column = |&(name, title, _): &(&str, &str, _)| {
        let value =
            |line: &&[MetricValue]| line.iter().find(|metric| metric.info.name == name)?.value.as_ref().ok().copied();
        let text = |value| metric_text(name, value);
        let cells = total.iter().chain(lines).map(|line| value(line).map_or(ABSENT.to_owned(), text));
        lines
            .iter()
            .any(|line| value(line).is_some())
            .then(|| Column { title: title.to_owned(), cells: cells.collect() })
    };
    COLUMNS.iter().filter_map(column).collect()
}

fn label_column<'a>(places: impl Iterator<Item = &'a Place> + Clone) -> Column {
    let title = places.clone().next().map_or("", |place| place.grouping().noun());
    Column { title: title.to_owned(), cells: places.map(Place::to_string).collect() }
}

pub fn cpu_list(cpus: &CpuSet) -> String {
    let list = cpus.to_string();
    match list.get(..MAX_CPU_LIST).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) if list.len() > MAX_CPU_LIST => format!("{start},..."),
        _ => list,
    }
}

pub const ON_PKI: &str = "MPKI is misses per 1,000 instructions, and PKI is loads per 1,000 instructions.";
pub const ON_WAITS: &str = "Both figures are estimates from timer samples, as shares of the time in user space. \
     Sampling slows the program a little, and `--sample never` turns it off.";

/// Each figure of the waits, with its label.
pub fn wait_figures(waits: &Waits) -> [(&'static str, Result<String, &str>); 2] {
    let [memory, contention] = [&waits.beyond_l2, &waits.contention]
        .map(|share| share.as_ref().map(|share| format!("{share:.0}%")).map_err(String::as_str));
    let contention =
        if contention.is_err() && contention == memory { Err("The reason is the same.") } else { contention };
    [("Waiting for data too large for L2", memory), ("Lost to contention between threads", contention)]
}

fn write_waits(out: &mut dyn Write, waits: &Waits, next_command: &str) -> io::Result<()> {
    for (label, figure) in wait_figures(waits) {
        match figure {
            Ok(share) => writeln!(out, "{label:36}{share:>4}")?,
            Err(reason) => write!(out, "{}", wrapped(reason, &format!("{label:36} {ABSENT}: "), &" ".repeat(42)))?,
        }
    }
    write!(out, "{}", wrapped(ON_WAITS, "", ""))?;
    writeln!(out, "\n{}:\n  {}\n", waits.next_step().1, printable(next_command))
}

/// `next_command` is the line to run next, for a report that has waits.
pub fn text(out: &mut dyn Write, report: &SummaryReport, next_command: Option<&str>) -> io::Result<()> {
    let used = report.cpu_time().map(|time| format!(", with {:.3} s of CPU time", time as f64 / 1e9));
    let (subject, elapsed) = (printable(&report.subject), report.elapsed as f64 / 1e9);
    writeln!(out, "\nCaches of {subject}, over {elapsed:.3} s{}:\n", used.unwrap_or_default())?;
    if let Some((waits, next_command)) = report.waits.as_ref().zip(next_command) {
        write_waits(out, waits, next_command)?;
    }
    verdict(report).iter().try_for_each(|verdict| writeln!(out, "{}", wrapped(verdict, "", "")))?;
    let total = report.shown_total();
    let column = |title: &str, cell: &dyn Fn(&SummaryRow) -> Option<String>| Column {
        title: title.to_owned(),
        cells: total
            .into_iter()
            .chain(&report.rows)
            .map(|row| cell(row).unwrap_or_else(|| ABSENT.to_owned()))
            .collect(),
    };
    let count = |count: Option<u64>| count.map(|count| with_separators(&count.to_string()));
    let share_title = if report.time_basis == TimeBasis::Cycles { "cycles" } else { "time" };
    let mut figures =
        vec![column("CPUs", &|row| Some(cpu_list(&row.cpus))), column(share_title, &|row| row.share.map(percent))];
    let lines: Vec<&[MetricValue]> = report.rows.iter().map(|row| &row.metrics[..]).collect();
    figures.extend(metric_columns(total.map(|total| &total.metrics[..]), &lines));
    figures.extend([column("migrations", &|row| count(row.migrations)), column("faults", &|row| count(row.faults))]);
    let mut labels = label_column(report.rows.iter().map(|row| &*row.place));
    labels.cells.splice(..0, total.map(|_| "total".to_owned()));
    write_columns(out, &[labels], &figures, true)?;

    if let Some(first) = report.idle.first() {
        let what = match first.grouping() {
            Grouping::Cache(CacheLevel::Level(level)) => format!("L{level} cache"),
            other => other.noun().to_owned(),
        };
        let state = if report.time_basis == TimeBasis::Running { "not used" } else { "idle" };
        let (plural, verb) = if report.idle.len() == 1 { ("", "was") } else { ("s", "were") };
        writeln!(out, "{} other {what}{plural} {verb} {state}.", report.idle.len())?;
    }
    let has_value = |line: &&[MetricValue]| line.iter().any(|metric| metric.value.is_ok());
    let wider: Vec<&[MetricValue]> =
        report.wider.chunk_by(|left, right| left.place == right.place).filter(has_value).collect();
    if !wider.is_empty() {
        writeln!(out)?;
        write_columns(
            out,
            &[label_column(wider.iter().map(|line| &*line[0].place))],
            &metric_columns(None, &wider),
            true,
        )?;
    }
    report.neighbours.iter().try_for_each(|ranking| neighbours::text(out, ranking))?;
    let most_groups = MOST_GROUPS[usize::from(report.neighbours.is_some())];
    report.shown_groups().iter().try_for_each(|groups| occupancy::text(out, groups, most_groups))?;
    writeln!(out)?;
    let under_groups = report.shown_groups().map_or(Vec::new(), |groups| occupancy::footnotes(groups, most_groups));
    let on_resctrl = report.occupancy.as_ref().map_or(Vec::new(), |occupancy| occupancy.remarks());
    let remarks = remarks_on(&report.all_metrics());
    let on_cgroups = report.neighbours.as_ref().map_or(Vec::new(), |ranking| neighbours::remarks(ranking, &remarks));
    let on_units =
        Vec::from_iter(figures.iter().any(|column| column.title.ends_with("PKI")).then(|| ON_PKI.to_owned()));
    [on_units, remarks, on_cgroups, under_groups, on_resctrl]
        .iter()
        .flatten()
        .try_for_each(|line| write!(out, "{}", wrapped(line, "", "  ")))
}

/// Each metric's value under its name, then each with its details.
fn with_metrics(place: &Place, mut keys: Map<String, Value>, metrics: &[MetricValue]) -> Value {
    let Value::Object(mut object) = json!(place_json(place)) else { return Value::Null };
    object.append(&mut keys);
    object.extend(metrics.iter().map(|metric| (metric.info.name.clone(), json!(metric.value.as_ref().ok()))));
    object.insert("metrics".to_owned(), metrics.iter().map(|metric| json!(metric_json(metric))).collect());
    object.into()
}

fn waits_json(Waits { beyond_l2, contention }: &Waits) -> Value {
    json!({
        "beyond_l2_percent": beyond_l2.as_ref().ok(),
        "beyond_l2_reason": beyond_l2.as_ref().err(),
        "contention_percent": contention.as_ref().ok(),
        "contention_reason": contention.as_ref().err(),
    })
}

pub fn json(out: &mut dyn Write, report: &SummaryReport, next_command: Option<&str>) -> io::Result<()> {
    let (wider, absent): (Vec<_>, Vec<_>) = report.wider.iter().cloned().partition(|metric| metric.counters > 0);
    let row = |row: &SummaryRow| {
        let seconds = row.time.filter(|_| report.time_basis != TimeBasis::Cycles).map(|time| time as f64 / 1e9);
        let keys = [
            ("cpus", json!(row.cpus)),
            ("time", json!(seconds)),
            ("time_share", json!(row.share)),
            ("migrations", json!(row.migrations)),
            ("faults", json!(row.faults)),
        ];
        with_metrics(&row.place, keys.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(), &row.metrics)
    };
    let wider = wider
        .chunk_by(|left, right| left.place == right.place)
        .map(|line| with_metrics(&line[0].place, Map::new(), line));
    let worst = |Worst { place, figure, value, others, median, ratio }: &Worst| {
        let scope = place.to_string();
        json!({"scope": scope, "figure": figure, "value": value, "others": others, "median": median, "ratio": ratio})
    };
    let body = json!({
        "target": report.subject,
        "elapsed": report.elapsed as f64 / 1e9,
        "cpu_seconds": report.cpu_time().map(|time| time as f64 / 1e9),
        "estimates": report.waits.as_ref().map(waits_json),
        "next_command": next_command,
        "time_basis": report.time_basis,
        "total": report.total.as_ref().map(row),
        "worst": report.worst.as_ref().map(worst),
        "rows": report.rows.iter().map(row).collect::<Vec<_>>(),
        "idle": {"count": report.idle.len(), "scopes": report.idle.iter().map(ToString::to_string).collect::<Vec<_>>(), "cpus": report.idle_cpus},
        "wider": wider.collect::<Vec<_>>(),
        "absent": absent.iter().map(metric_json).collect::<Vec<_>>(),
        "neighbours": report.neighbours.as_ref().map(neighbours::json),
        "resctrl": report.occupancy.as_deref().map(occupancy::json),
        "notes": report.notes,
    });
    json_document(out, &body)
}
