//! Finds the user's own frame for a sample in the interpreter or in a method of the JDK.
//!
//! The walk uses only the sample's registers and its copy of the top of the stack. It knows two kinds of frame:
//!
//! - A compiled method knows the size of its frame, which ends with the caller's frame pointer and the return address.
//!   A return address counts only if its method describes a call there.
//! - An interpreted frame has the address of its method in a fixed slot below the frame pointer. The address of the
//!   current bytecode is in a register or, during a call, in a further slot. Which register and which slot depends on
//!   the architecture and the release, so the one that points into the method's bytecodes is taken.
//!
//! The interpreter's instructions serve every method, so they say nothing about the source. An interpreted frame is
//! therefore listed among the callers by the address of its bytecode, and the recording gets a blob that names it.

use super::{Follower, JvmSample, KnownSite, MAX_STORED_SITES};
use crate::disasm::Arch;
use crate::jvm::memory::{is_address, u64_at};
use crate::perfdata::jvm::{Blob, BlobKind, INTERPRETER, JvmFact, Site, is_library_class};
use crate::perfdata::supplement::MAX_CALLERS_PER_SAMPLE;

/// The slots of an interpreted frame, in words below its frame pointer.
const CALLERS_STACK_SLOT: u64 = 1;
const METHOD_SLOT: u64 = 3;
const BYTECODE_SLOTS: std::ops::RangeInclusive<u64> = 8..=10;

/// The copy of the top of a thread's stack.
#[derive(Clone, Copy)]
struct Stack<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Stack<'_> {
    /// The word that lies a number of words below an address.
    fn below(self, address: u64, words: u64) -> Option<u64> {
        u64_at(self.bytes, address.checked_sub(8 * words)?.checked_sub(self.start)?.try_into().ok()?)
    }
}

impl Follower {
    /// Replaces the callers of a sample by those that the JVM's frames show, as far as the first method of the user's.
    pub(super) fn find_callers(&mut self, sample: &mut JvmSample) {
        let mut callers = Vec::new();
        self.walk_frames(sample, &mut callers);
        if !callers.is_empty() {
            sample.callers = callers;
        }
    }

    /// It ends at the first frame that is the user's, or that cannot be read.
    fn walk_frames(&mut self, sample: &JvmSample, callers: &mut Vec<u64>) -> Option<()> {
        let (mut stack_pointer, mut frame_pointer) = sample.stack_and_frame?;
        let (stack, mut ip) = (Stack { start: stack_pointer, bytes: sample.stack }, sample.ip);
        for depth in 0..=MAX_CALLERS_PER_SAMPLE {
            (callers.len() < MAX_CALLERS_PER_SAMPLE).then_some(())?;
            let blob = &self.blob(ip)?.blob;
            let frame_end = if let Some(compiled) = &blob.compiled {
                let goes_on = is_library_class(&blob.frame.class) && ip >= compiled.frame_complete;
                stack_pointer = stack_pointer.checked_add(compiled.frame_bytes)?;
                if depth > 0 {
                    self.scopes(ip)?.exactly_at(ip)?;
                    callers.push(ip);
                }
                goes_on.then_some(stack_pointer)?
            } else {
                (blob.frame.method == INTERPRETER && self.is_worth_interpreting(sample)).then_some(())?;
                let saved = Vec::from_iter(BYTECODE_SLOTS.filter_map(|slot| stack.below(frame_pointer, slot)));
                let candidates = if depth == 0 { &sample.registers } else { &saved };
                let method = stack.below(frame_pointer, METHOD_SLOT)?;
                let (bytecode, is_library) = self.store_bytecode(method, candidates, sample.time)?;
                // A reader looks one byte before each caller, as it must for a return address.
                callers.push(bytecode + 1);
                stack_pointer = stack.below(frame_pointer, CALLERS_STACK_SLOT).filter(|_| is_library)?;
                frame_pointer.checked_add(16)?
            };
            (ip, frame_pointer) = (stack.below(frame_end, 1)?, stack.below(frame_end, 2)?);
            // Some arm64 CPUs sign return addresses in their top bits.
            ip &= if self.arch == Arch::Arm64 { (1 << 48) - 1 } else { u64::MAX };
        }
        None
    }

    /// Most of the interpreter's samples touch only its own frames and counters, which no report shows.
    fn is_worth_interpreting(&self, sample: &JvmSample) -> bool {
        let runtime = &self.vm.runtime;
        let is_managed = |address| runtime.heap.contains(&address) || runtime.card_table.contains(&address);
        // Where the heap is not one known range, any access may be to it.
        let touches_heap =
            runtime.heap.is_empty() || sample.accesses.iter().filter_map(|it| it.address).any(is_managed);
        touches_heap && self.has_left(1)
    }

    /// Finds the bytecode of a method that one of the `candidates` points to, and makes sure that the recording names
    /// it. Returns its address, and whether the method is a library's.
    fn store_bytecode(&mut self, method_address: u64, candidates: &[u64], time: u64) -> Option<(u64, bool)> {
        let method = self.methods.get(&self.vm, Some(method_address).filter(|&it| is_address(it))?)?;
        let bytecodes = method.bytecodes(&self.vm);
        let current = candidates.iter().find(|candidate| bytecodes.contains(candidate))? - bytecodes.start;
        let position = method.action_near(&self.vm, current as u32);
        let address = bytecodes.start + u64::from(position);
        if !self.stored_bytecodes.contains(&(address, method_address)) {
            let id = self.new_blob_id().filter(|_| self.stored_sites < MAX_STORED_SITES)?;
            let frame = method.frame_at(&self.vm, position);
            let blob = Blob { id, addresses: address..address + 1, kind: BlobKind::Bytecode, frame };
            self.facts.push((time, JvmFact::Blob(blob)));
            self.stored_bytecodes.insert((address, method_address));
            self.stored_sites += 1;
        }
        Some((address, is_library_class(&method.frame.class)))
    }

    /// Makes sure that the recording has the frames of the call that returns to an address in a compiled method.
    pub(super) fn store_call(&mut self, return_address: u64, time: u64) -> Option<()> {
        let address = return_address.checked_sub(1).filter(|_| self.stored_sites < MAX_STORED_SITES)?;
        self.blob(address).filter(|known| !known.sites.contains_key(&address))?;
        let scopes = self.scopes(address)?;
        let frames = scopes.frames(&self.vm, scopes.exactly_at(return_address)?);
        let known = self.blob(address)?;
        known.sites.insert(address, KnownSite { stored: Some(None), ..KnownSite::default() });
        let site = Site { blob: known.id, address, frames, target: None };
        self.push_site(site, time)
    }
}
