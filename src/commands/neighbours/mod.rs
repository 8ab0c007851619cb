//! Ranks the cgroups that ran on each cache, for `summary --neighbours` and `top`.
//!
//! The kernel can confine a counter to a cgroup, but cannot split one counter by cgroup. So every cgroup gets its own
//! set of counters on each CPU, and one more set counts the CPUs as a whole. `ledger` subtracts children from parents,
//! so that no work is counted twice. The hierarchy is searched again now and then for new cgroups. If there are too
//! many for the limit on open files, `choice` picks the busiest.

mod choice;
mod counters;
mod ledger;

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use self::choice::Chooser;
use self::counters::{CgroupCounters, CounterSetup};
use self::ledger::{Ledger, Work};
use crate::analysis::counts::View;
use crate::collect::counters::StatError;
use crate::collect::workload::{Target, TooFewDescriptors};
use crate::event_tables::Tables;
use crate::machine::cgroup::{Cgroup, Hierarchy};
use crate::machine::process::{busy_times, open_descriptors};
use crate::machine::{CacheLabel, CpuSet, Grouping, Machine, Scope};
use crate::report::neighbours::{NeighbourReport, Neighbourhood, Ranking};
use crate::report::stat::Place;
use crate::sorting::{SortedMap, SortedSet};
use crate::sys;

/// Each counter takes over a kilobyte of the kernel's memory, and a system call at every reading.
const MAX_DESCRIPTORS: usize = 65_536;
const SPARE_DESCRIPTORS: usize = 16;
/// After a search for new cgroups, the next is not made until this many times its duration has passed.
const SURVEY_SHARE: u32 = 20;

pub struct NeighbourRequest<'r> {
    /// The CPUs to count on, or `None` for all.
    pub cpus: Option<CpuSet>,
    pub grouping: Grouping,
    pub cache_label: CacheLabel,
    /// The level of the cache whose misses are counted, or `None` for the last level.
    pub level: Option<u8>,
    /// What is being watched, so that its own cgroup can be marked.
    pub target: &'r Target,
    pub cgroup: Option<&'r str>,
}

pub struct Neighbours<'a> {
    hierarchy: Hierarchy,
    setup: CounterSetup<'a>,
    cpus: CpuSet,
    whole: CgroupCounters<'a>,
    /// By name.
    counted: SortedMap<String, (Cgroup, CgroupCounters<'a>)>,
    /// The cgroups that could not be counted, with the reasons. They are not tried again.
    refused: SortedMap<Cgroup, String>,
    /// How many cgroups the descriptors suffice for. `found` is how many exist.
    room: usize,
    found: usize,
    chooser: Chooser,
    next_survey: Instant,
    /// The cgroups of the target, and whether those below them are the target's too.
    targets: (Vec<String>, bool),
    /// Each CPU's busy time at the last reading. Empty where /proc/stat hides CPUs.
    busy: HashMap<u32, u64>,
    places: Vec<(Scope, Rc<Place>)>,
    ledger: Ledger,
    is_estimate: bool,
    /// The start and end of the time that the ledger covers, in nanoseconds.
    span: (u64, u64),
    /// How long it took to read all the counters, at each end of the span.
    read_times: (Duration, Duration),
}

