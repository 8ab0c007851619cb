//! Arranges the samples of one window by thread, and their accesses by cache line.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::accesses::timeline::Timeline;
use crate::accesses::window::Window;
use crate::accesses::{Access, Origin};
use crate::recording::{Locator, ProcessId, ResolvedAddress};

/// A thread, for as long as it runs one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
}

/// Numbers the threads of a window from 0, so that other tables can be plain lists.
pub struct Threads {
    /// By number.
    pub all: Vec<Thread>,
    /// For each sample, the number of its thread.
    pub of_sample: Vec<u32>,
}

impl Threads {
    pub fn of(timeline: &Timeline, locator: &mut Locator) -> Self {
        let (mut all, mut numbers) = (Vec::new(), HashMap::default());
        let number = |index| {
            let sample = timeline.sample(index).to_sample();
            let thread = Thread { process: locator.process(&sample), tid: sample.tid };
            *numbers.entry(thread).or_insert_with(|| {
                all.push(thread);
                all.len() as u32 - 1
            })
        };
        Self { of_sample: (0..timeline.sample_count()).map(number).collect(), all }
    }
}

/// One access, with what the analysis of its line needs to know about it.
#[derive(Clone, Debug)]
pub struct LineUse {
    pub line: ResolvedAddress,
    /// The position of its sample in the window, and its own position among that sample's accesses.
    pub sample: u32,
    access: u8,
    /// Offsets in the line. An access that runs over into the next line is cut at the end of this one.
    pub bytes: Range<u16>,
    pub writes: bool,
    pub is_blamed: bool,
}

impl LineUse {
    pub fn access<'a>(&self, timeline: &'a Timeline) -> &'a Access {
        &timeline.accesses_of(self.sample as usize)[usize::from(self.access)]
    }
}

/// Splits the uses of one line into those of each sample.
pub fn by_sample(uses: &[LineUse]) -> impl Iterator<Item = &[LineUse]> {
    uses.chunk_by(|first, second| first.sample == second.sample)
}

/// The accesses to the lines that some own sample of the window waited for, sorted by line and then by time.
/// No other line can have a contended sample. `line_size` is at most 512.
pub fn by_line(window: &Window, line_size: u64, locator: &mut Locator) -> Vec<LineUse> {
    let timeline = window.timeline;
    let mut waited_for = HashSet::default();
    for index in window.own.clone() {
        let blamed = timeline.accesses_of(index).iter().find(|access| access.origin == Origin::Blamed);
        if let Some(address) = blamed.and_then(|access| access.address) {
            waited_for.insert(locator.resolve(&timeline.sample(index).to_sample(), address).line(line_size));
        }
    }
    let mut uses = Vec::new();
    for index in 0..timeline.sample_count() {
        let sample = timeline.sample(index).to_sample();
        for (number, access) in (0..).zip(timeline.accesses_of(index)) {
            let Some(place) = access.address.map(|address| locator.resolve(&sample, address)) else { continue };
            let line = place.line(line_size);
            if waited_for.contains(&line) {
                let start = place.position - line.position;
                uses.push(LineUse {
                    line,
                    sample: index as u32,
                    access: number,
                    bytes: start as u16..line_size.min(start + u64::from(access.size.unwrap_or(1))) as u16,
                    writes: access.kind.writes(),
                    is_blamed: access.origin == Origin::Blamed,
                });
            }
        }
    }
    // The sort is stable, so each line's uses stay in the order of their samples.
    uses.sort_by_key(|it| it.line);
    uses
}
