//! Says of each program whether the timer or ptrace saw enough of it to find a contended line.
//!
//! Contention shows only while threads run in parallel, so a program is judged if it has enough samples from such
//! times, and their code could be read. With fewer, the question is whether there was anything to see. There was not if
//! the program was short, or did its work on one thread at a time. Otherwise its threads were kept from running
//! together, as on a single CPU, and finding nothing proves nothing.
//!
//! Two signs show that work was done one thread at a time. One is that the threads' lifetimes do not overlap. The other
//! is a *solo*: a stretch in which only one thread of the program has samples, for longer than a scheduler would keep
//! another thread waiting. The others were then asleep, as a main thread is while it waits for its worker.
//!
//! A program can also pass because its threads had too little work to do side by side. That is no proof if two of them
//! were busy on one cache line and merely failed to meet there, which `unmet` looks for.
//!
//! A JVM has threads of its own, which compile and collect. They are no rivals of the program's threads, so running
//! beside one of them does not count as running in parallel. The time that a JVM takes to start and to compile is left
//! out of its program's time, since it would hide the cost of a line in a short run.

use foldhash::HashMap;

use super::schedule::Schedule;
use super::uses::{Thread, Threads};
use crate::accesses::window::Window;
use crate::accesses::{Decoding, Origin};
use crate::analysis::contention::blind_spots::measured_threads;
use crate::analysis::contention::programs::{Judgement, Outcome, SHORTEST_JUDGED_NS, ThreadTime, time_with_rivals};
use crate::analysis::contention::sets::Sets;
use crate::perfdata::Sampler;
use crate::perfdata::jvm::is_compiler_thread;
use crate::program::Location;
use crate::recording::{ProcessId, Recording, Tasks};
use crate::report::findings::Coverage;
use crate::report::percent;
use crate::sorting::{OrderBy, SortedMap, SortedSet};

const FEWEST_PARALLEL_SAMPLES: u64 = 200;
/// With a longer period, the samples cannot tell a short program from one that was seldom sampled.
const LONGEST_TIMING_PERIOD_NS: u64 = SHORTEST_JUDGED_NS / 10;
/// The least CPU time of a solo. It is twice the longest turn that Linux gives one of two threads on a CPU.
const SHORTEST_SOLO_NS: u64 = 24_000_000;
/// A missing file costs a program its verdict if it holds one in this many samples.
const MISSING_SHARE: u64 = 100;
/// A thread with this many samples in unreadable code could have had a finding there.
const FEWEST_UNREAD_SAMPLES: u64 = 20;
/// How long a scheduler can leave a JVM's threads on one CPU while another is idle.
const BALANCING_NS: u64 = 100_000_000;
/// The most rival time that a JVM's own threads can excuse. Threads that want a CPU for longer than this get to run
/// beside each other now and then, even while a compiler is busy.
const MOST_CROWDED_NS: u64 = 1_000_000_000;

/// Sums over some samples. Times are sums of periods, since the rate can change during a run.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    samples: u64,
    nanoseconds: u64,
    with_address: u64,
    undecodable: u64,
    in_missing_file: u64,
    parallel_samples: u64,
    parallel_ns: u64,
}

impl std::iter::Sum for Sums {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            samples: sum.samples + part.samples,
            nanoseconds: sum.nanoseconds.saturating_add(part.nanoseconds),
            with_address: sum.with_address + part.with_address,
            undecodable: sum.undecodable + part.undecodable,
            in_missing_file: sum.in_missing_file + part.in_missing_file,
            parallel_samples: sum.parallel_samples + part.parallel_samples,
            parallel_ns: sum.parallel_ns.saturating_add(part.parallel_ns),
        })
    }
}

struct ThreadActivity {
    sums: Sums,
    first_time: u64,
    last_time: u64,
    solo_ns: u64,
    /// The part of its time in which it was starting a JVM, or compiling for one.
    overhead_ns: u64,
    /// The one CPU that all its samples were taken on, if there is one.
    only_cpu: Option<u32>,
    /// One of its samples in a file that is missing.
    missing_code: Option<Location>,
}

