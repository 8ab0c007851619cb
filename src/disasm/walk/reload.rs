//! Works out an address that a sample has lost, by reading the pointer or the index that it came from again.
//!
//! In `p = pointers[i]; p = p->x`, the load that waits overwrites the only register that held its address. The place
//! that the pointer was loaded from is still known, though, and a table of pointers or of indices seldom changes. So
//! the instructions from that first load on are replayed, with what the program's memory holds now.

use crate::disasm::{Effect, Flow, Function, Instruction, Registers};

const MAX_INSTRUCTIONS: usize = 8;

/// An access, and the instructions that always run just before it.
pub struct Lead(Vec<Instruction>);

impl Lead {
    /// `None` if no load comes shortly before the instruction at the address.
    pub fn to(function: &Function, address: u64) -> Option<Self> {
        let (code, last) = (function.instructions(), function.index_of(address)?);
        let follows =
            |&index: &usize| function.predecessors(index + 1).eq([index]) && !matches!(code[index].flow, Flow::Call(_));
        let earlier = (0..last).rev().take(MAX_INSTRUCTIONS).take_while(follows);
        let first = earlier.filter(|&index| matches!(code[index].effect, Effect::Load { .. })).last()?;
        Some(Self(code[first..=last].to_vec()))
    }

    /// `after` has the registers just after the access. `address_of` gives the address that an instruction is known to
    /// have used, and `read` gives the number of some size at an address.
    pub fn address(
        &self,
        after: &Registers,
        address_of: impl Fn(u64) -> Option<u64>,
        mut read: impl FnMut(u64, u16) -> Option<u64>,
    ) -> Option<u64> {
        let (access, earlier) = self.0.split_last()?;
        let mut loads = (0..earlier.len()).rev().filter(|&index| matches!(earlier[index].effect, Effect::Load { .. }));
        loads.find_map(|first| {
            let mut state = *after;
            self.0[first..].iter().for_each(|instruction| state.forget(instruction.written));
            for instruction in &earlier[first..] {
                let load = instruction.memory().next().filter(|_| matches!(instruction.effect, Effect::Load { .. }));
                let from =
                    load.and_then(|load| state.address(&load.address, 0).or_else(|| address_of(instruction.address)));
                state.run(instruction, 0, from.zip(load).and_then(|(from, load)| read(from, load.size)));
            }
            state.address(&access.memory().next()?.address, 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disasm::Arch;

    #[test]
    fn an_overwritten_index_is_read_again_from_its_table() {
        // mov eax,[rdx]; add rdx,4; shl rax,4; mov rax,[rsi+rax+8]
        let function = Function::decode(Arch::X86_64, 0x100, &hex::decode("8b024883c20448c1e004488b440608").unwrap());
        // The sample has rax, rdx and rsi.
        let after = Registers::from_perf(Arch::X86_64, 0b11001, [999, 0x5004, 0x70000]);
        let lead = Lead::to(&function, 0x10a).unwrap();
        let read = |address, size| ((address, size) == (0x5000, 4)).then_some(3);
        assert_eq!(lead.address(&after, |instruction| (instruction == 0x100).then_some(0x5000), read), Some(0x70038));
        assert_eq!(lead.address(&after, |_| None, read), None);
    }
}
