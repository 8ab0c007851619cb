//! Lists every event that has a name on this machine: generic ones, those in the tables and in sysfs, and tracepoints.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};

use super::generic::{self, Generic, Tool};
use super::terms::{generic_terms, with_placed_filter};
use crate::event_tables::{DEPRECATED, EventRow, NO_TEXT, Tables, own_description};
use crate::machine::{CpuId, Machine, Pmu, pmu_name};

/// perf's categories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    Hardware,
    Cache,
    Software,
    /// Named by a vendor's table or by sysfs.
    Pmu,
    Tracepoint,
}

impl Category {
    pub const ALL: [Self; 5] = [Self::Tracepoint, Self::Pmu, Self::Hardware, Self::Cache, Self::Software];
}

#[derive(Clone, Debug)]
pub struct Listed<'a> {
    pub name: Cow<'a, str>,
    pub category: Category,
    /// Empty for sysfs events and tracepoints.
    pub topic: &'a str,
    /// The PMU's name, which lacks a box number unless each box is listed.
    pub unit: Rc<str>,
    /// One of the boxes. `None` if this machine lacks the PMU.
    pub pmu: Option<Rc<Pmu>>,
    pub terms: Cow<'a, str>,
    pub scale_unit: Cow<'a, str>,
    pub description: Cow<'a, str>,
    pub long_description: &'a str,
    pub deprecated: bool,
}

impl<'a> Listed<'a> {
    fn new(
        name: impl Into<Cow<'a, str>>,
        category: Category,
        unit: &ListedPmu,
        terms: impl Into<Cow<'a, str>>,
    ) -> Self {
        let name = name.into();
        Self {
            description: own_description(&name).unwrap_or("").into(),
            name,
            category,
            topic: NO_TEXT,
            unit: unit.name.clone(),
            pmu: unit.pmu.clone(),
            terms: terms.into(),
            scale_unit: "".into(),
            long_description: "",
            deprecated: false,
        }
    }

    fn described(self, topic: &'a str, description: impl Into<Cow<'a, str>>) -> Self {
        Self { topic, description: description.into(), ..self }
    }

    fn from_row(row: EventRow<'a>, unit: &ListedPmu) -> Self {
        let placed = unit.pmu.as_ref().and_then(|pmu| with_placed_filter(pmu, row.terms));
        let listed = Self::new(row.name, Category::Pmu, unit, placed.map_or(Cow::from(row.terms), Cow::from));
        Self {
            topic: row.topic,
            scale_unit: row.scale_unit.into(),
            description: if row.description.is_empty() { listed.description.clone() } else { row.description.into() },
            long_description: row.long_description,
            deprecated: row.flag(DEPRECATED).is_some(),
            ..listed
        }
    }
}

#[derive(Clone)]
struct ListedPmu {
    name: Rc<str>,
    pmu: Option<Rc<Pmu>>,
}

pub struct Catalog<'a> {
    pub machine: &'a Machine,
    pub tables: &'a Tables<'a>,
    /// Whether numbered boxes are listed one by one.
    pub each_box: bool,
}

impl<'a> Catalog<'a> {
    /// Passes each event of a category to `add`. There can be thousands, so they are not first put into a list.
    pub fn events(&self, category: Category, add: &mut dyn FnMut(Listed<'a>)) {
        match category {
            Category::Hardware | Category::Cache => {
                self.core_units().iter().flat_map(|unit| generic_events(category, unit)).for_each(add);
            }
            Category::Software => self.software_events().into_iter().for_each(add),
            Category::Pmu => self.pmu_events(add),
            Category::Tracepoint => self.tracepoints(add),
        }
    }

    fn unit(&self, name: &str) -> ListedPmu {
        ListedPmu { name: name.into(), pmu: self.machine.pmu(name) }
    }

    fn core_units(&self) -> Vec<ListedPmu> {
        match self.machine.core_pmus() {
            [] => vec![self.unit("cpu")],
            pmus => pmus.iter().map(|pmu| self.unit(&pmu.name)).collect(),
        }
    }

    /// Returns the PMUs to list. Unless each box is wanted, the first box stands for the rest, whose folders are not
    /// read.
    fn units(&self) -> Vec<ListedPmu> {
        let mut seen = HashSet::default();
        let names =
            self.machine.pmu_names().iter().filter(|name| self.each_box || seen.insert(pmu_name::base_name(name)));
        let unit = |name: &String| {
            let pmu = self.machine.pmu(name)?;
            let name = if self.each_box || pmu.is_core() { name } else { pmu_name::base_name(name) };
            Some(ListedPmu { name: name.into(), pmu: Some(pmu) })
        };
        names.filter_map(unit).collect()
    }

    fn software_events(&self) -> Vec<Listed<'a>> {
        let (software, tool) = (self.unit("software"), self.unit("tool"));
        let mut events = spellings(&generic::SOFTWARE, |name, event| {
            Listed::new(name, Category::Software, &software, format!("config={}", event.config))
                .described("software", event.description)
        });
        let exists = |tool| match tool {
            Tool::Slots => self.machine.issue_slots().is_some(),
            Tool::TscFrequency => matches!(self.tables.cpu(), Some(CpuId::X86 { .. })),
            _ => true,
        };
        for (kind, name, description) in generic::TOOLS.into_iter().filter(|(kind, ..)| exists(*kind)) {
            events.push(
                Listed::new(name, Category::Software, &tool, format!("config={}", kind as u64))
                    .described("tool", description),
            );
        }
        events
    }

