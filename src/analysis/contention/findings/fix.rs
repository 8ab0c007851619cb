//! Says what to change, in the program's own language.
//!
//! The offsets of a falsely shared line are walked in order, and a *border* is drawn wherever the set of writing
//! threads changes. The paths of the fields on its two sides show what must be separated. The first step at which they
//! differ is either a member to move, or an array whose elements need padding.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::LineFields;
use crate::analysis::contention::contended::{Contended, Touch};
use crate::field_path::Step;
use crate::report::findings::{Evidence, Verdict};
use crate::report::first_few;
use crate::symbols::{Field, Language};

const MOST_NAMES: usize = 3;

/// The threads that use the bytes at one offset.
#[derive(Default)]
struct Users<'a> {
    writers: BTreeSet<u64>,
    all: BTreeSet<u64>,
    writing_code: BTreeSet<u64>,
    field: Option<&'a Field>,
}

/// What lies on the two sides of a border. The near side has the lower offset, and the far side the higher.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Border {
    /// Two members of a struct. Holds the name of the far one.
    Members(String),
    /// Two elements of an array. Holds the array's path.
    Elements(String),
    /// Two static variables. Holds the name of the far one.
    Variables(String),
    /// Two objects of the same type. Holds the type's name.
    Objects(String),
    /// Neither side has a name, but one instruction writes to both, so they are probably objects of one kind.
    Alike,
    /// Nothing is known of the two sides. Holds the offset of the far one.
    Unnamed(u64),
}

fn border(
    (near_offset, near): (u64, Option<&Field>),
    (offset, far): (u64, Option<&Field>),
    is_by_address: bool,
) -> Border {
    let (Some(near), Some(far)) = (near, far) else {
        return far.and_then(|far| far.member.clone()).map_or(Border::Unnamed(offset), Border::Members);
    };
    let root = far.path.root().to_string();
    if near.path.root().to_string() != root {
        return match is_by_address {
            true => Border::Variables(root),
            false => far.member.clone().map_or(Border::Unnamed(offset), Border::Members),
        };
    }
    let start = |offset: u64, field: &Field| field.root_start.map(|start| start.wrapping_add_unsigned(offset));
    if !is_by_address && start(near_offset, near).zip(start(offset, far)).is_some_and(|(one, other)| one != other) {
        return Border::Objects(root);
    }
    let steps = far.path.steps_below_root();
    match parting_step(near.path.steps_below_root(), steps).map(|depth| (depth, &steps[depth])) {
        Some((depth, Step::Index(_))) => Border::Elements(far.path.down_to(depth).to_string()),
        Some((_, Step::Member(name))) => Border::Members(name.clone()),
        None if !is_by_address => Border::Objects(root),
        Some((_, Step::Offset(_))) | None => Border::Unnamed(offset),
    }
}

/// Returns the index of the first step of `far` that differs from `near`.
fn parting_step(near: &[Step], far: &[Step]) -> Option<usize> {
    if near == far {
        // Two places have the same path only if they differ in an index that is not known.
        return far.iter().rposition(|step| matches!(step, Step::Index(_)));
    }
    let shared = near.iter().zip(far).take_while(|(one, other)| one == other).count();
    Some(shared.min(far.len().checked_sub(1)?))
}

/// Finds the borders between the threads' bytes. If tasks move between threads, as in a thread pool, every thread is
/// seen on all the bytes and there is no such border. Each address is then treated as a user of its own.
fn borders(line: &Contended, fields: &LineFields, line_size: u64) -> Vec<Border> {
    let between_threads = borders_between(|touch| touch.tid.into(), line, fields, line_size);
    match between_threads.is_empty() {
        true => borders_between(|touch| touch.data.address, line, fields, line_size),
        false => between_threads,
    }
}

fn borders_between(user: impl Fn(&Touch) -> u64, line: &Contended, fields: &LineFields, line_size: u64) -> Vec<Border> {
    let mut by_offset = BTreeMap::<u64, Users>::new();
    for touch in &line.touches {
        let users = by_offset.entry(touch.data.address & (line_size - 1)).or_default();
        users.writers.extend(touch.writes.then_some(user(touch)));
        users.writing_code.extend(touch.writes.then_some(touch.ip));
        users.all.insert(user(touch));
        users.field = users.field.or(fields.get(touch));
    }
    let clash =
        |writer: &Users, user: &Users| writer.writers.iter().any(|tid| user.all.iter().any(|other| other != tid));
    let mut borders = Vec::new();
    let mut zone = Vec::<(u64, &Users)>::new();
    for (&offset, users) in &by_offset {
        let differs = |other: &Users| other.writers != users.writers && (clash(other, users) || clash(users, other));
        if let Some(&(near, other)) = zone.iter().rfind(|(_, other)| differs(other)) {
            let is_alike = zone.iter().any(|(_, earlier)| !earlier.writing_code.is_disjoint(&users.writing_code));
            borders.push(match border((near, other.field), (offset, users.field), fields.is_by_address) {
                Border::Unnamed(_) if is_alike => Border::Alike,
                named => named,
            });
            zone.clear();
        }
        zone.push((offset, users));
    }
    borders
}

