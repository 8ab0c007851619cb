//! Applies terms, and the events that they name, to an event on one PMU.

use perf_event_open_sys::bindings::{PERF_PMU_TYPE_SHIFT, PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

use super::generic::{self, Tool};
use super::syntax::{Term, parse_number, parse_terms};
use super::{Event, EventError, nearest};
use crate::event_tables::{PER_PACKAGE, Tables, split_scale_unit};
use crate::machine::{CpuSet, Format, Machine, Pmu, PmuKind};

/// perf's terms that only a sampling tool can honour.
const SAMPLING_TERMS: [&str; 16] = [
    "freq",
    "time",
    "call-graph",
    "stack-size",
    "max-stack",
    "nr",
    "branch_type",
    "inherit",
    "no-inherit",
    "overwrite",
    "no-overwrite",
    "aux-output",
    "aux-action",
    "aux-sample-size",
    "ratio-to-prev",
    "metric-id",
];

/// What a name means on one PMU.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub terms: String,
    pub scale_unit: Option<(f64, String)>,
    pub per_package: bool,
    pub snapshot: bool,
}

pub fn generic_terms(type_id: u32, config: u64) -> String {
    let kind = if type_id == PERF_TYPE_HARDWARE { "hardware" } else { "cache" };
    format!("legacy-{kind}-config={config:#x}")
}

/// The code of `r1a` or `r0x1a`.
pub fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    parse_number(&format!("0x{}", digits.strip_prefix("0x").unwrap_or(digits)))
}

/// The `config1` that a table's event, or a vendor's formula, means by `value`.
///
/// The CHA of Skylake-SP and Cascade Lake has two filter registers, which are the two halves of `config1`. The tables
/// give the filters of its TOR events as values of the second register, without moving them into the upper half. The
/// driver would drop those bits, and count with no filter. Only a thread's ID belongs in the lower half.
fn placed_filter(pmu: &Pmu, config: u64, value: u64) -> u64 {
    const LARGEST_THREAD_ID: u64 = 0x1ff;
    let is_misplaced = matches!(config & 0xff, 0x35 | 0x36)
        && (LARGEST_THREAD_ID + 1..1 << 32).contains(&value)
        && pmu.format("filter_opc0").is_some();
    if is_misplaced { value << 32 } else { value }
}

/// A table's terms, with the filter that is really asked for. See [`placed_filter`].
pub fn with_placed_filter(pmu: &Pmu, terms: &str) -> Option<String> {
    let (others, filter) = terms.split_once(",config1=")?;
    let code = parse_number(others.strip_prefix("event=")?.split(',').next()?)?;
    Some(format!("{others},config1={:#x}", placed_filter(pmu, code, parse_number(filter)?)))
}

pub struct Encoder<'a> {
    pub machine: &'a Machine,
    pub tables: &'a Tables<'a>,
    pub suggests: bool,
}

