//! Properties of the built-in tables as a whole.

use super::row::lines_named;
use super::store::{BUILT_IN, EVENTS_SUFFIX, METRICS_SUFFIX};
use super::*;
use crate::event::syntax::{Head, parse_events, parse_terms};
use crate::event::{Tool, generic};
use crate::metric::Expression;
use crate::sorting::SortedSet;

fn files(suffix: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    BUILT_IN.iter().filter_map(move |(name, text)| Some((name.strip_suffix(suffix)?, *text)))
}

fn file(model: &str, suffix: &'static str) -> &'static str {
    files(suffix).find(|(name, _)| *name == model).map_or("", |(_, text)| text)
}

#[test]
fn every_event_can_be_found_and_its_terms_parse() {
    for (model, text) in files(EVENTS_SUFFIX) {
        for row in text.lines().map(EventRow::parse) {
            assert!(lines_named(text, row.name).next().is_some(), "{model}: {} is out of order", row.name);
            assert!(parse_terms(row.terms).is_ok() && row.description.is_empty(), "{model}: {row:?}");
        }
    }
}

/// The event or metric that a name in a formula depends on, unless it is spelt out in terms.
fn dependency(name: &str) -> Option<String> {
    let event = parse_events(&name.replace('@', "/").replace('?', "0")).unwrap().remove(0).events.remove(0);
    let Head::Name(head) = event.head else { return Some(name.to_owned()) };
    match event.terms.as_deref() {
        // POWER's nest events are named by firmware.
        Some(_) if head == "hv_24x7" || head.starts_with("nest_") => None,
        // A PMU's name has no dot, and no capitals.
        Some([first, ..]) if !head.contains(|c: char| c == '.' || c.is_uppercase()) => {
            first.value.is_none().then(|| first.name.clone())
        }
        _ => Some(head),
    }
    .map(|name| name.to_lowercase())
}

fn needs_no_table(event: &str) -> bool {
    generic::core_event(event).is_some()
        || generic::find(&generic::SOFTWARE, event).is_some()
        || Tool::named(event).is_some()
}

fn sysfs_events() -> SortedSet<&'static str> {
    let lines = include_str!("../../tables/sysfs-events.txt").lines();
    lines.filter(|line| !line.starts_with('#') && !line.is_empty()).collect()
}

#[test]
fn every_metric_parses_and_names_only_what_exists() {
    let sysfs = sysfs_events();
    let mut unknown = SortedSet::new();
    for (model, text) in files(METRICS_SUFFIX) {
        let rows = text.lines().map(MetricRow::parse);
        for formula in rows.flat_map(|row| [row.formula, row.threshold]).filter(|formula| !formula.is_empty()) {
            let expression = Expression::parse(formula).unwrap_or_else(|error| panic!("{model}: {error}"));
            let in_table = |name: &str| {
                [EVENTS_SUFFIX, METRICS_SUFFIX]
                    .iter()
                    .any(|suffix| lines_named(file(model, suffix), name).next().is_some())
            };
            let names = expression.names().filter_map(dependency);
            unknown.extend(
                names
                    .filter(|name| !in_table(name) && !needs_no_table(name) && !sysfs.contains(&**name))
                    .map(|name| format!("{model}\t{name}")),
            );
        }
    }
    assert_eq!(unknown, SortedSet::new());
}

#[test]
fn the_portable_metrics_use_only_events_that_some_table_has_and_the_project_describes() {
    for cpu in ["AuthenticAMD-25-1-1", "GenuineIntel-6-8F-8", "0x413fd0c1", "0x004e1201"] {
        let lines = portable::lines(CpuId::parse(cpu).as_ref());
        let rows: Vec<MetricRow> = lines.iter().map(|line| MetricRow::parse(line)).collect();
        for row in rows.iter().filter(|_| !BUILT_IN.is_empty()) {
            for name in Expression::parse(row.formula).unwrap().names() {
                let event = name.trim_end_matches('@').rsplit('@').next().unwrap();
                let is_spelt_out = event.contains('=') || name.starts_with("msr@") || event.starts_with("Memory_");
                if !is_spelt_out && !needs_no_table(event) && rows.iter().all(|other| other.name != name) {
                    assert!(
                        (!models_with_event(event).is_empty() || sysfs_events().contains(event))
                            && own_description(event).is_some(),
                        "{}: {event}",
                        row.name
                    );
                }
            }
        }
    }
}

#[test]
fn every_amd_l3_event_has_a_description() {
    let rows = files(EVENTS_SUFFIX).flat_map(|(_, text)| text.lines().map(EventRow::parse));
    let undescribed: Vec<_> = rows.filter(|row| row.pmu == "amd_l3" && own_description(row.name).is_none()).collect();
    assert_eq!(undescribed, []);
}
