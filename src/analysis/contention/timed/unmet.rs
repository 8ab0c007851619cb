//! Finds the lines that two threads would have shared falsely, had they run at the same time.
//!
//! A scheduler can keep two short threads on one CPU for all of their lives. No sample is then contended, and the
//! program has too little parallel work to be refused for that alone. But its samples still show that both threads were
//! busy on one line, on different bytes and during the same stretch of time. Such a line is *unmet*. It is no finding,
//! since nothing measured its cost, but a gate must not pass its program.
//!
//! A longer program can have enough parallel samples to be judged, and still have taken turns for most of its run. The
//! cost of its line is then far too low. But threads that each sleep for most of the time also seldom meet, and for
//! them the low cost is right. So in such a program a line counts only if the threads were seen to replace each other on
//! one CPU again and again.
//!
//! Threads that use the same bytes, as those of a lock, are left alone: they may well have been waiting for each other.

use std::ops::Range;

use foldhash::HashMap;

use super::line::{Contention, Context};
use super::uses::{LineUse, Stake, Thread, by_sample, main_use};
use crate::accesses::timeline::TimedSample;
use crate::analysis::contention::contended::UnmetLine;
use crate::program::Location;
use crate::recording::{ProcessId, ResolvedAddress};
use crate::sorting::{SortedMap, SortedSet};

/// Each of the two threads has this many samples with a stake in the line that were not contended.
const FEWEST_SAMPLES: u64 = 10;
/// Only this many of a line's threads are compared, in the order in which they first used it.
const MOST_THREADS: usize = 64;
/// One line is enough to cost a program its verdict, so a run keeps no more than this.
const MOST_LINES: usize = 4096;
/// A line counts if it has one part in this many of its program's time. Contention would make its accesses several
/// times as slow, and the line would then be worth a fix.
const LEAST_SHARE: u64 = 50;
/// A thread has replaced another if its sample on the line follows the other's, on one CPU, within this many periods.
const TURN_IN_PERIODS: u64 = 4;
const FEWEST_TURNS: u64 = 10;

/// The unmet lines of the windows so far, each with how often its threads replaced each other.
#[derive(Default)]
pub struct Unmet {
    lines: SortedMap<ResolvedAddress, (UnmetLine, u64)>,
}

impl Unmet {
    /// `uses` are those of one line, and `contention` is what they showed. `is_rival` says which threads count.
    pub fn add(
        &mut self,
        context: &Context,
        uses: &[LineUse],
        contention: Option<&Contention>,
        is_rival: impl Fn(Thread) -> bool,
    ) {
        let Some((line, turns)) = find(context, uses, contention, is_rival) else { return };
        if let Some((known, known_turns)) = self.lines.get_mut(&uses[0].line) {
            known.nanoseconds = known.nanoseconds.saturating_add(line.nanoseconds);
            *known_turns += turns;
        } else if self.lines.len() < MOST_LINES {
            self.lines.insert(uses[0].line, (line, turns));
        }
    }

    /// The lines that count. `seldom_parallel` says of each process in doubt whether it has enough parallel samples.
    pub fn into_lines(
        self,
        seldom_parallel: &HashMap<ProcessId, bool>,
        program_ns: &dyn Fn(&SortedSet<ProcessId>) -> u64,
    ) -> Vec<UnmetLine> {
        let counts = |(line, turns): &(UnmetLine, u64)| {
            let processes = line.accesses.map(|(code, _)| code.process);
            seldom_parallel.get(&processes[0]).is_some_and(|&has_enough| !has_enough || *turns >= FEWEST_TURNS)
                && line.nanoseconds.saturating_mul(LEAST_SHARE) >= program_ns(&processes.into())
        };
        self.lines.into_values().filter(counts).map(|(line, _)| line).collect()
    }
}

