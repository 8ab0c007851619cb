//! The list of known findings that `--baseline` names.
//!
//! An entry is `[RULE:] [(REGION)] DATA [in FUNCTION]`, or `[RULE:] FUNCTION[+OFFSET]`. Names can hold any of the
//! characters that separate those parts, as Go's `main.Ring[[4]int]` does, so an entry is not parsed by itself. It is
//! read along the typed path of the field that it is tried on, one whole name or step at a time. That also keeps `main`
//! from matching all of Go's package `main`.

use super::subject::{Part, Subject, parts, spelled};
use crate::sorting::SortedSet;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Baseline {
    /// In the order of the file, each once.
    entries: Vec<String>,
}

impl Baseline {
    /// Reads a baseline, which has one entry on each line. `#` starts a comment at the start of a line or after a
    /// space.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            // Files that were joined with `cat` have a byte-order mark in the middle.
            let words = line.split(|c: char| c.is_whitespace() || c == '\u{feff}').filter(|word| !word.is_empty());
            let words: Vec<&str> = words.take_while(|word| !word.starts_with('#')).collect();
            words.join(" ").trim_matches('`').to_owned()
        };
        let mut seen = SortedSet::from([String::new()]);
        Self { entries: text.split(['\n', '\r']).map(entry).filter(|entry| seen.insert(entry.clone())).collect() }
    }

    pub fn entries(&self) -> &[String] {
        &self.entries
    }
}

/// Tries entries on one subject.
pub(super) struct Matcher<'a> {
    /// The rules that an entry may start with.
    rules: &'a [&'static str],
    /// What may come before the name of the data, such as `(global)`.
    region: &'static str,
    /// The name of the data, and then each step.
    parts: Vec<Part>,
    /// What may follow `in`, or stand alone.
    places: Vec<String>,
    /// The place with the offset in the line, as `count_hits+8`.
    with_offset: Option<String>,
    ignores_case: bool,
}

fn strip_in_any_case<'e>(entry: &'e str, start: &str) -> Option<&'e str> {
    entry.split_at_checked(start.len()).filter(|(own, _)| own.eq_ignore_ascii_case(start)).map(|(_, rest)| rest)
}

