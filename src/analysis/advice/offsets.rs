//! Computes where a compiler puts the members of a struct.
//!
//! C, C++, Go and Rust's `repr(C)` all follow one rule. Each member goes at the next offset that is a multiple of its
//! alignment, and the size is rounded up to the largest alignment. A bit field takes the next free bits, unless they
//! would cross a boundary of its type. Positions are counted here in bits, as `u128`, so that nothing overflows whatever
//! sizes a recording claims.
//!
//! Without `repr(C)`, Rust's compiler chooses the order. A draft that leaves it free keeps the offsets that it has.

use super::draft::{Draft, Entry, RUST_PADDING_UNIT, stated_alignment};
use super::{Struct, type_name};
use crate::report::declaration::{Part, PartKind, StructLayout};
use crate::sorting::OrderBy;
use crate::symbols::{Bits, Contents, Language, Layout, Member, MemberRole};

pub fn is_flexible(member: &Member) -> bool {
    member.layout.size.is_none() && matches!(member.layout.contents, Contents::Array { .. })
}

/// The first bit of each entry, the bit after the last, and the largest alignment in bytes.
#[derive(PartialEq, Eq)]
struct Placed {
    starts: Vec<u128>,
    end: u128,
    alignment: u64,
}

fn place(entries: &[Entry<'_>], language: Option<Language>, first_byte: u64) -> Option<Placed> {
    let bits = |bytes: u64| u128::from(bytes) * 8;
    let mut placed = Placed { starts: Vec::new(), end: bits(first_byte), alignment: 1 };
    for entry in entries {
        let (natural, stated, size, width) = match *entry {
            Entry::Padding(bytes) if language == Some(Language::Rust) => (RUST_PADDING_UNIT, None, bytes, None),
            Entry::Padding(bytes) => (1, None, bytes, None),
            Entry::Member(member, stated) => {
                let size = member.layout.size.or(is_flexible(member).then_some(0))?;
                (member.layout.required_alignment()?, stated, size, member.bits.map(|bits| u128::from(bits.count)))
            }
        };
        let alignment = natural.max(stated.unwrap_or(1));
        let fits = width.is_some_and(|width| stated.is_none() && placed.end % bits(natural) + width <= bits(size));
        let start = if fits { placed.end } else { placed.end.next_multiple_of(bits(alignment)) };
        placed.starts.push(start);
        placed.end = start + width.unwrap_or(bits(size));
        placed.alignment = placed.alignment.max(alignment);
    }
    Some(placed)
}

/// The offset after the last of some entries, in a struct that has no base class.
pub fn end_of(entries: &[Entry<'_>], language: Option<Language>) -> Option<u64> {
    place(entries, language, 0)?.end.div_ceil(8).try_into().ok()
}

fn first_bit(member: &Member) -> u128 {
    u128::from(member.offset) * 8 + member.bits.map_or(0, |bits| u128::from(bits.first))
}

fn size_of(member: &Member) -> u64 {
    member.bits.map(Bits::bytes).or(member.layout.size).unwrap_or(0)
}

/// The offset after the last byte that a class uses. An empty class uses none.
fn data_size(class: &Layout) -> u64 {
    let end = |member: &Member| match member.source.role {
        MemberRole::Base => member.offset.saturating_add(data_size(&member.layout)),
        _ => member.offset.saturating_add(size_of(member)),
    };
    class.record().map_or(class.size.unwrap_or(0), |record| record.members.iter().map(end).max().unwrap_or(0))
}

fn fixed_members<'a>(of: &Struct<'a>) -> impl Iterator<Item = &'a Member> {
    of.members.iter().filter(|member| matches!(member.source.role, MemberRole::Base | MemberRole::Artificial))
}

/// The offsets at which a struct's own fields may begin, of those that explain its present layout.
///
/// C++ puts members into the padding at the end of a base class, unless the base is a plain C struct. The debug
/// information does not say which it is, so both are tried.
fn beginnings(of: &Struct<'_>) -> Vec<u64> {
    let end = |size: &dyn Fn(&Member) -> u64| fixed_members(of).map(|own| own.offset.saturating_add(size(own))).max();
    let used = |member: &Member| data_size(&member.layout);
    let whole = |member: &Member| if used(member) == 0 { 0 } else { size_of(member) };
    let members: Vec<&Member> = of.fields_by_offset().into_iter().map(|index| &of.members[index]).collect();
    let entries: Vec<Entry> = members.iter().map(|member| Entry::Member(member, stated_alignment(member))).collect();
    let explains = |&beginning: &u64| {
        let (Some(placed), Some(alignment)) =
            (place(&entries, of.layout.language, beginning), of.layout.required_alignment())
        else {
            return false;
        };
        // Rust lists members of no size anywhere.
        let is_in_place =
            |(member, &start): (&&Member, &u128)| first_bit(member) == start || member.layout.size == Some(0);
        members.iter().zip(&placed.starts).all(is_in_place)
            && of.layout.alignment.is_none_or(|stated| stated >= placed.alignment)
            && Some(placed.end.div_ceil(8).next_multiple_of(alignment.into())) == of.layout.size.map(u128::from)
    };
    [end(&used), end(&whole)].into_iter().map(Option::unwrap_or_default).filter(explains).collect()
}

