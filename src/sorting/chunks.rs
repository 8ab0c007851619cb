//! A sorted list that is cut into chunks, so that an insertion moves the elements of only one chunk.
//!
//! A search bisects the chunks by their last elements, and then one chunk. A full chunk is split in two.

use std::cmp::Ordering;
use std::{slice, vec};

const LONGEST_CHUNK: usize = 128;

/// A place in the list: the number of a chunk, and a position in it.
#[derive(Clone, Copy)]
pub struct Slot(usize, usize);

#[derive(Clone)]
pub struct Chunks<T> {
    /// None is empty.
    chunks: Vec<Vec<T>>,
    length: usize,
}

impl<T> Chunks<T> {
    pub const fn new() -> Self {
        Self { chunks: Vec::new(), length: 0 }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Returns the slot of the element that `compare` finds equal, or else the slot at which that one belongs.
    #[inline(never)]
    pub fn search(&self, compare: &dyn Fn(&T) -> Ordering) -> Result<Slot, Slot> {
        let Some((_, others)) = self.chunks.split_last() else { return Err(Slot(0, 0)) };
        let number = others.partition_point(|chunk| compare(&chunk[chunk.len() - 1]).is_lt());
        self.chunks[number].binary_search_by(compare).map(|at| Slot(number, at)).map_err(|at| Slot(number, at))
    }

    pub fn at(&self, Slot(chunk, position): Slot) -> &T {
        &self.chunks[chunk][position]
    }

    pub fn at_mut(&mut self, Slot(chunk, position): Slot) -> &mut T {
        &mut self.chunks[chunk][position]
    }

    /// The slot of the element before a slot.
    pub fn before(&self, Slot(chunk, position): Slot) -> Option<Slot> {
        match position.checked_sub(1) {
            Some(position) => Some(Slot(chunk, position)),
            None => chunk.checked_sub(1).map(|chunk| Slot(chunk, self.chunks[chunk].len() - 1)),
        }
    }

    pub fn first(&self) -> Option<Slot> {
        (self.length > 0).then_some(Slot(0, 0))
    }

    pub fn last(&self) -> Option<Slot> {
        self.before(Slot(self.chunks.len(), 0))
    }

    #[inline(never)]
    pub fn insert(&mut self, Slot(mut chunk, mut position): Slot, element: T) -> &mut T {
        if self.chunks.is_empty() {
            self.chunks.push(Vec::new());
        } else if self.chunks[chunk].len() == LONGEST_CHUNK {
            let upper = self.chunks[chunk].split_off(LONGEST_CHUNK / 2);
            self.chunks.insert(chunk + 1, upper);
            if position > LONGEST_CHUNK / 2 {
                (chunk, position) = (chunk + 1, position - LONGEST_CHUNK / 2);
            }
        }
        self.length += 1;
        self.chunks[chunk].insert(position, element);
        &mut self.chunks[chunk][position]
    }

    #[inline(never)]
    pub fn remove(&mut self, Slot(chunk, position): Slot) -> T {
        let element = self.chunks[chunk].remove(position);
        if self.chunks[chunk].is_empty() {
            self.chunks.remove(chunk);
        }
        self.length -= 1;
        element
    }

    #[inline(never)]
    pub fn retain(&mut self, keeps: &mut dyn FnMut(&mut T) -> bool) {
        self.chunks.iter_mut().for_each(|chunk| chunk.retain_mut(&mut *keeps));
        self.chunks.retain(|chunk| !chunk.is_empty());
        self.length = self.chunks.iter().map(Vec::len).sum();
    }

    pub fn iter(&self) -> Iter<'_, T> {
        Elements { chunks: self.chunks.iter(), current: Default::default(), left: self.length }
    }

    /// The elements from a slot on.
    pub fn iter_from(&self, Slot(chunk, position): Slot) -> impl Iterator<Item = &T> {
        self.chunks[chunk..]
            .iter()
            .enumerate()
            .flat_map(move |(number, all)| &all[if number == 0 { position } else { 0 }..])
    }

    pub fn iter_mut(&mut self) -> IterMut<'_, T> {
        Elements { chunks: self.chunks.iter_mut(), current: Default::default(), left: self.length }
    }

    pub fn into_elements(self) -> IntoIter<T> {
        Elements { chunks: self.chunks.into_iter(), current: Default::default(), left: self.length }
    }
}

pub type Iter<'a, T> = Elements<slice::Iter<'a, Vec<T>>, slice::Iter<'a, T>>;
pub type IterMut<'a, T> = Elements<slice::IterMut<'a, Vec<T>>, slice::IterMut<'a, T>>;
pub type IntoIter<T> = Elements<vec::IntoIter<Vec<T>>, vec::IntoIter<T>>;

/// Does what `Iterator::flatten` does, but is not copied into each of its callers.
#[derive(Clone)]
pub struct Elements<Outer, Inner> {
    chunks: Outer,
    current: Inner,
    left: usize,
}

impl<Outer: Iterator<Item: IntoIterator<IntoIter = Inner>>, Inner: Iterator> Iterator for Elements<Outer, Inner> {
    type Item = Inner::Item;

    #[inline(never)]
    fn next(&mut self) -> Option<Inner::Item> {
        self.left = self.left.checked_sub(1)?;
        loop {
            match self.current.next() {
                None => self.current = self.chunks.next()?.into_iter(),
                element => return element,
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<Outer, Inner> ExactSizeIterator for Elements<Outer, Inner> where Self: Iterator {}
