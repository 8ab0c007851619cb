//! `topology --measure` on this machine. The times depend on its load, so only their form is checked here.

use crate::html::page;
use crate::support::*;

#[test]
fn the_times_are_given_for_each_size_and_for_each_distance_of_the_allowed_cpus() {
    // The fake affinity pins nothing, so the machine only decides which pairs are timed.
    let zen = Machine::zen();
    let report = zen.percache("topology --measure --format json").pmu("AFFINITY", "0-31").ok().json();
    let list = |key: &str| report["measured"][key].as_array().unwrap().iter();
    let sizes: Vec<u64> = list("latency").map(|point| point["bytes"].as_u64().unwrap()).collect();
    assert!(sizes.starts_with(&[4096, 6144]) && list("latency").all(|point| point["ns"].as_f64().unwrap() > 0.0));
    let advertised: Vec<u64> = list("caches").map(|cache| cache["advertised_bytes"].as_u64().unwrap() >> 10).collect();
    assert_eq!(advertised, [32, 512, 8192]);
    let pairs = list("hand_off").map(|pair| format!("{}-{} {}", pair["from"], pair["to"], pair["distance"]));
    assert_eq!(
        Vec::from_iter(pairs).join(" ").replace('"', ""),
        "0-16 same-core 0-1 same-l3 0-2 same-node 0-4 same-socket 0-8 other-socket"
    );
    assert!(report["measured"]["huge_pages"].is_boolean());
}

#[test]
fn the_page_has_a_plot_even_of_a_machine_with_one_cpu_and_no_caches() {
    let bare = Machine::zen().without_cpu_files("cache");
    let page = page(&bare.percache("topology --measure --format html").pmu("AFFINITY", "3").ok());
    assert!(
        ["<polyline", "timed on CPU 3", "no hand-off of a cache line between CPUs was timed"]
            .iter()
            .all(|part| page.contains(part)),
        "{page}"
    );
}

#[test]
fn a_recorded_machine_cannot_be_measured() {
    percache("topology --measure -i perf.data").exits(2).says("--measure");
}
