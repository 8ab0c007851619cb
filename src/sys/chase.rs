//! A pointer chase: a ring of cache lines in random order, in which each holds the address of the next.
//!
//! Each load needs the result of the one before, and no prefetcher can guess it. So the time of a step is the latency
//! of wherever the ring fits. The loop is in assembly, which makes that true of an unoptimised build too.

use std::io;
use std::time::Instant;

use memmap2::{Advice, MmapMut};

/// The ring starts at a multiple of this, so that it can lie in huge pages from its first byte.
const HUGE_PAGE: usize = 2 << 20;

pub struct Chase {
    /// It is only kept alive. Every access goes through `first`.
    _memory: MmapMut,
    first: *mut u8,
    line_size: usize,
    capacity: usize,
    /// The first word of each of this many lines holds the address of another of them.
    lines: usize,
    /// One of those lines.
    position: *mut u8,
    random: fastrand::Rng,
}

impl Chase {
    /// Reserves room for a ring of `bytes`, in huge pages if the kernel grants them. The ring starts as one line.
    pub fn with_room_for(bytes: u64, line_size: usize) -> io::Result<Self> {
        let line_size = line_size.clamp(16, 4096).next_power_of_two();
        let capacity = (usize::try_from(bytes).map_err(io::Error::other)? / line_size).max(1);
        let mut memory = MmapMut::map_anon((capacity * line_size).next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        let _ = memory.advise(Advice::HugePage);
        let skipped = memory.as_ptr().addr().next_multiple_of(HUGE_PAGE) - memory.as_ptr().addr();
        let (first, random) = (memory[skipped..].as_mut_ptr(), fastrand::Rng::with_seed(1));
        let mut chase = Self { _memory: memory, first, line_size, capacity, lines: 0, position: first, random };
        chase.reset();
        Ok(chase)
    }

    /// Shrinks the ring to one line.
    pub fn reset(&mut self) {
        // SAFETY: the first line lies in the mapping, and is aligned.
        unsafe { self.first.cast::<*mut u8>().write(self.first) };
        (self.lines, self.position) = (1, self.first);
    }

    pub fn bytes(&self) -> u64 {
        (self.lines * self.line_size) as u64
    }

    pub fn lines(&self) -> u64 {
        self.lines as u64
    }

    /// Grows the ring to `bytes`, as far as its room allows. Each new line is put after a random one of those that are
    /// there, which keeps it a single ring and makes every order equally likely.
    pub fn grow_to(&mut self, bytes: u64) {
        while self.lines < self.capacity && self.bytes() < bytes {
            let earlier = ((u128::from(self.random.u64(..)) * self.lines as u128) >> 64) as usize;
            // SAFETY: both lines are below `capacity`, so they lie in the mapping, and they are aligned.
            unsafe {
                let new = self.first.add(self.lines * self.line_size);
                let earlier = self.first.add(earlier * self.line_size).cast::<*mut u8>();
                *new.cast() = *earlier;
                *earlier = new;
            }
            self.lines += 1;
        }
    }

    /// Takes so many steps, from where the last call ended. Returns the nanoseconds for each.
    pub fn follow(&mut self, loads: u64) -> f64 {
        let (loads, start) = (loads.max(1), Instant::now());
        // SAFETY: `position` is a line of the ring, and each line holds the address of another. The loop only reads.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "2: mov {at}, [{at}]", "dec {left}", "jnz 2b",
                at = inout(reg) self.position, left = inout(reg) loads => _, options(nostack, readonly),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                "2: ldr {at}, [{at}]", "subs {left}, {left}, 1", "b.ne 2b",
                at = inout(reg) self.position, left = inout(reg) loads => _, options(nostack, readonly),
            );
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            {
                self.position = (0..loads).fold(self.position, |at, _| at.cast::<*mut u8>().read_volatile());
            }
        }
        start.elapsed().as_nanos() as f64 / loads as f64
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::sorting::SortedSet;

    #[test]
    fn the_ring_visits_every_line_once_at_each_size() {
        let mut chase = Chase::with_room_for(64 * 100, 64).unwrap();
        for (wanted, lines) in [(0, 1), (64 * 7, 7), (1 << 20, 100)] {
            chase.grow_to(wanted);
            let start = chase.position;
            let step = |_| {
                chase.follow(1);
                (chase.position.addr() - chase.first.addr()) / 64
            };
            assert_eq!((0..lines).map(step).collect::<SortedSet<_>>(), SortedSet::from_iter(0..lines));
            assert_eq!(chase.position, start);
        }
    }
}
