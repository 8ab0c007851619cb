//! `percache serve`: the flags of `stat` that say what to count, and `--listen`.

use std::net::SocketAddr;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, FromArgMatches};

use super::flags::{perf_style, usage};
use super::notes::{NoteStyle, Notes};
use super::stat::{self, StatArgs};
use crate::analysis::counts::View;
use crate::collect::workload::Target;
use crate::commands::serve::{Frontend, Page, ServeError, Service, listen_address, serve};
use crate::event_tables::{CACHE_GROUP, Tables};
use crate::machine::{CacheDetail, CacheLevel, Grouping, Machine, Parts};
use crate::render::prometheus;
use crate::report::serve::Figures;

pub const ABOUT: &str = "Serve counters to Prometheus";

const AFTER_HELP: &str = "Without -e or -M it counts the `cache` group, cpu-clock, cpu-migrations and page-faults.
Without a grouping there is a series for each last-level cache.

Examples:
  sudo percache serve &
  curl http://127.0.0.1:9890/metrics
  sudo percache serve --listen :9890 -e cycles,instructions --for-each-cgroup '[.]service$'";

/// Beside the `cache` group, so that a machine without a PMU has something to show.
const DEFAULT_EVENTS: &str = "cpu-clock,cpu-migrations,page-faults";

/// The flags of `stat` that apply. The others are only known in order to be refused by name.
const TAKEN: &str = "event filter all_user all_kernel cputype pmu_filter metrics metric_no_group metric_no_merge \
    topdown td_level transaction all_cpus cpu pid tid cgroup for_each_cgroup no_inherit affinity per_cache cache_id \
    global per_thread per_core per_cluster per_die per_socket per_node no_aggr no_merge hybrid_merge \
    percore_show_thread command listen help";

/// Whether `serve` accepts this flag of `stat`. The opposite of a switch is always accepted, since it only cancels it.
fn is_taken(flag: &Arg) -> bool {
    flag.get_id().as_str().starts_with("--") || TAKEN.split(' ').any(|id| flag.get_id() == id)
}

pub fn describe(command: Command) -> Command {
    let listen = Arg::new("listen")
        .long("listen")
        .value_name("ADDRESS")
        .default_value("127.0.0.1:9890")
        .value_parser(listen_address)
        .help("Where to listen; :9890 means every interface");
    let reword = |flag: Arg| match flag.get_id().as_str() {
        _ if !is_taken(&flag) => flag.hide(true),
        "metrics" => flag.help("Metrics or groups of them, such as `cache`, separated by commas"),
        "cgroup" => flag.help("Count the events given before this flag in this cgroup"),
        "for_each_cgroup" => flag.help(
            "Count all events in each of these cgroups; a pattern also matches ones \
             created later",
        ),
        "affinity" => flag.help("Move to each CPU to read its counters, rather than interrupt it"),
        "cache_id" => flag
            .help(
                "What the cache_id label holds: cpu (the cache's first CPU, as in perf) or sysfs (its \
             ID)",
            )
            .hide_possible_values(true),
        "global" => flag.help("One series for the whole target"),
        "all_cpus" => flag.help("Count everything on all CPUs (the default without a command)"),
        "topdown" => flag.help("The top-down metrics"),
        "command" => flag.help("A command to count. The server stops when it ends"),
        _ => flag,
    };
    perf_style::<StatArgs>(command.arg(listen)).mut_args(reword).after_help(AFTER_HELP)
}

fn refuse_other_flags(matches: &ArgMatches) -> anyhow::Result<()> {
    let is_given = |flag: &Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let command = describe(Command::new("serve"));
    let Some(flag) = command.get_arguments().find(|flag| !is_taken(flag) && is_given(flag)) else { return Ok(()) };
    let advice = match flag.get_id().as_str() {
        "interval_print" | "interval_count" => "Each scrape reads the counters: set scrape_interval in Prometheus.",
        "no_scale" => "It exports both scaled and raw counts: percache_event_raw_total is not scaled.",
        _ => "Drop it, or use `percache stat`.",
    };
    usage(format!("--{} does not apply to serve\n{advice}", flag.get_long().unwrap_or_default()))
}

