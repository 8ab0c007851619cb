//! The layout of `perf mem report --stdio`.
//!
//! A table can have millions of rows. So they are formatted in pieces on a few threads, and each line is made by
//! patching the cells that differ from the line before.

use std::io::{self, Write};
use std::num::NonZero;
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use super::{put_decimal, put_hexadecimal};
use crate::render::cells::Cells;
use crate::render::text::printable;
use crate::report::mem::{Cell, Column, Location, Rows, Shape, Table, Tables};

const ROWS_AT_ONCE: usize = 1024;
/// More threads would only wait for the one that writes the output.
const MAX_THREADS: usize = 3;

pub struct TableStyle<'a> {
    /// `None` for the layout with aligned columns.
    pub cells: Option<Cells<'a>>,
    /// Rows only.
    pub is_quiet: bool,
}

#[inline(always)]
fn put_spaces(text: &mut Vec<u8>, count: usize) {
    text.extend(std::iter::repeat_n(b' ', count));
}

/// Shortens a count as perf does, as in `12K`.
fn rounded(count: u64) -> String {
    let units = [(1_000_000_000, 'G'), (1_000_000, 'M'), (1000, 'K')];
    let (size, unit) = units.into_iter().find(|&(size, _)| count > size).unwrap_or((1, ' '));
    format!("{}{unit}", count / size)
}

/// The upper and the lower line.
fn titles(column: &Column) -> [String; 2] {
    let Column { title, width, .. } = *column;
    match &column.shape {
        Shape::Figure => [" ".repeat(width), format!("{title:>width$}")],
        Shape::Padded | Shape::Ragged => [" ".repeat(width), format!("{title:width$}")],
        Shape::Parts(parts) if parts.len() == 1 => [format!("{title:>width$}"), format!("{:>width$}", parts[0])],
        Shape::Parts(parts) => {
            [format!("{:-^width$}", format!(" {title} ")), parts.iter().map(|part| format!("{part:>7}")).collect()]
        }
    }
}

impl TableStyle<'_> {
    fn separator(&self) -> Option<&str> {
        self.cells.map(|cells| cells.separator)
    }

    pub fn write(&self, out: &mut dyn Write, report: &Tables<impl Rows>) -> io::Result<()> {
        if !self.is_quiet {
            report.fixed.iter().try_for_each(|(key, value)| writeln!(out, "# {key}: {}", printable(value)))?;
            writeln!(out, "#\n# Total Lost Samples: {}\n#", report.lost_samples)?;
        }
        // A name must not contain the separator, so its first character is replaced by a dot.
        let first = self.separator().and_then(|separator| separator.chars().next());
        let safe = |text: &String| match self.cells.zip(first) {
            Some((cells, first)) => cells.unquoted(&printable(text).replace(first, ".")).into_owned(),
            None => printable(text).into_owned(),
        };
        let texts: Vec<String> = report.texts.iter().map(safe).collect();
        for (number, table) in report.tables.iter().enumerate() {
            if !self.is_quiet {
                self.write_heading(out, report, table)?;
            }
            let lines = RowWriter { separator: self.separator(), texts: &texts, rows: &report.rows, table, number };
            lines.write(out)?;
            out.write_all(b"\n\n")?;
        }
        Ok(())
    }

    fn write_heading(&self, out: &mut dyn Write, report: &Tables<impl Rows>, table: &Table) -> io::Result<()> {
        write!(out, "# Samples: {} of event '{}'", rounded(table.samples), printable(&table.event))?;
        report.time_span.iter().try_for_each(|span| write!(out, " (time slices: {span})"))?;
        writeln!(out, "\n# Total weight : {}", table.total_weight)?;
        report.sort_order.iter().try_for_each(|keys| writeln!(out, "# Sort order   : {keys}"))?;
        writeln!(out, "#")?;
        let mut line = |cell: &dyn Fn(&Column) -> String| {
            writeln!(
                out,
                "# {}",
                table.columns.iter().map(cell).collect::<Vec<_>>().join(self.separator().unwrap_or("  "))
            )
        };
        if table.columns.iter().any(|column| matches!(column.shape, Shape::Parts(_))) {
            line(&|column| titles(column)[0].clone())?;
        }
        line(&|column| titles(column)[1].clone())?;
        if self.cells.is_none() {
            line(&|column| ".".repeat(column.width))?;
            writeln!(out, "#")?;
        }
        Ok(())
    }
}

struct RowWriter<'a, R> {
    separator: Option<&'a str>,
    texts: &'a [String],
    rows: &'a R,
    table: &'a Table,
    number: usize,
}

