//! The layouts of `stat`, and where they go.

use crate::support::*;

/// Gives a note as well as a row.
const NOTED: &str = "-e amd_df/event=7/ true";

fn cycles_row() -> String {
    format!("{},,cycles,{SECOND},100.00,,\n", rate(CYCLES, [0]))
}

#[test]
fn separated_rows_have_perfs_fields() {
    let zen = Machine::zen();
    let (count, time) = (rate(CYCLES, [0, 1]), 2 * SECOND);
    let cases = [
        ("-e cycles", cycles_row()),
        ("-e task-clock", format!("1000.00,msec,task-clock,{SECOND},100.00,,\n")),
        ("-C 0 -A -e cycles", format!("CPU0,{}", cycles_row())),
        ("-C 0,1 --per-cache -e cycles", format!("S0-D0-L3-ID0,2,{count},,cycles,{time},100.00,,\n")),
    ];
    for (flags, row) in cases {
        let output = zen.percache(&format!("stat -x, {flags} true")).env("LC_ALL", "de_DE.UTF-8").ok();
        assert_eq!((output.stdout.as_str(), output.stderr), ("", row));
    }
}

#[test]
fn text_separates_thousands_unless_told_not_to() {
    let zen = Machine::zen();
    zen.percache("stat -e instructions true").ok().says("stats for 'true':").says("12,012,000 instructions");
    zen.percache("stat --no-big-num -e instructions true").ok().says("12012000 instructions");
    assert_eq!(zen.percache("stat --quiet -e instructions true").ok().stderr, "");
    assert_eq!(zen.percache("stat --quiet --format json -e instructions true").ok().stderr, "");
}

#[test]
fn text_fits_100_columns() {
    let line =
        "stat -a --per-cache -e cache-misses,LLC-loads,l3_request_g1.caching_l3_cache_accesses,amd_df/event=7/ true";
    let output = Machine::zen().percache(line).pmu("COUNTERS", 1).ok();
    assert!(output.says("S1-D3-L3-ID14").stderr.lines().all(|line| line.chars().count() <= 100), "{output}");
}

#[test]
fn a_name_that_holds_the_separator_is_quoted() {
    let zen = Machine::zen();
    zen.percache("stat -x, -e cpu/event=1,umask=2/ true").ok().says(r#",,"cpu/event=1,umask=2/","#);
    zen.percache("stat -x; -e cpu/event=1,umask=2/ true").ok().says(";;cpu/event=1,umask=2/;");
}

#[test]
fn odd_thread_names_are_quoted_and_escaped() {
    let zen = Machine::zen();
    // The shell renames itself, and has percache attach to it.
    let script = r#"printf 'a,"b\\\tc' > /proc/$$/comm; "$@" -t $$ true; exit"#;
    let run = |flag| zen.percache(&format!("stat {flag} --per-thread -e cycles")).after_shell(script).ok();
    assert!(run("-j").json_lines()[0]["thread"].as_str().unwrap().starts_with("a,\"b\\\tc-"));
    let output = run("-x,");
    assert!(
        output.stderr.starts_with(r#""a,""b\"#) && output.stderr.ends_with(&format!("\",{}", cycles_row())),
        "{output}"
    );
}

#[test]
fn perf_json_has_perfs_keys() {
    let lines = Machine::zen().percache("stat -j -C 0 --per-cache -e cycles true").ok().json_lines();
    let expected = serde_json::json!({
        "cache": "S0-D0-L3-ID0", "counters": 1, "counter-value": "12000.000000", "unit": "", "event": "cycles",
        "event-runtime": SECOND, "pcnt-running": 100.0,
    });
    assert_eq!(lines, [expected]);
}

#[test]
fn notes_among_rows_for_programs_are_comments() {
    let zen = Machine::zen();
    for flag in ["-x,", "-j"] {
        let output = zen.percache(&format!("stat {flag} {NOTED}")).ok();
        assert_eq!(output.says("# Counting system-wide").lines().len(), 1, "{output}");
    }
}

#[test]
fn notes_stay_out_of_the_output_file() {
    let zen = Machine::zen();
    for flag in ["", "-x,", "-j"] {
        let output = zen.percache(&format!("stat -o out {flag} {NOTED}")).ok();
        let file = output.says("Counting system-wide").never_says("amd_df/event=7/").file("out").unwrap();
        assert!(file.contains("amd_df/event=7/") && !file.contains("Counting"), "{file}");
    }
}

#[test]
fn a_file_is_replaced_unless_appended_to() {
    let zen = Machine::zen();
    for (flag, start) in [("", "# started on"), ("--append", "old\n# started on")] {
        let output = zen.percache(&format!("stat -x, -o out {flag} -e cycles true")).after_shell("echo old > out").ok();
        let file = output.file("out").unwrap();
        assert!(file.starts_with(start) && file.ends_with(&cycles_row()), "{file}");
    }
}

#[test]
fn log_fd_writes_to_an_open_descriptor() {
    let zen = Machine::zen();
    let output = zen.percache("stat -x, --log-fd 7 -e cycles true").after_shell("exec 7> out").ok();
    assert_eq!((output.file("out"), output.stderr.as_str()), (Some(cycles_row()), ""));
    zen.percache("stat --log-fd 7 -e cycles true").after_shell("exec 7>&-").exits(1).says("descriptor 7 is not open");
}

#[test]
fn output_that_cannot_be_written_fails() {
    let zen = Machine::zen();
    assert_eq!(zen.percache("stat -o no/such -e cycles echo started").exits(1).says("no/such").stdout, "");
    let output = zen.percache("stat -o /dev/full -e cycles true").exits(1);
    assert_eq!(output.stderr.matches("cannot write").count(), 1, "{output}");
}

#[test]
fn long_flags_may_be_cut_and_the_last_value_wins() {
    let output = Machine::zen().percache("stat -x; --field-sep , -C 5 -C 0 --ev cycles true").ok();
    assert_eq!(output.stderr, cycles_row());
}

#[test]
fn a_redirected_stream_of_json_rows_holds_nothing_else() {
    let machine = Machine::hybrid();
    let rows = machine.percache("stat -j -a -e cycles,uncore_imc/event=1/u true").ok();
    assert!(rows.stderr.lines().all(|line| line.starts_with('{')), "{}", rows.stderr);
    machine.percache("stat -j -v -a -e cycles,uncore_imc/event=1/u true").ok().says("Cannot count");
}

#[test]
fn metric_only_without_metrics_runs_and_says_so() {
    Machine::zen().percache("stat --metric-only -e cycles true").ok().says("no metrics to show");
}
