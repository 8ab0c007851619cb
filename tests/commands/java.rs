//! Java's names, from a real JVM to the rows of `export`. The program has one thread, so it needs no idle CPUs.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use crate::export::Export;
use crate::record_kernel::has_timer;
use crate::support::*;

const COUNT: &str = include_str!("../programs/java/Count.java");

fn has_jdk() -> bool {
    let output = Command::new("javac").arg("-version").stdin(Stdio::null()).output();
    let release = output.ok().and_then(|output| {
        String::from_utf8_lossy(&output.stdout).strip_prefix("javac ")?.trim().split('.').next()?.parse::<u32>().ok()
    });
    let is_known = matches!(release, Some(17 | 21 | 25));
    if !is_known {
        skip("no JDK 17, 21 or 25 is on PATH");
    }
    is_known
}

/// With `-Xbatch`, the program waits for its methods to be compiled, however busy the machine is.
fn record(collector: &str) -> Output {
    let run = percache("mem record --sampler timer -F 1000").with_file("Count.java", COUNT.as_bytes());
    let run = run.after_shell("javac -J-XX:TieredStopAtLevel=1 Count.java");
    run.script(&format!("exec java -Xbatch -Xms512m -XX:-TieredCompilation -XX:+Use{collector}GC Count")).ok()
}

/// The distinct values of some columns, in the rows of `Count.count`.
fn in_count(output: &Output, columns: &str) -> BTreeSet<String> {
    let rows = Export::of(&output.recording(), "").rows(&format!("source_function {columns}"));
    let own = rows.iter().filter(|row| row[0] == "Count.count").filter_map(|row| row.as_array());
    own.map(|row| Vec::from_iter(row[1..].iter().filter_map(|value| value.as_str())).join(" ")).collect()
}

#[test]
fn an_element_that_an_atomic_class_updates_gets_the_users_line_and_the_heap_is_not_stored() {
    if !has_timer() || !has_jdk() {
        return;
    }
    let output = record("Serial");
    let found = in_count(&output, "data_type field source");
    assert!(found.contains("long[] Count.java:17"), "{found:?}");
    let is_right = |row: &&String| {
        let lines = [("Count$Derived.inherited", 15), ("Count.total", 16)];
        lines.iter().all(|(field, line)| !row.contains(field) || row.ends_with(&format!("Count.java:{line}")))
    };
    assert!(found.iter().all(|row| is_right(&row)), "{found:?}");
    let file = output.bytes("perf.data");
    let holds = |text: &str| memchr::memmem::find(&file, text.as_bytes()).is_some();
    assert!(holds("inherited") && holds("total") && holds("secret") && !holds("ABCDEFGH"));
}

#[test]
fn a_collector_that_moves_objects_at_any_time_costs_the_fields_and_says_so() {
    if !has_timer() || !has_jdk() {
        return;
    }
    let output = record("Z");
    assert_eq!(in_count(&output, "data_type field"), BTreeSet::from([String::new()]));
    output.recording().percache("mem report").ok().says("ZGC moves objects while the program runs");
}
