//! The page of `topology`.

use std::io::{self, Write};

use maud::html;

use super::boxes::{self, Node};
use super::load_curve;
use super::machine::cpu_list;
use super::page::{Page, count, facts, missing, section, table};
use super::scale::key;
use crate::machine::{Cache, CpuSet, Grouping, Scope};
use crate::render::text::bytes;
use crate::render::topology::{part_name, remarks};
use crate::report::latency::Latencies;
use crate::report::topology::{Branch, Component, TopologyReport};

const LEVELS: [(&str, &str); 4] = [("level1", "L1"), ("level2", "L2"), ("level3", "L3"), ("level4", "L4")];
const NOT_REPORTED: &str = "The kernel does not report it.";

fn level_class(level: u8) -> &'static str {
    LEVELS[usize::from(level).clamp(1, LEVELS.len()) - 1].0
}

/// As in `L1d 32K`.
fn compact(cache: &Cache) -> String {
    let size = cache.geometry.size.map(|size| format!(" {}", bytes(size).replace(' ', "").replace("iB", "")));
    cache.short_name() + &size.unwrap_or_default()
}

/// The CPUs of a core, two to a line.
fn core(kind: Option<&str>, cpus: &CpuSet) -> Node {
    let numbers: Vec<String> = cpus.iter().map(|cpu| cpu.to_string()).collect();
    let lines = kind.map(str::to_owned).into_iter().chain(numbers.chunks(2).map(|pair| pair.join(","))).collect();
    Node { class: "core", lines, tooltip: format!("{}\n{}", kind.unwrap_or("core"), cpu_list(cpus)), ..Node::default() }
}

/// Returns the boxes of a branch. Parts with the same CPUs are nested, except that caches of one level share a box, as
/// do scopes.
fn nodes(branch: &Branch) -> Vec<Node> {
    let mut inside: Vec<Node> = branch.children.iter().flat_map(nodes).collect();
    let together = |left: &Component, right: &Component| match (left, right) {
        (Component::Cache(left), Component::Cache(right)) => left.level == right.level,
        _ => matches!((left, right), (Component::Scope(_), Component::Scope(_))),
    };
    for parts in branch.parts.chunk_by(together).rev() {
        let title = parts.iter().map(|part| part_name(part, branch)).collect::<Vec<_>>().join(" · ");
        let tooltip = format!("{title}\n{}", cpu_list(&branch.cpus));
        let in_full = vec![format!("{title} · {}", cpu_list(&branch.cpus))];
        let caches =
            parts.iter().filter_map(|part| if let Component::Cache(cache) = part { Some(*cache) } else { None });
        let (class, lines) = match parts[0] {
            Component::Core(kind) => {
                inside = vec![core(kind, &branch.cpus)];
                continue;
            }
            Component::Scope(Scope::Cluster { .. }) if branch.parts.len() > 1 && parts.len() == 1 => continue,
            Component::Scope(_) if branch.parts.len() > parts.len() => ("frame", vec![title]),
            Component::Scope(_) => ("frame", in_full),
            Component::Cache(cache) if cache.level > 2 && branch.children.len() > 1 => {
                (level_class(cache.level), in_full)
            }
            Component::Cache(cache) => (level_class(cache.level), caches.map(compact).collect()),
        };
        inside = vec![Node { class, lines, tooltip, children: inside, ..Node::default() }];
    }
    inside
}

pub fn write(
    out: &mut dyn Write,
    report: &TopologyReport,
    measured: Option<&Latencies>,
    command: &str,
) -> io::Result<()> {
    let topology = report.topology;
    let parts =
        [("Sockets", Grouping::Socket), ("Dies", Grouping::Die), ("Nodes", Grouping::Node), ("Cores", Grouping::Core)];
    let counts = parts.map(|(label, grouping)| (label, report.domains(grouping).len()));
    let counts = counts.into_iter().chain([("CPUs", topology.cpus.len())]);
    let designs = report.cache_designs();
    let known =
        |value: Option<String>| html! { td { @match value { Some(text) => (text), None => (missing(NOT_REPORTED)) } } };
    let head = html! { th.text { "Cache" } @for title in ["Count", "Size", "Line", "Sets", "Ways"] { th { (title) } } };
    let rows = html! {
        @for (cache, copies) in &designs {
            @let geometry = cache.geometry;
            tr {
                th.text { (cache.short_name()) }
                td { (copies) }
                (known(geometry.size.map(bytes)))
                (known(geometry.line_size.map(|size| bytes(size.into()))))
                @for number in [geometry.sets, geometry.ways] { (known(number.map(|number| count(number.into())))) }
            }
        }
    };
    let has_gaps = rows.0.contains(NOT_REPORTED);
    let roots: Vec<Node> = report.unfolded().iter().flat_map(nodes).collect();
    let machine = html! {
        div.legend {
            @for (class, level) in LEVELS.iter().rev() {
                @if designs.iter().any(|(cache, _)| level_class(cache.level) == *class) { (key(class, level)) }
            }
            (key("core", "a core, with the numbers of its CPUs"))
        }
        (boxes::draw("The machine's sockets, caches and cores, each inside what it shares", &roots))
    };
    let body = html! {
        (facts(counts.map(|(label, number)| (label, count(number as u64)))))
        @if let Some(measured) = measured { (load_curve::draw(measured)) }
        @if !designs.is_empty() {
            (section("Caches", html! {
                (table(head, rows))
                @if has_gaps { p.hint { "n/a: the kernel does not report it." } }
            }))
        }
        (section("Which CPUs share which cache", machine))
    };
    let title = report.name().map_or("Topology".to_owned(), |name| format!("Topology of {name}"));
    let notes = [measured.map(|measured| measured.notes.clone()).unwrap_or_default(), remarks(report)].concat();
    Page { title: &title, command, notes: &notes }.write(out, body)
}
