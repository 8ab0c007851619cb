//! The two tables of `c2c report --stdio`, in perf's layout.

use std::io::{self, Write};

use super::call_graph;
use super::statistics::banner;
use crate::render::text::printable;
use crate::report::c2c::Counter::{self, *};
use crate::report::c2c::{C2cTables, CallGraphShape, Key, Line, Memory, Metric, PLACED_LOADS, PLACED_RECORDS, Row};

const ADDRESS: usize = 18;
const COUNT: usize = 7;
const WIDE_COUNT: usize = 8;
const LONGEST_NAME: usize = 30;
const STORE_LEVELS: [Counter; 3] = [StoreL1Hits, StoreL1Misses, StoresWithoutLevel];

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// How often `-N` was given.
    pub node_detail: u8,
    pub full_symbols: bool,
    pub shows_source: bool,
    pub call_graph: CallGraphShape,
}

struct Column<'a, Item> {
    name: &'a str,
    width: usize,
    is_text: bool,
    cell: Box<dyn Fn(&Item) -> String + 'a>,
}

/// Columns under one title.
struct Group<'a, Item>(Title<'a>, Vec<Column<'a, Item>>);

enum Title<'a> {
    Plain(&'a str),
    /// Between dashes that span the group.
    Ruled(&'a str),
}

use Title::{Plain, Ruled};

fn number<'a, Item, Value: ToString>(
    name: &'a str,
    width: usize,
    cell: impl Fn(&Item) -> Value + 'a,
) -> Column<'a, Item> {
    Column { name, width, is_text: false, cell: Box::new(move |item| cell(item).to_string()) }
}

fn text<'a, Item>(name: &'a str, width: usize, cell: impl Fn(&Item) -> String + 'a) -> Column<'a, Item> {
    Column { is_text: true, ..number(name, width, cell) }
}

fn header<Item>(out: &mut dyn Write, groups: &[Group<Item>]) -> io::Result<()> {
    let title = |Group(title, columns): &Group<Item>| {
        let width = columns.iter().map(|column| column.width + 2).sum::<usize>() - 2;
        match title {
            Plain(title) => format!("{title:>width$}"),
            Ruled(title) => {
                let dashes = width.saturating_sub(title.len() + 2);
                format!("{} {title} {}", "-".repeat(dashes.div_ceil(2)), "-".repeat(dashes / 2))
            }
        }
    };
    let columns = || groups.iter().flat_map(|group| &group.1);
    let lines: [Vec<String>; 3] = [
        groups.iter().map(title).collect(),
        columns().map(|column| format!("{:>1$}", column.name, column.width)).collect(),
        columns().map(|column| ".".repeat(column.width)).collect(),
    ];
    lines.iter().try_for_each(|cells| writeln!(out, "# {}", cells.join("  ")))?;
    writeln!(out, "#")
}

fn cells<Item>(out: &mut dyn Write, groups: &[Group<Item>], item: &Item) -> io::Result<()> {
    let mut columns = groups.iter().flat_map(|group| &group.1).peekable();
    while let Some(Column { width, is_text, cell, .. }) = columns.next() {
        match (is_text, columns.peek()) {
            (false, _) => write!(out, "  {:>width$}", cell(item))?,
            (true, Some(_)) => write!(out, "  {:width$}", cell(item))?,
            (true, None) => write!(out, "  {}", cell(item))?,
        }
    }
    writeln!(out)
}

fn memory_nodes(memory: &Memory) -> String {
    if memory.nodes.is_empty() { "N/A".to_owned() } else { memory.nodes.to_string() }
}

type Numbered<'a> = (usize, &'a Line);

fn sum<'a>(name: &'a str, width: usize, counters: &'a [Counter]) -> Column<'a, Numbered<'a>> {
    number(name, width, move |(_, line): &Numbered| line.counters.sum(counters))
}

