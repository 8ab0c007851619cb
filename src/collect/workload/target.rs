//! What a run measures, and the threads and CPUs that this stands for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::WorkloadError;
use crate::machine::process::{self, Thread};
use crate::machine::{CpuSet, Machine};
use crate::sorting::SortedMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Command,
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    /// Everything that runs on these CPUs, or on all.
    Cpus(Option<CpuSet>),
    /// Each thread that exists at the start.
    AllThreads,
}

/// Lists the threads that the target has now. The list is empty for whole CPUs.
pub fn find_threads(target: &Target, command: &[OsString]) -> Result<Vec<Thread>, WorkloadError> {
    let of_each = |ids: &[u32], kind, find: fn(u32) -> Vec<Thread>| {
        let mut found = SortedMap::new();
        for &id in ids {
            let threads =
                Some(find(id)).filter(|threads| !threads.is_empty()).ok_or(WorkloadError::NoSuchTask { kind, id })?;
            found.extend(threads.into_iter().map(|thread| (thread.id, thread)));
        }
        Ok(found.into_values().collect())
    };
    match target {
        // The command has not been forked yet. Its ID is filled in for each run.
        Target::Command => {
            let program = command.first().and_then(|path| std::path::Path::new(path).file_name());
            Ok(vec![Thread { id: 0, name: program.unwrap_or_default().to_string_lossy().into_owned() }])
        }
        Target::Processes(ids) => of_each(ids, "process", process::threads_of),
        Target::Threads(ids) => of_each(ids, "thread", |id| process::thread(id).into_iter().collect()),
        Target::AllThreads => Ok(process::all_threads()),
        Target::Cpus(_) => Ok(Vec::new()),
    }
}

/// Returns the wanted CPUs that are online, and adds a note about the rest. It fails if none is left.
pub fn usable_cpus(
    machine: &Machine,
    wanted: Option<&CpuSet>,
    notes: &mut Vec<String>,
) -> Result<CpuSet, WorkloadError> {
    let online = machine.online()?;
    let Some(wanted) = wanted else { return Ok(online.clone()) };
    let (usable, missing) = (wanted.intersection(online), wanted.difference(online));
    let problem = format!("CPU {missing} is offline or does not exist; the online CPUs are {online}.");
    if usable.is_empty() {
        return Err(WorkloadError::NoUsableCpu(problem));
    }
    notes.extend((!missing.is_empty()).then_some(problem));
    Ok(usable)
}

/// Returns the CPUs on which the target may run. A command inherits those of percache itself.
pub fn cpus_open_to_target(machine: &Machine, target: &Target) -> Result<CpuSet, WorkloadError> {
    let own = [std::process::id()];
    let ids: &[u32] = match target {
        Target::Processes(ids) | Target::Threads(ids) => ids,
        _ => &own,
    };
    let sets = ids.iter().map(|&id| machine.cpus_open_to(id)).collect::<Result<Vec<_>, _>>()?;
    Ok(sets.iter().flat_map(CpuSet::iter).collect())
}

/// The executable file that a command's word stands for, if any.
pub fn find_program(word: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    if word.as_bytes().contains(&b'/') {
        return Some(word.into()).filter(is_program);
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(word)).find(is_program)
}
