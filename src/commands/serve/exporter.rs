//! Keeps the counters open for as long as the server runs, while CPUs and cgroups come and go.
//!
//! Each cgroup has counters of its own. After a scrape, the exporter checks for new, removed and recreated cgroups and
//! for CPU hotplug, and reopens the counters that are affected.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::hotplug::CpuWatch;
use super::places::PlaceLabels;
use super::server::MAX_CONNECTIONS;
use super::tally::RunningTotals;
use super::{Service, occupancy, share};
use crate::collect::counters::{Opener, Session, StatError, inheritance_note, plan_run};
use crate::collect::refusal::with_room;
use crate::collect::workload::{Target, TooFewDescriptors};
use crate::commands::occupancy::OccupancyWatch;
use crate::machine::cgroup::{CgroupError, Hierarchy};
use crate::machine::{CacheDetail, Machine, Parts};
use crate::report::serve::Figures;
use crate::sorting::{SortedMap, SortedSet};
use crate::sys::{self, OpenOptions};

const BETWEEN_INSPECTIONS: Duration = Duration::from_secs(1);
/// The file descriptors that are kept free for clients, and for reading sysfs.
const SPARE_DESCRIPTORS: usize = MAX_CONNECTIONS + 16;

/// One cgroup that is counted, or the whole target if it is not divided into cgroups.
struct CountedTarget<'a> {
    tally: RunningTotals<'a>,
    /// Whether the user named it, rather than a pattern matching it. If it is removed, it is then expected to return.
    is_named: bool,
    /// Tells a cgroup from an earlier one of the same name.
    inode: Option<u64>,
}

pub struct Exporter<'a> {
    service: &'a Service<'a>,
    /// The machine as it was at the latest change of CPUs.
    machine: Machine,
    hierarchy: Option<Hierarchy>,
    /// The regular expressions of `--for-each-cgroup`.
    patterns: Vec<&'a str>,
    parts: SortedMap<Option<String>, CountedTarget<'a>>,
    places: PlaceLabels,
    cpus: Option<CpuWatch>,
    /// resctrl, and its figures at the latest scrape.
    resctrl: Option<(OccupancyWatch, Figures)>,
    inspected: Instant,
    /// The notes that have not been printed yet.
    pub notes: Vec<String>,
    noted: SortedSet<String>,
}

fn spare_descriptors() -> Vec<OwnedFd> {
    (0..SPARE_DESCRIPTORS).map_while(|_| with_room(|| io::stdin().as_fd().try_clone_to_owned()).ok()).collect()
}

impl<'a> Exporter<'a> {
    /// `child` is the command, held before its `exec`, if that is the target.
    pub fn start(service: &'a Service<'a>, child: Option<u32>) -> Result<Self, StatError> {
        let named = if service.request.for_each_cgroup { Vec::new() } else { share::cgroups(&service.request) };
        let in_cgroups = service.request.for_each_cgroup || named.iter().any(Option::is_some);
        let mut exporter = Self {
            service,
            machine: Machine::local(|| None),
            hierarchy: in_cgroups.then(Hierarchy::find).transpose()?,
            patterns: Vec::new(),
            parts: SortedMap::new(),
            places: PlaceLabels::default(),
            cpus: None,
            resctrl: None,
            inspected: Instant::now(),
            notes: Vec::new(),
            noted: SortedSet::new(),
        };
        // Opening a counter raises the limit when it needs to, but `accept` does not.
        sys::raise_descriptor_limit();
        exporter.find_cgroups(named)?;
        let _spare = spare_descriptors();
        exporter.watch_cpus()?;
        let mut refusal = None;
        for cgroup in exporter.parts.keys().cloned().collect::<Vec<_>>() {
            match exporter.open(&cgroup, child) {
                Ok(()) => {}
                Err(error @ (StatError::NothingToCount(_) | StatError::Cgroup(_))) => {
                    exporter.give_up(&cgroup, &error);
                    refusal.get_or_insert(error);
                }
                Err(StatError::TooFewDescriptors(TooFewDescriptors { needed, limit })) => {
                    let needed = needed * exporter.parts.len() + SPARE_DESCRIPTORS + exporter.machine.online()?.len();
                    return Err(TooFewDescriptors { needed, limit }.into());
                }
                Err(error) => return Err(error),
            }
        }
        let lacks = exporter.lacks();
        if !exporter.parts.values().any(|part| part.tally.has_events()) {
            return Err(refusal.unwrap_or_else(|| StatError::NothingToCount(lacks.join("\n"))));
        }
        exporter.notes.extend(lacks);
        Ok(exporter)
    }

