//! Gives each sort key its value and its text, for the keys that depend only on a sample's context.
//!
//! The texts and widths are perf's, to the character, so that the tables can be compared with its own.

use std::hash::{Hash, Hasher};

use super::layout::{Key, Layout};
use super::wording::SourceFields;
use crate::analysis::locality::numbering::Numbering;
use crate::analysis::locality::symbolizer::{MappingRef, SampleSymbolizer, Symbol, symbol_source_letter};
use crate::recording::{DataSource, FileId, Locator, Mapping, Mode, Owner, Sample, is_kernel_address};
use crate::report::mem::page_size_name;

const TIME_SLICE: u64 = 100_000_000;
const UNKNOWN: &str = "[unknown]";
/// The width of `[.] 0x` and 16 digits.
pub const ADDRESS_WIDTH: usize = 22;
/// The width of the address and letter that `-v` puts before a symbol.
const ORIGIN_WIDTH: usize = 21;

/// Everything that a table needs of a sample, apart from its weights and data addresses. A recording has few distinct
/// contexts, because the fields that no key uses are left at their defaults.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Context<'a> {
    pub event: u32,
    pub is_hidden: bool,
    pub mode: Mode,
    pub source: u64,
    pub code: MappingRef<'a>,
    pub ip: u64,
    pub data_file: Option<FileId>,
    /// The data's mapping, if it says more than `data_file` does: it may have symbols, or it is shared.
    pub data: MappingRef<'a>,
    pub rest: Option<OptionalContext>,
}

/// What a [`Context`] is made from. It is quicker to get, hash and compare than the context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContextKey {
    source: u64,
    ip: u64,
    /// The identities of the mappings.
    code: usize,
    data: usize,
    /// The event, the CPU mode, and the number of the [`OptionalContext`].
    rest: u64,
}

impl Hash for ContextKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let mappings = (self.code as u64).rotate_left(32) ^ self.data as u64;
        hasher.write_u64(self.source.rotate_left(24) ^ self.ip);
        hasher.write_u64(mappings ^ self.rest.rotate_left(48));
    }
}

/// The parts of a context that the default keys do not need.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct OptionalContext {
    pid: u32,
    tid: u32,
    command: Option<u32>,
    cpu: Option<u32>,
    time: u64,
    page_size: u64,
    owner: Option<Owner>,
}

/// Which parts of a context a layout uses.
#[derive(Clone, Copy)]
pub struct Needs {
    code: bool,
    data: bool,
    source: bool,
    thread: bool,
    command: bool,
    cpu: bool,
    time: bool,
    page_size: bool,
    owner: bool,
}

impl Needs {
    pub fn of(layout: &Layout) -> Self {
        use Key::*;
        let any = |keys: &[Key]| keys.iter().any(|&key| layout.has(key));
        Self {
            code: any(&[Binary, BinarySize, Symbol, SymbolOffset, CodeSymbol, Address])
                || any(&[SourceLine, SourceFile, Type, TypeOffset, TypeLine]),
            data: any(&[DataSymbol, DataBinary, DataLine]),
            source: any(&[Level, Snoop, Tlb, Locked, Blocked]),
            thread: any(&[Thread, Process, Command]),
            command: any(&[Command]),
            cpu: any(&[Cpu, Socket]),
            time: any(&[Time]),
            page_size: any(&[PageSize]),
            owner: any(&[DataLine]),
        }
    }

    #[inline(always)]
    fn has_optional_parts(self) -> bool {
        self.thread | self.cpu | self.time | self.page_size | self.owner
    }

    /// Samples with equal keys have equal contexts. `numbers` numbers the optional parts.
    #[inline(always)]
    pub fn key(self, sample: &Sample, locator: &mut Locator, numbers: &mut Numbering<OptionalContext>) -> ContextKey {
        let identity = |mapping: Option<&Mapping>| mapping.map_or(0, |mapping| std::ptr::from_ref(mapping).addr());
        let optional = if self.has_optional_parts() { numbers.number(self.optional(sample, locator)) } else { 0 };
        ContextKey {
            source: if self.source { sample.source } else { 0 },
            ip: if self.code { sample.ip } else { 0 },
            code: if self.code { identity(locator.code(sample, sample.ip)) } else { 0 },
            data: if self.data { identity(locator.data(sample, sample.address)) } else { 0 },
            rest: u64::from(optional) << 32 | u64::from(sample.event) << 3 | sample.mode as u64,
        }
    }

