//! Reads DWARF location expressions, which say where a variable is kept.
//!
//! Only expressions that come down to a base plus a constant are understood, since only those can be matched with
//! machine code. Any piece of a variable with another kind of expression is left out.

use std::ops::Range;

use gimli::{AttributeValue, DwAt, Expression, Operation};

use super::die::{Die, MAX_RANGES};
use super::units::UnitRef;
use crate::disasm::Register;
use crate::symbols::elf::Reader;

const MAX_OPERATIONS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Zero,
    Register(Register),
    /// What the register held when the function was entered.
    Entry(Register),
    /// The function's `DW_AT_frame_base`.
    Frame,
    /// The stack pointer before the call to the function.
    CallFrame,
}

/// How the sum of a base and an offset relates to the variable: it is the value, the address, or a pointer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Value,
    Address,
    /// The address of a pointer, which points this many bytes before the variable.
    Indirect(i64),
    /// The address of a pointer. The first number of bytes past its target lies a second pointer, which points the
    /// second number of bytes before the variable. This is how a closure reaches a variable that it borrows.
    TwiceIndirect(i64, i64),
}

/// All of a variable, or a part that the optimiser has split off.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Where in the variable this part starts.
    pub position: u64,
    /// `None` for the whole variable.
    pub size: Option<u64>,
    pub base: Base,
    pub offset: i64,
    pub role: Role,
}

#[derive(Clone, Copy)]
enum State {
    Empty,
    /// A base, an offset and their role, with the constant that lies above them on DWARF's stack, if there is one.
    Known(Base, i64, Role, Option<i64>),
    Unknown,
}

impl State {
    fn plus(self, step: i64) -> Self {
        match self {
            Self::Known(base, offset, Role::Address, _) => {
                Self::Known(base, offset.wrapping_add(step), Role::Address, None)
            }
            Self::Known(base, offset, Role::Indirect(after), _) => {
                Self::Known(base, offset, Role::Indirect(after.wrapping_add(step)), None)
            }
            Self::Known(base, offset, Role::TwiceIndirect(between, after), _) => {
                Self::Known(base, offset, Role::TwiceIndirect(between, after.wrapping_add(step)), None)
            }
            _ => Self::Unknown,
        }
    }

    fn after(self, operation: Operation<Reader>, unit: UnitRef<'_>) -> Option<Self> {
        use Role::{Address, Indirect, TwiceIndirect, Value};
        let register = |register: gimli::Register| register.0.try_into().ok().map(Register);
        let known = |base, offset, role| Self::Known(base, offset, role, None);
        Some(match (self, operation) {
            (_, Operation::Nop) => self,
            (Self::Empty, Operation::Register { register: number }) => {
                known(Base::Register(register(number)?), 0, Value)
            }
            (Self::Empty, Operation::RegisterOffset { register: number, offset, .. }) => {
                known(Base::Register(register(number)?), offset, Address)
            }
            (Self::Empty, Operation::FrameOffset { offset }) => known(Base::Frame, offset, Address),
            (Self::Empty, Operation::CallFrameCFA) => known(Base::CallFrame, 0, Address),
            (Self::Empty, Operation::Address { address }) => known(Base::Zero, address.cast_signed(), Address),
            (Self::Empty, Operation::AddressIndex { index }) => {
                known(Base::Zero, unit.gimli().address(index).ok()?.cast_signed(), Address)
            }
            (Self::Empty, Operation::EntryValue { mut expression }) => {
                let inner = Operation::parse(&mut expression, unit.unit.header.encoding()).ok()?;
                let Operation::Register { register: number } = inner else { return None };
                known(Base::Entry(register(number)?), 0, Address)
            }
            (Self::Known(base, offset, role, None), Operation::UnsignedConstant { value }) => {
                Self::Known(base, offset, role, Some(value.cast_signed()))
            }
            (Self::Known(base, offset, role, None), Operation::SignedConstant { value }) => {
                Self::Known(base, offset, role, Some(value))
            }
            (Self::Known(.., None), Operation::PlusConstant { value }) => self.plus(value.cast_signed()),
            (Self::Known(.., Some(step)), Operation::Plus) => self.plus(step),
            (Self::Known(.., Some(step)), Operation::Minus) => self.plus(step.wrapping_neg()),
            (Self::Known(base, offset, Address, None), Operation::Deref { size: 8, .. }) => {
                known(base, offset, Indirect(0))
            }
            (Self::Known(base, offset, Indirect(between), None), Operation::Deref { size: 8, .. }) => {
                known(base, offset, TwiceIndirect(between, 0))
            }
            (Self::Known(base, offset, TwiceIndirect(between, 0), None), Operation::StackValue) => {
                known(base, offset, Indirect(between))
            }
            (Self::Known(base, offset, Address, None), Operation::StackValue) => known(base, offset, Value),
            (Self::Known(base, offset, Indirect(0), None), Operation::StackValue) => known(base, offset, Address),
            _ => return None,
        })
    }
}

fn pieces(expression: Expression<Reader>, unit: UnitRef<'_>) -> Vec<Piece> {
    let mut operations = expression.operations(unit.unit.header.encoding());
    let (mut pieces, mut state, mut position) = (Vec::new(), State::Empty, 0u64);
    for _ in 0..MAX_OPERATIONS {
        let size = match operations.next() {
            Ok(Some(Operation::Piece { size_in_bits, .. })) if size_in_bits % 8 == 0 => Some(size_in_bits / 8),
            Ok(None) => None,
            Ok(Some(Operation::Piece { .. })) | Err(_) => break,
            Ok(Some(operation)) => {
                state = state.after(operation, unit).unwrap_or(State::Unknown);
                continue;
            }
        };
        if let State::Known(base, offset, role, None) = std::mem::replace(&mut state, State::Empty) {
            pieces.push(Piece { position, size, base, offset, role });
        }
        let Some(size) = size else { break };
        position = position.saturating_add(size);
    }
    pieces
}

impl Die<'_> {
    /// Each piece comes with the code for which it holds, or with `None` if that is the variable's whole scope.
    pub fn locations(&self, name: DwAt) -> Vec<(Option<Range<u64>>, Piece)> {
        match self.value(name) {
            Some(AttributeValue::Exprloc(expression)) => {
                pieces(expression, self.unit).into_iter().map(|piece| (None, piece)).collect()
            }
            Some(list) => {
                let Ok(Some(mut list)) = self.unit.gimli().attr_locations(list) else { return Vec::new() };
                let entries = std::iter::from_fn(|| list.next().ok()?).take(MAX_RANGES);
                let with_range = |entry: gimli::LocationListEntry<Reader>| {
                    let range = entry.range.begin..entry.range.end;
                    pieces(entry.data, self.unit).into_iter().map(move |piece| (Some(range.clone()), piece))
                };
                entries.flat_map(with_range).collect()
            }
            None => Vec::new(),
        }
    }
}
