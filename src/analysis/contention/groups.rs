//! Divides the bytes of a line into the groups that threads use together.
//!
//! The accesses are first joined into *spans*: runs of bytes that are read and written as one, which is usually a
//! field. A span is *truly shared* if one thread writes it and another uses it, unless the samples show that they never
//! do so at the same time. That exception is for goroutines and pooled tasks, which take their bytes from thread to
//! thread. The spans are then joined into groups:
//!
//! - Truly shared spans belong together if some thread writes both.
//! - Other spans belong together if the same one thread owns them, or if no thread writes them.
//! - A span that moves between threads belongs with the spans that are written in the same samples.
//! - A lock keeps its own words and the data that it guards. Moving those would only make two lines travel for one.

use std::cmp::Reverse;

use super::chance::Coincidences;
use super::sets::Sets;
use crate::report::findings::{ByteGroup, ByteRange};
use crate::sorting::{SortedMap, SortedSet};

/// An access or a thread with less than one in this many of the sightings of the busiest does not shape the groups.
const NEGLIGIBLE: u64 = 10;

/// One thread's accesses to the same bytes of a line, from any sampler.
#[derive(Clone, Debug, Default)]
pub struct ByteUse {
    pub tid: u32,
    pub bytes: ByteRange,
    pub writes: bool,
    pub is_atomic: bool,
    /// How many samples show the access.
    pub sightings: u64,
    /// How many of those show it in conflict with another thread.
    pub conflicts: u64,
    /// How often another thread was on these bytes at the same time, against how often this thread itself was. It is
    /// `None` if the sampler cannot tell. Then each thread is taken to use the line in the same way all the time.
    pub overlaps: Option<Coincidences>,
    /// The first byte that is written in the same samples.
    pub companion: Option<u64>,
    /// How many samples show its thread waiting for a lock, on any line.
    pub lock_waits: u64,
    /// Whether neither the sampler nor the instruction can tell if the access is atomic.
    pub may_be_atomic: bool,
}

/// The sightings of each thread, and of all of them. Each pair has those of any access, and then those of writes.
#[derive(Clone, Default)]
pub struct Users {
    by_thread: SortedMap<u32, [u64; 2]>,
    all: [u64; 2],
}

impl Users {
    pub fn of<'a>(uses: impl Iterator<Item = &'a ByteUse>) -> Self {
        let mut users = Self::default();
        for used in uses {
            for counts in [users.by_thread.entry(used.tid).or_default(), &mut users.all] {
                counts[0] += used.sightings;
                counts[1] += if used.writes { used.sightings } else { 0 };
            }
        }
        users
    }

    /// Counts the sightings of other threads that could conflict with an access.
    pub fn rivals_of(&self, used: &ByteUse) -> u64 {
        let kind = usize::from(!used.writes);
        self.all[kind] - self.by_thread.get(&used.tid).map_or(0, |own| own[kind])
    }

    fn threads(&self, only_writers: bool) -> Vec<u32> {
        self.by_thread.iter().filter(|(_, counts)| counts[1] > 0 || !only_writers).map(|(&tid, _)| tid).collect()
    }

    /// Like [`Self::threads`], without the negligible ones.
    fn main_threads(&self, only_writers: bool) -> Vec<u32> {
        let counts = || self.by_thread.iter().map(|(&tid, counts)| (tid, counts[usize::from(only_writers)]));
        let most = counts().map(|(_, count)| count).max().unwrap_or(0).max(1);
        counts().filter(|(_, count)| count * NEGLIGIBLE >= most).map(|(tid, _)| tid).collect()
    }
}

/// Who a span or a group belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    TrulyShared,
    Thread(u32),
    /// Several threads read it, and none writes.
    ReadOnly,
    /// Several threads write it, but one at a time.
    Moving,
}

pub struct Group {
    pub ownership: Ownership,
    pub ranges: Vec<ByteRange>,
    /// The positions of its accesses among those of the line.
    pub uses: Vec<usize>,
    pub users: Users,
}

impl Group {
    fn new(ownership: Ownership, ranges: Vec<ByteRange>, own: Vec<usize>, all: &[ByteUse]) -> Self {
        Self { ownership, ranges, users: Users::of(own.iter().map(|&position| &all[position])), uses: own }
    }

