//! `percache list`

use std::collections::HashMap;
use std::io::Write;

use clap::Args;
use glob::{MatchOptions, Pattern};

use super::flags::{Format, ReportFlags, UsageError, usage};
use super::output::Output;
use crate::event::catalog::{Catalog, Category, Listed};
use crate::event::{Resolver, nearest};
use crate::machine::{Machine, pmu_name};
use crate::render::list::{self as render, Detail};
use crate::render::text::wrapped;
use crate::report::list::ListedEvent;
use crate::stat::Prober;
use crate::table::{self, Tables};

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache list cache\n  percache list --details 'l3_*'")]
pub struct ListArgs {
    /// hw, sw, cache, tracepoint, pmu, or a glob for names and topics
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
    /// Show how each event is encoded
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

const ALL: [Category; 5] =
    [Category::Tracepoint, Category::Pmu, Category::Hardware, Category::Cache, Category::Software];

enum Selector {
    Categories(&'static [Category]),
    /// The generic cache events, and the vendor's topic of that name.
    Cache,
    Glob(Pattern),
}

impl Selector {
    fn parse(word: &str) -> anyhow::Result<Self> {
        Ok(match word.to_lowercase().as_str() {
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
            "metric" | "metrics" | "metricgroup" | "metricgroups" => {
                return usage(format!("list {word} is not supported: percache has no metrics yet"));
            }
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
            Self::Glob(_) => &ALL,
        }
    }

    fn picks(&self, event: &Listed) -> bool {
        match self {
            Self::Categories(categories) => categories.contains(&event.category),
            Self::Cache => event.category == Category::Cache || event.topic.ends_with("cache"),
            Self::Glob(glob) => {
                let fits =
                    |text: &str| glob.matches_with(text, MatchOptions { case_sensitive: false, ..MatchOptions::new() });
                let of_sysfs = event.topic.is_empty() && event.category == Category::Pmu;
                fits(&event.name) || fits(event.topic) || of_sysfs && fits(&format!("{}/{}/", event.unit, event.name))
            }
        }
    }
}

pub fn run(args: &ListArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<()> {
    let mut selectors = args.selectors.iter().map(|word| Selector::parse(word)).collect::<anyhow::Result<Vec<_>>>()?;
    if selectors.is_empty() {
        selectors.push(Selector::Categories(&ALL));
    }
    let catalog = Catalog { machine, tables, each_box: args.long_desc };
    let needed =
        ALL.into_iter().filter(|category| selectors.iter().any(|selector| selector.categories().contains(category)));
    let (mut events, others): (Vec<_>, Vec<_>) =
        needed.flat_map(|category| catalog.events(category)).partition(|event| {
            let on_unit = args.unit.as_ref().is_none_or(|unit| {
                pmu_name::matches(unit, &event.unit) || pmu_name::base_name(unit) == &*event.unit && !args.long_desc
            });
            on_unit && (args.deprecated || !event.deprecated) && selectors.iter().any(|selector| selector.picks(event))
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
    explain(args, machine, tables, events.is_empty().then_some(&others));

    let resolver = Resolver::new(machine, tables, None);
    let (prober, mut of_unit) = (Prober::new(&resolver), HashMap::new());
    let mut obstacle = |event: &Listed| match event.category {
        _ if args.raw_dump => None,
        Category::Hardware | Category::Cache => prober.obstacle(event),
        _ => of_unit.entry(event.unit.clone()).or_insert_with(|| prober.obstacle(event)).clone(),
    };
    let events: Vec<_> = events.into_iter().map(|event| ListedEvent { obstacle: obstacle(&event), event }).collect();
    let detail =
        Detail { descriptions: args.desc || !args.no_desc, long_descriptions: args.long_desc, encodings: args.details };
    Output::file_or_standard_output(args.report.output.as_deref())?.send(|out| {
        match args.report.format.unwrap_or_default() {
            _ if args.raw_dump => render::names(out, &events),
            _ if args.json => render::perf_json(out, &events),
            Format::Json => render::json(out, &events),
            Format::Text => render::text(out, &events, detail),
        }
    })
}

/// `unmatched` holds the events that were passed over, if none was picked.
fn explain(args: &ListArgs, machine: &Machine, tables: &Tables, unmatched: Option<&Vec<Listed>>) {
    let mut notes = Vec::new();
    if args.debug {
        let cpu = machine.cpu_id(None).map_or("unknown".to_owned(), |id| id.to_string());
        let release = table::built_in_version().unwrap_or("none");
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
    let prefix = if args.json { "# " } else { "" };
    let _ = std::io::stderr()
        .write_all(notes.iter().map(|note| wrapped(note, prefix, prefix)).collect::<String>().as_bytes());
}
