//! Stands in for the kernel's perf events when preloaded. The PMUs are those under `SYSFS_PATH`.
//!
//! Each read of an event that was on since the last read adds one period. A period is a second of
//! each CPU, or one round of a task's visits. A count is [`rate`] for each second with a counter.
//! A cgroup runs everywhere, unless its folder has a file `visits` like `FAKE_PMU_VISITS`. It then makes those
//! visits and the ones of the folders below it, and `CPU:MS:x3` triples the counts of a visit's raw events.
//!
//! The benchmarks run perf and percache on it with thousands of events, so no call may search all of them.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FAKE_PMU_COUNTERS` | counters in each PMU (6); N events on C counters each run C/N of the time |
//! | `FAKE_PMU_USER` | refuse what `perf_event_paranoid=2` refuses |
//! | `FAKE_PMU_ERRNO` | fail every open with this number |
//! | `FAKE_PMU_NO_EXTENDED_TYPES` | refuse a generic event that names its PMU, as Arm does before Linux 6.6 |
//! | `FAKE_PMU_REFUSE` | refuse the events with these configs, as `10005,d0005` in hexadecimal |
//! | `FAKE_PMU_WITHHOLD`, `FAKE_PMU_ONLY` | core events with these configs read 0; or all but these do |
//! | `FAKE_PMU_LAZY_LEADER` | leave a switched-off leader out of a group's size, as Arm does; such a group never runs |
//! | `FAKE_PMU_HALVED` | never run a group of more than two raw events, as Haswell does with SMT |
//! | `FAKE_PMU_HALF_KERNEL` | cores run at this many hertz, and half of each count is in the kernel |
//! | `FAKE_PMU_SECCOMP` | leave opens to the kernel, behind a seccomp filter that refuses them |
//! | `FAKE_PMU_VISITS` | where a task runs, as `CPU:MS,...` (`0:1000`); `CPU:MS:starved` gets no counter |
//! | `FAKE_PMU_AFFINITY` | the CPUs that percache may use; pinning then succeeds and does nothing |
//! | `FAKE_PMU_LOG` | a file that gets a line of JSON for each open that succeeds |

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_long, c_ulong, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::{env, fs, mem, ptr};

const SYS_PERF_EVENT_OPEN: c_long = if cfg!(target_arch = "x86_64") {
    298
} else if cfg!(target_arch = "powerpc64") {
    319
} else {
    241
};
const EPERM: c_int = 1;
const ENOENT: c_int = 2;
const EBADF: c_int = 9;
const EACCES: c_int = 13;
const ENODEV: c_int = 19;
const EINVAL: c_int = 22;
const ENOSPC: c_int = 28;

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const TRACEPOINT: u32 = 2;
const HARDWARE_CACHE: u32 = 3;
const RAW: u32 = 4;
const BREAKPOINT: u32 = 5;
const SLOTS: u64 = 0x400;
const SECOND: u64 = 1_000_000_000;

/// The first bit fields of `perf_event_attr`, in order.
const FLAGS: [&str; 21] = [
    "disabled",
    "inherit",
    "pinned",
    "exclusive",
    "exclude_user",
    "exclude_kernel",
    "exclude_hv",
    "exclude_idle",
    "mmap",
    "comm",
    "freq",
    "inherit_stat",
    "enable_on_exec",
    "task",
    "watermark",
    "precise_1",
    "precise_2",
    "mmap_data",
    "sample_id_all",
    "exclude_host",
    "exclude_guest",
];

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn eventfd(initial: u32, flags: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

/// The start of `perf_event_attr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attributes {
    kind: u32,
    _size: u32,
    config: u64,
    _sampling: [u64; 2],
    read_format: u64,
    flags: u64,
    _wakeup_and_access: [u32; 2],
    config1: u64,
    config2: u64,
}

impl Attributes {
    fn flags(&self) -> impl Iterator<Item = &'static str> {
        FLAGS.into_iter().enumerate().filter(|(bit, _)| self.flags >> bit & 1 == 1).map(|(_, name)| name)
    }

    fn has(&self, flag: &str) -> bool {
        self.flags().any(|name| name == flag)
    }
}

