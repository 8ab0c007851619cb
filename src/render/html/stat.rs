//! The page of `stat`.

use std::io::{self, Write};

use foldhash::HashSet;
use maud::{Markup, html};

use super::figures::{FigureTables, chooser};
use super::heat_map::HeatMaps;
use super::machine::Drawing;
use super::page::{Page, count, duration, facts, name, section, table, target};
use super::svg::{stretch, tooltip};
use crate::machine::{CacheLevel, Grouping};
use crate::render::text::seconds;
use crate::report::grid::{Column, Grid, Measure, Timeline, is_named};
use crate::report::metric::remarks;
use crate::report::stat::{Period, StatReport, Timing};
use crate::report::topology::TopologyReport;
use crate::sorting::OrderBy;

/// These bound what the drawings of one page hold.
const MAX_MEASURES: usize = 48;
const MAX_BOXES: usize = 4_000;
const MAX_CELLS: usize = 120_000;
/// More buttons than this for the events behind the metrics would bury the metrics.
const MAX_COUNTS_BESIDE_METRICS: usize = 8;
const MAX_RUNS_DRAWN: usize = 500;

#[derive(Clone, Copy)]
pub struct Style {
    pub separate_thousands: bool,
    /// `--table`
    pub list_runs: bool,
}

pub struct StatPage<'a> {
    /// `None` if there was no reading.
    pub whole: Option<&'a StatReport>,
    pub grid: &'a Grid,
    /// From [`drawn_columns`].
    pub drawn: &'a [&'a Column],
    pub colour_by: Option<&'a str>,
    /// The figures over time, for the columns in `drawn`.
    pub timeline: Option<Timeline>,
    pub machine: TopologyReport<'a>,
    pub style: Style,
}

/// As many columns as a page has room to draw. Those that `colour_by` names come first.
pub fn drawn_columns<'a>(grid: &'a Grid, colour_by: Option<&str>, steps: usize) -> Vec<&'a Column> {
    let is_chosen = |column: &Column| colour_by.is_some_and(|typed| is_named(&column.measure.name, typed));
    let mut columns: Vec<&Column> = grid.columns.iter().filter(|own| own.has_value() || is_chosen(own)).collect();
    columns.order_by_key(|column| (!is_chosen(column), !column.has_value()));
    let mut seen = HashSet::default();
    columns.retain(|column| seen.insert(&column.measure));
    let (metrics, counts): (Vec<&Column>, Vec<_>) = columns.iter().partition(|column| column.measure.is_metric);
    if metrics.iter().any(|column| column.figures.len() > 1) && counts.len() > MAX_COUNTS_BESIDE_METRICS {
        columns.retain(|column| column.measure.is_metric || is_chosen(column));
    }
    let mut places = 0;
    let fits = |column: &&Column| {
        let is_first = places == 0;
        places += column.figures.len();
        is_first || places <= MAX_BOXES && places * steps <= MAX_CELLS
    };
    columns.into_iter().take(MAX_MEASURES).take_while(fits).collect()
}

fn runs(timing: &Timing, is_listed: bool) -> Markup {
    let shown = &timing.runs[..timing.runs.len().min(MAX_RUNS_DRAWN)];
    let (longest, width) =
        (shown.iter().copied().max().unwrap_or(0).max(timing.elapsed).max(1), 1.0 / shown.len() as f64);
    let top = |time: u64| 1.0 - time as f64 / longest as f64;
    let rows =
        html! { @for (number, &run) in (1..).zip(&timing.runs) { tr { th.text { (number) } td { (seconds(run)) } } } };
    html! {
        p.hint {
            "A bar for the time of each run, from 0 to " (duration(longest)) ". The line is the mean."
            @if shown.len() < timing.runs.len() { " Only the first " (MAX_RUNS_DRAWN) " are drawn." }
        }
        svg.runs style={ "max-width:" (shown.len() * 48) "px" } role="img" aria-label="The time of each run" {
            @for (number, &run) in shown.iter().enumerate() {
                rect x=(stretch((number as f64 + 0.1) * width)) y=(stretch(top(run))) width=(stretch(0.8 * width)) height="100%" {
                    (tooltip(&format!("Run {}: {} s", number + 1, seconds(run))))
                }
            }
            line x2="100%" y1=(stretch(top(timing.elapsed))) y2=(stretch(top(timing.elapsed))) {}
        }
        @if is_listed { (table(html! { th.text { "Run" } th { "Seconds" } }, rows)) }
    }
}

fn place_noun(grouping: Grouping) -> String {
    match grouping {
        Grouping::Cache(CacheLevel::Level(level)) => format!("L{level} cache"),
        Grouping::Cpu => "CPU".to_owned(),
        other => other.noun().to_owned(),
    }
}

