//! Tells a language's own library from the user's code.

use std::path::Path;

use super::{Language, Runtime};

/// The crates that make up Rust's standard library, and those whose locks are commonly used in place of its own.
pub const RUST_CRATES: [&str; 7] = ["core", "std", "alloc", "hashbrown", "lock_api", "parking_lot", "parking_lot_core"];

pub fn is_library_file(path: &str) -> bool {
    const ROOTS: [&str; 4] = ["/rustc/", "/rust/deps/", "library/core/", "library/std/"];
    const FOLDERS: [&str; 14] = [
        "/usr/include/",
        "/sysdeps/",
        "/include/c++/",
        "-linux-gnu/include/",
        "/lib/gcc/",
        "/lib/gcc-cross/",
        "/lib/clang/",
        "/libstdc++-v3/",
        "/libgcc/",
        "/rustlib/src/",
        "/usr/src/rustc-",
        "/lock_api-0.",
        "/parking_lot-0.",
        "/parking_lot_core-0.",
    ];
    ROOTS.iter().any(|root| path.starts_with(root)) || FOLDERS.iter().any(|folder| path.contains(folder))
}

/// Whether a source file belongs to Go's runtime or `sync` packages. Their paths start wherever Go was installed, or
/// with the package's name if the program was built with `-trimpath`.
pub fn is_go_library_file(path: &str) -> bool {
    let package =
        if path.starts_with('/') { path.rsplit_once("/src/").map(|(_, package)| package) } else { Some(path) };
    package.is_some_and(|package| {
        ["runtime/", "sync/", "internal/runtime/", "internal/sync/"].iter().any(|name| package.starts_with(name))
    })
}

/// Recognises a library's function by its name. It is used for code without source lines, and for Go's type names.
pub fn is_library_function(name: &str, language: Option<Language>) -> bool {
    let name = name.trim_start_matches('<');
    let prefixes: &[&str] = match language {
        Some(Language::Go) => &["runtime.", "runtime/", "sync.", "sync/", "internal/"],
        Some(Language::Rust) => {
            &["core::", "std::", "alloc::", "hashbrown::", "lock_api::", "parking_lot::", "__rust", "__aarch64_"]
        }
        _ => &["std::", "__", "pthread_", "_int_malloc", "_int_free"],
    };
    name.ends_with("@plt") || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether the name of a library's function or type suggests a lock or an atomic. A guard does not count, since it only
/// points to its lock.
pub fn is_about_locking(name: &str) -> bool {
    let name = name.trim_start_matches('<').split('<').next().unwrap_or(name).to_ascii_lowercase();
    ["atomic", "mutex", "rwlock", "spin_", "cond", "barrier", "waitgroup"].iter().any(|word| name.contains(word))
        && !name.contains("guard")
}

/// Whether a function of the C library or of OpenMP's works on the lock that its first argument points to.
pub fn is_c_lock_function(name: &str) -> bool {
    let name = name.split('@').next().unwrap_or(name);
    let others = ["mtx_lock", "mtx_trylock", "mtx_unlock", "sem_wait", "sem_trywait", "sem_post"];
    name.starts_with("pthread_") && is_about_locking(name)
        || name.starts_with("omp_") && name.ends_with("_lock")
        || others.contains(&name)
}

pub fn is_library_binary(path: &Path) -> bool {
    const NAMES: [&str; 11] = [
        "libc",
        "libm",
        "libpthread",
        "libstdc++",
        "libc++",
        "libgcc_s",
        "libatomic",
        "libgomp",
        "libomp",
        "libstd",
        "ld",
    ];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.contains(".so") && name.split(['.', '-']).next().is_some_and(|stem| NAMES.contains(&stem))
        || Runtime::of_binary(path).is_some()
}

/// Whether a file is in one of the folders that a distribution's package manager fills.
pub fn is_packaged(path: &Path) -> bool {
    let folders = ["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/bin", "/sbin", "/lib", "/lib64"];
    folders.iter().any(|folder| path.starts_with(folder))
}