    pub fn to_report(&self) -> ByteGroup {
        ByteGroup {
            ranges: self.ranges.clone(),
            tids: self.users.threads(false),
            writers: self.users.threads(true),
            is_truly_shared: self.ownership == Ownership::TrulyShared,
        }
    }
}

/// Returns the groups in the order of their first bytes. `is_in_library` says whether the access at a position is made
/// by a function of the language's own library.
pub fn of(uses: &[ByteUse], is_in_library: &dyn Fn(usize) -> bool) -> Vec<Group> {
    let (ranges, on_line) = (span_ranges(uses), Users::of(uses.iter()));
    let span_at = |offset: u64| ranges.partition_point(|range| range.start <= offset).saturating_sub(1);
    let mut members = vec![Vec::new(); ranges.len()];
    uses.iter().enumerate().for_each(|(position, used)| members[span_at(used.bytes.start)].push(position));
    let span = |(range, own): (&ByteRange, Vec<usize>)| {
        let span = Group::new(Ownership::ReadOnly, vec![range.clone()], own, uses);
        Group { ownership: ownership(&span, uses, &on_line), ..span }
    };
    let spans: Vec<Group> = ranges.iter().zip(members).map(span).collect();

    let (mut sets, mut first_with) = (Sets::new(spans.len()), SortedMap::new());
    for (number, span) in (0..).zip(&spans) {
        let mut join_by = |key| sets.join(*first_with.entry((span.ownership, key)).or_insert(number), number);
        match span.ownership {
            Ownership::TrulyShared => span.users.main_threads(true).into_iter().for_each(join_by),
            Ownership::Thread(_) | Ownership::ReadOnly => join_by(0),
            Ownership::Moving => {
                let busiest = span.uses.iter().map(|&position| &uses[position]).max_by_key(|used| used.sightings);
                join_by(busiest.and_then(|used| used.companion).map_or(number, |offset| span_at(offset) as u32));
            }
        }
    }
    let mut groups = SortedMap::<u32, Vec<&Group>>::new();
    (0..).zip(&spans).for_each(|(number, span)| groups.entry(sets.find(number)).or_default().push(span));
    let (shared, others): (Vec<_>, Vec<_>) =
        groups.into_values().partition(|parts| parts[0].ownership == Ownership::TrulyShared);
    let mut groups: Vec<Vec<&Group>> = shared.clone();
    let shared: Vec<Group> = shared.iter().map(|parts| joined(parts, uses)).collect();
    for parts in others {
        let mut rest = Vec::new();
        for span in parts {
            match shared.iter().position(|lock| belongs_to_lock(span, lock, uses, is_in_library)) {
                Some(lock) => groups[lock].push(span),
                None => rest.push(span),
            }
        }
        groups.extend(Some(rest).filter(|rest| !rest.is_empty()));
    }
    let by_start: SortedMap<u64, Group> =
        groups.iter().map(|parts| joined(parts, uses)).map(|group| (group.ranges[0].start, group)).collect();
    by_start.into_values().collect()
}

/// Makes one group of some spans. The first says who it belongs to.
fn joined(spans: &[&Group], uses: &[ByteUse]) -> Group {
    let ranges = SortedSet::from_iter(spans.iter().map(|span| (span.ranges[0].start, span.ranges[0].end)));
    let own = spans.iter().flat_map(|span| span.uses.iter().copied()).collect();
    Group::new(spans[0].ownership, ranges.into_iter().map(|(start, end)| start..end).collect(), own, uses)
}

