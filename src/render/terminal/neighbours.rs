//! The screen of `top` for an opened cache: the cgroups that run on it, or the groups of resctrl that fill it.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::table::{self, Column, ColumnKind};
use super::top::{pace, row_in_words};
use super::{Cursor, Lines, Size, excerpt, frame, key_line, occupancy, paragraph, plain, title};
use crate::machine::{CpuSet, Scope};
use crate::render::neighbours::{REST, figures, name, ranking, why_no_misses};
use crate::render::summary::cpu_list;
use crate::report::neighbours::{NeighbourReport, Ranking};
use crate::report::summary::SummaryRow;
use crate::report::top::TopReport;

/// The width that the column of names starts with. On a narrow screen, figures are dropped to keep half of it.
const NAME_WIDTH: usize = 24;

pub struct NeighbourView {
    pub cursor: Cursor,
    pub ranking: Ranking,
    scope: Option<Scope>,
    cpus: CpuSet,
    shows_resctrl: bool,
    heading: String,
    /// The report, or why there is none. It is `None` until the first interval has ended.
    report: Option<Result<NeighbourReport, String>>,
}

impl NeighbourView {
    pub fn new(row: &SummaryRow) -> Self {
        Self {
            cursor: Cursor::default(),
            ranking: Ranking::default(),
            scope: row.place.scope(),
            cpus: row.cpus.clone(),
            shows_resctrl: false,
            heading: format!("Cgroups on {} (CPUs {})", row.place, cpu_list(&row.cpus)),
            report: None,
        }
    }

    pub fn show(&mut self, report: Result<NeighbourReport, String>) {
        self.report = Some(report);
        self.rank(self.ranking);
    }

    pub fn rank(&mut self, ranking: Ranking) {
        self.ranking = ranking;
        self.report.iter_mut().flatten().for_each(|report| report.rank(ranking));
    }

    /// Switches between the cgroups and the groups of resctrl.
    pub fn switch(&mut self) {
        (self.shows_resctrl, self.cursor) = (!self.shows_resctrl, Cursor::default());
    }

    pub fn draw(&mut self, top: &TopReport, is_paused: bool, size: Size) -> Lines {
        let mut keys = vec![("Esc", "back"), ("Space", "pause"), ("Up/Down", "move"), ("?", "help"), ("q", "quit")];
        if let Some(usage) = &top.occupancy {
            keys.insert(1, ("u", if self.shows_resctrl { "cgroups" } else { "resctrl groups" }));
            if self.shows_resctrl {
                let keys = key_line(&keys, size.width);
                return occupancy::draw(usage, &self.cpus, &mut self.cursor, is_paused, keys, size);
            }
        }
        let Some(Ok(report)) = &self.report else {
            let text = match &self.report {
                Some(Err(why)) => format!("percache: {why}"),
                _ if is_paused => "Paused. Press Space to count.".to_owned(),
                _ => "Counting...".to_owned(),
            };
            let (head, foot) = (title(&self.heading, "", size.width), key_line(&keys, size.width));
            return frame(size, vec![head], vec![foot], |_| paragraph(&text, size.width));
        };
        if report.miss_level.is_ok() {
            keys.insert(1, ("s", "sort"));
        }
        let heading = format!("{}, by {}", self.heading, ranking(report));
        let mut head = vec![title(&heading, &pace(report.elapsed, is_paused), size.width)];
        if let Some(row) = top.rows.iter().find(|row| row.summary.place.scope() == self.scope) {
            head.extend(excerpt(&format!("{}: {}", top.subject, row_in_words(top, row)), size.width, 2));
        }
        head.push(Line::default());

        let rows = report.places.first().map_or(&[][..], |place| &place.cgroups);
        let mut columns = vec![Column::new("cgroup", ColumnKind::Name, rows.iter().map(name)).at_least(NAME_WIDTH)];
        for figure in figures(report, rows) {
            let mut column = Column::new(&figure.title, ColumnKind::Number, figure.cells.into_iter()).at_least(6);
            column.is_sorted_by = figure.title == ranking(report);
            columns.push(column);
        }
        while columns.len() > 2 && table::total_width(&columns) - columns[0].width + NAME_WIDTH / 2 > size.width {
            columns.remove(columns.iter().rposition(|column| !column.is_sorted_by).unwrap_or(1));
        }
        table::squeeze(&mut columns, size.width);

        let selected = rows.get(self.cursor.at.min(rows.len().saturating_sub(1)));
        let cut_name = selected.map(|row| plain(&name(row))).filter(|name| name.width() > columns[0].width);
        let mut foot = cut_name.map_or(Vec::new(), |name| excerpt(&name.content, size.width, 4));
        let caveats = [report.notes.clone(), why_no_misses(report).into_iter().collect()].concat();
        foot.extend(excerpt(&caveats.join(" "), size.width, 4).into_iter().map(Line::yellow));
        foot.extend(rows.iter().any(|row| row.is_rest).then(|| Line::from(REST).dim()));
        foot.push(key_line(&keys, size.width));
        frame(size, head, foot, |room| match rows {
            [] => paragraph("Nothing ran here for long enough to rank.", size.width),
            _ => table::list(&columns, &mut self.cursor, room),
        })
    }
}
