//! Turns signals and process exits into file descriptors, so that one `poll` loop can wait for all of them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;
use std::{mem, ptr};

use super::checked;

#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub number: i32,
    /// The terminal signals the whole process group, so the workload has had it too.
    pub from_terminal: bool,
}

/// Takes over SIGINT, SIGTERM, SIGHUP and SIGCHLD until they are given back.
pub struct Signals {
    queue: File,
    earlier_mask: libc::sigset_t,
}

/// The signal mask that percache was started with. It is saved because a second run in the same process would otherwise
/// see the mask that the first run left.
static INHERITED_MASK: OnceLock<libc::sigset_t> = OnceLock::new();

impl Signals {
    pub fn take_over() -> io::Result<Self> {
        // SAFETY: all zeros is valid for these C structs, every pointer is to a live one, no handler
        // is installed, and the descriptor is new.
        unsafe {
            let (mut wanted, mut earlier_mask, mut hangup) =
                mem::zeroed::<(libc::sigset_t, libc::sigset_t, libc::sigaction)>();
            libc::sigaction(libc::SIGHUP, ptr::null(), &mut hangup);
            // Under nohup a hangup stays ignored.
            let hangup = (hangup.sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP);
            for number in [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD].into_iter().chain(hangup) {
                libc::sigaddset(&mut wanted, number);
            }
            // With SIGXFSZ blocked, a file that grows too large is an error like a full disk.
            let mut blocked = wanted;
            libc::sigaddset(&mut blocked, libc::SIGXFSZ);
            checked(libc::sigprocmask(libc::SIG_BLOCK, &blocked, &mut earlier_mask))?;
            // Where SIGCHLD is ignored, the kernel throws a child's status away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let fd = checked(libc::signalfd(-1, &wanted, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self { queue: File::from_raw_fd(fd), earlier_mask: *INHERITED_MASK.get_or_init(|| earlier_mask) })
        }
    }

    /// The next waiting signal that asks percache to stop. SIGCHLD only serves to end a wait.
    pub fn next_stop(&self) -> Option<Signal> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        while (&self.queue).read_exact(&mut info).is_ok() {
            let field = |offset: usize| i32::from_ne_bytes(info.as_chunks().0[offset / 4]);
            let number = field(mem::offset_of!(libc::signalfd_siginfo, ssi_signo));
            if number != libc::SIGCHLD {
                let code = field(mem::offset_of!(libc::signalfd_siginfo, ssi_code));
                return Some(Signal { number, from_terminal: code == libc::SI_KERNEL && number == libc::SIGINT });
            }
        }
        None
    }

    /// Lets SIGINT, SIGTERM and SIGHUP end the process again, for work that follows the workload.
    pub fn give_back(self) {
        while self.next_stop().is_some() {}
        let mut mask = self.earlier_mask;
        // SAFETY: the mask is one that the kernel filled in.
        unsafe {
            libc::sigaddset(&mut mask, libc::SIGXFSZ);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
        }
    }

    pub(super) fn restore_in_child(&self) {
        // SAFETY: the mask is one that the kernel filled in, and no handler is installed.
        unsafe {
            // Rust ignores SIGPIPE, and a shell ignores SIGINT for a job in the background.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &self.earlier_mask, ptr::null_mut());
        }
    }
}

/// Ends the process as if `signal` had never been taken over, so that its parent sees what stopped it.
pub fn die_of(signal: i32) -> ! {
    // SAFETY: the default action needs no handler, and `raise` takes no pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    // This is only reached if the process was started with the signal blocked.
    std::process::exit(128 + signal)
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// A descriptor that becomes readable when a process ends. Kernels before 5.3 have none.
pub fn exit_notifier(process: u32) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let fd = checked(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) }).ok()?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Some(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Quiet,
    Readable,
    /// Waiting on it again would return at once.
    Closed,
}

/// Waits until some descriptor is readable or closed, or the time is up. Says which are.
pub fn wait_for_input(descriptors: &[BorrowedFd], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    Ok(wait_for_readiness(descriptors, timeout)?.into_iter().map(|state| state != Readiness::Quiet).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Input = libc::POLLIN as isize,
    Output = libc::POLLOUT as isize,
}

/// Like [`wait_for_input`], where some descriptors wait for room to write.
pub fn wait_for(descriptors: &[(BorrowedFd, Interest)], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    Ok(poll(descriptors.iter().copied(), timeout)?.iter().map(|fd| fd.revents != 0).collect())
}

pub fn wait_for_readiness(descriptors: &[BorrowedFd], timeout: Option<Duration>) -> io::Result<Vec<Readiness>> {
    let readiness = |fd: &libc::pollfd| match fd.revents {
        0 => Readiness::Quiet,
        libc::POLLIN => Readiness::Readable,
        _ => Readiness::Closed,
    };
    Ok(poll(descriptors.iter().map(|&fd| (fd, Interest::Input)), timeout)?.iter().map(readiness).collect())
}

fn poll<'a>(
    descriptors: impl Iterator<Item = (BorrowedFd<'a>, Interest)>,
    timeout: Option<Duration>,
) -> io::Result<Vec<libc::pollfd>> {
    let mut watched: Vec<_> = descriptors
        .map(|(fd, interest)| libc::pollfd { fd: fd.as_raw_fd(), events: interest as _, revents: 0 })
        .collect();
    let timeout =
        timeout.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the list is as long as stated, and the timeout is null or alive.
    match checked(unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, timeout, ptr::null()) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(watched),
    }
}
