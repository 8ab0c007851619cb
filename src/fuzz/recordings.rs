//! The targets that read a recording.
//!
//! `perf_data` takes a whole file. Compression and checksums keep it out of the stored names and the batches of
//! samples, so `stored_names` and `own_records` unpack those from a fixture, edit them, and pack them again.

use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::edits::Documents;
use super::saved;
use crate::perfdata::emit::Emitter;
use crate::perfdata::jvm::JvmRecord;
use crate::perfdata::sideband::TEXT_POKE;
use crate::perfdata::supplement::{Batch, Fact, Supplement};
use crate::perfdata::walk::{Opened, Record, Records};
use crate::perfdata::{Sampling, add_feature, features};
use crate::recording::spe::{self, Core};

/// The kept inputs refer to these lists by position, so their order and their lengths must stay.
const COUNT_READERS: [&str; 4] =
    ["stat report", "stat report --per-cache -x,", "stat report -A --format html", "topology"];
const SAMPLE_READERS: [&str; 12] = [
    "c2c report",
    "c2c report --format html",
    "c2c report --stdio --show-all -NN -c pid,tid,iaddr,dso",
    "mem report",
    "mem report --stdio",
    "mem report --sort comm,dso,time,socket,phys_daddr,type",
    "mem report -D",
    "export",
    "c2c report --format sarif --fail-on false-sharing,true-sharing --threshold 0",
    "mem report --format html",
    "mem report --format markdown --fail-on any",
    "mem report -v --format json",
];
const FIXTURES: [&str; 8] = [
    "samples-3/cpp-sharing",
    "samples-3/rust-scattered",
    "samples-3/cpp-strided",
    "samples-3/go-chase",
    "samples-3/java-sharing",
    "samples-3/java-chase",
    "samples-2/ptrace",
    "samples-1/timer",
];
/// The position in a file's header of the size of its records.
const DATA_SIZE_OFFSET: usize = 48;

/// Runs a command on a recording, and returns whether it made a report.
fn read(reader: &str, input: &Path) -> bool {
    let words = ["percache"].into_iter().chain(reader.split(' ')).chain(["-o", "/dev/null", "-i"]).map(OsString::from);
    let result = crate::cli::dispatch(words.chain([input.into()]).collect());
    result.inspect_err(|error| assert!(!error.is::<clap::Error>(), "{error}")).is_ok()
}

/// The first byte picks the command that reads the rest.
pub fn perf_data(bytes: &[u8]) {
    let Some((&reader, bytes)) = bytes.split_first() else { return };
    let readers = [&COUNT_READERS[..], &SAMPLE_READERS].concat();
    read(readers[usize::from(reader) % readers.len()], saved(bytes, ".data").path());
}

#[derive(Serialize, Deserialize)]
enum OwnRecord {
    Batch(Batch),
    Fact(Fact),
    Jvm(JvmRecord),
}

impl OwnRecord {
    fn read(record: Record) -> Option<Self> {
        match Supplement::read(record.body).filter(|_| record.kind == TEXT_POKE)? {
            _ if JvmRecord::is_in(record.body) => JvmRecord::read(record.body).map(Self::Jvm),
            Supplement::Batch(packed) => packed.unpack().map(Self::Batch),
            Supplement::Fact(fact) => Some(Self::Fact(fact)),
            Supplement::Code(_) => None,
        }
    }

    fn write(&self, out: &mut Emitter) {
        match self {
            Self::Batch(batch) => {
                batch.write(&mut zstd::bulk::Compressor::default(), out).expect("zstd takes any bytes")
            }
            Self::Fact(fact) => fact.write(out),
            Self::Jvm(record) => record.write(out),
        }
    }
}

/// A recording, taken apart.
struct Fixture {
    bytes: Vec<u8>,
    sampling: Sampling,
    features: features::Features,
    data: Range<usize>,
    /// Where each of `records` is in `bytes`.
    record_spans: Vec<Range<usize>>,
    records: Documents,
    names: Documents,
}

