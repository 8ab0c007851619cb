//! A workload whose threads count side by side in one cache line, while its first thread does a task.
//!
//! `busy THREADS TASK [N]` prints the task's result. The tasks are in `main`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

#[repr(align(64))]
struct Line([AtomicU64; 8]);

static COUNTERS: Line = Line([const { AtomicU64::new(0) }; 8]);
static SIGNALS: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn mmap(address: *mut c_void, length: usize, access: c_int, flags: c_int, fd: c_int, offset: i64) -> *mut c_void;
    fn fork() -> c_int;
    /// The process's CPU time, in microseconds.
    safe fn clock() -> i64;
    safe fn raise(number: c_int) -> c_int;
    safe fn epoll_create1(flags: c_int) -> c_int;
    fn epoll_wait(fd: c_int, events: *mut c_void, room: c_int, milliseconds: c_int) -> c_int;
}

extern "C" fn count_signal(_: c_int) {
    SIGNALS.fetch_add(1, Relaxed);
}

/// How many of the signals that it sends itself arrive.
fn signals(count: u64) -> u64 {
    const SIGUSR1: c_int = 10;
    // SAFETY: the handler only touches an atomic.
    unsafe { signal(SIGUSR1, count_signal) };
    (0..count).for_each(|_| _ = raise(SIGUSR1));
    SIGNALS.load(Relaxed)
}

/// How many waits fail, each of which has a child end meanwhile.
fn waits(count: u64) -> u64 {
    let (fd, mut events) = (epoll_create1(0), [0u64; 2]);
    let mut fails = || {
        let mut child = Command::new("sleep").arg("0.005").spawn().unwrap();
        // SAFETY: there is room for one event.
        let result = unsafe { epoll_wait(fd, events.as_mut_ptr().cast(), 1, 20) };
        child.wait().unwrap();
        result < 0
    };
    (0..count).filter(|_| fails()).count() as u64
}

/// Makes the file `started`, and waits for `stop`. Gives up after a minute, in case its test has failed.
fn until_told() -> u64 {
    fs::write("started", std::process::id().to_string()).unwrap();
    (0..6000).take_while(|_| !Path::new("stop").exists()).for_each(|_| thread::sleep(Duration::from_millis(10)));
    fs::write("stopped", "").unwrap();
    0
}

/// This process and a child count side by side in a shared line, for so many milliseconds. Start no threads with it.
fn count_with_a_child(milliseconds: u64) -> u64 {
    const READ_WRITE: c_int = 3;
    const SHARED_ANONYMOUS: c_int = 0x21;
    // SAFETY: a new page of zeros is a valid line, and the process has one thread, so its child may do anything.
    let (line, child) =
        unsafe { (&*mmap(std::ptr::null_mut(), 4096, READ_WRITE, SHARED_ANONYMOUS, -1, 0).cast::<Line>(), fork()) };
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(milliseconds) {
        (0..10_000).for_each(|_| _ = line.0[usize::from(child == 0)].fetch_add(1, Relaxed));
    }
    milliseconds
}

/// Waits until the process has used so many milliseconds of CPU time, however long a busy machine makes that take.
fn until_used(milliseconds: u64) -> u64 {
    while clock() < 1000 * milliseconds as i64 {
        thread::sleep(Duration::from_millis(5));
    }
    milliseconds
}

/// Spins for 200 ms of CPU time with one marker at the top of the stack and another in a register. Both depend on
/// `offset`, so that neither is a constant in the code.
#[inline(never)]
fn secrets(offset: u64) -> u64 {
    let on_stack = std::hint::black_box([0x5354_4143_4b21_2100 + offset; 2]);
    while clock() < 200_000 {
        let in_register = 0x5245_4749_5354_2100 + offset;
        // SAFETY: the loop only counts a register down.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("2: dec {n}", "jnz 2b /* {} */", in(reg) in_register, n = inout(reg) 1_000_000u64 => _);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("2: subs {n}, {n}, 1", "b.ne 2b /* {} */", in(reg) in_register, n = inout(reg) 1_000_000u64 => _);
        }
    }
    on_stack.len() as u64
}

fn main() {
    let words: Vec<String> = env::args().collect();
    let number = words.get(3).map_or(0, |word| word.parse().unwrap());
    for index in 0..words[1].parse().unwrap() {
        let count = move || {
            loop {
                COUNTERS.0[index % 8usize].fetch_add(1, Relaxed);
            }
        };
        thread::Builder::new().name(format!("counter{index}")).spawn(count).unwrap();
    }
    let result = match words[2].as_str() {
        "sleep" => {
            thread::sleep(Duration::from_millis(number));
            number
        }
        "signals" => signals(number),
        "waits" => waits(number),
        "with-child" => count_with_a_child(number),
        "until-used" => until_used(number),
        "secrets" => secrets(number),
        "until-told" => until_told(),
        "exec" => panic!("{}", thread::spawn(|| Command::new("sh").args(["-c", "exit 9"]).exec()).join().unwrap()),
        other => panic!("no task {other}"),
    };
    println!("{result}");
}
