//! The whole layout of a type: its members and their types, all the way down.
//!
//! A [`Layout`] owns its data and refers to no file, so the same code names a field whether the layout came from DWARF
//! or from a recording. It holds only what lies inside the object. A pointer keeps just the name of its target, since
//! following pointers would pull in most of a program's types. The graph therefore has no cycles, and a type that
//! occurs many times is shared.

use std::sync::Arc;

use super::descent::{MemberShape, TypeShape};
use super::{Language, MemberSource, TypeSource};

/// No layout is nested more deeply than this, so that code can recurse through one. Whatever builds a layout must
/// keep to it.
pub const MAX_LAYOUT_DEPTH: usize = 64;

/// A type. Only its `source` knows of its typedefs and qualifiers.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    /// A struct without a name of its own has that of its typedef.
    pub name: Option<String>,
    /// `None` for an array of unknown length, and for most opaque types.
    pub size: Option<u64>,
    /// Only if the compiler stated it, which C and C++ compilers do when the source asks for one.
    pub alignment: Option<u64>,
    pub language: Option<Language>,
    pub contents: Contents,
    pub source: TypeSource,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Contents {
    /// A number, or anything else that has no parts.
    Scalar,
    /// A pointer or reference, with the name of the type that it points to.
    Pointer {
        target: Option<String>,
    },
    /// `lengths` has one entry for each dimension, outermost first. That of a flexible array is `None`.
    Array {
        element: Arc<Layout>,
        lengths: Vec<Option<u64>>,
    },
    Record(Record),
    /// A record whose members are not described, as those of a library without debug information often are not.
    Opaque,
}

/// A struct, class, union or Rust enum.
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    /// In the order of the source, which in Rust need not be that of their offsets.
    pub members: Vec<Member>,
    pub is_union: bool,
    /// The language or its own library declares it, so its members mean nothing to the user.
    pub is_library: bool,
    /// Its members are the variables that a closure captures.
    pub is_closure: bool,
    /// A Rust struct that only wraps one value: a newtype, or a generic one such as `CachePadded<T>`.
    pub is_wrapper: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Member {
    /// `None` for a base class, and for an anonymous struct or union.
    pub name: Option<String>,
    /// In bytes, from the start of the record.
    pub offset: u64,
    pub bits: Option<Bits>,
    /// It is one of the variants of a Rust enum, which overlap.
    pub is_variant: bool,
    /// It is an array whose type or element type was given to the record as an argument, as in `std::array<long, 4>`.
    pub is_chosen_array: bool,
    pub layout: Arc<Layout>,
    pub source: MemberSource,
}

/// Which bits a bit field has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    /// Within the byte at the member's offset.
    pub first: u8,
    pub count: u32,
}

impl Bits {
    /// How many bytes the bits touch.
    pub fn bytes(self) -> u64 {
        (u64::from(self.first) + u64::from(self.count)).div_ceil(8)
    }
}

impl Member {
    /// The member's offset is a multiple of this, unless its record is packed.
    pub fn required_alignment(&self) -> Option<u64> {
        self.source.alignment.filter(|stated| stated.is_power_of_two()).or_else(|| self.layout.required_alignment())
    }
}

impl Layout {
    /// The address of an object of this type is a multiple of this.
    pub fn required_alignment(&self) -> Option<u64> {
        self.alignment.max(self.source.natural_alignment).filter(|alignment| alignment.is_power_of_two())
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.contents {
            Contents::Record(record) => Some(record),
            _ => None,
        }
    }
}

impl<'a> TypeShape for &'a Layout {
    type Member = &'a Member;

    fn name(&self) -> Option<String> {
        self.name.clone()
    }

    fn size(&self) -> Option<u64> {
        self.size
    }

    fn language(&self) -> Option<Language> {
        self.language
    }

    fn is_array(&self) -> bool {
        matches!(self.contents, Contents::Array { .. })
    }

    fn is_record(&self) -> bool {
        matches!(self.contents, Contents::Record(_) | Contents::Opaque)
    }

    fn is_opaque(&self) -> bool {
        matches!(self.contents, Contents::Opaque)
    }

    fn is_library(&self) -> bool {
        self.record().is_some_and(|record| record.is_library)
    }

    fn is_closure(&self) -> bool {
        self.record().is_some_and(|record| record.is_closure)
    }

    fn is_wrapper(&self) -> bool {
        self.record().is_some_and(|record| record.is_wrapper)
    }

    fn elements(&self) -> Option<(Self, Vec<Option<u64>>)> {
        let layout: &'a Layout = self;
        match &layout.contents {
            Contents::Array { element, lengths } => Some((element, lengths.clone())),
            _ => None,
        }
    }

    fn members(&self) -> Vec<Self::Member> {
        Layout::record(self).map(|record| record.members.iter().collect()).unwrap_or_default()
    }

    fn member_type(&self, member: &Self::Member) -> Option<Self> {
        Some(&member.layout)
    }

    fn is_chosen_array(&self, array: &Self) -> bool {
        self.members().iter().any(|member| member.is_chosen_array && std::ptr::eq(&*member.layout, *array))
    }
}

impl MemberShape for &Member {
    fn name(&self) -> Option<String> {
        self.name.clone()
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
