//! `percache stat`: turns its flags into a request, a schedule and a view, and runs them.

pub mod action;
mod args;
mod events;
mod live;
mod metrics;
mod page;
mod printer;
pub mod report;

use std::time::Duration;

use clap::{ArgMatches, FromArgMatches};

use self::args::{OutputFlags, RowFlags};
pub use self::args::{StatArgs, cache_level};
use self::live::Live;
use self::printer::{Printer, Sink};
use super::as_perf;
use super::flags::{CacheId, Format, start_after, usage};
use super::output::recording_destination;
use super::overwrite;
use crate::analysis::counts::View;
use crate::analysis::counts::recording::Presentation;
use crate::collect::counters::metrics::Packed;
use crate::collect::counters::{self, Observer, Recorder, Request, Schedule, WatchExecs};
use crate::collect::workload::{Target, cannot};
use crate::event::{Group, Resolver, regroup};
use crate::event_tables::Tables;
use crate::machine::{Grouping, Machine};
use crate::perfdata::Destination;
use crate::sys::{self, Signals};

fn check_one_output(flags: &OutputFlags) -> anyhow::Result<()> {
    if flags.log_fd.is_some() && flags.report.output.is_some() {
        return usage("--log-fd and -o both say where the counts go\nGive one of them.");
    }
    Ok(())
}

/// With `records`, this is `stat record`.
pub fn run(matches: &ArgMatches, records: bool, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    let args = StatArgs::from_arg_matches(matches)?;
    if let Some(complaint) = args.refused.complaint() {
        return usage(complaint);
    }
    let output = args.output.report.output.as_deref();
    overwrite::spare_command(output, &args.command)?;
    args.timing.pre.iter().chain(&args.timing.post).try_for_each(|hook| overwrite::spare_command_line(output, hook))?;
    let destination = records.then(|| destination(&args)).transpose()?;
    if !records {
        check_one_output(&args.output)?;
    } else if args.output.report.format == Some(Format::Html) && args.output.log_fd.is_none() {
        return usage(
            "under `record`, -o names the recording, so a page has nowhere to go\n\
             Draw it afterwards: percache stat report --format html -o page.html",
        );
    }
    let to_pipe = destination == Some(Destination::StandardOutput);
    let (mut notes, mut shown) = (Vec::new(), presentation(&args)?);
    // A recording may be given to a gate, which must know of every program that was not counted.
    let watch_execs = if records { WatchExecs::IfCheap } else { WatchExecs::IfSuspected };
    let schedule = Schedule { divert_output: to_pipe, watch_execs, ..schedule(&args)? };
    shown.raw_counters |= schedule.as_perf;
    let grouping = grouping(&args.rows, &mut notes).unwrap_or_default();
    let view = View {
        as_perf: schedule.as_perf,
        listed_cpus: args.target.cpu.clone().filter(|_| schedule.as_perf),
        ..View::new(shown, grouping, schedule.interval.is_some(), !args.rows.no_scale)
    };
    let request = Request {
        for_any_grouping: records,
        whole_groups: schedule.as_perf,
        ..request(&args, matches, machine, tables, grouping, &mut notes)?
    };
    if request.follows_exits() && (view.intervals || schedule.runs != Some(1)) {
        return usage(
            "--per-thread for a command learns each thread's counts as it ends, so it cannot go with -I or -r\nStart the command first, and attach with -p.",
        );
    }
    let recorder = destination
        .map(|to| Recorder::new(machine, to, &request.target, &view, schedule.interval, shown))
        .transpose()?;
    let sink = match Sink::of(&args.output) {
        // The reader of the pipe prints the counts.
        _ if to_pipe && args.output.log_fd.is_none() => Sink::Nowhere,
        Sink::File(_) if records => Sink::Stream,
        sink => sink,
    };
    let printer = Printer::new(&args.output, sink, shown, view.intervals, Vec::new())?;
    let mut live = Live { machine, view, printer, recorder, plan_comes_late: request.follows_exits(), has_read: false };
    notes.into_iter().for_each(|note| live.note(note.into()));
    let signals = Signals::take_over().map_err(cannot("set up signal handling"))?;
    let ended = counters::run_with(&signals, machine, tables, &request, &schedule, &mut live);
    signals.give_back();
    let stopped_by = ended.as_ref().ok().and_then(|ended| ended.stopped_by);
    let status = live.finish(ended.map(|ended| ended.status))?;
    // perf ends by the signal that stopped it, except that it leaves SIGINT to a command that it only waits for.
    let only_waits = !request.command.is_empty() && schedule.interval.is_none();
    match stopped_by.filter(|&signal| schedule.as_perf && !(signal == libc::SIGINT && only_waits)) {
        Some(signal) => sys::die_of(signal),
        None => Ok(status),
    }
}