    /// At the start, a name or a pattern that finds nothing is taken for a mistake.
    fn find_cgroups(&mut self, mut named: Vec<Option<String>>) -> Result<(), CgroupError> {
        if let Some(hierarchy) = &self.hierarchy {
            named.iter().flatten().try_for_each(|name| hierarchy.path_of(name).map(drop))?;
            for pattern in &self.service.cgroups {
                let found = hierarchy.expand(pattern)?;
                match hierarchy.path_of(pattern) {
                    Ok(_) => named.extend(found.into_iter().map(Some)),
                    Err(_) => self.patterns.push(pattern),
                }
            }
        }
        for cgroup in named {
            self.parts.insert(
                cgroup.clone(),
                CountedTarget { tally: RunningTotals::new(cgroup), is_named: true, inode: None },
            );
        }
        self.match_patterns();
        Ok(())
    }

    fn match_patterns(&mut self) {
        let Some(hierarchy) = &self.hierarchy else { return };
        let found = self.patterns.iter().flat_map(|pattern| hierarchy.expand(pattern).unwrap_or_default());
        let found: SortedSet<Option<String>> = found.map(Some).collect();
        self.parts.retain(|cgroup, part| part.is_named || found.contains(cgroup));
        for cgroup in found {
            let part = |cgroup: &Option<_>| CountedTarget {
                tally: RunningTotals::new(cgroup.clone()),
                is_named: false,
                inode: None,
            };
            self.parts.entry(cgroup.clone()).or_insert_with(|| part(&cgroup));
        }
    }

    /// A line for each reason why some metrics will never have a value.
    fn lacks(&self) -> Vec<String> {
        let mut by_reason: SortedMap<&str, Vec<&str>> = SortedMap::new();
        for metric in &self.service.request.metrics {
            metric.lack.iter().for_each(|lack| by_reason.entry(lack).or_default().push(&metric.name));
        }
        by_reason.iter().map(|(lack, names)| format!("{}: no value, because {lack}", names.join(", "))).collect()
    }

    /// Starts watching for CPU hotplug, and reading the L3s of those CPUs in resctrl. Neither is for a task: its
    /// counters survive hotplug, and resctrl does not tell it from others.
    fn watch_cpus(&mut self) -> Result<(), StatError> {
        if let Target::Cpus(wanted) = &self.service.request.target {
            self.cpus = None;
            self.cpus = Some(CpuWatch::new(&self.machine, wanted.as_ref())?);
            let watch = OccupancyWatch::start(&self.machine, self.service.view.cache_label, wanted.as_ref());
            self.resctrl = watch.map(|watch| (watch, Figures::default()));
        }
        Ok(())
    }

    fn inode(&self, cgroup: &Option<String>) -> Option<u64> {
        Some(self.hierarchy.as_ref()?.path_of(cgroup.as_ref()?).ok()?.metadata().ok()?.ino())
    }

