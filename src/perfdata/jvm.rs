//! What the recorder learnt from a running JVM, in its stored form.
//!
//! A JVM's code and classes are in no file, and its objects move, so these facts can be read only while it runs. They
//! are written among the samples as they are found, which keeps them in a pipe and in a killed recorder's file too.
//! They hold names, sizes, addresses and machine code. No field's value is read, and large constants are taken out of
//! the code.
//!
//! They travel as the records of [`super::supplement`] do, under a tag of their own and in the postcard format. The
//! order and the types of the fields below are therefore the file format.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::bytes::Cursor;
use super::emit::Emitter;

const TAG: u64 = 3;
/// Leaves room for the rest of a record, whose size is 16 bits.
const MAX_BYTES: usize = 60 << 10;

/// HotSpot's name for the blob that holds its interpreter.
pub const INTERPRETER: &str = "Interpreter";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JvmRecord {
    pub pid: u32,
    /// The time of the first sample that the fact is about.
    pub time: u64,
    pub fact: JvmFact,
}

impl JvmRecord {
    /// A fact that is too large for a record, such as the code of a huge method, is left out.
    pub fn write(&self, out: &mut Emitter) {
        if let Some(bytes) = postcard::to_stdvec(self).ok().filter(|bytes| bytes.len() <= MAX_BYTES) {
            out.text_poke((0, 0), TAG, &bytes);
        }
    }

    /// Whether the body of a TEXT_POKE record of user space holds one of these.
    pub fn is_in(body: &[u8]) -> bool {
        Cursor(body).u64() == Some(TAG)
    }

    /// `None` if it is malformed.
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (_tag, _old_length, length) = (cursor.u64()?, cursor.u16()?, cursor.u16()?);
        postcard::from_bytes(cursor.take(length.into())?).ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JvmFact {
    Runtime(Runtime),
    Unreadable(Obstacle),
    Class(Class),
    Blob(Blob),
    /// The machine code of a compiled method in which many samples fell.
    Code {
        blob: BlobId,
        start: u64,
        bytes: Vec<u8>,
    },
    /// It replaces an earlier record of the same instruction.
    Site(Site),
    Objects(Objects),
}

/// Numbers that the recorder gives out, each of which is used once in a process.
pub type ClassId = u32;
pub type BlobId = u32;

/// The settings of a JVM that has finished starting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runtime {
    pub collector: Collector,
    /// Empty if the collector does not keep the heap in one range.
    pub heap: Range<u64>,
    /// Empty if the collector has no card table.
    pub card_table: Range<u64>,
    /// Whether `-XX:+UseCondCardMark` is on.
    pub marks_cards_conditionally: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collector {
    Serial,
    Parallel,
    G1,
    Epsilon,
    Z,
    Shenandoah,
    Unknown,
}

impl Collector {
    /// Whether objects move only while the program is stopped, in collections that the JVM counts.
    pub fn can_be_followed(self) -> bool {
        matches!(self, Self::Serial | Self::Parallel | Self::G1 | Self::Epsilon)
    }
}

/// Why a JVM gives no names at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// The process's memory may not be read.
    Forbidden,
    /// Its library does not export HotSpot's tables.
    NotHotSpot,
    /// A release of HotSpot whose structures are not known.
    Release(u32),
    /// Its tables lack this entry.
    Lacks(String),
    /// It ended before it could be read, or never finished starting.
    Gone,
    /// The machine's code is not one that percache decodes.
    Architecture,
    /// The file of its library could not be opened.
    NoLibrary,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Class {
    pub id: ClassId,
    /// As in `java.util.HashMap$Node` or `long[]`.
    pub name: String,
    /// The size of the object's header, without an array's length.
    pub header_bytes: u32,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// `ancestors` are the names of the superclasses, nearest first.
    Instance { bytes: u32, ancestors: Vec<String>, fields: Vec<ClassField> },
    /// The `java.lang.Class` object of the class, which holds its static fields.
    Statics { bytes: u32, fields: Vec<ClassField> },
    /// The length follows the header, and the elements start at `first_element`.
    Array { first_element: u32, element: ValueType },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassField {
    pub name: String,
    pub offset: u32,
    pub kind: ValueType,
    /// 0 if the class declares it, 1 if its superclass does, and so on.
    pub inherited: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ValueType {
    pub name: String,
    pub bytes: u8,
    pub is_reference: bool,
}

/// A piece of the code cache: a compiled method, the interpreter or a stub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub id: BlobId,
    pub addresses: Range<u64>,
    pub kind: BlobKind,
    /// The method that was compiled, without a line. For other blobs, only the JVM's name for it, as the method's.
    pub frame: JavaFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlobKind {
    Compiled,
    /// Compiled with counters, from which the JVM decides how to compile it again.
    Profiled,
    /// The interpreter or a stub.
    Runtime,
    /// One bytecode that the interpreter ran. It lies outside the code cache, and its blob's frame has a line.
    Bytecode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JavaFrame {
    /// With its package.
    pub class: String,
    pub method: String,
    /// The name alone, as the class file has it.
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// One instruction of a blob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub blob: BlobId,
    /// For a call, the address of its last byte.
    pub address: u64,
    /// Innermost first. Empty if no more is known than the blob says.
    pub frames: Vec<JavaFrame>,
    /// What it touched every time that it was looked at.
    pub target: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub class: ClassId,
    /// From the start of the object. That of an array's first element stands for any element.
    pub offset: u32,
}

/// Objects that stayed in place between two collections. Records with the same count add to each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects {
    /// How many collections had begun.
    pub collections: u32,
    /// The times of the first and the last sample that are certain to lie between the two collections.
    pub first: u64,
    pub last: u64,
    pub objects: Vec<HeapObject>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeapObject {
    pub start: u64,
    pub bytes: u64,
    pub class: ClassId,
}

impl HeapObject {
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

/// Whether a mapped file makes its process a JVM. The kernel marks it as deleted if the JDK has been upgraded since.
pub fn is_jvm_library(path: &Path) -> bool {
    path.ends_with("libjvm.so") || path.ends_with("libjvm.so (deleted)")
}

/// Whether a class belongs to the JDK or to a language's own library, or was generated for a lambda.
pub fn is_library_class(name: &str) -> bool {
    const PACKAGES: [&str; 7] = ["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];
    PACKAGES.iter().any(|package| name.starts_with(package)) || name.contains("$$Lambda")
}

/// Whether a thread of a JVM is one of its JIT compilers, going by its name.
pub fn is_compiler_thread(name: &str) -> bool {
    ["C1 CompilerThre", "C2 CompilerThre", "JVMCI CompilerT", "JVMCI-native Co"].contains(&name)
}
