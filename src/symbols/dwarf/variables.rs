//! Finds variables: a static one by its address, and those of a function.

use std::ops::Range;

use gimli::{Section, constants as dw};

use super::location::{Base, Piece, Role};
use super::units::UnitRef;
use super::{DebugInfo, Die, DieId, MAX_SCOPES};
use crate::sorting::OrderBy;

/// How many places in the file are tried as a shortcut to a variable's unit.
const MAX_HINTS: usize = 64;
/// Bounds the entries read, and the locations kept, for one function.
const MAX_LOCALS: usize = 1 << 19;

/// A static variable, or a part that the optimiser has split off.
#[derive(Clone, Copy)]
pub struct Static {
    address: u64,
    position: u64,
    size: Option<u64>,
    variable: DieId,
}

/// Where a parameter or local variable is during a stretch of code.
pub struct Local {
    pub variable: DieId,
    pub code: Range<u64>,
    pub piece: Piece,
}

fn statics(unit: UnitRef<'_>) -> impl Iterator<Item = Static> {
    unit.index().statics.iter().filter_map(move |&offset| unit.die(offset)).flat_map(|die| {
        let pieces = die.locations(dw::DW_AT_location).into_iter().map(|(_, piece)| piece);
        let fixed = pieces.filter(|piece| piece.base == Base::Zero && piece.role == Role::Address && piece.offset != 0);
        let variable = die.id();
        fixed.map(move |Piece { position, size, offset, .. }| Static {
            address: offset.cast_unsigned(),
            position,
            size,
            variable,
        })
    })
}

impl DebugInfo {
    /// The variable at an address, and the address's offset in it. `symbol` is the start of the symbol there.
    pub fn static_at(&self, address: u64, symbol: Option<u64>) -> Option<(Die<'_>, u64)> {
        let (variable, addresses, position) = self.static_around(address, symbol)?;
        Some((variable, position.checked_add(address - addresses.start)?))
    }

    /// Returns the variable at an address, the widest range of addresses that it can occupy, and the offset in the
    /// variable at which that range starts.
    pub fn static_around(&self, address: u64, symbol: Option<u64>) -> Option<(Die<'_>, Range<u64>, u64)> {
        let mut next = u64::MAX;
        let hinted = symbol.and_then(|start| {
            let mut hinted = self.hinted_statics.lock().ok()?;
            *hinted.entry(start).or_insert_with(|| self.hinted_static(start))
        });
        let found = hinted.or_else(|| {
            let all = self.all_statics.get_or_init(|| {
                let mut all: Vec<Static> = self.full_units().flat_map(statics).collect();
                all.order_by_number(|found| found.address);
                all
            });
            let (before, after) = all.split_at(all.partition_point(|found| found.address <= address));
            next = after.first().map_or(next, |found| found.address);
            before.last().copied()
        })?;
        let addresses = found.address..found.size.map_or(next, |size| found.address.saturating_add(size).min(next));
        if !addresses.contains(&address) || symbol.is_some_and(|start| found.address < start) {
            return None;
        }
        Some((self.die(found.variable)?, addresses, found.position))
    }

    /// Finds the static variable that starts at an address, without parsing every unit. DWARF has no index of data
    /// addresses, so this searches the raw sections for the address's bytes, and parses only the units that contain
    /// them.
    fn hinted_static(&self, start: u64) -> Option<Static> {
        let (info, addresses) = (self.main.dwarf.debug_info.reader(), self.main.dwarf.debug_addr.reader());
        let bytes = if self.main.is_big_endian() { start.to_be_bytes() } else { start.to_le_bytes() };
        let operation = [&[dw::DW_OP_addr.0][..], &bytes].concat();
        let direct = memchr::memmem::find_iter(info, &operation).filter_map(|offset| self.main.number_at(offset));
        let indexed =
            memchr::memmem::find_iter(addresses, &bytes).filter_map(|offset| self.main.owner_of_address(offset));
        let mut units =
            direct.take(MAX_HINTS).chain(indexed.take(MAX_HINTS)).filter_map(|number| self.full_unit(number));
        units.find_map(|unit| statics(unit).find(|found| found.address == start))
    }
}

/// The variables of a function, with those of its blocks and of the calls inlined into it.
pub fn locals(function: &Die<'_>) -> Vec<Local> {
    let mut locals = Vec::new();
    let mut budget = MAX_LOCALS;
    let mut scopes = vec![(function.clone(), function.ranges(), 0)];
    while let Some((scope, ranges, depth)) = scopes.pop() {
        for child in scope.children() {
            let mut cost = 1;
            if child.is_inner_scope() && depth < MAX_SCOPES {
                let own = Some(child.ranges()).filter(|own| !own.is_empty()).unwrap_or_else(|| ranges.clone());
                cost += own.len();
                scopes.push((child, own, depth + 1));
            } else if matches!(child.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter) {
                let (variable, before) = (child.id(), locals.len());
                let located = child.locations(dw::DW_AT_location).into_iter().flat_map(|(code, piece)| {
                    let code = code.map_or_else(|| ranges.clone(), |code| vec![code]);
                    code.into_iter().map(move |code| Local { variable, code, piece })
                });
                locals.extend(located.take(budget));
                cost += locals.len() - before;
            }
            let Some(left) = budget.checked_sub(cost) else { return locals };
            budget = left;
        }
    }
    locals
}
