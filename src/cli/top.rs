//! `percache top`

use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::flags::{CacheId, perf_style, task_id};
use super::keys::Key;
use super::notes::{NoteStyle, Notes};
use super::stat::cache_level;
use super::terminal::{Input, Screen, Terminal};
use crate::collect::counters::StatError;
use crate::collect::workload::Target;
use crate::commands::neighbours::Neighbours;
use crate::commands::summary::SummaryRequest;
use crate::commands::top::Monitor;
use crate::event_tables::Tables;
use crate::machine::{CacheLevel, Grouping, Machine};
use crate::render::terminal::neighbours::NeighbourView;
use crate::render::terminal::top::{self, TopView};
use crate::render::terminal::{Cursor, Move};
use crate::report::neighbours::Ranking;
use crate::report::top::Order;

pub const ABOUT: &str = "Watch the caches live";

const WITHOUT_TERMINAL: &str =
    "For one report, use `percache summary`. For a stream, use `percache stat -a --per-cache -I 1000 -M cache`.";
/// A new screen gets its first figures after this, however long the interval is.
const FIRST_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  sudo percache top\n  percache top -p $(pidof -s server) --per-cache=L2\n\n\
    Enter opens a cache and ranks its cgroups, ? lists the other keys, and q quits.")]
struct TopArgs {
    /// Watch the whole machine (the default)
    #[arg(short, long)]
    all_cpus: bool,
    /// Watch these running processes
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id, conflicts_with_all = ["all_cpus", "cgroup"])]
    pid: Vec<u32>,
    /// Watch this cgroup
    #[arg(short = 'G', long)]
    cgroup: Option<String>,
    /// Milliseconds between updates
    #[arg(short = 'I', long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(100..=3_600_000))]
    interval: u64,
    /// Label each cache by its first CPU, as perf does (cpu), or by its ID in sysfs (sysfs)
    #[arg(long, value_enum, ignore_case = true, value_name = "SOURCE")]
    cache_id: Option<CacheId>,
    /// Start with a row for each cache of this level, L1 to L4, or of the last level (the default)
    #[arg(long, group = "rows", value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "LLC", value_parser = cache_level)]
    per_cache: Option<CacheLevel>,
    /// Start with a row for each CPU
    #[arg(short = 'A', long, group = "rows")]
    no_aggr: bool,
    /// Start with a row for each core
    #[arg(long, group = "rows")]
    per_core: bool,
    /// Start with a row for each cluster of cores
    #[arg(long, group = "rows")]
    per_cluster: bool,
    /// Start with a row for each die
    #[arg(long, group = "rows")]
    per_die: bool,
    /// Start with a row for each NUMA node
    #[arg(long, group = "rows")]
    per_node: bool,
    /// Start with a row for each socket
    #[arg(long, group = "rows")]
    per_socket: bool,
}

impl TopArgs {
    fn grouping(&self) -> Option<Grouping> {
        let flags = [
            (self.no_aggr, Grouping::Cpu),
            (self.per_core, Grouping::Core),
            (self.per_cluster, Grouping::Cluster),
            (self.per_die, Grouping::Die),
            (self.per_node, Grouping::Node),
            (self.per_socket, Grouping::Socket),
        ];
        let given = flags.into_iter().find_map(|(is_given, grouping)| is_given.then_some(grouping));
        given.or(self.per_cache.map(Grouping::Cache))
    }
}

pub fn describe(command: Command) -> Command {
    perf_style::<TopArgs>(command)
}

pub fn run(matches: &ArgMatches, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    let args = TopArgs::from_arg_matches(matches)?;
    let terminal = Terminal::find("top", WITHOUT_TERMINAL)?;
    let request = SummaryRequest {
        target: if args.pid.is_empty() { Target::Cpus(None) } else { Target::Processes(args.pid.clone()) },
        cgroup: args.cgroup.clone(),
        command: Vec::new(),
        timeout: None,
        cache_label: CacheId::label(args.cache_id),
        neighbours: false,
        diverts_output: false,
    };
    let monitor = Monitor::start(machine, tables, &request, args.grouping()).map_err(|error| match error {
        StatError::NothingToCount(why) if args.pid.is_empty() => {
            anyhow!(
                "top cannot count here\n{why}\nWatching one of your own processes, with -p, needs fewer \
                 privileges."
            )
        }
        other => other.into(),
    })?;
    let interval = Duration::from_millis(args.interval);
    let mut session = Session {
        monitor,
        view: TopView::default(),
        opened: None,
        help: None,
        interval,
        due: Instant::now() + interval.min(FIRST_INTERVAL),
    };
    let status = session.run(terminal.take()?)?;
    if status.is_none() {
        let what = if args.cgroup.is_some() { "The cgroup was removed." } else { "The process has ended." };
        Notes::new(NoteStyle::Prose, Vec::new()).print("", what);
    }
    Ok(status.unwrap_or(0))
}