    pub fn context<'a>(self, sample: &Sample, locator: &mut Locator<'a>) -> Context<'a> {
        let data = if self.data {
            MappingRef::data(sample, locator).in_mode(sample.mode, locator.tasks)
        } else {
            MappingRef::default()
        };
        let matters = |data: &Mapping| {
            data.has_file || data.is_executable || data.shared_memory.is_some() || is_kernel_address(data.start)
        };
        Context {
            event: sample.event,
            is_hidden: false,
            mode: sample.mode,
            source: if self.source { sample.source } else { 0 },
            code: if self.code { MappingRef::code(sample, locator) } else { MappingRef::default() },
            ip: if self.code { sample.ip } else { 0 },
            data_file: data.0.map(|data| data.file),
            data: if data.0.is_some_and(matters) { data } else { MappingRef::default() },
            rest: self.has_optional_parts().then(|| self.optional(sample, locator)),
        }
    }

    #[inline(always)]
    fn optional(self, sample: &Sample, locator: &mut Locator) -> OptionalContext {
        OptionalContext {
            pid: if self.thread { sample.pid } else { 0 },
            tid: if self.thread { sample.tid } else { 0 },
            command: if self.command { locator.tasks.name_number(sample.tid, sample.time) } else { None },
            cpu: sample.cpu.filter(|_| self.cpu),
            time: if self.time { sample.time - sample.time % TIME_SLICE } else { 0 },
            page_size: if self.page_size { sample.data_page_size } else { 0 },
            owner: self.owner.then(|| locator.resolve(sample, sample.address).owner()),
        }
    }
}

impl Context<'_> {
    /// Returns perf's letter for the CPU mode.
    pub fn level(&self) -> u8 {
        match self.mode {
            Mode::User => b'.',
            Mode::Kernel => b'k',
            Mode::GuestKernel => b'g',
            Mode::GuestUser => b'u',
            Mode::Unknown | Mode::Hypervisor => b'H',
        }
    }

    /// Returns a sort key that chooses between contexts in the same way on every run.
    pub fn tiebreak(&self) -> impl Ord + use<> {
        (self.ip, self.source, self.mode, self.data_file, self.rest.map(|rest| (rest.tid, rest.cpu)))
    }
}

/// Samples with equal values share a row, and rows are ordered by them.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    is_unknown: bool,
    name: String,
    number: i128,
}

#[derive(Default)]
pub struct Label {
    pub value: Value,
    pub text: String,
    /// The least width that it needs its column to have.
    pub width: usize,
}

impl Label {
    fn number(number: impl Into<i128>, text: impl Into<String>) -> Self {
        Self { value: Value { number: number.into(), ..Value::default() }, text: text.into(), width: 0 }
    }

    fn name(name: String) -> Self {
        Self { width: name.len(), text: name.clone(), value: Value { name, ..Value::default() } }
    }

    fn wide(self, width: usize) -> Self {
        Self { width, ..self }
    }
}

pub struct Labeller<'a> {
    pub symbolizer: &'a SampleSymbolizer<'a>,
    pub is_verbose: bool,
    /// perf's least width for a column of binaries in which something has no name.
    pub unnamed_width: usize,
}

/// Formats a number as C's `%#x` does.
fn hexadecimal(number: u64) -> String {
    if number == 0 { "0".to_owned() } else { format!("{number:#x}") }
}

