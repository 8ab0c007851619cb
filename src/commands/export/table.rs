//! Collects rows, and writes them as Parquet one row group at a time.
//!
//! Parquet stores columns, so the values of a group are buffered by column. Each distinct text is buffered only once.

use std::borrow::Cow;
use std::fs::File;
use std::sync::Arc;

use foldhash::HashMap;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::ExportError;
use super::schema::{self, COLUMNS, Column, ColumnType};
use crate::sys::Signals;

const ROWS_PER_GROUP: usize = 100_000;
const TEXT_BYTES_PER_GROUP: usize = 8 << 20;
/// Longer texts are cut. Every row repeats its texts, so a long command line would slow down each one.
const MAX_TEXT_BYTES: usize = 4096;
const ROWS_PER_BATCH: usize = 4096;

/// One column of the rows that are not written yet.
#[derive(Default)]
struct Values {
    /// By row, 1 if it has a value. Rows after the last value are left out.
    present: Vec<i16>,
    /// The bits of numbers, or positions in `texts`.
    words: Vec<u64>,
    texts: Vec<ByteArray>,
    positions: HashMap<String, u64>,
}

/// Writes rows to a Parquet file. A column that a row does not set is null.
pub struct Table {
    writer: SerializedFileWriter<File>,
    columns: Vec<Values>,
    /// The columns that all rows have in common, each with its word or its text.
    constants: Vec<(Column, u64, Option<ByteArray>)>,
    pending_rows: usize,
    text_bytes: usize,
    rows: u64,
    signals: Option<Signals>,
}

fn kind_of(column: Column) -> ColumnType {
    COLUMNS[column as usize].1
}

fn bounded(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let start = (0..=MAX_TEXT_BYTES - '…'.len_utf8()).rev().find_map(|end| text.get(..end));
    format!("{}…", start.unwrap_or_default()).into()
}

/// `None` for a number that the column cannot hold, as from a damaged recording.
fn word(column: Column, number: i128) -> Option<u64> {
    match kind_of(column) {
        ColumnType::Int => i32::try_from(number).ok().map(|number| number as u64),
        ColumnType::Long | ColumnType::Timestamp => i64::try_from(number).ok().map(|number| number as u64),
        ColumnType::Unsigned | ColumnType::Flag => number.try_into().ok(),
        ColumnType::Text | ColumnType::Real => unreachable!("{column:?} holds no whole numbers"),
    }
}

impl Table {
    /// If `signals` is given, a signal that asks percache to stop makes [`Self::end_row`] fail.
    pub fn new(file: File, signals: Option<Signals>) -> Result<Self> {
        // Indexes of pages would stay in memory until the end, and groups are small enough without them.
        let properties = WriterProperties::builder()
            .set_created_by(format!("percache version {}", env!("CARGO_PKG_VERSION")))
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_data_page_row_count_limit(ROWS_PER_GROUP)
            .set_dictionary_page_size_limit(256 << 10);
        Ok(Self {
            writer: SerializedFileWriter::new(file, schema::schema()?, Arc::new(properties.build()))?,
            columns: COLUMNS.iter().map(|_| Values::default()).collect(),
            constants: Vec::new(),
            pending_rows: 0,
            text_bytes: 0,
            rows: 0,
            signals,
        })
    }

    pub fn text_of_all(&mut self, column: Column, text: Option<&str>) {
        self.constants.extend(text.map(|text| (column, 0, Some(bounded(text).as_ref().into()))));
    }

    pub fn number_of_all(&mut self, column: Column, number: Option<u64>) {
        self.constants.extend(number.and_then(|number| word(column, number.into())).map(|word| (column, word, None)));
    }

    fn put(&mut self, column: Column, word: u64) {
        let values = &mut self.columns[column as usize];
        debug_assert!(values.present.len() <= self.pending_rows, "{column:?} is set twice");
        values.present.resize(self.pending_rows, 0);
        values.present.push(1);
        values.words.push(word);
    }

    pub fn number(&mut self, column: Column, number: Option<impl Into<i128>>) {
        if let Some(word) = number.and_then(|number| word(column, number.into())) {
            self.put(column, word);
        }
    }

