//! The rows of a table file. Their fields are separated by tabs, and they are sorted by name, so the text can be
//! searched without an index.

use memchr::{memchr, memchr_iter, memrchr};

/// The lines whose first field is `name`, found by binary search. Case is ignored.
pub fn lines_named<'a>(text: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    let compare = move |line: &str| {
        let field = line.bytes().take_while(|&byte| byte != b'\t' && byte != b'\n');
        field.map(|byte| byte.to_ascii_lowercase()).cmp(name.bytes().map(|byte| byte.to_ascii_lowercase()))
    };
    let bytes = text.as_bytes();
    // Both bounds are always starts of lines.
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let middle = low.midpoint(high);
        let start = memrchr(b'\n', &bytes[low..middle]).map_or(low, |end| low + end + 1);
        if compare(&text[start..]).is_lt() {
            low = memchr(b'\n', &bytes[start..]).map_or(text.len(), |end| start + end + 1);
        } else {
            high = start;
        }
    }
    text[low..].lines().take_while(move |line| compare(line).is_eq())
}

/// An empty string that points to real memory, which `""` does not. With AVX-512, `memcmp` is many times slower on an
/// address that is not mapped, even for no bytes, and `list` compares thousands of empty fields.
pub const NO_TEXT: &str = " ".split_at(0).0;

/// Fields that are missing from the end of a line are empty.
fn split<const N: usize>(line: &str) -> [&str; N] {
    let (mut tabs, mut start) = (memchr_iter(b'\t', line.as_bytes()), 0);
    [(); N].map(|()| {
        let end = tabs.next().unwrap_or(line.len());
        line.get(std::mem::replace(&mut start, end + 1)..end).unwrap_or(NO_TEXT)
    })
}

fn join(fields: &[&str]) -> String {
    fields.join("\t").trim_end_matches('\t').to_owned()
}

fn flag_value<'a>(flags: &'a str, name: &str) -> Option<&'a str> {
    flags.split(',').find_map(|flag| {
        let (key, value) = flag.split_once('=').unwrap_or((flag, ""));
        (key == name).then_some(value)
    })
}

pub const DEPRECATED: &str = "deprecated";
pub const PER_PACKAGE: &str = "per-pkg";
pub const RETIRE_LATENCY: &str = "retire-latency";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventRow<'a> {
    /// In lower case.
    pub name: &'a str,
    /// A pattern for PMU names; empty for every core PMU.
    pub pmu: &'a str,
    pub terms: &'a str,
    pub topic: &'a str,
    pub flags: &'a str,
    pub scale_unit: &'a str,
    /// A regular expression for the PMU's `identifier` file.
    pub compat: &'a str,
    pub description: &'a str,
    pub long_description: &'a str,
}

impl<'a> EventRow<'a> {
    pub fn parse(line: &'a str) -> Self {
        let [name, pmu, terms, topic, flags, scale_unit, compat, description, long_description] = split(line);
        Self { name, pmu, terms, topic, flags, scale_unit, compat, description, long_description }
    }

    pub fn to_line(self) -> String {
        let Self { name, pmu, terms, topic, flags, scale_unit, compat, description, long_description } = self;
        join(&[name, pmu, terms, topic, flags, scale_unit, compat, description, long_description])
    }

    pub fn flag(&self, name: &str) -> Option<&'a str> {
        flag_value(self.flags, name)
    }
}

pub const AGGREGATION_MODE: &str = "mode";
pub const CONSTRAINT: &str = "constraint";
/// Metrics with the same value share one group of counters.
pub const COUNTER_GROUP: &str = "counter-group";
/// The heading under which `stat` shows the metric when no events are named.
pub const DEFAULT_HEADING: &str = "heading";
/// When no events are named, `stat` shows the metric beside one of its events.
pub const SHOW_EVENTS: &str = "show-events";
/// If the metric is chosen through one of these metric groups, its events are not counted as a group.
pub const UNGROUPED_IN: &str = "ungrouped-in";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MetricRow<'a> {
    pub name: &'a str,
    pub pmu: &'a str,
    /// Separated by semicolons.
    pub groups: &'a str,
    pub formula: &'a str,
    pub scale_unit: &'a str,
    pub threshold: &'a str,
    pub flags: &'a str,
    pub compat: &'a str,
    pub basis: &'a str,
    pub description: &'a str,
    pub long_description: &'a str,
}

impl<'a> MetricRow<'a> {
    pub fn parse(line: &'a str) -> Self {
        let [name, pmu, groups, formula, scale_unit, threshold, flags, compat, basis, description, long_description] =
            split(line);
        Self { name, pmu, groups, formula, scale_unit, threshold, flags, compat, basis, description, long_description }
    }

    pub fn to_line(self) -> String {
        let Self {
            name,
            pmu,
            groups,
            formula,
            scale_unit,
            threshold,
            flags,
            compat,
            basis,
            description,
            long_description,
        } = self;
        join(&[name, pmu, groups, formula, scale_unit, threshold, flags, compat, basis, description, long_description])
    }

    pub fn flag(&self, name: &str) -> Option<&'a str> {
        flag_value(self.flags, name)
    }

    pub fn groups(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.groups.split(';').map(str::trim).filter(|group| !group.is_empty())
    }
}

/// Splits `6.1e-5MiB` into its factor and its unit.
pub fn split_scale_unit(text: &str) -> Option<(f64, &str)> {
    let numeric = text.find(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c)).unwrap_or(text.len());
    (1..=numeric)
        .rev()
        .find_map(|end| Some((text[..end].parse().ok().filter(|factor: &f64| factor.is_finite())?, &text[end..])))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_unit_may_start_like_an_exponent() {
        assert_eq!(split_scale_unit("6.1e-5MiB"), Some((6.1e-5, "MiB")));
        assert_eq!(split_scale_unit("1events"), Some((1.0, "events")));
        assert_eq!(split_scale_unit("100%"), Some((100.0, "%")));
        assert_eq!(split_scale_unit("MiB"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_search_finds_what_a_scan_finds(mut names in prop::collection::vec("[a-c._]{1,3}", 0..30), wanted in "[a-cA.]{1,3}") {
            names.sort();
            let text: String = names.iter().map(|name| format!("{name}\té\n")).collect();
            let expected = names.iter().filter(|name| name.eq_ignore_ascii_case(&wanted)).count();
            prop_assert_eq!(lines_named(&text, &wanted).count(), expected);
        }
    }
}
