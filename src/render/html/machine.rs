//! Draws the machine as nested boxes, coloured by the figure of each place.
//!
//! A *tile* is the box of one place that has a figure. A *frame* is a socket, cache or other part that contains tiles.

use maud::{Markup, html};

use super::boxes::{self, Node};
use super::page::{brief, prose};
use super::scale::{Scale, key};
use super::svg::fitted;
use crate::machine::{Cache, CpuSet, Grouping, Scope};
use crate::render::text::bytes;
use crate::render::topology::part_name;
use crate::report::grid::{Column, Figure};
use crate::report::stat::Place;
use crate::report::topology::{Branch, Component, TopologyReport};
use crate::sorting::{OrderBy, SortedMap, SortedSet};

/// In pixels. A longer list of CPUs is cut.
const DETAIL_WIDTH: u32 = 170;
/// With more places than this, each has only its name and figure.
const MAX_DETAILED: usize = 64;

const NO_ROW: &str = "it was not counted on those CPUs.";

pub struct Drawing<'a> {
    machine: &'a TopologyReport<'a>,
    branches: Vec<Branch<'a>>,
    cores: Vec<CpuSet>,
    /// The places that have no figures on purpose, and the word for that.
    pub left_out: (Vec<&'a Place>, &'a str),
}

/// What a tile shows besides its name and figure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    None,
    Cpus,
    /// And a square for each core.
    Cores,
}

/// A box, with the CPUs by which it is nested.
struct NestedBox {
    cpus: CpuSet,
    node: Node,
    is_tile: bool,
    inside: Vec<NestedBox>,
}

pub fn cpu_list(cpus: &CpuSet) -> String {
    format!("CPU{} {cpus}", if cpus.len() == 1 { "" } else { "s" })
}

fn located(place: &Place) -> Option<(Scope, u32)> {
    match *place {
        Place::Scope { scope: Scope::Machine, .. } | Place::Thread(_) => None,
        Place::Scope { scope: scope @ Scope::Cpu(cpu), .. } => Some((scope, cpu)),
        Place::Scope { scope, ref cpus } => Some((scope, cpus.first()?)),
    }
}

fn insert(siblings: &mut Vec<NestedBox>, tile: NestedBox) {
    let holds = |frame: &&mut NestedBox| !frame.is_tile && tile.cpus.iter().all(|cpu| frame.cpus.contains(cpu));
    match siblings.iter_mut().find(holds) {
        Some(frame) => insert(&mut frame.inside, tile),
        None => siblings.push(tile),
    }
}

fn nodes(mut placed: Vec<NestedBox>) -> Vec<Node> {
    placed.order_by_key(|own| own.cpus.first());
    let node = |own: NestedBox| {
        Some(Node { children: nodes(own.inside), ..own.node }).filter(|node| own.is_tile || !node.children.is_empty())
    };
    placed.into_iter().filter_map(node).collect()
}

/// Returns the frames: the sockets, and the other parts that hold more than one tile. `tile_size` gives, for each CPU,
/// the number of CPUs in its tile.
fn frames(branches: &[Branch], tile_size: &SortedMap<u32, usize>) -> Vec<NestedBox> {
    let frame = |branch: &Branch| {
        let is_wider = branch.cpus.len() > *tile_size.get(&branch.cpus.first()?)?;
        let is_named = |part: &&Component| match part {
            Component::Scope(scope) => is_wider || matches!(scope, Scope::Socket(_)),
            Component::Cache(cache) => is_wider && cache.level > 1,
            Component::Core(_) => false,
        };
        // The tiles may be labelled by either of a cache's numbers, so a frame says which one it gives.
        let name = |part: &Component| match part {
            Component::Cache(cache) => {
                let size = cache.geometry.size.map(|size| format!(", {}", bytes(size))).unwrap_or_default();
                format!("{} of CPU {}{size}", cache.short_name(), cache.first_cpu())
            }
            _ => part_name(part, branch),
        };
        let names: Vec<String> = branch.parts.iter().filter(is_named).map(name).collect();
        let title = if names.is_empty() && is_wider { "core".to_owned() } else { names.join(" · ") };
        let tooltip = format!("{title}\n{}", cpu_list(&branch.cpus));
        (!title.is_empty()).then(|| NestedBox {
            cpus: branch.cpus.clone(),
            node: Node { class: "frame", lines: vec![title], tooltip, ..Node::default() },
            is_tile: false,
            inside: frames(&branch.children, tile_size),
        })
    };
    branches.iter().filter_map(frame).collect()
}

impl<'a> Drawing<'a> {
    pub fn new(machine: &'a TopologyReport<'a>) -> Self {
        let cores = machine.domains(Grouping::Core).into_values().collect();
        Self { machine, branches: machine.unfolded(), cores, left_out: (Vec::new(), "") }
    }

