//! Small made-up machines, each a sysfs tree in a temporary folder.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::RAW;

pub const CPU_ATOM: u32 = 10;
pub const AMD_L3: u32 = 11;
pub const AMD_DF: u32 = 12;
pub const IMC: [u32; 2] = [13, 14];
pub const HV_24X7: u32 = 15;

/// The sysfs IDs of [`Machine::zen`]'s L3s, in the order of their CPUs.
pub const ZEN_L3_IDS: [u32; 8] = [4, 0, 6, 2, 20, 16, 22, 18];

/// The CPUs of the Nth L3 of [`Machine::zen`] and [`Machine::zen4`].
pub fn zen_l3_cpus(l3: u32) -> [u32; 4] {
    [2 * l3, 2 * l3 + 1, 2 * l3 + 16, 2 * l3 + 17]
}

pub const X86_FORMATS: &str = "umask=config:8-15 edge=config:18 inv=config:23 cmask=config:24-31";

pub struct Cpu {
    pub number: u32,
    pub socket: u32,
    pub die: Option<u32>,
    pub cluster: Option<u32>,
    pub core: u32,
    pub node: u32,
    /// The ID and the size in KiB of the L1d, L1i, L2 and L3.
    pub caches: [(u32, u32); 4],
}

pub struct Machine {
    sysfs: TempDir,
    cpu_id: String,
    online: Vec<u32>,
}

/// As the kernel writes it: `0-3,8`.
pub fn cpu_list(cpus: impl IntoIterator<Item = u32>) -> String {
    let cpus: Vec<u32> = cpus.into_iter().collect();
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|left, right| left + 1 == *right).map(range).collect::<Vec<_>>().join(",")
}

impl Machine {
    /// Family 17h: 2 sockets of 2 dies, each die a node with 2 L3s of 2 cores. CPUs N and N+16 share a core.
    pub fn zen() -> Self {
        Self::chiplets("AuthenticAMD-23-1-2", "slicemask=config:48-51 threadmask=config:56-63")
    }

    /// The shape of [`Self::zen`], with the events and the L3 fields of Zen 4.
    pub fn zen4() -> Self {
        let fields = "coreid=config:42-44 enallslices=config:46 enallcores=config:47 sliceid=config:48-50";
        Self::chiplets("AuthenticAMD-25-11-1", &format!("{fields} threadmask=config:56-57"))
    }

    fn chiplets(cpu_id: &str, l3_formats: &str) -> Self {
        let cpu = |number| {
            let core = number % 16;
            let caches = [(core, 32), (core, 64), (core, 512), (ZEN_L3_IDS[core as usize / 2], 8192)];
            Cpu { number, socket: core / 8, die: Some(core / 4), cluster: None, core: core % 8, node: core / 4, caches }
        };
        let (core_formats, plain) = (format!("event=config:0-7,32-35 {X86_FORMATS}"), "umask=config:8-15");
        Self::new(cpu_id, (0..32).map(cpu).collect())
            .with_pmu("cpu", RAW, &core_formats, &[("events/cpu-cycles", "event=0x76")])
            .with_pmu(
                "amd_l3",
                AMD_L3,
                &format!("event=config:0-7 {plain} {l3_formats}"),
                &[("cpumask", "0,2,4,6,8,10,12,14")],
            )
            .with_pmu("amd_df", AMD_DF, &format!("event=config:0-7,32-35,59-60 {plain}"), &[("cpumask", "0,8")])
    }

    /// Raptor Lake: CPUs 0-3 are two big cores, and 4-7 are small cores that share an L2.
    pub fn hybrid() -> Self {
        let cpu = |number| {
            let (core, l2, l1d) = if number < 4 { (number / 2, number / 2, 48) } else { (number, 2, 32) };
            let caches = [(core, l1d), (core, 32), (l2, 2048), (0, 24576)];
            Cpu { number, socket: 0, die: Some(0), cluster: Some(l2 * 8), core, node: 0, caches }
        };
        let formats = format!("event=config:0-7 {X86_FORMATS} offcore_rsp=config1:0-63 ldlat=config1:0-15");
        let big = [
            ("cpus", "0-3"),
            ("events/slots", "event=0x00,umask=0x4"),
            ("events/topdown-retiring", "event=0x00,umask=0x80"),
            ("events/topdown-bad-spec", "event=0x00,umask=0x81"),
            ("events/topdown-fe-bound", "event=0x00,umask=0x82"),
            ("events/topdown-be-bound", "event=0x00,umask=0x83"),
        ];
        let controller = [
            ("cpumask", "0"),
            ("events/cas_count_read", "event=0x04,umask=0x03"),
            ("events/cas_count_read.scale", "6.103515625e-5"),
            ("events/cas_count_read.unit", "MiB"),
        ];
        Self::new("GenuineIntel-6-B7-1", (0..8).map(cpu).collect())
            .with_pmu("cpu_core", RAW, &format!("{formats} frontend=config1:0-23"), &big)
            .with_pmu("cpu_atom", CPU_ATOM, &formats, &[("cpus", "4-7")])
            .with_pmu("uncore_imc_0", IMC[0], "event=config:0-7 umask=config:8-15", &controller)
            .with_pmu("uncore_imc_1", IMC[1], "event=config:0-7 umask=config:8-15", &controller)
    }

