//! Works out which threads touch which bytes of a contended line, for the HTML and terminal drawings.
//!
//! A drawing has the line's fields along the top, and below them a *lane* for each thread, with a [`Mark`] on the bytes
//! that it accessed. Where several threads use the same groups of bytes, as when goroutines move between threads, their
//! lanes would be alike and show nothing. Each group of bytes then gets a lane instead.

use std::cmp::Reverse;
use std::ops::Range;

use super::findings::{ranges, unqualified};
use crate::render::text::counted;
use crate::report::findings::{ByteGroup, Finding, LineAccess, Verdict};
use crate::sorting::{OrderBy, SortedMap, SortedSet};

const MAX_FIELDS: usize = 16;
/// With more threads than this, threads with identical accesses share a lane.
const MAX_SINGLE_LANES: usize = 16;
pub const MAX_LANES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessType {
    Read,
    Write,
    Atomic,
}

impl AccessType {
    pub fn of(access: &LineAccess) -> Self {
        match (access.atomic, access.writes) {
            (true, _) => Self::Atomic,
            (_, true) => Self::Write,
            _ => Self::Read,
        }
    }

    pub fn word(self) -> &'static str {
        ["read", "write", "atomic"][self as usize]
    }

    pub fn class(self) -> &'static str {
        if self == Self::Read { "read" } else { "write" }
    }
}

/// What one thread does to some bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub kind: AccessType,
    /// The first byte, and the one after the last.
    pub bytes: (u64, u64),
    /// The letters that label this access's places in the source.
    pub letters: Vec<char>,
}

/// How many bytes to draw: one cache line, or two if the finding's object lies across a border.
pub fn span(finding: &Finding, line_size: u64) -> u64 {
    if finding.accesses.iter().any(|access| access.offset >= line_size) { 2 * line_size } else { line_size }
}

/// An access of unknown size has only its first byte.
pub fn bytes(access: &LineAccess, size: u64) -> (u64, u64) {
    let first = access.offset.min(size - 1);
    (first, first.saturating_add(access.size.unwrap_or(1).max(1)).min(size))
}

/// Whether two threads would have the same lane, and that lane would span more than one group of bytes.
pub fn has_lanes_by_group(finding: &Finding, size: u64) -> bool {
    let mut used = SortedMap::<u32, SortedSet<u64>>::new();
    for access in &finding.accesses {
        access.tids.iter().for_each(|&tid| used.entry(tid).or_default().extend([bytes(access, size).0]));
    }
    let spans_groups = |offsets: &&SortedSet<u64>| {
        finding.groups.iter().filter(|group| offsets.iter().any(|&offset| group.contains(offset))).count() > 1
    };
    let mut seen = SortedSet::new();
    finding.verdict == Verdict::FalseSharing && used.values().filter(spans_groups).any(|offsets| !seen.insert(offsets))
}

fn add_mark(marks: &mut SortedMap<(u64, u64), Mark>, access: &LineAccess, size: u64, letter: Option<char>) {
    let (kind, bytes) = (AccessType::of(access), bytes(access, size));
    let mark = marks.entry(bytes).or_insert(Mark { kind, bytes, letters: Vec::new() });
    mark.kind = mark.kind.max(kind);
    mark.letters.extend(letter.filter(|letter| !mark.letters.contains(letter)));
    mark.letters.order();
}

/// Writes sort after reads, so they are drawn on top.
fn in_drawing_order(marks: SortedMap<(u64, u64), Mark>) -> Vec<Mark> {
    let mut marks: Vec<Mark> = marks.into_values().collect();
    marks.order();
    marks
}

pub fn lanes(finding: &Finding, size: u64, letter: &dyn Fn(&LineAccess) -> Option<char>) -> Vec<(String, Vec<Mark>)> {
    if !has_lanes_by_group(finding, size) {
        return thread_lanes(finding, size, letter);
    }
    let lane = |(number, group): (usize, &ByteGroup)| {
        let mut marks = SortedMap::new();
        for access in finding.accesses.iter().filter(|access| group.contains(access.offset)) {
            add_mark(&mut marks, access, size, letter(access));
        }
        let shared = if group.is_truly_shared { ", truly shared" } else { "" };
        (format!("group {number}{shared}: {}", counted(group.tids.len(), "thread")), in_drawing_order(marks))
    };
    (1..).zip(&finding.groups).map(lane).collect()
}

fn thread_lanes(
    finding: &Finding,
    size: u64,
    letter: &dyn Fn(&LineAccess) -> Option<char>,
) -> Vec<(String, Vec<Mark>)> {
    let mut threads = SortedMap::<u32, (Option<&str>, SortedMap<_, Mark>)>::new();
    for access in &finding.accesses {
        let letter = letter(access);
        for (tid, name) in access.tids.iter().zip(&access.thread_names) {
            let (_, marks) = threads.entry(*tid).or_insert((name.as_deref(), SortedMap::new()));
            add_mark(marks, access, size, letter);
        }
    }
    let shares_lanes = threads.len() > MAX_SINGLE_LANES;
    let mut alike = SortedMap::<_, (Vec<u32>, Option<&str>)>::new();
    for (tid, (name, marks)) in threads {
        let marks = in_drawing_order(marks);
        alike.entry((marks, Some(tid).filter(|_| !shares_lanes))).or_insert((Vec::new(), name)).0.push(tid);
    }
    let mut lanes: Vec<_> = alike.into_iter().collect();
    lanes.order_by_key(|((marks, _), (tids, _))| (marks.iter().map(|mark| mark.bytes).min(), tids[0]));
    let label = |tids: &[u32], name: Option<&str>| match (tids, name) {
        ([tid], Some(name)) => format!("thread {tid} {name}"),
        ([tid], None) => format!("thread {tid}"),
        _ => format!("{} threads: {}", tids.len(), ranges(tids)),
    };
    lanes.into_iter().map(|((marks, _), (tids, name))| (label(&tids, name), marks)).collect()
}

/// Returns the busiest fields, from left to right. If several start at the same byte, only the busiest is kept.
pub fn fields(finding: &Finding, size: u64) -> Vec<(Range<u64>, String)> {
    let mut busiest: Vec<&LineAccess> = finding.accesses.iter().collect();
    busiest.order_by_key(|access| Reverse(access.samples));
    let mut fields: Vec<(Range<u64>, String)> = Vec::new();
    for access in busiest {
        let Some(name) = access.field.as_ref().map(|path| unqualified(&path.to_string())) else { continue };
        let (first, end) = bytes(access, size);
        let is_free = fields.len() < MAX_FIELDS && fields.iter().all(|(own, _)| own.start != first);
        match fields.iter_mut().find(|(own, known)| *known == name && first <= own.end && own.start <= end) {
            Some((own, _)) => *own = own.start.min(first)..own.end.max(end),
            None if is_free => fields.push((first..end, name)),
            None => {}
        }
    }
    fields.order_by_key(|(own, _)| own.start);
    fields
}

/// Returns the length of the prefix that all the fields' names share. With four or more fields, only the first is named
/// in full, and the others leave the prefix out, as in `[7]` or `.hits`.
pub fn shared_start(fields: &[(Range<u64>, String)]) -> usize {
    let [(_, first), _, _, _, ..] = fields else { return 0 };
    let is_shared = |end: &usize| fields.iter().all(|(_, name)| name.starts_with(&first[..=*end]));
    first.rmatch_indices(['.', '[']).map(|(end, _)| end).find(is_shared).unwrap_or(0)
}
