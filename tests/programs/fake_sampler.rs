//! Stands in for the kernel's sampling events when preloaded. It takes any event, and knows IBS and SPE by type.
//!
//! Whenever percache waits, the rings of CPUs 0 and 4 are filled as far as there is room. The command does not
//! seem to end before each event there has given all its samples. Sample N is of the instruction at `CODE + N`.
//! CPU 0 and CPU 4 touch different words of the line at `LINE`: loads that hit in the other's cache, or stores.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FAKE_PMU_SAMPLES` | how many samples each event gives on each of the two CPUs (0) |
//! | `FAKE_PMU_RECORDS` | a file or pipe of the kernel's records, which all go through the first ring as they are |
//! | `FAKE_PMU_USER` | refuse what `perf_event_paranoid=2` refuses |
//! | `FAKE_PMU_ERRNO` | fail every open of a hardware event with this number |
//! | `FAKE_PMU_PRECISE` | the highest precision (3) |
//! | `FAKE_PMU_OLD` | refuse what Linux 5.10 does not know |
//! | `FAKE_PMU_LOCKED` | the most KiB that one mapping may have |
//! | `FAKE_PMU_LOG` | a file that gets a line of JSON for each open that succeeds, unless it is closed unmapped |

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use std::io::{BufReader, Read, Write};
use std::sync::{LazyLock, Mutex};
use std::{env, fs, mem, ptr, slice};

const SYS_PERF_EVENT_OPEN: c_long = if cfg!(target_arch = "x86_64") {
    298
} else if cfg!(target_arch = "powerpc64") {
    319
} else {
    241
};
const EPERM: c_int = 1;
const EACCES: c_int = 13;
const EINVAL: c_int = 22;
const EOPNOTSUPP: c_int = 95;

const SOFTWARE: u32 = 1;
const IBS: u32 = 20;
const SPE: u32 = 21;
const CODE: u64 = 0x40_0000;
const LINE: u64 = 0x7000_0000;
/// Positions of words in a ring's first page.
const DATA_HEAD: usize = 128;
const AUX_HEAD: usize = 132;

const FLAGS: [(u32, &str); 12] = [
    (1, "inherit"),
    (4, "exclude_user"),
    (5, "exclude_kernel"),
    (8, "mmap"),
    (10, "freq"),
    (12, "enable_on_exec"),
    (17, "mmap_data"),
    (20, "exclude_guest"),
    (21, "exclude_callchain_kernel"),
    (25, "use_clockid"),
    (26, "context_switch"),
    (34, "build_id"),
];
/// The bits of `sample_type`, in the order of a sample's words.
const PARTS: [(u32, &str); 14] = [
    (16, "identifier"),
    (0, "ip"),
    (1, "tid"),
    (2, "time"),
    (3, "addr"),
    (7, "cpu"),
    (8, "period"),
    (5, "callchain"),
    (12, "regs_user"),
    (14, "weight"),
    (24, "weight_struct"),
    (15, "data_src"),
    (19, "phys_addr"),
    (22, "data_page_size"),
];

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn eventfd(initial: u32, flags: c_int) -> c_int;
    safe fn getpagesize() -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

/// The start of `perf_event_attr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attributes {
    kind: u32,
    _size: u32,
    config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    _wakeup_and_access: [u32; 2],
    config1: u64,
    config2: u64,
}

impl Attributes {
    fn parts(&self) -> impl Iterator<Item = &'static str> {
        PARTS.into_iter().filter(|(bit, _)| self.sample_type >> bit & 1 == 1).map(|(_, name)| name)
    }

    /// Its flags and the parts of its samples.
    fn names(&self) -> Vec<&'static str> {
        let flags = FLAGS.into_iter().filter(|(bit, _)| self.flags >> bit & 1 == 1).map(|(_, name)| name);
        flags.chain(self.parts()).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.names().contains(&name)
    }

    fn precision(&self) -> u64 {
        self.flags >> 15 & 3
    }
}

struct Event {
    fd: c_int,
    attributes: Attributes,
    pid: i32,
    cpu: i32,
    is_member: bool,
    is_on: bool,
    /// The address and length of the ring that it writes to, and of its trace.
    ring: Option<(usize, usize)>,
    trace: Option<(usize, usize)>,
    given: u64,
}