/// What the samples show of each thread.
pub struct Activity<'a> {
    tasks: &'a Tasks,
    /// For each JVM, when it had finished starting.
    jvms: HashMap<ProcessId, u64>,
    /// For a process that shares writable memory, one member of its group. A group counts as one program.
    leaders: HashMap<ProcessId, ProcessId>,
    threads: SortedMap<Thread, ThreadActivity>,
    /// By program: the thread of its latest sample, and that thread's CPU time since any other had one.
    turns: HashMap<ProcessId, (Thread, u64)>,
}

impl<'a> Activity<'a> {
    pub fn new(tasks: &'a Tasks) -> Self {
        let pairs = tasks.memory_sharers();
        let members = Vec::from_iter(pairs.iter().flatten().copied().collect::<SortedSet<ProcessId>>());
        let number = |process: &ProcessId| members.partition_point(|member| member < process) as u32;
        let mut sets = Sets::new(members.len());
        pairs.iter().for_each(|[first, second]| sets.join(number(first), number(second)));
        let leaders = members.iter().map(|member| (*member, members[sets.find(number(member)) as usize])).collect();
        let jvms = tasks.jvms().into_iter().map(|jvm| (jvm, tasks.jvm_ready_time(jvm))).collect();
        Self { tasks, jvms, leaders, threads: SortedMap::new(), turns: HashMap::default() }
    }

    fn program_of(&self, process: ProcessId) -> ProcessId {
        self.leaders.get(&process).copied().unwrap_or(process)
    }

    pub fn is_jvm_service(&self, Thread { process, tid }: Thread) -> bool {
        self.jvms.contains_key(&process) && self.tasks.is_jvm_service(process, tid)
    }

    /// The time until which a thread's samples are the overhead of a JVM.
    fn overhead_until(&self, Thread { process, tid }: Thread) -> u64 {
        let is_compiler = || self.tasks.name_within(tid, process).is_some_and(is_compiler_thread);
        self.jvms.get(&process).map_or(0, |&ready| if is_compiler() { u64::MAX } else { ready })
    }

    pub fn add(&mut self, Window { timeline, own }: &Window, threads: &Threads, schedule: &Schedule) {
        let programs: Vec<ProcessId> = threads.all.iter().map(|thread| self.program_of(thread.process)).collect();
        // Each of a JVM's own threads is in a party by itself.
        let party =
            |(thread, program): (&Thread, &ProcessId)| (*program, self.is_jvm_service(*thread).then_some(thread.tid));
        let parties = Vec::from_iter(threads.all.iter().zip(&programs).map(party));
        let is_parallel = schedule.parallel_samples(timeline, threads, &parties);
        let overhead_until = Vec::from_iter(threads.all.iter().map(|&thread| self.overhead_until(thread)));
        for index in own.clone() {
            let (sample, thread) = (timeline.sample(index), threads.all[threads.of_sample[index] as usize]);
            let blamed = timeline
                .accesses_of(index)
                .first()
                .filter(|access| matches!(access.origin, Origin::Blamed | Origin::Polled));
            let period = sample.period.max(1);
            let one = Sums {
                samples: 1,
                nanoseconds: period,
                with_address: blamed.is_some_and(|access| access.address.is_some()).into(),
                undecodable: (sample.decoding == Decoding::Undecodable).into(),
                in_missing_file: (sample.decoding == Decoding::FileMissing).into(),
                parallel_samples: is_parallel[index].into(),
                parallel_ns: u64::from(is_parallel[index]) * period,
            };
            let activity = self.threads.entry(thread).or_insert(ThreadActivity {
                sums: Sums::default(),
                first_time: sample.time,
                last_time: sample.time,
                solo_ns: 0,
                overhead_ns: 0,
                only_cpu: sample.cpu,
                missing_code: None,
            });
            activity.sums = [activity.sums, one].into_iter().sum();
            activity.last_time = sample.time;
            if sample.time < overhead_until[threads.of_sample[index] as usize] {
                activity.overhead_ns = activity.overhead_ns.saturating_add(period);
            }
            let turn = self.turns.entry(programs[threads.of_sample[index] as usize]).or_insert((thread, 0));
            let before = if turn.0 == thread { turn.1 } else { 0 };
            *turn = (thread, before.saturating_add(period));
            if turn.1 >= SHORTEST_SOLO_NS {
                let new_ns = if before >= SHORTEST_SOLO_NS { period } else { turn.1 };
                activity.solo_ns = activity.solo_ns.saturating_add(new_ns);
            }
            activity.only_cpu = activity.only_cpu.filter(|&cpu| Some(cpu) == sample.cpu);
            if sample.decoding == Decoding::FileMissing {
                activity.missing_code =
                    Some(Location { process: thread.process, address: sample.ip, time: sample.time });
            }
        }
    }