/// What one thread does on the line.
struct Part<'a> {
    thread: u32,
    /// From its first use to its last.
    times: Range<u64>,
    /// The bytes that it has a stake in, and whether it writes them.
    spans: Vec<(Range<u16>, bool)>,
    unmet_samples: u64,
    unmet_ns: u64,
    turns: u64,
    /// Its latest use with a stake, which is past any warm-up.
    latest: &'a LineUse,
}

impl Part<'_> {
    fn would_share_falsely_with(&self, other: &Self) -> bool {
        let pairs = || self.spans.iter().flat_map(|own| other.spans.iter().map(move |theirs| (own, theirs)));
        let mut with_a_write = pairs().filter(|(own, theirs)| own.1 || theirs.1).peekable();
        self.times.start < other.times.end
            && other.times.start < self.times.end
            && with_a_write.peek().is_some()
            && with_a_write.all(|((own, _), (theirs, _))| own.end <= theirs.start || theirs.end <= own.start)
    }
}

/// The two threads that lack most meetings on a line, and how often they replaced another thread.
fn find(
    context: &Context,
    uses: &[LineUse],
    contention: Option<&Contention>,
    is_rival: impl Fn(Thread) -> bool,
) -> Option<(UnmetLine, u64)> {
    if (uses.len() as u64) < 2 * FEWEST_SAMPLES {
        return None;
    }
    let (mut parts, mut position) = (Vec::<Part>::new(), 0);
    let mut previous: Option<&TimedSample> = None;
    for sample in by_sample(uses) {
        let is_contended = contention.is_some_and(|found| found.comparisons[position].is_contended);
        position += sample.len();
        let (main, thread, timed) = (main_use(sample).1, context.thread_number(&sample[0]), context.sample(&sample[0]));
        if parts.len() < MOST_THREADS && parts.iter().all(|part| part.thread != thread) {
            let times = timed.time..timed.time;
            parts.push(Part {
                thread,
                times,
                spans: Vec::new(),
                unmet_samples: 0,
                unmet_ns: 0,
                turns: 0,
                latest: main,
            });
        }
        let Some(part) = parts.iter_mut().find(|part| part.thread == thread) else { continue };
        part.times.end = timed.time;
        part.turns += u64::from(previous.replace(timed).is_some_and(|before| {
            let is_soon = timed.time.abs_diff(before.time) <= timed.period.saturating_mul(TURN_IN_PERIODS);
            before.tid != timed.tid && before.cpu == timed.cpu && is_soon
        }));
        if main.stake == Stake::None {
            continue;
        }
        part.latest = main;
        let span = (main.bytes.clone(), sample.iter().any(|used| used.writes && used.bytes == main.bytes));
        if !part.spans.contains(&span) {
            part.spans.push(span);
        }
        if !is_contended && context.is_own(main) {
            part.unmet_samples += 1;
            part.unmet_ns = part.unmet_ns.saturating_add(timed.period);
        }
    }
    let thread_of = |part: &Part| context.threads.all[part.thread as usize];
    parts.retain(|part| part.unmet_samples >= FEWEST_SAMPLES && is_rival(thread_of(part)));
    let pairs = (0..parts.len()).flat_map(|later| (0..later).map(move |earlier| [earlier, later]));
    let pair = (pairs.map(|pair| pair.map(|index| &parts[index])))
        .filter(|[one, other]| one.would_share_falsely_with(other))
        .max_by_key(|[one, other]| one.unmet_ns.min(other.unmet_ns))?;
    let access = |part: &Part| {
        let (process, time) = (thread_of(part).process, context.sample(part.latest).time);
        let instruction = part.latest.access(context.window.timeline).instruction;
        (Location { process, address: instruction, time }, Location { process, address: part.latest.address, time })
    };
    let nanoseconds = pair[0].unmet_ns.min(pair[1].unmet_ns).saturating_mul(2);
    Some((UnmetLine { accesses: pair.map(access), nanoseconds }, pair[0].turns.min(pair[1].turns)))
}
