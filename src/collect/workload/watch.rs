//! Notices when the processes or threads that percache attached to have all ended.
//!
//! They are not percache's children, so it cannot wait for them. A process is watched through a pidfd, which becomes
//! readable when it ends. Threads, and processes on a kernel without pidfds, are looked up in /proc instead, so the
//! caller has to poll for those.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::Target;
use crate::machine::process;
use crate::sys;

struct Watched {
    id: u32,
    notifier: Option<OwnedFd>,
}

pub struct ExitWatch {
    alive: Vec<Watched>,
    threads: bool,
}

impl ExitWatch {
    /// Returns `None` for a target that has no end to wait for, or whose end is that of the command.
    pub fn of(target: &Target) -> Option<Self> {
        let (ids, threads) = match target {
            Target::Processes(ids) => (ids, false),
            Target::Threads(ids) => (ids, true),
            _ => return None,
        };
        // The notifier of a process's first thread stays silent until the whole process ends.
        let notifier = |id| (!threads).then(|| sys::exit_notifier(id)).flatten();
        Some(Self { alive: ids.iter().map(|&id| Watched { id, notifier: notifier(id) }).collect(), threads })
    }

    /// Returns a descriptor that becomes readable when one of the tasks ends. One is enough, since all of them must
    /// end. If there is none, the caller has to poll.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.alive.last()?.notifier.as_ref().map(OwnedFd::as_fd)
    }

    pub fn all_ended(&mut self) -> bool {
        let has_ended = |watched: &Watched| match &watched.notifier {
            Some(fd) => sys::wait_for_input(&[fd.as_fd()], Some(Default::default())).is_ok_and(|ready| ready[0]),
            None if self.threads => !process::is_running(watched.id),
            None => !process::threads_of(watched.id).iter().any(|thread| process::is_running(thread.id)),
        };
        while self.alive.last().is_some_and(has_ended) {
            self.alive.pop();
        }
        self.alive.is_empty()
    }
}
