//! The events of a recording, with the attributes and CPUs that each is opened with.

use std::rc::Rc;

use perf_event_open_sys::bindings as abi;

use super::error::usage;
use super::memory_events::{self, MemoryPmus, is_spe};
use super::{Choice, Kinds, Need, Privilege, Rate, Request, SamplingError};
use crate::collect::workload::{Start, Target, cpus_open_to_target, usable_cpus};
use crate::event::{Encoding, Event, Group, Resolver, regroup};
use crate::machine::descendants::Descendants;
use crate::machine::{CpuSet, Machine, Pmu, PmuKind, policy};
use crate::perfdata::{Attr, Destination, Sampler, Sampling, flag};

const USUAL_HERTZ: u64 = 4000;
/// The largest minimum sampling interval that an SPE unit can have.
const SPE_INTERVAL: u64 = 4096;
/// In operations. Without its latency filter, SPE keeps every load and store that it picks, so it has to pick fewer.
const UNFILTERED_SPE_INTERVAL: u64 = 16384;
const IBS_LEAST_PERIOD: u64 = 0x90;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Samples,
    /// Its samples come as a trace, in a buffer of their own.
    Trace,
    /// It only reports tasks and mappings.
    Tracking,
    /// It takes over from the first event on a long run. The file lists the two as one event.
    SlowTimer,
}

#[derive(Clone, Debug)]
pub struct Planned {
    pub name: String,
    pub pmu: Rc<Pmu>,
    pub encoding: Encoding,
    /// The sampling period, or the frequency if the attribute's flags say so.
    pub period: u64,
    pub sampling: Sampling,
    pub cpus: CpuSet,
    pub role: Role,
    /// Whether it belongs to the group of the event before it.
    pub is_member: bool,
    /// The precision may be lowered to this.
    pub least_precision: u8,
}

impl Planned {
    pub fn attr(&self, ids: Vec<u64>) -> Attr {
        // The kernel's part of a chain needs the same privilege as samples in the kernel, even where it would be empty.
        let has_user_chains = self.encoding.exclude_kernel && self.sampling.has(abi::PERF_SAMPLE_CALLCHAIN);
        let flags = self.sampling.flags | flag::when(has_user_chains, flag::NO_KERNEL_CHAIN);
        let sampling = Some(Sampling { flags, ..self.sampling });
        Attr { encoding: self.encoding, sample_period: self.period, sampling, ids }
    }
}

pub struct Plan {
    pub sampler: Sampler,
    /// Why the timer stands in for the hardware.
    pub fallback: Option<String>,
    pub events: Vec<Planned>,
    pub notes: Vec<String>,
}

/// The CPUs to sample on.
pub fn cpus(machine: &Machine, request: &Request, notes: &mut Vec<String>) -> Result<CpuSet, SamplingError> {
    Ok(match (&request.target, &request.only_cpus) {
        (Target::Cpus(wanted), _) => usable_cpus(machine, wanted.as_ref(), notes)?,
        (_, Some(wanted)) => usable_cpus(machine, Some(wanted), notes)?,
        // A child may be in another cpuset than its parent.
        (Target::Processes(ids), None) if request.inherit => cpus_open_to_target(
            machine,
            &Target::Processes(ids.iter().copied().chain(Descendants::of(ids).visible).collect()),
        )?,
        (target, None) => cpus_open_to_target(machine, target)?,
    })
}

/// The sampling frequency in hertz, lowered to the kernel's limit. `None` if the request gives a period.
pub fn frequency(request: &Request, notes: &mut Vec<String>) -> Result<Option<u64>, SamplingError> {
    let limit = policy::max_sample_rate().unwrap_or(u64::MAX).max(1);
    let (hertz, strict) = match request.rate {
        Some(Rate::Period(_)) => return Ok(None),
        Some(Rate::Highest) => (limit, false),
        Some(Rate::Frequency { hertz, strict }) => (hertz, strict),
        None => (USUAL_HERTZ, false),
    };
    let fix = format!("To raise it: sudo sysctl kernel.perf_event_max_sample_rate={hertz}");
    if hertz > limit && strict {
        return usage(format!("-F {hertz} is above the kernel's limit of {limit} Hz\n{fix}"));
    }
    notes.extend(
        (hertz > limit).then(|| format!("Sampling at the kernel's limit of {limit} Hz, not at {hertz}.\n{fix}")),
    );
    Ok(Some(hertz.min(limit)))
}

