//! The stack of a sampled thread, which is the only memory that the emulator has.
//!
//! Unoptimised code keeps every pointer in its stack frame and loads it again for each use, so its addresses cannot be
//! recovered from registers alone. Reads come from the sample's copy of the stack, unless an emulated store has
//! overwritten the slot.

pub const POINTER_SIZE: u16 = 8;
/// How much of the sampled stack is used. These bytes are copied for each sample, and most frames are smaller.
const MAX_COPIED_BYTES: usize = 2048;

#[derive(Default)]
pub struct StackCopy {
    copied_from: u64,
    copy: Vec<u8>,
    /// The emulated stores, latest last. Each has an address, a size, and the stored pointer if that is known.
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

    pub fn write(&mut self, address: u64, size: u16, pointer: Option<u64>) {
        self.writes.push((address, size, pointer));
    }

    pub fn read(&self, slot: u64) -> Option<u64> {
        let overlaps = |address: u64, size: u16| {
            address.wrapping_sub(slot) < POINTER_SIZE.into() || slot.wrapping_sub(address) < size.into()
        };
        if let Some(&(address, _, pointer)) = self.writes.iter().rfind(|write| overlaps(write.0, write.1)) {
            return pointer.filter(|_| address == slot);
        }
        let offset = usize::try_from(slot.wrapping_sub(self.copied_from)).ok()?;
        self.copy.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
    }
}
