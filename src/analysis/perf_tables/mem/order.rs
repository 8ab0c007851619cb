//! Sorts rows into perf's order.
//!
//! Each sort key is reduced to one 64-bit number for each row. The rows are sorted by the first key alone, then each
//! run of equal rows by the second key, and so on. That is far quicker than comparing two rows key by key. A large run
//! is split near its median, and the two sides are sorted on separate threads.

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
    fn sort_from(&self, mut step: usize, rows: &mut [Row], threads: usize) {
        while let Some(&term) = self.terms.get(step).filter(|_| rows.len() > 1) {
            let (first, mut differences) = (self.value(term, &rows[0]), 0);
            for row in &mut *rows {
                row.order = self.value(term, row);
                differences |= row.order ^ first;
            }
            if differences != 0 {
                return self.sort_by_values(step, rows, threads);
            }
            step += 1;
        }
    }

    fn sort_by_values(&self, step: usize, rows: &mut [Row], threads: usize) {
        if threads == 1 || rows.len() < LEAST_FOR_TWO_THREADS {
            rows.sort_unstable_by_key(|row| row.order);
            let equals = rows.chunk_by_mut(|left, right| left.order == right.order);
            return equals.filter(|equals| equals.len() > 1).for_each(|equals| self.sort_from(step + 1, equals, 1));
        }
        let mut some: Vec<u64> = rows.iter().step_by(rows.len() / 256).map(|row| row.order).collect();
        some.sort_unstable();
        let pivot = some[some.len() / 2];
        // Rows that equal the pivot stay together. Only if they are many do they get a turn with all threads.
        let (lower, mut higher) = split_off(rows, pivot);
        if some.iter().filter(|&&order| order == pivot).count() > some.len() / 8 {
            let equal;
            (equal, higher) = match pivot.checked_add(1) {
                Some(next) => split_off(higher, next),
                None => (higher, Default::default()),
            };
            self.sort_from(step + 1, equal, threads);
        }
        let is_done = thread::scope(|scope| {
            let other = thread::Builder::new().spawn_scoped(scope, || self.sort_by_values(step, lower, threads / 2));
            self.sort_by_values(step, higher, threads / 2);
            other.is_ok()
        });
        if !is_done {
            self.sort_by_values(step, lower, 1);
        }
    }

    #[inline(always)]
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

/// Reorders `rows` and splits them into those whose key is less than `limit`, and the rest.
fn split_off(rows: &mut [Row], limit: u64) -> (&mut [Row], &mut [Row]) {
    let mut less = 0;
    // Swapping every row is quicker than a branch that the CPU cannot predict.
    for position in 0..rows.len() {
        let is_less = rows[position].order < limit;
        rows.swap(less, position);
        less += usize::from(is_less);
    }
    rows.split_at_mut(less)
}
