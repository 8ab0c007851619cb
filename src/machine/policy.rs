//! The settings and credentials that decide what this user may count.

use super::sysfs::Folder;

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;

/// What an operation that was denied would have needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// To use perf events without limits.
    Perfmon,
    /// To look into another user's process.
    Ptrace,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// `kernel.perf_event_paranoid`; absent from a kernel built without perf events.
    pub paranoid: Option<i32>,
    pub has_perfmon: bool,
    pub has_sys_admin: bool,
    pub has_sys_ptrace: bool,
    /// The effective user is root, though perhaps only in a container.
    pub is_root: bool,
    pub under_seccomp: bool,
}

impl Policy {
    pub fn read() -> Self {
        let proc = Folder::new("/proc");
        let status = proc.text("self/status").unwrap_or_default();
        let capabilities = status_field(&status, "CapEff").and_then(|bits| u64::from_str_radix(bits, 16).ok());
        // Capabilities held in a user namespace do not count for perf events.
        let in_user_namespace =
            proc.text("self/uid_map").is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
        let has = |capability: u32| !in_user_namespace && capabilities.unwrap_or(0) >> capability & 1 == 1;
        Self {
            paranoid: proc.value("sys/kernel/perf_event_paranoid"),
            has_perfmon: has(CAP_PERFMON),
            has_sys_admin: has(CAP_SYS_ADMIN),
            under_seccomp: status_field(&status, "Seccomp") == Some("2"),
            has_sys_ptrace: has(CAP_SYS_PTRACE),
            is_root: status_field(&status, "Uid").and_then(|ids| ids.split_whitespace().nth(1)) == Some("0"),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        match capability {
            Capability::Perfmon => self.has_perfmon || self.has_sys_admin,
            Capability::Ptrace => self.has_sys_ptrace,
        }
    }

    /// Returns advice for a user who was denied for lack of this capability. It never suggests `sudo` to root.
    pub fn way_to_gain(&self, capability: Capability) -> String {
        let name = if capability == Capability::Perfmon { "PERFMON" } else { "SYS_PTRACE" };
        match (self.has(capability), self.is_root) {
            (true, _) => {
                "This user has the privilege, so look for the denial in the kernel's log and the audit log.".to_owned()
            }
            (false, true) => {
                format!("Root lacks CAP_{name} here: start the container with `--cap-add {name}`, or run on the host.")
            }
            (false, false) => "Run with sudo.".to_owned(),
        }
    }
}

/// Whether the NMI watchdog is on. It takes one of each core's counters.
pub fn nmi_watchdog_is_on() -> bool {
    Folder::new("/proc/sys/kernel").value("nmi_watchdog") == Some(1)
}

pub fn host_name() -> Option<String> {
    Folder::new("/proc/sys/kernel").text("hostname")
}

pub fn kernel_release() -> Option<String> {
    Folder::new("/proc/sys/kernel").text("osrelease")
}

/// In hertz. The kernel lowers it by itself when samples take too long.
pub fn max_sample_rate() -> Option<u64> {
    Folder::new("/proc/sys/kernel").value("perf_event_max_sample_rate")
}

/// Yama's restriction on ptrace, from 0 to 3.
pub fn ptrace_scope() -> Option<u8> {
    Folder::new("/proc/sys/kernel").value("yama/ptrace_scope")
}

pub(super) fn status_field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}