impl Fixture {
    fn chosen_by(choice: u8) -> &'static Self {
        static OPENED: [OnceLock<Fixture>; FIXTURES.len()] = [const { OnceLock::new() }; _];
        let position = usize::from(choice) % FIXTURES.len();
        let path = || format!("{}/tests/fixtures/{}.data", env!("CARGO_MANIFEST_DIR"), FIXTURES[position]);
        OPENED[position].get_or_init(|| Self::open(&path()).expect("the fixture is whole"))
    }

    fn open(path: &str) -> anyhow::Result<Self> {
        let (bytes, opened) = (fs::read(path)?, Opened::new(File::open(path)?)?);
        let data = opened.data.span.start as usize..opened.data.span.end as usize;
        let (mut rest, mut record_spans, mut records) = (Records(&bytes[data.clone()]), Vec::new(), Vec::new());
        while let (start, Some(record)) = (data.end - rest.0.len(), rest.next()) {
            if let Some(own) = OwnRecord::read(record) {
                record_spans.push(start..data.end - rest.0.len());
                records.push(serde_json::to_value(own)?);
            }
        }
        let names = serde_json::from_slice(&zstd::decode_all(&opened.features.0[&features::NAMES][4..])?)?;
        let (records, names) = (Documents::new(records), Documents::new(vec![names]));
        let sampling = opened.attrs[0].sampling.unwrap_or_default();
        Ok(Self { bytes, sampling, features: opened.features, data, record_spans, records, names })
    }

    fn with_edited_names(&self, edits: &[u8]) -> anyhow::Result<tempfile::NamedTempFile> {
        let file = saved(&self.bytes, ".data");
        if let Some((_, names)) = self.names.edited(edits).pop_first() {
            let version = &self.features.0[&features::NAMES][..4];
            let packed = zstd::bulk::compress(&serde_json::to_vec(&names)?, 1)?;
            add_feature(file.as_file(), features::NAMES, &[version, &packed].concat())?;
        }
        Ok(file)
    }

    /// A record that an edit makes null is left out. One that no longer fits its type stays as it was.
    fn with_edited_records(&self, edits: &[u8]) -> anyhow::Result<tempfile::NamedTempFile> {
        let (mut bytes, mut copied) = (Vec::new(), 0);
        for (position, value) in self.records.edited(edits) {
            let Ok(record) = serde_json::from_value::<Option<OwnRecord>>(value) else { continue };
            let span = &self.record_spans[position];
            bytes.extend(&self.bytes[std::mem::replace(&mut copied, span.end)..span.start]);
            record.inspect(|it| it.write(&mut Emitter { out: &mut bytes, sampling: self.sampling, time: 0 }));
        }
        bytes.extend(&self.bytes[copied..self.data.end]);
        // The features move with the end of the records. So the header's list of them is cleared, and each is added.
        let data_size = (bytes.len() - self.data.start) as u64;
        bytes[DATA_SIZE_OFFSET..][..8].copy_from_slice(&data_size.to_ne_bytes());
        bytes[DATA_SIZE_OFFSET + 24..][..32].fill(0);
        let file = saved(&bytes, ".data");
        self.features.0.iter().try_for_each(|(&feature, section)| add_feature(file.as_file(), feature, section))?;
        Ok(file)
    }
}

/// The first byte picks a fixture, and the second a command. The rest are edits.
fn read_edited(bytes: &[u8], edit: fn(&Fixture, &[u8]) -> anyhow::Result<tempfile::NamedTempFile>) -> bool {
    let [fixture, reader, edits @ ..] = bytes else { return false };
    let file = edit(Fixture::chosen_by(*fixture), edits).expect("TMPDIR has room");
    read(SAMPLE_READERS[usize::from(*reader) % SAMPLE_READERS.len()], file.path())
}

/// Edits to the names, types and loops that a recording stores.
pub fn stored_names(bytes: &[u8]) {
    read_edited(bytes, Fixture::with_edited_names);
}

/// Edits to a recording's batches of samples, its facts, and its records of a JVM.
pub fn own_records(bytes: &[u8]) {
    read_edited(bytes, Fixture::with_edited_records);
}

/// The packets of an Arm SPE trace, as each family of cores means them.
pub fn spe_packets(bytes: &[u8]) {
    let cores = [0, 0x410f_d0c0, 0xc00f_ac40, 0x480f_d060].map(|midr| Core::new(midr, u64::MAX));
    let mut records = spe::records(bytes);
    for record in records.by_ref() {
        std::hint::black_box(cores.map(|core| record.data_source(core)));
    }
    assert!(records.left_over() <= bytes.len());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise the fuzzer would only ever try the code that refuses a damaged file.
    #[test]
    fn a_fixture_that_is_packed_again_gives_the_same_findings() {
        let lines = |path: &Path| format!("{:?}", crate::read_contended_lines(path).unwrap());
        for choice in [0, 4] {
            let fixture = Fixture::chosen_by(choice);
            let expected = lines(saved(&fixture.bytes, ".data").path());
            assert!(expected.contains("FalseSharing"), "{expected}");
            // Each of these replaces a whole document with itself.
            let copy = |position: usize| {
                let [low, high] = (position as u16).to_le_bytes();
                let place = (0x8000..=u16::MAX).find(|&it| usize::from(it) % fixture.record_spans.len() == position);
                [[0, 0], place.unwrap().to_le_bytes(), [10, 0], [low, high]].concat()
            };
            let edits: Vec<u8> = (0..fixture.record_spans.len()).flat_map(copy).collect();
            assert_eq!(lines(fixture.with_edited_records(&edits).unwrap().path()), expected);
            assert_eq!(lines(fixture.with_edited_names(&copy(0)).unwrap().path()), expected);
        }
    }
}
