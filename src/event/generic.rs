//! The names that mean the same on every machine: hardware, cache, software and tool events.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};

/// An event's spellings, its number in the kernel's ABI, and what it counts.
pub struct Generic {
    pub names: &'static [&'static str],
    pub config: u64,
    pub description: &'static str,
}

const fn generic(config: u64, names: &'static [&'static str], description: &'static str) -> Generic {
    Generic { names, config, description }
}

pub const HARDWARE: [Generic; 10] = [
    generic(0, &["cpu-cycles", "cycles"], "Core clock ticks while not halted"),
    generic(1, &["instructions"], "Instructions completed"),
    generic(2, &["cache-references"], "Lookups in a cache whose level depends on the CPU"),
    generic(3, &["cache-misses"], "Misses in a cache whose level depends on the CPU"),
    generic(4, &["branches", "branch-instructions"], "Branches completed"),
    generic(5, &["branch-misses"], "Branches that were predicted wrongly"),
    generic(6, &["bus-cycles"], "Ticks of the bus or crystal clock"),
    generic(7, &["stalled-cycles-frontend", "idle-cycles-frontend"], "Cycles spent waiting for instructions"),
    generic(8, &["stalled-cycles-backend", "idle-cycles-backend"], "Cycles spent waiting for data or execution units"),
    generic(9, &["ref-cycles"], "Ticks at the nominal frequency while not halted"),
];

pub const CPU_CLOCK: u64 = 0;
pub const TASK_CLOCK: u64 = 1;

pub const SOFTWARE: [Generic; 12] = [
    generic(CPU_CLOCK, &["cpu-clock"], "Time that passed on each counted CPU"),
    generic(TASK_CLOCK, &["task-clock"], "Time that the counted tasks spent running"),
    generic(2, &["page-faults", "faults"], "Page faults of every kind"),
    generic(3, &["context-switches", "cs"], "Times that a CPU changed task"),
    generic(4, &["cpu-migrations", "migrations"], "Times that a task moved to another CPU"),
    generic(5, &["minor-faults"], "Page faults served from memory"),
    generic(6, &["major-faults"], "Page faults that waited for storage"),
    generic(7, &["alignment-faults"], "Unaligned accesses that the kernel fixed up"),
    generic(8, &["emulation-faults"], "Instructions that the kernel emulated"),
    generic(9, &["dummy"], "Counts nothing"),
    generic(10, &["bpf-output"], "Carries the output of BPF programs; counts nothing"),
    generic(11, &["cgroup-switches"], "Times that a CPU changed to a task of another cgroup"),
];

/// A value that percache works out itself. The numbers are those in perf's recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Duration = 1,
    UserTime,
    SystemTime,
    HasPmem,
    Cores,
    Cpus,
    CpusOnline,
    Dies,
    Packages,
    Slots,
    SmtOn,
    TscFrequency,
    CoreWide,
    TargetCpu,
}

pub const TOOLS: [(Tool, &str, &str); 14] = [
    (Tool::Duration, "duration_time", "Nanoseconds for which counting was on"),
    (Tool::UserTime, "user_time", "Nanoseconds that the target ran in user space"),
    (Tool::SystemTime, "system_time", "Nanoseconds that the target ran in the kernel"),
    (Tool::HasPmem, "has_pmem", "1 on a machine with persistent memory"),
    (Tool::Cores, "num_cores", "How many cores are online"),
    (Tool::Cpus, "num_cpus", "How many CPUs are present"),
    (Tool::CpusOnline, "num_cpus_online", "How many CPUs are online"),
    (Tool::Dies, "num_dies", "How many dies are online"),
    (Tool::Packages, "num_packages", "How many sockets are online"),
    (Tool::Slots, "slots", "Operations that an Arm core can issue in one cycle"),
    (Tool::SmtOn, "smt_on", "1 where a core runs several CPUs"),
    (Tool::TscFrequency, "system_tsc_freq", "Time-stamp counter ticks in a second, on Intel"),
    (Tool::CoreWide, "core_wide", "1 when every CPU of each counted core is counted"),
    (Tool::TargetCpu, "target_cpu", "1 when CPUs are counted rather than tasks"),
];