impl Encoder<'_> {
    /// Looks a name up among the generic events, then in the vendor's table, and then in sysfs.
    pub fn definition(&self, pmu: &Pmu, name: &str) -> Option<Definition> {
        let built_in = match pmu.name.as_str() {
            "software" => Some(generic::find(&generic::SOFTWARE, name).map(|config| format!("config={config}"))?),
            "tool" => Some(Tool::named(name).map(|tool| format!("config={}", tool as u64))?),
            _ => generic::core_event(name).filter(|_| pmu.is_core()).map(|(kind, config)| generic_terms(kind, config)),
        };
        if let Some(terms) = built_in {
            return Some(Definition { terms, ..Definition::default() });
        }
        // A dot in a sysfs name marks an attribute such as `.scale`, so no alias has one.
        let alias = (!name.contains('.')).then(|| pmu.alias(name)).flatten().map(|alias| Definition {
            terms: alias.terms,
            scale_unit: Some((alias.scale.unwrap_or(1.0), alias.unit.unwrap_or_default())),
            per_package: alias.per_package,
            snapshot: alias.snapshot,
        });
        let Some(found) = self.tables.events_named(name).into_iter().find(|found| found.fits(pmu)) else {
            return alias;
        };
        let alias = alias.unwrap_or_default();
        Some(Definition {
            terms: found.row.terms.to_owned(),
            scale_unit: split_scale_unit(found.row.scale_unit)
                .map(|(scale, unit)| (scale, unit.to_owned()))
                .or(alias.scale_unit),
            per_package: found.row.flag(PER_PACKAGE).is_some(),
            snapshot: alias.snapshot,
        })
    }

    /// Applies the terms to the event. As in perf, values are ORed into place, so `mem-loads,ldlat=30` keeps the bits
    /// that `mem-loads` sets.
    pub fn apply(&self, event: &mut Event, text: &str, terms: &[Term]) -> Result<(), EventError> {
        let mut named: Option<&str> = None;
        for term in terms {
            if self.apply_setting(event, text, term)? {
                continue;
            }
            // perf also takes `event=NAME`.
            let name = match &term.value {
                None => Some(&term.name),
                Some(value) => (term.name == "event" && parse_number(value).is_none()).then_some(value),
            };
            let definition =
                name.filter(|name| event.pmu.format(name).is_none()).and_then(|name| self.definition(&event.pmu, name));
            match (name, definition) {
                (Some(name), Some(definition)) => {
                    if let Some(earlier) = named.replace(name) {
                        return Err(bad_term(
                            text,
                            format!("'{earlier}' and '{name}' are both events; count them separately"),
                        ));
                    }
                    self.apply_definition(event, text, name, definition, terms)?;
                }
                _ => self.apply_field(event, text, term, named.is_some())?,
            }
        }
        if event.encoding.type_id == PERF_TYPE_SOFTWARE && event.encoding.config[0] <= generic::TASK_CLOCK {
            (event.scale, event.unit) = (1e-6, "msec".to_owned());
        }
        Ok(())
    }

    fn apply_definition(
        &self,
        event: &mut Event,
        text: &str,
        name: &str,
        definition: Definition,
        given: &[Term],
    ) -> Result<(), EventError> {
        for term in parse_terms(&definition.terms)? {
            if term.value.as_deref() != Some("?") {
                // A driver's default sampling period says nothing about counting.
                if term.name != "period" {
                    self.apply_field(event, text, &term, true)?;
                }
            } else if !given.iter().any(|given| given.name == term.name) {
                let wanted = definition.terms.split(',').filter(|term| term.ends_with("=?"));
                let example =
                    format!("{}/{name},{}/", event.pmu.name, wanted.collect::<Vec<_>>().join(",").replace('?', "N"));
                return Err(EventError::MissingParameter { event: text.to_owned(), term: term.name, example });
            }
        }
        if let Some((scale, unit)) = definition.scale_unit {
            (event.scale, event.unit) = (scale, unit);
        }
        (event.per_package, event.snapshot) = (definition.per_package, definition.snapshot);
        Ok(())
    }

    /// Handles the terms that set no bits. Returns whether this is one.
    fn apply_setting(&self, event: &mut Event, text: &str, term: &Term) -> Result<bool, EventError> {
        let value = || term.value.clone().ok_or_else(|| bad_term(text, format!("'{}' needs a value", term.name)));
        match term.name.as_str() {
            "name" => (event.name, event.named_by_user) = (value()?, true),
            "percore" => event.per_core = number(text, term, 1)? == 1,
            "period" => {
                event.sample_period = number(text, term, u64::MAX)?;
                event.asks_for_samples = event.sample_period != 0;
            }
            "cpu" => {
                let value = value()?;
                let of_pmu = || match &self.machine.pmu(&value)?.kind {
                    PmuKind::Core(Some(cpus)) | PmuKind::Uncore(cpus) => Some(cpus.clone()),
                    _ => self.machine.online().ok().cloned(),
                };
                let cpus = value.parse::<CpuSet>().ok().or_else(of_pmu);
                let cpus = cpus.ok_or_else(|| bad_term(text, format!("cpu={value} is not a CPU, a range or a PMU")))?;
                event.only_cpus = Some(event.only_cpus.take().unwrap_or_default().iter().chain(cpus.iter()).collect());
            }
            name if (SAMPLING_TERMS.contains(&name) || name.starts_with('@')) && event.pmu.format(name).is_none() => {
                return Err(EventError::RefusedTerm {
                    event: text.to_owned(),
                    term: name.to_owned(),
                    advice: "It only affects sampling, not counting. Drop it.",
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Sets the bits of one term. `is_named` is false for an event that is written only as terms. Such an event reaches
    /// the kernel exactly as it was typed, without the correction of [`placed_filter`].
    fn apply_field(&self, event: &mut Event, text: &str, term: &Term, is_named: bool) -> Result<(), EventError> {
        let generic_type = match term.name.as_str() {
            "legacy-hardware-config" => Some(PERF_TYPE_HARDWARE),
            "legacy-cache-config" => Some(PERF_TYPE_HW_CACHE),
            _ => None,
        };
        if let Some(type_id) = generic_type.filter(|_| event.pmu.is_core()) {
            // Where there are several core PMUs, the high half says which is meant.
            let pmu = if self.machine.is_hybrid() { u64::from(event.pmu.type_id) << PERF_PMU_TYPE_SHIFT } else { 0 };
            event.encoding.type_id = type_id;
            event.encoding.config[0] |= pmu | number(text, term, u32::MAX.into())?;
        } else if let Some(format) = Format::whole_word(&term.name).or_else(|| event.pmu.format(&term.name)) {
            let value = number(text, term, format.max_value())?;
            let value = if is_named && term.name == "config1" {
                placed_filter(&event.pmu, event.encoding.config[0], value)
            } else {
                value
            };
            event.encoding.config[format.word] |= format.place(value);
        } else if let Some(code) = raw_code(&term.name).filter(|_| term.value.is_none()) {
            event.encoding.config[0] |= code;
        } else {
            return Err(self.unknown_term(&event.pmu, text, term));
        }
        Ok(())
    }

    fn unknown_term(&self, pmu: &Pmu, text: &str, term: &Term) -> EventError {
        let mut terms = pmu.format_names();
        terms.extend(["config", "config1", "config2", "name", "percore", "cpu"].map(String::from));
        let from_table = self.tables.events().filter(|found| found.fits(pmu)).map(|found| found.row.name);
        let generic = generic::HARDWARE.iter().filter(|_| pmu.is_core()).flat_map(|event| event.names.iter().copied());
        let events =
            pmu.alias_names().chain(from_table).chain(generic).take_while(|_| self.suggests && term.value.is_none());
        EventError::UnknownTerm {
            event: text.to_owned(),
            pmu: pmu.name.clone(),
            term: term.name.clone(),
            nearest: nearest(&term.name, terms.iter().map(String::as_str).chain(events)),
            terms: terms.join(", "),
        }
    }
}

pub fn bad_term(text: &str, problem: String) -> EventError {
    EventError::BadTerm { event: text.to_owned(), problem }
}

/// Parses a term's value, which may be at most `max`. A term without a value means 1.
fn number(text: &str, term: &Term, max: u64) -> Result<u64, EventError> {
    let (name, typed) = (&term.name, term.value.as_deref().unwrap_or("1"));
    match parse_number(typed) {
        Some(value) if value <= max => Ok(value),
        Some(_) => Err(bad_term(text, format!("{name}={typed} does not fit its field; the most is {max:#x}"))),
        None => Err(bad_term(
            text,
            format!("{name}={typed} is not a 64-bit number; write it in decimal, or in hex after 0x"),
        )),
    }
}
