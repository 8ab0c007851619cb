//! Puts the findings of `mem` before the gate.
//!
//! A finding is one pattern of one loop on one object, so its entries name all three: `strided: grid[] in transpose`.
//! Its fields are read from the loop's code and not from samples, so they do not come and go, and a baseline must list
//! every one.

use crate::analysis::gate::{Candidate, GateRequest, Subject};
use crate::report::findings::Gate;
use crate::report::locality::{Finding, Locality};

pub fn candidate(finding: &Finding) -> Candidate<'_> {
    let unnamed = finding.fields.is_empty().then_some(None);
    let subjects = finding.fields.iter().map(Some).chain(unnamed).map(|field| Subject {
        field,
        is_library_field: false,
        region: finding.region,
        function: finding.function.as_deref(),
        code: finding.code.as_deref(),
        is_in_library: false,
        offset: None,
    });
    let subjects: Vec<Subject> = subjects.collect();
    Candidate {
        rule: finding.pattern.name(),
        accepted_as: vec![finding.pattern.name()],
        is_about_code: true,
        percent: finding.percent,
        in_toolchain: finding.in_toolchain,
        aspects: (0..subjects.len()).map(|index| vec![(index, 1.0)]).collect(),
        subjects,
    }
}

/// Remarks on the baseline are added to the report's notes.
pub fn judge(request: &GateRequest, report: &mut Locality) -> Gate {
    let candidates: Vec<Candidate> = report.findings.iter().map(candidate).collect();
    request.judge(&candidates, report.cannot_judge.is_none(), true, &mut report.notes)
}
