//! What the debug information says about a function's values.

use std::collections::HashMap;
use std::ops::Range;

use gimli::constants as dw;

use super::values::{Origin, Value, Values};
use crate::code::{Arch, Function};
use crate::symbols::dwarf::{Base, DebugInfo, Die, DieId, Local, Piece, Role, Type, locals};

/// Bounds the work on stack slots, which is their variables times their loads and stores.
const MAX_SLOT_CHECKS: usize = 1 << 21;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The value is the part of the variable at `position`.
    Holds,
    /// The value is the address of that part, which has this size if it is not the whole.
    Locates(Option<u64>),
}

pub struct Fact {
    /// Added to the origin, this gives the value that the claim is about.
    pub offset: i64,
    pub claim: Claim,
    pub variable: DieId,
    pub position: u64,
    /// The instructions for which the variable is said to be there.
    pub live: Range<usize>,
    /// The one at which the value was seen.
    pub seen_at: usize,
}

pub struct Facts(HashMap<Origin, Vec<Fact>>);

struct Gatherer<'a> {
    info: &'a DebugInfo,
    function: &'a Function,
    values: &'a Values,
    frame_base: Vec<(Option<Range<u64>>, Piece)>,
    /// False for the cold part that a compiler splits off a function.
    starts_at_entry: bool,
    slot_checks: usize,
    facts: HashMap<Origin, Vec<Fact>>,
}

impl Facts {
    pub fn gather(info: &DebugInfo, entry: &Die<'_>, function: &Function, values: &Values) -> Self {
        let start = function.instructions().first().map(|first| first.address);
        let mut gatherer = Gatherer {
            info,
            function,
            values,
            frame_base: entry.locations(dw::DW_AT_frame_base),
            starts_at_entry: entry.ranges().first().map(|range| range.start) == start,
            slot_checks: 0,
            facts: HashMap::new(),
        };
        for local in locals(entry) {
            gatherer.add(&local);
        }
        Self(gatherer.facts)
    }

    pub fn about(&self, origin: Origin) -> &[Fact] {
        self.0.get(&origin).map_or(&[], Vec::as_slice)
    }
}

impl Gatherer<'_> {
    fn add(&mut self, local: &Local) -> Option<()> {
        let Local { variable, piece, code } = local;
        let index_of =
            |address| self.function.instructions().partition_point(|instruction| instruction.address < address);
        let live = index_of(code.start)..index_of(code.end);
        // A variable with one place for its whole scope may not be there yet at the start. A stack slot is addressed
        // from a register that is not yet set at the start of a function, and already restored at its end.
        let last = live.clone().last()?;
        let seen_at = if piece.base == Base::Frame { self.in_body(&live) } else { last };
        let value = self.base(piece.base, seen_at)?.plus(piece.offset);
        let fact = |value: Value, claim, position, seen_at| {
            (
                value.origin,
                Fact { offset: value.offset, claim, variable: *variable, position, live: live.clone(), seen_at },
            )
        };
        let mut facts = Vec::new();
        match piece.role {
            Role::Value => facts.push(fact(value, Claim::Holds, piece.position, seen_at)),
            Role::Address => {
                facts.push(fact(value, Claim::Locates(piece.size), piece.position, seen_at));
                let size = piece.size.or_else(|| Type::of(self.info, &self.info.die(*variable)?)?.size()).unwrap_or(0);
                for (distance, moved, index) in self.moved_through(value, size, &live) {
                    facts.push(fact(moved, Claim::Holds, piece.position.saturating_add(distance), index));
                }
            }
            Role::Indirect(after) => {
                for (_, moved, index) in self.moved_through(value, 1, &live) {
                    facts.push(fact(moved.plus(after), Claim::Locates(piece.size), piece.position, index));
                }
            }
        }
        for (origin, fact) in facts.into_iter().filter(|(origin, _)| *origin != Origin::Zero) {
            self.facts.entry(origin).or_default().push(fact);
        }
        Some(())
    }

    /// An instruction of the range at which the frame is set up: where the frame's base is lowest on the stack.
    fn in_body(&mut self, live: &Range<usize>) -> usize {
        const SAMPLES: usize = 32;
        let depth = |&index: &usize| {
            let base = self.base(Base::Frame, index).filter(|&base| self.values.is_on_stack(base));
            let is_aligned = |base: Value| matches!(base.origin, Origin::Result(..));
            base.map(|base| (is_aligned(base), !matches!(base.origin, Origin::Merge(_)), base.offset.wrapping_neg()))
        };
        live.clone().step_by(live.len().div_ceil(SAMPLES)).max_by_key(depth).unwrap_or(live.start)
    }

    fn base(&self, base: Base, index: usize) -> Option<Value> {
        let arch = self.function.arch();
        let at_entry = |register: u8| self.starts_at_entry.then_some(Value::of(Origin::Entry(register)));
        match base {
            Base::Zero => Some(Value::ZERO),
            Base::Register(register) => self.values.register(index, register),
            Base::Entry(register) => at_entry(register.0),
            // On x86 the call has pushed its return address.
            Base::CallFrame => Some(at_entry(arch.stack_pointer().0)?.plus(if arch == Arch::X86_64 { 8 } else { 0 })),
            Base::Frame => {
                let address = self.function.instructions().get(index)?.address;
                let applies = |code: &Option<Range<u64>>| code.as_ref().is_none_or(|code| code.contains(&address));
                let (_, piece) =
                    self.frame_base.iter().find(|(code, piece)| applies(code) && piece.base != Base::Frame)?;
                Some(self.base(piece.base, index)?.plus(piece.offset))
            }
        }
    }

    /// The values that pass through a variable's slots, each with its distance from the start and its instruction.
    fn moved_through(&mut self, start: Value, size: u64, live: &Range<usize>) -> Vec<(u64, Value, usize)> {
        let end = Value { offset: start.offset.saturating_add_unsigned(size), ..start };
        let mut moved = Vec::new();
        for (slot, transfers) in self.values.transfers.range(start..end) {
            self.slot_checks += transfers.len();
            if self.slot_checks > MAX_SLOT_CHECKS {
                break;
            }
            // Unoptimised code fills a variable just before its scope starts.
            let is_only_use = matches!(&transfers[..], [only] if only.is_store && only.instruction < live.start);
            let relevant = transfers.iter().filter(|transfer| {
                is_only_use || live.contains(&(transfer.instruction + usize::from(transfer.is_store)))
            });
            moved.extend(
                relevant.map(|transfer| (slot.offset.abs_diff(start.offset), transfer.value, transfer.instruction)),
            );
        }
        moved
    }
}
