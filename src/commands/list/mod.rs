//! `list`: finds the events and metrics that the user's words pick, and says which events cannot be counted here.
//!
//! The events come from the catalogue, which reads only the categories that some word needs. Whether an event can be
//! counted is found by trying it. Generic events are tried one by one, because each CPU has its own subset of them.
//! A vendor's table has thousands of events, so for those one try for each PMU is taken as enough.

mod selector;

use foldhash::HashMap;

use self::selector::Selector;
use crate::collect::counters::Prober;
use crate::event::catalog::{Catalog, Category, Listed};
use crate::event::{Resolver, nearest};
use crate::event_tables::import::ImportKind;
use crate::event_tables::{self, CACHE_GROUP, MetricRow, Tables};
use crate::machine::{Machine, pmu_name};
use crate::report::list::{ListedEvent, Listing};
use crate::sorting::{OrderBy, SortedMap, rearrange};

pub struct ListRequest<'a> {
    /// Categories and globs. Without any, everything is listed.
    pub words: &'a [String],
    /// Lists only the events and metrics of this PMU.
    pub unit: Option<&'a str>,
    /// Also lists the events that their vendor has withdrawn.
    pub deprecated: bool,
    /// Lists the numbered boxes of an uncore PMU one by one.
    pub each_box: bool,
    /// Only names will be shown, so nothing needs to say why an event cannot be counted.
    pub names_only: bool,
    /// Descriptions were asked for explicitly, so a note explains any that are missing.
    pub insists_on_descriptions: bool,
    /// Adds a note with the CPU model and the tables that are in use.
    pub names_tables: bool,
    /// Lists what perf would list, for the programs that read its output.
    pub as_perf: bool,
}

/// Returns the listing, and the notes to print after it.
pub fn list<'a>(
    request: &ListRequest,
    machine: &'a Machine,
    tables: &'a Tables<'a>,
) -> anyhow::Result<(Listing<'a>, Vec<String>)> {
    let mut selectors =
        request.words.iter().map(|word| Selector::parse(word, request.as_perf)).collect::<anyhow::Result<Vec<_>>>()?;
    if selectors.is_empty() {
        selectors.push(Selector::Everything);
    }
    let (events, others) = events(request, &selectors, machine, tables);
    let metrics = metrics(request, &selectors, tables);
    let undescribed =
        events.iter().any(|ListedEvent { event, .. }| event.description.is_empty() && !event.topic.is_empty())
            || metrics.values().flatten().any(|metric| metric.description.is_empty());
    let unmatched = (events.is_empty() && metrics.is_empty()).then_some(&others[..]);
    let notes = notes(request, machine, tables, unmatched, undescribed);
    let groups_only = selectors.iter().all(|selector| !matches!(selector, Selector::Metrics | Selector::Glob(_)))
        && selectors.iter().any(|selector| matches!(selector, Selector::MetricGroups));
    let events = with_obstacles(request, events, &Resolver::new(machine, tables, None));
    Ok((Listing { events, metrics, groups_only }, notes))
}

/// Returns the events that were picked, in the order of the listing, and then those that were passed over.
fn events<'a>(
    request: &ListRequest,
    selectors: &[Selector],
    machine: &'a Machine,
    tables: &'a Tables<'a>,
) -> (Vec<ListedEvent<'a>>, Vec<Listed<'a>>) {
    let catalog = Catalog { machine, tables, each_box: request.each_box };
    let needed = Category::ALL
        .into_iter()
        .filter(|category| selectors.iter().any(|selector| selector.categories().contains(category)));
    let is_picked = |event: &Listed| {
        let on_unit = request.unit.is_none_or(|unit| {
            pmu_name::matches(unit, &event.unit) || pmu_name::base_name(unit) == &*event.unit && !request.each_box
        });
        // perf does not count the other spellings of the generic events as deprecated.
        let is_current = !event.deprecated || request.as_perf && event.category == Category::Hardware;
        on_unit && (request.deprecated || is_current) && selectors.iter().any(|selector| selector.picks(event))
    };
    let (mut events, mut others) = (Vec::new(), Vec::new());
    for category in needed {
        catalog.events(category, &mut |event| match is_picked(&event) {
            true => events.push(ListedEvent { event, obstacle: None }),
            false => others.push(event),
        });
    }
    sort(&mut events);
    (events, others)
}