fn destination(args: &StatArgs) -> anyhow::Result<Destination> {
    if args.output.append && args.output.log_fd.is_none() {
        return usage("--append cannot add to a recording\nGive each run its own file with -o.");
    }
    recording_destination("stat", args.output.report.output.as_deref(), &args.command)
}

/// Of several groupings the finest wins, as in perf.
pub fn grouping(rows: &RowFlags, notes: &mut Vec<String>) -> Option<Grouping> {
    let given = rows.groupings();
    let (finest, others) = given.split_first()?;
    let flag = |other: &Grouping| {
        if *other == Grouping::Global { "--global".to_owned() } else { format!("--per-{}", other.noun()) }
    };
    notes.extend(
        others.iter().map(|other| format!("{} is overruled: there is a row for each {}.", flag(other), finest.noun())),
    );
    Some(*finest)
}

pub fn presentation(args: &StatArgs) -> anyhow::Result<Presentation> {
    let (rows, output) = (&args.rows, &args.output);
    if output.table && args.timing.repeat < 2 {
        return usage("--table lists the runs of -r\nAdd -r with a count of 2 or more.");
    }
    Ok(Presentation {
        instance_ids: rows.cache_id == Some(CacheId::Sysfs),
        raw_counters: rows.no_merge,
        hybrid_merge: rows.hybrid_merge,
        percore_show_thread: rows.percore_show_thread,
        hide_zero: rows.hide_zero_events,
        show_optional: output.verbose > 0,
        summary: rows.summary,
        runs: args.timing.repeat,
        metric_only: args.metrics.metric_only(),
        list_runs: output.table,
        no_big_num: output.no_big_num && !output.big_num,
        no_csv_summary: output.no_csv_summary,
    })
}

fn schedule(args: &StatArgs) -> anyhow::Result<Schedule> {
    let timing = &args.timing;
    let milliseconds =
        |value: Option<u32>| value.filter(|&value| value > 0).map(|value| Duration::from_millis(value.into()));
    let start = start_after(timing.delay, timing.control.is_some())?;
    if timing.timeout.is_some_and(|timeout| (1..10).contains(&timeout)) {
        return usage("--timeout must be at least 10 ms");
    }
    Ok(Schedule {
        runs: Some(timing.repeat).filter(|&runs| runs > 0),
        start,
        interval: milliseconds(timing.interval_print),
        interval_count: timing.interval_count,
        timeout: milliseconds(timing.timeout),
        control: timing.control.clone(),
        pre: timing.pre.clone(),
        post: timing.post.clone(),
        sync: timing.sync,
        visit_cpus: args.target.affinity,
        divert_output: false,
        streams: None,
        watch_execs: WatchExecs::default(),
        as_perf: as_perf::is_linked(),
    })
}

