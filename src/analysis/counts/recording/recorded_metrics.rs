//! Finds the terms of a formula among a recording's events, for `stat report -M`.
//!
//! The recorded machine's sysfs is not at hand, so an event's name cannot be resolved to an encoding. Comparing names
//! alone would not do either, because one event has many spellings. So both the wanted event and each recorded one are
//! reduced to an [`Identity`], in which names from the tables are replaced by their terms, and those are compared.

use super::saved::SavedMachine;
use crate::analysis::counts::Plan;
use crate::analysis::counts::metrics::{EventSource, MAX_INSTANCES, MetricError, MetricOptions, Selector};
use crate::analysis::counts::plan::{PlannedEvent, PlannedMetric, PmuRole};
use crate::event::syntax::{Head, Term, parse_events, parse_number, parse_terms};
use crate::event::{Encoding, Tool, generic};
use crate::event_tables::Tables;
use crate::machine::pmu_name;
use crate::metric::{AggregationMode, Lack};
use crate::report::stat::SYSTEM_WIDE;
use crate::sorting::SortedSet;

/// What an event's text stands for, as far as that can be told without its machine.
#[derive(Default)]
struct Identity {
    pmu: Option<String>,
    label: Option<String>,
    /// The event's terms whose values are not 0. A name from the tables is replaced by the terms that it stands for.
    meaning: SortedSet<String>,
    privilege: Encoding,
}

pub struct RecordedSource<'a> {
    plan: &'a Plan,
    machine: &'a SavedMachine,
    tables: &'a Tables<'a>,
    /// One for each of the plan's events.
    identities: Vec<Identity>,
}

fn add_meaning(term: &Term, pmu: Option<&str>, tables: &Tables, meaning: &mut SortedSet<String>) {
    let name = term.name.to_lowercase();
    let rows = tables.events_named(&name);
    let row = rows.iter().find(|found| {
        pmu.is_none_or(|pmu| {
            if found.row.pmu.is_empty() {
                pmu.starts_with("cpu") || pmu.starts_with("armv")
            } else {
                found.may_fit(pmu)
            }
        })
    });
    let generic = generic::core_event(&name).or_else(|| Some((1, generic::find(&generic::SOFTWARE, &name)?)));
    match (&term.value, generic, row) {
        (Some(value), ..) if parse_number(value) == Some(0) => {}
        (Some(value), ..) => {
            _ = meaning
                .insert(format!("{name}={}", parse_number(value).map_or(value.clone(), |number| number.to_string())))
        }
        (None, Some(code), _) => _ = meaning.insert(format!("{code:?}")),
        (None, None, Some(found)) => {
            let terms = parse_terms(found.row.terms).unwrap_or_default();
            terms.iter().filter(|term| term.value.is_some()).for_each(|term| add_meaning(term, pmu, tables, meaning));
        }
        (None, None, None) => _ = meaning.insert(name),
    }
}

/// `is_pmu` says whether a word before slashes is a PMU rather than an event.
fn identity(text: &str, on_pmu: Option<&str>, tables: &Tables, is_pmu: impl Fn(&str) -> bool) -> Identity {
    let Some(spec) = parse_events(text).ok().and_then(|mut groups| groups.remove(0).events.pop()) else {
        return Identity::default();
    };
    let (mut identity, mut terms) = (Identity::default(), spec.terms.clone().unwrap_or_default());
    spec.modifiers.apply(&mut identity.privilege);
    match spec.head {
        Head::Name(head) if spec.terms.is_some() && is_pmu(&head) => identity.pmu = Some(head),
        Head::Name(name) => terms.push(Term { name, value: None }),
        _ => terms.push(Term { name: text.to_owned(), value: None }),
    }
    identity.label = terms.extract_if(.., |term| term.name == "name").last().and_then(|term| term.value);
    terms.iter().for_each(|term| add_meaning(term, on_pmu.or(identity.pmu.as_deref()), tables, &mut identity.meaning));
    identity
}

