//! Answers from the ELF files behind a recording's mappings, and from their DWARF.
//!
//! A file is opened when an address in it is first asked about, and only if it is the recorded build. `symbols` works
//! in the file's own addresses; [`Loaded`] translates its answers into those of the process.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;

use super::placement::{Placement, Placements};
use super::{Code, Instruction, Location, Lookup, Operand, Program, Reason, Symbol};
use crate::disasm::{self, Arch};
use crate::perfdata::sideband::MappedFile;
use crate::recording::{FileId, Recording};
use crate::symbols::{
    Binary, Build, DebugPackage, ElfAddress, Frame, Language, Object, Search, Unusable, Variable, is_packaged,
};

/// Binaries that the recorder opened when they were mapped. They stay readable after their paths are deleted or reused.
pub type OpenBinaries = HashMap<MappedFile, Arc<Binary>>;

pub struct ElfFiles<'a> {
    recording: &'a Recording,
    pub search: Search,
    pub placements: Placements<'a>,
    pub already_open: OpenBinaries,
    /// By [`FileId`].
    opened: Vec<OnceLock<Result<Arc<Binary>, Unusable>>>,
    /// By [`FileId`]. They are kept because asking a package manager is slow.
    debug_packages: Mutex<HashMap<FileId, Option<DebugPackage>>>,
    decoder: Decoder,
}

impl<'a> ElfFiles<'a> {
    pub fn new(recording: &'a Recording, search: Search) -> Self {
        Self {
            recording,
            search,
            placements: Placements::new(&recording.tasks),
            already_open: OpenBinaries::default(),
            opened: recording.tasks.files().iter().map(|_| OnceLock::new()).collect(),
            debug_packages: Mutex::default(),
            decoder: Decoder::new(recording.setting.arch),
        }
    }

    /// `pid` leads into the process's container, if it is still running.
    fn open(&self, id: FileId, pid: u32) -> Result<&Binary, &Unusable> {
        let open = || {
            let file = self.recording.tasks.file(id);
            if let Some(binary) = self.already_open.get(file) {
                // The recorder opened it without the user's options for finding debug files.
                let has_options = self.search.symfs.is_some() || self.search.debuginfod.is_some();
                let reopen = || Arc::new(binary.with_search(&self.search, &file.path, &[pid]));
                return Ok(if has_options { reopen() } else { binary.clone() });
            }
            let build = Build::new(file.build_id.as_deref(), file.checksum, self.recording.modified());
            Binary::open_build(&self.search, &file.path, build, &[pid]).map(Arc::new)
        };
        self.opened[id.0 as usize].get_or_init(open).as_deref()
    }

    /// The files that lookups have needed so far, and what came of opening each.
    pub fn opened(&self) -> impl Iterator<Item = (FileId, Result<&Binary, &Unusable>)> {
        (0..).map(FileId).zip(&self.opened).filter_map(|(id, opened)| Some((id, opened.get()?.as_deref())))
    }

    fn if_opened(&self, id: FileId) -> Option<&Binary> {
        self.opened[id.0 as usize].get()?.as_deref().ok()
    }

    /// As recorded, or else from the file if a lookup has opened it.
    pub fn build_id(&self, id: FileId) -> Option<&[u8]> {
        self.if_opened(id).and_then(Binary::build_id).or(self.recording.tasks.file(id).build_id.as_deref())
    }

    /// The package that holds the debug information of a file, as far as this machine and the file can tell.
    pub fn debug_package(&self, id: FileId) -> Option<DebugPackage> {
        let path = &self.recording.tasks.file(id).path;
        let is_installed = || Binary::build_id_of(path).is_some_and(|here| self.build_id(id) == Some(&here));
        let installed = || (is_packaged(path) && is_installed()).then(|| DebugPackage::of_installed(path)).flatten();
        let find = || installed().or_else(|| self.if_opened(id)?.stated_debug_package());
        self.debug_packages.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_insert_with(find).clone()
    }

    pub fn locate(&self, at: Location) -> Lookup<(FileId, Loaded<'_>)> {
        self.locate_in(self.placements.find(at).ok_or(Reason::NotCovered)?, at)
    }

    pub fn locate_in(&self, placement: Placement, at: Location) -> Lookup<(FileId, Loaded<'_>)> {
        let file = placement.file();
        let binary = self.open(file, at.process.pid).map_err(|problem| Reason::Unusable(problem.clone()))?;
        let address = placement.elf_address(binary.segments(), at.address).ok_or(Reason::NotCovered)?;
        Ok((file, Loaded::new(binary, address, at)))
    }

    fn loaded(&self, at: Location) -> Lookup<Loaded<'_>> {
        Ok(self.locate(at)?.1)
    }
}

