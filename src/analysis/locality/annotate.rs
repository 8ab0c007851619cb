//! Describes one sample at a time, with the names that the reports would give its code and data.
//!
//! Names are cached by instruction and by address. A cache is emptied when it is full, so memory stays bounded however
//! many samples are exported.

use std::rc::Rc;

use foldhash::HashMap;

use super::levels::MemoryLevel;
use super::sites::{region, type_name};
use super::symbolizer::{MappingRef, SampleSymbolizer};
use crate::accesses::{AccessKind, Callers, Origin, Sampled};
use crate::analysis::source_line;
use crate::program::{Location, Operand, Program};
use crate::recording::{DataSource, Locator, ProcessId, Sample, is_kernel_address};

/// Each table is emptied at this size, so that a large program costs time and not memory.
const MAX_KNOWN: usize = 1 << 15;

/// The names of one instruction.
pub struct CodeNames {
    pub binary: Option<String>,
    pub function: Option<String>,
    /// The program's own line, and the function that it is in, which may have been inlined.
    pub source: Option<String>,
    pub source_function: Option<String>,
    operation: Option<Operand>,
    /// None of its frames is the user's, so only its caller may know what it touches.
    is_library: bool,
}

/// The names of the memory that an access touches.
pub struct DataNames {
    pub region: &'static str,
    pub file: Option<String>,
    pub variable: Option<String>,
    /// The type that the instruction accesses. It is given only if the memory is not a static variable.
    pub type_name: Option<String>,
    /// The whole path of the field, without array indices.
    pub field: Option<String>,
}

pub struct Annotated {
    pub process: ProcessId,
    /// The instruction's address. For a timer sample, it is that of the access that the thread was waiting for.
    pub ip: u64,
    pub code: Rc<CodeNames>,
    /// `load`, `store` or `other`; `None` where a timer's sample is in code that cannot be read.
    pub operation: Option<&'static str>,
    pub size: Option<u16>,
    pub is_atomic: Option<bool>,
    pub address: Option<u64>,
    /// Even without an address, the instruction may tell the field.
    pub data: Option<Rc<DataNames>>,
    pub level: Option<&'static str>,
}

fn cached<Key: Eq + std::hash::Hash, Value: Clone>(
    known: &mut HashMap<Key, Value>,
    key: Key,
    find: impl FnOnce() -> Value,
) -> Value {
    if known.len() == MAX_KNOWN {
        known.clear();
    }
    known.entry(key).or_insert_with(find).clone()
}

/// A mapping, and an address in it.
type At<'a> = (MappingRef<'a>, u64);

pub struct Annotator<'a> {
    symbolizer: &'a SampleSymbolizer<'a>,
    locator: Locator<'a>,
    code: HashMap<At<'a>, Rc<CodeNames>>,
    has_globals: HashMap<MappingRef<'a>, bool>,
    globals: HashMap<(At<'a>, Option<u8>), Option<Rc<DataNames>>>,
    /// Memory that is not a static variable. The key holds the instruction, the data's mapping, whether the address is
    /// the kernel's, whether it is known to be on a stack, and the callers of a library's instruction.
    others: HashMap<(At<'a>, MappingRef<'a>, bool, bool, Callers), Rc<DataNames>>,
}

impl<'a> Annotator<'a> {
    pub fn new(symbolizer: &'a SampleSymbolizer<'a>) -> Self {
        let (code, has_globals, globals, others) = Default::default();
        Self { symbolizer, locator: Locator::new(&symbolizer.recording.tasks), code, has_globals, globals, others }
    }

    /// Describes the access that a sample stands for.
    pub fn annotate(&mut self, sampled: &Sampled) -> Annotated {
        let sample = sampled.sample;
        let access = sampled.main_access();
        let mapping_ref = MappingRef::code(sample, &mut self.locator);
        let ip = access.map_or(sample.ip, |it| it.instruction);
        let code = self.code((mapping_ref, ip));
        let address = access.and_then(|it| it.address);
        let is_measured = access.is_some_and(|it| it.origin == Origin::Measured);
        // Hardware does not report an access's size, so that comes from the instruction.
        let operand = code.operation.filter(|_| is_measured);
        let data = access.map(|access| {
            let size = access.size.and_then(|size| size.try_into().ok());
            let is_on_stack = access.is_on_stack || operand.is_some_and(|it| it.is_on_stack);
            let callers = if code.is_library { sampled.callers() } else { Callers::default() };
            self.data(&Sample { ip, address: address.unwrap_or(0), ..*sample }, mapping_ref, size, is_on_stack, callers)
        });
        let operation = match access.map(|it| it.kind) {
            Some(AccessKind::Load) => "load",
            Some(AccessKind::Store | AccessKind::Update) => "store",
            Some(AccessKind::Unknown) | None => "other",
        };
        // Hardware flags only some atomic accesses, so the lack of its flag says nothing.
        let is_atomic = access.map(|it| it.is_atomic).filter(|&is_atomic| is_atomic || !is_measured);
        let level = || MemoryLevel::of(DataSource(sample.source), self.symbolizer.recording.setting.sampler).name();
        Annotated {
            ip,
            operation: sampled.is_understood().then_some(operation),
            size: access.and_then(|it| it.size).or(operand.map(|it| it.size)),
            is_atomic: is_atomic.or(operand.map(|it| it.is_atomic)),
            address,
            data,
            level: is_measured.then(level),
            process: self.locator.process(sample),
            code,
        }
    }

