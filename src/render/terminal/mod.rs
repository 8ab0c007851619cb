//! The full-screen views of `top` and `c2c --tui`.
//!
//! A view is given a report and a [`Size`], and returns lines that fit it. It does no input or output. All text from
//! outside passes through [`printable`], [`paragraph`] or a [`table::Column`], which escape control characters.

pub mod browser;
mod bytes;
mod cursor;
pub mod line;
pub mod neighbours;
mod occupancy;
mod table;
pub mod top;

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

pub use self::cursor::{Cursor, Move};
use super::text::printable;

const UNBREAKABLE: &str = "\u{a0}";

pub type Lines = Vec<Line<'static>>;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

fn plain(text: &str) -> Span<'static> {
    Span::raw(printable(text).into_owned())
}

fn width_of(text: &str) -> usize {
    Span::raw(text).width()
}

fn paragraph(text: &str, width: usize) -> Lines {
    let options = textwrap::Options::new(width.max(1)).word_splitter(textwrap::WordSplitter::NoHyphenation);
    let wrap = |line| {
        // Text in backquotes is a command, and is kept on one line.
        let line = printable(line);
        let spans = line
            .split('`')
            .enumerate()
            .map(|(index, span)| if index % 2 == 1 { unbroken(span) } else { span.to_owned() });
        let line = spans.collect::<Vec<_>>().join("`");
        textwrap::wrap(&line, &options).iter().map(|part| plain(&part.replace(UNBREAKABLE, " ")).into()).collect()
    };
    text.lines().flat_map::<Lines, _>(wrap).collect()
}

/// Keeps words on one line of a [`paragraph`].
fn unbroken(words: &str) -> String {
    words.replace(' ', UNBREAKABLE)
}

/// Wraps text into at most `most` lines. If there is more, the last line ends in dots.
fn excerpt(text: &str, width: usize, most: usize) -> Lines {
    const MORE: &str = " ...";
    let lines = paragraph(text, width);
    if lines.len() <= most {
        return lines;
    }
    let mut lines = paragraph(text, width.saturating_sub(MORE.len()));
    lines.truncate(most);
    lines.last_mut().into_iter().for_each(|last| last.push_span(MORE));
    lines
}

/// Returns a title line with `right` at the right edge. `left` is shortened if both do not fit.
fn title(left: &str, right: &str, width: usize) -> Line<'static> {
    let room = width.saturating_sub(right.len() + usize::from(!right.is_empty()));
    let left = table::shortened(&printable(left), room, false);
    let gap = " ".repeat(width.saturating_sub(width_of(&left) + right.len()));
    Line::from([left.as_str(), &gap, right].concat()).bold()
}

/// Returns the line that lists keys and what they do. On a narrow screen, keys are dropped from the middle.
fn key_line(keys: &[(&'static str, &'static str)], width: usize) -> Line<'static> {
    let mut keys = keys.to_vec();
    while keys.len() > 2 && keys.iter().map(|(key, what)| key.len() + what.len() + 3).sum::<usize>() > width + 2 {
        keys.remove(keys.len().saturating_sub(3));
    }
    keys.into_iter().flat_map(|(key, what)| [key.cyan().bold(), format!(" {what}  ").into()]).collect()
}

/// Stacks a head, a body and a foot to fill the screen. `body` is told how many lines are left for it. If the screen is
/// too short, the start of the foot is dropped first, and then the end of the head.
fn frame(size: Size, mut head: Lines, mut foot: Lines, body: impl FnOnce(usize) -> Lines) -> Lines {
    const LEAST_BODY: usize = 4;
    let excess = |head: &Lines, foot: &Lines| (head.len() + LEAST_BODY + foot.len()).saturating_sub(size.height);
    foot.drain(..excess(&head, &foot).min(foot.len().saturating_sub(1)));
    head.truncate(head.len().saturating_sub(excess(&head, &foot)).max(1));
    let room = size.height.saturating_sub(head.len() + foot.len());
    let mut body = body(room);
    body.resize(room, Line::default());
    [head, body, foot].concat()
}

/// A page that scrolls: the keys, and then each of `notes`.
fn help_page(heading: &str, keys: &[(&str, &str)], notes: &[String], cursor: &mut Cursor, size: Size) -> Lines {
    const KEY_WIDTH: usize = 22;
    let mut page = Lines::new();
    for (key, what) in keys {
        for (number, mut line) in paragraph(what, size.width.saturating_sub(KEY_WIDTH)).into_iter().enumerate() {
            line.spans.insert(0, format!("{:KEY_WIDTH$}", if number == 0 { key } else { "" }).cyan().bold());
            page.push(line);
        }
    }
    for note in notes {
        page.push(Line::default());
        page.extend(paragraph(note, size.width));
    }
    let shown = cursor.scroll(page.len(), size.height.saturating_sub(2));
    let head = vec![title(heading, &cursor.position("lines"), size.width)];
    let foot = vec![key_line(&[("Up/Down", "scroll"), ("Esc", "back"), ("q", "quit")], size.width)];
    frame(size, head, foot, |_| page.drain(shown).collect())
}