    fn pmu_events(&self, add: &mut dyn FnMut(Listed<'a>)) {
        let units = self.units();
        let mut units_of_row: HashMap<_, Vec<ListedPmu>> = HashMap::default();
        let mut seen: HashSet<(Cow<str>, Rc<str>)> = HashSet::default();
        for found in self.tables.events() {
            let row = found.row;
            let fitting = units_of_row.entry(found.audience()).or_insert_with(|| {
                let fits = |unit: &&ListedPmu| unit.pmu.as_ref().is_some_and(|pmu| found.fits(pmu));
                let mut fitting: Vec<ListedPmu> = units.iter().filter(fits).cloned().collect();
                // A row with `Compat` is for some other chip unless its PMU is here.
                if fitting.is_empty() && row.compat.is_empty() {
                    fitting.push(self.unit(if row.pmu.is_empty() { "cpu" } else { row.pmu }));
                }
                fitting
            });
            let fresh = fitting.iter().filter(|unit| seen.insert((row.name.into(), unit.name.clone())));
            fresh.for_each(|unit| add(Listed::from_row(row, unit)));
        }
        for (unit, pmu) in units.iter().filter_map(|unit| Some((unit, unit.pmu.as_ref()?))) {
            for name in pmu.alias_names().map(str::to_lowercase) {
                let is_generic = pmu.is_core() && generic::core_event(&name).is_some();
                if let Some(alias) =
                    pmu.alias(&name).filter(|_| !is_generic && seen.insert((name.clone().into(), unit.name.clone())))
                {
                    let scale_unit =
                        alias.unit.map(|unit| format!("{:e}{unit}", alias.scale.unwrap_or(1.0))).unwrap_or_default();
                    add(Listed {
                        scale_unit: scale_unit.into(),
                        ..Listed::new(name, Category::Pmu, unit, alias.terms)
                    });
                }
            }
        }
    }

    fn tracepoints(&self, add: &mut dyn FnMut(Listed<'a>)) {
        let unit = self.unit("tracepoint");
        for (system, name) in self.machine.tracefs().map(|tracefs| tracefs.tracepoints(|_| true)).unwrap_or_default() {
            add(Listed::new([&system, ":", &name].concat(), Category::Tracepoint, &unit, ""));
        }
    }
}

fn spellings<'a>(events: &[Generic], list: impl Fn(&'static str, &Generic) -> Listed<'a>) -> Vec<Listed<'a>> {
    events.iter().flat_map(|event| event.names.iter().map(|name| list(name, event))).collect()
}

fn generic_events<'a>(category: Category, unit: &ListedPmu) -> Vec<Listed<'a>> {
    if category == Category::Hardware {
        return spellings(&generic::HARDWARE, |name, event| {
            let terms = generic_terms(PERF_TYPE_HARDWARE, event.config);
            let listed = Listed::new(name, category, unit, terms).described("legacy hardware", event.description);
            Listed { deprecated: name.starts_with("idle-"), ..listed }
        });
    }
    let list = |(name, config, description): (String, u64, String)| {
        Listed::new(name.to_lowercase(), category, unit, generic_terms(PERF_TYPE_HW_CACHE, config))
            .described("legacy cache", description)
    };
    generic::cache_events().into_iter().map(list).collect()
}
