//! Writes a recording in such a way that it stays readable if the recorder is killed or the disk fills up.
//!
//! In a file, the table of features must directly follow the records, and the header must give the records' size. If
//! those were written only at the end, an interrupted recording would have neither.
//!
//! So for samples, the features are stored before the records. Each write of records overwrites the small table, puts
//! it back after them, and updates the header. A recording of counts is simpler: its features are written at the end,
//! and until then the reader relies on the private block. A pipe cannot be rewritten, so it sends its description
//! first.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::attr::{self, Attr};
use super::bytes::{Cursor, Put, built};
use super::features::{self, Features};
use super::records::{ATTR, FEATURE, put_record, trailing_bytes};
use super::walk::Records;
use super::{FILE_HEADER_BYTES, MAGIC, MAX_BODY_BYTES, PIPE_HEADER_BYTES, UNFINISHED, block};
use crate::sorting::SortedMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    File(PathBuf),
    StandardOutput,
    /// A file without a name, which lasts as long as it is open.
    Temporary,
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::StandardOutput => formatter.write_str("standard output"),
            Self::Temporary => write!(formatter, "a temporary file in {}", std::env::temp_dir().display()),
        }
    }
}

/// What a recording is written to.
pub enum Medium {
    /// It gets the file format, unless it turns out not to be seekable.
    File(File),
    /// It gets the pipe format, after whatever it holds already.
    Stream(File),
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

/// The offset and size of each feature.
#[derive(Clone, Default)]
struct FeatureTable(SortedMap<u8, (u64, u64)>);

impl FeatureTable {
    const ENTRY_BYTES: u64 = 16;

    fn bytes(&self) -> Vec<u8> {
        built(|out| self.0.values().fold(out, |out, &(offset, size)| out.u64(offset).u64(size)))
    }

    fn bits(&self) -> [u64; 4] {
        let mut bits = [0; 4];
        self.0.keys().for_each(|&feature| bits[usize::from(feature / 64)] |= 1 << (feature % 64));
        bits
    }

    /// Adds sections to `out`, whose first byte will be at `start` in the file.
    fn place(&mut self, features: &Features, start: u64, out: &mut Vec<u8>) {
        for (&feature, section) in &features.0 {
            self.0.insert(feature, (start + out.len() as u64, section.len() as u64));
            out.bytes(section);
        }
    }
}

struct FileLayout {
    attrs: (u64, u64),
    data_offset: u64,
    /// The features that stand before the records, as those of a recording of samples do.
    early: FeatureTable,
    late: Features,
}

impl FileLayout {
    fn header(&self, data_bytes: u64, features: &FeatureTable, spare: (u64, u64)) -> Vec<u8> {
        let words = [MAGIC, FILE_HEADER_BYTES as u64, attr::WRITTEN_BYTES as u64 + 16];
        let sections = [self.attrs, (self.data_offset, data_bytes), spare].into_iter().flat_map(<[u64; 2]>::from);
        built(|out| words.into_iter().chain(sections).chain(features.bits()).fold(out, Put::u64))
    }
}

fn pipe_preamble(Preamble { attrs, private, features }: Preamble, of_samples: bool) -> io::Result<Vec<u8>> {
    const ROOM: usize = MAX_BODY_BYTES - 8;
    let mut bytes = built(|out| out.u64(MAGIC).u64(PIPE_HEADER_BYTES as u64));
    if attrs.len() > 1 && attrs.iter().any(|attr| attr::WRITTEN_BYTES + 8 * attr.ids.len() > MAX_BODY_BYTES) {
        return Err(io::Error::other("a pipe has no room to name so many threads and CPUs"));
    }
    attrs.iter().for_each(|attr| put_record(&mut bytes, ATTR, |out| attr.write_ids(attr.write_for_pipe(out))));
    let mut put_feature =
        |number: u64, section: &[u8]| put_record(&mut bytes, FEATURE, |out| out.u64(number).bytes(section));
    let block_feature = if of_samples { block::SAMPLE_PIPE_FEATURE } else { block::PIPE_FEATURE };
    block::wrap(&private).chunks(ROOM).for_each(|chunk| put_feature(block_feature, chunk));
    // The line size is newer than perf 6.1, and the private block has it too.
    let is_sent = |feature: u8, section: &[u8]| of_samples && feature != features::LINE_SIZE && section.len() <= ROOM;
    let sent = features.0.iter().filter(|(feature, section)| is_sent(**feature, section));
    sent.for_each(|(&feature, section)| put_feature(feature.into(), section));
    Ok(bytes)
}

/// The length of the whole records at the front, with the data behind them.
fn whole_records(bytes: &[u8]) -> usize {
    let mut rest = bytes;
    loop {
        let mut records = Records(rest);
        let trailing = records.next().map(|record| trailing_bytes(record.kind, record.body) as usize);
        match trailing.and_then(|trailing| records.0.get(trailing..)) {
            Some(after) => rest = after,
            None => return bytes.len() - rest.len(),
        }
    }
}

impl Writer {
    pub fn create(medium: Medium, preamble: Preamble) -> io::Result<Self> {
        Self::start(medium, preamble, false)
    }

