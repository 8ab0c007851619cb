//! Finds the callers of a sampled function in the copy of its stack, from the code alone.
//!
//! On x86-64, the pushes and subtractions on a path from the function's entry to the sampled instruction say how far up
//! the stack the return address lies. On arm64, the return address is in the link register until the function has saved
//! it in a frame record, and in that record afterwards. The same step is then repeated for the caller. An x86-64 function
//! that has made a frame record is unwound by that, since it may move its stack pointer by amounts that are not constant.
//!
//! Unwind tables would give the same answer, but stripped programs may lack them. Following frame pointers would be
//! simpler, but x86-64 compilers mostly leave them out.

use std::sync::Arc;

use super::frame::{POINTER_SIZE, StackCopy};
use super::instruction::{Address, Effect, Flow, Instruction};
use super::{Arch, Function, Interrupted, arm64};

/// What a function has done to the stack by the time that it reaches one of its instructions.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameShape {
    /// How far the stack pointer has moved down since the entry. `None` if that is not constant.
    depth: Option<u32>,
    /// Whether the frame pointer leads to a frame record: the caller's frame pointer, and then the return address.
    has_record: bool,
    /// Whether the frame pointer is still the caller's.
    keeps_frame_pointer: bool,
}

impl FrameShape {
    /// Returns the shape of the frame at an instruction, or `None` if no path leads there from the entry.
    pub(super) fn at(function: &Function, index: usize) -> Option<Self> {
        let path = path_to(function, index)?;
        let arch = function.arch();
        let depth =
            |steps: &[&Instruction]| steps.iter().try_fold(0, |after, step| stack_pointer_before(arch, step, after));
        let sets_frame_pointer = |step: &&Instruction| step.written.contains(arch.frame_pointer());
        let latest = path.iter().position(sets_frame_pointer);
        // On x86-64, `push rbp` and then `mov rbp, rsp` make the record.
        let makes_record = |at: usize| {
            path[at].effect == Effect::Copy { to: arch.frame_pointer(), from: arch.stack_pointer() }
                && depth(&path[at + 1..]) == Some(POINTER_SIZE.into())
        };
        Some(Self {
            depth: depth(&path).and_then(|depth| depth.try_into().ok()),
            has_record: latest.is_some_and(|at| arch == Arch::Arm64 || makes_record(at)),
            keeps_frame_pointer: latest.is_none(),
        })
    }
}

/// A return address that was found on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// It follows a call in a known function.
    Checked(u64),
    /// No known function holds it, so it is the last. It may be in generated code, or be no address at all.
    Unchecked(u64),
}

/// Returns the index of the call that ends exactly at an address.
pub fn call_before(function: &Function, address: u64) -> Option<usize> {
    let index = function.instructions().partition_point(|instruction| instruction.address < address).checked_sub(1)?;
    let Instruction { flow, address: start, length, .. } = function.instructions()[index];
    (matches!(flow, Flow::Call(_)) && address - start == u64::from(length)).then_some(index)
}

/// Yields the return addresses, innermost first, for as far as the copy of the stack reaches. `function_at` returns the
/// function that contains an address of the running program, and its load bias.
pub fn return_addresses(
    arch: Arch,
    sampled: Interrupted,
    mut function_at: impl FnMut(u64) -> Option<(Arc<Function>, u64)>,
) -> impl Iterator<Item = ReturnAddress> {
    let registers = *sampled.registers;
    let mut shape = function_at(sampled.ip)
        .and_then(|(function, bias)| function.frame_shape(function.index_of(sampled.ip.wrapping_sub(bias))?));
    let mut stack_pointer = registers.get(arch.stack_pointer());
    let mut frame_pointer = registers.get(arch.frame_pointer());
    let mut link = registers.get(arm64::LINK_REGISTER);
    let mut stack = StackCopy::default();
    stack.reset(stack_pointer, sampled.stack);
    std::iter::from_fn(move || {
        let FrameShape { depth, has_record, keeps_frame_pointer } = shape.take()?;
        let address = match arch {
            Arch::X86_64 => {
                let record = frame_pointer.filter(|_| has_record);
                let slot = match record {
                    Some(record) => record.checked_add(POINTER_SIZE.into())?,
                    None => stack_pointer?.checked_add(depth?.into())?,
                };
                frame_pointer =
                    record.map_or(frame_pointer.filter(|_| keeps_frame_pointer), |record| stack.read(record));
                stack_pointer = slot.checked_add(POINTER_SIZE.into());
                stack.read(slot)?
            }
            Arch::Arm64 => {
                let link = link.take().filter(|_| !has_record);
                let signed = link.or_else(|| {
                    let record = frame_pointer?;
                    frame_pointer = stack.read(record);
                    stack.read(record.checked_add(POINTER_SIZE.into())?)
                })?;
                signed & arm64::UNSIGNED_ADDRESS
            }
        };
        // A wrong depth would yield an arbitrary word, so accept only an address that directly follows a call.
        let Some((caller, bias)) = function_at(address.checked_sub(1)?) else {
            return Some(ReturnAddress::Unchecked(address));
        };
        shape = caller.frame_shape(call_before(&caller, address.wrapping_sub(bias))?);
        Some(ReturnAddress::Checked(address))
    })
}

