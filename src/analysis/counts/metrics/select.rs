//! Finds the metrics that a name or a group stands for, and binds their formulas.

use super::names::FormulaEnvironment;
use crate::analysis::counts::plan::PlannedMetric;
use crate::event::{Modifiers, Tool, nearest};
use crate::event_tables::row::{
    AGGREGATION_MODE, CONSTRAINT, COUNTER_GROUP, DEFAULT_HEADING, SHOW_EVENTS, UNGROUPED_IN,
};
use crate::event_tables::{CACHE_GROUP, MetricRow, Tables, split_scale_unit};
use crate::metric::{AggregationMode, BindError, Binder, Constraint, Expression, Formula, Lack};
use crate::sorting::{OrderBy, SortedSet};

/// The PMU of an Intel hybrid's big cores.
const BIG_CORES: &str = "cpu_core";

#[derive(Debug, thiserror::Error)]
pub enum MetricError {
    #[error("unknown metric or metric group '{name}'\n{}", match &.nearest[..] {
        [] => "`percache list metric` shows those of this machine.".to_owned(),
        names => format!("Did you mean {}?", names.join(", ")),
    })]
    Unknown { name: String, nearest: Vec<String> },
    #[error("{0}\nCorrect the table that defines it, and import it again.")]
    Broken(BindError),
    #[error("none of the metrics can be computed\n{0}")]
    NoneAvailable(String),
}

/// Where the events of formulas come from: this machine, or a recording.
pub trait EventSource {
    /// Returns the term for an event that is written as for `-e`. Unless `core_pmu` is empty, the event is confined to
    /// that kind of core. A `?` in the text asks for the sum over all chips.
    fn term(&mut self, event: &str, core_pmu: &str, portable: bool) -> Result<usize, Lack>;
    /// Whether events without modifiers count only user space, or only the kernel.
    fn counts_one_privilege(&self) -> bool;
    /// The kinds of core that a term counts on, if the machine has several.
    fn core_pmus(&self, term: usize) -> Vec<String>;
    fn constant(&self, tool: Tool) -> Option<u64>;
    fn instances(&self, mode: AggregationMode) -> u32;
    fn watchdog_is_on(&self) -> bool;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MetricOptions {
    pub no_group: bool,
    pub no_merge: bool,
    /// Count no events for the sake of thresholds alone.
    pub no_threshold: bool,
}

/// A metric whose formulas number their terms as its [`EventSource`] does.
pub struct BoundMetric {
    pub metric: PlannedMetric,
    pub grouped: bool,
    pub counter_group: Option<String>,
}

pub struct Selector<'a, 's> {
    pub tables: &'a Tables<'a>,
    pub source: &'s mut dyn EventSource,
    pub options: MetricOptions,
    /// Leaves out the metrics of other kinds of core.
    pub only_core_pmu: Option<&'s str>,
}

/// A metric from the tables, and how the user asked for it.
#[derive(Clone, Copy)]
struct RequestedMetric<'a> {
    row: MetricRow<'a>,
    /// The name of the metric or group that the user typed.
    through: &'a str,
    modifiers: &'a str,
    portable: bool,
}

fn has_word(list: &str, word: &str) -> bool {
    list.split(';').any(|listed| listed.trim().eq_ignore_ascii_case(word))
}

