//! Builds the files of `tests/programs`, since `cargo test --test commands` builds no examples.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

pub fn fake_pmu_library() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| build("fake_pmu", "cdylib"));
    &PATH
}

pub fn fake_sampler_library() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| build("fake_sampler", "cdylib"));
    &PATH
}

/// See `tests/programs/busy.rs`.
pub fn busy_program() -> &'static str {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| build("busy", "bin"));
    PATH.to_str().unwrap()
}

/// See `tests/programs/threads.rs`.
pub fn threads_program() -> &'static str {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| build("threads", "bin"));
    PATH.to_str().unwrap()
}

fn build(name: &str, crate_type: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/{name}.rs"));
    let mut hasher = DefaultHasher::new();
    fs::read(&source).unwrap().hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:016x}", hasher.finish()));
    let path = folder.join(name);
    if !path.exists() {
        // Built aside and then moved, so that another test process never sees half a file.
        fs::create_dir_all(&folder).unwrap();
        let scratch = tempfile::tempdir_in(&folder).unwrap();
        let built = scratch.path().join(name);
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "--crate-type", crate_type, "-o"]).arg(&built).arg(source);
        let output = rustc.output().expect("the tests need rustc on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(built, &path).unwrap();
    }
    path
}
