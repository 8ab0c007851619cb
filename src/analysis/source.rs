//! How reports refer to a place in the source, and what they advise when they cannot.

use std::path::Path;

use crate::program::{Location, Program, Symbolizer};
use crate::symbols::{Frame, Language, is_packaged};

/// `server.c:20`
pub fn source_line(frame: &Frame) -> Option<String> {
    Some(format!("{}:{}", Path::new(frame.file.as_ref()?).file_name()?.display(), frame.line?))
}

/// If the instruction is in a program that lacks debug information.
pub fn debug_info_advice(symbolizer: &Symbolizer, code: Location) -> Option<String> {
    let mapping = symbolizer.mapping(code)?;
    if symbolizer.has_debug_info(code).ok()? || symbolizer.is_library_code(code) {
        return None;
    }
    let lack = format!("{} has no debug information. For fields and source lines,", symbolizer.file_name(mapping.file));
    let path = symbolizer.path(mapping.file);
    if is_packaged(path) {
        return Some(format!("{lack} install its package of debug symbols."));
    }
    let setting = match symbolizer.language(code).ok() {
        Some(Language::Rust) => {
            "build it with `CARGO_PROFILE_RELEASE_DEBUG=true` (for `cargo bench`, `CARGO_PROFILE_BENCH_DEBUG=true`)"
        }
        Some(Language::Go) => "build it without `-ldflags=-w` or `-s`",
        Some(Language::C | Language::Cpp) => "compile it with `-g`",
        Some(Language::Java) => return None,
        None => "compile it with `-g`, or for Rust with `CARGO_PROFILE_RELEASE_DEBUG=true`",
    };
    Some(format!("{lack} {setting}, and do not strip it."))
}
