//! Works out an address that a sample has lost, by reading the pointer or the index that it came from again.
//!
//! In `p = pointers[i]; p = p->x`, the load that waits overwrites the only register that held its address. The place
//! that the pointer was loaded from is still known, though, and a table of pointers or of indices seldom changes. So
//! the instructions from that first load on are replayed, with what the program's memory holds now.

use crate::disasm::{Arch, Effect, Flow, Function, Instruction, Registers};

const MAX_INSTRUCTIONS: usize = 8;

/// An access, and the instructions that always run just before it.
pub struct Lead {
    arch: Arch,
    code: Vec<Instruction>,
}

impl Lead {
    /// `None` if no load comes shortly before the instruction at the address.
    pub fn to(function: &Function, address: u64) -> Option<Self> {
        let (code, last) = (function.instructions(), function.index_of(address)?);
        let follows =
            |&index: &usize| function.predecessors(index + 1).eq([index]) && !matches!(code[index].flow, Flow::Call(_));
        let earlier = (0..last).rev().take(MAX_INSTRUCTIONS).take_while(follows);
        let first = earlier.filter(|&index| matches!(code[index].effect, Effect::Load { .. })).last()?;
        Some(Self { arch: function.arch(), code: code[first..=last].to_vec() })
    }

    /// `after` has the registers just after the access. `address_of` gives the address that an instruction is known to
    /// have used, and `read` gives the number of some size at an address.
    pub fn address(
        &self,
        after: &Registers,
        address_of: impl Fn(u64) -> Option<u64>,
        mut read: impl FnMut(u64, u16) -> Option<u64>,
    ) -> Option<u64> {
        let (access, earlier) = self.code.split_last()?;
        let mut loads = (0..earlier.len()).rev().filter(|&index| matches!(earlier[index].effect, Effect::Load { .. }));
        let address = loads.find_map(|first| {
            let mut state = *after;
            self.code[first..].iter().for_each(|instruction| state.forget(instruction.written));
            for instruction in &earlier[first..] {
                let load = instruction.memory().next().filter(|_| matches!(instruction.effect, Effect::Load { .. }));
                let from =
                    load.and_then(|load| state.address(&load.address, 0).or_else(|| address_of(instruction.address)));
                state.run(instruction, 0, from.zip(load).and_then(|(from, load)| read(from, load.size)));
            }
            state.address(&access.memory().next()?.address, 0)
        })?;
        // The pointer's place may hold other data by now, and a recording must not store the program's data. So the
        // result has to be an address that is mapped.
        (self.arch.is_user_address(address) && read(address, 1).is_some()).then_some(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lead_to_last(code: &str) -> Option<Lead> {
        let function = Function::decode(Arch::X86_64, 0x100, &hex::decode(code).unwrap());
        Lead::to(&function, function.instructions().last().unwrap().address)
    }

    #[test]
    fn an_overwritten_index_is_read_again_from_its_table() {
        // mov eax,[rdx]; add rdx,4; shl rax,4; mov rax,[rsi+rax+8]
        let lead = lead_to_last("8b024883c20448c1e004488b440608").unwrap();
        // The sample has rax, rdx and rsi.
        let after = Registers::from_perf(Arch::X86_64, 0b11001, [999, 0x5004, 0x70000]);
        let read = |address, size| [(0x5000, 4), (0x70038, 1)].contains(&(address, size)).then_some(3);
        assert_eq!(lead.address(&after, |instruction| (instruction == 0x100).then_some(0x5000), read), Some(0x70038));
        assert_eq!(lead.address(&after, |_| None, read), None);
    }

    #[test]
    fn data_that_has_replaced_the_pointer_is_not_given_as_an_address() {
        // mov rax,[rdx]; mov rax,[rax]
        let lead = lead_to_last("488b02488b00").unwrap();
        let after = Registers::from_perf(Arch::X86_64, 0b1000, [0x5000]);
        let with_slot = |value: u64, is_mapped: bool| {
            lead.address(
                &after,
                |_| None,
                |address, _| if address == 0x5000 { Some(value) } else { is_mapped.then_some(0) },
            )
        };
        assert_eq!([true, false].map(|is_mapped| with_slot(0x70000, is_mapped)), [Some(0x70000), None]);
        assert_eq!([7, u64::from_le_bytes(*b"password")].map(|value| with_slot(value, true)), [None, None]);
    }

    #[test]
    fn nothing_is_replayed_across_a_call_or_where_paths_meet() {
        // Between the same two loads: `nop`, a call, and a `nop` that a branch from before the first load leads to.
        let codes = ["488b0290488b00", "488b02ffd1488b00", "7403488b0290488b00"];
        assert_eq!(codes.map(|code| lead_to_last(code).is_some()), [true, false, false]);
    }
}
