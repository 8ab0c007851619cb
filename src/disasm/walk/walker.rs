//! Puts the steps and chains of a function together into a [`Walk`] for each access and each argument of a call.

use std::cell::{OnceCell, RefCell};

use foldhash::{HashMap, HashSet};

use super::chains::chains;
use super::graph::{BlockId, Graph, LoopId};
use super::steps::Steps;
use super::values::{Call, Sum, Symbol, SymbolId, Use};
use super::{LoopPlace, Motion, Restart, Scan, Span, Walk, Walks};
use crate::disasm::{Flow, Function, Register};
use crate::sorting::OrderBy;

/// A larger function is not analysed.
const MAX_INSTRUCTIONS: usize = 1 << 15;
/// An inner loop that covers no more than this is part of one visit, like a loop over a short array in a struct.
const LONGEST_INNER_BYTES: u64 = 512;
/// Accesses through one pointer that are further apart than this, and than one step, go to different arrays.
const LONGEST_VISIT_BYTES: u64 = 2048;
const MAX_SPANS: usize = 128;
/// A search through the inputs of a value gives up after this many symbols.
const MAX_SEARCHED: usize = 256;

/// An access, with any short inner loop around it folded in.
struct Touch {
    /// `address` is that of its first byte.
    own: Use,
    /// How many times the folded loop makes it, and how far apart.
    repeats: (u64, u64),
    /// The innermost loop in which its address moves.
    within: Option<LoopId>,
    /// It is no access, but a value that a call passes in this register. The callee may touch memory through it.
    argument: Option<Register>,
}

/// What [`Walker::base`] returns.
type Base = (Sum, Vec<i64>);

pub struct Walker {
    function: Function,
    steps: Steps,
    chains: Vec<Option<usize>>,
    touches: Vec<Touch>,
    /// By loop, the most turns that it makes.
    turns: RefCell<HashMap<LoopId, Option<u64>>>,
    /// By chain, whether it starts in a table.
    in_table: RefCell<HashMap<usize, bool>>,
    /// The [`Self::base`] of each touch, outside a chase and in one.
    bases: [OnceCell<Vec<Base>>; 2],
}

impl Walker {
    /// Analyses the part of a function from which the instruction at an address can be reached, and all that follows.
    pub fn around(function: Function, address: u64) -> Option<Self> {
        let index = index_around(&function, address).filter(|_| function.instructions().len() <= MAX_INSTRUCTIONS)?;
        let steps = Steps::around(&function, index);
        let counted: Vec<_> = (0..steps.graph.loops.len()).map(|id| steps.counted_turns(&function, id)).collect();
        let accesses = steps.values.uses.iter().map(|own| touch(&steps, &counted, own.clone()));
        let touches = accesses.chain(steps.values.calls.iter().flat_map(|call| arguments(&steps, call))).collect();
        let (turns, in_table, bases) = Default::default();
        Some(Self { chains: chains(&steps.values), function, steps, touches, turns, in_table, bases })
    }

    /// Describes the instruction around an address. `None` if it is outside the analysed code.
    pub fn walks(&self, address: u64) -> Option<Walks> {
        let index = index_around(&self.function, address)?;
        self.graph().block_of(index)?;
        let mut walks = Walks::default();
        for touch in self.touches.iter().filter(|touch| touch.own.instruction == index) {
            match (touch.argument, self.walk(touch)) {
                (None, walk) => drop(walks.access.get_or_insert(walk)),
                (Some(_), Walk { motion: Motion::Fixed, .. }) => {}
                (Some(register), walk) => walks.arguments.push((register.0, walk)),
            }
        }
        Some(walks)
    }

    fn graph(&self) -> &Graph {
        &self.steps.graph
    }

    fn symbol(&self, symbol: SymbolId) -> &Symbol {
        &self.steps.values.symbols[symbol]
    }

