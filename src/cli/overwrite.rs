//! Refuses an `-o` that would destroy something other than an earlier output.
//!
//! Recordings and programs are recognised by their first bytes. A script without `#!` cannot be, so the command's words
//! are also searched for the files that it may run.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::flags::usage;
use crate::draft::{displaced_by_recording, is_same_file};
use crate::perfdata::starts_as_recording;

/// Programs whose first argument is the program that they run. A version may follow the name, as in `python3.12`.
const INTERPRETERS: [&str; 14] =
    ["sh", "bash", "dash", "ksh", "zsh", "python", "pypy", "perl", "ruby", "node", "php", "lua", "java", "Rscript"];

fn refuse(output: &Path, victim: &str) -> anyhow::Result<()> {
    usage(format!("-o {} would overwrite {victim}\nChoose another file with -o.", output.display()))
}

/// The first bytes of a regular file that can be read, and otherwise none.
fn first_bytes(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(8).read_to_end(&mut start));
    }
    start
}

/// Whether a file starts like a program. No output of percache does, and this also protects a program that only a
/// script or a wrapper runs.
fn is_program(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF") || start.starts_with(b"#!")
}

/// The files that a command may run: its program, wherever PATH has one of that name, and an interpreter's script.
fn files_run_by(command: &[impl AsRef<OsStr>]) -> Vec<PathBuf> {
    let words: Vec<&Path> = command.iter().map(Path::new).collect();
    let is_interpreter = |word: &Path| {
        let name = word.file_name().and_then(OsStr::to_str).unwrap_or_default();
        INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    let mut arguments = words.iter().skip_while(|word| !is_interpreter(word)).skip(1);
    let script = arguments.find(|word| !word.as_os_str().as_bytes().starts_with(b"-"));
    let mut files: Vec<PathBuf> = script.map(PathBuf::from).into_iter().collect();
    match words.first() {
        Some(program) if program.as_os_str().as_bytes().contains(&b'/') => files.push(program.into()),
        Some(program) => {
            let path = std::env::var_os("PATH").unwrap_or_default();
            files.extend(std::env::split_paths(&path).map(|folder| folder.join(program)));
        }
        None => {}
    }
    files
}

fn is_run_by(path: &Path, command: &[impl AsRef<OsStr>]) -> bool {
    path.is_file() && files_run_by(command).iter().any(|file| is_same_file(fs::metadata(file), fs::metadata(path)))
}

fn named(output: Option<&Path>) -> Option<&Path> {
    output.filter(|path| *path != Path::new("-"))
}

/// Refuses to write a report over a recording or a program. It looks only at the file's contents.
pub fn spare_recordings_and_programs(output: &Path) -> anyhow::Result<()> {
    match first_bytes(output) {
        start if starts_as_recording(&start) => usage(format!(
            "-o {} would overwrite a recording\nChoose another file with -o. To record, add `record` after stat, mem \
             or c2c; to read a recording, name it with -i.",
            output.display()
        )),
        start if is_program(&start) => refuse(output, "a program"),
        _ => Ok(()),
    }
}

pub fn spare_command(output: Option<&Path>, command: &[impl AsRef<OsStr>]) -> anyhow::Result<()> {
    match named(output) {
        Some(output) if is_run_by(output, command) => refuse(output, "the program that is to be run"),
        _ => Ok(()),
    }
}

/// Like [`spare_command`], for a command that is one line of shell.
pub fn spare_command_line(output: Option<&Path>, line: &OsStr) -> anyhow::Result<()> {
    line.as_bytes().split(|byte| b";|&()\n".contains(byte)).try_for_each(|command| {
        let words = command.split(|byte| b" \t'\"".contains(byte)).filter(|word| !word.is_empty());
        spare_command(output, &words.map(OsStr::from_bytes).collect::<Vec<_>>())
    })
}

/// `role` says what `input` is to the run, as in "the baseline".
pub fn spare_input(output: Option<&Path>, input: Option<&Path>, role: &str) -> anyhow::Result<()> {
    match named(output).zip(input) {
        Some((output, input)) if is_same_file(fs::metadata(output), fs::metadata(input)) => refuse(output, role),
        _ => Ok(()),
    }
}

/// Checks the path of a new recording, which may replace any file but a program. The old file is kept as `FILE.old`, so
/// that name is checked too.
pub fn check_recording(output: &Path, command: &[impl AsRef<OsStr>]) -> anyhow::Result<()> {
    spare_command(Some(output), command)?;
    match displaced_by_recording(output) {
        _ if is_program(&first_bytes(output)) => refuse(output, "a program"),
        Some(old) if is_program(&first_bytes(&old)) || is_run_by(&old, command) => refuse(
            output,
            &format!("the program {}, because the existing file would be renamed to that", old.display()),
        ),
        _ => Ok(()),
    }
}
