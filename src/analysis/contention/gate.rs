//! Decides which findings fail a build under `--fail-on`, and reads the baseline of known ones.
//!
//! A finding fails if it has one of the requested verdicts, reaches the threshold, is not in the build's own tools, and
//! is not covered by the baseline. Baseline entries name fields or functions, because addresses change from build to
//! build. If nothing fails but the run could not be judged, the gate says so and does not pass.

use std::collections::BTreeSet;

use crate::report::findings::{Finding, Findings, Gate, GateOutcome, LineAccess, Verdict};

/// A baseline's entries: `counters.hits` names a field, and `count_hits+8` a function and an offset in the line.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Baseline(BTreeSet<String>);

/// Drops the indices from the text of an entry, since another run may share other elements of the same array.
fn normalised(entry: &str) -> String {
    let mut parts = entry.split('[');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| text + "[" + part.trim_start_matches(|c: char| c.is_ascii_digit()))
}

fn by_code(access: &LineAccess) -> Option<String> {
    Some(format!("{}+{}", access.function.as_ref().or(access.code.as_ref())?, access.offset))
}

/// Returns the baseline entry that would accept an access.
fn entry_for(access: &LineAccess) -> Option<String> {
    access.field.clone().map(|path| path.without_indices().to_string()).or_else(|| by_code(access))
}

impl Baseline {
    /// Reads a baseline, which has one entry on each line. `#` starts a comment at the start of a line or after a
    /// space.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let line = line.replace('\t', " ");
            let entry = line.split(" #").next().unwrap_or_default().trim().trim_matches('`');
            (!entry.is_empty() && !entry.starts_with('#')).then(|| normalised(entry))
        };
        Self(text.split(['\n', '\r']).filter_map(entry).collect())
    }

    /// Returns the entry that covers an access, if any. An entry for a variable or a member covers everything inside
    /// it, and an entry for a function covers any offset.
    fn entry_that_covers(&self, access: &LineAccess) -> Option<&String> {
        // A name can have dots of its own, as Go's `main.Metrics` does, and an entry may stop at any of them.
        let name = access.field.as_ref().map_or("", |path| &path.name);
        let qualifiers = name.match_indices('.').map(|(dot, _)| name[..dot].to_owned());
        let enclosing = access.field.iter().flat_map(|path| path.enclosing()).map(|path| path.to_string());
        let fields = qualifiers.chain(enclosing).map(|entry| normalised(&entry));
        fields.chain(by_code(access)).chain(access.function.clone()).find_map(|entry| self.0.get(&entry))
    }

    /// Whether the baseline covers all of a finding's main accesses. A new access to a known line therefore still
    /// fails.
    fn covers(&self, finding: &Finding) -> bool {
        let mut parties = finding.accesses.iter().filter(|access| is_party(access, finding)).peekable();
        parties.peek().is_some() && parties.all(|access| self.entry_that_covers(access).is_some())
    }
}

/// An access with less than one in this many of its line's samples is ignored, since it comes and goes from run to run.
const LEAST_SHARE: u64 = 20;

/// Whether an access is one of the main ones on its line. The busiest access always is.
pub fn is_party(access: &LineAccess, finding: &Finding) -> bool {
    let busiest = finding.accesses.iter().map(|access| access.samples).max().unwrap_or(0);
    access.samples * LEAST_SHARE >= finding.samples.min(busiest * LEAST_SHARE)
}

pub struct GateRequest {
    pub verdicts: Vec<Verdict>,
    pub least_percent: f64,
    pub baseline: Baseline,
}

impl GateRequest {
    /// Adds the outcome to the findings.
    pub fn apply(&self, findings: &mut Findings) {
        let mut failed = Vec::new();
        let mut accepted = Vec::new();
        let mut minor = Vec::new();
        let mut in_toolchain = Vec::new();
        for (number, finding) in
            (1..).zip(&findings.lines).filter(|(_, finding)| self.verdicts.contains(&finding.verdict))
        {
            match (self.baseline.covers(finding), finding.cost.percent >= self.least_percent) {
                _ if finding.in_toolchain => in_toolchain.push(number),
                (true, _) => accepted.push(number),
                (false, true) => failed.push(number),
                (false, false) => minor.push(number),
            }
        }
        let accesses = || findings.lines.iter().flat_map(|finding| &finding.accesses);
        for entry in &self.baseline.0 {
            let other_case = |name: &String| name != entry && name.eq_ignore_ascii_case(entry);
            if let Some(name) =
                accesses().flat_map(|access| [entry_for(access), by_code(access)]).flatten().find(other_case)
            {
                findings.notes.push(format!("The baseline has `{entry}`, but names keep their letter case: `{name}`."));
            }
        }
        let parties = |&number: &usize| {
            let finding = &findings.lines[number - 1];
            finding.accesses.iter().filter(|access| is_party(access, finding)).filter_map(entry_for)
        };
        let entries: BTreeSet<String> = failed.iter().flat_map(parties).collect();
        let outcome = match (failed.is_empty(), &findings.cannot_judge) {
            (false, _) => GateOutcome::Failed,
            (true, Some(_)) => GateOutcome::CannotJudge,
            (true, None) => GateOutcome::Passed,
        };
        let threshold = self.least_percent;
        let to_accept = entries.into_iter().collect();
        findings.gate = Some(Gate { outcome, threshold, failed, accepted, minor, in_toolchain, to_accept });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_reads_the_same_however_it_was_saved() {
        let clean = Baseline::parse("slots[].count\nmain::{closure#0}+8\n");
        assert_eq!(clean.0.len(), 2);
        assert_eq!(Baseline::parse("# known\r\n\r\n  `slots[12].count`\t# why\r main::{closure#0}+8 "), clean);
    }
}
