//! A program or library, and the questions that it answers. Each part is read on first need.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use object::{Architecture, Object, ObjectSymbol};

use super::dwarf::{DebugInfo, Type};
use super::elf::Elf;
use super::field::{Field, Label, Place};
use super::go::GoTable;
use super::locate::Locator;
use super::segments::Segments;
use super::table::{Entry, Kind, SymbolTable, read_symbols};
use super::trace::{Analysis, ObjectAccess};
use super::unwind::FunctionBounds;
use super::{Build, ElfAddress, FileOffset, Frame, Language, Search, Symbol, Unusable, demangle, library, plt};
use crate::code::Arch;

pub struct Binary {
    elf: Elf,
    locator: Locator,
    segments: Segments,
    is_library: bool,
    debug_file: OnceLock<Option<Elf>>,
    symbols: OnceLock<SymbolTable>,
    bounds: OnceLock<FunctionBounds>,
    linked_pointers: OnceLock<HashMap<u64, u64>>,
    go: OnceLock<Option<GoTable>>,
    main_language: OnceLock<Option<Language>>,
    debug_info: OnceLock<Option<DebugInfo>>,
    /// Of the function that was last asked about.
    analysis: Mutex<Option<Arc<Analysis>>>,
}

impl Binary {
    /// Finds the file that was at `path` for the processes `pids`. One of another build is never used.
    pub fn open(search: &Search, path: &Path, build_id: Option<&[u8]>, pids: &[u32]) -> Result<Self, Unusable> {
        Self::open_build(search, path, Build::new(build_id, None, None), pids)
    }

    /// Like [`Self::open`], for a recording that may identify the build by other means than its ID.
    pub fn open_build(search: &Search, path: &Path, build: Build<'_>, pids: &[u32]) -> Result<Self, Unusable> {
        let locator = Locator::new(search, path, pids);
        let elf = locator.binary(search, build)?;
        Ok(Self { is_library: library::is_library_binary(path), ..Self::new(elf, locator) })
    }

    /// Reads a file that is already open, which process `pid` has mapped from `path`. The path and the process are
    /// used only to look for separate debug files.
    pub fn from_file(file: &File, path: &Path, pid: u32) -> Result<Self, Unusable> {
        let locator = Locator::new(&Search::default(), path, &[pid]);
        let elf = Elf::from_file(file, path)?;
        Ok(Self { is_library: library::is_library_binary(path), ..Self::new(elf, locator) })
    }

    pub(super) fn new(elf: Elf, locator: Locator) -> Self {
        Self {
            segments: Segments::read(&elf),
            elf,
            locator,
            is_library: false,
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            bounds: OnceLock::new(),
            linked_pointers: OnceLock::new(),
            go: OnceLock::new(),
            main_language: OnceLock::new(),
            debug_info: OnceLock::new(),
            analysis: Mutex::default(),
        }
    }

    pub fn build_id_of(path: &Path) -> Option<Vec<u8>> {
        Elf::open(path).ok()?.build_id
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf.build_id.as_deref()
    }

    /// The CRC-32 of the whole file, which is read again on each call.
    pub fn checksum(&self) -> u32 {
        self.elf.checksum()
    }

    /// `None` if its instructions cannot be decoded.
    pub fn arch(&self) -> Option<Arch> {
        match self.elf.headers()?.architecture() {
            Architecture::X86_64 => Some(Arch::X86_64),
            Architecture::Aarch64 => Some(Arch::Arm64),
            _ => None,
        }
    }

