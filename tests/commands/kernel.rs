//! The real kernel, with software events. Each test says so if it has to be skipped.

use std::process::Command;

use crate::support::*;

#[test]
fn a_pinned_command_counts_on_its_cpu_alone() {
    if !kernel_allows("count-user") {
        return;
    } else if Command::new("taskset").arg("--version").output().is_err() {
        return skip("taskset is not installed");
    }
    let allowed = own_status("Cpus_allowed_list").unwrap();
    let cpu = allowed.rsplit([',', '-']).next().unwrap();
    let run = percache("stat --format json -A -e page-faults:u").args(&[threads_program(), "worker=300"]);
    let rows = run.after_shell(&format!("taskset -pc {cpu} $$ > /dev/null")).ok().rows();
    let (own, others): (Vec<Row>, _) = rows.into_iter().partition(|row| row.scope == format!("CPU{cpu}"));
    assert!(own[0].value.unwrap() >= 300.0 && own[0].coverage == Some(1.0), "{own:?}");
    assert!(others.iter().all(|row| row.value == Some(0.0)), "{others:?}");
}

#[test]
fn each_thread_of_a_command_has_its_own_count() {
    if !kernel_allows("count-user") {
        return;
    }
    let run = percache("stat --format json --per-thread -e page-faults:u");
    let output = run.args(&[threads_program(), "few=100", "many=1000"]).ok();
    let rows = output.rows();
    assert_eq!(rows.len(), 3, "{output}");
    for (name, faults) in [("few-", 100.0), ("many-", 1000.0)] {
        let row = rows.iter().find(|row| row.scope.starts_with(name)).unwrap_or_else(|| panic!("{output}"));
        assert!((faults..2.0 * faults + 100.0).contains(&row.value.unwrap()), "{output}");
    }
}

#[test]
fn no_inherit_leaves_out_the_commands_threads() {
    if !kernel_allows("count-user") {
        return;
    }
    let faults = |flag| {
        let run = percache(&format!("stat --format json {flag} -e page-faults:u"));
        run.args(&[threads_program(), "worker=2000"]).ok().values()[0]
    };
    assert!(faults("") >= 2000.0 && faults("-i") < 1000.0);
}

#[test]
fn a_tracepoint_counts_exactly_and_takes_a_filter() {
    const WRITES: &str = "syscalls:sys_enter_write";
    if !kernel_allows("tracepoints") {
        return;
    } else if !percache(&format!("list --raw-dump {WRITES}")).ok().stdout.contains(WRITES) {
        return skip("this kernel has no tracepoints for system calls");
    }
    let script = "exec > /dev/null; echo a; echo b; echo three";
    for grouping in ["", "-A"] {
        let run = percache(&format!("stat --format json {grouping} -e {WRITES} -e {WRITES} --filter count==2"));
        let values = run.script(script).ok().values();
        let (all, short) = values.split_at(values.len() / 2);
        assert_eq!([all, short].map(|values| values.iter().sum::<f64>()), [3.0, 2.0]);
    }
}

#[test]
fn a_group_can_be_read_while_its_processes_come_and_go() {
    if kernel_allows("count-user") {
        let run = percache("stat -I 1 -o out -e {task-clock:u,cs:u,faults:u}");
        run.script("for _ in $(seq 500); do env true & env true; wait; done").ok();
    }
}
