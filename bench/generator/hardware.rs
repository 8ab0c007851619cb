//! Makes up what `perf c2c record` would write on each kind of hardware.
//!
//! Two processes run program.c on 16 CPUs in two NUMA nodes. About a third of their accesses go to a few contended
//! cache lines. Most others go to a large heap, in which each line gets only a few samples. The rest go to the stacks,
//! the kernel, and addresses that no mapping covers.
//!
//! As in a real file, the samples of each CPU come in runs, so the file is not in the order of time.

use std::path::Path;
use std::str::FromStr;

use fastrand::Rng;

use crate::program::{Server, Variables};
use crate::support::encoding::words;
use crate::support::samples::{NEOVERSE_N1, Sample, Samples, load, other_operation, source, store};
use crate::{Outcome, pick, skewed};

const CPUS: u32 = 16;
/// Threads 0 to 11 belong to the parent, and the other four to its child.
const PARENT: u32 = 7000;
const CHILD: u32 = PARENT + 12;
const SAMPLES_PER_ROUND: u64 = 16_384;
/// From one sample of the machine to the next, in nanoseconds.
const STEP: u64 = 15_000;

const HEAP: u64 = 0x7e00_0000_0000;
/// A file that both processes map.
const QUEUE: u64 = 0x7d00_0000_0000;
const STACKS: u64 = 0x7f00_0000_0000;
const STACK_BYTES: u64 = 8 << 20;
const UNMAPPED: u64 = 0x6000_0000_0000;
const KERNEL_CODE: u64 = 0xffff_ffff_8100_0000;
const KERNEL_DATA: u64 = 0xffff_8881_0000_0000;
const NODE_BYTES: u64 = 64 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Intel,
    SapphireRapids,
    Amd,
    Spe,
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name {
            "intel" => Self::Intel,
            "intel-spr" => Self::SapphireRapids,
            "amd" => Self::Amd,
            "spe" => Self::Spe,
            _ => return Err(format!("No kind of recording is named {name}.")),
        })
    }
}

/// Where an access found its data. A peer is another core that had changed the line.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    L1,
    FillBuffer,
    L2,
    L3,
    Peer,
    Ram,
    RemotePeer,
    RemoteRam,
}

use Level::{FillBuffer, L1, L2, L3, Peer, Ram, RemotePeer, RemoteRam};

/// How often each level answers, for each sort of data.
type Levels = &'static [(u32, Level)];
const CONTENDED: Levels = &[(22, L1), (22, FillBuffer), (4, L2), (10, L3), (28, Peer), (14, RemotePeer)];
const COLD: Levels =
    &[(150, L1), (230, FillBuffer), (110, L2), (230, L3), (9, Peer), (160, Ram), (4, RemotePeer), (110, RemoteRam)];
const WARM: Levels = &[(70, L1), (15, FillBuffer), (15, L2)];

struct Access {
    ip: u64,
    address: u64,
    is_store: bool,
    is_locked: bool,
    level: Level,
    misses_tlb: bool,
    /// In cycles.
    latency: u32,
}

struct Workload {
    server: Server,
    variables: Variables,
    heap_lines: u64,
    random: Rng,
}

impl Workload {
    fn access(&mut self, thread: u64) -> Access {
        let (random, Variables { workers, padded_workers, server, session }) = (&mut self.random, &self.variables);
        let (word, own_lines) = (8 * random.u64(..2), self.heap_lines.div_ceil(CPUS.into()));
        // A thread mostly keeps to its own part of the heap, and otherwise uses that of a neighbour.
        let owner = if random.u32(..8) == 0 { thread ^ 1 } else { thread };
        let line = owner * own_lines + random.u64(..own_lines);
        // A line of the heap holds one type. One loop reads its first word, and another changes its second.
        let (in_heap, reader) = (HEAP + 64 * line, ["scan", "look_up", "chase"][line as usize % 3]);
        // The work, the address, the levels, and the percentage of the samples that are stores.
        let (work, address, levels, stores) = match random.u32(..100) {
            0..14 => ("count", workers + 16 * thread, CONTENDED, 40),
            14..20 => ("retain", *session, CONTENDED, 40),
            20..28 if thread == 0 => ("accept", server + 8, CONTENDED, 60),
            20..28 => ("check_limit", *server, CONTENDED, 0),
            28..33 => ("update", QUEUE + 64 * (thread % 2) + 8 * (thread / 2), CONTENDED, 50),
            33..35 => ("count_padded", padded_workers + 64 * thread, WARM, 50),
            35..41 => ("compute", STACKS + (thread + 1) * STACK_BYTES - 64 * random.u64(1..8) + word, WARM, 45),
            41..44 => ("kernel", KERNEL_DATA + 64 * skewed(random, 128) + word, COLD, 30),
            44..45 => ("chase", UNMAPPED + 64 * random.u64(..128), COLD, 0),
            45..63 => ("update", in_heap + 8, COLD, 70),
            _ => (reader, in_heap, COLD, 0),
        };
        let ip = match work {
            "kernel" => KERNEL_CODE + 0x1234 * (address / 64 % 32),
            // The byte before a site has the function and the source line of the access.
            _ => self.server.hottest_site(work).ip - 1,
        };
        let level = pick(random, levels);
        let usual = [32.0, 60.0, 40.0, 80.0, 110.0, 220.0, 320.0, 380.0][level as usize];
        Access {
            ip,
            address,
            is_store: random.u32(..100) < stores,
            is_locked: matches!(work, "count" | "count_padded" | "retain" | "accept"),
            level,
            misses_tlb: level >= Ram && random.u32(..4) == 0,
            // Latencies have a long tail.
            latency: (usual * (1.0 - 0.4 * (1.0 - random.f64()).ln())) as u32,
        }
    }

