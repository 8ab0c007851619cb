//! Demangles the symbol names of Rust and C++.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

use super::Language;

/// Back-references let a short mangled name stand for an enormous one.
const MAX_NAME_BYTES: usize = 16 << 10;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// The language whose mangling a name has.
pub fn language_of(name: &str) -> Option<Language> {
    // Rust's older mangling is that of C++, with a hash as the last part.
    let has_hash = || {
        name.rsplit_once("17h").and_then(|(_, rest)| rest.split_at_checked(16)).is_some_and(|(hash, rest)| {
            hash.bytes().all(|digit| digit.is_ascii_hexdigit()) && (rest == "E" || rest.starts_with("E."))
        })
    };
    if (name.starts_with("_R") || name.starts_with("_ZN") && has_hash()) && rustc_demangle::try_demangle(name).is_ok() {
        Some(Language::Rust)
    } else {
        name.starts_with("_Z").then_some(Language::Cpp)
    }
}

/// A name that is not mangled, or not validly, stays as it is. So does a suffix such as `@plt`.
pub fn demangle(name: &str) -> String {
    let (mangled, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    let mut text = Bounded(String::new());
    let written = match language_of(mangled) {
        Some(Language::Rust) => write!(text, "{:#}", rustc_demangle::demangle(mangled)).ok(),
        Some(_) => write_cpp(mangled, &mut text),
        None => None,
    };
    written.map_or_else(|| name.to_owned(), |()| text.0 + suffix)
}

fn write_cpp(mangled: &str, text: &mut Bounded) -> Option<()> {
    // The compiler's copies of a function (`.cold`, `.isra.0`) go by the function's name.
    let symbol = cpp_demangle::Symbol::new(mangled.split('.').next()?).ok()?;
    symbol.structured_demangle(text, &DemangleOptions::new().no_params().no_return_type()).ok()?;
    // The parameters are left out, so a method's qualifiers are removed too.
    for qualifier in [" &&", " &", " volatile", " const"] {
        text.0.truncate(text.0.strip_suffix(qualifier).unwrap_or(&text.0).len());
    }
    Some(())
}

/// If a function was outlined from an OpenMP region, returns the linker's name of the function that holds the region.
/// That is empty if the compiler does not give it.
pub fn openmp_parent(name: &str) -> Option<&str> {
    let marks = ["._omp_fn.", "._omp_cpyfn.", ".omp_outlined", ".omp_task_entry."];
    marks.iter().filter_map(|mark| name.find(mark)).min().map(|end| &name[..end])
}

/// The name that reports give to an OpenMP region in a function.
pub fn openmp_region(parent: &str) -> String {
    format!("{} (OpenMP region)", demangle(parent))
}
