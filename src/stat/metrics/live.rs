//! The events of this machine, as the terms of formulas.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Source;
use crate::event::{Event, EventError, Resolver, Tool, no_core_pmu_advice};
use crate::machine::{Machine, policy};
use crate::metric::{AggregationMode, Lack};
use crate::stat::Target;
use crate::stat::constants::constant;

/// More chips or cores than any POWER machine has.
pub const MAX_INSTANCES: u32 = 4096;

pub struct LiveSource<'a> {
    resolver: &'a Resolver<'a>,
    target: &'a Target,
    /// Whether uncore counts would cover the same work as core counts.
    sees_everything: bool,
    /// Each term's event, on every PMU that it opens on. Two spellings of one event are one term.
    pub terms: Vec<Vec<Event>>,
    known: HashMap<(String, String), Result<usize, Lack>>,
    constants: RefCell<HashMap<u64, Option<u64>>>,
}

/// 1 where the hypervisor does not say.
pub fn count_instances(machine: &Machine, mode: AggregationMode) -> u32 {
    let factor = |file| {
        machine.pmu("hv_24x7")?.attribute(&format!("interface/{file}"))?.parse::<u32>().ok().filter(|&count| count > 0)
    };
    mode.factors()
        .iter()
        .fold(1u32, |product, file| product.saturating_mul(factor(file).unwrap_or(1)))
        .min(MAX_INSTANCES)
}

impl<'a> LiveSource<'a> {
    pub fn new(resolver: &'a Resolver<'a>, target: &'a Target, in_cgroups: bool) -> Self {
        let sees_everything = *target == Target::Cpus(None) && !in_cgroups;
        Self {
            resolver,
            target,
            sees_everything,
            terms: Vec::new(),
            known: HashMap::new(),
            constants: RefCell::default(),
        }
    }

    fn resolve(&self, text: &str, core_pmu: &str) -> Result<Vec<Event>, EventError> {
        let chips = if text.contains('?') { self.instances(AggregationMode::PerChip) } else { 1 };
        let mut events = Vec::new();
        for chip in 0..chips {
            let groups = self.resolver.for_formula(core_pmu).resolve_list(&text.replace('?', &chip.to_string()))?;
            events.extend(groups.into_iter().flat_map(|group| group.events));
        }
        events.iter_mut().filter(|_| chips > 1).for_each(|event| event.name = text.to_owned());
        Ok(events)
    }

    fn lack(&self, text: &str, error: &EventError) -> Lack {
        let machine = self.resolver.machine;
        match error {
            _ if machine.core_pmus().is_empty() => {
                Lack::fixable(format!("there is no core PMU. {}", no_core_pmu_advice(machine)))
            }
            EventError::MissingPmu { pmu, advice, .. } if !pmu.starts_with("cpu") => {
                Lack { reason: format!("there is no {pmu} PMU. {advice}"), fixable: advice.contains("modprobe") }
            }
            EventError::BadTerm { .. } | EventError::Syntax(_) | EventError::Refused { .. } => {
                Lack::lasting(error.to_string())
            }
            _ if self.resolver.tables.models().is_empty() => {
                Lack::fixable("no event table matches this CPU. `percache tables import` adds newer ones.")
            }
            _ => Lack::lasting(format!("this machine has no event {text}.")),
        }
    }

    fn intern(&mut self, events: Vec<Event>) -> usize {
        let same = |known: &Vec<Event>| {
            let alike = |(left, right): (&Event, &Event)| {
                left.encoding == right.encoding && left.pmu.name == right.pmu.name && left.only_cpus == right.only_cpus
            };
            known.len() == events.len() && known.iter().zip(&events).all(alike)
        };
        self.terms.iter().position(same).unwrap_or_else(|| {
            self.terms.push(events);
            self.terms.len() - 1
        })
    }
}

impl Source for LiveSource<'_> {
    fn term(&mut self, event: &str, core_pmu: &str, portable: bool) -> Result<usize, Lack> {
        let key = (event.to_owned(), core_pmu.to_owned());
        let term = self.known.get(&key).cloned().unwrap_or_else(|| {
            let term = self
                .resolve(event, core_pmu)
                .map_err(|error| self.lack(event, &error))
                .map(|events| self.intern(events));
            self.known.insert(key, term.clone());
            term
        })?;
        match self.terms[term].iter().find(|event| portable && event.pmu.is_uncore()) {
            Some(_) if !self.sees_everything => Err(Lack::fixable(
                "only an uncore PMU gives it, and that sees every process. Count the whole machine, with -a.",
            )),
            Some(event) if event.encoding.exclude_user || event.encoding.exclude_kernel => Err(Lack::fixable(
                "only an uncore PMU gives it, and that cannot tell user space from the kernel. Leave out :u and :k.",
            )),
            _ => Ok(term),
        }
    }

    fn core_pmus(&self, term: usize) -> Vec<String> {
        let on_cores = self.terms[term].iter().filter(|event| event.pmu.is_core() && self.resolver.machine.is_hybrid());
        on_cores.map(|event| event.pmu.name.clone()).collect()
    }

    fn constant(&self, tool: Tool) -> Option<u64> {
        *self
            .constants
            .borrow_mut()
            .entry(tool as u64)
            .or_insert_with(|| constant(tool, self.resolver.machine, self.target).ok().flatten())
    }

    fn instances(&self, mode: AggregationMode) -> u32 {
        count_instances(self.resolver.machine, mode)
    }

    fn watchdog_is_on(&self) -> bool {
        policy::nmi_watchdog_is_on()
    }
}
