//! Notes and progress, which go to standard error whatever the report does.

use std::io::Write;

use crate::note::{Note, NoteKind};
use crate::render::said::Said;
use crate::render::text::{printable, wrapped};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoteStyle {
    Prose,
    /// Each line starts with `# `, so that it can share a stream with rows for programs.
    Comment,
    /// Only progress, as bare lines such as `Events enabled`. perf prints no more than that among its rows.
    ProgressOnly,
    Silent,
}

pub struct Notes {
    style: NoteStyle,
    all: Vec<String>,
    /// The kind of each of `all`.
    kinds: Vec<NoteKind>,
    printed: usize,
    withheld: Vec<NoteKind>,
    /// Notes often share a remedy, which is printed only with the first.
    said: Said,
}

impl Notes {
    pub fn new(style: NoteStyle, texts: Vec<String>) -> Self {
        let (all, kinds, withheld) = Default::default();
        let mut notes = Self { style, all, kinds, printed: 0, withheld, said: Said::default() };
        texts.into_iter().for_each(|text| notes.add(text));
        notes
    }

    /// A note that repeats an earlier one is dropped.
    pub fn add(&mut self, note: impl Into<Note>) {
        let Note { kind, text } = note.into();
        if !self.all.contains(&text) {
            self.all.push(text);
            self.kinds.push(kind);
        }
    }

    /// Keeps the notes of this kind off standard error. Documents still get them from [`Self::all`].
    pub fn withhold(&mut self, kind: NoteKind) {
        self.withheld.push(kind);
    }

    /// Prints the notes that were withheld, for when the report that would have said the same never comes.
    pub fn print_withheld(&self) {
        let withheld = self.all.iter().zip(&self.kinds).filter(|(_, kind)| self.withheld.contains(kind));
        withheld.for_each(|(text, _)| self.print("note: ", text));
    }

    /// Takes note of text that a report prints on the same stream, so that no note repeats its advice.
    pub fn assume_said(&mut self, text: &str) {
        self.said.without_repeats(text);
    }

    pub fn all(&self) -> &[String] {
        &self.all
    }

    pub fn print_new(&mut self) {
        for (text, kind) in self.all.iter().zip(&self.kinds).skip(self.printed) {
            if self.style != NoteStyle::ProgressOnly && !self.withheld.contains(kind) {
                let text = self.said.without_repeats(text);
                self.print("note: ", &text);
            }
        }
        self.printed = self.all.len();
    }

    /// A closed standard error is no reason to stop.
    pub fn print(&self, label: &str, text: &str) {
        let text = match self.style {
            NoteStyle::Prose | NoteStyle::ProgressOnly => wrapped(text, label, &" ".repeat(label.len())),
            NoteStyle::Comment => text.lines().map(|line| format!("# {}\n", printable(line))).collect(),
            NoteStyle::Silent => return,
        };
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}
