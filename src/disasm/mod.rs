//! Machine code: what an instruction reads and writes, and at which address. It knows no file format.
//!
//! Each decoder turns its architecture into the one model in `instruction`, whatever the host is.

mod arm64;
mod emulate;
mod frame;
mod function;
mod instruction;
mod path;
mod recover;
mod registers;
#[cfg(test)]
mod tests;
mod unwind;
mod x86;

use serde::{Deserialize, Serialize};

pub use function::Function;
pub use instruction::{Address, Computation, Effect, Flow, Instruction, Operation, Register, Scaled, Value};
pub use recover::{Base, Interrupted, RecoveredAccess, Recovery};
pub use registers::Registers;
pub use unwind::return_addresses;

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

    /// arm64 ignores the top byte of an address, and allocators keep tags there.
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
