//! Decides on which CPUs and threads each event of a request is opened.
//!
//! A task normally gets one counter that follows it to any CPU. If the rows split the machine, as with `--per-cache`,
//! it needs a counter on each CPU that it may run on. That is not done always, because each thread that the task starts
//! has to copy all of those counters.
//!
//! An event of one kind of core is opened only on the CPUs of that kind. An uncore event is opened once in each domain,
//! on the CPU that its driver names. The members of a group must be counted together, so a group gets the CPUs that all
//! of its members have.

use std::ffi::OsString;
use std::ops::Range;

use foldhash::HashMap;

use super::StatError;
use super::constants::constant;
use super::metrics::Packed;
use crate::analysis::counts::{Plan, PlannedEvent, PlannedMetric, PmuRole, lacks_reference_event};
use crate::collect::workload::{Target, cpus_open_to_target, find_threads, usable_cpus};
use crate::event::{Event, Group, meaning};
use crate::machine::descendants::Descendants;
use crate::machine::process::Thread;
use crate::machine::{
    CacheDetail, CacheLabel, CpuSet, Grouping, Machine, Parts, PmuKind, Scopes, domain_of_mask, pmu_name,
};
use crate::note::Note;
use crate::report::first_few;
use crate::report::stat::{OF_PROCESSES, OF_THREADS, SYSTEM_WIDE};
use crate::sorting::SortedSet;

pub struct Request {
    pub target: Target,
    /// The command to run. If it is not the target, it only sets how long the run lasts.
    pub command: Vec<OsString>,
    pub groups: Vec<Group>,
    /// The origins of the default events. No note is printed if one of them cannot be counted.
    pub optional: SortedSet<usize>,
    /// The origins of the events that only feed a default metric, and have no row.
    pub hidden: SortedSet<usize>,
    pub metrics: Vec<PlannedMetric>,
    pub grouping: Grouping,
    /// Count a task on each CPU apart, whatever the grouping.
    pub split_cpus: bool,
    /// Find each uncore PMU's domain even if this grouping does not need it, because the readings may be regrouped
    /// later.
    pub for_any_grouping: bool,
    pub for_each_cgroup: bool,
    pub inherit: bool,
    /// Also count the processes that the target's processes have started already. perf does not.
    pub follows_children: bool,
    /// As in perf, a group that is not weak is counted whole or not at all, and one that is too large is no error.
    pub whole_groups: bool,
}

impl Request {
    /// Makes a request for `groups`, and for the events that the metrics in `packed` need.
    pub fn new(
        target: Target,
        command: Vec<OsString>,
        mut groups: Vec<Group>,
        packed: Packed,
        machine: &Machine,
    ) -> Self {
        // A vendor's metric expects each kind of core's count to be scaled to the whole run.
        let split_cpus =
            packed.mixes_core_kinds(machine) || packed.metrics.is_empty() && lacks_reference_event(&groups, machine);
        groups.extend(packed.groups);
        Self {
            target,
            command,
            groups,
            optional: SortedSet::new(),
            hidden: packed.hidden,
            metrics: packed.metrics,
            grouping: Grouping::Global,
            split_cpus,
            for_any_grouping: false,
            for_each_cgroup: false,
            inherit: true,
            follows_children: false,
            whole_groups: false,
        }
    }

    fn core_events(&self) -> impl Iterator<Item = &Event> {
        self.groups.iter().flat_map(|group| &group.events).filter(|event| event.pmu.is_core())
    }

    /// Whether each thread that a command starts is to have its own counts.
    pub fn follows_exits(&self) -> bool {
        self.target == Target::Command && self.grouping == Grouping::Thread && self.inherit
    }
}

/// A group of events, as positions in the plan. A weak group may be split if it does not fit the PMU.
#[derive(Clone, Debug)]
pub struct PlannedGroup {
    pub members: Vec<usize>,
    pub weak: bool,
}

/// A plan, with the details that are needed to open it and are not stored in a recording.
pub struct Planned {
    pub plan: Plan,
    pub groups: Vec<PlannedGroup>,
    /// See [`Request::whole_groups`].
    pub whole_groups: bool,
    /// The resolved event that each of the plan's events was made from.
    pub sources: Vec<Event>,
    pub notes: Vec<Note>,
}

struct Planner<'a> {
    machine: &'a Machine,
    request: &'a Request,
    /// The CPUs to open on. `None` where counters follow their tasks.
    cpus: Option<CpuSet>,
    counts_tasks: bool,
    domains: HashMap<String, Grouping>,
}

/// Makes the plan for a request. Nothing is opened yet.
pub fn plan_run(machine: &Machine, request: &Request) -> Result<Planned, StatError> {
    let mut planned = plan(machine, request)?;
    for event in &mut planned.plan.events {
        let Some(tool) = event.encoding.tool().filter(|tool| !tool.is_time()) else { continue };
        event.snapshot = true;
        event.refusal =
            constant(tool, machine, &request.target)?.is_none().then(|| "this machine does not report it.".to_owned());
    }
    Ok(planned)
}

