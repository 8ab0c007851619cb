//! Finds the instruction that knows what an access touches, and the kind of memory that an address is in.
//!
//! That is usually the instruction that makes the access. But a lock is taken inside a library, whose code knows only
//! that it was given a lock. The user's call knows which: `Cache.lock`. The library's instruction still adds how far
//! into the lock it reaches, which says where the lock starts, and so where the object around it does.

use super::{Location, Lookup, Program, Symbolizer};
use crate::recording::Mapping;
use crate::symbols::source_text::Sources;
use crate::symbols::{Field, Object};

/// The gap that a thread library leaves below a stack is a page unless the program asks for more.
const MAX_GUARD_BYTES: u64 = 1 << 20;

/// The instruction whose object an access lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namer {
    pub instruction: Location,
    /// How far the access lies past the byte that the instruction's object is positioned at. It is `None` if the access
    /// is somewhere in the lock that starts there.
    pub shift: Option<i64>,
    /// Whether the instruction is a call, and the access is made by the library that it calls.
    pub is_call: bool,
}

impl Symbolizer<'_> {
    /// `calls` are those that led to the access, innermost first, and `size` is the access's.
    pub fn namer(&self, access: Location, calls: impl Iterator<Item = Location>, size: Option<u8>) -> Namer {
        let through_call = || {
            let (call, lock) = self.lock_of_call(access, calls, size)?;
            let within = self.object(access).ok().and_then(|object| object.offset_in_argument());
            let fills_it = size.is_some_and(|size| u64::from(size) == lock.size);
            let fits = |offset: &u64| offset.saturating_add_signed(lock.start.saturating_neg()) < lock.size;
            let shift = within.filter(fits).map(u64::cast_signed).or(fills_it.then_some(0));
            Some(Namer { instruction: call, shift, is_call: true })
        };
        through_call().unwrap_or(Namer { instruction: access, shift: Some(0), is_call: false })
    }

    /// Whether a library's instruction surely accesses the lock that it was called for, and not its own stack or state.
    pub fn accesses_lock(&self, access: Location) -> bool {
        self.operand(access).is_ok_and(|operand| operand.is_atomic)
            || self.object(access).is_ok_and(|object| object.offset_in_argument().is_some())
    }

    /// For an access in a library, returns the call that says most about the lock or atomic that it was given, with
    /// that field. It is usually the user's call, but the count of an `Arc` is known only within the library.
    fn lock_of_call(
        &self,
        access: Location,
        calls: impl Iterator<Item = Location>,
        size: Option<u8>,
    ) -> Option<(Location, Field)> {
        // The user's code may have been inlined into a library's function, as a thread's closure often is.
        let is_users = |at| self.frames(at).map_or(true, |frames| frames.iter().any(|frame| !frame.is_library));
        let own = self.field_near(access, 0, size).ok();
        if is_users(access) || own.as_ref().is_some_and(|field| field.member.is_some()) {
            return None;
        }
        let mut locks = Vec::new();
        for call in calls {
            locks.extend(self.field_near(call, 0, None).ok().map(|lock| (call, lock)));
            if is_users(call) {
                break;
            }
        }
        locks.into_iter().max_by_key(|(_, lock)| lock.detail())
    }

    /// The field that lies `delta` bytes from an access.
    pub fn named_field(&self, namer: Namer, delta: i64, size: Option<u8>) -> Lookup<Field> {
        match namer.shift {
            Some(shift) => self.field_near(namer.instruction, shift + delta, size),
            // The access may be anywhere in the lock, so it does not say where the object starts.
            None => Ok(Field { root_start: None, ..self.field_near(namer.instruction, delta, None)? }),
        }
    }

    /// The object of an access, positioned at the byte that lies `delta` bytes from it.
    pub fn named_object(&self, namer: Namer, delta: i64) -> Option<Object> {
        self.object(namer.instruction).ok()?.moved(namer.shift? + delta)
    }

    /// Opens the program's source files, under `--symfs` if that was given.
    pub fn sources(&self) -> Sources {
        Sources::new(&self.kernel.search, None)
    }

    /// Whether an address is in the stack of any thread, and not only in that of the thread which accesses it.
    ///
    /// The kernel labels only the first thread's stack. A thread library makes each of the others by reserving memory
    /// without access, and then opening all of it but a small guard at the bottom. Allocators also reserve memory
    /// first, but they open it from the bottom up.
    pub fn is_in_stack(&self, at: Location) -> bool {
        let Some(mapping) = self.mapping(at).filter(|it| !it.has_file && it.shared_memory.is_none()) else {
            return false;
        };
        let is_its_reservation = |below: &Mapping| {
            !below.has_file
                && !below.is_writable
                && mapping.start - below.start <= MAX_GUARD_BYTES
                && at.address < below.end
                && below.end <= mapping.end
        };
        let below = || self.mapping(Location { address: mapping.start.checked_sub(1)?, time: mapping.time, ..at });
        self.path(mapping.file).to_string_lossy().starts_with("[stack") || below().is_some_and(is_its_reservation)
    }
}
