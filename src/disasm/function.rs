//! A function's decoded instructions, and its control flow graph.
//!
//! The bytes are decoded in one linear sweep. Each instruction is then linked to the direct branches that lead to it,
//! so that a path can be followed backwards as well as forwards.

use std::sync::OnceLock;

use super::approach::Approach;
use super::instruction::RegisterSet;
use super::spin::SpinLoop;
use super::unwind::FrameShape;
use super::{Arch, Effect, Flow, Instruction};
use crate::sorting::OrderBy;

/// Instructions past this many are left out, so that one function takes at most some 50 MB.
const MAX_INSTRUCTIONS: usize = 1 << 18;
/// A longer loop is taken to write every register.
const LONGEST_LOOP: usize = 128;
/// How much of an excerpt is decoded on each side of its known instruction.
const LONGEST_LEAD_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Function {
    arch: Arch,
    instructions: Vec<Instruction>,
    links: Vec<Links>,
    /// The sources of all direct branches, in the order of their targets.
    branches: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
struct Links {
    target: Option<u32>,
    /// The range of `branches` that lists the branches to this instruction.
    sources: std::ops::Range<u32>,
    /// Whether the instruction before this one can fall through to it.
    follows_previous: bool,
    /// For a backward branch, the registers that the instructions from its target up to itself write.
    written_in_loop: RegisterSet,
    /// These are computed when they are first needed, because each takes a search through the function.
    frame_shape: OnceLock<Option<FrameShape>>,
    approach: OnceLock<Box<Approach>>,
    spin_loop: OnceLock<Option<SpinLoop>>,
}

impl Function {
    /// Decodes a function whose first byte is at `start`. Code that would pass the end of the address space is left
    /// out.
    pub fn decode(arch: Arch, start: u64, bytes: &[u8]) -> Self {
        let room = usize::try_from(u64::MAX - start).unwrap_or(usize::MAX);
        let instructions = arch.decode(start, &bytes[..bytes.len().min(room)], MAX_INSTRUCTIONS);
        let links = vec![Links::default(); instructions.len()];
        let mut function = Self { arch, instructions, links, branches: Vec::new() };
        function.link_branches();
        function.link_neighbours();
        function
    }

    /// Decodes bytes that were cut out of longer code, given that an instruction starts at `known`.
    ///
    /// The excerpt may begin in the middle of an instruction. But x86-64 decoding finds the true boundaries again
    /// within a few instructions, so this takes the earliest start from which decoding arrives at `known`.
    pub fn decode_excerpt(arch: Arch, start: u64, bytes: &[u8], known: u64) -> Option<Self> {
        let lead = usize::try_from(known.checked_sub(start)?).ok().filter(|&lead| lead < bytes.len())?;
        (lead.saturating_sub(LONGEST_LEAD_BYTES)..=lead)
            .map(|skipped| {
                Self::decode(
                    arch,
                    start.wrapping_add(skipped as u64),
                    &bytes[skipped..bytes.len().min(lead + LONGEST_LEAD_BYTES)],
                )
            })
            .find(|function| function.index_of(known).is_some())
    }

    fn link_branches(&mut self) {
        for source in 0..self.instructions.len() {
            if let Flow::Jump(target) | Flow::Conditional { target, .. } = self.instructions[source].flow
                && let Some(target) = self.index_of(target)
            {
                self.links[source].target = Some(target as u32);
                self.links[source].written_in_loop = match self.instructions.get(target..=source).unwrap_or_default() {
                    body if body.len() > LONGEST_LOOP => RegisterSet::ALL,
                    body => RegisterSet(body.iter().fold(0, |all, instruction| all | instruction.written.0)),
                };
                self.branches.push(source as u32);
            }
        }
        self.branches.order_by_key(|&source| self.links[source as usize].target);
        for (position, &source) in (0..).zip(&self.branches) {
            let Some(target) = self.target(source as usize) else { continue };
            let sources = &mut self.links[target].sources;
            *sources = if sources.start == sources.end { position } else { sources.start }..position + 1;
        }
    }

    fn link_neighbours(&mut self) {
        for index in 1..self.instructions.len() {
            let previous = &self.instructions[index - 1];
            let continues = matches!(previous.flow, Flow::Next | Flow::Conditional { .. } | Flow::Call(_));
            let is_padding =
                previous.effect == Effect::Filler && index > 1 && self.predecessors(index - 1).next().is_none();
            self.links[index].follows_previous = continues && !is_padding;
        }
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// Returns the index of the instruction that starts at an address, if one does.
    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// Returns the index of a direct branch's target, if that is in this function.
    pub fn target(&self, index: usize) -> Option<usize> {
        self.links[index].target.map(|target| target as usize)
    }

    pub(super) fn written_in_loop(&self, back_edge: usize) -> RegisterSet {
        self.links[back_edge].written_in_loop
    }

    pub(super) fn frame_shape(&self, index: usize) -> Option<FrameShape> {
        *self.links[index].frame_shape.get_or_init(|| FrameShape::at(self, index))
    }

    pub(super) fn approach(&self, index: usize) -> &Approach {
        self.links[index].approach.get_or_init(|| Box::new(Approach::to(self, index)))
    }

    pub(super) fn spin_loop(&self, index: usize) -> Option<SpinLoop> {
        *self.links[index].spin_loop.get_or_init(|| SpinLoop::around(self, index))
    }

    /// Yields the instructions that can run just before this one: first the previous one, which may be a call, and then
    /// the direct branches to it in the order of their addresses. Jump tables and jumps from outside the function are
    /// not seen.
    pub fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> + '_ {
        let Links { sources, follows_previous, .. } = &self.links[index];
        let branches = &self.branches[sources.start as usize..sources.end as usize];
        follows_previous.then(|| index - 1).into_iter().chain(branches.iter().map(|&source| source as usize))
    }
}
