//! Resolves the names in one metric's formula, which may stand for other metrics, events or literals.

use super::EventSource;
use crate::event::{Modifiers, Tool};
use crate::event_tables::row::RETIRE_LATENCY;
use crate::event_tables::{MetricRow, Tables, cpu_matches};
use crate::metric::{Definition, Environment, Lack, Operand};

/// The context in which one metric's formula is bound.
pub struct FormulaEnvironment<'a, 's> {
    pub tables: &'a Tables<'a>,
    pub source: &'s mut dyn EventSource,
    pub core_pmu: &'s str,
    pub modifiers: &'s str,
    pub instance: Option<u32>,
    pub portable: bool,
    pub uses_table_latency: bool,
}

impl<'a> Environment<'a> for FormulaEnvironment<'a, '_> {
    fn definitions(&self, name: &str) -> Vec<Definition<'a>> {
        let definition =
            |row: MetricRow<'a>| Definition { formula: row.formula, basis: row.basis, description: row.description };
        let own = self
            .portable
            .then(|| self.tables.portable_metrics().filter(|row| row.name == name).map(definition).collect::<Vec<_>>());
        own.filter(|own| !own.is_empty()).unwrap_or_else(|| {
            let fitting = self
                .tables
                .metrics_named(name)
                .into_iter()
                .find(|row| row.pmu.is_empty() || self.core_pmu.is_empty() || row.pmu == self.core_pmu);
            fitting.map(definition).into_iter().collect()
        })
    }

    fn event(&mut self, name: &str) -> Result<Operand, Lack> {
        let mut text = name.replace('@', "/");
        if let Some(instance) = self.instance {
            text = text.replace('?', &instance.to_string());
        }
        if let Some(event) = text.strip_suffix(":R").or(text.strip_suffix("/R")) {
            return self.retire_latency(event.rsplit('/').next().unwrap_or(event));
        }
        let tool = Tool::named(&text).filter(|&tool| tool != Tool::Slots);
        if tool.is_none() && !self.modifiers.is_empty() {
            text += if text.contains(['/', ':']) { "" } else { ":" };
            text += self.modifiers;
        }
        match tool {
            Some(Tool::Duration) => Ok(Operand::Duration),
            Some(tool) if !tool.is_time() => self.literal(name).map(Operand::Constant),
            Some(_) => self.source.term(&text, "", self.portable).map(Operand::Time),
            None if self.portable => self.portable_term(&text).map(Operand::Term),
            None => self.source.term(&text, self.core_pmu, self.portable).map(Operand::Term),
        }
    }

    fn literal(&mut self, name: &str) -> Result<f64, Lack> {
        let tool = Tool::named(name)
            .filter(|tool| !tool.is_time())
            .ok_or_else(|| Lack::lasting(format!("#{name} is not a literal that percache knows.")))?;
        self.source
            .constant(tool)
            .map(|value| value as f64)
            .ok_or_else(|| Lack::lasting(format!("this machine does not report #{}.", name.to_lowercase())))
    }

    fn cpu_is(&self, pattern: &str) -> bool {
        self.tables.cpu().is_some_and(|cpu| cpu_matches(pattern, cpu))
    }
}

impl FormulaEnvironment<'_, '_> {
    /// Refuses an event that would make a portable figure wrong, so that the metric's next definition is tried.
    fn portable_term(&mut self, text: &str) -> Result<usize, Lack> {
        let is_clock =
            text.starts_with("msr/") || text.starts_with("task-clock") || text.starts_with("software/task-clock");
        if is_clock && self.counts_one_privilege() {
            return Err(Lack::decisive(
                "it needs the speed of the core clock, which is known here only if both user space and the kernel are \
                 counted. Leave out :u and :k. An ordinary user also needs `sudo sysctl kernel.perf_event_paranoid=1`",
            ));
        }
        // The definitions for a CPU with one kind of core also serve one kind of a hybrid's.
        let on_kind = text.strip_prefix("cpu/").filter(|_| !self.core_pmu.is_empty());
        let text = on_kind.map_or(text.to_owned(), |rest| format!("{}/{rest}", self.core_pmu));
        let term = self.source.term(&text, self.core_pmu, true)?;
        if !self.core_pmu.is_empty() && self.source.core_pmus(term).iter().any(|kind| kind != self.core_pmu) {
            return Err(Lack::lasting(format!("{text} is not counted on {} alone.", self.core_pmu)));
        }
        Ok(term)
    }

    fn counts_one_privilege(&self) -> bool {
        let one_is_named = Modifiers::parse(self.modifiers).is_some_and(|letters| letters.has('u') != letters.has('k'));
        one_is_named || self.source.counts_one_privilege()
    }

    /// Returns the typical retire latency that some tables give for an event. Measuring the real one would need Intel's
    /// timed PEBS.
    fn retire_latency(&mut self, event: &str) -> Result<Operand, Lack> {
        let typical =
            self.tables.events_named(event).iter().find_map(|found| found.row.flag(RETIRE_LATENCY)?.parse().ok());
        self.uses_table_latency = true;
        typical
            .map(Operand::Constant)
            .ok_or_else(|| Lack::lasting("it needs a retire latency from TPEBS, which percache does not support."))
    }
}
