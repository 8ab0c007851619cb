//! The contended lines of a recording.

use std::path::Path;

use super::{Error, ErrorKind, open};
use crate::analysis::contention::{self, FindingsError};
use crate::recording::Recording;
use crate::report::findings::{self, Finding};
use crate::symbols::Search;

/// Why threads fight over a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// They use different bytes, so padding helps.
    FalseSharing,
    /// They use the same bytes.
    TrueSharing,
    /// The samples cannot decide.
    Unknown,
}

/// A finding of `percache c2c`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ContendedLine {
    /// Whether padding would help.
    pub verdict: Verdict,
    /// Of the line's first byte.
    pub address: u64,
    /// The variable, if it is a global with a name.
    pub symbol: Option<String>,
    /// Its share of its program's samples, from 0 to 100.
    pub percent: f64,
    /// Who uses which bytes.
    pub accesses: Vec<LineAccess>,
    /// What to change, in the program's own language.
    pub fix: Option<String>,
}

/// One place in the code that uses some bytes of a line. What the recording does not show is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineAccess {
    /// From the start of the line.
    pub offset: u64,
    /// In bytes.
    pub size: Option<u64>,
    /// False if it only reads.
    pub writes: bool,
    /// The IDs of the threads.
    pub threads: Vec<u32>,
    /// Such as `table[3].stats.hits`.
    pub field: Option<String>,
    /// The user's own function, where the access is inside a library.
    pub function: Option<String>,
    /// As `file:line`.
    pub source: Option<String>,
}

fn line(finding: Finding) -> ContendedLine {
    let access = |findings::LineAccess { offset, size, writes, tids, field, function, source, .. }| LineAccess {
        offset,
        size,
        writes,
        threads: tids,
        field: field.map(|path| path.to_string()),
        function,
        source,
    };
    ContendedLine {
        verdict: match finding.verdict {
            findings::Verdict::FalseSharing => Verdict::FalseSharing,
            findings::Verdict::TrueSharing => Verdict::TrueSharing,
            findings::Verdict::Unknown => Verdict::Unknown,
        },
        address: finding.address,
        symbol: finding.symbol,
        percent: finding.percent,
        accesses: finding.accesses.into_iter().map(access).collect(),
        fix: finding.fix,
    }
}

/// The contended lines, worst first, of a recording from `percache c2c record` or `perf c2c record`.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/samples-1/timer.data");
/// let lines = percache::read_contended_lines(path)?;
/// assert_eq!(lines[0].verdict, percache::Verdict::FalseSharing);
/// for access in &lines[0].accesses {
///     println!("{:?} at byte {}, in {:?}", access.field, access.offset, access.source);
/// }
/// # Ok::<(), percache::Error>(())
/// ```
///
/// # Errors
///
/// If the file is not a recording of such samples. Also if it shows no line but saw too little to judge, so that an
/// empty list means a clean run.
pub fn read_contended_lines(path: impl AsRef<Path>) -> Result<Vec<ContendedLine>, Error> {
    let path = path.as_ref();
    let recording = Recording::open(open(path)?, None).map_err(FindingsError::File);
    let found = recording.and_then(|recording| contention::findings_of(&recording, Search::default(), &[]));
    let found = found.map_err(|error| Error::of_findings(path, error))?;
    match found.why_absence_is_no_proof().filter(|_| found.lines.is_empty()) {
        Some(reason) => Err(Error::in_file(ErrorKind::CannotJudge, path, format!("cannot be judged\n{reason}"))),
        None => Ok(found.lines.into_iter().map(line).collect()),
    }
}