struct Session<'a> {
    monitor: Monitor<'a>,
    view: TopView,
    /// Cgroups are only counted while a row is open, and only on its CPUs.
    opened: Option<(NeighbourView, Option<Neighbours<'a>>)>,
    help: Option<Cursor>,
    interval: Duration,
    due: Instant,
}

impl Session<'_> {
    /// Runs the screen until it ends. Returns the exit status, or `None` if it ended because the target did.
    fn run(&mut self, mut screen: Screen) -> anyhow::Result<Option<u8>> {
        loop {
            if !self.view.is_paused && Instant::now() >= self.due {
                if self.monitor.target_is_gone() {
                    return Ok(None);
                }
                self.tick()?;
            }
            let report = self.monitor.report();
            if !screen.is_behind() {
                screen.draw(|size| match (&mut self.help, &mut self.opened) {
                    (Some(cursor), _) => top::help(report, cursor, size),
                    (None, Some((view, _))) => view.draw(report, self.view.is_paused, size),
                    (None, None) => self.view.draw(report, size),
                })?;
            }
            match screen.wait(Some(self.due).filter(|_| !self.view.is_paused))? {
                Input::Key(key) => self.press(key)?,
                Input::None => {}
                Input::End(status) => return Ok(Some(status)),
            }
        }
    }

    fn tick(&mut self) -> Result<(), StatError> {
        self.due = Instant::now() + self.interval;
        self.monitor.tick()?;
        if let Some((view, Some(neighbours))) = &mut self.opened {
            view.show(neighbours.take_report().map_err(|error| error.to_string()));
            neighbours.follow_changes()?;
        }
        // If reading took most of the interval, the next one is put off, so that a slow machine gets longer intervals.
        self.due = self.due.max(Instant::now() + self.interval / 2);
        Ok(())
    }

    fn press(&mut self, key: Key) -> Result<(), StatError> {
        let report = self.monitor.report();
        match (key, &mut self.help, &mut self.opened) {
            (Key::Move(step), Some(cursor), _) => cursor.step(step),
            (Key::Letter(' '), Some(cursor), _) => cursor.step(Move::PageDown),
            (_, Some(_), _) => self.help = None,
            (Key::Help, ..) => self.help = Some(Cursor::default()),
            (Key::Letter(' ' | 'p'), ..) => self.view.is_paused ^= true,
            (Key::Move(step), _, Some((view, _))) => view.cursor.step(step),
            (Key::Letter('s' | '<' | '>'), _, Some((view, _))) => {
                view.rank(if view.ranking == Ranking::Time { Ranking::Misses } else { Ranking::Time });
            }
            (Key::Letter('u'), _, Some((view, _))) => view.switch(),
            (Key::Back, ..) => self.opened = None,
            (_, _, Some(_)) => {}
            (Key::Move(step), ..) => self.view.step(report, step),
            (Key::Open, ..) => self.open(),
            (Key::Letter(letter @ ('g' | 'l' | 's' | '<' | '>' | 'r')), ..) => {
                self.view.rewind();
                match letter {
                    'g' => self.monitor.next_grouping()?,
                    'l' => self.monitor.next_level()?,
                    'r' => self.monitor.sort(Order { is_reversed: !report.order.is_reversed, ..report.order })?,
                    _ => self.monitor.sort(top::next_order(report, letter == '<'))?,
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self) {
        let Some(row) = self.view.selected(self.monitor.report()) else { return };
        let mut view = NeighbourView::new(&row.summary);
        let neighbours = self.monitor.neighbours(&row.summary).map_err(|error| view.show(Err(error.to_string())));
        self.opened = Some((view, neighbours.ok()));
        self.due = Instant::now() + self.interval.min(FIRST_INTERVAL);
    }
}
