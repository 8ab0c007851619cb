//! Properties of the built-in tables as a whole.

use std::collections::BTreeSet;

use super::row::lines_named;
use super::store::{BUILT_IN, EVENTS_SUFFIX, METRICS_SUFFIX};
use super::*;
use crate::event::syntax::{Head, parse_events, parse_terms};
use crate::event::{Tool, generic};
use crate::metric::Expression;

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

/// Whether a name in a formula is a metric or an event of the model, or one that needs no table.
fn is_known(model: &str, name: &str, sysfs: &BTreeSet<&str>) -> bool {
    let in_table = |name: &str, suffix| lines_named(file(model, suffix), name).next().is_some();
    let is_event = |name: &str| {
        let is_generic = generic::core_event(name).is_some()
            || generic::find(&generic::SOFTWARE, name).is_some()
            || Tool::named(name).is_some();
        is_generic || in_table(name, EVENTS_SUFFIX) || sysfs.contains(name.to_lowercase().as_str())
    };
    let Ok(groups) = parse_events(&name.replace('@', "/").replace('?', "0")) else { return false };
    let event = &groups[0].events[0];
    match (&event.head, &event.terms) {
        (Head::Name(bare), None) => in_table(bare, METRICS_SUFFIX) || is_event(bare),
        // POWER's nest events are named by firmware, in sysfs.
        (Head::Name(pmu), Some(_)) if pmu == "hv_24x7" || pmu.starts_with("nest_") => true,
        (Head::Name(head), Some(terms)) => is_event(head) || terms[0].value.is_some() || is_event(&terms[0].name),
        _ => false,
    }
}

#[test]
fn every_metric_parses_and_names_only_what_exists() {
    let words = |text: &'static str| text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    let sysfs: BTreeSet<&str> = words(include_str!("../../tables/sysfs-events.txt")).collect();
    let mut unknown = BTreeSet::new();
    for (model, text) in files(METRICS_SUFFIX) {
        let rows = text.lines().map(MetricRow::parse);
        for formula in rows.flat_map(|row| [row.formula, row.threshold]).filter(|formula| !formula.is_empty()) {
            let expression = Expression::parse(formula).unwrap_or_else(|error| panic!("{model}: {error}"));
            unknown.extend(
                expression.names().filter(|name| !is_known(model, name, &sysfs)).map(|name| format!("{model}\t{name}")),
            );
        }
    }
    let listed = words(include_str!("../../tables/upstream-errors.tsv")).filter(|_| !BUILT_IN.is_empty());
    assert_eq!(unknown, listed.map(str::to_owned).collect());
}

#[test]
fn the_portable_metrics_use_only_events_that_some_table_has_and_the_project_describes() {
    for cpu in ["AuthenticAMD-25-1-1", "GenuineIntel-6-8F-8", "0x413fd0c1", "0x004e1201"] {
        let lines = portable::lines(CpuId::parse(cpu).as_ref());
        let rows: Vec<MetricRow> = lines.iter().map(|line| MetricRow::parse(line)).collect();
        for row in rows.iter().filter(|_| !BUILT_IN.is_empty()) {
            for name in Expression::parse(row.formula).unwrap().names() {
                let event = name.trim_end_matches('@').rsplit('@').next().unwrap();
                let needs_no_table = event.contains('=')
                    || name.starts_with("msr@")
                    || event.starts_with("Memory_")
                    || event == "duration_time";
                let is_generic =
                    generic::core_event(event).is_some() || generic::find(&generic::SOFTWARE, event).is_some();
                if !needs_no_table && !is_generic && rows.iter().all(|other| other.name != name) {
                    assert!(
                        !models_with_event(event).is_empty() && own_description(event).is_some(),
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
