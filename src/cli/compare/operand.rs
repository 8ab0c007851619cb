//! Tells a command from a recording.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{anyhow, bail};

use crate::cli::flags::usage;
use crate::cli::input::Input;
use crate::commands::compare::is_on_path;
use crate::perfdata::starts_as_recording;
use crate::sys::describe_error;

#[derive(Clone, Copy, PartialEq, Eq)]
enum OperandKind {
    Recording,
    Command,
    /// A file that is neither a recording nor a program.
    OtherFile,
    /// It may be anything that the shell can run, or a mistyped file.
    Unknown,
}

fn has_magic(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(8).read_to_end(&mut start)?;
    Ok(starts_as_recording(&start))
}

fn kind(operand: &OsStr) -> OperandKind {
    let (path, text) = (Path::new(operand), operand.to_string_lossy());
    let is_named_so = !text.contains(char::is_whitespace) && (text.ends_with(".data") || text.ends_with(".data.old"));
    match path.metadata() {
        _ if operand == "-" || is_named_so => OperandKind::Recording,
        Ok(file) if file.is_file() && has_magic(path).unwrap_or(false) => OperandKind::Recording,
        _ if is_on_path(operand) => OperandKind::Command,
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => OperandKind::Command,
        Ok(file) if file.is_dir() || file.is_file() && has_magic(path).is_ok() => OperandKind::OtherFile,
        // A pipe, or a file whose opening will say what is wrong with it.
        Ok(_) => OperandKind::Recording,
        Err(_) => match text.split_once(' ') {
            Some((program, _)) if kind(OsStr::new(program)) == OperandKind::Command => OperandKind::Command,
            _ => OperandKind::Unknown,
        },
    }
}

/// Returns true for two recordings and false for two commands. Anything else is an error.
pub fn are_recordings(operands: [&OsStr; 2]) -> anyhow::Result<bool> {
    if operands.iter().any(|operand| operand.to_string_lossy().trim().is_empty()) {
        return usage("an empty string is neither a command nor a recording\nGive two of either.");
    } else if operands == ["-", "-"] {
        return usage("standard input can only be one of the recordings\nName a file for the other.");
    }
    let kinds = operands.map(kind);
    let of_kind = |wanted| kinds.iter().position(|&kind| kind == wanted).map(|side| operands[side].display());
    match (of_kind(OperandKind::Recording), of_kind(OperandKind::Command), of_kind(OperandKind::OtherFile)) {
        (Some(recording), Some(command), _) => usage(format!(
            "{recording} is a recording and '{command}' is a command\nGive two of either. `percache stat record -r 10` records a command."
        )),
        (None, _, Some(file)) => bail!(
            "{file} is neither a perf.data file nor a program that you may run\nGive two recordings or two commands. A script needs `chmod +x`."
        ),
        (recording, ..) => Ok(recording.is_some()),
    }
}

/// A pipe is stored first, since a recording's kind is only known once some of it has been read.
pub fn open_rewindable(operand: &OsStr) -> anyhow::Result<File> {
    let input = Input::choose(Some(Path::new(operand)));
    let mut file = input.open_file().map_err(|error| {
        input.complaint(format!(
            "cannot be opened: {}\nGive two recordings that percache or perf made, or two commands.",
            describe_error(&error)
        ))
    })?;
    if file.is_terminal() {
        return Err(input.complaint("is a terminal\nName a recording, or pipe one in."));
    } else if file.rewind().is_ok() {
        return Ok(file);
    }
    let mut store = || {
        let (mut copy, mut start) = (tempfile::tempfile()?, Vec::new());
        // Input that is not a recording may be endless, so only its start is copied.
        (&mut file).take(8).read_to_end(&mut start)?;
        let rest = if starts_as_recording(&start) { u64::MAX } else { 0 };
        io::copy(&mut start.as_slice().chain((&mut file).take(rest)), &mut copy)?;
        copy.rewind().map(|()| copy)
    };
    store().map_err(|error| {
        let (name, cause) = (operand.display(), describe_error(&error));
        anyhow!("{name} cannot be stored in a temporary file: {cause}\nMake room, or point TMPDIR elsewhere.")
    })
}
