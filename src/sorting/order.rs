//! Stable sorts that share one routine.
//!
//! Each method sorts a list of positions, and then moves the elements into that order.
//!
//! Use the standard sorts for plain integers, whose code is shared anyway, and where a profile shows the sort.

use std::cmp::Ordering;

/// Each method keeps equal elements in the order that they had.
pub trait OrderBy<T> {
    fn order_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    /// Calls `key` once for each element, which suits a key that is costly to make.
    fn order_by_cached_key<Key: Ord>(&mut self, key: impl FnMut(&T) -> Key);

    /// The quickest of these for a long list.
    fn order_by_number(&mut self, key: impl FnMut(&T) -> u64);

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }

    fn order_by_key<Key: Ord>(&mut self, mut key: impl FnMut(&T) -> Key) {
        self.order_by(|left, right| key(left).cmp(&key(right)));
    }
}

impl<T> OrderBy<T> for [T] {
    fn order_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let sources = sorted_positions(self.len(), &mut |left, right| compare(&self[left], &self[right]));
        rearrange(self, sources);
    }

    fn order_by_cached_key<Key: Ord>(&mut self, key: impl FnMut(&T) -> Key) {
        let keys: Vec<Key> = self.iter().map(key).collect();
        rearrange(self, sorted_positions(keys.len(), &mut |left, right| keys[left].cmp(&keys[right])));
    }

    fn order_by_number(&mut self, mut key: impl FnMut(&T) -> u64) {
        let sources = positions_by_number(self.len(), &mut |position| key(&self[position]));
        rearrange(self, sources);
    }
}

#[inline(never)]
fn sorted_positions(length: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..length).collect();
    positions.sort_by(|&left, &right| compare(left, right));
    positions
}

#[inline(never)]
fn positions_by_number(length: usize, key: &mut dyn FnMut(usize) -> u64) -> Vec<usize> {
    let mut keyed: Vec<(u64, usize)> = (0..length).map(|position| (key(position), position)).collect();
    keyed.sort_by_key(|&(key, _)| key);
    keyed.into_iter().map(|(_, position)| position).collect()
}

/// Moves the element at `sources[n]` to position `n`, by following each cycle of the permutation.
#[inline(never)]
pub fn rearrange<T>(list: &mut [T], mut sources: Vec<usize>) {
    for start in 0..list.len() {
        let mut position = start;
        loop {
            let source = std::mem::replace(&mut sources[position], position);
            if source == start || source == position {
                break;
            }
            list.swap(position, source);
            position = source;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_method_gives_the_order_of_the_standard_stable_sort(list in prop::collection::vec((0..9u64, any::<u8>()), 0..60)) {
            let [mut expected, mut by_key, mut by_cached_key, mut by_number] = [(); 4].map(|()| list.clone());
            expected.sort_by_key(|pair| pair.0);
            by_key.order_by_key(|pair| pair.0);
            by_cached_key.order_by_cached_key(|pair| pair.0);
            by_number.order_by_number(|pair| pair.0);
            prop_assert_eq!([&by_key, &by_cached_key, &by_number], [&expected; 3]);
        }
    }
}