    /// Starts a recording of samples. Its header is kept up to date, so that even perf can read the file at any time.
    pub fn for_samples(medium: Medium, preamble: Preamble) -> io::Result<Self> {
        Self::start(medium, preamble, true)
    }

    fn start(medium: Medium, preamble: Preamble, of_samples: bool) -> io::Result<Self> {
        let is_stream = matches!(medium, Medium::Stream(_));
        let (Medium::File(mut file) | Medium::Stream(mut file)) = medium;
        if is_stream || file.stream_position().is_err() {
            file.write_all(&pipe_preamble(preamble, of_samples)?)?;
            return Ok(Self { file, layout: None, data_bytes: 0 });
        }
        let Preamble { attrs, private, features: mut late } = preamble;
        let (mut bytes, mut entries, mut early) = (vec![0; FILE_HEADER_BYTES], Vec::new(), FeatureTable::default());
        for attr in &attrs {
            attr.write(&mut entries).u64(bytes.len() as u64).u64(8 * attr.ids.len() as u64);
            attr.write_ids(&mut bytes);
        }
        if of_samples {
            early.place(&std::mem::take(&mut late), 0, &mut bytes);
            bytes.resize(bytes.len().next_multiple_of(8), 0);
        }
        let attrs = (bytes.len() as u64, entries.len() as u64);
        let data_offset = bytes.bytes(&entries).bytes(&block::wrap(&private)).len() as u64;
        let layout = FileLayout { attrs, data_offset, early, late };
        bytes[..FILE_HEADER_BYTES].copy_from_slice(&layout.header(0, &FeatureTable::default(), (0, 0)));
        file.write_all(&bytes)?;
        Ok(Self { file, layout: Some(layout), data_bytes: 0 })
    }

    /// Switches to another file, which must hold all that has been written so far and be positioned at its end.
    pub fn continue_in(&mut self, file: File) {
        self.file = file;
    }

    pub fn is_pipe(&self) -> bool {
        self.layout.is_none()
    }

    /// Where in the file the next record goes.
    pub fn offset(&self) -> u64 {
        self.layout.as_ref().map_or(0, |layout| layout.data_offset) + self.data_bytes
    }

    /// Appends records. They are written at once, without buffering.
    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        let end = self.offset();
        let Some(layout) = self.layout.as_ref().filter(|layout| !layout.early.0.is_empty()) else {
            self.file.write_all(records)?;
            self.data_bytes += records.len() as u64;
            return Ok(());
        };
        // The new records overwrite the table of features, so the header first has to say that there are none.
        self.file.write_all_at(&layout.header(self.data_bytes, &FeatureTable::default(), UNFINISHED), 0)?;
        let table = layout.early.bytes();
        let written = self.file.write_all_at(records, end);
        let written = written.and_then(|()| self.file.write_all_at(&table, end + records.len() as u64));
        let mut kept = records.len();
        if written.is_err() {
            let room = self.file.metadata()?.len().saturating_sub(end + table.len() as u64);
            kept = whole_records(&records[..kept.min(room as usize)]);
            if self.file.write_all_at(&table, end + kept as u64).is_err() {
                return written;
            }
        }
        self.data_bytes += kept as u64;
        self.file.write_all_at(&layout.header(self.data_bytes, &layout.early, UNFINISHED), 0).and(written)
    }

    /// Call it after a failed write too: it marks where the whole records end.
    pub fn finish(self) -> io::Result<()> {
        self.finish_with(Features::default()).map(drop)
    }

    /// Adds the features that were not known at the start. Gives the file, unless it is a pipe.
    pub fn finish_with(self, mut last: Features) -> io::Result<Option<File>> {
        let Some(mut layout) = self.layout else { return Ok(None) };
        last.0.extend(std::mem::take(&mut layout.late.0));
        let (end, mut table, mut sections) = (layout.data_offset + self.data_bytes, layout.early.clone(), Vec::new());
        if table.0.is_empty() {
            // The size goes in first, in case there is no room for the features.
            self.file.write_all_at(&layout.header(self.data_bytes, &table, (0, 0)), 0)?;
        }
        let start = end + FeatureTable::ENTRY_BYTES * (table.0.len() + last.0.len()) as u64;
        table.place(&last, start, &mut sections);
        self.file.write_all_at(&sections, start)?;
        self.file.write_all_at(&table.bytes(), end)?;
        self.file.write_all_at(&layout.header(self.data_bytes, &table, (0, 0)), 0)?;
        Ok(Some(self.file))
    }
}

