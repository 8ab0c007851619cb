//! Each module uses only those above it in the table of docs/internals/architecture.md.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// A module's path from the crate's root, such as `["analysis", "counts"]`.
type Module = Vec<String>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn documented_order() -> Vec<Module> {
    let page = fs::read_to_string(root().join("docs/internals/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let first_cells = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    first_cells.map(|name| name.split('/').map(str::to_owned).collect()).collect()
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_stem().unwrap() != "tests");
    let files = paths.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn module_of(file: &Path) -> Module {
    let parts = file.strip_prefix(root().join("src")).unwrap().with_extension("");
    parts.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect()
}

/// Every path in a module's code that starts with `crate` or `super`, from the crate's root. Comments and tests are
/// left out.
fn paths_in(code: &str, module: &Module) -> Vec<Module> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = Regex::new(r"(?m)^\s*//.*$|pub\(in [^)]*\)").unwrap().replace_all(code, "");
    let pattern = Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    let resolve = |path: String| {
        path.split("::").fold(module.clone(), |mut resolved, part| {
            match part {
                "crate" => resolved.clear(),
                "super" => _ = resolved.pop(),
                "self" => {}
                name => resolved.push(name.to_owned()),
            }
            resolved
        })
    };
    let expand = |found: regex_lite::Captures| match found.get(2) {
        Some(list) => {
            let items = list.as_str().split(',').filter_map(|item| item.split_whitespace().next());
            items.map(|item| format!("{}::{item}", &found[1])).collect()
        }
        // A bare `crate` or `super` is a visibility, as in `pub(super)`.
        None => Vec::from_iter(found[1].contains("::").then(|| found[1].to_owned())),
    };
    pattern.captures_iter(&code).flat_map(expand).map(resolve).collect()
}

/// The position of the row that a path belongs to: the longest module that it starts with.
fn row_of(path: &Module, order: &[Module]) -> Option<usize> {
    (0..order.len()).filter(|&row| path.starts_with(&order[row])).max_by_key(|&row| order[row].len())
}

fn upward_uses(code: &str, module: &Module, order: &[Module]) -> Vec<String> {
    let own =
        row_of(module, order).unwrap_or_else(|| panic!("docs/internals/architecture.md does not list {module:?}"));
    let upward = paths_in(code, module).into_iter().filter(|path| row_of(path, order).is_some_and(|row| row > own));
    upward.map(|path| format!("{} uses {}", module.join("::"), path.join("::"))).collect()
}

#[test]
fn no_module_uses_one_that_is_listed_after_it() {
    let (order, files) = (documented_order(), source_files(&root().join("src")));
    let modules: Vec<Module> = files.iter().map(|file| module_of(file)).collect();
    for row in &order {
        assert!(modules.contains(row), "docs/internals/architecture.md lists {row:?}, which does not exist");
    }
    let inner = files.iter().zip(&modules).filter(|(_, module)| !["lib", "main"].contains(&module[0].as_str()));
    let upward = inner.flat_map(|(file, module)| upward_uses(&fs::read_to_string(file).unwrap(), module, &order));
    assert_eq!(upward.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_use_is_found_however_it_is_written() {
    let module = ["analysis", "counts", "sum"].map(str::to_owned).to_vec();
    let code = "use crate::cli::Output;\nuse crate::{machine, render as draw};\nuse super::super::locality;\n\
                pub(super) fn f() { crate::api::caches(); }\n// crate::commands\nuse super::plan;";
    let used = ["cli::Output", "render", "analysis::locality", "api::caches"];
    assert_eq!(
        upward_uses(code, &module, &documented_order()),
        used.map(|path| format!("analysis::counts::sum uses {path}"))
    );
}
