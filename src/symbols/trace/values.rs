//! Follows values through a function's registers and stack slots, to recognise the copies of one pointer.
//!
//! This is a form of value numbering. Each [`Value`] is an [`Origin`], such as the result of one instruction, plus a
//! constant. Copies, additions of constants, spills to the stack and reloads all keep the origin. Where paths meet with
//! different values, a new `Merge` origin stands for them, like a phi node in SSA form.
//!
//! Loops are handled optimistically. The first pass assumes that nothing changes around a loop. Whatever did change
//! gets a merge in the next pass, until a pass finds nothing new.

use foldhash::{HashMap, HashSet};

use super::blocks::Blocks;
use crate::disasm::{Address, Effect, Flow, Function, Instruction, Register};
use crate::sorting::{OrderBy, SortedMap};

const REGISTERS: usize = 32;
const MAX_SLOTS: usize = 128;
/// The analysis gives up after this many passes. Each pass but the last finds more values that change in a loop.
const MAX_PASSES: usize = 24;
/// When a callee is passed an address on the stack, it is assumed to change this many bytes there.
const ESCAPED_BYTES: i64 = 64;
pub const POINTER_BYTES: i64 = 8;
/// A pseudo-register for the value that an instruction leaves in a stack slot that it updates in place, as unoptimised
/// code does for `next++`.
pub const UPDATED_SLOT: u8 = u8::MAX - 2;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    Zero,
    /// What a register held at the start.
    Entry(u8),
    /// What the instruction with this index left in a register.
    Result(u32, u8),
    /// One of several values, where paths meet.
    Merge(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub origin: Origin,
    pub offset: i64,
}

impl Value {
    pub const ZERO: Self = Self::of(Origin::Zero);

    pub const fn of(origin: Origin) -> Self {
        Self { origin, offset: 0 }
    }

    pub fn plus(self, step: i64) -> Self {
        Self { offset: self.offset.wrapping_add(step), ..self }
    }
}

/// A value that goes to or comes from a stack slot.
pub struct Transfer {
    pub instruction: usize,
    pub value: Value,
    pub is_store: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Register(usize),
    Slot(Value),
}

type Registers = [Value; REGISTERS];

#[derive(Clone)]
struct State {
    registers: Registers,
    /// By address.
    slots: SortedMap<Value, Value>,
}

impl State {
    fn get(&self, holder: Holder) -> Option<Value> {
        match holder {
            Holder::Register(number) => Some(self.registers[number]),
            Holder::Slot(address) => self.slots.get(&address).copied(),
        }
    }

    fn entries(&mut self) -> impl Iterator<Item = (Holder, &mut Value)> {
        let registers = self.registers.iter_mut().enumerate().map(|(number, value)| (Holder::Register(number), value));
        registers.chain(self.slots.iter_mut().map(|(&address, value)| (Holder::Slot(address), value)))
    }

    fn forget(&mut self, address: Value, size: i64) {
        let overlaps = |slot: &Value| (1 - POINTER_BYTES..size).contains(&slot.offset.wrapping_sub(address.offset));
        self.slots.retain(|slot, _| slot.origin != address.origin || !overlaps(slot));
    }

    fn remember(&mut self, address: Value, value: Value) {
        if self.slots.len() == MAX_SLOTS {
            self.slots.pop_first();
        }
        self.slots.insert(address, value);
    }
}

/// Returns an address as a single value. That is possible if it has no index, or if the index is a constant.
fn exact(registers: &Registers, address: &Address) -> Option<Value> {
    let value = |register: Register| registers.get(usize::from(register.0)).copied();
    let base = address.base.map_or(Some(Value::ZERO), value)?.plus(address.displacement);
    let Some(index) = address.index else { return Some(base) };
    let constant = value(index.register).filter(|value| value.origin == Origin::Zero && index.bits == 64)?;
    Some(base.plus(constant.offset.wrapping_shl(index.shift.into())))
}

