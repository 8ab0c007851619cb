//! Counts which instructions and variables a recording's samples touch, to decide which names are worth storing.
//!
//! It is fed once or more for each sample, so it only counts; nothing is looked up in debug information until the end.
//! An instruction is counted by its place in its file, which is the same in every process. Data is counted by the
//! symbol that it falls in, so that a large array is one entry, and data in no binary is not counted at all.
//!
//! Memory does not grow with the number of samples: when a table is full, its less busy half is dropped. An entry that
//! is dropped starts again from nothing if it comes back, which a busy one soon does.

use std::cmp::Reverse;
use std::io;

use foldhash::HashMap;

use super::write::{self, Selection};
use super::{MAX_JSON_BYTES, pack};
use crate::program::placement::Placement;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::{FileId, Mapping, ProcessId, is_kernel_address};
use crate::sorting::OrderBy;

/// The most instructions, and the most variables, that are stored.
const MAX_ENTRIES: usize = 1 << 15;
/// A timer's sample is small and leads to many instructions, so their names could outweigh the samples. Such a
/// recording stores this many instructions, and one more for every [`SAMPLES_PER_INSTRUCTION`] samples.
const LEAST_INSTRUCTIONS: usize = 2048;
const SAMPLES_PER_INSTRUCTION: u64 = 8;
/// The most code that is stored.
const MAX_CODE_BYTES: usize = 16 << 20;
/// The size at which a table of counts is halved.
const MAX_COUNTED: usize = 4 * MAX_ENTRIES;
/// The size at which the cache of placements is emptied.
const MAX_PLACEMENTS: usize = 1 << 14;
const PAGE_BYTES: u64 = 4096;

/// What an instruction is to a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The sample's own address is in it. Each sample has exactly one of these.
    Sampled,
    /// It made the access that a timer's sample was waiting for.
    Blamed,
    /// It is a caller, or it made an access that was only seen on the way.
    Context,
}

impl Role {
    /// A sample has up to some sixteen instructions as its context, which together should not outweigh it.
    fn weight(self) -> u64 {
        match self {
            Self::Sampled | Self::Blamed => 16,
            Self::Context => 1,
        }
    }
}

/// Identifies code or data across all the processes that have it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Key {
    /// With a file offset for code, and an ELF address for data.
    File(FileId, u64),
    Kernel(u64),
    /// With the time of the mapping, and the address.
    Generated(ProcessId, u64, u64),
}

#[derive(Default)]
struct Counts {
    /// Each with its weight, and one location at which it can be looked up.
    entries: HashMap<Key, (u64, Location)>,
    has_dropped: bool,
}

impl Counts {
    fn add(&mut self, key: Key, weight: u64, at: Location) {
        self.entries.entry(key).or_insert((0, at)).0 += weight;
        if self.entries.len() >= MAX_COUNTED {
            self.entries = self.ranked().into_iter().take(MAX_COUNTED / 2).collect();
            self.has_dropped = true;
        }
    }

    fn merge(&mut self, other: Self) {
        self.has_dropped |= other.has_dropped;
        other.entries.into_iter().for_each(|(key, (weight, at))| self.add(key, weight, at));
    }

    fn ranked(&self) -> Vec<(Key, (u64, Location))> {
        let mut entries: Vec<_> = self.entries.iter().map(|(&key, &count)| (key, count)).collect();
        entries.order_by_key(|&(key, (weight, _))| (Reverse(weight), key));
        entries
    }

    fn busiest_first(&self) -> Vec<Location> {
        self.ranked().into_iter().map(|(_, (_, at))| at).collect()
    }
}

/// Gathers what a recording should store. Each thread of a fold can have its own, to be merged at the end.
pub struct Collector<'a> {
    program: &'a Symbolizer<'a>,
    instructions: Counts,
    data: Counts,
    samples: u64,
    /// By process, and by mapping or else by page. The symbolizer's own cache is behind a lock that threads would share.
    placements: HashMap<(ProcessId, Result<&'a Mapping, u64>), Option<Placement>>,
}

