//! How much memory this process can still take, and what kind it has been given.

use super::policy::status_field;
use super::sysfs::Folder;

/// Reads a line such as `MemAvailable: 1024 kB` of a file in /proc, in bytes.
fn kibibytes(file: &str, key: &str) -> Option<u64> {
    let text = Folder::new("/proc").text(file)?;
    Some(status_field(&text, key)?.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The bytes that are free on the machine, or the limit of this process's cgroup or container if that is lower.
pub fn available() -> Option<u64> {
    let (root, own) = (Folder::new("/sys/fs/cgroup"), Folder::new("/proc/self").text("cgroup").unwrap_or_default());
    let path = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limits = std::path::Path::new(path).ancestors().filter_map(|cgroup| root.join(cgroup).value("memory.max"));
    limits.chain(root.value("memory/memory.limit_in_bytes")).chain(kibibytes("meminfo", "MemAvailable")).min()
}

/// The bytes of this process that lie in transparent huge pages.
pub fn in_huge_pages() -> Option<u64> {
    kibibytes("self/smaps_rollup", "AnonHugePages")
}
