//! Lists the stores that a thread was waiting for at a fence or an atomic instruction.
//!
//! `approach` finds them within one function. They are often in another, as when a program stores to a statistic and
//! then calls `pthread_mutex_unlock`. So the walk goes on into the callers, and through the functions that ran in
//! between: one that has returned, or one that ended with a jump to the unlock. The registers are undone along the way.
//! A store whose address is lost is listed without one, since other samples of the same thread may supply it.

use std::sync::Arc;

use super::{Recovery, Timing};
use crate::disasm::frame::POINTER_SIZE;
use crate::disasm::instruction::{Effect, Flow};
use crate::disasm::{Arch, Function, RecoveredAccess, Registers};

/// How many calls that have returned are followed, one inside the other.
const DEEPEST_CALLEE: usize = 2;

/// Returns the function that contains an address of the running program, and its load bias.
pub type FunctionAt<'a> = dyn FnMut(u64) -> Option<(Arc<Function>, u64)> + 'a;

/// An instruction of a function, with the function's load bias.
#[derive(Clone, Copy)]
struct Place<'a> {
    function: &'a Function,
    bias: u64,
    index: usize,
}

impl Recovery {
    /// Whether the sample that was last given to [`Self::accesses`] was waiting at a fence or an atomic instruction.
    pub fn is_at_fence(&self) -> bool {
        self.fence.is_some()
    }

    /// Returns the accesses of that sample, with the stores that it was waiting for. `callers` are its return
    /// addresses, innermost first.
    pub fn with_awaited_stores(
        &mut self,
        (function, bias): (&Function, u64),
        callers: &[u64],
        function_at: &mut FunctionAt,
    ) -> &[RecoveredAccess] {
        if let Some((index, registers)) = self.fence.take() {
            let mut at_entry = self.walk_to_entry(Place { function, bias, index }, registers, 0, function_at);
            let mut callee = function.instructions()[0].address.wrapping_add(bias);
            for &return_address in callers {
                let Some(registers) = at_entry else { break };
                at_entry = self.walk_through_caller(return_address, &mut callee, registers, function_at);
            }
        }
        &self.accesses
    }

    /// Goes from the entry of the function at `callee` to that of its caller, which becomes the next callee.
    fn walk_through_caller(
        &mut self,
        return_address: u64,
        callee: &mut u64,
        mut registers: Registers,
        function_at: &mut FunctionAt,
    ) -> Option<Registers> {
        let (caller, bias) = function_at(return_address.checked_sub(1)?)?;
        let (arch, code) = (caller.arch(), caller.instructions());
        let index = code.partition_point(|step| step.address < return_address.wrapping_sub(bias)).checked_sub(1)?;
        registers.forget(code[index].written);
        if let Flow::Call(Some(target)) = code[index].flow
            && target.wrapping_add(bias) != *callee
            && let Some((between, bias)) = starting_at(target.wrapping_add(bias), function_at)
        {
            // The caller called another function, which must have ended with a jump to the callee.
            let is_exit = |index, flow| matches!(flow, Flow::Jump(_)) && between.target(index).is_none();
            if let Some(index) = only_instruction(&between, is_exit) {
                registers = self.walk_to_entry(Place { function: &between, bias, index }, registers, 0, function_at)?;
            }
        }
        if arch == Arch::X86_64 {
            let stack_pointer = registers.get(arch.stack_pointer());
            registers.set(arch.stack_pointer(), stack_pointer.map(|at| at.wrapping_add(POINTER_SIZE.into())));
        }
        *callee = code[0].address.wrapping_add(bias);
        self.walk_to_entry(Place { function: &caller, bias, index }, registers, 0, function_at)
    }

    /// Lists the stores on the way to an instruction, given the registers before it. Returns the registers at the
    /// function's entry, unless there may be a fence on the way from there.
    fn walk_to_entry(
        &mut self,
        Place { function, bias, index }: Place,
        mut registers: Registers,
        depth: usize,
        function_at: &mut FunctionAt,
    ) -> Option<Registers> {
        let (approach, code) = (function.approach(index), function.instructions());
        let mut has_no_fence = |index: usize| match code[index].flow {
            Flow::Call(target) => target.filter(|_| depth < DEEPEST_CALLEE).is_some_and(|target| {
                let callee = starting_at(target.wrapping_add(bias), function_at);
                callee.is_some_and(|(callee, bias)| self.walk_through_callee(&callee, bias, depth + 1, function_at))
            }),
            _ => true,
        };
        let path = &approach.path[..approach.path.iter().take_while(|&&index| has_no_fence(index)).count()];
        let reaches_entry = approach.is_from_entry && path.len() == approach.path.len();
        if approach.stores.is_empty() && !reaches_entry {
            return None;
        }

        registers.flags = Default::default();
        let last = registers;
        self.past.clear();
        for (&index, later) in path.iter().zip([index].into_iter().chain(path.iter().copied())) {
            let instruction = &code[index];
            registers.forget(approach.changed_aside);
            registers = registers.before(instruction, bias, function.target(index) == Some(later)).unwrap_or_default();
            // A function saves its caller's registers on the stack before it changes them.
            if let (Effect::Store { from }, Some(slot)) = (instruction.effect, instruction.memory().next())
                && instruction.step.is_some_and(|(base, _)| base == function.arch().stack_pointer())
                && registers.get(from).is_none()
            {
                let saved = registers.address(&slot.address, bias).and_then(|at| self.frame.read(at));
                registers.set(from, saved);
            }
            self.past.push((index, registers));
        }
        let known = self.accesses.len();
        self.replay(function, bias, &last, None);
        for mut access in self.accesses.split_off(known) {
            let is_certain = |&index: &usize| code[index].address.wrapping_add(bias) == access.instruction;
            // The registers told the path just before the sample, so a store on that part is already listed.
            let is_listed = |it: &RecoveredAccess| it.instruction == access.instruction && it.timing == Timing::Awaited;
            if access.writes && approach.stores.iter().any(is_certain) && !self.accesses.iter().any(is_listed) {
                access.timing = Timing::Awaited;
                self.accesses.push(access);
            }
        }
        reaches_entry.then_some(registers)
    }

    /// Lists the last stores of a function that has returned, and says whether it has no fence.
    fn walk_through_callee(
        &mut self,
        function: &Function,
        bias: u64,
        depth: usize,
        function_at: &mut FunctionAt,
    ) -> bool {
        only_instruction(function, |_, flow| flow == Flow::Return).is_some_and(|index| {
            self.walk_to_entry(Place { function, bias, index }, Registers::default(), depth, function_at).is_some()
        })
    }
}

fn starting_at(address: u64, function_at: &mut FunctionAt) -> Option<(Arc<Function>, u64)> {
    function_at(address).filter(|(function, bias)| function.index_of(address.wrapping_sub(*bias)) == Some(0))
}

/// Returns the index of the one instruction that fits, if there is exactly one. A long function is not searched,
/// because this runs for every sample.
fn only_instruction(function: &Function, fits: impl Fn(usize, Flow) -> bool) -> Option<usize> {
    const LONGEST_FUNCTION: usize = 256;
    let code = Some(function.instructions()).filter(|code| code.len() <= LONGEST_FUNCTION)?;
    let mut fitting = (0..code.len()).filter(|&index| fits(index, code[index].flow));
    fitting.next().filter(|_| fitting.next().is_none())
}
