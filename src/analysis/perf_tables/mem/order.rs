//! Sorts rows into perf's order.
//!
//! Each sort key is reduced to one 64-bit number for each row. The rows are sorted by the first key alone, then each
//! run of equal rows by the second key, and so on. That is far quicker than comparing two rows key by key. A large run
//! is split at its median, and the two sides are sorted on separate threads.

use std::num::NonZero;
use std::thread;

use super::aggregate::{Extra, Extras, Row};
use super::catalog::Catalog;
use super::layout::{Field, Figure, Key, Layout, Weight};
use crate::recording::Mode;

const LEAST_FOR_TWO_THREADS: usize = 8192;

/// One criterion of the order.
#[derive(Clone, Copy)]
enum Term {
    /// Orders by event, since each has its own table, and puts hidden rows last.
    Table,
    MostOf(Extra),
    MostSamples,
    Heaviest(Weight),
    Rising(usize),
    Falling(usize),
    /// Kernel addresses come first.
    Address,
    Physical,
}

pub struct Order<'a, 'recording> {
    catalog: &'a Catalog<'recording>,
    extras: &'a Extras,
    terms: Vec<Term>,
}

impl Figure {
    /// Returns the sum that the figure is computed from, or `None` if that is the number of samples.
    pub fn sum(self) -> Option<Extra> {
        match self {
            Self::Overhead | Self::Period | Self::Breakdown(_) => Some(Extra::Cost),
            Self::KernelOverhead => Some(Extra::CostIn(Mode::Kernel)),
            Self::UserOverhead => Some(Extra::CostIn(Mode::User)),
            Self::Mean(weight) => Some(Extra::Sum(weight)),
            Self::Samples => None,
        }
    }
}

impl<'a, 'recording> Order<'a, 'recording> {
    pub fn new(layout: &Layout, catalog: &'a Catalog<'recording>, extras: &'a Extras) -> Self {
        let mut terms = vec![Term::Table];
        for field in &layout.order {
            match *field {
                Field::Figure(figure) => terms.push(figure.sum().map_or(Term::MostSamples, Term::MostOf)),
                Field::Key(Key::Weight(weight) | Key::TotalWeight(weight)) => terms.push(Term::Heaviest(weight)),
                Field::Key(Key::DataSymbol) => terms.push(Term::Address),
                Field::Key(Key::Physical) => terms.push(Term::Physical),
                Field::Key(key @ (Key::DataBinary | Key::Type | Key::TypeOffset | Key::TypeLine)) => {
                    terms.extend(catalog.position(key).map(Term::Falling));
                }
                Field::Key(key) => {
                    terms.extend(catalog.position(key).map(Term::Rising));
                    terms.extend((key == Key::DataLine).then_some(Term::Address));
                }
            }
        }
        Self { catalog, extras, terms }
    }

    pub fn sort(&self, rows: &mut [Row]) {
        self.sort_from(0, rows, thread::available_parallelism().map_or(1, NonZero::get));
    }

    /// Sorts rows that are equal in all terms before `step`, by the remaining terms.
    fn sort_from(&self, step: usize, rows: &mut [Row], threads: usize) {
        if let Some(&term) = self.terms.get(step).filter(|_| rows.len() > 1) {
            rows.iter_mut().for_each(|row| row.order = self.value(term, row));
            self.sort_by_values(step, rows, threads);
        }
    }

    fn sort_by_values(&self, step: usize, rows: &mut [Row], threads: usize) {
        if threads == 1 || rows.len() < LEAST_FOR_TWO_THREADS {
            rows.sort_unstable_by_key(|row| row.order);
            let equals = rows.chunk_by_mut(|left, right| left.order == right.order);
            return equals.for_each(|equals| self.sort_from(step + 1, equals, 1));
        }
        let pivot = rows.select_nth_unstable_by_key(rows.len() / 2, |row| row.order).1.order;
        let (lower, rest) = split_off(rows, |row| row.order < pivot);
        let (equal, higher) = split_off(rest, |row| row.order == pivot);
        self.sort_from(step + 1, equal, threads);
        let is_done = thread::scope(|scope| {
            let other = thread::Builder::new().spawn_scoped(scope, || self.sort_by_values(step, lower, threads / 2));
            self.sort_by_values(step, higher, threads / 2);
            other.is_ok()
        });
        if !is_done {
            self.sort_by_values(step, lower, 1);
        }
    }

    #[inline]
    fn value(&self, term: Term, row: &Row) -> u64 {
        match term {
            Term::Table => {
                let context = &self.catalog.contexts[row.context as usize];
                u64::from(context.event) << 1 | u64::from(context.is_hidden)
            }
            Term::MostOf(extra) => !self.extras.get(row, extra),
            Term::MostSamples => !row.samples,
            Term::Heaviest(weight) => !row.weights.get(weight),
            Term::Rising(key) => self.catalog.entry(row.context, key).value.into(),
            Term::Falling(key) => (!self.catalog.entry(row.context, key).value).into(),
            Term::Address => row.address ^ 1 << 63,
            Term::Physical => self.extras.get(row, Extra::Physical) ^ 1 << 63,
        }
    }
}

/// Reorders `rows` and splits them into those that pass a test, and the rest.
fn split_off(rows: &mut [Row], passes: impl Fn(&Row) -> bool) -> (&mut [Row], &mut [Row]) {
    let mut passed = 0;
    for position in 0..rows.len() {
        if passes(&rows[position]) {
            rows.swap(passed, position);
            passed += 1;
        }
    }
    rows.split_at_mut(passed)
}
