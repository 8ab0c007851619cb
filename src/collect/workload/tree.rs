//! Keeps hold of every process that a command starts, so that none outlives its run.
//!
//! A process group would not do, because a daemon leaves its group. Instead, percache asks the kernel to make it the
//! parent of every orphan among its descendants. Ending percache's new children then makes their children its own, and
//! repeating that reaches the whole tree. Only children are ever signalled. They keep their IDs until they are reaped,
//! so a signal cannot reach an unrelated process that has been given the same ID.

use std::time::{Duration, Instant};

use super::GRACE;
use crate::machine::descendants::Descendants;
use crate::machine::process::{self, CpuTime};
use crate::sorting::SortedSet;
use crate::sys::{self, Child};

const POLL: Duration = Duration::from_millis(5);

pub struct ProcessTree {
    /// The descendants that percache had already, such as the `tee` of a shell's `>(tee log)`.
    spared: SortedSet<u32>,
}

/// What the processes that a command did not wait for have done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leftovers {
    pub time: CpuTime,
    /// Whether some had to be ended.
    pub were_ended: bool,
}

impl ProcessTree {
    /// Call it before the command is started.
    pub fn follow() -> Self {
        let earlier = if sys::has_children() { Descendants::of(&[std::process::id()]) } else { Descendants::default() };
        sys::adopt_orphans(true);
        Self { spared: earlier.visible.union(&earlier.hidden) }
    }

    fn children(&self) -> Vec<u32> {
        let is_own = |id: &u32| process::status_number(*id, "PPid") == Some(std::process::id());
        let candidates = if sys::has_children() { process::all_processes() } else { Vec::new() };
        candidates.into_iter().filter(|id| !self.spared.contains(id) && is_own(id)).collect()
    }

    /// Gives what is still running `patience` to finish, then asks it to end, and kills it after [`GRACE`].
    pub fn end(self, patience: Duration) -> Leftovers {
        let (start, mut leftovers, mut asked) = (Instant::now(), Leftovers::default(), SortedSet::new());
        loop {
            let (children, waited) = (self.children(), start.elapsed());
            // A process of another user cannot be killed, so this must not wait for ever.
            if children.is_empty() || waited > patience + 2 * GRACE {
                return leftovers;
            }
            for mut child in children.into_iter().map(Child::adopted) {
                if let Ok(Some(exit)) = child.try_wait() {
                    leftovers.time = [leftovers.time, exit.time].into_iter().sum();
                } else if waited >= patience + GRACE {
                    child.signal(libc::SIGKILL);
                } else if waited >= patience && asked.insert(child.id()) {
                    leftovers.were_ended = true;
                    child.signal(libc::SIGTERM);
                }
            }
            std::thread::sleep(POLL);
        }
    }

    /// Lists the live threads of the command and of all that it has started.
    pub fn threads(&self, command: u32) -> Vec<u32> {
        let own = std::process::id();
        // Orphans are given to percache's first thread.
        let mut pending = SortedSet::from_iter(process::children_of(own, own).into_iter().chain([command]));
        let mut threads = Vec::new();
        while let Some(id) = pending.pop_first() {
            for thread in process::live_threads_of(id).into_iter().filter(|_| !self.spared.contains(&id)) {
                pending.extend(process::children_of(id, thread));
                threads.push(thread);
            }
        }
        threads
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        sys::adopt_orphans(false);
    }
}
