//! Notices when the processes or threads that were attached to have all ended.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::Target;
use crate::machine::process;
use crate::sys;

struct Watched {
    id: u32,
    notifier: Option<OwnedFd>,
}

pub struct Watch {
    alive: Vec<Watched>,
    threads: bool,
}

impl Watch {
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

    /// One is enough to wait on, since all must end. Without it, the caller has to poll.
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
