//! Finds the field that each access of a cache line touches.
//!
//! In a static variable, the address gives the field. Elsewhere only instructions have types, and not all of them do.
//! But an instruction whose object is known, called an anchor here, also tells what lies at the other offsets of the
//! line. Each offset is therefore named by all the anchors, and keeps its name only if they agree.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::contention::contended::Touch;
use crate::program::{Location, Program, Symbolizer};
use crate::report::findings::Region;
use crate::symbols::{Field, Language};

/// How many of the busiest anchors are used to name the bytes that they do not touch themselves.
const MAX_ANCHORS: usize = 16;

/// An offset in the line, and a size.
type Bytes = (u64, Option<u8>);

pub struct LineFields {
    /// Whether the fields were found by their address. Their paths then start with a variable, and otherwise with a
    /// type.
    pub is_by_address: bool,
    line_size: u64,
    named: BTreeMap<Bytes, NamedField>,
}

struct NamedField {
    field: Field,
    samples: u64,
    is_written: bool,
}

impl LineFields {
    pub fn of(touches: &[Touch], region: Region, line_size: u64, symbolizer: &Symbolizer) -> Self {
        let is_by_address =
            region == Region::Global || region == Region::Kernel && symbolizer.field_at(touches[0].data, None).is_ok();
        let mut fields = Self { is_by_address, line_size, named: BTreeMap::new() };
        let mut by_bytes = BTreeMap::<Bytes, Vec<&Touch>>::new();
        touches.iter().for_each(|touch| by_bytes.entry(fields.bytes(touch)).or_default().push(touch));
        let anchors = if is_by_address { Vec::new() } else { fields.anchors(touches, symbolizer) };
        for (&(offset, size), touches) in &by_bytes {
            let from =
                |&(code, at): &(Location, u64)| symbolizer.field_near(code, offset as i64 - at as i64, size).ok();
            let field = if is_by_address {
                symbolizer.field_at(touches[0].data, size).ok()
            } else {
                let own = anchors.iter().filter(|(_, at)| *at == offset);
                agreed(own.chain(anchors.iter().take(MAX_ANCHORS)).filter_map(from))
                    .or_else(|| agreed(touches.iter().filter_map(|touch| passed_to_library(touch, symbolizer))))
            };
            let samples = touches.iter().map(|touch| touch.samples).sum();
            let is_written = touches.iter().any(|touch| touch.writes);
            fields.named.extend(field.map(|field| ((offset, size), NamedField { field, samples, is_written })));
        }
        fields
    }

    fn bytes(&self, touch: &Touch) -> Bytes {
        (touch.data.address & (self.line_size - 1), touch.size.and_then(|size| size.try_into().ok()))
    }

    /// Returns the anchors, busiest first, each with the offset that it touches.
    fn anchors(&self, touches: &[Touch], symbolizer: &Symbolizer) -> Vec<(Location, u64)> {
        let mut busiest: Vec<&Touch> = touches.iter().collect();
        let mut seen = BTreeSet::new();
        busiest.sort_by_key(|touch| Reverse(touch.samples));
        busiest.retain(|touch| seen.insert((touch.ip, self.bytes(touch).0)));
        busiest.retain(|touch| symbolizer.field_near(touch.code(), 0, self.bytes(touch).1).is_ok());
        busiest.into_iter().map(|touch| (touch.code(), self.bytes(touch).0)).collect()
    }

    pub fn get(&self, touch: &Touch) -> Option<&Field> {
        self.named.get(&self.bytes(touch)).map(|named| &named.field)
    }

    /// Returns the variable or type that names the whole line, which is normally the one with the most samples.
    ///
    /// One that is written at several offsets comes first, because a busier neighbour may only be a victim. On arm64,
    /// for example, gcc's atomics read a global flag before each operation, and that read takes the cache miss.
    pub fn root(&self) -> Option<String> {
        let mut roots = BTreeMap::<String, (usize, u64)>::new();
        for named in self.named.values() {
            let (written, samples) = roots.entry(named.field.path.root().to_string()).or_default();
            *written += usize::from(named.is_written);
            *samples += named.samples;
        }
        roots.into_iter().rev().max_by_key(|&(_, (written, samples))| (written > 1, samples)).map(|(root, _)| root)
    }

    pub fn language(&self) -> Option<Language> {
        self.named.values().find_map(|named| named.field.language)
    }
}

/// For an access inside a library function, returns the lock or atomic that the user's code passed to it.
fn passed_to_library(touch: &Touch, symbolizer: &Symbolizer) -> Option<Field> {
    let is_library = |code| symbolizer.is_library_code(code);
    let call = touch.calls().find(|&call| !is_library(call)).filter(|_| is_library(touch.code()))?;
    // The access may be anywhere in the lock, so it does not say where the object starts.
    Some(Field { root_start: None, ..symbolizer.field_near(call, 0, None).ok()? })
}

/// Returns the field that all candidates agree on, if there is one. `Stats.hits` agrees with `Server.stats.hits`, and
/// the longer path is returned. A candidate without a member, such as a plain `long`, is ignored.
fn agreed(candidates: impl Iterator<Item = Field>) -> Option<Field> {
    let candidates: Vec<Field> = candidates.filter(|field| field.member.is_some()).collect();
    let outer = candidates.iter().rev().max_by_key(|field| field.path.members().count())?;
    let whole: Vec<&str> = outer.path.members().collect();
    let is_part = |field: &Field| {
        let part: Vec<&str> = field.path.members().collect();
        whole.windows(part.len().max(1)).any(|window| window == part)
    };
    candidates.iter().all(is_part).then(|| outer.clone())
}

#[cfg(test)]
mod tests {
    use super::super::fix::tests::field;
    use super::*;

    fn agreed_path(paths: &[&str]) -> Option<String> {
        agreed(paths.iter().map(|path| field(path))).map(|field| field.path.to_string())
    }

    #[test]
    fn a_variable_that_is_written_in_two_places_heads_the_line_before_a_busier_neighbour() {
        let root = |written: &[u64]| {
            let named = [(0, "counters.hits", 10), (8, "counters.misses", 10), (16, "flag", 50)].map(
                |(offset, path, samples)| {
                    ((offset, None), NamedField { field: field(path), samples, is_written: written.contains(&offset) })
                },
            );
            LineFields { is_by_address: true, line_size: 64, named: named.into() }.root()
        };
        assert_eq!(root(&[0, 8]).as_deref(), Some("counters"));
        assert_eq!(root(&[0]).as_deref(), Some("flag"));
    }

    #[test]
    fn the_outer_name_wins_and_a_contradiction_gives_none() {
        assert_eq!(
            agreed_path(&["Stats.hits", "long", "Server.stats[2].hits"]).as_deref(),
            Some("Server.stats[2].hits")
        );
        assert_eq!(agreed_path(&["Stats.hits", "Node.next"]), None);
        assert_eq!(agreed_path(&["long"]), None);
    }
}
