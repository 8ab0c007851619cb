//! The targets that read text.

use std::fs;
use std::hint::black_box;

use super::saved;
use crate::analysis::gate::{Baseline, Candidate, GateRequest, Subject};
use crate::event::Resolver;
use crate::event_tables::convert::{Converter, Descriptions};
use crate::event_tables::{EventRow, MetricRow, Tables};
use crate::field_path::{FieldPath, Step};
use crate::machine::resctrl::{EVENTS, Resctrl};
use crate::machine::{CpuId, CpuSet, MAX_CPU, Machine};
use crate::metric::{Binder, Definition, Environment, Lack, Operand};
use crate::report::findings::{GateOutcome, Region};
use crate::symbols::{JitMap, Search, frame_of_name};

/// Returns the first `N` pieces of a text that has a NUL between them. Those that it lacks are empty.
fn pieces<const N: usize>(text: &str) -> [&str; N] {
    let mut pieces = text.split('\0');
    std::array::from_fn(|_| pieces.next().unwrap_or_default())
}

/// A baseline, and the variable, member and function of a finding. The entries that a failing gate prints must make it
/// pass.
pub fn baseline(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let [baseline, variable, member, function] = pieces(&text);
    if [variable, member, function].iter().any(|name| name.trim_matches(' ').is_empty()) {
        return drop(Baseline::parse(baseline));
    }
    let plain = FieldPath::new(variable);
    let nested = plain.clone().then(Step::Index(Some(1))).then(Step::Member(member.to_owned()));
    for field in [None, Some(&plain), Some(&nested)] {
        for (region, function) in
            [(Region::Global, Some(function)), (Region::Heap, Some(function)), (Region::Heap, None)]
        {
            let finding = [Candidate {
                rule: "strided",
                accepted_as: vec!["strided"],
                is_about_code: bytes.len() % 2 == 1,
                percent: 50.0,
                in_toolchain: false,
                subjects: vec![Subject {
                    field,
                    is_library_field: false,
                    region,
                    function,
                    code: Some(member),
                    is_in_library: false,
                    offset: Some(8),
                }],
                aspects: vec![vec![(0, 100.0)]],
            }];
            let judge = |text: &str| {
                let request =
                    GateRequest { rules: vec!["strided"], least_percent: 10.0, baseline: Baseline::parse(text) };
                request.judge(&finding, true, bytes.len() % 4 > 1, &mut Vec::new())
            };
            let printed = judge(baseline).to_accept.join("\n");
            assert_eq!(judge(&format!("{baseline}\n{printed}")).outcome, GateOutcome::Passed, "{printed}");
        }
    }
}

/// The name of a group in resctrl, the list of events, a mask, and a count.
pub fn resctrl(bytes: &[u8]) {
    let (text, sysfs) = (String::from_utf8_lossy(bytes), tempfile::tempdir().expect("TMPDIR is writable"));
    let [group, events, mask, count] = pieces(&text);
    let write = |path: &str, contents: &str| {
        let path = sysfs.path().join("fs/resctrl").join(path);
        // The fuzzer may choose a name that no folder can have.
        _ = fs::create_dir_all(path.parent().expect("it is in a folder")).and_then(|()| fs::write(&path, contents));
    };
    write("info/L3_MON/mon_features", events);
    write("info/L3_MON/mbm_total_bytes_config", mask);
    write(&format!("mon_data/mon_L3_00/{}", EVENTS[0]), count);
    write(&format!("mon_groups/g{}/mon_data/mon_L3_00/{}", group.replace('/', ""), EVENTS[1]), count);
    let resctrl = Resctrl::under(sysfs.path()).expect("it has mon_data");
    black_box((resctrl.monitored_events().count(), resctrl.reconfigured_events().count()));
    for read in resctrl.read(&[0]).values().flat_map(|group| group.caches[0]).flatten() {
        assert_eq!(count.trim().parse(), Ok(read));
    }
}

/// The map of a JIT compiler's functions, with the names that Node and Python write in it.
pub fn jit_map(bytes: &[u8]) {
    let root = tempfile::tempdir().expect("TMPDIR is writable");
    let folder = root.path().join("tmp");
    fs::create_dir(&folder).and_then(|()| fs::write(folder.join("perf-1.map"), bytes)).expect("TMPDIR has room");
    let map = JitMap::open(&Search { symfs: Some(root.path().into()), ..Search::default() }, 1).expect("it is there");
    for address in [0, 0x1000, 0x1010, 0x2000, u64::MAX] {
        let Some(symbol) = map.symbol_at(address) else { continue };
        assert!(address - symbol.start.0 < symbol.size);
        black_box(frame_of_name(&symbol.name));
    }
}

/// The source of a struct in Rust, Go or C++, from which a new declaration quotes.
pub fn struct_source(bytes: &[u8]) {
    black_box(crate::analysis::advice::quote_in_each_language(&String::from_utf8_lossy(bytes)));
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
