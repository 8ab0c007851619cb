//! Control groups: where they are mounted, and which of them a name or pattern means.

use std::path::PathBuf;

use regex_lite::Regex;

use super::CpuSet;
use super::sysfs::Folder;

#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    #[error(
        "no cgroup hierarchy with the perf_event controller is mounted\nRun: sudo mount -t cgroup2 none /sys/fs/cgroup"
    )]
    NotMounted,
    #[error("there is no cgroup '{name}' under {}\nGive its path from there, as the last field of /proc/PID/cgroup does.", .root.display())]
    Unknown { name: String, root: PathBuf },
    #[error("'{pattern}' is not a cgroup or a regular expression: {problem}")]
    BadPattern { pattern: String, problem: String },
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

/// The hierarchy in which counters can be confined.
pub struct Hierarchy(Folder);

impl Hierarchy {
    pub fn find() -> Result<Self, CgroupError> {
        mount_point("perf_event").map(|(root, _)| Self(Folder::new(root))).ok_or(CgroupError::NotMounted)
    }

    pub fn path_of(&self, name: &str) -> Result<PathBuf, CgroupError> {
        let path = self.0.path().join(name.trim_start_matches('/'));
        if path.is_dir() { Ok(path) } else { Err(self.unknown(name)) }
    }

    fn unknown(&self, name: &str) -> CgroupError {
        CgroupError::Unknown { name: name.to_owned(), root: self.0.path().to_owned() }
    }

    /// The cgroup of that name, or else all whose paths the regular expression is found in.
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

    /// Sorted. The root is `/`, and the others have no leading slash.
    pub fn all(&self) -> Vec<String> {
        let (mut found, mut pending) = (vec!["/".to_owned()], self.0.subfolders());
        while let Some(name) = pending.pop() {
            pending.extend(self.0.join(&name).subfolders().iter().map(|child| format!("{name}/{child}")));
            found.push(name);
        }
        found.sort();
        found
    }
}

/// The CPUs that a thread's cpuset confines it to, whatever it does to its affinity.
pub(super) fn cpuset_of(sysfs: &Folder, thread: u32) -> Option<CpuSet> {
    let (mount, version_1) = mount_point("cpuset")?;
    // CPU numbers only make sense in the sysfs tree that the topology comes from.
    let root = sysfs.join(mount.strip_prefix("/sys").unwrap_or(&mount));
    let memberships = Folder::new(format!("/proc/{thread}")).text("cgroup")?;
    let name = memberships.lines().find_map(|line| {
        let (controllers, name) = line.split_once(':')?.1.split_once(':')?;
        (if version_1 { controllers.split(',').any(|known| known == "cpuset") } else { controllers.is_empty() })
            .then_some(name)
    })?;
    // A cgroup without the controller has the CPUs of the nearest one above it.
    let file = if version_1 { "cpuset.effective_cpus" } else { "cpuset.cpus.effective" };
    std::path::Path::new(name.trim_start_matches('/')).ancestors().find_map(|ancestor| root.join(ancestor).value(file))
}