    fn open(&mut self, cgroup: &Option<String>, child: Option<u32>) -> Result<(), StatError> {
        let (service, inode) = (self.service, self.inode(cgroup));
        let (request, machine) = (share::of(&service.request, cgroup, &self.machine), &self.machine);
        let Some(part) = self.parts.get_mut(cgroup) else { return Ok(()) };
        part.tally.pause();
        part.inode = inode;
        let mut planned = plan_run(machine, &request)?;
        child.into_iter().for_each(|id| planned.plan.threads[0].id = id);
        let needed = Parts { cores: false, caches: CacheDetail::LastLevel };
        let topology = machine.topology(service.view.parts(&planned.plan).map_or(needed, |own| own.union(needed)))?;
        self.places.survey(&topology, service.view.cache_label);

        let options = OpenOptions { inherit: request.inherit, enable_on_exec: child.is_some(), ..Default::default() };
        let mut counters = Opener::new(machine, service.tables, &mut planned, options, child.is_some()).open_all()?;
        counters.visit_cpus = service.visit_cpus;
        planned.notes.extend(inheritance_note(counters.copied_per_thread()).filter(|_| request.inherit));
        let mut session = Session::new(service.machine, &service.request.target, counters);
        match child {
            Some(_) => session.assume_enabled(),
            None => session.set_enabled(true, &planned.plan)?,
        }
        let about_rows = part.tally.resume((planned.plan, session), topology, &service.view, &mut self.places)?;
        let notes = planned.notes.into_iter().map(|note| note.text).chain(about_rows);
        self.notes.extend(notes.filter(|note| self.noted.insert(note.clone())));
        Ok(())
    }

    fn give_up(&mut self, cgroup: &Option<String>, error: &StatError) {
        let request = share::of(&self.service.request, cgroup, &self.machine);
        let Some(part) = self.parts.get_mut(cgroup) else { return };
        let reason = match error {
            StatError::Cgroup(CgroupError::Unknown { .. }) => "the cgroup is gone.".to_owned(),
            StatError::TooFewDescriptors(TooFewDescriptors { limit, .. }) => {
                format!("the limit of {limit} open files is reached. Raise it, or count fewer events or cgroups.")
            }
            StatError::NothingToCount(reasons) => reasons.clone(),
            error => error.to_string(),
        };
        if part.tally.is_counting() || part.tally.figures.missing_events.is_empty() {
            let subject = cgroup.as_ref().map(|name| format!(" in the cgroup {name}")).unwrap_or_default();
            self.notes.push(format!("Nothing is counted{subject}: {reason}"));
        }
        let events = request.groups.iter().flat_map(|group| &group.events);
        part.tally.give_up(events.map(|event| event.name.as_str()), &reason);
    }

    pub fn read(&mut self) -> Vec<&Figures> {
        let read = |(cgroup, part): (&Option<String>, &mut CountedTarget)| {
            part.tally.read(&mut self.places).err().map(|error| (cgroup.clone(), error))
        };
        let failures: Vec<_> = self.parts.iter_mut().filter_map(read).collect();
        failures.iter().for_each(|(cgroup, error)| self.give_up(cgroup, error));
        if let Some((watch, figures)) = &mut self.resctrl {
            let report = watch.report();
            *figures = occupancy::figures(&report, &mut self.places);
            self.notes.extend(report.notes.iter().filter(|&note| self.noted.insert(note.clone())).cloned());
        }
        let of_resctrl = self.resctrl.iter().map(|(_, figures)| figures);
        self.parts.values().map(|part| &part.tally.figures).chain(of_resctrl).collect()
    }

    /// Checks for changes in the CPUs and cgroups. It runs after a scrape, so that the scrape still has the last counts
    /// of anything that is gone.
    pub fn inspect(&mut self) -> Result<(), StatError> {
        let Some(cpus) = self.cpus.as_mut().filter(|_| self.inspected.elapsed() >= BETWEEN_INSPECTIONS) else {
            return Ok(());
        };
        let cpus_changed = cpus.has_changed(&self.machine);
        self.match_patterns();
        let is_stale = |&(cgroup, part): &(&Option<String>, &CountedTarget)| {
            cpus_changed || !part.tally.is_counting() || part.inode != self.inode(cgroup)
        };
        let stale: Vec<_> = self.parts.iter().filter(is_stale).map(|(cgroup, _)| cgroup.clone()).collect();
        if cpus_changed {
            self.machine = Machine::local(|| None);
            let online = self.machine.online()?;
            self.notes.push(format!("CPUs went online or offline, so the counters were reopened. Online: {online}."));
        }
        let _spare = (cpus_changed || !stale.is_empty()).then(spare_descriptors);
        if cpus_changed {
            self.watch_cpus()?;
        }
        for cgroup in stale {
            self.open(&cgroup, None).unwrap_or_else(|error| self.give_up(&cgroup, &error));
        }
        self.inspected = Instant::now();
        Ok(())
    }
}
