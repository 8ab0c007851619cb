//! Contended lines, and their source, on the page of `c2c`.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::c2c_findings::{HEAP, SOURCE, heap, program, table_duel};
use crate::html::page;
use crate::html_counts::between;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, store};

fn report(samples: &Samples) -> String {
    page(&samples.file().percache("c2c report --format html").ok())
}

fn wide_drawing(page: &str) -> &str {
    between(page, "<svg class=\"wide\"", "</svg>")[0]
}

#[test]
fn a_line_has_its_fields_lanes_and_source() {
    let Some(program) = program("-g") else { return };
    let page = report(&table_duel(&program));
    let tooltips = between(wide_drawing(&page), "<title>", "</title>");
    let lanes = ["thread 100 program\nread of bytes 0-3", "thread 101\nwrite of bytes 4-7"];
    assert_eq!(tooltips, [["table[3].stats.hits", "table[3].stats.misses"], lanes].concat());
    let lines = SOURCE.lines().collect::<Vec<_>>();
    let expected = [8, 4].map(|number| format!("<span>{number}</span><code>{}</code>", lines[number - 1]));
    assert_eq!(between(&page, "<div class=\"hot\">", "</div>"), expected);
    assert!(page.contains("False sharing") && page.contains("Fix: ") && !page.contains("was changed after"));
}

#[test]
fn source_that_is_newer_or_gone_is_said_to_be() {
    let Some(program) = program("-g") else { return };
    let (samples, source) = (table_duel(&program), program.path.with_extension("c"));
    // After the program was built, and before the recording was made.
    let built = SystemTime::now() - Duration::from_secs(3600);
    File::open(&program.path).unwrap().set_modified(built).unwrap();
    assert_eq!(report(&samples).matches("This file was changed after the program was built").count(), 1);
    std::fs::write(&source, "int main(void);\n").unwrap();
    assert!(report(&samples).contains("program.c has no line 4, so it is not the file that was compiled"));
    std::fs::remove_file(&source).unwrap();
    assert!(report(&samples).contains("program.c was not found"));
}

#[test]
fn a_file_that_is_not_source_code_is_never_quoted() {
    let private = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&private, "not for others\n".repeat(20)).unwrap();
    let source = format!("#line 1 \"{}\"\n{SOURCE}", private.path().display());
    let Some(program) = program("").and_then(|_| Program::compile(&source, "-g -O2 -fcf-protection=none")) else {
        return;
    };
    let page = report(&table_duel(&program));
    assert!(page.contains("is not named like source code") && !page.contains("not for others"));
}

#[test]
fn many_threads_that_do_the_same_share_a_lane() {
    let lanes = |readers: u32| {
        let read = |samples: Samples, tid| samples.repeat(5, load(HEAP).by(PID, tid).from(L3 | HITM));
        let samples = (200..200 + readers).fold(heap(Samples::intel()).repeat(30, store(HEAP + 8)), read);
        let page = report(&samples);
        between(wide_drawing(&page), "<title>", "\n").iter().map(|label| label.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(lanes(15).len(), 16);
    assert_eq!(lanes(40), ["40 threads: 200-239", "thread 100 app"]);
}

#[test]
fn a_gate_keeps_its_status_and_an_unjudged_run_is_not_called_clean() {
    let samples = crate::c2c_findings::duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP));
    let failed = samples.file().percache("c2c report --format html --fail-on false-sharing").exits(3);
    assert!(page(&failed).contains("The gate fails on finding 1."));
    let unjudged = report(&heap(Samples::spe()).repeat(20, load(HEAP).from(SPE_PEER_CORE)));
    assert!(unjudged.contains("cannot be judged") && !unjudged.contains("No contended"));
}