impl<'a> Collector<'a> {
    pub fn new(program: &'a Symbolizer<'a>) -> Self {
        let (instructions, data, placements) = Default::default();
        Self { program, instructions, data, samples: 0, placements }
    }

    /// Any address within the instruction will do. For a caller, give the return address less one.
    pub fn add_instruction(&mut self, at: Location, role: Role) {
        self.samples += u64::from(role == Role::Sampled);
        let key = match self.program.mapping(at) {
            _ if is_kernel_address(at.address) => Key::Kernel(at.address),
            Some(mapping) if mapping.has_file => Key::File(mapping.file, mapping.file_offset(at.address)),
            // A JVM's names are among the samples already.
            Some(_) if self.program.jvms.covers(at) => return,
            Some(mapping) => Key::Generated(at.process, mapping.time, at.address),
            None => return,
        };
        self.instructions.add(key, role.weight(), at);
    }

    /// Takes the address of any access. Only those in a static variable are kept.
    pub fn add_data(&mut self, at: Location) {
        if let Some(key) = self.data_key(at) {
            self.data.add(key, 1, at);
        }
    }

    fn data_key(&mut self, at: Location) -> Option<Key> {
        let program = self.program;
        if is_kernel_address(at.address) {
            return program.kernel.symbol(at).ok().map(|symbol| Key::Kernel(symbol.start));
        }
        if self.placements.len() >= MAX_PLACEMENTS {
            self.placements.clear();
        }
        let mapping = program.mapping(at);
        let region = (at.process, mapping.ok_or(at.address / PAGE_BYTES));
        let placement = (*self.placements.entry(region).or_insert_with(|| program.files.placements.find(at)))?;
        let (file, loaded) = program.files.locate_in(placement, at).ok()?;
        match loaded.binary.data_symbol_start(loaded.address) {
            Some(start) => Some(Key::File(file, start.0)),
            // Read-only data without a sized symbol is the compiler's own constants and tables. They are many, and at
            // best a label before them gives a name.
            None if mapping.is_some_and(|mapping| !mapping.is_writable) => {
                loaded.binary.symbol_at(loaded.address).map(|label| Key::File(file, label.start.0))
            }
            None => Some(Key::File(file, loaded.address.0)),
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.instructions.merge(other.instructions);
        self.data.merge(other.data);
        self.samples += other.samples;
        self
    }

    /// Looks everything up, and returns the contents of the feature [`crate::perfdata::features::NAMES`].
    ///
    /// `with_code` also stores the code of the functions. Only a recording of raw registers needs that, because its
    /// addresses are worked out when it is read.
    pub fn finish(self, with_code: bool) -> io::Result<Vec<u8>> {
        let (instructions, data) = (self.instructions.busiest_first(), self.data.busiest_first());
        let most_instructions = match self.program.recording.setting.sampler.is_timed() {
            true => MAX_ENTRIES.min(LEAST_INSTRUCTIONS + (self.samples / SAMPLES_PER_INSTRUCTION) as usize),
            false => MAX_ENTRIES,
        };
        let mut selection = Selection {
            instructions: &instructions,
            most_instructions,
            data: &data,
            most_variables: MAX_ENTRIES,
            most_code_bytes: if with_code { MAX_CODE_BYTES } else { 0 },
            is_complete: !self.instructions.has_dropped && !self.data.has_dropped,
        };
        loop {
            let json = serde_json::to_vec(&write::section(self.program, &selection))?;
            if json.len() <= MAX_JSON_BYTES {
                return pack(&json);
            } else if selection.most_variables == 0 {
                return Err(io::Error::other("maps too many binaries"));
            }
            // Only enormous types or names get here. A reader would refuse the section, so less is stored.
            selection.most_instructions /= 4;
            selection.most_variables /= 4;
        }
    }
}
