//! The cases in which perf loses counts or reports wrong ones, and percache must not.

use serde_json::json;

use crate::support::recording::{STAT, STAT_CONFIG, STAT_ROUND, VERSION, set_word, string, word, words};
use crate::support::*;

/// The report must have the rows that the run printed with `-x,`.
#[track_caller]
fn replayed(live: &Output) -> Output {
    let report = live.recording().report("-x,").ok();
    assert_eq!(report.lines(), live.lines());
    report
}

fn is_finished(recording: &Recording) -> bool {
    word(&recording.0, 6) > 0 && !recording.parts().features.is_empty()
}

#[test]
fn a_reader_needs_none_of_the_recorded_cpus() {
    let (zen, small) = (Machine::zen(), Machine::hybrid());
    for line in ["-e cycles true", "-C 20,31 -A -e cycles true", "-a --per-cache -e cycles true"] {
        let live = zen.record(line);
        assert_eq!(live.says("cycles").recording().report_on(&small, "").stderr, live.stderr);
        assert_eq!(live.recording().report("").ok().stderr, live.stderr);
    }
}

#[test]
fn a_pipe_carries_its_own_caches() {
    let recording = Machine::zen().record("-o - -a --per-cache -e cycles true").recording();
    let report = recording.piped_to(&Machine::power9(), "stat report --format json").ok();
    assert_eq!(report.values(), (0..8).map(|l3| rate(CYCLES, zen_l3_cpus(l3))).collect::<Vec<_>>());
}

#[test]
fn intervals_replay_as_differences_with_a_steady_cpu_count() {
    let live = Machine::zen().record("-x, -C 0,1 --per-cache -I 5 --interval-count 3 -e cycles");
    for report in [replayed(&live), live.recording().foreign().report("-x,").ok()] {
        assert_eq!(report.column(2), ["2"; 3]);
        assert_eq!(report.column(3), vec![rate(CYCLES, [0, 1]).to_string(); 3]);
    }
}

#[test]
fn a_cache_with_uncounted_cpus_keeps_its_row() {
    let live = Machine::zen().record("-x, -C 1,2,5 --per-cache -e cycles true");
    for report in [replayed(&live), live.recording().foreign().report("-x,").ok()] {
        assert_eq!(report.column(2), [1, 2, 5].map(|cpu| rate(CYCLES, [cpu]).to_string()));
    }
}

#[test]
fn tracepoints_clusters_and_the_command_are_kept() {
    let machine = Machine::hybrid().with_pmu("tracepoint", 2, "", &[]);
    machine.write("kernel/tracing/events/demo/tick/id", "7");
    machine.write("kernel/tracing/events/demo/tick/format", "name: tick\nID: 7");
    let report = replayed(&machine.record("-x, -a --per-cluster -e demo:tick true"));
    assert_eq!(report.column(0), ["S0-D0-CLS0", "S0-D0-CLS8", "S0-D0-CLS16"]);
    assert_eq!(report.column(4), ["demo:tick"; 3]);
    machine.record("-e demo:tick echo a b").recording().report("").ok().says("stats for 'echo a b':");
}

#[test]
fn a_cgroup_is_kept_and_summed_over_the_cpus_that_it_ran_on() {
    if !has_cgroups() {
        return;
    }
    let live = Machine::zen().record("-x, -C 0,1,8 --per-socket -e cycles -G / true");
    assert_eq!(replayed(&live).column(5), ["/", "/"]);
    // The kernel gives zeros for a CPU that the cgroup never came to.
    let skipping = live.recording().edited(|parts| parts.bodies(STAT).skip(1).for_each(|stat| stat[16..].fill(0)));
    assert_eq!(skipping.report("--format json").ok().values(), [rate(CYCLES, [0]), 0.0]);
}

