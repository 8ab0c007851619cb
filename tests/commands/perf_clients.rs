//! Linked as `perf`: the rows, listings and statuses that programs written for perf rely on.
//!
//! Each test names the program whose needs it states. The expected shapes are those of perf 7.3.

use std::collections::BTreeSet;

use regex_lite::Regex;

use crate::support::{AMD_DF, IMC, Machine, Output, RAW, Run, has_cgroups, percache, rate};

/// The rows of `-x` with this separator. Every line must be one, since a client knows nothing else.
#[track_caller]
fn fields<'a>(text: &'a str, separator: &str, count: usize) -> Vec<Vec<&'a str>> {
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split(separator).collect()).collect();
    assert!(!rows.is_empty() && rows.iter().all(|row| row.len() == count), "expected {count} fields in:\n{text}");
    rows
}

fn perf(machine: &Machine, line: &str) -> Run {
    machine.percache(line).under_the_name_perf()
}

/// Two sockets, each with two memory controllers that its first CPU reads.
fn server() -> Machine {
    let (formats, files) = ("event=config:0-7 umask=config:8-15", [("cpumask", "0,8")]);
    Machine::zen().with_pmu("uncore_imc_0", IMC[0], formats, &files).with_pmu("uncore_imc_1", IMC[1], formats, &files)
}

/// Runs the kind of command line that `toplev -l1 -m` builds, and gives the CPU, count and event of each row.
fn toplev_rows(cpus: &str) -> Vec<(u32, f64, String)> {
    let events = "{cpu/event=0x3c,umask=0x0/,cpu/event=0xc0,umask=0x0/},duration_time,uncore_imc/event=0x4,umask=0x3/";
    let line = format!("stat -x; --log-fd 3 -e {events} -A {cpus} true");
    let output = perf(&server(), &line).after_shell("exec 3>rows").ok();
    assert_eq!(output.stderr, "");
    let parse = |row: &Vec<&str>| {
        let cpu = row[0].strip_prefix("CPU").and_then(|number| number.parse().ok());
        assert!(row[4].parse::<u64>().is_ok() && row[5] == "100.00", "{row:?}");
        (cpu.unwrap_or_else(|| panic!("{row:?} names no CPU")), row[1].parse().unwrap(), row[3].to_owned())
    };
    fields(&output.file("rows").unwrap(), ";", 8).iter().map(parse).collect()
}

/// toplev files each row under its CPU, and checks that each CPU's events come in the order of `-e`. It spreads the
/// time over all CPUs, and an uncore row over the socket of the CPU in its label.
#[test]
fn toplev_finds_a_cpu_on_every_row_and_the_events_in_order() {
    let rows = toplev_rows("-a");
    let mut expected = Vec::new();
    for event in ["cpu/event=0x3c,umask=0x0/", "cpu/event=0xc0,umask=0x0/"] {
        expected.extend((0..32).map(|cpu| (cpu, event)));
    }
    expected.push((0, "tool/duration_time/"));
    for event in ["uncore_imc_0/event=0x4,umask=0x3/", "uncore_imc_1/event=0x4,umask=0x3/"] {
        expected.extend([(0, event), (8, event)]);
    }
    assert_eq!(rows.iter().map(|(cpu, _, event)| (*cpu, event.as_str())).collect::<Vec<_>>(), expected);
    assert_eq!(rows.last().unwrap().1, rate((IMC[1], 0x304), [8]));
}

/// With `--core`, toplev spreads nothing, so each listed CPU needs the uncore rows itself.
#[test]
fn toplev_finds_the_uncore_rows_under_each_cpu_that_it_listed() {
    let mut rows = toplev_rows("-C 1,9,17");
    rows.retain(|(.., event)| event.starts_with("uncore_imc_0"));
    let of_socket = |first_cpu| rate((IMC[0], 0x304), [first_cpu]);
    let counts: Vec<_> = rows.iter().map(|(cpu, count, _)| (*cpu, *count)).collect();
    assert_eq!(counts, [(1, of_socket(0)), (9, of_socket(8)), (17, of_socket(0))]);
}

