//! The memory that the emulator has: the stack of a sampled thread, and the values that its path shows.
//!
//! Unoptimised code keeps every pointer in its stack frame and loads it again for each use, so its addresses cannot be
//! recovered from registers alone. Reads come from the sample's copy of the stack, unless an emulated store has
//! overwritten the slot. A load whose result is still in a register shows what its address holds, wherever that is, so
//! a pointer that the code loads a second time is known too.

pub const POINTER_SIZE: u16 = 8;
/// How much of the sampled stack is used. These bytes are copied for each sample, and most frames are smaller.
const MAX_COPIED_BYTES: usize = 2048;

#[derive(Default)]
pub struct StackCopy {
    copied_from: u64,
    copy: Vec<u8>,
    /// The emulated stores, latest last. Each has an address, a size, and the stored value if that is known.
    writes: Vec<(u64, u16, Option<u64>)>,
}

impl StackCopy {
    pub fn reset(&mut self, stack_pointer: Option<u64>, stack: &[u8]) {
        self.writes.clear();
        self.copy.clear();
        if let Some(stack_pointer) = stack_pointer {
            self.copied_from = stack_pointer;
            self.copy.extend_from_slice(&stack[..stack.len().min(MAX_COPIED_BYTES)]);
        }
    }

    pub fn forget(&mut self) {
        self.reset(None, &[]);
    }

    pub fn write(&mut self, address: u64, size: u16, value: Option<u64>) {
        self.writes.push((address, size, value));
    }

    /// Reads a pointer.
    pub fn read(&self, slot: u64) -> Option<u64> {
        self.load(slot, POINTER_SIZE)
    }

    /// Reads a pointer, or a 32-bit index. The latter is known only if it is not negative, since the emulator does not
    /// know whether a load extends its sign.
    pub fn load(&self, slot: u64, size: u16) -> Option<u64> {
        let overlaps = |&&(address, written, _): &&(u64, u16, Option<u64>)| {
            address.wrapping_sub(slot) < size.into() || slot.wrapping_sub(address) < written.into()
        };
        let value = match self.writes.iter().rfind(overlaps) {
            Some(&(address, written, value)) => value.filter(|_| address == slot && written >= size)?,
            None => {
                let offset = usize::try_from(slot.wrapping_sub(self.copied_from)).ok()?;
                u64::from_le_bytes(*self.copy.get(offset..)?.first_chunk()?)
            }
        };
        match size {
            POINTER_SIZE => Some(value),
            4 => u64::try_from(value as i32).ok(),
            _ => None,
        }
    }
}
