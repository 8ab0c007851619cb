//! Puts rows in perf's order.

use super::catalog::Catalog;
use super::layout::{Field, Figure, Key, Layout, Weight};
use super::tally::{Extra, Extras, Row};
use crate::access::Mode;

/// One step of an order.
#[derive(Clone, Copy)]
enum Term {
    /// By event, with what is hidden last.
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
    /// What it is made from, unless that is the number of samples.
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
        self.sort_from(0, rows);
    }

    /// Sorting by one word at a time, and then only among equals, is far quicker than comparing key by key.
    fn sort_from(&self, step: usize, rows: &mut [Row]) {
        let Some(&term) = self.terms.get(step).filter(|_| rows.len() > 1) else { return };
        rows.iter_mut().for_each(|row| row.order = self.value(term, row));
        rows.sort_unstable_by_key(|row| row.order);
        rows.chunk_by_mut(|left, right| left.order == right.order).for_each(|equals| self.sort_from(step + 1, equals));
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
