//! Every question that a report asks of the recorded program. The recording's own answers come first.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::binaries::{Binaries, Spot};
use super::memo::Memo;
use crate::access::{KERNEL_NAME, Mapping, Recording, is_kernel_address};
use crate::code::{self, Arch};
use crate::perfdata::features;
use crate::symbols::{Field, Frame, Language, Search};

/// The symbol around an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    /// Of the address, from the symbol's start.
    pub offset: u64,
}

/// What one instruction does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    pub is_atomic: bool,
    pub is_on_stack: bool,
}

#[derive(Serialize, Deserialize)]
struct Code(#[serde(with = "hex")] Vec<u8>);

pub struct Names<'a> {
    pub binaries: Binaries<'a>,
    memo: Memo,
    memo_is_damaged: bool,
}

impl<'a> Names<'a> {
    pub fn new(recording: &'a Recording, search: Search) -> Self {
        let memo = recording.features.0.get(&features::NAMES).map(|section| Memo::read(section));
        let memo_is_damaged = matches!(memo, Some(None));
        Self { binaries: Binaries::new(recording, search), memo: memo.flatten().unwrap_or_default(), memo_is_damaged }
    }

    /// These are used in place of the files at the recorded paths.
    pub fn with_open_binaries(mut self, binaries: super::binaries::OpenBinaries) -> Self {
        self.binaries.already_open = binaries;
        self
    }

    /// Keeps up to `room` bytes of answers, for [`Self::to_section`].
    pub fn learning(recording: &'a Recording, room: usize) -> Self {
        Self::new(recording, Search::default()).with_room(room)
    }

    pub fn with_room(self, room: usize) -> Self {
        Self { memo: self.memo.with_room(room), ..self }
    }

    /// The contents of the feature [`features::NAMES`].
    pub fn to_section(&self) -> std::io::Result<Vec<u8>> {
        self.memo.to_section()
    }

    /// A place in a file is the same question in every process. Stored recordings depend on this wording.
    fn question(&self, topic: &str, spot: Spot) -> String {
        let mapping = self.binaries.mapping(spot);
        let Some(mapping) = mapping.filter(|mapping| mapping.has_file) else {
            let (Spot { process, address, .. }, since) = (spot, mapping.map_or(0, |mapping| mapping.time));
            return format!("{topic} {address:x} in {}.{} since {since}", process.pid, process.generation);
        };
        let file = self.binaries.recording.tasks.file(mapping.file);
        let build = file.build_id.as_ref().map_or_else(|| format!("inode {}", file.inode), hex::encode);
        format!("{topic} {:x} of {} {build}", mapping.file_offset(spot.address), file.path.display())
    }

    fn recall<Answer: Serialize + serde::de::DeserializeOwned>(
        &self,
        topic: &str,
        spot: Spot,
        find: impl FnOnce() -> Option<Answer>,
    ) -> Option<Answer> {
        self.memo.recall(|| self.question(topic, spot), find)
    }

    /// The name of the file whose code or variable is at a spot.
    pub fn owner(&self, spot: Spot) -> Option<String> {
        self.recall("owner", spot, || self.binaries.owner(spot).map(|owner| self.object_name(owner)))
    }

    /// The last part of a mapping's path, as perf shows it.
    pub fn object_name(&self, mapping: &Mapping) -> String {
        let path = self.binaries.path(mapping.file);
        if path.to_string_lossy().starts_with(KERNEL_NAME) {
            return KERNEL_NAME.to_owned();
        }
        path.file_name().map_or(path, Path::new).to_string_lossy().into_owned()
    }

    /// Of code or of data.
    pub fn label(&self, spot: Spot) -> Option<Label> {
        self.recall("label", spot, || {
            let (symbol, address) = self.binaries.symbol(spot)?;
            Some(Label { name: symbol.name, offset: address.wrapping_sub(symbol.start.0) })
        })
    }

    /// Innermost first.
    pub fn frames(&self, spot: Spot) -> Vec<Frame> {
        let find = || self.binaries.locate(spot).map(|(binary, address)| binary.frames(address));
        self.recall("frames", spot, || find().filter(|frames| !frames.is_empty())).unwrap_or_default()
    }

    pub fn language(&self, spot: Spot) -> Option<Language> {
        self.recall("language", spot, || {
            self.binaries.locate(spot).and_then(|(binary, address)| binary.language(address))
        })
    }

    /// `None` where the binary is unknown.
    pub fn has_debug_info(&self, spot: Spot) -> Option<bool> {
        self.recall("debug", spot, || self.binaries.locate(spot).map(|(binary, _)| binary.has_debug_info()))
    }

    /// The runtime address and the code of the function around a spot.
    pub fn function(&self, spot: Spot) -> Option<(u64, Vec<u8>)> {
        let find = |spot| {
            let (binary, address) = self.binaries.locate(spot)?;
            binary.function_at(address).map(|(start, bytes)| (address.0.wrapping_sub(start.0), bytes))
        };
        let start = spot.address.wrapping_sub(self.recall("into function", spot, || Some(find(spot)?.0))?);
        let Code(bytes) =
            self.recall("code", Spot { address: start, ..spot }, || Some(Code(find(spot)?.1.to_vec())))?;
        Some((start, bytes))
    }

    /// Of the instruction at a spot, if one starts there.
    pub fn operation(&self, spot: Spot, arch: Arch) -> Option<Operation> {
        self.recall("operation", spot, || {
            let (binary, address) = self.binaries.locate(spot)?;
            let (start, bytes) = binary.function_at(address)?;
            let function = code::Function::decode(arch, start.0, bytes);
            let memory = *function.instructions()[function.index_of(address.0)?].memory().next()?;
            let is_on_stack = memory.address.base == Some(arch.stack_pointer());
            Some(Operation {
                size: memory.size,
                reads: memory.reads,
                writes: memory.writes,
                is_atomic: memory.atomic,
                is_on_stack,
            })
        })
    }

    /// The variable and field at an address of data.
    pub fn global(&self, spot: Spot, size: Option<u8>) -> Option<Field> {
        self.recall(&format!("global {}", size.unwrap_or(0)), spot, || match self.binaries.locate(spot) {
            Some((binary, address)) => binary.global_at(address, size),
            None => is_kernel_address(spot.address).then(|| self.binaries.kernel())??.global_at(spot.address, size),
        })
    }

    /// The field that is `delta` bytes from the one that the instruction at a spot touches.
    pub fn field(&self, spot: Spot, delta: i64, size: Option<u8>) -> Option<Field> {
        self.recall(&format!("field {delta} {}", size.unwrap_or(0)), spot, || {
            let (binary, address) = self.binaries.locate(spot)?;
            binary.field_in(&binary.object_of(address)?, delta, size)
        })
    }

    /// Ask last.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.binaries.notes();
        if self.memo_is_damaged {
            notes.push("The names stored in the recording are damaged, or from a newer percache.".to_owned());
        } else if !notes.is_empty() && !self.memo.is_empty() {
            notes.push("The recording holds the names that its findings had when it was made.".to_owned());
        }
        notes
    }
}
