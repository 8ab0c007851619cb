//! This process's limits, descriptors, affinity and surroundings.

use std::ffi::CStr;
use std::fs::File;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{io, ptr};

use super::checked;
use crate::machine::MAX_CPU;

/// The limit that workloads get back, once percache has raised its own.
static INHERITED_LIMIT: OnceLock<libc::rlimit> = OnceLock::new();

/// Whether the program in this file has been given capabilities, as by `setcap`.
pub fn has_file_capabilities(program: &File) -> bool {
    // SAFETY: the name is a C string, and with a size of 0 the call only gives the length of the value.
    unsafe { libc::fgetxattr(program.as_raw_fd(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0 }
}

fn current_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

fn set_limit(limit: &libc::rlimit) -> bool {
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, limit) == 0 }
}

/// The hard limit on open files.
pub fn descriptor_limit() -> u64 {
    current_limit().rlim_max
}

/// Raises the soft limit on open files to the hard one. Says whether that made room.
pub fn raise_descriptor_limit() -> bool {
    let limit = current_limit();
    INHERITED_LIMIT.get_or_init(|| limit);
    limit.rlim_cur < limit.rlim_max && set_limit(&libc::rlimit { rlim_cur: limit.rlim_max, ..limit })
}

pub(super) fn restore_descriptor_limit() {
    INHERITED_LIMIT.get().map(set_limit);
}

/// A copy of a descriptor that the caller of percache opened.
pub fn adopt_descriptor(fd: i32) -> io::Result<File> {
    // SAFETY: the request takes no pointer.
    checked(unsafe { libc::fcntl(fd, libc::F_GETFD) })?;
    // SAFETY: the descriptor is open, and nothing closes it during the copy.
    unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().map(File::from)
}

pub(super) type CpuMask = [u64; MAX_CPU as usize / 64 + 1];

pub(super) fn mask_of(cpus: impl Iterator<Item = u32>) -> CpuMask {
    let mut mask = [0; size_of::<CpuMask>() / 8];
    cpus.for_each(|cpu| mask[cpu as usize / 64] |= 1 << (cpu % 64));
    mask
}

/// A `thread` of 0 is this one.
pub(super) fn set_affinity(thread: libc::pid_t, mask: &CpuMask) -> io::Result<()> {
    // SAFETY: the buffer is as large as stated.
    checked(unsafe { libc::sched_setaffinity(thread, size_of::<CpuMask>(), ptr::from_ref(mask).cast()) }).map(drop)
}

/// Moves this thread from CPU to CPU, and gives its affinity back on drop.
pub struct Affinity(CpuMask);

impl Affinity {
    pub fn save() -> io::Result<Self> {
        let mut mask = [0; size_of::<CpuMask>() / 8];
        // SAFETY: the buffer is as large as stated.
        checked(unsafe {
            libc::sched_getaffinity(0, size_of::<CpuMask>(), ptr::from_mut::<CpuMask>(&mut mask).cast())
        })?;
        Ok(Self(mask))
    }

    /// Moves this thread to a CPU. That fails silently if the CPU is outside the cpuset, which only makes its counters
    /// slower to reach.
    pub fn move_to(&self, cpu: u32) {
        let _ = set_affinity(0, &mask_of([cpu].into_iter()));
    }

    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        (0..=MAX_CPU).filter(|&cpu| self.0[cpu as usize / 64] >> (cpu % 64) & 1 == 1)
    }

    pub fn restore(&self) {
        let _ = set_affinity(0, &self.0);
    }
}

impl Drop for Affinity {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Mounts tracefs where only this process sees it, and for as long as it lives. Needs root.
pub fn mount_private_tracefs() -> Option<PathBuf> {
    const CLOSE_ON_EXEC: usize = 1;
    const FSCONFIG_CMD_CREATE: usize = 6;
    // SAFETY: the only pointer is to a static C string, and the first descriptor is new.
    let mount = unsafe {
        let context = checked(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC)).ok()?;
        let context = OwnedFd::from_raw_fd(context as i32);
        checked(libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), FSCONFIG_CMD_CREATE, 0usize, 0usize, 0usize))
            .ok()?;
        checked(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOSE_ON_EXEC, 0usize)).ok()?
    };
    Some(format!("/proc/self/fd/{mount}").into())
}

/// Lets more clients wait for `accept`. The standard library allows 128, and any others must retry a second later.
pub fn lengthen_backlog(listener: &TcpListener) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::listen(listener.as_raw_fd(), libc::SOMAXCONN) }).map(drop)
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes no argument.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn sync_filesystems() {
    // SAFETY: the call takes no argument.
    unsafe { libc::sync() }
}

/// CLOCK_MONOTONIC, in nanoseconds.
pub fn monotonic_time() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// As in `Fri Dec 25 14:20:33 2026`.
pub fn local_time() -> String {
    let mut text = [0u8; 64];
    // SAFETY: `ctime_r` writes at most 26 bytes, and `time` accepts a null pointer.
    unsafe { libc::ctime_r(&libc::time(ptr::null_mut()), text.as_mut_ptr().cast()) };
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().trim_end().to_owned()
}

/// In hertz, where an Intel CPU states it.
pub fn tsc_frequency() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: every x86-64 CPU has the instruction. Newer compilers know that.
        #[allow(unused_unsafe)]
        let leaf = |number| unsafe { std::arch::x86_64::__cpuid(number) };
        let clock = (leaf(0).eax >= 0x15).then(|| leaf(0x15))?;
        (u64::from(clock.ecx) * u64::from(clock.ebx)).checked_div(clock.eax.into()).filter(|&hertz| hertz > 0)
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}
