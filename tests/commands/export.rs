//! `percache export`, read back with the parquet crate.

use std::collections::BTreeMap;
use std::io::Write;

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::{Value, json};

use crate::support::recording::string;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, other_operation, store};
use crate::support::*;

const HOST: u8 = 3;
const HEAP: u64 = 0x7000_0000;

pub struct Export(SerializedFileReader<std::fs::File>);

impl Export {
    fn read(bytes: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Self(SerializedFileReader::new(file).unwrap())
    }

    pub fn of(recording: &Recording, flags: &str) -> Self {
        Self::read(&recording.percache(&format!("export -o out {flags}")).ok().bytes("out"))
    }

    /// These columns of each row.
    pub fn rows(&self, columns: &str) -> Vec<Value> {
        let value = |field: &Field| match field {
            Field::Null => Value::Null,
            Field::Bool(flag) => json!(flag),
            Field::Int(number) => json!(number),
            Field::Long(number) | Field::TimestampMicros(number) => json!(number),
            Field::ULong(number) => json!(number),
            Field::Double(number) => json!(number),
            Field::Str(text) => json!(text),
            other => panic!("{other:?}"),
        };
        let chosen = |row: parquet::record::Row| {
            let field = |name| row.get_column_iter().find(|(known, _)| *known == name).expect(name).1;
            columns.split(' ').map(field).map(value).collect()
        };
        self.0.get_row_iter(None).unwrap().map(Result::unwrap).map(chosen).collect()
    }

    fn distinct(&self, columns: &str) -> Value {
        let mut rows = self.rows(columns);
        rows.dedup();
        rows.into()
    }

    /// Of the last column, by the text of the others.
    fn sums(&self, columns: &str) -> BTreeMap<String, f64> {
        let mut sums = BTreeMap::new();
        for row in self.rows(columns) {
            let (value, key) = row.as_array().unwrap().split_last().unwrap();
            let key: Vec<String> =
                key.iter().map(|part| part.as_str().map_or(part.to_string(), str::to_owned)).collect();
            value.as_f64().into_iter().for_each(|value| *sums.entry(key.join(" ")).or_default() += value);
        }
        sums
    }

    fn metadata(&self, key: &str) -> String {
        let pairs = self.0.metadata().file_metadata().key_value_metadata().unwrap();
        pairs.iter().find(|pair| pair.key == key).unwrap().value.clone().unwrap()
    }
}

fn reported(recording: &Recording, flags: &str) -> Vec<Row> {
    recording.report(&format!("--format json {flags}")).ok().rows()
}

#[test]
fn sums_are_those_of_the_report_with_multiplexing() {
    let runs = [
        (Machine::zen(), "-a -e cycles,instructions,branches,cpu-clock,amd_l3/event=1/"),
        (Machine::hybrid(), "-a -e cycles,instructions,branches,uncore_imc/cas_count_read/"),
        (Machine::hybrid(), "-e cycles,instructions,branches"),
        (Machine::hybrid(), "-a --hybrid-merge -e cycles,instructions,branches"),
        (Machine::zen(), "--per-cache --no-scale -e cycles,instructions,branches"),
    ];
    for (machine, flags) in runs {
        let run = machine.percache(&format!("stat record {flags} -- true")).pmu("COUNTERS", 2);
        let own = run.pmu("VISITS", "0:700,5:300").ok().recording();
        for recording in [own.foreign(), own] {
            let (sums, rows) = (Export::of(&recording, "").sums("event value"), reported(&recording, "--global"));
            assert!(sums.len() == rows.len() && rows.iter().any(|row| row.coverage < Some(1.0)), "{flags}: {sums:?}");
            rows.iter().for_each(|row| assert_close(&[sums[&row.event]], &[row.value.unwrap()]));
        }
    }
}

#[test]
fn topology_columns_give_the_rows_of_the_report() {
    let recording = Machine::zen().record("-a -e cycles true").recording();
    let export = Export::of(&recording, "");
    let groupings = [
        ("--per-cache", "socket die cache_level cache_id"),
        ("--per-cache --cache-id sysfs", "socket die cache_level cache_sysfs_id"),
        ("--per-core", "socket die core"),
        ("--per-node", "node"),
        ("-A", "cpu"),
    ];
    let numbers = |scope: &str| scope.replace('-', " ").replace(|c: char| c.is_ascii_alphabetic(), "");
    for (flags, columns) in groupings {
        let expected = reported(&recording, flags).into_iter().map(|row| (numbers(&row.scope), row.value.unwrap()));
        assert_eq!(export.sums(&format!("{columns} count")), expected.collect(), "{flags}");
    }
    assert_eq!(export.sums("l2_id count")["15"], rate(CYCLES, [15, 31]));
}

