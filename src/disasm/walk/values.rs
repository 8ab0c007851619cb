//! Works out what each address in a function is made of, without running it.
//!
//! Every register and every stack slot holds a [`Sum`]: a constant plus multiples of [`Symbol`]s. A symbol is a value
//! that cannot be written as such a sum, like an argument or the result of a load. The blocks are evaluated once, in
//! order. Where paths with different values meet, and at the head of a loop that changes a value, the value becomes a
//! new symbol that remembers what flows into it. This is static single assignment form, with sums folded in.
//!
//! Overflow and the width of an operation are ignored, since an index that wraps is rare and the samples would show it.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::graph::{BlockId, Graph};
use crate::disasm::instruction::MemoryOperand;
use crate::disasm::{
    Address, Arch, Computation, Effect, Flow, Function, Instruction, Operation, Register, Scaled, Value,
    instruction::FlagEffect,
};

pub type SymbolId = usize;

const REGISTERS: usize = 32;
/// Further stack slots are treated like any other memory.
const MAX_SLOTS: usize = 96;
const MAX_TERMS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    /// Each symbol with its factor, which is never 0. They are sorted by symbol.
    pub terms: Vec<(SymbolId, i64)>,
    pub constant: i64,
}

impl Sum {
    pub fn constant(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }

    pub fn symbol(symbol: SymbolId) -> Self {
        Self { terms: vec![(symbol, 1)], constant: 0 }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn symbols(&self) -> impl Iterator<Item = SymbolId> {
        self.terms.iter().map(|&(symbol, _)| symbol)
    }

    /// Returns `self + factor * other`.
    pub fn plus(&self, factor: i64, other: &Self) -> Self {
        let mut terms = self.terms.clone();
        for &(symbol, own) in &other.terms {
            match terms.binary_search_by_key(&symbol, |&(known, _)| known) {
                Ok(at) => terms[at].1 = terms[at].1.wrapping_add(own.wrapping_mul(factor)),
                Err(at) => terms.insert(at, (symbol, own.wrapping_mul(factor))),
            }
        }
        terms.retain(|&(_, factor)| factor != 0);
        Self { terms, constant: self.constant.wrapping_add(other.constant.wrapping_mul(factor)) }
    }

    pub fn times(&self, factor: i64) -> Self {
        Self::default().plus(factor, self)
    }

    /// The number by which `unit` must be multiplied to give this, if there is one.
    pub fn divided_by(&self, unit: &Self) -> Option<i64> {
        let first = |sum: &Self| sum.terms.first().map_or(sum.constant, |&(_, factor)| factor);
        Some(first(self).checked_div(first(unit))?).filter(|&quotient| unit.times(quotient) == *self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// What a register held when the function was entered.
    Argument(Register),
    /// An address in the program's own image.
    Global(i64),
    /// The value where paths meet. `again` has what the back edges bring, if the block is the head of a loop.
    Merge {
        block: BlockId,
        first: Vec<Sum>,
        again: Vec<Sum>,
    },
    /// What memory holds at an address, and its size. All loads from one address give the same symbol.
    Load(Sum, u16),
    Product(Sum, Sum),
    /// A mask, a shift or the like, which depends on nothing but its inputs. The number tells the operations apart.
    Computed(u8, Vec<Sum>),
    /// The result of an instruction that is not modelled. It may depend on more than its inputs.
    Opaque {
        block: BlockId,
        inputs: Vec<Sum>,
    },
    /// What a call left in a register, and the call's first argument.
    Returned {
        block: BlockId,
        argument: Sum,
    },
}

impl Symbol {
    pub fn inputs(&self) -> Vec<&Sum> {
        match self {
            Self::Argument(_) | Self::Global(_) => Vec::new(),
            Self::Merge { first, again, .. } => first.iter().chain(again).collect(),
            Self::Load(input, _) | Self::Returned { argument: input, .. } => vec![input],
            Self::Product(left, right) => vec![left, right],
            Self::Computed(_, inputs) | Self::Opaque { inputs, .. } => inputs.iter().collect(),
        }
    }
}

/// A memory operand that is not a stack slot.
#[derive(Clone)]
pub struct Use {
    pub instruction: usize,
    pub block: BlockId,
    pub address: Sum,
    pub size: u16,
    pub writes: bool,
    pub loaded: Option<SymbolId>,
}

pub struct Call {
    pub instruction: usize,
    pub block: BlockId,
    pub is_recursive: bool,
    pub arguments: Vec<(Register, Sum)>,
}

#[derive(Default)]
pub struct Values {
    pub symbols: Vec<Symbol>,
    pub uses: Vec<Use>,
    /// By address: each block that stores there, and the value if it is known.
    pub stores: HashMap<Sum, Vec<(BlockId, Option<Sum>)>>,
    pub calls: Vec<Call>,
    pub prefetches: Vec<(BlockId, Sum)>,
    /// For a block that ends in a conditional branch, the difference that the branch compares with 0.
    pub tests: HashMap<BlockId, Sum>,
}

/// The registers, and then the stack slots.
type State = Vec<Rc<Sum>>;

/// The registers that carry arguments. The last two on x86-64 are the first two of Go.
fn argument_registers(arch: Arch) -> [Register; 8] {
    match arch {
        Arch::X86_64 => [5, 4, 1, 2, 8, 9, 0, 3].map(Register),
        Arch::Arm64 => [0, 1, 2, 3, 4, 5, 6, 7].map(Register),
    }
}

/// The places in a function's frame that it keeps values in, each as a base register and a distance.
struct Slots {
    bases: [Option<Register>; 2],
    places: Vec<(Register, i64)>,
}

impl Slots {
    fn of(function: &Function) -> Self {
        let (stack, frame) = (function.arch().stack_pointer(), function.arch().frame_pointer());
        let has_frame = function.instructions().iter().any(|instruction| match instruction.effect {
            Effect::Copy { to, from } => (to, from) == (frame, stack),
            _ => false,
        });
        let mut slots = Self { bases: [Some(stack), has_frame.then_some(frame)], places: Vec::new() };
        for instruction in function.instructions().iter().filter(|instruction| instruction.step.is_none()) {
            for operand in instruction.memory().filter(|operand| operand.reads && operand.size <= 8) {
                let place = slots.place(&operand.address).filter(|place| !slots.places.contains(place));
                slots.places.extend(place.filter(|_| slots.places.len() < MAX_SLOTS));
            }
        }
        slots
    }

    fn place(&self, address: &Address) -> Option<(Register, i64)> {
        let base = address.base.filter(|_| address.index.is_none() && self.bases.contains(&address.base))?;
        Some((base, address.displacement))
    }

    /// The positions in a [`State`] of the slots that an operand covers.
    fn covered(&self, instruction: &Instruction, operand: &MemoryOperand) -> impl Iterator<Item = usize> {
        let (place, size) = (self.place(&operand.address).filter(|_| instruction.step.is_none()), operand.size);
        let is_covered = move |&(_, &(base, distance)): &(usize, &(Register, i64))| {
            place.is_some_and(|(own, start)| own == base && (0..size.into()).contains(&distance.wrapping_sub(start)))
        };
        let places = if place.is_some() { &self.places[..] } else { &[] };
        (REGISTERS..).zip(places).filter(is_covered).map(|(position, _)| position)
    }
}

struct Evaluator<'a> {
    function: &'a Function,
    slots: &'a Slots,
    values: Values,
    numbers: HashMap<Symbol, SymbolId>,
    block: BlockId,
    state: State,
}

impl Values {
    pub fn of(function: &Function, graph: &Graph) -> Self {
        // A loop that saves a register and restores it seems at first to change it. Each further pass leaves out the
        // symbols that the last one showed to be needless.
        const PASSES: usize = 3;
        let (slots, mut unchanged) = (Slots::of(function), HashSet::default());
        let mut values = Self::default();
        for _ in 0..PASSES {
            let (numbers, state, known) = (HashMap::default(), Vec::new(), unchanged.len());
            let evaluator = Evaluator { function, slots: &slots, values: Self::default(), numbers, block: 0, state };
            values = evaluator.run(graph, &mut unchanged);
            if unchanged.len() == known {
                break;
            }
        }
        values
    }
}

impl Evaluator<'_> {
    /// `unchanged` has the heads of loops, each with a position in the state that keeps its value around the loop.
    fn run(mut self, graph: &Graph, unchanged: &mut HashSet<(BlockId, usize)>) -> Values {
        let (mut after, mut open): (Vec<State>, Vec<(BlockId, usize, SymbolId)>) = Default::default();
        for (number, block) in graph.blocks.iter().enumerate() {
            self.block = number;
            let sources: Vec<&State> = block.predecessors.iter().filter_map(|&source| after.get(source)).collect();
            let own_loop = block.innermost_loop.map(|id| &graph.loops[id]).filter(|own| own.header == number);
            let is_written = self.written_in(graph, own_loop.map_or(&[], |own| &own.blocks));
            self.state = Vec::with_capacity(is_written.len());
            for (position, is_written) in is_written.into_iter().enumerate() {
                let mut first: Vec<Rc<Sum>> = sources.iter().map(|source| source[position].clone()).collect();
                first.dedup();
                if first.is_empty() {
                    first.push(Rc::new(match position {
                        ..REGISTERS => self.shared(Symbol::Argument(Register(position as u8))),
                        _ => self.opaque(Vec::new()),
                    }));
                }
                let changes = is_written && !unchanged.contains(&(number, position));
                if first.len() > 1 || changes {
                    open.extend(changes.then_some((number, position, self.values.symbols.len())));
                    let inputs = first.iter().map(|input| Sum::clone(input)).collect();
                    first[0] = Rc::new(self.fresh(Symbol::Merge { block: number, first: inputs, again: Vec::new() }));
                }
                self.state.push(first.swap_remove(0));
            }
            block.instructions.clone().for_each(|index| self.step(index));
            after.push(std::mem::take(&mut self.state));
        }
        for (header, position, symbol) in open {
            let latches = graph.blocks[header].predecessors.iter().filter(|&&source| source >= header);
            if let Symbol::Merge { again, .. } = &mut self.values.symbols[symbol] {
                again.extend(latches.map(|&latch| Sum::clone(&after[latch][position])));
                if again.iter().all(|value| *value == Sum::symbol(symbol)) {
                    unchanged.insert((header, position));
                }
            }
        }
        self.values
    }

    /// For each position in the state, whether one of the blocks writes it.
    fn written_in(&self, graph: &Graph, blocks: &[BlockId]) -> Vec<bool> {
        let (mut is_written, mut registers) = (vec![false; REGISTERS + self.slots.places.len()], 0);
        let indices = blocks.iter().flat_map(|&block| graph.blocks[block].instructions.clone());
        for instruction in indices.map(|index| &self.function.instructions()[index]) {
            registers |= instruction.written.0;
            for operand in instruction.memory().filter(|operand| operand.writes) {
                self.slots.covered(instruction, operand).for_each(|position| is_written[position] = true);
            }
        }
        (0..REGISTERS).for_each(|number| is_written[number] = registers >> number & 1 == 1);
        is_written
    }

    fn fresh(&mut self, symbol: Symbol) -> Sum {
        self.values.symbols.push(symbol);
        Sum::symbol(self.values.symbols.len() - 1)
    }

    /// Gives equal symbols one number, so that a value which is computed twice is seen to be the same.
    fn shared(&mut self, symbol: Symbol) -> Sum {
        if let Some(&known) = self.numbers.get(&symbol) {
            return Sum::symbol(known);
        }
        self.numbers.insert(symbol.clone(), self.values.symbols.len());
        self.fresh(symbol)
    }

    fn opaque(&mut self, inputs: Vec<Sum>) -> Sum {
        self.fresh(Symbol::Opaque { block: self.block, inputs })
    }

    fn get(&mut self, register: Register) -> Sum {
        match self.state[..REGISTERS].get(usize::from(register.0)) {
            Some(value) => Sum::clone(value),
            None => self.opaque(Vec::new()),
        }
    }

    fn set(&mut self, register: Register, value: Sum) {
        let value = if value.terms.len() > MAX_TERMS { self.shared(Symbol::Computed(0, vec![value])) } else { value };
        if let Some(slot) = self.state[..REGISTERS].get_mut(usize::from(register.0)) {
            *slot = Rc::new(value);
        }
    }

    fn scaled(&mut self, Scaled { register, bits, shift, .. }: Scaled) -> Sum {
        let whole = self.get(register);
        let low = if bits < 32 { self.shared(Symbol::Computed(bits, vec![whole])) } else { whole };
        low.times(1i64.wrapping_shl(shift.into()))
    }

    fn address(&mut self, address: &Address) -> Sum {
        let start = match address.pc_relative {
            true => self.shared(Symbol::Global(address.displacement)),
            false => Sum::constant(address.displacement),
        };
        let base = address.base.map(|base| self.get(base)).unwrap_or_default();
        let index = address.index.map(|index| self.scaled(index)).unwrap_or_default();
        start.plus(1, &base).plus(1, &index)
    }

    /// `from_memory` is what the instruction reads from memory, which is the operand that the model calls unknown.
    fn value(&mut self, value: Value, bits: u8, from_memory: Option<&Sum>) -> Sum {
        match value {
            Value::Constant(constant) if bits == 32 => Sum::constant((constant as i32).into()),
            Value::Constant(constant) => Sum::constant(constant.cast_signed()),
            Value::Register(scaled) => self.scaled(scaled),
            Value::Unknown => from_memory.cloned().unwrap_or_else(|| self.opaque(Vec::new())),
        }
    }

    fn product(&mut self, left: Sum, right: Sum) -> Sum {
        match (left.as_constant(), right.as_constant()) {
            (Some(factor), _) => right.times(factor),
            (_, Some(factor)) => left.times(factor),
            _ => self.shared(Symbol::Product(left, right)),
        }
    }

    fn compute(&mut self, Computation { operation, left, right, bits }: Computation, from_memory: Option<&Sum>) -> Sum {
        let (left, right) = (self.value(left, bits, from_memory), self.value(right, bits, from_memory));
        match (operation, right.as_constant()) {
            // Compilers write `or` for an addition that cannot carry, as in the copies of an unrolled loop.
            (Operation::Add, _) | (Operation::Or, Some(_)) => left.plus(1, &right),
            (Operation::Subtract, _) => left.plus(-1, &right),
            (Operation::Multiply, _) => self.product(left, right),
            (Operation::ShiftLeft, Some(count)) => left.times(1i64.wrapping_shl(count as u32)),
            (Operation::Extract { width: 32.., .. }, Some(0)) => left,
            (Operation::And, _) if left == right => left,
            (Operation::And, _) => self.shared(Symbol::Computed(1, vec![left, right])),
            (Operation::Xor | Operation::Or, _) => self.shared(Symbol::Computed(2, vec![left, right])),
            _ => self.shared(Symbol::Computed(3, vec![left, right])),
        }
    }

    /// Notes the instruction's memory operands, updates the slots that it writes, and returns what it reads.
    fn access(&mut self, index: usize, instruction: &Instruction) -> Option<Sum> {
        let (mut read, block, slots) = (None, self.block, self.slots);
        for operand in instruction.memory() {
            let stored = match instruction.effect {
                Effect::Store { from } => Some(self.get(from)),
                _ => None,
            };
            if slots.place(&operand.address).is_some() {
                for (number, position) in slots.covered(instruction, operand).enumerate() {
                    let old = Sum::clone(&self.state[position]);
                    if operand.writes {
                        let new = stored.clone().filter(|_| number == 0 && operand.size <= 8);
                        let inputs = Vec::from_iter(operand.reads.then(|| old.clone()));
                        self.state[position] = Rc::new(new.unwrap_or_else(|| self.opaque(inputs)));
                    }
                    read = read.or(Some(old).filter(|_| operand.reads && operand.size <= 8));
                }
                continue;
            }
            let address = self.address(&operand.address);
            let loaded = operand.reads.then(|| self.shared(Symbol::Load(address.clone(), operand.size)));
            if operand.writes {
                self.values.stores.entry(address.clone()).or_default().push((block, stored));
            }
            let (size, writes, symbol) = (operand.size, operand.writes, loaded.iter().flat_map(Sum::symbols).next());
            self.values.uses.push(Use { instruction: index, block, address, size, writes, loaded: symbol });
            read = read.or(loaded);
        }
        read
    }

    /// The result of an instruction that is not modelled. A choice between two fields of one object, such as a tree
    /// node's `left` and `right`, keeps the object.
    fn unknown_result(&mut self, instruction: &Instruction, from_memory: Option<&Sum>) -> Sum {
        let is_address = |register| {
            let mut addresses = instruction.memory().map(|operand| operand.address);
            addresses.any(|it| it.base == Some(register) || it.index.is_some_and(|index| index.register == register))
        };
        let registers = (0..REGISTERS as u8).map(Register).filter(|&register| instruction.read.contains(register));
        let registers = registers.filter(|&register| instruction.written.contains(register) || !is_address(register));
        let mut inputs: Vec<Sum> = registers.map(|register| self.get(register)).collect();
        inputs.extend(from_memory.cloned());
        match &inputs[..] {
            [one, other] if one.terms == other.terms && !one.terms.is_empty() => {
                self.fresh(Symbol::Merge { block: self.block, first: inputs, again: Vec::new() })
            }
            _ => self.opaque(inputs),
        }
    }

    fn call(&mut self, index: usize, target: Option<u64>) {
        let arguments = argument_registers(self.function.arch()).map(|register| (register, self.get(register)));
        let is_recursive = target == self.function.instructions().first().map(|first| first.address);
        let result = self.fresh(Symbol::Returned { block: self.block, argument: arguments[0].1.clone() });
        // Code that reads any other register after a call knows that the callee keeps it, as GCC does within a file.
        let second_result = self.opaque(Vec::new());
        self.set(Register(1), second_result);
        self.set(Register(0), result);
        self.values.calls.push(Call {
            instruction: index,
            block: self.block,
            is_recursive,
            arguments: arguments.into(),
        });
    }

    fn step(&mut self, index: usize) {
        let instruction = &self.function.instructions()[index];
        let read = self.access(index, instruction);
        let from_memory = read.as_ref();
        if let Some(address) = instruction.prefetch {
            let address = self.address(&address);
            self.values.prefetches.push((self.block, address));
        }
        match instruction.flags {
            FlagEffect::Kept => {}
            FlagEffect::Unknown => drop(self.values.tests.remove(&self.block)),
            FlagEffect::From(comparison) => {
                let difference = self.compute(comparison, from_memory);
                self.values.tests.insert(self.block, difference);
            }
        }
        if let Flow::Call(target) = instruction.flow {
            return self.call(index, target);
        }
        let mut results = Vec::new();
        match instruction.effect {
            Effect::Opaque | Effect::Filler | Effect::Store { .. } => {}
            Effect::Constant { to, value } => results.push((to, Sum::constant(value.cast_signed()))),
            Effect::Copy { to, from } => results.push((to, self.get(from))),
            Effect::Address { to, address, .. } => results.push((to, self.address(&address))),
            Effect::Load { to, .. } => results.extend(from_memory.map(|value| (to, value.clone()))),
            Effect::Compute { to, computation } => results.push((to, self.compute(computation, from_memory))),
            Effect::MultiplyAdd { to, factors, addend } => {
                let [left, right, addend] = [factors[0], factors[1], addend].map(|value| self.value(value, 64, None));
                results.push((to, self.product(left, right).plus(1, &addend)));
            }
        }
        if let Some((register, step)) = instruction.step {
            results.push((register, self.get(register).plus(1, &Sum::constant(step.into()))));
        }
        for register in (0..REGISTERS as u8).map(Register).filter(|&register| instruction.written.contains(register)) {
            if results.iter().all(|(known, _)| *known != register) {
                results.push((register, self.unknown_result(instruction, from_memory)));
            }
        }
        results.into_iter().for_each(|(register, value)| self.set(register, value));
    }
}
