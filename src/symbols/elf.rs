//! One mapped ELF file and its sections.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use gimli::RunTimeEndian;
use object::{CompressionFormat, Object, ObjectSection};

use super::Unusable;
use crate::sys::{SharedBytes, describe_error};

pub type Reader = gimli::EndianReader<RunTimeEndian, SharedBytes>;

/// The most that one compressed section may grow to.
const MAX_INFLATED_BYTES: u64 = 4 << 30;

/// Names and paths are cut to this length. Many entries can share one long string, so their copies could otherwise take
/// far more memory than the file.
const MAX_TEXT_BYTES: usize = 4 << 10;

#[derive(Clone)]
pub struct Elf {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub endian: RunTimeEndian,
    bytes: SharedBytes,
}

/// Opens nothing but a regular file: opening a device can act on it, and opening a FIFO blocks.
pub fn open_regular(path: &Path) -> Result<File, Unusable> {
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(Unusable::NotRegular);
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.is_file() { Ok(file) } else { Err(Unusable::NotRegular) }
}

pub fn bounded_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
}

pub fn unreadable(error: io::Error) -> Unusable {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Unusable::Missing,
        _ => Unusable::Unreadable(describe_error(&error)),
    }
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self, Unusable> {
        Self::from_file(&open_regular(path)?, path)
    }

    pub fn from_file(file: &File, path: &Path) -> Result<Self, Unusable> {
        if file.metadata().map_err(unreadable)?.len() == 0 {
            return Err(Unusable::NotElf);
        }
        Self::parse(path, SharedBytes::map(file).map_err(unreadable)?)
    }

    pub fn parse(path: &Path, bytes: SharedBytes) -> Result<Self, Unusable> {
        if !bytes.starts_with(b"\x7fELF") {
            return Err(Unusable::NotElf);
        }
        let file = object::File::parse(&*bytes).map_err(|error| Unusable::Corrupt(error.to_string()))?;
        let build_id = file.build_id().ok().flatten().filter(|id| !id.is_empty()).map(<[u8]>::to_vec);
        let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        Ok(Self { path: path.to_owned(), build_id, endian, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The CRC-32 of the whole file, as `.gnu_debuglink` defines it.
    pub fn checksum(&self) -> u32 {
        crc32fast::hash(self.bytes())
    }

    /// Reads the headers again, which is cheap, since the result borrows from `self`.
    pub fn headers(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }

    /// Whether the section is there with its contents. A separate debug file keeps only the headers of most.
    pub fn has_section(&self, name: &str) -> bool {
        let range = self.headers().and_then(|file| file.section_by_name(name)?.file_range());
        range.is_some_and(|(_, size)| size > 0)
    }

    pub fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.headers()?.section_by_name(name)?.address())
    }

    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        let headers = self.headers()?;
        let section = headers.section_by_name(name)?;
        Some(section.address()..section.address().saturating_add(section.size()))
    }

    /// A section's contents, inflated if need be. One that is absent is empty.
    pub fn section(&self, name: &str) -> Result<Reader, String> {
        match self.headers().as_ref().and_then(|file| file.section_by_name(name)) {
            Some(section) => self.contents(&section).map_err(|cause| format!("{name}: {cause}")),
            None => Ok(self.reader(Vec::new())),
        }
    }

    pub fn contents(&self, section: &object::Section<'_, '_>) -> Result<Reader, String> {
        let data = section.compressed_data().map_err(|error| error.to_string())?;
        if data.format == CompressionFormat::None {
            let start = section.file_range().map_or(0, |(start, _)| start);
            return self.range(start, data.uncompressed_size).ok_or_else(|| "it lies outside the file".to_owned());
        }
        if data.uncompressed_size > MAX_INFLATED_BYTES {
            return Err(format!("it would inflate to over {} GiB", MAX_INFLATED_BYTES >> 30));
        }
        Ok(self.reader(data.decompress().map_err(|error| error.to_string())?.into_owned()))
    }

    pub fn range(&self, start: u64, size: u64) -> Option<Reader> {
        let range = usize::try_from(start).ok()?..usize::try_from(start.checked_add(size)?).ok()?;
        (range.end <= self.bytes.len()).then(|| Reader::new(self.bytes.clone(), self.endian).range(range))
    }

    pub fn reader(&self, bytes: Vec<u8>) -> Reader {
        Reader::new(bytes.into(), self.endian)
    }
}