#[test]
fn an_uncore_counter_is_nowhere_narrower_than_its_domain() {
    let export = Export::of(&Machine::zen().record("-C 9 -e amd_l3/event=1/,amd_df/event=1/ true").recording(), "");
    let expected = json!([["amd_l3", 1, 2, 8, null, null], ["amd_df", 1, null, null, null, null]]);
    assert_eq!(export.distinct("pmu socket die cache_id core cpu"), expected);
}

#[test]
fn rows_hold_what_each_interval_and_run_added() {
    let machine = Machine::zen();
    let second = rate(CYCLES, [0]) as u64;
    let export = Export::of(&machine.record("-C 0 -e cycles -I 1 --interval-count 3").recording(), "");
    assert_eq!(export.rows("run count enabled_ns status"), vec![json!([1, second, SECOND, "counted"]); 3]);
    let export = Export::of(&machine.record("-C 0 -e cycles -r 2 true").recording(), "");
    assert_eq!(export.distinct("run count"), json!([[1, second], [2, second]]));
}

#[test]
fn what_was_not_counted_is_null_and_copies_are_numbered() {
    let machine = Machine::zen();
    let run = machine.percache("stat record -A -e cycles,LLC-loads,cycles,num_cpus true");
    let export = Export::of(&run.pmu("VISITS", "0:500,1:500:starved").ok().recording(), "");
    let rows = export.rows("kind event event_copy cpu status count");
    let expected = [
        json!(["count", "cycles", 0, 1, "not counted", null]),
        json!(["count", "cycles", 1, 2, "counted", 0]),
        json!(["count", "LLC-loads", 0, null, "not supported", null]),
        json!(["level", "num_cpus", 0, null, "counted", 32]),
    ];
    expected.iter().for_each(|row| assert!(rows.contains(row), "{row} is not in {rows:?}"));
    assert!(export.metadata("percache.notes").contains("Cannot count LLC-loads"));
}

#[test]
fn the_host_is_the_recorded_one_unless_another_is_given() {
    let recording = Machine::zen().record("-e cycles -o - true").recording();
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let export = Export::of(&recording, "");
    assert_eq!(export.distinct("host recording cpu_id"), json!([[host.trim(), "perf.data", "AuthenticAMD-23-1-2"]]));
    assert!(export.rows("recorded_at")[0][0].is_u64());
    assert_eq!(Export::of(&recording, "--host web-1").distinct("host"), json!([["web-1"]]));

    let samples = Samples::intel().add(load(HEAP)).without_feature(HOST);
    samples.file().percache("export -o out").ok().says("Give one with --host").says("Wrote 1 sample to out");
    let export = Export::of(&samples.feature(HOST, &string("db-2")).file(), "");
    assert_eq!(export.distinct("host recorded_at"), json!([["db-2", null]]));
}

#[test]
fn a_long_text_is_cut_between_characters() {
    let recording = Machine::zen().record(&format!("-e cycles true x{}", "é".repeat(9000))).recording();
    assert_eq!(
        Export::of(&recording, "--with-arguments").distinct("target"),
        json!([[format!("'true x{}…", "é".repeat(2043))]])
    );
    percache("export --help").ok().says("duckdb").fits_the_screen();
}

#[test]
fn the_schema_is_the_documented_one() {
    let export = Export::of(&Samples::intel().add(load(HEAP)).file(), "");
    let documented = include_str!("../../docs/recordings.md").lines().filter(|line| line.starts_with("| `"));
    let mut expected = BTreeMap::new();
    for cells in documented.map(|line| line.split('|').map(str::trim).collect::<Vec<_>>()) {
        let stored = match cells[2] {
            "text" => "BYTE_ARRAY UTF8",
            "bool" => "BOOLEAN NONE",
            "int32" => "INT32 NONE",
            "int64" => "INT64 NONE",
            "uint64" => "INT64 UINT_64",
            "double" => "DOUBLE NONE",
            "timestamp" => "INT64 TIMESTAMP_MICROS",
            _ => continue,
        };
        expected.extend(cells[1].split(", ").map(|name| (name.replace('`', ""), stored.to_owned())));
    }
    let columns = export.0.metadata().file_metadata().schema_descr().columns().iter();
    let stored = columns.map(|it| (it.name().to_owned(), format!("{} {}", it.physical_type(), it.converted_type())));
    assert_eq!(stored.collect::<BTreeMap<_, _>>(), expected);
    assert_eq!(export.metadata("percache.schema"), "1");
}

