//! The figures on the pages of `topology`, `summary` and `stat`.

use crate::html::page;
use crate::support::*;

/// What stands between each `start` and the next `end`.
pub fn between<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split(end).next().unwrap()).collect()
}

/// The class and the lines of the tooltip of each box, in the wide drawing of the panel that is shown at first.
fn boxes(page: &str) -> Vec<(&str, Vec<&str>)> {
    let drawing = between(page.rsplit(" checked>").next().unwrap(), "<svg class=\"wide\"", "</svg>")[0];
    let parts =
        between(drawing, "<g class=\"", "</title>").into_iter().map(|own| own.split_once("\"><title>").unwrap());
    parts.map(|(class, tooltip)| (class, tooltip.lines().collect())).collect()
}

fn tiles(page: &str) -> Vec<(&str, Vec<&str>)> {
    boxes(page).into_iter().filter(|(class, _)| *class != "frame").collect()
}

fn number(text: &str) -> f64 {
    text.replace(',', "").parse().unwrap()
}

fn stat(machine: &Machine, flags: &str) -> String {
    page(&machine.percache(&format!("stat --format html -o page.html {flags}")).ok())
}

#[test]
fn the_topology_has_a_box_for_each_cache_and_core() {
    let page = page(&Machine::zen().with_l4().percache("topology --format html").ok());
    let count = |wanted: &str| boxes(&page).iter().filter(|(class, _)| *class == wanted).count();
    assert_eq!(["level4", "level3", "level2", "level1", "core"].map(count), [1, 8, 16, 16, 16]);
    let bare = Machine::zen().without_cpu_files("cache").percache("topology --format html").ok();
    assert!(crate::html::page(&bare).contains("The kernel describes no caches."));
}

#[test]
fn every_grouping_colours_the_places_that_have_rows() {
    let groupings = [
        "--per-node",
        "--per-socket",
        "--per-die",
        "--per-cluster",
        "--per-cache",
        "--per-cache=L2",
        "--per-core",
        "-A",
    ];
    for machine in [Machine::zen(), Machine::hybrid().with_offline(&[5]), Machine::power9()] {
        for grouping in groupings {
            let flags = format!("-a {grouping} -e page-faults");
            let (page, rows) = (stat(&machine, &format!("{flags} true")), machine.stat(&flags).rows());
            let mut drawn: Vec<_> = tiles(&page)
                .iter()
                .map(|(_, lines)| (lines[0].split(',').next().unwrap().to_owned(), number(lines[2])))
                .collect();
            let mut expected: Vec<_> = rows.into_iter().map(|row| (row.scope, row.value.unwrap())).collect();
            for places in [&mut drawn, &mut expected] {
                places.sort_by(|left, right| left.partial_cmp(right).unwrap());
            }
            assert_eq!(drawn, expected, "{grouping}");
        }
    }
}

#[test]
fn a_summary_colours_the_caches_that_were_used() {
    let zen4 = Machine::zen4();
    let page = page(&zen4.percache("summary --format html --colour-by TIME true").pmu("VISITS", "17:600,10:400").ok());
    let figures: Vec<_> = tiles(&page).iter().map(|(class, lines)| (*class, lines[2])).collect();
    let mut expected = [("unused", "not used"); 8];
    (expected[0], expected[5]) = (("h7", "60.00"), ("h5", "40.00"));
    assert_eq!(figures, expected);
}

#[test]
fn a_missing_figure_has_its_reason_in_print_and_no_colour() {
    let zen4 = Machine::zen4();
    let run = zen4.percache("stat --format html --per-cache -e cycles true").pmu("VISITS", "0:600,2:400:starved");
    let starved = page(&run.ok());
    assert_eq!(tiles(&starved)[1].0, "absent");
    assert!(starved.contains("Hatched where it never got a counter."));
    assert!(
        stat(&zen4, "-C 0 --per-socket -e cycles true").contains("Hatched where it was not counted on those CPUs.")
    );
    let without_pmu = stat(&Machine::zen4().without_pmus("cpu"), "-e cycles,page-faults true");
    assert!(without_pmu.contains("<b>cycles</b>: no value, because there is no core PMU"));
    let taking_turns = zen4.percache("stat --format html -e cycles,instructions true").pmu("COUNTERS", 1).ok();
    assert!(page(&taking_turns).contains("as little as 50.0% of the time"));
}

#[test]
fn a_long_run_joins_intervals_and_loses_no_count() {
    let zen = Machine::zen();
    let recording = zen.record("-a --per-socket -e cycles -I 1 --interval-count 1000 --quiet").recording();
    let whole = page(&recording.report("--format html").ok());
    assert!(whole.contains("Each step combines 16 of the 1,000 intervals") && whole.len() < 60_000, "{}", whole.len());
    let in_a_second = rate(CYCLES, (0..8).chain(16..24));
    assert_eq!(number(tiles(&whole)[0].1[2]), 1000.0 * in_a_second);
    let cells = between(&whole, "height=\"1\"><title>S0\n", "</title>");
    let millions: Vec<f64> = cells.iter().map(|cell| number(between(cell, "s: ", "M")[0])).collect();
    let expected = |intervals: f64| (intervals * in_a_second / 1e5).round() / 10.0;
    assert_eq!(millions, [vec![expected(16.0); 62], vec![expected(8.0)]].concat());

    let cut = page(&recording.cut(recording.0.len() / 2).report("--format html").ok());
    assert!(cut.contains("cycles over time") && cut.contains("cycles over the whole run"));
}

#[test]
fn a_signal_still_gives_a_whole_page() {
    let zen = Machine::zen();
    for (signal, flags) in [("INT", "-I 1"), ("TERM", "-I 60000")] {
        let mut running = zen.percache(&format!("stat --format html -o page.html -a --per-cache -D 1 {flags}")).start();
        running.wait_for("Events enabled");
        running.signal(signal);
        assert!(page(&running.finish()).contains("Counts for the whole machine"), "{flags}");
    }
    let endless = zen.percache("stat --format html -o page.html -e cycles -r 0");
    let stopped = endless.script("echo >>runs; [ $(wc -l <runs) -lt 3 ] || kill -INT $PPID").run();
    assert_eq!(page(&stopped).matches("<title>Run ").count(), 3);
}

#[test]
fn the_flags_of_the_table_shape_the_page() {
    let zen4 = Machine::zen4();
    let runs = stat(&zen4, "-a -e cycles -r 3 --table --no-big-num true");
    assert!(runs.contains(&format!("<td>{}<small>", rate(CYCLES, 0..32))) && runs.contains("<th>Seconds</th>"));
    assert_eq!(runs.matches("<title>Run ").count(), 3);
    let metrics = stat(&zen4, "-a --per-cache -M l2_mpki --metric-only true");
    assert!(metrics.contains("<h2>Metrics</h2>") && !metrics.contains("<h2>Counts</h2>"));
}
