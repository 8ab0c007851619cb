//! A row for each sample of a recording of memory accesses.

use super::ExportError;
use super::position::Positions;
use super::schema::Column;
use super::table::Table;
use crate::accesses::Stream;
use crate::analysis::locality::{Annotated, Annotator, SampleSymbolizer};
use crate::analysis::recording_notes;
use crate::program::Symbolizer;
use crate::recording::{Recording, Sample};
use crate::symbols::Search;

fn put_sample(table: &mut Table, recording: &Recording, sample: &Sample, annotated: &Annotated) {
    let (tasks, setting) = (&recording.tasks, &recording.setting);
    let given = |number: u64| Some(number).filter(|&number| number != 0);
    table.text(Column::Event, recording.event_names.get(sample.event as usize).map(String::as_str));
    table.number(Column::Time, given(sample.time));
    table.number(Column::Period, given(sample.period));
    table.number(Column::Pid, Some(sample.pid));
    table.number(Column::Tid, Some(sample.tid));
    table.text(Column::Program, tasks.program_name(annotated.process));
    table.text(Column::Thread, tasks.thread_name(sample.tid, sample.time));

    let Annotated { code, data, address, .. } = annotated;
    table.number(Column::Ip, Some(annotated.ip));
    table.text(Column::Binary, code.binary.as_deref());
    table.text(Column::Function, code.function.as_deref());
    table.text(Column::Source, code.source.as_deref());
    table.text(Column::SourceFunction, code.source_function.as_deref());
    table.text(Column::Operation, annotated.operation);
    table.number(Column::Size, annotated.size);
    table.number(Column::IsAtomic, annotated.is_atomic);

    table.number(Column::Address, *address);
    table.number(Column::LineAddress, address.map(|address| address & !(setting.line_size - 1)));
    table.number(Column::PhysicalAddress, given(sample.physical));
    table.number(Column::MemoryNode, given(sample.physical).and_then(|physical| setting.node_of_memory(physical)));
    if let Some(data) = data {
        table.text(Column::Region, Some(data.region));
        table.text(Column::DataFile, data.file.as_deref());
        table.text(Column::Variable, data.variable.as_deref());
        table.text(Column::DataType, data.type_name.as_deref());
        table.text(Column::Field, data.field.as_deref());
    }
    table.text(Column::Level, annotated.level);
    table.number(Column::Latency, given(sample.weight));
    table.number(Column::DataSource, (!setting.sampler.is_timed()).then_some(sample.source));
}

/// Writes the rows of a recording of samples, and returns the notes for the user.
pub fn put(recording: &Recording, search: Search, table: &mut Table) -> Result<Vec<String>, ExportError> {
    let (symbolizer, positions) = (
        SampleSymbolizer::new(Symbolizer::new(recording, search)),
        Positions::new(&recording.setting.topology, [].into_iter()),
    );
    let mut annotator = Annotator::new(&symbolizer);
    table.text_of_all(Column::RowKind, Some("access"));
    table.text_of_all(Column::Sampler, Some(recording.setting.sampler.name()));
    Stream::new(recording, symbolizer.program()).try_for_each(|sampled| {
        put_sample(table, recording, sampled.sample, &annotator.annotate(sampled));
        positions.of(sampled.sample.cpu, None).put(table);
        table.end_row()
    })?;
    let about_names = symbolizer.program().notes();
    Ok([recording_notes(recording), about_names].concat())
}
