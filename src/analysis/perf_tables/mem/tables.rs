//! Builds perf's tables, one for each event: their totals, columns and cells.
//!
//! The sorted rows are split by event, and each column is measured for its width. Cells are not stored. The renderer
//! asks for them one at a time, through [`Rows`].

use foldhash::HashMap;

use super::aggregate::{Extra, Extras, Row, RowTable, aggregate_samples};
use super::catalog::Catalog;
use super::labels::{ADDRESS_WIDTH, Labeller};
use super::layout::{CpuFamily, Field, Figure, Key, Layout, Weight};
use super::order::Order;
use crate::analysis::locality::filter::Filter;
use crate::analysis::locality::symbolizer::{MappingRef, SampleSymbolizer, symbol_source_letter};
use crate::disasm::Arch;
use crate::perfdata::{PerfDataError, Sampler, features};
use crate::recording::{Recording, is_kernel_address};
use crate::report::mem::{Cell, Column, Location, Rows, Shape, Table, Tables};
use crate::report::percent;

/// The number of a symbol's name in the catalog, the length of that name, and an address's offset in the symbol.
type DataSymbol = (u32, usize, u64);

/// The width of each percentage in a breakdown.
const PART_WIDTH: usize = 7;

pub struct TableRequest {
    pub layout: Layout,
    /// Rows with a smaller overhead, in percent, are left out.
    pub least_percent: f64,
    pub is_verbose: bool,
    pub has_separator: bool,
}

/// How to get the cells of a column.
enum CellSource {
    Figure(Figure),
    /// A breakdown, with only those parts that some sample of the table has.
    Parts(Vec<Extra>),
    Weight(Weight),
    TotalWeight(Weight),
    Context(usize),
    DataSymbol,
    DataLine,
    Physical,
}

pub struct TableRows<'a> {
    catalog: Catalog<'a>,
    rows: Vec<Row>,
    extras: Extras,
    /// For each table, its total weight and its columns.
    tables: Vec<(u64, Vec<CellSource>)>,
    /// The symbol at each data address whose mapping may have symbols.
    symbols: HashMap<(MappingRef<'a>, u64), Option<DataSymbol>>,
    has_addresses: bool,
}

/// Removes the columns that a filter leaves with a single value, unless no key would remain. Returns the title and
/// value of each such column, for the table's heading.
fn take_fixed(layout: &mut Layout, filter: &Filter) -> Vec<(&'static str, String)> {
    let fixed = |field: &Field| {
        let (title, list) = match field {
            Field::Key(Key::Symbol) => ("symbol", &filter.symbols),
            Field::Key(Key::Binary) => ("dso", &filter.binaries),
            Field::Key(Key::Command) => ("comm", &filter.commands),
            _ => return None,
        };
        (list.len() == 1).then(|| (title, list[0].clone()))
    };
    let all = layout.columns.iter().filter_map(fixed).collect();
    if layout.columns.iter().any(|field| matches!(field, Field::Key(_)) && fixed(field).is_none()) {
        layout.columns.retain(|field| fixed(field).is_none());
    }
    all
}

fn family(recording: &Recording) -> CpuFamily {
    match recording.features.string(features::ARCH).unwrap_or_default() {
        _ if recording.setting.arch == Some(Arch::Arm64) => CpuFamily::Arm,
        name if name.starts_with("ppc") || recording.setting.sampler == Sampler::Power => CpuFamily::Power,
        _ => CpuFamily::X86,
    }
}

