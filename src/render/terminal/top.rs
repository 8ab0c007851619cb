//! The main screen of `top`, and its help.

use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::table::{self, Column, ColumnKind, GAP};
use super::{Cursor, Lines, Move, Size, excerpt, frame, help_page, key_line, title, unbroken};
use crate::machine::{CacheLevel, Grouping, Scope};
use crate::render::summary::{ABSENT, COLUMNS, cpu_list, metric_text, metric_title, remarks_on};
use crate::render::text::{counted, percent, with_separators};
use crate::report::metric::{MetricSource, MetricValue};
use crate::report::stat::Place;
use crate::report::summary::TimeBasis;
use crate::report::top::{Figure, Order, TopReport, TopRow};
use crate::sorting::OrderBy;

const LEAST_SPARKLINE: usize = 14;
const LONGEST_SPARKLINE: usize = 60;
/// The width of `100.0%`.
const FIGURE_WIDTH: usize = 6;

const KEYS: [(&str, &str); 9] = [
    ("Enter", "cgroups"),
    ("g", "group"),
    ("l", "level"),
    ("s", "sort"),
    ("r", "reverse"),
    ("Space", "pause"),
    ("Up/Down", "move"),
    ("?", "help"),
    ("q", "quit"),
];
const HELP: [(&str, &str); 11] = [
    ("Up, Down, k, j", "Select a row. PgUp, PgDn, Home and End move further"),
    ("Enter, Right", "Rank the cgroups that run on the row's CPUs"),
    ("u", "In that ranking, switch between cgroups and resctrl groups"),
    ("Esc, Left", "Go back"),
    ("g", "Group by cache, core, CPU, die, node, socket or machine"),
    ("l", "Group by the next level of cache"),
    ("s, >, <", "Sort by the next or the previous figure, and chart it"),
    ("r", "Reverse the order"),
    ("Space, p", "Pause or resume"),
    ("Ctrl-Z, Ctrl-L", "Suspend; draw the screen again"),
    ("q, Ctrl-C", "Quit"),
];

#[derive(Default)]
pub struct TopView {
    pub is_paused: bool,
    cursor: Cursor,
    /// The row that the user picked. The selection follows it when the rows are reordered.
    picked: Option<Scope>,
}

/// Returns the figures that are available on this machine, in the order of their columns.
fn figures(report: &TopReport) -> Vec<Figure> {
    let is_counted = |name: &&str| {
        report.rows.iter().filter_map(|row| row.metric(name)).any(|metric| metric.counters > 0 || metric.value.is_ok())
    };
    let busy = (report.time_basis != TimeBasis::Cycles).then_some(Figure::Busy);
    let metrics = COLUMNS.iter().map(|(name, ..)| *name).filter(is_counted).map(Figure::Metric);
    busy.into_iter().chain([Figure::Share]).chain(metrics).chain([Figure::Migrations, Figure::Faults]).collect()
}

/// Returns the order that sorts by the next or the previous column. The first column means the topology's order.
pub fn next_order(report: &TopReport, backwards: bool) -> Order {
    let choices: Vec<Option<Figure>> = [None].into_iter().chain(figures(report).into_iter().map(Some)).collect();
    let position = choices.iter().position(|choice| *choice == report.order.by).unwrap_or(0);
    let step = if backwards { choices.len() - 1 } else { 1 };
    Order { by: choices[(position + step) % choices.len()], is_reversed: false }
}

fn name_of(figure: Figure, report: &TopReport) -> &'static str {
    match figure {
        Figure::Busy => "busy",
        Figure::Share if report.time_basis == TimeBasis::Cycles => "cycles",
        Figure::Share => "time",
        Figure::Metric(name) => metric_title(name),
        Figure::Migrations => "migrations/s",
        Figure::Faults => "faults/s",
    }
}

fn text_of(figure: Figure, value: Option<f64>) -> String {
    value.map_or(ABSENT.to_owned(), |value| match figure {
        Figure::Busy | Figure::Share => percent(value),
        Figure::Metric(name) => metric_text(name, value),
        Figure::Migrations | Figure::Faults => with_separators(&format!("{value:.0}")),
    })
}

/// The latest value is at the right edge. The lowest bar is for values near 0, and a gap for none.
fn sparkline(history: &[Option<f64>], ceiling: f64, width: usize) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar = |value: &Option<f64>| value.map_or(' ', |value| BARS[((value / ceiling * 7.0).round() as usize).min(7)]);
    let bars: String = history[history.len().saturating_sub(width)..].iter().map(bar).collect();
    format!("{bars:>width$}")
}

fn rows_in_words(report: &TopReport) -> String {
    match report.grouping {
        Grouping::Global => "in total".to_owned(),
        Grouping::Cache(CacheLevel::Level(level)) => counted(report.rows.len(), &format!("L{level} cache")),
        Grouping::Cpu => counted(report.rows.len(), "CPU"),
        other => counted(report.rows.len(), other.noun()),
    }
}

