//! Finds the field that each access of a cache line touches.
//!
//! In a static variable, the address gives the field. Elsewhere only instructions have types, and not all of them do.
//! But an instruction whose object is known, called an anchor here, also tells what lies at the other offsets of the
//! line. So an access has several candidates for its name, which are trusted in this order:
//!
//! 1. Its own instruction's. Another candidate replaces that only if it says more about the same field, as
//!    `Server.stats.hits` does for `Stats.hits`, and `Stats.hits` for `*counter`.
//! 2. Those of the anchors whose objects are sure to reach its bytes, if they agree.
//! 3. Those of the anchors in arrays, which would reach its bytes if the array went on that far. Such a guess counts only
//!    if the access fits the member exactly.
//!
//! Baselines are made from these names, so they must not depend on chance. An anchor that was seldom sampled may be
//! absent from the next run, and therefore never changes the name that another instruction gives.

use std::ops::Range;

use crate::analysis::contention::contended::Touch;
use crate::program::{Namer, Program, Symbolizer};
use crate::report::findings::Region;
use crate::sorting::{OrderBy, SortedMap};
use crate::symbols::{Field, Object};

/// How many of the busiest anchors are used to name the bytes that they do not touch themselves.
const MAX_ANCHORS: usize = 16;
/// An anchor is seldom sampled if the busiest has over this many times its samples.
const SELDOM: u64 = 100;

/// An offset in the line, a size, and the address of the instruction that accesses those bytes.
type Key = (u64, Option<u8>, u64);

pub struct LineFields {
    /// Whether the fields were found by their address. Their paths then start with a variable, and otherwise with a
    /// type or with the variable that points to them.
    pub is_by_address: bool,
    line_size: u64,
    named: SortedMap<Key, NamedField>,
}

struct NamedField {
    field: Field,
    object: Option<Object>,
    samples: u64,
    is_written: bool,
}

/// One instruction's accesses to the same bytes, by all threads.
struct Access<'a> {
    key: Key,
    first: &'a Touch,
    samples: u64,
    is_written: bool,
}

/// An instruction with a known object, and the offset in the line that it touches.
#[derive(Clone, Copy)]
struct Anchor {
    namer: Namer,
    offset: u64,
}

/// A name for some bytes, and the anchor that gives it.
#[derive(Clone)]
struct Candidate {
    field: Field,
    anchor: Anchor,
    /// The bytes are within the anchor's object, and not only within a neighbour that it may have.
    is_sure: bool,
}

impl LineFields {
    pub fn of(touches: &[Touch], region: Region, line_size: u64, symbolizer: &Symbolizer) -> Self {
        let is_by_address =
            region == Region::Global || region == Region::Kernel && symbolizer.field_at(touches[0].data, None).is_ok();
        let mut fields = Self { is_by_address, line_size, named: SortedMap::new() };
        let mut accesses = SortedMap::<Key, Access>::new();
        for touch in touches {
            let key = fields.key(touch);
            let access = accesses.entry(key).or_insert(Access { key, first: touch, samples: 0, is_written: false });
            access.samples += touch.samples;
            access.is_written |= touch.writes;
        }
        let accesses: Vec<Access> = accesses.into_values().collect();
        let names = match is_by_address {
            true => accesses.iter().map(|access| by_address(access, symbolizer)).collect(),
            false
                if touches.first().is_some_and(|touch| {
                    symbolizer.jvms.is_managed(touch.data) || symbolizer.jvms.is_java_code(touch.code())
                }) =>
            {
                accesses.iter().map(|access| in_jvm(access, symbolizer)).collect()
            }
            false => by_instruction(&accesses, symbolizer),
        };
        for (&Access { key, samples, is_written, .. }, name) in accesses.iter().zip(names) {
            fields.named.extend(name.map(|(field, object)| (key, NamedField { field, object, samples, is_written })));
        }
        fields
    }

    fn key(&self, touch: &Touch) -> Key {
        (touch.data.address & (self.line_size - 1), touch.size.and_then(|size| size.try_into().ok()), touch.ip)
    }

    pub fn get(&self, touch: &Touch) -> Option<&Field> {
        self.named.get(&self.key(touch)).map(|named| &named.field)
    }

    /// The object that gave a touch its name, positioned at the touch's first byte.
    pub fn object(&self, touch: &Touch) -> Option<&Object> {
        self.named.get(&self.key(touch))?.object.as_ref()
    }

    /// Where the field of a touch starts, counted from the start of the line. It is `None` if that is not known.
    pub fn start(&self, touch: &Touch) -> Option<i64> {
        self.object(touch).and(self.get(touch)).map(|field| field.start.wrapping_add_unsigned(self.key(touch).0))
    }

