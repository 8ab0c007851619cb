//! Makes readings from the open counters of one run.
//!
//! The kernel gives the counts. A [`Session`] adds the rest of a reading: the time since the start, the time for which
//! counting was on, and the values of tool events such as `user_time`.

use std::time::{Duration, Instant};

use super::StatError;
use super::constants::constant;
use super::set::Counters;
use crate::analysis::counts::{Count, Plan, PlannedEvent, PmuRole, Reading};
use crate::collect::workload::{Target, cannot};
use crate::event::Tool;
use crate::machine::process::{self, CpuTime};
use crate::machine::{CpuSet, Machine};

pub struct Session<'a> {
    machine: &'a Machine,
    target: Target,
    pub counters: Counters,
    /// Set by the caller once the command has been reaped, when /proc no longer knows it.
    pub command_time: Option<CpuTime>,
    pub started: Instant,
    /// When counting was last switched on, and the target's CPU time then.
    on_since: Option<(Instant, CpuTime)>,
    counted_before: Duration,
    used_before: CpuTime,
    last_used: CpuTime,
    /// How far the times of two counters can differ because they are switched one by one.
    skew: Duration,
    readings: u64,
    went_offline: CpuSet,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

impl<'a> Session<'a> {
    pub fn new(machine: &'a Machine, target: &Target, counters: Counters) -> Self {
        Self {
            machine,
            target: target.clone(),
            counters,
            command_time: None,
            started: Instant::now(),
            on_since: None,
            counted_before: Duration::ZERO,
            used_before: CpuTime::default(),
            last_used: CpuTime::default(),
            skew: Duration::ZERO,
            readings: 0,
            went_offline: CpuSet::default(),
        }
    }

    /// Returns the target's CPU time so far. It is looked up only if the plan has an event that shows it.
    fn used(&mut self, plan: &Plan) -> CpuTime {
        let wanted =
            plan.events.iter().any(|event| matches!(event.encoding.tool(), Some(Tool::UserTime | Tool::SystemTime)));
        let used = wanted.then(|| match &self.target {
            Target::Command => self.command_time.or_else(|| process::process_time(plan.threads[0].id)),
            Target::Processes(ids) => ids.iter().map(|&id| process::process_time(id)).sum(),
            Target::Threads(ids) => ids.iter().map(|&id| process::thread_time(id)).sum(),
            Target::Cpus(Some(cpus)) => process::time_on_cpus(cpus),
            Target::Cpus(None) | Target::AllThreads => process::time_on_cpus(self.machine.online().ok()?),
        });
        self.last_used = used.flatten().unwrap_or(self.last_used);
        self.last_used
    }

    /// Notes that counting has been on since the start. This is for counters that the kernel enables at `exec`.
    pub fn assume_enabled(&mut self) {
        self.on_since = Some((self.started, CpuTime::default()));
    }

    pub fn set_enabled(&mut self, enabled: bool, plan: &Plan) -> Result<(), StatError> {
        let (used, now) = (self.used(plan), Instant::now());
        self.counters.set_enabled(enabled).map_err(cannot("switch the counters"))?;
        self.skew += now.elapsed();
        if enabled {
            self.on_since.get_or_insert((now, used));
        } else if let Some((since, used_then)) = self.on_since.take() {
            self.counted_before += now - since;
            self.used_before = [self.used_before, used.since(used_then)].into_iter().sum();
        }
        Ok(())
    }

    pub fn read(&mut self, plan: &Plan, last: bool) -> Result<&mut Reading, StatError> {
        let (used, now) = (self.used(plan), Instant::now());
        self.counters.read().map_err(cannot("read the counters"))?;
        self.skew = self.skew.max(now.elapsed());
        self.readings += 1;
        let counted = self.counted_before + self.on_since.map_or(Duration::ZERO, |(since, _)| now - since);
        let used: CpuTime = self.on_since.map(|(_, then)| used.since(then)).into_iter().chain([self.used_before]).sum();
        let reading = &mut self.counters.reading;
        (reading.time, reading.counting_time) = (nanoseconds(now - self.started), nanoseconds(counted));
        (reading.last, reading.command_time) = (last, self.command_time.filter(|_| self.target == Target::Command));
        for (event, counts) in plan.events.iter().zip(&mut reading.counts) {
            let value = match event.encoding.tool() {
                None => continue,
                Some(Tool::Duration) => reading.counting_time,
                Some(Tool::UserTime) => used.user,
                Some(Tool::SystemTime) => used.system,
                Some(tool) => constant(tool, self.machine, &self.target)?.unwrap_or(0),
            };
            // As in perf, a tool event's times count its readings.
            counts.fill(Count { value, enabled: self.readings, running: self.readings });
        }
        Ok(reading)
    }

    /// The CPUs whose counters have stopped since the last call, because they went offline.
    pub fn newly_offline(&mut self, plan: &Plan) -> CpuSet {
        let reading = &self.counters.reading;
        let on_cpus = |event: &&PlannedEvent| {
            plan.threads.is_empty() && event.refusal.is_none() && event.encoding.tool().is_none()
        };
        let Some((event, counts)) = plan
            .events
            .iter()
            .zip(&reading.counts)
            .filter(|(event, _)| on_cpus(event))
            .max_by_key(|(_, counts)| counts.len())
        else {
            return CpuSet::default();
        };
        let cpus = event.cpus.clone().unwrap_or_default();
        // A CPU may have gone offline and come back. The only sign is that its counter was enabled for less time than
        // the others.
        let longest = counts.iter().map(|count| count.enabled).max().unwrap_or(0).min(reading.counting_time);
        let expected = longest.saturating_sub(nanoseconds(2 * self.skew + Duration::from_millis(5)) + longest / 500);
        let stalled = cpus
            .iter()
            .zip(counts)
            .filter(|(_, count)| event.cgroup.is_none() && count.enabled < expected)
            .map(|(cpu, _)| cpu);
        // The kernel moves an uncore counter to another CPU of its domain.
        let absent =
            if event.role == PmuRole::Uncore { CpuSet::default() } else { cpus.difference(&self.machine.online_now()) };
        let new = stalled.chain(absent.iter()).collect::<CpuSet>().difference(&self.went_offline);
        self.went_offline = self.went_offline.iter().chain(new.iter()).collect();
        new
    }
}
