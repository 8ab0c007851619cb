//! What the fuzzer in `.fuzz` calls. A *target* gives its input to some parsers, and no input may make it panic.

mod binaries;
mod edits;
mod recordings;
mod text;

use std::io::Write;

use tempfile::NamedTempFile;

/// A target's function.
pub type Target = fn(&[u8]);

/// Each target, by the name of its folder in `tests/fixtures/fuzz`.
pub const TARGETS: [(&str, Target); 15] = [
    ("perf_data", recordings::perf_data),
    ("stored_names", recordings::stored_names),
    ("own_records", recordings::own_records),
    ("spe_packets", recordings::spe_packets),
    ("elf", binaries::elf),
    ("machine_code", binaries::machine_code),
    ("jvm_memory", binaries::jvm_memory),
    ("baseline", text::baseline),
    ("resctrl", text::resctrl),
    ("jit_map", text::jit_map),
    ("struct_source", text::struct_source),
    ("event_syntax", text::event_syntax),
    ("metric_expression", text::metric_expression),
    ("table_json", text::table_json),
    ("cpu_list", text::cpu_list),
];

fn saved(bytes: &[u8], suffix: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(suffix).expect("TMPDIR is writable");
    file.write_all(bytes).expect("TMPDIR has room");
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files there are the fuzzer's seeds, and each input that has ever made it fail.
    #[test]
    fn the_kept_inputs_pass() {
        let mut failed = Vec::new();
        for (name, target) in TARGETS {
            let pattern = format!("{}/tests/fixtures/fuzz/{name}/*", env!("CARGO_MANIFEST_DIR"));
            let inputs: Vec<_> = glob::glob(&pattern).unwrap().map(Result::unwrap).collect();
            assert!(!inputs.is_empty(), "{name} has no input");
            let fails = |path: &_| std::panic::catch_unwind(|| target(&std::fs::read(path).unwrap())).is_err();
            failed.extend(inputs.into_iter().filter(|path| fails(&path.clone())));
        }
        assert!(failed.is_empty(), "{failed:#?}");
    }
}