/// Never held across a call that could come back into this library.
static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());
/// The rest of `FAKE_PMU_RECORDS`. It becomes `None` when they have all been given.
static RECORDS: LazyLock<Mutex<Option<BufReader<fs::File>>>> = LazyLock::new(|| {
    let file = env::var_os("FAKE_PMU_RECORDS").map(|path| fs::File::open(path).unwrap());
    Mutex::new(file.map(BufReader::new))
});

fn setting(name: &str) -> Option<u64> {
    env::var(format!("FAKE_PMU_{name}")).ok().map(|text| text.parse().unwrap())
}

fn check(attributes: &Attributes, pid: i32) -> Result<(), c_int> {
    let (kind, has) = (attributes.kind, |name| attributes.has(name));
    let is_privileged = !has("exclude_kernel") || has("phys_addr") || kind == SPE && attributes.config & 2 != 0;
    let is_privileged = is_privileged || has("callchain") && !has("exclude_callchain_kernel");
    let is_new = attributes.read_format & 16 != 0 || has("build_id") || has("weight_struct");
    let faults = [
        (setting("OLD").is_some() && is_new, EINVAL),
        (setting("USER").is_some() && (is_privileged || pid == -1), EACCES),
        (setting("ERRNO").is_some() && kind != SOFTWARE, setting("ERRNO").unwrap_or(0) as c_int),
        (attributes.precision() > setting("PRECISE").unwrap_or(3), EOPNOTSUPP),
        (kind == IBS && (has("exclude_kernel") || has("exclude_user")) && attributes.config2 & 1 == 0, EINVAL),
        (kind == SPE && has("freq"), EINVAL),
    ];
    faults.iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, errno)| Err(*errno))
}

