//! `--format sarif`: SARIF 2.1.0, within what GitHub's code scanning takes.
//!
//! GitHub refuses a whole file if one result lacks a physical location, so every result has one, if only the program's
//! name. A run that could not be judged is marked as unsuccessful, which keeps GitHub from closing earlier alerts as
//! fixed. It also has a result of its own, for readers that only count those.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Alert, Alerts, Level, Place, Rule, Sight, SourceFile, Standing, in_uri, one_line};
use crate::render::gate;
use crate::sorting::{SortedMap, SortedSet};

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";
/// The key has a version, as the standard asks. Raise it if the same finding would get another value.
const FINGERPRINT: &str = "percacheFinding/v1";
/// GitHub shows no more than these.
const MOST_RESULTS: usize = 5000;
const MOST_RELATED: usize = 100;

const NOT_JUDGED: Rule = Rule {
    id: "not-judged",
    title: "The run was not judged",
    description: "The samples do not show enough of the run, so it may have problems that were not found.",
    help: "Do what the message says, and record again.",
};

fn level(level: Level) -> &'static str {
    match level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Note => "note",
    }
}

/// In a message, `{0}` is a placeholder and `[text](target)` is a link.
fn message(text: &str) -> Value {
    json!({"text": text.replace('{', "{{").replace('}', "}}").replace("](", "\\]\\(")})
}

fn rule(rule: &Rule) -> Value {
    json!({
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.description},
        "help": {"text": rule.help},
        "properties": {"tags": ["performance"]},
    })
}

fn location(Place { file, line, label }: &Place) -> Value {
    let artifact = match file {
        SourceFile::InRepository(path) => json!({"uri": in_uri(path), "uriBaseId": "%SRCROOT%"}),
        SourceFile::Elsewhere(path) if path.starts_with('/') => json!({"uri": format!("file://{}", in_uri(path))}),
        SourceFile::Elsewhere(path) => json!({"uri": in_uri(path)}),
    };
    json!({
        "physicalLocation": {"artifactLocation": artifact, "region": {"startLine": line.max(&1)}},
        "message": message(&one_line(label)),
    })
}

/// A location for a result that has no line of source.
fn nowhere(program: Option<&str>) -> Value {
    let name = program.filter(|name| !name.is_empty()).unwrap_or("program").replace('/', "_");
    location(&Place { file: SourceFile::Elsewhere(name), line: 1, label: "No line of source is known".to_owned() })
}

fn related_locations(alert: &Alert) -> Vec<Value> {
    // An access stays in the list where it is the main place too, so that the list has all of them.
    let is_main = |place: &Place| alert.main_place().is_some_and(|main| std::ptr::eq(main, place));
    let accesses = alert.accesses.iter().filter_map(|access| access.place.as_ref());
    let mut seen = SortedSet::new();
    let places = accesses.chain(alert.declarations.iter().filter(|place| !is_main(place)));
    let places = places.filter(|&place| seen.insert((&place.file, place.line, &place.label))).take(MOST_RELATED);
    let numbered = |(id, place): (usize, &Place)| {
        let mut location = location(place);
        location["id"] = id.into();
        location
    };
    (1..).zip(places).map(numbered).collect()
}

fn result(severity: Level, alert: &Alert, fingerprint: String) -> Value {
    // The standard wants this list on every result or on none.
    let accepted = json!({"kind": "external", "justification": "The baseline accepts it."});
    let suppressions = Vec::from_iter((alert.standing == Standing::Accepted).then_some(accepted));
    json!({
        "ruleId": alert.rule.id,
        "level": level(severity),
        "message": message(&alert.message().join("\n")),
        "locations": [alert.main_place().map_or_else(|| nowhere(alert.program.as_deref()), location)],
        "relatedLocations": related_locations(alert),
        "partialFingerprints": {FINGERPRINT: fingerprint},
        "suppressions": suppressions,
    })
}

fn results(report: &Alerts) -> Vec<Value> {
    let doubt = report.doubt().map(|(severity, text)| {
        json!({
            "ruleId": NOT_JUDGED.id,
            "level": level(severity),
            "message": message(&text),
            "locations": [nowhere(None)],
            "partialFingerprints": {FINGERPRINT: NOT_JUDGED.id},
            "suppressions": [],
        })
    });
    // Findings without names, or with the same names in two files, are told apart by a count.
    let mut counts = SortedMap::<u32, usize>::new();
    let found = report.marks().into_iter().map(|(severity, alert)| {
        let hash = crc32fast::hash(format!("{}\n{}", alert.rule.id, alert.identity.join("\n")).as_bytes());
        let count = counts.entry(hash).and_modify(|count| *count += 1).or_insert(1);
        result(severity, alert, format!("{hash:08x}:{count}"))
    });
    doubt.into_iter().chain(found).take(MOST_RESULTS).collect()
}

fn invocation(report: &Alerts) -> Value {
    let unmatched = report.gate.and_then(gate::unmatched).map(|unmatched| (Level::Warning, unmatched.sentence()));
    let notes = report.measured.iter().chain(report.notes).map(|note| (Level::Note, note.clone()));
    let notification =
        |(severity, text): (Level, String)| json!({"level": level(severity), "message": message(&one_line(&text))});
    json!({
        "executionSuccessful": !matches!(report.sight, Sight::CannotJudge(_)),
        "toolExecutionNotifications": Vec::from_iter(report.doubt().into_iter().chain(unmatched).chain(notes).map(notification)),
    })
}

pub fn write(out: &mut dyn Write, report: &Alerts) -> io::Result<()> {
    let rules: Vec<Value> = report.rules.iter().chain([&NOT_JUDGED]).map(rule).collect();
    let run = json!({
        "tool": {"driver": {"name": "percache", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        // GitHub takes this as the category, so that the alerts of one command do not close those of the other.
        "automationDetails": {"id": format!("percache-{}/", report.command)},
        "invocations": [invocation(report)],
        "results": results(report),
    });
    serde_json::to_writer(&mut *out, &json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}))?;
    writeln!(out)
}