struct Pmu {
    kind: u32,
    cpus: Option<Vec<i32>>,
    uncore: bool,
    has_slots: bool,
}

impl Pmu {
    /// It fails if the process has no descriptor left, as the event's opening then would.
    fn read(folder: &Path) -> Result<Self, c_int> {
        let text = |name| fs::read_to_string(folder.join(name));
        Ok(Self {
            kind: text("type").map_err(|error| error.raw_os_error().unwrap())?.trim().parse().unwrap(),
            cpus: text("cpus").ok().map(cpu_list),
            uncore: text("cpumask").is_ok(),
            has_slots: text("events/slots").is_ok(),
        })
    }
}

struct Visit {
    cpu: i32,
    time: u64,
    starved: bool,
    raw_factor: u64,
}

impl Visit {
    fn parse(text: &str) -> Self {
        let parts: Vec<&str> = text.split(':').collect();
        Self {
            cpu: parts[0].parse().unwrap(),
            time: parts[1].parse::<u64>().unwrap() * 1_000_000,
            starved: parts.get(2) == Some(&"starved"),
            raw_factor: parts.get(2).and_then(|part| part.strip_prefix('x')?.parse().ok()).unwrap_or(1),
        }
    }

    fn of_cgroup(folder: &Path) -> Option<Vec<Self>> {
        let own = fs::read_to_string(folder.join("visits")).ok()?;
        let below = fs::read_dir(folder).ok()?.flatten().filter_map(|entry| Self::of_cgroup(&entry.path()));
        Some(own.trim().split_terminator(',').map(Self::parse).chain(below.flatten()).collect())
    }
}

struct World {
    /// Each is read from its folder when it is first needed. The cores' come first.
    pmus: Vec<(PathBuf, OnceLock<Pmu>)>,
    online: Vec<i32>,
    on_amd: bool,
    counters: u64,
    visits: Vec<Visit>,
}

#[derive(Clone)]
struct Event {
    attributes: Attributes,
    /// `None` for the kernel's own events, which need no counter.
    pmu: Option<&'static Pmu>,
    /// `None` for a whole CPU or a cgroup.
    task: Option<i32>,
    cgroup: Option<PathBuf>,
    cpu: i32,
    leader: c_int,
    on: bool,
    was_on: bool,
    /// The value, the time enabled and the time running.
    totals: [u64; 3],
}

/// A CPU and a task. Events compete for counters, and form groups, only with those in the same place.
type Place = (i32, Option<i32>);

struct Events {
    /// The events of each place, with their descriptors, in the order of their opening.
    lists: Vec<Vec<(c_int, Event)>>,
    /// Positions in `lists`.
    by_place: BTreeMap<Place, usize>,
    by_descriptor: Vec<Option<usize>>,
}

impl Events {
    /// The events in the same place as this one, itself included. `None` if the descriptor is no event.
    fn around(&mut self, fd: c_int) -> Option<&mut Vec<(c_int, Event)>> {
        Some(&mut self.lists[(*self.by_descriptor.get(fd as usize)?)?])
    }

    fn add(&mut self, fd: c_int, event: Event) {
        let list = *self.by_place.entry((event.cpu, event.task)).or_insert(self.lists.len());
        self.lists.resize_with(self.by_place.len(), Vec::new);
        self.lists[list].push((fd, event));
        self.by_descriptor.resize(self.by_descriptor.len().max(fd as usize + 1), None);
        self.by_descriptor[fd as usize] = Some(list);
    }

    fn remove(&mut self, fd: c_int) {
        if let Some(list) = self.by_descriptor.get_mut(fd as usize).and_then(Option::take) {
            self.lists[list].retain(|(own, _)| *own != fd);
        }
    }
}

/// Never held across a call that could come back into this library.
static EVENTS: Mutex<Events> =
    Mutex::new(Events { lists: Vec::new(), by_place: BTreeMap::new(), by_descriptor: Vec::new() });
static WORLD: LazyLock<World> = LazyLock::new(World::read);

/// The factor keeps counts whole when they are shared out and scaled back.
fn rate(kind: u32, config: u64, cpu: i32) -> u64 {
    12_000 * (config % 1009 * 1000 + u64::from(kind) * 50 + cpu as u64 + 1)
}

