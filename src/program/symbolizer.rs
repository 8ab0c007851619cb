//! Asks each source of names in turn, and says afterwards which files were missed.
//!
//! The names stored in the recording come first: they are certain to be of the recorded build, and they save parsing
//! DWARF. The next source is asked only if one does not cover the address or cannot use its file. Any other failure,
//! such as an instruction whose type is unknown, would only be found again.
//!
//! There is one exception to the order. If a binary lacked debug information when it was recorded and has some now,
//! because the user has installed it since, the binary is asked first.

use std::path::Path;

use super::elf::{ElfFiles, OpenBinaries};
use super::jit::JitMaps;
use super::jvm::Jvms;
use super::kernel::RecordedKernel;
use super::runtimes::Runtimes;
use super::stored::{self, Damaged, Stored};
use super::{Code, Instruction, Location, Lookup, Operand, Program, Reason, Symbol};
use crate::recording::{FileId, KERNEL_NAME, Mapping, Recording, is_kernel_address};
use crate::symbols::{DebugPackage, Field, Frame, Language, Object, Runtime, Search, Unusable, Variable};

/// Everything that is known about the program in one recording.
pub struct Symbolizer<'a> {
    pub recording: &'a Recording,
    stored: Result<Option<Box<dyn Stored + 'a>>, Damaged>,
    pub(super) files: ElfFiles<'a>,
    pub(super) kernel: RecordedKernel<'a>,
    jit_maps: JitMaps<'a>,
    pub jvms: Jvms<'a>,
    runtimes: Runtimes<'a>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(recording: &'a Recording, search: Search) -> Self {
        Self {
            recording,
            stored: stored::read(recording),
            jvms: Jvms::new(recording),
            files: ElfFiles::new(recording, search.clone()),
            kernel: RecordedKernel::new(recording, search.clone()),
            runtimes: Runtimes::new(&recording.tasks),
            jit_maps: JitMaps::new(&recording.tasks, search),
        }
    }

    /// These binaries are used in place of the files at the recorded paths.
    pub fn with_open_binaries(mut self, binaries: OpenBinaries) -> Self {
        self.files.already_open = binaries;
        self
    }

    pub fn mapping(&self, at: Location) -> Option<&'a Mapping> {
        self.files.placements.mapping(at)
    }

    pub fn path(&self, file: FileId) -> &'a Path {
        &self.recording.tasks.file(file).path
    }

    /// The last part of a file's path, as perf shows it.
    pub fn file_name(&self, file: FileId) -> String {
        let path = self.path(file);
        if path.to_string_lossy().starts_with(KERNEL_NAME) {
            return KERNEL_NAME.to_owned();
        }
        path.file_name().map_or(path, Path::new).to_string_lossy().into_owned()
    }

    /// The name of the file that is mapped at an address, or of the binary whose `.bss` is there.
    pub fn owner(&self, at: Location) -> Option<String> {
        let mapped = self.mapping(at).filter(|mapping| mapping.has_file).map(|mapping| mapping.file);
        Some(self.file_name(mapped.or_else(|| self.binary(at).ok())?))
    }

    /// Whether an instruction is known to be in a function of the language's own library.
    pub fn is_library_code(&self, at: Location) -> bool {
        self.frames(at).is_ok_and(|frames| frames.last().is_some_and(|frame| frame.is_library))
    }

    /// The runtime of JavaScript, Python or .NET that an instruction belongs to, or that generated it.
    pub fn runtime(&self, code: Location) -> Option<Runtime> {
        self.runtimes.owner(code.process, self.mapping(code).filter(|_| !is_kernel_address(code.address))?)
    }

    /// Whether the process of an instruction wrote a map of its generated code. Once the map is gone, only the stored
    /// name of a generated instruction shows that.
    pub fn has_jit_map(&self, code: Location) -> bool {
        self.mapping(code).is_some_and(|mapping| !mapping.has_file) && self.symbol(code).is_ok()
            || self.jit_maps.has_map(code.process.pid)
    }

    pub fn build_id(&self, file: FileId) -> Option<&[u8]> {
        self.files.build_id(file)
    }

    pub fn debug_package(&self, file: FileId) -> Option<DebugPackage> {
        self.files.debug_package(file)
    }

    /// Whether the user has asked for missing files to be downloaded.
    pub fn may_download(&self) -> bool {
        self.files.search.debuginfod.is_some()
    }

    pub(super) fn stored(&self) -> Option<&dyn Stored> {
        self.stored.as_ref().ok()?.as_deref()
    }

    fn has_gained_debug_info(&self, at: Location) -> bool {
        self.stored().is_some_and(|stored| stored.lacked_debug_info(at))
            && match is_kernel_address(at.address) {
                // Looking for the kernel is slow, so only one that the user names counts.
                true => self.kernel.search.vmlinux.is_some() && self.kernel.has_debug_info(at).is_ok(),
                false => self.files.has_debug_info(at) == Ok(true),
            }
    }

    fn ask<'s, T>(&'s self, at: Location, lookup: impl Fn(&'s dyn Program) -> Lookup<T>) -> Lookup<T> {
        let stored = self.stored().filter(|_| !self.has_gained_debug_info(at)).map(|stored| stored as &dyn Program);
        let live: [&dyn Program; 3] = [&self.files, &self.kernel, &self.jit_maps];
        let mut reason = Reason::NotCovered;
        for source in [&self.jvms as &dyn Program].into_iter().chain(stored).chain(live) {
            match lookup(source) {
                Err(Reason::NotCovered) => {}
                Err(unusable @ Reason::Unusable(_)) => reason = unusable,
                answer => return answer,
            }
        }
        Err(reason)
    }

    /// Says why the files that lookups needed gave no names, or fewer. Call it after the lookups, since files are
    /// opened on need.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.notes_on_files();
        notes.extend(self.note_on_kernel());
        match &self.stored {
            Err(Damaged) => {
                notes.push("The names stored in the recording are damaged, or from a newer percache.".to_owned());
            }
            Ok(Some(stored)) if !notes.is_empty() => notes.extend(stored.note_on_extent()),
            Ok(_) => {}
        }
        notes.extend(self.jvms.notes());
        notes
    }

    fn notes_on_files(&self) -> Vec<String> {
        let (tasks, mut notes) = (&self.recording.tasks, Vec::new());
        for (id, opened) in self.files.opened() {
            let path = self.path(id).display();
            match opened {
                Ok(binary) => notes.extend(binary.problems().iter().map(|problem| format!("{path}: {problem}"))),
                Err(Unusable::NotElf | Unusable::NotRegular) => {}
                Err(Unusable::Missing) if !tasks.is_program(tasks.file(id)) => {}
                Err(_) if self.stored().is_some_and(|stored| stored.replaces_file(id)) => {}
                Err(problem) => {
                    let by_id = match (self.build_id(id).map(hex::encode), self.may_download()) {
                        (Some(id), false) => format!(" --debuginfod can download it by its build ID, {id}."),
                        (Some(id), true) => format!(" Its build ID is {id}."),
                        (None, _) => String::new(),
                    };
                    notes.push(format!(
                        "{path} {problem}. To see its names, point --symfs at the recorded build.{by_id}"
                    ));
                }
            }
        }
        notes
    }

    fn note_on_kernel(&self) -> Option<String> {
        let problem = self.kernel.problem()?;
        match &self.kernel.search.vmlinux {
            Some(path) => Some(format!("{} {problem}, so the kernel has no names.", path.display())),
            None if self.stored().is_some_and(|stored| stored.replaces_kernel()) => None,
            None => Some(format!(
                "The kernel here {problem}. To see the recorded kernel's names, give its ELF file with --vmlinux."
            )),
        }
    }
}