/// Adds the default events and metrics. In the returned matches `-G` comes before them, and so applies to them all.
fn add_defaults(args: &mut StatArgs) -> anyhow::Result<ArgMatches> {
    if args.target.cgroup.len() > 1 || args.target.cgroup.iter().any(|list| list.contains(',')) {
        return usage(
            "-G gives one cgroup to each event of -e\nTo count all events in each cgroup, use \
             --for-each-cgroup.",
        );
    }
    (args.events.event, args.metrics.metrics) = (vec![DEFAULT_EVENTS.to_owned()], vec![CACHE_GROUP.to_owned()]);
    let flags = [("cgroup", &args.target.cgroup), ("event", &args.events.event), ("filter", &args.events.filter)];
    let words = flags.iter().flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")));
    Ok(describe(Command::new("serve").no_binary_name(true)).try_get_matches_from(words)?)
}

fn default_grouping(machine: &Machine, notes: &mut Vec<String>) -> anyhow::Result<Grouping> {
    if machine.topology(Parts { cores: false, caches: CacheDetail::LastLevel })?.data_caches().next().is_some() {
        return Ok(Grouping::Cache(CacheLevel::Last));
    }
    notes.push("The kernel describes no caches, so there is a series for each socket.".to_owned());
    Ok(Grouping::Socket)
}

pub fn run(matches: &ArgMatches, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    let (mut args, mut notes) = (StatArgs::from_arg_matches(matches)?, Vec::new());
    if let Some(complaint) = args.refused.complaint() {
        return usage(complaint);
    }
    refuse_other_flags(matches)?;
    let uses_defaults = args.events.event.is_empty() && !args.metrics.any_named();
    let with_defaults = uses_defaults.then(|| add_defaults(&mut args)).transpose()?;
    args.metrics.metric_no_threshold = true;
    // The events are resolved once, for the root, and copied to each cgroup as it is found.
    let patterns = args.target.for_each_cgroup.as_mut().map(|list| std::mem::replace(list, "/".to_owned()));
    let grouping = stat::grouping(&args.rows, &mut notes).map_or_else(|| default_grouping(machine, &mut notes), Ok)?;
    let request =
        stat::request(&args, with_defaults.as_ref().unwrap_or(matches), machine, tables, grouping, &mut notes)?;
    if grouping == Grouping::Thread && matches!(request.target, Target::Command | Target::AllThreads) {
        return usage(
            "--per-thread needs -p or -t here, because threads that start later would have no series\nAdd -p \
             or -t.",
        );
    }
    let service = Service {
        machine,
        tables,
        address: *matches.get_one("listen").expect("it has a default"),
        request,
        cgroups: patterns.iter().flat_map(|list| list.split(',')).map(|pattern| pattern.trim().to_owned()).collect(),
        view: View::new(stat::presentation(&args)?, grouping, true, true),
        visit_cpus: args.target.affinity,
    };
    let mut log = Notes::new(NoteStyle::Prose, notes);
    log.print_new();
    serve(&service, &log).or_else(|error| match error {
        ServeError::Stat(error) => Err(error.into()),
        ServeError::SameName(_) => usage(error.to_string()),
        ServeError::Workload(_) | ServeError::Listen { .. } => Err(error.into()),
    })
}

impl Frontend for Notes {
    fn draw(&self, figures: &[&Figures]) -> Page {
        Page { content_type: prometheus::CONTENT_TYPE, text: prometheus::text(figures) }
    }

    fn note(&self, text: &str) {
        self.print("note: ", text);
    }

    fn ready(&self, address: SocketAddr) {
        if !address.ip().is_loopback() {
            self.note("There is no TLS and no password: whoever can reach this address can read the counters.");
        }
        self.print("", &format!("Serving http://{address}/metrics"));
    }
}
