//! Resolves `-M`, `--topdown` and the default metrics.

use super::args::{MetricFlags, StatArgs};
use crate::analysis::counts::metrics::{MetricOptions, Selector};
use crate::cli::flags::usage;
use crate::collect::counters::metrics::{LiveSource, Packed, pack};
use crate::collect::workload::Target;
use crate::event::{PmuFilter, Resolver};

/// No vendor's top-down tree is deeper.
const MAX_TOP_DOWN_LEVEL: u8 = 9;

impl MetricFlags {
    pub fn any_named(&self) -> bool {
        !self.metrics.is_empty() || self.topdown || self.td_level.is_some() || self.transaction
    }

    /// As in perf, `--topdown` implies it.
    pub fn metric_only(&self) -> bool {
        self.metric_only || (self.topdown || self.td_level.is_some()) && !self.no_metric_only
    }

    /// The metrics and groups that were asked for.
    pub fn words(&self, selector: &Selector) -> anyhow::Result<Vec<String>> {
        let listed =
            self.metrics.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty());
        let mut words: Vec<String> =
            listed.chain(self.transaction.then_some("transaction")).map(str::to_owned).collect();
        if self.topdown || self.td_level.is_some() {
            // AMD has its own name for the same method.
            let group = |level| {
                [format!("TopdownL{level}"), format!("PipelineL{level}")]
                    .into_iter()
                    .find(|group| selector.has_group(group))
            };
            let level = self.td_level.unwrap_or(1).max(1);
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
pub fn packed(args: &StatArgs, resolver: &Resolver, target: &Target) -> anyhow::Result<Packed> {
    let flags = &args.metrics;
    let no_threshold = flags.metric_no_threshold || !flags.any_named();
    let options = MetricOptions { no_group: flags.metric_no_group, no_merge: flags.metric_no_merge, no_threshold };
    let mut source = LiveSource::new(resolver, target, args.target.in_cgroups());
    source.is_restricted = args.events.all_user || args.events.all_kernel;
    let only_core_pmu = if let Some(PmuFilter::CoreType(pmu)) = &resolver.filter { Some(pmu.as_str()) } else { None };
    let mut selector = Selector { tables: resolver.tables, source: &mut source, options, only_core_pmu };
    let words = flags.words(&selector)?;
    let bound = if words.is_empty() { selector.defaults(args.events.detailed)? } else { selector.select(&words)? };
    Ok(pack(bound, &source, options, resolver)?)
}