fn setting(name: &str) -> Option<&'static str> {
    static SETTINGS: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
        let text = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        text.filter_map(|(name, value)| Some((name.strip_prefix("FAKE_PMU_")?.to_owned(), value))).collect()
    });
    SETTINGS.get(name).map(String::as_str)
}

/// `None` if the setting is absent.
fn is_listed(name: &str, config: u64) -> Option<bool> {
    Some(setting(name)?.split(',').any(|listed| u64::from_str_radix(listed, 16) == Ok(config)))
}

fn cpu_list(text: impl AsRef<str>) -> Vec<i32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    text.as_ref().trim().split_terminator(',').flat_map(range).collect()
}

impl World {
    fn read() -> Self {
        let sysfs = env::var("SYSFS_PATH").unwrap();
        let entries = fs::read_dir(format!("{sysfs}/bus/event_source/devices")).unwrap().flatten();
        let (cores, others): (Vec<_>, _) = entries.partition(|entry| entry.file_name().as_bytes().starts_with(b"cpu"));
        Self {
            pmus: cores.iter().chain(&others).map(|entry| (entry.path(), OnceLock::new())).collect(),
            online: fs::read_to_string(format!("{sysfs}/devices/system/cpu/online")).map(cpu_list).unwrap_or_default(),
            on_amd: env::var("PERF_CPUID").is_ok_and(|id| id.starts_with("AuthenticAMD")),
            counters: setting("COUNTERS").map_or(6, |text| text.parse().unwrap()),
            visits: setting("VISITS").unwrap_or("0:1000").split(',').map(Visit::parse).collect(),
        }
    }

    fn pmu_of(&self, attributes: &Attributes) -> Result<Option<&Pmu>, c_int> {
        let kind = match (attributes.kind, (attributes.config >> 32) as u32) {
            (SOFTWARE | TRACEPOINT | BREAKPOINT, _) => return Ok(None),
            (HARDWARE | HARDWARE_CACHE, 0) => RAW,
            (HARDWARE | HARDWARE_CACHE, _) if setting("NO_EXTENDED_TYPES").is_some() => return Err(ENOENT),
            (HARDWARE | HARDWARE_CACHE, named) => named,
            (kind, _) => kind,
        };
        for (folder, known) in &self.pmus {
            let pmu = match known.get() {
                Some(pmu) => pmu,
                None => Pmu::read(folder).map(|pmu| known.get_or_init(|| pmu))?,
            };
            if pmu.kind == kind {
                return Ok(Some(pmu));
            }
        }
        Err(ENOENT)
    }
}

impl Event {
    fn is_topdown(&self) -> bool {
        self.pmu.is_some_and(|pmu| pmu.has_slots) && self.attributes.config & !0x700 == 0x8000
    }

    fn takes_counter(&self) -> bool {
        self.pmu.is_some() && !self.is_topdown()
    }

    fn runs_on(&self, cpu: i32) -> bool {
        self.pmu.and_then(|pmu| pmu.cpus.as_ref()).is_none_or(|cpus| cpus.contains(&cpu))
    }

    fn pmu_kind(&self) -> Option<u32> {
        self.pmu.map(|pmu| pmu.kind)
    }

    fn rate_on(&self, cpu: i32) -> u64 {
        let Attributes { kind, config, .. } = self.attributes;
        let usual = rate(kind, config, cpu);
        if self.pmu.is_none_or(|pmu| pmu.uncore) {
            return usual;
        } else if is_listed("WITHHOLD", config) == Some(true) || is_listed("ONLY", config) == Some(false) {
            return 0;
        }
        let Some(hertz) = setting("HALF_KERNEL") else { return usual };
        let counts_cycles = kind == HARDWARE && matches!(config as u32, 0 | 9);
        let is_halved = self.attributes.has("exclude_kernel") || self.attributes.has("exclude_user");
        (if counts_cycles { hertz.parse().unwrap() } else { usual }) / (1 + u64::from(is_halved))
    }