/// Joins the accesses that overlap, and returns the bytes of each span in order. A wide access that is rare, such as a
/// copy of the whole object, does not join the spans under it.
fn span_ranges(uses: &[ByteUse]) -> Vec<ByteRange> {
    let mut sightings = SortedMap::<(u64, u64), u64>::new();
    uses.iter().for_each(|used| *sightings.entry((used.bytes.start, used.bytes.end)).or_default() += used.sightings);
    let busiest_first = SortedSet::from_iter(sightings.into_iter().map(|(bytes, count)| (Reverse(count), bytes)));
    let mut spans = Vec::<(ByteRange, u64)>::new();
    for (Reverse(count), (start, end)) in busiest_first {
        let from = spans.partition_point(|(span, _)| span.end <= start);
        let to = spans.partition_point(|(span, _)| span.start < end).max(from);
        let most = spans[from..to].iter().map(|(_, count)| *count).fold(count, u64::max);
        if count * NEGLIGIBLE >= most {
            let whole =
                spans[from..to].iter().fold(start..end, |all, (it, _)| all.start.min(it.start)..all.end.max(it.end));
            spans.splice(from..to, [(whole, most)]);
        } else {
            spans[from].0.start = spans[from].0.start.min(start);
        }
    }
    spans.into_iter().map(|(span, _)| span).collect()
}

fn ownership(span: &Group, uses: &[ByteUse], on_line: &Users) -> Ownership {
    let (users, mut overlaps) = (&span.users, Coincidences::default());
    for used in span.uses.iter().map(|&position| &uses[position]) {
        overlaps += used.overlaps.unwrap_or_else(|| {
            let rivals = on_line.rivals_of(used);
            let part = |some: u64, all: u64| used.sightings as f64 * some as f64 / all.max(1) as f64;
            let own = if rivals == 0 { 0 } else { users.by_thread[&used.tid][0] };
            Coincidences {
                observed: part(users.rivals_of(used), rivals),
                expected: part(own, on_line.by_thread[&used.tid][0]),
            }
        });
    }
    let is_written = users.all[1] > 0;
    match (&users.main_threads(false)[..], &users.main_threads(true)[..]) {
        _ if is_written && users.by_thread.len() > 1 && !overlaps.are_avoided() => Ownership::TrulyShared,
        (&[owner], _) | (_, &[owner]) => Ownership::Thread(owner),
        _ if is_written => Ownership::Moving,
        _ => Ownership::ReadOnly,
    }
}

/// Whether a span is one of a lock's own words, or data that it guards. `lock` is any truly shared group.
///
/// A lock's own words are used only by the library that implements it. Its data cannot be told so directly. But if
/// several threads write to the group with plain stores, they are probably holding a lock, or releasing one. Bytes that
/// the same threads use without atomic instructions, and no more often than the group, are then taken to be guarded.
///
/// Plain stores do not prove a lock: a relaxed atomic store is one too, and so is the update of a racy counter. Bytes
/// that nobody writes need no lock, and on a line of their own they would never miss. So they are taken to be guarded
/// only if a lock is seen: in the group, as an atomic instruction or an access by a library's function, or on another
/// line, where the same threads wait for it often enough to matter. An access that may be atomic counts as one, and the
/// caller checks whether the verdict depends on that.
fn belongs_to_lock(span: &Group, lock: &Group, uses: &[ByteUse], is_in_library: &dyn Fn(usize) -> bool) -> bool {
    let is_guarded = || {
        let plain = Users::of(lock.uses.iter().map(|&position| &uses[position]).filter(|used| !used.is_atomic));
        let is_plain = span.uses.iter().all(|&position| !uses[position].is_atomic);
        let shows_lock =
            || lock.uses.iter().any(|&at| uses[at].is_atomic || uses[at].may_be_atomic || is_in_library(at));
        let waits_elsewhere = || {
            let own = || span.uses.iter().map(|&position| &uses[position]);
            let by_thread = SortedMap::from_iter(own().map(|used| (used.tid, used.lock_waits)));
            by_thread.values().sum::<u64>() * NEGLIGIBLE > own().map(|used| used.conflicts).sum()
        };
        let may_need_lock = || span.users.all[1] > 0 || shows_lock() || waits_elsewhere();
        plain.threads(true).len() > 1 && is_plain && span.users.all[0] <= lock.users.all[0] && may_need_lock()
    };
    let is_own_word = || {
        let is_locked_there = lock.uses.iter().any(|&position| uses[position].is_atomic && is_in_library(position));
        span.ownership == Ownership::ReadOnly && is_locked_there && span.uses.iter().all(|&it| is_in_library(it))
    };
    let takes_lock = |tid: &u32| lock.users.by_thread.get(tid).is_some_and(|counts| counts[1] > 0);
    span.users.main_threads(false).iter().all(takes_lock) && (is_guarded() || is_own_word())
}
