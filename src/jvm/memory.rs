//! Bounded reads of another process's memory.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;

/// No single structure that is read is larger.
const MAX_READ_BYTES: u64 = 1 << 20;
/// Names are cut to this length.
pub const MAX_NAME_BYTES: u64 = 512;
/// It divides the size of a page, so a block is either mapped or not.
const BLOCK_BYTES: u64 = 1024;
const MAX_BLOCKS: usize = 4096;

/// The address space of a process.
pub trait Memory: Send {
    /// Fills the whole buffer, or returns `None`.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;
}

/// An open `/proc/PID/mem`. It stays tied to the program that ran when it was opened, even if the ID is used again.
impl Memory for File {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.read_exact_at(buffer, address).ok()
    }
}

pub struct Reader {
    memory: Box<dyn Memory>,
    /// The JVM's descriptions of classes and methods are many small structures close together.
    blocks: RefCell<HashMap<u64, Option<Vec<u8>>>>,
    work: Cell<u64>,
}

impl Reader {
    pub fn new(memory: Box<dyn Memory>) -> Self {
        Self { memory, blocks: RefCell::default(), work: Cell::new(0) }
    }

    /// The work done so far. The unit is about what one small read costs, a microsecond or two.
    pub fn work(&self) -> u64 {
        self.work.get()
    }

    pub fn add_work(&self, units: u64) {
        self.work.set(self.work.get() + units);
    }

    /// Makes the next reads see the process as it is now.
    pub fn forget(&self) {
        self.blocks.borrow_mut().clear();
    }

    /// Reads past the cache.
    pub fn fresh(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        address.checked_add(length).filter(|_| length <= MAX_READ_BYTES && address != 0)?;
        self.add_work(1 + length / 4096);
        let mut bytes = vec![0; length as usize];
        self.memory.read(address, &mut bytes).map(|()| bytes)
    }

    fn with_block<T>(&self, address: u64, use_rest: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (mut blocks, within) = (self.blocks.borrow_mut(), address % BLOCK_BYTES);
        if blocks.len() >= MAX_BLOCKS {
            blocks.clear();
        }
        let block = blocks.entry(address - within).or_insert_with(|| self.fresh(address - within, BLOCK_BYTES));
        Some(use_rest(&block.as_ref()?[within as usize..]))
    }

    fn fill(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let length = self.with_block(address, |rest| {
                let length = rest.len().min(buffer.len());
                buffer[..length].copy_from_slice(&rest[..length]);
                length
            })?;
            (address, buffer) = (address.checked_add(length as u64)?, &mut buffer[length..]);
        }
        Some(())
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        if length > BLOCK_BYTES {
            return self.fresh(address, length);
        }
        let mut bytes = vec![0; length as usize];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(base.checked_add(offset)?, &mut bytes).map(|()| bytes)
    }

    pub fn u8(&self, base: u64, offset: u64) -> Option<u8> {
        self.array(base, offset).map(u8::from_le_bytes)
    }

    pub fn u16(&self, base: u64, offset: u64) -> Option<u16> {
        self.array(base, offset).map(u16::from_le_bytes)
    }

    pub fn u32(&self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub fn u64(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    /// `None` for a null pointer, and for a value that is too large for an address. Adding an offset or a 32-bit
    /// length to the result therefore cannot overflow.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.u64(base, offset).filter(|&pointer| is_address(pointer))
    }

    /// A C string.
    pub fn text(&self, address: u64) -> Option<String> {
        let (mut text, mut is_whole) = (Vec::new(), false);
        while !is_whole && (text.len() as u64) < MAX_NAME_BYTES {
            self.with_block(address.checked_add(text.len() as u64)?, |rest| {
                let end = memchr::memchr(0, rest);
                text.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
                is_whole = end.is_some();
            })?;
        }
        String::from_utf8(text).ok().filter(|text| is_whole && text.len() as u64 <= MAX_NAME_BYTES)
    }
}

pub fn is_address(value: u64) -> bool {
    (1..1 << 56).contains(&value)
}

pub fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// A stream of numbers in HotSpot's UNSIGNED5 encoding, in which small numbers take one byte and none takes over five.
pub struct Numbers<'a> {
    pub bytes: &'a [u8],
    /// How many of the lowest byte values the encoding avoids: none up to JDK 19, and then one.
    pub excluded: u8,
}

impl Numbers<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        const CONTINUES_FROM: u8 = 192;
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << (6 * position));
            if byte < CONTINUES_FROM {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }
}
