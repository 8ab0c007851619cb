//! Finds the function and the data object of each sample, for the overview.
//!
//! A static variable is named by its address. Other memory has no symbol, so it is grouped by its region, such as heap
//! or stack, and by the type that the instruction accesses.
//!
//! Each worker thread caches its results in a [`SiteCache`], and takes the lock on the shared [`NameTables`] only when
//! that cache misses. The tables turn names into small numbers, which the histograms use as keys.

use std::sync::Mutex;

use foldhash::HashMap;

use super::lock;
use super::numbering::Numbering;
use super::symbolizer::{MappingRef, SampleSymbolizer};
use crate::analysis::source_line;
use crate::program::Program;
use crate::recording::{Locator, Sample, is_kernel_address};

/// A worker empties its cache of static addresses at this size, so that a large array costs time and not memory.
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

/// The names that all workers have found, each with its number.
#[derive(Default)]
pub struct NameTables {
    pub functions: Numbering<FunctionName>,
    pub objects: Numbering<ObjectName>,
    types: Numbering<String>,
}

/// What is known of one sampled instruction.
pub struct InstructionSite {
    pub function: u32,
    /// The total latency of its loads, and the number of its samples.
    pub cost: (u64, u64),
    /// Looked up only once the instruction touches memory that is not a static variable.
    target: Option<Target>,
}

/// What an instruction says of the memory that it touches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Target {
    type_name: Option<u32>,
    is_on_stack: bool,
}

/// One worker thread's cache of functions and objects.
pub struct SiteCache<'a, 'name_tables> {
    symbolizer: &'a SampleSymbolizer<'a>,
    name_tables: &'name_tables Mutex<NameTables>,
    pub by_code: HashMap<(MappingRef<'a>, u64), InstructionSite>,
    has_globals: HashMap<MappingRef<'a>, bool>,
    globals: HashMap<(MappingRef<'a>, u64), Option<u32>>,
    /// The objects that are not static variables. The `bool` says whether the address is the kernel's.
    others: HashMap<(MappingRef<'a>, bool, Target), u32>,
}

/// Returns the source line of an instruction. If that is in inlined library code, returns the program's line that
/// called it.
pub fn own_line(symbolizer: &SampleSymbolizer, code: MappingRef, ip: u64) -> Option<String> {
    let frames = symbolizer.frames(code, ip);
    source_line(frames.iter().find(|frame| !frame.is_library).or(frames.last())?)
}

pub fn type_name(symbolizer: &SampleSymbolizer, code: MappingRef, ip: u64) -> Option<String> {
    let typed = symbolizer.accessed_type(code, ip)?;
    let is_part = typed.path.within_root().is_some() || typed.path.container().is_some();
    Some(if is_part { typed.path.without_indices().to_string() } else { typed.name })
}

impl<'a, 'name_tables> SiteCache<'a, 'name_tables> {
    pub fn new(symbolizer: &'a SampleSymbolizer<'a>, name_tables: &'name_tables Mutex<NameTables>) -> Self {
        let (by_code, has_globals, globals, others) = Default::default();
        Self { symbolizer, name_tables, by_code, has_globals, globals, others }
    }

    /// Adds a sample to its instruction's cost. Returns the numbers of its function and of its object.
    #[inline]
    pub fn add(&mut self, sample: &Sample, locator: &mut Locator<'a>, load_latency: u64) -> (u32, u32) {
        let code = MappingRef::code(sample, locator);
        let data = MappingRef::data(sample, locator);
        let global = self.global(data, sample.address);
        let symbolizer = self.symbolizer;
        let name_tables = self.name_tables;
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

/// Returns the kind of region for memory that has no symbol, and the name of its file if it has one.
pub fn region(symbolizer: &SampleSymbolizer, data: MappingRef, is_on_stack: bool) -> (&'static str, Option<String>) {
    let Some(mapping) = data.0 else { return ("unknown", None) };
    let tasks = &symbolizer.recording.tasks;
    let file = || symbolizer.binary(data).map(|file| file.short);
    if mapping.shared_memory.is_some() {
        ("mapping", file())
    } else if mapping.has_file {
        (if tasks.is_program(tasks.file(mapping.file)) { "global" } else { "mapping" }, file())
    } else if is_on_stack || data.location(mapping.start).is_some_and(|at| symbolizer.program().is_in_stack(at)) {
        ("stack", None)
    } else {
        ("heap", None)
    }
}
