//! One sample at a time, with the names that the reports would give it. Its memory of names is bounded.

use std::rc::Rc;

use foldhash::HashMap;

use super::levels::Place;
use super::namer::{Mapped, Namer};
use super::sites::{region, type_name};
use crate::access::{DataSource, Locator, ProcessId, Sample, is_kernel_address};
use crate::code::{Access, Base, Function, Interrupted, Recovery, Registers};
use crate::program::Operand;
use crate::program::Program;
use crate::sharing::source_line;
use crate::sharing::timed::LOOK_AHEAD;

/// Each table is emptied at this size, so that a large program costs time and not memory.
const MAX_KNOWN: usize = 1 << 15;
/// Decoded code takes some 50 times its size.
const MAX_CODE_BYTES: usize = 1 << 20;

/// One instruction.
pub struct Code {
    pub binary: Option<String>,
    pub function: Option<String>,
    /// The program's own line, and the function that it is in, which may have been inlined.
    pub source: Option<String>,
    pub source_function: Option<String>,
    operation: Option<Operand>,
}

pub struct Data {
    pub region: &'static str,
    pub file: Option<String>,
    pub variable: Option<String>,
    /// For memory that is no variable.
    pub type_name: Option<String>,
    /// The whole path, without indices.
    pub field: Option<String>,
}

pub struct Annotated {
    pub process: ProcessId,
    /// For a timer's sample, that of the access that the thread was waiting for.
    pub ip: u64,
    pub code: Rc<Code>,
    /// `load`, `store` or `other`; `None` where a timer's sample is in code that cannot be read.
    pub operation: Option<&'static str>,
    pub size: Option<u16>,
    pub is_atomic: Option<bool>,
    pub address: Option<u64>,
    /// Even without an address, the instruction may tell the field.
    pub data: Option<Rc<Data>>,
    pub level: Option<&'static str>,
}

fn recall<Key: Eq + std::hash::Hash, Value: Clone>(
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
type At<'a> = (Mapped<'a>, u64);

pub struct Annotator<'a> {
    namer: &'a Namer<'a>,
    locator: Locator<'a>,
    recovery: Recovery,
    code: HashMap<At<'a>, Rc<Code>>,
    has_globals: HashMap<Mapped<'a>, bool>,
    globals: HashMap<(At<'a>, Option<u8>), Option<Rc<Data>>>,
    /// By instruction and mapping, and by whether the address is the kernel's and counts from the stack pointer.
    others: HashMap<(At<'a>, Mapped<'a>, bool, bool), Rc<Data>>,
    /// By the start of the function, and by any instruction in it.
    functions: HashMap<At<'a>, Rc<Function>>,
    function_around: HashMap<At<'a>, Option<Rc<Function>>>,
    code_bytes: usize,
}

impl<'a> Annotator<'a> {
    pub fn new(namer: &'a Namer<'a>) -> Self {
        let (code, has_globals, globals, others, functions, function_around) = Default::default();
        let (locator, recovery) = (Locator::new(&namer.recording.tasks), Recovery::new(LOOK_AHEAD));
        Self { namer, locator, recovery, code, has_globals, globals, others, functions, function_around, code_bytes: 0 }
    }

    /// `None` for a sample of another event in a timer's recording.
    pub fn annotate(&mut self, sample: &Sample) -> Option<Annotated> {
        let recording = self.namer.recording;
        match recording.setting.sampler.is_timed() {
            true => recording.timer_registers(sample).map(|mask| self.timed(sample, mask)),
            false => Some(self.measured(sample)),
        }
    }

    fn measured(&mut self, sample: &Sample) -> Annotated {
        let (source, mapped) = (DataSource(sample.source), Mapped::code(sample, &mut self.locator));
        let (code, address) = (self.code((mapped, sample.ip)), Some(sample.address).filter(|&address| address != 0));
        let operation = [(source.is_load(), "load"), (source.is_store(), "store")].into_iter().find(|(is, _)| *is);
        let is_access = operation.is_some() || address.is_some();
        let decoded = code.operation.filter(|_| is_access);
        let is_on_stack = decoded.is_some_and(|it| it.is_on_stack);
        Annotated {
            process: self.locator.process(sample),
            ip: sample.ip,
            operation: Some(operation.map_or("other", |(_, name)| name)),
            size: decoded.map(|it| it.size),
            is_atomic: source.is_locked().then_some(true).or(decoded.map(|it| it.is_atomic)),
            address,
            data: is_access.then(|| self.data(sample, mapped, None, is_on_stack)),
            level: is_access.then(|| Place::of(source, self.namer.recording.setting.sampler).name()),
            code,
        }
    }