/// The settings that all events of a recording share. `parts` are the fields that their samples should hold.
pub fn sampling(request: &Request, parts: u32, clock: Option<i32>) -> Sampling {
    let parts = parts | request.parts | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME;
    let chain = request.call_graph.map_or(0, |_| abi::PERF_SAMPLE_CALLCHAIN);
    let flags = flag::SAMPLE_ID_ALL
        | flag::when(request.inherit && !matches!(request.target, Target::Cpus(_)), flag::INHERIT)
        | flag::when(request.target == Target::Command && request.start == Start::AtOnce, flag::ENABLE_ON_EXEC)
        | flag::when(request.call_graph.is_some_and(|graph| !graph.kernel), flag::NO_KERNEL_CHAIN)
        | flag::when(request.call_graph.is_some_and(|graph| !graph.user), flag::NO_USER_CHAIN)
        | flag::when(clock.is_some(), flag::OWN_CLOCK);
    Sampling {
        sample_type: (parts | chain).into(),
        read_format: (abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST).into(),
        flags,
        clock: clock.unwrap_or(0),
        ..Sampling::default()
    }
}

/// The machine's own sampler, and whether it takes loads and stores.
type OwnSampler = (Sampler, Kinds);

/// The groups that the request names.
fn groups(
    resolver: &Resolver,
    request: &Request,
    notes: &mut Vec<String>,
) -> Result<(Vec<Group>, Option<OwnSampler>), SamplingError> {
    let (named, others): (Vec<&String>, Vec<_>) =
        request.events.iter().partition(|list| memory_events::are_named_in(list));
    let (mut lists, mut own) = (Vec::new(), None);
    if others.is_empty() || !named.is_empty() {
        let pmus = MemoryPmus::find(resolver.machine)?;
        let kinds = if named.is_empty() {
            request.kinds
        } else {
            pmus.kinds_in(named.iter().flat_map(|list| list.split(',')))?
        };
        lists = pmus.events(kinds, request.least_latency, request.for_sharing)?;
        notes.extend(pmus.caveat(kinds, request.least_latency, request.for_sharing).map(str::to_owned));
        own = Some((pmus.sampler, kinds));
    } else if request.least_latency.is_some() {
        return usage(
            "--ldlat is for the memory events that `-e list` shows\nPut the threshold in the event, as in cpu/mem-loads,ldlat=50/P.",
        );
    }
    let groups = lists.iter().chain(others).map(|list| resolver.resolve_list(list)).collect::<Result<Vec<_>, _>>()?;
    Ok((regroup(groups.concat(), resolver), own))
}

/// The sampler that an event typed in full belongs to.
fn sampler_of(event: &Event) -> Option<Sampler> {
    match event.pmu.name.as_str() {
        "ibs_op" => Some(Sampler::Ibs),
        name if is_spe(name) => Some(Sampler::Spe),
        _ if event.pmu.format("ldlat").is_some() => (event.encoding.precise > 0).then_some(Sampler::Pebs),
        _ => (event.pmu.is_core() && event.name.contains("mem-")).then_some(Sampler::Power),
    }
}

fn check_samples(event: &Event, request: &Request) -> Result<(), SamplingError> {
    let problem = if event.encoding.tool().is_some() || event.pmu.is_uncore() {
        "can only be counted\nCount it with `percache stat`."
    } else if event.modifiers.has('S') {
        "has the modifier S, which percache does not support\nDrop it."
    } else if event.encoding.type_id == abi::PERF_TYPE_TRACEPOINT && request.destination == Destination::StandardOutput
    {
        "is a tracepoint, and percache cannot send its format through a pipe\nRecord to a file."
    } else if event.pmu.name == "intel_pt" || event.pmu.name == "intel_bts" || event.pmu.name == "cs_etm" {
        "is an instruction trace, which percache does not record\nUse perf."
    } else if is_spe(&event.pmu.name) && matches!(request.rate, Some(Rate::Frequency { .. } | Rate::Highest)) {
        "is Arm SPE, which takes no frequency\nGive a period, in operations, with -c."
    } else {
        return Ok(());
    };
    usage(format!("'{}' {problem}", event.name))
}

/// Whether the event gives this term of its PMU a value other than 0.
fn has_term(event: &Event, name: &str) -> bool {
    event.pmu.format(name).is_some_and(|format| event.encoding.config[format.word] & format.bits != 0)
}

/// An event's sampling period, or `None` if it is sampled by frequency.
fn period(event: &Event, request: &Request) -> Result<Option<u64>, SamplingError> {
    let period = match request.rate {
        _ if event.sample_period > 0 => Some(event.sample_period),
        Some(Rate::Period(period)) => Some(period),
        Some(_) => None,
        None if is_spe(&event.pmu.name) && request.for_sharing && !has_term(event, "min_latency") => {
            Some(UNFILTERED_SPE_INTERVAL)
        }
        None if is_spe(&event.pmu.name) => Some(least_spe_interval(&event.pmu).unwrap_or(SPE_INTERVAL)),
        None => matches!(event.encoding.type_id, abi::PERF_TYPE_TRACEPOINT | abi::PERF_TYPE_BREAKPOINT).then_some(1),
    };
    if event.pmu.name == "ibs_op" && period.is_some_and(|period| period < IBS_LEAST_PERIOD) {
        return usage(format!("the period is too short for IBS\nGive -c {IBS_LEAST_PERIOD} or more."));
    }
    Ok(period)
}

