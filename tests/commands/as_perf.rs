//! percache under the name `perf`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use tempfile::TempDir;

/// `link/perf` is percache, and each of `scripts` is a folder's `perf`.
fn folders(scripts: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("link")).unwrap();
    symlink(env!("CARGO_BIN_EXE_percache"), root.path().join("link/perf")).unwrap();
    for (folder, script) in scripts {
        // Written by another process, so that no thread of this one can hold it open when it is run.
        let write = format!("mkdir {folder} && printf '#!/bin/sh\\n%s\\n' \"$0\" >{folder}/perf");
        assert!(Command::new("sh").args(["-c", &write, script]).current_dir(&root).status().unwrap().success());
        fs::set_permissions(root.path().join(folder).join("perf"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    root
}

fn perf(root: &TempDir, path: &str, line: &str) -> (i32, String) {
    let mut command = Command::new(root.path().join("link/perf"));
    let output = command.args(line.split(' ')).current_dir(root).env("PATH", path).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

const REAL: (&str, &str) = ("real", r#"echo "real perf: $*"; exit 7"#);

#[test]
fn the_version_is_in_perfs_form() {
    let root = folders(&[REAL]);
    for line in ["--version", "-v", "version", "--no-pager version"] {
        let (status, text) = perf(&root, "link:real", line);
        assert!(status == 0 && text.starts_with("perf version 7.3.0-percache-"), "{text}");
    }
}

#[test]
fn its_own_commands_stay_with_it() {
    let root = folders(&[REAL]);
    for line in ["list --no-desc sw", "--no-pager list sw"] {
        let (status, text) = perf(&root, "link:real", line);
        assert!(status == 0 && text.contains("task-clock"), "{text}");
    }
}

#[test]
fn the_others_go_to_the_next_perf_with_their_words_and_status() {
    let root = folders(&[REAL]);
    for line in ["record -g -- ls", "top", "--no-pager report --stdio", "version --build-options"] {
        assert_eq!(perf(&root, "link:link:real", line), (7, format!("real perf: {line}\n")));
    }
}

#[test]
fn a_wrapper_that_leads_back_is_passed_over() {
    let root = folders(&[("wrapper", r#"link/perf "$@""#), REAL]);
    assert_eq!(perf(&root, "wrapper:real", "script"), (7, "real perf: script\n".to_owned()));
    let (status, text) = perf(&root, "link:wrapper", "script");
    assert!(status == 1 && text.contains("no other perf is on PATH for `perf script`"), "{text}");
}
