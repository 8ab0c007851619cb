//! Works out which instruction ran before a given one, and which will run after it.
//!
//! Backwards, each instruction that leads to this one is tested against the registers, and the walk stops if the choice
//! stays ambiguous. Forwards, a branch is followed only if the registers decide it. Calls, returns and indirect jumps
//! end the path.
//!
//! Loops get special treatment going forwards. Emulating a short loop to its end would use up the look-ahead, and hide
//! the accesses that follow it. A loop that will end soon is therefore skipped, and whatever it changes becomes
//! unknown.

use super::Function;
use super::frame::StackCopy;
use super::instruction::{Computation, Condition, Effect, FlagEffect, Flow, Instruction, Operation, Value, low_bits};
use super::registers::Registers;

/// The walk gives up at a label that more branches than this lead to, which bounds the work for one sample.
const MOST_PREDECESSORS: usize = 16;
/// So many instructions after a label are searched for the end of a loop around it.
const LONGEST_TIGHT_LOOP: usize = 32;
/// A loop that ends within this many instructions, which take some microseconds, is skipped to see what follows.
const LONGEST_SKIP: u64 = 16_384;

/// Returns the index of the instruction that ran before this one, and the registers as they were before it ran.
///
/// If several instructions fit and one is a loop's back edge, that one is chosen. The choice is wrong in the loop's
/// first iteration, where it would invent an access just before an array, in what may be another thread's data. So in
/// that case the registers that the loop changes become unknown.
pub fn predecessor(function: &Function, bias: u64, index: usize, after: &Registers) -> Option<(usize, Registers)> {
    if let Some(back_edge) = loop_entered_at(function, index) {
        let mut before = after.before(&function.instructions()[index - 1], bias, false)?;
        before.forget(function.written_in_loop(back_edge));
        return Some((index - 1, before));
    }
    let (mut last, mut fitting, mut back_edges) = (None, 0, 0);
    for (tried, source) in function.predecessors(index).enumerate() {
        if tried == MOST_PREDECESSORS {
            return None;
        }
        let jumped = function.target(source) == Some(index);
        if let Some(before) = after.before(&function.instructions()[source], bias, jumped) {
            last = Some((source, before));
            fitting += 1;
            back_edges += usize::from(source >= index);
        }
    }
    let (source, before) = last.as_mut()?;
    if fitting > 1 {
        if enters_loop(function, *source, index) {
            return None;
        }
        before.forget(function.written_in_loop(*source));
    }
    let is_return = matches!(function.instructions()[*source].flow, Flow::Call(_));
    last.filter(|_| (fitting == 1 || back_edges == 1) && !is_return)
}

/// Whether a jump from later code only looks like a back edge, and really enters a tighter loop in its middle. Taking
/// it would give every turn of that loop the registers of its first.
fn enters_loop(function: &Function, jump: usize, to: usize) -> bool {
    let leads_before = |branch: usize| function.target(branch).is_some_and(|target| target < to);
    matches!(function.instructions()[jump].flow, Flow::Jump(_)) && (to..jump).take(LONGEST_TIGHT_LOOP).any(leads_before)
}

/// Returns the back edge of a loop whose test starts at `index`, if that is reached only from the loop's body and by
/// the jump that enters the loop. Unoptimised loops have this shape, and nearly always come from the body.
fn loop_entered_at(function: &Function, index: usize) -> Option<usize> {
    let (code, mut sources) = (function.instructions(), function.predecessors(index));
    let (Some(body), Some(entry), None) = (sources.next(), sources.next(), sources.next()) else { return None };
    let is_entered = entry < body && matches!(code[entry].flow, Flow::Jump(_));
    let follows_body = body + 1 == index && code[body].flow == Flow::Next;
    (is_entered && follows_body).then(|| function.predecessors(entry + 1).find(|&source| source >= index))?
}

/// An unoptimised loop that may be short.
struct ShortLoop {
    back_edge: usize,
    /// Whether the counter is unknown. A leaf function keeps it below the stack pointer, which a sample does not copy.
    is_guess: bool,
}

