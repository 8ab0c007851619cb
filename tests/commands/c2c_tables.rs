//! `c2c report --stdio` and `--stats`: perf's counters and tables, without its faults.

use crate::support::Output;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Samples, load, other_operation, store};

const HEAP: u64 = 0x7000_0000;
const KERNEL_CODE: u64 = 0xffff_ffff_8100_0000;

fn mapped(samples: Samples) -> Samples {
    samples.exec(PID, "app").map(PID, 0x1000..0x9000, 0, "r-xp", "/none/app").anonymous(PID, HEAP..HEAP + 0x10_0000)
}

fn report(samples: &Samples, flags: &str) -> Output {
    samples.file().percache(&format!("c2c report {flags}")).ok()
}

/// The first figure with this label.
#[track_caller]
fn figure(output: &Output, label: &str) -> String {
    let value = |line: &str| Some(line.trim().strip_prefix(label)?.trim().strip_prefix(':')?.trim().to_owned());
    output.stdout.lines().find_map(value).unwrap_or_else(|| panic!("no {label}: {output}"))
}

fn rows<'a>(output: &'a Output, title: &str) -> Vec<Vec<&'a str>> {
    let after = output.stdout.split_once(title).unwrap().1.lines().skip(2).take_while(|line| !line.starts_with('='));
    after
        .filter(|line| line.contains('%') && !line.starts_with('#'))
        .map(|line| line.split_whitespace().collect())
        .collect()
}

fn lines(output: &Output) -> Vec<Vec<&str>> {
    rows(output, "Shared Data Cache Line Table")
}

fn pareto(output: &Output) -> Vec<Vec<&str>> {
    rows(output, "Distribution Pareto")
}

#[test]
fn counters_keep_the_definitions_of_perf() {
    let samples = mapped(Samples::intel())
        .add(load(HEAP).from(L3 | HITM | LOCKED))
        .repeat(2, load(HEAP).from(REMOTE_CACHE | HITM))
        .repeat(3, load(HEAP).from(RAM))
        .repeat(4, store(HEAP).from(L1_MISS))
        .repeat(5, load(0))
        .repeat(6, load(0x5000_0000))
        .repeat(7, other_operation());
    let output = report(&samples, "--stats");
    for (label, expected) in [
        ("Total records", "28"),
        ("Locked Load/Store Operations", "1"),
        ("Load LLC hit", "1"),
        ("Load Remote HITM", "2"),
        // Skylake's remote HITMs count twice.
        ("Load Remote DRAM", "2"),
        ("Load LLC Misses", "7"),
        ("LLC Misses to Local DRAM", "42.9%"),
        ("Store L1D Miss", "4"),
        ("Loads - no mapping", "5"),
        ("No Page Map Rejects", "6"),
        ("Unable to parse data source", "7"),
        ("Total Merged records", "7"),
    ] {
        assert_eq!(figure(&output, label), expected, "{label}");
    }
    output.never_says("Pareto");
}

#[test]
fn stores_without_a_level_are_a_class_of_their_own() {
    let samples =
        mapped(Samples::spe()).repeat(3, store(HEAP)).add(store(HEAP + 8)).add(load(HEAP + 16).from(SPE_PEER_CORE));
    let output = report(&samples, "--stdio");
    assert_eq!(output.stdout.matches("Store No available memory level   :          4").count(), 2, "{output}");
    assert_eq!(figure(&output, "Cachelines sort on"), "Peer Snoop");
    assert_eq!(lines(&output)[0][8..14], ["5", "1", "4", "0", "0", "4"]);
    assert_eq!(pareto(&output).iter().map(|row| row[4]).collect::<Vec<_>>(), ["75.00%", "25.00%", "0.00%"]);
}

#[test]
fn private_copies_stay_apart_and_shared_memory_merges_at_any_address() {
    let (data, ring, elsewhere) = (0xa000, 0x6000_0000, 0x6800_0000);
    let samples = mapped(Samples::intel())
        .map(PID, data..data + 0x1000, 0x9000, "rw-p", "/none/app")
        .map(PID, ring..ring + 0x1000, 0x1000, "rw-s", "/dev/shm/ring")
        .fork(PID, 200, 200)
        .map(200, elsewhere..elsewhere + 0x2000, 0, "rw-s", "/dev/shm/ring");
    let hitm = |address, pid| load(address).from(L3 | HITM).by(pid, pid);
    let samples = samples
        .repeat(4, hitm(data, PID))
        .repeat(3, hitm(data, 200))
        .add(hitm(ring, PID))
        .add(hitm(elsewhere + 0x1000, 200));
    let output = report(&samples, "--stdio");
    let found: Vec<_> = lines(&output).iter().map(|line| (line[1], line[5])).collect();
    assert_eq!(found, [("0xa000", "4"), ("0xa000", "3"), ("0x60000000", "2")]);
}

