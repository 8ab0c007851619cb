//! What the fuzzers in `.fuzz` call: a function for each parser, which no bytes may make panic.

use std::ffi::OsString;
use std::io::Write;

use tempfile::NamedTempFile;

use crate::event::Resolver;
use crate::event_tables::convert::{Converter, Descriptions};
use crate::event_tables::{EventRow, MetricRow, Tables};
use crate::machine::{CpuId, CpuSet, MAX_CPU, Machine};
use crate::metric::{Binder, Definition, Environment, Lack, Operand};
use crate::recording::spe::{self, Core};

const READERS: [&str; 12] = [
    "stat report",
    "stat report --per-cache -x,",
    "stat report -A --format html",
    "topology",
    "c2c report",
    "c2c report --format html",
    "c2c report --stdio --show-all -NN -c pid,tid,iaddr,dso",
    "mem report",
    "mem report --stdio",
    "mem report --sort comm,dso,time,socket,phys_daddr,type",
    "mem report -D",
    "export",
];

fn saved(bytes: &[u8], suffix: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(suffix).expect("TMPDIR is writable");
    file.write_all(bytes).expect("TMPDIR has room");
    file
}

/// The first byte picks the command that reads the rest.
pub fn perf_data(bytes: &[u8]) {
    let Some((&reader, bytes)) = bytes.split_first() else { return };
    let (file, reader) = (saved(bytes, ".data"), READERS[usize::from(reader) % READERS.len()]);
    let words = ["percache"].into_iter().chain(reader.split(' ')).chain(["-o", "/dev/null", "-i"]).map(OsString::from);
    if let Err(error) = crate::cli::dispatch(words.chain([file.path().into()]).collect()) {
        assert!(!error.is::<clap::Error>(), "{error}");
    }
}

/// The packets of an Arm SPE trace, as each family of cores means them.
pub fn spe_packets(bytes: &[u8]) {
    let cores = [0, 0x410f_d0c0, 0xc00f_ac40, 0x480f_d060].map(|midr| Core::new(midr, u64::MAX));
    let mut records = spe::records(bytes);
    for record in records.by_ref() {
        std::hint::black_box(cores.map(|core| record.data_source(core)));
    }
    assert!(records.left_over() <= bytes.len());
}

/// A list for `-e`, on the machine that `SYSFS_PATH` and `PERF_CPUID` describe.
pub fn event_syntax(bytes: &[u8]) {
    thread_local! {
        static MACHINE: &'static Machine = Box::leak(Box::new(Machine::local(|| None)));
        static TABLES: Tables<'static> = Tables::of(MACHINE.with(|machine| *machine));
    }
    let (machine, list) = (MACHINE.with(|machine| *machine), String::from_utf8_lossy(bytes));
    TABLES.with(|tables| match Resolver::new(machine, tables, None).resolve_list(&list) {
        Ok(groups) => assert!(groups.iter().all(|group| !group.events.is_empty())),
        Err(error) => assert!(!error.to_string().is_empty()),
    });
}

/// Each line defines a metric, which the others know as `m0`, `m1` and so on.
struct Formulas<'a>(Vec<&'a str>);

impl<'a> Environment<'a> for Formulas<'a> {
    fn definitions(&self, name: &str) -> Vec<Definition<'a>> {
        let formula = name.strip_prefix('m').and_then(|line| self.0.get(line.parse::<usize>().ok()?));
        formula.into_iter().map(|formula| Definition { formula, basis: "", description: "" }).collect()
    }

    fn event(&mut self, name: &str) -> Result<Operand, Lack> {
        if name.starts_with('x') { Err(Lack::lasting(name)) } else { Ok(Operand::Term(name.len())) }
    }

    fn literal(&mut self, name: &str) -> Result<f64, Lack> {
        Ok((name.len() % 3) as f64)
    }

    fn cpu_is(&self, pattern: &str) -> bool {
        CpuId::parse("GenuineIntel-6-8F-8").is_some_and(|cpu| crate::event_tables::cpu_matches(pattern, &cpu))
    }
}

/// Formulas that refer to each other.
pub fn metric_expression(bytes: &[u8]) {
    match Binder::metric(&mut Formulas(String::from_utf8_lossy(bytes).lines().collect()), "m0") {
        Ok((formula, _)) => assert!(formula.evaluate(|_| Ok(2.0)).into_iter().all(f64::is_finite)),
        Err(error) => drop(error.to_string()),
    }
}

/// A user's file for `tables import`. Its rows must read back as they were written.
pub fn table_json(bytes: &[u8]) {
    let (mut converter, file) = (Converter::new("", Descriptions::Keep), saved(bytes, ".json"));
    let cpu = CpuId::parse("AuthenticAMD-25-11-1").expect("it is well formed");
    if let Err(error) = converter.add_for_cpu(file.path(), &cpu) {
        return drop(error.to_string());
    }
    assert!(bytes.contains(&b'['), "the file was accepted unread");
    for (name, text) in converter.files.iter().filter(|(name, _)| name.contains("/own")) {
        for line in text.lines() {
            let again = if name.contains("metrics") {
                MetricRow::parse(line).to_line()
            } else {
                EventRow::parse(line).to_line()
            };
            assert_eq!(again, line);
        }
    }
}

/// As a list and as a mask.
pub fn cpu_list(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for cpus in text.parse::<CpuSet>().ok().into_iter().chain(CpuSet::from_mask(&text)) {
        assert!(cpus.iter().is_sorted_by(|low, high| low < high) && cpus.iter().all(|cpu| cpu <= MAX_CPU));
        assert_eq!(cpus.to_string().parse(), Ok(cpus));
    }
}

/// Changes to the memory of a made-up JVM, which is then read as the recorder would.
pub fn jvm_memory(bytes: &[u8]) {
    std::hint::black_box(crate::jvm::made_up::read_damaged(bytes));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files there are the fuzzers' seeds, and each input that has ever made one fail.
    #[test]
    fn the_kept_inputs_pass() {
        type Target = fn(&[u8]);
        let targets: [(&str, Target); 7] = [
            ("perf_data", perf_data),
            ("spe_packets", spe_packets),
            ("event_syntax", event_syntax),
            ("metric_expression", metric_expression),
            ("table_json", table_json),
            ("cpu_list", cpu_list),
            ("jvm_memory", jvm_memory),
        ];
        for (name, target) in targets {
            let inputs = glob::glob(&format!("{}/tests/fixtures/fuzz/{name}/*", env!("CARGO_MANIFEST_DIR"))).unwrap();
            let run = inputs.map(|path| target(&std::fs::read(path.unwrap()).unwrap())).count();
            assert!(run > 0, "{name} has no input");
        }
    }
}
