//! Adjusts the contended lines of a JVM, whose objects move and whose runtime shares lines of its own.
//!
//! The analyses know only addresses. A collection moves a contended object to another line, so they see one line for
//! each place that it had, or an array of thin ones. Here the lines on which the same source lines write the same
//! fields of objects that moved become one finding again. A line stays apart if it also involves other data, because that
//! is another conflict, which a baseline must not accept along with the first.

use crate::analysis::SourceSite;
use crate::analysis::contention::contended::{Contended, Touch};
use crate::field_path::FieldPath;
use crate::program::{JavaMemory, Symbolizer};
use crate::report::findings::Verdict;
use crate::sorting::SortedSet;

/// Objects that are on fewer lines than this at any one time are no array.
const FEWEST_ARRAY_LINES: usize = 8;
/// An access is ignored when lines are merged if its line's busiest access has over this many times its samples.
const NEGLIGIBLE: u64 = 10;

/// A field without its index, and a function and source line that write it.
type Write = (String, Option<String>, Option<String>);

/// Returns a note if it has left lines out.
pub fn adjust(lines: &mut Vec<Contended>, symbolizer: &Symbolizer) -> Option<String> {
    let jvms = &symbolizer.jvms;
    if !lines.iter().any(|line| jvms.is_jvm(line.touches[0].data.process)) {
        return None;
    }
    let (mut kept, mut own_percent) = (Vec::<(Contended, SortedSet<Write>)>::new(), None);
    for mut line in lines.drain(..) {
        if is_jvms_own(&line, symbolizer) {
            *own_percent.get_or_insert(0.0) += line.percent;
            continue;
        }
        let (places, is_cards) = match line.touches.iter().find_map(|touch| jvms.memory(touch.code(), touch.data)) {
            Some(JavaMemory::Object(class)) => (Some(jvms.places_of(line.touches[0].data.process, class)), false),
            memory => (None, memory.is_some()),
        };
        let moved = places.filter(|places| places.moves > 1);
        // A jump from an old place to a new one can pass for a sweep over all the memory between them.
        let span = (line.line_count as u64).saturating_mul(symbolizer.recording.setting.line_size);
        let is_one_line = moved.as_ref().is_some_and(|places| {
            line.line_count.div_ceil(places.moves) < FEWEST_ARRAY_LINES
                || places.most_at_once < FEWEST_ARRAY_LINES && span / 2 > places.bytes
        });
        if is_cards {
            // Even threads that mark the same card share nothing that the program knows of.
            (line.verdict, line.reason, line.mixed) = (Verdict::FalseSharing, None, false);
            line.groups.iter_mut().for_each(|group| group.is_truly_shared = false);
        } else if is_one_line {
            judge_as_one_line(&mut line);
        }
        // An object gets another card when it moves.
        let has_moved = moved.is_some() || is_cards;
        let writes: SortedSet<Write> = line
            .touches
            .iter()
            .filter(|touch| has_moved && touch.writes)
            .filter_map(|it| write(it, symbolizer))
            .collect();
        let is_same = |(other, other_writes): &&mut (Contended, SortedSet<Write>)| {
            other.touches[0].data.process == line.touches[0].data.process
                && other.verdict == line.verdict
                && !other_writes.is_disjoint(&writes)
                && adds_no_data(&line, other, symbolizer)
        };
        match kept.iter_mut().find(is_same) {
            Some((first, _)) => add(first, &line),
            None => kept.push((line, writes)),
        }
    }
    lines.extend(kept.into_iter().map(|(line, _)| line));
    // A line that has taken in others may now cost more than those before it.
    for mut position in 1..lines.len() {
        while position > 0 && lines[position].cost.percent > lines[position - 1].cost.percent {
            lines.swap(position - 1, position);
            position -= 1;
        }
    }
    own_percent.map(|percent| {
        format!(
            "Contention inside the JVM itself is not shown. That includes its compilers, its garbage collector and its \
             profiling counters. Those cache lines had {percent:.1}% of the JVM's samples."
        )
    })
}

