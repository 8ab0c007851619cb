//! `topology --measure` as text, and the words that its page shares.

use std::io::{self, Write};

use super::text::{bytes, columns, wrapped};
use crate::report::latency::{Latencies, LoadTime};

/// The longest bar of the curve, in characters.
const BAR_WIDTH: f64 = 50.0;
pub const CONTRADICTED: &str = "The measurements contradict the topology that the kernel reports:";

pub fn nanoseconds(ns: f64) -> String {
    format!("{ns:.*} ns", usize::from(ns < 99.95))
}

pub fn method(measured: &Latencies) -> String {
    let pages = match measured.huge_pages {
        true => "in huge pages",
        false => "without huge pages, so the times for large sizes include page walks",
    };
    format!("Loads in random order were timed on CPU {}, {pages}.", measured.cpu)
}

/// A heading, and a row for each cache and for memory.
pub fn cache_rows(measured: &Latencies) -> Vec<Vec<String>> {
    let mut rows = vec![["cache", "advertised", "measured", "load"].map(str::to_owned).to_vec()];
    rows.extend(measured.caches.iter().map(|cache| {
        vec![
            format!("L{}", cache.level),
            cache.advertised_bytes.map_or("?".to_owned(), bytes),
            cache.bytes.map_or("not seen".to_owned(), bytes),
            cache.ns.map(nanoseconds).unwrap_or_default(),
        ]
    }));
    rows.extend(measured.memory_ns.map(|ns| vec!["memory".to_owned(), String::new(), String::new(), nanoseconds(ns)]));
    rows
}

/// A heading, and a row for each pair of CPUs.
pub fn hand_off_rows(measured: &Latencies) -> Vec<Vec<String>> {
    let mut rows = vec![["between CPUs that", "from", "to", "hand-off"].map(str::to_owned).to_vec()];
    rows.extend(measured.hand_off.iter().map(|pair| {
        let time = pair.ns.map_or("n/a".to_owned(), nanoseconds);
        vec![pair.distance.phrase().to_owned(), pair.from.to_string(), pair.to.to_string(), time]
    }));
    rows
}

/// Draws the powers of two, and the sizes at which a cache ends, as bars on a logarithmic scale.
fn curve(measured: &Latencies) -> String {
    let times = || measured.latency.iter().map(|point| point.ns);
    let (least, most) = (times().fold(f64::MAX, f64::min) / 1.2, times().fold(0.0, f64::max));
    let row = |point: &LoadTime| {
        let ending = measured.caches.iter().find(|cache| cache.bytes == Some(point.bytes));
        let mark = ending.map(|cache| format!("  L{} ends here", cache.level)).unwrap_or_default();
        let length = (BAR_WIDTH * (point.ns / least).ln() / (most / least).max(10.0).ln()).ceil() as usize;
        let cells = vec![bytes(point.bytes), nanoseconds(point.ns), "█".repeat(length) + &mark];
        (point.bytes.is_power_of_two() || ending.is_some()).then_some(cells)
    };
    let head = ["size", "load", "(logarithmic)"].map(str::to_owned).to_vec();
    columns(&Vec::from_iter([head].into_iter().chain(measured.latency.iter().filter_map(row))), |column| column < 2)
}

pub fn text(out: &mut dyn Write, measured: &Latencies) -> io::Result<()> {
    write!(out, "\n{}\n{}", wrapped(&method(measured), "", ""), curve(measured))?;
    write!(out, "\n{}", columns(&cache_rows(measured), |column| column > 0))?;
    if !measured.hand_off.is_empty() {
        write!(out, "\n{}", columns(&hand_off_rows(measured), |column| column > 0))?;
    }
    if !measured.contradictions.is_empty() {
        writeln!(out, "\n{CONTRADICTED}")?;
    }
    measured.contradictions.iter().try_for_each(|sentence| write!(out, "{}", wrapped(sentence, "- ", "  ")))?;
    let notes: String = measured.notes.iter().map(|note| wrapped(note, "", "  ")).collect();
    write!(out, "{}{notes}", if notes.is_empty() { "" } else { "\n" })
}
