//! Recognises the runtimes that run JavaScript, Python and .NET programs, by the names of their files.
//!
//! Their own code is C or C++, but it works for a program in another language. Reports therefore treat it as that
//! language's library, and never advise a change to it.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Python,
    DotNet,
}

impl Runtime {
    /// The runtime whose main program or library this file is.
    pub fn of_binary(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.trim_end_matches(" (deleted)");
        let stem = name.split_once(".so").map_or(name, |(stem, _)| stem.trim_start_matches("lib"));
        // A version may end in letters that tell builds apart, as in `python3.13t`.
        let is_versioned = |program: &str| {
            stem.strip_prefix(program).is_some_and(|version| {
                version.trim_end_matches(['d', 'm', 't']).chars().all(|c| c.is_ascii_digit() || ".-".contains(c))
            })
        };
        match stem {
            "nodejs" => Some(Self::Node),
            "coreclr" => Some(Self::DotNet),
            _ if is_versioned("node") && !stem.ends_with(['d', 'm', 't']) => Some(Self::Node),
            _ => is_versioned("python").then_some(Self::Python),
        }
    }

    /// Whether a file holds code that users of this runtime install and do not write, such as NumPy's. An extension
    /// that lies elsewhere is taken for the user's own C, C++ or Rust.
    pub fn owns(self, path: &Path) -> bool {
        let is_under = |folders: &[&str]| path.iter().any(|part| folders.iter().any(|folder| part == *folder));
        Self::of_binary(path) == Some(self)
            || match self {
                Self::Node => false,
                Self::Python => is_under(&["lib-dynload", "site-packages", "dist-packages"]),
                // .NET maps its generated code from a file in memory, and its precompiled code from assemblies.
                Self::DotNet => {
                    path.extension().is_some_and(|extension| extension == "dll")
                        || path.to_string_lossy().starts_with("/memfd:doublemapper")
                        || is_under(&["Microsoft.NETCore.App"])
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_is_known_by_its_file_and_a_namesake_is_not() {
        let of = |name: &str| Runtime::of_binary(&Path::new("/usr/bin").join(name));
        assert_eq!(["node", "nodejs", "node-22", "libnode.so.108"].map(of), [Some(Runtime::Node); 4]);
        let pythons = ["python", "python3.11 (deleted)", "python3.13t", "libpython3.12.so.1.0"];
        assert_eq!(pythons.map(of), [Some(Runtime::Python); 4]);
        assert_eq!(of("libcoreclr.so"), Some(Runtime::DotNet));
        assert_eq!(["node_exporter", "nodes", "noded", "python_bench", "libc.so.6"].map(of), [None; 5]);
    }
}
