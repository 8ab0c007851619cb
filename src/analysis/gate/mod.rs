//! Decides which findings fail a build under `--fail-on`, for `c2c` and `mem` alike.
//!
//! A finding fails if it has one of the requested rules, reaches the threshold, is not in the build's own tools, and is
//! not accepted by the baseline. If nothing fails but the run could not be judged, the gate says so and does not pass.
//!
//! The hard part is a baseline that holds. Sampling sees a different mix of a finding's accesses in each run, so any
//! single cut between the accesses that count and those that do not is crossed by chance. There are therefore two cuts,
//! far apart: an access is *printed* from a twentieth of the weight, and is *required* only once it surely has a tenth.
//! The same goes for whole findings: entries are also printed for those that have a quarter of the threshold.

mod baseline;
mod subject;

pub use self::baseline::Baseline;
use self::baseline::Matcher;
pub use self::subject::Subject;
use crate::report::findings::{Gate, GateOutcome};
use crate::sorting::{OrderBy, SortedMap, SortedSet};

const PRINTED_SHARE: f64 = 0.05;
const REQUIRED_SHARE: f64 = 0.1;
/// A weight is a count of samples, and surely has a share if it has it less this many standard errors.
const STANDARD_ERRORS: f64 = 2.0;
/// Many small accesses can make a finding between them. So the same two cuts exist for all that is left out together.
const MOST_UNPRINTED: f64 = 0.1;
const MOST_UNLISTED: f64 = 1.0 / 3.0;
/// Entries are printed for a finding that has this much of the threshold. How many threads happen to run at once can
/// change a cost severalfold, so the next run may take it over.
const NEAR_THRESHOLD: f64 = 0.25;

/// A finding, as far as the gate is concerned.
pub struct Candidate<'a> {
    /// Its verdict or pattern.
    pub rule: &'static str,
    /// The rules whose entries accept it, which include its own.
    pub accepted_as: Vec<&'static str>,
    /// It is a fault of one loop, and the same data may be used well elsewhere.
    pub is_about_code: bool,
    /// The figure that the threshold applies to.
    pub percent: f64,
    pub in_toolchain: bool,
    pub subjects: Vec<Subject<'a>>,
    /// The baseline must account for each of these.
    pub aspects: Vec<Aspect>,
}

/// A weight for some of a finding's subjects, each given by its index.
pub type Aspect = Vec<(usize, f64)>;

impl Candidate<'_> {
    /// Sums the weights of the chosen subjects by their entry, heaviest first. `None` gathers those that have none.
    fn by_entry(&self, aspect: &Aspect, is_chosen: &dyn Fn(usize) -> bool) -> Vec<(Option<String>, f64)> {
        let mut sums = SortedMap::new();
        for &(index, weight) in aspect.iter().filter(|(index, _)| is_chosen(*index)) {
            *sums.entry(self.subjects[index].entry(self.is_about_code)).or_default() += weight;
        }
        let mut sums: Vec<(Option<String>, f64)> = sums.into_iter().collect();
        sums.order_by(|(_, one), (_, other)| other.total_cmp(one));
        sums
    }

    /// The entries that accept it in this run and in the next. `None` is among them if one cannot be written.
    fn entries(&self) -> SortedSet<Option<String>> {
        let mut entries = SortedSet::new();
        for aspect in &self.aspects {
            let whole = total(aspect);
            let mut left = whole;
            for (entry, weight) in self.by_entry(aspect, &|_| true) {
                if weight >= PRINTED_SHARE * whole || left > MOST_UNPRINTED * whole {
                    entries.insert(entry);
                    left -= weight;
                }
            }
        }
        entries
    }

    /// The names that tell it from other findings, and stay the same from run to run. It may have none.
    pub fn identity(&self) -> Vec<String> {
        self.entries().into_iter().flatten().collect()
    }

    /// `is_listed` says for each subject whether an entry matches it.
    fn is_accepted(&self, is_listed: &[bool]) -> bool {
        let is_accounted_for = |aspect: &Aspect| {
            let (whole, unlisted) = (total(aspect), self.by_entry(aspect, &|index| !is_listed[index]));
            let is_required = |weight: f64| weight - STANDARD_ERRORS * weight.sqrt() >= REQUIRED_SHARE * whole;
            let weights = || unlisted.iter().map(|(_, weight)| *weight);
            weights().sum::<f64>() <= MOST_UNLISTED * whole && !weights().any(is_required)
        };
        is_listed.contains(&true) && self.aspects.iter().all(is_accounted_for)
    }

    fn matchers(&self) -> impl Iterator<Item = Matcher<'_>> {
        self.subjects.iter().map(|subject| Matcher::new(subject, &self.accepted_as))
    }
}

fn total(aspect: &Aspect) -> f64 {
    aspect.iter().map(|(_, weight)| weight).sum()
}

pub struct GateRequest {
    /// The verdicts or patterns to fail on, by name.
    pub rules: Vec<&'static str>,
    pub least_percent: f64,
    pub baseline: Baseline,
}