/// Returns the length of the interval and whether counting is paused, for the right edge of a title.
pub(super) fn pace(elapsed: u64, is_paused: bool) -> String {
    format!("{}over {:.1} s", if is_paused { "PAUSED, " } else { "" }, elapsed as f64 / 1e9)
}

fn listed(report: &TopReport, row: &TopRow, figures: impl Iterator<Item = Figure>) -> Vec<String> {
    figures
        .map(|figure| unbroken(&format!("{} {}", name_of(figure, report), text_of(figure, row.value(figure)))))
        .collect()
}

/// Every figure of one row, as a sentence.
pub(super) fn row_in_words(report: &TopReport, row: &TopRow) -> String {
    listed(report, row, figures(report).into_iter()).join(", ")
}

/// The metrics of the wider places that a row is in, such as its socket's bandwidth.
fn surroundings(report: &TopReport, row: &TopRow) -> Vec<String> {
    let holds_row = |metrics: &&[MetricValue]| match &*metrics[0].place {
        Place::Scope { cpus, .. } => cpus.is_empty() || cpus.overlaps(&row.summary.cpus),
        Place::Thread(_) => false,
    };
    let sentence = |metrics: &[MetricValue]| {
        let part = |&(name, title, _): &(&str, &str, _)| {
            let value = metrics.iter().find(|metric| metric.info.name == name)?.value.as_ref().ok()?;
            Some(unbroken(&format!("{title} {}", metric_text(name, *value))))
        };
        let parts: Vec<String> = COLUMNS.iter().filter_map(part).collect();
        (!parts.is_empty()).then(|| format!("{}: {}.", metrics[0].place, parts.join(", ")))
    };
    report.wider.chunk_by(|left, right| left.place == right.place).filter(holds_row).filter_map(sentence).collect()
}

fn all_metrics(report: &TopReport) -> impl Iterator<Item = &MetricValue> + Clone {
    report.rows.iter().flat_map(|row| &row.summary.metrics).chain(&report.wider)
}

/// Returns the warnings that are important enough for the main screen, rather than the help page.
fn caveats(report: &TopReport) -> Vec<String> {
    let has_metrics = figures(report).iter().any(|figure| matches!(figure, Figure::Metric(_)));
    let lack = all_metrics(report).find_map(|metric| metric.value.as_ref().err()).filter(|_| !has_metrics);
    let is_estimate = all_metrics(report).any(|metric| metric.value.is_ok() && metric.coverage < 1.0);
    let estimate = is_estimate.then(|| "Estimates: the events take turns on the counters.".to_owned());
    let notes = report.notes.iter().rev().map(|note| note.replace('\n', " "));
    let lack = lack.map(|why| format!("No cache figures, because {why}"));
    let is_gap = |metric: &&MetricValue| metric.info.source == Some(MetricSource::Resctrl) && metric.counters > 0;
    let gap = all_metrics(report).filter(is_gap).find_map(|metric| {
        Some(format!("{} has no {}, because {}", metric.place, metric.info.name, metric.value.as_ref().err()?))
    });
    lack.into_iter().chain(estimate).chain(gap).chain(notes).collect()
}

/// The columns that fit, and the figures that do not.
fn columns(report: &TopReport, width: usize) -> (Vec<Column>, Vec<Figure>) {
    let rows = || report.rows.iter();
    let mut label =
        Column::new(report.grouping.noun(), ColumnKind::Label, rows().map(|row| row.summary.place.to_string()));
    label.is_sorted_by = report.order.by.is_none();
    let column = |figure: Figure| {
        let cells = rows().map(|row| text_of(figure, row.value(figure)));
        let mut column = Column::new(name_of(figure, report), ColumnKind::Number, cells).at_least(FIGURE_WIDTH);
        column.is_sorted_by = report.order.by == Some(figure);
        column
    };
    let mut all: Vec<(usize, Figure, Column)> =
        figures(report).into_iter().enumerate().map(|(position, it)| (position, it, column(it))).collect();
    // Columns are kept from the left. When `busy` is shown, the share of the time adds little, so it ranks after the
    // first four metrics.
    let urgency = |position: usize, figure| if figure == Figure::Share && position > 0 { 11 } else { 2 * position };
    all.order_by_key(|&(position, figure, _)| (figure != report.charted, urgency(position, figure)));
    let mut room = width.saturating_sub(table::MARGIN + label.width + GAP + LEAST_SPARKLINE);
    let fits = |(index, (.., column)): &(usize, &(usize, Figure, Column))| {
        let fits = *index == 0 || column.width + GAP <= room;
        room = room.saturating_sub(if fits { column.width + GAP } else { 0 });
        fits
    };
    let mut hidden = all.split_off(all.iter().enumerate().take_while(fits).count());
    [&mut all, &mut hidden].into_iter().for_each(|figures| figures.order_by_key(|(position, ..)| *position));

    let cpus = Column::new("CPUs", ColumnKind::Label, rows().map(|row| cpu_list(&row.summary.cpus)));
    let cpus =
        Some(cpus).filter(|cpus| cpus.width + GAP <= room && hidden.is_empty() && report.grouping != Grouping::Cpu);
    let mut columns: Vec<Column> = [label].into_iter().chain(cpus).chain(all.into_iter().map(|(.., it)| it)).collect();
    let length = width.saturating_sub(table::total_width(&columns) + GAP).min(LONGEST_SPARKLINE);
    let scale = format!("0 to {}", text_of(report.charted, Some(report.ceiling)).replace(".0", ""));
    let named = Some(format!("{} {scale}", name_of(report.charted, report))).filter(|named| named.len() <= length);
    let bars = rows().map(|row| sparkline(&row.history, report.ceiling, length));
    let mut chart = Column::new(&named.unwrap_or(scale), ColumnKind::Number, bars);
    (chart.width, chart.style) = (length, Style::new().green());
    columns.extend((length > 2).then_some(chart));
    (columns, hidden.into_iter().map(|(_, figure, _)| figure).collect())
}

