//! `list` as text, as bare names, as perf's JSON and as percache's.

use std::io::{self, Write};

use serde::Serialize;

use super::json_document;
use super::text::{printable, wrapped};
use crate::event::catalog::{Category, Listed};
use crate::report::list::{ListedEvent, Obstacle};

#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub descriptions: bool,
    pub long_descriptions: bool,
    pub encodings: bool,
}

fn is_from_sysfs(event: &Listed) -> bool {
    event.category == Category::Pmu && event.topic.is_empty()
}

/// The name with its PMU, and with the terms that the user has to supply.
fn qualified_name(event: &Listed) -> String {
    let wanted = event.terms.split(',').filter(|term| term.ends_with("=?"));
    format!("{}/{}/", event.unit, [&*event.name].into_iter().chain(wanted).collect::<Vec<_>>().join(","))
}

fn encoding(event: &Listed) -> Option<String> {
    (!event.terms.is_empty()).then(|| format!("{}/{}/", event.unit, event.terms))
}

fn event_type(event: &Listed) -> &'static str {
    if event.category == Category::Tracepoint { "Tracepoint event" } else { "Kernel PMU event" }
}

pub fn text(out: &mut dyn Write, events: &[ListedEvent], detail: Detail) -> io::Result<()> {
    const BRACKETED: &str = "       ";
    let mut obstacles: Vec<&Obstacle> = Vec::new();
    let mut topic = "";
    for ListedEvent { event, obstacle } in events {
        if event.topic != topic {
            topic = event.topic;
            writeln!(out, "\n{}:", printable(topic))?;
        }
        let (name, tag) = match event.category {
            _ if is_from_sysfs(event) && event.pmu.as_ref().is_some_and(|pmu| pmu.is_core()) => {
                (format!("{} OR {}", event.name, qualified_name(event)).into(), event_type(event))
            }
            _ if is_from_sysfs(event) => (qualified_name(event).into(), event_type(event)),
            Category::Tracepoint => (printable(&event.name), event_type(event)),
            _ => (printable(&event.name), &*event.unit),
        };
        match obstacle {
            Some(obstacle) => writeln!(out, "  {name:50} [{tag}; unavailable: {}]", obstacle.brief)?,
            None => writeln!(out, "  {name:50} [{tag}]")?,
        }
        obstacles.extend(obstacle.as_ref().filter(|obstacle| !obstacles.contains(obstacle)));
        let description = if detail.long_descriptions && !event.long_description.is_empty() {
            event.long_description
        } else {
            &event.description
        };
        if detail.descriptions && !description.is_empty() {
            write!(out, "{}", wrapped(&format!("[{description}]"), BRACKETED, "        "))?;
        }
        if let Some(encoding) = detail.encodings.then(|| encoding(event)).flatten() {
            writeln!(out, "{BRACKETED}{}", printable(&encoding))?;
        }
    }
    if !obstacles.is_empty() {
        writeln!(out, "\nWhy some events are unavailable here")?;
    }
    obstacles.iter().try_for_each(|obstacle| {
        write!(out, "{}", wrapped(&obstacle.reason, &format!("  ({}) ", obstacle.brief), "      "))
    })
}

/// Only what `-e` would accept here, since scripts feed these names back.
pub fn names(out: &mut dyn Write, events: &[ListedEvent]) -> io::Result<()> {
    for ListedEvent { event, .. } in events.iter().filter(|listed| listed.event.pmu.is_some()) {
        write!(out, "{} ", if is_from_sysfs(event) { qualified_name(event).into() } else { printable(&event.name) })?;
    }
    writeln!(out)
}

fn filled(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn perf_json(out: &mut dyn Write, events: &[ListedEvent]) -> io::Result<()> {
    let mut objects = 0;
    write!(out, "[")?;
    for ListedEvent { event, obstacle } in events {
        let (alias, encoding) = (is_from_sysfs(event).then(|| qualified_name(event)), encoding(event));
        let fields = [
            ("Unit", Some(&*event.unit)),
            ("Topic", filled(event.topic)),
            ("EventName", Some(&*event.name)),
            ("EventAlias", alias.as_deref()),
            ("ScaleUnit", filled(&event.scale_unit)),
            ("EventType", Some(event_type(event))),
            ("Deprecated", event.deprecated.then_some("1")),
            ("BriefDescription", filled(&event.description)),
            ("PublicDescription", filled(event.long_description)),
            ("Encoding", encoding.as_deref()),
            ("Unavailable", obstacle.as_ref().map(|obstacle| &*obstacle.reason)),
        ];
        perf_json_object(out, &fields, &mut objects)?;
    }
    writeln!(out, "\n]")
}

fn perf_json_object(out: &mut dyn Write, fields: &[(&str, Option<&str>)], written: &mut usize) -> io::Result<()> {
    let mut separator = if *written == 0 { "\n{\n" } else { ",\n{\n" };
    *written += 1;
    for (key, value) in fields.iter().filter_map(|(key, value)| Some((key, (*value)?))) {
        write!(out, "{separator}\t\"{key}\": ")?;
        serde_json::to_writer(&mut *out, value)?;
        separator = ",\n";
    }
    write!(out, "\n}}")
}

#[derive(Serialize)]
struct EventJson<'a> {
    name: &'a str,
    pmu: &'a str,
    topic: Option<&'a str>,
    encoding: Option<String>,
    scale_unit: Option<&'a str>,
    description: Option<&'a str>,
    deprecated: bool,
    available: bool,
    reason: Option<&'a str>,
}

pub fn json(out: &mut dyn Write, events: &[ListedEvent]) -> io::Result<()> {
    #[derive(Serialize)]
    struct Body<'a> {
        events: Vec<EventJson<'a>>,
    }
    let events = events.iter().map(|ListedEvent { event, obstacle }| EventJson {
        name: &event.name,
        pmu: &event.unit,
        topic: filled(event.topic),
        encoding: encoding(event),
        scale_unit: filled(&event.scale_unit),
        description: filled(&event.description),
        deprecated: event.deprecated,
        available: obstacle.is_none(),
        reason: obstacle.as_ref().map(|obstacle| &*obstacle.reason),
    });
    json_document(out, &Body { events: events.collect() })
}
