//! A program or library, and the questions that it answers. Each part is read on first need.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use object::{Architecture, Object as _, ObjectSymbol};

use super::dwarf::{DebugInfo, Layouts, Type};
use super::elf::Elf;
use super::field::Label;
use super::go::GoTable;
use super::locate::FileFinder;
use super::mini_debug_info;
use super::package::DebugPackage;
use super::segments::Segments;
use super::table::{Entry, SymbolTable, SymbolType, read_symbols};
use super::trace::{FunctionAnalysis, KnownFunction};
use super::unwind::FunctionBounds;
use super::{
    Build, ElfAddress, Frame, Language, Layout, Object, Place, Search, Symbol, Unusable, Variable, demangle, library,
    plt,
};
use crate::disasm::Arch;

pub struct Binary {
    elf: Elf,
    finder: FileFinder,
    segments: Segments,
    is_library: bool,
    debug_file: OnceLock<Option<Elf>>,
    symbols: OnceLock<SymbolTable>,
    bounds: OnceLock<FunctionBounds>,
    linked_pointers: OnceLock<HashMap<u64, u64>>,
    go: OnceLock<Option<GoTable>>,
    main_language: OnceLock<Option<Language>>,
    debug_info: OnceLock<Option<DebugInfo>>,
    layouts: Mutex<Layouts>,
    offset_tables: OnceLock<[Range<u64>; 2]>,
    /// The analysis of the function that was last asked about, kept for the next question.
    analysis: Mutex<Option<Arc<FunctionAnalysis>>>,
}

impl Binary {
    /// Finds the file that was at `path` for the processes `pids`. One of another build is never used.
    pub fn open(search: &Search, path: &Path, build_id: Option<&[u8]>, pids: &[u32]) -> Result<Self, Unusable> {
        Self::open_build(search, path, Build::new(build_id, None, None), pids)
    }

    /// Like [`Self::open`], for a recording that may identify the build by other means than its ID.
    pub fn open_build(search: &Search, path: &Path, build: Build<'_>, pids: &[u32]) -> Result<Self, Unusable> {
        let finder = FileFinder::new(search, path, pids);
        let elf = finder.binary(search, build)?;
        Ok(Self { is_library: library::is_library_binary(path), ..Self::new(elf, finder) })
    }

    /// Reads a file that is already open, which process `pid` has mapped from `path`. The path and the process are
    /// used only to look for separate debug files.
    pub fn from_file(file: &File, path: &Path, pid: u32) -> Result<Self, Unusable> {
        let finder = FileFinder::new(&Search::default(), path, &[pid]);
        let elf = Elf::from_file(file, path)?;
        Ok(Self { is_library: library::is_library_binary(path), ..Self::new(elf, finder) })
    }

    /// The same file, for a search that may find other debug files for it. Nothing that was read so far is kept.
    pub fn with_search(&self, search: &Search, path: &Path, pids: &[u32]) -> Self {
        Self { is_library: self.is_library, ..Self::new(self.elf.clone(), FileFinder::new(search, path, pids)) }
    }

    pub(super) fn new(elf: Elf, finder: FileFinder) -> Self {
        Self {
            segments: Segments::read(&elf),
            elf,
            finder,
            is_library: false,
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            bounds: OnceLock::new(),
            linked_pointers: OnceLock::new(),
            go: OnceLock::new(),
            main_language: OnceLock::new(),
            debug_info: OnceLock::new(),
            layouts: Mutex::default(),
            offset_tables: OnceLock::new(),
            analysis: Mutex::default(),
        }
    }

    pub fn build_id_of(path: &Path) -> Option<Vec<u8>> {
        Elf::open(path).ok()?.build_id
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf.build_id.as_deref()
    }

