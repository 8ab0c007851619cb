//! Picks the lines to report, and gathers those that are too thin alone into shared arrays.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::line::{Judge, Judged, Tally};
use super::sets::Sets;
use super::trail::{Touch, Trail};
use crate::access::Place;
use crate::report::findings::Verdict;

/// A finding has this many contended samples, and one in so many of its program's.
const FEWEST_SAMPLES: u64 = 10;
const SAMPLES_PER_FINDING: u64 = 200;
/// False sharing that no sample contradicts needs less, since it costs little while two virtual CPUs share a core.
const SAMPLES_PER_CLEAR_FINDING: u64 = 1000;
const FEWEST_LINES_IN_ARRAY: usize = 8;
/// Contended lines that are at most this many apart are neighbours in one array.
const ARRAY_STRIDE_IN_LINES: u64 = 4;
/// A line with this many times the mean of its array's samples is a finding of its own.
const STANDS_OUT: u64 = 8;

pub struct Line<'a> {
    pub place: Place,
    /// By tick.
    pub touches: &'a [Touch],
    pub judged: Judged,
}

impl Line<'_> {
    /// The lines of an array differ in samples by chance, so the one that shows most of itself stands for them.
    fn offsets_seen(&self) -> usize {
        self.touches.iter().map(|touch| touch.place.position).collect::<HashSet<_>>().len()
    }
}

pub struct Finding<'a> {
    pub verdict: Verdict,
    pub tally: Tally,
    /// How many have contended samples: more than one in a shared array.
    pub lines: usize,
    pub worst: Line<'a>,
}

/// Drops the touches of lines that no sample is blamed on, and sorts the others by line and tick.
pub fn sort_by_line(touches: &mut Vec<Touch>, line_size: u64) {
    let line = |touch: &Touch| touch.place.line(line_size);
    let blamed: HashSet<Place> = touches.iter().filter(|touch| touch.is_blamed()).map(line).collect();
    touches.retain(|touch| blamed.contains(&line(touch)));
    touches
        .sort_unstable_by_key(|touch| (line(touch), touch.tick, touch.place.position, touch.site(), touch.is_blamed()));
}

/// `program_samples` is told the threads of a line. The findings are worst first.
pub fn findings<'a>(judge: &Judge<'a>, program_samples: impl Fn(&[u32]) -> u64) -> Vec<Finding<'a>> {
    let has_one_in = |samples: u64, tally: &Tally, line: &Line| {
        // A store's wait shows up at later instructions, so a line that is written all the time needs no share.
        let has_share_of =
            |all: u64| tally.contended() * samples >= all || judge.writing_samples(line.touches) * 2 >= all;
        tally.contended() >= FEWEST_SAMPLES && has_share_of(program_samples(&line.judged.threads))
    };
    let is_enough = |tally: &Tally, line: &Line| has_one_in(SAMPLES_PER_FINDING, tally, line);
    let is_hot = |line: &Line| {
        let tally = &line.judged.tally;
        let samples = if tally.true_samples == 0 { SAMPLES_PER_CLEAR_FINDING } else { SAMPLES_PER_FINDING };
        has_one_in(samples, tally, line) && tally.shows_meetings()
    };
    let mut findings = Vec::new();
    for lines in by_instruction(judge.trail, judged_lines(judge)) {
        let in_array = array_members(&lines, judge.line_size);
        let (mut pooled, mut alone) = (Vec::new(), Vec::new());
        for (line, in_array) in lines.into_iter().zip(in_array) {
            let is_alone = !in_array && is_enough(&line.judged.tally, &line);
            if is_alone { &mut alone } else { &mut pooled }.push(line);
        }
        let mut tally = Tally::default();
        pooled.iter().for_each(|line| tally += line.judged.tally);
        pooled.retain(|line| line.judged.tally.contended() > 0);
        pooled.sort_by_cached_key(|line| Reverse((line.offsets_seen(), line.judged.tally.contended())));
        let lines = pooled.len();
        if lines < FEWEST_LINES_IN_ARRAY {
            alone.append(&mut pooled);
        } else if tally.shows_meetings() && is_enough(&tally, &pooled[0]) {
            findings.push(Finding { verdict: array_verdict(&tally), tally, lines, worst: pooled.swap_remove(0) });
        }
        findings.extend(alone.into_iter().filter(is_hot).map(|line| {
            let tally = line.judged.tally;
            let verdict =
                if tally.false_samples > tally.true_samples { Verdict::FalseSharing } else { Verdict::TrueSharing };
            Finding { verdict, tally, lines: 1, worst: line }
        }));
    }
    findings.sort_by_key(|finding| (Reverse(finding.tally.contended()), finding.worst.place));
    findings
}

/// With few samples on each line, two threads seldom show on the same bytes even if they share them all. So the
/// sharing is false only if they do that far less often than by chance.
fn array_verdict(tally: &Tally) -> Verdict {
    let overlapping = tally.overlapping;
    if overlapping.is_avoided() {
        Verdict::FalseSharing
    } else if overlapping.is_seen() {
        Verdict::TrueSharing
    } else {
        Verdict::Unknown
    }
}

/// Those on which a sample had a partner, in the order of their places.
fn judged_lines<'a>(judge: &Judge<'a>) -> Vec<Line<'a>> {
    let place = |touch: &Touch| touch.place.line(judge.line_size);
    (judge.trail.touches.chunk_by(|first, second| place(first) == place(second)))
        .map(|touches| Line { place: place(&touches[0]), touches, judged: judge.line(touches) })
        .filter(|line| line.judged.tally.near.expected > 0.0 || line.judged.tally.contended() > 0)
        .collect()
}

/// Lines belong together if an instruction is blamed on both, directly or by way of other lines.
fn by_instruction<'a>(trail: &Trail, lines: Vec<Line<'a>>) -> impl Iterator<Item = Vec<Line<'a>>> {
    let blamed = |line: &Line<'a>| line.touches.iter().filter(|touch| touch.is_blamed()).map(Touch::site);
    let mut sets = Sets::new(trail.sites.values.len());
    for line in &lines {
        blamed(line).zip(blamed(line).skip(1)).for_each(|(site, next)| sets.join(site, next));
    }
    let mut groups: BTreeMap<_, Vec<Line>> = BTreeMap::new();
    for line in lines {
        groups.entry((blamed(&line).next().map(|site| sets.find(site)), line.place.owner())).or_default().push(line);
    }
    groups.into_values()
}

/// For each line, whether it is one of a row of contended neighbours, and much like the others.
fn array_members(lines: &[Line], line_size: u64) -> Vec<bool> {
    let samples = |line: &Line| line.judged.tally.contended();
    let rows =
        lines.chunk_by(|line, next| next.place.position - line.place.position <= ARRAY_STRIDE_IN_LINES * line_size);
    rows.flat_map(|row| {
        let (count, sum) = (row.iter().filter(|line| samples(line) > 0).count(), row.iter().map(samples).sum::<u64>());
        row.iter().map(move |line| {
            count >= FEWEST_LINES_IN_ARRAY && samples(line) * (count as u64 - 1) <= STANDS_OUT * (sum - samples(line))
        })
    })
    .collect()
}
