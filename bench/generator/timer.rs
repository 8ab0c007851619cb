//! Has percache's own recorder write a timer recording of 64 threads.
//!
//! The recorder runs on a fake kernel, which hands it made-up records: samples with registers and a stack, and context
//! switches. It decodes program.c at each sample as it would any program. So the file has the accesses, callers and
//! stored names that today's recorder writes, whatever their format is.
//!
//! Each thread stays in one loop for a few milliseconds and then takes another. In between, it calls the short functions
//! that share cache lines. Now and then it sleeps, and wakes up on another CPU.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;

use crate::program::{Server, Site, Variables};
use crate::support::samples::Samples;
use crate::{Outcome, pick};

const THREADS: u32 = 64;
const CPUS: u32 = 80;
const MODULES: u32 = 100;
/// In nanoseconds, as the recorder's default.
const PERIOD: u64 = 250_000;

/// Each thread has an arena for each of its four arrays, and all threads read one hash table.
const HEAP: u64 = 0x7e00_0000_0000;
const ARRAY_BYTES: u64 = 16 << 20;
const ARENA_BYTES: u64 = 4 * ARRAY_BYTES;
const TABLE: u64 = 0x7d00_0000_0000;
const TABLE_BYTES: u64 = 256 << 20;
const STACKS: u64 = 0x7f00_0000_0000;
const STACK_BYTES: u64 = 8 << 20;

/// The registers of a sample, in perf's order.
const REGISTERS: [&str; 18] = [
    "%rax", "%rbx", "%rcx", "%rdx", "%rsi", "%rdi", "%rbp", "%rsp", "%rip", "flags", "%r8", "%r9", "%r10", "%r11",
    "%r12", "%r13", "%r14", "%r15",
];

const LOOPS: [(u32, &str); 5] = [(20, "scan"), (20, "look_up"), (12, "chase"), (18, "update"), (30, "compute")];

struct Thread<'a> {
    number: u32,
    /// `None` while it sleeps.
    cpu: Option<u32>,
    /// The loop that it is in, and who called that.
    work: &'static str,
    site: &'a Site,
    caller: &'a Site,
    /// How far it has come in its arrays, in bytes.
    position: u64,
}

impl<'a> Thread<'a> {
    fn start_job(number: u32, cpu: Option<u32>, server: &'a Server, random: &mut Rng) -> Self {
        let work = pick(random, &LOOPS);
        // As in most programs, a few loops take much of the time.
        let site = if random.bool() { server.hottest_site(work) } else { server.site(work, random) };
        Self { number, cpu, work, site, caller: server.site("caller", random), position: 0 }
    }

    /// Where the timer interrupts the thread, and the three values of that site.
    fn advance(&mut self, server: &'a Server, variables: &Variables, random: &mut Rng) -> (&'a Site, [u64; 3]) {
        let number = u64::from(self.number);
        let call = match random.u32(..100) {
            0..15 => Some(("count", variables.workers + 16 * number)),
            15 => Some(("count_padded", variables.padded_workers + 64 * number)),
            16..18 => Some(("retain", variables.session)),
            18..70 if number == 0 => Some(("accept", variables.server)),
            18..21 => Some(("check_limit", variables.server)),
            _ => None,
        };
        if let Some((work, address)) = call {
            return (server.site(work, random), [address, 0, 0]);
        }
        self.position = (self.position + 128 * random.u64(4000..8000)) % ARRAY_BYTES;
        let array = |index| HEAP + number * ARENA_BYTES + index * ARRAY_BYTES;
        let values = match self.work {
            "scan" => [array(0) + self.position, array(1), 0],
            "update" => [array(1) + self.position + 32 * random.u64(..4), array(2), 0],
            "chase" => [array(2) + 64 * random.u64(..ARRAY_BYTES / 64), 0, 0],
            "look_up" => [TABLE + 16 * random.u64(..TABLE_BYTES / 16), array(3) + self.position / 16, array(4)],
            _ => [0; 3],
        };
        (self.site, values)
    }

