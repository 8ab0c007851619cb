//! `list` as text, as bare names, as perf's JSON and as percache's.

use std::io::{self, Write};

use serde::Serialize;

use super::json_document;
use super::text::{padding, printable, wrapped};
use crate::event::catalog::{Category, Listed};
use crate::event_tables::MetricRow;
use crate::report::list::{ListedEvent, Listing, Obstacle};

#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub descriptions: bool,
    pub long_descriptions: bool,
    pub encodings: bool,
    /// Use perf's layout, in which a table's event stands alone on its line and its PMU follows its description.
    pub as_perf: bool,
}

fn is_from_sysfs(event: &Listed) -> bool {
    event.category == Category::Pmu && event.topic.is_empty()
}

fn is_of_core(event: &Listed) -> bool {
    event.pmu.as_ref().is_some_and(|pmu| pmu.is_core())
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

fn bracketed(out: &mut dyn Write, text: &str) -> io::Result<()> {
    if text.is_empty() { Ok(()) } else { write!(out, "{}", wrapped(&format!("[{text}]"), "       ", "        ")) }
}

impl Detail {
    fn description<'a>(self, brief: &'a str, long: &'a str) -> &'a str {
        match self.descriptions {
            true if self.long_descriptions && !long.is_empty() => long,
            true => brief,
            false => "",
        }
    }
}

fn metrics_text(out: &mut dyn Write, listing: &Listing, detail: Detail) -> io::Result<()> {
    if !listing.metrics.is_empty() {
        writeln!(out, "\nMetric Groups:{}", if listing.groups_only { "\n" } else { "" })?;
    }
    if listing.groups_only {
        return listing.group_names().try_for_each(|group| writeln!(out, "{}", printable(group)));
    }
    for (group, metrics) in &listing.metrics {
        writeln!(out, "\n{}:", printable(filled(group).unwrap_or("No_group")))?;
        for metric in metrics {
            match filled(metric.pmu).filter(|_| !detail.as_perf) {
                Some(pmu) => writeln!(out, "  {:50} [{pmu}]", printable(metric.name))?,
                None => writeln!(out, "  {}", printable(metric.name))?,
            }
            bracketed(out, detail.description(metric.description, metric.long_description))?;
            [metric.formula, metric.threshold]
                .iter()
                .filter(|_| detail.encodings)
                .try_for_each(|formula| bracketed(out, formula))?;
        }
    }
    Ok(())
}

pub fn text(out: &mut dyn Write, listing: &Listing, detail: Detail) -> io::Result<()> {
    let mut obstacles: Vec<&Obstacle> = Vec::new();
    let mut topic = "";
    for ListedEvent { event, obstacle } in &listing.events {
        if event.topic != topic {
            topic = event.topic;
            writeln!(out, "\n{}:", printable(topic))?;
        }
        let (name, tag) = match event.category {
            _ if is_from_sysfs(event) && is_of_core(event) => {
                (format!("{} OR {}", event.name, qualified_name(event)).into(), event_type(event))
            }
            _ if is_from_sysfs(event) => (qualified_name(event).into(), event_type(event)),
            Category::Tracepoint => (printable(&event.name), event_type(event)),
            _ => (printable(&event.name), &*event.unit),
        };
        let stands_alone = detail.as_perf && !event.topic.is_empty();
        let gap = padding(&name, 50);
        match obstacle {
            _ if stands_alone => writeln!(out, "  {name}")?,
            Some(obstacle) => writeln!(out, "  {name}{gap} [{tag}; unavailable: {}]", obstacle.brief)?,
            None => writeln!(out, "  {name}{gap} [{tag}]")?,
        }
        obstacles.extend(obstacle.as_ref().filter(|obstacle| !obstacles.contains(obstacle)));
        let description = detail.description(&event.description, event.long_description);
        match description.trim_end_matches('.') {
            "" if stands_alone && detail.descriptions => bracketed(out, &format!("Unit: {}", event.unit))?,
            text if stands_alone && detail.descriptions => bracketed(out, &format!("{text}. Unit: {}", event.unit))?,
            _ => bracketed(out, description)?,
        }
        if let Some(encoding) = detail.encodings.then(|| encoding(event)).flatten() {
            writeln!(out, "       {}", printable(&encoding))?;
        }
    }
    metrics_text(out, listing, detail)?;
    if !obstacles.is_empty() {
        writeln!(out, "\nWhy some events are unavailable here")?;
    }
    obstacles.iter().try_for_each(|obstacle| {
        write!(out, "{}", wrapped(&obstacle.reason, &format!("  ({}) ", obstacle.brief), "      "))
    })
}

/// Writes the bare names. Scripts pass them back to `-e`, so events whose PMU is absent are left out.
pub fn names(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    for ListedEvent { event, .. } in listing.events.iter().filter(|listed| listed.event.pmu.is_some()) {
        write!(out, "{} ", if is_from_sysfs(event) { qualified_name(event).into() } else { printable(&event.name) })?;
    }
    let mut metrics: Vec<&str> = listing.distinct_metrics().iter().map(|metric| metric.name).collect();
    metrics.dedup();
    metrics
        .into_iter()
        .chain(listing.group_names().filter(|_| listing.groups_only))
        .try_for_each(|name| write!(out, "{} ", printable(name)))?;
    writeln!(out)
}

fn filled(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn perf_json(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    let mut objects = 0;
    write!(out, "[")?;
    for ListedEvent { event, obstacle } in &listing.events {
        let (qualified, encoding) = (is_from_sysfs(event).then(|| qualified_name(event)), encoding(event));
        let (name, alias) = match qualified.as_deref() {
            Some(qualified) if !is_of_core(event) => (qualified, None),
            alias => (&*event.name, alias),
        };
        let fields = [
            ("Unit", Some(&*event.unit)),
            ("Topic", filled(event.topic)),
            ("EventName", Some(name)),
            ("EventAlias", alias),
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
    for (group, metrics) in &listing.metrics {
        if listing.groups_only {
            filled(group)
                .map_or(Ok(()), |group| perf_json_object(out, &[("MetricGroup", Some(group))], &mut objects))?;
            continue;
        }
        for metric in metrics {
            let fields = [
                ("MetricGroup", *group),
                ("MetricName", metric.name),
                ("MetricExpr", metric.formula),
                ("MetricThreshold", metric.threshold),
                ("ScaleUnit", metric.scale_unit),
                ("BriefDescription", metric.description),
                ("PublicDescription", metric.long_description),
                ("Unit", metric.pmu),
            ];
            perf_json_object(out, &fields.map(|(key, value)| (key, filled(value))), &mut objects)?;
        }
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

fn metric_json(metric: &MetricRow) -> serde_json::Value {
    serde_json::json!({
        "name": metric.name,
        "groups": metric.groups().collect::<Vec<_>>(),
        "pmu": filled(metric.pmu),
        "formula": metric.formula,
        "threshold": filled(metric.threshold),
        "scale_unit": filled(metric.scale_unit),
        "description": filled(metric.description),
    })
}

pub fn json(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    #[derive(Serialize)]
    struct Body<'a> {
        events: Vec<EventJson<'a>>,
        metrics: Vec<serde_json::Value>,
        metric_groups: Vec<&'a str>,
    }
    let events = listing.events.iter().map(|ListedEvent { event, obstacle }| EventJson {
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
    json_document(
        out,
        &Body {
            events: events.collect(),
            metrics: listing.distinct_metrics().iter().map(metric_json).collect(),
            metric_groups: listing.group_names().collect(),
        },
    )
}