#[derive(Default)]
pub struct Values {
    /// Before each instruction.
    registers: Vec<Registers>,
    /// By the slot's address.
    pub transfers: SortedMap<Value, Vec<Transfer>>,
    /// What the stack pointer is based on. Aligning it gives it a new origin.
    stack_origins: HashSet<Origin>,
    /// For some callees, a bit for each register that they leave unchanged, even if the calling convention lets them
    /// change it.
    spared: HashMap<u64, u32>,
    merge_numbers: HashMap<(usize, Holder), u32>,
    merge_inputs: HashMap<Origin, Vec<Value>>,
}

impl Values {
    /// Runs the analysis. Returns `None` if it has not settled after [`MAX_PASSES`].
    pub fn follow(function: &Function, blocks: &Blocks, spared: HashMap<u64, u32>) -> Option<Self> {
        let registers = vec![[Value::ZERO; REGISTERS]; function.instructions().len()];
        let mut values = Self { registers, spared, ..Self::default() };
        let mut changing = HashSet::default();
        for _ in 0..MAX_PASSES {
            values.transfers.clear();
            let mut exits: Vec<Option<State>> = vec![None; blocks.len()];
            let mut loop_heads = Vec::new();
            for &block in &blocks.order {
                let mut state = values.state_entering(block, blocks, &exits, &changing);
                if blocks.sources(block).iter().any(|&source| exits[source].is_none()) {
                    loop_heads.push((block, state.clone()));
                }
                for index in blocks.instructions(block) {
                    values.registers[index] = state.registers;
                    values.run(function, index, &mut state);
                }
                exits[block] = Some(state);
            }
            let known = changing.len();
            for (block, mut entry) in loop_heads {
                for exit in blocks.sources(block).iter().filter_map(|&source| exits[source].as_ref()) {
                    let changed = entry.entries().filter(|(holder, value)| exit.get(*holder) != Some(**value));
                    changing.extend(changed.map(|(holder, _)| (block, holder)));
                }
            }
            if changing.len() == known {
                for (&(block, holder), &number) in &values.merge_numbers {
                    let exits = blocks.sources(block).iter().filter_map(|&source| exits[source].as_ref());
                    let mut inputs: Vec<Value> = exits.filter_map(|exit| exit.get(holder)).collect();
                    if let (0, Holder::Register(register)) = (block, holder) {
                        inputs.push(Value::of(Origin::Entry(register as u8)));
                    }
                    inputs.order();
                    inputs.dedup();
                    values.merge_inputs.insert(Origin::Merge(number), inputs);
                }
                return Some(values);
            }
        }
        None
    }

    fn merge(&mut self, block: usize, holder: Holder) -> Value {
        let next = self.merge_numbers.len() as u32;
        Value::of(Origin::Merge(*self.merge_numbers.entry((block, holder)).or_insert(next)))
    }

    fn state_entering(
        &mut self,
        block: usize,
        blocks: &Blocks,
        exits: &[Option<State>],
        changing: &HashSet<(usize, Holder)>,
    ) -> State {
        let sources: Vec<&State> = blocks.sources(block).iter().filter_map(|&source| exits[source].as_ref()).collect();
        let mut state = sources.first().map_or_else(
            || State {
                registers: std::array::from_fn(|number| Value::of(Origin::Entry(number as u8))),
                slots: SortedMap::new(),
            },
            |&first| first.clone(),
        );
        let is_entered_unseen = sources.is_empty() && block != 0;
        if sources.len() == 1 && blocks.sources(block).len() == 1 {
            return state;
        }
        for (holder, value) in state.entries() {
            let differs = sources.iter().any(|source| source.get(holder) != Some(*value));
            if is_entered_unseen || differs || changing.contains(&(block, holder)) {
                *value = self.merge(block, holder);
            }
        }
        state
    }

