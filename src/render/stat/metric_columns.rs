//! Tables with a column for each metric, cut into blocks that fit the screen.

use std::io::{self, Write};

use super::{metric_text, shows_place};
use crate::render::text::{WIDTH, printable};
use crate::report::metric::MetricTable;
use crate::report::stat::StatReport;

/// No column is padded beyond this width. A longer name shifts the rest of its own line instead.
pub(super) const WIDEST_COLUMN: usize = 4 * WIDTH;

pub struct Column {
    pub title: String,
    pub cells: Vec<String>,
}

impl Column {
    fn width(&self) -> usize {
        let widths = self.cells.iter().chain([&self.title]).map(|text| printable(text).chars().count());
        widths.max().unwrap_or(0).min(WIDEST_COLUMN)
    }
}

/// `labels` start every line of every block. Titles may be left out only if there is one block.
pub fn write_columns(out: &mut dyn Write, labels: &[Column], figures: &[Column], with_titles: bool) -> io::Result<()> {
    const GAP: usize = 2;
    let room = WIDTH.saturating_sub(labels.iter().map(|label| label.width() + GAP).sum());
    let (mut blocks, mut used): (Vec<Vec<(&Column, usize)>>, _) = (Vec::new(), 0);
    for figure in figures {
        let width = figure.width() + GAP;
        match blocks.last_mut() {
            Some(block) if used + width <= room => block.push((figure, width)),
            _ => (used, ()) = (0, blocks.push(vec![(figure, width)])),
        }
        used += width;
    }
    let labels: Vec<_> = labels.iter().map(|label| (label, label.width())).collect();
    for (number, block) in blocks.iter().enumerate() {
        write!(out, "{}", if number > 0 { "\n" } else { "" })?;
        let titles = (with_titles || blocks.len() > 1).then_some(None);
        for line in titles.into_iter().chain((0..block[0].0.cells.len()).map(Some)) {
            let cell = |column: &Column| printable(line.map_or(&column.title, |line| &column.cells[line])).into_owned();
            let left: Vec<String> = labels.iter().map(|(label, width)| format!("{:width$}", cell(label))).collect();
            let right: String =
                block.iter().map(|(figure, width)| format!("{:GAP$}{:>2$}", "", cell(figure), width - GAP)).collect();
            writeln!(out, "{}", (left.join("  ") + &right).trim_end())?;
        }
    }
    Ok(())
}

/// `time` is empty unless the report is of an interval.
pub fn metric_only(out: &mut dyn Write, report: &StatReport, time: &str, with_titles: bool) -> io::Result<()> {
    let table = MetricTable::new(&report.metrics);
    let firsts: Vec<_> = table.lines.iter().filter_map(|line| MetricTable::first_of(line)).collect();
    let column =
        |shown: bool, title: &str, cells: Vec<String>| shown.then(|| Column { title: title.to_owned(), cells });
    let labels = [
        column(!time.is_empty(), "#           time", vec![time.trim_end().to_owned(); firsts.len()]),
        column(
            shows_place(report),
            report.grouping.noun(),
            firsts.iter().map(|first| first.place.to_string()).collect(),
        ),
        column(
            report.has_cgroups,
            "cgroup",
            firsts.iter().map(|first| first.info.cgroup.clone().unwrap_or_default()).collect(),
        ),
    ];
    let figures = table.columns.iter().enumerate().map(|(position, info)| {
        // A blank says that the metric is on another line.
        let blank = if table.lines.iter().any(|line| line[position].is_some()) { "" } else { "n/a" };
        let cell = |metric| metric_text(metric).unwrap_or_else(|| "n/a".to_owned());
        Column {
            title: info.title() + &info.kind_of_core(),
            cells: table.lines.iter().map(|line| line[position].map_or(blank.to_owned(), cell)).collect(),
        }
    });
    write_columns(out, &labels.into_iter().flatten().collect::<Vec<_>>(), &figures.collect::<Vec<_>>(), with_titles)
}
