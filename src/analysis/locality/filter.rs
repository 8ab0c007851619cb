//! Decides which samples a report includes.
//!
//! As in perf, there are two kinds of condition. A sample with the wrong operation, CPU or time is dropped altogether.
//! A sample that a list of processes, binaries or symbols leaves out is only hidden: it still counts in the totals that
//! percentages are based on, unless the filter is relative.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::symbolizer::{MappingRef, SampleSymbolizer};
use crate::machine::CpuSet;
use crate::recording::{DataSource, Locator, Sample};

/// The conditions that a sample must meet. An empty list selects everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub only: Option<Operation>,
    pub cpus: Option<CpuSet>,
    /// The times to include, in nanoseconds.
    pub times: Option<RangeInclusive<u64>>,
    pub needs_symbol: bool,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub commands: Vec<String>,
    pub binaries: Vec<String>,
    pub symbols: Vec<String>,
    /// Whether the samples that the lists exclude are left out of the totals too.
    pub is_relative: bool,
    /// The type whose layout is asked for. It leaves out no sample.
    pub shown_type: Option<String>,
}

impl Filter {
    fn has_lists(&self) -> bool {
        let Self { pids, tids, commands, binaries, symbols, .. } = self;
        self.needs_symbol || pids.len() + tids.len() + commands.len() + binaries.len() + symbols.len() > 0
    }

    pub fn is_selective(&self) -> bool {
        self.only.is_some() || self.cpus.is_some() || self.times.is_some() || self.has_lists()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Load,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::analysis) enum Visibility {
    Dropped,
    /// The sample gets no row, but counts in the totals of perf's tables.
    Hidden,
    Shown,
}

/// Applies a filter for one worker thread, and caches the result for each instruction.
pub(in crate::analysis) struct FilterMatcher<'a> {
    filter: &'a Filter,
    symbolizer: &'a SampleSymbolizer<'a>,
    is_selective: bool,
    has_lists: bool,
    by_code: HashMap<(MappingRef<'a>, u64), Visibility>,
}

fn admits<T>(list: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl<'a> FilterMatcher<'a> {
    pub fn new(filter: &'a Filter, symbolizer: &'a SampleSymbolizer<'a>) -> Self {
        Self {
            filter,
            symbolizer,
            is_selective: filter.is_selective(),
            has_lists: filter.has_lists(),
            by_code: HashMap::default(),
        }
    }

    #[inline(always)]
    pub fn visibility_of(&mut self, sample: &Sample, locator: &mut Locator<'a>) -> Visibility {
        if self.is_selective { self.apply(sample, locator) } else { Visibility::Shown }
    }

    fn apply(&mut self, sample: &Sample, locator: &mut Locator<'a>) -> Visibility {
        let filter = self.filter;
        let source = DataSource(sample.source);
        let is_kept = filter.only.is_none_or(|only| match only {
            Operation::Load => source.is_load(),
            Operation::Store => source.is_store(),
        }) && filter.cpus.as_ref().is_none_or(|cpus| sample.cpu.is_some_and(|cpu| cpus.contains(cpu)))
            && filter.times.as_ref().is_none_or(|times| times.contains(&sample.time));
        match (is_kept, self.has_lists) {
            (false, _) => Visibility::Dropped,
            (true, false) => Visibility::Shown,
            (true, true) => self.by_lists(sample, locator),
        }
    }

    fn by_lists(&mut self, sample: &Sample, locator: &mut Locator<'a>) -> Visibility {
        let Self { filter, symbolizer, .. } = *self;
        let visibility = |is_listed| match is_listed {
            true => Visibility::Shown,
            false if filter.is_relative => Visibility::Dropped,
            false => Visibility::Hidden,
        };
        let code = MappingRef::code(sample, locator);
        let by_code = *self.by_code.entry((code, sample.ip)).or_insert_with(|| {
            let symbol = symbolizer.symbol(code, sample.ip);
            let binary = symbolizer.binary(code);
            if filter.needs_symbol && symbol.is_none() {
                return Visibility::Dropped;
            }
            let is_binary = |name: &String| binary.as_ref().is_some_and(|it| [&it.short, &it.long].contains(&name));
            let is_symbol = |name: &String| symbol.as_ref().is_some_and(|symbol| symbol.name == *name);
            visibility(admits(&filter.binaries, is_binary) && admits(&filter.symbols, is_symbol))
        });
        let by_thread = admits(&filter.pids, |&pid| pid == sample.pid)
            && admits(&filter.tids, |&tid| tid == sample.tid)
            && admits(&filter.commands, |name| *name == symbolizer.command(sample.tid, sample.time));
        by_code.min(visibility(by_thread))
    }
}