impl<R: Rows> RowWriter<'_, R> {
    /// Threads take turns at formatting pieces, while this one writes them.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Range { start, end } = self.table.rows;
        let (starts, piece) = ((start..end).step_by(ROWS_AT_ONCE), |at| self.format(at..end.min(at + ROWS_AT_ONCE)));
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        thread::scope(|scope| {
            let formatter = |turn| {
                let ((sender, receiver), own) = (mpsc::sync_channel(1), starts.clone().skip(turn).step_by(threads));
                let work = move || own.map(piece).try_for_each(|piece| sender.send(piece));
                _ = (starts.len() > 1 && threads > 1).then(|| thread::Builder::new().spawn_scoped(scope, work));
                receiver
            };
            let formatters: Vec<_> = (0..threads).map(formatter).collect();
            // If a thread was not started, its channel is closed, and its pieces are formatted here instead.
            let mut turns = starts.clone().zip(formatters.iter().cycle());
            turns.try_for_each(|(at, formatter)| out.write_all(&formatter.recv().unwrap_or_else(|_| piece(at))))
        })
    }

    /// Neighbouring rows mostly agree, so each line starts as the one before, and only what differs is replaced.
    fn format(&self, rows: Range<usize>) -> Vec<u8> {
        let columns = self.table.columns.len();
        // A bit for each column that must be written anew. Beyond 64 columns, several share a bit.
        let mut marks = vec![0; rows.len()];
        for column in 0..columns {
            self.rows.mark_changes(self.number, rows.start, column, &mut marks, 1 << (column % 64));
        }
        marks[0] = u64::MAX;
        let (mut piece, mut line, mut text) = (Vec::new(), vec![b'\n'], Vec::new());
        // Where each column starts in the line, and where the last one ends.
        let mut starts = vec![0; columns + 1];
        for (row, mut mark) in rows.clone().zip(marks) {
            while mark != 0 {
                let mut column = mark.trailing_zeros() as usize;
                mark &= mark - 1;
                while column < columns {
                    text.clear();
                    self.put_column(&mut text, row, column);
                    let old = starts[column]..starts[column + 1];
                    if text.len() == old.len() {
                        line[old].copy_from_slice(&text);
                    } else {
                        starts[column + 1..].iter_mut().for_each(|start| *start = *start + text.len() - old.len());
                        line.splice(old, text.iter().copied());
                    }
                    column += 64;
                }
            }
            if piece.is_empty() {
                piece.reserve(line.len() * rows.len());
            }
            piece.extend_from_slice(&line);
        }
        piece
    }

    fn put_column(&self, text: &mut Vec<u8>, row: usize, position: usize) {
        let (column, cell) = (&self.table.columns[position], self.rows.cell(self.number, row, position, 0));
        match self.separator {
            None => text.extend(*b"  "),
            Some(separator) if position > 0 => text.extend_from_slice(separator.as_bytes()),
            Some(_) => {}
        }
        let end = text.len() + column.width;
        // With a separator, perf puts figures on the left.
        let room = if self.separator.is_some() { 1 } else { column.width.saturating_sub(1) };
        match (&column.shape, cell) {
            (Shape::Parts(parts), _) => {
                for part in 0..parts.len() {
                    if let Cell::Percent(percent) = self.rows.cell(self.number, row, position, part) {
                        _ = write!(text, " {percent:5.1}%");
                    }
                }
            }
            (_, Cell::Percent(percent)) => _ = write!(text, " {percent:0$.2}%", room - 1),
            (_, Cell::Mean(mean)) => _ = write!(text, " {mean:room$.1}"),
            (_, Cell::Count(count)) => {
                let digits = count.checked_ilog10().unwrap_or(0) as usize + 1;
                put_spaces(text, 1 + room.saturating_sub(digits));
                put_decimal(text, count);
            }
            (_, Cell::Number(number)) => put_decimal(text, number),
            (_, Cell::Text(number)) => text.extend_from_slice(self.texts[number as usize].as_bytes()),
            (_, Cell::Location(location)) => self.put_location(text, location),
        }
        if column.shape == Shape::Padded || position + 1 < self.table.columns.len() {
            put_spaces(text, end.saturating_sub(text.len()));
        }
    }

    fn put_location(&self, text: &mut Vec<u8>, Location { level, address, symbol, origin }: Location) {
        match origin.map(char::from) {
            Some(origin) if address == 0 => _ = write!(text, "{address:<18} {origin} "),
            Some(origin) => _ = write!(text, "{address:<#18x} {origin} "),
            None => {}
        }
        text.extend([b'[', level, b']', b' ']);
        match symbol {
            Some((name, offset)) => {
                text.extend_from_slice(self.texts[name as usize].as_bytes());
                text.push(b'+');
                put_hexadecimal(text, offset, 1);
            }
            None if address == 0 => text.extend_from_slice(&[b'0'; 16]),
            None => put_hexadecimal(text, address, 16),
        }
    }
}
