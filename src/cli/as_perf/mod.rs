//! Linked as `perf`: perf's version line, and the hand-over of the commands that percache lacks.
//!
//! Under that name the commands also print perf's rows and exit with perf's statuses, since the caller is likely to be
//! a program that was written for perf. Each command asks [`is_linked`], and docs/stat.md lists the
//! effects.

mod status;

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::anyhow;

pub use self::status::failure_status;
use super::commands::is_command;
use super::output::Output;
use crate::sys::describe_error;

/// The perf whose flags and layouts percache follows. Tools such as ocperf need all three numbers.
const VERSION: &str = concat!("perf version 7.3.0-percache-", env!("CARGO_PKG_VERSION"));
/// This environment variable prevents a loop, since the next `perf` on PATH may be a wrapper that leads back here. It
/// holds a checksum of the arguments, and the programs that have been tried with them.
const TRIED: &str = "PERCACHE_HANDED_TO";

/// Whether this process was started under the name `perf`.
pub fn is_linked() -> bool {
    env::args_os().next().is_some_and(|program| Path::new(&program).file_name().is_some_and(|name| name == "perf"))
}

/// Returns the position of the command's name. It skips `--no-pager`, which has no effect since percache never pages.
fn command_position(words: &[OsString]) -> usize {
    1 + words[1..].iter().take_while(|word| *word == "--no-pager").count()
}

/// Handles a command line that was given to `perf`. Returns true if nothing is left to do. Otherwise it has rewritten
/// `words` as a percache command line.
pub fn answer(words: &mut Vec<OsString>) -> anyhow::Result<bool> {
    let start = command_position(words);
    let rest: Vec<_> = words[start..].iter().map(|word| word.to_str().unwrap_or_default()).collect();
    match rest[..] {
        ["--version" | "-v" | "version"] => {
            return Output::file_or_standard_output(None)?.send(|out| writeln!(out, "{VERSION}")).map(|()| true);
        }
        [] | ["--help" | "-h"] => {}
        // `perf top` is a profiler, unlike `percache top`, so it is handed over.
        [name, ..] if is_command(name) && name != "top" => {}
        _ => return Err(hand_over(&words[1..])),
    }
    words.splice(..start, ["percache".into()]);
    Ok(false)
}

fn identity(program: &Path) -> Option<(u64, u64)> {
    let file = program.metadata().ok()?;
    (file.is_file() && file.permissions().mode() & 0o111 != 0).then(|| (file.dev(), file.ino()))
}

/// Replaces this process with the next `perf` on PATH. It returns only if that fails.
fn hand_over(arguments: &[OsString]) -> anyhow::Error {
    let checksum = PathBuf::from(crc32fast::hash(arguments.join("\0".as_ref()).as_encoded_bytes()).to_string());
    let mut tried: Vec<_> = env::split_paths(&env::var_os(TRIED).unwrap_or_default()).collect();
    if tried.first() != Some(&checksum) {
        tried = vec![checksum];
    }
    let own = env::current_exe().ok().and_then(|program| identity(&program));
    let is_next = |perf: &PathBuf| !tried.contains(perf) && identity(perf).is_some_and(|found| Some(found) != own);
    let folders = env::var_os("PATH").unwrap_or_default();
    let Some(perf) = env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join("perf")).find(is_next)
    else {
        return anyhow!(
            "this `perf` is percache, and no other perf is on PATH for `perf {}`\n\
             Install perf for it. percache stands in for stat, list, mem and c2c.",
            arguments[0].to_string_lossy()
        );
    };
    tried.push(perf.clone());
    let error = Command::new(&perf).args(arguments).env(TRIED, env::join_paths(tried).unwrap_or_default()).exec();
    anyhow!("cannot run {}: {}\nRepair it, or take it off PATH.", perf.display(), describe_error(&error))
}
