//! Machines that sample memory, and what a recording of samples holds.

use std::collections::BTreeSet;

use super::output::Open;
use super::programs::fake_sampler_library;
use super::run::Run;
use super::{Machine, Output, RAW, Recording};

/// The types by which `tests/programs/fake_sampler.rs` knows them.
pub const IBS: u32 = 20;
pub const SPE: u32 = 21;

pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const EXIT: u32 = 4;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const SWITCH: u32 = 14;

impl Machine {
    /// Big cores with `mem-loads-aux` on CPUs 0-3, and small ones on 4-7.
    pub fn with_pebs() -> Self {
        let machine = Self::hybrid();
        let events = [
            ("cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("cpu_core/events/mem-loads-aux", "event=0x03,umask=0x82"),
            ("cpu_core/events/mem-stores", "event=0xcd,umask=0x2"),
            ("cpu_atom/events/mem-loads", "event=0xd0,umask=0x5,ldlat=3"),
            ("cpu_atom/events/mem-stores", "event=0xd0,umask=0x6"),
        ];
        events.iter().for_each(|(path, terms)| machine.write(&format!("devices/{path}"), terms));
        machine
    }

    pub fn with_ibs() -> Self {
        Self::zen4().with_pmu("ibs_op", IBS, "swfilt=config2:0 ldlat=config1:0-11", &[("caps/ldlat", "1")])
    }

    /// A Neoverse N1 in the shape of [`Self::zen`].
    pub fn with_spe() -> Self {
        let formats = "ts_enable=config:0 pa_enable=config:1 load_filter=config:33 store_filter=config:34 \
            min_latency=config2:0-11";
        let files = [("cpumask", "0-31"), ("caps/min_interval", "1024")];
        Self::zen().with_cpu_id("0x00000000410fd0c0").with_pmu("arm_spe_0", SPE, formats, &files)
    }

    pub fn with_marked_events() -> Self {
        let events = [("events/mem-loads", "event=0x34340401e0"), ("events/mem-stores", "event=0x343c0401e0")];
        Self::power9().without_pmus("cpu").with_pmu("cpu", RAW, "event=config:0-51", &events)
    }

    /// percache on this machine, with the fake sampler.
    pub fn sampled(&self, line: &str) -> Run {
        let library = fake_sampler_library();
        let run = self.percache(line).env("LD_LIBRARY_PATH", library.parent().unwrap().display());
        run.env("LD_PRELOAD", library.file_name().unwrap().display())
    }
}

impl Output {
    /// In the order of their opening.
    pub fn events_on(&self, cpu: i32) -> Vec<Open> {
        self.opens().into_iter().filter(|open| open.cpu == cpu).collect()
    }

    pub fn sampled_cpus(&self, test: impl Fn(&Open) -> bool) -> Vec<i32> {
        self.opens().into_iter().filter(test).map(|open| open.cpu).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Recording {
    /// The bodies of the records of one kind. The recording must have neither a trace nor compression.
    pub fn records(&self, kind: u32) -> Vec<Vec<u8>> {
        self.parts().bodies(kind).map(|body| body.clone()).collect()
    }

    pub fn has_record_naming(&self, kind: u32, name: &str) -> bool {
        self.records(kind).iter().any(|body| memchr::memmem::find(body, name.as_bytes()).is_some())
    }

    /// The instruction and data address of each row of `mem report -D`.
    #[track_caller]
    pub fn addresses(&self) -> Vec<(u64, u64)> {
        let address = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
        let row = |line: &str| line.split(',').skip(2).take(2).map(address).collect::<Vec<_>>();
        self.percache("mem report -D -q -x,").ok().stdout.lines().map(row).map(|row| (row[0], row[1])).collect()
    }
}
