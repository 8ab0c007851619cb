//! The names in the rows of `-x` stay text when the rows are opened in a spreadsheet.

use crate::support::samples::{PID, Samples, load};
use crate::support::{Machine, Run, has_cgroups};

/// Counts a shell that has given itself this name.
fn of_thread(machine: &Machine, name: &str, flags: &str) -> Run {
    let script = r#"printf %s "$NAME" > /proc/$$/comm; "$@" -t $$ true; exit"#;
    machine.percache(&format!("stat --per-thread -e cycles {flags}")).env("NAME", name).after_shell(script)
}

#[test]
fn a_threads_name_is_no_formula() {
    let zen = Machine::zen();
    let cases = [
        ("=1+1", "'=1+1-"),
        ("+1", "'+1-"),
        ("-1", "'-1-"),
        ("@SUM(1)", "'@SUM(1)-"),
        ("＝1", "'＝1-"),
        ("a\t=1", r"a\t=1-"),
        ("a\r=1", r"a\r=1-"),
        ("=f(1,2)", "\"'=f(1,2)-"),
        ("\"=1", "\"'\"\"=1-"),
        ("a,=1", "\"a,=1-"),
        ("a;=1", "a;'=1-"),
        ("a; =1", "a;' =1-"),
        ("# a", "\"# a-"),
        ("a=b-c", "a=b-c-"),
    ];
    for (name, start) in cases {
        let output = of_thread(&zen, name, "-x,").ok();
        assert!(output.stderr.starts_with(start), "{name:?}: {output}");
    }
    assert!(of_thread(&zen, "a,=1", "-x;").ok().stderr.starts_with("a,'=1-"));
    assert!(of_thread(&zen, "=1+1", "-j").ok().stderr.starts_with(r#"{"thread" : "=1+1-"#));
}

#[test]
fn the_names_of_cgroups_and_events_are_no_formulas() {
    let zen = Machine::zen().with_cgroups(&[("=1+1", "0:1000")]);
    assert_eq!(zen.percache("stat -x, -e cpu/event=1,name='@x'/ true").ok().column(2), ["'@x"]);
    if has_cgroups() {
        let line = "stat -x, -a -e cycles --for-each-cgroup =.* true";
        assert_eq!(zen.percache(line).ok().column(3), ["'=1+1"]);
        assert_eq!(zen.percache(line).under_the_name_perf().ok().column(3), ["=1+1"]);
        let table =
            zen.percache("stat -x, -a -M branch_misprediction_ratio --metric-only --for-each-cgroup =.* true").ok();
        assert_eq!(table.column(0), ["cgroup", "'=1+1"]);
    }
}

#[test]
fn the_names_in_mems_rows_are_no_formulas() {
    let cells = |name: &str, flags: &str, as_perf: bool| {
        let samples = Samples::intel().exec(PID, name).map(PID, 0x1000..0x2000, 0, "r-xp", &format!("/absent/{name}"));
        let run = samples.add(load(0x40)).round().file().percache(&format!("mem report -q -x, {flags}"));
        let stdout = if as_perf { run.under_the_name_perf() } else { run }.ok().stdout;
        stdout.lines().next().unwrap().split(',').map(|cell| cell.trim().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(cells("=1+1", "-s comm,dso", false)[2..], ["'=1+1", "'=1+1"]);
    assert_eq!(cells("\"a", "-s comm", false)[2..], ["'\"a"]);
    assert_eq!(cells("\t=1", "-s comm", false)[2..], [r"\t=1"]);
    assert_eq!(cells("\r=1", "-s comm", false)[2..], [r"\r=1"]);
    assert_eq!(cells("a,=1", "-D", false)[6..], ["/absent/a", "'=1:???"]);
    assert_eq!(cells("=1+1", "-s comm", true)[2..], ["=1+1"]);
}