impl<'a> RecordedSource<'a> {
    /// Returns the metrics that these words name. A metric that is in the recording keeps its recorded formula.
    pub fn metrics(
        words: &[String],
        plan: &'a Plan,
        machine: &'a SavedMachine,
        tables: &'a Tables<'a>,
    ) -> Result<Vec<PlannedMetric>, MetricError> {
        let of_event = |event: &PlannedEvent| {
            identity(&event.name, Some(&event.pmu), tables, |head| pmu_name::matches(head, &event.pmu))
        };
        let mut source = Self { plan, machine, tables, identities: plan.events.iter().map(of_event).collect() };
        let recorded = |name: &str| {
            plan.metrics.iter().filter(|metric| metric.name.eq_ignore_ascii_case(name)).cloned().collect::<Vec<_>>()
        };
        let mut metrics = Vec::new();
        for word in words {
            let mut selector =
                Selector { tables, source: &mut source, options: MetricOptions::default(), only_core_pmu: None };
            let chosen = match recorded(word) {
                same if !same.is_empty() => same,
                _ => selector.select(std::slice::from_ref(word))?.into_iter().map(|bound| bound.metric).collect(),
            };
            for metric in chosen {
                let is_same = |other: &PlannedMetric| {
                    (&other.name, &other.core_pmu, other.portable) == (&metric.name, &metric.core_pmu, metric.portable)
                };
                if !metrics.iter().any(is_same) {
                    let as_recorded = plan.metrics.iter().find(|other| is_same(other)).cloned();
                    metrics.push(PlannedMetric {
                        optional: false,
                        heading: None,
                        anchor: None,
                        ..as_recorded.unwrap_or(metric)
                    });
                }
            }
        }
        Ok(metrics)
    }
}

impl EventSource for RecordedSource<'_> {
    fn term(&mut self, text: &str, core_pmu: &str, _portable: bool) -> Result<usize, Lack> {
        let is_pmu = |head: &str| self.tables.events_named(head).is_empty() && generic::core_event(head).is_none();
        let events =
            || {
                self.plan.events.iter().zip(&self.identities).filter(|(event, _)| {
                    core_pmu.is_empty() || event.role != PmuRole::HybridCore || event.pmu == core_pmu
                })
            };
        let privilege = |encoding: &Encoding| (encoding.exclude_user, encoding.exclude_kernel);
        let mut wanted_on = foldhash::HashMap::default();
        let mut candidates = Vec::new();
        for (event, own) in events() {
            let wanted = wanted_on
                .entry(pmu_name::family(&event.pmu))
                .or_insert_with(|| identity(text, Some(&event.pmu), self.tables, is_pmu));
            let on_its_pmu =
                wanted.pmu.as_ref().is_none_or(|pmu| pmu_name::matches(pmu, &event.pmu) || pmu == "software");
            let by_label = wanted.label.as_deref() == Some(event.name.trim_end_matches(":u"));
            if on_its_pmu && (by_label || !wanted.meaning.is_empty() && wanted.meaning == own.meaning) {
                // An ordinary user's recording has only the user-space form of each event.
                let exact = privilege(&wanted.privilege) == privilege(&event.encoding);
                let fell_back = privilege(&wanted.privilege) == (false, false)
                    && self
                        .plan
                        .events
                        .iter()
                        .all(|event| event.encoding.exclude_kernel || event.encoding.tool().is_some());
                candidates.extend((exact || fell_back).then_some((event.refusal.is_some(), event.origin)));
            }
        }
        candidates
            .into_iter()
            .min()
            .map(|(_, origin)| origin)
            .ok_or_else(|| Lack::fixable(format!("{text} was not recorded. Record with -M to get it.")))
    }

    fn counts_one_privilege(&self) -> bool {
        let events = self.plan.events.iter();
        let mut on_cores = events.filter(|event| matches!(event.role, PmuRole::Core | PmuRole::HybridCore)).peekable();
        on_cores.peek().is_some() && on_cores.all(|event| event.encoding.exclude_user || event.encoding.exclude_kernel)
    }

    fn core_pmus(&self, term: usize) -> Vec<String> {
        let events = self.plan.events.iter().filter(|event| event.origin == term && event.role == PmuRole::HybridCore);
        events.map(|event| event.pmu.clone()).collect()
    }

    fn constant(&self, tool: Tool) -> Option<u64> {
        let on_cpus = self.plan.threads.is_empty();
        let of_target = match tool {
            Tool::TargetCpu => Some(on_cpus),
            Tool::CoreWide => Some(on_cpus && self.plan.subject == SYSTEM_WIDE),
            _ => None,
        };
        self.machine.constants.get(tool.name()).copied().or(of_target.map(u64::from))
    }

    fn instances(&self, mode: AggregationMode) -> u32 {
        self.machine.constants.get(mode.noun()).map_or(1, |&count| count.clamp(1, MAX_INSTANCES.into()) as u32)
    }

    fn watchdog_is_on(&self) -> bool {
        false
    }
}
