//! `--format markdown`: a summary for a CI job or a comment, in GitHub's flavour of Markdown.
//!
//! Escaping with backslashes is not enough there, since GitHub turns `@name`, `#12`, `:smile:` and web addresses into
//! mentions, links and pictures even so. It leaves code spans alone. So every name is in a code span, and so is any word
//! of a sentence that is not plainly harmless.

use std::io::{self, Write};

use super::{Alert, Alerts, Place, SourceFile, Standing, in_uri, one_line};
use crate::render::gate::{self, Entries};
use crate::render::said::Said;
use crate::report::findings::GateOutcome;

/// GitHub drops a step's whole summary if it is over 1 MiB. This leaves room for `c2c` and `mem` in one step.
const MAX_BYTES: usize = 500 << 10;
const MOST_ROWS: usize = 50;
const MOST_DETAILED: usize = 20;
const MOST_ACCESSES: usize = 12;

fn longest_backquotes(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

fn code(text: &str) -> String {
    let text = one_line(text);
    match longest_backquotes(&text) {
        0 if text.trim().is_empty() => text,
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

fn word(word: &str) -> String {
    let core = word.trim_start_matches('(').trim_end_matches([',', '.', ';', ':', ')']);
    let is_plain = core.chars().all(|character| character.is_alphanumeric() || ",.%()'\"/-+=?".contains(character));
    match is_plain && !core.to_ascii_lowercase().contains("www.") {
        true => word.to_owned(),
        false => word.replacen(core, &code(core), 1),
    }
}

/// A sentence, in which backquotes mark code. A name with backquotes of its own can only move the borders of the spans.
fn prose(text: &str) -> String {
    let span = |(index, span): (usize, &str)| match index % 2 {
        0 => span.split(' ').map(word).collect::<Vec<_>>().join(" "),
        _ => code(span),
    };
    // Two spans that touch would be read as one with backquotes in it.
    let text = one_line(text).split('`').enumerate().map(span).collect::<String>().replace("``", "");
    let text = text.trim_start();
    if text.starts_with(['-', '+', '=']) { format!("\\{text}") } else { text.to_owned() }
}

fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let row = |cells: Vec<String>| {
        format!("| {} |\n", Vec::from_iter(cells.iter().map(|cell| cell.replace('|', "\\|"))).join(" | "))
    };
    let head = format!("| {} |\n|{}\n", head.join(" | "), "---|".repeat(head.len()));
    [head].into_iter().chain(rows.map(row)).collect()
}

fn entries(Entries { introduction, entries }: Entries) -> String {
    let lines: Vec<_> = entries.iter().map(|entry| crate::render::text::printable(entry)).collect();
    let lines = lines.join("\n");
    let fence = "`".repeat(longest_backquotes(&lines).max(2) + 1);
    format!("{}\n\n{fence}text\n{lines}\n{fence}\n", prose(&introduction))
}

struct Page<'a> {
    report: &'a Alerts<'a>,
    /// The web address under which the repository's files are shown.
    browse: Option<&'a str>,
}

impl Page<'_> {
    fn place(&self, place: Option<&Place>) -> String {
        let Some(Place { file, line, .. }) = place else { return String::new() };
        let text = code(&format!("{}:{line}", file.path()));
        match (file, self.browse) {
            (SourceFile::InRepository(path), Some(base)) => format!("[{text}]({base}/{}#L{line})", in_uri(path)),
            _ => text,
        }
    }

    fn headline(&self) -> String {
        let report = self.report;
        let count = |standing| report.alerts.iter().filter(|alert| alert.standing == standing).count();
        let news = match (report.gate.map(|gate| gate.outcome), count(Standing::Open)) {
            (Some(GateOutcome::Failed), _) => "the gate fails".to_owned(),
            _ if report.doubt().is_some() => "the run was not judged".to_owned(),
            (Some(_), _) => "the gate passes".to_owned(),
            (None, 0) if count(Standing::Minor) > 0 => "only minor findings".to_owned(),
            (None, 0) => "nothing to fix".to_owned(),
            (None, open) => crate::render::text::counted(open, "finding") + " to look at",
        };
        format!("## percache {}: {news}\n", report.command)
    }

    fn overview(&self, alerts: &[&Alert]) -> String {
        let row = |alert: &&Alert| {
            let standing = alert.standing.in_words();
            let standing =
                if alert.standing == Standing::Failed { format!("**{standing}**") } else { standing.to_owned() };
            let (subject, size, place) = (prose(&alert.subject), prose(&alert.size), self.place(alert.main_place()));
            vec![alert.number.to_string(), alert.rule.title.to_owned(), subject, size, place, standing]
        };
        let rows =
            table(&["No.", "Finding", "Data", "Size", "Where", "Status"], alerts.iter().take(MOST_ROWS).map(row));
        match alerts.len().saturating_sub(MOST_ROWS) {
            0 => rows,
            rest => format!("{rows}\nThere are {rest} more. `--format json` has them all.\n"),
        }
    }

    fn details(&self, alert: &Alert, said: &mut Said) -> String {
        let mut blocks = vec![format!("### {}. {} in {}\n", alert.number, alert.rule.title, prose(&alert.subject))];
        if let Some((advice, others)) = alert.explanation.split_last() {
            let advice = said.advice(alert.number, advice, None).text;
            blocks.extend(others.iter().chain([&advice]).map(|paragraph| prose(paragraph) + "\n"));
        }
        let rows = alert.accesses.iter().take(MOST_ACCESSES).map(|access| {
            let [data, function] =
                [&access.data, &access.function].map(|name| name.as_deref().map(code).unwrap_or_default());
            vec![data, access.kind.to_owned(), function, self.place(access.place.as_ref())]
        });
        blocks.extend((!alert.accesses.is_empty()).then(|| table(&["Field", "Access", "Function", "Source"], rows)));
        blocks.join("\n")
    }

    /// The most important come first, since the last are dropped if there is no room.
    fn blocks(&self) -> Vec<String> {
        let (report, alerts) = (self.report, self.report.worst_first());
        let mut blocks = vec![self.headline()];
        match report.doubt() {
            Some((_, why)) => blocks.push(format!("> [!WARNING]\n> {}\n", prose(&why))),
            None if alerts.is_empty() => blocks.push(format!("{}\n", report.all_clear)),
            None => {}
        }
        blocks.extend(report.gate.filter(|_| !alerts.is_empty()).map(|gate| prose(&gate::outcome(gate)) + "\n"));
        blocks.extend(report.measured.iter().map(|sentence| prose(sentence) + "\n"));
        blocks.extend((!alerts.is_empty()).then(|| self.overview(&alerts)));
        blocks
            .extend([gate::to_accept, gate::unmatched].into_iter().filter_map(|list| list(report.gate?)).map(entries));
        let worth_details = alerts.iter().filter(|alert| alert.standing <= Standing::Open).take(MOST_DETAILED);
        let mut said = Said::default();
        blocks.extend(worth_details.map(|alert| self.details(alert, &mut said)));
        blocks.push("### The run\n".to_owned());
        let item = |text: &String| format!("- {}\n", prose(&said.without_repeats(text)));
        blocks.push(report.about_run.iter().chain(report.notes).map(item).collect());
        blocks
    }
}

/// `browse` is the web address under which the repository's files are shown, if there is one.
pub fn write(out: &mut dyn Write, report: &Alerts, browse: Option<&str>) -> io::Result<()> {
    let (mut room, mut is_cut) = (MAX_BYTES, false);
    for block in (Page { report, browse }).blocks() {
        match room.checked_sub(block.len() + 1) {
            Some(left) => room = writeln!(out, "{block}").map(|()| left)?,
            None => is_cut = true,
        }
    }
    match is_cut {
        true => writeln!(out, "Some of this report is too long to show here. `--format json` has all of it.\n"),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_would_act_in_markdown_is_in_a_code_span() {
        let cases = [
            ("Pad `a<b>` (see x).", "Pad `a<b>` (see x)."),
            (
                "In <img> by @me, at www.x.org or http://x #1 :+1:",
                "In `<img>` by `@me`, at `www.x.org` or `http://x` `#1` `:+1`:",
            ),
            ("Pad `a`[b](c)`d`.", "Pad `a[b](c`)`d`."),
            ("- a\n# b", "\\- `a\\n#` b"),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(prose(text), expected));
        assert_eq!(code("`a``"), "``` `a`` ```");
    }
}
