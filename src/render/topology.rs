//! `topology` as a drawing and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::json_document;
use super::text::{bytes, counted, printable, wrapped};
use crate::machine::{Cache, Cpu, Grouping, Scope};
use crate::report::latency::Latencies;
use crate::report::topology::{Branch, Component, Repeated, TopologyReport};

pub fn text(out: &mut dyn Write, report: &TopologyReport) -> io::Result<()> {
    let topology = report.topology;
    if let Some(model) = report.name() {
        writeln!(out, "{}", printable(&model))?;
    }
    let groupings = [Grouping::Socket, Grouping::Die, Grouping::Node, Grouping::Core];
    let counts = groupings.map(|grouping| counted(report.domains(grouping).len(), grouping.noun()));
    writeln!(out, "{}, {}\n", counts.join(", "), counted(topology.cpus.len(), "CPU"))?;
    let (tree, repeated) = report.tree();
    draw(out, &tree, None, false)?;
    if let Some(Repeated { holder, contents, count, has_exceptions }) = repeated {
        let noun = match holder {
            Component::Cache(cache) => cache.short_name(),
            Component::Scope(scope) => scope.grouping().noun().to_owned(),
            Component::Core(_) => "core".to_owned(),
        };
        let which = if has_exceptions { " with nothing listed under them" } else { "" };
        writeln!(out, "\nEach of the {count} {noun}s{which} holds:")?;
        draw(out, &contents, Some(""), true)?;
    }

    if !topology.caches.is_empty() {
        writeln!(out, "\ncache  count        size   line    sets  ways")?;
    }
    for (cache, count) in report.cache_designs() {
        let geometry = cache.geometry;
        let known = |value: Option<String>| value.unwrap_or_else(|| "?".to_owned());
        let [line, sets, ways] =
            [geometry.line_size, geometry.sets, geometry.ways].map(|value| known(value.map(|value| value.to_string())));
        writeln!(
            out,
            "{:5} {count:6} {:>11} {line:>6} {sets:>7} {ways:>5}",
            cache.short_name(),
            known(geometry.size.map(bytes))
        )?;
    }
    let remarks: String = remarks(report).iter().map(|text| wrapped(text, "", "  ")).collect();
    write!(out, "{}{remarks}", if remarks.is_empty() { "" } else { "\n" })
}

