//! Turns two readings of resctrl into the occupancy and the memory bandwidth of each L3, for `summary`, `top` and
//! `serve`.
//!
//! Occupancy is a level, so the later reading gives it. Bandwidth is the growth of a running total, and is given only
//! if both readings are of the same counter and it did not fall. A control group's total also includes its monitoring
//! groups, and the kernel silently leaves out any that it cannot read. If one of them dropped out or came back between
//! the readings, the total would fall or jump, so that interval has no value either. An L3's figure is the sum over
//! the control groups, and has no value unless all of them have one.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::machine::resctrl::{EVENTS, GroupReading, Resctrl, Snapshot};
use crate::machine::{CacheDetail, CacheLabel, CacheLevel, CpuSet, Grouping, Machine, Parts, Scopes};
use crate::report::metric::{MetricInfo, MetricSource, MetricValue};
use crate::report::occupancy::{CacheUsage, FIGURES, GroupUsage, OccupancyReport, Usage};
use crate::report::stat::Place;
use crate::report::summary::SummaryReport;
use crate::sorting::{OrderBy, SortedSet};

/// Each read of a file takes a lock in the kernel and interrupts a CPU of that L3, so a view that updates often reads
/// about once a second.
const LEAST_INTERVAL: Duration = Duration::from_millis(900);

struct L3 {
    place: Rc<Place>,
    cpus: CpuSet,
    size: Option<u64>,
}

pub struct OccupancyWatch {
    resctrl: Resctrl,
    caches: Vec<L3>,
    /// The instance ID of each of `caches`.
    ids: Vec<u32>,
    notes: Vec<String>,
    earlier: (Instant, Snapshot),
    latest: Option<Rc<OccupancyReport>>,
}

impl OccupancyWatch {
    /// Takes the first reading of the L3s that `cpus` use, or of all. `None` if resctrl monitors nothing here.
    pub fn start(machine: &Machine, label: CacheLabel, cpus: Option<&CpuSet>) -> Option<Self> {
        let resctrl = machine.resctrl().ok()?;
        let topology = machine.topology(Parts { cores: false, caches: CacheDetail::LastLevel }).ok()?;
        let scopes = Scopes::new(&topology, Grouping::Cache(CacheLevel::Level(3)), label).ok()?;
        let (mut caches, mut ids, mut lacks_ids) = (Vec::new(), Vec::new(), false);
        for (scope, own) in scopes.members().into_iter().filter(|(_, own)| cpus.is_none_or(|it| it.overlaps(own))) {
            let Some(cache) = topology.data_caches().find(|it| it.level == 3 && it.cpus.overlaps(&own)) else {
                continue;
            };
            lacks_ids |= cache.id.is_none();
            if let Some(id) = cache.id {
                ids.push(id);
                let place = Rc::new(Place::Scope { scope, cpus: own.clone() });
                caches.push(L3 { place, cpus: own, size: cache.geometry.size });
            }
        }
        let changed = |event| format!("{event}_config was changed in resctrl, so it counts other traffic than usual.");
        let mut notes: Vec<String> = resctrl.reconfigured_events().map(changed).collect();
        notes.extend(lacks_ids.then(|| "resctrl's figures cannot be matched to an L3 that has no ID in sysfs.".into()));
        Some(Self { earlier: (Instant::now(), resctrl.read(&ids)), resctrl, caches, ids, notes, latest: None })
    }

    /// Returns the report for the time since the previous one, or the previous one again if it is still recent.
    pub fn report(&mut self) -> Rc<OccupancyReport> {
        if let Some(latest) = self.latest.as_ref().filter(|_| self.earlier.0.elapsed() < LEAST_INTERVAL) {
            return latest.clone();
        }
        let (start, before) = std::mem::replace(&mut self.earlier, (Instant::now(), self.resctrl.read(&self.ids)));
        let (end, now) = &self.earlier;
        let interval = Interval { before: &before, now };
        let report = OccupancyReport {
            elapsed: end.duration_since(start).as_nanos() as u64,
            is_monitored: EVENTS.map(|event| self.resctrl.monitored_events().any(|known| known == event)),
            caches: self.caches.iter().enumerate().map(|(position, l3)| interval.cache(position, l3)).collect(),
            notes: self.notes.clone(),
        };
        self.latest.insert(Rc::new(report)).clone()
    }
}

/// Two readings. Its methods take a cache by its position in the readings, and an event by its position in [`EVENTS`].
struct Interval<'a> {
    before: &'a Snapshot,
    now: &'a Snapshot,
}

