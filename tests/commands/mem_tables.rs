//! perf's views of `mem report`: its tables, and a row for each sample.

use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, other_operation, store};
use crate::support::{Recording, percache};

const HEAP: u64 = 0x7000_0000;

fn mixed() -> Samples {
    Samples::intel()
        .exec(PID, "server")
        .map(PID, 0x1000..0x2000, 0, "r-xp", "/absent/server")
        .anonymous(PID, HEAP..HEAP + 4096)
        .fork(PID, PID, 101)
        .comm(PID, 101, "worker")
        .repeat(2, load(HEAP).from(L2).weight(50))
        .add(load(HEAP + 8).ip(0x1010).from(L3 | HITM | LOCKED).weight(300).by(PID, 101).cpu(2).physical(0x5008))
        .add(store(HEAP).cpu(1))
        .round()
}

/// Those of all tables, with single spaces.
#[track_caller]
fn rows(recording: &Recording, flags: &str) -> Vec<String> {
    let stdout = recording.percache(&format!("mem report -q {flags}")).ok().stdout;
    let squeezed = stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    squeezed.filter(|line| !line.is_empty()).collect()
}

#[test]
fn a_table_has_perfs_layout() {
    let expected = [
        "#",
        "# Total Lost Samples: 0",
        "#",
        "# Samples: 3  of event 'cpu/mem-loads,ldlat=30/P'",
        "# Total weight : 400",
        "# Sort order   : local_weight,snoop,sym",
        "#",
        "# Overhead       Samples  Local Weight  Snoop         Symbol                ",
        "# ........  ............  ............  ............  ......................",
        "#",
        "    75.00%             1  300           HitM          [.] 0x0000000000000010",
        "    25.00%             2  50            N/A           [.] 0000000000000000",
        "\n\n",
    ];
    for recording in [mixed().file(), mixed().pipe()] {
        assert_eq!(recording.percache("mem report -t load -s local_weight,snoop,sym").ok().stdout, expected.join("\n"));
    }
}

#[test]
fn the_default_keys_are_perfs_and_each_event_has_a_table() {
    let found = rows(&mixed().file(), "--stdio");
    assert_eq!(
        found[0],
        "75.00% 1 300 L3 hit [.] 0x0000000000000010 server [.] 0x0000000070000008 anon HitM N/A Yes N/A 0 0"
    );
    assert!(found.len() == 3 && found[2].starts_with("100.00% 1 0 L1 hit"), "{found:?}");
}

#[test]
fn spe_has_one_table() {
    let samples = Samples::spe().add(load(HEAP).from(SPE_RAM).weight(30)).add(store(HEAP).weight(10));
    let output = samples.add(other_operation()).file().percache("mem report -s mem").ok();
    output.says("Samples: 2 of event 'memory'").says("75.00% 1 RAM hit 25.00% 1 N/A");
    assert_eq!(output.stdout.matches("# Samples:").count(), 1);
}

#[test]
fn fields_choose_columns_and_split_the_overhead() {
    let recording = mixed().file();
    assert_eq!(rows(&recording, "-t load -F sample,period,weight1"), ["3 400 133.3"]);
    assert_eq!(rows(&recording, "-t load -F overhead,comm"), ["75.00% worker", "25.00% server"]);
    recording.percache("mem report -t load -F cache").ok().says("--- Cache ---- # L2 L3").says("25.0% 75.0%");
    assert_eq!(rows(&recording, "-t store -s comm,cpu -x e"), ["100.00%e 1 es.rv.r e001"]);
    assert_eq!(rows(&recording, "-C 2 -s tid -p"), ["100.00% 1 101:worker [.] 0x0000000000005008"]);
}

#[test]
fn filters_apply_to_every_view() {
    let recording = mixed().file();
    let counts = [("-t load", 3), ("-t store", 1), ("-t load,store", 4), ("-C 1-2", 2), ("-U", 0), ("--tid 101", 1)];
    let more = [("--pid 7", 0), ("-c server", 3), ("-d server", 4), ("-S main", 0), ("--time 1.000008,", 2)];
    for (flags, count) in counts.into_iter().chain(more) {
        let in_tables = rows(&recording, &format!("-F sample -s cpu {flags}"))
            .iter()
            .map(|row| row[..1].parse::<usize>().unwrap())
            .sum();
        let overview = recording.percache(&format!("mem report --format json {flags}")).ok().json();
        let in_overview = overview["samples"].as_u64().unwrap() as usize;
        assert_eq!([rows(&recording, &format!("-D {flags}")).len(), in_tables, in_overview], [count; 3], "{flags}");
    }
    recording.percache("mem report --stdio -C 3").ok().says("No sample matches");
}

#[test]
fn overheads_are_of_all_samples_unless_relative() {
    let recording = mixed().file();
    assert_eq!(rows(&recording, "-s cpu --tid 101"), ["75.00% 1 002"]);
    assert_eq!(rows(&recording, "-s cpu --tid 101 --percentage relative"), ["100.00% 1 002"]);
    assert_eq!(rows(&recording, "-s cpu --percent-limit 30"), ["75.00% 1 002", "100.00% 1 001"]);
}

