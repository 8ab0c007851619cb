//! What is needed to replace a file without harm to the processes that use it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use super::{adopt_descriptor, checked};

pub fn effective_user() -> u32 {
    // SAFETY: the call takes no argument.
    unsafe { libc::geteuid() }
}

/// A copy of a descriptor that the caller of percache opened for writing.
pub fn inherited_output(fd: i32) -> io::Result<File> {
    // SAFETY: neither request takes a pointer.
    let (own, shared) = unsafe { (checked(libc::fcntl(fd, libc::F_GETFD))?, checked(libc::fcntl(fd, libc::F_GETFL))?) };
    // percache opens all of its own with FD_CLOEXEC, which an inherited descriptor cannot have.
    if own & libc::FD_CLOEXEC != 0 || shared & libc::O_ACCMODE == libc::O_RDONLY {
        return Err(io::Error::other(format!("descriptor {fd} is not open for writing")));
    }
    adopt_descriptor(fd)
}

/// Whether the file has been opened by anything other than `file`. It is false where the kernel will not say.
///
/// The kernel grants a write lease only on a file that nobody else has open, so this asks for one and returns it.
pub fn is_open_elsewhere(file: &File) -> bool {
    // From <asm-generic/fcntl.h>. The libc crate lacks it.
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // SAFETY: none of the requests takes a pointer.
    unsafe {
        // If the file is opened during the lease, the holder gets a signal. This one is ignored by default.
        let leased = checked(libc::fcntl(fd, F_SETSIG, libc::SIGURG))
            .and_then(|_| checked(libc::fcntl(fd, libc::F_SETLEASE, libc::F_WRLCK)));
        libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK);
        leased.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

/// Makes a write past `ulimit -f` an error, like a full disk, where SIGXFSZ would otherwise end the process.
pub fn survive_file_size_limit() {
    // Unlike an ignored or blocked signal, a handler is not handed down to a workload.
    extern "C" fn do_nothing(_: i32) {}
    // SAFETY: the handler does nothing, so it may run at any time.
    unsafe {
        if libc::signal(libc::SIGXFSZ, do_nothing as *const () as libc::sighandler_t) == libc::SIG_IGN {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
}

/// Runs `step` with the terminating signals blocked, so that it cannot be left half done.
pub fn without_interruption<T>(step: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is an empty set, and both pointers are to live sets.
    let earlier = unsafe {
        let (mut ending, mut earlier) = mem::zeroed::<(libc::sigset_t, libc::sigset_t)>();
        for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            libc::sigaddset(&mut ending, number);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &ending, &mut earlier);
        earlier
    };
    let result = step();
    // SAFETY: the mask is one that the kernel filled in.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &earlier, ptr::null_mut()) };
    result
}
