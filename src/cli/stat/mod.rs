//! `percache stat`: turns its flags into a request, a schedule and a view, and runs them.

pub mod action;
mod args;
mod live;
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
use crate::collect::counters::{self, Observer, Recorder, Request, Schedule, WatchExecs};
use crate::collect::workload::cannot;
use crate::commands::stat::{EventItem, EventOptions, StatOptions, TargetOptions, resolve};
use crate::event_tables::Tables;
use crate::machine::{Grouping, Machine};
use crate::perfdata::Destination;
use crate::sorting::SortedMap;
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
            "with `record`, -o names the recording, so it cannot name a page too\nMake the page afterwards: percache \
             stat report --format html -o page.html",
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
            "with a command, --per-thread gets a thread's counts only when the thread ends, so it cannot be used with \
             -I or -r\nStart the command first, and attach with -p.",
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
        launch: Default::default(),
        watch_execs: WatchExecs::default(),
        as_perf: as_perf::is_linked(),
    })
}

pub fn request(
    args: &StatArgs,
    matches: &ArgMatches,
    machine: &Machine,
    tables: &Tables,
    grouping: Grouping,
    notes: &mut Vec<String>,
) -> anyhow::Result<Request> {
    let (events, target) = (&args.events, &args.target);
    let options = StatOptions {
        events: EventOptions {
            items: event_items(args, matches),
            detail: events.detailed,
            no_defaults: events.null,
            all_user: events.all_user,
            all_kernel: events.all_kernel,
            core_kind: events.cputype.as_deref(),
            pmu_pattern: events.pmu_filter.as_deref(),
        },
        metrics: args.metrics.request(),
        target: TargetOptions {
            all_cpus: target.all_cpus,
            cpus: target.cpu.as_ref(),
            processes: &target.pid,
            threads: &target.tid,
            for_each_cgroup: target.for_each_cgroup.as_deref(),
            inherit: !target.no_inherit,
        },
        command: &args.command,
        grouping,
        scales_as_perf: as_perf::is_linked() || args.output.field_separator.is_some() || args.output.json_output,
    };
    resolve(&options, machine, tables, notes)
}

/// Puts the values of `-e`, `--filter` and `-G` back into the order in which they were typed.
fn event_items<'a>(args: &'a StatArgs, matches: &ArgMatches) -> Vec<EventItem<'a>> {
    let mut by_position = SortedMap::new();
    let mut add = |flag: &str, values: &'a [String], item: fn(&'a str) -> EventItem<'a>| {
        let positions = matches.indices_of(flag).into_iter().flatten();
        by_position.extend(positions.zip(values.iter().map(|value| item(value))));
    };
    add("event", &args.events.event, EventItem::Events);
    add("filter", &args.events.filter, EventItem::Filter);
    add("cgroup", &args.target.cgroup, EventItem::Cgroups);
    by_position.into_values().collect()
}
