//! A comparison as text.

pub mod findings;
pub mod wording;

use std::io::{self, Write};

use self::wording::Tone;
pub use self::wording::gate_sentences;
use super::text::{WIDTH, printable, wrapped};
use crate::report::compare::{ChangeRow, Changes, Comparison, CountChanges, FindingChanges};

/// The most findings that the text shows in each list. JSON has them all.
const MOST_FINDINGS: usize = 20;
const MAX_NAME_CHARS: usize = 88;

fn painted(text: &str, tone: Option<Tone>) -> String {
    match tone {
        Some(Tone::Bad) => format!("\x1b[1;31m{text}\x1b[0m"),
        Some(Tone::Good) => format!("\x1b[1;32m{text}\x1b[0m"),
        Some(Tone::Neutral) => format!("\x1b[1m{text}\x1b[0m"),
        None => text.to_owned(),
    }
}

/// Shortens any word that is too long for a line, by cutting out its middle.
fn fitted(text: &str) -> String {
    let fit = |word: &str| {
        let letters: Vec<char> = word.chars().collect();
        match letters.len() > MAX_NAME_CHARS {
            true => letters[..20].iter().chain(&['.'; 3]).chain(&letters[letters.len() - 60..]).collect(),
            false => word.to_owned(),
        }
    };
    printable(text).split(' ').map(fit).collect::<Vec<String>>().join(" ")
}

fn cells(row: &ChangeRow) -> [String; 6] {
    let [(before, old_deviation), (after, new_deviation)] =
        [&row.before, &row.after].map(|side| wording::spread(side.as_ref(), row));
    let change = row.change.map(|change| (wording::change(&change, row), wording::interval(&change, row)));
    let (change, interval) = change.unwrap_or_default();
    [before, old_deviation, after, new_deviation, change, interval]
}

fn counts(out: &mut dyn Write, counts: &CountChanges, remarks: &[String], colour: bool) -> io::Result<()> {
    let titles = ["before", "", "after", "", "change", &format!("{}% interval", counts.confidence)].map(str::to_owned);
    let mut lines = vec![(String::new(), titles, None)];
    // Rows without any value are left out here, and named in the remarks.
    let rows = counts.rows.iter().filter(|row| row.before.or(row.after).is_some());
    lines.extend(rows.map(|row| (fitted(&wording::label(row)), cells(row), wording::mark(row))));
    let widths: [usize; 6] =
        std::array::from_fn(|column| lines.iter().map(|line| line.1[column].chars().count()).max().unwrap_or(0));
    let pad = |cells: &[String; 6], columns: std::ops::Range<usize>| -> String {
        // A deviation stays close to its mean.
        let gap = |column: usize| if matches!(column, 1 | 3) { usize::from(widths[column] > 0) } else { 2 };
        columns.map(|column| format!("{:>1$}", cells[column], widths[column] + gap(column))).collect()
    };
    let mark_width = lines.iter().filter_map(|line| Some(line.2?.1.len() + 2)).max().unwrap_or(0);
    let room = WIDTH.saturating_sub(pad(&lines[0].1, 0..6).chars().count() + mark_width);
    let name_width = lines.iter().map(|line| line.0.chars().count()).filter(|&width| width <= room).max().unwrap_or(0);
    for (name, cells, mark) in &lines {
        let fits = name.chars().count() <= name_width;
        if !fits {
            out.write_all(wrapped(name, "", "  ").as_bytes())?;
        }
        let change = pad(cells, 4..6) + "  " + mark.map_or("", |(_, word)| word);
        let change = painted(change.trim_end(), mark.filter(|_| colour).map(|(tone, _)| tone));
        let line = format!("{:name_width$}{}{change}", if fits { name } else { "" }, pad(cells, 0..4));
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out)?;
    remarks.iter().try_for_each(|line| out.write_all(wrapped(&fitted(line), "", "  ").as_bytes()))
}

fn findings(out: &mut dyn Write, changes: &FindingChanges, colour: bool) -> io::Result<()> {
    for (position, part) in findings::parts(changes).into_iter().enumerate() {
        let gap = if position == 0 { "" } else { "\n" };
        match (part.title, part.is_empty()) {
            (Some(title), true) => writeln!(out, "{gap}{title}: {}", findings::NONE_IN_EITHER)?,
            (Some(title), false) => writeln!(out, "{gap}{title}\n").and_then(|()| finding_lists(out, &part, colour))?,
            (None, _) => finding_lists(out, &part, colour)?,
        }
    }
    Ok(())
}

fn finding_lists(out: &mut dyn Write, part: &findings::Part, colour: bool) -> io::Result<()> {
    for (position, (title, tone, changes)) in part.lists.iter().enumerate() {
        let count = if changes.is_empty() { "none".to_owned() } else { changes.len().to_string() };
        let title = painted(&format!("{title}: {count}"), (colour && !changes.is_empty()).then_some(*tone));
        writeln!(out, "{}{title}", if position == 0 { "" } else { "\n" })?;
        for (number, change) in (1..).zip(changes).take(MOST_FINDINGS) {
            let place = &change.place;
            let what = change.name.as_ref().map_or(place.clone(), |name| format!("{name} ({place})"));
            let heading = format!("{}: {what}, {}", change.kind, change.shares());
            out.write_all(wrapped(&fitted(&heading), &format!("{number:>2}. "), "    ").as_bytes())?;
            for (label, text) in &change.facts {
                out.write_all(wrapped(&fitted(text), &format!("    {label}: "), "      ").as_bytes())?;
            }
        }
        if let rest @ 1.. = changes.len().saturating_sub(MOST_FINDINGS) {
            writeln!(out, "    and {rest} smaller ones; --format json has them all.")?;
        }
    }
    Ok(())
}

pub fn text(out: &mut dyn Write, report: &Comparison, colour: bool) -> io::Result<()> {
    for (title, side) in [("before  ", &report.before), ("after   ", &report.after)] {
        let line = fitted(&format!("{}  ({})", side.name, wording::details(side)));
        out.write_all(wrapped(&line, title, &" ".repeat(title.len())).as_bytes())?;
    }
    writeln!(out)?;
    match &report.changes {
        Changes::Counts(changes) => counts(out, changes, &wording::remarks(changes), colour)?,
        Changes::Findings(changes) => findings(out, changes, colour)?,
    }
    if let Some(changes) = &report.per_cache {
        writeln!(out, "\nFor each cache:")?;
        counts(out, changes, &wording::remarks_per_cache(report), colour)?;
    }
    for (position, (tone, sentence)) in gate_sentences(report).into_iter().enumerate() {
        let sentence = painted(wrapped(&fitted(&sentence), "", "  ").trim_end(), colour.then_some(tone));
        writeln!(out, "{}{sentence}", if position == 0 { "\n" } else { "" })?;
    }
    Ok(())
}
