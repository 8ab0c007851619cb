//! A unit's line table.

use std::path::{Component, PathBuf};

use super::units::UnitRef;
use crate::symbols::ranges::RangeMap;

const MAX_FILES: usize = 1 << 16;

struct LineRow {
    address: u64,
    file: u32,
    line: u32,
}

pub struct Lines {
    sequences: Vec<Vec<LineRow>>,
    by_address: RangeMap<usize>,
}

impl Lines {
    pub fn read(unit: UnitRef<'_>) -> Self {
        let (mut sequences, mut ranges, mut sequence) = (Vec::new(), Vec::new(), Vec::<LineRow>::new());
        if let Some(mut rows) = unit.unit.header.line_program.clone().map(|program| program.rows()) {
            while let Some(Some((_, row))) = unit.units.check(rows.next_row()) {
                if !row.end_sequence() {
                    let line = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
                    let file = row.file_index().try_into().unwrap_or(u32::MAX);
                    sequence.push(LineRow { address: row.address(), file, line });
                } else if let Some(first) = sequence.first() {
                    ranges.push((first.address..row.address(), sequences.len()));
                    sequences.push(std::mem::take(&mut sequence));
                }
            }
        }
        Self { sequences, by_address: RangeMap::new(ranges) }
    }

    /// Every row, as its address, its file's number and its line.
    pub fn rows(&self) -> impl Iterator<Item = (u64, usize, u32)> {
        self.sequences.iter().flatten().map(|row| (row.address, row.file as usize, row.line))
    }

    /// The file's number, and the line.
    pub fn at(&self, address: u64) -> Option<(usize, Option<u32>)> {
        let rows = &self.sequences[self.by_address.at(address).next()?];
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        Some((row.file as usize, (row.line != 0).then_some(row.line)))
    }
}

/// An unreadable name is empty.
pub fn files(unit: UnitRef<'_>) -> Vec<String> {
    let Some(header) = unit.unit.header.line_program.as_ref().map(|program| program.header()) else {
        return Vec::new();
    };
    let folder = unit.folder();
    let path_of = |number: u64| {
        let file = header.file(number)?;
        let mut path = PathBuf::from(&folder);
        // Directory 0 is the compiler's folder again.
        if file.directory_index() != 0 {
            path.push(unit.text(file.directory(header)?)?);
        }
        path.push(unit.text(file.path_name())?);
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        Some(path.to_string_lossy().into_owned())
    };
    (0..=header.file_names().len().min(MAX_FILES) as u64).map(|number| path_of(number).unwrap_or_default()).collect()
}