fn plan(machine: &Machine, request: &Request) -> Result<Planned, StatError> {
    let mut notes = Vec::new();
    let mut threads = find_threads(&request.target, &request.command)?;
    let with_children = add_children(request, &mut threads, &mut notes);
    let cpus = match &request.target {
        Target::Cpus(wanted) => Some(usable_cpus(machine, wanted.as_ref(), &mut notes)?),
        _ if request.grouping.splits_cpus() || request.split_cpus || request.follows_exits() => {
            Some(cpus_open_to_target(machine, &with_children)?)
        }
        _ => None,
    };
    let mut planner =
        Planner { machine, request, cpus, counts_tasks: !threads.is_empty(), domains: HashMap::default() };
    let all_threads = request.target == Target::AllThreads;
    let mut plan = Plan {
        subject: subject(request),
        events: Vec::new(),
        metrics: request.metrics.clone(),
        separate_threads: !threads.is_empty()
            && (request.target != Target::Command || request.follows_exits() || !request.inherit),
        threads,
        all_threads,
        for_each_cgroup: request.for_each_cgroup,
        may_be_virtual: request.core_events().next().is_some() && machine.may_be_virtual(),
    };
    let (mut groups, mut sources) = (Vec::new(), Vec::new());
    for group in &request.groups {
        let members = planner.add_group(group, &mut plan.events)?;
        if !members.is_empty() {
            groups.push(PlannedGroup { members: members.collect(), weak: group.weak });
            sources.extend(group.events.iter().cloned());
        }
    }
    let mut seen: SortedSet<usize> =
        plan.events.iter().map(|event| event.origin).chain(request.optional.clone()).collect();
    for event in request.groups.iter().flat_map(|group| &group.events).filter(|event| seen.insert(event.origin)) {
        notes
            .push(format!("{} is left out: the {} PMU counts on none of the chosen CPUs.", event.name, event.pmu.name));
    }
    if plan.events.is_empty() && !request.groups.is_empty() {
        return Err(StatError::NothingToCount(notes.join("\n")));
    }
    if let Some(event) = sources.iter().find(|event| event.asks_for_samples) {
        notes.push(format!("{}: period= and :S only affect sampling, so they change nothing in a count.", event.name));
    }
    Ok(Planned {
        plan,
        groups,
        whole_groups: request.whole_groups,
        sources,
        notes: notes.into_iter().map(Note::from).collect(),
    })
}

/// Handles the children that the target's processes already have. If the request follows them, their threads are added;
/// if not, a note says that they are not counted. Returns the target with the added processes.
fn add_children(request: &Request, threads: &mut Vec<Thread>, notes: &mut Vec<String>) -> Target {
    let (Target::Processes(ids), true) = (&request.target, request.inherit) else { return request.target.clone() };
    let found = Descendants::of(ids);
    if request.follows_children {
        threads.extend(found.threads());
        notes.extend(found.note_on_hidden());
        return Target::Processes(ids.iter().copied().chain(found.visible).collect());
    }
    let children: Vec<String> = found.visible.union(&found.hidden).iter().map(u32::to_string).collect();
    notes.extend((!children.is_empty()).then(|| {
        format!(
            "As in perf, -p does not count child processes that are already running: {}. Add them to -p, or use \
             `percache summary -p`, which includes them.",
            first_few(&children, 5)
        )
    }));
    request.target.clone()
}

fn subject(request: &Request) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match &request.target {
        Target::Command => {
            format!("'{}'", request.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
        }
        Target::Processes(ids) => format!("{OF_PROCESSES} '{}'", list(ids)),
        Target::Threads(ids) => format!("{OF_THREADS} '{}'", list(ids)),
        Target::Cpus(Some(cpus)) => format!("'CPU(s) {cpus}'"),
        Target::Cpus(None) | Target::AllThreads => SYSTEM_WIDE.to_owned(),
    }
}