    /// The CPU time that the costs in each process are shares of.
    pub fn time_by_process(&self) -> HashMap<ProcessId, u64> {
        let mut times = HashMap::<ProcessId, u64>::default();
        for (thread, activity) in &self.threads {
            let time = times.entry(thread.process).or_default();
            *time = time.saturating_add(activity.sums.nanoseconds - activity.overhead_ns);
        }
        times
    }

    /// The processes whose programs ran long enough to be judged, but mostly on one CPU at a time. Each comes with
    /// whether its program has enough parallel samples all the same.
    pub fn seldom_parallel(&self) -> HashMap<ProcessId, bool> {
        let mut by_program = HashMap::<ProcessId, Sums>::default();
        for (thread, activity) in &self.threads {
            let sums = by_program.entry(self.program_of(thread.process)).or_default();
            *sums = [*sums, activity.sums].into_iter().sum();
        }
        let seldom = |thread: &Thread| {
            let sums = by_program[&self.program_of(thread.process)];
            let has_enough = sums.parallel_samples >= FEWEST_PARALLEL_SAMPLES;
            let is_seldom = !has_enough || sums.parallel_ns < sums.nanoseconds / 2;
            (is_seldom && sums.nanoseconds >= SHORTEST_JUDGED_NS).then_some((thread.process, has_enough))
        };
        self.threads.keys().filter_map(seldom).collect()
    }

    /// The number of samples and of threads in the selected processes, and how much the samples show.
    pub fn overall(&self, is_selected: impl Fn(ProcessId) -> bool) -> (u64, usize, Coverage) {
        let selected = || self.threads.iter().filter(|(thread, _)| is_selected(thread.process));
        let all: Sums = selected().map(|(_, activity)| activity.sums).sum();
        let coverage = Coverage {
            with_address: all.with_address,
            in_parallel: all.parallel_samples,
            parallel_percent: percent(all.parallel_ns, all.nanoseconds),
        };
        (all.samples, selected().count(), coverage)
    }

    /// Judges each program of which a process is selected.
    pub fn judge(&self, recording: &Recording, is_selected: impl Fn(ProcessId) -> bool) -> Vec<Judgement> {
        let mut programs = SortedMap::<ProcessId, ProgramActivity>::new();
        let mut join = |process, add: &dyn Fn(&mut ProgramActivity)| {
            let program = programs.entry(self.program_of(process)).or_default();
            program.processes.insert(process);
            add(program);
        };
        for (thread, activity) in &self.threads {
            join(thread.process, &|program| program.add_sampled(*thread, activity, &recording.tasks));
        }
        for (process, tid, time) in measured_threads(recording) {
            let solo_ns = self.threads.get(&Thread { process, tid }).map_or(0, |activity| activity.solo_ns);
            let is_service = recording.tasks.is_jvm_service(process, tid);
            join(process, &|program| program.measured.push(ThreadWork { time, solo_ns, created: None, is_service }));
        }
        let samples_measure_time = recording.setting.sampler == Sampler::Timer
            && recording.timer_period().is_some_and(|period| period <= LONGEST_TIMING_PERIOD_NS);
        // A program without a sample is listed only where it was watched from its start, and so must have been short.
        if samples_measure_time && recording.is_sampled_from_exec() {
            recording.tasks.started_programs().for_each(|process| join(process, &|_| ()));
        }
        // The threads' CPU times excuse a program only if no busy thread can be missing from them.
        let sees_every_thread = recording.samples_every_thread();
        let concurrent = SortedSet::from_iter(recording.tasks.concurrent_processes());
        if !samples_measure_time || recording.setting.samples_every_thread == Some(false) {
            concurrent.iter().for_each(|&process| join(process, &|_| ()));
        }

        let time_by_process = self.time_by_process();
        let judgement = |program: ProgramActivity| {
            let times = match &program.measured[..] {
                [] => Some(&program.sampled[..]).filter(|_| samples_measure_time),
                measured => Some(measured),
            };
            let is_concurrent = program.processes.iter().any(|process| concurrent.contains(process));
            let mut processes = Vec::from_iter(program.processes.iter().copied());
            processes.order_by_key(|process| std::cmp::Reverse((is_selected(*process), time_by_process.get(process))));
            Judgement {
                processes,
                threads: program.sampled.len().max(program.measured.len()),
                cpu_ns: times.map(ThreadWork::total_ns),
                outcome: program.outcome(times.filter(|_| sees_every_thread), is_concurrent, &recording.tasks),
            }
        };
        programs.into_values().map(judgement).filter(|program| is_selected(program.processes[0])).collect()
    }
}