    fn timed(&mut self, sample: &Sample, mask: u64) -> Annotated {
        let mapped = Mapped::code(sample, &mut self.locator);
        let decoded = self.blamed(sample, mapped, mask);
        let access = decoded.flatten();
        let (ip, address) = (access.map_or(sample.ip, |it| it.instruction), access.and_then(|it| it.address));
        let data = access.map(|access| {
            let (size, is_on_stack) = (access.size.try_into().ok(), access.base == Base::StackPointer);
            self.data(&Sample { ip, address: address.unwrap_or(0), ..*sample }, mapped, size, is_on_stack)
        });
        Annotated {
            process: self.locator.process(sample),
            ip,
            code: self.code((mapped, ip)),
            operation: decoded.map(|access| access.map_or("other", |it| if it.writes { "store" } else { "load" })),
            size: access.map(|it| it.size),
            is_atomic: access.map(|it| it.atomic),
            address,
            data,
            level: None,
        }
    }

    /// `None` if the code is unknown, and `Some(None)` if the thread was not waiting for memory.
    fn blamed(&mut self, sample: &Sample, mapped: Mapped<'a>, mask: u64) -> Option<Option<Access>> {
        if self.code_bytes > MAX_CODE_BYTES {
            (self.functions, self.function_around, self.code_bytes) = Default::default();
        }
        let (namer, arch) = (self.namer, self.namer.recording.setting.arch.filter(|_| !sample.registers.is_empty())?);
        let function = recall(&mut self.function_around, (mapped, sample.ip), || {
            let crate::program::Code { start, bytes } = namer.names().code(mapped.location(sample.ip)?).ok()?;
            Some(recall(&mut self.functions, (mapped, start), || {
                self.code_bytes += bytes.len();
                Rc::new(Function::decode(arch, start, bytes))
            }))
        })?;
        let registers = Registers::from_perf(arch, mask, sample.registers.iter());
        let sampled = Interrupted { ip: sample.ip, registers: &registers, stack: sample.stack };
        Some(self.recovery.accesses(&function, 0, sampled)?.iter().find(|access| access.blamed).copied())
    }

    fn code(&mut self, (mapped, ip): At<'a>) -> Rc<Code> {
        let namer = self.namer;
        recall(&mut self.code, (mapped, ip), || {
            let frames = namer.frames(mapped, ip);
            let own = frames.iter().find(|frame| !frame.is_library).or(frames.last());
            let operation = || namer.names().operand(mapped.location(ip)?).ok();
            Rc::new(Code {
                binary: namer.binary(mapped).map(|binary| binary.short),
                function: namer.symbol(mapped, ip).map(|symbol| symbol.name),
                source: own.and_then(source_line),
                source_function: own.and_then(|frame| frame.function.clone()),
                operation: (!namer.recording.setting.sampler.is_timed()).then(operation).flatten(),
            })
        })
    }

    /// A recording's stored names are found by `size`, so it is given where its report gave it.
    fn data(&mut self, sample: &Sample, code: Mapped<'a>, size: Option<u8>, is_on_stack: bool) -> Rc<Data> {
        let (namer, data, address) = (self.namer, Mapped::data(sample, &mut self.locator), sample.address);
        let is_kernel = is_kernel_address(address);
        let owner = || namer.names().owner(data.location(data.0?.start)?);
        let has_globals = recall(&mut self.has_globals, data, || {
            data.0.is_some_and(|mapping| is_kernel_address(mapping.start)) || owner().is_some()
        });
        let global = || {
            let (variable, field) = global(namer, data, address, size)?;
            let region = if is_kernel { "kernel" } else { "global" };
            Some(Rc::new(Data { region, file: owner(), variable: Some(variable), field, type_name: None }))
        };
        if has_globals && let Some(found) = recall(&mut self.globals, ((data, address), size), global) {
            return found;
        }
        recall(&mut self.others, ((code, sample.ip), data, is_kernel, is_on_stack), || {
            let (region, file) = if is_kernel { ("kernel", None) } else { region(namer, data, is_on_stack) };
            let sized = size.and_then(|_| namer.names().field_near(code.location(sample.ip)?, 0, size).ok());
            let (type_name, path) = match sized {
                Some(field) => (Some(field.path.root().to_string()), Some(field.path.without_indices().to_string())),
                None => (namer.typed(code, sample.ip).map(|typed| typed.name), type_name(namer, code, sample.ip)),
            };
            let field = path.filter(|path| Some(path) != type_name.as_ref());
            Rc::new(Data { region, file, variable: None, type_name, field })
        })
    }
}

/// The variable at an address, and the path of its field.
fn global(namer: &Namer, data: Mapped, address: u64, size: Option<u8>) -> Option<(String, Option<String>)> {
    let (location, names) = (data.location(address)?, namer.names());
    let Ok(field) = names.field_at(location, size) else { return Some((names.symbol(location).ok()?.name, None)) };
    let is_part = field.member.is_some() || field.array_element;
    Some((field.path.root().to_string(), is_part.then(|| field.path.without_indices().to_string())))
}
