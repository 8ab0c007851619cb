//! Completions and man pages.

use crate::support::*;

/// As the scripts ask: the last word of `line` is being typed.
fn candidates(line: &str) -> Vec<String> {
    let words: Vec<&str> = line.split(' ').collect();
    let zen = Machine::zen4();
    let output = zen.percache("-- percache").args(&words).env("PERCACHE_COMPLETE", "fish").ok();
    output.stdout.lines().map(|line| line.split('\t').next().unwrap().to_owned()).collect()
}

#[test]
fn commands_flags_and_their_values_are_completed() {
    assert_eq!(candidates("to"), ["top", "topology"]);
    assert_eq!(candidates("c2c report --fail"), ["--fail-on"]);
    assert_eq!(candidates("stat record --per-ca"), ["--per-cache"]);
    assert_eq!(candidates("c2c --sampler t"), ["timer"]);
}

#[test]
fn the_machines_events_and_metrics_are_completed_inside_a_list() {
    assert_eq!(candidates("stat -e cycles,L3_lookup_state.l3_m"), ["cycles,l3_lookup_state.l3_miss"]);
    assert_eq!(candidates("compare -e {task-c"), ["{task-clock"]);
    assert_eq!(candidates("serve -M l2_mp"), ["l2_mpki"]);
}

#[test]
fn bash_completes_through_the_script() {
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_percache")).parent().unwrap();
    let script = r#"PATH=$0:$PATH; source <(percache completions bash); COMP_WORDS=(percache stat -e task-c) COMP_CWORD=3
        $(complete -p percache | grep -o '_[a-z_]*percache') percache task-c; echo "${COMPREPLY[*]}""#;
    let Ok(output) = std::process::Command::new("bash").args(["-c", script]).arg(folder).output() else {
        return skip("bash is not installed");
    };
    assert_eq!(String::from_utf8_lossy(&output.stdout), "task-clock\n", "{output:?}");
}

#[test]
fn each_command_has_a_man_page_with_its_flags() {
    let output = percache("man pages/man1").ok();
    for (page, text) in
        [("percache", "topology"), ("percache-stat-report", "metric\\-only"), ("percache-c2c", "fail\\-on")]
    {
        assert!(output.file(&format!("pages/man1/{page}.1")).unwrap().contains(text), "{page}");
    }
    percache("man file/pages").after_shell(": >file").exits(1).says("cannot write to file/pages");
}

#[test]
fn the_help_of_every_command_fits_the_screen() {
    let with_actions =
        ["stat", "mem", "c2c"].map(|tool| [tool.to_owned(), format!("{tool} record"), format!("{tool} report")]);
    let others =
        ["summary", "compare", "place", "top", "serve", "export", "list", "topology", "doctor", "tables import"];
    for command in with_actions.iter().flatten().map(String::as_str).chain(others) {
        percache(&format!("{command} --help")).ok().says("Usage:").fits_the_screen();
        percache(&format!("help {command}")).ok().says(&format!("percache {command}"));
    }
}
