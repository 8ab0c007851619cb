//! Arranges the samples of one window by thread, and their accesses by cache line.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::sweeps::Arrays;
use crate::accesses::timeline::Timeline;
use crate::accesses::window::Window;
use crate::accesses::{Access, AccessKind, Origin};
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

/// What a sample's time has to do with one of its accesses. The later ones say more about a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    /// Nothing. The access is only a witness.
    None,
    /// It is a plain store that has just run, and that the store buffer hides.
    Storing,
    /// It is a plain store, and the thread stalled at a later store or fence, which waits for it. The time is this
    /// store's unless the later one's own line is contended.
    Awaited,
    Spinning,
    Stalled,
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
    pub stake: Stake,
    /// Its address in its own process. Like `line`, that is another element's if its array has been folded.
    pub address: u64,
}

impl LineUse {
    pub fn access<'a>(&self, timeline: &'a Timeline) -> &'a Access {
        &timeline.accesses_of(self.sample as usize)[usize::from(self.access)]
    }

    pub fn position(&self) -> u64 {
        self.line.position + u64::from(self.bytes.start)
    }

    pub fn move_to(&mut self, position: u64, line_size: u64) {
        self.address = self.address.wrapping_add(position.wrapping_sub(self.position()));
        self.line = self.line.at(position).line(line_size);
        self.bytes = bytes_in_line(position, self.bytes.end - self.bytes.start, line_size);
    }
}

/// Splits the uses of one line into those of each sample.
pub fn by_sample(uses: &[LineUse]) -> impl Iterator<Item = &[LineUse]> {
    uses.chunk_by(|first, second| first.sample == second.sample)
}

fn bytes_in_line(position: u64, size: u16, line_size: u64) -> Range<u16> {
    let start = position & (line_size - 1);
    start as u16..line_size.min(start + u64::from(size.max(1))) as u16
}

/// Works out the stake of each access of one sample.
///
/// Stores leave the store buffer in order, so a store that stalls may be waiting for one just before it. But stores
/// that follow each other to one line are merged in that buffer, and samples land on them whether or not the line is
/// contended. Such a store has stalled only if the thread has also just read that line, or stored to another.
fn stakes(accesses: &[Access], line_size: u64) -> impl Iterator<Item = Stake> {
    let line_of = move |access: &Access| access.address.map(|address| address / line_size);
    let blamed = accesses.first().filter(|access| access.origin == Origin::Blamed);
    let is_merged = blamed.is_some_and(|store| {
        let interrupts = |it: &Access| if line_of(it) == line_of(store) { it.kind.reads() } else { it.kind.writes() };
        store.kind == AccessKind::Store && !accesses.iter().any(|it| it.origin == Origin::Recent && interrupts(it))
    });
    let is_at_store = blamed.is_some_and(|blamed| blamed.kind.writes() && !blamed.is_atomic) && !is_merged;
    accesses.iter().map(move |access| match access.origin {
        Origin::Blamed if is_merged => Stake::Storing,
        Origin::Blamed => Stake::Stalled,
        Origin::Polled => Stake::Spinning,
        Origin::Awaited => Stake::Awaited,
        Origin::Recent if access.is_atomic || !access.kind.writes() => Stake::None,
        Origin::Recent if is_at_store => Stake::Awaited,
        Origin::Recent => Stake::Storing,
        Origin::Measured | Origin::Imminent | Origin::OnPath | Origin::Guessed => Stake::None,
    })
}

/// The accesses to the lines that some own sample of the window has a stake in, sorted by line and then by time.
/// No other line can have a contended sample. `line_size` is at most 512.
pub fn by_line(
    window: &Window,
    threads: &Threads,
    arrays: &mut Arrays,
    line_size: u64,
    locator: &mut Locator,
) -> Vec<LineUse> {
    let (timeline, mut uses) = (window.timeline, Vec::with_capacity(window.timeline.access_count()));
    for index in 0..timeline.sample_count() {
        let (sample, accesses) = (timeline.sample(index).to_sample(), timeline.accesses_of(index));
        for ((number, access), stake) in (0..).zip(accesses).zip(stakes(accesses, line_size)) {
            let Some(address) = access.address else { continue };
            let place = locator.resolve(&sample, address);
            uses.push(LineUse {
                line: place.line(line_size),
                sample: index as u32,
                access: number,
                bytes: bytes_in_line(place.position, access.size.unwrap_or(1), line_size),
                writes: access.kind.writes(),
                stake,
                address,
            });
        }
    }
    arrays.fold(&mut uses, timeline, threads, line_size);
    let has_stake = |used: &&LineUse| used.stake != Stake::None && window.own.contains(&(used.sample as usize));
    let at_stake: HashSet<ResolvedAddress> = uses.iter().filter(has_stake).map(|used| used.line).collect();
    uses.retain(|used| at_stake.contains(&used.line));
    // The sort is stable, so each line's uses stay in the order of their samples.
    uses.sort_by_key(|it| it.line);
    uses
}

/// Returns the use that says most about a line, among those of one sample. The first of equals is taken.
pub fn main_use(sample: &[LineUse]) -> (usize, &LineUse) {
    sample.iter().enumerate().rev().max_by_key(|(_, used)| used.stake).expect("a sample has a use")
}
