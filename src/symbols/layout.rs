//! The way from an object down to one of its bytes, through members and array elements.

use super::Language;
use super::dwarf::{Member, Type};

const MAX_DEPTH: usize = 48;
/// Bounds the members tried for one byte, since nested unions multiply them.
const MAX_TRIES: usize = 1 << 17;

#[derive(Clone)]
pub enum Link<'a> {
    /// A base class or an anonymous member has no name.
    Member { owner: Type<'a>, name: Option<String> },
    /// `extent` is the size of the whole dimension.
    Index { array: Type<'a>, index: u64, extent: Option<u64> },
}

/// A part of the object.
#[derive(Clone)]
pub struct Step<'a> {
    pub link: Link<'a>,
    /// For an outer dimension of an array, the type of the innermost elements.
    pub kind: Type<'a>,
    /// From the start of the whole object.
    pub start: u64,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Scalar,
    /// No member holds the byte. The tag of a Rust enum counts as this.
    Padding,
    /// Several members of a union could be meant.
    Undecided,
}

pub struct Descent<'a> {
    pub steps: Vec<Step<'a>>,
    pub end: End,
}

struct Walk {
    offset: u64,
    size: Option<u64>,
    tries: usize,
}

/// The size of the access, if known, picks among the members of a union.
pub fn descend<'a>(object: &Type<'a>, offset: u64, size: Option<u64>) -> Descent<'a> {
    Walk { offset, size, tries: MAX_TRIES }.enter(object, 0, 0)
}

impl<'a> Descent<'a> {
    fn at(end: End) -> Self {
        Self { steps: Vec::new(), end }
    }

    fn under(mut self, outer: impl IntoIterator<Item = Step<'a>>) -> Self {
        self.steps.splice(..0, outer);
        self
    }

    pub fn is_exactly(&self, offset: u64, size: Option<u64>) -> bool {
        self.end == End::Scalar && self.steps.last().is_some_and(|step| step.start == offset && Some(step.size) == size)
    }
}

impl Walk {
    /// `start` is never past the byte that is sought.
    fn enter<'a>(&mut self, kind: &Type<'a>, start: u64, depth: usize) -> Descent<'a> {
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

    fn enter_array<'a>(&mut self, array: &Type<'a>, mut start: u64, depth: usize) -> Option<Descent<'a>> {
        let element = array.inner()?;
        let (lengths, element_size) = (array.lengths(), element.size()?);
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

    fn enter_record<'a>(&mut self, record: &Type<'a>, start: u64, depth: usize) -> Descent<'a> {
        let mut members = record.members();
        let Some(tries) = self.tries.checked_sub(members.len() + 1) else { return Descent::at(End::Undecided) };
        self.tries = tries;
        let has_bit_fields = members.iter().any(|member| member.bit_field_size.is_some());
        members.sort_by_key(|member| member.offset);
        let mut ways: Vec<Descent> = Vec::new();
        // The nearest members come first, so that the types of the others need not be read.
        for nearest in members.chunk_by(|one, other| has_bit_fields || one.offset == other.offset).rev() {
            ways.extend(nearest.iter().filter_map(|member| self.enter_member(record, member, start, depth)));
            if ways.iter().any(|way| way.end != End::Padding) {
                break;
            }
        }
        // Empty bases, a base's tail padding and the variants of an enum all overlap what is really there.
        if ways.iter().any(|way| way.end != End::Padding) {
            ways.retain(|way| way.end != End::Padding);
        } else if ways.len() > 1 || members.iter().any(|member| member.is_variant) {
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
        if has_own_name || record.language == Some(Language::Rust) || names.is_empty() {
            return Descent::at(End::Undecided);
        }
        let link = Link::Member { owner: record.clone(), name: Some(names.join("|")) };
        Descent::at(End::Undecided).under([Step { link, ..ways[0].steps[0].clone() }])
    }

    fn enter_member<'a>(
        &mut self,
        owner: &Type<'a>,
        member: &Member<'a>,
        start: u64,
        depth: usize,
    ) -> Option<Descent<'a>> {
        let start = start.checked_add(member.offset)?;
        let within = self.offset.checked_sub(start)?;
        let kind = member.type_in(owner)?;
        // An opaque base class may be empty, and so take no room.
        let room = || (kind.is_opaque() && member.name().is_some()).then(|| owner.room_for(member))?;
        let size = member.bit_field_size.or_else(|| kind.size()).or_else(room);
        if size.map_or(!kind.is_array(), |size| within >= size) {
            return None;
        }
        let link = Link::Member { owner: owner.clone(), name: member.name() };
        Some(self.enter(&kind, start, depth + 1).under([Step { link, kind, start, size: size.unwrap_or(0) }]))
    }
}

impl<'a> Step<'a> {
    pub fn name(&self) -> Option<&str> {
        match &self.link {
            Link::Member { name, .. } => name.as_deref(),
            Link::Index { .. } => None,
        }
    }

    pub fn owner(&self) -> Option<&Type<'a>> {
        match &self.link {
            Link::Member { owner, .. } => Some(owner),
            Link::Index { .. } => None,
        }
    }
}