#[test]
fn private_copies_of_a_line_stay_apart_and_kernel_and_user_share_one() {
    let samples = Samples::intel().map(PID, 0x4000..0x5000, 0, "rw-p", "/absent/server").fork(PID, 200, 200);
    let samples = samples.add(load(0x4008)).add(load(0x4030).ip(0xffff_ffff_8100_0000)).add(load(0x4008).by(200, 200));
    let expected = ["66.67% 2 [.] 0x0000000000004000", "33.33% 1 [.] 0x0000000000004000"];
    assert_eq!(rows(&samples.file(), "-s dcacheline"), expected);
}

#[test]
fn a_row_that_mixes_levels_as_perfs_does_is_pointed_out() {
    let samples =
        Samples::intel().at(9000).add(load(HEAP).from(REMOTE_RAM)).at(5000).add(load(HEAP).from(REMOTE_CACHE));
    samples.file().percache("mem report -s mem").ok().says("2 Remote Any cache hit").says("some rows combine samples");
    mixed().file().percache("mem report -s mem").ok().never_says("rows combine samples");
}

#[test]
fn symbols_and_source_lines_are_keys() {
    let Some(program) = Program::compile("long totals[4];\nint main(void) { return 0; }", "-g") else { return };
    let sample = load(program.address("totals") + 16).ip(program.address("main"));
    let recording = Samples::intel().program(PID, &program).add(sample).add(load(HEAP)).file();
    assert_eq!(
        rows(&recording, "-U -F sym,srcline,dso,symbol_daddr"),
        ["[.] main program.c:2 program [.] totals+0x10"]
    );
    assert!(rows(&recording, "-D -S main")[0].ends_with("/program:main"));
}

#[test]
fn many_rows_are_all_counted_and_ordered() {
    let addresses = (0..30_000).map(|number| HEAP + number * 7919 % 10_000 * 8);
    let recording = addresses.fold(Samples::intel(), |samples, address| samples.add(load(address))).file();
    let expected: Vec<String> = (0..10_000).map(|word| format!("3 [.] {:#018x}", HEAP + word * 8)).collect();
    assert_eq!(rows(&recording, "-F sample,symbol_daddr"), expected);
}

#[test]
fn the_dump_is_in_order_of_time_and_its_first_row_is_like_the_rest() {
    let output = mixed().at(1000).add(store(0x40).physical(0x80)).file().percache("mem report -D -p -x,").ok();
    let lines: Vec<&str> = output.stdout.lines().collect();
    assert_eq!(lines[0], "# PID, TID, IP, ADDR, PHYS ADDR, LOCAL WEIGHT, DSRC, SYMBOL");
    assert_eq!(lines[1], "100,100,0x1000,0x40,0x0000000000000080,0,0x200000144,???:???");
    assert_eq!(lines[2], "100,100,0x1000,0x70000000,0x0000000000000000,50,0x400000442,/absent/server:???");

    // Far apart in the file, and interleaved in time.
    let run = |samples: Samples, first: u64| {
        (0..15_000).fold(samples, |samples, turn| samples.at(2 * turn + first).add(load(2 * turn + first)))
    };
    let addresses = rows(&run(run(Samples::intel(), 1), 0).file(), "-D");
    assert_eq!(addresses.len(), 30_000);
    assert!((0..).zip(&addresses).all(|(time, row)| row.split(' ').nth(3) == Some(&format!("{time:#x}"))));
}

#[test]
fn flags_may_come_before_the_word_report() {
    let recording = mixed().file();
    let expected = recording.percache("mem report -t store -s mem").ok().stdout;
    for line in
        ["mem -t store report -s mem", "mem -f --type=store -s mem rep -n", "mem -i report -t store report -s mem"]
    {
        assert_eq!(recording.percache(line).with_file("report", &recording.0).ok().stdout, expected, "{line}");
    }
}

#[test]
fn bad_flags_are_refused_by_name_before_the_file_is_read() {
    let refusals = [
        ("-s snooop", "Did you mean snoop?"),
        ("-F cgroup", "--fields key cgroup is not supported"),
        ("-s dso_from", "dso_from is not supported"),
        ("-s ,", "names no key"),
        ("-g", "-g/--call-graph is not supported"),
        ("--hierarchy", "--hierarchy is not supported"),
        ("--itrace=i1i", "--itrace is not supported"),
        ("--stdio --format json", "Give one or the other"),
        ("-D -s mem", "Give one or the other"),
        ("-t fetch --stdio", "load, store"),
        ("-t load,fetch", "load, store"),
        ("--time 10%/2", "one span in seconds"),
        ("--percent-limit nan", "from 0 to 100"),
    ];
    for (flags, complaint) in refusals {
        percache(&format!("mem report {flags}")).exits(2).says(complaint).fits_the_screen();
    }
}

#[test]
fn no_damaged_byte_stops_a_view() {
    let samples = mixed().add(load(u64::MAX).ip(u64::MAX).from(u64::MAX << 5).weight(u32::MAX).by(u32::MAX, u32::MAX));
    let (whole, keys) =
        (samples.file(), "-v -s +pid,tgid,cpu,socket,time,dcacheline,symoff,srcline,typeoff -F +op,dtlb");
    for (turn, at) in (104..whole.0.len()).step_by(23).enumerate() {
        let mut damaged = whole.clone();
        damaged.0[at] ^= 0xff;
        let output = damaged.percache(&format!("mem report {}", ["", keys, "-D"][turn % 3])).run();
        assert!(output.status <= 1, "{output}");
    }
}