#[test]
fn no_row_counts_an_uncore_box_twice() {
    let zen = Machine::zen();
    let total = rate((AMD_DF, 7), [0]).to_string();
    assert_eq!(perf(&zen, "stat -x, -C 1,17 -e amd_df/event=7/ true").ok().column(0), [&total]);
    assert_eq!(perf(&zen, "stat -x, -C 1,17 --per-core -e amd_df/event=7/ true").ok().column(2), [&total]);
    // Clients add up the rows of an event that is marked as counted once in each package.
    zen.write("bus/event_source/devices/amd_df/events/reads", "event=7");
    zen.write("bus/event_source/devices/amd_df/events/reads.per-pkg", "1");
    assert_eq!(perf(&zen, "stat -x, -C 1,2,17 -A -e amd_df/reads/ true").ok().column(0), ["CPU1"]);
}

/// PerfSpect parses every line as JSON, and finds the socket from the number in `cpu`.
#[test]
fn perfspect_finds_a_cpu_key_on_every_line() {
    let line = "stat -I 5000 -j -a -A -e {amd_l3/event=1,name='L3.0'/},{amd_df/event=7,name='DF.0'/} -d true";
    let output = perf(&Machine::zen(), line).ok();
    let rows: Vec<serde_json::Value> = output.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let cpus: Vec<&str> = rows.iter().map(|row| row["cpu"].as_str().unwrap_or_else(|| panic!("{row}"))).collect();
    assert_eq!(cpus, ["0", "2", "4", "6", "8", "10", "12", "14", "0", "8"]);
}

#[test]
fn an_event_that_is_opened_nowhere_still_has_a_cpu() {
    if has_cgroups() {
        let zen = Machine::zen().with_cgroups(&[("web", "1:1000")]);
        let output = perf(&zen, "stat -x, -C 1 -A -e cycles,amd_df/event=7/ -G web true").ok();
        assert_eq!((output.column(0), output.column(1)[1]), (vec!["CPU1"; 2], "<not supported>"));
    }
}

#[test]
fn a_metric_of_a_wide_pmu_stands_beside_its_row() {
    let output = perf(&Machine::zen(), "stat -x, -a --per-core -M l3_read_miss_latency true").ok();
    let rows = fields(&output.stderr, ",", 9);
    assert!(rows.iter().all(|row| row[0].contains("-C")), "{output}");
    let with_metric = rows.iter().filter(|row| row[8].ends_with("l3_read_miss_latency") && !row[2].is_empty());
    assert_eq!(with_metric.count(), 8, "{output}");
}

#[test]
fn a_report_labels_its_rows_as_a_run_does() {
    let recording = Machine::zen().record("-a -A -e amd_df/event=7/ true").recording();
    let output = recording.percache("stat report -x,").under_the_name_perf().ok();
    assert_eq!(fields(&output.stderr, ",", 8).iter().map(|row| row[0]).collect::<Vec<_>>(), ["CPU0", "CPU8"]);
}

/// AWS's Graviton scripts read both streams as one table, whose first column is a time.
#[test]
fn the_graviton_scripts_get_rows_and_nothing_else() {
    let line = "stat -C0,1,99 -I5000 -x| -a -e cpu/event=0xc0,umask=0x0/ -e amd_l3/event=1/u -- true";
    let zen = Machine::zen();
    zen.percache(line).ok().says("# CPU 99 is offline");
    let output = perf(&zen, line).ok();
    let rows = fields(&output.stderr, "|", 8);
    assert!(output.stdout.is_empty() && rows.iter().all(|row| row[0].parse::<f64>().is_ok()), "{output}");
    assert_eq!(rows[0][1..4], [&rate((RAW, 0xc0), [0, 1]).to_string(), "", "cpu/event=0xc0,umask=0x0/"]);
    perf(&zen, &line.replace("stat", "stat -v")).ok().says("# CPU 99 is offline");
}

#[test]
fn an_events_name_comes_back_as_it_was_typed() {
    let output = perf(&Machine::zen(), "stat -x, -e cpu/event=1,umask=2/ true").ok();
    assert!(output.stderr.contains(",,cpu/event=1,umask=2/,"), "{output}");
}

