//! Finds the function and the data object of each sample, for the overview.

use std::sync::Mutex;

use foldhash::HashMap;

use super::lock;
use super::numbering::Numbering;
use super::symbolizer::{MappingRef, SampleSymbolizer};
use crate::analysis::source_line;
use crate::program::Program;
use crate::recording::{Locator, Sample, is_kernel_address};

/// A thread forgets its objects at this many, so that a large static array costs time and not memory.
const MAX_KNOWN_OBJECTS: usize = 1 << 16;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionName {
    pub name: Option<String>,
    pub binary: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName {
    pub name: Option<String>,
    pub region: &'static str,
    pub file: Option<String>,
}

/// What all threads have found.
#[derive(Default)]
pub struct NameTables {
    pub functions: Numbering<FunctionName>,
    pub objects: Numbering<ObjectName>,
    types: Numbering<String>,
}

/// One instruction.
pub struct InstructionSite {
    pub function: u32,
    /// The summed latency of its loads, and its samples.
    pub cost: (u64, u64),
    /// Only looked up for memory that is no global.
    target: Option<Target>,
}

/// What an instruction says of the memory that it touches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Target {
    type_name: Option<u32>,
    is_on_stack: bool,
}

/// One thread's view.
pub struct SiteCache<'a, 'name_tables> {
    symbolizer: &'a SampleSymbolizer<'a>,
    name_tables: &'name_tables Mutex<NameTables>,
    pub by_code: HashMap<(MappingRef<'a>, u64), InstructionSite>,
    has_globals: HashMap<MappingRef<'a>, bool>,
    globals: HashMap<(MappingRef<'a>, u64), Option<u32>>,
    /// The flag is for a kernel address.
    others: HashMap<(MappingRef<'a>, bool, Target), u32>,
}

/// The program's own line, where the instruction is in an inlined part of a library.
pub fn own_line(symbolizer: &SampleSymbolizer, code: MappingRef, ip: u64) -> Option<String> {
    let frames = symbolizer.frames(code, ip);
    source_line(frames.iter().find(|frame| !frame.is_library).or(frames.last())?)
}

pub fn type_name(symbolizer: &SampleSymbolizer, code: MappingRef, ip: u64) -> Option<String> {
    let typed = symbolizer.accessed_type(code, ip)?;
    Some(if typed.path.within_root().is_some() { typed.path.without_indices().to_string() } else { typed.name })
}

impl<'a, 'name_tables> SiteCache<'a, 'name_tables> {
    pub fn new(symbolizer: &'a SampleSymbolizer<'a>, name_tables: &'name_tables Mutex<NameTables>) -> Self {
        let (by_code, has_globals, globals, others) = Default::default();
        Self { symbolizer, name_tables, by_code, has_globals, globals, others }
    }

    /// The numbers of the sample's function and object.
    #[inline]
    pub fn add(&mut self, sample: &Sample, locator: &mut Locator<'a>, load_latency: u64) -> (u32, u32) {
        let (code, data) = (MappingRef::code(sample, locator), MappingRef::data(sample, locator));
        let (global, symbolizer, name_tables) = (self.global(data, sample.address), self.symbolizer, self.name_tables);
        let site = self.by_code.entry((code, sample.ip)).or_insert_with(|| {
            let name = symbolizer.symbol(code, sample.ip).map(|symbol| symbol.name);
            let function = FunctionName { name, binary: symbolizer.binary(code).map(|binary| binary.short) };
            InstructionSite { function: lock(name_tables).functions.number(function), cost: (0, 0), target: None }
        });
        site.cost = (site.cost.0.saturating_add(load_latency), site.cost.1 + 1);
        if let Some(global) = global {
            return (site.function, global);
        }
        let target = *site.target.get_or_insert_with(|| {
            let operation = || symbolizer.program().operand(code.location(sample.ip)?).ok();
            Target {
                type_name: type_name(symbolizer, code, sample.ip).map(|name| lock(name_tables).types.number(name)),
                is_on_stack: operation().is_some_and(|operation| operation.is_on_stack),
            }
        });
        let is_kernel = is_kernel_address(sample.address);
        let object = *self.others.entry((data, is_kernel, target)).or_insert_with(|| {
            let name = target.type_name.and_then(|_| type_name(symbolizer, code, sample.ip));
            let (region, file) =
                if is_kernel { ("kernel", None) } else { region(symbolizer, data, target.is_on_stack) };
            lock(name_tables).objects.number(ObjectName { name, region, file })
        });
        (site.function, object)
    }

    #[inline]
    fn global(&mut self, data: MappingRef<'a>, address: u64) -> Option<u32> {
        let (start, symbolizer) = (data.0?.start, self.symbolizer);
        let is_owned = || data.location(start).is_some_and(|location| symbolizer.program().owner(location).is_some());
        if !*self.has_globals.entry(data).or_insert_with(|| is_kernel_address(start) || is_owned()) {
            return None;
        }
        if self.globals.len() == MAX_KNOWN_OBJECTS {
            self.globals.clear();
        }
        *self.globals.entry((data, address)).or_insert_with(|| {
            let name = Some(symbolizer.global(data, address)?);
            let file = symbolizer.program().owner(data.location(data.0?.start)?);
            let region = if is_kernel_address(address) { "kernel" } else { "global" };
            Some(lock(self.name_tables).objects.number(ObjectName { name, region, file }))
        })
    }
}

/// Of memory that has no symbol, with its file.
pub fn region(symbolizer: &SampleSymbolizer, data: MappingRef, is_on_stack: bool) -> (&'static str, Option<String>) {
    let Some(mapping) = data.0 else { return ("unknown", None) };
    let (tasks, file) = (&symbolizer.recording.tasks, || symbolizer.binary(data).map(|file| file.short));
    if mapping.shared_memory.is_some() {
        ("mapping", file())
    } else if mapping.has_file {
        (if tasks.is_program(tasks.file(mapping.file)) { "global" } else { "mapping" }, file())
    } else if is_on_stack || symbolizer.path(mapping).to_string_lossy().starts_with("[stack") {
        ("stack", None)
    } else {
        ("heap", None)
    }
}
