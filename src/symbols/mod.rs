//! Symbolizes an address in a binary: finds its function, source line, variable and field.
//!
//! This module reads single files: ELF binaries with their DWARF, the kernel's symbol list and JIT maps. It knows
//! nothing of recordings or processes; `program` decides which file an address belongs to. Each part of a file is
//! parsed when it is first needed, because a report asks about a tiny share of a large binary.
//!
//! A field is named in two steps. First its object is found: a static variable by its address, and any other by
//! `trace`, from the instruction that accesses it. Then `descent` and `field` turn the offset into a path.
//!
//! Every file here comes from outside. A corrupt one yields no symbols; it never fails the report.

mod binary;
mod containers;
mod debuginfod;
mod demangle;
mod descent;
mod dwarf;
mod elf;
mod field;
mod go;
mod jit;
mod kernel;
mod layout;
mod library;
mod locate;
mod mini_debug_info;
mod object;
mod package;
mod plt;
mod ranges;
mod runtime;
mod segments;
mod source;
pub mod source_text;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod unwind;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

pub use self::binary::Binary;
pub use self::debuginfod::{Artifact, Debuginfod, Download};
pub use self::elf::open_regular;
pub use self::field::{Field, Label};
pub use self::jit::{JitMap, frame_of_name};
pub use self::kernel::Kernel;
pub use self::layout::{Bits, Contents, Layout, MAX_LAYOUT_DEPTH, Member, Record};
pub use self::library::is_packaged;
pub use self::object::{Object, Variable, own_member_at};
pub use self::package::DebugPackage;
pub use self::runtime::Runtime;
pub use self::segments::{Segment, Segments};
pub use self::source::{Access, Definition, MemberRole, MemberSource, Place, Spelling, TypeSource};

/// A position in an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file states it, before the loader moves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// Where the user says that files are.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// A folder that stands for the recorded machine's root.
    pub symfs: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    /// Downloads the files that are not on this machine.
    pub debuginfod: Option<Arc<Debuginfod>>,
}

/// How the recorded build of a binary is told from other builds at the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build<'a> {
    Id(&'a [u8]),
    /// The CRC-32 of the whole file.
    Checksum(u32),
    /// The recording identifies no build, but a file that was modified after this time cannot be the one that ran.
    NotAfter(SystemTime),
    Any,
}

impl<'a> Build<'a> {
    /// Picks the strongest evidence that a recording has. `recorded` is when the recording's own file was last written.
    pub fn new(build_id: Option<&'a [u8]>, checksum: Option<u32>, recorded: Option<SystemTime>) -> Self {
        let by_id = locate::known_id(build_id).map(Self::Id);
        by_id.or(checksum.map(Self::Checksum)).or(recorded.map(Self::NotAfter)).unwrap_or(Self::Any)
    }
}

/// Why a file gives no names. The text completes a sentence that starts with the file's path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("was not found")]
    Missing,
    #[error("is not a regular file")]
    NotRegular,
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("is not an ELF file")]
    NotElf,
    #[error("is corrupt: {0}")]
    Corrupt(String),
    /// The build ids are in hexadecimal.
    #[error("is another build: its build id is {}, not {recorded}", found.as_deref().unwrap_or("missing"))]
    OtherBuild { recorded: String, found: Option<String> },
    #[error("is another build: its checksum is not the one that the binary gives")]
    OtherChecksum,
    #[error("is another build: it has no build id, and its checksum is not the recorded one")]
    OtherContents,
    #[error("may be another build: the recording has no build id for it, and it was modified after the recording")]
    ModifiedLater,
    #[error("{lack}, and was not downloaded: {why}")]
    NotDownloaded { lack: Box<Unusable>, why: String },
    #[error("is not the one that was recorded")]
    OtherKernel,
    #[error("hides its addresses from this user (see kernel.kptr_restrict)")]
    Hidden,
    #[error("lacks the symbol {0}, which the recording uses to say where the kernel was loaded")]
    NoAnchor(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Demangled: C++ without parameters, Rust without the hash.
    pub name: String,
    pub start: ElfAddress,
    pub size: u64,
}

/// A function, or one inlined into it, and the place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub function: Option<String>,
    /// The full path.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The code belongs to the language's own library, or to a system header.
    pub is_library: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    C,
    Cpp,
    Rust,
    Go,
    Java,
}