    /// The bytes of each accessed field, and of each small struct or array element around one, counted from the start
    /// of the line. They may reach beyond it.
    pub fn extents(&self) -> impl Iterator<Item = Range<i64>> {
        self.named.iter().flat_map(|(&(offset, ..), NamedField { field, object, .. })| {
            let whole = object.as_ref().and_then(Object::unit);
            let own = object.as_ref().map(|_| (field.start, field.size));
            let small = own.into_iter().chain(whole).filter(|&(_, size)| size <= 2 * self.line_size);
            small.map(move |(start, size)| {
                let start = start.wrapping_add_unsigned(offset);
                start..start.wrapping_add_unsigned(size)
            })
        })
    }

    /// Returns the variable or type that names the whole line, which is normally the one with the most samples.
    ///
    /// What the compiler made for a closure or an OpenMP region comes last, since the user cannot change it. One that
    /// is written at several offsets comes first, because a busier neighbour may only be a victim. On arm64, for
    /// example, gcc's atomics read a global flag before each operation, and that read takes the cache miss.
    pub fn root(&self) -> Option<String> {
        let mut roots = SortedMap::<String, (bool, Vec<u64>, u64)>::new();
        for (&(offset, ..), named) in &self.named {
            let (is_users, written, samples) = roots.entry(named.field.path.root().to_string()).or_default();
            *is_users |= !named.field.is_capture;
            written.extend((named.is_written && written.last() != Some(&offset)).then_some(offset));
            *samples += named.samples;
        }
        let best = roots
            .iter()
            .min_by_key(|(_, (is_users, written, samples))| std::cmp::Reverse((is_users, written.len() > 1, samples)));
        best.map(|(root, _)| root.clone())
    }
}

fn by_address(access: &Access, symbolizer: &Symbolizer) -> Option<(Field, Option<Object>)> {
    let data = access.first.data;
    let object = || {
        let variable = symbolizer.variable(data).ok()?;
        variable.object?.moved(data.address.wrapping_sub(variable.start).cast_signed())
    };
    Some((symbolizer.field_at(data, access.key.1).ok()?, object()))
}

/// A JVM tells the class of each object, so there is no need for anchors.
fn in_jvm(access: &Access, symbolizer: &Symbolizer) -> Option<(Field, Option<Object>)> {
    let object = symbolizer.jvms.accessed_object(access.first.code(), access.first.data)?;
    Some((object.field(0, access.key.1)?, Some(object)))
}

fn by_instruction(accesses: &[Access], symbolizer: &Symbolizer) -> Vec<Option<(Field, Option<Object>)>> {
    let candidate = |anchor: Anchor, (offset, size, _): Key| {
        let delta = offset.cast_signed() - anchor.offset.cast_signed();
        let field = symbolizer.named_field(anchor.namer, delta, size).ok()?;
        let is_sure = symbolizer.named_object(anchor.namer, 0).is_none_or(|object| object.surely_holds(delta));
        Some(Candidate { field, anchor, is_sure })
    };
    let own = |access: &Access| {
        let (offset, size, _) = access.key;
        let namer = symbolizer.namer(access.first.code(), access.first.calls(), size);
        candidate(Anchor { namer, offset }, access.key)
    };
    let owns: Vec<Option<Candidate>> = accesses.iter().map(own).collect();
    let placed = accesses.iter().zip(&owns).filter_map(|(access, own)| Some((access.samples, own.as_ref()?.anchor)));
    let mut anchors: Vec<(u64, Anchor)> = placed.collect();
    anchors.order_by_key(|&(samples, _)| std::cmp::Reverse(samples));
    let least_samples = anchors.first().map_or(0, |&(samples, _)| samples / SELDOM);

    let name = |(access, own): (&Access, Option<Candidate>)| {
        let reaches = |&(rank, &(samples, anchor)): &(usize, &(u64, Anchor))| {
            (samples >= least_samples || own.is_none())
                && (anchor.offset == access.key.0 || rank < MAX_ANCHORS && anchor.namer.shift.is_some())
        };
        let others = anchors.iter().enumerate().filter(reaches);
        let others = others.filter_map(|(_, &(_, anchor))| candidate(anchor, access.key)).collect();
        let Candidate { field, anchor, .. } = choose(own, others, access.key.1)?;
        Some((field, symbolizer.named_object(anchor.namer, access.key.0.cast_signed() - anchor.offset.cast_signed())))
    };
    accesses.iter().zip(owns).map(name).collect()
}