fn target<'a>(
    args: &StatArgs,
    groups: impl Iterator<Item = &'a Group>,
    grouping: Grouping,
    notes: &mut Vec<String>,
) -> anyhow::Result<Target> {
    let flags = &args.target;
    let in_cgroups = flags.in_cgroups();
    let wants_cpus = flags.all_cpus || flags.cpu.is_some() || in_cgroups;
    if !flags.pid.is_empty() || !flags.tid.is_empty() {
        notes.extend(
            wants_cpus.then(|| "-a and -C are overruled by -p and -t: only those tasks are counted.".to_owned()),
        );
        return Ok(if flags.pid.is_empty() {
            Target::Threads(flags.tid.clone())
        } else {
            Target::Processes(flags.pid.clone())
        });
    }
    if flags.cpu.as_ref().is_some_and(|cpus| cpus.is_empty()) {
        return usage("-C names no CPU\nGive a list such as 0-3,8.");
    }
    let mut counted = groups.flat_map(|group| &group.events).filter(|event| event.encoding.tool().is_none()).peekable();
    let only_uncore = counted.peek().is_some() && counted.all(|event| event.pmu.is_uncore());
    if !wants_cpus && !args.command.is_empty() {
        if !only_uncore {
            return Ok(Target::Command);
        }
        notes.push(
            "Counting system-wide: these are uncore events, which see every process and not just the command."
                .to_owned(),
        );
    }
    match grouping {
        Grouping::Thread if flags.cpu.is_some() || in_cgroups || only_uncore => usage(
            "--per-thread cannot go with -C, cgroups or uncore events, which do not tell threads apart\nUse it with a command, -p, -t or -a.",
        ),
        Grouping::Thread => Ok(Target::AllThreads),
        _ => Ok(Target::Cpus(flags.cpu.clone())),
    }
}

pub fn request(
    args: &StatArgs,
    matches: &ArgMatches,
    machine: &Machine,
    tables: &Tables,
    grouping: Grouping,
    notes: &mut Vec<String>,
) -> anyhow::Result<Request> {
    let resolver = Resolver::new(machine, tables, events::pmu_filter(args, machine)?);
    let (mut typed, leading_cgroups) = events::typed_events(args, matches, &resolver)?;
    let uses_defaults = typed.is_empty() && !args.metrics.any_named() && !args.events.null;
    let plan_metrics = |target: &Target| match uses_defaults || args.metrics.any_named() {
        true => metrics::packed(args, &resolver, target),
        false => Ok(Packed::default()),
    };
    // A metric's events depend on the target, and uncore events make the target the whole machine.
    let stated = target(args, [].iter(), grouping, &mut Vec::new())?;
    let mut packed = plan_metrics(&stated)?;
    let target = target(args, typed.iter().chain(&packed.groups), grouping, notes)?;
    if target != stated {
        packed = plan_metrics(&target)?;
    }
    if uses_defaults && packed.metrics.is_empty() {
        typed = resolver.resolve_list(events::PLAIN_EVENTS)?;
    } else if !uses_defaults && args.events.detailed > 0 {
        notes.push("-d only adds to the default events, which are not in use.".to_owned());
    }
    if args.metrics.metric_only() && packed.metrics.is_empty() {
        notes.push("--metric-only has no metrics to show. Name some with -M.".to_owned());
    }
    events::restrict_privilege(&mut typed, args);
    events::restrict_privilege(&mut packed.groups, args);
    let metrics_split_cpus = packed.mixes_core_kinds(machine);
    let mut request = Request::new(target, args.command.clone(), regroup(typed, &resolver), packed, machine);
    // perf's formats scale a count on one kind of core to the whole run, which takes no counter on each CPU.
    if as_perf::is_linked() || args.output.field_separator.is_some() || args.output.json_output {
        request.split_cpus = metrics_split_cpus;
    }
    if uses_defaults {
        // One row of cpu-cycles stays, so that a machine without counters says so once.
        let events = request.groups.iter().flat_map(|group| &group.events);
        request.optional = events
            .filter(|event| event.name != "cpu-cycles" || request.hidden.contains(&event.origin))
            .map(|event| event.origin)
            .collect();
    }
    if !leading_cgroups.is_empty() {
        events::assign_cgroups(&mut request.groups, &leading_cgroups)?;
    } else if args.metrics.any_named() && !args.target.cgroup.is_empty() {
        notes.push("-G follows -e, so the metrics count every cgroup. To confine them too, put -G first.".to_owned());
    }
    if let Some(patterns) = &args.target.for_each_cgroup {
        request.groups = events::for_each_cgroup(&request.groups, patterns)?;
    }
    Ok(Request {
        grouping,
        for_each_cgroup: args.target.for_each_cgroup.is_some(),
        inherit: !args.target.no_inherit,
        ..request
    })
}
