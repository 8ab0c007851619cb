//! What every text format needs: safe names, readable numbers, and lines that fit.

use std::borrow::Cow;

pub const WIDTH: usize = 100;

/// Escapes what would act on a terminal, so that a name from outside stays text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if is_plain_ascii(text) || !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn is_plain_ascii(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// The number of characters, which is how `format!` measures text too.
pub fn length(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// Returns the spaces that fill `text` up to `width`. Over thousands of rows, that is much quicker than `{:width$}`,
/// which writes one space at a time.
pub fn padding(text: &str, width: usize) -> Cow<'static, str> {
    const SPACES: &str = "                                                                ";
    let count = width.saturating_sub(length(text));
    SPACES.get(..count).map_or_else(|| " ".repeat(count).into(), Cow::from)
}

/// Wraps text to [`WIDTH`], ending each line with a newline. Text in backquotes is a command, and is not broken.
pub fn wrapped(text: &str, first_indent: &str, indent: &str) -> String {
    const UNBREAKABLE: &str = "\u{a0}";
    let mut lines = String::new();
    for (number, line) in text.lines().enumerate() {
        let (line, first_indent) = (printable(line), if number == 0 { first_indent } else { indent });
        if first_indent.len() + line.len() <= WIDTH {
            lines += &[first_indent, &line, "\n"].concat();
            continue;
        }
        let spans = line
            .split('`')
            .enumerate()
            .map(|(index, span)| span.replace(' ', if index % 2 == 1 { UNBREAKABLE } else { " " }));
        let options = textwrap::Options::new(WIDTH).initial_indent(first_indent).subsequent_indent(indent);
        let filled = textwrap::fill(
            &spans.collect::<Vec<_>>().join("`"),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false),
        );
        lines += &(filled.replace(UNBREAKABLE, " ") + "\n");
    }
    lines
}

/// Lays out rows of cells as lines, in which each column is as wide as its widest cell. `is_figure` says which columns
/// stand to the right.
pub fn columns(rows: &[Vec<String>], is_figure: impl Fn(usize) -> bool) -> String {
    let width = |column| rows.iter().filter_map(|row| Some(printable(row.get::<usize>(column)?).chars().count())).max();
    let padded = |(column, cell): (usize, &String)| match (printable(cell), width(column).unwrap_or(0)) {
        (cell, width) if is_figure(column) => format!("{cell:>width$}  "),
        (cell, width) => format!("{cell:width$}  "),
    };
    rows.iter().map(|row| row.iter().enumerate().map(padded).collect::<String>().trim_end().to_owned() + "\n").collect()
}

/// Puts commas between the thousands of a formatted number, whatever the locale.
pub fn with_separators(number: &str) -> String {
    let whole = number.find('.').unwrap_or(number.len());
    let mut grouped = String::with_capacity(number.len() * 4 / 3);
    for (position, digit) in number.char_indices() {
        if position < whole && (whole - position).is_multiple_of(3) && grouped.ends_with(|c: char| c.is_ascii_digit()) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

pub fn percent(ratio: f64) -> String {
    format!("{:.1}%", 100.0 * ratio)
}

pub fn bytes(size: u64) -> String {
    let (shift, unit) =
        [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| size >> shift > 0).unwrap_or((0, "B"));
    format!("{} {unit}", (size as f64 / (1u64 << shift) as f64 * 100.0).round() / 100.0)
}

/// Nanoseconds as seconds, with all nine decimals.
pub fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:09}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000)
}

/// Returns a count with its noun, as in "1,200 samples". [`counted`] does the same without separators.
pub fn many(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_separators(&count.to_string()), if count == 1 { "" } else { "s" })
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_not_sent() {
        assert_eq!(printable("a\x1b[2J\nb é"), "a\\u{1b}[2J\\nb é");
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!(["999", "1000", "-123456.7891"].map(with_separators), ["999", "1,000", "-123,456.7891"]);
        assert_eq!([512, 1280 << 10, 32 << 20].map(bytes), ["512 B", "1.25 MiB", "32 MiB"]);
    }

    #[test]
    fn a_command_is_never_broken() {
        let text = wrapped(&format!("{} `sudo modprobe amd_uncore`", "word ".repeat(17)), "", "  ");
        assert_eq!(text.lines().last(), Some("  `sudo modprobe amd_uncore`"));
    }
}
