//! Exit statuses, signals, and what the command inherits.

use crate::support::*;

#[test]
fn the_status_is_the_commands() {
    let zen = Machine::zen();
    for flags in ["", "-a", "-I 10", "-r 2", "--per-cache"] {
        zen.percache(&format!("stat {flags} -e cycles")).script("exit 3").exits(3).says("cycles");
    }
    zen.percache("stat -e cycles").script("kill -KILL $$").exits(128 + 9).says("12,000 cycles");
}

#[test]
fn a_command_that_cannot_start_is_a_failure_without_counts() {
    let zen = Machine::zen();
    zen.percache("stat -e cycles ./absent").exits(1).says("cannot run './absent'").never_says("cycles");
    zen.percache("stat -e cycles ./text").after_shell(": > text").exits(1).says("cannot run './text'");
}

#[test]
fn flags_after_the_command_are_its_own() {
    assert_eq!(Machine::zen().percache("stat -e cycles echo a -x --help").ok().stdout, "a -x --help\n");
}

#[test]
fn signals_are_passed_on_and_the_counts_printed() {
    let zen = Machine::zen();
    let ignored = own_status("SigIgn").map_or(0, |mask| u64::from_str_radix(&mask, 16).unwrap());
    for signal in ["INT", "TERM", "HUP"] {
        if signal == "HUP" && ignored & 1 == 1 {
            return skip("SIGHUP is ignored here, as under nohup");
        }
        let script = format!("trap 'exit 42' {signal}; kill -{signal} $PPID; for _ in $(seq 999); do sleep 0.02; done");
        assert_eq!(zen.percache("stat -x, -e cycles").script(&script).exits(42).column(0), ["12000"]);
    }
}

#[test]
fn an_interrupt_ends_a_run_without_a_command() {
    let zen = Machine::zen();
    let mut running = zen.percache("stat -x, -C 0 -D 1 -e cycles").start();
    running.wait_for("Events enabled");
    running.signal("INT");
    let output = running.finish();
    assert_eq!((output.status, output.column(0)), (0, vec!["12000"]));
}

#[test]
fn an_attached_run_ends_with_its_target() {
    let zen = Machine::zen();
    for flag in ["-p", "-t"] {
        let (output, target) = attach_until_exit(&zen, "stat", flag);
        assert_eq!((output.status, output.column(0)), (0, vec!["12000"]));
        assert_eq!(output.opens()[0].pid, target as i32);
    }
}

/// Runs a command by itself and then under percache, and requires the same output of both.
fn assert_unchanged(prelude: &str, flags: &str, command: &str) {
    let zen = Machine::zen();
    let run = zen.percache(&format!("stat {flags} -- {command}"));
    let output = run.after_shell(&format!("{prelude}\n{command} > alone")).ok();
    assert!(!output.stdout.is_empty());
    assert_eq!(output.stdout, output.file("alone").unwrap());
}

#[test]
fn the_command_inherits_no_descriptor() {
    assert_unchanged("mkfifo ctl", "--per-cache -o out --control fifo:ctl -e cycles", "ls /proc/self/fd");
}

#[test]
fn the_command_inherits_no_signal_mask() {
    assert_unchanged("", "-e cycles", "grep SigBlk /proc/self/status");
}

#[test]
fn the_command_does_not_inherit_an_ignored_sigpipe() {
    Machine::zen().percache("stat -e cycles").script("kill -PIPE $$").exits(128 + 13);
}

#[test]
fn the_soft_limit_on_descriptors_is_raised_for_percache_alone() {
    let zen = Machine::zen();
    let run = zen.percache("stat --format json -o out -a -r 2 -e r1,r2,r3").after_shell("ulimit -Sn 40");
    let output = run.script("ulimit -Sn").ok();
    assert_eq!(output.stdout, "40\n40\n");
    let json: serde_json::Value = serde_json::from_str(&output.file("out").unwrap()).unwrap();
    assert_eq!(json["rows"][2]["value"].as_f64(), Some(rate((RAW, 3), 0..32)));
}

#[test]
fn a_signal_during_the_pre_hook_keeps_the_command_from_starting() {
    let zen = Machine::zen();
    let run = zen.percache("stat -e cycles --pre").args(&["trap '' TERM; kill -TERM $PPID; sleep 0.1"]);
    let output = run.script("echo started").run();
    assert!(output.stdout.is_empty() && output.status != 0, "{output}");
}