/// Returns the instructions on a shortest path from the function's entry to `goal`, latest first and without `goal`
/// itself. It searches breadth first, backwards from `goal`.
fn path_to(function: &Function, goal: usize) -> Option<Vec<&Instruction>> {
    let mut leads_to = vec![None; function.instructions().len()];
    let mut queue = std::collections::VecDeque::from([goal]);
    while goal != 0 && leads_to[0].is_none() {
        let index = queue.pop_front()?;
        // An instruction with no known predecessor is taken to be a case of the nearest jump table before it.
        let is_table = |&source: &usize| function.instructions()[source].flow == Flow::IndirectJump;
        let table = function.predecessors(index).next().is_none().then(|| (0..index).rfind(is_table)).flatten();
        for source in function.predecessors(index).chain(table).filter(|&source| source != goal) {
            if leads_to[source].is_none() {
                leads_to[source] = Some(index);
                queue.push_back(source);
            }
        }
    }
    let indexes = std::iter::successors(Some(0), |&index| leads_to[index]).filter(|&index| index != goal);
    let mut path: Vec<_> = indexes.map(|index| &function.instructions()[index]).collect();
    path.reverse();
    Some(path)
}

/// Undoes an instruction's change to the stack pointer. Returns `None` unless the change is a constant.
fn stack_pointer_before(arch: Arch, instruction: &Instruction, after: u64) -> Option<u64> {
    let stack_pointer = arch.stack_pointer();
    let step = match (instruction.step, instruction.effect) {
        _ if !instruction.written.contains(stack_pointer) => 0,
        (Some((_, step)), _) => step.into(),
        (_, Effect::Address { address, .. }) if address == Address::based(stack_pointer, address.displacement) => {
            address.displacement
        }
        _ => return None,
    };
    Some(after.wrapping_sub(step as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disasm::tests::{START, arm64, x86};
    use crate::disasm::{Register, Registers};

    /// One function that calls itself stands for all frames.
    fn callers(code: &Function, offset: u64, values: &[(u8, u64)], stack: &[u64]) -> Vec<u64> {
        let mut registers = Registers::default();
        values.iter().for_each(|&(number, value)| registers.set(Register(number), Some(value)));
        let stack: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
        let sampled = Interrupted { ip: START + offset, registers: &registers, stack: &stack };
        return_addresses(code.arch(), sampled, |_| Some((Arc::new(code.clone()), 0)))
            .take(9)
            .map(|(ReturnAddress::Checked(address) | ReturnAddress::Unchecked(address))| address - START)
            .collect()
    }

    #[test]
    fn x86_frames_are_measured_from_the_entry() {
        // 0: push rbx;  1: sub rsp,8;  5: call rax;  7: nop
        let code = x86("53 4883ec08 ffd0 90");
        let (back, not_after_a_call) = (START + 7, START + 5);
        assert_eq!(callers(&code, 7, &[(7, 0x800)], &[0, 0, back, 0, 0, back, 0, 0, not_after_a_call]), [7, 7]);
        assert_eq!(callers(&code, 0, &[(7, 0x800)], &[back, 0]), [7]);
    }

    #[test]
    fn an_x86_frame_that_aligns_its_stack_is_unwound_by_its_record() {
        // 0: push rbp;  1: mov rbp,rsp;  4: and rsp,-16;  8: call rax;  10: nop
        let code = x86("55 4889e5 4883e4f0 ffd0 90");
        let stack = [0, 0x820, START + 10, 0, 0, START + 10];
        assert_eq!(callers(&code, 10, &[(6, 0x808), (7, 0x800)], &stack), [10, 10]);
    }

    #[test]
    fn a_case_of_a_jump_table_has_its_functions_frame() {
        // 0: push rbx;  1: jmp rax;  3: call rax;  5: nop
        assert_eq!(callers(&x86("53 ffe0 ffd0 90"), 5, &[(7, 0x800)], &[0, START + 5]), [5]);
    }

    #[test]
    fn arm64_uses_the_link_register_until_a_frame_record_is_made() {
        // 0: stp x29,x30,[sp,#-16]!;  4: mov x29,sp;  8: blr x0;  12: blr x0
        let code = arm64(&[0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xd63f0000]);
        let (registers, stack) = ([(29, 0x800), (30, START + 12), (31, 0x800)], [0, (0x2a << 48) + START + 16]);
        assert_eq!(callers(&code, 0, &registers, &stack), [12, 16]);
        assert_eq!(callers(&code, 8, &registers, &stack), [16]);
    }
}