    fn run(&mut self, function: &Function, index: usize, state: &mut State) {
        let instruction: &Instruction = &function.instructions()[index];
        let before = state.registers;
        let read = |register: Register| before.get(usize::from(register.0)).copied();
        let stack_pointer = usize::from(function.arch().stack_pointer().0);
        if before[stack_pointer].origin != Origin::Zero {
            self.stack_origins.insert(before[stack_pointer].origin);
        }
        let mut slot = None;
        for (number, operand) in instruction.memory().enumerate() {
            let Some(address) = exact(&before, &operand.address).filter(|&address| self.is_on_stack(address)) else {
                continue;
            };
            if operand.writes {
                state.forget(address, operand.size.into());
                if operand.reads && i64::from(operand.size) == POINTER_BYTES {
                    state.remember(address, Value::of(Origin::Result(index as u32, UPDATED_SLOT)));
                }
            }
            if number == 0 && i64::from(operand.size) >= POINTER_BYTES {
                slot = Some((address, i64::from(operand.size)));
            }
        }
        let spared = match instruction.flow {
            Flow::Call(Some(target)) => self.spared.get(&target).copied().unwrap_or(0),
            _ => 0,
        };
        for number in (0..REGISTERS).filter(|&number| instruction.written.contains(Register(number as u8))) {
            let is_call = matches!(instruction.flow, Flow::Call(_));
            if is_call && number != stack_pointer && self.is_on_stack(before[number]) {
                state.forget(before[number], ESCAPED_BYTES);
            }
            if !(is_call && (number == stack_pointer || spared >> number & 1 == 1)) {
                state.registers[number] = Value::of(Origin::Result(index as u32, number as u8));
            }
        }
        let mut results = Vec::new();
        if let Some((register, step)) = instruction.step.filter(|_| !matches!(instruction.flow, Flow::Call(_))) {
            results.push((register, read(register).map(|value| value.plus(step.into()))));
        }
        let mut transfer = |address: Value, value: Value, is_store: bool, state: &mut State| {
            state.remember(address, value);
            self.transfers.entry(address).or_default().push(Transfer { instruction: index, value, is_store });
        };
        match (instruction.effect, slot) {
            (Effect::Constant { to, value }, _) => results.push((to, Some(Value::ZERO.plus(value.cast_signed())))),
            (Effect::Copy { to, from }, _) => results.push((to, read(from))),
            (Effect::Address { to, address, bits: 64 }, _) => results.push((to, exact(&before, &address))),
            (Effect::Load { to, second }, Some((address, size))) if second.is_none() || size == 2 * POINTER_BYTES => {
                for (to, address) in [to].into_iter().chain(second).zip([address, address.plus(POINTER_BYTES)]) {
                    let value =
                        state.slots.get(&address).copied().unwrap_or(Value::of(Origin::Result(index as u32, to.0)));
                    transfer(address, value, false, state);
                    results.push((to, Some(value)));
                }
            }
            (Effect::Store { from }, Some((address, POINTER_BYTES))) => {
                read(from).into_iter().for_each(|value| transfer(address, value, true, state));
            }
            _ => {}
        }
        for (register, value) in results {
            if let (Some(held), Some(value)) = (state.registers.get_mut(usize::from(register.0)), value) {
                *held = value;
            }
        }
    }

    pub fn is_on_stack(&self, address: Value) -> bool {
        self.stack_origins.contains(&address.origin)
    }

    /// Before the instruction with this index.
    pub fn register(&self, index: usize, register: Register) -> Option<Value> {
        self.registers.get(index)?.get(usize::from(register.0)).copied()
    }

    pub fn exact(&self, index: usize, address: &Address) -> Option<Value> {
        exact(self.registers.get(index)?, address)
    }

    pub fn merged(&self, origin: Origin) -> &[Value] {
        self.merge_inputs.get(&origin).map_or(&[], Vec::as_slice)
    }
}
