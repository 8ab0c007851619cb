//! The processes that some running processes have started, directly or through others.
//!
//! An event that is attached to a process is inherited only by the children that it starts afterwards. A server such as
//! PostgreSQL does its work in children that exist already, so those have to be found and attached to one by one.

use std::io::ErrorKind;

use super::maps;
use super::policy::{Capability, Policy};
use super::process::{self, Thread};
use crate::sorting::{SortedMap, SortedSet};

#[derive(Debug, Default)]
pub struct Descendants {
    pub visible: SortedSet<u32>,
    /// The descendants that this user may not measure: another user's processes, and setuid programs.
    pub hidden: SortedSet<u32>,
}

impl Descendants {
    /// The processes in `ids` are not among the result. Nor is percache, which may be a child of the shell that it
    /// measures, or anything that percache has started.
    pub fn of(ids: &[u32]) -> Self {
        let mut children = SortedMap::<u32, Vec<u32>>::default();
        for id in process::all_processes().into_iter().filter(|&id| id != std::process::id()) {
            process::status_number(id, "PPid")
                .into_iter()
                .for_each(|parent| children.entry(parent).or_default().push(id));
        }
        let named: SortedSet<u32> = ids.iter().filter_map(|&id| process::status_number(id, "Tgid")).collect();
        let (mut found, mut parents) = (Self::default(), Vec::from_iter(named.iter().copied()));
        let sees_all = Policy::read().has(Capability::Perfmon);
        while let Some(parent) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default().into_iter().filter(|id| !named.contains(id)) {
                parents.push(child);
                // The kernel guards this link with the same test as a process's events.
                match maps::program_of(child).read_link().map_err(|error| error.kind()) {
                    _ if !process::threads_of(child).iter().any(|thread| process::is_running(thread.id)) => false,
                    Err(ErrorKind::PermissionDenied) if !sees_all => found.hidden.insert(child),
                    _ => found.visible.insert(child),
                };
            }
        }
        found
    }

    /// Returns the threads of the descendants that this user may measure.
    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.visible.iter().flat_map(|&id| process::threads_of(id))
    }

    pub fn note_on_hidden(&self) -> Option<String> {
        let (first, count) = (self.hidden.first()?, self.hidden.len());
        Some(format!(
            "Child processes that belong to another user or forbid tracing are left out: {count}, such as {first}. {}",
            Policy::read().way_to_gain(Capability::Perfmon)
        ))
    }
}