    /// The debug package of the distribution that built it, if the file itself says so.
    pub fn stated_debug_package(&self) -> Option<DebugPackage> {
        DebugPackage::stated_in(&self.elf)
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

    pub fn segments(&self) -> &Segments {
        &self.segments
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
            let parent = demangle::openmp_parent(&symbol.name).filter(|parent| !parent.is_empty());
            frames.push(Frame { function: parent.map(demangle::openmp_region).or(Some(symbol.name)), ..outermost });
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

    /// Guesses the program's language from the traces that compilers and their libraries leave, even in a stripped
    /// file.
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

    /// Returns the problems with debug files that have been met so far. Files are read on demand, so call this last.
    pub fn problems(&self) -> Vec<String> {
        self.finder.problems.list()
    }

    /// The static variable at an address, from the debug information or else from the symbol table.
    pub fn variable_at(&self, ElfAddress(address): ElfAddress) -> Option<Variable> {
        let symbol = self.data_symbol(address);
        let (addresses, object, place) = match self.typed_static(address, symbol) {
            Some((addresses, object, place)) => (addresses, Some(object), place),
            None => (symbol?.addresses(), None, None),
        };
        let language = |symbol: &Entry| demangle::language_of(&symbol.linker_name).or_else(|| self.main_language());
        Some(Variable {
            start: addresses.start,
            size: addresses.end - addresses.start,
            symbol: symbol.map(|symbol| (symbol.name().to_owned(), addresses.start - symbol.start)),
            language: symbol.and_then(language),
            object,
            place,
        })
    }

    fn typed_static(&self, address: u64, symbol: Option<&Entry>) -> Option<(Range<u64>, Object, Option<Place>)> {
        // Without a symbol to go by, the search reads every unit. Most programs keep reading their global offset
        // table, which has neither symbols nor variables, so it is ruled out first.
        if !self.holds(ElfAddress(address)) || symbol.is_none() && self.is_in_offset_table(address) {
            return None;
        }
        let info = self.debug_info()?;
        let (variable, addresses, offset) = info.static_around(address, symbol.map(|symbol| symbol.start))?;
        let kind = Type::of(info, &variable)?;
        // The symbol's size comes first, since a type that ends in a flexible array does not say where it ends.
        let end = match symbol {
            Some(symbol) => symbol.addresses().end,
            None => addresses.start.saturating_add(kind.size()?.checked_sub(offset)?),
        };
        let addresses = Some(addresses.start..addresses.end.min(end)).filter(|range| range.contains(&address))?;
        let label = Label::Static(variable.variable_name()?);
        let object = Object { layout: self.layout_of(&kind), offset, stride: 0, is_element: false, label };
        Some((addresses, object, variable.place()))
    }

    fn is_in_offset_table(&self, address: u64) -> bool {
        let find = || [".got", ".got.plt"].map(|name| self.elf.section_addresses(name).unwrap_or_default());
        self.offset_tables.get_or_init(find).iter().any(|table| table.contains(&address))
    }

    /// Where the variable's symbol around an address starts. It reads no debug information, and so is quick.
    pub fn data_symbol_start(&self, address: ElfAddress) -> Option<ElfAddress> {
        self.data_symbol(address.0).map(|symbol| ElfAddress(symbol.start))
    }

    pub(super) fn layout_of(&self, kind: &Type<'_>) -> Arc<Layout> {
        self.layouts.lock().unwrap_or_else(PoisonError::into_inner).of(kind)
    }

    /// The object that an instruction touches, by the types of the variables that its address comes from.
    ///
    /// For a call it is the atomic or lock that is passed, which names an access made inside a library's function.
    /// Any address within the instruction will do, such as the one before a return address.
    pub fn object_of(&self, instruction: ElfAddress) -> Option<Object> {
        let known = self.known_function(instruction);
        if known.is_none() && !self.has_debug_info() {
            return None;
        }
        let analysis = {
            let mut last = self.analysis.lock().ok()?;
            if !last.as_ref().is_some_and(|analysis| analysis.covers(instruction)) {
                let is_described = self.debug_info().is_some_and(|info| info.function_at(instruction.0).is_some());
                *last =
                    (known.is_some() || is_described).then(|| FunctionAnalysis::of(self, instruction))?.map(Arc::new);
            }
            last.clone()?
        };
        let by_name = known.and_then(|function| analysis.object_in(function, instruction));
        by_name.or_else(|| analysis.object_of(self, self.debug_info()?, instruction))
    }

    /// A stripped C library has no symbols for the helpers that its locks call, so any such function may be one.
    fn known_function(&self, instruction: ElfAddress) -> Option<KnownFunction> {
        match self.symbols().sized_at(instruction.0) {
            Some(symbol) => KnownFunction::named(&symbol.linker_name),
            None => self.is_library.then_some(KnownFunction::Lock),
        }
    }

    pub(super) fn data_symbol(&self, address: u64) -> Option<&Entry> {
        self.symbols().sized_at(address).filter(|symbol| symbol.kind == SymbolType::Data)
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
            (entry.kind == SymbolType::Function).then(|| entry.addresses())
        })
    }

    fn debug_file(&self) -> Option<&Elf> {
        let find = || if self.elf.has_section(".debug_info") { None } else { self.finder.debug_file(&self.elf) };
        self.debug_file.get_or_init(find).as_ref()
    }

    fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let is_stripped = !self.debug_file().unwrap_or(&self.elf).has_section(".symtab");
            let read_mini = || mini_debug_info::read(&self.elf).map_err(|why| self.finder.problems.note(why)).ok()?;
            let mini = is_stripped.then(read_mini).flatten();
            let mut entries = read_symbols(&self.elf, mini.as_ref().or(self.debug_file()));
            if is_stripped {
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

    pub(super) fn debug_info(&self) -> Option<&DebugInfo> {
        let load = || DebugInfo::load(self.debug_file().unwrap_or(&self.elf), &self.elf.path, &self.finder);
        self.debug_info.get_or_init(load).as_ref()
    }
}