fn part(member: &Member, offset: u64, size: u64) -> Part {
    let kind = match member.source.role {
        MemberRole::Base => PartKind::Base,
        MemberRole::Artificial => PartKind::Hidden,
        MemberRole::Field | MemberRole::Embedded => PartKind::Member,
    };
    let type_name = type_name(&member.layout).filter(|_| kind != PartKind::Hidden);
    Part {
        kind,
        name: member.name.clone(),
        type_name,
        offset,
        size,
        bits: member.bits.map(|bits| bits.count),
        heat: None,
    }
}

fn present_part(member: &Member) -> Part {
    let size = if member.source.role == MemberRole::Base { data_size(&member.layout) } else { size_of(member) };
    part(member, member.offset, size)
}

fn unnamed(kind: PartKind, offset: u64, size: u64) -> Part {
    Part { kind, name: None, type_name: None, offset, size, bits: None, heat: None }
}

fn with_holes(name: String, size: u64, alignment: Option<u64>, mut members: Vec<Part>) -> StructLayout {
    members.order_by_key(|part| part.offset);
    let (mut parts, mut end) = (Vec::new(), 0u64);
    for member in members {
        parts.extend((member.offset > end).then(|| unnamed(PartKind::Hole, end, member.offset - end)));
        end = end.max(member.offset.saturating_add(member.size));
        parts.push(member);
    }
    parts.extend((size > end).then(|| unnamed(PartKind::Hole, end, size - end)));
    StructLayout { name, size, alignment, parts }
}

/// The layout that any record has today, as the debug information gives it.
pub fn present_layout(layout: &Layout, name: String) -> Option<StructLayout> {
    let parts = layout.record()?.members.iter().map(present_part).collect();
    Some(with_holes(name, layout.size?, layout.alignment.or(layout.required_alignment()), parts))
}

/// The layout that a draft will have. It is `None` if the rules here do not explain the struct's present layout.
pub fn future_layout(draft: &Draft<'_>) -> Option<StructLayout> {
    let (of, language) = (draft.of, draft.of.layout.language);
    let name = match (&draft.new_name, language) {
        (Some(name), Some(Language::C)) if of.definition.tag.is_some() => format!("struct {name}"),
        (name, _) => name.clone().unwrap_or_else(|| of.name.clone()),
    };
    let is_new = draft.new_name.is_some();
    let mut outcomes =
        beginnings(of).into_iter().map(|first| place(&draft.entries, language, if is_new { 0 } else { first }));
    let placed = outcomes.next()??;
    if outcomes.any(|other| other.as_ref() != Some(&placed)) {
        return None;
    }
    let fixed: Vec<&Member> = fixed_members(of).filter(|_| !is_new).collect();
    let stated = fixed.iter().filter_map(|member| member.required_alignment()).chain(draft.alignment);
    let alignment = stated.fold(placed.alignment, u64::max);
    if draft.is_order_free && language == Some(Language::Rust) {
        let size = of.layout.size?.checked_next_multiple_of(alignment)?;
        return Some(with_holes(name, size, Some(alignment), of.members.iter().map(present_part).collect()));
    }
    let mut parts: Vec<Part> = fixed.into_iter().map(present_part).collect();
    let mut paddings = draft.paddings().into_iter().map(|(name, _)| name).filter(|_| language == Some(Language::Rust));
    for (entry, &start) in draft.entries.iter().zip(&placed.starts) {
        let offset = (start / 8).try_into().ok()?;
        parts.push(match *entry {
            Entry::Padding(size) => Part { name: paddings.next(), ..unnamed(PartKind::Padding, offset, size) },
            Entry::Member(member, _) => {
                let moved = member.bits.map(|bits| Bits { first: (start % 8) as u8, ..bits }.bytes());
                part(member, offset, moved.unwrap_or(size_of(member)))
            }
        });
    }
    // Go adds a byte after a last field of no size, so that a pointer to it stays inside the object.
    let extra = language == Some(Language::Go) && parts.last().is_some_and(|part| part.size == 0 && part.offset > 0);
    let size = (placed.end.div_ceil(8) + u128::from(extra)).next_multiple_of(alignment.into());
    Some(with_holes(name, size.try_into().ok()?, Some(alignment), parts))
}
