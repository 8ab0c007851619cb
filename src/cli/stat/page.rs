//! Gathers a run for `--format html`, whose page is written once the run is over.

use std::io::{self, Write};
use std::rc::Rc;

use super::args::OutputFlags;
use crate::analysis::counts::recording::Presentation;
use crate::analysis::counts::{History, Plan, Reading, Reporter, View};
use crate::cli::flags::{command_line, usage};
use crate::event::nearest;
use crate::machine::Topology;
use crate::render::html::stat::{StatPage, Style, drawn_columns};
use crate::report::grid::{Grid, Timeline, is_named};
use crate::report::stat::StatReport;
use crate::report::topology::TopologyReport;

const MAX_NAMES_OFFERED: usize = 8;

pub struct PageMaker {
    shown: Presentation,
    colour_by: Option<String>,
    /// The CPU's name.
    pub model: Option<String>,
    topology: Rc<Topology>,
    /// Under `-I`.
    over_time: Option<(Plan, View, History)>,
    /// Of all runs together.
    pub whole: Option<StatReport>,
}

impl PageMaker {
    pub fn new(flags: &OutputFlags, shown: Presentation) -> anyhow::Result<Self> {
        if flags.append {
            return usage("--append cannot add to a page\nGive each run its own file with -o.");
        }
        let colour_by = flags.colour_by.clone();
        Ok(Self { shown, colour_by, model: None, topology: Rc::default(), over_time: None, whole: None })
    }

    /// Gives the view that makes `whole`.
    pub fn start(&mut self, plan: &Plan, topology: &Rc<Topology>, view: View) -> anyhow::Result<View> {
        self.check_colour_by(plan)?;
        self.topology = topology.clone();
        let steps = View { summary: false, hide_zero: false, ..view.clone() };
        self.over_time = view.intervals.then(|| (plan.clone(), steps, History::new()));
        // One page cannot follow another, so endless runs have one mean.
        let runs = if self.shown.runs == 0 { u32::MAX } else { view.runs };
        Ok(View { intervals: false, runs, ..view })
    }

    fn check_colour_by(&self, plan: &Plan) -> anyhow::Result<()> {
        let events = plan.events.iter().filter(|event| !event.hidden && !self.shown.metric_only);
        let mut names: Vec<&str> = plan.metrics.iter().map(|metric| &*metric.name).collect();
        names.extend(events.map(|event| &*event.name));
        let Some(typed) = self.colour_by.as_deref().filter(|typed| !names.iter().any(|name| is_named(name, typed)))
        else {
            return Ok(());
        };
        let mut offered = nearest(typed, names.iter().copied());
        if offered.is_empty() {
            names.dedup();
            offered = names.iter().take(MAX_NAMES_OFFERED).map(|name| name.to_string()).collect();
        }
        let choices =
            if offered.is_empty() { String::new() } else { format!(", or name one of: {}", offered.join(", ")) };
        usage(format!("--colour-by: '{typed}' is no event or metric of this page\nAdd it with -e or -M{choices}."))
    }

    pub fn reading(&mut self, reading: &Reading) {
        self.over_time.iter_mut().for_each(|(.., history)| history.add(reading));
    }

    /// A recording of intervals may stop without a final reading. This one stands in for it.
    pub fn missing_end(&self) -> Option<(&Plan, Reading)> {
        let (plan, _, history) = self.over_time.as_ref()?;
        let latest = history.readings().last().filter(|latest| !latest.last)?;
        Some((plan, Reading { last: true, ..latest.clone() }))
    }

    pub fn write(&self, out: &mut dyn Write, notes: &[String]) -> io::Result<()> {
        let grid = self.whole.as_ref().map(|whole| Grid::of(whole, !self.shown.metric_only)).unwrap_or_default();
        let steps = self.over_time.as_ref().map_or(0, |(.., history)| history.readings().len());
        let drawn = drawn_columns(&grid, self.colour_by.as_deref(), steps);
        let timeline = self.over_time.as_ref().map(|(plan, view, history)| {
            let mut timeline = Timeline::new(&drawn, history.intervals, history.stride);
            let mut reporter = Reporter::new(plan, self.topology.clone(), view.clone()).map_err(io::Error::other)?;
            for reading in history.readings() {
                let reports = reporter.take(plan, reading).map_err(io::Error::other)?;
                reports.iter().for_each(|report| timeline.add_step(&drawn, report));
            }
            io::Result::Ok(timeline)
        });
        let page = StatPage {
            whole: self.whole.as_ref(),
            grid: &grid,
            drawn: &drawn,
            colour_by: self.colour_by.as_deref(),
            timeline: timeline.transpose()?,
            machine: TopologyReport { model: self.model.as_deref(), cpu_id: None, topology: &self.topology },
            style: Style { separate_thousands: !self.shown.no_big_num, list_runs: self.shown.list_runs },
        };
        page.write(out, &command_line(), notes)
    }
}
