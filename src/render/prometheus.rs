//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

use super::text::printable;
use crate::report::serve::{EventTotal, Figures, Gauge, Labels};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name, its help, and its value.
type Counter = (&'static str, &'static str, fn(&EventTotal) -> Option<f64>);

const COUNTERS: [Counter; 4] = [
    ("event_raw_total", "The raw count: what was counted while the event had a hardware counter.", EventTotal::raw),
    (
        "event_scaled_total",
        "The count, plus an estimate for any time in which the event had no hardware counter.",
        EventTotal::scaled,
    ),
    (
        "event_enabled_seconds_total",
        "The time for which the event was enabled, summed over its counters.",
        EventTotal::enabled_seconds,
    ),
    (
        "event_running_seconds_total",
        "The time for which the event was really counted, summed over its counters.",
        EventTotal::running_seconds,
    ),
];

/// The end of the name of each figure of resctrl, its help, and the factor that turns it into that unit.
const USAGE: [(&str, &str, f64); 3] = [
    ("occupancy_bytes", "How much of the L3 is in use", 1.0),
    ("memory_bytes_per_second", "The traffic between the L3 and all memory, over the latest window", 1e6),
    ("local_bytes_per_second", "The traffic between the L3 and the memory of its own NUMA node", 1e6),
];

/// Escapes control characters in such a way that two different names never give the same text, since Prometheus would
/// take them for one series. A name's own backslash is escaped only where it would look like the start of an escape, so
/// systemd's `\x2d` stays as it is.
fn label_value(name: &str) -> String {
    let mut pieces = name.split('\\');
    let mut text = printable(pieces.next().unwrap_or_default()).into_owned();
    for piece in pieces {
        let is_ambiguous = piece.starts_with(['t', 'n', 'r']) || piece.starts_with("u{");
        text.extend([if is_ambiguous { r"\u{5c}" } else { r"\" }, &printable(piece)]);
    }
    text
}

/// Formats labels as `{name="value",...}`, or as nothing if there are none.
fn label_set(labels: &Labels) -> String {
    let mut text = String::with_capacity(128);
    for (name, value) in labels {
        text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
        // Line breaks need no escaping here, because `label_value` has replaced them.
        for character in label_value(value).chars() {
            text.extend(matches!(character, '"' | '\\').then_some('\\'));
            text.push(character);
        }
        text.push('"');
    }
    text + if labels.is_empty() { "" } else { "}" }
}

/// Writes one metric family with its help and type. It writes nothing if there are no samples.
fn family(out: &mut String, name: &str, help: &str, samples: impl Iterator<Item = (impl AsRef<str>, f64)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    for (position, (labels, value)) in samples.filter(|(_, value)| value.is_finite()).enumerate() {
        if position == 0 {
            out.extend(["# HELP percache_", name, " ", help, "\n# TYPE percache_", name, " ", kind, "\n"]);
        }
        out.extend(["percache_", name, labels.as_ref()]);
        let _ = writeln!(out, " {value}");
    }
}

pub fn text(parts: &[&Figures]) -> String {
    let (mut text, parts) = (String::new(), parts.iter());
    let out = &mut text;
    let events: Vec<_> =
        parts.clone().flat_map(|part| &part.events).map(|event| (label_set(&event.labels), event)).collect();
    for (name, help, value) in COUNTERS {
        family(out, name, help, events.iter().filter_map(|(labels, event)| Some((labels, value(event)?))));
    }
    let levels = parts.clone().flat_map(|part| &part.levels).map(|level| (label_set(&level.labels), level.value));
    family(out, "event_level", "The current value of an event that is a level, not a running total.", levels);
    let missing = parts.clone().flat_map(|part| &part.missing_events).map(|labels| (label_set(labels), 1.0));
    family(out, "event_missing", "1 for an event that is not being counted, with the reason.", missing);

    let metrics: Vec<_> =
        parts.clone().flat_map(|part| &part.metrics).map(|metric| (label_set(&metric.labels), metric)).collect();
    let values = metrics.iter().map(|(labels, metric)| (labels, metric.value));
    family(out, "metric", "A metric of -M, over the latest window.", values);
    let coverages = metrics.iter().map(|(labels, metric)| (labels, metric.coverage));
    family(
        out,
        "metric_coverage_ratio",
        "The share of the time for which the metric's events were counted. Below 1, \
         it is an estimate.",
        coverages,
    );
    let windows = parts.clone().flat_map(|part| &part.window).map(|window| (label_set(&window.labels), window.value));
    family(out, "metric_window_seconds", "The length of the latest window.", windows);
    let missing = parts.clone().flat_map(|part| &part.missing_metrics).map(|labels| (label_set(labels), 1.0));
    family(out, "metric_missing", "1 for a metric that has no value somewhere, with the reason.", missing);

    for (position, (name, help, factor)) in USAGE.into_iter().enumerate() {
        let sample = |gauge: &Gauge| (label_set(&gauge.labels), gauge.value * factor);
        let caches = parts.clone().flat_map(|part| &part.cache_usage[position]).map(sample);
        family(out, &format!("l3_{name}"), &format!("{help}."), caches);
        let groups = parts.clone().flat_map(|part| &part.group_usage[position]).map(sample);
        family(out, &format!("l3_group_{name}"), &format!("{help}, for one group of resctrl."), groups);
    }
    let missing = parts.flat_map(|part| &part.missing_usage).map(|labels| (label_set(labels), 1.0));
    family(out, "l3_missing", "1 for a figure of resctrl that has no value, with the reason.", missing);

    let version = label_set(&vec![("version", env!("CARGO_PKG_VERSION").to_owned())]);
    family(out, "build_info", "The version of percache.", [(version, 1.0)].into_iter());
    text
}

#[cfg(test)]
mod tests {
    use foldhash::HashSet;

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        let labels = vec![("cgroup", "a\"} 1\n\\x2d\x1b\u{202e}é".to_owned()), ("die", "0".to_owned())];
        assert_eq!(label_set(&labels), r#"{cgroup="a\"} 1\\n\\x2d\\u{1b}\\u{202e}é",die="0"}"#);
    }

    #[test]
    fn no_two_names_share_a_label() {
        let pieces = ["", "\\", "t", "\t", "n", "\n", "r", "\r", "u{1b}", "\x1b", "u{5c}"];
        let longer = |names: HashSet<String>, _| {
            names.iter().flat_map(|name| pieces.map(|piece| format!("{name}{piece}"))).collect()
        };
        let names = (0..4).fold(HashSet::from_iter([String::new()]), longer);
        assert_eq!(names.iter().map(|name| label_value(name)).collect::<HashSet<_>>().len(), names.len());
    }
}