#[test]
fn each_sample_is_a_row() {
    let (kernel, name) = (0xffff_8880_0000_0048_u64, "a\"\n\x1b[2J");
    let samples = Samples::amd().anonymous(PID, HEAP..HEAP + 4096).comm(PID, 101, name);
    let samples = samples.add(load(HEAP + 8).by(PID, 101).cpu(1).from(L3 | HITM).weight(200));
    let export = Export::of(&samples.add(store(kernel)).add(other_operation()).pipe(), "");
    let expected = json!([
        ["access", "ibs", "load", HEAP + 8, HEAP, "heap", "L3, modified", 200, 1],
        ["access", "ibs", "store", kernel, kernel - 8, "kernel", "L1", null, 0],
        ["access", "ibs", "other", null, null, null, null, null, 0],
    ]);
    assert_eq!(export.distinct("kind sampler operation address line_address region level latency cpu"), expected);
    assert_eq!(export.rows("pid tid thread")[0], json!([PID, 101, name]));
}

const PROGRAM: &str = "struct slot { long hits, misses; } table[1024];
struct node { long key, value; };
long read_value(struct node *node) { return node->value; }
int main(void) { return table[3].hits; }";

#[test]
fn code_and_data_are_named() {
    let Some(program) = Program::compile(PROGRAM, "-g -O2 -fcf-protection=none") else { return };
    let samples = Samples::intel().program(PID, &program).anonymous(PID, HEAP..HEAP + 4096);
    let samples = samples.add(load(program.address("table") + 56).ip(program.address("main")));
    let export = Export::of(
        &samples
            .add(load(HEAP + 8).ip(program.address("read_value")))
            .add(load(0).ip(program.address("read_value")))
            .file(),
        "",
    );
    let rows = export.rows("binary_name function source region variable data_type field");
    assert_eq!(rows[0], json!(["program", "main", "program.c:4", "global", "table", null, "table[].misses"]));
    // Elsewhere the function may not start with its load.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(rows[1], json!(["program", "read_value", "program.c:3", "heap", null, "node", "node.value"]));
        assert_eq!(rows[2], json!(["program", "read_value", "program.c:3", "unknown", null, "node", "node.value"]));
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn a_timer_s_samples_get_their_addresses() {
    for sampler in ["timer", "ptrace"].into_iter().filter(|sampler| kernel_allows(&format!("sample-{sampler}"))) {
        let run = percache(&format!("c2c record --sampler {sampler}")).args(&[busy_program(), "2", "sleep", "500"]);
        let recording = run.ok().recording();
        let report = recording.percache("c2c report --format json").ok().json();
        let rows = Export::of(&recording, "").rows("sampler address level");
        assert!(rows.len() == report["samples"] && rows.iter().all(|row| row[0] == sampler && row[2].is_null()));
        assert_eq!(rows.iter().filter(|row| row[1].is_u64()).count(), report["coverage"]["with_address"]);
    }
}

#[test]
fn a_long_recording_is_written_in_groups() {
    let samples = Samples::intel().repeat(100_000, load(HEAP)).repeat(2, store(HEAP).weight(9));
    let export = Export::of(&samples.file(), "");
    let groups = export.0.metadata().row_groups();
    assert_eq!(groups.iter().map(|group| group.num_rows()).collect::<Vec<_>>(), [100_000, 2]);
    let last = export.0.get_row_group(1).unwrap().get_row_iter(None).unwrap().last().unwrap().unwrap().to_string();
    assert!(
        ["kind: \"access\"", "operation: \"store\"", "latency: 9"].iter().all(|part| last.contains(part)),
        "{last}"
    );
}

#[test]
fn the_commands_arguments_are_exported_only_on_request() {
    let machine = Machine::zen();
    let record = |flags: &str, program: &str| {
        let run =
            machine.percache(&format!("stat record -e cycles {flags} --")).args(&[program, "--password", "a/hunter2"]);
        run.after_shell("mkdir 'my tools'; ln -s \"$(command -v env | xargs dirname)/true\" 'my tools/true'")
            .ok()
            .recording()
    };
    let cases = [
        ("", "true", "'true'"),
        ("", "my tools/true", "'true'"),
        ("--no-inherit", "my tools/true", "'true'"),
        ("-o -", "true", "'true'"),
        ("-a", "true", "'system wide'"),
        ("-C 1", "true", "'CPU(s) 1'"),
    ];
    for (flags, program, target) in cases {
        let bytes = record(flags, program).percache("export -o out").ok().bytes("out");
        assert_eq!(Export::read(&bytes).distinct("target"), json!([[target]]), "{flags} {program}");
        // The footer has each column's least and greatest value, uncompressed.
        assert_eq!(memchr::memmem::find(&bytes, b"hunter2"), None);
    }
    let export = Export::of(&record("", "true"), "--with-arguments");
    assert_eq!(export.distinct("target"), json!([["'true --password a/hunter2'"]]));
    assert_eq!(export.metadata("percache.schema"), "1");
}

#[test]
fn a_program_that_renames_its_thread_is_exported_under_its_own_name() {
    if kernel_allows("count-user") {
        let run = percache("stat record --per-thread -e page-faults:u").script("printf other >/proc/$$/comm # hunter2");
        assert_eq!(Export::of(&run.ok().recording(), "").distinct("target thread"), json!([["'sh'", "other"]]));
    }
}

#[test]
fn pipes_work_at_both_ends() {
    let machine = Machine::zen();
    for recording in [machine.record("-e cycles -o - true").recording(), Samples::intel().add(load(HEAP)).file()] {
        let output = recording.piped_to(&machine, "export -q -o -").ok();
        assert_eq!(
            (Export::read(&output.bytes(".stdout")).distinct("recording"), &*output.stderr),
            (json!([[null]]), "")
        );
    }
}

#[test]
fn a_failure_loses_nothing() {
    let recording = Machine::zen().record("-a -e cycles -I 1 --interval-count 3").recording();
    let attempt = |recording: &Recording, shell: &str, flags: &str, status| {
        let run = recording.percache(&format!("export {flags}")).with_file("out", b"earlier").after_shell(shell);
        let output = run.exits(status);
        assert_eq!((output.bytes("out"), output.bytes("perf.data")), (b"earlier".to_vec(), recording.0.clone()));
        assert!(!output.names().iter().any(|name| name.ends_with(".tmp")));
        output
    };
    attempt(&recording, "ulimit -f 2", "-o out", 1).says("cannot write to out: File too large");
    attempt(&recording, "ln -s perf.data link", "-o link", 2).says("would overwrite the recording");
    attempt(&recording, "", "-o absent/out", 1).says("cannot write to absent/out: No such file");
    attempt(&recording, "", "-o .", 1).says("Is a directory");
    attempt(&recording, "", "", 2).says("--output");
    attempt(&recording, "", "-i out -o other", 1).says("out is not a perf.data file");
    attempt(&recording.cut(200), "", "-o out", 1).says("cut short");
    attempt(&Samples::cycles().add(load(0)).file(), "", "-o out", 1).says("has no memory samples");
}

#[test]
fn a_recording_that_is_cut_short_gives_its_whole_rounds_and_says_so() {
    let recording = Machine::zen().record("-a -e cycles -I 1 --interval-count 3 -o -").recording();
    let output = recording.cut(recording.0.len() - 200).percache("export -o out").ok();
    let export = Export::read(&output.says("cut short").says("Wrote 64 counts").bytes("out"));
    assert!(export.metadata("percache.notes").contains("cut short"));
    assert_eq!(export.sums("event count")["cycles"], 2.0 * rate(CYCLES, 0..32));
}

#[test]
fn a_damaged_recording_gives_a_readable_export_or_an_error() {
    let counts = Machine::hybrid().record("-a -e cycles,uncore_imc/cas_count_read/ true").recording().foreign();
    let samples = Samples::intel().anonymous(PID, HEAP..HEAP + 4096).repeat(5, load(HEAP).physical(64)).file();
    for whole in [counts, samples] {
        for start in (0..whole.0.len() - 8).step_by(whole.0.len() / 40) {
            let mut damaged = whole.clone();
            damaged.0[start..start + 8].fill(0xff);
            let output = damaged.percache("export -o out").run();
            match output.status {
                0 => _ = Export::read(&output.bytes("out")).rows("kind"),
                status => assert!(status == 1 && !output.names().contains(&"out".to_owned()), "{output}"),
            }
        }
    }
}
