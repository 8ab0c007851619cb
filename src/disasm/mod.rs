//! Decodes machine code, and works out which addresses it reads and writes. This module knows no file format.
//!
//! A timer sample has a thread's registers, but no data address. This module recovers the addresses from the
//! instructions around the interrupted one:
//!
//! 1. `x86` and `arm64` decode bytes into the one model in `instruction`. Everything else works on that model, so a
//!    recording from either architecture can be read on any host.
//! 2. `function` links the instructions of a function by its branches.
//! 3. `path` finds the instructions that ran just before the sample, and those that will run next.
//! 4. `emulate` steps the `registers` backwards and forwards along that path.
//! 5. `recover` drives those steps and lists the accesses, and `unwind` finds the callers.
//! 6. `approach` finds the stores that a fence waits for, and `spin` the loops that only wait for another thread.
//!
//! `walk` works on the same model without any sample. It says how each address moves from turn to turn of its loop.
//!
//! The emulator is deliberately partial. A sample has no memory apart from a little of the stack, so any value may be
//! unknown. An address that depends on an unknown value is reported as unknown.

mod approach;
mod arm64;
mod constants;
mod emulate;
mod frame;
mod function;
mod instruction;
mod path;
mod recover;
mod registers;
mod spin;
#[cfg(test)]
mod tests;
mod unwind;
pub mod walk;
mod x86;

use serde::{Deserialize, Serialize};

pub use constants::without_large_constants;
pub use function::Function;
pub use instruction::{Address, Computation, Effect, Flow, Instruction, Operation, Register, Scaled, Value};
pub use recover::{Base, Interrupted, RecoveredAccess, Recovery, Timing};
pub use registers::Registers;
pub use unwind::{ReturnAddress, call_before, return_addresses};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arch {
    #[serde(rename = "x86_64")]
    X86_64,
    #[serde(rename = "arm64")]
    Arm64,
}

impl Arch {
    /// Reads a machine's name as `uname -m` prints it.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "amd64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    pub fn stack_pointer(self) -> Register {
        match self {
            Self::X86_64 => x86::STACK_POINTER,
            Self::Arm64 => arm64::STACK_POINTER,
        }
    }

    fn frame_pointer(self) -> Register {
        match self {
            Self::X86_64 => x86::FRAME_POINTER,
            Self::Arm64 => arm64::FRAME_POINTER,
        }
    }

    /// Removes the tag from an address. arm64 ignores the top byte, and allocators keep tags there.
    fn untagged(self, address: u64) -> u64 {
        match self {
            Self::X86_64 => address,
            Self::Arm64 => instruction::low_bits(address, 56),
        }
    }

    /// Whether a process could have memory at an address. The first page is never mapped.
    pub fn is_user_address(self, address: u64) -> bool {
        let address_bits = if self == Self::X86_64 { 56 } else { 52 };
        (4096..1 << address_bits).contains(&address)
    }

    /// Decodes up to `most` instructions. On x86-64, the first that is invalid ends the list.
    fn decode(self, start: u64, bytes: &[u8], most: usize) -> Vec<Instruction> {
        match self {
            Self::X86_64 => x86::decode(start, bytes).take(most).collect(),
            Self::Arm64 => arm64::decode(start, bytes).take(most).collect(),
        }
    }
}
