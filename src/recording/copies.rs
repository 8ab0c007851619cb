//! The code that a recorder copied out of the sampled processes because no file holds it, such as a JIT compiler's
//! output.
//!
//! Generated code can be replaced while the program runs, so one address may have several copies. A lookup prefers a
//! copy with enough code on both sides of the address to decode, and among those the one that was current at the time.

use foldhash::HashMap;

use crate::perfdata::sideband::CodeCopy;

#[derive(Default)]
pub struct CodeCopies {
    /// Every copy, with the time of the first sample that it was made for.
    all: Vec<(u64, CodeCopy)>,
    /// For each process and aligned block of addresses, the indices in `all` of the copies that overlap the block.
    by_block: HashMap<(u32, u64), Vec<usize>>,
}

impl CodeCopies {
    pub(super) fn add(&mut self, pid: u32, time: u64, copy: CodeCopy) {
        let blocks = CodeCopy::block_of(copy.start)..copy.start.saturating_add(copy.bytes.len() as u64);
        for block in blocks.step_by(CodeCopy::BLOCK_BYTES as usize) {
            self.by_block.entry((pid, block)).or_default().push(self.all.len());
        }
        self.all.push((time, copy));
    }

    /// Returns the best copy of the code around an address, and the time at which it was made. Among the copies with
    /// the most code on both sides, that is the last one made by `time`, or else the first one made after it.
    pub fn around(&self, pid: u32, address: u64, time: u64) -> Option<(u64, &CodeCopy)> {
        let block = CodeCopy::block_of(address);
        let copies = self.by_block.get(&(pid, block))?.iter().map(|&position| &self.all[position]);
        let with_margins = copies.filter_map(|(made, copy)| {
            let before = address.checked_sub(copy.start)?;
            let after = (copy.bytes.len() as u64).checked_sub(before).filter(|&after| after > 0)?;
            Some((before.min(after), *made, copy))
        });
        let best = with_margins.max_by_key(|&(margin, made, _)| {
            (margin.min(2 * CodeCopy::BLOCK_BYTES), made <= time, std::cmp::Reverse(made.abs_diff(time)))
        });
        best.map(|(_, made, copy)| (made, copy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_gets_the_copy_of_its_own_process_time_and_surroundings() {
        let mut copies = CodeCopies::default();
        for (pid, time, start, mark) in [(1, 10, 0x1000, 1), (1, 20, 0x1000, 2), (1, 30, 0x1100, 3), (2, 10, 0x1000, 4)]
        {
            copies.add(pid, time, CodeCopy { start, bytes: vec![mark; 640] });
        }
        let mark = |pid, address, time| copies.around(pid, address, time).map(|(_, copy)| copy.bytes[0]);
        assert_eq!([5, 10, 19, 20, 99].map(|time| mark(1, 0x1110, time)), [1, 1, 1, 2, 2].map(Some));
        assert_eq!([mark(1, 0x1210, 10), mark(2, 0x1110, 99)], [Some(3), Some(4)]);
        assert_eq!([mark(3, 0x1110, 10), mark(2, 0x1280, 10)], [None, None]);
    }
}