    fn walk(&self, touch: &Touch) -> Walk {
        let code = self.function.instructions();
        let place = |index: usize| code[index].address.wrapping_sub(code[touch.own.instruction].address) as i32;
        let motion = self.motion(touch);
        let visit = self.visit(touch, &motion);
        let start = visit.iter().map(|&(offset, _)| offset).min().unwrap_or(0);
        let within = touch.within.map(|id| {
            let own = &self.graph().loops[id];
            let indices = |blocks: &[BlockId]| -> Vec<usize> {
                let ranges = blocks.iter().map(|&block| &self.graph().blocks[block].instructions);
                ranges.filter(|range| !range.is_empty()).flat_map(|range| [range.start, range.end - 1]).collect()
            };
            let lowest = |blocks| indices(blocks).into_iter().min().map_or(0, place);
            let highest = |blocks| indices(blocks).into_iter().max().map_or(0, place);
            let (header, latch) = (lowest(std::slice::from_ref(&own.header)), highest(&own.latches));
            LoopPlace { header, latch, start: lowest(&own.blocks), end: highest(&own.blocks).saturating_add(1) }
        });
        Walk {
            within,
            first: visit.iter().map(|(_, other)| other.own.instruction).min().map_or(0, place),
            offset: start.wrapping_neg(),
            from_base: touch.own.address.constant,
            spans: self.spans(touch, &visit, start),
            is_prefetched: self.is_prefetched(touch),
            motion,
        }
    }

    fn motion(&self, touch: &Touch) -> Motion {
        let address = &touch.own.address;
        if let Some((within, step)) = touch.within.and_then(|id| Some((id, self.steps.step(address, id)?))) {
            return Motion::Scan(self.scan(touch, within, &step));
        } else if let Some(chain) = self.chain_behind(address, touch.within) {
            let starts_in_table =
                *self.in_table.borrow_mut().entry(chain).or_insert_with(|| self.starts_in_table(chain));
            return Motion::Chase { starts_in_table };
        }
        let Some(within) = touch.within else {
            // What a loop does not move stands still for most of its executions, wherever it came from.
            let is_in_loop = self.graph().blocks[touch.own.block].innermost_loop.is_some();
            return Some(self.motion_between_calls(address))
                .filter(|it| *it != Motion::Irregular || !is_in_loop)
                .unwrap_or(Motion::Fixed);
        };
        let mut moving = address.terms.iter().filter(|&&(it, _)| !self.steps.is_invariant(&Sum::symbol(it), within));
        let (Some(&(pointer, factor)), None) = (moving.next(), moving.next()) else { return Motion::Irregular };
        let Symbol::Load(table, size) = self.symbol(pointer) else { return Motion::Irregular };
        let across = self.graph().loops[within].parent.filter(|_| self.steps.step(table, within).is_some());
        let along_row = address.plus(-factor, &Sum::symbol(pointer));
        let across = across.filter(|&outer| self.steps.is_invariant(&self.steps.at_start(table, within), outer));
        match across.and_then(|outer| self.steps.step(&along_row, outer)?.as_constant()) {
            Some(across) if across != 0 => Motion::Rows { across, turns: self.turns(within) },
            _ if (factor, *size) == (1, 8) => Motion::Loaded,
            _ => Motion::Irregular,
        }
    }

    fn turns(&self, within: LoopId) -> Option<u64> {
        *self.turns.borrow_mut().entry(within).or_insert_with(|| {
            self.steps.counted_turns(&self.function, within).into_iter().chain(self.steps.tiled_turns(within)).min()
        })
    }