fn line_columns(report: &C2cTables) -> Vec<Group<'_, Numbered<'_>>> {
    let (metric, is_peer) = (report.metric, report.metric == Metric::PeerHits);
    let (share_title, share_name) = match metric {
        Metric::AllHitms => ("Tot", "Hitm"),
        Metric::LocalHitms => ("Lcl", "Hitm"),
        Metric::RemoteHitms => ("Rmt", "Hitm"),
        Metric::PeerHits => ("Peer", "Snoop"),
    };
    let count = |name, counters| sum(name, COUNT, counters);
    let wide = |name, counters| sum(name, WIDE_COUNT, counters);
    let (local_hitms, remote_hitms) = (|| count("LclHitm", &[LocalHitms]), || count("RmtHitm", &[RemoteHitms]));
    vec![
        Group(Plain(""), vec![number("Index", 5, |(index, _): &Numbered| *index)]),
        Group(
            Ruled(if report.is_double { "Double-Cacheline" } else { "Cacheline" }),
            vec![
                number("Address", ADDRESS, |(_, line): &Numbered| format!("{:#x}", line.address)),
                number("Node", 4, |(_, line): &Numbered| memory_nodes(&line.memory)),
                number("PA cnt", 6, |(_, line): &Numbered| line.memory.physical_lines),
            ],
        ),
        Group(
            Plain(share_title),
            vec![number(share_name, COUNT, move |(_, line): &Numbered| {
                format!("{:.2}%", metric.percent_of(&line.counters, &report.all))
            })],
        ),
        if is_peer {
            let (local, remote) = (count("Local", &[LocalPeerHits]), count("Remote", &[RemotePeerHits]));
            Group(Ruled("Load Peer"), vec![count("Total", metric.counters()), local, remote])
        } else {
            Group(Ruled("Load Hitm"), vec![count("Total", Metric::AllHitms.counters()), local_hitms(), remote_hitms()])
        },
        Group(Plain("Total"), vec![count("records", PLACED_RECORDS)]),
        Group(Plain("Total"), vec![count("Loads", PLACED_LOADS)]),
        Group(Plain("Total"), vec![count("Stores", &[Stores])]),
        Group(
            Ruled("Stores"),
            vec![
                count("L1Hit", &[StoreL1Hits]),
                count("L1Miss", &[StoreL1Misses]),
                count("N/A", &[StoresWithoutLevel]),
            ],
        ),
        Group(
            Ruled("Core Load Hit"),
            vec![count("FB", &[FillBufferHits]), count("L1", &[L1Hits]), count("L2", &[L2Hits])],
        ),
        Group(Plain("- LLC Load Hit --"), vec![wide("LclHit", &[LlcHits]), local_hitms()]),
        Group(Plain("- RMT Load Hit --"), vec![wide("RmtHit", &[RemoteHits]), remote_hitms()]),
        Group(Plain("--- Load Dram ----"), vec![wide("Lcl", &[LocalDram]), wide("Rmt", &[RemoteDram])]),
    ]
}

fn cpu_nodes(row: &Row, report: &C2cTables, detail: u8) -> String {
    let share = |percent: Option<f64>| percent.map_or_else(|| "   n/a".to_owned(), |percent| format!("{percent:5.1}%"));
    let mut text = String::new();
    for &node in &report.node_ids {
        let Some(position) = row.nodes.iter().position(|share| share.node == node) else {
            text += &" ".repeat(if detail == 1 { 21 } else { 0 });
            continue;
        };
        let on_node = &row.nodes[position];
        text += &format!("{}{node:2}", if position == 0 { "" } else { " " });
        text += &match detail {
            0 => String::new(),
            1 => format!(
                "{{{:2} {} {}}}",
                on_node.cpus.len(),
                share(on_node.metric_percent),
                share(on_node.store_percent)
            ),
            _ => format!("{{{}}}", on_node.cpus),
        };
    }
    text
}

