//! The types of the stored section, version 2. Their names and fields are the file format.
//!
//! They repeat the working types on purpose, so that renaming a field elsewhere cannot break a user's recordings. Do
//! not rename or reinterpret anything here without raising the version. A new optional field needs no new version,
//! because readers ignore the fields that they do not know. That is why the encoding is JSON and not a positional
//! binary one; once compressed, repeated keys cost little.

use serde::{Deserialize, Serialize};

/// A position in [`Section::texts`].
pub type TextId = u32;
/// A position in [`Section::frames`].
pub type FrameId = u32;
/// A position in [`Section::layouts`].
pub type LayoutId = u32;

#[derive(Debug, Serialize, Deserialize)]
pub struct Section {
    /// No sampled instruction or variable was left out to keep within the limits.
    pub is_complete: bool,
    /// The names of functions, symbols and source files.
    pub texts: Vec<String>,
    pub frames: Vec<Frame>,
    /// Each refers only to those before it.
    pub layouts: Vec<Layout>,
    pub images: Vec<Image>,
}

/// What is known about one binary, the kernel, or one mapping of generated code. Addresses are ELF addresses for a
/// binary, so that all the processes which loaded it share the entry, and runtime addresses otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub source: Source,
    /// `None` if it is not known.
    pub has_debug_info: Option<bool>,
    /// Part of its debug information was missing or corrupt.
    pub had_problems: bool,
    pub segments: Vec<Segment>,
    pub symbols: Vec<Symbol>,
    pub functions: Vec<Function>,
    pub instructions: Vec<Instruction>,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The build ID is in hexadecimal. The inode is given only for a file that has none.
    File {
        path: String,
        build_id: Option<String>,
        checksum: Option<u32>,
        inode: Option<u64>,
    },
    Kernel,
    /// A mapping without a file, by its address space and the time at which it was made.
    Generated {
        pid: u32,
        generation: u32,
        since: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub align: u64,
    pub executable: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Symbol {
    pub start: u64,
    pub size: u64,
    pub name: TextId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Function {
    pub start: u64,
    #[serde(with = "hex")]
    pub code: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub start: u64,
    /// `None` if the code was not decoded. The entry then stands for the one address.
    pub length: Option<u8>,
    pub operand: Option<Operand>,
    /// Innermost first.
    pub frames: Vec<FrameId>,
    pub language: Option<Language>,
    pub object: Option<Object>,
    /// How its addresses move. Only the busiest instructions have this. Its type is a stored format of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub walks: Option<crate::disasm::walk::Walks>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Operand {
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    pub is_atomic: bool,
    pub is_on_stack: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<TextId>,
    pub file: Option<TextId>,
    pub line: Option<u32>,
    pub is_library: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    C,
    Cpp,
    Rust,
    Go,
    Java,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Variable {
    pub start: u64,
    pub size: u64,
    /// The symbol's name, and how far into it the variable starts.
    pub symbol: Option<(TextId, u64)>,
    pub language: Option<Language>,
    pub object: Option<Object>,
    #[serde(default)]
    pub place: Option<Place>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Object {
    pub layout: LayoutId,
    pub offset: u64,
    pub stride: u64,
    pub is_element: bool,
    pub label: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    Static(TextId),
    /// A name, and the steps from it.
    Local(TextId, Vec<Step>),
    PointedToBy(TextId, Vec<Step>),
    Argument,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Member(TextId),
    Index(Option<u64>),
    Offset(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub name: Option<String>,
    pub size: Option<u64>,
    pub alignment: Option<u64>,
    pub language: Option<Language>,
    pub contents: Contents,
    #[serde(default)]
    pub source: TypeSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contents {
    Scalar,
    Pointer { target: Option<String> },
    Array { element: LayoutId, lengths: Vec<Option<u64>> },
    Record { members: Vec<Member>, is_union: bool, is_library: bool, is_closure: bool, is_wrapper: bool },
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub name: Option<String>,
    pub offset: u64,
    /// Of a bit field: its first bit within the byte at `offset`, and how many it has.
    pub bits: Option<(u8, u32)>,
    pub is_variant: bool,
    pub is_chosen_array: bool,
    pub layout: LayoutId,
    #[serde(default)]
    pub source: MemberSource,
}

/// A file, and a line in it.
pub type Place = (TextId, u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TypeSource {
    /// What comes before a declared name, what comes after it, and whether the type's members are written out.
    pub spelling: Option<(TextId, TextId, bool)>,
    pub place: Option<Place>,
    pub natural_alignment: Option<u64>,
    pub definition: Option<Definition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    pub tag: Option<TextId>,
    pub typedef: Option<TextId>,
    pub is_class: bool,
    pub access: Option<Access>,
    pub is_generic: bool,
    pub has_other_declarations: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemberSource {
    pub place: Option<Place>,
    pub alignment: Option<u64>,
    pub access: Option<Access>,
    pub role: MemberRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Public,
    Protected,
    Private,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberRole {
    #[default]
    Field,
    Base,
    Artificial,
    Embedded,
}
