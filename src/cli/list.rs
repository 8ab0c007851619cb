//! `percache list`

use std::io::IsTerminal;

use clap::Args;

use super::as_perf;
use super::flags::{PlainFormat, ReportFlags};
use super::notes::{NoteStyle, Notes};
use super::output::Output;
use crate::commands::list::{ListRequest, list};
use crate::event_tables::{CACHE_GROUP, Tables};
use crate::machine::Machine;
use crate::render::list::{self as render, Detail};

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache list cache\n  percache list --details 'l3_*'")]
pub struct ListArgs {
    /// hw, sw, cache, tracepoint, pmu, metric, metricgroup, or a glob
    #[arg(value_name = "WHAT")]
    selectors: Vec<String>,
    /// Show descriptions (the default)
    #[arg(short, long, overrides_with = "no_desc")]
    desc: bool,
    /// Show no descriptions
    #[arg(long)]
    no_desc: bool,
    /// Show longer descriptions, and each box of an uncore PMU
    #[arg(short = 'v', long)]
    long_desc: bool,
    /// Show each event's encoding and each metric's formula
    #[arg(long)]
    details: bool,
    /// Show the events that their vendor has withdrawn too
    #[arg(long)]
    deprecated: bool,
    /// Show only the events of this PMU
    #[arg(long, value_name = "PMU")]
    unit: Option<String>,
    /// Print perf's JSON
    #[arg(short, long, conflicts_with_all = ["format", "raw_dump"])]
    json: bool,
    /// Print only the names, on one line
    #[arg(long, conflicts_with = "format")]
    raw_dump: bool,
    /// Say which CPU model and tables are in use
    #[arg(long)]
    debug: bool,
    #[command(flatten)]
    report: ReportFlags<PlainFormat>,
}

pub fn run(args: &ListArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<()> {
    let wants_json = args.report.wants_json("list")?;
    // perf has no `--format json`, so its clients do not read that.
    let as_perf = as_perf::is_linked() && !wants_json;
    let request = ListRequest {
        words: &args.selectors,
        unit: args.unit.as_deref(),
        deprecated: args.deprecated,
        each_box: args.long_desc,
        names_only: args.raw_dump,
        insists_on_descriptions: args.desc || args.long_desc,
        names_tables: args.debug,
        as_perf,
    };
    let (listing, mut notes) = list(&request, machine, tables)?;
    let portable = listing.metrics.get(CACHE_GROUP).and_then(|metrics| metrics.first());
    notes.extend(portable.filter(|_| args.details).map(|metric| {
        format!(
            "In the formulas of the `cache` group, a name that starts with `cache_` stands for events that depend on \
             the CPU and the target. To see those events, count the metric: `percache stat -M {} true`",
            metric.name
        )
    }));
    let detail = Detail {
        descriptions: args.desc || !args.no_desc,
        long_descriptions: args.long_desc,
        encodings: args.details,
        as_perf,
    };
    Output::file_or_standard_output(args.report.output.as_deref())?.send(|out| match wants_json {
        _ if args.raw_dump => render::names(out, &listing),
        _ if args.json => render::perf_json(out, &listing),
        true => render::json(out, &listing),
        false => render::text(out, &listing, detail),
    })?;
    let style = match args.json {
        // A script that searches both streams for a name would find it in "Did you mean".
        _ if as_perf && !args.debug && !std::io::stderr().is_terminal() => NoteStyle::Silent,
        true => NoteStyle::Comment,
        false => NoteStyle::Prose,
    };
    Notes::new(style, notes).print_new();
    Ok(())
}
