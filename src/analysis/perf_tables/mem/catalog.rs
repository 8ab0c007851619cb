//! Numbers the contexts of a recording, so that a row needs no names and little room.

use foldhash::HashMap;

use super::labels::{Context, Labeller, Value};
use super::layout::{Field, Key, Layout};
use crate::analysis::locality::numbering::Numbering;

/// One key of one context.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Equal for equal values. After [`Catalog::rank`], it is also their order.
    pub value: u32,
    pub text: u32,
    pub width: u32,
}

#[derive(Clone, Copy)]
pub struct Ids {
    pub context: u32,
    /// The same for all contexts that no key tells apart.
    pub class: u32,
}

pub struct Catalog<'a> {
    pub labeller: Labeller<'a>,
    /// Those that follow from the context, at least in part.
    pub keys: Vec<Key>,
    pub contexts: Vec<Context<'a>>,
    pub texts: Numbering<String>,
    /// For each context, one for each key.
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

    /// Where a key is in [`Self::keys`].
    pub fn position(&self, key: Key) -> Option<usize> {
        self.keys.iter().position(|&known| known == key)
    }

    #[inline]
    pub fn entry(&self, context: u32, position: usize) -> Entry {
        self.entries[context as usize * self.keys.len() + position]
    }

    /// To be called once, when all contexts are in.
    pub fn rank(&mut self) {
        let mut values: Vec<(Value, u32)> = std::mem::take(&mut self.values).into_list().into_iter().zip(0..).collect();
        values.sort_unstable();
        let mut ranks = vec![0; values.len()];
        (0..).zip(values).for_each(|(rank, (_, number))| ranks[number as usize] = rank);
        self.entries.iter_mut().for_each(|entry| entry.value = ranks[entry.value as usize]);
        (self.known, self.classes) = Default::default();
    }
}
