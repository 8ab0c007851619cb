//! The lines of a source file around one that a recording names.
//!
//! The path comes from outside, and what is quoted may be passed on, so only source code is ever read.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foldhash::HashMap;

use super::elf::{open_regular, unreadable};
use super::locate::under;
use super::{Search, Unusable};

const MAX_FILE_BYTES: u64 = 16 << 20;
/// Files are kept for the next excerpt until they add up to this.
const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_LINE_CHARACTERS: usize = 240;
const TAB_WIDTH: usize = 4;
const SUFFIXES: [&str; 36] = [
    "c", "h", "cc", "cp", "cpp", "cxx", "c++", "cppm", "hh", "hpp", "hxx", "h++", "inl", "ipp", "tcc", "tpp", "cu",
    "cuh", "m", "mm", "rs", "go", "zig", "d", "swift", "nim", "odin", "adb", "ads", "f", "f90", "f95", "f03", "f08",
    "s", "asm",
];

/// Why a file is not quoted. The text completes a sentence that starts with the file's path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSource {
    #[error(transparent)]
    Unusable(#[from] Unusable),
    #[error("is not named like source code, so it is not quoted")]
    OtherName,
    #[error("is larger than 16 MiB")]
    TooLarge,
    #[error("is not text")]
    NotText,
    #[error("has no line {0}, so it is not the file that was compiled")]
    NoSuchLine(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// Each with its number. Tabs are spaces, and other control characters are left for the renderer to escape.
    pub lines: Vec<(u32, String)>,
    /// The file was changed after the recording was made, so its lines may have moved. A reader must be told.
    pub is_newer: bool,
}

struct SourceFile {
    text: String,
    modified: Option<SystemTime>,
}

pub struct Sources {
    symfs: Option<PathBuf>,
    recorded: Option<SystemTime>,
    files: HashMap<String, Result<SourceFile, NoSource>>,
}

impl Sources {
    /// `recorded` is when the recording was last written, if that is known.
    pub fn new(search: &Search, recorded: Option<SystemTime>) -> Self {
        Self { symfs: search.symfs.clone(), recorded, files: HashMap::default() }
    }

    fn file(&mut self, path: &str) -> Result<&SourceFile, NoSource> {
        if self.files.values().flatten().map(|file| file.text.len()).sum::<usize>() > MAX_KEPT_BYTES {
            self.files.clear();
        }
        let file = self.files.entry(path.to_owned()).or_insert_with(|| find(self.symfs.as_deref(), Path::new(path)));
        file.as_ref().map_err(NoSource::clone)
    }

    /// The whole text of a file, as it is now.
    pub fn text(&mut self, path: &str) -> Result<&str, NoSource> {
        Ok(&self.file(path)?.text)
    }

    /// `line`, which counts from 1, and up to `reach` lines on each side of it.
    pub fn around(&mut self, path: &str, line: u32, reach: u32) -> Result<Excerpt, NoSource> {
        let recorded = self.recorded;
        let file = self.file(path)?;
        let numbered = (1..=line.saturating_add(reach)).zip(file.text.lines());
        let near = numbered.skip_while(|(number, _)| *number < line.saturating_sub(reach));
        let lines: Vec<(u32, String)> = near.map(|(number, text)| (number, tidied(text))).collect();
        if lines.iter().all(|(number, _)| *number != line) {
            return Err(NoSource::NoSuchLine(line));
        }
        Ok(Excerpt { lines, is_newer: file.modified.zip(recorded).is_some_and(|(file, run)| file > run) })
    }
}

fn is_named_as_source(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| SUFFIXES.iter().any(|known| suffix.eq_ignore_ascii_case(known)))
}

fn find(symfs: Option<&Path>, path: &Path) -> Result<SourceFile, NoSource> {
    if !is_named_as_source(path) {
        return Err(NoSource::OtherName);
    }
    match symfs.map(|root| read(&under(root, path))) {
        None | Some(Err(NoSource::Unusable(Unusable::Missing))) => read(path),
        Some(found) => found,
    }
}

