//! Builds recordings of memory samples, as perf would write them, without percache's own writer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSegment, ObjectSymbol};
use tempfile::TempDir;

use super::encoding::{ATTR, Recording, SAMPLE, string, words};
use super::skip;

/// Parts of a data source, to be joined with `|`.
pub mod source {
    const fn hit(flag: u64, number: u64) -> u64 {
        (flag | 0x2) << 5 | number << 33
    }

    pub const L1: u64 = hit(0x8, 1);
    pub const L2: u64 = hit(0x20, 2);
    pub const L3: u64 = hit(0x40, 3);
    pub const RAM: u64 = hit(0x80, 0xd);
    /// These two as from Skylake on, with no flag of their own.
    pub const REMOTE_RAM: u64 = hit(0, 0xd) | 1 << 37;
    pub const REMOTE_CACHE: u64 = hit(0, 0xb) | 1 << 37;
    pub const L1_MISS: u64 = 0xc << 5 | 0xf << 33;
    pub const L3_MISS: u64 = 0x44 << 5 | 3 << 33;
    /// Zen 3's one source for its L3 and for the other cores that share it.
    pub const ZEN3_COMPLEX: u64 = hit(0x440, 0xb) | 1 << 43;
    pub const FORWARDED: u64 = 1 << 38;
    pub const NO_LEVEL: u64 = 1 << 5 | 0xf << 33;
    pub const HITM: u64 = 0x10 << 19;
    pub const LOCKED: u64 = 2 << 24;

    /// In place of the above on SPE: the codes of a Neoverse core.
    pub const SPE_L1: u64 = 0;
    pub const SPE_PEER_CORE: u64 = 9;
    pub const SPE_REMOTE: u64 = 13;
    pub const SPE_RAM: u64 = 14;
}

/// The process of a sample that names no other.
pub const PID: u32 = 100;

const LOAD: u64 = 2;
const STORE: u64 = 4;
pub const NEOVERSE_N1: u64 = 0x413f_d0c1;
const KERNEL: u16 = 1;
const USER: u16 = 2;
/// IDENTIFIER, IP, TID, TIME, CPU and PERIOD.
const PLAIN_FIELDS: u64 = 1 << 16 | 0x187;
/// ADDR, DATA_SRC, PHYS_ADDR and WEIGHT_STRUCT.
const MEMORY_FIELDS: u64 = 1 << 3 | 1 << 15 | 1 << 19 | 1 << 24;
const REGISTER_FIELD: u64 = 1 << 12;

#[derive(Clone, Copy)]
pub struct Sample {
    operation: u64,
    address: u64,
    physical: u64,
    ip: u64,
    pid: u32,
    tid: u32,
    cpu: u32,
    source: Option<u64>,
    weight: u32,
    instruction_latency: u16,
    /// SPE's events packet, where it should say more than whether the access missed L1.
    spe_events: Option<u16>,
    is_spe_atomic: bool,
    /// Innermost first, filled up with 0.
    callers: [u64; 8],
}

/// Unless told otherwise, an L1 hit with no weight, by the first thread of [`PID`] on CPU 0.
pub fn load(address: u64) -> Sample {
    Sample {
        operation: LOAD,
        address,
        physical: 0,
        ip: 0x1000,
        pid: PID,
        tid: PID,
        cpu: 0,
        source: None,
        weight: 0,
        instruction_latency: 0,
        spe_events: None,
        is_spe_atomic: false,
        callers: [0; 8],
    }
}

pub fn store(address: u64) -> Sample {
    Sample { operation: STORE, ..load(address) }
}

/// What IBS gives for an operation that touches no memory.
pub fn other_operation() -> Sample {
    Sample { operation: 1, ..load(0).from(source::NO_LEVEL) }
}

impl Sample {
    /// An address with its top bit set is the kernel's.
    pub fn ip(self, ip: u64) -> Self {
        Self { ip, ..self }
    }

    pub fn by(self, pid: u32, tid: u32) -> Self {
        Self { pid, tid, ..self }
    }

    pub fn cpu(self, cpu: u32) -> Self {
        Self { cpu, ..self }
    }