impl Tool {
    pub fn named(name: &str) -> Option<Self> {
        TOOLS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)).map(|(tool, ..)| *tool)
    }

    pub fn name(self) -> &'static str {
        TOOLS[self as usize - 1].1
    }

    pub fn from_config(config: u64) -> Option<Self> {
        TOOLS.iter().map(|(tool, ..)| *tool).find(|&tool| tool as u64 == config)
    }

    /// Whether it grows as the run goes on. The others are constants.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Duration | Self::UserTime | Self::SystemTime)
    }
}

pub fn find(events: &[Generic], name: &str) -> Option<u64> {
    events
        .iter()
        .find(|event| event.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
        .map(|event| event.config)
}

/// In the order of their ABI numbers: spellings, words for it, and the operations that it has.
const CACHES: [(&[&str], &str, &[u64]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], "the L1 data cache", &[0, 1, 2]),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], "the L1 instruction cache", &[0, 2]),
    (&["LLC", "L2"], "the last-level cache", &[0, 1, 2]),
    (&["dTLB", "d-tlb", "Data-TLB"], "the data TLB", &[0, 1, 2]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], "the instruction TLB", &[0]),
    (&["branch", "branches", "bpu", "btb", "bpc"], "the branch predictor", &[0]),
    (&["node"], "this node's memory", &[0, 1, 2]),
];
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

pub const L1_DATA_CACHE: u64 = 0;
pub const LAST_LEVEL_CACHE: u64 = 2;
pub const CACHE_MISS: u64 = 1 << 16;

/// Removes one of the words, and the dash after it, from the front of `text`. Returns the position in `choices` of the
/// list that contains the word.
fn take_word<'a>(text: &mut &str, choices: impl IntoIterator<Item = &'a [&'a str]>) -> Option<u64> {
    let (number, rest) = (0..).zip(choices).find_map(|(number, words)| {
        words.iter().find_map(|word| {
            let (_, rest) = text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))?;
            Some((number, if rest.is_empty() { rest } else { rest.strip_prefix('-').filter(|rest| !rest.is_empty())? }))
        })
    })?;
    *text = rest;
    Some(number)
}

fn cache_config(mut name: &str) -> Option<u64> {
    let cache = take_word(&mut name, CACHES.map(|(names, ..)| names))?;
    let operation = take_word(&mut name, OPERATIONS).unwrap_or(0);
    let result = take_word(&mut name, RESULTS).unwrap_or(0);
    (name.is_empty() && CACHES[cache as usize].2.contains(&operation)).then_some(cache | operation << 8 | result << 16)
}

/// The type and config of a hardware or cache event, which every core PMU understands.
pub fn core_event(name: &str) -> Option<(u32, u64)> {
    let hardware = find(&HARDWARE, name).map(|config| (PERF_TYPE_HARDWARE, config));
    hardware.or_else(|| Some((PERF_TYPE_HW_CACHE, cache_config(name)?)))
}

/// Each cache event's usual name, config and description.
pub fn cache_events() -> Vec<(String, u64, String)> {
    let mut events = Vec::new();
    for (cache, (names, words, operations)) in (0..).zip(CACHES) {
        for &operation in operations {
            let (one, many) = (OPERATIONS[operation as usize][0], OPERATIONS[operation as usize][1]);
            let config = cache | operation << 8;
            events.push((format!("{}-{many}", names[0]), config, format!("All {many} that reach {words}")));
            events.push((
                format!("{}-{one}-misses", names[0]),
                config | CACHE_MISS,
                format!("The {many} that miss {words}"),
            ));
        }
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_cache_name_has_its_listed_config() {
        for (name, config, _) in cache_events() {
            assert_eq!(core_event(&name.to_lowercase()), Some((PERF_TYPE_HW_CACHE, config)), "{name}");
        }
    }

    #[test]
    fn other_spellings_work_and_impossible_ones_do_not() {
        assert_eq!(core_event("l1-d-speculative-read-miss"), Some((PERF_TYPE_HW_CACHE, 0x1_0200)));
        assert_eq!(core_event("dTLB-misses"), Some((PERF_TYPE_HW_CACHE, 0x1_0003)));
        assert_eq!(core_event("branch-misses"), Some((PERF_TYPE_HARDWARE, 5)));
        for name in ["iTLB-stores", "LLC-", "LLCs", "l1d-loads-loads", "l1d_cache"] {
            assert_eq!(core_event(name), None, "{name}");
        }
    }
}