    /// As in the kernel, a task's counter on one CPU is "enabled" while the task runs elsewhere too.
    fn add_period(&mut self, rivals: u64, fits: bool, of_cgroup: Option<&[Visit]>) {
        let whole_cpu = [Visit { cpu: self.cpu, time: SECOND, starved: false, raw_factor: 1 }];
        let Attributes { kind, config, .. } = self.attributes;
        for visit in if self.task.is_some() { &WORLD.visits[..] } else { of_cgroup.unwrap_or(&whole_cpu) } {
            let running = match self.pmu {
                _ if !(self.cpu == -1 || self.cpu == visit.cpu) || !self.runs_on(visit.cpu) => 0,
                None => visit.time,
                Some(_) if visit.starved || !fits => 0,
                Some(_) => visit.time * WORLD.counters / rivals.max(WORLD.counters),
            };
            let count = u128::from(self.rate_on(visit.cpu)) * u128::from(running) / u128::from(SECOND);
            let count = count * u128::from(if kind == RAW { visit.raw_factor } else { 1 });
            self.totals[0] += if kind == SOFTWARE && config <= 1 { running } else { count as u64 };
            self.totals[1] += visit.time;
            self.totals[2] += running;
        }
    }
}

fn check(event: &Event, group: &[Event]) -> Result<(), c_int> {
    let Attributes { kind, config, .. } = event.attributes;
    let filtered = event.attributes.flags().any(|flag| flag.starts_with("exclude_"));
    let mixed = group.iter().any(|other| other.pmu_kind().zip(event.pmu_kind()).is_some_and(|(a, b)| a != b));
    let is_off = |member: &Event| member.attributes.has("disabled") && !member.attributes.has("enable_on_exec");
    let is_overlooked = |member: &Event| setting("LAZY_LEADER").is_some() && is_off(member);
    let size = group.iter().chain([event]).filter(|member| member.takes_counter() && !is_overlooked(member)).count();
    let faults = [
        (is_listed("REFUSE", config) == Some(true), EINVAL),
        (event.task.is_none() && event.cpu == -1, EINVAL),
        (event.cpu != -1 && !WORLD.online.contains(&event.cpu), ENODEV),
        (event.cpu != -1 && !event.runs_on(event.cpu), ENOENT),
        (event.pmu.is_some_and(|pmu| pmu.uncore) && (filtered || event.task.is_some()), EINVAL),
        (setting("USER").is_some() && event.task.is_none(), EACCES),
        (WORLD.on_amd && kind == HARDWARE_CACHE && config & 0xff == 2, ENOENT),
        (event.is_topdown() && group.first().is_none_or(|leader| leader.attributes.config != SLOTS), EINVAL),
        (mixed || group.iter().any(|other| (other.cpu, other.task) != (event.cpu, event.task)), EINVAL),
        (size as u64 > WORLD.counters, EINVAL),
    ];
    faults.iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, errno)| Err(*errno))
}

