//! Writes a recording so that whatever has been written can be read, however the writer ends.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::attr::{self, Attr};
use super::bytes::{Put, built};
use super::features::Features;
use super::records::{ATTR, FEATURE, put_record};
use super::{FILE_HEADER_BYTES, MAGIC, MAX_BODY_BYTES, PIPE_HEADER_BYTES, block};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    File(PathBuf),
    StandardOutput,
}

impl Destination {
    /// Whether a file can be made there, for a run that only writes at its end. Nothing is changed.
    pub fn probe(&self) -> io::Result<()> {
        match self {
            Self::File(path) if path.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR)),
            Self::File(path) if path.is_file() || !path.exists() => {
                tempfile::tempfile_in(Path::new(".").join(path).with_file_name("")).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// A recording shows what a machine was doing, so only its owner may read it.
    fn create(&self) -> io::Result<File> {
        let Self::File(path) = self else { return io::stdout().as_fd().try_clone_to_owned().map(File::from) };
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| existing.is_file() && existing.len() > 0) {
            let mut old = path.clone().into_os_string();
            old.push(".old");
            fs::rename(path, old)?;
        }
        OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
    }
}

/// What comes before the records, and what perf expects after them.
pub struct Preamble {
    pub attrs: Vec<Attr>,
    pub private: Vec<u8>,
    pub features: Features,
}

pub struct Writer {
    file: File,
    /// `None` for a pipe.
    layout: Option<FileLayout>,
    data_bytes: u64,
}

struct FileLayout {
    attrs: (u64, u64),
    data_offset: u64,
    features: Features,
}

impl FileLayout {
    fn header(&self, data_bytes: u64, with_features: bool) -> Vec<u8> {
        let mut bits = [0u64; 4];
        for &feature in self.features.0.keys().filter(|_| with_features) {
            bits[usize::from(feature / 64)] |= 1 << (feature % 64);
        }
        let words = [
            MAGIC,
            FILE_HEADER_BYTES as u64,
            attr::WRITTEN_BYTES as u64 + 16,
            self.attrs.0,
            self.attrs.1,
            self.data_offset,
            data_bytes,
            0,
            0,
        ];
        built(|out| words.into_iter().chain(bits).fold(out, Put::u64))
    }
}

impl Writer {
    /// What cannot be sought in gets the pipe format.
    pub fn create(destination: &Destination, preamble: Preamble) -> io::Result<Self> {
        let Preamble { attrs, private, features } = preamble;
        let (mut file, private) = (destination.create()?, block::wrap(&private));
        let mut bytes = Vec::new();
        let layout = if *destination == Destination::StandardOutput || file.stream_position().is_err() {
            bytes.u64(MAGIC).u64(PIPE_HEADER_BYTES as u64);
            attrs.iter().for_each(|attr| put_record(&mut bytes, ATTR, |out| attr.write_ids(attr.write_for_pipe(out))));
            private
                .chunks(MAX_BODY_BYTES - 8)
                .for_each(|chunk| put_record(&mut bytes, FEATURE, |out| out.u64(block::PIPE_FEATURE).bytes(chunk)));
            None
        } else {
            bytes.resize(FILE_HEADER_BYTES, 0);
            let mut table = Vec::new();
            for attr in &attrs {
                attr.write(&mut table).u64(bytes.len() as u64).u64(8 * attr.ids.len() as u64);
                attr.write_ids(&mut bytes);
            }
            let attrs = (bytes.len() as u64, table.len() as u64);
            let layout = FileLayout { attrs, data_offset: bytes.bytes(&table).bytes(&private).len() as u64, features };
            bytes[..FILE_HEADER_BYTES].copy_from_slice(&layout.header(0, false));
            Some(layout)
        };
        file.write_all(&bytes)?;
        Ok(Self { file, layout, data_bytes: 0 })
    }

    pub fn is_pipe(&self) -> bool {
        self.layout.is_none()
    }

    /// Nothing is held back in a buffer.
    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.file.write_all(records)?;
        self.data_bytes += records.len() as u64;
        Ok(())
    }

    /// Call it after a failed write too: it marks where the whole records end.
    pub fn finish(self) -> io::Result<()> {
        let Some(layout) = self.layout else { return Ok(()) };
        // The size goes in first, in case there is no room for the features.
        self.file.write_all_at(&layout.header(self.data_bytes, false), 0)?;
        let (end, sections) = (layout.data_offset + self.data_bytes, layout.features.0.values());
        let (mut bytes, mut offset) = (Vec::new(), end + 16 * sections.len() as u64);
        for section in sections.clone() {
            bytes.u64(offset).u64(section.len() as u64);
            offset += section.len() as u64;
        }
        bytes.extend(sections.flatten());
        self.file.write_all_at(&bytes, end)?;
        self.file.write_all_at(&layout.header(self.data_bytes, true), 0)
    }
}
