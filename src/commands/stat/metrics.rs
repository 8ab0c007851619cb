//! Resolves `-M`, `--topdown` and the default metrics.

use super::StatOptions;
use crate::analysis::counts::metrics::{MetricOptions, Selector};
use crate::collect::counters::metrics::{LiveSource, Packed, pack};
use crate::collect::workload::Target;
use crate::commands::usage::usage;
use crate::event::{PmuFilter, Resolver};

/// No vendor's top-down tree is deeper.
const MAX_TOP_DOWN_LEVEL: u8 = 9;

/// What the user said about metrics.
pub struct MetricRequest<'a> {
    /// The value of each `-M`.
    pub lists: &'a [String],
    pub top_down_level: Option<u8>,
    pub transaction: bool,
    /// Only the metrics will be shown, and not the counts.
    pub metric_only: bool,
    pub options: MetricOptions,
}

impl MetricRequest<'_> {
    pub fn any_named(&self) -> bool {
        !self.lists.is_empty() || self.top_down_level.is_some() || self.transaction
    }

    /// The metrics and groups that were asked for.
    fn words(&self, selector: &Selector) -> anyhow::Result<Vec<String>> {
        let listed = self.lists.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty());
        let mut words: Vec<String> =
            listed.chain(self.transaction.then_some("transaction")).map(str::to_owned).collect();
        if let Some(level) = self.top_down_level {
            // AMD has its own name for the same method.
            let group = |level| {
                [format!("TopdownL{level}"), format!("PipelineL{level}")]
                    .into_iter()
                    .find(|group| selector.has_group(group))
            };
            let level = level.max(1);
            match (group(level), (1..MAX_TOP_DOWN_LEVEL).rev().find(|&level| group(level).is_some())) {
                (Some(group), _) => words.push(group),
                (None, Some(deepest)) => {
                    return usage(format!("--td-level {level} is too deep: this CPU's deepest level is {deepest}"));
                }
                (None, None) => anyhow::bail!(
                    "--topdown needs top-down metrics, and this CPU's table has none\n`percache list metricgroup` shows the groups that it has."
                ),
            }
        }
        if words.is_empty() && self.any_named() {
            usage("-M names no metric\n`percache list metric` shows them.")
        } else {
            Ok(words)
        }
    }
}

/// The metrics that were named, or else the default ones.
pub fn packed(asked: &StatOptions, resolver: &Resolver, target: &Target) -> anyhow::Result<Packed> {
    let metrics = &asked.metrics;
    let no_threshold = metrics.options.no_threshold || !metrics.any_named();
    let options = MetricOptions { no_threshold, ..metrics.options };
    let mut source = LiveSource::new(resolver, target, asked.in_cgroups());
    source.is_restricted = asked.events.all_user || asked.events.all_kernel;
    let only_core_pmu = if let Some(PmuFilter::CoreType(pmu)) = &resolver.filter { Some(pmu.as_str()) } else { None };
    let mut selector = Selector { tables: resolver.tables, source: &mut source, options, only_core_pmu };
    let words = metrics.words(&selector)?;
    let bound = if words.is_empty() { selector.defaults(asked.events.detail)? } else { selector.select(&words)? };
    Ok(pack(bound, &source, options, resolver)?)
}