/// Picks the name of an access from its own instruction's candidate and those of the anchors. `size` is the access's.
fn choose(own: Option<Candidate>, others: Vec<Candidate>, size: Option<u8>) -> Option<Candidate> {
    let (mut sure, mut guesses): (Vec<_>, Vec<_>) = others.into_iter().partition(|other| other.is_sure);
    let Some(own) = own else {
        let fits = |field: &Field| field.start == 0 && size.is_none_or(|size| u64::from(size) == field.size);
        guesses.retain(|guess| guess.field.member.is_some() && fits(&guess.field));
        return agreed(if sure.is_empty() { &guesses } else { &sure }).cloned();
    };
    sure.retain(|other| is_part_of(&own.field, &other.field));
    sure.push(own.clone());
    Some(agreed(&sure).cloned().unwrap_or(own))
}

/// Returns the candidate that says most, unless another contradicts it. Equals are decided by their paths, so that the
/// result does not depend on which was sampled more.
fn agreed(candidates: &[Candidate]) -> Option<&Candidate> {
    let best = candidates.iter().max_by_key(|Candidate { field, anchor, .. }| {
        let (has_member, is_named, steps) = field.detail();
        (has_member, field.path.members().count(), is_named, steps, &field.path, anchor.namer.shift.is_some())
    })?;
    candidates.iter().all(|other| is_part_of(&other.field, &best.field)).then_some(best)
}

/// Whether all the members in one name are in another, as with `Stats.hits` and `Server.stats.hits`. A name without a
/// member, such as `*counter`, contradicts none.
fn is_part_of(part: &Field, whole: &Field) -> bool {
    let [part, whole] = [part, whole].map(|field| field.path.members().collect::<Vec<_>>());
    part.is_empty() || whole.windows(part.len()).any(|window| window == part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::field_path::FieldPath;
    use crate::program::Location;

    fn field(path: &str) -> Field {
        let path = FieldPath::parse(path);
        let member = path.members().last().map(str::to_owned);
        Field { path, member, ..Field::in_symbol("", 0, 8, None) }
    }

    /// A path that ends in `?` is a guess.
    fn chosen(own: Option<&str>, others: &[&str]) -> Option<String> {
        let candidate = |path: &str| {
            let instruction = Location { process: Default::default(), address: 0, time: 0 };
            let anchor = Anchor { namer: Namer { instruction, shift: Some(0), is_call: false }, offset: 0 };
            Candidate { field: field(path.trim_end_matches('?')), anchor, is_sure: !path.ends_with('?') }
        };
        let others = others.iter().map(|path| candidate(path)).collect();
        choose(own.map(candidate), others, Some(8)).map(|chosen| chosen.field.path.to_string())
    }

    fn root(fields: [(Field, u64, bool); 3]) -> Option<String> {
        let named = (0..).zip(fields).map(|(offset, (field, samples, is_written))| {
            ((offset, None, 0), NamedField { field, object: None, samples, is_written })
        });
        LineFields { is_by_address: true, line_size: 64, named: named.collect() }.root()
    }

    #[test]
    fn a_variable_that_is_written_in_two_places_heads_the_line_before_a_busier_neighbour() {
        let with_misses_written = |is_written| {
            root([
                (field("counters.hits"), 10, true),
                (field("counters.misses"), 10, is_written),
                (field("flag"), 50, false),
            ])
        };
        assert_eq!(with_misses_written(true).as_deref(), Some("counters"));
        assert_eq!(with_misses_written(false).as_deref(), Some("flag"));
    }

    #[test]
    fn a_block_that_the_compiler_made_does_not_head_the_line() {
        let block = || (Field { is_capture: true, ..field("omp_data.seen") }, 90, true);
        assert_eq!(root([(field("seen[]"), 1, true), block(), block()]).as_deref(), Some("seen"));
    }

    #[test]
    fn the_outer_name_wins_and_a_contradiction_gives_none() {
        let outer = Some("Server.stats[2].hits");
        assert_eq!(chosen(None, &["Stats.hits", "counter", "Server.stats[2].hits"]).as_deref(), outer);
        assert_eq!(chosen(Some("counter"), &["Server.stats[2].hits"]).as_deref(), outer);
        assert_eq!(chosen(None, &["Stats.hits", "Node.next"]), None);
    }

    #[test]
    fn an_array_does_not_take_the_name_of_the_field_after_it() {
        assert_eq!(chosen(Some("worker.rounds"), &["worker.buckets[]?"]).as_deref(), Some("worker.rounds"));
        assert_eq!(chosen(None, &["worker.buckets[]?", "worker.rounds"]).as_deref(), Some("worker.rounds"));
        assert_eq!(chosen(None, &["totals[]?"]), None);
    }

    #[test]
    fn two_pointers_to_the_same_bytes_give_one_name_whichever_is_busier() {
        assert_eq!(chosen(Some("ours[]"), &["theirs[]"]), chosen(Some("theirs[]"), &["ours[]"]));
        assert_eq!(chosen(Some("mine"), &["totals[]"]).as_deref(), Some("totals[]"));
    }
}
