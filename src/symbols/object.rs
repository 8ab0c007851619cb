//! An object in memory and a position in it, from which the field at any nearby byte is computed.

use std::sync::Arc;

use super::descent::{Link, Step, descend};
use super::field::{Field, Label, ObjectOffset};
use super::layout::Layout;
use super::{Language, Place};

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
    /// The field that lies `delta` bytes from this byte. `size` is that of the access, and picks among the members of a
    /// union. It is `None` for padding, and outside the object unless that is known to be in an array.
    pub fn field(&self, delta: i64, size: Option<u8>) -> Option<Field> {
        let object = &*self.layout;
        let wrapped_into = |start: u64, size: u64| {
            let distance = i128::from(self.offset) - i128::from(start) + i128::from(delta);
            start.checked_add(distance.checked_rem_euclid(size.into())?.try_into().ok()?)
        };
        let offset = if self.stride != 0 {
            // Which element was touched is not known, so its neighbours are taken to be elements too.
            let is_indexed =
                |step: &&Step<_>| matches!(step.link, Link::Index { .. }) && self.stride.is_multiple_of(step.size);
            match descend(&object, self.offset, None).steps.iter().find(is_indexed) {
                Some(element) => wrapped_into(element.start, element.size)?,
                None => self.offset.checked_add_signed(delta)?,
            }
        } else if self.is_element {
            wrapped_into(0, object.size?)?
        } else {
            self.offset.checked_add_signed(delta)?
        };
        let place = ObjectOffset {
            object,
            offset,
            stride: self.stride,
            is_element: self.is_element,
            label: self.label.clone(),
        };
        place.field(size.map(u64::from))
    }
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
