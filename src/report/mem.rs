//! What `mem report` has to say: its own overview, perf's tables, and a row for each sample.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Overview {
    /// In JSON, this, `samples` and `notes` are written by the [`super::locality::Locality`] around the overview.
    #[serde(skip)]
    pub sampler: &'static str,
    #[serde(skip)]
    pub samples: u64,
    /// The samples that are marked as neither a load nor a store. If they have an address, they still count towards
    /// functions and objects.
    pub other_operations: u64,
    /// Quicker loads were not sampled.
    pub least_latency: Option<u64>,
    pub loads: Accesses,
    pub stores: Accesses,
    pub ranked_by: Ranking,
    pub functions: Vec<Function>,
    /// The number of functions, including those that are not listed.
    pub function_count: usize,
    pub objects: Vec<Object>,
    pub object_count: usize,
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ranking {
    LoadLatency,
    /// Where no load has a latency.
    Samples,
}

/// All loads or all stores.
#[derive(Debug, Serialize)]
pub struct Accesses {
    pub samples: u64,
    pub latency: Option<Latency>,
    /// Nearest first.
    pub levels: Vec<Level>,
}

#[derive(Debug, Serialize)]
pub struct Level {
    pub level: &'static str,
    pub samples: u64,
    /// This level's share of all loads, or of all stores, from 0 to 1.
    pub share: f64,
    pub latency: Option<Latency>,
}

/// In cycles, over the samples that have one. Percentiles are exact, by nearest rank.
#[derive(Debug, Serialize)]
pub struct Latency {
    pub samples: u64,
    /// Their share of the summed latency of all loads, or of all stores, from 0 to 1.
    pub share: f64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

/// The accesses of a function, or to an object.
#[derive(Debug, Serialize)]
pub struct Usage {
    pub loads: u64,
    pub stores: u64,
    /// Samples with an address that are neither loads nor stores, such as page faults.
    pub others: u64,
    /// Its share of the samples of all functions, or of all objects, from 0 to 1.
    pub share: f64,
    /// The latency of its loads. `levels` also describes loads only.
    pub latency: Option<Latency>,
    /// The level with the most load latency or, if no load was timed, with the most loads.
    pub main_level: Option<&'static str>,
    pub levels: Vec<Level>,
}

#[derive(Debug, Serialize)]
pub struct Function {
    pub function: Option<String>,
    pub binary: Option<String>,
    /// Its costliest line, as `file:line`.
    pub source: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Serialize)]
pub struct Object {
    /// A global or a field of one, or else a type and its field.
    pub name: Option<String>,
    pub region: &'static str,
    /// The mapped file.
    pub file: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// perf's tables, one for each event that has samples.
pub struct Tables<Rows> {
    pub lost_samples: u64,
    /// The keys that have one value in every row, and so no column.
    pub fixed: Vec<(&'static str, String)>,
    pub sort_order: Option<String>,
    pub time_span: Option<String>,
    /// What [`Cell::Text`] and [`Cell::Location`] refer to.
    pub texts: Vec<String>,
    pub tables: Vec<Table>,
    /// The rows of all the tables. Each table has a range of them.
    pub rows: Rows,
}

pub struct Table {
    pub event: String,
    pub samples: u64,
    pub total_weight: u64,
    pub columns: Vec<Column>,
    pub rows: std::ops::Range<usize>,
}

pub struct Column {
    pub title: &'static str,
    pub width: usize,
    pub shape: Shape,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Shape {
    Figure,
    /// A percentage under each of these titles.
    Parts(Vec<&'static str>),
    /// Filled to its width even at the end of a line.
    Padded,
    Ragged,
}

/// Supplies the cells of the tables. There may be millions of rows, so each cell is worked out on demand.
pub trait Rows: Sync {
    /// `part` counts within [`Shape::Parts`], and is otherwise 0.
    fn cell(&self, table: usize, row: usize, column: usize, part: usize) -> Cell;

    /// Sets `bit` for each row whose cell in this column may differ from that of the row before it. `marks` has one
    /// word for each row from `first_row` on. Its first word is left alone.
    fn mark_changes(&self, table: usize, first_row: usize, column: usize, marks: &mut [u64], bit: u64);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Percent(f64),
    Mean(f64),
    Count(u64),
    Number(u64),
    Text(u32),
    Location(Location),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    /// perf's letter for the privilege level.
    pub level: u8,
    pub address: u64,
    /// The position of the symbol's name in [`Tables::texts`], and the offset in the symbol.
    pub symbol: Option<(u32, u64)>,
    /// perf's letter for where symbols came from, under `-v`.
    pub origin: Option<u8>,
}

pub struct RawSample<'a> {
    pub pid: u32,
    pub tid: u32,
    pub ip: u64,
    pub address: u64,
    pub physical: u64,
    pub page_size: u64,
    pub weight: u64,
    pub source: u64,
    pub binary: Option<&'a str>,
    pub symbol: Option<&'a str>,
}

/// Formats a page size as perf does.
pub fn page_size_name(size: u64) -> String {
    match [(30, 'G'), (20, 'M'), (10, 'K')].into_iter().find(|(shift, _)| size >> shift > 1) {
        Some((shift, unit)) => format!("{}{unit}", size >> shift),
        None if size == 0 => "N/A".to_owned(),
        None => format!("{size}B"),
    }
}
