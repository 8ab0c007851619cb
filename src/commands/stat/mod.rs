//! Decides what `stat` and `serve` count: which events, which metrics, and on which target.
//!
//! The target and the events depend on each other. A metric may choose other events for a command than for the whole
//! machine, and a list of nothing but uncore events makes the target the whole machine. So the metrics are planned for
//! the target that the user stated, and once more if their events then change it.

mod events;
mod metrics;
mod target;

use std::ffi::OsString;

pub use self::events::{EventItem, EventOptions};
pub use self::metrics::MetricRequest;
pub use self::target::TargetOptions;
use self::target::choose_target;
use crate::collect::counters::Request;
use crate::collect::counters::metrics::Packed;
use crate::collect::workload::Target;
use crate::event::{Resolver, regroup};
use crate::event_tables::Tables;
use crate::machine::{Grouping, Machine};

/// What the user asked for, before any name has been looked up.
pub struct StatOptions<'a> {
    pub events: EventOptions<'a>,
    pub metrics: MetricRequest<'a>,
    pub target: TargetOptions<'a>,
    pub command: &'a [OsString],
    pub grouping: Grouping,
    /// The counts will be printed in one of perf's formats.
    pub scales_as_perf: bool,
}

impl StatOptions<'_> {
    fn names_cgroups(&self) -> bool {
        self.events.items.iter().any(|item| item.cgroups().is_some())
    }

    fn in_cgroups(&self) -> bool {
        self.names_cgroups() || self.target.for_each_cgroup.is_some()
    }
}

/// Resolves the options on this machine. Each choice that the user may not expect adds a note.
pub fn resolve(
    asked: &StatOptions,
    machine: &Machine,
    tables: &Tables,
    notes: &mut Vec<String>,
) -> anyhow::Result<Request> {
    let resolver = Resolver::new(machine, tables, events::pmu_filter(&asked.events, machine)?);
    let (mut typed, leading_cgroups) = events::typed_events(&asked.events.items, &resolver)?;
    let uses_defaults = typed.is_empty() && !asked.metrics.any_named() && !asked.events.no_defaults;
    let plan_metrics = |target: &Target| match uses_defaults || asked.metrics.any_named() {
        true => metrics::packed(asked, &resolver, target),
        false => Ok(Packed::default()),
    };
    // A metric's events depend on the target, and uncore events make the target the whole machine.
    let stated = choose_target(asked, [].iter(), &mut Vec::new())?;
    let mut packed = plan_metrics(&stated)?;
    let target = choose_target(asked, typed.iter().chain(&packed.groups), notes)?;
    if target != stated {
        packed = plan_metrics(&target)?;
    }
    if uses_defaults && packed.metrics.is_empty() {
        typed = resolver.resolve_list(events::PLAIN_EVENTS)?;
    } else if !uses_defaults && asked.events.detail > 0 {
        notes.push("-d has no effect here: it only adds to the default events, which are not in use.".to_owned());
    }
    if asked.metrics.metric_only && packed.metrics.is_empty() {
        notes.push("--metric-only has no metrics to show. Name some with -M.".to_owned());
    }
    events::restrict_privilege(&mut typed, &asked.events);
    events::restrict_privilege(&mut packed.groups, &asked.events);
    let metrics_split_cpus = packed.mixes_core_kinds(machine);
    let mut request = Request::new(target, asked.command.to_vec(), regroup(typed, &resolver), packed, machine);
    // perf's formats scale a count on one kind of core to the whole run, so they need no counter on each CPU.
    if asked.scales_as_perf {
        request.split_cpus = metrics_split_cpus;
    }
    if uses_defaults {
        // A default event that cannot be counted has no row. One of cpu-cycles stays, to show that there is no PMU.
        let events = request.groups.iter().flat_map(|group| &group.events);
        request.optional = events
            .filter(|event| event.name != "cpu-cycles" || request.hidden.contains(&event.origin))
            .map(|event| event.origin)
            .collect();
    }
    if !leading_cgroups.is_empty() {
        events::assign_cgroups(&mut request.groups, &leading_cgroups)?;
    } else if asked.metrics.any_named() && asked.names_cgroups() {
        notes.push(
            "-G comes after -e, so it applies only to those events, and the metrics count every cgroup. To \
             limit the metrics too, put -G first."
                .to_owned(),
        );
    }
    if let Some(patterns) = asked.target.for_each_cgroup {
        request.groups = events::for_each_cgroup(&request.groups, patterns)?;
    }
    Ok(Request {
        grouping: asked.grouping,
        for_each_cgroup: asked.target.for_each_cgroup.is_some(),
        inherit: asked.target.inherit,
        ..request
    })
}