/// Sorts by topic, then by PMU with the cores first, and then by name.
fn sort(events: &mut [ListedEvent]) {
    // There are thousands of events but few sections, so the costly comparison is made only between sections.
    let mut members: HashMap<_, Vec<usize>> = HashMap::default();
    for (position, ListedEvent { event, .. }) in events.iter().enumerate() {
        let is_core = event.pmu.as_ref().is_some_and(|pmu| pmu.is_core());
        members.entry((event.topic, !is_core, &*event.unit)).or_default().push(position);
    }
    let mut sections = Vec::from_iter(members);
    sections.order_by(|(left, _), (right, _)| {
        (left.0, left.1).cmp(&(right.0, right.1)).then_with(|| pmu_name::compare(left.2, right.2))
    });
    let mut order = Vec::with_capacity(events.len());
    for (_, mut positions) in sections {
        positions.order_by_key(|&position| &events[position].event.name);
        order.extend(positions);
    }
    rearrange(events, order);
}

/// Finds out why each event cannot be counted, if it cannot.
fn with_obstacles<'a>(
    request: &ListRequest,
    mut events: Vec<ListedEvent<'a>>,
    resolver: &Resolver,
) -> Vec<ListedEvent<'a>> {
    let (prober, mut of_unit) = (Prober::new(resolver), HashMap::default());
    let mut obstacle = |event: &Listed| match event.category {
        _ if request.names_only && !request.as_perf => None,
        Category::Hardware | Category::Cache => prober.obstacle(event),
        _ => of_unit.entry(event.unit.clone()).or_insert_with(|| prober.obstacle(event)).clone(),
    };
    events.iter_mut().for_each(|listed| listed.obstacle = obstacle(&listed.event));
    if request.as_perf { events.into_iter().filter_map(as_perf_lists).collect() } else { events }
}

/// Returns the metrics that were picked, by group.
fn metrics<'a>(
    request: &ListRequest,
    selectors: &[Selector],
    tables: &'a Tables,
) -> SortedMap<&'a str, Vec<MetricRow<'a>>> {
    let mut by_group: SortedMap<&str, Vec<MetricRow>> = SortedMap::new();
    // A script passes bare names to -e, which takes no metrics. So they are listed only when asked for by category.
    let is_wanted =
        |selector: &&Selector| !request.names_only || matches!(selector, Selector::Metrics | Selector::MetricGroups);
    let selectors: Vec<&Selector> =
        selectors.iter().filter(is_wanted).filter(|selector| !matches!(selector, Selector::Categories(_))).collect();
    let all = (!selectors.is_empty())
        .then(|| tables.metrics().into_iter().chain(tables.portable_metrics().filter(|row| row.groups == CACHE_GROUP)));
    for metric in
        all.into_iter().flatten().filter(|metric| request.unit.is_none_or(|unit| pmu_name::matches(unit, metric.pmu)))
    {
        for group in metric.groups().chain(metric.groups().next().is_none().then_some("")) {
            if selectors.iter().any(|selector| selector.picks_metric(group, &metric)) {
                by_group.entry(group).or_default().push(metric);
            }
        }
    }
    by_group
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
    request: &ListRequest,
    machine: &Machine,
    tables: &Tables,
    unmatched: Option<&[Listed]>,
    undescribed: bool,
) -> Vec<String> {
    let mut notes = Vec::new();
    if request.names_tables {
        let cpu = machine.cpu_id(None).map_or("unknown".to_owned(), |id| id.to_string());
        let release = event_tables::built_in_version().unwrap_or("none");
        notes.push(format!(
            "CPU model: {cpu}. Tables: [{}]. Built-in tables: Linux {release}.",
            tables.models().join(", ")
        ));
    }
    if let Some(others) = unmatched {
        let close: Vec<String> =
            request.words.iter().flat_map(|word| nearest(word, others.iter().map(|event| &event.name))).collect();
        notes.push(if close.is_empty() {
            "Nothing matches.".to_owned()
        } else {
            format!("Nothing matches. Did you mean {}?", close.join(", "))
        });
    }
    if request.words.iter().any(|word| word == "tracepoint" || word.contains(':')) {
        notes.extend(machine.tracefs().err().map(|error| error.to_string()));
    }
    if undescribed
        && request.insists_on_descriptions
        && event_tables::import::installed().iter().all(|import| import.manifest.kind != ImportKind::Kernel)
    {
        notes.push("The vendors' descriptions are not built in. To add them, from a Linux source tree or tarball: `percache tables import PATH`".to_owned());
    }
    notes
}
