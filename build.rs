//! Lists the files under tables/vendor, so that they can be embedded as they are.

use std::path::Path;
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

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut entries = Vec::new();
    if env::var_os("CARGO_FEATURE_BUILTIN_TABLES").is_some() {
        println!("cargo::rerun-if-changed=tables/vendor");
        collect(&Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("tables/vendor"), "", &mut entries)?;
    }
    entries.sort();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("vendor_tables.rs"), format!("&[\n{}]", entries.concat()))?;
    Ok(())
}