impl TopView {
    pub fn selected<'r>(&mut self, report: &'r TopReport) -> Option<&'r TopRow> {
        if let Some(picked) = self.picked {
            let found = report.rows.iter().position(|row| row.summary.place.scope() == Some(picked));
            (self.cursor.at, self.picked) = (found.unwrap_or(0), found.and(self.picked));
        }
        report.rows.get(self.cursor.at)
    }

    pub fn step(&mut self, report: &TopReport, step: Move) {
        self.selected(report);
        self.cursor.step_within(step, report.rows.len());
        // After Home, the selection stays at the top of the list instead of following the row that is there now.
        let row = report.rows.get(self.cursor.at).filter(|_| step != Move::First);
        self.picked = row.and_then(|row| row.summary.place.scope());
    }

    /// Back to the head of the list, as after a change of order.
    pub fn rewind(&mut self) {
        (self.cursor.at, self.picked) = (0, None);
    }

    pub fn draw(&mut self, report: &TopReport, size: Size) -> Lines {
        let keys = key_line(&KEYS, size.width);
        let Some(row) = self.selected(report) else {
            let head = vec![title(&report.subject, if self.is_paused { "PAUSED" } else { "" }, size.width)];
            return frame(size, head, vec![keys], |_| vec!["Counting...".into()]);
        };
        let Order { by, is_reversed } = report.order;
        let heading = format!(
            "{}: {}, by {}{}",
            report.subject,
            rows_in_words(report),
            by.map_or("name", |figure| name_of(figure, report)),
            if is_reversed { ", reversed" } else { "" }
        );
        let (columns, hidden) = columns(report, size.width);
        let plural = if row.summary.cpus.len() == 1 { "" } else { "s" };
        let own = [
            vec![unbroken(&format!("CPU{plural} {}", cpu_list(&row.summary.cpus)))],
            listed(report, row, hidden.into_iter()),
        ];
        let sentences =
            [vec![format!("{}: {}.", row.summary.place, own.concat().join(", "))], surroundings(report, row)];
        let mut foot = excerpt(&sentences.concat().join(" "), size.width, 3);
        // The foot has a fixed height, so that the list does not jump.
        foot.resize(
            if all_metrics(report).any(|metric| metric.counters > 0) { 3 } else { foot.len() },
            Line::default(),
        );
        let spare = size.height.saturating_sub(report.rows.len() + foot.len() + 3);
        let caveats = caveats(report);
        let each = (spare.max(2) / caveats.len().max(1)).max(1);
        foot.extend(
            caveats.iter().flat_map(|text| excerpt(text, size.width, each)).take(spare.max(3)).map(Line::yellow),
        );
        foot.push(keys);
        let head = vec![title(&heading, &pace(report.elapsed, self.is_paused), size.width)];
        frame(size, head, foot, |room| table::list(&columns, &mut self.cursor, room))
    }
}

pub fn help(report: &TopReport, cursor: &mut Cursor, size: Size) -> Lines {
    let legend = match report.time_basis {
        TimeBasis::Cycles => "cycles is the row's share of the cycles of all rows.",
        _ => "busy is how much the row's CPUs were in use. time is the row's share of the time of all rows.",
    };
    let legend = format!("{legend} MPKI is misses per 1,000 instructions. The sparklines share one scale.");
    let remarks = remarks_on(&all_metrics(report).cloned().collect::<Vec<_>>());
    let on_resctrl = report.occupancy.as_ref().map_or(Vec::new(), |occupancy| occupancy.remarks());
    help_page(
        "The keys of top",
        &HELP,
        &[vec![legend], report.notes.clone(), report.remarks.clone(), remarks, on_resctrl].concat(),
        cursor,
        size,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparkline_ends_with_the_latest_value_and_leaves_a_gap_for_none() {
        let history = [Some(9.0), Some(0.0), None, Some(5.0), Some(10.0)];
        assert_eq!([4, 6].map(|width| sparkline(&history, 10.0, width)), ["▁ ▅█", " ▇▁ ▅█"]);
    }
}
