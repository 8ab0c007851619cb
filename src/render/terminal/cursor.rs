//! A position in a list or on a page that may be longer than the screen.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

/// The cursor remembers the size of what was last drawn, and stays within it.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    /// The selected item of a list, or the first line of a page.
    pub at: usize,
    last: usize,
    shown: Range<usize>,
    count: usize,
}

impl Cursor {
    pub fn step(&mut self, step: Move) {
        self.step_within(step, self.last + 1);
    }

    /// Like [`Self::step`], for a list whose length has changed to `count` since it was drawn.
    pub fn step_within(&mut self, step: Move, count: usize) {
        let page = self.shown.len().max(1);
        let wanted = match step {
            Move::Up => self.at.saturating_sub(1),
            Move::Down => self.at + 1,
            Move::PageUp => self.at.saturating_sub(page),
            Move::PageDown => self.at + page,
            Move::First => 0,
            Move::Last => count,
        };
        self.at = wanted.min(count.saturating_sub(1));
    }

    /// The items to show, among which is the selected one.
    pub(super) fn select(&mut self, count: usize, room: usize) -> Range<usize> {
        self.last = count.saturating_sub(1);
        self.at = self.at.min(self.last);
        let first = self.shown.start.max((self.at + 1).saturating_sub(room)).min(self.at);
        self.show(first.min(count.saturating_sub(room)), count, room)
    }

    /// Returns the lines of a page to show. Scrolling stops when the last line reaches the bottom of the screen, unless
    /// `at` was set further than that directly.
    pub(super) fn scroll(&mut self, count: usize, room: usize) -> Range<usize> {
        self.at = self.at.min(count.saturating_sub(1));
        self.last = count.saturating_sub(room).max(self.at);
        self.show(self.at, count, room)
    }

    fn show(&mut self, first: usize, count: usize, room: usize) -> Range<usize> {
        (self.shown, self.count) = (first..(first + room).min(count), count);
        self.shown.clone()
    }

    /// Empty if everything is on the screen.
    pub(super) fn position(&self, noun: &str) -> String {
        match self.shown.len() {
            shown if shown == self.count => String::new(),
            _ => format!("{noun} {}-{} of {}", self.shown.start + 1, self.shown.end, self.count),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Move::*;
    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_selection_stays_on_the_screen_as_the_list_and_the_screen_change(
            steps in prop::collection::vec(
                (prop::sample::select(vec![Up, Down, PageUp, PageDown, First, Last]), 0..50usize, 0..30usize), 0..20),
        ) {
            let mut cursor = Cursor::default();
            for (step, count, room) in steps {
                cursor.step(step);
                let shown = cursor.select(count, room);
                prop_assert!(shown.len() == count.min(room) && shown.end <= count);
                prop_assert!(shown.is_empty() || shown.contains(&cursor.at));
            }
        }
    }
}
