//! Reads Go's table of functions and source lines (`.gopclntab`), in the layout of Go 1.18 and later. The runtime needs
//! this table, so even a stripped binary has it.

use std::ops::Range;

use gimli::{Endianity, Reader as _};

use super::Frame;
use super::elf::{Elf, Reader};
use super::table::{Binding, Entry, SymbolType};

const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// Offsets in the record of a function.
const NAME: u64 = 4;
const FILE_STEPS: u64 = 20;
const LINE_STEPS: u64 = 24;
const FIRST_FILE: u64 = 32;

pub struct GoTable {
    bytes: Reader,
    /// The size of the smallest instruction, which is the unit of steps through the code.
    quantum: u64,
    count: u64,
    text: u64,
    /// The rest are where the parts of the table start.
    names: u64,
    unit_files: u64,
    file_names: u64,
    steps: u64,
    functions: u64,
}

impl GoTable {
    pub fn read(elf: &Elf) -> Option<Self> {
        let name = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().find(|name| elf.has_section(name))?;
        let bytes = elf.section(name).ok()?;
        let mut header = bytes.clone();
        header.read_u32().ok().filter(|magic| MAGICS.contains(magic))?;
        let [_, _, quantum, word_size] = header.read_u8_array().ok()?;
        let mut word = || header.read_address(word_size).ok();
        let (count, _files, text) = (word()?, word()?, word()?);
        Some(Self {
            quantum: quantum.into(),
            count: count.min(bytes.len() as u64 / 8),
            // The loader fills it in for a position-independent program.
            text: if text == 0 { elf.section_address(".text")? } else { text },
            names: word()?,
            unit_files: word()?,
            file_names: word()?,
            steps: word()?,
            functions: word()?,
            bytes,
        })
    }

    fn from(&self, part: u64, offset: u64) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(part.checked_add(offset)?).ok()?..)
    }

    fn number(&self, part: u64, offset: u64) -> Option<u64> {
        Some(self.bytes.endian().read_u32(self.from(part, offset)?.get(..4)?).into())
    }

    fn string(&self, part: u64, offset: u64) -> Option<&[u8]> {
        let rest = self.from(part, offset)?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }

    fn code(&self, function: u64) -> Option<Range<u64>> {
        let start = |function: u64| self.text.checked_add(self.number(self.functions, function * 8)?);
        Some(start(function)?..start(function + 1)?)
    }

    fn field(&self, function: u64, offset: u64) -> Option<u64> {
        self.number(self.functions, self.number(self.functions, function * 8 + 4)? + offset)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Entry> {
        (0..self.count).map_while(|function| {
            let (code, name) = (self.code(function)?, self.string(self.names, self.field(function, NAME)?)?);
            Some(Entry::new(name, code.start, code.end.checked_sub(code.start)?, SymbolType::Function, Binding::Global))
        })
    }

    /// The file and line, which for inlined code are those of the inlined function.
    pub fn source_at(&self, address: u64) -> Option<Frame> {
        let (mut function, mut end) = (0, self.count);
        while function + 1 < end {
            let middle = function.midpoint(end);
            if self.code(middle)?.start <= address { function = middle } else { end = middle }
        }
        let distance = address - self.code(function).filter(|code| code.contains(&address))?.start;
        let value = |steps| self.value_at(self.field(function, steps)?, distance);
        let file =
            self.number(self.unit_files, (self.field(function, FIRST_FILE)? + u64::from(value(FILE_STEPS)?)) * 4)?;
        let file = String::from_utf8_lossy(self.string(self.file_names, file)?).into_owned();
        Some(Frame { file: Some(file), line: value(LINE_STEPS), ..Frame::default() })
    }

    /// Looks up the value for the code at `distance` bytes into a function. The table is a list of pairs: a
    /// zigzag-encoded change of the value, and the length of the code that has the new value.
    fn value_at(&self, steps: u64, mut distance: u64) -> Option<u32> {
        let mut steps =
            gimli::EndianSlice::new(self.from(self.steps, steps).filter(|_| steps != 0)?, self.bytes.endian());
        let mut value = -1i64;
        for step in 0u64.. {
            let change = steps.read_uleb128().ok().filter(|&change| change != 0 || step == 0)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            match distance.checked_sub(steps.read_uleb128().ok()?.checked_mul(self.quantum)?) {
                Some(rest) => distance = rest,
                None => break,
            }
        }
        value.try_into().ok()
    }
}
