//! Converts DWARF types into owned layouts.
//!
//! A type is converted when an object of it is first asked for, together with every type that it holds by value. The
//! results are kept, so that types which share a member share its layout. Converting all of a binary's types up front
//! was rejected: a report needs a few dozen, and a large program has hundreds of thousands.

use std::sync::Arc;

use foldhash::HashMap;

use super::{DieId, Member, Type};
use crate::symbols::Language;
use crate::symbols::descent::{MemberShape, TypeShape};
use crate::symbols::layout::{self, Bits, Contents, Layout, MAX_LAYOUT_DEPTH, Record};

/// One conversion reads at most this many members. The records that it has not reached by then are left opaque.
const MAX_MEMBERS: usize = 1 << 18;

/// A layout, and how many levels it has.
type Converted = (Arc<Layout>, usize);

/// The layouts of one binary that have been converted so far.
#[derive(Default)]
pub struct Layouts {
    known: HashMap<(DieId, Option<Language>), Converted>,
    members_left: usize,
}

impl Layouts {
    pub fn of(&mut self, kind: &Type<'_>) -> Arc<Layout> {
        self.members_left = MAX_MEMBERS;
        self.convert(kind, MAX_LAYOUT_DEPTH).0
    }

    /// The result has at most `levels` levels. This also ends the recursion where a corrupt file has a type that
    /// contains itself.
    fn convert(&mut self, kind: &Type<'_>, levels: usize) -> Converted {
        let key = (kind.id, kind.language);
        let known = self.known.get(&key);
        if let Some(known) = known.filter(|(_, depth)| *depth <= levels) {
            return known.clone();
        }
        let has_parts = kind.is_array() || kind.is_record();
        if has_parts && (known.is_some() || levels == 1 || self.members_left == 0) {
            return (with_contents(kind, Contents::Opaque), 1);
        }
        let mut depth = 0;
        let contents = self.contents(kind, levels - 1, &mut depth);
        let converted = (with_contents(kind, contents), depth + 1);
        self.known.insert(key, converted.clone());
        converted
    }

    /// Raises `depth` to that of the deepest part.
    fn contents(&mut self, kind: &Type<'_>, levels: usize, depth: &mut usize) -> Contents {
        let members = if kind.is_record() { kind.members() } else { Vec::new() };
        self.members_left = self.members_left.saturating_sub(members.len());
        let mut convert = |part: &Type<'_>| {
            let (layout, part_depth) = self.convert(part, levels);
            *depth = part_depth.max(*depth);
            layout
        };
        if kind.is_array() {
            let array = |(element, lengths)| Contents::Array { element: convert(&element), lengths };
            kind.elements().map_or(Contents::Opaque, array)
        } else if kind.is_pointer() {
            Contents::Pointer { target: kind.inner().and_then(|target| target.name()) }
        } else if kind.is_opaque() && (kind.is_record() || kind.size().is_none()) {
            Contents::Opaque
        } else if kind.is_record() {
            let member = |member: &Member<'_>| {
                let part = member.type_in(kind)?;
                Some(layout::Member {
                    name: member.name(),
                    offset: member.offset,
                    bits: member.bits,
                    is_variant: member.is_variant,
                    is_chosen_array: part.is_array() && kind.is_chosen_array(&part),
                    layout: convert(&part),
                    source: member.source(),
                })
            };
            Contents::Record(Record {
                members: members.iter().filter_map(member).collect(),
                is_union: kind.is_union(),
                is_library: kind.is_library(),
                is_closure: kind.is_closure(),
                is_wrapper: kind.is_wrapper(),
            })
        } else {
            Contents::Scalar
        }
    }
}

fn with_contents(kind: &Type<'_>, contents: Contents) -> Arc<Layout> {
    let (name, size, alignment) = (kind.name(), kind.size(), kind.alignment());
    Arc::new(Layout { name, size, alignment, language: kind.language, source: kind.source(&contents), contents })
}

/// Lets the search for an instruction's object try many types without converting each.
impl<'a> TypeShape for Type<'a> {
    type Member = Member<'a>;

    fn name(&self) -> Option<String> {
        Type::name(self)
    }

    fn size(&self) -> Option<u64> {
        Type::size(self)
    }

    fn language(&self) -> Option<Language> {
        self.language
    }

    fn is_array(&self) -> bool {
        Type::is_array(self)
    }

    fn is_record(&self) -> bool {
        Type::is_record(self)
    }

    fn is_opaque(&self) -> bool {
        Type::is_opaque(self)
    }

    fn is_library(&self) -> bool {
        Type::is_library(self)
    }

    fn is_closure(&self) -> bool {
        Type::is_closure(self)
    }

    fn is_wrapper(&self) -> bool {
        if self.language != Some(Language::Rust) || self.is_closure() {
            return false;
        }
        let [only] = &self.members()[..] else { return false };
        only.name().is_some_and(|name| name == "__0")
            || only.type_in(self).is_some_and(|inner| self.type_arguments().any(|argument| argument.is_same(&inner)))
    }

    fn elements(&self) -> Option<(Self, Vec<Option<u64>>)> {
        Some((self.inner()?, self.lengths()))
    }

    fn members(&self) -> Vec<Member<'a>> {
        Type::members(self)
    }

    fn member_type(&self, member: &Member<'a>) -> Option<Self> {
        member.type_in(self)
    }

    fn is_chosen_array(&self, array: &Self) -> bool {
        let element = array.inner();
        self.type_arguments().any(|argument| {
            argument.is_same(array) || element.as_ref().is_some_and(|element| argument.is_same(element))
        })
    }
}

impl MemberShape for Member<'_> {
    fn name(&self) -> Option<String> {
        Member::name(self)
    }

    fn offset(&self) -> u64 {
        self.offset
    }

    fn bits(&self) -> Option<Bits> {
        self.bits
    }

    fn is_variant(&self) -> bool {
        self.is_variant
    }
}
