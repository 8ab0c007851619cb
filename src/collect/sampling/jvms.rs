//! Notices the JVMs among the recorded processes, gives each one's samples to its [`Follower`], and writes what that
//! finds.
//!
//! A JVM is known by its library. It can be read only once it has finished starting, some tens of milliseconds later.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::capture::Captured;
use crate::accesses::{Access, Origin};
use crate::disasm::{Arch, Registers};
use crate::jvm::{self, Follower, JvmAccess, JvmSample, Starting};
use crate::perfdata::emit::Emitter;
use crate::perfdata::jvm::{BlobKind, JvmFact, JvmRecord, Obstacle, is_compiler_thread, is_jvm_library};
use crate::perfdata::sideband::{MappedFile, Mmap};
use crate::perfdata::{Sampling, flag};
use crate::recording::Sample;
use crate::sorting::SortedMap;
use crate::symbols::FileOffset;
use crate::sys::monotonic_time;

/// docs/internals/limits.md states it. Each JVM holds a descriptor and some megabytes.
const MAX_JVMS: usize = 64;
/// A JVM that has not started after this many passes never will.
const MAX_PASSES_TO_START: u32 = 6000;
/// A sample gets its names only if it is read before the next collection, and before the JVM ends. So the buffers are
/// emptied this often while there is a JVM. They are emptied more often for a while after it starts, since its program
/// may be short, and after two collections have come close together.
const USUAL_PACE: Duration = Duration::from_millis(10);
const QUICK_PACE: Duration = Duration::from_millis(3);
const CLOSE_TOGETHER_NS: u64 = 60_000_000;
const QUICK_FOR_NS: u64 = 300_000_000;
/// See [`Jvms::quiet_until`].
const QUIET_FOR: Duration = Duration::from_secs(1);

/// The threads that decode samples share it.
#[derive(Clone)]
pub struct SharedFollower(Arc<Mutex<Follower>>);

impl SharedFollower {
    pub fn lock(&self) -> MutexGuard<'_, Follower> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum State {
    /// With the number of passes so far.
    Starting(Box<Starting>, u32),
    Running(SharedFollower),
    Unreadable(Obstacle),
}

struct Jvm {
    state: State,
    /// When its library was mapped.
    since: u64,
    has_ended: bool,
    /// The ends of the blobs that the recording has, by their starts.
    blobs: SortedMap<u64, u64>,
    last_collection: u64,
    /// The threads of its JIT compilers.
    compilers: HashSet<u32>,
}

/// It must be told of each pass over the buffers, and of the processes' changes.
pub struct Jvms {
    by_pid: SortedMap<u32, Jvm>,
    /// Whether the samples' times are those of [`monotonic_time`].
    has_own_clock: bool,
    /// When the latest passes ended, oldest first.
    pass_ends: [u64; 4],
    quick_until: u64,
    quiet_until: Option<Instant>,
    /// Which registers the samples have.
    register_mask: u64,
}

