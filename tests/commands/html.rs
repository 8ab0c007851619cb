//! `--format html`: every page in a browser, and what users' text may not do to it.

use serde_json::json;

use crate::c2c_findings::{HEAP, SOURCE, duel, heap, program, table_duel};
use crate::support::browser::Browser;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, store};
use crate::support::*;

/// Short enough for a thread's name.
const HOSTILE: &str = "\"><img src=x>\x1b";
const AS_TEXT: &str = "\"><img src=x>\\u{1b}";

/// The one page that a run wrote: to page.html, standard output or standard error.
#[track_caller]
pub fn page(output: &Output) -> String {
    let streams = [&output.stdout, &output.stderr].into_iter().find(|text| !text.is_empty());
    let page = output.file("page.html").or(streams.cloned()).unwrap_or_default();
    assert!(page.starts_with("<!DOCTYPE html>") && page.ends_with("</html>\n"), "{output}");
    assert_eq!(page.matches("</html>").count(), 1, "{output}");
    assert!(!page.contains("NaN") && !page.contains("<script") && !page.contains("://"), "{output}");
    page
}

fn levels() -> Samples {
    let loads = heap(Samples::intel()).repeat(30, load(HEAP).weight(5)).repeat(10, load(HEAP).from(RAM).weight(300));
    loads.add(load(HEAP).from(L2)).add(store(HEAP))
}

/// Each with the command that it must name.
fn every_page() -> Vec<(String, String)> {
    let (zen4, hybrid, power) = (Machine::zen4(), Machine::hybrid(), Machine::power9());
    let lines = [
        "topology --format html",
        "summary --format html -- true",
        "stat --format html -a --per-cache -M cache -I 1 --interval-count 5",
        "stat --format html -a --per-core -r 3 --table -- true",
        "stat --format html -a -A -e cycles -I 1 --interval-count 3",
    ];
    let mut pages = Vec::new();
    for machine in [&zen4, &hybrid, &power] {
        pages.extend(lines.map(|line| (line.to_owned(), page(&machine.percache(line).ok()))));
    }
    let recorded = zen4.record("-a -e cycles,instructions -I 1 --interval-count 4").recording();
    let contended = duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP)).file();
    let mut reports = vec![
        ("stat report --format html", recorded),
        ("mem report --format html", levels().file()),
        ("c2c report --format html --double-cl", contended),
        ("c2c report --format html", heap(Samples::intel()).add(load(HEAP)).file()),
    ];
    let compiled = program("-g");
    reports.extend(compiled.iter().map(|program| ("c2c report --format html", table_duel(program).file())));
    pages.extend(reports.iter().map(|(line, file)| (line.to_string(), page(&file.percache(line).ok()))));
    for line in [
        "compare --format html -r 3 -e cycles,task-clock -M cache --fail-above cycles=5% true true",
        "compare --format html -r 1 true true",
    ] {
        pages.push((line.to_owned(), page(&zen4.percache(line).ok())));
    }
    let line = "compare --format html perf.data new";
    let (shared, quiet) = (&reports.last().unwrap().1, &reports[3].1);
    for (before, after) in [(&reports[2].1, shared), (shared, quiet)] {
        pages.push((line.to_owned(), page(&before.percache(line).with_file("new", &after.0).ok())));
    }
    pages
}

#[test]
fn every_page_opens_quietly_and_fits_a_phone_in_light_and_dark() {
    let pages = every_page();
    for (line, page) in &pages {
        assert!(page.contains(&format!("percache {line}</pre>")) && page.contains("default-src 'none'"), "{line}");
    }
    let Some(mut browser) = Browser::start() else { return };
    let faulty = browser.open(&pages[0].1.replace("<main>", "<main><img src=absent.png>"));
    assert!(!faulty.is_empty(), "a page that asks for an image went unnoticed");
    const LOOK: &str = "[document.documentElement.scrollWidth <= innerWidth,
        Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]) > 128,
        Number(getComputedStyle(document.body).color.match(/\\d+/)[0]) > 128,
        [...document.querySelectorAll('svg text')].map(text => text.getBoundingClientRect())
            .every(box => !box.width || box.height >= 9 && box.left >= 0 && box.right <= innerWidth)]";
    for (line, page) in &pages {
        assert_eq!(browser.open(page), [""; 0], "{line}");
        for (width, scheme) in [(1280, "light"), (390, "dark")] {
            browser.set_screen(width, scheme);
            let expected = json!([true, scheme == "light", scheme == "dark", true]);
            assert_eq!(browser.evaluate(LOOK), expected, "{line} at {width} pixels");
        }
    }

    // The buttons are all that a page has in place of a script.
    const SHOWN: &str = "[...document.querySelectorAll('.panel')].filter(panel => panel.offsetHeight)
        .map(panel => panel.querySelector('h3').textContent)";
    let line = "stat --format html -a --per-cache -e cycles,instructions --colour-by Instructions true";
    browser.open(&page(&Machine::zen4().percache(line).ok()));
    assert_eq!(browser.evaluate(SHOWN), json!(["instructions over the whole run"]));
    browser.evaluate("document.querySelector('label').click()");
    assert_eq!(browser.evaluate(SHOWN), json!(["cycles over the whole run"]));
}

