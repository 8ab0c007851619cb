//! `--format github`: the workflow commands with which a step of GitHub Actions annotates lines of source.
//!
//! The runner obeys any line of a step's output that starts with `::`. Every line here is one whole command, with its
//! line breaks escaped, so no name can start another.

use std::io::{self, Write};

use super::{Alert, Alerts, Level, SourceFile, Standing, one_line};
use crate::render::gate;
use crate::report::first_few;

/// GitHub drops a step's further annotations of the same level without a word.
const MOST_OF_A_LEVEL: usize = 10;
const MOST_ACCESSES: usize = 4;

struct Annotation<'a> {
    level: Level,
    /// A path in the repository, and a line.
    place: Option<(&'a str, u32)>,
    title: String,
    text: String,
}

fn escaped(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    escaped(text).replace(':', "%3A").replace(',', "%2C")
}

impl Annotation<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let command = match self.level {
            Level::Error => "error",
            Level::Warning => "warning",
            Level::Note => "notice",
        };
        let place = self.place.map(|(path, line)| format!("file={},line={line},", property(path))).unwrap_or_default();
        writeln!(out, "::{command} {place}title={}::{}", property(&self.title), escaped(&self.text))
    }
}

fn annotation(level: Level, alert: &Alert) -> Annotation<'_> {
    let place = alert.main_place().and_then(|place| match &place.file {
        SourceFile::InRepository(path) if !path.contains(char::is_control) => Some((path.as_str(), place.line)),
        _ => None,
    });
    let accesses = alert.accesses.iter().filter_map(|access| access.place.as_ref());
    let accesses = accesses.map(|place| format!("{} is at {}:{}.", place.label, place.file.path(), place.line));
    let mut lines = alert.message();
    lines.extend(accesses.take(MOST_ACCESSES).map(|text| one_line(&text)));
    Annotation { level, place, title: alert.rule.title.to_owned(), text: lines.join("\n") }
}

pub fn write(out: &mut dyn Write, report: &Alerts) -> io::Result<()> {
    let about_run = |level, title: &str, text| Annotation {
        level,
        place: None,
        title: format!("percache {} {title}", report.command),
        text,
    };
    let mut all = Vec::from_iter(report.doubt().map(|(level, text)| about_run(level, "did not judge the run", text)));
    if let Some(unmatched) = report.gate.and_then(gate::unmatched) {
        all.push(about_run(Level::Note, "has unused baseline entries", one_line(&unmatched.sentence())));
    }
    if let Some(gate::Entries { introduction, entries }) = report.gate.and_then(gate::to_accept) {
        all.push(about_run(
            Level::Note,
            "prints a baseline for what fails",
            format!("{introduction}\n{}", entries.join("\n")),
        ));
    }
    if !report.measured.is_empty() {
        let lines: Vec<String> = report.measured.iter().map(|sentence| one_line(sentence)).collect();
        all.push(about_run(Level::Note, "--measure", lines.join("\n")));
    }
    // What the baseline accepts would otherwise mark the same lines in every pull request.
    let marks = report.marks().into_iter().filter(|(_, alert)| alert.standing != Standing::Accepted);
    all.extend(marks.map(|(level, alert)| annotation(level, alert)));
    for level in [Level::Error, Level::Warning, Level::Note] {
        let own: Vec<&Annotation> = all.iter().filter(|annotation| annotation.level == level).collect();
        let (shown, rest) = own.split_at(if own.len() > MOST_OF_A_LEVEL { MOST_OF_A_LEVEL - 1 } else { own.len() });
        shown.iter().try_for_each(|annotation| annotation.write(out))?;
        if !rest.is_empty() {
            let places: Vec<String> =
                rest.iter().filter_map(|it| it.place).map(|(path, line)| format!("{path}:{line}")).collect();
            let at =
                if places.is_empty() { String::new() } else { format!(", at {}", first_few(&places, MOST_OF_A_LEVEL)) };
            let text =
                format!("There are {} more findings of this level{at}. --format markdown lists them.", rest.len());
            about_run(level, "found more than GitHub shows", one_line(&text)).write(out)?;
        }
    }
    Ok(())
}
