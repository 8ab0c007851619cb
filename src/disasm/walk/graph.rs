//! A function's basic blocks, which of them dominate which, and its loops.
//!
//! Blocks are numbered in reverse postorder. A block then comes after all that lead to it, except along the back edges
//! of loops, and an edge to a block with a number no higher than its own closes a loop.

use std::ops::Range;

use crate::disasm::{Effect, Flow, Function};

pub type BlockId = usize;
pub type LoopId = usize;

pub struct Block {
    /// Indices of instructions. It is empty for the block that stands for a jump table.
    pub instructions: Range<usize>,
    pub predecessors: Vec<BlockId>,
    pub successors: Vec<BlockId>,
    pub innermost_loop: Option<LoopId>,
    dominator: BlockId,
}

pub struct Loop {
    pub header: BlockId,
    /// The blocks that jump back to the header.
    pub latches: Vec<BlockId>,
    /// With those of the loops inside it.
    pub blocks: Vec<BlockId>,
    pub parent: Option<LoopId>,
}

pub struct Graph {
    pub blocks: Vec<Block>,
    pub loops: Vec<Loop>,
    /// By instruction. `None` for one that cannot be reached.
    block_of: Vec<Option<BlockId>>,
}

/// Cuts the code into blocks in the order of their addresses, and gives the successors of each. One more block, at the
/// end, leads from every indirect jump to all the code that nothing else leads to.
fn cut(function: &Function) -> (Vec<Range<usize>>, Vec<Vec<usize>>) {
    let code = function.instructions();
    let continues = |index: usize| {
        index > 0
            && matches!(code[index - 1].flow, Flow::Next | Flow::Call(_))
            && function.predecessors(index).eq([index - 1])
    };
    let starts: Vec<usize> = (0..code.len()).filter(|&index| !continues(index)).collect();
    let ends = starts.iter().skip(1).copied().chain([code.len()]);
    let mut ranges: Vec<Range<usize>> = starts.iter().zip(ends).map(|(&start, end)| start..end).collect();
    let mut successors = vec![Vec::new(); ranges.len() + 1];
    let jump_table = ranges.len();
    for (block, range) in ranges.iter().enumerate() {
        for source in function.predecessors(range.start) {
            successors[starts.partition_point(|&start| start <= source) - 1].push(block);
        }
        let first = &code[range.start];
        let is_padding = first.effect == Effect::Filler || first.flow == Flow::Trap;
        if block > 0 && !is_padding && function.predecessors(range.start).next().is_none() {
            successors[jump_table].push(block);
        }
        if code[range.end - 1].flow == Flow::IndirectJump {
            successors[block].push(jump_table);
        }
    }
    ranges.push(0..0);
    (ranges, successors)
}

/// Adds to `order` the nodes that can be reached from `root` and were not seen before, each after all that it leads to.
pub fn postorder(successors: &[Vec<usize>], root: usize, is_seen: &mut [bool], order: &mut Vec<usize>) {
    let mut path = Vec::from_iter((!std::mem::replace(&mut is_seen[root], true)).then_some((root, 0)));
    while let Some((node, next)) = path.pop() {
        let Some(&successor) = successors[node].get(next) else {
            order.push(node);
            continue;
        };
        path.push((node, next + 1));
        if !std::mem::replace(&mut is_seen[successor], true) {
            path.push((successor, 0));
        }
    }
}

fn reverse_postorder(successors: &[Vec<usize>], entry: usize) -> Vec<usize> {
    let mut order = Vec::new();
    postorder(successors, entry, &mut vec![false; successors.len()], &mut order);
    order.reverse();
    order
}

impl Graph {
    /// Builds the graph from the earliest block that leads to the instruction at `wanted`. That is the function's
    /// entry, except in code that is entered from outside, such as an exception handler or an excerpt.
    pub fn around(function: &Function, wanted: usize) -> Self {
        let (ranges, successors) = cut(function);
        let mut predecessors = vec![Vec::new(); ranges.len()];
        for (block, own) in successors.iter().enumerate() {
            own.iter().for_each(|&successor| predecessors[successor].push(block));
        }
        let goal = ranges.iter().position(|range| range.contains(&wanted)).unwrap_or(0);
        let entry = reverse_postorder(&predecessors, goal).into_iter().min().unwrap_or(goal);
        let order = reverse_postorder(&successors, entry);
        let mut numbers = vec![None; ranges.len()];
        let mut block_of = vec![None; function.instructions().len()];
        for (number, &block) in order.iter().enumerate() {
            numbers[block] = Some(number);
            block_of[ranges[block].clone()].fill(Some(number));
        }
        let renumbered = |blocks: &[usize]| blocks.iter().filter_map(|&block| numbers[block]).collect();
        let block = |&block: &usize| Block {
            instructions: ranges[block].clone(),
            predecessors: renumbered(&predecessors[block]),
            successors: renumbered(&successors[block]),
            innermost_loop: None,
            dominator: 0,
        };
        let mut graph = Self { blocks: order.iter().map(block).collect(), loops: Vec::new(), block_of };
        graph.find_dominators();
        graph.find_loops();
        graph
    }

    /// Back edges are left out, since they change nothing in the loops that compilers make.
    fn find_dominators(&mut self) {
        for block in 1..self.blocks.len() {
            let common = |mut one: BlockId, mut other: BlockId| {
                while one != other {
                    (one, other) = (one.min(other), self.blocks[one.max(other)].dominator);
                }
                one
            };
            let earlier = self.blocks[block].predecessors.iter().copied().filter(|&source| source < block);
            self.blocks[block].dominator = earlier.reduce(common).unwrap_or(0);
        }
    }

    /// Goes from the last header to the first, which finds an inner loop before the one around it.
    fn find_loops(&mut self) {
        let mut visited_for = vec![usize::MAX; self.blocks.len()];
        for header in (0..self.blocks.len()).rev() {
            let sources = self.blocks[header].predecessors.iter().copied();
            let latches: Vec<BlockId> = sources.filter(|&source| source >= header).collect();
            if latches.is_empty() {
                continue;
            }
            let (id, mut blocks, mut pending) = (self.loops.len(), vec![header], latches.clone());
            visited_for[header] = id;
            while let Some(block) = pending.pop() {
                if block > header && std::mem::replace(&mut visited_for[block], id) != id {
                    blocks.push(block);
                    pending.extend(&self.blocks[block].predecessors);
                }
            }
            for &block in &blocks {
                let inner = *self.blocks[block].innermost_loop.get_or_insert(id);
                if inner != id && self.loops[inner].header == block {
                    self.loops[inner].parent.get_or_insert(id);
                }
            }
            self.loops.push(Loop { header, latches, blocks, parent: None });
        }
    }

    pub fn block_of(&self, instruction: usize) -> Option<BlockId> {
        *self.block_of.get(instruction)?
    }

    /// The loops around a block, innermost first.
    pub fn loops_around(&self, block: BlockId) -> impl Iterator<Item = LoopId> {
        std::iter::successors(self.blocks[block].innermost_loop, |&inner| self.loops[inner].parent)
    }

    /// `None` stands for the whole function, which holds every block.
    pub fn holds(&self, within: Option<LoopId>, block: BlockId) -> bool {
        within.is_none_or(|within| self.loops_around(block).any(|around| around == within))
    }

    /// Whether every path to `block` goes through `first`.
    pub fn dominates(&self, first: BlockId, mut block: BlockId) -> bool {
        while block > first {
            block = self.blocks[block].dominator;
        }
        block == first
    }
}