    fn scan(&self, touch: &Touch, within: LoopId, step: &Sum) -> Scan {
        const MAX_COPIES: i64 = 16;
        let address = &touch.own.address;
        let start = self.steps.at_start(address, within);
        let outer = self.graph().loops_around(self.graph().loops[within].header).skip(1);
        let restart = match moving_loop(&self.steps, &start, outer).map(|outer| self.steps.step(&start, outer)) {
            Some(Some(shift)) => shift.as_constant().map_or(Restart::Unknown, Restart::Shifted),
            Some(None) => Restart::Irregular,
            None => Restart::Unknown,
        };
        // The copies in an unrolled loop lie at whole fractions of its step.
        let neighbours = self.touches.iter().filter(|other| other.within == Some(within));
        let distances: Vec<Sum> =
            neighbours.map(|other| self.steps.at_start(&other.own.address, within).plus(-1, &start)).collect();
        let has_copy_at = |copies: &i64| {
            let is_next = |distance: &Sum| [*copies, -*copies].iter().any(|&by| distance.times(by).terms == step.terms);
            !step.terms.is_empty() && distances.iter().any(is_next)
        };
        let copies = (2..=MAX_COPIES).rfind(has_copy_at).unwrap_or(1) as u32;
        Scan { step: step.as_constant(), copies, turns: self.turns(within), restart }
    }

    /// Goes through the symbols that a value is computed from, as far as `enters` allows.
    fn sources(&self, value: &Sum, enters: impl Fn(SymbolId) -> bool) -> Vec<SymbolId> {
        let mut found: Vec<SymbolId> = value.symbols().collect();
        let mut seen: HashSet<SymbolId> = found.iter().copied().collect();
        for next in 0..MAX_SEARCHED {
            let Some(&symbol) = found.get(next) else { break };
            if enters(symbol) {
                let inputs = self.symbol(symbol).inputs().into_iter().flat_map(Sum::symbols);
                found.extend(inputs.filter(|&input| seen.insert(input)));
            }
        }
        found
    }

    /// The chain that an address is computed from, with no other load in between.
    fn chain_behind(&self, address: &Sum, within: Option<LoopId>) -> Option<usize> {
        let moves = |symbol| within.is_none_or(|within| !self.steps.is_invariant(&Sum::symbol(symbol), within));
        let enters =
            |symbol| !matches!(self.symbol(symbol), Symbol::Load(..) | Symbol::Returned { .. }) && moves(symbol);
        let mut sources = self.sources(address, enters).into_iter().filter(|&symbol| moves(symbol));
        let chain = sources.find_map(|symbol| self.chains[symbol])?;
        // What goes round through calls alone is a pointer only if it is used as one. It may be a generator's state.
        let is_pointer = matches!(address.terms[..], [(symbol, 1)] if self.chains[symbol] == Some(chain));
        let is_link = |touch: &Touch| touch.own.loaded.is_some_and(|loaded| self.chains[loaded] == Some(chain));
        (is_pointer || self.touches.iter().any(is_link)).then_some(chain)
    }

    fn starts_in_table(&self, chain: usize) -> bool {
        let is_merge = |symbol| matches!(self.symbol(symbol), Symbol::Merge { .. });
        let heads = (0..self.chains.len()).filter(|&symbol| self.chains[symbol] == Some(chain) && is_merge(symbol));
        let merges = heads.flat_map(|head| self.sources(&Sum::symbol(head), is_merge)).filter(|&it| is_merge(it));
        let is_index = |&(symbol, factor): &(SymbolId, i64)| match self.symbol(symbol) {
            _ if self.chains[symbol] == Some(chain) => false,
            Symbol::Product(..) => true,
            Symbol::Computed(..) | Symbol::Opaque { .. } => factor > 1,
            _ => false,
        };
        let mut starts = merges.flat_map(|symbol| self.symbol(symbol).inputs());
        starts.any(|start| start.symbols().all(|it| self.chains[it] != Some(chain)) && start.terms.iter().any(is_index))
    }

    /// The motion of an address that no loop of this function moves.
    fn motion_between_calls(&self, address: &Sum) -> Motion {
        let (mut factors, mut through, mut is_loaded) = (Vec::new(), 0u32, false);
        for &(symbol, factor) in &address.terms {
            if let Symbol::Argument(register) = self.symbol(symbol) {
                factors.push((register.0, factor));
                continue;
            }
            is_loaded |= factor == 1 && matches!(self.symbol(symbol), Symbol::Load(_, 8));
            for source in self.sources(&Sum::symbol(symbol), |_| true) {
                match self.symbol(source) {
                    Symbol::Argument(register) => through |= 1 << register.0,
                    Symbol::Load(from, _) if self.steps.values.stores.contains_key(from) => return Motion::Irregular,
                    Symbol::Returned { .. } => return Motion::Irregular,
                    _ => {}
                }
            }
        }
        if factors.is_empty() && through == 0 { Motion::Fixed } else { Motion::Passed { factors, through, is_loaded } }
    }