/// The CPU time of one thread, and what shows how much of it could have had a rival.
#[derive(Clone, Copy)]
struct ThreadWork {
    time: ThreadTime,
    solo_ns: u64,
    /// When it was created, unless it is the first thread of its process.
    created: Option<u64>,
    /// It is a JVM's own, such as a compiler's or a collector's, so it is no rival of the program's threads.
    is_service: bool,
}

impl ThreadWork {
    fn total_ns(threads: &[Self]) -> u64 {
        threads.iter().fold(0, |sum, thread| sum.saturating_add(thread.time.cpu_ns))
    }

    /// The CPU time that the threads could have spent beside each other. `is_confined` says that all ran on one CPU.
    fn rival_ns(threads: &[Self], is_confined: bool) -> u64 {
        let threads = threads.iter().filter(|thread| !thread.is_service);
        let outside_solos = threads
            .clone()
            .map(|&Self { time, solo_ns, .. }| ThreadTime { cpu_ns: time.cpu_ns.saturating_sub(solo_ns), ..time });
        if !is_confined {
            return time_with_rivals(&Vec::from_iter(outside_solos));
        }
        // On one CPU, short threads run one after another even if they were started to run together.
        let at_once = outside_solos.map(|time| ThreadTime { start: 0, end: u64::MAX, ..time });
        // So do long ones with a real-time priority. Then each has been waiting since it was created.
        let since_created = threads.filter_map(|it| Some(ThreadTime { start: it.created?, ..it.time }));
        time_with_rivals(&Vec::from_iter(at_once)).max(time_with_rivals(&Vec::from_iter(since_created)))
    }
}

#[derive(Default)]
struct ProgramActivity {
    processes: SortedSet<ProcessId>,
    sums: Sums,
    /// Each thread's CPU time as its samples show it, and as the recorder measured it where they do not.
    sampled: Vec<ThreadWork>,
    measured: Vec<ThreadWork>,
    /// The `only_cpu` of each sampled thread.
    cpus: SortedSet<Option<u32>>,
    missing_code: Option<Location>,
    /// How many threads have enough samples in unreadable code to hide a finding, and how many of those have most of
    /// their samples there.
    unread_threads: usize,
    mostly_unread_threads: usize,
}

impl ProgramActivity {
    fn add_sampled(&mut self, Thread { process, tid }: Thread, thread: &ThreadActivity, tasks: &Tasks) {
        self.sums = [self.sums, thread.sums].into_iter().sum();
        self.sampled.push(ThreadWork {
            time: ThreadTime { start: thread.first_time, end: thread.last_time, cpu_ns: thread.sums.nanoseconds },
            solo_ns: thread.solo_ns,
            created: (tid != process.pid).then(|| tasks.thread_start(tid)),
            is_service: tasks.is_jvm_service(process, tid),
        });
        self.cpus.insert(thread.only_cpu);
        let unread = thread.sums.undecodable + thread.sums.in_missing_file;
        if unread >= FEWEST_UNREAD_SAMPLES {
            self.unread_threads += 1;
            self.mostly_unread_threads += usize::from(unread * 2 > thread.sums.samples);
        }
        self.missing_code = self.missing_code.or(thread.missing_code);
    }