fn read(path: &Path) -> Result<SourceFile, NoSource> {
    // A link can give any file the name of a source file.
    let path = path.canonicalize().map_err(unreadable)?;
    if !is_named_as_source(&path) {
        return Err(NoSource::OtherName);
    }
    let (file, mut bytes) = (open_regular(&path)?, Vec::new());
    let modified = file.metadata().and_then(|file| file.modified()).ok();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(NoSource::TooLarge);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(NoSource::NotText);
    }
    // If a file has line feeds, most compilers do not take a lone carriage return for the end of a line.
    let text = if text.contains('\n') { text.into_owned() } else { text.replace('\r', "\n") };
    Ok(SourceFile { text, modified })
}

fn tidied(line: &str) -> String {
    let (mut text, mut column) = (String::new(), 0);
    for character in line.trim_end().chars() {
        if column >= MAX_LINE_CHARACTERS {
            return text + "…";
        }
        let (shown, count) = if character == '\t' { (' ', TAB_WIDTH - column % TAB_WIDTH) } else { (character, 1) };
        text.extend(std::iter::repeat_n(shown, count));
        column += count;
    }
    text
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;

    fn quote(path: &Path, line: u32, reach: u32) -> Result<Vec<(u32, String)>, NoSource> {
        Sources::new(&Search::default(), None).around(path.to_str().unwrap(), line, reach).map(|found| found.lines)
    }

    fn quote_bytes(bytes: &[u8], line: u32, reach: u32) -> Result<Vec<(u32, String)>, NoSource> {
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        fs::write(&file, bytes).unwrap();
        quote(file.path(), line, reach)
    }

    #[test]
    fn every_line_ending_gives_the_same_lines() {
        for text in ["a\n\tb\nc\nd", "\u{feff}a\r\n\tb\r\nc\r\nd\r\n", "a\r\tb\rc\rd\r"] {
            let expected = [(1, "a"), (2, "    b"), (3, "c")].map(|(number, text)| (number, text.to_owned()));
            assert_eq!(quote_bytes(text.as_bytes(), 1, 2).unwrap(), expected);
            assert_eq!(quote_bytes(text.as_bytes(), 5, 2), Err(NoSource::NoSuchLine(5)));
        }
    }

    #[test]
    fn only_source_code_is_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("private"), "text").unwrap();
        std::os::unix::fs::symlink(path("private"), path("link.c")).unwrap();
        fs::create_dir(path("folder.c")).unwrap();
        fs::File::create(path("huge.c")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(path("pipe.c")).status().unwrap().success());
        let refusals = [
            ("private", NoSource::OtherName),
            ("link.c", NoSource::OtherName),
            ("folder.c", Unusable::NotRegular.into()),
            ("pipe.c", Unusable::NotRegular.into()),
            ("absent.c", Unusable::Missing.into()),
            ("huge.c", NoSource::TooLarge),
        ];
        refusals.into_iter().for_each(|(name, why)| assert_eq!(quote(&path(name), 1, 0), Err(why), "{name}"));
        assert_eq!(quote_bytes(b"\x7fELF\0", 1, 0), Err(NoSource::NotText));
    }

    #[test]
    fn a_file_under_symfs_is_found_and_said_to_be_newer() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("app.rs"), "fn main() {}").unwrap();
        let modified = fs::metadata(root.path().join("app.rs")).unwrap().modified().unwrap();
        let search = Search { symfs: Some(root.path().to_owned()), ..Search::default() };
        let is_newer = |recorded| Sources::new(&search, recorded).around("/app.rs", 1, 0).unwrap().is_newer;
        assert_eq!([Some(SystemTime::UNIX_EPOCH), Some(modified), None].map(is_newer), [true, false, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_bytes_give_short_single_lines(bytes: Vec<u8>, line in 0..4u32, reach: u32) {
            for (_, text) in quote_bytes(&bytes.repeat(9), line, reach).unwrap_or_default() {
                prop_assert!(!text.contains(['\n', '\t']) && text.chars().count() <= MAX_LINE_CHARACTERS + 1);
            }
        }
    }
}
