//! The settings and credentials that decide what this user may count.

use super::sysfs::Folder;

const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// `kernel.perf_event_paranoid`; absent from a kernel built without perf events.
    pub paranoid: Option<i32>,
    pub has_perfmon: bool,
    pub has_sys_admin: bool,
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
        }
    }
}

/// The watchdog keeps one core counter for itself.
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