    fn sample(&mut self, kind: Kind, thread: u32) -> Sample {
        let (access, pid) = (self.access(thread.into()), if PARENT + thread < CHILD { PARENT } else { CHILD });
        // A private page has another frame in each process. The frames are scattered over both nodes.
        let is_shared = access.address & !0xfff == QUEUE || access.address >= KERNEL_DATA;
        let page = access.address >> 12 ^ if is_shared { 0 } else { u64::from(pid) << 40 };
        let frame = Rng::with_seed(page).u64(1..2 * NODE_BYTES / 4096);
        let plain = if access.is_store { store(access.address) } else { load(access.address) };
        let plain = plain.physical(frame << 12 | access.address & 0xfff);
        let sample = match kind {
            Kind::Intel | Kind::SapphireRapids => access.by_pebs(plain, kind, &mut self.random),
            // IBS samples operations of every sort, and about half of them touch no memory.
            Kind::Amd if self.random.bool() => other_operation(),
            Kind::Amd => access.by_ibs(plain, &mut self.random),
            Kind::Spe => access.by_spe(plain),
        };
        sample.ip(access.ip).by(pid, PARENT + thread)
    }
}

/// Parts of a data source that the tests' builder has no name for.
const FILL_BUFFER: u64 = 0x12 << 5 | 0xc << 33;
const NO_SNOOP: u64 = 0x2 << 19;
const SNOOP_HIT: u64 = 0x4 << 19;
const TLB_HIT: u64 = 0x1a << 26;
const TLB_MISS: u64 = 0x14 << 26;
const BLOCKED_BY_DATA: u64 = 2 << 40;
const BLOCKED_BY_ADDRESS: u64 = 4 << 40;
const OTHER_SOCKET: u64 = 3 << 43;

impl Access {
    fn source(&self) -> u64 {
        let level = match self.level {
            L1 => source::L1 | NO_SNOOP,
            FillBuffer => FILL_BUFFER | NO_SNOOP,
            L2 => source::L2 | NO_SNOOP,
            L3 => source::L3 | NO_SNOOP,
            Peer => source::L3 | source::HITM,
            Ram => source::RAM | SNOOP_HIT,
            RemotePeer => source::REMOTE_CACHE | source::HITM,
            RemoteRam => source::REMOTE_RAM | NO_SNOOP,
        };
        level | if self.misses_tlb { TLB_MISS } else { TLB_HIT } | if self.is_locked { source::LOCKED } else { 0 }
    }

    fn by_pebs(&self, sample: Sample, kind: Kind, random: &mut Rng) -> Sample {
        match kind {
            // Before Sapphire Rapids, a store has no latency, and says only whether it hit L1.
            Kind::Intel if self.is_store => sample.from(if self.level <= L2 { source::L1 } else { source::L1_MISS }),
            Kind::Intel => sample.from(self.source()).weight(self.latency),
            _ => {
                let blocked = pick(random, &[(94, 0), (4, BLOCKED_BY_DATA), (2, BLOCKED_BY_ADDRESS)]);
                let sample = sample.from(self.source() | if self.is_store { 0 } else { blocked });
                sample.weight(self.latency).instruction_latency(self.latency as u16 + 5)
            }
        }
    }

