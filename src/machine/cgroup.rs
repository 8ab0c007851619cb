//! Control groups: where they are mounted, and which of them a name or pattern means.
//!
//! The kernel allows almost any bytes in a cgroup's name, while percache handles names as text. A byte that is not
//! UTF-8 is therefore spelled `\x{ff}`, and that spelling leads back to the folder. The braces keep it apart from
//! the `\x2d` that systemd puts in names, which stays as it is.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use regex_lite::Regex;

use super::CpuSet;
use super::sysfs::Folder;
use crate::sorting::OrderBy;

#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    #[error(
        "no cgroup hierarchy with the perf_event controller is mounted\nRun: sudo mount -t cgroup2 none /sys/fs/cgroup"
    )]
    NotMounted,
    #[error("there is no cgroup '{name}' under {}\nGive its path relative to that folder, as the last field of \
         /proc/PID/cgroup does.", .root.display())]
    Unknown { name: String, root: PathBuf },
    #[error("'{pattern}' is not a cgroup or a regular expression: {problem}")]
    BadPattern { pattern: String, problem: String },
}

/// How the spelling of a byte starts. Two hexadecimal digits and `}` follow.
const BYTE_ESCAPE: &str = r"\x{";

/// A name as text. Where a name itself contains [`BYTE_ESCAPE`], the backslash is spelled as a byte too, so that no
/// two names have the same text.
fn spelled(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        text += &chunk.valid().replace(BYTE_ESCAPE, r"\x{5c}x{");
        text.extend(chunk.invalid().iter().map(|byte| format!("{BYTE_ESCAPE}{byte:02x}}}")));
    }
    text
}

