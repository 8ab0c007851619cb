//! Reads a method's name, its source lines, and the fields and methods that its bytecodes refer to.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::bytecode::{self, Action};
use super::memory::is_address;
use super::vm::Vm;
use crate::perfdata::jvm::JavaFrame;

const SYNCHRONIZED: u16 = 0x20;
const MAX_METHODS_OF_A_CLASS: u32 = 1024;
const MAX_ANCESTORS: usize = 16;
/// The tags of a constant pool's entries.
const FIELD: u8 = 9;
const METHOD: u8 = 10;
const INTERFACE_METHOD: u8 = 11;

pub struct Method {
    /// Without a line.
    pub frame: JavaFrame,
    pub is_synchronized: bool,
    pub code_bytes: u16,
    constant_part: u64,
    pool: u64,
    /// Most methods are wanted only for their names.
    body: OnceLock<Body>,
}

#[derive(Default)]
struct Body {
    actions: Vec<(u32, Action)>,
    /// The position of the first bytecode of each stretch, and its line.
    lines: Vec<(u32, u32)>,
}

/// A field or a method, as a constant pool refers to it.
pub struct Member {
    /// With `/` between the parts of its package.
    pub class: String,
    pub name: String,
    /// Whether a field holds a reference.
    pub is_reference: bool,
    /// The addresses of the symbols for its name and its signature. The JVM has one symbol for each text.
    symbols: (u64, u64),
    /// The class's position among the pool's resolved classes.
    resolved_class: u16,
}

/// Remembers what has been read. A class can be unloaded in any collection, so it must not be kept past one.
#[derive(Default)]
pub struct Methods {
    by_address: HashMap<u64, Option<Arc<Method>>>,
    /// For each pool, the indices of its fields and of its methods, in the order of HotSpot's numbers for them.
    numberings: HashMap<u64, Option<[Vec<u16>; 2]>>,
    members: HashMap<(u64, bool, u16), Option<Arc<Member>>>,
    /// By class and symbols.
    implementations: HashMap<(u64, (u64, u64)), Option<u64>>,
}

impl Methods {
    pub fn len(&self) -> usize {
        self.by_address.len() + self.members.len()
    }

    pub fn get(&mut self, vm: &Vm, address: u64) -> Option<Arc<Method>> {
        self.by_address.entry(address).or_insert_with(|| Method::read(vm, address).map(Arc::new)).clone()
    }

    /// What a bytecode of `method` refers to by `number`.
    pub fn member(&mut self, vm: &Vm, method: &Method, is_call: bool, number: u16) -> Option<Arc<Member>> {
        let pool = method.pool;
        let read = || {
            let numbering = self.numberings.entry(pool).or_insert_with(|| numbering(vm, pool)).as_ref()?;
            Member::read(vm, pool, *numbering[usize::from(is_call)].get(usize::from(number))?).map(Arc::new)
        };
        self.members.entry((pool, is_call, number)).or_insert_with(read).clone()
    }

    /// The method that a call in `caller` reaches. `receiver` lists the class of an object that the call may be made
    /// on, and its superclasses. It is used where the class that the call names is among those, or has no code for it.
    pub fn callee(&mut self, vm: &Vm, caller: &Method, called: &Member, receiver: &[u64]) -> Option<Arc<Method>> {
        let resolved = vm.reader.pointer(caller.pool, vm.at.pool.resolved_classes)?;
        let named = vm.reader.pointer(resolved + vm.at.pointer_elements, 8 * u64::from(called.resolved_class))?;
        let mut in_class = |class: u64| {
            let known = self.implementations.entry((class, called.symbols));
            let address = (*known.or_insert_with(|| implementation(vm, class, called.symbols)))?;
            self.get(vm, address).filter(|method| method.code_bytes > 0)
        };
        let declared = if receiver.contains(&named) { None } else { in_class(named) };
        declared.or_else(|| in_class(*receiver.first()?))
    }
}

/// HotSpot numbers the fields and methods of a pool in the order of their entries.
fn numbering(vm: &Vm, pool: u64) -> Option<[Vec<u16>; 2]> {
    let tags = vm.small_array(pool, vm.at.pool.tags, 1)?;
    let having =
        |wanted: &[u8]| (0..=u16::MAX).zip(&tags).filter(|(_, tag)| wanted.contains(tag)).map(|it| it.0).collect();
    Some(match vm.at.pool.numbers_fields_apart {
        true => [having(&[FIELD]), having(&[METHOD, INTERFACE_METHOD])],
        false => [(); 2].map(|()| having(&[FIELD, METHOD, INTERFACE_METHOD])),
    })
}

