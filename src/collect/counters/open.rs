//! Opens a plan's counters, and settles for less where the kernel refuses.
//!
//! The kernel does not say in advance what it will accept, so each group is simply tried. When a member is refused, the
//! plan is changed and the group is tried again:
//!
//! - If the member can be opened alone, the group is too large for the PMU. A weak group is split up, and any other is
//!   an error.
//! - If permission is denied, the event is confined to user space and gets the modifier `:u`.
//! - If the PMU lacks something that the user did not insist on, such as the highest precision, that is dropped.
//! - Otherwise the event is given up, and the plan keeps the reason for its row.
//!
//! An event that is given up fails the run only if nothing else is left to count.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;

use foldhash::HashMap;
use perf_event_open_sys::bindings::{self as abi, PERF_TYPE_SOFTWARE};

use super::StatError;
use super::planner::{Planned, PlannedGroup};
use super::set::{Counters, OpenGroup};
use crate::analysis::counts::{CounterSite, PlannedEvent, refusal_notes, user_only_note};
use crate::collect::refusal::{Attempt, Reach, add_modifier, explain, is_denial, with_room};
use crate::collect::workload::{TooFewDescriptors, cannot};
use crate::event::generic::TASK_CLOCK;
use crate::event::{Encoding, first_without_a_counter};
use crate::event_tables::Tables;
use crate::machine::cgroup::Hierarchy;
use crate::machine::{Machine, Pmu};
use crate::sorting::SortedSet;
use crate::sys::{self, Counter, OpenOptions, Owner};

pub struct Opener<'a> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    planned: &'a mut Planned,
    options: OpenOptions,
    /// Whether the threads are those of percache's own child.
    own_task: bool,
    cgroups: HashMap<String, File>,
    /// For each event that fell back to user space, the reason why the kernel could not be counted.
    denials: HashMap<usize, String>,
    any_denied: bool,
}

/// A member of a group that the kernel refused.
struct Failure {
    position: usize,
    site: CounterSite,
    error: io::Error,
}

fn is_arm_core(pmu: &Pmu) -> bool {
    pmu.is_core() && pmu.name.starts_with("arm")
}

/// Returns the architected Arm event for a generic one. Before Linux 6.6, Arm's driver refuses a generic event that
/// names its PMU.
fn as_arm_event(encoding: &Encoding, pmu: &Pmu) -> Option<Encoding> {
    const NAMES: [(u32, u64); 6] = [
        (abi::PERF_COUNT_HW_CPU_CYCLES, 0x11),
        (abi::PERF_COUNT_HW_INSTRUCTIONS, 0x08),
        (abi::PERF_COUNT_HW_CACHE_REFERENCES, 0x04),
        (abi::PERF_COUNT_HW_CACHE_MISSES, 0x03),
        (abi::PERF_COUNT_HW_BRANCH_MISSES, 0x10),
        (abi::PERF_COUNT_HW_BUS_CYCLES, 0x1d),
    ];
    let names_pmu = encoding.type_id == abi::PERF_TYPE_HARDWARE && encoding.config[0] >> abi::PERF_PMU_TYPE_SHIFT != 0;
    let (_, code) = NAMES.into_iter().find(|&(generic, _)| names_pmu && generic == encoding.config[0] as u32)?;
    let mut config = encoding.config;
    config[0] = code;
    is_arm_core(pmu).then_some(Encoding { type_id: pmu.type_id, config, ..*encoding })
}

impl<'a> Opener<'a> {
    pub fn new(
        machine: &'a Machine,
        tables: &'a Tables<'a>,
        planned: &'a mut Planned,
        options: OpenOptions,
        own_task: bool,
    ) -> Self {
        Self {
            machine,
            tables,
            planned,
            options,
            own_task,
            cgroups: HashMap::default(),
            denials: HashMap::default(),
            any_denied: false,
        }
    }

