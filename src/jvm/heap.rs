//! Finds the object around an address of the Java heap.
//!
//! The heap has no index, and the part that threads are allocating in cannot even be walked. But every object starts
//! with a header that names its class, and the class gives its size. So there are two ways to find the start:
//!
//! 1. The thread that made the access nearly always has a reference to the object in a register. A register that points
//!    to a header, whose object reaches the address, is the answer. This also finds the start of a huge array.
//! 2. Otherwise the memory before the address is searched for such a header. The object's own contents could look like
//!    one, so the result counts only if it is the only one, and if another object lies right before or after it.
//!
//! The caller must make sure that no collection runs between the access and these reads.

use std::sync::Arc;

use super::classes::{Classes, KnownClass, Part};
use super::memory::{is_address, u32_at, u64_at};
use super::vm::{Header, Vm};
use crate::perfdata::jvm::Shape;

/// Enough for the longest header, with the length of an array.
const HEADER_BYTES: u64 = 24;
/// How far back the search goes, at first and at most.
const SEARCH_BYTES: [u64; 2] = [1 << 10, 32 << 10];
/// How many registers are tried, from the one that points nearest to the address.
const MAX_REGISTERS: usize = 3;

#[derive(Clone)]
pub struct FoundObject {
    pub start: u64,
    pub bytes: u64,
    pub class: Arc<KnownClass>,
}

impl FoundObject {
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }

    fn end(&self) -> u64 {
        self.start + self.bytes
    }
}

pub struct Heap<'a> {
    pub vm: &'a Vm,
    pub classes: &'a mut Classes,
}

impl Heap<'_> {
    pub fn by_registers(&mut self, address: u64, registers: &[u64]) -> Option<FoundObject> {
        let Vm { references, runtime, object_alignment, .. } = self.vm;
        let expanded = registers.iter().filter_map(|&value| Some(references.as_ref()?.expand(value.try_into().ok()?)));
        let starts = registers.iter().copied().chain(expanded);
        let starts = starts.filter(|start| runtime.heap.contains(start) && start.is_multiple_of(*object_alignment));
        let mut below = address.checked_add(1)?;
        for _ in 0..MAX_REGISTERS {
            below = starts.clone().filter(|&start| start < below).max()?;
            if let Some(object) = self.read_object(below).filter(|object| object.holds(address)) {
                return Some(object);
            }
        }
        None
    }

    pub fn by_search(&mut self, address: u64) -> Option<FoundObject> {
        let alignment = self.vm.object_alignment;
        let last = address - address % alignment;
        for reach in SEARCH_BYTES {
            let first = last.saturating_sub(reach).max(self.vm.runtime.heap.start);
            let bytes = self.vm.reader.fresh(first, last.checked_sub(first)? + HEADER_BYTES)?;
            self.vm.reader.add_work(reach / 512);
            let starts = (first..=last).step_by(alignment as usize);
            let objects: Vec<FoundObject> =
                starts.filter_map(|start| self.object(start, &bytes[(start - first) as usize..])).collect();
            let mut around = objects.iter().filter(|object| object.holds(address));
            let Some(found) = around.next() else { continue };
            let is_sound = around.next().is_none()
                && (objects.iter().any(|before| before.end() == found.start)
                    || self.read_object(found.end()).is_some());
            return is_sound.then(|| found.clone());
        }
        None
    }

    fn read_object(&mut self, start: u64) -> Option<FoundObject> {
        self.object(start, &self.vm.reader.fresh(start, HEADER_BYTES)?)
    }

    /// The object at `start`, if the bytes that were read from there begin with a header.
    fn object(&mut self, start: u64, bytes: &[u8]) -> Option<FoundObject> {
        let vm = self.vm;
        let address = class_in_header(vm.header, bytes)?;
        let mut class = self.classes.get(vm, address, Part::Instance)?;
        let size = match &class.class.shape {
            Shape::Array { first_element, element } => {
                let length = u32_at(bytes, vm.header.bytes() as usize).filter(|length| length.cast_signed() >= 0)?;
                u64::from(*first_element) + u64::from(length) * u64::from(element.bytes)
            }
            Shape::Instance { bytes, .. } | Shape::Statics { bytes, .. } if address != vm.mirror_class => {
                u64::from(*bytes)
            }
            _ => {
                // The static fields of a class follow the ordinary ones of its `java.lang.Class` object.
                let mirrored = u64_at(&vm.reader.fresh(start + vm.mirrored_class, 8)?, 0).filter(|&it| is_address(it));
                class = mirrored.and_then(|mirrored| self.classes.get(vm, mirrored, Part::Statics)).unwrap_or(class);
                8 * u64::from(u32_at(&vm.reader.fresh(start + vm.mirror_words, 4)?, 0)?)
            }
        };
        let object = FoundObject { start, bytes: size.next_multiple_of(vm.object_alignment), class };
        (object.end() <= vm.runtime.heap.end).then_some(object)
    }
}

/// The address of the class that a header names. `None` if the bytes cannot be the header of a live object.
fn class_in_header(header: Header, bytes: &[u8]) -> Option<u64> {
    /// The two lowest bits of the mark word, in the copy of an object that a collection has left behind.
    const FORWARDED: u64 = 0b11;
    /// The bits of a compact header that are clear outside a collection.
    const UNUSED_IN_COMPACT: u64 = 0b111_1000_0100;
    let mark = u64_at(bytes, 0).filter(|mark| mark & FORWARDED != FORWARDED)?;
    let class = match header {
        Header::Compact(compression, shift) if mark & UNUSED_IN_COMPACT == 0 && mark >> shift != 0 => {
            compression.expand((mark >> shift) as u32)
        }
        // The mark word is a hash code with some flags, or a pointer to a lock. It is never all zeros.
        Header::Narrow(compression) if is_address(mark) => compression.expand(u32_at(bytes, 8).filter(|&it| it != 0)?),
        Header::Wide if is_address(mark) => u64_at(bytes, 8)?,
        _ => return None,
    };
    Some(class).filter(|&class| is_address(class) && class.is_multiple_of(8))
}
