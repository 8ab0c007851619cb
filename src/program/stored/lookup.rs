//! Answers lookups from a stored section.
//!
//! A location is first turned into an image and an address in it, just as for a binary on disk. Each of the image's
//! lists is sorted by address, and the entry whose range holds the address is the answer. An address in no entry is not
//! covered, so the binary is asked next. A stored instruction, however, is stored with all that was known about it, so
//! what its entry lacks is a final answer.

use foldhash::HashMap;

use super::convert::TableReader;
use super::format::{self, Source};
use super::{Damaged, Stored};
use crate::disasm::walk::Walks;
use crate::program::placement::Placements;
use crate::program::{Code, Instruction, Location, Lookup, Program, Reason, Symbol};
use crate::recording::{FileId, Tasks, is_kernel_address};
use crate::sorting::OrderBy;
use crate::symbols::{Frame, Language, Object, Segments, Variable};

/// How far back a search goes for an entry that encloses later ones, as a function does the labels in it.
const MAX_NESTED: usize = 16;
/// Every lookup goes through an image's segments. Real binaries have a handful.
const MAX_SEGMENTS: usize = 256;

/// An entry that stands for a range of addresses.
trait Ranged {
    fn start(&self) -> u64;
    fn size(&self) -> u64;
}

macro_rules! ranged {
    ($name:ident, |$entry:ident| $size:expr) => {
        impl Ranged for format::$name {
            fn start(&self) -> u64 {
                self.start
            }

            fn size(&self) -> u64 {
                let $entry = self;
                $size
            }
        }
    };
}

ranged!(Symbol, |symbol| symbol.size);
ranged!(Variable, |variable| variable.size);
ranged!(Function, |function| function.code.len() as u64);
ranged!(Instruction, |instruction| instruction.length.map_or(1, u64::from));

struct Image {
    segments: Segments,
    stored: format::Image,
}

impl Image {
    fn new(mut stored: format::Image) -> Self {
        stored.symbols.order_by_number(Ranged::start);
        stored.functions.order_by_number(Ranged::start);
        stored.instructions.order_by_number(Ranged::start);
        stored.variables.order_by_number(Ranged::start);
        let list = stored.segments.drain(..).take(MAX_SEGMENTS).map(Into::into).collect();
        Self { segments: Segments { list, has_code: true }, stored }
    }
}

/// One address in an image.
struct Position<'a> {
    image: &'a format::Image,
    address: u64,
    /// The binary that the image stands for, if it is one.
    file: Option<FileId>,
}

pub struct StoredProgram<'a> {
    placements: Placements<'a>,
    tables: TableReader,
    images: Vec<Image>,
    /// Positions in `images`.
    by_source: HashMap<Source, usize>,
    /// The same by [`FileId`], so that a lookup need not compare paths.
    by_file: Vec<Option<usize>>,
    is_complete: bool,
}

impl<'a> StoredProgram<'a> {
    pub fn new(section: format::Section, tasks: &'a Tasks) -> Result<Self, Damaged> {
        let format::Section { is_complete, texts, frames, layouts, images } = section;
        let by_source: HashMap<Source, usize> = images.iter().map(|image| image.source.clone()).zip(0..).collect();
        Ok(Self {
            placements: Placements::new(tasks),
            tables: TableReader::new(texts, frames, layouts)?,
            images: images.into_iter().map(Image::new).collect(),
            by_file: tasks.files().iter().map(|file| by_source.get(&Source::of_file(file)).copied()).collect(),
            by_source,
            is_complete,
        })
    }

