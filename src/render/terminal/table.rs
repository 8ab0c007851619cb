//! Columns that are fitted to the screen.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::{Cursor, Lines, width_of};
use crate::render::text::printable;

pub const GAP: usize = 2;
/// The selected row has a mark in a margin of this width, so it is visible even without reverse video.
pub const MARGIN: usize = 1;
const LEAST_NAME_WIDTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Label,
    Number,
    /// Text whose start is cut off on a narrow screen.
    Name,
    /// Text whose end is cut off on a narrow screen.
    Phrase,
}

pub struct Column {
    /// The title, and then a cell for each row.
    cells: Vec<String>,
    kind: ColumnKind,
    pub width: usize,
    pub style: Style,
    pub is_sorted_by: bool,
}

impl Column {
    pub fn new(title: &str, kind: ColumnKind, cells: impl Iterator<Item = String>) -> Self {
        let cells: Vec<String> =
            [title.to_owned()].into_iter().chain(cells).map(|cell| printable(&cell).into_owned()).collect();
        let width = cells.iter().map(|cell| width_of(cell)).max().unwrap_or(0);
        Self { cells, kind, width, style: Style::new(), is_sorted_by: false }
    }

    /// Sets a minimum width, which stops the columns of a live table from shifting as the values change.
    pub fn at_least(self, width: usize) -> Self {
        Self { width: self.width.max(width), ..self }
    }

    pub fn is_blank(&self) -> bool {
        self.cells[1..].iter().all(String::is_empty)
    }

    fn spans(&self, line: usize) -> [Span<'static>; 3] {
        let text = shortened(&self.cells[line], self.width, self.kind == ColumnKind::Name);
        let padding = self.width.saturating_sub(width_of(&text));
        let before = if self.kind == ColumnKind::Number { padding } else { 0 };
        let text = match line {
            0 if self.is_sorted_by => text.underlined(),
            0 => text.into(),
            _ => Span::styled(text, self.style),
        };
        [" ".repeat(before).into(), text, " ".repeat(padding - before + GAP).into()]
    }
}

/// Two dots stand for what is cut off.
pub fn shortened(text: &str, width: usize, keeps_end: bool) -> String {
    if width_of(text) <= width {
        return text.to_owned();
    }
    let mut used = 2;
    let fits = |character: &char| {
        used += width_of(character.encode_utf8(&mut [0; 4]));
        used <= width
    };
    match keeps_end {
        true => "..".chars().chain(Vec::from_iter(text.chars().rev().take_while(fits)).into_iter().rev()).collect(),
        false => text.chars().take_while(fits).chain("..".chars()).collect(),
    }
}

pub fn total_width(columns: &[Column]) -> usize {
    (MARGIN + columns.iter().map(|column| column.width + GAP).sum::<usize>()).saturating_sub(GAP)
}

/// Narrows the widest columns of text until the table fits, or until they are too narrow to be useful.
pub fn squeeze(columns: &mut [Column], width: usize) {
    columns.iter_mut().for_each(|column| column.width = column.width.min(width.max(LEAST_NAME_WIDTH)));
    for _ in width..total_width(columns) {
        let names = columns.iter_mut().filter(|column| matches!(column.kind, ColumnKind::Name | ColumnKind::Phrase));
        let widest = names.max_by_key(|column| column.width).filter(|column| column.width > LEAST_NAME_WIDTH);
        widest.into_iter().for_each(|column| column.width -= 1);
    }
}

fn line(columns: &[Column], number: usize, mark: &'static str) -> Line<'static> {
    [mark.into()].into_iter().chain(columns.iter().flat_map(|column| column.spans(number))).collect()
}

fn row_count(columns: &[Column]) -> usize {
    columns.first().map_or(0, |column| column.cells.len() - 1)
}

/// The titles, and every row.
pub fn whole(columns: &[Column]) -> Lines {
    let rows = (1..=row_count(columns)).map(|number| line(columns, number, " "));
    [line(columns, 0, " ").bold()].into_iter().chain(rows).collect()
}

/// Returns the titles and the rows around the selected one. If some rows are hidden, a last line gives the position.
pub fn list(columns: &[Column], cursor: &mut Cursor, room: usize) -> Lines {
    let count = row_count(columns);
    let says_position = count + 1 > room && room > 2;
    let shown = cursor.select(count, room.saturating_sub(1 + usize::from(says_position)));
    let row = |row: usize| match row == cursor.at {
        true => line(columns, row + 1, ">").reversed(),
        false => line(columns, row + 1, " "),
    };
    let position = says_position.then(|| Line::from(format!(" {}", cursor.position("rows"))).dim());
    [line(columns, 0, " ").bold()].into_iter().chain(shown.map(row)).chain(position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_hostile_names_keep_the_columns_straight() {
        let names = ["日本語の長い名前です", "a\x1b[2J\u{202e}", "b"].map(str::to_owned);
        let mut columns = [
            Column::new("name", ColumnKind::Name, names.into_iter()),
            Column::new("n", ColumnKind::Number, ["1", "22", "3"].map(str::to_owned).into_iter()),
        ];
        squeeze(&mut columns, 16);
        let lines: Vec<String> = whole(&columns).iter().map(|line| line.to_string().trim_end().to_owned()).collect();
        assert_eq!(lines, [" name          n", " ..名前です    1", " ..J\\u{202e}  22", " b             3"]);
    }
}
