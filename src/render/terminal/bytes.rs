//! A contended line as its bytes, a column for each, with the fields over them and a lane for each thread.

use std::ops::Range;

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::table::shortened;
use super::{Lines, paragraph, plain, width_of};
use crate::render::c2c::line_map::{AccessType, MAX_LANES, Mark, fields, has_lanes_by_group, lanes, shared_start};
use crate::render::text::printable;
use crate::report::findings::Finding;

const LEAST_LABEL: usize = 11;
const WORD: u64 = 8;

/// Each name stands over its first byte, on the lowest row where it runs into no other.
fn field_rows(fields: &[(Range<u64>, String)], block: &Range<u64>, room: usize) -> Vec<String> {
    let (mut rows, shared) = (Vec::<String>::new(), shared_start(fields));
    for (bytes, name) in fields.iter().filter(|(bytes, _)| bytes.start < block.end && block.start < bytes.end) {
        let start = bytes.start.saturating_sub(block.start) as usize;
        let name = printable(if *bytes == fields[0].0 { name } else { &name[shared..] });
        // The variable is in the heading, and the whole path in the table below.
        let member = name.split_once('.').filter(|_| !name.contains('[')).map_or(&*name, |(_, member)| member);
        let label = format!("|{}", shortened(member, room.saturating_sub(start + 1).min(30), true));
        let row = rows.iter().position(|row| width_of(row) <= start).unwrap_or_else(|| {
            rows.push(String::new());
            rows.len() - 1
        });
        let padding = " ".repeat(start - width_of(&rows[row]));
        rows[row] += &(padding + &label);
    }
    rows.reverse();
    rows
}

fn byte(marks: &[Mark], offset: u64) -> Span<'static> {
    match marks.iter().filter(|mark| (mark.bytes.0..mark.bytes.1).contains(&offset)).map(|mark| mark.kind).max() {
        Some(AccessType::Atomic) => "A".red().bold(),
        Some(AccessType::Write) => "W".red().bold(),
        Some(AccessType::Read) => "r".cyan(),
        None => ".".dim(),
    }
}

pub fn draw(finding: &Finding, line_size: u64, width: usize) -> Lines {
    let (mut lanes, fields) = (lanes(finding, line_size, &|_| None), fields(finding, line_size));
    let left_out = lanes.len().saturating_sub(MAX_LANES);
    lanes.truncate(MAX_LANES);
    let labels: Vec<String> =
        lanes.iter().map(|(label, _)| printable(label.trim_start_matches("thread ")).into()).collect();
    // A line that is wider than the screen is drawn in parts.
    let per_row = (1 << width.saturating_sub(LEAST_LABEL + 2).max(WORD as usize).ilog2()).min(line_size as usize);
    let widest = labels.iter().map(|label| width_of(label)).max().unwrap_or(0);
    let label_width = widest.min(width.saturating_sub(per_row + 2)).max("field".len());
    let start = |label: &str| {
        let label = shortened(label, label_width, false);
        Span::raw(format!(" {label}{} ", " ".repeat(label_width.saturating_sub(width_of(&label)))))
    };
    let mut lines = Lines::new();
    for block in (0..line_size).step_by(per_row).map(|first| first..first + per_row as u64) {
        let rows = field_rows(&fields, &block, width.saturating_sub(label_width + 2));
        lines.extend(rows.iter().map(|row| Line::from(vec![start("field").dim(), plain(row)])));
        let ruler: String = block.clone().step_by(WORD as usize).map(|offset| format!("{offset:<8}")).collect();
        lines.push(Line::from(vec![start("byte"), ruler.into()]).dim());
        for (label, (_, marks)) in labels.iter().zip(&lanes) {
            lines.push([start(label)].into_iter().chain(block.clone().map(|offset| byte(marks, offset))).collect());
        }
    }
    let subject = if has_lanes_by_group(finding, line_size) { "group of bytes" } else { "thread" };
    let mut legend = format!("A row for each {subject}: A atomic, W written, r only read, . no sample.");
    if finding.accesses.iter().any(|access| access.size.is_none()) {
        legend += " Where the size of an access is unknown, only its first byte is marked.";
    }
    if left_out > 0 {
        legend += &format!(" {left_out} more rows are not drawn.");
    }
    lines.extend(paragraph(&legend, width).into_iter().map(Line::dim));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_is_named_over_its_first_byte() {
        let fields = [(0..4, "stats.requests"), (4..8, "stats.b"), (16..24, "rows[1].n"), (40..48, "far")];
        let fields = fields.map(|(bytes, name)| (bytes, name.to_owned()));
        assert_eq!(field_rows(&fields, &(0..32), 32), ["    |b", "|requests       |rows[1].n"]);
        assert_eq!(field_rows(&fields, &(32..64), 32), ["        |far"]);
    }
}