    /// Two sockets of two cores: CPUs 0-3, 8-11, 16-19 and 24-27. It reports no dies and no cache IDs.
    pub fn power9() -> Self {
        let cpu = |number| {
            let (core, socket) = (number / 8, number / 16);
            let caches = [(core, 32), (core, 32), (socket, 512), (socket, 10240)];
            Cpu { number, socket, die: None, cluster: None, core: core * 4, node: socket * 8, caches }
        };
        let hypervisor = [
            ("cpumask", "0"),
            ("interface/sockets", "2"),
            ("interface/chipspersocket", "1"),
            ("interface/coresperchip", "2"),
            ("events/PM_PB_CYC", "domain=1,offset=0x20,chip=?,lpar=0x0"),
        ];
        let formats = "domain=config:0-3 chip=config:16-31 core=config:16-31 offset=config:32-63 lpar=config1:0-15";
        Self::new("0x004e1202", (0..32).filter(|number| number % 8 < 4).map(cpu).collect())
            .with_pmu("cpu", RAW, "event=config:0-51", &[])
            .with_pmu("hv_24x7", HV_24X7, formats, &hypervisor)
            .without_cpu_files("cache/index*/id")
    }

    fn new(cpu_id: &str, cpus: Vec<Cpu>) -> Self {
        // The thousand files are made and removed several times faster in memory.
        Self::in_folder(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap(), cpu_id, &cpus)
    }

    /// A machine with these CPUs, and with no PMU but the kernel's own.
    pub fn in_folder(sysfs: TempDir, cpu_id: &str, cpus: &[Cpu]) -> Self {
        let online: Vec<u32> = cpus.iter().map(|cpu| cpu.number).collect();
        let machine = Self { sysfs, cpu_id: cpu_id.to_owned(), online };
        for name in ["online", "present", "possible"] {
            machine.write(&format!("devices/system/cpu/{name}"), cpu_list(machine.online.clone()));
        }
        let list = |test: &dyn Fn(&Cpu) -> bool| cpu_list(cpus.iter().filter(|cpu| test(cpu)).map(|cpu| cpu.number));
        for cpu in cpus {
            let write = |name: &str, text| machine.write(&format!("devices/system/cpu/cpu{}/{name}", cpu.number), text);
            let ids = [
                ("physical_package_id", Some(cpu.socket)),
                ("die_id", cpu.die),
                ("cluster_id", cpu.cluster),
                ("core_id", Some(cpu.core)),
            ];
            for (name, id) in ids {
                id.into_iter().for_each(|id| write(&format!("topology/{name}"), id.to_string()));
            }
            write("topology/thread_siblings_list", list(&|other| (other.socket, other.core) == (cpu.socket, cpu.core)));
            machine
                .write(&format!("devices/system/node/node{}/cpulist", cpu.node), list(&|other| other.node == cpu.node));
            for (index, kind) in [(1, "Data"), (1, "Instruction"), (2, "Unified"), (3, "Unified")].iter().enumerate() {
                let sharers = list(&|other| other.caches[index].0 == cpu.caches[index].0);
                machine.write_cache(cpu.number, index, *kind, cpu.caches[index], &sharers);
            }
        }
        machine.with_pmu("software", 1, "", &[]).with_pmu("breakpoint", 5, "", &[])
    }

    fn write_cache(&self, cpu: u32, index: usize, (level, kind): (u32, &str), (id, kib): (u32, u32), sharers: &str) {
        let write =
            |name, text: &str| self.write(&format!("devices/system/cpu/cpu{cpu}/cache/index{index}/{name}"), text);
        let ways = if level < 3 { 8 } else { 16 };
        write("type", kind);
        write("shared_cpu_list", sharers);
        write("size", &format!("{kib}K"));
        let sets = kib * 1024 / 64 / ways;
        let geometry = [("coherency_line_size", 64), ("ways_of_associativity", ways), ("number_of_sets", sets)];
        for (name, number) in [("level", level), ("id", id)].into_iter().chain(geometry) {
            write(name, &number.to_string());
        }
    }

