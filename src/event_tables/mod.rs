//! The vendors' tables of named events and metrics: finds those that apply to a machine, and looks names up in them.
//!
//! Vendors publish these tables as JSON. `convert` turns that into tab-separated text which is sorted by name, so a
//! name is found by binary search and nothing has to be parsed or unpacked at start-up. Some tables are built into the
//! program, and `import` adds the user's.
//!
//! [`Tables`] picks the tables for the CPU model from each of those stores, in order of precedence: the user's own
//! entries, then an imported kernel's, then the built-in ones. The first row with a given name and PMU wins.

pub mod convert;
mod cpumap;
mod entry;
pub mod import;
mod keys;
mod portable;
mod references;
pub mod row;
mod store;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::sync::LazyLock;

pub use self::cpumap::matches as cpu_matches;
pub use self::portable::CACHE_GROUP;
pub use self::row::{DEPRECATED, EventRow, MetricRow, NO_TEXT, PER_PACKAGE, split_scale_unit};
use self::store::{Store, TableFiles};
pub use self::store::{built_in_version, models_with_event};
use crate::machine::{CpuId, Machine, Pmu, PmuKind, pmu_name};

/// Returns percache's own description of an event. It has one for the events that concern caches. The name must be
/// in lower case.
pub fn own_description(event: &str) -> Option<&'static str> {
    static BY_EVENT: LazyLock<foldhash::HashMap<&str, &str>> = LazyLock::new(|| {
        include_str!("../../tables/descriptions.tsv").lines().filter_map(|line| line.split_once('\t')).collect()
    });
    BY_EVENT.get(event).copied()
}

/// A row that was found in a table. On a machine that mixes CPU models, `only_core_pmu` names the core PMU that the
/// table describes.
#[derive(Clone, Copy)]
pub struct Found<'a, Row> {
    pub row: Row,
    pub only_core_pmu: Option<&'a str>,
}

impl<'a> Found<'a, EventRow<'a>> {
    /// Returns a key that is equal for all rows that apply to the same PMUs.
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

#[derive(Default)]
struct Selection {
    models: Vec<String>,
    /// In order of precedence. On a machine that mixes CPU models, each comes with the core PMU that it describes.
    tables: Vec<(Option<String>, TableFiles)>,
}

/// The tables of one machine, chosen on first use.
pub struct Tables<'a> {
    /// `None` for a recorded machine, of which only the CPU model is known.
    machine: Option<&'a Machine>,
    cpu: OnceCell<Option<CpuId>>,
    selection: OnceCell<Selection>,
    portable: OnceCell<Vec<String>>,
}

impl<'a> Tables<'a> {
    pub fn of(machine: &'a Machine) -> Self {
        Self { machine: Some(machine), cpu: OnceCell::new(), selection: OnceCell::new(), portable: OnceCell::new() }
    }

    /// For a recorded machine.
    pub fn for_cpu(cpu: Option<CpuId>) -> Self {
        Self { machine: None, cpu: cpu.into(), selection: OnceCell::new(), portable: OnceCell::new() }
    }

    pub fn cpu(&self) -> Option<&CpuId> {
        self.cpu.get_or_init(|| self.machine?.cpu_id(None)).as_ref()
    }

    /// Each model of CPU, with its core PMU if there are several.
    fn cpus(&self) -> Vec<(Option<String>, CpuId)> {
        let mixed = self.machine.filter(|machine| matches!(self.cpu(), Some(CpuId::Arm64(_))) && machine.is_hybrid());
        let Some(machine) = mixed else { return self.cpu().map(|cpu| (None, cpu.clone())).into_iter().collect() };
        let cpu_of = |pmu: &Pmu| match &pmu.kind {
            PmuKind::Core(Some(cpus)) => Some((Some(pmu.name.clone()), machine.cpu_id(cpus.first())?)),
            _ => None,
        };
        machine.core_pmus().iter().filter_map(|pmu| cpu_of(pmu)).collect()
    }