/// Adds a section to a finished file, which is open to read and write, or replaces one. After a failure the
/// file reads as before.
pub fn add_feature(file: &File, feature: u8, section: &[u8]) -> io::Result<()> {
    const BITS_OFFSET: u64 = FILE_HEADER_BYTES as u64 - 32;
    let length = file.metadata()?.len();
    let read = |(offset, size): (u64, u64)| {
        let fits = offset.checked_add(size).is_some_and(|end| end <= length);
        let mut bytes = vec![0; if fits { size as usize } else { return Err(io::ErrorKind::UnexpectedEof.into()) }];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    };
    let header: Vec<u64> = Cursor(&read((0, FILE_HEADER_BYTES as u64))?).rest_as_u64s().collect();
    if header[..2] != [MAGIC, FILE_HEADER_BYTES as u64] || header[6] == 0 {
        return Err(io::Error::other("it is not a finished perf.data file"));
    }
    let end = header[5].saturating_add(header[6]);
    let present: Vec<u8> =
        (0..=u8::MAX).filter(|&bit| header[9 + usize::from(bit / 64)] >> (bit % 64) & 1 == 1).collect();
    let entries: Vec<u64> =
        Cursor(&read((end, FeatureTable::ENTRY_BYTES * present.len() as u64))?).rest_as_u64s().collect();
    let mut table =
        FeatureTable(present.into_iter().zip(entries.chunks(2).map(|entry| (entry[0], entry[1]))).collect());

    // The table grows by one entry. Any section in its way is moved to the end of the file, with the new section.
    let (table_end, mut moved) = (end + FeatureTable::ENTRY_BYTES * (table.0.len() as u64 + 1), Features::default());
    for (&other, &place) in table.0.iter().filter(|(_, (offset, _))| (end..table_end).contains(offset)) {
        moved.0.insert(other, read(place)?);
    }
    moved.0.insert(feature, section.to_vec());
    let (start, mut sections) = (length.max(table_end), Vec::new());
    table.place(&moved, start, &mut sections);
    file.write_all_at(&sections, start)?;
    file.write_all_at(&table.bytes(), end)?;
    file.write_all_at(&built(|out| table.bits().into_iter().fold(out, Put::u64)), BITS_OFFSET)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::{Ending, Reader, emit, sideband};
    use super::*;

    fn with_string(feature: u8, text: &str) -> Features {
        let mut features = Features::default();
        features.set_string(feature, text);
        features
    }

    /// The number of records, the features' numbers, and the ending.
    fn contents(path: &Path) -> (usize, Features, Ending) {
        let (mut reader, mut count) = (Reader::open(File::open(path).unwrap()).unwrap(), 0);
        while reader.next_record().unwrap().is_some() {
            count += 1;
        }
        assert_eq!(reader.private.unwrap(), b"own");
        (count, reader.features, reader.ending)
    }

    #[test]
    fn a_file_of_samples_has_its_features_at_every_stage() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut round) = (folder.path().join("perf.data"), Vec::new());
        emit::mark(&mut round, sideband::FINISHED_ROUND);
        let features = with_string(features::ARCH, "early");
        let preamble = Preamble { attrs: vec![Attr::default()], private: b"own".to_vec(), features };
        let file = File::create_new(&path).unwrap();
        let mut writer = Writer::for_samples(Medium::File(file), preamble).unwrap();
        for written in 1..4 {
            writer.write(&round).unwrap();
            let (count, features, ending) = contents(&path);
            assert_eq!(
                (count, features.string(features::ARCH).unwrap(), ending),
                (written, "early".into(), Ending::Unfinished)
            );
        }
        let file = writer.finish_with(with_string(features::VERSION, "late")).unwrap().unwrap();
        for names in [&b"first"[..], b"second"] {
            add_feature(&file, features::NAMES, names).unwrap();
            let (count, features, ending) = contents(&path);
            assert_eq!((count, &features.0[&features::NAMES][..], ending), (3, names, Ending::Whole));
            assert_eq!(
                [features::ARCH, features::VERSION].map(|feature| features.string(feature).unwrap()),
                ["early", "late"]
            );
        }
    }
}