impl Jvms {
    pub fn new(sampling: Sampling) -> Self {
        let has_own_clock = sampling.flags & flag::OWN_CLOCK != 0 && sampling.clock == libc::CLOCK_MONOTONIC;
        Self {
            by_pid: SortedMap::new(),
            has_own_clock,
            pass_ends: [0; 4],
            quick_until: 0,
            quiet_until: None,
            register_mask: sampling.user_registers,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    /// How often the buffers should be emptied, if a JVM needs that.
    pub fn pace(&self) -> Option<Duration> {
        (!self.is_empty()).then_some(if self.pass_ends[3] < self.quick_until { QUICK_PACE } else { USUAL_PACE })
    }

    /// The time until which the recorder should put off all work that can wait.
    ///
    /// A starting JVM runs hundreds of functions of its library once each, and decoding those takes about as long as the
    /// start itself. On a machine with two CPUs, that would make the threads of a short program take turns on the other
    /// one, where they cannot contend.
    pub fn quiet_until(&self) -> Option<Instant> {
        self.quiet_until
    }

    /// A thread has been given a name.
    pub fn note_thread(&mut self, pid: u32, tid: u32, name: &str) {
        if let Some(jvm) = self.by_pid.get_mut(&pid).filter(|_| is_compiler_thread(name)) {
            jvm.compilers.insert(tid);
        }
    }

    pub fn note_thread_end(&mut self, pid: u32, tid: u32) {
        self.by_pid.entry(pid).and_modify(|jvm| _ = jvm.compilers.remove(&tid));
    }

    pub fn is_compiler(&self, pid: u32, tid: u32) -> bool {
        self.by_pid.get(&pid).is_some_and(|jvm| jvm.compilers.contains(&tid))
    }

    pub fn note_mapping(&mut self, mmap: &Mmap, time: u64, library: Option<&Arc<Captured>>) {
        let is_new = self.by_pid.get(&mmap.pid).is_none_or(|known| known.has_ended);
        if mmap.is_executable && is_new && is_jvm_library(&mmap.file.path) && self.by_pid.len() < MAX_JVMS {
            let state = open(mmap, library).map_or_else(State::Unreadable, |it| State::Starting(Box::new(it), 0));
            let jvm = Jvm {
                state,
                since: time,
                has_ended: false,
                blobs: SortedMap::new(),
                last_collection: 0,
                compilers: HashSet::default(),
            };
            self.by_pid.insert(mmap.pid, jvm);
            self.quick_until = monotonic_time() + QUICK_FOR_NS;
            self.quiet_until = Some(Instant::now() + QUIET_FOR);
        }
    }

    /// The process has ended, or has started another program. The `exec` that started the JVM may be told of late.
    pub fn note_end(&mut self, pid: u32, time: u64) {
        self.by_pid.entry(pid).and_modify(|jvm| jvm.has_ended |= time > jvm.since);
    }

    /// Call it when the changes of a pass are known, before its samples are decoded. `ended_at` is when the pass had
    /// emptied the last buffer.
    pub fn begin_pass(&mut self, ended_at: u64) {
        self.pass_ends.rotate_left(1);
        self.pass_ends[3] = ended_at;
        for jvm in self.by_pid.values_mut() {
            jvm.state = match std::mem::replace(&mut jvm.state, State::Unreadable(Obstacle::Gone)) {
                State::Starting(mut starting, passes) => match starting.check() {
                    Err(Obstacle::Gone) if passes < MAX_PASSES_TO_START && !jvm.has_ended => {
                        State::Starting(starting, passes + 1)
                    }
                    checked => checked.and_then(|()| follow(*starting, jvm.since)).unwrap_or_else(State::Unreadable),
                },
                state => state,
            };
            if let State::Running(follower) = &jvm.state {
                follower.lock().begin_pass();
            }
        }
    }

    pub fn follower(&self, pid: u32) -> Option<&SharedFollower> {
        match &self.by_pid.get(&pid)?.state {
            State::Running(follower) => Some(follower),
            _ => None,
        }
    }

    /// The form in which a follower takes a sample. `newest` is the time of the newest record of its pass.
    pub fn sample<'a>(&self, sample: &Sample<'a>, accesses: &[Access], callers: &[u64], newest: u64) -> JvmSample<'a> {
        let certain = accesses.iter().filter(|access| access.origin != Origin::Guessed);
        let access = |access: &Access| JvmAccess {
            instruction: access.instruction,
            address: access.address,
            may_wait: access.origin == Origin::Blamed || access.kind.writes(),
        };
        JvmSample {
            time: sample.time,
            // Another clock cannot be compared with ours. But the newest record had not been written two passes ago,
            // or three if it was held back for one.
            not_before: match self.has_own_clock {
                true => sample.time,
                false => self.pass_ends[0].saturating_sub(newest.saturating_sub(sample.time)),
            },
            ip: sample.ip,
            registers: sample.registers.iter().collect(),
            stack: sample.stack,
            stack_and_frame: Arch::from_name(std::env::consts::ARCH).and_then(|arch| {
                Registers::from_perf(arch, self.register_mask, sample.registers.iter()).stack_and_frame(arch)
            }),
            accesses: certain.map(access).collect(),
            callers: callers.iter().copied().take_while(|&caller| caller != 0).collect(),
        }
    }

