//! A set in the order of its elements. Its methods do what those of `BTreeSet` do.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};

use serde::{Serialize, Serializer};

use super::chunks::{self, Chunks};

#[derive(Clone)]
pub struct SortedSet<T>(Chunks<T>);

impl<T> SortedSet<T> {
    pub const fn new() -> Self {
        Self(Chunks::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> chunks::Iter<'_, T> {
        self.0.iter()
    }

    pub fn first(&self) -> Option<&T> {
        self.0.first().map(|slot| self.0.at(slot))
    }

    pub fn last(&self) -> Option<&T> {
        self.0.last().map(|slot| self.0.at(slot))
    }

    pub fn pop_first(&mut self) -> Option<T> {
        self.0.first().map(|slot| self.0.remove(slot))
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&T) -> bool) {
        self.0.retain(&mut |element| keeps(element));
    }
}

impl<T: Ord> SortedSet<T> {
    fn search<Q: Ord + ?Sized>(&self, element: &Q) -> Result<chunks::Slot, chunks::Slot>
    where
        T: Borrow<Q>,
    {
        self.0.search(&|known| known.borrow().cmp(element))
    }

    pub fn contains<Q: Ord + ?Sized>(&self, element: &Q) -> bool
    where
        T: Borrow<Q>,
    {
        self.search(element).is_ok()
    }

    #[inline(never)]
    pub fn insert(&mut self, element: T) -> bool {
        self.search(&element).map_err(|slot| _ = self.0.insert(slot, element)).is_err()
    }

    pub fn remove(&mut self, element: &T) -> bool {
        self.search(element).map(|slot| self.0.remove(slot)).is_ok()
    }

    pub fn union(&self, other: &Self) -> Self
    where
        T: Copy,
    {
        self.iter().chain(other).copied().collect()
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        !self.iter().any(|element| other.contains(element))
    }
}

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Ord> Extend<T> for SortedSet<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, elements: I) {
        for element in elements {
            self.insert(element);
        }
    }
}

impl<'a, T: Ord + Copy> Extend<&'a T> for SortedSet<T> {
    fn extend<I: IntoIterator<Item = &'a T>>(&mut self, elements: I) {
        self.extend(elements.into_iter().copied());
    }
}

impl<T: Ord> FromIterator<T> for SortedSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut set = Self::new();
        set.extend(elements);
        set
    }
}

impl<T: Ord, const N: usize> From<[T; N]> for SortedSet<T> {
    fn from(elements: [T; N]) -> Self {
        Self::from_iter(elements)
    }
}

impl<T> IntoIterator for SortedSet<T> {
    type Item = T;
    type IntoIter = chunks::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_elements()
    }
}

impl<'a, T> IntoIterator for &'a SortedSet<T> {
    type Item = &'a T;
    type IntoIter = chunks::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: PartialEq> PartialEq for SortedSet<T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other)
    }
}

impl<T: Eq> Eq for SortedSet<T> {}

impl<T: Ord> PartialOrd for SortedSet<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> Ord for SortedSet<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().cmp(other)
    }
}

impl<T: Hash> Hash for SortedSet<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.len());
        self.iter().for_each(|element| element.hash(hasher));
    }
}

impl<T: Debug> Debug for SortedSet<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self).finish()
    }
}

impl<T: Serialize> Serialize for SortedSet<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_each_element_once_and_in_order() {
        let mut set = SortedSet::from_iter((0..1000).map(|number| number * 7 % 500));
        assert!(set.iter().copied().eq(0..500));
        assert_eq!([set.insert(3), set.remove(&3), set.remove(&3), set.insert(3)], [false, true, false, true]);
        assert_eq!((set.pop_first(), set.first(), set.last()), (Some(0), Some(&1), Some(&499)));
        assert!(set.is_disjoint(&[0, 500].into()) && !set.is_disjoint(&[0, 499].into()));
    }
}