fn hostile_pages() -> Vec<String> {
    let zen4 = Machine::zen4();
    let renamed = zen4.record("-a --per-cache -M l2_mpki -I 1 --interval-count 2").recording().with_json(|saved| {
        saved["machine"]["model"] = json!(HOSTILE);
        saved["plan"]["subject"] = json!(HOSTILE);
        for event in saved["plan"]["events"].as_array_mut().unwrap() {
            ["name", "unit", "cgroup", "meaning"].into_iter().for_each(|key| event[key] = json!(HOSTILE));
        }
        ["name", "unit", "basis"].into_iter().for_each(|key| saved["plan"]["metrics"][0][key] = json!(HOSTILE));
    });
    let named = Samples::intel().exec(PID, HOSTILE).comm(PID, 101, HOSTILE);
    let mapped = named.map(PID, HEAP..HEAP + 0x1000, 0, "rw-s", &format!("/{HOSTILE}"));
    let samples = duel(mapped, store(HEAP + 8), load(HEAP)).file();
    let mut outputs = vec![
        zen4.percache("summary --format html true").args(&[HOSTILE]).ok(),
        zen4.percache("compare --format html -r 2 -e cycles true").args(&[&format!("true '{HOSTILE}'")]).ok(),
        renamed.report("--format html").ok(),
        renamed.report("--format html --global").ok(),
        renamed.percache("topology -i perf.data --format html").ok(),
        samples.percache("c2c report --format html").ok(),
        samples.percache("mem report --format html").ok(),
    ];
    let source = SOURCE.replace("misses = 0; }", &format!("misses = 0; }} // {HOSTILE} \u{202e}"));
    let compiled = program("").and_then(|_| Program::compile(&source, "-g -O2 -fcf-protection=none"));
    outputs.extend(compiled.iter().map(|program| table_duel(program).file().percache("c2c report --format html").ok()));
    outputs.iter().map(page).collect()
}

#[test]
fn names_commands_and_source_stay_text() {
    let pages = hostile_pages();
    for page in &pages {
        assert!(page.contains("&quot;&gt;&lt;img src=x&gt;\\u{1b}"), "{page}");
        assert!(!page.contains("<img") && !page.contains(['\x1b', '\u{202e}']), "{page}");
    }
    let Some(mut browser) = Browser::start() else { return };
    for page in &pages {
        assert_eq!(browser.open(page), [""; 0]);
        let look = format!("[document.images.length, document.body.innerText.includes({})]", json!(AS_TEXT));
        assert_eq!(browser.evaluate(&look), json!([0, true]));
    }
}

#[test]
fn a_command_without_a_page_refuses_it_by_name() {
    for command in ["list", "doctor", "tables status"] {
        percache(&format!("{command} --format html")).exits(2).says("has no --format html");
        percache(&format!("{command} --help")).ok().says("text, json").never_says("html");
    }
    let refusals = [
        ("stat --format html --append -o page.html true", "--append cannot add to a page"),
        ("stat --format html -x, true", "cannot be used with"),
        ("stat --format html -I 100 --interval-clear true", "--interval-clear"),
        ("stat --colour-by cycles true", "Add --format html"),
        ("summary --color-by time true", "Add --format html"),
        ("summary --format html --colour-by l4_mpki true", "l3_mpki"),
        ("c2c report --format html --stdio", "Give one or the other"),
        ("mem report --format html -D", "Give one or the other"),
    ];
    refusals.into_iter().for_each(|(line, phrase)| _ = percache(line).exits(2).says(phrase));
}

#[test]
fn an_unknown_colour_is_refused_before_the_run_and_spoils_no_file() {
    let run = Machine::zen4();
    let run =
        run.percache("stat --format html -o page.html -e cycles --colour-by cylces").with_file("page.html", b"old");
    let output = run.script("touch ran").exits(2);
    output.says("'cylces' is no event or metric").says("one of: cycles");
    assert_eq!((output.file("page.html").as_deref(), output.file("ran")), (Some("old"), None));
}

#[test]
fn a_workloads_output_stays_out_of_a_page_on_standard_output() {
    for tool in ["mem", "c2c"] {
        let output = Machine::with_ibs()
            .sampled(&format!("{tool} --format html"))
            .pmu("SAMPLES", 50)
            .script("echo chatter")
            .ok();
        assert!(page(&output).contains("IBS") && output.stderr.contains("chatter"), "{output}");
    }
    let output = Machine::zen4().percache("summary --format html").script("echo chatter").ok();
    assert!(page(&output).contains("Caches of") && output.stderr.contains("chatter"), "{output}");
}

#[test]
fn each_level_has_its_shares_and_latency() {
    let page = page(&levels().file().percache("mem report --format html").ok());
    let phrases = ["local RAM\np50 300, p90 300, p99 300, max 300 cycles", ">95.2%<", ">24.4%<", "timed none of these"];
    phrases.into_iter().for_each(|phrase| assert!(page.contains(phrase), "{phrase}"));
}
