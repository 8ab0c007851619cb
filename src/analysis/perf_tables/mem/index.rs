//! A hash table that finds a row by the hash of its key.
//!
//! With a million rows, nearly every lookup misses the CPU's cache. A library's table would take those misses one after
//! another. This one lets a batch of lookups load its slots first, so that the misses overlap.

use std::hint::black_box;

/// Uses open addressing with linear probing. An empty slot is 0. Any other holds a row's position plus one in its low
/// bits, and part of the row's hash in the remaining bits.
#[derive(Default)]
pub struct RowIndex {
    slots: Vec<u32>,
}

impl RowIndex {
    pub fn has_room_for(&self, rows: usize) -> bool {
        rows < self.slots.len() / 4 * 3
    }

    /// Empties the table and sizes it for `rows`. The old slots are freed first, so that both never take memory at
    /// once.
    pub fn reset_for(&mut self, rows: usize) {
        // While the table is small, it grows fourfold, so that the rows are entered again less often.
        let least = if self.slots.len() < 1 << 20 { 4 * self.slots.len() } else { 0 };
        self.slots = Vec::new();
        self.slots = vec![0; (rows / 3 * 4 + 8).next_power_of_two().max(least)];
    }

    #[inline(always)]
    fn mask(&self) -> usize {
        self.slots.len() - 1
    }

    /// Brings the slots of these hashes into the CPU's cache, and calls `touch` to do the same for the rows that they
    /// point to. A slot that is empty or holds another hash touches row 0, which avoids a branch.
    #[inline(always)]
    pub fn prefetch(&self, hashes: impl Iterator<Item = u64> + Clone, touch: impl Fn(usize) -> u64) {
        let (mask, mut loaded) = (self.mask(), 0);
        for hash in hashes.clone() {
            loaded ^= u64::from(self.slots[hash as usize & mask]);
        }
        for hash in hashes {
            let (slot, tag) = (self.slots[hash as usize & mask] as usize, (hash >> 32) as usize);
            loaded ^= touch((usize::from(slot ^ tag <= mask) * (slot & mask)).saturating_sub(1));
        }
        black_box(loaded);
    }

    /// Returns the position of the row that `is_same` accepts. If there is none, stores `new` as the position for this
    /// hash and returns `None`.
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u64, new: usize, is_same: impl Fn(usize) -> bool) -> Option<usize> {
        let mask = self.mask();
        let tag = (hash >> 32) as usize & !mask;
        let mut at = hash as usize & mask;
        loop {
            match self.slots[at] as usize {
                0 => break,
                slot if slot & !mask == tag && is_same((slot & mask) - 1) => return Some((slot & mask) - 1),
                _ => at = (at + 1) & mask,
            }
        }
        self.slots[at] = (tag | (new + 1)) as u32;
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_key_gets_one_row_however_hashes_collide(keys in prop::collection::vec(0..40u64, 0..100), spread: u64) {
            let (mut index, mut rows) = (RowIndex::default(), Vec::new());
            index.reset_for(keys.len());
            prop_assert!(index.has_room_for(keys.len()));
            for key in keys {
                let found = index.find_or_add((key / 3).wrapping_mul(spread), rows.len(), |row| rows[row] == key);
                prop_assert_eq!(found, rows.iter().position(|&known| known == key));
                rows.extend(found.is_none().then_some(key));
            }
        }
    }
}
