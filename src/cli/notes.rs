//! Notes and progress, which go to standard error whatever the report does.

use std::io::Write;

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
    printed: usize,
    withheld: Vec<String>,
}

impl Notes {
    pub fn new(style: NoteStyle, all: Vec<String>) -> Self {
        Self { style, all, printed: 0, withheld: Vec::new() }
    }

    pub fn add(&mut self, note: String) {
        if !self.all.contains(&note) {
            self.all.push(note);
        }
    }

    pub fn withhold(&mut self, notes: &[String]) {
        self.withheld.extend_from_slice(notes);
    }

    pub fn all(&self) -> &[String] {
        &self.all
    }

    pub fn print_new(&mut self) {
        self.all[self.printed..]
            .iter()
            .filter(|note| self.style != NoteStyle::ProgressOnly && !self.withheld.contains(note))
            .for_each(|note| self.print("note: ", note));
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