#[test]
fn the_mode_is_decoded_by_the_version_of_perf() {
    let recording = Machine::zen().record("-C 9 -e cycles true").recording().foreign();
    let cases: [(&str, &[u64], &str); 6] = [
        ("6.1.187", &[1, 0, 4], "S1-D2-C1"),
        ("6.1.187", &[1, 0, 7], "N2"),
        ("6.8.12", &[2, 0, 4, 3, 2], "S1-D2-L2-ID9"),
        ("6.8.12", &[2, 0, 8, 3, 5], "N2"),
        ("7.3.8", &[2, 0, 5, 3, 5], "S1-D2-L3-ID8"),
        ("7.3.8", &[2, 0, 6, 3, 5], "S1-D2-C1"),
    ];
    for (version, config, label) in cases {
        let of_version = recording.edited(|parts| {
            *parts.first(STAT_CONFIG) = words(config);
            parts.features.insert(VERSION, string(version));
        });
        assert_eq!(of_version.report("-x,").ok().column(0), [label], "{version} {config:?}");
    }
}

#[test]
fn caches_need_only_a_level_and_a_cpu_list() {
    let files = ["size", "id", "coherency_line_size", "number_of_sets", "ways_of_associativity"];
    let bare = files.iter().fold(Machine::zen(), |machine, file| machine.without_cpu_files(&format!("cache/*/{file}")));
    let live = bare.record("-x, -C 0,2 --per-cache -e cycles true");
    for report in [replayed(&live), live.recording().foreign().report("-x,").ok()] {
        assert_eq!(report.column(0), ["S0-D0-L3-ID0", "S0-D0-L3-ID2"]);
    }
}

#[test]
fn a_cpu_that_goes_offline_is_named_in_the_report_too() {
    // Renamed into place, so that an interval never finds the list empty.
    let script = "cd \"$SYSFS_PATH/devices/system/cpu\"; echo 0-30 > new; mv new online";
    for flags in ["--per-cache", "-A", "--per-cache -I 5"] {
        let live = Machine::zen().percache(&format!("stat record -x, -C 30,31 {flags} -e cycles")).script(script).ok();
        replayed(&live).says("CPU 31 went offline").never_says("not counted");
        live.recording().report("-x, -A").ok().says(&format!("CPU31,{},", rate(CYCLES, [31])));
    }
}

#[test]
fn a_killed_recorder_leaves_every_round_that_it_printed() {
    let zen = Machine::zen();
    for to in ["perf.data", "- --log-fd 2"] {
        let mut running = zen.percache(&format!("stat record -x, -o {to} -C 0,1 --per-cache -I 5 -e cycles")).start();
        running.wait_for_lines(3);
        let live = running.kill();
        let report = live.recording().report("-x,").ok();
        assert!(report.says("cut short").lines().join("\n").starts_with(live.stderr.trim_end()), "{live}\n{report}");
        live.recording().percache("topology -i perf.data").ok().says("32 CPUs");
    }
}

#[test]
fn a_recorder_that_is_killed_before_its_first_round_is_called_that() {
    let zen = Machine::zen();
    let mut running = zen.percache("stat record -C 0 -D 1 -e cycles").start();
    running.wait_for("Events enabled");
    running.kill().recording().report("").exits(1).says("holds no counts").says("killed");
}

#[test]
fn a_signal_is_passed_on_and_the_recording_finished() {
    let zen = Machine::zen();
    let ignored = own_status("SigIgn").map_or(0, |mask| u64::from_str_radix(&mask, 16).unwrap());
    for signal in ["INT", "TERM", "HUP"] {
        if signal == "HUP" && ignored & 1 == 1 {
            return skip("SIGHUP is ignored here, as under nohup");
        }
        let script = format!("trap 'exit 42' {signal}; kill -{signal} $PPID; for _ in $(seq 999); do sleep 0.02; done");
        for flags in ["", "-I 5", "-r 3"] {
            let live = zen.percache(&format!("stat record -x, {flags} -e cycles")).script(&script).exits(42);
            assert_eq!(live.says("12000,,cycles").recording().report("-x,").ok().stderr, live.stderr);
            assert!(is_finished(&live.recording()));
        }
    }
}

#[test]
fn a_closed_output_pipe_still_finishes_the_recording() {
    let zen = Machine::zen();
    let run = zen.percache("stat record -x, -C 0 -I 5 -e cycles");
    let live = run.after_shell("mkfifo pipe; head -n 2 pipe & exec 2> pipe").ok();
    let report = live.recording().report("-x,").ok();
    assert!(is_finished(&live.recording()) && report.never_says("cut short").lines().len() > 2, "{report}");
    assert!(report.column(1).iter().all(|count| *count == "12000"), "{report}");
}

