//! Gives `mem` the addresses of busy loads that overwrite their own, by reading the process's memory while it lives.
//!
//! Such an address is right only if the pointer that leads to it has not changed since the sample. That is good enough
//! to tell a pattern, but not to charge a cache line with the sample's time. So it is stored as one more access on the
//! thread's path, and `c2c` does not record it at all.

use foldhash::HashMap;

use super::live_code::ThreadCode;
use crate::accesses::recover::ProcessCode;
use crate::accesses::{Access, Origin};
use crate::disasm::walk::Lead;
use crate::disasm::{Arch, Function, Registers};
use crate::machine::maps;
use crate::perfdata::supplement::MAX_ACCESSES_PER_SAMPLE;
use crate::recording::Sample;

/// An instruction is looked at once it has lost its address this often.
const BUSY_FROM: u64 = 4;
/// Every sample of an instruction gets an address until there are this many. After that, ever fewer do.
const EAGER_SAMPLES: u64 = 1024;
const RAREST_BURSTS: u64 = 16;
/// Addresses are taken in bursts, since their order shows only between neighbours.
const BURST: u64 = 64;
/// The table of instructions is emptied at this size.
const MAX_INSTRUCTIONS: usize = 1 << 14;

#[derive(Default)]
pub struct Reloads {
    /// By process and instruction: how often it has lost its address, and the code that leads up to it.
    lossy: HashMap<(u32, u64), (u64, Option<Lead>)>,
}

fn lead_to(arch: Arch, code: &mut ThreadCode, address: u64) -> Option<Lead> {
    let code = code.read(address).ok()?;
    let function = match code.is_whole_function {
        true => Function::decode(arch, code.start, &code.bytes),
        false => Function::decode_excerpt(arch, code.start, &code.bytes, address)?,
    };
    Lead::to(&function, address)
}

impl Reloads {
    /// Returns a sample's accesses with the lost one added, if there is one and it could be worked out. `mask` says
    /// which registers the sample has.
    pub fn add_to(
        &mut self,
        accesses: &[Access],
        sample: &Sample,
        mask: u64,
        code: &mut ThreadCode,
    ) -> Option<Vec<Access>> {
        let lost = *accesses.first().filter(|it| it.origin == Origin::Blamed && it.address.is_none())?;
        if self.lossy.len() >= MAX_INSTRUCTIONS {
            self.lossy.clear();
        }
        let arch = Arch::from_name(std::env::consts::ARCH)?;
        let (count, lead) = self.lossy.entry((sample.pid, lost.instruction)).or_default();
        *count += 1;
        if *count == BUSY_FROM {
            *lead = lead_to(arch, code, lost.instruction);
        }
        let is_due = (*count / BURST).is_multiple_of((*count / EAGER_SAMPLES + 1).min(RAREST_BURSTS));
        let read = |address: u64, size: u16| {
            let bytes = maps::read_memory(sample.pid, address..address.checked_add(size.min(8).into())?).ok()?;
            Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
        };
        let address_of =
            |instruction| accesses.iter().filter(|it| it.instruction == instruction).find_map(|it| it.address);
        let registers = Registers::from_perf(arch, mask, sample.registers.iter());
        let address = lead.as_ref().filter(|_| is_due)?.address(&registers, address_of, read)?;
        let found = Access { address: Some(address), origin: Origin::OnPath, ..lost };
        Some([lost, found].into_iter().chain(accesses[1..].iter().copied()).take(MAX_ACCESSES_PER_SAMPLE).collect())
    }
}
