//! `c2c report --tui`, in tmux.

use crate::c2c_findings::{HEAP, duel, heap, program, table_duel};
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, store};
use crate::support::tmux::Tmux;
use crate::support::*;

fn browse(samples: &Samples) -> Option<Tmux> {
    Tmux::start(samples.file().percache("c2c report --tui"))
}

fn one_duel() -> Samples {
    duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP))
}

#[test]
fn an_opened_line_has_its_bytes_threads_and_source() {
    let Some(program) = program("-g") else { return };
    let Some(tmux) = browse(&table_duel(&program)) else { return };
    tmux.sees("1 contended cache line").sees(">1 false sharing 99% table ").sees("Fix: ");
    tmux.press("Enter").sees("Cache line 1 of 1").press("b").sees("|table[3].stats.hits");
    tmux.sees(&format!(" rrrr{} ", ".".repeat(60))).sees(&format!(" ....WWWW{} ", ".".repeat(56)));
    tmux.press("Tab").sees("q quit").sees("100 program 100 0 20 0");
    tmux.press("c").sees("The recording has no call chains. Record with -g.");
    tmux.press("s").sees("> 4 void miss(void) { table[3].stats.misses = 0; }").sees("> 8 int peek_hits(void)");
    tmux.press("b").resize(50, 20).sees("byte 32 40 48 56").resize(3, 3).resize(80, 24).sees("byte 0 8 16 24 32 40");
    tmux.press("Escape").sees("1 contended cache line");
    assert_eq!(tmux.press("q").is_given_back(), 0);
}

#[test]
fn recorded_call_chains_are_shown_whole_and_busiest_first() {
    let Some(program) = program("-g") else { return };
    let [miss, hit, finish, total, main] = ["miss", "hit", "finish", "total", "main"].map(|name| program.address(name));
    let (stats, samples) = (program.address("table") + 3 * 128 + 64, Samples::intel().with_call_chains());
    let write = store(stats + 4).ip(miss).by(PID, 101);
    let samples = (samples.program(PID, &program))
        .repeat(10, write.called_by(&[total + 1, main + 1]))
        .repeat(30, write.called_by(&[hit + 1, hit + 1, hit + 1, hit + 1, finish + 1, main + 1]))
        .repeat(20, load(stats).from(L3 | HITM));
    let Some(tmux) = browse(&samples) else { return };
    tmux.sees(">1 ").press("Enter c").sees("From the recorded call chains.");
    let recursion = "<- hit program.c:3 ".repeat(4);
    tmux.sees(&format!(
        "30 samples, at byte 4 miss program.c:4 {recursion}<- finish program.c:6 <- main program.c:9 20"
    ));
    tmux.sees("10 samples, at byte 4 miss program.c:4 <- total program.c:7 <- main program.c:9");
}

#[test]
fn a_long_list_scrolls_and_each_line_opens() {
    let lines = (0..40).map(|number| HEAP + 64 * number);
    let samples = lines.fold(heap(Samples::intel()), |samples, line| duel(samples, store(line + 8), load(line)));
    let Some(tmux) = browse(&samples) else { return };
    tmux.sees("40 contended cache lines").sees("rows 1-").press("End").sees(">40 ").press("Up Right");
    tmux.sees(&format!("Cache line 39 of 40, at {:#x}", HEAP + 64 * 38)).sees("only its first byte is marked");
    tmux.press("n n").sees("Cache line 40 of 40").press("s").sees("there is no debug information");
    tmux.press("p p Left").sees(">38 ").press("?").sees("The keys of c2c --tui").press("C-z").is_given_back();
    tmux.type_line("fg");
    tmux.sees("The keys of c2c --tui").signal("TERM");
    assert_eq!(tmux.is_given_back(), 143);
}

#[test]
fn hostile_names_and_source_stay_text() {
    const HOSTILE: &str = "\x1b]2;x\x07\u{202e}";
    const SHOWN: &str = r"\u{1b}]2;x\u{7}\u{202e}";
    let source = format!("long a[8];\nvoid put(void) {{ a[1] = 0; }} /*{HOSTILE}*/\nint main(void) {{ return 0; }}\n");
    let Some(program) = Program::compile(&source, "-g -O2 -w") else { return };
    let samples = Samples::intel().program(PID, &program).comm(PID, PID, HOSTILE).comm(PID, 101, HOSTILE);
    let samples = samples.map(PID, HEAP..HEAP + 0x1000, 0, "rw-s", &format!("/{HOSTILE}"));
    let Some(tmux) = browse(&duel(samples, store(HEAP + 8).ip(program.address("put")), load(HEAP))) else { return };
    let title = tmux.sees(&format!("mapping of {SHOWN}")).state("pane_title");
    tmux.press("Enter t").sees(&format!("101 {SHOWN} 100")).press("s").sees(&format!("/*{SHOWN}*/"));
    assert!(title != "x" && tmux.state("pane_title") == title);
}

#[test]
fn a_recording_on_standard_input_leaves_the_keys_to_the_terminal() {
    let run = percache("c2c report --tui").with_file("stream", &one_duel().pipe().0);
    let Some(tmux) = Tmux::start_after("cat stream |", run) else { return };
    tmux.sees(">1 false sharing").press("Enter").sees("101 second");
    assert_eq!(tmux.press("q").is_given_back(), 0);
}

#[test]
fn a_recording_without_findings_says_so() {
    let Some(tmux) = browse(&heap(Samples::intel()).repeat(20, load(HEAP))) else { return };
    assert_eq!(tmux.sees("No contended cache line was found.").press("Enter Down n q").is_given_back(), 0);
}

#[test]
fn it_is_refused_without_a_terminal_and_beside_other_views() {
    let file = one_duel().file();
    file.percache("c2c report --tui").exits(1).says("--tui needs a terminal").says("--format html");
    for flags in ["--stdio", "--stats", "-c tid", "--format json", "-o out", "--fail-on false-sharing"] {
        file.percache(&format!("c2c report --tui {flags}")).exits(2).says("--tui");
    }
    let output = percache("c2c --tui").script("echo ran >log").exits(1);
    assert_eq!(output.says("--tui needs a terminal").file("log"), None);
}