#[test]
fn a_recorder_stops_when_the_reader_of_its_pipe_leaves() {
    let zen = Machine::zen();
    let run = zen.percache("stat record -o - -C 0 -I 1 -e cycles");
    let live = run.after_shell("mkfifo pipe; dd bs=1 count=20000 if=pipe of=perf.data 2> /dev/null & exec > pipe").ok();
    assert_eq!(live.stderr, "");
    live.recording().report("-x,").ok().says("12000,,cycles").says("cut short");
}

#[test]
fn a_full_disk_is_one_error_and_the_rounds_before_it_are_readable() {
    let machine = Machine::hybrid();
    for flags in ["-I 1", "-I 1 -o -", "-r 100000"] {
        let command = if flags.starts_with("-r") { "true" } else { "" };
        let run = machine.percache(&format!("stat record --quiet -C 0-3 {flags} -e task-clock {command}"));
        // The fake PMU's own log must not meet the limit.
        let live = run.pmu("LOG", "/dev/null").after_shell("ulimit -f 16").exits(1);
        assert_eq!(live.says("cannot write the recording").stderr.matches("percache:").count(), 1, "{live}");
        let report = live.recording().report("-x,").ok();
        report.says("4000.00,msec,task-clock").says("# The recording").never_says("damaged");
    }
}

#[test]
fn a_disk_that_is_full_from_the_start_keeps_the_command_from_running() {
    let output = Machine::zen().percache("stat record -o /dev/full -e cycles echo started").exits(1);
    assert_eq!(output.says("/dev/full").says("space").stderr.matches("percache:").count(), 1, "{output}");
    assert_eq!(output.stdout, "");
}

#[test]
fn counts_that_cannot_be_printed_are_still_recorded() {
    let zen = Machine::zen();
    let live = zen.percache("stat record --log-fd 7 -e cycles true").after_shell("exec 7> /dev/full").exits(1);
    live.says("cannot write").recording().report("").ok().says("12,000 cycles").never_says("recording");
    live.recording().report("-o /dev/full").exits(1).says("cannot write");
}

#[test]
fn a_cut_recording_says_so_and_gives_its_whole_rounds() {
    let machine = Machine::hybrid();
    for to in ["perf.data", "-"] {
        let whole = machine.record(&format!("-o {to} -C 0,1 -A -I 5 --interval-count 4 -e task-clock")).recording();
        let rows = whole.report("-x,").ok();
        let end_of =
            |round: &mut Vec<u8>| whole.0.windows(round.len()).position(|at| at == round).unwrap() + round.len();
        let ends: Vec<usize> = whole.parts().bodies(STAT_ROUND).map(end_of).collect();
        let near_ends = ends.iter().flat_map(|&end| [end - 1, end, end + 4, end + 48]);
        let lengths = (1..whole.0.len()).step_by(whole.0.len() / 50).chain(near_ends).chain([8, 16, whole.0.len() - 1]);
        for length in lengths.filter(|&length| length < whole.0.len()) {
            let rounds = ends.iter().filter(|&&end| end <= length).count();
            let report = whole.cut(length).report("-x,").exits(if rounds == 0 { 1 } else { 0 });
            assert!(report.stderr.contains("cut short"), "{to} cut at {length}: {report}");
            assert!(rounds == 0 || report.lines() == rows.lines()[..2 * rounds], "{to} cut at {length}: {report}");
        }
    }
}

#[test]
fn a_pipe_that_is_cut_between_repeats_says_how_many_it_has() {
    let whole = Machine::zen().record("-o - -r 3 -e cycles true").recording();
    whole.report("").ok().says("(3 runs)").never_says("recording");
    let cut = whole.edited(|parts| parts.records.truncate(parts.records.len() - 2));
    cut.report("").ok().says("(2 runs)").says("2 of its 3 runs");
}

