//! The way from an object down to one of its bytes, through members and array elements.
//!
//! An array gives one way down, by division. A record can give several, since the members of a union, the variants of
//! an enum and empty base classes overlap. Each is tried, those that end in padding are dropped, and the size of the
//! access decides among the rest if it can.
//!
//! The walk works on any [`TypeShape`]. It reads DWARF directly while candidate types for an instruction are being
//! weighed, and an owned layout once one has been chosen.

use super::Language;
use super::layout::Bits;
use crate::sorting::OrderBy;

const MAX_DEPTH: usize = 48;
/// Bounds the members tried for one byte, since nested unions multiply them.
const MAX_TRIES: usize = 1 << 17;

/// What the walk needs to know about a type. The fields of [`super::Layout`] and [`super::Record`] explain the terms.
pub trait TypeShape: Clone {
    type Member: MemberShape;

    fn name(&self) -> Option<String>;
    fn size(&self) -> Option<u64>;
    fn language(&self) -> Option<Language>;
    fn is_array(&self) -> bool;
    fn is_record(&self) -> bool;
    fn is_opaque(&self) -> bool;
    fn is_library(&self) -> bool;
    fn is_closure(&self) -> bool;
    fn is_wrapper(&self) -> bool;
    /// The type of an array's elements, and the length of each dimension.
    fn elements(&self) -> Option<(Self, Vec<Option<u64>>)>;
    fn members(&self) -> Vec<Self::Member>;
    fn member_type(&self, member: &Self::Member) -> Option<Self>;
    /// Whether `array`, the type of one of this record's members, or its element type is an argument of the record.
    fn is_chosen_array(&self, array: &Self) -> bool;
}

/// A member of a record.
pub trait MemberShape {
    fn name(&self) -> Option<String>;
    fn offset(&self) -> u64;
    fn bits(&self) -> Option<Bits>;
    fn is_variant(&self) -> bool;
}

#[derive(Clone)]
pub enum Link<T> {
    /// A base class or an anonymous member has no name.
    Member { owner: T, name: Option<String> },
    /// `extent` is the size of the whole dimension.
    Index { array: T, index: u64, extent: Option<u64> },
}

/// A part of the object.
#[derive(Clone)]
pub struct Step<T> {
    pub link: Link<T>,
    /// For an outer dimension of an array, the type of the innermost elements.
    pub kind: T,
    /// From the start of the whole object.
    pub start: u64,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Scalar,
    /// No member holds the byte. The tag of a Rust enum is treated as padding too.
    Padding,
    /// Several members of a union could be meant.
    Undecided,
}

pub struct Descent<T> {
    pub steps: Vec<Step<T>>,
    pub end: End,
}

struct Walk {
    offset: u64,
    size: Option<u64>,
    tries: usize,
}

/// The size of the access, if known, picks among the members of a union.
pub fn descend<T: TypeShape>(object: &T, offset: u64, size: Option<u64>) -> Descent<T> {
    Walk { offset, size, tries: MAX_TRIES }.enter(object, 0, 0)
}

impl<T> Descent<T> {
    fn at(end: End) -> Self {
        Self { steps: Vec::new(), end }
    }

    fn under(mut self, outer: impl IntoIterator<Item = Step<T>>) -> Self {
        self.steps.splice(..0, outer);
        self
    }

    pub fn is_exactly(&self, offset: u64, size: Option<u64>) -> bool {
        self.end == End::Scalar && self.steps.last().is_some_and(|step| step.start == offset && Some(step.size) == size)
    }
}

impl Walk {
    /// `start` is never past the byte that is sought.
    fn enter<T: TypeShape>(&mut self, kind: &T, start: u64, depth: usize) -> Descent<T> {
        if depth == MAX_DEPTH {
            Descent::at(End::Undecided)
        } else if kind.is_array() {
            self.enter_array(kind, start, depth).unwrap_or(Descent::at(End::Padding))
        } else if kind.is_record() && !kind.is_opaque() {
            self.enter_record(kind, start, depth)
        } else {
            Descent::at(End::Scalar)
        }
    }

