//! `percache list`

use std::collections::{BTreeMap, HashMap};
use std::io::IsTerminal;

use clap::Args;
use glob::{MatchOptions, Pattern};

use super::as_perf;
use super::flags::{ReportFlags, UsageError, usage};
use super::notes::{NoteStyle, Notes};
use super::output::Output;
use crate::collect::counters::Prober;
use crate::event::catalog::{Catalog, Category, Listed};
use crate::event::{Resolver, nearest};
use crate::event_tables::import::Kind;
use crate::event_tables::{self, CACHE_GROUP, MetricRow, Tables};
use crate::machine::{Machine, pmu_name};
use crate::render::list::{self as render, Detail};
use crate::report::list::{ListedEvent, Listing};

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
    /// perf's JSON
    #[arg(short, long, conflicts_with_all = ["format", "raw_dump"])]
    json: bool,
    /// Only the names, on one line
    #[arg(long, conflicts_with = "format")]
    raw_dump: bool,
    /// Say which CPU model and tables are in use
    #[arg(long)]
    debug: bool,
    #[command(flatten)]
    report: ReportFlags,
}

enum Selector {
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
    fn parse(word: &str, as_perf: bool) -> anyhow::Result<Self> {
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

    fn categories(&self) -> &[Category] {
        match self {
            Self::Categories(categories) => categories,
            Self::Cache => &[Category::Cache, Category::Pmu],
            Self::PerfsPmu => &[Category::Hardware, Category::Cache, Category::Software, Category::Pmu],
            Self::Glob(_) | Self::Everything => &Category::ALL,
            Self::Metrics | Self::MetricGroups => &[],
        }
    }

    fn picks_metric(&self, group: &str, metric: &MetricRow) -> bool {
        match self {
            Self::Everything | Self::Metrics | Self::MetricGroups => true,
            Self::Glob(glob) => fits(glob, metric.name) || fits(glob, group),
            Self::Cache => group == CACHE_GROUP,
            Self::Categories(_) | Self::PerfsPmu => false,
        }
    }

    fn picks(&self, event: &Listed) -> bool {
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

fn metrics<'a>(args: &ListArgs, selectors: &[Selector], tables: &'a Tables) -> BTreeMap<&'a str, Vec<MetricRow<'a>>> {
    let mut by_group: BTreeMap<&str, Vec<MetricRow>> = BTreeMap::new();
    // Among the names of events, those of metrics would be fed to -e.
    let is_wanted =
        |selector: &&Selector| !args.raw_dump || matches!(selector, Selector::Metrics | Selector::MetricGroups);
    let selectors: Vec<&Selector> =
        selectors.iter().filter(is_wanted).filter(|selector| !matches!(selector, Selector::Categories(_))).collect();
    let all = (!selectors.is_empty())
        .then(|| tables.metrics().into_iter().chain(tables.portable_metrics().filter(|row| row.groups == CACHE_GROUP)));
    for metric in all
        .into_iter()
        .flatten()
        .filter(|metric| args.unit.as_ref().is_none_or(|unit| pmu_name::matches(unit, metric.pmu)))
    {
        for group in metric.groups().chain(metric.groups().next().is_none().then_some("")) {
            if selectors.iter().any(|selector| selector.picks_metric(group, &metric)) {
                by_group.entry(group).or_default().push(metric);
            }
        }
    }
    by_group
}

pub fn run(args: &ListArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<()> {
    let wants_json = args.report.wants_json("list")?;
    // perf has no `--format json`, so its clients do not read that.
    let as_perf = as_perf::is_linked() && !wants_json;
    let mut selectors =
        args.selectors.iter().map(|word| Selector::parse(word, as_perf)).collect::<anyhow::Result<Vec<_>>>()?;
    if selectors.is_empty() {
        selectors.push(Selector::Everything);
    }
    let catalog = Catalog { machine, tables, each_box: args.long_desc };
    let needed = Category::ALL
        .into_iter()
        .filter(|category| selectors.iter().any(|selector| selector.categories().contains(category)));
    let (mut events, others): (Vec<_>, Vec<_>) =
        needed.flat_map(|category| catalog.events(category)).partition(|event| {
            let on_unit = args.unit.as_ref().is_none_or(|unit| {
                pmu_name::matches(unit, &event.unit) || pmu_name::base_name(unit) == &*event.unit && !args.long_desc
            });
            // perf does not count the other spellings of the generic events as deprecated.
            let is_current = !event.deprecated || as_perf && event.category == Category::Hardware;
            on_unit && (args.deprecated || is_current) && selectors.iter().any(|selector| selector.picks(event))
        });
    events.sort_by(|left, right| {
        let key = |event: &Listed| !event.pmu.as_ref().is_some_and(|pmu| pmu.is_core());
        (left.topic.cmp(right.topic).then(key(left).cmp(&key(right)))).then_with(|| {
            if left.unit == right.unit {
                left.name.cmp(&right.name)
            } else {
                pmu_name::compare(&left.unit, &right.unit)
            }
        })
    });
    let metrics = metrics(args, &selectors, tables);
    let undescribed = events.iter().any(|event| event.description.is_empty() && !event.topic.is_empty())
        || metrics.values().flatten().any(|metric| metric.description.is_empty());
    let notes = notes(args, machine, tables, (events.is_empty() && metrics.is_empty()).then_some(&others), undescribed);

    let resolver = Resolver::new(machine, tables, None);
    let (prober, mut of_unit) = (Prober::new(&resolver), HashMap::new());
    let mut obstacle = |event: &Listed| match event.category {
        _ if args.raw_dump && !as_perf => None,
        Category::Hardware | Category::Cache => prober.obstacle(event),
        _ => of_unit.entry(event.unit.clone()).or_insert_with(|| prober.obstacle(event)).clone(),
    };
    let events = events.into_iter().map(|event| ListedEvent { obstacle: obstacle(&event), event });
    let events = if as_perf { events.filter_map(as_perf_lists).collect() } else { events.collect() };
    let groups_only = selectors.iter().all(|selector| !matches!(selector, Selector::Metrics | Selector::Glob(_)))
        && selectors.iter().any(|selector| matches!(selector, Selector::MetricGroups));
    let listing = Listing { events, metrics, groups_only };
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

/// perf's clients take every listed event to be usable, so perf leaves out an event whose PMU is absent, and a generic
/// event that it cannot open. It keeps those that only need more privilege, which a client may have when it counts.
fn as_perf_lists(ListedEvent { event, obstacle }: ListedEvent) -> Option<ListedEvent> {
    let is_generic = matches!(event.category, Category::Hardware | Category::Cache);
    let is_usable = event.pmu.is_some() && !(is_generic && obstacle.is_some());
    is_usable.then_some(ListedEvent { event, obstacle: None })
}

/// `unmatched` holds the events that were passed over, if none was picked.
fn notes(
    args: &ListArgs,
    machine: &Machine,
    tables: &Tables,
    unmatched: Option<&Vec<Listed>>,
    undescribed: bool,
) -> Vec<String> {
    let mut notes = Vec::new();
    if args.debug {
        let cpu = machine.cpu_id(None).map_or("unknown".to_owned(), |id| id.to_string());
        let release = event_tables::built_in_version().unwrap_or("none");
        notes.push(format!(
            "CPU model: {cpu}. Tables: [{}]. Built-in tables: Linux {release}.",
            tables.models().join(", ")
        ));
    }
    if let Some(others) = unmatched {
        let close: Vec<String> =
            args.selectors.iter().flat_map(|word| nearest(word, others.iter().map(|event| &event.name))).collect();
        notes.push(if close.is_empty() {
            "Nothing matches.".to_owned()
        } else {
            format!("Nothing matches. Did you mean {}?", close.join(", "))
        });
    }
    if args.selectors.iter().any(|word| word == "tracepoint" || word.contains(':')) {
        notes.extend(machine.tracefs().err().map(|error| error.to_string()));
    }
    if undescribed
        && (args.desc || args.long_desc)
        && event_tables::import::installed().iter().all(|import| import.manifest.kind != Kind::Kernel)
    {
        notes.push("The vendors' descriptions are not built in. To add them, from a Linux source tree or tarball: `percache tables import PATH`".to_owned());
    }
    notes
}