    /// `times` are the CPU times of its threads, if they are known. `is_concurrent` says that it had a second thread,
    /// or shared memory.
    fn outcome(&self, times: Option<&[ThreadWork]>, is_concurrent: bool, tasks: &Tasks) -> Outcome {
        let Sums { parallel_samples, parallel_ns, .. } = self.sums;
        if parallel_samples >= FEWEST_PARALLEL_SAMPLES {
            return self.unreadable_code(tasks).map_or(Outcome::Judged, Outcome::Unseen);
        }
        let too_few = |advice: &str| {
            Outcome::Unseen(format!(
                "Too few samples were taken while threads ran in parallel: {parallel_samples} of the \
                 {FEWEST_PARALLEL_SAMPLES} that are needed. {advice}"
            ))
        };
        let Some(times) = times else {
            return match is_concurrent || self.sampled.len() > 1 {
                true => {
                    too_few("Sample all of its threads, for longer or at a higher rate, on at least two idle CPUs.")
                }
                false => Outcome::Judged,
            };
        };
        let is_confined = self.processes.len() == 1 && self.cpus.len() == 1 && !self.cpus.contains(&None);
        let rival_ns = ThreadWork::rival_ns(times, is_confined);
        // While a JVM's own thread has a CPU, two of the program's may have to take turns, and they go on doing so until
        // the scheduler moves one. In a run of a tenth of a second, that is much of the time.
        let services = times.iter().filter(|thread| thread.is_service);
        let crowding = services.map(|thread| if is_confined { 0 } else { thread.time.cpu_ns.saturating_mul(2) });
        let beside_services = crowding.reduce(u64::saturating_add);
        let crowded_ns = beside_services.map_or(0, |time| time.saturating_add(BALANCING_NS));
        if ThreadWork::total_ns(times) < SHORTEST_JUDGED_NS {
            Outcome::TooShort
        } else if rival_ns < SHORTEST_JUDGED_NS {
            self.unreadable_threads().filter(|_| rival_ns > 0).map_or(Outcome::Judged, Outcome::Unseen)
        } else if rival_ns.saturating_sub(crowded_ns.min(MOST_CROWDED_NS)) < SHORTEST_JUDGED_NS {
            self.unreadable_code(tasks).map_or(Outcome::TooShort, Outcome::Unseen)
        } else if parallel_ns < rival_ns / 2 {
            too_few("Give the program at least two idle CPUs.")
        } else if parallel_ns < SHORTEST_JUDGED_NS {
            Outcome::TooShort
        } else {
            too_few("Run for longer, or at a higher rate with `percache c2c -F`.")
        }
    }

    fn unreadable_code(&self, tasks: &Tasks) -> Option<String> {
        let Sums { samples, undecodable, in_missing_file, .. } = self.sums;
        let missing = self.missing_code.and_then(|code| tasks.mapping(code.process, code.address, code.time));
        if let Some(mapping) = missing.filter(|_| in_missing_file * MISSING_SHARE >= samples) {
            return Some(format!(
                "{in_missing_file} of {samples} samples are in {}, which was deleted or replaced before it could be \
                 read. Keep the file in place, and record again.",
                tasks.file(mapping.file).path.display()
            ));
        }
        let unread = undecodable + in_missing_file;
        (unread * 2 > samples)
            .then(|| format!("{unread} of {samples} samples are in code that could not be read or decoded."))
            .or_else(|| self.unreadable_threads())
    }

    /// A runtime's start can have so many readable samples that they outnumber those of all the program's threads.
    fn unreadable_threads(&self) -> Option<String> {
        (self.unread_threads > 1 && self.mostly_unread_threads > 0).then(|| {
            format!(
                "{} of its threads ran code that could not be read or decoded. Generated code can be read only while \
                 its process lives, so run it for longer.",
                self.unread_threads
            )
        })
    }
}
