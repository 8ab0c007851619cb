//! Keeps the debug information in the program that `go test` or `go run` builds.
//!
//! Both commands tell the linker to leave out the symbols and DWARF, since they delete the program afterwards. Its
//! findings would then have no variable and no field. Asking the linker to keep them changes no code.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

pub const KEEP_DEBUG_INFO: &str = "-ldflags=-s=false -w=false";

/// The command with that flag added, if it is one of the two and the user has given no linker flags of their own.
pub fn with_debug_info(command: &[OsString]) -> Option<Vec<OsString>> {
    let position = place_for_flag(command)?;
    let settings = Command::new(&command[0]).args(["env", "GOFLAGS"]).stdin(Stdio::null()).output().ok()?;
    let is_free = settings.status.success() && !String::from_utf8_lossy(&settings.stdout).contains("-ldflags");
    is_free.then(|| [&command[..position], &[KEEP_DEBUG_INFO.into()], &command[position..]].concat())
}

fn place_for_flag(command: &[OsString]) -> Option<usize> {
    let [program, action, rest @ ..] = command else { return None };
    let starts_with = |word: &OsString, start: &str| word.as_encoded_bytes().starts_with(start.as_bytes());
    let builds = Path::new(program).file_name() == Some(OsStr::new("go")) && (action == "test" || action == "run");
    if !builds || rest.iter().any(|word| starts_with(word, "-ldflags") || starts_with(word, "--ldflags")) {
        return None;
    }
    // Go wants -C before every other flag.
    Some(match rest.first() {
        Some(word) if word == "-C" => command.len().min(4),
        Some(word) if starts_with(word, "-C=") => 3,
        _ => 2,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_or_run_without_linker_flags_gets_the_flag() {
        let place = |line: &str| place_for_flag(&Vec::from_iter(line.split(' ').map(OsString::from)));
        assert_eq!(["go test -count=1 .", "/opt/go/bin/go run .", "go test -C sub ."].map(place), [2, 2, 4].map(Some));
        assert_eq!(["go build", "go test -ldflags=-X=a.b=c", "cargo test", "go"].map(place), [None; 4]);
    }
}