    /// See [`source`].
    pub fn from(self, source: u64) -> Self {
        Self { source: Some(source), ..self }
    }

    pub fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Return addresses, for [`Samples::with_call_chains`].
    pub fn called_by(mut self, callers: &[u64]) -> Self {
        self.callers[..callers.len()].copy_from_slice(callers);
        self
    }

    pub fn physical(self, physical: u64) -> Self {
        Self { physical, ..self }
    }

    pub fn spe_atomic(self) -> Self {
        Self { is_spe_atomic: true, ..self }
    }

    /// The SPE record of this sample.
    fn packets(self, time: u64) -> Vec<u8> {
        let state = if self.ip >> 63 == 1 { 0xc0 } else { 0x80 };
        let misses = self.source.is_some_and(|code| code != source::SPE_L1);
        let subclass = u64::from(self.operation == STORE) | if self.is_spe_atomic { 0b110 } else { 0 };
        let packets = [
            (0xb0, self.ip << 8 >> 8 | state << 56),
            (0x65, self.tid.into()),
            (if self.operation & (LOAD | STORE) == 0 { 0x4a } else { 0x49 }, subclass),
            (0x52, self.spe_events.unwrap_or(if misses { 0x1e } else { 0x16 }).into()),
            (0x98, self.weight.into()),
            (0xb2, self.address),
            (0xb3, self.physical),
            (0x43, self.source.unwrap_or(source::SPE_L1)),
            (0x71, time),
        ];
        let packet = |(header, value): (u8, u64)| [&[header], &value.to_le_bytes()[..1 << (header >> 4 & 3)]].concat();
        packets.map(packet).concat()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Memory,
    Spe,
    Plain,
    /// With the register RAX.
    Timer,
    /// Not for a file: the records that the kernel hands to percache's timer sampler. They name no event.
    RingBuffer,
}

/// Threads that each count in a loop, for [`Samples::spin`].
#[derive(Clone, Copy)]
pub struct Spin<'a> {
    /// Of CPU time, for each thread.
    pub milliseconds: u64,
    /// The CPU of each thread. Threads on the same one take turns.
    pub cpus: &'a [u32],
    /// From one thread's counter to the next, in bytes.
    pub stride: u64,
}

impl Spin<'_> {
    pub const CODE: std::ops::Range<u64> = 0x70_0000..0x70_1000;
    pub const DATA: std::ops::Range<u64> = 0x80_0000..0x80_1000;
    /// `lock incq (%rax)`, and a jump back to it.
    pub const ATOMIC_LOOP: [u8; 8] = [0xf0, 0x48, 0xff, 0x00, 0xeb, 0xfa, 0xcc, 0xcc];
    const PERIOD: u64 = 250_000;
}

/// Each record is a microsecond later than the one before, unless [`Samples::at`] moves the clock.
#[derive(Clone)]
pub struct Samples {
    kind: Kind,
    /// Name, type and config. An event's ID is its position, counted from 1.
    events: Vec<(&'static str, u32, u64)>,
    records: Vec<u8>,
    features: BTreeMap<u8, Vec<u8>>,
    time: u64,
    has_call_chains: bool,
    /// Of every event. SPE keeps its least latency there.
    config2: u64,
    attr_size: u64,
}

pub fn halves(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_ne_bytes()[..], &misc.to_ne_bytes(), &u16::try_from(body.len() + 8).unwrap().to_ne_bytes(), body].concat()
}