/// The path of a cgroup from the root of its hierarchy. It undoes [`spelled`].
fn relative_path(name: &str) -> PathBuf {
    let mut pieces = name.trim_start_matches('/').split(BYTE_ESCAPE);
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let escaped =
            piece.split_once('}').and_then(|(digits, rest)| Some((u8::from_str_radix(digits, 16).ok()?, rest)));
        match escaped.filter(|&(byte, _)| byte == b'\\' || !byte.is_ascii()) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend(BYTE_ESCAPE.bytes().chain(piece.bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}

/// The mount point of the hierarchy that has `controller`, and whether it is of version 1.
fn mount_point(controller: &str) -> Option<(PathBuf, bool)> {
    let mounts = Folder::new("/proc/self").text("mounts")?;
    let mounts: Vec<Vec<&str>> = mounts.lines().map(|line| line.split(' ').collect()).collect();
    let of_type = |wanted| mounts.iter().filter(move |fields| fields.len() > 3 && fields[2] == wanted);
    let version_1 = of_type("cgroup").find(|fields| fields[3].split(',').any(|option| option == controller));
    let fields = version_1.or_else(|| of_type("cgroup2").next())?;
    Some((fields[1].replace("\\040", " ").into(), version_1.is_some()))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cgroup {
    /// The root is `/`, and the others have no leading slash.
    pub name: String,
    /// The folder's inode number, which tells this cgroup from an earlier one of the same name.
    inode: u64,
}

impl Cgroup {
    /// Normalizes a name that the user typed, by removing extra slashes and `.` components.
    pub fn tidy_name(name: &str) -> String {
        let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.is_empty() { "/".to_owned() } else { parts.join("/") }
    }

    /// Returns the names of a cgroup's ancestors, from its parent up to the root.
    pub fn ancestors_of(name: &str) -> impl Iterator<Item = &str> {
        name.rmatch_indices('/')
            .filter(|(end, _)| *end > 0)
            .map(|(end, _)| &name[..end])
            .chain((name != "/").then_some("/"))
    }

    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        Self::ancestors_of(&self.name)
    }
}

/// The hierarchy in which counters can be confined, and whether it is of version 1.
pub struct Hierarchy(Folder, bool);

impl Hierarchy {
    /// Finds the mounted hierarchy. If SYSFS_PATH names a tree that has an `fs/cgroup` of its own, that one is used.
    pub fn find() -> Result<Self, CgroupError> {
        let moved = std::env::var_os("SYSFS_PATH").filter(|path| !path.is_empty());
        let own = moved.map(|sysfs| Folder::new(sysfs).join("fs/cgroup")).filter(|root| root.has("cgroup.procs"));
        let mounted = || mount_point("perf_event").map(|(root, version_1)| Self(Folder::new(root), version_1));
        own.map(|root| Self(root, false)).or_else(mounted).ok_or(CgroupError::NotMounted)
    }

    /// Whether its root is that of the machine. A container may see only a branch.
    pub fn is_whole(&self) -> bool {
        if self.1 { self.0.has("release_agent") } else { !self.0.has("cgroup.type") }
    }

    pub fn of_task(&self, thread: u32) -> Option<String> {
        membership(thread, self.1.then_some("perf_event")).map(|name| Cgroup::tidy_name(&name))
    }

    /// Returns the CPU time of a cgroup and its descendants, in microseconds. Only version 2 reports it.
    pub fn cpu_time(&self, name: &str) -> Option<u64> {
        let statistics = self.0.join(relative_path(name)).text("cpu.stat")?;
        statistics.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok())
    }

    pub fn has_tasks(&self, name: &str) -> bool {
        self.0.join(relative_path(name)).text("cgroup.procs").is_some_and(|ids| !ids.is_empty())
    }

    pub fn path_of(&self, name: &str) -> Result<PathBuf, CgroupError> {
        let path = self.0.path().join(relative_path(name));
        if path.is_dir() { Ok(path) } else { Err(self.unknown(name)) }
    }

    fn unknown(&self, name: &str) -> CgroupError {
        CgroupError::Unknown { name: name.to_owned(), root: self.0.path().to_owned() }
    }

    /// Returns the cgroup with this name. If there is none, it treats the name as a regular expression, and returns
    /// every cgroup whose path contains a match.
    pub fn expand(&self, pattern: &str) -> Result<Vec<String>, CgroupError> {
        if self.path_of(pattern).is_ok() {
            return Ok(vec![if pattern.is_empty() { "/" } else { pattern }.to_owned()]);
        }
        if !pattern.contains(['*', '+', '?', '|', '^', '$', '[', '(', '{']) {
            return Err(self.unknown(pattern));
        }
        let regex = Regex::new(pattern)
            .map_err(|problem| CgroupError::BadPattern { pattern: pattern.to_owned(), problem: problem.to_string() })?;
        let names: Vec<String> = self.all().into_iter().filter(|name| regex.is_match(name)).collect();
        if names.is_empty() { Err(self.unknown(pattern)) } else { Ok(names) }
    }

    /// The names that [`Self::survey`] finds.
    pub fn all(&self) -> Vec<String> {
        self.survey().into_iter().map(|cgroup| cgroup.name).collect()
    }

    /// Every cgroup, sorted by name.
    pub fn survey(&self) -> Vec<Cgroup> {
        let (mut found, mut pending) = (Vec::new(), vec![String::new()]);
        while let Some(name) = pending.pop() {
            let folder = self.0.join(relative_path(&name));
            let Ok(metadata) = folder.path().metadata() else { continue };
            // A folder with two links has no subfolders, which saves listing most of them.
            if metadata.nlink() != 2 {
                let separator = if name.is_empty() { "" } else { "/" };
                let children = folder.raw_subfolders().map(|child| spelled(child.as_bytes()));
                pending.extend(children.map(|child| format!("{name}{separator}{child}")));
            }
            found.push(Cgroup { name: if name.is_empty() { "/".to_owned() } else { name }, inode: metadata.ino() });
        }
        found.order();
        found
    }
}

/// A thread's cgroup in the hierarchy of version 1 that has `controller`, or else in that of version 2.
fn membership(thread: u32, controller: Option<&str>) -> Option<String> {
    spelled(&Folder::new(format!("/proc/{thread}")).bytes("cgroup")?).split('\n').find_map(|line| {
        let (controllers, name) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|known| known == controller.unwrap_or("")).then(|| name.to_owned())
    })
}

/// The CPUs that a thread's cpuset confines it to, whatever it does to its affinity.
pub(super) fn cpuset_of(sysfs: &Folder, thread: u32) -> Option<CpuSet> {
    let (mount, version_1) = mount_point("cpuset")?;
    // CPU numbers only make sense in the sysfs tree that the topology comes from.
    let root = sysfs.join(mount.strip_prefix("/sys").unwrap_or(&mount));
    let name = membership(thread, version_1.then_some("cpuset"))?;
    // A cgroup without the controller has the CPUs of the nearest one above it.
    let file = if version_1 { "cpuset.effective_cpus" } else { "cpuset.cpus.effective" };
    relative_path(&name).ancestors().find_map(|ancestor| root.join(ancestor).value(file))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_text_of_a_name_leads_back_to_its_bytes(
            pieces in prop::collection::vec(
                prop::sample::select(vec![&b"\\"[..], b"x{", b"\\x{", b"ff}", b"5c}", b"\xff", b"\xc3", b"\xa9"]),
                0..8,
            ),
        ) {
            let name = pieces.concat();
            prop_assert_eq!(relative_path(&spelled(&name)).into_os_string().into_vec(), name);
        }
    }

    #[test]
    fn every_spelling_of_a_name_has_the_same_ancestors() {
        let ancestors = |name| Cgroup::ancestors_of(&Cgroup::tidy_name(name)).collect::<Vec<_>>().join(" ");
        assert_eq!(["a/b/c", "/a//b/./c/", "a", "/", ""].map(ancestors), ["a/b a /", "a/b a /", "/", "", ""]);
    }
}
