//! Files mapped for reading.

use std::fs::File;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io};

use memmap2::Mmap;

/// Bytes that are cheap to share: a mapped file, or a buffer.
#[derive(Clone)]
pub struct SharedBytes(Arc<Storage>);

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl SharedBytes {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and sound while nobody rewrites the file in place. Only ELF files are
        // mapped, which linkers and package managers replace by a new file, as running programs need them to.
        let mapping = unsafe { Mmap::map(file) }?;
        Ok(Self(Arc::new(Storage::Mapped(mapping))))
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Storage::Owned(bytes)))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(mapping) => mapping,
            Storage::Owned(bytes) => bytes,
        }
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: the bytes are behind an `Arc` that is never mutated, so they stay in place when the handle moves.
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: a clone shares the same `Arc`.
unsafe impl gimli::CloneStableDeref for SharedBytes {}
