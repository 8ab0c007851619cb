//! `percache stat report`

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::args::{OutputFlags, RowFlags};
use super::printer::{Printer, Sink};
use crate::analysis::counts::View;
use crate::analysis::counts::recording::{Presentation, Replay, ReplayError};
use crate::cli::as_perf;
use crate::cli::flags::{CacheId, perf_style, usage};
use crate::cli::input::Input;

#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  percache stat report\n  percache stat report -i other-host.data --per-cache=L2 -M l2_mpki -x,"
)]
pub struct ReportArgs {
    /// The recording, or - for standard input [default: a pipe on standard input, or perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Metrics or groups to compute from the recorded events, in place of the recorded metrics
    #[arg(short = 'M', long, value_name = "METRICS", value_delimiter = ',')]
    metrics: Vec<String>,
    /// Print the metrics as a table, without the counts
    #[arg(long)]
    metric_only: bool,
    #[command(flatten, next_help_heading = "Rows (as recorded, unless given here)")]
    rows: RowFlags,
    #[command(flatten, next_help_heading = "Output")]
    output: OutputFlags,
}

/// What was recorded, overruled by each flag or its opposite.
fn presentation(args: &ReportArgs, matches: &ArgMatches, recorded: Presentation) -> Presentation {
    let choose = |given: bool, opposite: &str, recorded: bool| given || recorded && !matches.get_flag(opposite);
    let (rows, output) = (&args.rows, &args.output);
    Presentation {
        instance_ids: rows.cache_id.map_or(recorded.instance_ids, |source| source == CacheId::Sysfs),
        raw_counters: choose(
            rows.no_merge,
            "--merge",
            as_perf::is_linked() || recorded.raw_counters && rows.groupings().is_empty(),
        ),
        hybrid_merge: choose(rows.hybrid_merge, "--no-hybrid-merge", recorded.hybrid_merge),
        percore_show_thread: choose(rows.percore_show_thread, "--no-percore-show-thread", recorded.percore_show_thread),
        hide_zero: choose(rows.hide_zero_events, "--no-hide-zero-events", recorded.hide_zero),
        show_optional: output.verbose > 0 || recorded.show_optional,
        summary: choose(rows.summary, "--no-summary", recorded.summary),
        runs: recorded.runs,
        metric_only: choose(args.metric_only, "--no-metric-only", recorded.metric_only),
        list_runs: choose(output.table, "--no-table", recorded.list_runs),
        no_big_num: choose(output.no_big_num, "big_num", recorded.no_big_num),
        no_csv_summary: choose(output.no_csv_summary, "--csv-summary", recorded.no_csv_summary),
    }
}

pub fn command() -> Command {
    let command = Command::new("percache stat report").about(
        "Print the counts of a recording, as they were recorded \
         or in another grouping",
    );
    perf_style::<ReportArgs>(command.no_binary_name(true))
}

/// `words` are the flags.
pub fn run(words: &[OsString]) -> anyhow::Result<()> {
    let matches = &command().try_get_matches_from(words)?;
    let args = ReportArgs::from_arg_matches(matches)?;
    super::check_one_output(&args.output)?;
    let (input, mut notes) = (Input::choose(args.input.as_deref()), Vec::new());
    let about_file = |error: ReplayError| input.complaint(error);
    let mut replay = Replay::open(input.open(args.output.report.output.as_deref())?).map_err(about_file)?;
    let asked = super::grouping(&args.rows, &mut notes).or(matches.get_flag("--aggr").then(Default::default));
    let grouping = replay.grouping(asked).map_err(about_file)?;
    if !args.metrics.is_empty() {
        replay.replace_metrics(&args.metrics)?;
    }
    let shown = presentation(&args, matches, replay.presentation);
    if args.metric_only && replay.plan.metrics.is_empty() {
        return usage("--metric-only has no metrics to show\nName some with -M.");
    } else if shown.list_runs && shown.runs < 2 {
        return usage("--table lists the runs of -r, and this recording has one");
    }
    let scale = matches.get_flag("--scale") || replay.config.scale && !args.rows.no_scale;
    let view = View { as_perf: as_perf::is_linked(), ..View::new(shown, grouping, replay.config.interval > 0, scale) };

    let mut printer = Printer::new(&args.output, Sink::of(&args.output), shown, view.intervals, notes)?;
    replay.notes.drain(..).for_each(|note| printer.notes.add(note));
    printer.for_replay(input.is_standard_input() && replay.is_pipe());
    let topology = Rc::new(std::mem::take(&mut replay.machine.topology));
    printer.name_machine(|| replay.machine.model.as_deref());
    printer.start(&replay.plan, topology, view)?;
    loop {
        let has_round = replay.advance().map_err(about_file)?;
        replay.notes.drain(..).for_each(|note| printer.notes.add(note));
        if !has_round {
            return printer.finish();
        }
        printer.reading(&replay.plan, replay.reading())?;
    }
}