    /// Reads what the samples of a pass lead to, and writes it. They are listed by process.
    pub fn end_pass(&mut self, samples: &mut SortedMap<u32, Vec<JvmSample>>, ends_round: bool, out: &mut Emitter) {
        self.by_pid.retain(|&pid, jvm| {
            let facts = match &jvm.state {
                State::Starting(..) => return true,
                State::Unreadable(obstacle) => vec![(jvm.since, JvmFact::Unreadable(obstacle.clone()))],
                State::Running(follower) => {
                    let (mut follower, now) = (follower.lock(), self.pass_ends[3]);
                    if follower.read(samples.entry(pid).or_default(), monotonic_time) {
                        let since_last = now.saturating_sub(std::mem::replace(&mut jvm.last_collection, now));
                        if since_last < CLOSE_TOGETHER_NS {
                            self.quick_until = now + QUICK_FOR_NS;
                        }
                    }
                    follower.take_facts(ends_round || jvm.has_ended)
                }
            };
            for (time, fact) in facts {
                if let JvmFact::Blob(blob) = &fact
                    && blob.kind != BlobKind::Bytecode
                {
                    jvm.note_blob(pid, blob.addresses.clone(), &mut Emitter { out: out.out, time, ..*out });
                }
                JvmRecord { pid, time, fact }.write(out);
            }
            !jvm.has_ended && matches!(jvm.state, State::Running(_))
        });
    }
}

impl Jvm {
    /// A report takes the code of one mapping to be the same at all times. So where the JVM puts new code in the place
    /// of old, the recording gets a new mapping.
    fn note_blob(&mut self, pid: u32, addresses: std::ops::Range<u64>, out: &mut Emitter) {
        let (start, mut end, mut is_reused) = (addresses.start, addresses.end, false);
        let mut first = start;
        while let Some((&old_start, &old_end)) = self.blobs.before(&end).filter(|(_, end)| **end > first) {
            self.blobs.remove(&old_start);
            (first, end, is_reused) = (first.min(old_start), end.max(old_end), true);
        }
        self.blobs.insert(first, end);
        if is_reused {
            let (length, file) = (addresses.end - start, MappedFile { path: "//anon".into(), ..MappedFile::default() });
            let (is_writable, is_executable, is_shared) = (true, true, false);
            out.mmap(&Mmap {
                pid,
                tid: pid,
                start,
                length,
                offset: start,
                is_writable,
                is_executable,
                is_shared,
                file,
            });
        }
    }
}

fn open(mmap: &Mmap, library: Option<&Arc<Captured>>) -> Result<Starting, Obstacle> {
    let memory = File::open(format!("/proc/{}/mem", mmap.pid)).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Obstacle::Forbidden,
        _ => Obstacle::Gone,
    })?;
    let (file, segments) = library.ok_or(Obstacle::NoLibrary)?.original();
    let bias = segments.load_bias(mmap.start, FileOffset(mmap.offset), true).ok_or(Obstacle::NotHotSpot)?;
    let exports = jvm::exports(file, bias);
    if exports.is_empty() { Err(Obstacle::NotHotSpot) } else { Ok(Starting::new(Box::new(memory), exports)) }
}

fn follow(starting: Starting, time: u64) -> Result<State, Obstacle> {
    let arch = Arch::from_name(std::env::consts::ARCH).ok_or(Obstacle::Architecture)?;
    Ok(State::Running(SharedFollower(Arc::new(Mutex::new(Follower::new(starting, arch, time)?)))))
}