impl<'a> Matcher<'a> {
    pub fn new(subject: &Subject, rules: &'a [&'static str]) -> Self {
        let as_reported = subject.function.or(subject.code).map(spelled);
        Self {
            rules,
            region: subject.stand_in(),
            parts: subject.field.map_or_else(|| vec![Part::Text(subject.stand_in().to_owned())], parts),
            with_offset: as_reported.as_ref().zip(subject.offset).map(|(place, offset)| format!("{place}+{offset}")),
            places: as_reported.into_iter().chain(subject.place()).collect(),
            ignores_case: false,
        }
    }

    fn strip<'e>(&self, entry: &'e str, start: &str) -> Option<&'e str> {
        if self.ignores_case { strip_in_any_case(entry, start) } else { entry.strip_prefix(start) }
    }

    fn is_place(&self, text: &str) -> bool {
        self.places.iter().any(|place| self.strip(text, place) == Some(""))
    }

    /// An entry may stop after any part, and then covers all that is inside.
    fn is_data(&self, mut text: &str) -> bool {
        for part in &self.parts {
            let rest = match part {
                Part::Text(part) => self.strip(text, part),
                Part::Index => text
                    .strip_prefix('[')
                    .and_then(|rest| rest.trim_start_matches(|digit: char| digit.is_ascii_digit()).strip_prefix(']')),
            };
            let Some(rest) = rest else { return false };
            if rest.is_empty() || strip_in_any_case(rest, " in ").is_some_and(|place| self.is_place(place)) {
                return true;
            }
            text = rest;
        }
        false
    }

    /// The ways to read an entry: without the rule that it starts with, and whole.
    fn readings<'e>(&self, entry: &'e str) -> impl Iterator<Item = &'e str> {
        let after_rule = |rule: &&str| strip_in_any_case(entry, rule)?.strip_prefix(':').map(str::trim_start);
        self.rules.iter().filter_map(after_rule).chain([entry])
    }

    /// Whether the entry names the subject's data, or something that holds it.
    pub fn matches_data(&self, entry: &str) -> bool {
        self.readings(entry).any(|text| {
            let after_region = strip_in_any_case(text, self.region).and_then(|rest| rest.strip_prefix(' '));
            self.is_data(text) || after_region.is_some_and(|rest| self.is_data(rest))
        })
    }

    pub fn matches(&self, entry: &str) -> bool {
        let has_offset = |text| self.with_offset.iter().any(|place| self.strip(text, place) == Some(""));
        self.matches_data(entry) || self.readings(entry).any(|text| has_offset(text) || self.is_place(text))
    }

    /// The same matcher, for finding the entries that are wrong only in their letter case.
    pub fn ignoring_case(self) -> Self {
        Self { ignores_case: true, ..self }
    }

    /// The spelling of the code that `entry` stands for, if it stands for code alone.
    pub fn code_like(&self, entry: &str) -> Option<&String> {
        self.places.iter().chain(&self.with_offset).find(|place| place.eq_ignore_ascii_case(entry))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::subject::tests::on_heap;
    use super::*;
    use crate::field_path::{FieldPath, Step};
    use crate::report::findings::Region;

    fn matches(entry: &str, field: Option<&FieldPath>) -> bool {
        Matcher::new(&on_heap(field, "work"), &["false-sharing"]).matches(entry)
    }

    #[test]
    fn a_baseline_reads_the_same_however_it_was_saved() {
        let clean = Baseline::parse("slots[].count\n(heap) in main::{closure#0}\n");
        assert_eq!(clean.entries.len(), 2);
        let saved =
            "# known\r\n\r\n  `slots[].count`\t# why\r\u{feff}(heap)\u{a0} in\tmain::{closure#0} \nslots[].count";
        assert_eq!(Baseline::parse(saved), clean);
    }

    #[test]
    fn an_entry_ends_where_a_step_of_the_path_does() {
        let path = FieldPath::new("main.Ring[[4]int]").then(Step::Member("slots".into())).then(Step::Index(Some(3)));
        for entry in ["", ".slots", ".slots[]", ".slots[12]", ".slots[] in work", " IN work"] {
            assert!(matches(&format!("main.Ring[[4]int]{entry}"), Some(&path)), "{entry}");
        }
        for entry in ["main", "main.Ring", "main.Ring[[8]int]", "main.Ring[[4]int].slot", "main.Ring[[4]int] in other"]
        {
            assert!(!matches(entry, Some(&path)), "{entry}");
        }
    }

    #[test]
    fn a_rule_and_a_stand_in_narrow_an_entry() {
        let path = FieldPath::parse("Stats.hits");
        assert!(matches("False-Sharing: Stats", Some(&path)) && !matches("true-sharing: Stats", Some(&path)));
        assert!(matches("(heap) in work", None) && !matches("(stack) in work", None));
        assert!(!matches("(heap) in work", Some(&path)));
        assert!(matches("work", Some(&path)) && matches("work+8", None) && !matches("work+16", None));
    }

    #[test]
    fn the_entry_of_a_global_accepts_nothing_else_of_that_name() {
        for name in ["totals", "totals[2]", "stats.hits"] {
            let path = FieldPath::parse(name);
            let global = Subject { region: Region::Global, ..on_heap(Some(&path), "work") };
            let entry = global.entry(false).unwrap();
            let accepts = |subject| Matcher::new(&subject, &[]).matches(&entry);
            assert!(accepts(global) && accepts(Subject { function: Some("other"), ..global }), "{entry}");
            assert!(!accepts(on_heap(Some(&path), "work")), "{entry}");
            assert!(!accepts(on_heap(None, name)) && !accepts(Subject { field: None, function: Some(name), ..global }));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_printed_entry_reads_back_whatever_the_names(
            [name, member, function] in proptest::array::uniform3("[a-b#`:. \t\r\n\u{a0}\u{feff}\u{1b}\\[\\]]{1,6}")
        ) {
            prop_assume!([&name, &member, &function].iter().all(|name| !name.trim_matches(' ').is_empty()));
            let path = FieldPath::new(name).then(Step::Member(member)).then(Step::Index(Some(1)));
            let subject = on_heap(Some(&path), &function);
            let entry = subject.entry(true).unwrap();
            prop_assert_eq!(&Baseline::parse(&entry).entries, std::slice::from_ref(&entry));
            prop_assert!(Matcher::new(&subject, &[]).matches(&entry), "{}", entry);
        }
    }
}
