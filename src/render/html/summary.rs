//! The page of `summary`.

use std::io::{self, Write};

use maud::{Markup, html};

use super::figures::{FigureTables, chooser};
use super::machine::Drawing;
use super::page::{Page, count, duration, facts, name, prose, section, target};
use super::scale::Scale;
use crate::render::summary::{ABSENT, COLUMNS, ON_PKI, ON_WAITS, in_unit_of_title, verdict, wait_figures};
use crate::report::grid::{Column, Figure, Grid, Measure};
use crate::report::metric::{MetricValue, remarks};
use crate::report::summary::{SummaryReport, SummaryRow, TimeBasis, Waits};
use crate::report::topology::TopologyReport;

/// The first of these that has a value colours the machine, unless the user chooses.
const FAVOURITES: [&str; 3] = ["l3_mpki", "l2_mpki", "time"];

/// What the machine can be coloured by.
pub fn measure_names() -> impl Iterator<Item = &'static str> {
    ["time"].into_iter().chain(COLUMNS.iter().map(|(name, ..)| *name)).chain(["migrations", "faults"])
}

/// Returns some rows as a grid, and the name by which `--colour-by` knows each column.
fn grid(rows: &[SummaryRow], wider: &[MetricValue], basis: TimeBasis) -> (Grid, Vec<&'static str>) {
    let (mut grid, mut names) = (Grid::default(), Vec::new());
    let mut put = |(name, title, unit): (&'static str, &str, &str), place, figure| {
        grid.put(Measure { name: title.to_owned(), unit: unit.to_owned(), ..Measure::default() }, place, figure);
        names.resize(grid.columns.len(), name);
    };
    let share = if basis == TimeBasis::Cycles { "cycles" } else { "time" };
    for row in rows {
        let percent = row.share.map(|share| 100.0 * share).ok_or("no time was counted.".to_owned());
        put(("time", share, "% of all"), &row.place, Figure::exact(percent));
    }
    for &(name, title, decimals) in &COLUMNS {
        let metrics = rows.iter().flat_map(|row| &row.metrics).chain(wider);
        for metric in metrics.filter(|metric| metric.info.name == name) {
            let (factor, unit) = if decimals.is_none() { (100.0, "%") } else { (1.0, "") };
            let value = metric.value.clone().map(|value| factor * in_unit_of_title(name, value));
            put((name, title, unit), &metric.place, Figure { value, ..Figure::of_metric(metric) });
        }
    }
    let counted = |count: Option<u64>, why: &str| Figure {
        count,
        ..Figure::exact(count.map(|count| count as f64).ok_or_else(|| why.to_owned()))
    };
    for row in rows {
        let migrations = counted(row.migrations, "they can only be seen when the kernel's work is counted too.");
        put(("migrations", "migrations", ""), &row.place, migrations);
        put(("faults", "faults", ""), &row.place, counted(row.faults, "they were not counted."));
    }
    (grid, names)
}

fn draw_waits(waits: &Waits, next_command: &str) -> Markup {
    let figures = wait_figures(waits);
    let body = html! {
        (facts(figures.clone().map(|(label, figure)| (label, figure.unwrap_or_else(|_| ABSENT.to_owned())))))
        @for (label, figure) in figures { @if let Err(reason) = figure { p.gap { b { (label) ": " } (prose(reason)) } } }
        p.hint { (prose(ON_WAITS)) }
        p.callout { (waits.next_step().1) ": " code { (name(next_command)) } }
    };
    section("Where the time goes", body)
}

/// The figures of all caches together, which need no share of the time.
fn total(row: &SummaryRow, basis: TimeBasis) -> Markup {
    let (grid, _) = grid(std::slice::from_ref(row), &[], basis);
    let fact = |column: &Column| {
        let figure = &column.figures[0].1;
        let digits = Scale::of(column.values()).in_full(*figure.value.as_ref().ok()?);
        let mark = if figure.coverage < 1.0 { "≈" } else { "" };
        Some(format!("{mark}{}{}", figure.count.map_or(digits, count), column.measure.unit))
    };
    facts(grid.columns.iter().skip(1).filter_map(|column| Some((column.measure.name.as_str(), fact(column)?))))
}