impl<'a> Neighbours<'a> {
    pub fn start(machine: &'a Machine, tables: &'a Tables<'a>, request: NeighbourRequest) -> Result<Self, StatError> {
        let NeighbourRequest { cpus, grouping, cache_label, level, target, cgroup } = request;
        let (hierarchy, online) = (Hierarchy::find()?, machine.online()?);
        let view = View { grouping, cache_label, scale: true, hybrid_merge: true, intervals: true, ..View::default() };
        sys::raise_descriptor_limit();
        let opened = CounterSetup::open(machine, tables, Target::Cpus(cpus.clone()), view, level.unwrap_or(u8::MAX));
        let (setup, whole) = opened.map_err(|error| match error {
            StatError::NothingToCount(why) => StatError::CannotRankCgroups(why),
            other => other,
        })?;
        let (limit, taken) = (sys::descriptor_limit(), open_descriptors() + SPARE_DESCRIPTORS);
        let room = (limit as usize).saturating_sub(taken).min(MAX_DESCRIPTORS) / whole.descriptors().max(1);
        if room == 0 {
            let lack = TooFewDescriptors { needed: taken + whole.descriptors(), limit };
            return Err(StatError::CannotRankCgroups(format!("There are {lack}")));
        }
        let own = match (cgroup, target) {
            (Some(name), _) => vec![Cgroup::tidy_name(name)],
            (None, Target::Processes(ids)) => ids.iter().filter_map(|&id| hierarchy.of_task(id)).collect(),
            (None, Target::Command) => hierarchy.of_task(std::process::id()).into_iter().collect(),
            (None, _) => Vec::new(),
        };
        let mut neighbours = Self {
            hierarchy,
            setup,
            cpus: cpus.unwrap_or_else(|| online.clone()),
            whole,
            counted: SortedMap::new(),
            refused: SortedMap::new(),
            room,
            found: 0,
            chooser: Chooser::default(),
            next_survey: Instant::now(),
            targets: (own, cgroup.is_some()),
            busy: Some(busy_times())
                .filter(|busy| online.iter().all(|cpu| busy.contains_key(&cpu)))
                .unwrap_or_default(),
            places: Vec::new(),
            ledger: Ledger::default(),
            is_estimate: false,
            span: (0, 0),
            read_times: Default::default(),
        };
        // The cgroups' counters are opened one after another, so the first report is uneven, and is thrown away.
        neighbours.follow_changes()?;
        neighbours.take_report()?;
        Ok(neighbours)
    }

    /// Counts the cgroups that have appeared, and lets go of those that are gone.
    /// Until it is found, the work of a new cgroup goes to the one above it.
    pub fn follow_changes(&mut self) -> Result<(), StatError> {
        let started = Instant::now();
        if started < self.next_survey {
            return Ok(());
        }
        let mut all = self.hierarchy.survey();
        // The clock of the machine's root cgroup also runs while a CPU idles, so the CPUs' busy time is used instead.
        if self.hierarchy.is_whole() {
            all.retain(|cgroup| cgroup.name != "/");
        }
        self.refused.retain(|cgroup, _| all.binary_search(cgroup).is_ok());
        all.retain(|cgroup| !self.refused.contains_key(cgroup));
        self.found = all.len();
        let is_counted = |cgroup: &Cgroup| self.counted.get(&cgroup.name).is_some_and(|(known, _)| known == cgroup);
        let chosen = SortedSet::from_iter(self.chooser.choose(&self.hierarchy, all, self.room, is_counted));
        self.next_survey = started + started.elapsed() * SURVEY_SHARE;
        if chosen.len() == self.counted.len() && chosen.iter().all(is_counted) {
            return Ok(());
        }
        // Settle the accounts first, because the parents that counts are subtracted from are about to change.
        self.read()?;
        self.counted.retain(|_, (cgroup, _)| chosen.contains(cgroup));
        for cgroup in chosen {
            if !self.counted.contains_key(&cgroup.name) {
                match self.setup.open_for(Some(&cgroup.name)) {
                    Ok(counters) => _ = self.counted.insert(cgroup.name.clone(), (cgroup, counters)),
                    Err(_) if self.hierarchy.path_of(&cgroup.name).is_err() => self.found -= 1,
                    Err(StatError::NothingToCount(why)) => _ = self.refused.insert(cgroup, why),
                    Err(error) => _ = self.refused.insert(cgroup, error.to_string()),
                }
            }
        }
        Ok(())
    }

