//! Handles the kernel's refusal to open an event, for counting and sampling alike.
//!
//! `perf_event_open` gives only an error number, and one number has many causes. [`explain`] picks the cause from what
//! was asked for and from the machine's security settings, and names the smallest change that would lift it.

use std::io;

use perf_event_open_sys::bindings::{PERF_TYPE_BREAKPOINT, PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};

use crate::event::{Encoding, meaning, no_core_pmu_advice};
use crate::event_tables::Tables;
use crate::machine::policy::{Capability, Policy};
use crate::machine::{Format, Machine, Pmu, pmu_name};
use crate::sys::{self, describe_error};

/// Whose work a counter was to see, which decides the privilege that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OwnTask,
    OtherTask,
    Cgroup,
    Cpu(u32),
}

pub struct Attempt<'a> {
    pub encoding: &'a Encoding,
    pub pmu: &'a Pmu,
    pub reach: Reach,
}

pub fn is_denial(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM | libc::ENOSYS))
}

pub fn explain(error: &io::Error, attempt: &Attempt, machine: &Machine, tables: &Tables) -> String {
    let Attempt { encoding, pmu, reach } = *attempt;
    if is_denial(error) {
        return explain_denial(error, attempt, &Policy::read());
    }
    if pmu.is_core() && machine.core_pmus().is_empty() {
        return format!("there is no core PMU. {}", no_core_pmu_advice(machine));
    }
    let filters_privilege = encoding.exclude_user || encoding.exclude_kernel || encoding.exclude_hypervisor;
    let generic = matches!(encoding.type_id, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE);
    // The boxes of one PMU share a reason, which is then given once.
    let name = if pmu.is_uncore() { pmu_name::family(&pmu.name) } else { pmu.name.clone() };
    match error.raw_os_error().unwrap_or(0) {
        libc::ENOSPC if encoding.type_id == PERF_TYPE_BREAKPOINT => {
            "the CPU's breakpoint registers are all in use. Watch fewer addresses.".into()
        }
        _ if encoding.type_id == PERF_TYPE_BREAKPOINT => {
            "the CPU cannot watch that address. The length must be 1, 2, 4 or 8, and the address a multiple of the \
             length. x86 cannot watch only reads."
                .into()
        }
        libc::EBUSY => {
            format!("another program has exclusive use of the {name} PMU. Stop that program, and try again.")
        }
        libc::ENOENT if reach == Reach::Cgroup && !generic => {
            "the cgroup lacks the perf_event controller. Enable any controller in its parent's cgroup.subtree_control."
                .into()
        }
        libc::EOPNOTSUPP if encoding.exclude_idle => format!("the {name} PMU cannot leave out idle time. Drop :I."),
        _ if encoding.precise > 0 => {
            format!("the {name} PMU gives no precise (:p) counts. Drop the modifier, which is for sampling.")
        }
        libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP if generic => {
            let instead = meaning::replacement(encoding, machine, tables);
            format!(
                "this CPU has no such generic event. {}",
                instead.as_deref().unwrap_or("`percache list` shows its own events.")
            )
        }
        libc::EINVAL | libc::EOPNOTSUPP if filters_privilege && !pmu.is_core() => {
            format!("the {name} PMU cannot tell user space from the kernel. Drop :u, :k, --all-user or --all-kernel.")
        }
        _ => format!(
            "the driver of the {name} PMU refused it ({}). Check its terms against `percache list --details`.",
            describe_error(error)
        ),
    }
}

fn explain_denial(error: &io::Error, attempt: &Attempt, policy: &Policy) -> String {
    if error.raw_os_error() != Some(libc::EACCES) && policy.under_seccomp {
        return "a seccomp filter blocks perf_event_open, as a container's default profile does. Start the container with \
                `--cap-add PERFMON`, or with `--security-opt seccomp=unconfined`."
            .into();
    }
    let Some(level) = policy.paranoid.filter(|_| error.raw_os_error() != Some(libc::ENOSYS)) else {
        return "this kernel has no perf events. Use one built with CONFIG_PERF_EVENTS.".into();
    };
    let is_set = |field: Format| attempt.encoding.config[field.word] & field.place(1) != 0;
    let counts_sibling =
        attempt.encoding.type_id == attempt.pmu.type_id && attempt.pmu.format("any").is_some_and(is_set);
    let (what, needed) = match attempt.reach {
        Reach::Cpu(_) | Reach::Cgroup => ("counting whole CPUs or cgroups", 0),
        _ if attempt.pmu.is_uncore() => ("counting whole CPUs or cgroups", 0),
        _ if counts_sibling => ("counting both threads of a core", 0),
        _ if !attempt.encoding.exclude_kernel => ("counting in the kernel", 1),
        _ => ("any counting", 2),
    };
    if level > needed {
        format!(
            "kernel.perf_event_paranoid is {level}, which denies this user {what}.\nTo allow it: sudo sysctl kernel.perf_event_paranoid={needed}"
        )
    } else if attempt.reach == Reach::OtherTask {
        let remedy = policy.way_to_gain(Capability::Perfmon);
        format!("permission denied: the target belongs to another user, or forbids tracing. {remedy}")
    } else {
        let remedy = policy.way_to_gain(Capability::Perfmon);
        format!("permission denied by the driver, or by a security module such as SELinux. {remedy}")
    }
}

/// Appends a modifier to an event's name, to show that it was opened with less than was asked for.
pub fn add_modifier(name: &mut String, letter: char) {
    *name += if name.contains(['/', ':']) && !is_bare_tracepoint(name) { "" } else { ":" };
    name.push(letter);
}

fn is_bare_tracepoint(name: &str) -> bool {
    !name.contains('/') && name.rsplit(':').next().is_some_and(|last| !crate::event::Modifiers::uses_only_letters(last))
}

/// Calls `open`. If that runs out of descriptors, it raises the soft limit on open files and calls it once more.
pub fn with_room<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) && sys::raise_descriptor_limit() => open(),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denial(code: i32, paranoid: i32, under_seccomp: bool, reach: Reach) -> String {
        let pmu = Machine::local(|| None).pmu("software").unwrap();
        let attempt = Attempt { encoding: &Encoding::new(1, 1).user_only(), pmu: &pmu, reach };
        let policy = Policy { paranoid: Some(paranoid), under_seccomp, ..Policy::default() };
        explain_denial(&io::Error::from_raw_os_error(code), &attempt, &policy)
    }

    #[test]
    fn each_denial_names_the_least_that_lifts_it() {
        assert!(denial(libc::EACCES, 3, false, Reach::OwnTask).ends_with("sudo sysctl kernel.perf_event_paranoid=2"));
        assert!(denial(libc::EACCES, 4, true, Reach::Cpu(0)).ends_with("sudo sysctl kernel.perf_event_paranoid=0"));
        assert!(denial(libc::EACCES, 2, false, Reach::OtherTask).contains("another user"));
        assert!(denial(libc::EPERM, 2, true, Reach::OwnTask).contains("--cap-add PERFMON"));
        assert!(denial(libc::ENOSYS, 2, false, Reach::OwnTask).contains("CONFIG_PERF_EVENTS"));
    }
}