pub struct SummaryPage<'a> {
    pub report: &'a SummaryReport,
    /// The line to run next, for a report that has waits.
    pub next_command: Option<&'a str>,
    pub machine: &'a TopologyReport<'a>,
    /// One of [`measure_names`].
    pub colour_by: Option<&'a str>,
}

impl SummaryPage<'_> {
    pub fn write(&self, out: &mut dyn Write, command: &str) -> io::Result<()> {
        let report = self.report;
        let (grid, names) = grid(&report.rows, &report.wider, report.time_basis);
        let state = if report.time_basis == TimeBasis::Running { "not used" } else { "idle" };
        let mut drawing = Drawing::new(self.machine);
        drawing.left_out = (report.idle.iter().map(|place| &**place).collect(), state);
        let offered =
            grid.columns.iter().zip(names).filter(|(own, name)| own.has_value() || Some(*name) == self.colour_by);
        let (drawn, panels): (Vec<&str>, Vec<_>) =
            offered.filter_map(|(column, name)| Some((name, (&column.measure, drawing.draw(column)?)))).unzip();
        let position = |name: &str| drawn.iter().position(|own| *own == name);
        let chosen = self.colour_by.into_iter().chain(FAVOURITES).find_map(position).unwrap_or(0);

        let places = report.rows.len() + report.idle.len();
        let noun =
            report.rows.iter().map(|row| &row.place).chain(&report.idle).next().map(|place| place.grouping().noun());
        let in_use = format!("{} of {}", count(report.rows.len() as u64), count(places as u64));
        let mut headline = vec![("Elapsed", duration(report.elapsed))];
        headline.extend(report.cpu_time().map(|time| ("CPU time", duration(time))));
        headline.extend((noun == Some("cache")).then_some(("Last-level caches in use", in_use)));
        headline.extend(self.machine.name().map(|name| ("Machine", name)));
        let columns: Vec<&Column> = grid.columns.iter().collect();
        let figures = html! {
            (FigureTables { separate_thousands: true, shows_noise: false }.draw(&columns))
            @if !report.idle.is_empty() { p.hint { "Left out as " (state) ": " (report.idle.len()) " of " (places) "." } }
            @if columns.iter().any(|column| column.has_value() && column.measure.name.ends_with("PKI")) {
                p.hint { (ON_PKI) }
            }
        };
        let body = html! {
            (facts(headline))
            @if let Some(verdict) = verdict(report) { p.callout { (prose(&verdict)) } }
            @if let Some(row) = report.shown_total() { (section("In total", total(row, report.time_basis))) }
            @if let Some((waits, next_command)) = report.waits.as_ref().zip(self.next_command) { (draw_waits(waits, next_command)) }
            @if let Some(name) = self.colour_by.filter(|name| position(name).is_none()) {
                p.callout { (name) " has no value here, so it cannot colour the drawing." }
            }
            @if !panels.is_empty() { (section("The machine", chooser(&panels, chosen))) }
            (section("Figures", figures))
            @if let Some(ranking) = &report.neighbours { (super::neighbours::draw(ranking)) }
            @if let Some(groups) = report.shown_groups() { (super::occupancy::draw(groups)) }
        };
        let mut metrics = report.all_metrics();
        metrics.retain(|metric| metric.value.is_ok());
        let on_resctrl = report.occupancy.as_ref().map_or(Vec::new(), |occupancy| occupancy.remarks());
        let notes = [report.notes.clone(), remarks(&metrics), on_resctrl].concat();
        Page { title: &format!("Caches of {}", target(&report.subject)), command, notes: &notes }.write(out, body)
    }
}
