//! The changes in the findings of `c2c` and `mem`, in one form that the text and the page share.

use super::wording::{Tone, few};
use crate::report::compare::{ChangeLists, FindingChange, FindingChanges, FindingSummary, PatternSummary};
use crate::report::findings::{Region, Verdict};

pub const NONE_IN_EITHER: &str = "none was found in either recording.";

/// The findings of one command.
pub struct Part {
    /// `None` where there is no other part to tell it from.
    pub title: Option<&'static str>,
    pub lists: [(&'static str, Tone, Vec<Entry>); 3],
}

/// One finding, before and after.
pub struct Entry {
    /// Its verdict or pattern, in capitals.
    pub kind: String,
    pub name: Option<String>,
    /// Such as `global`, or `heap, 4 lines`.
    pub place: String,
    pub percents: [Option<f64>; 2],
    /// What those are percentages of.
    pub whole: &'static str,
    /// A label and a text for each thing that is known of it.
    pub facts: Vec<(&'static str, String)>,
}

impl Part {
    fn new<Summary>(
        title: Option<&'static str>,
        changes: &ChangeLists<Summary>,
        entry: fn(&FindingChange<Summary>) -> Option<Entry>,
    ) -> Self {
        let lists = [
            ("New", Tone::Bad, &changes.new),
            ("Gone", Tone::Good, &changes.gone),
            ("Still there", Tone::Neutral, &changes.still_there),
        ];
        Self { title, lists: lists.map(|(title, tone, list)| (title, tone, list.iter().filter_map(entry).collect())) }
    }

    pub fn is_empty(&self) -> bool {
        self.lists.iter().all(|(.., entries)| entries.is_empty())
    }
}

impl Entry {
    pub fn shares(&self) -> String {
        match self.percents {
            [Some(before), Some(after)] => format!("{before:.1}% of {} before, {after:.1}% after", self.whole),
            [before, after] => format!("{:.1}% of {}", before.or(after).unwrap_or_default(), self.whole),
        }
    }
}

fn region(region: Region) -> &'static str {
    match region {
        Region::Global => "global",
        Region::Heap => "heap",
        Region::Stack => "stack",
        Region::Mapping => "mapping",
        Region::Kernel => "kernel",
        Region::Unknown => "unmapped memory",
    }
}

fn known(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Vec<(&'static str, String)> {
    facts.into_iter().filter_map(|(label, text)| Some((label, text.filter(|text| !text.is_empty())?))).collect()
}

fn line(change: &FindingChange<FindingSummary>) -> Option<Entry> {
    let latest = change.latest()?;
    let earlier = change.before.as_ref().filter(|before| before.fields != latest.fields);
    let advice = if latest.verdict == Verdict::FalseSharing { "Fix" } else { "Advice" };
    let lines = if latest.line_count > 1 { format!(", {} lines", latest.line_count) } else { String::new() };
    Some(Entry {
        kind: latest.verdict.name().replace('-', " ").to_uppercase(),
        name: latest.name.clone(),
        place: format!("{}{lines}", region(latest.region)),
        percents: [&change.before, &change.after].map(|side| side.as_ref().map(|summary| summary.percent)),
        whole: "samples",
        facts: known([
            ("Fields", Some(few(&latest.fields))),
            ("Fields before", earlier.map(|before| few(&before.fields))),
            ("Where", Some(few(&latest.sites))),
            (advice, change.after.as_ref().and_then(|after| after.fix.clone())),
        ]),
    })
}

fn pattern(change: &FindingChange<PatternSummary>) -> Option<Entry> {
    let latest = change.latest()?;
    let site = |summary: &PatternSummary| {
        let function = summary.function.as_ref()?;
        Some(summary.source.as_ref().map_or_else(|| function.clone(), |source| format!("{function} ({source})")))
    };
    let before = change.before.as_ref();
    Some(Entry {
        kind: latest.pattern.name().replace('-', " ").to_uppercase(),
        name: Some(latest.object.clone()),
        place: region(latest.region).to_owned(),
        percents: [&change.before, &change.after].map(|side| side.as_ref().map(|summary| summary.percent)),
        whole: "its program",
        facts: known([
            ("Fields", Some(few(&latest.fields))),
            ("Fields before", before.filter(|before| before.fields != latest.fields).map(|before| few(&before.fields))),
            ("Where", site(latest)),
            ("Where before", before.filter(|before| before.function != latest.function).and_then(site)),
            ("Fix", change.after.as_ref().and_then(|after| after.fix.clone())),
        ]),
    })
}

/// The loops have a part only if either recording has a finding of that kind.
pub fn parts(FindingChanges { lines, mem, .. }: &FindingChanges) -> Vec<Part> {
    match mem.lists.is_empty() {
        true => vec![Part::new(None, lines, line)],
        false => vec![
            Part::new(Some("Contended cache lines"), lines, line),
            Part::new(Some("Loops that wait for memory"), &mem.lists, pattern),
        ],
    }
}