/// Returns the tables, and a note if some row mixes samples whose levels or snoops would print differently.
pub fn tables<'a>(
    symbolizer: &'a SampleSymbolizer<'a>,
    filter: &'a Filter,
    request: TableRequest,
) -> Result<(Tables<TableRows<'a>>, Option<String>), PerfDataError> {
    let TableRequest { mut layout, least_percent, is_verbose, has_separator } = request;
    let recording = symbolizer.recording;
    let family = family(recording);
    let fixed = take_fixed(&mut layout, filter);
    if family == CpuFamily::Arm {
        let pipeline = [Key::Weight(Weight::Pipeline), Key::TotalWeight(Weight::Pipeline)].map(Field::Key);
        for fields in [&mut layout.columns, &mut layout.order] {
            fields.retain(|field| !pipeline.contains(field));
        }
    }
    if layout.has(Key::Symbol) || layout.has(Key::SymbolOffset) {
        layout.order.push(Field::Key(Key::SymbolIdentity));
    }
    let unnamed_width = if has_separator || !filter.binaries.is_empty() { 0 } else { 16 };
    let RowTable { catalog, mut rows, extras, mixes_texts, .. } =
        aggregate_samples(recording, filter, &layout, Labeller { symbolizer, is_verbose, unnamed_width })?;
    Order::new(&layout, &catalog, &extras).sort(&mut rows);

    let has_addresses = layout.has(Key::DataSymbol);
    let symbols = HashMap::default();
    let mut all = TableRows { catalog, rows: Vec::new(), extras, tables: Vec::new(), symbols, has_addresses };
    let (mut tables, mut start, mut kept) = (Vec::new(), 0, 0);
    while let Some(first) = rows.get(start) {
        let context = |row: &Row| &all.catalog.contexts[row.context as usize];
        let event = context(first).event;
        let own = &rows[start..][..rows[start..].partition_point(|row| context(row).event == event)];
        let shown = &own[..own.partition_point(|row| !context(row).is_hidden)];
        let total_weight = all.total(own, Extra::Cost);
        let mut is_used = vec![false; all.catalog.contexts.len()];
        shown.iter().for_each(|row| is_used[row.context as usize] = true);
        let used: Vec<u32> = (0..).zip(is_used).filter_map(|(context, is_used)| is_used.then_some(context)).collect();
        let (columns, sources) =
            layout.columns.iter().map(|&field| all.column(field, family, own, shown, &used)).unzip();
        let samples = own.iter().map(|row| row.samples).sum();
        let shown = start..start + shown.len();
        let first_kept = kept;
        start += own.len();
        for position in shown {
            if least_percent == 0.0
                || percent(all.extras.get(&rows[position], Extra::Cost), total_weight) >= least_percent
            {
                if kept != position {
                    rows[kept] = rows[position];
                }
                kept += 1;
            }
        }
        let event = match recording.event_names.get(event as usize) {
            Some(name) if recording.trace_event() != Some(event) => name.clone(),
            _ => "memory".to_owned(),
        };
        tables.push(Table { event, samples, total_weight, columns, rows: first_kept..kept });
        all.tables.push((total_weight, sources));
    }
    all.rows = rows;

    let texts = std::mem::take(&mut all.catalog.texts).into_list();
    let note = mixes_texts.then(|| {
        "As in perf, some rows combine samples with different levels or snoop results, and are named after their \
         first sample. Those samples differ only in the newer fields of the data source. The view without --stdio \
         keeps them apart."
            .to_owned()
    });
    let lost_samples = recording.losses().samples.into_iter().max().unwrap_or(0);
    let sort_order = layout.sort_order;
    Ok((Tables { lost_samples, fixed, sort_order, time_span: None, texts, tables, rows: all }, note))
}

impl TableRows<'_> {
    fn total(&self, rows: &[Row], extra: Extra) -> u64 {
        rows.iter().fold(0, |total, row| total.saturating_add(self.extras.get(row, extra)))
    }

    /// `contexts` are those of the rows that are shown.
    fn column(
        &mut self,
        field: Field,
        family: CpuFamily,
        all: &[Row],
        shown: &[Row],
        contexts: &[u32],
    ) -> (Column, CellSource) {
        let (title, least) = field.heading(family);
        let key = match field {
            Field::Key(key) => key,
            Field::Figure(Figure::Breakdown(aspect)) => {
                let parts = (0..).map(|part| Extra::CostOf(aspect, part)).zip(aspect.parts());
                let (parts, titles): (Vec<_>, Vec<_>) = parts.filter(|(part, _)| self.total(all, *part) > 0).unzip();
                return (
                    Column { title, width: PART_WIDTH * parts.len(), shape: Shape::Parts(titles) },
                    CellSource::Parts(parts),
                );
            }
            Field::Figure(figure) => {
                return (Column { title, width: least, shape: Shape::Figure }, CellSource::Figure(figure));
            }
        };
        let (source, width) = match (key, self.catalog.position(key)) {
            (Key::Weight(weight), _) => (CellSource::Weight(weight), 0),
            (Key::TotalWeight(weight), _) => (CellSource::TotalWeight(weight), 0),
            (Key::DataSymbol, _) => (CellSource::DataSymbol, self.name_data(shown, false)),
            (Key::DataLine, _) => (CellSource::DataLine, self.name_data(shown, true)),
            (_, Some(position)) => {
                let widest = contexts.iter().map(|&context| self.catalog.entry(context, position).width).max();
                (CellSource::Context(position), widest.unwrap_or(0) as usize)
            }
            (_, None) => (CellSource::Physical, 0),
        };
        let shape = if key.is_padded() { Shape::Padded } else { Shape::Ragged };
        (Column { title, width: least.max(width), shape }, source)
    }

    /// Returns a row's cache line, as an address or, in shared memory, as an offset.
    fn line(&self, row: &Row) -> u64 {
        let shared = self.catalog.contexts[row.context as usize].data.0.filter(|data| data.shared_memory.is_some());
        let position = shared.filter(|_| self.has_addresses).map_or(row.address, |data| data.file_offset(row.address));
        position & !(self.catalog.labeller.symbolizer.recording.setting.line_size - 1)
    }

    /// Looks up the symbols of the data addresses or lines, and gives the width of their column.
    fn name_data(&mut self, rows: &[Row], of_lines: bool) -> usize {
        let mut width = if rows.is_empty() { 0 } else { ADDRESS_WIDTH };
        for row in rows {
            let data = self.catalog.contexts[row.context as usize].data;
            if data.0.is_some_and(|data| data.shared_memory.is_none() || !of_lines) {
                let address = if of_lines { self.line(row) } else { row.address };
                let symbol = self.symbols.entry((data, address)).or_insert_with(|| {
                    let symbol = self.catalog.labeller.symbolizer.symbol(data, address)?;
                    let length = symbol.name.len();
                    Some((self.catalog.texts.number(symbol.name), length, symbol.offset))
                });
                width = width.max(symbol.map_or(0, |(_, length, _)| ADDRESS_WIDTH + length + usize::from(of_lines)));
            }
        }
        width
    }

    #[inline(always)]
    fn location(&self, row: &Row, address: u64) -> Location {
        let context = &self.catalog.contexts[row.context as usize];
        let labeller = &self.catalog.labeller;
        let symbol = context.data.0.and_then(|_| *self.symbols.get(&(context.data, address))?);
        Location {
            level: context.level(),
            address,
            symbol: symbol.map(|(text, _, offset)| (text, offset)),
            origin: labeller.is_verbose.then(|| symbol_source_letter(context.data, symbol.is_some())),
        }
    }

    fn line_location(&self, row: &Row) -> Location {
        let context = &self.catalog.contexts[row.context as usize];
        let location = self.location(row, self.line(row));
        // Both kernel and user code may touch one line, so the letter comes from its address and not from the CPU mode.
        let level = if is_kernel_address(location.address) { b'k' } else { b'.' };
        Location { level: if context.data_file.is_none() { b'X' } else { level }, ..location }
    }
}

