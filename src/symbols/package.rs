//! Works out which of a distribution's packages holds the debug information of a binary.
//!
//! If this machine has the same build at the same path, its package manager knows the binary's package, and each
//! distribution has a rule that derives the debug package from that. Otherwise the binary may say where it came from,
//! in the note that Fedora, Ubuntu and others add (`.note.package`).

use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::elf::Elf;

/// The length of the note's header and of its owner's name, `FDO`, which come before its JSON.
const NOTE_HEADER_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DebugPackage {
    /// A package of Debian, Ubuntu or a relative.
    Deb(String),
    /// One of the packages that were built from this Debian source package, at this version.
    DebOfSource { source: String, version: String },
    /// The package, with its version, whose debug package `dnf debuginfo-install` finds.
    Rpm(String),
    /// A package of Arch or Alpine.
    Other(String),
}

/// Runs a package manager's query. There are no lines if it is not installed, or knows no such file.
fn query(program: &str, arguments: &[&str], path: &Path) -> Vec<String> {
    let mut command = Command::new(program);
    let output = command.args(arguments).arg(path).env("LC_ALL", "C").stdin(Stdio::null()).output();
    let printed = output.ok().filter(|output| output.status.success()).map(|output| output.stdout);
    String::from_utf8_lossy(&printed.unwrap_or_default()).lines().map(str::to_owned).collect()
}

/// These names end up in a command that the user may paste, so nothing that a shell would act on is let through.
fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._~:^".contains(c))
}

/// Most debug packages are generated, with the suffix `-dbgsym`. The C library and Python have ones of their own.
fn debian_debug_package(package: &str) -> String {
    let stem = package.trim_start_matches("lib").trim_end_matches("-minimal").trim_end_matches("-stdlib");
    match package {
        "libc6" => "libc6-dbg".to_owned(),
        _ if stem.starts_with("python3.") => format!("{stem}-dbg"),
        _ => format!("{package}-dbgsym"),
    }
}

impl DebugPackage {
    /// Asks this machine's package manager about the file at an absolute path.
    pub fn of_installed(path: &Path) -> Option<Self> {
        let owner = |program, arguments| query(program, arguments, path).into_iter().find(|name| is_plain(name));
        // dpkg may list a file under /lib or /bin, although those are now links into /usr.
        let unmerged = path.strip_prefix("/usr").ok().map(|rest| Path::new("/").join(rest));
        let unmerged = unmerged.filter(|other| other.canonicalize().is_ok_and(|real| real == path));
        // Its lines are like `libc6:amd64: /lib/libc.so.6`.
        let lines = [path].into_iter().chain(unmerged.as_deref()).flat_map(|path| query("dpkg-query", &["-S"], path));
        let mut packages = lines.filter_map(|line| Some(line.split_once(':')?.0.to_owned()));
        (packages.find(|name| is_plain(name)).map(|name| Self::Deb(debian_debug_package(&name))))
            .or_else(|| owner("rpm", &["-qf"]).map(Self::Rpm))
            .or_else(|| owner("pacman", &["-Qqo"]).map(|name| Self::Other(name + "-debug")))
            .or_else(|| owner("apk", &["info", "-qW"]).map(|name| Self::Other(name + "-dbg")))
    }

    pub(super) fn stated_in(binary: &Elf) -> Option<Self> {
        Self::from_note(&binary.section(".note.package").ok()?)
    }

    fn from_note(note: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Origin {
            r#type: String,
            name: String,
            version: String,
        }
        let json = note.get(NOTE_HEADER_BYTES..)?.split(|&byte| byte == 0).next()?;
        let Origin { r#type, name, version } = serde_json::from_slice(json).ok()?;
        match r#type.as_str() {
            _ if !is_plain(&name) || !is_plain(&version) => None,
            "deb" => Some(Self::DebOfSource { source: name, version }),
            "rpm" => Some(Self::Rpm(format!("{name}-{version}"))),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debian_has_a_rule_and_two_exceptions() {
        let packages = ["postgresql-15", "libc6", "python3.11-minimal", "libpython3.11-stdlib", "python3-numpy"];
        let expected =
            ["postgresql-15-dbgsym", "libc6-dbg", "python3.11-dbg", "python3.11-dbg", "python3-numpy-dbgsym"];
        assert_eq!(packages.map(debian_debug_package), expected);
    }

    #[test]
    fn a_note_names_the_package_but_cannot_add_to_the_command() {
        let read = |json: &str| DebugPackage::from_note(&[&[1; NOTE_HEADER_BYTES], json.as_bytes(), b"\0\0"].concat());
        let fedora = r#"{"type":"rpm","name":"redis","version":"7.2.4-1.fc40","architecture":"x86_64"}"#;
        assert_eq!(read(fedora), Some(DebugPackage::Rpm("redis-7.2.4-1.fc40".into())));
        assert_eq!([read(&fedora.replace("redis", "a; b")), read(&fedora[..20])], [None, None]);
    }
}