/// Whether no change to the program's source would affect a line. The JVM's library also works for the program, as when
/// its threads wait for one monitor, so that counts only if one of the JVM's own threads takes part.
fn is_jvms_own(line: &Contended, symbolizer: &Symbolizer) -> bool {
    let (jvms, tasks) = (&symbolizer.jvms, &symbolizer.recording.tasks);
    let has_service = line.touches.iter().any(|touch| tasks.is_jvm_service(touch.data.process, touch.tid));
    line.touches.iter().all(|touch| {
        tasks.is_jvm_service(touch.data.process, touch.tid)
            || has_service && jvms.is_runtime_code(touch.code())
            || !touch.is_atomic && jvms.is_profiling(touch.code(), touch.data)
    })
}

fn path_of(touch: &Touch, symbolizer: &Symbolizer) -> Option<FieldPath> {
    Some(symbolizer.jvms.accessed_object(touch.code(), touch.data)?.field(0, None)?.path.without_indices())
}

fn write(touch: &Touch, symbolizer: &Symbolizer) -> Option<Write> {
    let SourceSite { function, source, .. } = SourceSite::of(symbolizer, touch.code(), touch.calls());
    Some((path_of(touch, symbolizer)?.to_string(), function, source))
}

fn adds_no_data(line: &Contended, other: &Contended, symbolizer: &Symbolizer) -> bool {
    let known = involved(other, u64::MAX, symbolizer);
    involved(line, NEGLIGIBLE, symbolizer).iter().all(|name| known.contains(name))
}

/// The classes of a line's objects, and the fields that are written. An access is left out if the busiest one has over
/// `share` times its samples.
fn involved(line: &Contended, share: u64, symbolizer: &Symbolizer) -> SortedSet<String> {
    let most = line.touches.iter().map(|touch| touch.samples).max().unwrap_or(0);
    let mut names = SortedSet::new();
    for touch in line.touches.iter().filter(|touch| touch.samples.saturating_mul(share) >= most) {
        let Some(path) = path_of(touch, symbolizer) else { continue };
        names.extend(touch.writes.then(|| path.to_string()));
        names.insert(path.name);
    }
    names
}

/// The lines of a real array may each have too few samples to show who uses which bytes. Those of an object that moved
/// all have the same users, so the one that is shown speaks for all.
fn judge_as_one_line(line: &mut Contended) {
    (line.line_count, line.interleaving) = (1, None);
    let truly_shared = line.groups.iter().filter(|group| group.is_truly_shared).count();
    if line.verdict == Verdict::Unknown && (truly_shared > 0 || line.groups.len() > 1) {
        line.verdict = if truly_shared == line.groups.len() { Verdict::TrueSharing } else { Verdict::FalseSharing };
        (line.reason, line.mixed) = (None, line.verdict == Verdict::FalseSharing && truly_shared > 0);
    }
}

/// The accesses that are shown stay those of the first line, which is the costlier.
fn add(sum: &mut Contended, line: &Contended) {
    sum.samples += line.samples;
    sum.percent += line.percent;
    sum.cost.percent += line.cost.percent;
    sum.cost.low += line.cost.low;
    sum.cost.high = (sum.cost.high + line.cost.high).min(100.0);
    sum.cost.waiting = sum.cost.waiting.zip(line.cost.waiting).map(|(one, other)| one + other);
    sum.evidence.other_bytes += line.evidence.other_bytes;
    sum.evidence.same_bytes += line.evidence.same_bytes;
    sum.evidence.undecided += line.evidence.undecided;
    sum.line_count = sum.line_count.max(line.line_count);
    if let Some((sum, more)) = sum.transfers.as_mut().zip(line.transfers) {
        (sum.count, sum.remote) = (sum.count + more.count, sum.remote + more.remote);
    }
}