impl Program for Symbolizer<'_> {
    fn binary(&self, at: Location) -> Lookup<FileId> {
        self.ask(at, |source| source.binary(at))
    }

    fn has_debug_info(&self, at: Location) -> Lookup<bool> {
        self.ask(at, |source| source.has_debug_info(at))
    }

    fn symbol(&self, at: Location) -> Lookup<Symbol> {
        self.ask(at, |source| source.symbol(at))
    }

    fn code(&self, at: Location) -> Lookup<Code<'_>> {
        // Debug information adds nothing to code, and a separate debug file, which may stand in for a binary, has none.
        let stored = self.stored().and_then(|stored| stored.code(at).ok());
        stored.map_or_else(|| self.ask(at, |source| source.code(at)), Ok)
    }

    fn instruction(&self, at: Location) -> Lookup<Instruction> {
        self.ask(at, |source| source.instruction(at))
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        self.ask(at, |source| source.frames(at))
    }

    fn language(&self, at: Location) -> Lookup<Language> {
        self.ask(at, |source| source.language(at))
    }

    fn variable(&self, at: Location) -> Lookup<Variable> {
        self.ask(at, |source| source.variable(at))
    }

    fn object(&self, instruction: Location) -> Lookup<Object> {
        self.ask(instruction, |source| source.object(instruction))
    }

    // The rest are passed on too, since a source may know the answer without knowing what it is derived from.

    fn operand(&self, at: Location) -> Lookup<Operand> {
        let stored = self.stored().and_then(|stored| stored.operand(at).ok());
        stored.map_or_else(|| self.ask(at, |source| source.operand(at)), Ok)
    }

    fn field_at(&self, data: Location, size: Option<u8>) -> Lookup<Field> {
        self.ask(data, |source| source.field_at(data, size))
    }

    fn field_near(&self, instruction: Location, delta: i64, size: Option<u8>) -> Lookup<Field> {
        self.ask(instruction, |source| source.field_near(instruction, delta, size))
    }
}
