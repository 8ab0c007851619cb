//! Two large servers, as the sysfs trees that perf and percache read.
//!
//! The numbers of CPUs, caches and PMUs are those of real two-socket machines. The PMUs' fields are those that the
//! kernel's drivers publish.

use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::Outcome;
use crate::support::RAW;
use crate::support::machine::{Cpu, Machine, X86_FORMATS, cpu_list};

/// Two sockets, each one NUMA node. As Linux numbers them, the second threads of all cores follow the first threads.
struct Shape {
    cores_per_socket: u32,
    cores_per_l3: u32,
    /// The sizes of the L1d, L1i, L2 and L3.
    kib: [u32; 4],
    has_clusters: bool,
}

impl Shape {
    fn cpus(&self) -> Vec<Cpu> {
        let cpu = |number| {
            let core = number % (2 * self.cores_per_socket);
            let (socket, [l1d, l1i, l2, l3]) = (core / self.cores_per_socket, self.kib);
            let caches = [(core, l1d), (core, l1i), (core, l2), (core / self.cores_per_l3, l3)];
            let (die, cluster) = (Some(socket), self.has_clusters.then_some(core));
            Cpu { number, socket, die, cluster, core: core % self.cores_per_socket, node: socket, caches }
        };
        (0..4 * self.cores_per_socket).map(cpu).collect()
    }

    /// The first CPU of each group of so many cores, as an uncore PMU's `cpumask` lists them.
    fn first_of_each(&self, cores: u32) -> String {
        cpu_list((0..2 * self.cores_per_socket).step_by(cores as usize))
    }

    /// The tests' machines have only the files that percache reads. This adds those that perf needs as well.
    fn machine(&self, sysfs: TempDir, cpu_id: &str) -> Outcome<Machine> {
        let cpus = self.cpus();
        let machine = Machine::in_folder(sysfs, cpu_id, &cpus);
        for cpu in &cpus {
            let folder = format!("devices/system/cpu/cpu{}", cpu.number);
            let neighbours = || cpus.iter().filter(|other| other.socket == cpu.socket);
            let socket = cpu_list(neighbours().map(|other| other.number));
            let core = cpu_list(neighbours().filter(|other| other.core == cpu.core).map(|other| other.number));
            let lists =
                [("core_cpus", &core), ("core_siblings", &socket), ("package_cpus", &socket), ("die_cpus", &socket)];
            for (name, list) in lists.into_iter().chain(self.has_clusters.then_some(("cluster_cpus", &core))) {
                machine.write(&format!("{folder}/topology/{name}_list"), list);
            }
            let (root, node) = (machine.sysfs(), format!("node{}", cpu.node));
            symlink(format!("../../node/{node}"), format!("{root}/{folder}/{node}"))?;
        }
        let files = [("cpu/smt/active", "1"), ("cpu/offline", ""), ("node/online", "0-1"), ("node/possible", "0-1")];
        files.iter().for_each(|(path, text)| machine.write(&format!("devices/system/{path}"), text));
        Ok(machine.with_pmu("tracepoint", 2, "", &[]))
    }
}

/// Adds PMUs to a machine, each with the next free type.
struct Pmus {
    machine: Machine,
    next_type: u32,
}

impl Pmus {
    /// `events` is a list of `name:contents`, separated by spaces, with one entry for each file in the folder `events`.
    fn add(self, name: &str, formats: &str, cpumask: Option<&str>, events: &str) -> Self {
        let kind = if name == "cpu" { RAW } else { self.next_type };
        let machine = self.machine.with_pmu(name, kind, formats, cpumask.map(|cpus| ("cpumask", cpus)).as_slice());
        for (event, contents) in events.split_whitespace().filter_map(|event| event.split_once(':')) {
            machine.write(&format!("devices/{name}/events/{event}"), contents);
        }
        Self { machine, next_type: self.next_type + 1 }
    }

