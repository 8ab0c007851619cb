//! `compare` on two commands. The fake PMU's counts are exact, so a change in them is too.

use serde_json::{Value, json};

use crate::support::{CYCLES, Machine, assert_close, kernel_allows, percache, rate, wait_until};

pub fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let rows = report["rows"].as_array().unwrap();
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {report}"))
}

pub fn names(report: &Value) -> Vec<&str> {
    report["rows"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn the_commands_take_turns_after_a_warm_up_and_their_output_is_dropped() {
    let commands = ["printf a >>log; echo noise", "printf b >>log; echo noise >&2; cat"];
    let run = |flags: &str| Machine::zen().percache(&format!("compare -e cycles {flags}")).args(&commands).ok();
    let output = run("-r 3 -w 2 --format json");
    assert_eq!(output.file("log").unwrap(), "abbaabbaab");
    let report = output.json();
    assert_eq!(row(&report, "cycles")["before"]["count"], 3);
    assert_eq!(
        (&report["schema"], &report["kind"], &report["after"]["runs"]),
        (&json!(1), &json!("counts"), &json!(3))
    );
    assert!(!output.stderr.contains("noise") && output.stderr.contains("sh -c"), "{output}");
    assert_eq!(run("").file("log").unwrap().len(), 22);
    assert_eq!(run("-r 1 -w 0 --show-output").stderr.matches("noise").count(), 2);
}

#[test]
fn hooks_surround_each_run_and_keep_off_the_report() {
    let words =
        ["--pre", "printf '<' >>log; echo noise", "--post", "printf '>' >>log", "printf a >>log", "printf b >>log"];
    let output = Machine::zen().percache("compare -e cycles -r 2 -w 0 --format json").args(&words).ok();
    assert_eq!((output.file("log").unwrap().as_str(), &output.json()["schema"]), ("<a><b><b><a>", &json!(1)));
}

#[test]
fn a_plain_command_needs_no_shell_and_blocks_no_signal() {
    let output = Machine::zen()
        .percache("compare -e cycles -r 2 --show-output")
        .args(&["grep 'SigBlk' /proc/self/status"; 2])
        .ok();
    output.never_says("sh -c");
    let masks: Vec<&str> = output.stderr.lines().filter(|line| line.starts_with("SigBlk")).collect();
    assert_eq!(masks, ["SigBlk:\t0000000000000000"; 6]);
}

#[test]
fn wall_time_leads_the_default_events_and_the_named_ones() {
    let report =
        |flags: &str| Machine::zen().percache(&format!("compare -r 2 --format json {flags} true true")).ok().json();
    let defaults = report("");
    assert_eq!(names(&defaults)[..5], ["wall-time", "task-clock", "page-faults", "context-switches", "cycles"]);
    let cycles = row(&defaults, "cycles");
    assert_close(&[cycles["after"]["mean"].as_f64().unwrap()], &[rate(CYCLES, [0])]);
    assert_eq!((&cycles["change"]["percent"], &cycles["change"]["significant"]), (&json!(0.0), &json!(false)));
    assert_eq!(
        names(&report("-e cycles,duration_time -e instructions,cycles")),
        ["wall-time", "cycles", "instructions"]
    );
    let metrics = report("-M l1d_mpki");
    assert!(row(&metrics, "l1d_mpki")["after"]["mean"].as_f64().unwrap() > 0.0);
    let whole_machine = report("-a -e cycles");
    assert_close(&[row(&whole_machine, "cycles")["before"]["mean"].as_f64().unwrap()], &[rate(CYCLES, 0..32)]);
}

#[test]
fn estimates_are_marked_and_kinds_of_core_are_summed() {
    let crowded = Machine::zen().percache("compare -r 2 -e cycles,instructions true true").pmu("COUNTERS", 1).ok();
    crowded.says("cycles ~12,000").says("took turns").fits_the_screen();
    let hybrid = Machine::hybrid();
    let report = hybrid.percache("compare -r 2 -e cycles --format json true true").ok().json();
    assert_eq!(names(&report), ["wall-time", "cycles"]);
    let total = hybrid.stat("-e cycles").json()["totals"][0]["value"].as_f64();
    assert_eq!(row(&report, "cycles")["before"]["mean"].as_f64(), total);
}

#[test]
fn a_real_rise_in_page_faults_fails_the_gate_and_a_fall_does_not() {
    if !kernel_allows("count-user") {
        return;
    }
    let commands = ["/bin/true", "/bin/true; /bin/true; /bin/true; /bin/true; /bin/true; /bin/true"];
    let gated = |flag: &str| percache(&format!("compare -e faults {flag}")).args(&commands);
    gated("--fail-above page-faults=50%").exits(3).says("FAILED: faults").says("higher").fits_the_screen();
    gated("--fail-above PAGE_FAULTS=5000 --fail-below faults=1").ok().says("Passed").never_says("FAILED");
    gated("--fail-above faults=50% -r 1").exits(4).says("CANNOT JUDGE").never_says("higher");
}

#[test]
fn a_gate_on_what_is_not_counted_is_refused_before_any_run() {
    let refused = |machine: Machine, flags: &str, status| {
        let run = machine.percache(&format!("compare {flags}")).args(&["touch ran"; 2]).unprivileged();
        let output = run.exits(status);
        assert_eq!((output.file("ran"), output.stdout.as_str()), (None, ""));
        output
    };
    refused(Machine::zen(), "-e cycles --fail-above instructions=5%", 2)
        .says("not counted")
        .says("wall-time, cycles:u");
    refused(Machine::zen(), "--fail-above cylces=5%", 2).says("Did you mean cycles");
    refused(Machine::zen().without_pmus("cpu"), "--fail-above cache-misses=5%", 1).says("cache-misses, which was not");
    refused(Machine::zen().without_pmus("cpu"), "-e faults -M l1d_mpki --fail-above l1d_mpki=5%", 1)
        .says("not counted");
    for gate in ["cycles", "cycles=", "=5", "cycles=-1", "cycles=nan", "cycles=5%,faults=2%"] {
        refused(Machine::zen(), &format!("--fail-above {gate}"), 2).says("--fail-above");
    }
    refused(Machine::zen(), "-M l1d_mpik", 2).says("Did you mean l1d_mpki");
    refused(Machine::zen(), "--fail-on false-sharing", 2).says("is for c2c recordings");
    refused(Machine::zen(), "-r 0", 2);
    refused(Machine::zen(), "--confidence 0.95", 2).says("such as 95");
    refused(Machine::zen(), "-o missing/report", 1).says("cannot write");
}

#[test]
fn a_failing_command_is_an_error_and_spares_the_old_report() {
    let failing = |command: &str| {
        let machine = Machine::zen();
        let run = machine.percache("compare -e cycles -o report true").args(&[command]);
        let output = run.with_file("report", b"old").with_file("script", b"true\n").exits(1);
        assert_eq!(output.file("report").unwrap(), "old");
        output
    };
    failing("echo 'no input' >&2; exit 3").says("status 3 in its warm-up").says("| no input");
    failing("echo >>log; test $(wc -l <log) -lt 4").says("status 1 in run 3").says("--show-output");
    failing("kill -KILL $$").says("status 137");
    failing("./missing --fast").says("cannot run './missing'");
    failing("no-such-program").says("status 127");
    failing("./script").says("chmod +x");
}

#[test]
fn what_is_not_two_commands_is_a_usage_error() {
    percache("compare true").exits(2);
    percache("compare sleep 1 sleep 2").exits(2).says("Quote each command");
    percache("compare true").args(&[" "]).exits(2).says("empty");
    percache("compare -o script true ./script").with_file("script", b"true\n").exits(2).says("overwrite");
}

#[test]
fn a_signal_ends_the_runs_and_the_whole_rounds_are_reported() {
    let stopped = |runs_before_hanging: u64| {
        let command = format!("echo >>log; test $(wc -l <log) -le {runs_before_hanging} || exec sleep 60");
        let machine = Machine::zen();
        let running = machine.percache("compare -e cycles -w 0").args(&[&command, &command]).start();
        wait_until(|| running.file_length("log") > runs_before_hanging);
        running.signal("TERM");
        let output = running.finish();
        assert_eq!(output.status, 143, "{output}");
        output
    };
    stopped(5).says("Stopped after 2 of 10 runs").says("(2 runs)");
    stopped(1).says("stopped before both").never_says("wall-time");
}

#[test]
fn a_command_stays_text_in_every_format() {
    let command = format!("true '<b>\x1b[2J\u{202e}' {}", "x".repeat(300));
    let shown = |format: &str| {
        Machine::zen().percache(&format!("compare -r 2 -e cycles --format {format} true")).args(&[&command]).ok()
    };
    assert_eq!(shown("json").json()["after"]["name"], command);
    let (text, page) = (shown("text"), shown("html"));
    text.fits_the_screen();
    page.says("&lt;b&gt;\\u{1b}[2J").says("class=\"interval\"").never_says("'<b>");
    assert!(!(text.stdout + &page.stdout).contains(['\x1b', '\u{202e}']));
}