    fn read(&mut self) -> Result<(), StatError> {
        let started = Instant::now();
        self.counted.values_mut().try_for_each(|(_, counters)| counters.read())?;
        self.whole.read()?;
        let now = busy_times();
        self.read_times.1 = started.elapsed();
        let scoped = |(place, work): (Rc<Place>, Work)| Some((place.scope()?, place, work));
        let parent =
            |cgroup: &Cgroup| cgroup.ancestors().find(|name| self.counted.contains_key(*name)).map(str::to_owned);
        let parents: Vec<Option<String>> = self.counted.values().map(|(cgroup, _)| parent(cgroup)).collect();
        for ((name, (_, counters)), parent) in self.counted.iter_mut().zip(parents) {
            let seen = counters.measurement()?;
            self.is_estimate |= seen.is_estimate;
            for (scope, _, work) in seen.places.into_iter().filter_map(scoped) {
                self.ledger.add(scope, name, parent.as_deref(), work);
            }
        }
        let seen = self.whole.measurement()?;
        (self.span.1, self.is_estimate) = (seen.end, self.is_estimate || seen.is_estimate);
        self.places.clear();
        for (scope, place, work) in seen.places.into_iter().filter_map(scoped) {
            let cpus = match &*place {
                Place::Scope { cpus, .. } if scope != Scope::Machine => cpus,
                _ => &self.cpus,
            };
            // A CPU that has gone offline is not busy.
            let busy = |cpu| self.busy.get(&cpu).map(|then| now.get(&cpu).map_or(0, |now| now.saturating_sub(*then)));
            let seconds = cpus.iter().map(busy).sum::<Option<u64>>().map(|time| time as f64 / 1e9);
            self.ledger.add_whole(scope, Work { seconds, ..work });
            self.places.push((scope, place));
        }
        self.busy.iter_mut().for_each(|(cpu, then)| *then = now.get(cpu).copied().unwrap_or(*then));
        Ok(())
    }

    /// Returns the report for the time since the previous one.
    pub fn take_report(&mut self) -> Result<NeighbourReport, StatError> {
        self.read()?;
        let (ledger, elapsed) = (std::mem::take(&mut self.ledger), self.span.1.saturating_sub(self.span.0));
        let (is_whole, (targets, with_children)) = (self.hierarchy.is_whole(), &self.targets);
        let skew = self.read_times.0.max(self.read_times.1).as_secs_f64();
        let is_target = |name: &str| {
            let holds = |target: &String| Cgroup::ancestors_of(name).any(|ancestor| ancestor == target);
            targets.iter().any(|target| target == name || *with_children && holds(target))
        };
        let neighbourhood = |(scope, place): &(Scope, Rc<Place>)| {
            let mut cgroups = ledger.neighbours(*scope, elapsed as f64 / 1e9, skew);
            for row in &mut cgroups {
                row.cgroup = row.cgroup.take().or_else(|| is_whole.then(|| "/".to_owned()));
                row.is_target = row.cgroup.as_deref().is_some_and(is_target);
            }
            Neighbourhood { place: place.clone(), cgroups }
        };
        let mut report = NeighbourReport {
            elapsed,
            miss_level: self.setup.miss_level.clone(),
            ranking: Ranking::default(),
            places: self.places.iter().map(neighbourhood).collect(),
            notes: self.notes(),
        };
        report.rank(Ranking::default());
        (self.span.0, self.read_times.0, self.is_estimate) = (self.span.1, self.read_times.1, false);
        Ok(report)
    }

    fn notes(&self) -> Vec<String> {
        const FOLDED: &str = "The work of each of the others is included in the row of its parent cgroup.";
        let mut notes = Vec::new();
        if self.found > self.room {
            let limit = if (self.room + 1) * self.whole.descriptors() > MAX_DESCRIPTORS {
                format!("percache opens at most {MAX_DESCRIPTORS}")
            } else {
                format!("the hard limit on open files (ulimit -Hn) is {}", sys::descriptor_limit())
            };
            notes.push(format!(
                "Only the {} most active of {} cgroups are counted: each needs {} file descriptors, and {limit}. \
                 {FOLDED}",
                self.room,
                self.found,
                self.whole.descriptors()
            ));
        }
        if self.found > self.room && self.places.len() > 1 {
            notes.push("`percache top` counts one cache at a time, and so has room for more cgroups.".to_owned());
        }
        if let Some((first, why)) = self.refused.iter().next() {
            let (count, name) = (self.refused.len(), &first.name);
            notes.push(format!(
                "{count} of the cgroups cannot be counted, and are included in the rows of their parents. '{name}': \
                 {why}"
            ));
        }
        if self.is_estimate {
            notes.push("The cgroups' events took turns on the counters, so their misses are estimates.".to_owned());
        }
        if self.busy.is_empty() {
            notes.push("/proc/stat does not list every CPU, so the time outside the cgroups is unknown.".to_owned());
        }
        notes
    }
}