impl Samples {
    /// Four CPUs, of which 0 and 1 are node 0, and 2 and 3 are node 1.
    fn new(kind: Kind, arch: &str, cpuid: &str, events: &[(&'static str, u32, u64)]) -> Self {
        let features = [(6, string(arch)), (9, string(cpuid))].into();
        Self {
            kind,
            events: events.to_vec(),
            records: Vec::new(),
            features,
            time: 1_000_000_000,
            has_call_chains: false,
            config2: 0,
            attr_size: 136,
        }
        .with_cpus(4)
    }

    /// The first half of the CPUs are node 0, and the rest are node 1.
    pub fn with_cpus(self, count: u32) -> Self {
        let cpus = |node| format!("{}-{}", node * count / 2, (node + 1) * count / 2 - 1);
        let node = |number| [halves(&[number]), words(&[1 << 20, 1 << 19]), string(&cpus(number))].concat();
        self.feature(7, &halves(&[count, count])).feature(14, &[halves(&[2]), node(0), node(1)].concat())
    }

    pub fn intel() -> Self {
        let events = [("cpu/mem-loads,ldlat=30/P", 4, 0x1cd), ("cpu/mem-stores/P", 4, 0x82d0)];
        Self::new(Kind::Memory, "x86_64", "GenuineIntel,6,106,6", &events)
    }

    pub fn amd() -> Self {
        Self::new(Kind::Memory, "x86_64", "AuthenticAMD,25,17,1", &[("ibs_op//", 11, 0)])
            .feature(16, &[halves(&[1, 11]), string("ibs_op")].concat())
    }

    /// Each sample is an AUXTRACE record of its own.
    pub fn spe() -> Self {
        Self::spe_on(NEOVERSE_N1)
    }

    pub fn spe_on(midr: u64) -> Self {
        Self::spe_on_cpus(midr, 4)
    }

    pub fn spe_on_cpus(midr: u64, count: u32) -> Self {
        let cpus = (0..count.into()).flat_map(|cpu| [0x1010_1010_1010_1010, cpu, 4, midr, 9, 1024, 0]);
        let info: Vec<u64> = [2, 4, 9, count.into()].into_iter().chain(cpus).collect();
        Self::new(Kind::Spe, "aarch64", &format!("{midr:#018x}"), &[("arm_spe_0//", 9, 0x6_0000_0003)])
            .with_cpus(count)
            .record(79, 0, &words(&[0, 1, 0]))
            .record(70, 0, &[halves(&[4, 0]), words(&info)].concat())
    }

    /// Samples of `cycles`, with no address, weight or data source.
    pub fn cycles() -> Self {
        Self::new(Kind::Plain, "x86_64", "GenuineIntel,6,106,6", &[("cycles", 0, 0)])
    }

    /// As `perf record -e cpu-clock --user-regs=ax --switch-events` would record a command.
    pub fn timer() -> Self {
        Self::new(Kind::Timer, "x86_64", "GenuineIntel,6,106,6", &[("cpu-clock", 1, 0)])
    }

    /// The process runs the program at `path`, which generates the loop of [`Self::spin`].
    pub fn spinner(self, pid: u32, path: &str) -> Self {
        self.looping(pid, path, Spin::ATOMIC_LOOP)
    }

    /// Like [`Self::spinner`], with other code. The samples are at its fifth byte, and RAX points to the data.
    pub fn looping(self, pid: u32, path: &str, code: [u8; 8]) -> Self {
        let copy =
            [&words(&[Spin::CODE.start])[..], &0u16.to_ne_bytes(), &12u16.to_ne_bytes(), &code, &[0xcc; 4]].concat();
        let started = self.exec(pid, path.rsplit('/').next().unwrap()).map(pid, 0x40_0000..0x40_1000, 0, "r-xp", path);
        started.map(pid, Spin::CODE, 0, "r-xp", "//anon").sideband(20, USER, (pid, pid), &copy)
    }

    /// The timer's samples of new threads of one process.
    pub fn spin(self, pid: u32, spin: Spin) -> Self {
        let threads: Vec<(u32, u32)> = (pid + 1..).take(spin.cpus.len()).map(|tid| (pid, tid)).collect();
        threads.iter().fold(self, |samples, &(_, tid)| samples.fork(pid, pid, tid)).spin_as(&threads, spin)
    }

    /// `threads` has the process and the ID of each.
    pub fn spin_as(self, threads: &[(u32, u32)], spin: Spin) -> Self {
        self.spin_at(Spin::DATA.start, threads, spin)
    }

    /// `first` is the address of the first thread's counter.
    pub fn spin_at(mut self, first: u64, threads: &[(u32, u32)], Spin { milliseconds, cpus, stride }: Spin) -> Self {
        let step = if cpus.iter().all(|&cpu| cpu == cpus[0]) { Spin::PERIOD } else { Spin::PERIOD / cpus.len() as u64 };
        for _ in 0..milliseconds * 1_000_000 / Spin::PERIOD {
            for (index, (&(pid, tid), &cpu)) in (0..).zip(threads.iter().zip(cpus)) {
                self.time += step;
                let head = [words(&[1, Spin::CODE.start + 4]), halves(&[pid, tid]), words(&[self.time])].concat();
                let tail = [halves(&[cpu, 0]), words(&[Spin::PERIOD, 2, first + index * stride])].concat();
                self = self.record(SAMPLE, USER, &[head, tail].concat());
            }
        }
        self
    }

    pub fn feature(mut self, number: u8, body: &[u8]) -> Self {
        self.features.insert(number, body.to_vec());
        self
    }

    /// Comes before the first sample.
    pub fn with_call_chains(self) -> Self {
        Self { has_call_chains: true, ..self }
    }

    /// As perf opens SPE.
    pub fn with_latency_filter(self) -> Self {
        Self { config2: 30, events: vec![("arm_spe_0/min_latency=30/", 9, 0x6_0000_0003)], ..self }
    }

    pub fn without_feature(mut self, number: u8) -> Self {
        self.features.remove(&number);
        self
    }

    /// Sets the clock, in nanoseconds. It starts at one second.
    pub fn at(self, time: u64) -> Self {
        Self { time, ..self }
    }

    /// Any record, exactly as given.
    pub fn record(mut self, kind: u32, misc: u16, body: &[u8]) -> Self {
        self.records.extend(record(kind, misc, body));
        self
    }

    /// A record of the kernel's, which ends with its thread, time, CPU and event.
    pub fn sideband(self, kind: u32, misc: u16, thread: (u32, u32), body: &[u8]) -> Self {
        self.sideband_on(0, kind, misc, thread, body)
    }

    fn sideband_on(mut self, cpu: u32, kind: u32, misc: u16, (pid, tid): (u32, u32), body: &[u8]) -> Self {
        self.time += 1000;
        let event = if self.kind == Kind::RingBuffer { Vec::new() } else { words(&[1]) };
        let trailer = [halves(&[pid, tid]), words(&[self.time]), halves(&[cpu, 0]), event].concat();
        self.record(kind, misc, &[body, &trailer].concat())
    }

    pub fn comm(self, pid: u32, tid: u32, name: &str) -> Self {
        self.sideband(3, 0, (pid, tid), &[halves(&[pid, tid]), padded(name)].concat())
    }

    pub fn exec(self, pid: u32, name: &str) -> Self {
        self.sideband(3, 1 << 13, (pid, pid), &[halves(&[pid, pid]), padded(name)].concat())
    }

    /// A new thread if `pid` is `parent`, or else a new process.
    pub fn fork(self, parent: u32, pid: u32, tid: u32) -> Self {
        let body = [halves(&[pid, parent, tid, parent]), words(&[self.time + 1000])].concat();
        self.sideband(7, 0, (parent, parent), &body)
    }

    pub fn exit(self, pid: u32) -> Self {
        let body = [halves(&[pid; 4]), words(&[self.time + 1000])].concat();
        self.sideband(4, 0, (pid, pid), &body)
    }

    /// `access` is as in /proc/PID/maps, such as `rw-p`. `//anon`, `[heap]` and the like get no inode.
    pub fn map(self, pid: u32, range: std::ops::Range<u64>, offset: u64, access: &str, path: &str) -> Self {
        let is_file = path.starts_with('/') && !path.starts_with("//");
        let inode = if is_file { crc32fast::hash(path.as_bytes()).into() } else { 0 };
        let file = [halves(&[8 * u32::from(is_file), 0]), words(&[inode, 0])].concat();
        self.map_file(pid, range, offset, access, path, (0, &file))
    }

    /// `file` is a device and an inode, or else a build ID. `misc` has the flag that says which.
    fn map_file(
        self,
        pid: u32,
        range: std::ops::Range<u64>,
        offset: u64,
        access: &str,
        path: &str,
        (misc, file): (u16, &[u8]),
    ) -> Self {
        let has = |letter| u32::from(access.contains(letter));
        let body = [
            halves(&[pid, pid]),
            words(&[range.start, range.end - range.start, offset]),
            file.to_vec(),
            halves(&[has('r') | has('w') << 1 | has('x') << 2, 2 - has('s')]),
            padded(path),
        ];
        self.sideband(10, USER | misc | u16::from(has('x') == 0) << 13, (pid, pid), &body.concat())
    }

    pub fn anonymous(self, pid: u32, range: std::ops::Range<u64>) -> Self {
        self.map(pid, range.clone(), range.start, "rw-p", "//anon")
    }

    /// The process execs the program and maps all of it, and the recording holds its build id.
    pub fn program(self, pid: u32, program: &Program) -> Self {
        let (path, elf) = (program.path.to_str().unwrap(), object::File::parse(&*program.bytes).unwrap());
        let (mut samples, id) = (self.exec(pid, "program"), elf.build_id().unwrap().unwrap());
        for segment in elf.segments() {
            let (start, slack) = (segment.address(), segment.address() % 4096);
            let range = start - slack..(start + segment.size()).next_multiple_of(4096);
            let (offset, access) =
                (segment.file_range().0 - slack, ["rw-p", "r-xp"][range.contains(&elf.entry()) as usize]);
            samples = if samples.kind == Kind::RingBuffer {
                let mut file = [0; 24];
                file[0] = id.len() as u8;
                file[4..][..id.len()].copy_from_slice(id);
                samples.map_file(pid, range, offset, access, path, (1 << 14, &file))
            } else {
                samples.map(pid, range, offset, access, path)
            };
        }
        samples.build_id(path, id)
    }

    pub fn build_id(self, path: &str, id: &[u8]) -> Self {
        self.build_id_in(USER, path, id)
    }

    fn build_id_in(mut self, mode: u16, path: &str, id: &[u8]) -> Self {
        let mut field = [0; 24];
        field[..id.len()].copy_from_slice(id);
        field[20] = id.len() as u8;
        let body = [&halves(&[u32::MAX]), &field[..], &padded(path)].concat();
        self.features.entry(2).or_default().extend(record(0, mode | 1 << 15, &body));
        self
    }

    pub fn lost(self, count: u64) -> Self {
        self.sideband(13, 0, (PID, PID), &words(&[count]))
    }

    pub fn round(self) -> Self {
        self.record(68, 0, &[])
    }

    pub fn add(mut self, sample: Sample) -> Self {
        self.time += 1000;
        if self.kind == Kind::Spe {
            let packets = sample.packets(self.time);
            return self.aux(sample.cpu, &packets);
        }
        let Sample { operation, address, physical, ip, pid, tid, cpu, source, weight, callers, .. } = sample;
        let weights = u64::from(weight) | u64::from(sample.instruction_latency) << 32;
        let chain: Vec<u64> = [ip].into_iter().chain(callers).filter(|&address| address != 0).collect();
        // The stores are the last event, and the loads are the one before it.
        let id = (self.events.len() as u64 - u64::from(operation != STORE)).max(1);
        let of_memory = |values: &[u64]| if self.kind == Kind::Memory { words(values) } else { Vec::new() };
        let body = [
            words(&[id, ip]),
            halves(&[pid, tid]),
            words(&[self.time]),
            of_memory(&[address]),
            halves(&[cpu, 0]),
            words(&[4000]),
            if self.has_call_chains { [words(&[chain.len() as u64]), words(&chain)].concat() } else { Vec::new() },
            of_memory(&[weights, operation | source.unwrap_or(source::L1), physical]),
        ];
        self.record(SAMPLE, 1 << 14 | if ip >> 63 == 1 { KERNEL } else { USER }, &body.concat())
    }

    pub fn repeat(self, times: usize, sample: Sample) -> Self {
        (0..times).fold(self, |samples, _| samples.add(sample))
    }

    /// An AUXTRACE record with these bytes of trace, padded to a multiple of eight.
    pub fn aux(mut self, cpu: u32, trace: &[u8]) -> Self {
        let (size, offset) = (trace.len().next_multiple_of(8), self.records.len() as u64);
        let body = [words(&[size as u64, offset, self.time]), halves(&[cpu, u32::MAX, cpu, 0])].concat();
        self.records.extend([&record(71, 0, &body), trace, &vec![0; size - trace.len()]].concat());
        self
    }

    fn attrs(&self) -> Vec<Vec<u8>> {
        let fields = PLAIN_FIELDS
            | u64::from(self.has_call_chains) << 5
            | match self.kind {
                Kind::Memory | Kind::Spe => MEMORY_FIELDS,
                Kind::Plain => 0,
                Kind::Timer | Kind::RingBuffer => REGISTER_FIELD,
            };
        let (precise, sample_id_all, from_exec_with_switches) = (2 << 15, 1 << 18, 1 << 1 | 1 << 12 | 1 << 26);
        let (period, flags, registers) = match self.kind {
            Kind::Timer => (Spin::PERIOD, sample_id_all | from_exec_with_switches, 1),
            _ => (4000, sample_id_all | precise, 0),
        };
        let attr = |&(_, kind, config): &(&str, u32, u64)| {
            let head = [halves(&[kind, self.attr_size as u32]), words(&[config, period, fields, 0, flags])];
            let mut attr = [head.concat(), words(&[0, 0, self.config2, 0, registers])].concat();
            attr.resize(self.attr_size as usize, 0);
            attr
        };
        self.events.iter().map(attr).collect()
    }

    fn all_features(&self) -> BTreeMap<u8, Vec<u8>> {
        let mut described = halves(&[self.events.len() as u32, self.attr_size as u32]);
        for (id, (attr, (name, ..))) in (1..).zip(self.attrs().into_iter().zip(&self.events)) {
            described.extend([attr, halves(&[1]), string(name), words(&[id])].concat());
        }
        let mut features = self.features.clone();
        features.insert(12, described);
        features
    }

    pub fn file(&self) -> Recording {
        let (count, features) = (self.events.len() as u64, self.all_features());
        let (attrs_at, each) = (104 + 8 * count, self.attr_size + 16);
        let (data_at, data_size) = (attrs_at + count * each, self.records.len() as u64);
        let present = features.keys().map(|number| 1 << number).sum();
        let mut bytes = b"PERFILE2".to_vec();
        bytes.extend(words(&[104, each, attrs_at, count * each, data_at, data_size, 0, 0, present, 0, 0, 0]));
        bytes.extend(words(&(1..=count).collect::<Vec<_>>()));
        for (index, attr) in (0..).zip(self.attrs()) {
            bytes.extend([attr, words(&[104 + 8 * index, 8])].concat());
        }
        bytes.extend(&self.records);
        let mut at = (bytes.len() + 16 * features.len()) as u64;
        for body in features.values() {
            bytes.extend(words(&[at, body.len() as u64]));
            at += body.len() as u64;
        }
        bytes.extend(features.into_values().flatten());
        Recording(bytes)
    }

    pub fn pipe(&self) -> Recording {
        let mut bytes = [b"PERFILE2".to_vec(), words(&[16])].concat();
        for (id, attr) in (1..).zip(self.attrs()) {
            bytes.extend(record(ATTR, 0, &[attr, words(&[id])].concat()));
        }
        for (number, mut body) in self.all_features() {
            body.resize(body.len().next_multiple_of(8), 0);
            bytes.extend(record(80, 0, &[words(&[number.into()]), body].concat()));
        }
        Recording([&bytes[..], &self.records].concat())
    }
}

#[allow(dead_code, reason = "only bench/generator uses these")]
impl Sample {
    /// The cycles from the instruction's dispatch to its retirement, which Sapphire Rapids and IBS report.
    pub fn instruction_latency(self, instruction_latency: u16) -> Self {
        Self { instruction_latency, ..self }
    }

    pub fn spe_events(self, events: u16) -> Self {
        Self { spe_events: Some(events), ..self }
    }
}

#[allow(dead_code, reason = "only bench/generator uses these")]
impl Samples {
    pub fn sapphire_rapids() -> Self {
        let events =
            [("cpu/mem-loads-aux/", 4, 0x8203), ("cpu/mem-loads,ldlat=30/", 4, 0x1cd), ("cpu/mem-stores/P", 4, 0x2cd)];
        Self::new(Kind::Memory, "x86_64", "GenuineIntel,6,143,8", &events)
    }

    /// perf 6.1 refuses a file whose attributes are longer than those that it knows.
    pub fn readable_by_old_perf(self) -> Self {
        Self { attr_size: 128, ..self }
    }

    /// Records for `FAKE_PMU_RECORDS` of `tests/programs/fake_sampler.rs`. [`Self::take_records`] gives them.
    pub fn ring_buffer() -> Self {
        Self::new(Kind::RingBuffer, "x86_64", "", &[])
    }

    pub fn take_records(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.records)
    }

    /// Maps a kernel that starts at a symbol which no real one has. perf would otherwise name its samples from the
    /// kernel of the machine that reads the recording.
    pub fn kernel(self, range: std::ops::Range<u64>) -> Self {
        let place = words(&[range.start, range.end - range.start, range.start]);
        let body = [halves(&[u32::MAX, 0]), place, padded("[kernel.kallsyms]_made_up")].concat();
        self.sideband(1, KERNEL, (u32::MAX, 0), &body).build_id_in(KERNEL, "[kernel.kallsyms]", &[0x5a; 20])
    }

    pub fn switch(self, cpu: u32, thread: (u32, u32), is_out: bool) -> Self {
        self.sideband_on(cpu, 14, u16::from(is_out) << 13, thread, &[])
    }

    /// A timer's sample for [`Self::ring_buffer`]. The registers are in perf's order.
    pub fn interrupt(self, cpu: u32, (pid, tid): (u32, u32), ip: u64, registers: &[u64], stack: &[u64]) -> Self {
        let (has_64_bits, stack_bytes) = (2, words(&[8 * stack.len() as u64]));
        let head = [words(&[ip]), halves(&[pid, tid]), words(&[self.time]), halves(&[cpu, 0])].concat();
        let state = [words(&[Spin::PERIOD, has_64_bits]), words(registers)].concat();
        self.record(SAMPLE, USER, &[head, state, stack_bytes.clone(), words(stack), stack_bytes].concat())
    }

    /// Adds what one CPU has sampled, each sample with its time. On SPE they share one AUXTRACE record.
    pub fn add_buffer(self, cpu: u32, timed: &[(u64, Sample)]) -> Self {
        if self.kind == Kind::Spe {
            let trace: Vec<u8> = timed.iter().flat_map(|&(time, sample)| sample.packets(time)).collect();
            return self.aux(cpu, &trace);
        }
        timed.iter().fold(self, |samples, &(time, sample)| samples.at(time - 1000).add(sample.cpu(cpu)))
    }
}

/// A C program at a fixed address, for samples to point into.
pub struct Program {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    _folder: Option<TempDir>,
}

impl Program {
    /// From `program.c`. Without a C compiler, says that the test is skipped.
    pub fn compile(source: &str, flags: &str) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let program = Self::compile_in(folder.path(), source, flags)?;
        Some(Self { _folder: Some(folder), ..program })
    }

    /// Like [`Self::compile`], but the source and the program stay in this folder.
    pub fn compile_in(folder: &Path, source: &str, flags: &str) -> Option<Self> {
        std::fs::write(folder.join("program.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-fno-pie", "-no-pie", "-Wl,--build-id", "-o", "program", "program.c"]).args(flags.split_whitespace());
        let Ok(output) = cc.current_dir(folder).output() else {
            skip("there is no cc");
            return None;
        };
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let path = folder.join("program");
        Some(Self { bytes: std::fs::read(&path).unwrap(), path, _folder: None })
    }

    #[track_caller]
    pub fn address(&self, symbol: &str) -> u64 {
        object::File::parse(&*self.bytes).unwrap().symbol_by_name(symbol).expect(symbol).address()
    }
}
