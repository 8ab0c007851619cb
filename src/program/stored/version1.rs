//! Reads the stored names of version 1, which percache 0.1 wrote. Nothing outside this file knows that format.
//!
//! Version 1 is a JSON object from each question that a report asked to its answer:
//!
//! ```text
//! "frames 15d10 of /bin/app 54f75b4d"         a file offset, in a file with that build ID
//! "global 8 5a440 of /bin/app inode 1234"     the same for an access of 8 bytes, in a file without one
//! "label 7f261dd033e8 in 528.0 since 1665"    an address in a process, in a mapping without a file made at that time
//! ```
//!
//! The questions are parsed once, into tables by place. Functions' code and symbols become ranges, so that they serve
//! addresses which no report asked about. Fields cannot: version 1 has no layouts, only the text of single paths, so
//! those are parsed into steps and answer just the accesses that they were found for.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Damaged, Stored, unpack};
use crate::field_path::{FieldPath, Step};
use crate::program::placement::Placements;
use crate::program::{Code, Location, Lookup, Operand, Program, Reason, Symbol};
use crate::recording::{FileId, ProcessId, Tasks};
use crate::symbols::{Field, Frame, Language};

const MAX_JSON_BYTES: usize = 256 << 20;
/// How far back a search goes for a symbol that encloses later ones.
const MAX_NESTED: usize = 16;

#[derive(Deserialize)]
#[serde(remote = "Operand")]
struct OldOperand {
    size: u16,
    reads: bool,
    writes: bool,
    is_atomic: bool,
    is_on_stack: bool,
}

#[derive(Deserialize)]
struct OldFrame {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    is_library: bool,
}

#[derive(Deserialize)]
struct OldLabel {
    name: String,
    /// Of the address that was asked about, from the symbol's start.
    offset: u64,
}

#[derive(Clone, Copy, Deserialize)]
enum OldLanguage {
    C,
    Cpp,
    Rust,
    Go,
}

#[derive(Deserialize)]
struct OldField {
    path: String,
    root: String,
    member: Option<String>,
    owner_type: Option<String>,
    array_element: bool,
    element_size: Option<u64>,
    start: i64,
    size: u64,
    root_start: Option<i64>,
    language: Option<OldLanguage>,
}

impl From<OldLanguage> for Language {
    fn from(language: OldLanguage) -> Self {
        match language {
            OldLanguage::C => Self::C,
            OldLanguage::Cpp => Self::Cpp,
            OldLanguage::Rust => Self::Rust,
            OldLanguage::Go => Self::Go,
        }
    }
}

impl From<OldField> for Field {
    fn from(old: OldField) -> Self {
        let OldField { path, root, member, owner_type, array_element, element_size, start, size, root_start, language } =
            old;
        let (path, language) = (parse_path(&path, &root), language.map(Into::into));
        let rest = Self::in_symbol("", 0, size, language);
        Self { path, member, owner_type, array_element, element_size, start, root_start, variable: None, ..rest }
    }
}

/// Splits a path that starts with `root`. Text that is not understood stays whole, and so is printed as it was.
fn parse_path(text: &str, root: &str) -> FieldPath {
    let parse = || {
        // A root that is a pointer's path may hold indices. Any dots before the first may be part of a name.
        let is_index = |&start: &usize| start > 0 && with_steps(FieldPath::default(), &root[start..]).is_some();
        let name_end = root.match_indices('[').map(|(start, _)| start).take(8).find(is_index).unwrap_or(root.len());
        let root_path = with_steps(FieldPath::new(&root[..name_end]), &root[name_end..])?;
        match text.strip_prefix(root) {
            Some(steps) => with_steps(root_path.into_root(), steps),
            None => with_steps(root_path.dereferenced(), text.strip_prefix('*')?.strip_prefix(root)?),
        }
    };
    parse().filter(|path| path.to_string() == text).unwrap_or_else(|| FieldPath::new(text))
}

fn with_steps(mut path: FieldPath, mut text: &str) -> Option<FieldPath> {
    while !text.is_empty() {
        let step;
        (step, text) = if let Some(rest) = text.strip_prefix('.') {
            let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (Step::Member(name.to_owned()), rest)
        } else if let Some(rest) = text.strip_prefix('[') {
            let (index, rest) = rest.split_once(']')?;
            (Step::Index(if index.is_empty() { None } else { Some(index.parse().ok()?) }), rest)
        } else {
            (Step::Offset(u64::from_str_radix(text.strip_prefix("+0x")?, 16).ok()?), "")
        };
        path = path.then(step);
    }
    Some(path)
}

