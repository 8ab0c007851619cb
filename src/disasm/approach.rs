//! Finds the stores that run on the way to a fence, from the code alone.
//!
//! A plain store does not wait for its line. It sits in the store buffer, and the next fence or atomic instruction
//! waits for it, wherever that one's own operand lies. So the time of a sample at a fence may belong to any store since
//! the fence before it, which can be too far back for the registers to tell the path.
//!
//! The way is therefore taken to be the shortest one from an earlier fence, or from the last turn of a loop. Failing
//! those, it starts at the function's entry. A store on it counts only if there is no such way around it. Counting
//! every store would blame a branch that is seldom taken for all the time of the fence.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Function;
use super::instruction::RegisterSet;

/// A search looks at no more instructions than this.
const MOST_SEARCHED: usize = 256;
/// A store that ran more instructions ago than this has mostly left the store buffer.
const LONGEST_PATH: usize = 64;

/// The way to one instruction of a function.
#[derive(Clone, Debug, Default)]
pub(super) struct Approach {
    /// The indexes of the instructions before it, latest first.
    pub path: Vec<usize>,
    /// Those of `path` that are plain stores, and that certainly run.
    pub stores: Vec<usize>,
    /// The registers that instructions beside the path may have changed, such as those of a loop that it skips.
    pub changed_aside: RegisterSet,
    /// Whether the path starts at the function's entry, so that the stores of the caller count too.
    pub is_from_entry: bool,
}

/// Where a way can start, the least preferred first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Start {
    /// The search gave up.
    Distant,
    Entry,
    Fence,
}

impl Approach {
    pub fn to(function: &Function, goal: usize) -> Self {
        let Some((start, mut path)) = shortest_way(function, goal, None) else { return Self::default() };
        let is_from_entry = start == Start::Entry && path.len() <= LONGEST_PATH;
        path.truncate(LONGEST_PATH);
        let code = function.instructions();
        let is_certain = |&store: &usize| shortest_way(function, goal, Some(store)).is_none_or(|way| way.0 < start);
        let stores = path.iter().copied().filter(|&index| code[index].is_plain_store()).filter(is_certain).collect();
        let (first, last) = path.iter().fold((goal, goal), |(first, last), &index| (first.min(index), last.max(index)));
        let aside = (first..last).filter(|index| *index != goal && !path.contains(index));
        let changed_aside = RegisterSet(aside.fold(0, |all, index| all | code[index].written.0));
        Self { path, stores, changed_aside, is_from_entry }
    }
}

/// Searches backwards from `goal`, breadth first and never through `avoided`. The path is latest first.
fn shortest_way(function: &Function, goal: usize, avoided: Option<usize>) -> Option<(Start, Vec<usize>)> {
    let (mut leads_to, mut queue) = (HashMap::<usize, usize>::default(), VecDeque::from([goal]));
    let path_from = |first: usize, leads_to: &HashMap<usize, usize>| {
        let indexes = std::iter::successors(Some(first), |index| leads_to.get(index).copied());
        let mut path: Vec<usize> = indexes.take_while(|&index| index != goal).collect();
        path.reverse();
        path
    };
    let mut distant = None;
    while let Some(index) = queue.pop_front() {
        if leads_to.len() >= MOST_SEARCHED {
            distant = Some((Start::Distant, index));
            break;
        }
        for source in function.predecessors(index).filter(|&source| Some(source) != avoided) {
            if source == goal || function.instructions()[source].is_fence() {
                return Some((Start::Fence, path_from(index, &leads_to)));
            }
            leads_to.entry(source).or_insert_with(|| {
                queue.push_back(source);
                index
            });
        }
    }
    let entry = (goal == 0 || leads_to.contains_key(&0)).then_some((Start::Entry, 0));
    entry.or(distant).map(|(start, first)| (start, path_from(first, &leads_to)))
}
