//! One debugging information entry, with its references followed across units and files.

use std::iter::successors;
use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, constants as dw};

use super::units::{UnitFile, UnitRef};
use crate::symbols::demangle::demangle;
use crate::symbols::elf::Reader;
use crate::symbols::{Language, library};

/// The longest chain of origins or of parents that is followed. A corrupt file can have a loop.
const MAX_LINKS: usize = 32;
/// The most ranges that are read from one list.
pub const MAX_RANGES: usize = 1 << 20;

/// Identifies an entry without borrowing from its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DieId {
    pub(super) source: UnitFile,
    pub(super) unit: usize,
    pub(super) offset: usize,
}

#[derive(Clone)]
pub struct Die<'a> {
    pub(super) unit: UnitRef<'a>,
    entry: DebuggingInformationEntry<Reader>,
}

impl<'a> Die<'a> {
    pub(super) fn new(unit: UnitRef<'a>, entry: DebuggingInformationEntry<Reader>) -> Self {
        Self { unit, entry }
    }

    pub fn id(&self) -> DieId {
        DieId { source: self.unit.units.source, unit: self.unit.unit.number, offset: self.entry.offset().0 }
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn is_inner_scope(&self) -> bool {
        matches!(self.tag(), dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine)
    }

    pub fn value(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry.attr_value(name)
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.has_attr(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    pub fn file(&self, name: DwAt) -> Option<&'a str> {
        let path = self.unit.files().get(usize::try_from(self.number(name)?).ok()?)?;
        (!path.is_empty()).then_some(path)
    }

    pub fn reference(&self, name: DwAt) -> Option<Self> {
        let units = self.unit.units;
        match self.value(name)? {
            AttributeValue::UnitRef(offset) => self.unit.die(offset),
            AttributeValue::DebugInfoRef(offset) => units.die_at(offset),
            AttributeValue::DebugInfoRefSup(offset) => units.shared.as_ref()?.die_at(offset),
            AttributeValue::DebugTypesRef(signature) => units.type_with(signature),
            _ => None,
        }
    }

    /// This entry, and then those that it completes: the inline function that it is a copy of, and its declaration.
    fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin =
            |die: &Self| die.reference(dw::DW_AT_abstract_origin).or_else(|| die.reference(dw::DW_AT_specification));
        successors(Some(self.clone()), origin).take(MAX_LINKS)
    }

    /// The first of the origins that has an attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Self> {
        self.origins().find(|die| die.has(name))
    }

    fn text(&self, name: DwAt) -> Option<String> {
        let holder = self.holder_of(name)?;
        holder.unit.text(holder.value(name)?)
    }

    pub fn name(&self) -> Option<String> {
        self.text(dw::DW_AT_name)
    }

    /// The namespaces, types and functions that this is declared in, innermost first.
    pub fn enclosing(&self) -> impl Iterator<Item = Self> + use<'a> {
        let parent = |die: &Self| {
            let declaration = die.origins().last()?;
            declaration.unit.die(declaration.unit.index().parent_of(declaration.entry.offset())?)
        };
        let is_unit =
            |die: &Self| matches!(die.tag(), dw::DW_TAG_compile_unit | dw::DW_TAG_partial_unit | dw::DW_TAG_type_unit);
        successors(parent(self), parent).take(MAX_LINKS).take_while(move |die| !is_unit(die))
    }

    /// With what encloses it, as in `server::Pool::size`.
    pub fn qualified_name(&self) -> Option<String> {
        let mut parts = vec![self.name()?];
        parts.extend(self.enclosing().filter_map(|scope| scope.name()).filter(|name| !name.starts_with("{impl")));
        parts.reverse();
        Some(parts.join("::"))
    }

    /// Returns the qualified name, except in C, which has no syntax for the function that a static variable is in.
    pub fn variable_name(&self) -> Option<String> {
        if self.language() == Some(Language::C) { self.name() } else { self.qualified_name() }
    }

    pub fn is_declared_in_library(&self) -> bool {
        let file = self.holder_of(dw::DW_AT_decl_file).and_then(|holder| holder.file(dw::DW_AT_decl_file));
        file.is_some_and(library::is_library_file)
    }

    pub fn function_name(&self) -> Option<String> {
        let linker_name = self.text(dw::DW_AT_linkage_name).or_else(|| self.text(dw::DW_AT_MIPS_linkage_name));
        linker_name.map(|name| demangle(&name)).or_else(|| self.qualified_name())
    }

    /// Returns the source language. After link-time optimisation, only the unit of the original entry states it
    /// correctly.
    pub fn language(&self) -> Option<Language> {
        let language = self.origins().filter_map(|die| die.unit.language()).last()?;
        match language.static_string()?.strip_prefix("DW_LANG_")? {
            "Rust" => Some(Language::Rust),
            "Go" => Some(Language::Go),
            "C" | "C89" | "C99" | "C11" | "C17" | "C23" => Some(Language::C),
            name => name.starts_with("C_plus_plus").then_some(Language::Cpp),
        }
    }

    /// An address in each of the functions that this entry's unit has code for.
    pub fn functions_in_unit(&self) -> impl Iterator<Item = u64> + use<'a> {
        let unit = self.unit;
        unit.index().functions.values().filter_map(move |offset| Some(unit.die(offset)?.ranges().first()?.start))
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + use<'a> {
        let unit = self.unit;
        let mut cursor =
            unit.unit.header.entries_at_offset(self.entry.offset()).ok().filter(|_| self.entry.has_children());
        let mut is_first = true;
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            if std::mem::take(&mut is_first) {
                cursor.next_entry().ok()?;
                unit.units.check(cursor.next_entry())?;
            } else {
                unit.units.check(cursor.next_sibling())?;
            }
            Some(Self::new(unit, cursor.current()?.clone()))
        })
        .fuse()
    }

    /// The code that this covers.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let unit = self.unit.gimli();
        if let Some(list) = self.value(dw::DW_AT_ranges) {
            let Some(Some(mut list)) = self.unit.units.check(unit.attr_ranges(list)) else { return Vec::new() };
            return std::iter::from_fn(|| list.next().ok()?)
                .take(MAX_RANGES)
                .map(|range| range.begin..range.end)
                .collect();
        }
        let address = |name| unit.attr_address(self.value(name)?).ok()?;
        let range = address(dw::DW_AT_low_pc).and_then(|start| {
            Some(start..address(dw::DW_AT_high_pc).or_else(|| start.checked_add(self.number(dw::DW_AT_high_pc)?))?)
        });
        range.into_iter().collect()
    }
}