fn listed(names: &[String]) -> String {
    match names {
        [] | [_] => names.concat(),
        _ if names.len() > MOST_NAMES => first_few(names, MOST_NAMES),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

fn alignment(language: Option<Language>, size: u64) -> String {
    match language {
        Some(Language::C) => format!("`_Alignas({size})`"),
        Some(Language::Cpp) => format!("`alignas({size})`"),
        Some(Language::Rust) => format!("a `#[repr(align({size}))]` wrapper such as `crossbeam_utils::CachePadded`"),
        Some(Language::Go) => format!("`_ [{size}]byte` as padding"),
        Some(Language::Java) => "`@Contended`".to_owned(),
        None => format!("`alignas({size})` in C and C++, or `#[repr(align({size}))]` in Rust"),
    }
}

fn separate(borders: &[Border], is_by_address: bool, language: Option<Language>, size: u64) -> String {
    let alignment = alignment(language, size);
    // Only C leaves the alignment of the heap to the programmer.
    let allocation = if language == Some(Language::C) && !is_by_address {
        ", and get the memory from `aligned_alloc` or `mmap`"
    } else {
        ""
    };
    let on_type = if language == Some(Language::C) { " on its first member" } else { "" };
    let (mut names, mut offsets) = (Vec::new(), Vec::new());
    for border in borders {
        match border {
            Border::Elements(array) => {
                return format!(
                    "give each element of `{array}` a line of its own, as a struct with {alignment}{on_type}{allocation}."
                );
            }
            Border::Objects(name) => {
                return format!("give each `{name}` a line of its own, with {alignment}{on_type}{allocation}.");
            }
            Border::Alike => {
                return format!(
                    "give each thread's element or object a line of its own, with {alignment}{allocation}."
                );
            }
            Border::Members(name) | Border::Variables(name) => {
                names.extend(Some(format!("`{name}`")).filter(|name| !names.contains(name)));
            }
            Border::Unnamed(offset) => offsets.push(offset.to_string()),
        }
    }
    match (names.len(), offsets.len()) {
        (0, 0) => format!("keep each thread's data on a line of its own, with {alignment}."),
        (0, 1) => format!("start a new line at the data at byte {}, with {alignment}.", offsets[0]),
        (0, _) => format!("start a new line at the data at each of bytes {}, with {alignment}.", listed(&offsets)),
        (1, _) => format!("give {} a line of its own, with {alignment}{allocation}.", names[0]),
        _ => format!("give {} a line each, with {alignment}{allocation}.", listed(&names)),
    }
}

/// Explains why padding does not cure true sharing. Even the fields of a single lock give up to 36% of conflicts over
/// different bytes, so the layout gets part of the blame only above 40%.
fn why_not_pad(evidence: &Evidence) -> &'static str {
    if evidence.other_bytes * 5 > (evidence.other_bytes + evidence.same_bytes) * 2 {
        "Padding helps only in part: the threads also need the same bytes."
    } else {
        "Padding does not help: the threads need the same bytes."
    }
}

pub fn advice(line: &Contended, fields: &LineFields, language: Option<Language>, line_size: u64) -> Option<String> {
    Some(match line.verdict {
        Verdict::Unknown => return None,
        Verdict::TrueSharing => format!("{} Shard them, or touch them less often.", why_not_pad(&line.evidence)),
        Verdict::FalseSharing if line.line_count > 1 => format!(
            "give each thread its own range of {}, a multiple of {line_size} bytes long, instead of neighbouring elements.",
            fields.root().filter(|_| fields.is_by_address).map_or("the array".to_owned(), |array| format!("`{array}`"))
        ),
        Verdict::FalseSharing => separate(&borders(line, fields, line_size), fields.is_by_address, language, line_size),
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn field(path: &str) -> Field {
        let path = crate::field_path::FieldPath::parse(path);
        let member = path.members().last().map(str::to_owned);
        Field { path, member, root_start: None, ..Field::in_symbol("", 0, 8, None) }
    }

    #[test]
    fn the_first_step_at_which_two_paths_part_is_what_to_pad() {
        let between = |near, far| border((0, Some(&field(near))), (8, Some(&field(far))), true);
        assert_eq!(between("queue.head.value", "queue.heap.value"), Border::Members("heap".into()));
        assert_eq!(between("job.done", "job.done_at"), Border::Members("done_at".into()));
        assert_eq!(between("pool.slots[10].sum", "pool.slots[11].count"), Border::Elements("pool.slots".into()));
        assert_eq!(between("pool.slots[].sum", "pool.slots[].sum"), Border::Elements("pool.slots".into()));
        // One member's name may start with another's.
        assert_eq!(between("job.done_at.low", "job.done.low"), Border::Members("done".into()));
        assert_eq!(between("job.slots_used", "job.slots[0]"), Border::Members("slots".into()));
        assert_eq!(between("produced", "consumed"), Border::Variables("consumed".into()));
        assert_eq!(between("blob", "blob+0x8"), Border::Unnamed(8));
    }

    #[test]
    fn neighbours_on_the_heap_are_told_from_members_of_one_object() {
        let at = |path, start| Field { root_start: Some(start), ..field(path) };
        let between = |far: Field| border((0, Some(&at("Slot.count", 0))), (8, Some(&far)), false);
        assert_eq!(between(at("Slot.sum", -8)), Border::Members("sum".into()));
        assert_eq!(between(at("Slot.count", 0)), Border::Objects("Slot".into()));
    }

    #[test]
    fn padding_is_not_ruled_out_for_a_line_with_much_of_both_kinds() {
        let why = |other_bytes, same_bytes| why_not_pad(&Evidence { other_bytes, same_bytes, undecided: 0 });
        assert!(why(46, 54).contains("in part"));
        assert!(why(36, 64).contains("does not help") && why(0, 0).contains("does not help"));
    }

    #[test]
    fn each_language_gets_its_own_words() {
        let fix = |language| separate(&[Border::Members("misses".into())], true, Some(language), 64);
        assert_eq!(fix(Language::C), "give `misses` a line of its own, with `_Alignas(64)`.");
        assert!(fix(Language::Cpp).contains("`alignas(64)`") && fix(Language::Go).contains("`_ [64]byte`"));
        assert!(fix(Language::Rust).contains("#[repr(align(64))]"));
    }
}