    /// Opens every group. Afterwards the plan says what was really opened, and why the rest was not.
    pub fn open_all(mut self) -> Result<Counters, StatError> {
        self.open_cgroups()?;
        let whole: Vec<_> =
            self.planned.groups.iter().filter(|group| self.planned.whole_groups && !group.weak).cloned().collect();
        let mut pending: VecDeque<PlannedGroup> = std::mem::take(&mut self.planned.groups).into();
        let mut opened = Vec::new();
        while let Some(mut group) = pending.pop_front() {
            group
                .members
                .retain(|&member| self.event(member).refusal.is_none() && self.event(member).encoding.tool().is_none());
            if group.members.is_empty() {
                continue;
            }
            match self.open_group(&group) {
                Ok(counters) => {
                    opened.extend(counters);
                    self.planned.groups.push(group);
                }
                Err(failure) => {
                    self.recover(group, &failure)?.into_iter().rev().for_each(|again| pending.push_front(again))
                }
            }
        }
        whole.iter().for_each(|group| self.give_up_if_incomplete(&group.members));
        opened.retain(|group| group.counters.iter().all(|(member, _)| self.event(*member).refusal.is_none()));
        self.apply_filters(&opened)?;
        self.require_something(opened.is_empty() && !self.planned.plan.events.iter().any(|event| event.lost_group))?;
        let clocks = self.open_clocks(&opened)?;
        Ok(Counters::new(&self.planned.plan, opened, clocks))
    }

    fn event(&self, index: usize) -> &PlannedEvent {
        &self.planned.plan.events[index]
    }

    fn open_cgroups(&mut self) -> Result<(), StatError> {
        for name in self.planned.plan.events.iter().filter_map(|event| event.cgroup.clone()) {
            if let Entry::Vacant(entry) = self.cgroups.entry(name) {
                let path = Hierarchy::find()?.path_of(entry.key())?;
                let folder =
                    with_room(|| File::open(&path)).map_err(cannot(format!("open the cgroup {}", path.display())))?;
                entry.insert(folder);
            }
        }
        Ok(())
    }

    fn open_one(
        &self,
        encoding: &Encoding,
        cgroup: Option<&String>,
        site: CounterSite,
        options: OpenOptions,
        leader: Option<&Counter>,
    ) -> io::Result<Counter> {
        let owner = match (cgroup, site.thread) {
            (Some(name), _) => Owner::Cgroup(&self.cgroups[name]),
            (None, Some(thread)) => Owner::Thread(self.planned.plan.threads[thread].id),
            (None, None) => Owner::Everyone,
        };
        with_room(|| Counter::open(encoding, options, owner, site.cpu, leader))
    }

    /// Opens one group on all of its CPUs and threads. It also fails for a group that the driver would accept and then
    /// never schedule.
    fn open_group(&self, group: &PlannedGroup) -> Result<Vec<OpenGroup>, Failure> {
        let (members, counts_tasks) = (&group.members[..], !self.planned.plan.threads.is_empty());
        let options = OpenOptions {
            // From Linux 6.6 a group cannot be read as one while a thread's copy of it is incomplete, as at each exit.
            grouped: members.len() > 1 && !(counts_tasks && self.options.inherit) && !self.options.report_exits,
            ..self.options
        };
        let sources: Vec<_> = members.iter().map(|&member| &self.planned.sources[member]).collect();
        // Arm's driver counts a switched-off leader against the PMU's size only if an exec would switch it on. A CPU
        // ignores that flag. A task does not, so its group is tried once with the flag and then opened without.
        let on_arm = members.len() > 1 && is_arm_core(&sources[0].pmu);
        let checked = OpenOptions { enable_on_exec: options.enable_on_exec || on_arm, ..options };
        if counts_tasks && checked.enable_on_exec != options.enable_on_exec {
            self.open_sites(members, checked, 1)?;
        }
        let opened = self.open_sites(members, if counts_tasks { options } else { checked }, usize::MAX)?;
        match first_without_a_counter(&sources, group.weak, self.machine).zip(opened.first()) {
            Some((position, first)) => {
                Err(Failure { position, site: first.site, error: io::Error::from_raw_os_error(libc::EINVAL) })
            }
            None => Ok(opened),
        }
    }

