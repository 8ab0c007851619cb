//! Lists the files under tables/vendor, so that they can be embedded as they are, and chooses the linker's options.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn collect(folder: &Path, prefix: &str, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            collect(&entry.path(), &format!("{name}/"), entries)?;
        } else {
            entries.push(format!("({name:?}, include_str!({:?})),\n", entry.path()));
        }
    }
    Ok(())
}

fn list_tables(package: &Path, out: &Path) -> io::Result<()> {
    let mut entries = Vec::new();
    if env::var_os("CARGO_FEATURE_BUILTIN_TABLES").is_some() {
        collect(&package.join("tables/vendor"), "", &mut entries)?;
    }
    entries.sort();
    fs::write(out.join("vendor_tables.rs"), format!("&[\n{}]", entries.concat()))
}

/// Adds the options that make the program smaller and quicker to start. Not every linker has them, and the program
/// works without, so each is first tried on an empty program.
fn tune_linker(package: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let options = [
        // Keeps one copy of functions that have the same code.
        "-Wl,--icf=all".to_owned(),
        // Saves loading libgcc_s.so, of which only the unwinder is used.
        "-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive".to_owned(),
        format!("-Wl,-T,{}", package.join("start-up.ld").display()),
    ];
    fs::write(out.join("empty.rs"), "fn main() {}")?;
    for option in options {
        let mut rustc = Command::new(env::var("RUSTC")?);
        rustc.arg(out.join("empty.rs")).arg("--out-dir").arg(out).args(["--target", &env::var("TARGET")?]);
        rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        if rustc.arg(format!("-Clink-arg={option}")).output()?.status.success() {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tables/vendor\ncargo::rerun-if-changed=start-up.ld");
    let (package, out) = (env::var("CARGO_MANIFEST_DIR")?, env::var("OUT_DIR")?);
    list_tables(package.as_ref(), out.as_ref())?;
    if env::var_os("CARGO_FEATURE_CLI").is_some() && !matches!(env::var("OPT_LEVEL")?.as_str(), "0" | "1") {
        tune_linker(package.as_ref(), out.as_ref())?;
    }
    Ok(())
}