impl<'a> StatPage<'a> {
    fn facts(&self, whole: &StatReport, timing: &Timing) -> Markup {
        let spread = timing.spread.filter(|_| timing.runs.len() > 1);
        let mut all = vec![match spread {
            Some((_, percent)) => ("Elapsed, on average", format!("{} ±{percent:.2}%", duration(timing.elapsed))),
            None => ("Elapsed", duration(timing.elapsed)),
        }];
        all.extend(spread.map(|_| ("Runs", count(timing.runs.len() as u64))));
        all.extend(
            timing.command.iter().flat_map(|time| [("User", duration(time.user)), ("System", duration(time.system))]),
        );
        all.extend(self.timeline.as_ref().map(|timeline| ("Intervals", count(timeline.intervals))));
        all.extend((whole.grouping != Grouping::Global).then(|| ("A row for each", place_noun(whole.grouping))));
        all.extend(self.machine.name().map(|name| ("Machine", name)));
        facts(all)
    }

    fn drawings(&self, whole: &StatReport, timing: &Timing) -> Markup {
        let (machine, mut maps) = (Drawing::new(&self.machine), self.timeline.as_ref().map(HeatMaps::new));
        let explanation = html! {
            @if let Some(maps) = &maps {
                (maps.explanation())
                @if timing.runs.len() > 1 { p.hint { "The steps are those of the first run." } }
            }
        };
        let has_places = self.drawn.iter().any(|column| column.figures.len() > 1);
        let overview = maps.as_mut().filter(|_| !has_places).map(|maps| maps.of_measures(self.drawn));
        let panel = |(number, &column): (usize, &&'a Column)| {
            let map = maps.as_mut().filter(|_| has_places).map(|maps| maps.of_places(number, column));
            let boxes = machine.draw(column);
            let panel = html! {
                @if let Some(map) = &map { h3 { (name(&column.measure.title())) " over time" } (map) (explanation) }
                @if let Some(boxes) = &boxes { h3 { (name(&column.measure.title())) " over the whole run" } (boxes) }
            };
            (map.is_some() || boxes.is_some()).then_some((&column.measure, panel))
        };
        let mut panels: Vec<(&Measure, Markup)> = self.drawn.iter().enumerate().filter_map(panel).collect();
        // The chosen measure was drawn first, so that it gets tooltips before they run out. Now the panels go back into
        // the order of the columns.
        let first = panels.first().map(|(measure, _)| *measure);
        panels.order_by_key(|(measure, _)| self.grid.columns.iter().position(|column| column.measure == **measure));
        let shown = panels.iter().position(|(measure, _)| Some(*measure) == first).unwrap_or(0);
        let with_values = self.grid.columns.iter().filter(|column| column.has_value()).map(|column| &column.measure);
        let is_undrawn = |measure: &&Measure| self.drawn.iter().all(|column| column.measure != **measure);
        let undrawn = with_values.filter(is_undrawn).count();
        let rest = html! {
            @if undrawn > 0 {
                p.hint { "The tables have " (undrawn) " more. " code { "--colour-by" } " draws any one." }
            }
        };
        let is_coloured = |typed: &&str| match overview {
            Some(_) => self.drawn.first().is_some_and(|column| is_named(&column.measure.name, typed)),
            None => first.is_some_and(|measure| is_named(&measure.name, typed)),
        };
        let colourless = self.colour_by.filter(|typed| !is_coloured(typed));
        html! {
            @if let Some(overview) = overview.filter(|_| !self.drawn.is_empty()) {
                (section("Over time", html! { (overview) (explanation) (rest) }))
            }
            @if !panels.is_empty() {
                (section(&format!("By {}", place_noun(whole.grouping)), html! { (chooser(&panels, shown)) (rest) }))
            }
            @if let Some(typed) = colourless {
                p.callout { (name(typed)) " has no figures by place or over time here, so it cannot colour the \
                     drawings." }
            }
        }
    }

    pub fn write(&self, out: &mut dyn Write, command: &str, notes: &[String]) -> io::Result<()> {
        let Some((whole, Period::Whole(timing))) = self.whole.map(|whole| (whole, &whole.period)) else {
            let body = html! { p.callout { "There are no counts: the counters were never read." } };
            return Page { title: "Counts", command, notes }.write(out, body);
        };
        let tables =
            FigureTables { separate_thousands: self.style.separate_thousands, shows_noise: timing.runs.len() > 1 };
        let body = html! {
            (self.facts(whole, timing))
            (self.drawings(whole, timing))
            @for (title, is_metric) in [("Metrics", true), ("Counts", false)] {
                @let columns: Vec<&Column> = self.grid.columns.iter().filter(|own| own.measure.is_metric == is_metric).collect();
                @if !columns.is_empty() { (section(title, tables.draw(&columns))) }
            }
            @if timing.runs.len() > 1 { (section("Runs", runs(timing, self.style.list_runs))) }
        };
        let mut notes = notes.to_vec();
        for series in whole.rows.iter().map(|row| &row.series).filter(|series| series.refusal.is_none()) {
            let meaning = series.meaning.as_ref().map(|meaning| format!("{} counts {meaning}.", series.name));
            notes.extend(meaning.filter(|meaning| !notes.contains(meaning)));
        }
        notes.extend(remarks(&whole.metrics.iter().filter(|metric| metric.value.is_ok()).cloned().collect::<Vec<_>>()));
        Page { title: &format!("Counts for {}", target(&whole.subject)), command, notes: &notes }.write(out, body)
    }
}