    /// Several PMUs that differ only in the number at the end of their names.
    fn add_each(self, name: &str, numbers: std::ops::Range<u32>, formats: &str, cpumask: &str, events: &str) -> Self {
        numbers.fold(self, |pmus, number| pmus.add(&format!("{name}_{number}"), formats, Some(cpumask), events))
    }
}

fn energy(name: &str, code: u32) -> String {
    format!("energy-{name}:event={code:#x} energy-{name}.unit:Joules energy-{name}.scale:2.3283064365386962890625e-10 ")
}

/// 160 CPUs, two L3s and 89 uncore PMUs.
fn sapphire_rapids(sysfs: TempDir) -> Outcome<Machine> {
    const CORE_EVENTS: &str = "cpu-cycles:event=0x3c instructions:event=0xc0 ref-cycles:event=0x00,umask=0x03 \
        bus-cycles:event=0x3c,umask=0x01 branch-instructions:event=0xc4 branch-misses:event=0xc5 \
        cache-references:event=0x2e,umask=0x4f cache-misses:event=0x2e,umask=0x41 \
        mem-loads:event=0xcd,umask=0x1,ldlat=3 mem-loads-aux:event=0x03,umask=0x82 mem-stores:event=0xcd,umask=0x2 \
        slots:event=0x00,umask=0x4 topdown-retiring:event=0x00,umask=0x80 topdown-bad-spec:event=0x00,umask=0x81 \
        topdown-fe-bound:event=0x00,umask=0x82 topdown-be-bound:event=0x00,umask=0x83 \
        topdown-heavy-ops:event=0x00,umask=0x84 topdown-br-mispredict:event=0x00,umask=0x85 \
        topdown-fetch-lat:event=0x00,umask=0x86 topdown-mem-bound:event=0x00,umask=0x87 \
        tx-start:event=0xc9,umask=0x1 tx-commit:event=0xc9,umask=0x2 tx-abort:event=0xc9,umask=0x4 \
        tx-conflict:event=0x54,umask=0x1 tx-capacity-write:event=0x54,umask=0x2 tx-capacity-read:event=0x54,umask=0x80 \
        cycles-t:event=0x3c,in_tx=1 cycles-ct:event=0x3c,in_tx=1,in_tx_cp=1";
    const MEMORY_EVENTS: &str = "clockticks:event=0x01,umask=0x00 \
        cas_count_read:event=0x05,umask=0xcf cas_count_read.scale:6.103515625e-5 cas_count_read.unit:MiB \
        cas_count_write:event=0x05,umask=0xf0 cas_count_write.scale:6.103515625e-5 cas_count_write.unit:MiB";
    const UNCORE: &str = "event=config:0-7 edge=config:18 inv=config:23";

    let shape = Shape { cores_per_socket: 40, cores_per_l3: 40, kib: [48, 32, 2048, 99_840], has_clusters: true };
    let (sockets, cores, whole) = (shape.first_of_each(40), shape.first_of_each(1), "event=config:0-63");
    let core = format!(
        "event=config:0-7 {X86_FORMATS} pc=config:19 in_tx=config:32 in_tx_cp=config:33 offcore_rsp=config1:0-63 \
         ldlat=config1:0-15 frontend=config1:0-23"
    );
    let plain = format!("{UNCORE} umask=config:8-15,32-55 thresh=config:24-31");
    let cha = format!("{UNCORE} umask=config:8-15,32-63 thresh=config:24-31 tid_en=config:16 filter_tid=config1:0-9");
    let iio = format!("{UNCORE} umask=config:8-15 thresh=config:24-35 ch_mask=config:36-47 fc_mask=config:48-50");
    let pmus = Pmus { machine: shape.machine(sysfs, "GenuineIntel-6-8F-8")?, next_type: 10 }
        .add("cpu", &core, None, CORE_EVENTS)
        .add("msr", whole, None, "tsc:event=0x00 aperf:event=0x01 mperf:event=0x02 smi:event=0x04")
        .add("power", "event=config:0-7", Some(&sockets), &(energy("pkg", 2) + &energy("ram", 3)))
        .add("cstate_core", whole, Some(&cores), "c1-residency:event=0x00 c6-residency:event=0x02")
        .add("cstate_pkg", whole, Some(&sockets), "c2-residency:event=0x00 c6-residency:event=0x02")
        .add("uncore_pcu", &plain, Some(&sockets), "")
        .add_each("uncore_cha", 0..52, &cha, &sockets, "")
        .add_each("uncore_imc", 0..8, &plain, &sockets, MEMORY_EVENTS)
        .add_each("uncore_iio", 0..4, &iio, &sockets, "");
    let links = ["irp", "m2pcie", "m2m", "upi", "m3upi", "mdf"].map(|name| format!("uncore_{name}"));
    let machine = links.iter().fold(pmus, |pmus, name| pmus.add_each(name, 0..4, &plain, &sockets, "")).machine;
    machine.write("devices/cpu/caps/pmu_name", "sapphire_rapids");
    machine.write("devices/cpu/caps/max_precise", "3");
    Ok(machine)
}

