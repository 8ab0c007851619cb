//! The list of contended lines in the browser of `c2c`, and its help.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::table::{self, Column, ColumnKind};
use super::{Cursor, Lines, Size, excerpt, frame, help_page, key_line, paragraph, title};
use crate::render::c2c::cost;
use crate::render::c2c::findings::{advice, heading, opening, outcome, percentage, region_in_words, unqualified};
use crate::render::text::{counted, with_separators};
use crate::report::findings::{Finding, Findings};
use crate::sorting::SortedSet;

const HELP: [(&str, &str); 8] = [
    ("Up, Down, k, j", "Select a finding, or scroll. PgUp, PgDn, Space, Home and End move further"),
    ("Enter, Right", "Open the finding"),
    ("Esc, Left", "Go back"),
    ("b, t, c, s", "Go to its bytes, threads, callers or source"),
    ("Tab, Shift-Tab", "Go to the next or the previous of those"),
    ("n, p", "Open the next or the previous finding"),
    ("Ctrl-Z, Ctrl-L", "Suspend; draw the screen again"),
    ("q, Ctrl-C", "Quit"),
];
/// The lines under the list that describe the selected finding.
const PREVIEW: usize = 5;

fn memory(finding: &Finding) -> String {
    let name = finding.symbol.as_ref().or(finding.type_name.as_ref()).map(|name| unqualified(name));
    let name = name.unwrap_or_else(|| region_in_words(finding));
    if finding.line_count > 1 { format!("{name}, {} cache lines", finding.line_count) } else { name }
}

fn columns(lines: &[Finding], width: usize) -> Vec<Column> {
    let column = |title, kind, cell: &dyn Fn(&Finding) -> String| Column::new(title, kind, lines.iter().map(cell));
    let threads = |line: &Finding| line.accesses.iter().flat_map(|access| &access.tids).collect::<SortedSet<_>>().len();
    let mut columns = vec![
        Column::new("#", ColumnKind::Number, (1..=lines.len()).map(|number| number.to_string())),
        column("verdict", ColumnKind::Label, &cost::verdict),
        column("est. cost", ColumnKind::Number, &|line| percentage(line.cost.percent)),
        column("memory", ColumnKind::Phrase, &memory),
        column("cache line", ColumnKind::Label, &|line| format!("{:#x}", line.address)),
        column("samples", ColumnKind::Number, &|line| with_separators(&line.samples.to_string())),
        column("threads", ColumnKind::Number, &|line| threads(line).to_string()),
        column("from another core", ColumnKind::Number, &|line| {
            line.transfers.map(|transfers| with_separators(&transfers.count.to_string())).unwrap_or_default()
        }),
    ];
    columns.retain(|column| !column.is_blank());
    while columns.len() > 4 && table::total_width(&columns) - columns[3].width.saturating_sub(16) > width {
        columns.pop();
    }
    table::squeeze(&mut columns, width);
    columns
}

pub fn list(report: &Findings, cursor: &mut Cursor, size: Size) -> Lines {
    let notes = if report.notes.is_empty() {
        String::new()
    } else {
        format!("{} under ?", counted(report.notes.len(), "note"))
    };
    let mut head = vec![title(&counted(report.lines.len(), "contended cache line"), &notes, size.width)];
    head.extend(excerpt(&opening(report), size.width, 3));
    let mut keys = vec![("Enter", "open"), ("Up/Down", "move"), ("?", "help"), ("q", "quit")];
    let outcome = outcome(report).unwrap_or_default();
    let Some(selected) = report.lines.get(cursor.at) else {
        head[0] = title("Contended cache lines", &notes, size.width);
        keys.drain(..2);
        return frame(size, head, vec![key_line(&keys, size.width)], |_| {
            paragraph(&format!("\n{outcome}"), size.width)
        });
    };
    head.extend(excerpt(&outcome, size.width, 2).into_iter().map(Line::yellow));
    head.push(Line::default());
    let mut foot: Lines = excerpt(&heading(selected), size.width, 2).into_iter().map(Line::bold).collect();
    foot.extend(excerpt(&advice(selected, !selected.minor).join(" "), size.width, PREVIEW - foot.len()));
    foot.resize(PREVIEW, Line::default());
    // A low screen needs the room for the list.
    foot.truncate(if size.height < 3 * PREVIEW { 0 } else { PREVIEW });
    foot.push(key_line(&keys, size.width));
    frame(size, head, foot, |room| table::list(&columns(&report.lines, size.width), cursor, room))
}

pub fn help(report: &Findings, cursor: &mut Cursor, size: Size) -> Lines {
    let legend =
        "The worst comes first. Each cost is an upper estimate, as a share of the program that uses the cache line."
            .to_owned();
    let notes: Vec<String> = [legend].into_iter().chain(outcome(report)).chain(report.notes.iter().cloned()).collect();
    help_page("The keys of c2c --tui", &HELP, &notes, cursor, size)
}