    /// What an access has in common with the others of its visit, and its distance from that. In a chase there may be
    /// several distances, of which the program chooses one, as between the children of a tree's node.
    fn base(&self, access: &Use, is_chase: bool) -> (Sum, Vec<i64>) {
        let (mut address, mut distances) = (&access.address, vec![access.address.constant]);
        if !is_chase {
            return (Sum { constant: 0, ..address.clone() }, distances);
        }
        if let [(symbol, 1)] = address.terms[..]
            && let Symbol::Merge { first, again, .. } = self.symbol(symbol)
            && again.is_empty()
            && first.iter().all(|input| input.terms == first[0].terms)
        {
            distances = first.iter().map(|input| input.constant.wrapping_add(address.constant)).collect();
            address = &first[0];
        }
        // Every pointer of a chain stands for the current node. An index beside a whole pointer picks a child.
        let has_pointer = address.terms.iter().any(|&(symbol, factor)| factor == 1 && self.chains[symbol].is_some());
        let mut base = Sum::default();
        for &(symbol, factor) in &address.terms {
            match self.chains[symbol] {
                Some(chain) if factor == 1 || !has_pointer => base = base.plus(factor, &Sum::symbol(chain)),
                _ if !has_pointer => base = base.plus(factor, &Sum::symbol(symbol)),
                _ if factor.unsigned_abs() == u64::from(access.size) => {
                    distances.push(distances[0].wrapping_add(factor))
                }
                _ => {}
            }
        }
        (base, distances)
    }

    /// The accesses of a visit, each with its distance from the given one.
    fn visit(&self, touch: &Touch, motion: &Motion) -> Vec<(i64, &Touch)> {
        let is_chase = matches!(motion, Motion::Chase { .. });
        let reach = match motion {
            Motion::Scan(Scan { step: Some(step), .. }) => step.unsigned_abs().max(LONGEST_VISIT_BYTES),
            _ => LONGEST_VISIT_BYTES,
        };
        let (base, own) = self.base(&touch.own, is_chase);
        let all_bases = || self.touches.iter().map(|other| self.base(&other.own, is_chase)).collect();
        let with_bases = self.touches.iter().zip(self.bases[usize::from(is_chase)].get_or_init(all_bases));
        let near =
            with_bases.filter(|(other, (its_base, _))| (is_chase || other.within == touch.within) && *its_base == base);
        let own = own[0];
        let distances = near.flat_map(|(other, (_, distances))| {
            distances.iter().map(move |distance| (distance.wrapping_sub(own), other))
        });
        distances.filter(|(distance, _)| distance.unsigned_abs() <= reach).collect()
    }

    fn spans(&self, touch: &Touch, visit: &[(i64, &Touch)], start: i64) -> Vec<Span> {
        let graph = self.graph();
        let returns = |&block: &BlockId| {
            let last = graph.blocks[block].instructions.clone().last();
            last.is_some_and(|last| self.function.instructions()[last].flow == Flow::Return)
        };
        let ends: Vec<BlockId> = match touch.within {
            Some(within) => graph.loops[within].latches.clone(),
            None => (0..graph.blocks.len()).filter(returns).collect(),
        };
        let mut spans = Vec::new();
        for &(distance, Touch { own, repeats: (count, gap), .. }) in visit {
            let is_certain = graph.dominates(own.block, touch.own.block)
                || !ends.is_empty() && ends.iter().all(|&end| graph.dominates(own.block, end));
            let chain = own.loaded.and_then(|loaded| self.chains[loaded]);
            spans.extend((0..*count).map(|turn| Span {
                offset: distance.wrapping_sub(start).wrapping_add_unsigned(turn * gap),
                size: own.size.into(),
                writes: own.writes,
                is_link: chain.is_some() && chain == self.chain_behind(&own.address, touch.within),
                is_conditional: !is_certain,
            }));
        }
        spans.order();
        spans.dedup_by(|next, span| {
            let reach = next.offset.abs_diff(span.offset);
            let joins = reach <= span.size.into()
                && (span.writes, span.is_link, span.is_conditional) == (next.writes, next.is_link, next.is_conditional);
            if joins {
                span.size = span.size.max(reach as u32 + next.size);
            }
            joins
        });
        spans.truncate(MAX_SPANS);
        spans
    }