    /// `path` starts at the root of sysfs.
    pub fn write(&self, path: &str, text: impl AsRef<str>) {
        let path = self.sysfs.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{}\n", text.as_ref())).unwrap();
    }

    fn matching(&self, pattern: &str) -> Vec<std::path::PathBuf> {
        let root = glob::Pattern::escape(self.sysfs.path().to_str().unwrap());
        let paths: Vec<_> = glob::glob(&format!("{root}/{pattern}")).unwrap().flatten().collect();
        assert!(!paths.is_empty(), "nothing matches {pattern}");
        paths
    }

    /// Removes what a glob matches, from the root of sysfs.
    pub fn without(self, pattern: &str) -> Self {
        for path in self.matching(pattern) {
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        }
        self
    }

    /// The same in every CPU's folder, as in `cache/index*/id`.
    pub fn without_cpu_files(self, pattern: &str) -> Self {
        self.without(&format!("devices/system/cpu/cpu[0-9]*/{pattern}"))
    }

    /// Overwrites what a glob matches in every CPU's folder.
    pub fn with_cpu_files(self, pattern: &str, text: &str) -> Self {
        for path in self.matching(&format!("devices/system/cpu/cpu[0-9]*/{pattern}")) {
            fs::write(path, format!("{text}\n")).unwrap();
        }
        self
    }

    /// `formats` is a list of `term=config:bits`, separated by spaces.
    pub fn with_pmu(self, name: &str, kind: u32, formats: &str, files: &[(&str, &str)]) -> Self {
        self.write(&format!("devices/{name}/type"), kind.to_string());
        for (term, bits) in formats.split_whitespace().map(|format| format.split_once('=').unwrap()) {
            self.write(&format!("devices/{name}/format/{term}"), bits);
        }
        files.iter().for_each(|(file, text)| self.write(&format!("devices/{name}/{file}"), text));
        let bus = self.sysfs.path().join("bus/event_source/devices");
        fs::create_dir_all(&bus).unwrap();
        symlink(format!("../../../devices/{name}"), bus.join(name)).unwrap();
        self
    }

    pub fn without_pmus(self, pattern: &str) -> Self {
        self.without(&format!("bus/event_source/devices/{pattern}")).without(&format!("devices/{pattern}"))
    }

    pub fn with_cpu_id(self, cpu_id: &str) -> Self {
        Self { cpu_id: cpu_id.to_owned(), ..self }
    }

    /// One L4 of 128 MiB for the whole machine.
    pub fn with_l4(self) -> Self {
        let all = cpu_list(self.online.clone());
        self.online.iter().for_each(|&cpu| self.write_cache(cpu, 4, (4, "Unified"), (0, 128 << 10), &all));
        self
    }

    /// Like the kernel, drops these CPUs' folders and takes them out of every list. An uncore
    /// `cpumask` is left for the caller to rewrite.
    pub fn with_offline(mut self, cpus: &[u32]) -> Self {
        self.online.retain(|cpu| !cpus.contains(cpu));
        for cpu in cpus {
            self = self.without(&format!("devices/system/cpu/cpu{cpu}/*"));
        }
        for path in ["cpu/online", "cpu/**/*_list", "node/*/cpulist"].map(|lists| format!("devices/system/{lists}")) {
            for path in self.matching(&path) {
                let text = fs::read_to_string(&path).unwrap();
                let ranges = text.trim().split(',').map(|part| part.split_once('-').unwrap_or((part, part)));
                let listed = ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap());
                fs::write(path, cpu_list(listed.filter(|cpu| !cpus.contains(cpu))) + "\n").unwrap();
            }
        }
        self
    }

    /// Gives it cgroups of its own: names, each with its visits as `tests/programs/fake_pmu.rs` reads them.
    pub fn with_cgroups(self, cgroups: &[(&str, &str)]) -> Self {
        self.write("fs/cgroup/cgroup.procs", "1");
        cgroups.iter().for_each(|(name, visits)| self.write(&format!("fs/cgroup/{name}/visits"), visits));
        self
    }

    pub fn online(&self) -> Vec<u32> {
        self.online.clone()
    }

    pub fn sysfs(&self) -> &str {
        self.sysfs.path().to_str().unwrap()
    }

    /// The value for `PERF_CPUID`.
    pub fn cpu_id(&self) -> &str {
        &self.cpu_id
    }
}