impl Planner<'_> {
    /// Appends the group's events to `events`, and returns their positions. It appends none if the members share no
    /// CPU.
    fn add_group(&mut self, group: &Group, events: &mut Vec<PlannedEvent>) -> Result<Range<usize>, StatError> {
        if group.events.iter().any(|event| event.cgroup != group.events[0].cgroup) {
            let names: Vec<&str> = group.events.iter().map(|event| event.name.as_str()).collect();
            return Err(StatError::GroupAcrossCgroups(names.join(",")));
        }
        let mut members = group.events.iter().map(|event| self.place(event)).collect::<Result<Vec<_>, _>>()?;
        let shared =
            members.iter().filter_map(|member| member.cpus.clone()).reduce(|all, cpus| all.intersection(&cpus));
        let first = events.len();
        if !shared.as_ref().is_some_and(CpuSet::is_empty) {
            members.iter_mut().for_each(|member| member.cpus.clone_from(&shared));
            events.extend(members);
        }
        Ok(first..events.len())
    }

    fn place(&mut self, event: &Event) -> Result<PlannedEvent, StatError> {
        let mut planned = PlannedEvent {
            name: event.name.clone(),
            named_by_user: event.named_by_user,
            pmu: event.pmu.name.clone(),
            role: match event.pmu.kind {
                PmuKind::Core(_) if self.machine.is_hybrid() => PmuRole::HybridCore,
                PmuKind::Core(_) => PmuRole::Core,
                PmuKind::Uncore(_) => PmuRole::Uncore,
                PmuKind::Software | PmuKind::Other => PmuRole::Other,
            },
            encoding: event.encoding,
            scale: event.scale,
            unit: event.unit.clone(),
            origin: event.origin,
            cgroup: event.cgroup.clone(),
            cpus: match (&self.cpus, &event.only_cpus) {
                (Some(cpus), Some(only)) => Some(cpus.intersection(only)),
                (None, Some(only)) => Some(only.intersection(self.machine.online()?)),
                (cpus, None) => cpus.clone(),
            },
            domain: None,
            per_core: event.per_core,
            snapshot: event.snapshot,
            optional: self.request.optional.contains(&event.origin),
            hidden: self.request.hidden.contains(&event.origin),
            meaning: meaning::real_meaning(&event.encoding, self.machine).map(str::to_owned),
            refusal: None,
            lost_group: false,
            per_package: event.per_package,
        };
        match &event.pmu.kind {
            _ if event.encoding.tool().is_some() => {
                planned.cpus = planned.cpus.map(|cpus| cpus.first().into_iter().collect())
            }
            PmuKind::Core(Some(own)) => planned.cpus = planned.cpus.map(|cpus| cpus.intersection(own)),
            PmuKind::Uncore(_) if self.counts_tasks || event.cgroup.is_some() => {
                planned.cpus = None;
                planned.refusal = Some(format!(
                    "the {} PMU serves many cores and cannot tell one task's or cgroup's work from another's. Count it with -a.",
                    pmu_name::base_name(&event.pmu.name)
                ));
            }
            PmuKind::Uncore(mask) => {
                let chosen = planned.cpus.clone().unwrap_or_default();
                self.place_uncore(mask, &mut planned)?;
                // Some Arm drivers say which CPUs a box serves.
                let served = event.pmu.attribute("associated_cpus").and_then(|list| list.parse::<CpuSet>().ok());
                if let Some(served) = served.filter(|served| !served.is_empty()) {
                    let reader = mask.intersection(self.machine.online()?);
                    planned.cpus = Some(if served.overlaps(&chosen) { reader } else { CpuSet::default() });
                }
            }
            _ => {}
        }
        if event.per_package && !self.counts_tasks {
            self.keep_one_cpu_per_die(&mut planned)?;
        }
        Ok(planned)
    }

    /// Picks one CPU in each domain that holds a chosen CPU. The kernel moves an uncore counter to its domain's one
    /// reading CPU, so a second counter in a domain would count the same work twice.
    fn place_uncore(&mut self, mask: &CpuSet, planned: &mut PlannedEvent) -> Result<(), StatError> {
        let online = self.machine.online()?;
        let chosen = planned.cpus.replace(mask.intersection(online)).unwrap_or_default();
        if chosen == *online && !self.request.grouping.splits_cpus() && !self.request.for_any_grouping {
            return Ok(());
        }
        let topology = self.machine.topology(Parts { cores: true, caches: CacheDetail::LastLevel })?;
        let domain = *self.domains.entry(pmu_name::family(&planned.pmu)).or_insert_with_key(|family| {
            // A box's cpumask may name only its own socket, so the domain is found from the masks of all the boxes of
            // its family.
            let kin = self.machine.pmus_where(|name| pmu_name::family(name) == *family);
            let masks =
                kin.iter().filter_map(|pmu| if let PmuKind::Uncore(mask) = &pmu.kind { Some(mask) } else { None });
            domain_of_mask(&topology, &masks.flat_map(CpuSet::iter).filter(|&cpu| online.contains(cpu)).collect())
        });
        let scopes = Scopes::new(&topology, domain, CacheLabel::FirstCpu)?;
        let wanted: SortedSet<_> = chosen.iter().map(|cpu| scopes.of(cpu)).collect();
        // If the kernel describes no caches, it is unknown which CPUs an L3 serves. Every one of its counters is then
        // opened.
        let unknown = topology.caches.is_empty()
            && matches!(domain, Grouping::Core | Grouping::Cluster)
            && scopes.members().len() > mask.len();
        planned.cpus =
            Some(mask.intersection(online).iter().filter(|&cpu| unknown || wanted.contains(&scopes.of(cpu))).collect());
        planned.domain = Some(domain);
        Ok(())
    }

    fn keep_one_cpu_per_die(&self, planned: &mut PlannedEvent) -> Result<(), StatError> {
        let Some(cpus) = planned.cpus.as_ref().filter(|cpus| cpus.len() > 1) else { return Ok(()) };
        let topology = self.machine.topology(Parts::SOCKETS)?;
        let dies = Scopes::new(&topology, Grouping::Die, CacheLabel::FirstCpu)?;
        let mut seen = SortedSet::new();
        let kept: CpuSet = cpus.iter().filter(|&cpu| seen.insert(dies.of(cpu))).collect();
        if kept != *cpus {
            (planned.cpus, planned.domain) = (Some(kept), Some(Grouping::Die));
        }
        Ok(())
    }
}
