//! A row for each counter in each round of a stat recording.

use foldhash::HashMap;

use super::ExportError;
use super::position::Positions;
use super::schema::Column;
use super::table::Table;
use crate::analysis::counts::recording::Replay;
use crate::analysis::counts::{CounterSite, Deltas, Plan, Reading, View, merge_events};
use crate::machine::Grouping;
use crate::report::stat::{Missing, OF_PROCESSES, OF_THREADS};
use crate::sorting::OrderBy;

/// What all the rows of one of the plan's events have in common.
#[derive(Clone, Default)]
struct Naming {
    /// As `stat report` prints it.
    name: String,
    /// How many earlier events have the same name, as when two metrics each count `instructions`.
    copy: u32,
    sites: Vec<CounterSite>,
}

fn namings(plan: &Plan, view: &View) -> Vec<Naming> {
    let (mut namings, mut copies) = (vec![Naming::default(); plan.events.len()], HashMap::default());
    let mut rows = merge_events(plan, view);
    // Sort so that copy 0 is one that has counts and that the report shows.
    rows.order_by_key(|row| plan.events.get(row.events[0]).map(|event| (event.refusal.is_some(), event.hidden)));
    for row in rows {
        let copies: &mut u32 = copies.entry((row.name.clone(), &plan.events[row.events[0]].cgroup)).or_default();
        for event in row.events {
            namings[event] = Naming { name: row.name.clone(), copy: *copies, sites: plan.sites(&plan.events[event]) };
        }
        *copies += 1;
    }
    namings
}

struct Round<'a> {
    deltas: Deltas<'a>,
    run: u32,
    positions: &'a Positions<'a>,
}

impl Round<'_> {
    fn start_row(&self, table: &mut Table, event: usize, naming: &Naming) {
        let event = &self.deltas.plan.events[event];
        table.text(Column::RowKind, Some(if event.snapshot { "level" } else { "count" }));
        table.text(Column::Event, Some(&naming.name));
        table.text(Column::BaseEvent, Some(&event.name));
        table.number(Column::EventCopy, Some(naming.copy));
        table.text(Column::Pmu, Some(&event.pmu));
        table.text(Column::Cgroup, event.cgroup.as_deref());
        table.text(Column::Unit, Some(event.unit.as_str()).filter(|unit| !unit.is_empty()));
        table.number(Column::Run, Some(self.run));
        table.number(Column::Time, Some(self.deltas.reading.time));
        table.number(Column::Duration, Some(self.deltas.counting_time()));
    }

    fn put(&self, table: &mut Table, index: usize, naming: &Naming) -> Result<(), ExportError> {
        let (plan, event) = (self.deltas.plan, &self.deltas.plan.events[index]);
        if event.refusal.is_some() && event.optional {
            return Ok(());
        } else if event.refusal.is_some() {
            self.start_row(table, index, naming);
            table.text(Column::Status, Some("not supported"));
            return table.end_row();
        }
        // A tool event has no CPU or thread, and its enabled and running times are not real times.
        let is_counter = event.encoding.tool().is_none();
        for (position, site) in naming.sites.iter().enumerate() {
            let (sum, missing) = self.deltas.alone(index, position);
            // A thread that did not run has counted nothing, which is not the same as having no counter.
            let count = missing.is_none_or(|missing| missing == Missing::Idle).then_some(sum.count);
            self.start_row(table, index, naming);
            let status = match count {
                Some(_) if self.deltas.view.scale && sum.raw.coverage() < 1.0 => "estimated",
                Some(_) => "counted",
                None => "not counted",
            };
            table.text(Column::Status, Some(status));
            table.number(Column::Count, count);
            table.number(Column::RawCount, count.and(Some(sum.raw.value)));
            table.real(Column::Value, count.map(|count| count as f64 * event.scale));
            if is_counter {
                table.number(Column::Enabled, Some(sum.raw.enabled));
                table.number(Column::Running, Some(sum.raw.running));
                self.positions.of(site.cpu, event.domain).put(table);
                let thread = site.thread.filter(|_| plan.separate_threads).map(|thread| &plan.threads[thread]);
                table.number(Column::Tid, thread.map(|thread| thread.id));
                table.text(Column::Thread, thread.map(|thread| thread.name.as_str()));
            }
            table.end_row()?;
        }
        Ok(())
    }
}

/// The plan's subject, where a command is cut down to the name of its program.
///
/// A subject joins a command's words with spaces, and a program's path may have spaces too. So the name is that of
/// the plan's first thread, unless the program has renamed that thread.
fn subject_without_arguments(plan: &Plan) -> String {
    let subject = &plan.subject;
    let is_command = !(plan.all_threads || subject.starts_with(OF_PROCESSES) || subject.starts_with(OF_THREADS));
    // A run on CPUs has no threads, and its subject does not mention its command.
    let Some(thread) = plan.threads.first().filter(|_| is_command) else { return subject.clone() };
    let command = subject.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(subject);
    let has_own_name = format!("/{command} ").contains(&format!("/{} ", thread.name));
    let first_word = command.split(' ').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    format!("'{}'", if has_own_name { &thread.name } else { first_word })
}

/// Writes the rows of a recording of counts, and returns the notes for the user.
pub fn put(mut replay: Replay, with_arguments: bool, table: &mut Table) -> Result<Vec<String>, ExportError> {
    let view = View::new(replay.presentation, Grouping::Global, replay.config.interval > 0, replay.config.scale);
    let topology = std::mem::take(&mut replay.machine.topology);
    let positions = Positions::new(&topology, replay.plan.events.iter().filter_map(|event| event.domain));
    let namings = namings(&replay.plan, &view);
    let target = if with_arguments { replay.plan.subject.clone() } else { subject_without_arguments(&replay.plan) };
    table.text_of_all(Column::Target, Some(&target));
    let (mut earlier, mut run): (Option<Reading>, u32) = (None, 1);
    let mut is_overstated = false;
    while replay.advance()? {
        let reading = replay.reading();
        let deltas = Deltas::new(&replay.plan, reading, earlier.as_ref(), &view);
        is_overstated |= view.scale && deltas.scales_to_whole_run();
        let round = Round { deltas, run, positions: &positions };
        namings.iter().enumerate().try_for_each(|(event, naming)| round.put(table, event, naming))?;
        (earlier, run) = ((!reading.last).then(|| reading.clone()), run.saturating_add(reading.last.into()));
    }
    let overlap = is_overstated.then(|| {
        "As in the report, the count of each kind of core is scaled to the whole run. To add up the kinds, use \
         raw_count."
            .into()
    });
    Ok(replay.notes.into_iter().map(|note| note.text).chain(overlap).collect())
}
