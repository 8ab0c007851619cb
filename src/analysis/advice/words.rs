//! Small pieces of sentences and of names.

use crate::report::first_few;

const MOST_NAMES: usize = 6;

/// "`a`, `b` and `c`"
pub fn listed(names: &[impl AsRef<str>]) -> String {
    joined(&names.iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>())
}

/// "a, b and c"
pub fn joined(items: &[String]) -> String {
    match items {
        [] | [_] => items.concat(),
        _ if items.len() > MOST_NAMES => first_few(items, MOST_NAMES - 1),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

/// Keeps the first of each text.
pub fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = crate::sorting::SortedSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}

pub(super) fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The last identifier of a name, without its type arguments and indices: `slots` for `app::Pool<T>.slots[]`.
pub fn last_identifier(name: &str) -> &str {
    let mut depth = 0usize;
    let outside = name.char_indices().filter(|&(_, letter)| {
        depth = (depth + usize::from("<[".contains(letter))).saturating_sub(usize::from(">]".contains(letter)));
        depth == 0 && is_in_name(letter)
    });
    let Some((last, letter)) = outside.last() else { return "padded" };
    let name = &name[..last + letter.len_utf8()];
    Some(&name[name.trim_end_matches(is_in_name).len()..])
        .filter(|word| !word.starts_with(char::is_numeric))
        .unwrap_or("padded")
}

/// `HitCounts` for `hit_counts` and for `HIT_COUNTS`.
pub(super) fn capitalised(name: &str) -> String {
    let name = if name.contains(char::is_lowercase) { name.to_owned() } else { name.to_lowercase() };
    let word =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>();
    name.split('_').map(word).collect()
}

/// Rewrites each run of the letters that `is_part` accepts, and keeps the text between the runs.
pub(super) fn replace_runs(
    text: &str,
    is_part: impl Fn(char) -> bool,
    rewrite: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(&is_part) {
        let end = rest[start..].find(|letter| !is_part(letter)).map_or(rest.len(), |length| start + length);
        result += &rest[..start];
        result += &rewrite(&rest[start..end])?;
        rest = &rest[end..];
    }
    Some(result + rest)
}

/// Removes the last argument of each template or generic type, for as long as it starts with one of `defaults`.
pub(super) fn without_default_arguments(name: &str, defaults: &[&str]) -> String {
    let mut name = name.to_owned();
    let mut searched = name.len();
    while let Some(comma) = name[..searched].rfind(", ") {
        let mut depth = 0usize;
        let end = name[comma + 2..].find(|letter| {
            let is_end = depth == 0 && ",>".contains(letter);
            depth = (depth + usize::from(letter == '<')).saturating_sub(usize::from(letter == '>'));
            is_end
        });
        let end = end.map(|length| comma + 2 + length).filter(|&end| name[end..].starts_with('>'));
        if let Some(end) = end.filter(|_| defaults.iter().any(|start| name[comma + 2..].starts_with(start))) {
            name.replace_range(comma..end, "");
        }
        searched = comma;
    }
    name.replace(" >", ">")
}

/// "Positional initialisers ..." for a struct whose members are in a new order. `example` is one such initialiser.
pub(super) fn on_positional_initialisers(example: &str) -> String {
    format!(
        "The members move, so rewrite any initialiser that lists values by position, such as `{example}`. It may \
         still compile, but put values in the wrong members."
    )
}