impl Interval<'_> {
    fn cache(&self, cache: usize, l3: &L3) -> CacheUsage {
        let names: SortedSet<&String> = self.before.keys().chain(self.now.keys()).collect();
        let group = |name: &String| {
            let usage: Usage = std::array::from_fn(|event| self.value(name, cache, event));
            let share = usage[0].as_ref().ok().zip(l3.size).map(|(bytes, size)| bytes / size as f64);
            let parent = self.now.get(name).or(self.before.get(name)).and_then(|group| group.parent.clone());
            GroupUsage { name: name.clone(), parent, usage, share }
        };
        let mut groups: Vec<GroupUsage> = names.into_iter().map(group).collect();
        let total = std::array::from_fn(|event| {
            // A group that is gone fills no cache, but its traffic until then is unknown.
            let counts =
                |group: &&GroupUsage| group.parent.is_none() && (event > 0 || self.now.contains_key(&group.name));
            groups.iter().filter(counts).map(|group| group.usage[event].clone()).sum()
        });
        groups.order_by_key(|group| std::cmp::Reverse(group.usage[0].as_ref().ok().map(|&bytes| bytes as u64)));
        CacheUsage { place: l3.place.clone(), cpus: l3.cpus.clone(), total, groups }
    }

    /// The earlier reading of a group, unless that was of another group with the same name.
    fn earlier(&self, name: &str, now: &GroupReading) -> Option<&GroupReading> {
        self.before.get(name).filter(|before| before.inode == now.inode)
    }

    fn value(&self, name: &str, cache: usize, event: usize) -> Result<f64, String> {
        let count = |group: &GroupReading| group.caches[cache][event].map_err(|lack| lack.to_string());
        let now = self.now.get(name).ok_or("a group was removed from resctrl during the interval.")?;
        let end = count(now)?;
        if event == 0 {
            return Ok(end as f64);
        }
        let before = self.earlier(name, now).ok_or("a group was added to resctrl during the interval.")?;
        let bytes = end.checked_sub(count(before)?).ok_or("its total in resctrl fell, as when a counter is reset.")?;
        if !self.has_steady_children(name, cache, event) {
            return Err("one of the monitoring groups that it includes dropped out, came back or was reset.".to_owned());
        }
        Ok(bytes as f64 / 1e6 / now.time.duration_since(before.time).as_secs_f64().max(1e-9))
    }

    /// Whether each monitoring group that a control group had at the start is in its total at both ends, or at
    /// neither. A new one does no harm, since it counts from 0.
    fn has_steady_children(&self, control: &str, cache: usize, event: usize) -> bool {
        let mut children = self.before.iter().filter(|(_, group)| group.parent.as_deref() == Some(control));
        children.all(|(name, before)| {
            let now = self.now.get(name).filter(|now| now.inode == before.inode);
            match (before.caches[cache][event].ok(), now.and_then(|now| now.caches[cache][event].ok())) {
                (Some(start), Some(end)) => start <= end,
                (start, end) => start.is_none() && end.is_none(),
            }
        })
    }
}

/// Adds each L3's figures to a summary as metrics. A row that is made of whole L3s, such as a socket's, gets their
/// sum. An L3 that spans several rows is listed among the wider places.
pub fn add_to_rows(report: &OccupancyReport, summary: &mut SummaryReport) {
    let infos = FIGURES.map(|(name, unit)| {
        let (name, unit) = (name.to_owned(), Some(unit.to_owned()));
        let (source, basis) = (Some(MetricSource::Resctrl), Some("all tasks".to_owned()));
        Rc::new(MetricInfo { name, unit, source, basis, ..MetricInfo::default() })
    });
    let metrics = |place: &Rc<Place>, caches: &[&CacheUsage]| {
        let metric = |event: usize| MetricValue {
            info: infos[event].clone(),
            place: place.clone(),
            value: caches.iter().map(|cache| cache.total[event].clone()).sum(),
            alarming: None,
            coverage: 1.0,
            counters: if report.is_monitored[event] { caches.len() as u32 } else { 0 },
            running: report.elapsed,
            row: None,
        };
        [0, 1, 2].map(metric)
    };
    let is_within = |cache: &CacheUsage, cpus: &CpuSet| cache.cpus.iter().all(|cpu| cpus.contains(cpu));
    for row in summary.rows.iter_mut().chain(&mut summary.total) {
        let within: Vec<&CacheUsage> = report.caches.iter().filter(|cache| is_within(cache, &row.cpus)).collect();
        if within.iter().map(|cache| cache.cpus.len()).sum::<usize>() == row.cpus.len() && !within.is_empty() {
            row.metrics.extend(metrics(&row.place, &within));
        }
    }
    for cache in report.caches.iter().filter(|cache| !summary.rows.iter().any(|row| is_within(cache, &row.cpus))) {
        summary.wider.extend(metrics(&cache.place, &[cache]));
    }
}