/// Each line has its own widths for the columns of names.
fn name_columns<'a>(report: &C2cTables, line: &Line, style: Style) -> Vec<Group<'a, Row>> {
    let widest = |width: fn(&Row) -> usize| line.rows.iter().map(width).max().unwrap_or(0);
    let limited = |width: usize| if style.full_symbols { width } else { width.min(LONGEST_NAME) };
    let symbol_width = limited(widest(|row| 4 + row.code.symbol.as_ref().map_or(ADDRESS, String::len)));
    let object_width = widest(|row| {
        row.code.object.as_ref().map_or(0, String::len).max(if row.code.symbol.is_none() { 16 } else { 0 })
    });
    let source_width = limited(widest(|row| row.code.source.len().max("Source:Line".len())));
    let symbol = text("Symbol", symbol_width, move |Row { code, .. }: &Row| match &code.symbol {
        Some(symbol) => format!("[{}] {:.2$}", code.mode, printable(symbol), symbol_width - 4),
        None => format!("[{}] {:#018x}", code.mode, code.offset),
    });
    let object = text("Object", object_width, |row: &Row| {
        printable(row.code.object.as_deref().unwrap_or("[unknown]")).into_owned()
    });
    let source =
        text("Source:Line", source_width, move |row: &Row| format!("{:.source_width$}", printable(&row.code.source)));
    let by_instruction = report.keys.contains(&Key::Instruction);
    [
        by_instruction.then(|| Group(Plain(""), vec![symbol])),
        (by_instruction || report.keys.contains(&Key::Object)).then(|| Group(Plain("Shared"), vec![object])),
        (by_instruction && style.shows_source).then(|| Group(Plain(""), vec![source])),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn row_columns<'a>(report: &'a C2cTables, line: &'a Line, node_width: usize, style: Style) -> Vec<Group<'a, Row>> {
    let is_peer = report.metric == Metric::PeerHits;
    let shares = |title, names: &[&'a str], counters: &[Counter]| {
        let share = |(&name, &counter)| {
            number(name, COUNT, move |row: &Row| format!("{:.2}%", row.counters.percent_of(&line.counters, &[counter])))
        };
        Group(Ruled(title), names.iter().zip(counters).map(share).collect())
    };
    let (title, names, means) = match is_peer {
        true => ("Peer Snoop", ["Rmt", "Lcl"], ["rmt peer", "lcl peer", "load"]),
        false => ("HITM", ["RmtHitm", "LclHitm"], ["rmt hitm", "lcl hitm", "load"]),
    };
    let mean = |column: usize| {
        number(means[column], WIDE_COUNT, move |row: &Row| format!("{:.0}", row.mean_latencies[column]))
    };
    let name_width = line.rows.iter().map(|row| row.thread_name.len()).max().unwrap_or(0);
    let thread =
        text("Tid", name_width + 8, |row: &Row| format!("{:7}:{}", row.tid as i32, printable(&row.thread_name)));
    let keyed = [
        (Key::Pid, number("Pid", COUNT, |row: &Row| row.pid as i32)),
        (Key::Tid, thread),
        (Key::Instruction, number("Code address", ADDRESS, |row: &Row| format!("{:#x}", row.ip))),
    ];
    let nodes = match (style.node_detail, is_peer) {
        (0, _) => "Node",
        (1, false) => "Node{cpus %hitms %stores}",
        (1, true) => "Node{cpus %peers %stores}",
        _ => "Node{cpu list}",
    };
    let mut groups = vec![
        Group(Plain(""), vec![number("Num", 5, |_| "")]),
        shares(title, &names, &report.metric.pair()),
        shares("Store Refs", &["L1 Hit", "L1 Miss", "N/A"], &STORE_LEVELS),
        Group(
            Ruled("Data address"),
            vec![
                number("Offset", ADDRESS, |row: &Row| format!("{:#x}", row.offset)),
                number("Node", node_width, |row: &Row| memory_nodes(&row.memory)),
                number("PA cnt", 6, |row: &Row| row.memory.physical_lines),
            ],
        ),
    ];
    groups.extend(
        keyed
            .into_iter()
            .filter(|(key, _)| report.keys.contains(key))
            .map(|(_, column)| Group(Plain(""), vec![column])),
    );
    groups.push(Group(Ruled("cycles"), (0..3).map(mean).collect()));
    groups.push(Group(Plain("Total"), vec![number("records", COUNT, |row: &Row| row.counters.sum(PLACED_RECORDS))]));
    groups.push(Group(Plain("cpu"), vec![number("cnt", WIDE_COUNT, |row: &Row| row.cpu_count)]));
    groups.extend(name_columns(report, line, style));
    groups.push(Group(Plain(""), vec![text(nodes, 4, move |row| cpu_nodes(row, report, style.node_detail))]));
    groups
}

pub fn write(out: &mut dyn Write, report: &C2cTables, style: Style) -> io::Result<()> {
    writeln!(out)?;
    banner(out, 11, "Shared Data Cache Line Table")?;
    writeln!(out, "#")?;
    let columns = line_columns(report);
    header(out, &columns)?;
    report.lines.iter().enumerate().try_for_each(|line| cells(out, &columns, &line))?;
    writeln!(out)?;
    banner(out, 6, "Shared Cache Line Distribution Pareto")?;
    writeln!(out, "#")?;
    let node_width = report.lines.iter().map(|line| memory_nodes(&line.memory).len()).fold(4, usize::max);
    let rule = "-".repeat(70);
    for (index, line) in report.lines.iter().enumerate() {
        let columns = row_columns(report, line, node_width, style);
        if index == 0 { header(out, &columns) } else { writeln!(out) }?;
        write!(out, "  {rule}\n  {index:5}")?;
        let counters = report.metric.pair().into_iter().chain(STORE_LEVELS);
        counters.map(|counter| line.counters[counter]).try_for_each(|count| write!(out, "  {count:COUNT$}"))?;
        writeln!(out, "  {:#ADDRESS$x}\n  {rule}", line.address)?;
        for row in line.rows.iter().filter(|row| row.is_shown) {
            cells(out, &columns, row)?;
            call_graph::write(out, style.call_graph, &row.callers)?;
        }
    }
    Ok(())
}
