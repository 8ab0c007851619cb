//! Resolves each event that the user typed into one [`Event`] for every PMU that it stands for.
//!
//! A name before slashes, as in `cpu/.../`, is first tried as a PMU's name or pattern. Otherwise it is a raw code or
//! the name of an event, which is looked for among the generic events, in the vendor's tables and in sysfs. One name
//! may give many events: one for each kind of core, or for each box of an uncore PMU. When a name is found nowhere, the
//! error says whether it is a likely typo, an event of another CPU, or one whose driver is missing.

use std::cell::Cell;
use std::rc::Rc;

use perf_event_open_sys::bindings::{
    HW_BREAKPOINT_R, HW_BREAKPOINT_W, HW_BREAKPOINT_X, PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW,
};

use super::error::{driver_is_loaded, missing_pmu_advice};
use super::generic::{self, Tool};
use super::syntax::{EventSpec, Head, Term, parse_events};
use super::terms::{Encoder, bad_term, raw_code};
use super::{Encoding, Event, EventError, Group, nearest};
use crate::event_tables::{Tables, models_with_event};
use crate::machine::{Machine, Pmu, pmu_name};
use crate::sorting::OrderBy;

/// Narrows the PMUs that a bare name opens on.
#[derive(Clone, Debug)]
pub enum PmuFilter {
    /// `--cputype`: of the core PMUs, only this one.
    CoreType(String),
    /// `--pmu-filter`: of the hardware PMUs, only those that match.
    Pattern(String),
}

impl PmuFilter {
    pub fn allows(&self, pmu: &Pmu) -> bool {
        match self {
            Self::CoreType(name) => !pmu.is_core() || pmu.name == *name,
            Self::Pattern(pattern) => !(pmu.is_core() || pmu.is_uncore()) || pmu_name::matches(pattern, &pmu.name),
        }
    }

    fn option(&self) -> String {
        match self {
            Self::CoreType(name) => format!("--cputype {name}"),
            Self::Pattern(pattern) => format!("--pmu-filter {pattern}"),
        }
    }
}