    /// Whether a prefetch in the same nest of loops has the same fixed base as the access.
    fn is_prefetched(&self, touch: &Touch) -> bool {
        let nest = self.graph().loops_around(touch.own.block).last();
        let fixed_part = |address: &Sum| -> Vec<SymbolId> {
            let is_fixed = |&symbol: &SymbolId| match nest {
                Some(nest) => self.steps.is_invariant(&Sum::symbol(symbol), nest),
                None => matches!(self.symbol(symbol), Symbol::Global(_)),
            };
            address.symbols().filter(is_fixed).collect()
        };
        let mut near = self.steps.values.prefetches.iter().filter(|(block, _)| self.graph().holds(nest, *block));
        near.any(|(_, address)| fixed_part(address) == fixed_part(&touch.own.address))
    }
}

fn index_around(function: &Function, address: u64) -> Option<usize> {
    let index = function.instructions().partition_point(|instruction| instruction.address <= address).checked_sub(1)?;
    let instruction = &function.instructions()[index];
    (address - instruction.address < instruction.length.into()).then_some(index)
}

/// The first of some loops that moves a value.
fn moving_loop(steps: &Steps, value: &Sum, mut loops: impl Iterator<Item = LoopId>) -> Option<LoopId> {
    loops.find(|&within| !steps.is_invariant(value, within))
}

/// `counted` has the turns of each loop, where they are known.
fn touch(steps: &Steps, counted: &[Option<u64>], own: Use) -> Touch {
    let within = moving_loop(steps, &own.address, steps.graph.loops_around(own.block));
    let folded = || {
        let inner = within?;
        let (step, turns) = (steps.step(&own.address, inner)?.as_constant()?, counted[inner].filter(|&it| it > 0)?);
        step.unsigned_abs().checked_mul(turns).filter(|&bytes| bytes <= LONGEST_INNER_BYTES)?;
        let address = steps.at_start(&own.address, inner).plus(step.min(0), &Sum::constant(turns as i64 - 1));
        let header = steps.graph.loops[inner].header;
        let within = moving_loop(steps, &address, steps.graph.loops_around(header).skip(1));
        let own = Use { address: address.clone(), block: header, ..own.clone() };
        steps.is_invariant(&address, inner).then_some(Touch {
            own,
            repeats: (turns, step.unsigned_abs()),
            within,
            argument: None,
        })
    };
    folded().unwrap_or(Touch { own, repeats: (1, 0), within, argument: None })
}

/// The arguments of a call, but for constants and what an earlier call left in the registers.
fn arguments(steps: &Steps, call: &Call) -> Vec<Touch> {
    let Call { instruction, block, .. } = *call;
    let is_junk = |symbol| matches!(&steps.values.symbols[symbol], Symbol::Opaque { inputs, .. } if inputs.is_empty());
    let passed = call.arguments.iter().filter(|(_, value)| !value.symbols().all(is_junk));
    let touch = |(register, value): &(Register, Sum)| Touch {
        own: Use { instruction, block, address: value.clone(), size: 0, writes: false, loaded: None },
        repeats: (0, 0),
        within: moving_loop(steps, value, steps.graph.loops_around(block)),
        argument: Some(*register),
    };
    passed.map(touch).collect()
}