impl Event {
    fn log_line(&self) -> String {
        let Self { attributes, pid, cpu, is_member, .. } = self;
        let Attributes { kind, config, config1, config2, period, .. } = attributes;
        let (precise, flags) = (attributes.precision(), attributes.names());
        let encoding = format!(r#""kind":{kind},"config":{config},"config1":{config1},"config2":{config2}"#);
        let sampling = format!(r#""period":{period},"precise":{precise},"flags":{flags:?}"#);
        format!("{{{encoding},{sampling},\"pid\":{pid},\"cpu\":{cpu},\"member\":{is_member}}}\n")
    }

    fn remaining(&self) -> u64 {
        // The leader of Intel's group only has to be there.
        let is_silent = self.attributes.kind == SOFTWARE || self.attributes.config == 0x8203;
        if is_silent || ![0, 4].contains(&self.cpu) { 0 } else { setting("SAMPLES").unwrap_or(0) - self.given }
    }

    fn address(&self) -> u64 {
        LINE + 2 * self.cpu as u64
    }

    /// A record of the kernel's, with these words and then those of these parts.
    fn record(&self, kind: u64, words: &[u64], parts: impl Iterator<Item = &'static str>) -> Vec<u8> {
        const STORE: u64 = 4 | 0xa << 5;
        const LOAD_HITM: u64 = 2 | 0x42 << 5 | 0x10 << 19;
        let is_store = self.attributes.config & 0xff00 == 0x200 || self.attributes.config == 0x6d0;
        let word = |part| match part {
            "identifier" => self.fd as u64,
            "ip" => CODE + self.given,
            "tid" => self.pid as u32 as u64 | (1000 + self.cpu as u64) << 32,
            "time" => 1000 + self.given,
            "addr" | "phys_addr" => self.address(),
            "cpu" => self.cpu as u64,
            "callchain" => 0,
            "data_src" if is_store => STORE,
            "data_src" => LOAD_HITM,
            _ => 100,
        };
        let body: Vec<u64> = words.iter().copied().chain(parts.map(word)).collect();
        let header = kind | 2 << 32 | (8 + 8 * body.len() as u64) << 48;
        [header].into_iter().chain(body).flat_map(u64::to_ne_bytes).collect()
    }

    /// The packets of a load, 38 bytes, so that they end on no boundary.
    fn packets(&self) -> Vec<u8> {
        let long = |header: u8, value: u64| [&[header][..], &value.to_le_bytes()].concat();
        let short = [0x49, 0, 0x42, 2, 0x98, 100, 0, 0x43, 9, 0, 0];
        [long(0xb0, CODE + self.given), short.to_vec(), long(0xb2, self.address()), long(0x71, 1000 + self.given)]
            .concat()
    }

    /// Says whether anything was written.
    fn produce(&mut self) -> bool {
        let (Some((page, length)), before) = (self.ring.filter(|_| self.is_on), self.given) else { return false };
        let records = (page + getpagesize() as usize, length - getpagesize() as usize);
        while self.remaining() > 0 {
            let has_room = match self.trace {
                Some(trace) => push(page, AUX_HEAD, trace, &self.packets()),
                None => push(page, DATA_HEAD, records, &self.record(9, &[], self.attributes.parts())),
            };
            if !has_room && self.trace.is_some() {
                // As the kernel does, it reports the gap and waits to be switched on again.
                let truncated = self.record(11, &[0, 0, 1], ["tid", "time", "cpu", "identifier"].into_iter());
                push(page, DATA_HEAD, records, &truncated);
                self.is_on = false;
            }
            if !has_room {
                break;
            }
            self.given += 1;
        }
        self.given > before
    }
}

/// Fills half of the first ring from `FAKE_PMU_RECORDS`. Says whether anything was written.
fn replay() -> bool {
    let ring = EVENTS.lock().unwrap().iter().find_map(|event| event.ring.filter(|_| event.is_on));
    let Some((page, length)) = ring else { return false };
    let (mut source, mut records, mut header) = (RECORDS.lock().unwrap(), Vec::new(), [0; 8]);
    while let Some(reader) = source.as_mut().filter(|_| records.len() < length / 2) {
        if reader.read_exact(&mut header).is_ok() {
            let size = u16::from_ne_bytes([header[6], header[7]]);
            header.chain(reader).take(size.into()).read_to_end(&mut records).unwrap();
        } else {
            *source = None;
        }
    }
    let data = (page + getpagesize() as usize, length - getpagesize() as usize);
    assert!(records.is_empty() || push(page, DATA_HEAD, data, &records), "percache empties its rings between waits");
    !records.is_empty()
}

/// Adds to the ring whose head is that word of the page. Says whether there was room.
fn push(page: usize, head: usize, (start, size): (usize, usize), bytes: &[u8]) -> bool {
    // SAFETY: both are parts of mappings that `mmap` below made, and percache is waiting, so it touches neither.
    let (ends, ring) = unsafe {
        (slice::from_raw_parts_mut((page as *mut u64).add(head), 2), slice::from_raw_parts_mut(start as *mut u8, size))
    };
    let has_room = (ends[0] - ends[1]) as usize + bytes.len() <= size;
    if has_room {
        let at = ends[0] as usize % size;
        let (before_end, wrapped) = bytes.split_at(bytes.len().min(size - at));
        ring[at..][..before_end.len()].copy_from_slice(before_end);
        ring[..wrapped.len()].copy_from_slice(wrapped);
        ends[0] += bytes.len() as u64;
    }
    has_room
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: libc gives each thread a valid errno.
    unsafe { *__errno_location() = errno };
    -1
}

/// libc's own function of that name, whose type must be `F`.
unsafe fn original<F>(name: &CStr) -> F {
    let next_library = ptr::without_provenance_mut(usize::MAX);
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe { mem::transmute_copy(&dlsym(next_library, name.as_ptr())) }
}

fn is_event(fd: c_int) -> bool {
    EVENTS.lock().unwrap().iter().any(|event| event.fd == fd)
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
    if number != SYS_PERF_EVENT_OPEN {
        // SAFETY: that is its type, and the arguments are the caller's.
        return unsafe {
            original::<unsafe extern "C" fn(c_long, ...) -> c_long>(c"syscall")(number, a, b, c, d, e, f)
        };
    }
    // SAFETY: the first argument of this call points at a `perf_event_attr`.
    let (attributes, pid, cpu, is_member) = (unsafe { *(a as *const Attributes) }, b as i32, c as i32, d as i32 != -1);
    if let Err(errno) = check(&attributes, pid) {
        return fail(errno).into();
    }
    let (fd, is_on) = (eventfd(0, 0o2004000), is_member || attributes.has("enable_on_exec"));
    let event = Event { fd, attributes, pid, cpu, is_member, is_on, ring: None, trace: None, given: 0 };
    EVENTS.lock().unwrap().extend((fd >= 0).then_some(event));
    fd.into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: *mut c_void,
    length: usize,
    access: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> isize {
    const PRIVATE_ANONYMOUS: c_int = 0x22;
    // SAFETY: that is its type.
    let real =
        unsafe { original::<unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, i64) -> isize>(c"mmap") };
    if fd < 0 || !is_event(fd) {
        // SAFETY: the arguments are the caller's.
        return unsafe { real(address, length, access, flags, fd, offset) };
    } else if setting("LOCKED").is_some_and(|kib| length as u64 > kib << 10) {
        return fail(EPERM) as isize;
    }
    // SAFETY: a new mapping overlaps nothing.
    let start = unsafe { real(ptr::null_mut(), length, access, PRIVATE_ANONYMOUS, -1, 0) };
    for event in EVENTS.lock().unwrap().iter_mut().filter(|event| event.fd == fd) {
        *if offset == 0 { &mut event.ring } else { &mut event.trace } = Some((start as usize, length));
    }
    if offset == 0 {
        // A tick of the hardware's clock is a nanosecond.
        let (has_time_zero, multiplier) = (1 << 4, 1 << 32);
        // SAFETY: both words are in the new page.
        unsafe { (start as *mut [u64; 2]).byte_add(40).write([has_time_zero, multiplier]) };
    }
    start
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut u64) -> c_int {
    if !is_event(fd) {
        // SAFETY: that is its type, and the arguments are the caller's.
        return unsafe {
            original::<unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int>(c"ioctl")(fd, request, argument)
        };
    }
    let mut events = EVENTS.lock().unwrap();
    let output = events.iter().find(|other| other.fd as usize == argument.addr()).map(|other| (other.cpu, other.ring));
    let event = events.iter_mut().find(|event| event.fd == fd).unwrap();
    match (request & 0xffff, output) {
        (0x2400 | 0x2401, _) => event.is_on = request & 1 == 0,
        (0x2405, Some((cpu, ring @ Some(_)))) if cpu == event.cpu => event.ring = ring,
        // SAFETY: this request comes with a place for the ID.
        (0x2407, _) => unsafe { argument.write(fd as u64) },
        _ => return fail(EINVAL),
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ppoll(watched: *mut c_void, count: c_ulong, timeout: *const c_void, mask: *const c_void) -> c_int {
    if EVENTS.lock().unwrap().iter_mut().map(Event::produce).filter(|&has_written| has_written).count() > 0 || replay()
    {
        return 0;
    }
    type Poll = unsafe extern "C" fn(*mut c_void, c_ulong, *const c_void, *const c_void) -> c_int;
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe { original::<Poll>(c"ppoll")(watched, count, timeout, mask) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait4(pid: c_int, status: *mut c_int, options: c_int, usage: *mut c_void) -> c_int {
    let has_more = |event: &Event| event.remaining() > 0 || RECORDS.lock().unwrap().is_some();
    if options != 0 && EVENTS.lock().unwrap().iter().any(has_more) {
        return 0;
    }
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe {
        original::<unsafe extern "C" fn(c_int, *mut c_int, c_int, *mut c_void) -> c_int>(c"wait4")(
            pid, status, options, usage,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    let closed = EVENTS.lock().unwrap().extract_if(.., |event| event.fd == fd).next();
    if let Some((event, path)) = closed.filter(|event| event.ring.is_some()).zip(env::var_os("FAKE_PMU_LOG")) {
        fs::OpenOptions::new().append(true).open(path).unwrap().write_all(event.log_line().as_bytes()).unwrap();
    }
    // SAFETY: that is its type, and the argument is the caller's.
    unsafe { original::<unsafe extern "C" fn(c_int) -> c_int>(c"close")(fd) }
}