pub fn least_spe_interval(pmu: &Pmu) -> Option<u64> {
    pmu.attribute("caps/min_interval")?.parse().ok().filter(|&interval| interval > 0)
}

fn cpus_of(event: &Event, wanted: &CpuSet) -> CpuSet {
    let of_pmu = match &event.pmu.kind {
        PmuKind::Core(cpus) => cpus.clone(),
        _ => event.pmu.attribute("cpumask").and_then(|mask| mask.parse().ok()),
    };
    of_pmu.iter().chain(&event.only_cpus).fold(wanted.clone(), |cpus, limit| cpus.intersection(limit))
}

/// The fields that each sample of this request's memory events should hold.
fn memory_parts(machine: &Machine, request: &Request, kinds: Kinds) -> u32 {
    // Only Arm has no use for the form with three latencies.
    let is_arm = machine.cpu_id(None).is_some_and(|id| id.architecture() == "arm64");
    let weight = if is_arm { abi::PERF_SAMPLE_WEIGHT } else { abi::PERF_SAMPLE_WEIGHT_STRUCT };
    let parts = [
        (true, abi::PERF_SAMPLE_ADDR | abi::PERF_SAMPLE_DATA_SRC),
        (kinds.loads || request.for_sharing || request.weights, weight),
        (request.for_sharing || matches!(request.target, Target::Cpus(_)), abi::PERF_SAMPLE_CPU),
        (request.physical != Need::No, abi::PERF_SAMPLE_PHYS_ADDR),
    ];
    parts.into_iter().filter(|(is_wanted, _)| *is_wanted).map(|(_, part)| part).sum()
}

impl Plan {
    /// Plans the events of `-e`, or without any, the machine's own memory events.
    pub fn for_hardware(resolver: &Resolver, request: &Request) -> Result<Self, SamplingError> {
        let (machine, mut notes) = (resolver.machine, Vec::new());
        let (groups, own) = groups(resolver, request, &mut notes)?;
        let typed = || groups.iter().flat_map(|group| &group.events);
        typed().try_for_each(|event| check_samples(event, request))?;
        let sampler = own.map(|(sampler, _)| sampler).or_else(|| typed().find_map(sampler_of)).unwrap_or_default();
        if let Choice::Hardware(Some(wanted)) = request.choice
            && wanted != sampler
        {
            let (wanted, found) = (wanted.name(), sampler.name());
            return usage(format!(
                "--sampler {wanted} does not fit these events, whose sampler is '{found}'\nDrop it."
            ));
        }
        let parts = memory_parts(machine, request, own.map_or(request.kinds, |(_, kinds)| kinds));
        let has_trace = typed().any(|event| is_spe(&event.pmu.name));
        let common = sampling(request, parts | if has_trace { abi::PERF_SAMPLE_CPU } else { 0 }, request.clock);
        if has_trace && request.clock.is_some() {
            return usage(
                "--clockid cannot be used with Arm SPE, whose timestamps follow the kernel's own clock\nDrop \
                 it.",
            );
        }
        let (wanted, mut events) = (cpus(machine, request, &mut notes)?, Vec::new());
        for group in &groups {
            let cpus = group.events.iter().fold(wanted.clone(), |cpus, event| cpus_of(event, &cpus));
            for (position, event) in group.events.iter().enumerate().filter(|_| !cpus.is_empty()) {
                let flags = common.flags & !flag::when(position > 0, flag::ENABLE_ON_EXEC);
                let mut planned = planned(event, request, Sampling { flags, ..common }, &mut notes)?;
                if event.modifiers.has('P') && memory_events::would_take_the_stores_counter(event, typed()) {
                    planned.encoding.precise = planned.encoding.precise.min(2);
                }
                // A memory event that is not precise has no address.
                let least_precision = planned.least_precision.max(planned.encoding.precise.min(own.is_some().into()));
                events.push(Planned { cpus: cpus.clone(), is_member: position > 0, least_precision, ..planned });
            }
        }
        if events.is_empty() {
            return usage(format!("none of the events exists on CPU {wanted}\nChoose other CPUs, or other events."));
        }
        let mut plan = Self { sampler, fallback: None, events, notes };
        plan.add_tracking(machine, request, &wanted, request.switches || has_trace)?;
        Ok(plan)
    }

