//! The checkout that a report is made in, to which SARIF, annotations and summaries refer.

use std::cell::RefCell;
use std::env;
use std::path::{Component, Path, PathBuf};

use crate::render::alerts::{Checkout, SourceFile};
use crate::symbols::Search;
use crate::symbols::source_text::Sources;

/// A path through one of these folders is in a dependency or a toolchain, whatever it ends with.
const FOREIGN_FOLDERS: [&str; 5] = ["/.cargo/", "/pkg/mod/", "/rustc/", "/rustlib/", "/usr/include/"];

pub struct Repository {
    root: PathBuf,
    current: PathBuf,
    sources: RefCell<Sources>,
}

/// Resolves `..` without asking the file system, as a build in a folder beside the sources leaves many of them.
fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            Component::CurDir => {}
            part => tidy.push(part),
        }
    }
    tidy
}

impl Repository {
    /// The root is the nearest folder with a `.git`, from the current one up. A checkout from an archive has none, so
    /// the root is then GitHub's workspace, or else the current folder.
    pub fn of_current_folder() -> Self {
        let current = env::current_dir().unwrap_or_default();
        let workspace = env::var_os("GITHUB_WORKSPACE").and_then(|folder| Path::new(&folder).canonicalize().ok());
        let with_git = current.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned);
        let root = with_git.or(workspace.filter(|folder| current.starts_with(folder)));
        Self::new(root.unwrap_or_else(|| current.clone()), current)
    }

    fn new(root: PathBuf, current: PathBuf) -> Self {
        Self { root, current, sources: RefCell::new(Sources::new(&Search::default(), None)) }
    }

    /// The web address of the checked-out files, in a job of GitHub Actions.
    pub fn web_address() -> Option<String> {
        let is_plain =
            |text: &String| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/-._".contains(&byte));
        let [server, name, commit] =
            ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_SHA"].map(|name| env::var(name).ok());
        Some(format!("{}/{}/blob/{}", server?, name?, commit?)).filter(is_plain)
    }

    fn find(&self, recorded: &str) -> Option<PathBuf> {
        let path = tidied(Path::new(recorded));
        if path.starts_with(&self.root) {
            return Some(path);
        } else if FOREIGN_FOLDERS.iter().any(|folder| recorded.contains(folder)) {
            return None;
        } else if path.is_absolute() && path.exists() {
            // It is somebody else's file, unless a link leads into the repository.
            return path.canonicalize().ok();
        }
        // It was compiled in a container or on another machine, or its path was trimmed. The longest end of the path
        // that is a file here stands for it.
        let parts: Vec<Component> = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let ends = (0..parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
        ends.flat_map(|end| [self.current.join(&end), self.root.join(&end)]).find(|file| file.is_file())
    }
}

/// Finds a field of a Rust or Go struct in numbered lines of source: the first line that has the member's name outside
/// a comment, between the struct's heading and its closing brace.
fn line_of_member(lines: &[(u32, String)], owner: &str, member: &str) -> Option<u32> {
    fn code(line: &str) -> &str {
        line.split("//").next().unwrap_or_default()
    }
    fn words(code: &str) -> impl Iterator<Item = &str> {
        code.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
    }
    // The debug information has `app::Queue<u64>` or `main.Queue[int]` for what the source calls `Queue`.
    let owner = words(owner.split(['<', '[']).next()?).last()?;
    let is_heading = |(_, line): &(u32, String)| {
        let words: Vec<&str> = words(code(line)).collect();
        words.windows(2).any(|pair| pair == ["struct", owner])
            || words.starts_with(&["type", owner]) && words.contains(&"struct")
    };
    let start = lines.iter().position(is_heading)?;
    for (number, line) in &lines[start..] {
        if words(code(line)).any(|word| word == member) {
            return Some(*number);
        } else if code(line).contains('}') {
            break;
        }
    }
    Some(lines[start].0)
}

impl Checkout for Repository {
    fn find_member(&self, path: &str, owner: &str, member: &str) -> Option<u32> {
        let file = self.sources.borrow_mut().around(self.root.join(path).to_str()?, 1, u32::MAX).ok()?;
        line_of_member(&file.lines, owner, member)
    }

    fn locate(&self, recorded: &str) -> SourceFile {
        let relative =
            self.find(recorded).and_then(|file| Some(file.strip_prefix(&self.root).ok()?.to_str()?.to_owned()));
        relative.map_or_else(|| SourceFile::Elsewhere(recorded.to_owned()), SourceFile::InRepository)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_of_rust_or_go_is_found_in_its_own_struct() {
        let source = "struct Other { hits: u8 }\n// struct Stats\npub struct Stats<T> {\n/// hits\nhits: T,\n}\n\
                      type Totals struct {\nmisses, hits int64\n}";
        let lines: Vec<(u32, String)> = (1..).zip(source.lines().map(str::to_owned)).collect();
        let found =
            ["app::Stats<app::Other>", "main.Totals", "Absent"].map(|owner| line_of_member(&lines, owner, "hits"));
        assert_eq!(found, [Some(5), Some(8), None]);
    }

    #[test]
    fn a_recorded_path_is_found_wherever_it_was_compiled_but_a_dependency_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for file in ["repo/src/lib.rs", "repo/app/src/lib.rs", "other/src/lib.rs"] {
            std::fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            std::fs::write(top.join(file), "").unwrap();
        }
        std::os::unix::fs::symlink(top.join("repo"), top.join("link")).unwrap();
        let repository = Repository::new(top.join("repo"), top.join("repo"));
        let cases = [
            ("TOP/repo/build/../src/lib.rs", Some("src/lib.rs")),
            ("TOP/link/src/lib.rs", Some("src/lib.rs")),
            ("/in/a/container/app/src/lib.rs", Some("app/src/lib.rs")),
            ("example.com/module/src/lib.rs", Some("src/lib.rs")),
            ("TOP/other/src/lib.rs", None),
            ("/home/builder/.cargo/registry/serde-1.0/src/lib.rs", None),
        ];
        for (path, expected) in cases {
            let path = path.replace("TOP", top.to_str().unwrap());
            let expected =
                expected.map_or(SourceFile::Elsewhere(path.clone()), |path| SourceFile::InRepository(path.into()));
            assert_eq!(repository.locate(&path), expected);
        }
    }
}