    /// Opens the group at each of its sites, and stops after `limit` of them.
    fn open_sites(&self, members: &[usize], options: OpenOptions, limit: usize) -> Result<Vec<OpenGroup>, Failure> {
        let mut opened = Vec::new();
        'sites: for (index, site) in self.planned.plan.sites(self.event(members[0])).into_iter().enumerate() {
            if opened.len() == limit {
                break;
            }
            let mut counters: Vec<(usize, Counter)> = Vec::with_capacity(members.len());
            for (position, &member) in members.iter().enumerate() {
                let PlannedEvent { encoding, cgroup, .. } = self.event(member);
                match self.open_one(
                    encoding,
                    cgroup.as_ref(),
                    site,
                    options,
                    counters.first().map(|(_, leader)| leader),
                ) {
                    Ok(counter) => counters.push((member, counter)),
                    // The thread has ended since it was listed.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue 'sites,
                    Err(error) => return Err(Failure { position, site, error }),
                }
            }
            opened.push(OpenGroup { site, index, counters, read_together: options.grouped });
        }
        Ok(opened)
    }

    /// Changes the plan so that the group, or its parts, can be tried again.
    fn recover(&mut self, group: PlannedGroup, failure: &Failure) -> Result<Vec<PlannedGroup>, StatError> {
        let member = group.members[failure.position];
        let PlannedEvent { encoding, cgroup, .. } = self.event(member);
        match failure.error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => return Err(self.too_few_descriptors()),
            Some(libc::ENOMEM) => return Err(cannot("open the counters")(io::ErrorKind::OutOfMemory.into()).into()),
            _ => {}
        }
        let fits_alone =
            failure.position > 0 && self.open_one(encoding, cgroup.as_ref(), failure.site, self.options, None).is_ok();
        if fits_alone && group.weak {
            return Ok(self.break_up(&group));
        } else if fits_alone {
            let names: Vec<&str> = group.members.iter().map(|&member| self.event(member).name.as_str()).collect();
            let too_large = StatError::GroupTooLarge {
                group: names.join(","),
                pmu: self.event(member).pmu.clone(),
                fitting: failure.position,
            };
            if !self.planned.whole_groups {
                return Err(too_large);
            }
            self.planned.plan.events[member].refusal = Some(too_large.to_string());
        } else {
            self.ask_for_less(member, failure);
        }
        Ok(vec![group])
    }

    /// If a member was refused, refuses the others too. Without their leader they cannot even be opened.
    fn give_up_if_incomplete(&mut self, members: &[usize]) {
        let events = &mut self.planned.plan.events;
        let Some(&refused) = members.iter().find(|&&member| events[member].refusal.is_some()) else { return };
        let reason = format!("{} is in the same group, and cannot be counted.", events[refused].name);
        for &member in members {
            let event = &mut events[member];
            if event.refusal.is_none() && event.encoding.tool().is_none() {
                (event.refusal, event.lost_group) = (Some(reason.clone()), refused != members[0]);
            }
        }
    }

    /// Splits a weak group into single events. Intel's top-down events stay with the `slots` event, which must lead
    /// them.
    fn break_up(&self, group: &PlannedGroup) -> Vec<PlannedGroup> {
        let sources = &self.planned.sources;
        let (together, alone): (Vec<usize>, _) =
            group.members.iter().partition(|&&member| sources[member].is_slots() || sources[member].needs_slots());
        let parts = [together].into_iter().chain(alone.into_iter().map(|member| vec![member]));
        parts.map(|members| PlannedGroup { members, weak: false }).collect()
    }

    /// Drops something that the user did not insist on, or else gives the event up.
    fn ask_for_less(&mut self, member: usize, failure: &Failure) {
        let (source, event) = (&self.planned.sources[member], &mut self.planned.plan.events[member]);
        let reach = match (&event.cgroup, failure.site) {
            (Some(_), _) => Reach::Cgroup,
            (None, CounterSite { thread: None, cpu }) => Reach::Cpu(cpu.unwrap_or(0)),
            _ if self.own_task => Reach::OwnTask,
            _ => Reach::OtherTask,
        };
        let reason = explain(
            &failure.error,
            &Attempt { encoding: &event.encoding, pmu: &source.pmu, reach },
            self.machine,
            self.tables,
        );
        let Encoding { exclude_user, exclude_kernel, exclude_host, exclude_guest, exclude_idle, precise, .. } =
            event.encoding;
        match (failure.error.raw_os_error(), as_arm_event(&event.encoding, &source.pmu)) {
            (Some(libc::EACCES), _) if !exclude_user && !exclude_kernel => {
                event.encoding = event.encoding.user_only();
                add_modifier(&mut event.name, 'u');
                self.denials.insert(member, reason);
            }
            _ if precise > 0 && source.modifiers.has('P') => event.encoding.precise -= 1,
            (Some(libc::ENOENT), Some(on_arm)) => event.encoding = on_arm,
            // Some PMUs, such as Apple's, cannot count guests.
            (Some(libc::EOPNOTSUPP), _)
                if !exclude_guest && !exclude_host && !exclude_idle && precise == 0 && source.pmu.is_core() =>
            {
                event.encoding.exclude_guest = true;
                add_modifier(&mut event.name, 'H');
            }
            (code, _) => {
                // If the retry in user space failed because this PMU cannot exclude the kernel, the real obstacle is
                // the first denial.
                let denial =
                    self.denials.remove(&member).filter(|_| code == Some(libc::EINVAL) && !source.pmu.is_core());
                self.any_denied |= denial.is_some() || is_denial(&failure.error);
                event.refusal = Some(denial.unwrap_or(reason));
            }
        }
    }

    fn too_few_descriptors(&self) -> StatError {
        const SPARE: usize = 32;
        let plan = &self.planned.plan;
        let sites: Vec<usize> =
            plan.events.iter().filter(|event| event.refusal.is_none()).map(|event| plan.sites(event).len()).collect();
        let clocks = sites.iter().max().filter(|_| !plan.threads.is_empty()).unwrap_or(&0);
        StatError::TooFewDescriptors(TooFewDescriptors {
            needed: sites.iter().sum::<usize>() + clocks + SPARE,
            limit: sys::descriptor_limit(),
        })
    }

    fn apply_filters(&self, opened: &[OpenGroup]) -> Result<(), StatError> {
        for (member, counter) in opened.iter().flat_map(|group| &group.counters) {
            if let Some(filter) = &self.planned.sources[*member].filter {
                let refused = |cause| StatError::Filter {
                    event: self.event(*member).name.clone(),
                    filter: filter.clone(),
                    cause,
                };
                counter.set_filter(filter).map_err(refused)?;
            }
        }
        Ok(())
    }

    fn require_something(&mut self, nothing_opened: bool) -> Result<(), StatError> {
        let events = &self.planned.plan.events;
        let has_tool = events.iter().any(|event| event.encoding.tool().is_some() && !event.optional);
        if nothing_opened && !events.is_empty() && (self.any_denied || !has_tool) {
            let reasons: Vec<String> = refusal_notes(events.iter()).into_iter().map(|note| note.text).collect();
            let ended = || "The target ended before it could be counted.".to_owned();
            return Err(StatError::NothingToCount(if reasons.is_empty() { ended() } else { reasons.join("\n") }));
        }
        let notes = &mut self.planned.notes;
        notes.extend(refusal_notes(events.iter().filter(|event| !event.optional)));
        if let Some(reason) =
            self.denials.iter().filter(|(member, _)| events[**member].refusal.is_none()).min().map(|(_, reason)| reason)
        {
            notes.push(user_only_note(reason));
        }
        Ok(())
    }

    /// Opens a task-clock for each pair of a task and a CPU. The enabled time of a counter for such a pair includes the
    /// task's time on other CPUs, so scaling by it would inflate the count. The clock's running time is used instead.
    fn open_clocks(&self, opened: &[OpenGroup]) -> Result<Vec<(CounterSite, Counter)>, StatError> {
        let places: SortedSet<(u32, usize)> =
            opened.iter().filter_map(|group| group.site.cpu.zip(group.site.thread)).collect();
        let mut sites: Vec<CounterSite> =
            places.iter().map(|&(cpu, thread)| CounterSite { cpu: Some(cpu), thread: Some(thread) }).collect();
        // A clock for any CPU shows whether the task went where nothing was opened.
        let threads: SortedSet<usize> = places.iter().map(|&(_, thread)| thread).collect();
        if !places.is_empty() && places.len() < threads.len() * self.machine.online()?.len() {
            sites.extend(threads.into_iter().map(|thread| CounterSite { cpu: None, thread: Some(thread) }));
        }
        let clock = Encoding::new(PERF_TYPE_SOFTWARE, TASK_CLOCK).user_only();
        let mut clocks = Vec::new();
        for site in sites {
            match self.open_one(&clock, None, site, self.options, None) {
                Ok(counter) => clocks.push((site, counter)),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Err(self.too_few_descriptors()),
                Err(error) => return Err(cannot("open the task-clock that times each CPU's share")(error).into()),
            }
        }
        Ok(clocks)
    }
}