#[test]
fn exec_starts_another_address_space() {
    let hitm = load(HEAP).from(L3 | HITM);
    let output = report(&mapped(mapped(Samples::intel()).repeat(2, hitm)).add(hitm), "--stdio");
    assert_eq!(lines(&output).iter().map(|line| line[5]).collect::<Vec<_>>(), ["2", "1"]);
}

#[test]
fn kernel_and_user_code_share_a_line_whose_physical_lines_are_counted_once() {
    let hitm = |offset| load(HEAP + offset).from(L3 | HITM).physical(0x9000 + offset);
    let samples = (0..3).fold(mapped(Samples::intel()), |samples, _| samples.add(hitm(0)).add(hitm(8).ip(KERNEL_CODE)));
    let output = report(&samples, "--stdio");
    assert_eq!(lines(&output).iter().map(|line| (line[3], line[5])).collect::<Vec<_>>(), [("1", "6")]);
}

#[test]
fn the_line_size_is_that_of_the_recording() {
    let pair = mapped(Samples::intel()).add(load(HEAP).from(L3 | HITM)).add(load(HEAP + 64).from(L3 | HITM));
    let count = |samples: &Samples, flags| lines(&report(samples, flags)).len();
    assert_eq!((count(&pair, "--stdio"), count(&pair, "--stdio --double-cl")), (2, 1));
    assert_eq!(count(&pair.feature(34, &128u32.to_ne_bytes()), "--stdio"), 1);
}

#[test]
fn a_line_shows_with_a_thousandth_of_the_metric() {
    let count = |others, flags| {
        let samples = mapped(Samples::intel()).add(load(HEAP).from(L3 | HITM)).add(load(HEAP + 128));
        lines(&report(&samples.repeat(others, load(HEAP + 64).from(L3 | HITM)), flags)).len()
    };
    assert_eq!(
        [count(999, "--stdio"), count(1000, "--stdio"), count(1000, "--show-all"), count(9, "-d RMT")],
        [2, 1, 3, 0]
    );
}

#[test]
fn rows_follow_the_keys_and_show_their_nodes() {
    let hitm = |tid, cpu, weight| load(HEAP).from(L3 | HITM).by(PID, tid).cpu(cpu).weight(weight);
    let samples = mapped(Samples::intel()).comm(PID, 101, "other").add(hitm(PID, 0, 100)).repeat(3, hitm(101, 2, 200));
    let merged = report(&samples, "-NN");
    assert_eq!((pareto(&merged).len(), pareto(&merged)[0][10]), (1, "175"));
    merged.says("0{0} 1{2}");
    report(&samples, "-N").says("0{ 1 25.0% n/a} 1{ 1 75.0% n/a}");
    let by_thread = report(&samples, "-c tid");
    assert_eq!(pareto(&by_thread).iter().map(|row| row[8]).collect::<Vec<_>>(), ["101:other", "100:app"]);
    by_thread.never_says("Code address");
}

#[test]
fn a_pipe_and_a_recording_without_nodes_are_read_and_no_share_is_nan() {
    let samples = mapped(Samples::intel()).add(load(HEAP).from(L3 | HITM));
    let expected = report(&samples, "--stdio");
    expected.never_says("nan");
    let piped =
        samples.pipe().percache("c2c report --stdio -i fifo").after_shell("mkfifo fifo; cat perf.data >fifo &").ok();
    assert_eq!(piped.stdout, expected.stdout);
    assert_eq!(lines(&report(&samples.without_feature(14), "--stdio")), lines(&expected));
}

#[test]
fn flags_that_cannot_work_are_refused_by_name() {
    let recording = mapped(Samples::intel()).add(load(HEAP)).file();
    for (flags, named) in [
        ("--stitch-lbr", "--stitch-lbr"),
        ("-M intel", "--disassembler-style"),
        ("--objdump x", "--objdump"),
        ("-g graph,branch", "branch stacks"),
        ("-g sideways", "`sideways`"),
        ("-c symbol", "iaddr"),
        ("-d all", "peer"),
        ("--stdio --format json", "--format"),
        ("-N --fail-on false-sharing", "--fail-on"),
        ("-k nowhere", "--vmlinux nowhere"),
        ("--symfs nowhere", "--symfs nowhere"),
        ("-o perf.data", "overwrite"),
    ] {
        recording.percache(&format!("c2c report {flags}")).exits(2).says(named);
    }
}
