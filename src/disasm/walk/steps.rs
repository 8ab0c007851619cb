//! How a value changes from one turn of a loop to the next, and how many turns a loop makes.
//!
//! An *induction variable* is a value at the head of a loop that comes back along every back edge with the same amount
//! added. That amount is its *step*. The step of a sum is the sum of its symbols' steps. A step is itself a sum, since
//! the length of a matrix's row is often known only when the program runs.

use std::cell::RefCell;

use foldhash::HashMap;

use super::graph::{Graph, LoopId};
use super::values::{Sum, Symbol, SymbolId, Values};
use crate::disasm::{Flow, Function};

/// A value that is derived through more symbols than this is taken to change irregularly.
const MAX_DEPTH: usize = 24;

pub struct Steps {
    pub graph: Graph,
    pub values: Values,
    known: RefCell<HashMap<(SymbolId, LoopId), Option<Sum>>>,
}

impl Steps {
    pub fn around(function: &Function, instruction: usize) -> Self {
        let graph = Graph::around(function, instruction);
        Self { values: Values::of(function, &graph), graph, known: RefCell::default() }
    }

    /// What each turn of a loop adds to a value. It is `None` if the value changes in any other way.
    pub fn step(&self, value: &Sum, within: LoopId) -> Option<Sum> {
        self.step_of_sum(value, within, 0)
    }

    pub fn is_invariant(&self, value: &Sum, within: LoopId) -> bool {
        self.step(value, within) == Some(Sum::default())
    }

    fn step_of_sum(&self, value: &Sum, within: LoopId, depth: usize) -> Option<Sum> {
        value.terms.iter().try_fold(Sum::default(), |step, &(symbol, factor)| {
            Some(step.plus(factor, &self.step_of_symbol(symbol, within, depth)?))
        })
    }

    fn step_of_symbol(&self, symbol: SymbolId, within: LoopId, depth: usize) -> Option<Sum> {
        if let Some(known) = self.known.borrow().get(&(symbol, within)) {
            return known.clone();
        } else if depth == MAX_DEPTH {
            return None;
        }
        // A symbol whose step depends on itself finds this entry, and so is irregular.
        self.known.borrow_mut().insert((symbol, within), None);
        let step = self.derive(symbol, within, depth + 1);
        self.known.borrow_mut().insert((symbol, within), step.clone());
        step
    }

    fn derive(&self, symbol: SymbolId, within: LoopId, depth: usize) -> Option<Sum> {
        let is_invariant = |value: &Sum| self.step_of_sum(value, within, depth) == Some(Sum::default());
        let is_inside = |block| self.graph.holds(Some(within), block);
        match &self.values.symbols[symbol] {
            Symbol::Argument(_) | Symbol::Global(_) => Some(Sum::default()),
            Symbol::Merge { block, again, .. } if *block == self.graph.loops[within].header && !again.is_empty() => {
                self.increment(symbol, again.iter()).filter(is_invariant)
            }
            // A loop inside this one starts from a value that moves with this one, as a column starts from its top.
            Symbol::Merge { block, first, again } if is_inside(*block) && !again.is_empty() => {
                let [start] = &first[..] else { return None };
                self.increment(symbol, again.iter()).filter(is_invariant)?;
                self.step_of_sum(start, within, depth)
            }
            Symbol::Merge { block, .. } | Symbol::Opaque { block, .. } | Symbol::Returned { block, .. } => {
                (!is_inside(*block)).then(Sum::default)
            }
            Symbol::Load(address, _) if is_invariant(address) => {
                let stores = self.values.stores.get(address).into_iter().flatten();
                let stored = stores.filter(|(block, _)| is_inside(*block)).map(|(_, value)| value.as_ref());
                match stored.collect::<Option<Vec<&Sum>>>()? {
                    stored if stored.is_empty() => Some(Sum::default()),
                    stored => self.increment(symbol, stored.into_iter()).filter(is_invariant),
                }
            }
            Symbol::Load(..) => None,
            Symbol::Product(left, right) => {
                let (fixed, moving) = if is_invariant(left) { (left, right) } else { (right, left) };
                let step = self.step_of_sum(moving, within, depth)?.as_constant()?;
                is_invariant(fixed).then(|| fixed.times(step))
            }
            Symbol::Computed(_, inputs) => inputs.iter().all(is_invariant).then(Sum::default),
        }
    }