    /// Makes the kernel report new tasks and mappings. The first event does that if it is on everywhere and all the
    /// time. Otherwise a dummy event is added for it.
    pub fn add_tracking(
        &mut self,
        machine: &Machine,
        request: &Request,
        cpus: &CpuSet,
        switches: bool,
    ) -> Result<(), SamplingError> {
        let flags = flag::TASKS_AND_MAPPINGS
            | flag::when(request.build_ids, flag::BUILD_IDS)
            | flag::when(switches, flag::SWITCHES);
        let first = &self.events[0];
        // A program maps its files on whichever CPU it is, sampled or not.
        let is_narrowed = request.only_cpus.is_some() || matches!(request.target, Target::Cpus(Some(_)));
        let everywhere = if is_narrowed { machine.online()? } else { cpus };
        let is_always_on = request.start == Start::AtOnce && request.control.is_none();
        // Reading the whole machine's mappings takes too long to have samples pile up meanwhile.
        let is_task = !matches!(request.target, Target::Cpus(_));
        if first.role == Role::Samples && first.cpus == *everywhere && is_always_on && is_task {
            let trackers = self
                .events
                .iter_mut()
                .enumerate()
                .filter(|(index, event)| *index == 0 || event.role == Role::SlowTimer);
            trackers.for_each(|(_, event)| event.sampling.flags |= flags);
        } else {
            let kept = first.sampling.flags & (flag::SAMPLE_ID_ALL | flag::INHERIT | flag::OWN_CLOCK);
            let flags = flags | kept | flag::when(request.target == Target::Command, flag::ENABLE_ON_EXEC);
            self.events.push(Planned {
                name: "dummy:u".to_owned(),
                pmu: machine.kernel_pmu("software"),
                encoding: Encoding::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into()).user_only(),
                period: 1,
                sampling: Sampling { flags, ..first.sampling },
                cpus: everywhere.clone(),
                role: Role::Tracking,
                is_member: false,
                least_precision: 0,
            });
        }
        if self.events.iter().filter(|event| event.role != Role::SlowTimer).count() > 1 {
            self.events
                .iter_mut()
                .for_each(|event| event.sampling.sample_type |= u64::from(abi::PERF_SAMPLE_IDENTIFIER));
        }
        Ok(())
    }

    /// What the user should know about the callers that the samples will have.
    pub fn note_on_callers(&self, request: &Request) -> Option<&'static str> {
        match (self.sampler, request.call_graph?.stands_for_dwarf) {
            (Sampler::Spe, _) => Some("Arm SPE gives no call chains, so its samples will have none."),
            (_, false) => None,
            (Sampler::Timer, true) => Some(
                "--call-graph dwarf: recording callers by frame pointers instead, so a stack size has no effect. Each \
                 finding still shows its nearest callers. For whole call chains, build with -fno-omit-frame-pointer.",
            ),
            (_, true) => Some(
                "--call-graph dwarf: recording callers by frame pointers instead, so a stack size has no effect. For \
                 whole call chains, build with -fno-omit-frame-pointer.",
            ),
        }
    }

    pub fn sees_kernel(&self) -> bool {
        self.events.iter().any(|event| !event.encoding.exclude_kernel)
    }
}

/// Plans one event. The caller fills in its CPUs.
fn planned(
    event: &Event,
    request: &Request,
    mut sampling: Sampling,
    notes: &mut Vec<String>,
) -> Result<Planned, SamplingError> {
    let mut encoding = event.encoding;
    if request.privilege != Privilege::AsAllowed {
        (encoding.exclude_user, encoding.exclude_kernel) =
            (request.privilege == Privilege::Kernel, request.privilege == Privilege::User);
    }
    let period = match period(event, request)? {
        Some(period) => period,
        None => {
            sampling.flags |= flag::FREQUENCY;
            sampling.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
            frequency(request, notes)?.unwrap_or(USUAL_HERTZ)
        }
    };
    if encoding.type_id == abi::PERF_TYPE_TRACEPOINT {
        sampling.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
    }
    if has_term(event, "pa_enable") {
        sampling.sample_type |= u64::from(abi::PERF_SAMPLE_PHYS_ADDR);
    }
    Ok(Planned {
        name: event.name.clone(),
        pmu: event.pmu.clone(),
        encoding,
        period,
        sampling,
        cpus: CpuSet::default(),
        role: if is_spe(&event.pmu.name) { Role::Trace } else { Role::Samples },
        is_member: false,
        least_precision: if event.modifiers.has('P') { 0 } else { encoding.precise },
    })
}
