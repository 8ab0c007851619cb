//! Indexes a unit in one pass: its functions, static variables and type definitions, and each entry's parent.

use std::ops::Range;

use foldhash::HashMap;
use gimli::{AttributeValue, UnitOffset, constants as dw};

use super::die::Die;
use super::units::UnitRef;
use crate::symbols::ranges::RangeMap;

/// An entry that has children. These are recorded because DWARF has no link from an entry to its parent.
struct Parent {
    entries: Range<usize>,
    parent: Option<usize>,
}

pub struct Index {
    pub functions: RangeMap<UnitOffset>,
    /// The variables whose location starts with a fixed address.
    pub statics: Vec<UnitOffset>,
    /// The definitions of structs, classes and unions.
    pub records: Vec<UnitOffset>,
    /// The typedefs of each type, by the type's offset.
    typedefs: HashMap<usize, Vec<UnitOffset>>,
    /// In order.
    parents: Vec<Parent>,
}

pub fn is_record(tag: gimli::DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

/// A split variable starts with an empty piece if its first part was optimised away.
fn is_fixed(expression: &[u8]) -> bool {
    let first = expression.first().map(|&code| gimli::DwOp(code));
    matches!(first, Some(dw::DW_OP_addr | dw::DW_OP_addrx | dw::DW_OP_GNU_addr_index | dw::DW_OP_piece))
}

impl Index {
    pub fn read(unit: UnitRef<'_>) -> Self {
        let (mut functions, mut parents) = (Vec::new(), Vec::<Parent>::new());
        let (mut statics, mut records) = (Vec::new(), Vec::new());
        let mut typedefs = HashMap::<usize, Vec<UnitOffset>>::default();
        let mut scan = || {
            let mut entries = unit.unit.header.entries_raw(None)?;
            let mut open: Option<usize> = None;
            while !entries.is_empty() {
                let offset = entries.next_offset();
                let Some(abbreviation) = entries.read_abbreviation()? else {
                    if let Some(closed) = open {
                        parents[closed].entries.end = offset.0;
                        open = parents[closed].parent;
                    }
                    continue;
                };
                if abbreviation.tag() == dw::DW_TAG_variable {
                    for &specification in abbreviation.attributes() {
                        if specification.name() != dw::DW_AT_location {
                            entries.skip_attributes(&[specification])?;
                        } else if entries
                            .read_attribute(specification)?
                            .exprloc_value()
                            .is_some_and(|expression| is_fixed(&expression.0))
                        {
                            statics.push(offset);
                        }
                    }
                } else if abbreviation.tag() == dw::DW_TAG_typedef {
                    for &specification in abbreviation.attributes() {
                        if specification.name() != dw::DW_AT_type {
                            entries.skip_attributes(&[specification])?;
                        } else if let AttributeValue::UnitRef(named) = entries.read_attribute(specification)?.value() {
                            typedefs.entry(named.0).or_default().push(offset);
                        }
                    }
                } else {
                    entries.skip_attributes(abbreviation.attributes())?;
                }
                let has = |name| abbreviation.attributes().iter().any(|attribute| attribute.name() == name);
                if abbreviation.tag() == dw::DW_TAG_subprogram && (has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges)) {
                    let ranges = unit.die(offset).as_ref().map(Die::ranges).unwrap_or_default();
                    functions.extend(ranges.into_iter().map(|range| (range, offset)));
                }
                if is_record(abbreviation.tag()) && !has(dw::DW_AT_declaration) {
                    records.push(offset);
                }
                if abbreviation.has_children() {
                    parents.push(Parent { entries: offset.0..usize::MAX, parent: open });
                    open = Some(parents.len() - 1);
                }
            }
            Ok(())
        };
        unit.units.check(scan());
        Self { functions: RangeMap::new(functions), statics, records, typedefs, parents }
    }

    pub fn typedefs_of(&self, offset: usize) -> impl Iterator<Item = UnitOffset> {
        self.typedefs.get(&offset).into_iter().flatten().copied()
    }

    pub fn parent_of(&self, UnitOffset(offset): UnitOffset) -> Option<UnitOffset> {
        let nearest = self.parents.partition_point(|parent| parent.entries.start < offset).checked_sub(1);
        let outwards = std::iter::successors(nearest, |&number| self.parents[number].parent);
        let around = outwards.map(|number| &self.parents[number].entries).find(|entries| entries.contains(&offset))?;
        Some(UnitOffset(around.start))
    }
}
