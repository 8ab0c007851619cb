//! The vendors' tables of named events: which apply to this machine, and what is in them.

pub mod convert;
mod cpumap;
mod entry;
mod row;

use std::borrow::Cow;
use std::cell::OnceCell;

pub use self::row::{DEPRECATED, EventRow, PER_PACKAGE, split_scale_unit};
use crate::machine::{Machine, Pmu, PmuKind, pmu_name};

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/vendor_tables.rs"));

const CPU_MAP_FILE: &str = "cpus.tsv";
const VERSION_FILE: &str = "VERSION";
const EVENTS_SUFFIX: &str = ".events.tsv";
/// Stands for a model, and holds what is matched by `Compat` rather than by CPU.
const SYSTEM_MODEL: &str = "sys";

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// The kernel release that the built-in tables come from.
pub fn built_in_version() -> Option<&'static str> {
    built_in(VERSION_FILE).map(str::trim)
}

/// The project's own words for the events that matter to caches.
pub fn own_description(event: &str) -> Option<&'static str> {
    let line = row::lines_named(include_str!("../../tables/descriptions.tsv"), event).next()?;
    line.split_once('\t').map(|(_, description)| description)
}

/// The built-in models that have an event of this name.
pub fn models_with_event(name: &str) -> Vec<&'static str> {
    let has_event = |(file, text): &(&'static str, &str)| {
        let model = file.strip_suffix(EVENTS_SUFFIX)?.rsplit('/').next()?;
        row::lines_named(text, name).next().map(|_| model)
    };
    BUILT_IN.iter().filter_map(has_event).collect()
}

struct Table {
    /// The core PMU that it describes, where a machine mixes models.
    only_core_pmu: Option<String>,
    events: Cow<'static, str>,
}

#[derive(Default)]
struct Selection {
    models: Vec<String>,
    /// The first row of a name and PMU wins.
    tables: Vec<Table>,
}

/// A row, and the table that it came from.
#[derive(Clone, Copy)]
pub struct Found<'a, Row> {
    pub row: Row,
    only_core_pmu: Option<&'a str>,
}

impl<'a> Found<'a, EventRow<'a>> {
    /// Equal for rows that fit the same PMUs.
    pub fn audience(&self) -> (&'a str, &'a str, Option<&'a str>) {
        (self.row.pmu, self.row.compat, self.only_core_pmu)
    }

    /// Whether the row is about a PMU of this name. [`Self::fits`] also looks at its files.
    pub fn may_fit(&self, pmu: &str) -> bool {
        self.row.pmu.is_empty() || pmu_name::matches(self.row.pmu, pmu)
    }

    pub fn fits(&self, pmu: &Pmu) -> bool {
        if self.row.pmu.is_empty() {
            return pmu.is_core() && self.only_core_pmu.is_none_or(|only| only == pmu.name);
        }
        self.may_fit(&pmu.name) && is_compatible(self.row.compat, pmu)
    }
}

fn is_compatible(compat: &str, pmu: &Pmu) -> bool {
    compat.is_empty() || pmu.attribute("identifier").is_some_and(|id| cpumap::matches_whole(compat, &id))
}

/// The tables of one machine, chosen on first use.
pub struct Tables<'a> {
    machine: &'a Machine,
    selection: OnceCell<Selection>,
}

impl<'a> Tables<'a> {
    pub fn of(machine: &'a Machine) -> Self {
        Self { machine, selection: OnceCell::new() }
    }

    fn selection(&self) -> &Selection {
        self.selection.get_or_init(|| self.select().unwrap_or_default())
    }

    fn select(&self) -> Option<Selection> {
        let first = self.machine.cpu_id(None)?;
        let architecture = first.architecture();
        let mut cpus = vec![(None, first)];
        if architecture == "arm64" && self.machine.is_hybrid() {
            let cpu_of = |pmu: &Pmu| match &pmu.kind {
                PmuKind::Core(Some(cpus)) => Some((Some(pmu.name.clone()), self.machine.cpu_id(cpus.first())?)),
                _ => None,
            };
            cpus = self.machine.core_pmus().iter().filter_map(|pmu| cpu_of(pmu)).collect();
        }
        let load = |model: &str, only_core_pmu| {
            let events = built_in(&format!("{architecture}/{model}{EVENTS_SUFFIX}"))?.into();
            Some(Table { only_core_pmu, events })
        };
        let mut selection = Selection::default();
        for (only_core_pmu, cpu) in cpus {
            if let Some(model) = cpumap::model_of(built_in(CPU_MAP_FILE)?, &cpu) {
                selection.models.push(model.to_owned());
                selection.tables.extend(load(model, only_core_pmu));
            }
        }
        selection.tables.extend(load(SYSTEM_MODEL, None));
        Some(selection)
    }

    /// Empty if no table matches this CPU.
    pub fn models(&self) -> &[String] {
        &self.selection().models
    }

    pub fn events_named(&self, name: &str) -> Vec<Found<'_, EventRow<'_>>> {
        let tables = self.selection().tables.iter();
        tables.flat_map(|table| row::lines_named(&table.events, name).map(|line| table.event(line))).collect()
    }

    pub fn events(&self) -> impl Iterator<Item = Found<'_, EventRow<'_>>> {
        self.selection().tables.iter().flat_map(|table| table.events.lines().map(|line| table.event(line)))
    }
}

impl Table {
    fn event<'a>(&'a self, line: &'a str) -> Found<'a, EventRow<'a>> {
        Found { row: EventRow::parse(line), only_core_pmu: self.only_core_pmu.as_deref() }
    }
}

#[cfg(test)]
pub fn built_in_event_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    BUILT_IN.iter().copied().filter(|(file, _)| file.ends_with(EVENTS_SUFFIX))
}
