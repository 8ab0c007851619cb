//! Numbers the contexts of a recording, so that a row needs no names and little room.
//!
//! Each new [`Context`] is symbolized once, and gets a value and a text for every sort key. Contexts with the same
//! values, such as two instructions of one function, form a *class* and share their rows. At the end, each value is
//! replaced by its rank, so that sorting rows compares only integers.

use foldhash::HashMap;

use super::labels::{Context, Labeller, Value};
use super::layout::{Field, Key, Layout};
use crate::analysis::locality::numbering::Numbering;
use crate::sorting::OrderBy;

/// The value, text and width of one sort key for one context.
#[derive(Clone, Copy)]
pub struct Entry {
    /// A number that is equal for equal values. After [`Catalog::rank`], these numbers are also in the order of the
    /// values.
    pub value: u32,
    pub text: u32,
    pub width: u32,
}

#[derive(Clone, Copy)]
pub struct Ids {
    pub context: u32,
    /// A number that is the same for all contexts that no sort key tells apart.
    pub class: u32,
}

pub struct Catalog<'a> {
    pub labeller: Labeller<'a>,
    /// The sort keys whose value depends on the context, at least in part.
    pub keys: Vec<Key>,
    pub contexts: Vec<Context<'a>>,
    pub texts: Numbering<String>,
    /// One entry for each context and key, with the entries of a context side by side.
    entries: Vec<Entry>,
    known: HashMap<Context<'a>, Ids>,
    values: Numbering<Value>,
    classes: Numbering<Vec<u32>>,
}

impl<'a> Catalog<'a> {
    pub fn new(layout: &Layout, labeller: Labeller<'a>) -> Self {
        let of_context = |field: &Field| match *field {
            Field::Key(Key::Weight(_) | Key::TotalWeight(_) | Key::DataSymbol | Key::Physical) => None,
            Field::Key(key) => Some(key),
            Field::Figure(_) => None,
        };
        Self {
            labeller,
            keys: layout.order.iter().filter_map(of_context).collect(),
            contexts: Vec::new(),
            texts: Numbering::default(),
            entries: Vec::new(),
            known: HashMap::default(),
            values: Numbering::default(),
            classes: Numbering::default(),
        }
    }

    pub fn ids(&mut self, context: &Context<'a>) -> Ids {
        if let Some(&ids) = self.known.get(context) {
            return ids;
        }
        let symbol = self.labeller.symbolizer.symbol(context.code, context.ip);
        let mut class = vec![context.event, context.is_hidden.into()];
        for &key in &self.keys {
            let label = self.labeller.label(key, context, symbol.as_ref());
            let value = self.values.number(label.value);
            self.entries.push(Entry { value, text: self.texts.number(label.text), width: label.width as u32 });
            class.push(value);
        }
        let ids = Ids { context: self.contexts.len() as u32, class: self.classes.number(class) };
        self.contexts.push(*context);
        self.known.insert(*context, ids);
        ids
    }

    /// Returns the index of a key in [`Self::keys`].
    pub fn position(&self, key: Key) -> Option<usize> {
        self.keys.iter().position(|&known| known == key)
    }

    #[inline(always)]
    pub fn entry(&self, context: u32, position: usize) -> Entry {
        self.entries[context as usize * self.keys.len() + position]
    }

    /// Replaces each value's number by its rank. Call it once, after the last context has been added.
    pub fn rank(&mut self) {
        let mut values: Vec<(Value, u32)> = std::mem::take(&mut self.values).into_list().into_iter().zip(0..).collect();
        values.order();
        let mut ranks = vec![0; values.len()];
        (0..).zip(values).for_each(|(rank, (_, number))| ranks[number as usize] = rank);
        self.entries.iter_mut().for_each(|entry| entry.value = ranks[entry.value as usize]);
        (self.known, self.classes) = Default::default();
    }
}