/// Sets `bit` in the mark of each row whose key differs from that of the row before it.
#[inline(always)]
fn mark_by<Key: PartialEq>(rows: &[Row], marks: &mut [u64], bit: u64, key: impl Fn(&Row) -> Key) {
    let Some(mut before) = rows.first().map(&key) else { return };
    for (row, mark) in rows.iter().zip(marks) {
        let own = key(row);
        *mark |= bit * u64::from(own != before);
        before = own;
    }
}

impl Rows for TableRows<'_> {
    fn mark_changes(&self, table: usize, first_row: usize, column: usize, marks: &mut [u64], bit: u64) {
        let rows = &self.rows[first_row..];
        match self.tables[table].1[column] {
            CellSource::Context(position) => {
                mark_by(rows, marks, bit, |row| self.catalog.entry(row.context, position).text);
            }
            CellSource::Weight(weight) => mark_by(rows, marks, bit, |row| row.weights.get(weight)),
            CellSource::Figure(Figure::Samples) => mark_by(rows, marks, bit, |row| row.samples),
            CellSource::Figure(Figure::Overhead | Figure::Period) => {
                mark_by(rows, marks, bit, |row| self.extras.get(row, Extra::Cost));
            }
            // The remaining kinds are rare, or differ in nearly every row.
            _ => marks.iter_mut().skip(1).for_each(|mark| *mark |= bit),
        }
    }

    #[inline(always)]
    fn cell(&self, table: usize, row: usize, column: usize, part: usize) -> Cell {
        let row = &self.rows[row];
        let (total, sources) = &self.tables[table];
        match sources[column] {
            CellSource::Context(position) => Cell::Text(self.catalog.entry(row.context, position).text),
            CellSource::Weight(weight) => Cell::Number(row.weights.get(weight)),
            CellSource::TotalWeight(weight) => Cell::Number(row.weights.get(weight).saturating_mul(row.samples)),
            CellSource::DataSymbol => Cell::Location(self.location(row, row.address)),
            CellSource::DataLine => Cell::Location(self.line_location(row)),
            CellSource::Physical => {
                let level = self.catalog.contexts[row.context as usize].level();
                Cell::Location(Location {
                    level,
                    address: self.extras.get(row, Extra::Physical),
                    symbol: None,
                    origin: None,
                })
            }
            CellSource::Parts(ref parts) => Cell::Percent(percent(self.extras.get(row, parts[part]), *total)),
            CellSource::Figure(figure) => {
                let sum = figure.sum().map_or(row.samples, |extra| self.extras.get(row, extra));
                match figure {
                    Figure::Samples | Figure::Period => Cell::Count(sum),
                    Figure::Mean(_) => Cell::Mean(sum as f64 / row.samples as f64),
                    _ => Cell::Percent(percent(sum, *total)),
                }
            }
        }
    }
}
