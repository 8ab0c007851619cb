//! Recovers a parameter that the optimiser has replaced by its parts.
//!
//! If a function only reads through a reference to a container, compilers may pass the container's pointer and length
//! instead, and then give the parameter no location at all. An argument register that no parameter claims must hold
//! such a part. If the parameters without a location lead to only one kind of thing, that is what it points to.

use gimli::constants as dw;

use super::route::Route;
use super::routes::own_label;
use super::values::POINTER_BYTES;
use crate::disasm::Register;
use crate::symbols::dwarf::{Base, DebugInfo, Die, Piece, Role, Type};

/// A larger struct is not searched for pointers. Compilers split only small ones.
const MAX_BYTES: u64 = 256;
/// A larger result is returned through a pointer in an argument register, which no parameter claims either.
const MAX_RESULT_BYTES: u64 = 16;

/// Returns what a register points to at the start of a function, if it holds a part of a parameter that was split.
pub fn promoted<'a>(info: &'a DebugInfo, function: &Die<'a>, register: Register) -> Option<Route<'a>> {
    let is_large = |result: Type| result.size().is_none_or(|size| size > MAX_RESULT_BYTES);
    // Rust lists no parameter for the variables that a closure captures.
    if Type::of(info, function).is_some_and(is_large) || function.name()?.starts_with('{') {
        return None;
    }
    let start = function.ranges().first()?.start;
    let mut targets = Vec::new();
    for parameter in function.children().filter(|child| child.tag() == dw::DW_TAG_formal_parameter) {
        let locations = parameter.locations(dw::DW_AT_location);
        if locations.is_empty() {
            targets.extend(pointed_to(Route::to(Type::of(info, &parameter)?, 0, own_label(&parameter)))?);
            continue;
        }
        // A parameter that is said to be in memory, or nowhere yet, may have come in any register.
        let at_entry = locations.iter().filter(|(code, _)| code.as_ref().is_none_or(|code| code.contains(&start)));
        let is_elsewhere = |piece: &Piece| piece.role == Role::Value && piece.base != Base::Register(register);
        if !at_entry.map(|(_, piece)| is_elsewhere(piece)).reduce(|one, other| one && other)? {
            return None;
        }
    }
    let first = targets.pop()?;
    targets.iter().all(|other| other.label == first.label && other.object.is_same(&first.object)).then_some(first)
}

/// What the pointers in a parameter's target point to. It is `None` if they cannot all be listed.
fn pointed_to(parameter: Route<'_>) -> Option<Vec<Route<'_>>> {
    if !parameter.object.is_pointer() && !parameter.object.is_record() {
        return Some(Vec::new());
    }
    let holder = if parameter.object.is_pointer() { parameter.pointee()? } else { parameter };
    let size = holder.object.size().filter(|&size| size <= MAX_BYTES && holder.object.is_record())?;
    let words = (0..size.cast_signed()).step_by(POINTER_BYTES as usize);
    Some(words.filter_map(|offset| holder.clone().at(offset).pointee()).collect())
}