fn open(attributes: Attributes, pid: i32, cpu: i32, leader: c_int, flags: c_long) -> Result<c_int, c_int> {
    const PID_IS_CGROUP: c_long = 4;
    const CLOSE_ON_EXEC: c_long = 8;
    if let Some(errno) = setting("ERRNO") {
        return Err(errno.parse().unwrap());
    } else if setting("USER").is_some() && !attributes.has("exclude_kernel") {
        return Err(EACCES);
    }
    let on = !attributes.has("disabled") || attributes.has("enable_on_exec");
    let task = (pid != -1 && flags & PID_IS_CGROUP == 0).then_some(pid);
    let pmu = WORLD.pmu_of(&attributes)?;
    let cgroup = (flags & PID_IS_CGROUP != 0).then(|| fs::read_link(format!("/proc/self/fd/{pid}")).ok()).flatten();
    let event = Event { attributes, pmu, task, cgroup, cpu, leader, on, was_on: on, totals: [0; 3] };
    let members = |near: &mut Vec<(c_int, Event)>| {
        near.iter().filter(|(_, other)| other.leader == leader).map(|(_, other)| other.clone()).collect()
    };
    let group: Vec<Event> = EVENTS.lock().unwrap().around(leader).map(members).unwrap_or_default();
    if leader != -1 && group.is_empty() {
        return Err(EBADF);
    }
    check(&event, &group)?;

    let Attributes { kind, config, config1, config2, .. } = attributes;
    // The log comes first, since it needs a descriptor and the event may take the last.
    if let Some(mut log) = setting("LOG").and_then(|path| fs::OpenOptions::new().append(true).open(path).ok()) {
        let (flags, member): (Vec<_>, _) = (attributes.flags().collect(), leader != -1);
        let encoding = format!(r#""kind":{kind},"config":{config},"config1":{config1},"config2":{config2}"#);
        let line = format!("{{{encoding},\"pid\":{pid},\"cpu\":{cpu},\"member\":{member},\"flags\":{flags:?}}}\n");
        log.write_all(line.as_bytes()).unwrap();
    }
    // SAFETY: the call takes no pointer.
    let fd = unsafe { eventfd(0, if flags & CLOSE_ON_EXEC == 0 { 0 } else { 0o2000000 }) };
    if fd < 0 {
        return Err(std::io::Error::last_os_error().raw_os_error().unwrap());
    }
    // A member is on when its leader is.
    let (leader, on) = group.first().map_or((fd, on), |first| (leader, first.on));
    EVENTS.lock().unwrap().add(fd, Event { leader, on, was_on: on, ..event });
    Ok(fd)
}

/// The words that a read gives, or `None` if the descriptor is no event.
fn read_event(fd: c_int) -> Option<Vec<u64>> {
    let event = EVENTS.lock().unwrap().around(fd)?.iter().find(|(own, _)| *own == fd)?.1.clone();
    // Nothing runs in a cgroup that has been removed.
    let visits_in = |folder: &PathBuf| Visit::of_cgroup(folder).or_else(|| (!folder.exists()).then(Vec::new));
    let mut visits = event.cgroup.as_ref().and_then(visits_in);
    visits.iter_mut().for_each(|visits| visits.retain(|visit| visit.cpu == event.cpu));
    let mut all = EVENTS.lock().unwrap();
    let events = all.around(fd)?;
    let format = |bit: u32| event.attributes.read_format >> bit & 1 == 1;
    let (with_id, whole_group) = (format(2), format(3));
    let members = || events.iter().map(|(_, other)| other).filter(|other| other.leader == event.leader);
    let fits = members().filter(|member| member.takes_counter()).count() as u64 <= WORLD.counters
        && (setting("HALVED").is_none() || members().filter(|member| member.attributes.kind == RAW).count() <= 2);
    // The length of a group and its two times come before its values. A lone event's times follow its value.
    let (mut words, mut first_times, mut count) = (Vec::with_capacity(8), None, 0);
    for index in 0..events.len() {
        let (own, member) = &events[index];
        if *own != fd && !(whole_group && member.leader == event.leader) {
            continue;
        }
        let rivals = events.iter().filter(|(_, other)| other.pmu_kind() == member.pmu_kind() && other.takes_counter());
        let (rivals, (own, member)) = (rivals.count() as u64, &mut events[index]);
        if member.was_on {
            member.add_period(rivals, fits, visits.as_deref());
        }
        member.was_on = member.on;
        let [value, enabled, running] = member.totals;
        first_times.get_or_insert([format(0).then_some(enabled), format(1).then_some(running)]);
        words.push(value);
        words.extend(with_id.then_some(*own as u64));
        count += 1;
    }
    if whole_group {
        words.insert(0, count);
    }
    first_times?.into_iter().rev().flatten().for_each(|time| words.insert(1, time));
    Some(words)
}

/// Makes the kernel answer `perf_event_open` with EPERM, as a container's default profile does.
fn install_seccomp_filter() {
    #[repr(C)]
    struct Instruction(u16, u8, u8, u32);
    #[repr(C)]
    struct Program(u16, *const Instruction);
    let (load_number, jump_if_equal, finish) = (0x20, 0x15, 0x06);
    let instructions = [
        Instruction(load_number, 0, 0, 0),
        Instruction(jump_if_equal, 0, 1, SYS_PERF_EVENT_OPEN as u32),
        Instruction(finish, 0, 0, 0x5_0000 | EPERM as u32),
        Instruction(finish, 0, 0, 0x7fff_0000),
    ];
    let (no_new_privileges, set_seccomp) = (38, 22);
    // SAFETY: the only pointer is to a program that outlives the call, and is as long as it says.
    unsafe {
        prctl(no_new_privileges, 1usize, 0usize, 0usize, 0usize);
        prctl(set_seccomp, 2usize, &Program(4, instructions.as_ptr()));
    }
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: libc gives each thread a valid errno.
    unsafe { *__errno_location() = errno };
    -1
}

/// libc's own function of that name, which must have that type. Each use looks it up once.
macro_rules! original {
    ($name:literal as $type:ty) => {{
        // A lock would wait with a system call, which would come back here.
        static FUNCTION: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        if FUNCTION.load(Relaxed).is_null() {
            let next_library = ptr::without_provenance_mut(usize::MAX);
            FUNCTION.store(dlsym(next_library, $name.as_ptr()), Relaxed);
        }
        mem::transmute::<*mut c_void, $type>(FUNCTION.load(Relaxed))
    }};
}

/// Variadic in C. On Linux, integer arguments are passed alike either way.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    if number == SYS_PERF_EVENT_OPEN && setting("SECCOMP").is_some() {
        install_seccomp_filter();
    } else if number == SYS_PERF_EVENT_OPEN {
        // SAFETY: the first argument of this call points at a `perf_event_attr`.
        let attributes = unsafe { *(a as *const Attributes) };
        return open(attributes, b as i32, c as i32, d as i32, e).unwrap_or_else(fail).into();
    }
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe { original!(c"syscall" as unsafe extern "C" fn(c_long, ...) -> c_long)(number, a, b, c, d, e, f) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(fd: c_int, buffer: *mut u8, length: usize) -> isize {
    match read_event(fd) {
        // SAFETY: that is its type, and the arguments are the caller's.
        None => unsafe {
            original!(c"read" as unsafe extern "C" fn(c_int, *mut u8, usize) -> isize)(fd, buffer, length)
        },
        Some(words) if words.len() * 8 > length => fail(ENOSPC) as isize,
        Some(words) => {
            // SAFETY: the caller's buffer holds `length` bytes, which is enough.
            unsafe { ptr::copy_nonoverlapping(words.as_ptr().cast(), buffer, words.len() * 8) };
            words.len() as isize * 8
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if let Some(events) = EVENTS.lock().unwrap().around(fd) {
        for (_, event) in events.iter_mut().filter(|(own, event)| *own == fd || event.leader == fd) {
            match request & 0xffff {
                0x2400 => (event.on, event.was_on) = (true, true),
                0x2401 => event.on = false,
                // SAFETY: this request comes with a place for the event's ID.
                0x2407 => unsafe { argument.cast::<u64>().write(fd as u64) },
                _ => return fail(EINVAL),
            }
        }
        return 0;
    }
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe { original!(c"ioctl" as unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int)(fd, request, argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    EVENTS.lock().unwrap().remove(fd);
    // SAFETY: that is its type, and the argument is the caller's.
    unsafe { original!(c"close" as unsafe extern "C" fn(c_int) -> c_int)(fd) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sched_getaffinity(pid: c_int, size: usize, mask: *mut u8) -> c_int {
    let Some(cpus) = setting("AFFINITY").map(cpu_list) else {
        // SAFETY: that is its type, and the arguments are the caller's.
        return unsafe {
            original!(c"sched_getaffinity" as unsafe extern "C" fn(c_int, usize, *mut u8) -> c_int)(pid, size, mask)
        };
    };
    // SAFETY: the caller's mask has that size.
    let mask = unsafe { std::slice::from_raw_parts_mut(mask, size) };
    mask.fill(0);
    cpus.into_iter().for_each(|cpu| mask[cpu as usize / 8] |= 1 << (cpu % 8));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sched_setaffinity(pid: c_int, size: usize, mask: *const u8) -> c_int {
    if setting("AFFINITY").is_some() {
        return 0;
    }
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe {
        original!(c"sched_setaffinity" as unsafe extern "C" fn(c_int, usize, *const u8) -> c_int)(pid, size, mask)
    }
}