impl GateRequest {
    /// Judges a run's findings, which are numbered from 1. With `names_rules`, each printed entry starts with its rule,
    /// so that it accepts no other. Remarks on the baseline are added to `notes`.
    pub fn judge(&self, findings: &[Candidate], is_judged: bool, names_rules: bool, notes: &mut Vec<String>) -> Gate {
        let mut gate = Gate { threshold: self.least_percent, ..Gate::default() };
        let mut is_used = vec![false; self.baseline.entries().len()];
        let names_field = self.entries_for_fields(findings);
        let mut to_accept = SortedSet::new();
        for (number, finding) in (1..).zip(findings) {
            let is_listed = self.listed_subjects(finding, &names_field, &mut is_used);
            if !self.rules.contains(&finding.rule) {
                continue;
            } else if finding.in_toolchain {
                gate.in_toolchain.push(number);
                continue;
            } else if finding.is_accepted(&is_listed) {
                gate.accepted.push(number);
                continue;
            } else if finding.percent >= self.least_percent {
                gate.failed.push(number);
            } else {
                gate.minor.push(number);
                if finding.percent < NEAR_THRESHOLD * self.least_percent {
                    continue;
                }
                gate.near_threshold.push(number);
            }
            let entries = finding.entries();
            gate.without_entry.extend(entries.contains(&None).then_some(number));
            let with_rule = |entry| if names_rules { format!("{}: {entry}", finding.rule) } else { entry };
            to_accept.extend(entries.into_iter().flatten().map(with_rule));
        }
        if gate.failed.is_empty() {
            gate.outcome = if is_judged { GateOutcome::Passed } else { GateOutcome::CannotJudge };
            gate.without_entry.clear();
        } else {
            gate.outcome = GateOutcome::Failed;
            gate.to_accept = to_accept.into_iter().collect();
        }
        let unused = self.baseline.entries().iter().zip(is_used).filter(|(_, is_used)| !is_used);
        gate.unmatched = unused.map(|(entry, _)| entry.clone()).collect();
        notes.extend(wrong_cases(&gate.unmatched, findings));
        gate
    }

    /// Says for each entry whether it names a field of this run. In Java, `Counter.count` can be both a field and a
    /// method, and the entry for the field must not accept all that the method touches.
    fn entries_for_fields(&self, findings: &[Candidate]) -> Vec<bool> {
        let matchers: Vec<Matcher> = findings.iter().flat_map(Candidate::matchers).collect();
        let names_field = |entry: &String| entry.contains('.') && matchers.iter().any(|it| it.matches_data(entry));
        self.baseline.entries().iter().map(names_field).collect()
    }

    /// Says for each subject whether an entry matches it, and marks the entries that do in `is_used`.
    fn listed_subjects(&self, finding: &Candidate, names_field: &[bool], is_used: &mut [bool]) -> Vec<bool> {
        let is_listed = |matcher: Matcher| {
            let matches = |(entry, &is_field): (&String, &bool)| {
                if is_field { matcher.matches_data(entry) } else { matcher.matches(entry) }
            };
            let marks = self.baseline.entries().iter().zip(names_field).map(matches).zip(is_used.iter_mut());
            marks.filter(|(matches, _)| *matches).map(|(_, mark)| *mark = true).count() > 0
        };
        finding.matchers().map(is_listed).collect()
    }
}

/// Returns a note for each entry that would match but for its letter case. `hits` and `Hits` can be two fields, so
/// such an entry accepts nothing.
fn wrong_cases(unmatched: &[String], findings: &[Candidate]) -> Vec<String> {
    let mut spellings = SortedMap::new();
    for finding in findings.iter().filter(|_| !unmatched.is_empty()) {
        for (matcher, subject) in finding.matchers().map(Matcher::ignoring_case).zip(&finding.subjects) {
            for entry in unmatched.iter().filter(|entry| matcher.matches(entry)) {
                let spelling = matcher.code_like(entry).cloned().or_else(|| subject.entry(finding.is_about_code));
                spellings.extend(spelling.map(|spelling| (entry, spelling)));
            }
        }
    }
    let note = |(entry, name)| {
        format!(
            "The baseline has `{entry}`, which matches nothing because names are case-sensitive. Did you mean `{name}`?"
        )
    };
    spellings.into_iter().map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::subject::tests::on_heap;
    use super::*;
    use crate::field_path::FieldPath;

    fn finding(subject: Subject) -> Candidate {
        Candidate {
            rule: "false-sharing",
            accepted_as: vec!["false-sharing"],
            is_about_code: false,
            percent: 50.0,
            in_toolchain: false,
            subjects: vec![subject],
            aspects: vec![vec![(0, 100.0)]],
        }
    }

    #[test]
    fn the_entry_of_a_field_does_not_accept_a_method_of_the_same_name() {
        let (known, new) = (FieldPath::parse("Counter.count"), FieldPath::parse("Totals.hits"));
        let findings = [finding(on_heap(Some(&known), "Counter.add")), finding(on_heap(Some(&new), "Counter.count"))];
        let failed = |baseline| {
            let baseline = Baseline::parse(baseline);
            let request = GateRequest { rules: vec!["false-sharing"], least_percent: 10.0, baseline };
            request.judge(&findings, true, false, &mut Vec::new()).failed
        };
        assert_eq!([failed("Counter.count"), failed("Counter.add")], [[2], [2]]);
        assert!(failed("Counter.count\nTotals.hits in Counter.count").is_empty());
    }
}