    fn code(&mut self, (mapping_ref, ip): At<'a>) -> Rc<CodeNames> {
        let symbolizer = self.symbolizer;
        cached(&mut self.code, (mapping_ref, ip), || {
            let frames = symbolizer.frames(mapping_ref, ip);
            let own = frames.iter().find(|frame| !frame.is_library).or(frames.last());
            let operation = || symbolizer.program().operand(mapping_ref.location(ip)?).ok();
            Rc::new(CodeNames {
                binary: symbolizer.binary(mapping_ref).map(|binary| binary.short),
                function: symbolizer.symbol(mapping_ref, ip).map(|symbol| symbol.name),
                source: own.and_then(source_line),
                source_function: own.and_then(|frame| frame.function.clone()),
                operation: (!symbolizer.recording.setting.sampler.is_timed()).then(operation).flatten(),
                is_library: own.is_some_and(|frame| frame.is_library) && !is_kernel_address(ip),
            })
        })
    }

    /// Names the memory that a sample touches. The access's `size`, if known, helps to choose the field.
    fn data(
        &mut self,
        sample: &Sample,
        code: MappingRef<'a>,
        size: Option<u8>,
        is_on_stack: bool,
        callers: Callers,
    ) -> Rc<DataNames> {
        let symbolizer = self.symbolizer;
        let data = MappingRef::data(sample, &mut self.locator);
        let address = sample.address;
        let is_kernel = is_kernel_address(address);
        let owner = || symbolizer.program().owner(data.location(data.0?.start)?);
        let has_globals = cached(&mut self.has_globals, data, || {
            data.0.is_some_and(|mapping| is_kernel_address(mapping.start)) || owner().is_some()
        });
        let global = || {
            let (variable, field) = global(symbolizer, data, address, size)?;
            let region = if is_kernel { "kernel" } else { "global" };
            Some(Rc::new(DataNames { region, file: owner(), variable: Some(variable), field, type_name: None }))
        };
        if has_globals && let Some(found) = cached(&mut self.globals, ((data, address), size), global) {
            return found;
        }
        cached(&mut self.others, ((code, sample.ip), data, is_kernel, is_on_stack, callers), || {
            let (region, file) = if is_kernel { ("kernel", None) } else { region(symbolizer, data, is_on_stack) };
            let exact = code.location(sample.ip).and_then(|at| {
                let calls =
                    callers.iter().filter_map(|address| Some(Location { address: address.checked_sub(1)?, ..at }));
                let namer = symbolizer.program().namer(at, calls, size);
                let is_usable = if namer.is_call { symbolizer.program().accesses_lock(at) } else { size.is_some() };
                is_usable.then(|| symbolizer.program().named_field(namer, 0, size).ok())?
            });
            let (type_name, path) = match exact {
                Some(field) => (Some(field.path.root().to_string()), Some(field.path.without_indices().to_string())),
                None => (
                    symbolizer.accessed_type(code, sample.ip).map(|typed| typed.name),
                    type_name(symbolizer, code, sample.ip),
                ),
            };
            let field = path.filter(|path| Some(path) != type_name.as_ref());
            Rc::new(DataNames { region, file, variable: None, type_name, field })
        })
    }
}

/// Returns the static variable at an address, and the path of the field within it.
fn global(
    symbolizer: &SampleSymbolizer,
    data: MappingRef,
    address: u64,
    size: Option<u8>,
) -> Option<(String, Option<String>)> {
    let location = data.location(address)?;
    let program = symbolizer.program();
    let Ok(field) = program.field_at(location, size) else { return Some((program.symbol(location).ok()?.name, None)) };
    let is_part = field.member.is_some() || field.array_element;
    Some((field.path.root().to_string(), is_part.then(|| field.path.without_indices().to_string())))
}
