//! Compares the findings of `mem` in two recordings of samples.
//!
//! A finding is one pattern of one loop on one object, and is matched with at most one of the same pattern. First those
//! are paired that have the same data in the same function. What is left is paired by its data alone, so that a loop
//! which was renamed or inlined is still there. A loop whose pattern has changed is both gone and new.

use super::findings::without_crate;
use crate::report::compare::{ChangeLists, FindingChange, PatternChanges, PatternSummary};
use crate::report::findings::ProgramSummary;
use crate::report::locality::{Finding, Locality};
use crate::sorting::SortedSet;

/// The faults that `mem` finds in one recording.
pub struct Loops {
    /// Worst first.
    findings: Vec<Finding>,
    pub(super) cannot_judge: Option<String>,
}

impl Loops {
    /// `chosen` are the programs that the user named. Without any, all count but the toolchain.
    pub fn new(Locality { mut findings, cannot_judge, .. }: Locality, chosen: Option<&[ProgramSummary]>) -> Self {
        let is_wanted = |finding: &Finding| match chosen {
            Some(programs) => programs.iter().flat_map(|program| &program.pids).any(|pid| finding.pids.contains(pid)),
            None => !finding.in_toolchain,
        };
        findings.retain(|finding| finding.pattern.is_fault() && is_wanted(finding));
        Self { findings, cannot_judge }
    }
}

/// Whether two findings are about the same data, by the most exact name that both have. `None` if they have none.
fn is_same_data(one: &Finding, other: &Finding, programs: &SortedSet<String>) -> Option<bool> {
    let names = |finding: &'_ Finding| [finding.type_name.clone(), finding.variable.clone()];
    let mut pairs = names(one).into_iter().zip(names(other)).filter_map(|(one, other)| one.zip(other));
    pairs.next().map(|(one, other)| without_crate(&one, programs) == without_crate(&other, programs))
}

fn is_same_code(one: &Finding, other: &Finding, programs: &SortedSet<String>) -> bool {
    // Two builds often have different file names, so only the offset of an instruction is compared.
    let offset = |finding: &Finding| Some(finding.code.as_ref()?.rsplit_once('+')?.1.to_owned());
    match (&one.function, &other.function) {
        (Some(one), Some(other)) => without_crate(one, programs) == without_crate(other, programs),
        // Generated code has no offset either. Its findings are then told apart only by their kind of memory.
        _ => offset(one) == offset(other) && one.region == other.region,
    }
}

fn summary(finding: &Finding) -> PatternSummary {
    PatternSummary {
        pattern: finding.pattern,
        object: finding.object.clone(),
        region: finding.region,
        fields: finding.fields.iter().map(ToString::to_string).collect(),
        function: finding.function.clone().or_else(|| finding.code.clone()),
        source: finding.source.clone(),
        samples: finding.samples,
        percent: finding.percent,
        working_set_bytes: finding.working_set_bytes,
        fix: finding.fix.clone(),
    }
}

pub(super) fn compare_patterns(before: &Loops, after: &Loops) -> PatternChanges {
    let all = before.findings.iter().chain(&after.findings);
    let programs = all.filter_map(|finding| Some(finding.program.as_ref()?.replace('-', "_"))).collect();
    let mut gone: Vec<&Finding> = before.findings.iter().collect();
    let mut partners: Vec<Option<&Finding>> = vec![None; after.findings.len()];
    for needs_same_code in [true, false] {
        for (new, partner) in after.findings.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
            let is_partner = |old: &&Finding| match is_same_data(old, new, &programs) {
                _ if old.pattern != new.pattern => false,
                same_data if needs_same_code => same_data != Some(false) && is_same_code(old, new, &programs),
                same_data => same_data == Some(true),
            };
            *partner = gone.iter().position(is_partner).map(|position| gone.remove(position));
        }
    }
    let change = |before: Option<&Finding>, after: Option<&Finding>| FindingChange {
        before: before.map(summary),
        after: after.map(summary),
    };
    let changes = partners.into_iter().zip(&after.findings).map(|(old, new)| change(old, Some(new)));
    let (still_there, new) = changes.partition(|change| change.before.is_some());
    PatternChanges {
        lists: ChangeLists { new, gone: gone.into_iter().map(|old| change(Some(old), None)).collect(), still_there },
        cannot_judge: FindingChange { before: before.cannot_judge.clone(), after: after.cannot_judge.clone() },
    }
}