    fn enter_array<T: TypeShape>(&mut self, array: &T, mut start: u64, depth: usize) -> Option<Descent<T>> {
        let (element, lengths) = array.elements()?;
        let element_size = element.size()?;
        let mut steps = Vec::new();
        for (dimension, length) in lengths.iter().enumerate() {
            let size =
                lengths[dimension + 1..].iter().try_fold(element_size, |size, &length| size.checked_mul(length?))?;
            let index = (self.offset - start).checked_div(size)?;
            if length.is_some_and(|length| index >= length) {
                return None;
            }
            start += index * size;
            let link =
                Link::Index { array: array.clone(), index, extent: length.and_then(|length| length.checked_mul(size)) };
            steps.push(Step { link, kind: element.clone(), start, size });
        }
        Some(self.enter(&element, start, depth + 1).under(steps))
    }

    fn enter_record<T: TypeShape>(&mut self, record: &T, start: u64, depth: usize) -> Descent<T> {
        let mut members = record.members();
        let Some(tries) = self.tries.checked_sub(members.len() + 1) else { return Descent::at(End::Undecided) };
        self.tries = tries;
        let has_bit_fields = members.iter().any(|member| member.bits().is_some());
        members.order_by_key(MemberShape::offset);
        let mut ways: Vec<Descent<T>> = Vec::new();
        // The nearest members come first, so that the types of the others need not be read.
        for nearest in members.chunk_by(|one, other| has_bit_fields || one.offset() == other.offset()).rev() {
            ways.extend(nearest.iter().filter_map(|member| self.enter_member(record, member, start, depth)));
            if ways.iter().any(|way| way.end != End::Padding) {
                break;
            }
        }
        // Empty bases, a base's tail padding and the variants of an enum all overlap what is really there.
        if ways.iter().any(|way| way.end != End::Padding) {
            ways.retain(|way| way.end != End::Padding);
        } else if ways.len() > 1 || members.iter().any(MemberShape::is_variant) {
            ways.clear();
        }
        if !has_bit_fields && ways.iter().any(|way| way.is_exactly(self.offset, self.size)) {
            ways.retain(|way| way.is_exactly(self.offset, self.size));
        }
        if ways.len() <= 1 {
            return ways.pop().unwrap_or(Descent::at(End::Padding));
        }
        // Bit fields and the members of an anonymous union have no name in common, so all are given.
        let has_own_name = record.name().is_some() && !has_bit_fields;
        let names: Vec<&str> = ways.iter().filter_map(|way| way.steps.iter().find_map(Step::name)).collect();
        if has_own_name || record.language() == Some(Language::Rust) || names.is_empty() {
            return Descent::at(End::Undecided);
        }
        let link = Link::Member { owner: record.clone(), name: Some(names.join("|")) };
        Descent::at(End::Undecided).under([Step { link, ..ways[0].steps[0].clone() }])
    }

    fn enter_member<T: TypeShape>(
        &mut self,
        owner: &T,
        member: &T::Member,
        start: u64,
        depth: usize,
    ) -> Option<Descent<T>> {
        let start = start.checked_add(member.offset())?;
        let within = self.offset.checked_sub(start)?;
        let kind = owner.member_type(member)?;
        // An opaque base class may be empty, and so take no room.
        let room = || (kind.is_opaque() && member.name().is_some()).then(|| room_for(owner, member.offset()))?;
        let size = member.bits().map(Bits::bytes).or_else(|| kind.size()).or_else(room);
        if size.map_or(!kind.is_array(), |size| within >= size) {
            return None;
        }
        let link = Link::Member { owner: owner.clone(), name: member.name() };
        Some(self.enter(&kind, start, depth + 1).under([Step { link, kind, start, size: size.unwrap_or(0) }]))
    }
}

/// The distance from a record's member at `offset` to the next member, or to the end.
fn room_for<T: TypeShape>(record: &T, offset: u64) -> Option<u64> {
    let next = record.members().iter().map(MemberShape::offset).filter(|&other| other > offset).min();
    next.or_else(|| record.size())?.checked_sub(offset)
}

impl<T> Step<T> {
    pub fn name(&self) -> Option<&str> {
        match &self.link {
            Link::Member { name, .. } => name.as_deref(),
            Link::Index { .. } => None,
        }
    }

    pub fn owner(&self) -> Option<&T> {
        match &self.link {
            Link::Member { owner, .. } => Some(owner),
            Link::Index { .. } => None,
        }
    }
}