    pub fn real(&mut self, column: Column, number: Option<f64>) {
        debug_assert_eq!(kind_of(column), ColumnType::Real);
        if let Some(number) = number.filter(|number| number.is_finite()) {
            self.put(column, number.to_bits());
        }
    }

    pub fn text(&mut self, column: Column, text: Option<&str>) {
        debug_assert_eq!(kind_of(column), ColumnType::Text);
        let Some(text) = text.map(bounded) else { return };
        let (text, values) = (text.as_ref(), &mut self.columns[column as usize]);
        let repeated = values.words.last().filter(|&&last| values.texts[last as usize].data() == text.as_bytes());
        let position = repeated.or_else(|| values.positions.get(text)).copied().unwrap_or_else(|| {
            values.positions.insert(text.to_owned(), values.texts.len() as u64);
            values.texts.push(text.into());
            self.text_bytes += text.len();
            values.texts.len() as u64 - 1
        });
        self.put(column, position);
    }

    pub fn end_row(&mut self) -> Result<(), ExportError> {
        (self.pending_rows, self.rows) = (self.pending_rows + 1, self.rows + 1);
        if self.pending_rows == ROWS_PER_GROUP || self.text_bytes > TEXT_BYTES_PER_GROUP {
            self.write_group()?;
        }
        let signals = self.signals.as_ref().filter(|_| self.rows.is_multiple_of(ROWS_PER_BATCH as u64));
        signals.and_then(Signals::next_stop).map_or(Ok(()), |signal| Err(ExportError::Stopped(signal.number)))
    }

    fn write_group(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.pending_rows);
        let mut group = self.writer.next_row_group()?;
        for (position, values) in self.columns.iter_mut().enumerate() {
            let Some(mut column) = group.next_column()? else { break };
            let mut constant = Values::default();
            let values = match self.constants.iter().find(|(column, ..)| *column as usize == position) {
                Some((_, word, text)) => {
                    (constant.present, constant.words) = (vec![1; rows], vec![*word; rows]);
                    constant.texts.extend(text.clone());
                    &mut constant
                }
                None => values,
            };
            values.write(column.untyped(), rows)?;
            column.close()?;
        }
        self.text_bytes = 0;
        group.close().map(drop)
    }

    /// Returns the number of rows.
    pub fn finish(mut self, notes: &[String]) -> Result<u64> {
        if self.pending_rows > 0 {
            self.write_group()?;
        }
        let notes = serde_json::Value::from(notes).to_string();
        for (key, value) in [("percache.schema", schema::VERSION.to_string()), ("percache.notes", notes)] {
            self.writer.append_key_value_metadata(KeyValue::new(key.to_owned(), value));
        }
        self.writer.close().map(|_| self.rows)
    }
}

impl Values {
    /// Writes the buffered values to the column, and clears them.
    fn write(&mut self, column: &mut ColumnWriter, rows: usize) -> Result<()> {
        self.present.resize(rows, 0);
        match column {
            ColumnWriter::BoolColumnWriter(column) => self.batches(column, |word| word != 0),
            ColumnWriter::Int32ColumnWriter(column) => self.batches(column, |word| word as i32),
            ColumnWriter::Int64ColumnWriter(column) => self.batches(column, |word| word as i64),
            ColumnWriter::DoubleColumnWriter(column) => self.batches(column, f64::from_bits),
            ColumnWriter::ByteArrayColumnWriter(column) => {
                self.batches(column, |word| self.texts[word as usize].clone())
            }
            _ => unreachable!("the schema has no other type"),
        }?;
        self.present.clear();
        self.words.clear();
        self.texts.clear();
        self.positions.clear();
        Ok(())
    }

    fn batches<T: DataType>(&self, column: &mut ColumnWriterImpl<T>, value_of: impl Fn(u64) -> T::T) -> Result<()> {
        let (mut words, mut batch) = (self.words.iter().copied(), Vec::new());
        for levels in self.present.chunks(ROWS_PER_BATCH) {
            batch.clear();
            batch.extend(words.by_ref().take(levels.iter().filter(|&&level| level == 1).count()).map(&value_of));
            column.write_batch(&batch, Some(levels), None)?;
        }
        Ok(())
    }
}