    fn selection(&self) -> &Selection {
        self.selection.get_or_init(|| {
            let (stores, mut selection) = (Store::all(), Selection::default());
            for (pmu, cpu) in self.cpus() {
                let mut vendor_model = None;
                for (store, model) in stores.iter().filter_map(|store| Some((store, store.model_of(&cpu)?))) {
                    // An imported kernel may know a CPU that the built-in map mistakes for another model. The tables of
                    // that other model are then skipped.
                    if store.is_from_kernel() && *vendor_model.get_or_insert_with(|| model.clone()) != model {
                        continue;
                    }
                    selection.tables.push((pmu.clone(), store.model_table(cpu.architecture(), &model)));
                    selection
                        .models
                        .extend(Some(store.title(&model)).filter(|title| !selection.models.contains(title)));
                }
            }
            let architecture = self.cpu().map(CpuId::architecture);
            selection
                .tables
                .extend(stores.iter().flat_map(|store| store.shared_tables(architecture)).map(|table| (None, table)));
            selection
        })
    }

    /// Empty if no table matches this CPU.
    pub fn models(&self) -> &[String] {
        &self.selection().models
    }

    fn rows<'s, Row, Lines: Iterator<Item = &'s str>>(
        &'s self,
        lines: impl Fn(&'s TableFiles) -> Lines,
        parse: fn(&'s str) -> Row,
    ) -> impl Iterator<Item = Found<'s, Row>> {
        let tables = self.selection().tables.iter();
        tables.flat_map(move |(pmu, table)| {
            lines(table).map(move |line| Found { row: parse(line), only_core_pmu: pmu.as_deref() })
        })
    }

    pub fn events_named(&self, name: &str) -> Vec<Found<'_, EventRow<'_>>> {
        self.rows(|table| row::lines_named(table.events(), name), EventRow::parse).collect()
    }

    pub fn events(&self) -> impl Iterator<Item = Found<'_, EventRow<'_>>> {
        self.rows(|table| table.events().lines(), EventRow::parse)
    }

    /// Returns the core PMU that a metric is for, or `""` if it suits any. Returns `None` if this machine lacks the PMU
    /// that the metric needs.
    fn core_pmu_of<'s>(&self, found: &Found<'s, MetricRow<'s>>) -> Option<&'s str> {
        let MetricRow { pmu, compat, .. } = found.row;
        let present = |machine: &Machine| {
            machine.pmus_where(|name| pmu_name::matches(pmu, name)).iter().any(|pmu| is_compatible(compat, pmu))
        };
        match pmu {
            "" => Some(found.only_core_pmu.unwrap_or("")),
            _ if pmu.starts_with("cpu_") => {
                self.machine.is_none_or(|machine| machine.pmu(pmu).is_some()).then_some(pmu)
            }
            _ => self.machine.map_or(compat.is_empty(), present).then_some(""),
        }
    }

    /// Keeps the metrics that apply here, each with `pmu` set to its core PMU, and drops those overridden.
    fn applicable<'s>(&self, rows: impl Iterator<Item = Found<'s, MetricRow<'s>>>) -> Vec<MetricRow<'s>> {
        let mut seen = foldhash::HashSet::default();
        let here = rows.filter_map(|found| Some(MetricRow { pmu: self.core_pmu_of(&found)?, ..found.row }));
        here.filter(|row| seen.insert((row.name.to_lowercase(), row.pmu))).collect()
    }

    /// Returns the metric with this name, once for each kind of core that has it.
    pub fn metrics_named(&self, name: &str) -> Vec<MetricRow<'_>> {
        self.applicable(self.rows(|table| row::lines_named(table.metrics(), name), MetricRow::parse))
    }

    pub fn metrics(&self) -> Vec<MetricRow<'_>> {
        self.applicable(self.rows(|table| table.metrics().lines(), MetricRow::parse))
    }

    /// Returns the definitions of percache's own metrics, the preferred ones first. Those in the `cache` group are
    /// shown to users, and the rest are their building blocks.
    pub fn portable_metrics(&self) -> impl Iterator<Item = MetricRow<'_>> {
        self.portable.get_or_init(|| portable::lines(self.cpu())).iter().map(|line| MetricRow::parse(line))
    }
}