/// Searches a class and its superclasses for a method.
fn implementation(vm: &Vm, class: u64, (name, signature): (u64, u64)) -> Option<u64> {
    let (reader, at) = (&vm.reader, &vm.at);
    let in_class = |class: u64| {
        let (list, pool) = (reader.pointer(class, at.class.methods)?, reader.pointer(class, at.class.pool)?);
        let has = |part: u64, index: u64, symbol| Some(vm.pool_slot(pool, reader.u16(part, index)?.into())? == symbol);
        (0..reader.u32(list, 0)?.min(MAX_METHODS_OF_A_CLASS)).find_map(|index| {
            let method = reader.pointer(list + at.pointer_elements, 8 * u64::from(index))?;
            let part = reader.pointer(method, at.method.constant_part)?;
            (has(part, at.method.name, name)? && has(part, at.method.signature, signature)?).then_some(method)
        })
    };
    // An array has no pool or methods of its own.
    reader.u32(class, at.class.layout_helper).filter(|layout| layout.cast_signed() > 0)?;
    let lineage = std::iter::successors(Some(class), |&class| reader.pointer(class, at.class.superclass));
    lineage.take(MAX_ANCESTORS).find_map(in_class)
}

impl Member {
    fn read(vm: &Vm, pool: u64, index: u16) -> Option<Self> {
        // Each of these entries holds two 16-bit numbers.
        let pair = |index: u16| vm.pool_slot(pool, index.into()).map(|slot| (slot as u16, (slot >> 16) as u16));
        let symbol = |index: u16| vm.pool_slot(pool, index.into()).filter(|&symbol| is_address(symbol));
        let (class, name_and_type) = pair(index)?;
        let ((resolved_class, class_name), (name, signature)) = (pair(class)?, pair(name_and_type)?);
        let symbols = (symbol(name)?, symbol(signature)?);
        Some(Self {
            class: vm.symbol(symbol(class_name)?)?,
            name: vm.symbol(symbols.0)?,
            is_reference: matches!(vm.reader.u8(symbols.1, vm.at.symbol_text)?, b'L' | b'['),
            symbols,
            resolved_class,
        })
    }
}

impl Method {
    fn read(vm: &Vm, address: u64) -> Option<Self> {
        let (reader, at) = (&vm.reader, &vm.at);
        let constant_part = reader.pointer(address, at.method.constant_part)?;
        let pool = reader.pointer(constant_part, at.method.pool)?;
        let frame = JavaFrame {
            class: vm.class_name(reader.pointer(pool, at.pool.holder)?)?,
            method: vm.pool_text(pool, reader.u16(constant_part, at.method.name)?.into())?,
            file: vm.pool_text(pool, reader.u16(pool, at.pool.source_file)?.into()),
            line: None,
        };
        Some(Self {
            frame,
            is_synchronized: reader.u16(address, at.method.access_flags)? & SYNCHRONIZED != 0,
            code_bytes: reader.u16(constant_part, at.method.code_bytes)?,
            constant_part,
            pool,
            body: OnceLock::new(),
        })
    }

    fn body(&self, vm: &Vm) -> &Body {
        let read = || {
            let (reader, at) = (&vm.reader, &vm.at.method);
            let length = (8 * u64::from(reader.u32(self.constant_part, at.total_words)?)).checked_sub(at.size)?;
            let bytes = reader.bytes(self.constant_part + at.size, length)?;
            let (code, tables) = bytes.split_at_checked(self.code_bytes.into())?;
            let has_lines = u64::from(reader.u16(self.constant_part, at.flags)?) & at.has_lines != 0;
            Some(Body {
                actions: bytecode::actions(code),
                lines: if has_lines { lines(vm, tables)? } else { Vec::new() },
            })
        };
        self.body.get_or_init(|| read().unwrap_or_default())
    }

    pub fn actions(&self, vm: &Vm) -> &[(u32, Action)] {
        &self.body(vm).actions
    }

    /// The addresses of its bytecodes.
    pub fn bytecodes(&self, vm: &Vm) -> Range<u64> {
        let start = self.constant_part + vm.at.method.size;
        start..start + u64::from(self.code_bytes)
    }

    /// The position of the bytecode whose access a sample of the interpreter waited for. By the time of the sample,
    /// the interpreter may have stepped to the next bytecode, which can be on another line.
    pub fn action_near(&self, vm: &Vm, position: u32) -> u32 {
        const LONGEST_ACCESS_BYTES: u32 = 3;
        let earlier = self.actions(vm).iter().map(|(start, _)| *start).take_while(|&start| start <= position);
        earlier.last().filter(|start| position - start <= LONGEST_ACCESS_BYTES).unwrap_or(position)
    }

    /// The frame of the bytecode at a position.
    pub fn frame_at(&self, vm: &Vm, position: u32) -> JavaFrame {
        let stretches = self.body(vm).lines.iter().filter(|(start, _)| *start <= position);
        JavaFrame { line: stretches.max_by_key(|(start, _)| *start).map(|(_, line)| *line), ..self.frame.clone() }
    }
}

/// Each byte of the table is a step of up to 31 bytecodes and 7 lines. 255 announces a larger step, and 0 ends it.
fn lines(vm: &Vm, table: &[u8]) -> Option<Vec<(u32, u32)>> {
    let (mut numbers, mut lines, mut position, mut line) = (vm.numbers(table), Vec::new(), 0u32, 0u32);
    loop {
        let (bytecodes, more_lines) = match numbers.byte()? {
            0 => return Some(lines),
            255 => (numbers.signed()?, numbers.signed()?),
            step => ((step >> 3).into(), (step & 7).into()),
        };
        (position, line) = (position.checked_add_signed(bytecodes)?, line.checked_add_signed(more_lines)?);
        lines.push((position, line));
    }
}
