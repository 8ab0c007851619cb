//! The words after `list`, and the events and metrics that each one picks.

use glob::{MatchOptions, Pattern};

use crate::commands::usage::{UsageError, usage};
use crate::event::catalog::{Category, Listed};
use crate::event_tables::{CACHE_GROUP, MetricRow};

pub enum Selector {
    Categories(&'static [Category]),
    /// The generic cache events, and the vendor's topic of that name.
    Cache,
    /// What perf means by `pmu`: all but the tracepoints and the kernel's software events.
    PerfsPmu,
    Glob(Pattern),
    Everything,
    Metrics,
    MetricGroups,
}

impl Selector {
    /// With `as_perf`, the words `cache` and `pmu` mean what they mean to perf.
    pub fn parse(word: &str, as_perf: bool) -> anyhow::Result<Self> {
        Ok(match word.to_lowercase().as_str() {
            "cache" | "hwcache" if as_perf => Self::Categories(&[Category::Cache]),
            "pmu" if as_perf => Self::PerfsPmu,
            "hw" | "hardware" => Self::Categories(&[Category::Hardware]),
            "sw" | "software" => Self::Categories(&[Category::Software]),
            "cache" | "hwcache" => Self::Cache,
            "tracepoint" => Self::Categories(&[Category::Tracepoint]),
            "pmu" => Self::Categories(&[Category::Pmu]),
            "sdt" => {
                return usage("list sdt is not supported: SDT probes need perf's build-id cache\nUse perf for them.");
            }
            "pfm" => {
                return usage(
                    "list pfm is not supported: it needs libpfm\n`percache list` shows the vendor's own names.",
                );
            }
            "metric" | "metrics" => Self::Metrics,
            "metricgroup" | "metricgroups" => Self::MetricGroups,
            _ => {
                // A tracepoint's glob stands as typed, and any other may match a part of a name.
                let mut glob = if word.contains(':') { word.to_owned() } else { format!("*{word}*") };
                while glob.contains("**") {
                    glob = glob.replace("**", "*");
                }
                Self::Glob(
                    Pattern::new(&glob)
                        .map_err(|error| UsageError(format!("'{word}' is not a valid glob: {}", error.msg)))?,
                )
            }
        })
    }

    /// The categories that have to be read to find the events that this picks.
    pub fn categories(&self) -> &[Category] {
        match self {
            Self::Categories(categories) => categories,
            Self::Cache => &[Category::Cache, Category::Pmu],
            Self::PerfsPmu => &[Category::Hardware, Category::Cache, Category::Software, Category::Pmu],
            Self::Glob(_) | Self::Everything => &Category::ALL,
            Self::Metrics | Self::MetricGroups => &[],
        }
    }

    pub fn picks_metric(&self, group: &str, metric: &MetricRow) -> bool {
        match self {
            Self::Everything | Self::Metrics | Self::MetricGroups => true,
            Self::Glob(glob) => fits(glob, metric.name) || fits(glob, group),
            Self::Cache => group == CACHE_GROUP,
            Self::Categories(_) | Self::PerfsPmu => false,
        }
    }

    pub fn picks(&self, event: &Listed) -> bool {
        match self {
            Self::Categories(_) | Self::Everything | Self::Metrics | Self::MetricGroups => {
                self.categories().contains(&event.category)
            }
            Self::PerfsPmu => self.categories().contains(&event.category) && &*event.unit != "software",
            Self::Cache => event.category == Category::Cache || event.topic.ends_with("cache"),
            Self::Glob(glob) => {
                let fits = |text: &str| fits(glob, text);
                let of_sysfs = event.topic.is_empty() && event.category == Category::Pmu;
                fits(&event.name) || fits(event.topic) || of_sysfs && fits(&format!("{}/{}/", event.unit, event.name))
            }
        }
    }
}

fn fits(glob: &Pattern, text: &str) -> bool {
    glob.matches_with(text, MatchOptions { case_sensitive: false, ..MatchOptions::new() })
}
