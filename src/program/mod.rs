//! What is known about the recorded program: its code, functions, source lines, variables and types.
//!
//! A report asks the [`Program`] trait about a [`Location`], and does not care where the answer comes from. There is
//! one implementation for each source:
//!
//! | Source | File |
//! |---|---|
//! | What the recorder read out of a running JVM | `jvm/` |
//! | The copy that the recorder stored in the recording | `stored/` |
//! | ELF files and their DWARF | `elf.rs` |
//! | The kernel's image or symbol list | `kernel.rs` |
//! | The maps that JIT compilers write | `jit.rs` |
//!
//! [`Symbolizer`] asks them in that order, and is what reports use. A source answers for a whole range of addresses:
//! any byte of an instruction, function or variable gives the same result. An answer about data is the object with the
//! layout of its type, from which the field at any offset and size is computed.
//!
//! The rejected design was to remember each question that a report asked, with its answer. It made the contents of a
//! recording depend on that day's reports, and any other view of the recording found nothing.

mod access;
mod elf;
mod jit;
mod jvm;
mod kernel;
mod placement;
mod runtimes;
mod stored;
mod symbolizer;
#[cfg(test)]
mod tests;

pub use self::access::Namer;
pub use self::elf::OpenBinaries;
pub use self::jvm::{HEADER as JAVA_HEADER, JavaMemory, simple_name as simple_class_name};
pub use self::stored::{Collector, Role};
pub use self::symbolizer::Symbolizer;
use crate::recording::{FileId, ProcessId};
use crate::symbols::{Field, Frame, Language, Object, Unusable, Variable};

/// An address of code or data in one process. The time says which mapping held the address, since a process can map
/// one file after another in the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    pub process: ProcessId,
    pub address: u64,
    pub time: u64,
}

/// Why a lookup has no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The source knows nothing about this address. From a [`Symbolizer`], it means that no source does, as for the heap.
    NotCovered,
    /// The file that holds the address is missing, corrupt or of another build.
    Unusable(Unusable),
    /// The file has no symbol, function or variable at the address.
    NoSymbol,
    /// The file has no debug information, which the answer needs.
    NoDebugInfo,
    /// The code is of an architecture that is not decoded, or no instruction starts at the address.
    NotDecoded,
    /// The instruction does not touch memory.
    NoMemoryOperand,
    /// No variable with a known type leads to the address that the instruction touches.
    UnknownType,
    /// The object is known, but the byte is padding, lies outside it, or has nothing that could name it.
    NoField,
}

pub type Lookup<T> = Result<T, Reason>;

/// A function or variable in a symbol table, at its address in the process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Demangled.
    pub name: String,
    pub start: u64,
    pub size: u64,
}

/// The machine code of one function, at its address in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

/// One instruction, at its address in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub start: u64,
    pub length: u8,
    /// The first, if it has several.
    pub operand: Option<Operand>,
}

/// What an instruction does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    pub is_atomic: bool,
    /// Its address counts from the stack pointer.
    pub is_on_stack: bool,
}

/// A source of knowledge about the recorded program. It implements the lookups that it can answer.
///
/// It is `Sync`, so that the threads of a fold can share one.
pub trait Program: Sync {
    /// The binary whose loaded image holds an address. The image includes `.bss`, which no file backs.
    fn binary(&self, _: Location) -> Lookup<FileId> {
        Err(Reason::NotCovered)
    }

    /// Whether the binary that holds an address has debug information.
    fn has_debug_info(&self, _: Location) -> Lookup<bool> {
        Err(Reason::NotCovered)
    }

    /// The symbol around an address of code or of data.
    fn symbol(&self, _: Location) -> Lookup<Symbol> {
        Err(Reason::NotCovered)
    }

    /// The code of the function around an address.
    fn code(&self, _: Location) -> Lookup<Code<'_>> {
        Err(Reason::NotCovered)
    }

    /// The instruction that an address lies in.
    fn instruction(&self, _: Location) -> Lookup<Instruction> {
        Err(Reason::NotCovered)
    }

    /// The source lines of an instruction, innermost first: the inlined functions, and then the one that holds them.
    /// The list is never empty.
    fn frames(&self, _: Location) -> Lookup<Vec<Frame>> {
        Err(Reason::NotCovered)
    }

    /// The language that an instruction was compiled from.
    fn language(&self, _: Location) -> Lookup<Language> {
        Err(Reason::NotCovered)
    }

    /// The static variable around an address of data, with the layout of its type if that is known.
    fn variable(&self, _: Location) -> Lookup<Variable> {
        Err(Reason::NotCovered)
    }

    /// The object that an instruction touches, with the layout of its type. For a call to a library's lock or atomic
    /// function, it is the object that is passed.
    fn object(&self, _instruction: Location) -> Lookup<Object> {
        Err(Reason::NotCovered)
    }

    /// The memory operand of the instruction that starts exactly at an address.
    fn operand(&self, at: Location) -> Lookup<Operand> {
        match self.instruction(at)? {
            Instruction { start, .. } if start != at.address => Err(Reason::NotDecoded),
            Instruction { operand, .. } => operand.ok_or(Reason::NoMemoryOperand),
        }
    }

    /// The field of a static variable at an address. `size` is that of the access, and picks among a union's members.
    fn field_at(&self, data: Location, size: Option<u8>) -> Lookup<Field> {
        self.variable(data)?.field(data.address, size).ok_or(Reason::NoField)
    }

    /// The field that lies `delta` bytes from the one that an instruction touches.
    fn field_near(&self, instruction: Location, delta: i64, size: Option<u8>) -> Lookup<Field> {
        self.object(instruction)?.field(delta, size).ok_or(Reason::NoField)
    }
}