pub fn remarks(report: &TopologyReport) -> Vec<String> {
    let topology = report.topology;
    let empty_nodes: Vec<String> =
        topology.nodes.iter().filter(|node| node.cpus.is_empty()).map(|node| node.id.to_string()).collect();
    let has_ids = topology.caches.iter().any(|cache| cache.id.is_some());
    let remarks = [
        (!topology.offline.is_empty(), format!("Offline CPUs: {}", topology.offline)),
        (!empty_nodes.is_empty(), format!("Nodes without CPUs: {}", empty_nodes.join(", "))),
        (topology.caches.is_empty(), "The kernel describes no caches.".to_owned()),
        (
            !topology.caches.is_empty(),
            "The number after ID is a cache's first CPU, as in the rows of `stat`, `summary` and `top`.".to_owned(),
        ),
        (has_ids, "With `--cache-id sysfs`, those rows use the cache's ID from sysfs instead.".to_owned()),
        (topology.caches.iter().any(|cache| cache.id.is_none()), "Cache IDs are not reported by sysfs.".to_owned()),
        (
            topology.caches.iter().any(|cache| !cache.cpus_reported),
            "The kernel does not say which CPUs share a cache, so one cache for each core is assumed.".to_owned(),
        ),
    ];
    remarks.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

/// Inside a folded branch, numbers would be those of its first copy only, so they are left out.
fn draw(out: &mut dyn Write, branches: &[Branch], indent: Option<&str>, in_fold: bool) -> io::Result<()> {
    for (index, branch) in branches.iter().enumerate() {
        let (joint, below) = match (indent, index + 1 == branches.len()) {
            (None, _) => ("", ""),
            (Some(_), true) => ("└─ ", "   "),
            (Some(_), false) => ("├─ ", "│  "),
        };
        let (copies, all_cpus) = &branch.copies;
        let folded = in_fold || *copies > 1;
        let parts: Vec<String> = branch.parts.iter().map(|part| label(part, branch, folded)).collect();
        let times = if *copies > 1 { format!("{copies} × ") } else { String::new() };
        let same_as_parent = indent.is_some() && branches.len() == 1;
        let cpus = if in_fold || same_as_parent {
            String::new()
        } else {
            format!(": CPU{} {all_cpus}", if all_cpus.len() > 1 { "s" } else { "" })
        };
        let (indent, below) = (indent.unwrap_or(""), format!("{}{below}", indent.unwrap_or("")));
        write!(
            out,
            "{}",
            wrapped(
                &format!("{times}{}{cpus}", parts.join(", ")),
                &format!("{indent}{joint}"),
                &format!("{below}     ")
            )
        )?;
        draw(out, &branch.children, Some(&below), folded)?;
    }
    Ok(())
}

pub fn part_name(part: &Component, branch: &Branch) -> String {
    label(part, branch, false)
}

fn label(part: &Component, branch: &Branch, folded: bool) -> String {
    match *part {
        Component::Scope(scope) if folded => scope.grouping().noun().to_owned(),
        Component::Scope(Scope::Socket(number)) => format!("socket {number}"),
        Component::Scope(Scope::Die { die, .. }) => format!("die {die}"),
        Component::Scope(Scope::Cluster { cluster, .. }) => format!("cluster {cluster}"),
        Component::Scope(Scope::Node(number)) => format!("node {number}"),
        Component::Scope(scope) => scope.to_string(),
        Component::Cache(cache) => {
            let size = cache.geometry.size.map(|size| format!(" {}", bytes(size)));
            let in_sysfs = cache.id.map(|number| format!(", sysfs {number}")).unwrap_or_default();
            let names = format!(" (L{}-ID{}{in_sysfs})", cache.level, cache.first_cpu());
            let names = (!folded && cache.level > 1).then_some(names);
            [Some(cache.short_name()), size, names].into_iter().flatten().collect()
        }
        Component::Core(None) => format!("core of {}", counted(branch.cpus.len(), "CPU")),
        Component::Core(Some(kind)) => format!("{kind} of {}", counted(branch.cpus.len(), "CPU")),
    }
}

fn cache_json(cache: &Cache) -> Value {
    json!({
        "level": cache.level,
        "type": cache.kind,
        "id": cache.id.unwrap_or(0),
        "id_reported": cache.id.is_some(),
        "cpus": cache.cpus,
        "cpus_reported": cache.cpus_reported,
        "size": cache.geometry.size,
        "line_size": cache.geometry.line_size,
        "sets": cache.geometry.sets,
        "ways": cache.geometry.ways,
    })
}

pub fn json(out: &mut dyn Write, report: &TopologyReport, measured: Option<&Latencies>) -> io::Result<()> {
    let topology = report.topology;
    let cpu = |&Cpu { number, socket, die, cluster, core, node }: &Cpu| json!({"cpu": number, "socket": socket, "die": die, "cluster": cluster, "core": core, "node": node, "core_type": report.core_kind(number)});
    let domains = |grouping| -> Vec<Value> {
        report.domains(grouping).iter().map(|(scope, cpus)| json!({"label": scope.to_string(), "cpus": cpus})).collect()
    };
    let mut body = json!({
        "model": report.model,
        "cpu_id": report.cpu_id,
        "caches": topology.caches.iter().map(cache_json).collect::<Vec<_>>(),
        "cpus": topology.cpus.iter().map(cpu).collect::<Vec<_>>(),
        "offline": topology.offline,
        "sockets": domains(Grouping::Socket),
        "dies": domains(Grouping::Die),
        "clusters": domains(Grouping::Cluster),
        "cores": domains(Grouping::Core),
        "nodes": topology.nodes.iter().map(|node| json!({"id": node.id, "cpus": node.cpus})).collect::<Vec<_>>(),
        "core_types": topology.core_kinds.iter().map(|kind| json!({"pmu": kind.pmu, "cpus": kind.cpus})).collect::<Vec<_>>(),
    });
    if let Some(measured) = measured {
        body["measured"] = json!(measured);
    }
    json_document(out, &body)
}