#[test]
fn counts_that_cannot_be_right_are_reported() {
    let recording = Machine::zen().record("-C 0,1 -I 5 --interval-count 2 -e cycles").recording();
    let cases = [
        (0, 99, "unknown counter id (99)"),
        (1, u64::MAX >> 1, "CPU or thread that was not counted"),
        (2, u64::MAX, "lower than in the reading before"),
        (4, SECOND + 1, "running time above their enabled time"),
    ];
    for (field, value, warning) in cases {
        let changed = recording.edited(|parts| set_word(parts.first(STAT), field, value));
        changed.report("").ok().says("damaged").says(warning);
        changed.foreign().report("").ok().says("damaged");
    }
}

#[test]
fn a_hard_limit_on_descriptors_is_named_and_nothing_is_recorded() {
    let events: Vec<String> = (1..=2000).map(|code| format!("r{code:x}")).collect();
    let zen = Machine::zen();
    let output =
        zen.percache(&format!("stat record -e {} true", events.join(","))).after_shell("ulimit -n 64").exits(1);
    assert_eq!(
        output.says("too few file descriptors").says("is 64").never_says("not supported").file("perf.data"),
        None
    );
}

#[test]
fn a_recording_ends_with_its_target() {
    let zen = Machine::zen();
    for flag in ["-p", "-t"] {
        let (live, _) = attach_until_exit(&zen, "stat record", flag);
        assert_eq!((live.status, replayed(&live).column(0)), (0, vec!["12000"]));
    }
}

#[test]
fn the_status_under_intervals_is_the_commands() {
    let live = Machine::zen().percache("stat record -x, -I 5 -e cycles").script("exit 3").exits(3);
    replayed(&live).says("12000,,cycles").never_says("recording");
}

#[test]
fn output_for_programs_ignores_the_locale() {
    let zen = Machine::zen();
    for (format, expected) in [("-x,", "1000.00,msec,task-clock,1000000000,100.00,"), ("-j", "100.00")] {
        let live = zen.percache(&format!("stat record {format} -e task-clock true")).env("LC_ALL", "de_DE.UTF-8").ok();
        let report = live.says(expected).recording().report(format).env("LC_ALL", "fr_FR.UTF-8").ok();
        assert_eq!(report.stderr, live.stderr);
    }
}

#[test]
fn odd_names_are_quoted_and_escaped_in_a_report() {
    let zen = Machine::zen();
    // The shell renames itself, and has percache attach to it.
    let script = r#"printf 'a,"b' > /proc/$$/comm; "$@" -t $$ true; exit"#;
    let live = zen.percache("stat record -x, --per-thread -e cpu/event=1,umask=2/").after_shell(script).ok();
    replayed(&live).says(r#""a,""b-"#).says(r#","cpu/event=1,umask=2/","#);
    // Only root could make a cgroup of this name.
    let in_cgroup = live.recording().with_json(|json| json["plan"]["events"][0]["cgroup"] = json!("c,\"d"));
    in_cgroup.report("-x,").ok().says(r#","c,""d","#);
    let row = &in_cgroup.report("-j").ok().json_lines()[0];
    assert_eq!((&row["event"], &row["cgroup"]), (&json!("cpu/event=1,umask=2/"), &json!("c,\"d")));
    assert!(row["thread"].as_str().unwrap().starts_with("a,\"b-"), "{row}");
}

#[test]
fn a_separator_is_honoured_on_either_side_of_the_subcommand() {
    let (zen, row) = (Machine::zen(), format!("12000,,cycles,{SECOND},100.00,,\n"));
    for (record, report) in [("stat record -x,", "stat report -x,"), ("stat -x, record", "stat -x, report")] {
        let live = zen.percache(&format!("{record} -e cycles true")).ok();
        assert_eq!([&live.stderr, &live.recording().percache(report).ok().stderr], [&row, &row]);
    }
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_command_runs() {
    if kernel_allows("count-user") {
        for flags in ["", "--per-thread"] {
            let line = format!("stat record {flags} -o /no/such/folder/data -e page-faults:u echo started");
            assert_eq!(percache(&line).exits(1).says("cannot write the recording").stdout, "");
        }
    }
}