/// 384 CPUs, 24 L3s and 26 uncore PMUs.
fn zen4(sysfs: TempDir) -> Outcome<Machine> {
    const CORE_EVENTS: &str = "cpu-cycles:event=0x76 instructions:event=0xc0 ref-cycles:event=0x120,umask=0x01 \
        branch-instructions:event=0xc2 branch-misses:event=0xc3 stalled-cycles-frontend:event=0xa9 \
        cache-references:event=0x60,umask=0xff cache-misses:event=0x64,umask=0x09";
    const L3: &str = "event=config:0-7 umask=config:8-15 coreid=config:42-44 enallslices=config:46 \
        enallcores=config:47 sliceid=config:48-50 threadmask=config:56-57";
    const MEMORY: &str = "event=config:0-7 rdwrmask=config:8-9";

    let shape = Shape { cores_per_socket: 96, cores_per_l3: 8, kib: [32, 32, 1024, 32_768], has_clusters: false };
    let sockets = shape.first_of_each(96);
    let pmus = Pmus { machine: shape.machine(sysfs, "AuthenticAMD-25-11-1")?, next_type: 10 }
        .add("cpu", &format!("event=config:0-7,32-35 {X86_FORMATS}"), None, CORE_EVENTS)
        .add("msr", "event=config:0-63", None, "tsc:event=0x00 aperf:event=0x01 mperf:event=0x02 irperf:event=0x06")
        .add("power", "event=config:0-7", Some(&sockets), &energy("pkg", 2))
        .add("ibs_fetch", "rand_en=config:57 l3missonly=config:59 swfilt=config2:0", None, "")
        .add("ibs_op", "cnt_ctl=config:19 l3missonly=config:16 swfilt=config2:0", None, "")
        .add("amd_l3", L3, Some(&shape.first_of_each(8)), "")
        .add("amd_df", "event=config:0-7,32-37 umask=config:8-15,24-27", Some(&sockets), "")
        .add_each("amd_umc", 0..12, MEMORY, "0", "")
        .add_each("amd_umc", 12..24, MEMORY, "96", "");
    Ok(pmus.machine)
}

/// Writes the tree into the folder as `sys`, and prints the machine's value for `PERF_CPUID`.
pub fn write(name: &str, folder: &Path) -> Outcome {
    let draft = tempfile::tempdir_in(folder)?;
    let machine = match name {
        "sapphire-rapids" => sapphire_rapids(draft)?,
        "zen4" => zen4(draft)?,
        _ => return Err(format!("No machine is named {name}.").into()),
    };
    std::fs::rename(machine.sysfs(), folder.join("sys"))?;
    println!("{}", machine.cpu_id());
    Ok(())
}