pub struct Resolver<'a> {
    pub machine: &'a Machine,
    pub tables: &'a Tables<'a>,
    pub filter: Option<PmuFilter>,
    /// Whether the error for an unknown name suggests similar ones. Finding them takes milliseconds.
    suggests: bool,
    next_origin: Cell<usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(machine: &'a Machine, tables: &'a Tables<'a>, filter: Option<PmuFilter>) -> Self {
        Self { machine, tables, filter, suggests: true, next_origin: Cell::new(0) }
    }

    fn encoder(&self) -> Encoder<'a> {
        Encoder { machine: self.machine, tables: self.tables, suggests: self.suggests }
    }

    /// Resolves the text of one `-e`. The groups are as typed; see [`super::regroup`].
    pub fn resolve_list(&self, text: &str) -> Result<Vec<Group>, EventError> {
        let mut groups = Vec::new();
        for spec in parse_events(text)? {
            let braced = spec.events.len() > 1;
            let events = spec.events.iter().map(|event| self.resolve(event)).collect::<Result<Vec<_>, _>>()?.concat();
            if braced {
                groups.push(Group { events, weak: spec.weak });
            } else {
                groups.extend(events.into_iter().map(Group::of_one));
            }
        }
        Ok(groups)
    }

    pub fn resolve(&self, spec: &EventSpec) -> Result<Vec<Event>, EventError> {
        refuse_unsupported_modifiers(spec)?;
        let terms = spec.terms.as_deref().unwrap_or_default();
        let mut events = match &spec.head {
            Head::Name(name) => self.named(spec, name)?,
            Head::Tracepoint { system, name } => self.tracepoints(spec, system, name)?,
            Head::Numeric { type_id, config } => vec![self.numeric(spec, *type_id, *config, terms)?],
            Head::Breakpoint { address, length, access } => vec![self.breakpoint(spec, *address, *length, access)?],
        };
        let mut origin = self.new_origin();
        for event in &mut events {
            spec.modifiers.apply(&mut event.encoding);
            event.modifiers = spec.modifiers;
            event.asks_for_samples |= spec.modifiers.has('S');
            event.origin = origin;
            // A glob of tracepoints names distinct events, not boxes of one.
            if matches!(spec.head, Head::Tracepoint { .. }) {
                origin = self.new_origin();
            }
        }
        Ok(events)
    }

    /// Returns a resolver for the events of a formula. Unless `core_pmu` is empty, it uses only that kind of core. The
    /// `origin` of its events is meaningless, and it makes no suggestions for unknown names.
    pub fn for_formula(&self, core_pmu: &str) -> Self {
        let filter =
            if core_pmu.is_empty() { self.filter.clone() } else { Some(PmuFilter::CoreType(core_pmu.to_owned())) };
        Self { suggests: false, ..Self::new(self.machine, self.tables, filter) }
    }

    pub fn new_origin(&self) -> usize {
        self.next_origin.replace(self.next_origin.get() + 1)
    }

    /// An event that `encoding` describes, with the typed terms on top.
    fn encoded(
        &self,
        spec: &EventSpec,
        name: &str,
        pmu: Rc<Pmu>,
        encoding: Encoding,
        terms: &[Term],
    ) -> Result<Event, EventError> {
        let mut event = Event { encoding, ..Event::new(name, pmu) };
        self.encoder().apply(&mut event, &spec.text, terms)?;
        Ok(event)
    }

    fn on_each(&self, spec: &EventSpec, pmus: Vec<Rc<Pmu>>, terms: &[Term]) -> Result<Vec<Event>, EventError> {
        let on = |pmu: Rc<Pmu>| self.encoded(spec, &spec.text, pmu.clone(), Encoding::new(pmu.type_id, 0), terms);
        let (events, errors): (Vec<_>, Vec<_>) = pmus.into_iter().map(on).partition(Result::is_ok);
        // A wildcard may match boxes that lack one of the terms. That is an error only if all of them do.
        if events.is_empty() { errors.into_iter().collect() } else { events.into_iter().collect() }
    }

    fn named(&self, spec: &EventSpec, name: &str) -> Result<Vec<Event>, EventError> {
        let terms = spec.terms.as_deref().unwrap_or_default();
        if spec.terms.is_some() {
            let pmus = match self.machine.pmu(name) {
                Some(exact) => vec![exact],
                None if name == "default_core" => self.machine.core_pmus().to_vec(),
                None => self.machine.pmus_where(|known| pmu_name::matches(name, known)),
            };
            if !pmus.is_empty() {
                return self.on_each(spec, pmus, terms);
            }
        }
        if let Some(code) = raw_code(name) {
            return Ok(vec![self.numeric(spec, PERF_TYPE_RAW, code, terms)?]);
        }
        let mut pmus = self.pmus_with_event(name);
        if pmus.is_empty() {
            return Err(self.explain_unknown(spec, name));
        }
        if let Some(filter) = &self.filter {
            pmus.retain(|pmu| filter.allows(pmu));
            if pmus.is_empty() {
                return Err(EventError::Filtered { event: spec.text.clone(), option: filter.option() });
            }
        }
        self.on_each(spec, pmus, &[&[Term { name: name.to_owned(), value: None }], terms].concat())
    }

    fn core_pmus_or_stand_in(&self) -> Vec<Rc<Pmu>> {
        match self.machine.core_pmus() {
            [] => vec![self.machine.absent_core_pmu()],
            pmus => pmus.to_vec(),
        }
    }

    /// Returns the PMUs that know an event by this name. It reads as little of sysfs as the name allows.
    fn pmus_with_event(&self, name: &str) -> Vec<Rc<Pmu>> {
        let tool = Tool::named(name);
        if generic::find(&generic::SOFTWARE, name).is_some() {
            return self.machine.pmu("software").into_iter().collect();
        } else if generic::core_event(name).is_some() {
            return self.core_pmus_or_stand_in();
        } else if tool.is_some_and(|tool| tool != Tool::Slots) {
            return self.machine.pmu("tool").into_iter().collect();
        }
        let rows = self.tables.events_named(name);
        // Intel's uncore PMUs share no event name with its cores. So a name that a core PMU knows is not looked for in
        // them, which saves reading a hundred boxes on a server.
        let on_cores = || self.machine.core_pmus().iter().any(|pmu| self.encoder().definition(pmu, name).is_some());
        let mut pmus = match (name.contains('.'), rows.iter().all(|found| found.row.pmu.is_empty())) {
            (true, true) => self.machine.core_pmus().to_vec(),
            (true, false) => self.machine.pmus_where(|pmu| rows.iter().any(|found| found.may_fit(pmu))),
            (false, true) if on_cores() => self.machine.pmus_where(|pmu| !pmu.starts_with("uncore_")),
            (false, _) => self.machine.pmus_where(|_| true),
        };
        pmus.retain(|pmu| self.encoder().definition(pmu, name).is_some());
        // Intel has a counter called `slots`, and Arm a constant.
        if pmus.is_empty() && tool.is_some() && self.machine.issue_slots().is_some() {
            pmus.extend(self.machine.pmu("tool"));
        }
        pmus
    }

    fn numeric(&self, spec: &EventSpec, type_id: u32, config: u64, terms: &[Term]) -> Result<Event, EventError> {
        let of_type = |pmus: Vec<Rc<Pmu>>| pmus.into_iter().find(|pmu| pmu.type_id == type_id);
        let (pmu, type_id) = if matches!(type_id, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE | PERF_TYPE_RAW) {
            let mut cores = self.core_pmus_or_stand_in();
            // The kernel sends raw codes to the big cores, unless `--cputype` picks the others.
            let chosen = self.filter.as_ref().and_then(|filter| cores.iter().find(|pmu| filter.allows(pmu)).cloned());
            match chosen.filter(|_| type_id == PERF_TYPE_RAW) {
                Some(pmu) => (Some(pmu.clone()), pmu.type_id),
                None => {
                    cores.order_by_key(|pmu| pmu.type_id != PERF_TYPE_RAW);
                    (cores.into_iter().next(), type_id)
                }
            }
        } else {
            (of_type(self.machine.pmus_where(|_| true)), type_id)
        };
        let pmu =
            pmu.ok_or_else(|| bad_term(&spec.text, format!("no PMU has type {type_id}; name the PMU instead")))?;
        self.encoded(spec, &spec.text, pmu, Encoding::new(type_id, config), terms)
    }

    fn breakpoint(
        &self,
        spec: &EventSpec,
        address: u64,
        length: Option<u64>,
        access: &str,
    ) -> Result<Event, EventError> {
        let bit = |letter, bit| if access.contains(letter) { bit } else { 0 };
        let breakpoint_access = bit('r', HW_BREAKPOINT_R) | bit('w', HW_BREAKPOINT_W) | bit('x', HW_BREAKPOINT_X);
        // An instruction breakpoint is as long as a pointer on x86, and as an instruction on arm64.
        let usual = if access == "x" && !cfg!(target_arch = "aarch64") { 8 } else { 4 };
        let pmu = self.machine.kernel_pmu("breakpoint");
        let config = [0, address, length.unwrap_or(usual), 0, 0];
        let encoding = Encoding { type_id: pmu.type_id, config, breakpoint_access, ..Encoding::default() };
        self.encoded(spec, &spec.text, pmu, encoding, spec.terms.as_deref().unwrap_or_default())
    }

    fn tracepoints(&self, spec: &EventSpec, system: &str, name: &str) -> Result<Vec<Event>, EventError> {
        if !self.pmus_with_event(system).is_empty() && name.len() < 4 {
            return Err(bad_term(
                &spec.text,
                format!("'{name}' is not a list of modifiers; the letters are ukhGHIpPDeWX"),
            ));
        }
        let tracefs =
            self.machine.tracefs().map_err(|source| EventError::Tracefs { event: spec.text.clone(), source })?;
        let fits = |pattern, text: &str| glob::Pattern::new(pattern).is_ok_and(|glob| glob.matches(text));
        let pmu = self.machine.kernel_pmu("tracepoint");
        // What follows the tracepoint's name is kept, so that `sched:*:k` shows each with `:k`.
        let suffix = &spec.text[system.len() + 1 + name.len()..];
        let mut events = Vec::new();
        for (system, found) in tracefs.tracepoints(|known| fits(system, known)) {
            if let Some(id) = fits(name, &found).then(|| tracefs.id(&system, &found)).flatten() {
                let (name, terms) = (format!("{system}:{found}{suffix}"), spec.terms.as_deref().unwrap_or_default());
                events.push(self.encoded(spec, &name, pmu.clone(), Encoding::new(pmu.type_id, id), terms)?);
            }
        }
        if events.is_empty() {
            let name = format!("{system}:{name}");
            let known = tracefs.tracepoints(|_| true).into_iter().map(|(system, name)| format!("{system}:{name}"));
            return Err(EventError::Unknown { nearest: nearest(&name, known), name });
        }
        Ok(events)
    }

    fn explain_unknown(&self, spec: &EventSpec, name: &str) -> EventError {
        let (event, name) = (spec.text.clone(), name.to_owned());
        let wanted_pmu = match self.tables.events_named(&name).first() {
            Some(found) if found.row.pmu.is_empty() => Some("cpu"),
            Some(found) => Some(found.row.pmu),
            None => spec.terms.as_ref().map(|_| name.as_str()),
        };
        if let Some((pmu, advice)) = wanted_pmu.and_then(|pmu| Some((pmu, missing_pmu_advice(self.machine, pmu)?))) {
            let driver_is_loaded = driver_is_loaded(self.machine, pmu);
            return EventError::MissingPmu { event, pmu: pmu.to_owned(), advice, driver_is_loaded };
        }
        if name.starts_with("sdt_") || name.ends_with(".c") || name.ends_with(".o") {
            return EventError::Refused { event, feature: "BPF or an SDT probe".into(), advice: "Count it with perf." };
        }
        if !self.suggests {
            return EventError::Unknown { name, nearest: Vec::new() };
        }
        let known = self.known_names();
        let models = models_with_event(&name);
        let cpu = self.machine.cpu_id(None).map_or("its model is unknown".to_owned(), |id| id.to_string());
        if spec.terms.is_some() && models.is_empty() {
            let pmus = self.machine.pmu_names().iter().map(|pmu| pmu_name::base_name(pmu).to_owned());
            return EventError::UnknownPmu { nearest: nearest(&name, pmus.chain(known)), event, name };
        }
        let nearest = nearest(&name, known);
        match (&models[..], self.tables.models()) {
            (_, []) if nearest.is_empty() || !models.is_empty() => EventError::NoTable { name, cpu },
            ([], _) => EventError::Unknown { name, nearest },
            (_, here) => {
                let more = if models.len() > 3 { format!(" and {} more", models.len() - 3) } else { String::new() };
                let models = models[..models.len().min(3)].join(", ") + &more;
                EventError::OtherCpu { name, models, here: format!("this is {}", here.join(" and ")), nearest }
            }
        }
    }

    fn known_names(&self) -> Vec<String> {
        let generic = generic::HARDWARE.iter().chain(&generic::SOFTWARE).flat_map(|event| event.names.iter().copied());
        let tools = generic::TOOLS.iter().map(|(_, name, _)| *name);
        let pmus = self.machine.pmus_where(|_| true);
        let aliases = pmus.iter().flat_map(|pmu| pmu.alias_names());
        let names = generic.chain(tools).chain(aliases).chain(self.tables.events().map(|found| found.row.name));
        names.map(str::to_owned).chain(generic::cache_events().into_iter().map(|(name, ..)| name)).collect()
    }
}

fn refuse_unsupported_modifiers(spec: &EventSpec) -> Result<(), EventError> {
    let refused = [('b', "BPF counters (the modifier b)"), ('R', "TPEBS retire latency (the modifier R)")];
    match refused.iter().find(|(letter, _)| spec.modifiers.has(*letter)) {
        Some((_, feature)) => Err(EventError::Refused {
            event: spec.text.clone(),
            feature: (*feature).to_owned(),
            advice: "Drop the modifier.",
        }),
        None => Ok(()),
    }
}