/// Returns the unoptimised loop whose condition this branch tests, unless its counter is known to be large.
///
/// Such a loop compares its counter with a limit in memory, which a sample does not have. But samples fall just after a
/// loop's start as often as just before its end, so a small counter is as good a sign of a short loop as a near limit.
fn short_loop(function: &Function, branch: usize, state: &Registers) -> Option<ShortLoop> {
    let code = function.instructions();
    let [load, compare] = &code[branch.checked_sub(2)?..branch] else { return None };
    let (Effect::Load { to, .. }, Effect::Opaque, FlagEffect::From(difference)) =
        (load.effect, compare.effect, compare.flags)
    else {
        return None;
    };
    let Computation { operation: Operation::Subtract, left: Value::Register(counter), right: Value::Unknown, .. } =
        difference
    else {
        return None;
    };
    let back_edge = function.target(branch)?.saturating_sub(1).max(branch);
    let body = &code[function.target(back_edge).filter(|&start| start + 2 <= branch)?..=back_edge];
    let count = state.scaled(counter);
    let is_short = count.is_none_or(|count| count < LONGEST_SKIP / body.len() as u64);
    let is_straight = || body.iter().filter(|step| !matches!(step.flow, Flow::Next | Flow::Jump(_))).count() == 1;
    let slot = load.memory().next()?.address;
    let is_counted = || body.iter().flat_map(Instruction::memory).any(|used| used.writes && used.address == slot);
    (counter.register == to && is_short && is_straight() && is_counted())
        .then_some(ShortLoop { back_edge, is_guess: count.is_none() })
}

fn forget_loop(function: &Function, back_edge: usize, state: &mut Registers, frame: &mut StackCopy) {
    state.forget(function.written_in_loop(back_edge));
    state.flags = Default::default();
    frame.forget();
}

/// Follows the path that a thread will take after a sample.
#[derive(Default)]
pub struct Lookahead {
    /// Whether a loop of unknown length was skipped. The instructions that follow may then not run for a long time.
    pub has_guessed: bool,
    steps: u64,
    /// About how many instructions the loops that were skipped would have run.
    pub skipped: u64,
    /// The distance between the two values of the last comparison, such as a loop's counter and its limit.
    difference: Option<u64>,
    /// The index of the last conditional branch, with the values that `steps` and `difference` had there.
    last_branch: Option<(usize, u64, Option<u64>)>,
}

impl Lookahead {
    /// Returns the index of the instruction that runs after the one at `index`, if that is known. `state` holds the
    /// registers before the one at `index`. Skipping a loop removes what it changes from `state` and `frame`.
    pub fn successor(
        &mut self,
        function: &Function,
        index: usize,
        state: &mut Registers,
        frame: &mut StackCopy,
    ) -> Option<usize> {
        let instruction = &function.instructions()[index];
        let neighbour = index + 1;
        self.steps += 1;
        match &instruction.flags {
            FlagEffect::Kept => {}
            FlagEffect::From(sum @ Computation { operation: Operation::Add | Operation::Subtract, bits, .. }) => {
                self.difference = state.compute(sum).map(|result| result.min(low_bits(result.wrapping_neg(), *bits)));
            }
            _ => self.difference = None,
        }
        let is_taken = match instruction.flow {
            Flow::Next => false,
            Flow::Jump(_) => true,
            Flow::Conditional { condition, .. } => {
                if let Some(ShortLoop { back_edge, is_guess }) = short_loop(function, index, state) {
                    self.has_guessed |= is_guess;
                    self.skipped += LONGEST_SKIP;
                    forget_loop(function, back_edge, state, frame);
                    return Some(back_edge + 1).filter(|&exit| exit < function.instructions().len());
                }
                let is_taken = state.is_taken(condition)?;
                let is_counted = matches!(condition, Condition::Flags { .. });
                let loops = is_counted && is_taken && function.target(index).is_some_and(|target| target <= index);
                let rest = self.rest_of_loop(index).filter(|&rest| loops && rest <= LONGEST_SKIP);
                let skips = rest.is_some();
                self.skipped += rest.unwrap_or(0);
                self.last_branch = Some((index, self.steps, self.difference));
                if skips {
                    forget_loop(function, index, state, frame);
                }
                is_taken && !skips
            }
            Flow::IndirectJump | Flow::Call(_) | Flow::Return | Flow::Trap => return None,
        };
        if is_taken { function.target(index) } else { (neighbour < function.instructions().len()).then_some(neighbour) }
    }

    /// Estimates how many instructions a loop has yet to run, from how much closer its counter came to the limit in the
    /// last iteration. Returns `None` unless `back_edge` was also the previous conditional branch.
    fn rest_of_loop(&self, back_edge: usize) -> Option<u64> {
        let (_, steps, difference) = self.last_branch.filter(|(branch, ..)| *branch == back_edge)?;
        let iterations = self.difference?.checked_div(difference?.checked_sub(self.difference?)?)?;
        iterations.checked_mul(self.steps - steps)
    }
}