impl Labeller<'_> {
    pub fn label(&self, key: Key, context: &Context, symbol: Option<&Symbol>) -> Label {
        let rest = context.rest.unwrap_or_default();
        let parts = SourceFields::of(DataSource(context.source));
        let symbolizer = self.symbolizer;
        match key {
            Key::Thread => {
                let text = format!("{:7}:{}", rest.tid as i32, symbolizer.command(rest.tid, u64::MAX));
                Label::number(rest.tid as i32, &text).wide(text.len())
            }
            Key::Process => Label::number(
                rest.pid as i32,
                format!("{:7}:{:.7}", rest.pid as i32, symbolizer.command(rest.pid, u64::MAX)),
            ),
            Key::Command => Label::name(symbolizer.numbered_command(rest.tid, rest.command).into_owned()),
            Key::Cpu => Label::number(rest.cpu.map_or(-1, i64::from), three_digits(rest.cpu)),
            Key::Socket => {
                let socket =
                    rest.cpu.and_then(|cpu| symbolizer.recording.setting.topology.cpu(cpu)?.socket?.try_into().ok());
                Label::number(socket.map_or(-1, i64::from), format!("{:>6}", three_digits(socket)))
            }
            Key::Time => {
                let microseconds = rest.time / 1000;
                Label::number(rest.time, format!("{}.{:06}", microseconds / 1_000_000, microseconds % 1_000_000))
            }
            Key::PageSize => Label::number(rest.page_size, page_size_name(rest.page_size)),
            Key::DataBinary => self.binary(context.data_file, context.data, context.data_file.is_none()),
            Key::DataLine => Label::number(
                match rest.owner {
                    Some(Owner::Process(process)) => i128::from(process.pid) << 32 | i128::from(process.generation),
                    Some(Owner::Shared(memory)) => 1 << 64 | i128::from(memory),
                    _ => -1,
                },
                "",
            ),
            Key::Level => Label::number(parts.level, parts.level_text()),
            Key::Snoop => Label::number(parts.snoop, parts.snoop_text()),
            Key::Tlb => Label::number(parts.tlb, parts.tlb_text()),
            Key::Locked => Label::number(parts.lock, parts.lock_text()),
            Key::Blocked => Label::number(parts.blocked, parts.blocked_text()),
            Key::NoIpc => Label::number(0, "-      -"),
            Key::Type | Key::TypeOffset | Key::TypeLine => self.of_type(key, context),
            _ => self.of_code(key, context, symbol),
        }
    }

    fn binary(&self, file: Option<FileId>, mapping_ref: MappingRef, lacks_name: bool) -> Label {
        let name = file.map(|file| self.symbolizer.file(file, mapping_ref));
        let label = match name.map(|name| if self.is_verbose { name.long } else { name.short }) {
            Some(name) => Label::name(name),
            None => Label { value: Value { is_unknown: true, ..Value::default() }, text: UNKNOWN.to_owned(), width: 0 },
        };
        let width = label.width.max(if lacks_name { self.unnamed_width } else { 0 });
        label.wide(width)
    }

    fn of_code(&self, key: Key, context: &Context, symbol: Option<&Symbol>) -> Label {
        let Context { code, ip, .. } = *context;
        let level = char::from(context.level());
        let relative = code.relative(ip);
        let binary = || self.binary(code.0.map(|code| code.file), code, symbol.is_none());
        let located = |address: u64| {
            let before =
                || format!("{:18} {} ", hexadecimal(address), char::from(symbol_source_letter(code, symbol.is_some())));
            let name = symbol.map_or_else(|| full_address(address), |symbol| symbol.name.clone());
            format!("{}[{level}] {name}", if self.is_verbose { before() } else { String::new() })
        };
        let by_name = |number: i128| {
            let name = symbol.map(|symbol| symbol.name.clone());
            Value { is_unknown: name.is_none(), name: name.unwrap_or_default(), number }
        };
        match key {
            Key::Binary => binary(),
            Key::BinarySize => match code.0.map(|code| code.end - code.start) {
                Some(size) => Label::number(size, format!("{size:8}")),
                None => Label::number(0, " unknown"),
            },
            Key::Symbol => {
                let before = if self.is_verbose { ORIGIN_WIDTH + 4 } else { 4 };
                let width = symbol.map_or(ADDRESS_WIDTH, |symbol| before + symbol.name.len());
                Label { value: by_name(0), text: located(relative), width }
            }
            Key::SymbolIdentity => match symbol {
                Some(symbol) => {
                    let value = Value { number: relative.wrapping_sub(symbol.offset).into(), ..binary().value };
                    Label { value, ..Label::default() }
                }
                None => Label::number(relative as i64, ""),
            },
            Key::SymbolOffset => {
                let place = symbol.map_or(format!("{relative:#011x}"), |it| format!("{}+{:#x}", it.name, it.offset));
                Label { value: by_name(-i128::from(relative as i64)), text: format!("[{level}] {place}"), width: 0 }
            }
            Key::CodeSymbol => {
                Label::number(ip as i64, located(ip)).wide(ADDRESS_WIDTH + symbol.map_or(0, |it| it.name.len()))
            }
            Key::Address => Label::number(ip as i64, hexadecimal(ip)),
            Key::SourceFile => Label::name(self.symbolizer.line(code, ip).map(|(file, _)| file).unwrap_or_default()),
            Key::SourceLine => Label::name(match (self.symbolizer.line(code, ip), symbol, code.0) {
                (Some((file, line)), ..) => format!("{file}:{line}"),
                (None, Some(symbol), _) => format!("{}+{}", symbol.name, symbol.offset),
                (None, None, Some(mapping)) => {
                    format!("{}[{relative:x}]", self.symbolizer.file(mapping.file, code).short)
                }
                (None, None, None) => "??:0".to_owned(),
            }),
            _ => Label::default(),
        }
    }

    fn of_type(&self, key: Key, context: &Context) -> Label {
        let typed = self.symbolizer.accessed_type(context.code, context.ip);
        let name = typed.as_ref().map_or("(unknown)", |typed| &typed.name);
        let offset = typed.as_ref().map_or(Some(0), |typed| typed.offset);
        let field = typed.as_ref().and_then(|typed| typed.path.within_root());
        let field = field.as_deref();
        let (number, text) = match (key, offset) {
            (Key::TypeOffset, Some(offset)) if typed.is_some() => {
                (offset, format!("{name} +{} ({})", hexadecimal(offset), field.unwrap_or("no field")))
            }
            (Key::TypeOffset, None) => (u64::MAX, format!("{name} +? ({})", field.unwrap_or("no field"))),
            (Key::TypeLine, Some(offset)) => {
                let line = offset / self.symbolizer.recording.setting.line_size;
                (line, format!("{name}: cache-line {line}"))
            }
            (Key::TypeLine, None) => (u64::MAX, format!("{name}: cache-line ?")),
            _ => (0, name.to_owned()),
        };
        // Accesses at unknown offsets are told apart by their field, which only the text holds.
        let name = if offset.is_none() { &text } else { name }.to_owned();
        Label { value: Value { is_unknown: false, name, number: number.into() }, text, width: 0 }
    }
}

fn three_digits(number: Option<u32>) -> String {
    number.map_or("-001".to_owned(), |number| format!("{number:03}"))
}

/// Formats an address as C's `%#.16x` does.
fn full_address(address: u64) -> String {
    if address == 0 { "0".repeat(16) } else { format!("{address:#018x}") }
}