    fn position(&self, at: Location) -> Lookup<Position<'_>> {
        let in_binary = || {
            let placement = self.placements.find(at)?;
            let file = placement.file();
            let image = &self.images[self.by_file[file.0 as usize]?];
            let address = placement.elf_address(&image.segments, at.address)?.0;
            Some(Position { image: &image.stored, address, file: Some(file) })
        };
        let elsewhere = || {
            let source = match is_kernel_address(at.address) {
                true => Source::Kernel,
                false => Source::of_generated(at.process, self.placements.mapping(at).filter(|it| !it.has_file)?),
            };
            Some(Position {
                image: &self.images[*self.by_source.get(&source)?].stored,
                address: at.address,
                file: None,
            })
        };
        in_binary().or_else(elsewhere).ok_or(Reason::NotCovered)
    }

    /// The entry around a location in one of its image's lists, and where that entry starts in the process.
    fn find<T: Ranged>(&self, at: Location, list: fn(&format::Image) -> &[T]) -> Lookup<(&T, u64)> {
        let Position { image, address, .. } = self.position(at)?;
        let entries = list(image);
        let before = &entries[..entries.partition_point(|entry| entry.start() <= address)];
        let entry = before.iter().rev().take(MAX_NESTED).find(|entry| address - entry.start() < entry.size());
        entry.map(|entry| (entry, at.address.wrapping_sub(address - entry.start()))).ok_or(Reason::NotCovered)
    }

    fn stored_instruction(&self, at: Location) -> Lookup<(&format::Instruction, u64)> {
        self.find(at, |image| &image.instructions)
    }
}

impl Program for StoredProgram<'_> {
    fn binary(&self, at: Location) -> Lookup<FileId> {
        self.position(at)?.file.ok_or(Reason::NotCovered)
    }

    fn has_debug_info(&self, at: Location) -> Lookup<bool> {
        self.position(at)?.image.has_debug_info.ok_or(Reason::NotCovered)
    }

    fn symbol(&self, at: Location) -> Lookup<Symbol> {
        let (symbol, start) = self.find(at, |image| &image.symbols)?;
        Ok(Symbol { name: self.tables.text(symbol.name).ok_or(Reason::NotCovered)?, start, size: symbol.size })
    }

    fn code(&self, at: Location) -> Lookup<Code<'_>> {
        let (function, start) = self.find(at, |image| &image.functions)?;
        Ok(Code { start, bytes: &function.code })
    }

    fn instruction(&self, at: Location) -> Lookup<Instruction> {
        let (instruction, start) = self.stored_instruction(at)?;
        let length = instruction.length.ok_or(Reason::NotDecoded)?;
        Ok(Instruction { start, length, operand: instruction.operand.map(Into::into) })
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        let frames = self.tables.frames(&self.stored_instruction(at)?.0.frames).ok_or(Reason::NotCovered)?;
        if frames.is_empty() { Err(Reason::NoSymbol) } else { Ok(frames) }
    }

    fn language(&self, at: Location) -> Lookup<Language> {
        self.stored_instruction(at)?.0.language.map(Into::into).ok_or(Reason::NoDebugInfo)
    }

    fn variable(&self, at: Location) -> Lookup<Variable> {
        let (variable, start) = self.find(at, |image| &image.variables)?;
        Ok(self.tables.variable(variable, start))
    }

    fn object(&self, instruction: Location) -> Lookup<Object> {
        match &self.stored_instruction(instruction)?.0.object {
            Some(object) => self.tables.object(object).ok_or(Reason::NotCovered),
            None if self.has_debug_info(instruction) == Ok(true) => Err(Reason::UnknownType),
            None => Err(Reason::NoDebugInfo),
        }
    }
}

impl Stored for StoredProgram<'_> {
    fn lacked_debug_info(&self, at: Location) -> bool {
        self.position(at).is_ok_and(|Position { image, .. }| image.has_debug_info != Some(true) || image.had_problems)
    }

    fn replaces_file(&self, file: FileId) -> bool {
        self.is_complete && self.by_file[file.0 as usize].is_some()
    }

    fn replaces_kernel(&self) -> bool {
        self.is_complete && self.by_source.contains_key(&Source::Kernel)
    }

    fn walks(&self, at: Location) -> Option<&Walks> {
        self.stored_instruction(at).ok()?.0.walks.as_ref()
    }

    fn note_on_extent(&self) -> Option<String> {
        let note = "The recording holds names only for its busiest instructions and variables.";
        (!self.is_complete).then(|| note.to_owned())
    }
}