impl<'a> Selector<'a, '_> {
    fn rows_in_group(&self, group: &str) -> Vec<MetricRow<'a>> {
        let belongs = |row: &MetricRow| {
            group == "all"
                || has_word(row.groups, group)
                || row.groups.is_empty() && group.eq_ignore_ascii_case("No_group")
        };
        self.tables.metrics().into_iter().filter(belongs).collect()
    }

    pub fn has_group(&self, group: &str) -> bool {
        !self.rows_in_group(group).is_empty()
    }

    fn choices<'w>(&self, word: &'w str) -> Result<Vec<RequestedMetric<'w>>, MetricError>
    where
        'a: 'w,
    {
        let (name, modifiers) =
            word.split_once(':').filter(|(_, letters)| Modifiers::parse(letters).is_some()).unwrap_or((word, ""));
        // Some vendors have a group `Cache`, which keeps that spelling.
        let mut rows = if name == CACHE_GROUP {
            Vec::new()
        } else {
            [self.tables.metrics_named(name), self.rows_in_group(name)].concat()
        };
        let portable = rows.is_empty();
        let own = || self.tables.portable_metrics().filter(|row| row.groups == CACHE_GROUP);
        if portable {
            rows = own()
                .filter(|row| row.name.eq_ignore_ascii_case(name) || name.eq_ignore_ascii_case(CACHE_GROUP))
                .collect();
        }
        if rows.is_empty() {
            let known: Vec<_> = self.tables.metrics().into_iter().chain(own()).collect();
            let names: SortedSet<&str> = known.iter().flat_map(|row| row.groups().chain([row.name])).collect();
            return Err(MetricError::Unknown { name: name.to_owned(), nearest: nearest(name, names) });
        }
        Ok(rows.into_iter().map(|row| RequestedMetric { row, through: name, modifiers, portable }).collect())
    }

    /// Each word is a metric or a group, with modifiers after a colon if wanted.
    pub fn select(&mut self, words: &[String]) -> Result<Vec<BoundMetric>, MetricError> {
        let choices = words.iter().map(|word| self.choices(word)).collect::<Result<Vec<_>, _>>()?.concat();
        let bound = self.bind_all(choices)?;
        // Portable metrics are reported even if none can be computed, because their reasons tell the user what this
        // machine lacks.
        if bound.iter().all(|bound| bound.metric.lack.is_some() && !bound.metric.portable) {
            let reasons = bound
                .iter()
                .take(3)
                .filter_map(|bound| Some(format!("{}: {}", bound.metric.name, bound.metric.lack.as_ref()?)));
            return Err(MetricError::NoneAvailable(reasons.collect::<Vec<_>>().join("\n")));
        }
        Ok(bound)
    }

    /// Binds one of the counts that the portable metrics are made of, such as `cache_l3_misses`.
    pub fn portable(&mut self, name: &str) -> Result<Vec<BoundMetric>, MetricError> {
        let row = self.tables.portable_metrics().find(|row| row.name == name);
        self.bind_all(
            row.map(|row| RequestedMetric { row, through: name, modifiers: "", portable: true }).into_iter().collect(),
        )
    }

    /// Binds the metrics that plain `stat` shows at this level of `-d`. Those that this machine lacks are left out.
    pub fn defaults(&mut self, detail: u8) -> Result<Vec<BoundMetric>, MetricError> {
        let groups = ["Default", "Default2", "Default3", "Default4"].into_iter().take(1 + usize::from(detail));
        let in_group = |through| {
            self.rows_in_group(through).into_iter().map(move |row| RequestedMetric {
                row,
                through,
                modifiers: "",
                portable: false,
            })
        };
        let mut choices: Vec<RequestedMetric> = groups.flat_map(in_group).collect();
        choices.order_by_key(|choice| {
            (choice.row.flag(SHOW_EVENTS).is_none(), choice.row.pmu != "cpu_core", choice.row.flag(DEFAULT_HEADING))
        });
        let mut bound = self.bind_all(choices)?;
        bound.retain(|bound| bound.metric.lack.is_none());
        bound.iter_mut().for_each(|bound| bound.metric.optional = true);
        Ok(bound)
    }

    fn bind_all(&mut self, choices: Vec<RequestedMetric>) -> Result<Vec<BoundMetric>, MetricError> {
        let (mut all, mut seen) = (Vec::new(), SortedSet::new());
        for choice in choices
            .into_iter()
            .filter(|choice| seen.insert((choice.row.name, choice.row.pmu, choice.modifiers, choice.portable)))
        {
            if choice.portable {
                all.push(self.bind_portable(choice)?);
                continue;
            }
            let row = choice.row;
            let instances: Vec<_> = match self.instance_mode(row) {
                Some(mode) => (0..self.source.instances(mode)).rev().map(|number| Some((mode, number))).collect(),
                None => vec![None],
            };
            for instance in instances {
                let bound = self.bind(choice, row.pmu, instance)?;
                // A vendor's formula that is not tied to a kind of core is computed for each kind.
                let kinds: SortedSet<String> = bound
                    .metric
                    .formula
                    .terms()
                    .map(|term| self.source.core_pmus(term))
                    .filter(|kinds| kinds.len() > 1)
                    .flatten()
                    .collect();
                if kinds.is_empty() {
                    all.push(bound);
                } else {
                    kinds.iter().try_for_each(|kind| self.bind(choice, kind, instance).map(|bound| all.push(bound)))?;
                }
            }
        }
        all.retain(|bound| {
            bound.metric.core_pmu.as_deref().zip(self.only_core_pmu).is_none_or(|(own, only)| own == only)
        });
        Ok(all)
    }

    /// A portable metric covers every kind of core, or the one that was chosen. Where the small cores lack one of its
    /// events, it covers the big cores alone, and its basis says so.
    fn bind_portable(&mut self, choice: RequestedMetric) -> Result<BoundMetric, MetricError> {
        let whole = self.bind(choice, self.only_core_pmu.unwrap_or(""), None)?;
        let may_narrow = self.only_core_pmu.is_none() && choice.row.groups == CACHE_GROUP;
        if whole.metric.lack.is_none() || !may_narrow {
            return Ok(whole);
        }
        let mut big = self.bind(choice, BIG_CORES, None)?;
        let on_big_cores = big.metric.formula.terms().any(|term| self.source.core_pmus(term) == [BIG_CORES]);
        big.metric.basis.iter_mut().for_each(|basis| *basis += ", big cores only");
        Ok(if on_big_cores { big } else { whole })
    }

    /// POWER's formulas have a `?` for the number of a chip or a core. This says which of the two it is, if the metric
    /// or one that it refers to has a `?`.
    fn instance_mode(&self, row: MetricRow) -> Option<AggregationMode> {
        let declared = |row: &MetricRow| row.flag(AGGREGATION_MODE).and_then(|mode| mode.parse().ok());
        let follows_references = self.source.instances(AggregationMode::PerCore) > 1;
        let (mut pending, mut seen) = (vec![row], SortedSet::new());
        while let Some(next) = pending.pop() {
            if next.formula.contains('?') {
                return declared(&next).or(declared(&row)).or(Some(AggregationMode::PerCore));
            }
            if let Some(expression) = follows_references.then(|| Expression::parse(next.formula).ok()).flatten() {
                let unseen = expression.names().filter(|name| seen.insert(name.to_string()));
                pending.extend(unseen.flat_map(|name| self.tables.metrics_named(name)));
            }
        }
        None
    }

    fn bind(
        &mut self,
        choice: RequestedMetric,
        core_pmu: &str,
        instance: Option<(AggregationMode, u32)>,
    ) -> Result<BoundMetric, MetricError> {
        let RequestedMetric { row, through, modifiers, portable } = choice;
        let number = instance.map(|(_, number)| number);
        let mut names = FormulaEnvironment {
            tables: self.tables,
            source: self.source,
            core_pmu,
            modifiers,
            instance: number,
            portable,
            uses_table_latency: false,
        };
        let (formula, used, lack) = match Binder::metric(&mut names, row.name) {
            Ok((formula, used)) => (formula, used, None),
            Err(BindError::Unavailable(lack)) => (Formula::default(), Default::default(), Some(lack.reason)),
            Err(broken) => return Err(MetricError::Broken(broken)),
        };
        let basis =
            if names.uses_table_latency { "estimated with the table's typical retire latency" } else { used.basis };
        let threshold = (lack.is_none() && !row.threshold.is_empty())
            .then(|| Binder::threshold(&mut names, row.name, row.threshold).ok())
            .flatten();
        let is_free = |threshold: &Formula| threshold.terms().all(|term| formula.terms().any(|own| own == term));

        // A portable metric has several definitions. The flags of the one that was bound say how to group its events.
        let chosen = if portable {
            self.tables.portable_metrics().filter(|other| other.name == row.name).nth(used.alternative)
        } else {
            None
        };
        let counting = chosen.unwrap_or(row);
        let (scale, unit) =
            split_scale_unit(row.scale_unit).map_or((1.0, None), |(scale, unit)| (scale, Some(unit.to_owned())));
        let filled = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let suffix = number.map(|number| format!("_{number}")).unwrap_or_default()
            + if modifiers.is_empty() { "" } else { ":" }
            + modifiers;
        let metric = PlannedMetric {
            name: format!("{}{suffix}", row.name),
            unit,
            scale,
            core_pmu: filled(core_pmu).filter(|_| !portable),
            instance,
            basis: filled(basis).filter(|_| lack.is_none()),
            portable,
            optional: false,
            heading: (through.starts_with("Default") && row.flag(SHOW_EVENTS).is_none())
                .then(|| row.flag(DEFAULT_HEADING).unwrap_or("").to_owned()),
            anchor: None,
            threshold: threshold.filter(|threshold| !self.options.no_threshold || is_free(threshold)),
            formula,
            lack,
        };
        let grouped = !self.options.no_group
            && !has_word(row.flag(UNGROUPED_IN).unwrap_or(""), through)
            && !self.forbids_group(&counting);
        Ok(BoundMetric {
            metric,
            grouped,
            counter_group: counting
                .flag(COUNTER_GROUP)
                .map(|group| format!("{group}:{modifiers}:{}", if portable { core_pmu } else { "" })),
        })
    }

    fn forbids_group(&self, row: &MetricRow) -> bool {
        row.flag(CONSTRAINT).and_then(|name| name.parse().ok()).is_some_and(|constraint| match constraint {
            Constraint::Always => true,
            Constraint::WithWatchdog => self.source.watchdog_is_on(),
            Constraint::WithSmt => self.source.constant(Tool::SmtOn) == Some(1),
            Constraint::WithThresholdAndWatchdog => !self.options.no_threshold && self.source.watchdog_is_on(),
        })
    }
}
