//! What to record, as the flags say it.

use std::ffi::OsString;

use super::registers;
use crate::collect::workload::{ControlSpec, Launch, Start, Target};
use crate::machine::CpuSet;
use crate::perfdata::{Destination, Sampler};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The hardware, or else the timer.
    Auto,
    /// The named kind of hardware, or with `None` whichever the machine has.
    Hardware(Option<Sampler>),
    Timer,
    Ptrace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds {
    pub loads: bool,
    pub stores: bool,
}

impl Kinds {
    pub const LOADS: Self = Self { loads: true, stores: false };
    pub const STORES: Self = Self { loads: false, stores: true };
    pub const BOTH: Self = Self { loads: true, stores: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// User space, and the kernel if that is allowed.
    AsAllowed,
    User,
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    No,
    IfAllowed,
    Yes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// With `strict`, a frequency above the kernel's limit is an error. Without it, it is lowered.
    Frequency {
        hertz: u64,
        strict: bool,
    },
    Highest,
    Period(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallGraph {
    pub user: bool,
    pub kernel: bool,
    /// The user asked for unwinding by DWARF, and gets the callers that the sampler can give instead.
    pub stands_for_dwarf: bool,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: Target,
    /// With a target that is a task, the CPUs on which it is sampled.
    pub only_cpus: Option<CpuSet>,
    pub cgroup: Option<String>,
    pub command: Vec<OsString>,
    /// The command prints to standard error, because standard output carries the recording or its report.
    pub diverts_output: bool,
    pub launch: Launch,
    pub inherit: bool,

    pub choice: Choice,
    /// The lists of `-e`. Without any, the machine's memory events for `kinds`.
    pub events: Vec<String>,
    pub kinds: Kinds,
    /// In cycles.
    pub least_latency: Option<u32>,
    pub privilege: Privilege,
    pub rate: Option<Rate>,
    /// The timer's first, high rate starts again with every new program and thread, so that a test after a build
    /// gets it too.
    pub favours_new_programs: bool,

    /// `PERF_SAMPLE_` bits that the user asked for by name.
    pub parts: u32,
    /// `c2c` takes each sample's CPU and latency, whatever the events are.
    pub for_sharing: bool,
    /// Samples hold a latency even if only stores are sampled.
    pub weights: bool,
    pub physical: Need,
    pub call_graph: Option<CallGraph>,
    pub switches: bool,
    /// The file gets the timer's or ptrace's raw samples, instead of the accesses that are worked out from them.
    pub keeps_registers: bool,
    pub build_ids: bool,
    pub clock: Option<i32>,

    pub start: Start,
    pub control: Option<ControlSpec>,
    /// The sizes that the user gave for each CPU's ring of records, and for its trace buffer.
    pub buffer_bytes: [Option<usize>; 2],
    pub compression: Option<i32>,
    pub destination: Destination,
    pub command_line: Vec<String>,
}

impl Request {
    /// What `c2c -- COMMAND` records.
    pub fn for_sharing(choice: Choice, command: Vec<OsString>) -> Self {
        Self {
            target: Target::Command,
            only_cpus: None,
            cgroup: None,
            command,
            diverts_output: false,
            launch: Launch::default(),
            inherit: true,
            choice,
            events: Vec::new(),
            kinds: Kinds::BOTH,
            least_latency: None,
            privilege: Privilege::AsAllowed,
            rate: None,
            favours_new_programs: false,
            parts: 0,
            for_sharing: true,
            weights: false,
            physical: Need::IfAllowed,
            call_graph: None,
            switches: false,
            keeps_registers: false,
            build_ids: true,
            clock: None,
            start: Start::AtOnce,
            control: None,
            buffer_bytes: [None; 2],
            compression: None,
            destination: Destination::Temporary,
            command_line: Vec::new(),
        }
    }

    /// Whether the timer may stand in for hardware that is absent, refuses, or cannot see contention.
    pub fn allows_timer(&self) -> bool {
        self.choice == Choice::Auto && registers::MASK.is_some() && registers::hardware_flag(self).is_none()
    }
}
