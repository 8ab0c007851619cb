//! A map in the order of its keys. Its methods do what those of `BTreeMap` do.

use std::borrow::Borrow;
use std::fmt::{self, Debug};
use std::iter::Map;
use std::ops::Index;

use serde::{Serialize, Serializer};

use super::chunks::{self, Chunks, Slot};

#[derive(Clone)]
pub struct SortedMap<K, V>(Chunks<(K, V)>);

impl<K, V> SortedMap<K, V> {
    pub const fn new() -> Self {
        Self(Chunks::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn clear(&mut self) {
        *self = Self::new();
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &V)> + Clone {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (&*key, value))
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> + Clone {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> + Clone {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn into_keys(self) -> impl ExactSizeIterator<Item = K> {
        self.into_iter().map(|(key, _)| key)
    }

    pub fn into_values(self) -> impl ExactSizeIterator<Item = V> {
        self.into_iter().map(|(_, value)| value)
    }

    pub fn last_key_value(&self) -> Option<(&K, &V)> {
        self.0.last().map(|slot| self.0.at(slot)).map(|(key, value)| (key, value))
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        self.0.first().map(|slot| self.0.remove(slot))
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain(&mut |(key, value)| keeps(key, value));
    }
}

impl<K: Ord, V> SortedMap<K, V> {
    fn search<Q: Ord + ?Sized>(&self, key: &Q) -> Result<Slot, Slot>
    where
        K: Borrow<Q>,
    {
        self.0.search(&|(known, _)| known.borrow().cmp(key))
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.0.at(self.search(key).ok()?).1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        Some(&mut self.0.at_mut(self.search(key).ok()?).1)
    }

    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.search(key).is_ok()
    }

    /// Returns the last entry whose key is `key` or less.
    pub fn at_or_before(&self, key: &K) -> Option<(&K, &V)> {
        let (key, value) = self.0.at(self.search(key).map_or_else(|slot| self.0.before(slot), Some)?);
        Some((key, value))
    }

    /// Returns the last entry whose key is less than `key`.
    pub fn before(&self, key: &K) -> Option<(&K, &V)> {
        let (key, value) = self.0.at(self.0.before(self.search(key).unwrap_or_else(|slot| slot))?);
        Some((key, value))
    }

    /// The entries whose keys are `key` or more.
    pub fn iter_from(&self, key: &K) -> impl Iterator<Item = (&K, &V)> + use<'_, K, V> {
        self.0.iter_from(self.search(key).unwrap_or_else(|slot| slot)).map(|(key, value)| (key, value))
    }

    #[inline(never)]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self.search(&key) {
            Ok(slot) => return Some(std::mem::replace(&mut self.0.at_mut(slot).1, value)),
            Err(slot) => self.0.insert(slot, (key, value)),
        };
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        Some(self.0.remove(self.search(key).ok()?).1)
    }

    pub fn entry(&mut self, key: K) -> Entry<'_, K, V> {
        Entry { map: self, key }
    }
}

pub struct Entry<'a, K, V> {
    map: &'a mut SortedMap<K, V>,
    key: K,
}

impl<'a, K: Ord, V> Entry<'a, K, V> {
    #[inline(never)]
    pub fn or_insert_with(self, make: impl FnOnce() -> V) -> &'a mut V {
        match self.map.search(&self.key) {
            Ok(slot) => &mut self.map.0.at_mut(slot).1,
            Err(slot) => &mut self.map.0.insert(slot, (self.key, make())).1,
        }
    }

    pub fn and_modify(self, change: impl FnOnce(&mut V)) -> Self {
        self.map.get_mut(&self.key).map(change);
        self
    }

    pub fn or_insert(self, value: V) -> &'a mut V {
        self.or_insert_with(|| value)
    }

    pub fn or_default(self) -> &'a mut V
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord + Borrow<Q>, Q: Ord + ?Sized, V> Index<&Q> for SortedMap<K, V> {
    type Output = V;

    fn index(&self, key: &Q) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

impl<K: Ord, V> Extend<(K, V)> for SortedMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for SortedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

impl<K: Ord, V, const N: usize> From<[(K, V); N]> for SortedMap<K, V> {
    fn from(entries: [(K, V); N]) -> Self {
        Self::from_iter(entries)
    }
}

impl<K, V> IntoIterator for SortedMap<K, V> {
    type Item = (K, V);
    type IntoIter = chunks::IntoIter<(K, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_elements()
    }
}

impl<'a, K, V> IntoIterator for &'a SortedMap<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = Map<chunks::Iter<'a, (K, V)>, fn(&'a (K, V)) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<K: PartialEq, V: PartialEq> PartialEq for SortedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Eq, V: Eq> Eq for SortedMap<K, V> {}

impl<K: Debug, V: Debug> Debug for SortedMap<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Serialize, V: Serialize> Serialize for SortedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 24, ..crate::seeded_cases() })]

        /// There are enough keys to split many chunks, and enough removals to empty some.
        #[test]
        fn it_behaves_as_the_standard_map(steps in prop::collection::vec((0..40u8, 0..900u32), 0..2500)) {
            let (mut own, mut standard) = (SortedMap::new(), BTreeMap::new());
            for (number, (step, key)) in steps.into_iter().enumerate() {
                match step {
                    0..=15 => prop_assert_eq!(own.insert(key, number), standard.insert(key, number)),
                    16..=29 => prop_assert_eq!(own.entry(key).or_insert(number), standard.entry(key).or_insert(number)),
                    30..=34 => prop_assert_eq!(own.remove(&key), standard.remove(&key)),
                    35 if key < 40 => {
                        own.retain(|known, _| known / 200 != key % 5);
                        standard.retain(|known, _| known / 200 != key % 5);
                    }
                    _ => prop_assert_eq!(own.pop_first(), standard.pop_first()),
                }
                prop_assert_eq!(own.get(&(key + 1)), standard.get(&(key + 1)));
                prop_assert_eq!(own.at_or_before(&(key + 1)), standard.range(..=key + 1).next_back());
                prop_assert!(own.iter_from(&key).take(70).eq(standard.range(key..).take(70)));
                prop_assert_eq!(own.before(&key), standard.range(..key).next_back());
                prop_assert_eq!((own.len(), own.last_key_value()), (standard.len(), standard.last_key_value()));
            }
            prop_assert!(own.iter().eq(&standard) && own.iter_mut().eq(&mut standard) && own.into_iter().eq(standard));
        }
    }
}
