//! Counts how often each thread waited for a lock, on whichever line the lock is.
//!
//! Data that a lock guards is written with plain stores, just like data that threads share without any lock. When the
//! lock is on another line, only the rest of the run can tell the two apart. Every lock is taken with an atomic
//! instruction, so bytes that several threads update atomically are taken for one.

use super::contended::Touch;
use crate::sorting::SortedMap;

/// The samples of each thread ID.
#[derive(Default)]
pub struct LockWaits(SortedMap<u32, u64>);

impl LockWaits {
    pub fn add_line(&mut self, touches: &[&Touch]) {
        let (mut first_taker, mut locks) = (SortedMap::new(), SortedMap::new());
        for touch in touches.iter().filter(|touch| touch.is_atomic) {
            let address = touch.data.address;
            *locks.entry(address).or_default() |= *first_taker.entry(address).or_insert(touch.tid) != touch.tid;
        }
        // A thread that spins waits at a plain load of the lock.
        for touch in touches.iter().filter(|touch| locks.get(&touch.data.address) == Some(&true)) {
            *self.0.entry(touch.tid).or_default() += touch.samples;
        }
    }

    pub fn of(&self, tid: u32) -> u64 {
        self.0.get(&tid).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
