//! An object in memory and a position in it, from which the field at any nearby byte is computed.

use std::sync::Arc;

use super::descent::{Link, Step, TypeShape, descend};
use super::field::{Field, Label, ObjectOffset};
use super::layout::{Layout, Member};
use super::{Language, Place, library};

/// The object that an instruction touches or that a variable is, and one byte in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub layout: Arc<Layout>,
    /// The byte's offset from the start of the object.
    pub offset: u64,
    /// If not zero, the byte is in an array at an index that is computed at run time, and the offset may be out by any
    /// multiple of this.
    pub stride: u64,
    /// The object is one of many that lie side by side.
    pub is_element: bool,
    pub label: Label,
}

impl Object {
    /// Whether the byte at `delta` from this one is sure to belong to the object. The length of an array behind a
    /// pointer is not known, nor is the position of an indexed element, so only the element itself is sure.
    pub fn surely_holds(&self, delta: i64) -> bool {
        let (start, size) = self.indexed_element().unwrap_or((0, self.layout.size.unwrap_or(0)));
        delta == 0 || self.offset.checked_add_signed(delta).is_some_and(|byte| byte.wrapping_sub(start) < size)
    }

    /// The start and size of the element that the byte is in, if its index is computed at run time.
    fn indexed_element(&self) -> Option<(u64, u64)> {
        let is_indexed =
            |step: &&Step<_>| matches!(step.link, Link::Index { .. }) && self.stride.is_multiple_of(step.size);
        let steps = (self.stride != 0).then(|| descend(&&*self.layout, self.offset, None).steps)?;
        steps.iter().find(is_indexed).map(|element| (element.start, element.size))
    }

    /// Returns the byte's distance from the start of a lock, if a library's function touches it through its argument.
    pub fn offset_in_argument(&self) -> Option<u64> {
        let is_lock = || {
            let layout = &*self.layout;
            layout.is_library() && layout.name.as_deref().is_some_and(library::is_about_locking)
        };
        (self.label == Label::Argument || self.stride == 0 && is_lock()).then_some(self.offset)
    }

    /// The field that lies `delta` bytes from this byte. `size` is that of the access, and picks among the members of a
    /// union. It is `None` for padding, and outside the object unless that is known to be in an array.
    pub fn field(&self, delta: i64, size: Option<u8>) -> Option<Field> {
        let Self { layout, offset, stride, is_element, label } = self.moved(delta)?;
        ObjectOffset { object: &*layout, offset, stride, is_element, label }.field(size.map(u64::from))
    }

    /// Returns the struct around the byte that is an element of an array, or else the whole object, as its start
    /// relative to the byte and its size.
    pub fn unit(&self) -> Option<(i64, u64)> {
        let steps = descend(&&*self.layout, self.offset, None).steps;
        let is_struct_element =
            |step: &&Step<&Layout>| matches!(step.link, Link::Index { .. }) && step.kind.is_record();
        let element = steps.iter().rfind(is_struct_element).map(|element| (element.start, element.size));
        let (start, size) = element.or(self.layout.size.filter(|_| self.stride == 0).map(|size| (0, size)))?;
        Some((start.wrapping_sub(self.offset).cast_signed(), size))
    }

    /// The same object, positioned `delta` bytes further on. In an array, that may be in another element.
    pub fn moved(&self, delta: i64) -> Option<Self> {
        let object = &*self.layout;
        let wrapped_into = |start: u64, size: u64| {
            let distance = i128::from(self.offset) - i128::from(start) + i128::from(delta);
            start.checked_add(distance.checked_rem_euclid(size.into())?.try_into().ok()?)
        };
        let offset = if self.stride != 0 {
            // Which element was touched is not known, so its neighbours are taken to be elements too.
            match self.indexed_element() {
                Some((start, size)) => wrapped_into(start, size)?,
                None => self.offset.checked_add_signed(delta)?,
            }
        } else if self.is_element {
            wrapped_into(0, object.size?)?
        } else {
            self.offset.checked_add_signed(delta)?
        };
        Some(Self { offset, ..self.clone() })
    }
}

/// Returns the innermost named member around a byte that a struct of the user's own declares, and that struct.
pub fn own_member_at(layout: &Layout, offset: u64) -> Option<(&Layout, &Member)> {
    descend(&layout, offset, None).steps.into_iter().rev().find_map(|step| {
        let Link::Member { owner, name: name @ Some(_) } = step.link else { return None };
        let member = owner.record()?.members.iter().find(|member| member.name == name)?;
        (!owner.is_library() && !owner.is_wrapper() && !owner.is_closure()).then_some((owner, member))
    })
}

/// A static variable, or a part of one that the optimiser has placed separately.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// The first address, in the same address space as the one that was looked up.
    pub start: u64,
    pub size: u64,
    /// The name in the symbol table, and how far into that symbol the variable starts.
    pub symbol: Option<(String, u64)>,
    /// As far as the symbol table tells.
    pub language: Option<Language>,
    /// Its type from the debug information, positioned at `start`.
    pub object: Option<Object>,
    /// Where it is declared.
    pub place: Option<Place>,
}

impl Variable {
    /// The field at an address in the variable. Padding, and a variable without a type, give `symbol+offset`.
    pub fn field(&self, address: u64, size: Option<u8>) -> Option<Field> {
        let offset = Some(address.wrapping_sub(self.start)).filter(|&offset| offset < self.size)?;
        let typed = || self.object.as_ref()?.field(offset.try_into().ok()?, size);
        typed().or_else(|| {
            let (name, start) = self.symbol.as_ref()?;
            // Nothing says where the members end, except that the access is within one.
            let size = size.map_or(1, u64::from).min(self.size - offset);
            Some(Field::in_symbol(name, start.checked_add(offset)?, size, self.language))
        })
    }
}