    /// What has been added to a symbol in each of some later values. If paths add different constants, as in a loop
    /// that copies only some elements, it is the smallest of them.
    fn increment<'a>(&'a self, symbol: SymbolId, later: impl Iterator<Item = &'a Sum>) -> Option<Sum> {
        const MAX_PATHS: usize = 32;
        let (mut pending, mut increments): (Vec<Sum>, Vec<Sum>) = (later.cloned().collect(), Vec::new());
        for _ in 0..MAX_PATHS {
            let Some(value) = pending.pop() else { break };
            match value.terms[..] {
                _ if value.terms.contains(&(symbol, 1)) => increments.push(value.plus(-1, &Sum::symbol(symbol))),
                [(other, 1)] => match &self.values.symbols[other] {
                    Symbol::Merge { first, again, .. } if again.is_empty() => {
                        pending.extend(first.iter().map(|input| input.plus(1, &Sum::constant(value.constant))));
                    }
                    _ => return None,
                },
                _ => return None,
            }
        }
        increments.dedup();
        if !pending.is_empty() || increments.len() == 1 {
            return increments.pop().filter(|_| pending.is_empty());
        }
        let constants = increments.iter().map(Sum::as_constant).collect::<Option<Vec<i64>>>()?;
        let smallest = constants.iter().copied().filter(|&step| step != 0).min_by_key(|step| step.unsigned_abs())?;
        constants.iter().all(|step| step.signum() != -smallest.signum()).then(|| Sum::constant(smallest))
    }

    /// A value in the first turn of a loop.
    pub fn at_start(&self, value: &Sum, within: LoopId) -> Sum {
        value.terms.iter().fold(value.clone(), |start, &(symbol, factor)| match &self.values.symbols[symbol] {
            Symbol::Merge { block, first, .. } if *block == self.graph.loops[within].header && first.len() == 1 => {
                start.plus(factor, &first[0].plus(-1, &Sum::symbol(symbol)))
            }
            _ => start,
        })
    }

    /// The most turns that a loop makes, if it ends when a counter has gone a constant distance.
    pub fn counted_turns(&self, function: &Function, within: LoopId) -> Option<u64> {
        let own = &self.graph.loops[within];
        let turns = |&block: &usize| {
            let exit = &self.graph.blocks[block];
            let last = &function.instructions()[exit.instructions.clone().last()?];
            let leaves = exit.successors.iter().any(|&next| !self.graph.holds(Some(within), next));
            let is_exit =
                leaves && matches!(last.flow, Flow::Conditional { .. }) && exit.innermost_loop == Some(within);
            let difference = self.values.tests.get(&block).filter(|_| is_exit)?;
            let before = self.at_start(difference, within).divided_by(&self.step(difference, within)?)?;
            (before <= 0).then(|| before.unsigned_abs() + u64::from(own.latches.contains(&block)))
        };
        own.blocks.iter().filter_map(turns).min()
    }

    /// The most turns that a loop makes, if an outer loop moves its start on by so many of its steps. That is the shape
    /// of a loop over one tile of a matrix.
    pub fn tiled_turns(&self, within: LoopId) -> Option<u64> {
        let header = self.graph.loops[within].header;
        let turns = |(symbol, _): (SymbolId, _)| {
            let value = Sum::symbol(symbol);
            let (step, start) = (self.step(&value, within)?, self.at_start(&value, within));
            let outer = self.graph.loops_around(header).skip(1);
            let ratios = outer.filter_map(|outer| self.step(&start, outer)?.divided_by(&step));
            ratios.filter(|&ratio| ratio > 1).min()
        };
        let is_own = |(_, symbol): &(_, &Symbol)| matches!(symbol, Symbol::Merge { block, .. } if *block == header);
        self.values.symbols.iter().enumerate().filter(is_own).filter_map(turns).min().map(i64::unsigned_abs)
    }
}
