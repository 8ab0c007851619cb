//! Resolves the events that formulas name on this machine, and numbers them as terms.

use std::cell::RefCell;

use crate::analysis::counts::metrics::{EventSource, MAX_INSTANCES};
use crate::collect::counters::Prober;
use crate::collect::counters::constants::constant;
use crate::collect::workload::Target;
use crate::event::{Event, EventError, Resolver, Tool, driver_module, no_core_pmu_advice};
use crate::machine::{CpuId, Machine, PmuKind, pmu_name, policy};
use crate::metric::{AggregationMode, Lack};
use crate::sorting::SortedMap;

pub struct LiveSource<'a> {
    resolver: &'a Resolver<'a>,
    target: &'a Target,
    /// Whether uncore counts would cover the same work as core counts.
    sees_everything: bool,
    /// Whether `--all-user` or `--all-kernel` will be applied to every event.
    pub is_restricted: bool,
    prober: Prober<'a>,
    /// For each uncore term that has been tried, why the driver refuses its event, if it does.
    refusals: SortedMap<usize, Option<Lack>>,
    /// Each term's event, on every PMU that it opens on. Two spellings of one event are one term.
    pub terms: Vec<Vec<Event>>,
    known: SortedMap<(String, String, bool), Result<usize, Lack>>,
    constants: RefCell<SortedMap<u64, Option<u64>>>,
}

/// Returns the number of chips or cores of a POWER machine, or 1 if the hypervisor does not say.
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
            is_restricted: false,
            prober: Prober::new(resolver),
            refusals: SortedMap::default(),
            terms: Vec::new(),
            known: SortedMap::default(),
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

    fn lack(&self, text: &str, portable: bool, error: &EventError) -> Lack {
        let machine = self.resolver.machine;
        match error {
            _ if machine.core_pmus().is_empty() => {
                Lack::fixable(format!("there is no core PMU. {}", no_core_pmu_advice(machine)))
            }
            EventError::MissingPmu { pmu, advice, driver_is_loaded, .. } if !pmu.starts_with("cpu") => {
                let reason = format!("there is no {pmu} PMU. {advice}");
                let can_load_driver = driver_module(pmu).is_some() && !driver_is_loaded;
                if can_load_driver { Lack::fixable(reason) } else { Lack::lasting(reason) }
            }
            EventError::BadTerm { .. }
            | EventError::Syntax(_)
            | EventError::Refused { .. }
            | EventError::RefusedTerm { .. } => Lack::lasting(error.to_string()),
            // Arm's driver names the architected events, so a portable metric needs no table there.
            _ if self.resolver.tables.models().is_empty() && !(portable && self.is_arm()) => {
                Lack::fixable("no event table matches this CPU. `percache tables import` adds newer ones.")
            }
            _ => Lack::lasting(format!("this machine has no event {text}.")),
        }
    }

    fn is_arm(&self) -> bool {
        matches!(self.resolver.tables.cpu(), Some(CpuId::Arm64(_)))
    }

    /// Fails if the term is an uncore event that would make a portable metric wrong. The metric's next definition is
    /// then tried.
    fn check_uncore(&mut self, term: usize) -> Result<(), Lack> {
        let Some(event) = self.terms[term].iter().find(|event| event.pmu.is_uncore()) else { return Ok(()) };
        if !self.sees_everything {
            return Err(Lack::fixable(
                "it needs an uncore PMU, which sees the work of every process. Count the whole machine, with -a.",
            ));
        } else if self.is_restricted || event.encoding.exclude_user || event.encoding.exclude_kernel {
            return Err(Lack::fixable(
                "it needs an uncore PMU, which cannot tell user space from the kernel. Leave out :u and :k.",
            ));
        }
        // A table lists the events of every kind of node that a mesh can have, and only the driver knows which it has.
        let refusal = self.refusals.entry(term).or_insert_with(|| {
            let PmuKind::Uncore(readers) = &event.pmu.kind else { return None };
            self.prober.is_unknown_to_driver(event, readers.first()?).then(|| {
                let pmu = pmu_name::family(&event.pmu.name);
                Lack::decisive(format!("this machine's {pmu} PMU does not count {}.", event.name))
            })
        });
        refusal.clone().map_or(Ok(()), Err)
    }

    /// Arm's kinds of core share the names of their events, so a term is only whole if every kind has its event.
    fn check_kinds_of_core(&self, term: usize, core_pmu: &str) -> Result<(), Lack> {
        let (events, kinds) = (&self.terms[term], self.resolver.machine.core_pmus().len());
        if self.is_arm() && core_pmu.is_empty() && events[0].pmu.is_core() && events.len() < kinds {
            return Err(Lack::lasting(format!("only some kinds of core have {}.", events[0].name)));
        }
        Ok(())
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

impl EventSource for LiveSource<'_> {
    fn term(&mut self, event: &str, core_pmu: &str, portable: bool) -> Result<usize, Lack> {
        let key = (event.to_owned(), core_pmu.to_owned(), portable);
        let term = self.known.get(&key).cloned().unwrap_or_else(|| {
            let term = self
                .resolve(event, core_pmu)
                .map_err(|error| self.lack(event, portable, &error))
                .map(|events| self.intern(events));
            self.known.insert(key, term.clone());
            term
        })?;
        if portable {
            self.check_uncore(term)?;
            self.check_kinds_of_core(term, core_pmu)?;
        }
        Ok(term)
    }

    fn counts_one_privilege(&self) -> bool {
        self.is_restricted || self.prober.kernel().is_err() && self.prober.user_space().is_ok()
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