    fn registers(&self, site: &Site, values: [u64; 3]) -> [u64; 18] {
        let stack_pointer = STACKS + u64::from(self.number + 1) * STACK_BYTES - 4096 - 8;
        REGISTERS.map(|name| match name {
            "%rsp" => stack_pointer,
            "%rip" => site.ip,
            "flags" => 0x202,
            _ => site.operands.iter().position(|operand| operand == name).map_or(1000, |index| values[index]),
        })
    }
}

/// The records with which the process and its threads start.
fn start(pid: u32, server: &Server) -> Samples {
    let process = Samples::ring_buffer().program(pid, &server.program).anonymous(pid, TABLE..TABLE + TABLE_BYTES);
    (0..THREADS).fold(process, |records, number| {
        let (arena, stack) = (HEAP + u64::from(number) * ARENA_BYTES, STACKS + u64::from(number) * STACK_BYTES);
        let mapped = records.anonymous(pid, arena..arena + ARENA_BYTES).anonymous(pid, stack..stack + STACK_BYTES);
        mapped.fork(pid, pid, pid + 1 + number)
    })
}

fn write_records(pid: u32, server: &Server, samples: u64, out: &mut impl Write) -> Outcome {
    let (random, variables) = (&mut Rng::with_seed(1), Variables::of(&server.program));
    let (mut records, main) = (start(pid, server), server.site("main", random));
    let mut threads: Vec<_> = (0..THREADS).map(|number| Thread::start_job(number, None, server, random)).collect();
    let (mut idle_cpus, mut time, mut left) = (Vec::from_iter(0..CPUS), 1_001_000_000, samples);
    for turn in (0..threads.len()).cycle() {
        time += PERIOD / u64::from(THREADS);
        records = records.at(time + random.u64(..1000));
        let thread = &mut threads[turn];
        let ids = (pid, pid + 1 + thread.number);
        match thread.cpu {
            _ if left == 0 => break,
            None if random.bool() => {}
            None => {
                let cpu = idle_cpus.swap_remove(random.usize(..idle_cpus.len()));
                (thread.cpu, records) = (Some(cpu), records.switch(cpu, ids, false));
            }
            Some(cpu) => {
                let (site, values) = thread.advance(server, &variables, random);
                // The sampled functions push nothing, and their callers push one word to align the stack.
                let mut stack = [0; 32];
                (stack[0], stack[2]) = (thread.caller.ip, main.ip);
                records = records.interrupt(cpu, ids, site.ip, &thread.registers(site, values), &stack);
                left -= 1;
                if random.u32(..8) == 0 {
                    *thread = Thread {
                        position: thread.position,
                        ..Thread::start_job(thread.number, Some(cpu), server, random)
                    };
                }
                if random.u32(..20) == 0 {
                    idle_cpus.push(cpu);
                    (thread.cpu, records) = (None, records.switch(cpu, ids, true));
                }
            }
        }
        if turn == 0 {
            out.write_all(&records.take_records())?;
        }
    }
    Ok(out.write_all(&records.exit(pid).take_records())?)
}

/// Writes `perf.data` and the program into the folder. `launcher` and its arguments must start percache on a machine
/// with at least [`CPUS`] CPUs, and with `tests/programs/fake_sampler.rs` preloaded.
pub fn record(samples: u64, folder: &Path, launcher: &str, arguments: &[&str]) -> Outcome {
    if !cfg!(target_arch = "x86_64") {
        return Err("The timer recording has the registers of x86-64, so it can be made only there.".into());
    }
    let server = Server::compile(folder, MODULES)?;
    let mut command = Command::new(launcher);
    command.args(arguments).args(["c2c", "record", "--sampler", "timer", "-c", &PERIOD.to_string(), "-q"]);
    // The records must be those of the recorder's own child, so the child says which process it is.
    command.args(["-o", "perf.data", "--", "sh", "-c", "echo $$"]).env("FAKE_PMU_RECORDS", "/dev/stdin");
    let mut recorder = command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, mut pid) = (recorder.stdin.take().expect("it is piped"), String::new());
    BufReader::new(recorder.stdout.take().expect("it is piped")).read_line(&mut pid)?;
    let written =
        pid.trim().parse().map_err(Into::into).and_then(|pid| write_records(pid, &server, samples, &mut input));
    drop(input);
    match recorder.wait()? {
        status if status.success() => written,
        status => Err(format!("The recorder failed, with {status}.").into()),
    }
}