/// The answers about one file, or about one mapping without a file, by file offset or by address.
#[derive(Default)]
struct Answers {
    code: BTreeMap<u64, Vec<u8>>,
    /// By start: the name, and a size that reaches the last address that is known to be in the symbol.
    symbols: BTreeMap<u64, (String, u64)>,
    /// The places that are known to be in a binary.
    owned: BTreeSet<u64>,
    /// It is the same for the whole binary.
    has_debug_info: Option<bool>,
    frames: HashMap<u64, Vec<Frame>>,
    languages: HashMap<u64, Language>,
    operands: HashMap<u64, Operand>,
    /// By place and size of access, which is 0 if it was not known.
    globals: HashMap<(u64, u8), Field>,
    /// By instruction, distance and size of access.
    fields: HashMap<(u64, i64, u8), Field>,
}

impl Answers {
    /// `topic` is the question's words before the place. An answer that cannot be read is left out.
    fn add(&mut self, topic: &[&str], place: u64, answer: &RawValue) -> Option<()> {
        fn parse<'a, T: Deserialize<'a>>(answer: &'a RawValue) -> Option<T> {
            serde_json::from_str(answer.get()).ok()
        }
        match topic {
            ["code"] => _ = self.code.insert(place, hex::decode(parse::<&str>(answer)?).ok()?),
            ["label"] => {
                let OldLabel { name, offset } = parse(answer)?;
                let (_, size) = self.symbols.entry(place.wrapping_sub(offset)).or_insert((name, 0));
                *size = offset.saturating_add(1).max(*size);
            }
            ["owner"] => _ = self.owned.insert(place),
            ["debug"] => self.has_debug_info = parse(answer),
            ["frames"] => {
                let frame = |OldFrame { function, file, line, is_library }| Frame { function, file, line, is_library };
                let frames = parse::<Vec<OldFrame>>(answer).filter(|frames| !frames.is_empty())?;
                self.frames.insert(place, frames.into_iter().map(frame).collect());
            }
            ["language"] => _ = self.languages.insert(place, parse::<OldLanguage>(answer)?.into()),
            ["operation"] => _ = self.operands.insert(place, OldOperand::deserialize(answer).ok()?),
            ["global", size] => _ = self.globals.insert((place, size.parse().ok()?), parse::<OldField>(answer)?.into()),
            ["field", delta, size] => {
                self.fields.insert((place, delta.parse().ok()?, size.parse().ok()?), parse::<OldField>(answer)?.into());
            }
            // "into function" gave the distance to a function's start, which the ranges of the code now give.
            _ => {}
        }
        Some(())
    }
}

/// What a question is about: the text after "of" for a file, or else a process and the time of its mapping.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    File(String),
    Anonymous(ProcessId, u64),
}

fn parse_question(question: &str) -> Option<(Vec<&str>, u64, Subject)> {
    // No topic holds either word, so the first that occurs ends it, whatever the path may hold.
    let end = [" of ", " in "].iter().filter_map(|word| question.find(word)).min()?;
    let (start, rest) = question.split_at(end);
    let subject = match rest.strip_prefix(" in ") {
        None => Subject::File(rest.strip_prefix(" of ")?.to_owned()),
        Some(rest) => {
            let (process, since) = rest.split_once(" since ")?;
            let (pid, generation) = process.split_once('.')?;
            let process = ProcessId { pid: pid.parse().ok()?, generation: generation.parse().ok()? };
            Subject::Anonymous(process, since.parse().ok()?)
        }
    };
    let (topic, place) = start.rsplit_once(' ')?;
    Some((topic.splitn(4, ' ').collect(), u64::from_str_radix(place, 16).ok()?, subject))
}

pub struct Version1<'a> {
    placements: Placements<'a>,
    answers: HashMap<Subject, Answers>,
    /// By [`FileId`].
    files: Vec<Subject>,
}