    fn cache(&self, scope: Scope, cpus: &CpuSet) -> Option<&Cache> {
        let Scope::Cache { level, .. } = scope else { return None };
        self.machine.topology.data_caches().find(|cache| cache.level == level && cache.cpus.first() == cpus.first())
    }

    fn tile(&self, scope: Scope, cpus: &CpuSet, figure: Option<&Figure>, scale: Scale, detail: Detail) -> Node {
        let is_left_out = |place: &&Place| located(place).is_some_and(|(own, _)| own == scope);
        let (class, value, remark) = match figure.map(|figure| (&figure.value, figure.coverage)) {
            Some((&Ok(value), coverage)) if coverage < 1.0 => {
                (scale.class(value), format!("≈{}", brief(value)), format!("about {}", scale.in_full(value)))
            }
            Some((&Ok(value), _)) => (scale.class(value), brief(value), scale.in_full(value)),
            Some((Err(why), _)) => ("absent", "n/a".to_owned(), format!("No value, because {why}")),
            None if self.left_out.0.iter().any(is_left_out) => {
                ("unused", self.left_out.1.to_owned(), self.left_out.1.to_owned())
            }
            None => ("absent", "n/a".to_owned(), format!("No value, because {NO_ROW}")),
        };
        let size = self.cache(scope, cpus).and_then(|cache| cache.geometry.size).map(bytes);
        let title = size.map_or_else(|| scope.to_string(), |size| format!("{scope}, {size}"));
        let is_within = |core: &&CpuSet| core.first().is_some_and(|cpu| cpus.contains(cpu));
        let cores = if detail == Detail::Cores { self.cores.iter().filter(is_within).count() as u32 } else { 0 };
        let mut lines = vec![scope.to_string()];
        lines.extend((detail != Detail::None).then(|| fitted(&cpu_list(cpus), DETAIL_WIDTH)));
        let tooltip = format!("{title}\n{}\n{remark}", cpu_list(cpus));
        Node { class, lines, value: Some(value), pips: cores, tooltip, children: Vec::new() }
    }

    /// `None` for figures that are of threads, or of the machine as a whole.
    pub fn draw(&self, column: &Column) -> Option<Markup> {
        let grouping = column.figures.iter().find_map(|(place, _)| located(place))?.0.grouping();
        let own = column.figures.iter().filter_map(|(place, figure)| Some((located(place)?, figure)));
        let mut figures: SortedMap<u32, (Scope, Option<&Figure>)> =
            own.map(|((scope, cpu), figure)| (cpu, (scope, Some(figure)))).collect();
        for (scope, cpu) in self.left_out.0.iter().filter_map(|place| located(place)) {
            if scope.grouping() == grouping {
                figures.entry(cpu).or_insert((scope, None));
            }
        }
        let domains = self.machine.domains(grouping);
        let tile_size = domains.values().flat_map(|cpus| cpus.iter().map(|cpu| (cpu, cpus.len()))).collect();
        let (mut roots, scale) = (frames(&self.branches, &tile_size), Scale::of(column.values()));
        let detail = match domains.len() {
            _ if grouping == Grouping::Cpu => Detail::None,
            tiles if tiles > MAX_DETAILED => Detail::None,
            tiles if tiles < self.cores.len() => Detail::Cores,
            _ => Detail::Cpus,
        };
        let mut gaps = SortedSet::new();
        for (&scope, cpus) in &domains {
            let (scope, figure) = cpus.iter().find_map(|cpu| figures.get(&cpu).copied()).unwrap_or((scope, None));
            let mut node = self.tile(scope, cpus, figure, scale, detail);
            if column.measure.unit.starts_with('%') && figure.is_some_and(|figure| figure.value.is_ok()) {
                node.value.iter_mut().for_each(|value| value.push('%'));
            } else if node.class == "absent" {
                gaps.insert(figure.and_then(|figure| figure.value.as_ref().err()).map_or(NO_ROW, String::as_str));
            }
            insert(&mut roots, NestedBox { cpus: cpus.clone(), node, is_tile: true, inside: Vec::new() });
        }
        let has_estimates = column.figures.iter().any(|(_, figure)| figure.value.is_ok() && figure.coverage < 1.0);
        let keys = html! {
            @if !gaps.is_empty() { (key("absent", "no value")) }
            @if has_estimates { span { "≈ estimate" } }
            @if detail == Detail::Cores { span { "■ a core" } }
        };
        let description = format!("The machine, with each {} coloured by {}", grouping.noun(), column.measure.title());
        (!domains.is_empty()).then(|| {
            html! {
                @if column.has_value() { (scale.legend(&column.measure.unit, keys)) }
                (boxes::draw(&description, &nodes(roots)))
                @if domains.len() == 1 { p.hint { "There is only one box, so there is no other to compare its colour with." } }
                @for why in gaps { p.hint { "Hatched where " (prose(why)) } }
            }
        })
    }
}