impl Program for ElfFiles<'_> {
    fn binary(&self, at: Location) -> Lookup<FileId> {
        Ok(self.locate(at)?.0)
    }

    fn has_debug_info(&self, at: Location) -> Lookup<bool> {
        Ok(self.loaded(at)?.binary.has_debug_info())
    }

    fn symbol(&self, at: Location) -> Lookup<Symbol> {
        self.loaded(at)?.symbol()
    }

    fn code(&self, at: Location) -> Lookup<Code<'_>> {
        self.loaded(at)?.code()
    }

    fn instruction(&self, at: Location) -> Lookup<Instruction> {
        self.decoder.instruction(self.loaded(at)?)
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        self.loaded(at)?.frames()
    }

    fn language(&self, at: Location) -> Lookup<Language> {
        self.loaded(at)?.language()
    }

    fn variable(&self, at: Location) -> Lookup<Variable> {
        self.loaded(at)?.variable()
    }

    fn object(&self, instruction: Location) -> Lookup<Object> {
        self.loaded(instruction)?.object()
    }
}

/// One address in a binary that a process has loaded.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    pub binary: &'a Binary,
    pub address: ElfAddress,
    /// Added to an ELF address, wrapping, this gives the address in the process.
    bias: u64,
}

impl<'a> Loaded<'a> {
    pub fn new(binary: &'a Binary, address: ElfAddress, at: Location) -> Self {
        Self { binary, address, bias: at.address.wrapping_sub(address.0) }
    }

    fn symbol(self) -> Lookup<Symbol> {
        let symbol = self.binary.symbol_at(self.address).ok_or(Reason::NoSymbol)?;
        Ok(Symbol { name: symbol.name, start: symbol.start.0.wrapping_add(self.bias), size: symbol.size })
    }

    pub fn code(self) -> Lookup<Code<'a>> {
        let (start, bytes) = self.binary.function_at(self.address).ok_or(Reason::NoSymbol)?;
        Ok(Code { start: start.0.wrapping_add(self.bias), bytes })
    }

    pub fn frames(self) -> Lookup<Vec<Frame>> {
        Some(self.binary.frames(self.address)).filter(|frames| !frames.is_empty()).ok_or(Reason::NoSymbol)
    }

    pub fn language(self) -> Lookup<Language> {
        self.binary.language(self.address).ok_or(Reason::NoDebugInfo)
    }

    fn variable(self) -> Lookup<Variable> {
        let variable = self.binary.variable_at(self.address).ok_or(Reason::NoSymbol)?;
        Ok(Variable { start: variable.start.wrapping_add(self.bias), ..variable })
    }

    pub fn object(self) -> Lookup<Object> {
        let reason = || if self.binary.has_debug_info() { Reason::UnknownType } else { Reason::NoDebugInfo };
        self.binary.object_of(self.address).ok_or_else(reason)
    }
}

/// Finds the instruction at an address. On x86-64 that takes decoding its function from the start, so the last
/// function is kept for the next lookup.
pub struct Decoder {
    arch: Option<Arch>,
    last: Mutex<Option<Arc<DecodedFunction>>>,
}

struct DecodedFunction {
    /// Where its code lies in our own memory, which tells it from the functions of all binaries.
    identity: usize,
    /// At their ELF addresses.
    instructions: Vec<Instruction>,
}

impl Decoder {
    pub fn new(arch: Option<Arch>) -> Self {
        Self { arch, last: Mutex::default() }
    }

    pub fn instruction(&self, Loaded { binary, address, bias }: Loaded<'_>) -> Lookup<Instruction> {
        self.arch.ok_or(Reason::NotDecoded)?;
        let (start, bytes) = binary.function_at(address).ok_or(Reason::NoSymbol)?;
        let found = self.instruction_in(Code { start: start.0, bytes }, address.0)?;
        Ok(Instruction { start: found.start.wrapping_add(bias), ..found })
    }

    /// The same bytes must always be given with the same start.
    pub fn instruction_in(&self, Code { start, bytes }: Code<'_>, address: u64) -> Lookup<Instruction> {
        let arch = self.arch.ok_or(Reason::NotDecoded)?;
        let last = || self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone().filter(|function| function.identity == bytes.as_ptr().addr());
        let function = known.unwrap_or_else(|| {
            let decoded = disasm::Function::decode(arch, start, bytes);
            let instructions = decoded.instructions().iter().map(|instruction| summary(arch, instruction)).collect();
            last().insert(Arc::new(DecodedFunction { identity: bytes.as_ptr().addr(), instructions })).clone()
        });
        let before = function.instructions.partition_point(|instruction| instruction.start <= address);
        let found = function.instructions[..before].last();
        found.copied().filter(|found| address - found.start < found.length.into()).ok_or(Reason::NotDecoded)
    }
}

fn summary(arch: Arch, instruction: &disasm::Instruction) -> Instruction {
    let operand = instruction.memory().next().map(|memory| Operand {
        size: memory.size,
        reads: memory.reads,
        writes: memory.writes,
        is_atomic: memory.atomic,
        is_on_stack: memory.address.base == Some(arch.stack_pointer()),
    });
    Instruction { start: instruction.address, length: instruction.length, operand }
}