    fn by_ibs(&self, sample: Sample, random: &mut Rng) -> Sample {
        let remote = match self.level {
            RemotePeer => 0x400 << 5 | OTHER_SOCKET,
            RemoteRam => 0x100 << 5 | OTHER_SOCKET,
            _ => 0,
        };
        match (self.is_store, self.level) {
            (_, L1) => sample.from(self.source()),
            (true, FillBuffer | L2) => sample.from(self.source()),
            (true, _) => sample.from(source::NO_LEVEL),
            // Only a load that misses L1 has a latency.
            (false, _) => {
                let retired = self.latency as u16 + random.u16(10..13);
                sample.from(self.source() | remote).weight(self.latency).instruction_latency(retired)
            }
        }
    }

    fn by_spe(&self, sample: Sample) -> Sample {
        let code = match self.level {
            L1 | FillBuffer => source::SPE_L1,
            L2 => 8,
            L3 => 11,
            Peer => source::SPE_PEER_CORE,
            Ram => source::SPE_RAM,
            RemotePeer | RemoteRam => source::SPE_REMOTE,
        };
        // Every sample has retired, and has used L1 and the TLB. The other bits are for a miss in L1, a walk of the
        // page tables, an access to the last level, a miss there, and an access to another socket.
        let bits = [
            (3, self.level >= L2),
            (5, self.misses_tlb),
            (8, self.level >= L3),
            (9, self.level >= Ram),
            (10, self.level > Ram),
        ];
        let events = bits.into_iter().fold(0x16, |events, (bit, is_set)| events | u16::from(is_set) << bit);
        sample.from(code).spe_events(events).weight(self.latency)
    }
}

/// The machine, and the records with which the processes and their threads start.
fn start(kind: Kind, workload: &Workload) -> Samples {
    let machine = match kind {
        Kind::Intel => Samples::intel(),
        Kind::SapphireRapids => Samples::sapphire_rapids(),
        Kind::Amd => Samples::amd(),
        Kind::Spe => Samples::spe_on_cpus(NEOVERSE_N1, CPUS).with_latency_filter(),
    };
    // The version, the size of a block of memory, and for each node a bitmap of its blocks.
    let memory_nodes = words(&[1, NODE_BYTES, 2, 0, 64, 64, 0b01, 1, 64, 64, 0b10]);
    let heap_bytes = (64 * (workload.heap_lines + u64::from(CPUS))).next_multiple_of(4096);
    let parent = machine
        .readable_by_old_perf()
        .with_cpus(CPUS)
        .feature(22, &memory_nodes)
        .kernel(KERNEL_CODE..KERNEL_CODE + (32 << 20))
        .program(PARENT, &workload.server.program)
        .anonymous(PARENT, HEAP..HEAP + heap_bytes)
        .map(PARENT, QUEUE..QUEUE + 4096, 0, "rw-s", "/dev/shm/queue");
    let stacks = (0..CPUS.into()).map(|thread: u64| STACKS + thread * STACK_BYTES);
    let parent = stacks.fold(parent, |samples, stack| samples.anonymous(PARENT, stack..stack + STACK_BYTES));
    (PARENT + 1..PARENT + CPUS).fold(parent, |samples, tid| match tid {
        ..CHILD => samples.fork(PARENT, PARENT, tid),
        CHILD => samples.fork(PARENT, CHILD, tid),
        _ => samples.fork(CHILD, CHILD, tid),
    })
}

/// Writes `perf.data` and the program into the folder. The same arguments give the same samples.
pub fn write(kind: Kind, count: u64, heap_lines: u64, folder: &Path) -> Outcome {
    let server = Server::compile(folder, 1)?;
    let variables = Variables::of(&server.program);
    let mut workload = Workload { server, variables, heap_lines: heap_lines.max(1), random: Rng::with_seed(1) };
    let (mut samples, mut cpu_of_thread) = (start(kind, &workload), Vec::from_iter(0..CPUS as usize));
    for first in (0..count).step_by(SAMPLES_PER_ROUND as usize) {
        let mut buffers = vec![Vec::new(); CPUS as usize];
        for number in first..count.min(first + SAMPLES_PER_ROUND) {
            let (thread, time) = (workload.random.u32(..CPUS), 1_001_000_000 + number * STEP);
            buffers[cpu_of_thread[thread as usize]].push((time, workload.sample(kind, thread)));
            // Now and then the scheduler moves two threads.
            if workload.random.u32(..32) == 0 {
                cpu_of_thread.swap(thread as usize, workload.random.usize(..CPUS as usize));
            }
        }
        let filled = (0..).zip(&buffers).filter(|(_, buffer)| !buffer.is_empty());
        samples = filled.fold(samples, |samples, (cpu, buffer)| samples.add_buffer(cpu, buffer)).round();
    }
    Ok(std::fs::write(folder.join("perf.data"), samples.file().0)?)
}