    /// An offset past the end of the writable segment's bytes gives an address in `.bss`.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.segments.address_of(offset)
    }

    /// Runtime address minus ELF address, wrapping, given one mapping of the file. It is `None` if the mapping could
    /// be of either of two segments that share a page of the file, as data mappings often could.
    pub fn load_bias(&self, mapping_start: u64, offset: FileOffset, executable: bool) -> Option<u64> {
        self.segments.load_bias(mapping_start, offset, executable)
    }

    pub fn holds(&self, address: ElfAddress) -> bool {
        self.segments.holds(address)
    }

    pub fn symbol_at(&self, address: ElfAddress) -> Option<Symbol> {
        Some(self.symbols().at(address.0)?.symbol())
    }

    /// Innermost first. Without debug information there is one frame, from the symbol, or none.
    pub fn frames(&self, address: ElfAddress) -> Vec<Frame> {
        let mut frames = self.debug_info().map(|info| info.frames(address.0)).unwrap_or_default();
        if frames.is_empty() {
            frames.extend(self.go().and_then(|table| table.source_at(address.0)));
        }
        if frames.last().is_none_or(|frame| frame.function.is_none())
            && let Some(symbol) = self.symbol_at(address)
        {
            let outermost = frames.pop().unwrap_or_default();
            frames.push(Frame { function: Some(symbol.name), ..outermost });
        }
        let language = self.language(address);
        for frame in &mut frames {
            let by_name = || frame.function.as_ref().is_some_and(|name| library::is_library_function(name, language));
            frame.is_library = self.is_library
                || match &frame.file {
                    Some(file) if language == Some(Language::Go) => library::is_go_library_file(file) || by_name(),
                    Some(file) => library::is_library_file(file),
                    None => by_name(),
                };
        }
        frames
    }

    pub fn language(&self, address: ElfAddress) -> Option<Language> {
        let stated = self.debug_info().and_then(|info| info.language(address.0));
        stated
            .or_else(|| demangle::language_of(&self.symbols().at(address.0)?.linker_name))
            .or_else(|| self.main_language())
    }

    fn main_language(&self) -> Option<Language> {
        *self.main_language.get_or_init(|| self.marked_language())
    }

    /// By the marks that compilers and their libraries leave, which outlive stripping.
    fn marked_language(&self) -> Option<Language> {
        let mentions = |section: &str, word: &str| {
            self.elf.section(section).is_ok_and(|bytes| memchr::memmem::find(&bytes, word.as_bytes()).is_some())
        };
        if self.elf.has_section(".go.buildinfo") {
            Some(Language::Go)
        } else if mentions(".comment", "rustc") {
            Some(Language::Rust)
        } else if mentions(".dynstr", "libstdc++.so") || mentions(".dynstr", "libc++.so") {
            Some(Language::Cpp)
        } else {
            (mentions(".comment", "GCC") || mentions(".comment", "clang")).then_some(Language::C)
        }
    }

    pub fn has_debug_info(&self) -> bool {
        self.debug_info().is_some()
    }

    /// What has cost names so far. Ask after the look-ups, since files are read on need.
    pub fn problems(&self) -> Vec<String> {
        self.locator.problems.list()
    }

    /// The static variable and field at an address. The size of the access picks among the members of a union.
    pub fn global_at(&self, address: ElfAddress, size: Option<u8>) -> Option<Field> {
        let (symbol, size) = (self.data_symbol(address.0), size.map(u64::from));
        let described = self.debug_info().filter(|_| self.holds(address)).and_then(|info| {
            let (variable, offset) = info.static_at(address.0, symbol.map(|symbol| symbol.start))?;
            let (object, label) = (Type::of(info, &variable)?, Label::Static(variable.variable_name()?));
            // A flexible array would otherwise go on for ever.
            let is_inside = symbol.is_some() || offset < object.size()?;
            Place { object, offset, stride: 0, is_element: false, label }.field(size).filter(|_| is_inside)
        });
        described.or_else(|| {
            let (symbol, language) = (symbol?, demangle::language_of(&symbol?.linker_name));
            let (offset, language) = (address.0 - symbol.start, language.or_else(|| self.main_language()));
            // Nothing says where the members end, except that the access is within one.
            let size = size.unwrap_or(1).min(symbol.size - offset);
            Some(Field::in_symbol(symbol.name(), offset, size, language))
        })
    }

    /// The object that an instruction touches, by the types of the variables that its address comes from.
    ///
    /// For a call it is the atomic or lock that is passed, which names an access made inside a library's function.
    /// Any address within the instruction will do, such as the one before a return address.
    pub fn object_of(&self, instruction: ElfAddress) -> Option<ObjectAccess> {
        let info = self.debug_info()?;
        let analysis = {
            let mut last = self.analysis.lock().ok()?;
            if !last.as_ref().is_some_and(|analysis| analysis.covers(instruction)) {
                *last = Analysis::of(self, info, instruction).map(Arc::new);
            }
            last.clone()?
        };
        analysis.object_of(self, info, instruction)
    }

    /// The field that is `delta` bytes from the start of an access. It is `None` for padding, and outside the
    /// object unless that is known to be in an array.
    pub fn field_in(&self, object: &ObjectAccess, delta: i64, size: Option<u8>) -> Option<Field> {
        object.field(self.debug_info()?, delta, size.map(u64::from))
    }

    pub(super) fn data_symbol(&self, address: u64) -> Option<&Entry> {
        self.symbols().sized_at(address).filter(|symbol| symbol.kind == Kind::Data)
    }

    /// The start and the code of the function around an address.
    pub fn function_at(&self, address: ElfAddress) -> Option<(ElfAddress, &[u8])> {
        let bounds = self.function_bounds(address.0)?;
        let (offset, available) = self.segments.file_range_from(bounds.start)?;
        let size = (bounds.end - bounds.start).min(available);
        let code = self.elf.bytes().get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)?;
        self.segments.has_code.then_some((ElfAddress(bounds.start), code))
    }

    fn function_bounds(&self, address: u64) -> Option<Range<u64>> {
        self.bounds.get_or_init(|| FunctionBounds::read(&self.elf)).around(address).or_else(|| {
            let symbols = self.symbols();
            let entry = symbols.sized_at(address).or_else(|| symbols.at(address))?;
            (entry.kind == Kind::Function).then(|| entry.start..entry.start.saturating_add(entry.size))
        })
    }

    fn debug_file(&self) -> Option<&Elf> {
        let find = || if self.elf.has_section(".debug_info") { None } else { self.locator.debug_file(&self.elf) };
        self.debug_file.get_or_init(find).as_ref()
    }

    fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut entries = read_symbols(&self.elf, self.debug_file());
            if !self.debug_file().unwrap_or(&self.elf).has_section(".symtab") {
                entries.extend(self.go().into_iter().flat_map(GoTable::symbols));
            }
            SymbolTable::new(entries)
        })
    }

    pub(super) fn address_named(&self, name: &str) -> Option<u64> {
        let named = |elf: &Elf| Some(elf.headers()?.symbol_by_name(name)?.address());
        named(&self.elf).or_else(|| named(self.debug_file()?))
    }

    /// The address in this binary that a slot of its global offset table holds once loaded.
    pub(super) fn linked_pointer(&self, slot: u64) -> Option<ElfAddress> {
        self.linked_pointers.get_or_init(|| plt::linked_pointers(&self.elf)).get(&slot).copied().map(ElfAddress)
    }

    fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::read(&self.elf)).as_ref()
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        let load = || DebugInfo::load(self.debug_file().unwrap_or(&self.elf), &self.elf.path, &self.locator);
        self.debug_info.get_or_init(load).as_ref()
    }
}