/// Arm's topdown-tool tries groups of several sizes on one CPU, and looks for a row that was not counted all the time.
#[test]
fn topdown_tool_finds_the_number_of_counters() {
    let zen = Machine::zen();
    let probe = |size: usize| {
        let line = format!(r"stat -e {{{}}} -C 0 -x \t true", vec!["r8:u"; size].join(","));
        perf(&zen, &line).pmu("COUNTERS", 4).ok().stderr
    };
    assert!(fields(&probe(4), "\t", 7).iter().all(|row| row[0].parse::<u64>().is_ok() && row[4] == "100.00"));
    let row = |count: &str| format!("{count}\t\tr8:u\t0\t100.00\t\t\n");
    assert_eq!(probe(6), row("<not counted>").repeat(4) + &row("<not supported>").repeat(2));
}

#[test]
fn a_group_is_counted_whole_or_not_at_all_and_the_others_go_on() {
    let zen = Machine::zen();
    let counts = |flags: &str| perf(&zen, &format!("stat -x, {flags} true")).pmu("COUNTERS", 2).ok();
    let alone = rate((RAW, 4), [0]).to_string();
    for repeats in ["", "-r 2"] {
        let output = counts(&format!("{repeats} -e {{r1,r2,r3}},r4"));
        assert_eq!(output.column(0), ["<not counted>", "<not counted>", "<not supported>", &alone]);
    }
    assert!(counts("-e {r1,r2,r3}:W").column(0).iter().all(|count| count.parse::<u64>().is_ok()));
    counts("-v -e {r1,r2,r3}").says("too large");
    let recorded = perf(&zen, "stat record -e {r1,r2,r3},r4 true").pmu("COUNTERS", 2).ok().recording();
    let replayed = recorded.percache("stat report -x,").ok();
    assert_eq!(replayed.column(0), ["<not counted>", "<not counted>", "<not supported>", &alone]);
}

#[test]
fn a_run_whose_events_never_get_a_counter_has_its_rows() {
    let output = perf(&Machine::zen(), "stat -x, -e cycles true").pmu("VISITS", "0:1000:starved").ok();
    assert_eq!(output.stderr, "<not counted>,,cycles,0,0.00,,\n");
}

#[test]
fn a_cgroup_has_no_count_where_it_never_ran() {
    if has_cgroups() {
        let zen = Machine::zen().with_cgroups(&[("web", "1:1000")]);
        let output = perf(&zen, "stat -x, -C 0,1 -A -e cycles -G web true").ok();
        assert!(output.column(1)[0] == "<not counted>" && output.column(1)[1].parse::<u64>().is_ok(), "{output}");
    }
}

/// JMH finds out whether perf has `--delay` from the status of a short run. Its older versions pass `-D 1` as one word.
#[test]
fn jmh_finds_that_a_delay_is_supported() {
    let zen = Machine::zen();
    perf(&zen, "stat --log-fd 2 --delay 20000 true").ok();
    perf(&zen, "stat").args(&["-D 20000", "-r 1", "echo", "1"]).ok();
    let output = perf(&zen, "stat -x, --delay 20000 -e cycles").script("exit 3").exits(3);
    assert_eq!(output.stderr, "Events disabled\n<not counted>,,cycles,0,100.00,,\n");
}

#[test]
fn a_commands_status_is_passed_on_when_perf_passes_it_on() {
    let zen = Machine::zen();
    let run = |flags: &str, script: &str| perf(&zen, &format!("stat -e cycles {flags}")).script(script);
    run("", "exit 3").exits(3);
    run("-I 5000", "exit 3").ok();
    run("-r 2", "[ -e ran ] || { touch ran; exit 3; }").ok();
    run("--post false", "true").ok();
    run("-I 10 --interval-count 1 -o rows --append", "until [ -s rows ]; do sleep 0.01; done; exit 3").exits(3);
}

/// toplev takes status 2 to mean that no perf is installed.
#[test]
fn failures_have_perfs_statuses() {
    let zen = Machine::zen();
    let cases: [(i32, &[&str]); 6] = [
        (
            129,
            &["stat --absent", "stat -e absent true", "--no-pager stat -e x/y/ true", "list --absent", "c2c report -Q"],
        ),
        (22, &["stat -x, -j true", "stat --table true", "stat --timeout 5 true", "stat -p 2147483647"]),
        (255, &["stat report -i absent", "mem report -i absent", "c2c report -i absent"]),
        (2, &["stat -M absent true", "topology --absent"]),
        (1, &["stat ./absent"]),
        (0, &["stat --help"]),
    ];
    for (status, lines) in cases {
        for line in lines {
            perf(&zen, line).exits(status);
        }
    }
}

