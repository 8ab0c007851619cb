//! Links a function's values to the variables in its debug information.
//!
//! DWARF says where a variable is kept, such as in a register over some range of code. `values` says what that register
//! or stack slot holds there. Together they give a [`Fact`]: this value is that variable, or its address. A fact is
//! attached to the value's origin, so it also applies to every copy of the value.

use std::ops::Range;

use foldhash::HashMap;
use gimli::constants as dw;

use super::blocks::Blocks;
use super::values::{Origin, Value, Values};
use crate::disasm::{Arch, Function};
use crate::symbols::dwarf::{Base, DebugInfo, Die, DieId, Local, Piece, Role, Type, locals};

/// Bounds the work, which is the variables times the blocks, loads and stores.
const MAX_CHECKS: usize = 1 << 21;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Claim {
    /// The value is the part of the variable at `position`.
    Holds,
    /// The value is the address of that part, which has this size if it is not the whole.
    Locates(Option<u64>),
    /// The value is the address of a pointer to that part.
    LeadsTo,
}

pub struct Fact {
    /// Added to the origin, this gives the value that the claim is about.
    pub offset: i64,
    pub claim: Claim,
    pub variable: DieId,
    pub position: u64,
    /// The instructions for which the variable is said to be there.
    pub live: Range<usize>,
    /// The instructions at which the value was seen in the variable's location.
    pub seen_at: Range<usize>,
}

#[derive(Default)]
pub struct Facts(HashMap<Origin, Vec<Fact>>);

struct Gatherer<'a> {
    info: &'a DebugInfo,
    function: &'a Function,
    blocks: &'a Blocks,
    values: &'a Values,
    frame_base: Vec<(Option<Range<u64>>, Piece)>,
    /// False for the cold part that a compiler splits off a function.
    starts_at_entry: bool,
    checks: usize,
    facts: HashMap<Origin, Vec<Fact>>,
}

impl Facts {
    pub fn gather(info: &DebugInfo, entry: &Die<'_>, function: &Function, blocks: &Blocks, values: &Values) -> Self {
        let start = function.instructions().first().map(|first| first.address);
        let mut gatherer = Gatherer {
            info,
            function,
            values,
            frame_base: entry.locations(dw::DW_AT_frame_base),
            starts_at_entry: entry.ranges().first().map(|range| range.start) == start,
            checks: 0,
            blocks,
            facts: HashMap::default(),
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
    fn add(&mut self, local: &Local) {
        let Local { piece, code, .. } = local;
        let index_of =
            |address| self.function.instructions().partition_point(|instruction| instruction.address < address);
        let live = index_of(code.start)..index_of(code.end);
        for (value, seen_at) in self.values_of(piece.base, &live) {
            self.add_value(local, value.plus(piece.offset), &live, seen_at);
        }
    }

    /// The values that a base has in a range, each with the instructions at which it was seen.
    fn values_of(&mut self, base: Base, live: &Range<usize>) -> Vec<(Value, Range<usize>)> {
        if live.is_empty() {
            return Vec::new();
        }
        if base == Base::Frame || base == Base::Register(self.function.arch().stack_pointer()) {
            return Vec::from_iter(self.in_body(base, live).map(|value| (value, live.clone())));
        }
        // Only the end of each block is checked. A variable with one location for its whole scope is still
        // uninitialised at the scope's start.
        let mut seen: Vec<(Value, Range<usize>)> = Vec::new();
        // The frame pointer is the exception, since it has been restored by the end of the last block.
        let in_frame = self.base(base, live.start).filter(|&value| self.values.is_on_stack(value));
        seen.extend(in_frame.map(|value| (value, live.start..live.start + 1)));
        for block in self.blocks.around(live.start)..=self.blocks.around(live.end - 1) {
            let last = self.blocks.instructions(block).end.min(live.end) - 1;
            let Some(value) = self.base(base, last).filter(|_| self.spend(1)) else { break };
            match seen.last_mut() {
                Some((same, range)) if *same == value => range.end = last + 1,
                _ => seen.push((value, last..last + 1)),
            }
        }
        seen
    }

    fn spend(&mut self, checks: usize) -> bool {
        self.checks = self.checks.saturating_add(checks);
        self.checks <= MAX_CHECKS
    }

    fn add_value(&mut self, local: &Local, value: Value, live: &Range<usize>, seen_at: Range<usize>) {
        let Local { variable, piece, .. } = local;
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
                let whole = || Type::of(self.info, &self.info.die(*variable)?)?.size();
                let size = if self.values.is_on_stack(value) { piece.size.or_else(whole).unwrap_or(0) } else { 0 };
                for (distance, moved, index) in self.moved_through(value, size, live) {
                    facts.push(fact(moved, Claim::Holds, piece.position.saturating_add(distance), index..index + 1));
                }
            }
            Role::TwiceIndirect(_, after) if after != 0 => {}
            Role::TwiceIndirect(between, _) => {
                for (_, moved, index) in self.moved_through(value, 1, live) {
                    facts.push(fact(moved.plus(between), Claim::LeadsTo, piece.position, index..index + 1));
                }
            }
            Role::Indirect(after) => {
                facts.extend((after == 0).then(|| fact(value, Claim::LeadsTo, piece.position, seen_at)));
                for (_, moved, index) in self.moved_through(value, 1, live) {
                    facts.push(fact(moved.plus(after), Claim::Locates(piece.size), piece.position, index..index + 1));
                }
            }
        }
        for (origin, fact) in facts.into_iter().filter(|(origin, _)| *origin != Origin::Zero) {
            self.facts.entry(origin).or_default().push(fact);
        }
    }

    /// Returns the value that a stack base has in the function's body, after the prologue. That is its lowest value.
    fn in_body(&self, base: Base, live: &Range<usize>) -> Option<Value> {
        const SAMPLES: usize = 32;
        let samples = live.clone().step_by(live.len().div_ceil(SAMPLES)).filter_map(|index| self.base(base, index));
        samples.filter(|&value| self.values.is_on_stack(value)).max_by_key(|value| {
            let is_aligned = matches!(value.origin, Origin::Result(..));
            (is_aligned, !matches!(value.origin, Origin::Merge(_)), value.offset.wrapping_neg())
        })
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
        let values = self.values;
        for (slot, transfers) in values.transfers.iter_from(&start).take_while(|(slot, _)| **slot < end) {
            if !self.spend(transfers.len()) {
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
