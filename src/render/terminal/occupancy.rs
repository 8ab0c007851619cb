//! The screen of `top` that shows which groups of resctrl fill the L3s of an opened row.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::table::{self, Column, ColumnKind};
use super::top::pace;
use super::{Cursor, Lines, Size, excerpt, frame, paragraph, title};
use crate::machine::CpuSet;
use crate::render::occupancy::{NESTING, figures, listed};
use crate::render::summary::cpu_list;
use crate::report::occupancy::OccupancyReport;

/// The height of the text about the selected group. It is fixed, so that the list does not jump.
const DETAIL_LINES: usize = 2;

pub fn draw(
    report: &OccupancyReport,
    cpus: &CpuSet,
    cursor: &mut Cursor,
    is_paused: bool,
    keys: Line<'static>,
    size: Size,
) -> Lines {
    let (caches, groups) = listed(report, usize::MAX);
    let (caches, groups): (Vec<_>, Vec<_>) =
        caches.into_iter().zip(groups).filter(|(it, _)| it.cpus.overlaps(cpus)).unzip();
    let mut columns = vec![Column::new("group", ColumnKind::Name, groups.iter().map(|group| group.name.clone()))];
    let place = match caches[..] {
        [first, .., last] if first.place != last.place => {
            columns.push(Column::new("cache", ColumnKind::Label, caches.iter().map(|cache| cache.place.to_string())));
            format!("the L3s of CPUs {}", cpu_list(cpus))
        }
        _ => caches.first().map_or("this row".to_owned(), |cache| cache.place.to_string()),
    };
    let numbers = figures(report, &groups).into_iter();
    columns.extend(numbers.map(|figure| Column::new(&figure.title, ColumnKind::Number, figure.cells.into_iter())));
    table::squeeze(&mut columns, size.width);

    let selected = groups.get(cursor.at.min(groups.len().saturating_sub(1)));
    let lack = selected.and_then(|group| {
        let mut monitored = group.usage.iter().zip(report.is_monitored).filter(|(_, is_monitored)| *is_monitored);
        Some(format!("{} lacks a figure, because {}", group.name, monitored.find_map(|(it, _)| it.as_ref().err())?))
    });
    let detail = excerpt(&lack.unwrap_or_else(|| report.notes.join(" ")), size.width, DETAIL_LINES);
    let mut foot: Lines = detail.into_iter().map(Line::yellow).collect();
    foot.resize(DETAIL_LINES, Line::default());
    foot.extend(groups.iter().any(|group| group.parent.is_some()).then(|| Line::from(NESTING).dim()));
    foot.push(keys);
    let head = title(&format!("Groups of resctrl on {place}"), &pace(report.elapsed, is_paused), size.width);
    frame(size, vec![head, Line::default()], foot, |room| match groups[..] {
        [] => paragraph("resctrl has no figures for these CPUs.", size.width),
        _ => table::list(&columns, cursor, room),
    })
}