#[test]
fn it_ends_by_the_signal_that_stopped_it() {
    let zen = Machine::zen();
    for (name, number) in [("INT", 2), ("TERM", 15)] {
        let mut running = perf(&zen, "stat -x, -a -D 1 -e cycles").start();
        running.wait_for("Events enabled");
        running.signal(name);
        running.dies_of(number).says(",,cycles,");
    }
}

#[test]
fn a_closed_pipe_gives_perfs_status() {
    perf(&Machine::zen(), "stat -x, -a -I 10 -e cycles")
        .after_shell(r#"{ "$@" 2>&1 || echo $? >status; } | true; exit $(cat status)"#)
        .exits(141);
}

/// The names in `list --no-desc`, whose every line must have one of the shapes that benchkit can parse: blank, a
/// heading that ends in a colon, or an indented name with perhaps an alias and a kind in brackets.
#[track_caller]
fn benchkit_names(output: &Output) -> BTreeSet<&str> {
    let heading = Regex::new(r"^([\w /:-]+:)?$").unwrap();
    let entry = Regex::new(r"^  ([\w/:.-]+)(?: OR ([\w/:.-]+))?(?: +\[(?:Kernel PMU|Tracepoint) event\])?$").unwrap();
    let mut names = BTreeSet::new();
    for line in output.stdout.lines().filter(|line| !heading.is_match(line)) {
        let found = entry.captures(line).unwrap_or_else(|| panic!("cannot parse {line:?}"));
        names.extend(found.iter().skip(1).flatten().map(|name| name.as_str()));
    }
    assert_eq!(output.stderr, "");
    names
}

#[test]
fn benchkit_parses_the_list_and_finds_only_usable_events() {
    let zen = Machine::zen().without_pmus("amd_l3");
    zen.write("bus/event_source/devices/cpu/events/mem-loads", "event=0xcd");
    let output = perf(&zen, "list --no-desc").ok();
    let names = benchkit_names(&output);
    for name in ["cycles", "instructions", "task-clock", "ex_ret_instr", "mem-loads", "cpu/mem-loads/"] {
        assert!(names.contains(name), "{name} is missing");
    }
    assert!(!names.contains("l3_request_g1.caching_l3_cache_accesses"));

    let without_counters = Machine::zen().without_pmus("cpu");
    let output = perf(&without_counters, "list --no-desc").ok();
    let names = benchkit_names(&output);
    assert!(names.contains("task-clock") && !names.contains("cycles") && !names.contains("ex_ret_instr"));
    assert_eq!(perf(&without_counters, "list --raw-dump hw cache").ok().stdout.trim(), "");
    assert_eq!(perf(&without_counters, "list -j hw").ok().json(), serde_json::json!([]));
}

/// benchkit lists as an ordinary user, and then counts under sudo.
#[test]
fn benchkit_finds_the_events_that_only_need_privilege() {
    let output = perf(&Machine::zen(), "list --no-desc").unprivileged().ok();
    assert!(benchkit_names(&output).contains("l3_request_g1.caching_l3_cache_accesses"));
}

#[test]
fn the_categories_of_list_are_perfs() {
    let zen = Machine::zen();
    let (cache, pmu) = (perf(&zen, "list --no-desc cache").ok(), perf(&zen, "list --no-desc pmu").ok());
    let (cache, pmu) = (benchkit_names(&cache), benchkit_names(&pmu));
    assert!(cache.contains("l1-dcache-loads") && !cache.contains("ic_fw32"));
    assert!(pmu.is_superset(&["cycles", "duration_time", "ic_fw32"].into()) && !pmu.contains("task-clock"));
}

#[test]
fn a_search_of_the_list_finds_no_suggestion() {
    percache("list task-clocks").ok().says("task-clock");
    percache("list task-clocks").under_the_name_perf().ok().never_says("task-clock");
}
