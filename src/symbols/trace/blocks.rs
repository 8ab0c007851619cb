//! Splits a function into basic blocks, and finds the edges between them.

use std::ops::Range;

use crate::disasm::{Effect, Flow, Function};

pub struct Blocks {
    /// The first instruction of each, and then the end of the last.
    starts: Vec<usize>,
    sources: Vec<Vec<usize>>,
    targets: Vec<Vec<usize>>,
    /// Each block comes after its sources, except around loops.
    pub order: Vec<usize>,
}

impl Blocks {
    pub fn of(function: &Function) -> Self {
        let code = function.instructions();
        let starts_block = |&index: &usize| {
            index == 0
                || !matches!(code[index - 1].flow, Flow::Next | Flow::Call(_))
                || !function.predecessors(index).eq([index - 1])
        };
        let starts: Vec<usize> = (0..code.len()).filter(starts_block).chain([code.len()]).collect();
        let count = starts.len() - 1;
        let mut blocks = Self { starts, sources: Vec::new(), targets: vec![Vec::new(); count], order: Vec::new() };
        let sources_of =
            |block: usize| function.predecessors(blocks.starts[block]).map(|index| blocks.around(index)).collect();
        blocks.sources = (0..count).map(sources_of).collect();

        // A block that nothing is seen to enter is taken for a case of a `switch`. An indirect jump that follows
        // the restoring of registers is a tail call instead.
        let stack_pointer = function.arch().stack_pointer();
        let is_switch = |&block: &usize| {
            let mut backwards = code[blocks.instructions(block)].iter().rev();
            backwards.next().is_some_and(|last| last.flow == Flow::IndirectJump)
                && !backwards.any(|earlier| match (earlier.step, earlier.effect) {
                    (Some((register, step)), _) if register == stack_pointer => step > 0 && earlier.flow == Flow::Next,
                    (_, Effect::Address { to, address, .. }) => to == stack_pointer && address.displacement > 0,
                    _ => false,
                })
        };
        let switches: Vec<usize> = (0..count).filter(is_switch).collect();
        let is_case =
            |&block: &usize| blocks.sources[block].is_empty() && code[blocks.starts[block]].effect != Effect::Filler;
        for case in (1..count).filter(is_case).collect::<Vec<_>>() {
            let nearest = switches[..switches.partition_point(|&switch| switch < case)].last().or(switches.first());
            blocks.sources[case].extend(nearest);
        }
        for block in 0..count {
            blocks.sources[block].iter().for_each(|&source| blocks.targets[source].push(block));
        }
        blocks.put_in_order();
        blocks
    }

    /// Sorts the blocks in reverse postorder from the entry, and then from each block that has not been reached. The
    /// registers of such a block are unknown, so its edges into blocks that were reached earlier are dropped.
    fn put_in_order(&mut self) {
        let mut roots: Vec<Option<usize>> = vec![None; self.len()];
        for root in 0..self.len() {
            if roots[root].is_some() {
                continue;
            }
            roots[root] = Some(root);
            let first = self.order.len();
            let mut stack = vec![(root, self.targets[root].iter())];
            while let Some((block, targets)) = stack.last_mut() {
                if let Some(&next) = targets.find(|&&next| roots[next].is_none()) {
                    roots[next] = Some(root);
                    stack.push((next, self.targets[next].iter()));
                } else {
                    self.order.push(*block);
                    stack.pop();
                }
            }
            self.order[first..].reverse();
        }
        for (block, sources) in self.sources.iter_mut().enumerate() {
            sources.retain(|&source| roots[source] == roots[block]);
        }
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }

    pub fn around(&self, index: usize) -> usize {
        self.starts.partition_point(|&start| start <= index) - 1
    }

    pub fn instructions(&self, block: usize) -> Range<usize> {
        self.starts[block]..self.starts[block + 1]
    }

    pub fn sources(&self, block: usize) -> &[usize] {
        &self.sources[block]
    }

    /// For each block, whether one call of the function can run both it and `block`.
    pub fn on_a_path_with(&self, block: usize) -> Vec<bool> {
        let reached = |edges: &[Vec<usize>]| {
            let (mut reached, mut stack) = (vec![false; self.len()], vec![block]);
            while let Some(next) = stack.pop() {
                if !std::mem::replace(&mut reached[next], true) {
                    stack.extend(&edges[next]);
                }
            }
            reached
        };
        reached(&self.sources).into_iter().zip(reached(&self.targets)).map(|(before, after)| before || after).collect()
    }
}
