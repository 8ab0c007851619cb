//! The three blocks of `c2c report --stats`. Scripts match their labels, so these are perf's.

use std::fmt::Display;
use std::io::{self, Write};

use crate::render::text::printable;
use crate::report::c2c::Counter::{self, *};
use crate::report::c2c::{ALL_LLC_HITS, C2cTables, Counters, Key, LLC_MISSES, Metric, PEER_HITS};

type Figures = &'static [(&'static str, &'static [Counter])];

const LOADS: Figures = &[
    ("Total records", &[Records]),
    ("Locked Load/Store Operations", &[Locked]),
    ("Load Operations", &[Loads]),
    ("Loads - uncacheable", &[UncachedLoads]),
    ("Loads - IO", &[IoLoads]),
    ("Loads - Miss", &[LoadMisses]),
    ("Loads - no mapping", &[LoadsWithoutAddress]),
    ("Load Fill Buffer Hit", &[FillBufferHits]),
    ("Load L1D hit", &[L1Hits]),
    ("Load L2D hit", &[L2Hits]),
    ("Load LLC hit", ALL_LLC_HITS),
    ("Load Local HITM", &[LocalHitms]),
    ("Load Remote HITM", &[RemoteHitms]),
    ("Load Remote HIT", &[RemoteHits]),
    ("Load Local DRAM", &[LocalDram]),
    ("Load Remote DRAM", &[RemoteDram]),
    ("Load MESI State Exclusive", &[ExclusiveState]),
    ("Load MESI State Shared", &[SharedState]),
    ("Load LLC Misses", LLC_MISSES),
    ("Load access blocked by data", &[BlockedByData]),
    ("Load access blocked by address", &[BlockedByAddress]),
    ("Load HIT Local Peer", &[LocalPeerHits]),
    ("Load HIT Remote Peer", &[RemotePeerHits]),
];

const MISSES: [(&str, Counter); 4] = [
    ("LLC Misses to Local DRAM", LocalDram),
    ("LLC Misses to Remote DRAM", RemoteDram),
    ("LLC Misses to Remote cache (HIT)", RemoteHits),
    ("LLC Misses to Remote cache (HITM)", RemoteHitms),
];

const STORES: Figures = &[
    ("Store Operations", &[Stores]),
    ("Store - uncacheable", &[UncachedStores]),
    ("Store - no mapping", &[StoresWithoutAddress]),
    ("Store L1D Hit", &[StoreL1Hits]),
    ("Store L1D Miss", &[StoreL1Misses]),
    ("Store No available memory level", &[StoresWithoutLevel]),
    ("No Page Map Rejects", &[Unmapped]),
    ("Unable to parse data source", &[Unparsable]),
];

const SHARED: Figures = &[
    ("Load HITs on shared lines", &[Loads]),
    ("Fill Buffer Hits on shared lines", &[FillBufferHits]),
    ("L1D hits on shared lines", &[L1Hits]),
    ("L2D hits on shared lines", &[L2Hits]),
    ("LLC hits on shared lines", ALL_LLC_HITS),
    ("Load hits on peer cache or nodes", PEER_HITS),
    ("Locked Access on shared lines", &[Locked]),
    ("Blocked Access on shared lines", &[BlockedByData, BlockedByAddress]),
    ("Store HITs on shared lines", &[Stores]),
    ("Store L1D hits on shared lines", &[StoreL1Hits]),
    ("Store No available memory level", &[StoresWithoutLevel]),
    ("Total Merged records", &[LocalHitms, RemoteHitms, Stores]),
];

pub(super) fn banner(out: &mut dyn Write, indent: usize, title: &str) -> io::Result<()> {
    let rule = "=".repeat(49);
    writeln!(out, "{rule}\n{:49}\n{rule}", " ".repeat(indent) + title)
}

fn entry(out: &mut dyn Write, label: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {label:34}: {value}")
}

fn figures(out: &mut dyn Write, figures: Figures, counters: &Counters) -> io::Result<()> {
    figures.iter().try_for_each(|(label, parts)| entry(out, label, format_args!("{:10}", counters.sum(parts))))
}

pub fn write(out: &mut dyn Write, report: &C2cTables) -> io::Result<()> {
    banner(out, 12, "Trace Event Information")?;
    figures(out, LOADS, &report.all)?;
    for (label, counter) in MISSES {
        entry(out, label, format_args!("{:10.1}%", report.all.percent_of_llc_misses(counter)))?;
    }
    figures(out, STORES, &report.all)?;
    writeln!(out)?;
    banner(out, 4, "Global Shared Cache Line Event Information")?;
    entry(out, "Total Shared Cache Lines", format_args!("{:10}", report.shared_lines))?;
    figures(out, SHARED, &report.shared)?;
    writeln!(out)?;
    banner(out, 17, "c2c details")?;
    for (position, event) in report.events.iter().enumerate() {
        entry(out, if position == 0 { "Events" } else { "" }, printable(event))?;
    }
    let metric = match report.metric {
        Metric::AllHitms => "Total HITMs",
        Metric::LocalHitms => "Local HITMs",
        Metric::RemoteHitms => "Remote HITMs",
        Metric::PeerHits => "Peer Snoop",
    };
    entry(out, "Cachelines sort on", metric)?;
    let keys: Vec<&str> = [Key::Offset].iter().chain(&report.keys).map(|key| key.name()).collect();
    entry(out, "Cacheline data grouping", keys.join(","))
}