pub fn read<'a>(body: &[u8], tasks: &'a Tasks) -> Result<Version1<'a>, Damaged> {
    let mut answers = HashMap::<Subject, Answers>::default();
    for (question, answer) in unpack::<BTreeMap<String, Box<RawValue>>>(body, MAX_JSON_BYTES)? {
        if let Some((topic, place, subject)) = parse_question(&question) {
            answers.entry(subject).or_default().add(&topic, place, &answer);
        }
    }
    let files = tasks.files().iter().map(|file| {
        let build = file.build_id.as_ref().map_or_else(|| format!("inode {}", file.inode), hex::encode);
        Subject::File(format!("{} {build}", file.path.display()))
    });
    Ok(Version1 { placements: Placements::new(tasks), answers, files: files.collect() })
}

impl Version1<'_> {
    fn ask<'s, T>(&'s self, at: Location, find: impl FnOnce(&'s Answers, u64) -> Option<T>) -> Lookup<T> {
        let (answers, place) = match self.placements.mapping(at) {
            Some(mapping) if mapping.has_file => {
                (self.answers.get(&self.files[mapping.file.0 as usize]), mapping.file_offset(at.address))
            }
            mapping => {
                let since = mapping.map_or(0, |mapping| mapping.time);
                (self.answers.get(&Subject::Anonymous(at.process, since)), at.address)
            }
        };
        answers.and_then(|answers| find(answers, place)).ok_or(Reason::NotCovered)
    }
}

impl Program for Version1<'_> {
    /// The answer was the name of the file, which can only have been that of the mapping found here.
    fn binary(&self, at: Location) -> Lookup<FileId> {
        self.ask(at, |answers, place| {
            answers.owned.get(&place)?;
            Some(self.placements.find(at)?.file())
        })
    }

    fn has_debug_info(&self, at: Location) -> Lookup<bool> {
        self.ask(at, |answers, _| answers.has_debug_info)
    }

    fn symbol(&self, at: Location) -> Lookup<Symbol> {
        self.ask(at, |answers, place| {
            let (start, (name, size)) = answers
                .symbols
                .range(..=place)
                .rev()
                .take(MAX_NESTED)
                .find(|(start, (_, size))| place - *start < *size)?;
            Some(Symbol { name: name.clone(), start: at.address.wrapping_sub(place - start), size: *size })
        })
    }

    fn code(&self, at: Location) -> Lookup<Code<'_>> {
        self.ask(at, |answers, place| {
            let (start, bytes) = answers.code.range(..=place).next_back()?;
            (place - start < bytes.len() as u64).then(|| Code { start: at.address.wrapping_sub(place - start), bytes })
        })
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        self.ask(at, |answers, place| answers.frames.get(&place).cloned())
    }

    fn language(&self, at: Location) -> Lookup<Language> {
        self.ask(at, |answers, place| answers.languages.get(&place).copied())
    }

    fn operand(&self, at: Location) -> Lookup<Operand> {
        self.ask(at, |answers, place| answers.operands.get(&place).copied())
    }

    fn field_at(&self, data: Location, size: Option<u8>) -> Lookup<Field> {
        self.ask(data, |answers, place| answers.globals.get(&(place, size.unwrap_or(0))).cloned())
    }

    fn field_near(&self, instruction: Location, delta: i64, size: Option<u8>) -> Lookup<Field> {
        self.ask(instruction, |answers, place| answers.fields.get(&(place, delta, size.unwrap_or(0))).cloned())
    }
}

impl Stored for Version1<'_> {
    fn note_on_extent(&self) -> Option<String> {
        let note = "The recording holds only the names that its findings had when it was made.";
        (!self.answers.is_empty()).then(|| note.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_after_its_root_and_printed_as_it_was() {
        for (text, root, without_indices, members) in [
            ("main.Metrics.slots[3].hits", "main.Metrics", "main.Metrics.slots[].hits", 2),
            ("Book.rows[2].counts[]", "Book.rows[2].counts", "Book.rows[].counts[]", 0),
            ("Ring<[u8; 4]>.head", "Ring<[u8; 4]>", "Ring<[u8; 4]>.head", 1),
            ("*total", "total", "*total", 0),
            ("calls.0+0x18", "calls.0", "calls.0+0x18", 0),
        ] {
            let path = parse_path(text, root);
            assert_eq!([path.to_string(), path.root().to_string()], [text, root]);
            assert_eq!((path.members().count(), &*path.without_indices().to_string()), (members, without_indices));
        }
        assert_eq!(parse_path("odd[x", "other").to_string(), "odd[x");
    }
}
