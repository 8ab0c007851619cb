//! Puts contended lines before the gate, and says which of their accesses a baseline must list.
//!
//! A line's samples are mostly those of the thread that waits, which need not be the one that causes the wait. So its
//! accesses are weighed in three ways, and the baseline must account for each:
//!
//! 1. All of them, which catches a new busy party.
//! 2. The writes alone, which catches a new writer beside a known reader that takes nearly all the samples.
//! 3. All but the busiest group of bytes, which catches a known field that has got a new neighbour.

use crate::analysis::gate::{Aspect, Candidate, GateRequest, Subject};
use crate::report::findings::{Finding, Findings, LineAccess, Verdict};

/// A read of bytes that belong with written ones, such as a mutex's poison flag, mostly just happens to take the wait
/// for that write. It weighs this much.
const INCIDENTAL_READ: f64 = 0.25;

fn aspects(finding: &Finding) -> Vec<Aspect> {
    let group_of = |access: &LineAccess| finding.groups.iter().position(|group| group.contains(access.offset));
    let samples_of = |group: &usize| -> u64 {
        finding.accesses.iter().filter(|access| group_of(access) == Some(*group)).map(|access| access.samples).sum()
    };
    let busiest = (0..finding.groups.len()).max_by_key(samples_of);
    let aspect = |is_part: &dyn Fn(&LineAccess) -> bool| {
        let parts = || finding.accesses.iter().enumerate().filter(|(_, access)| is_part(access));
        // A plain store may be seen without ever being waited for, and then has no samples.
        let has_samples = parts().any(|(_, access)| access.samples > 0);
        let weight = |access: &LineAccess| {
            let is_beside_writes = group_of(access).is_some_and(|group| !finding.groups[group].writers.is_empty());
            let factor = if is_beside_writes && !access.writes { INCIDENTAL_READ } else { 1.0 };
            factor * if has_samples { access.samples as f64 } else { 1.0 }
        };
        parts().map(|(index, access)| (index, weight(access))).collect()
    };
    vec![aspect(&|_| true), aspect(&|access| access.writes), aspect(&|access| group_of(access) != busiest)]
}

pub fn candidate(finding: &Finding) -> Candidate<'_> {
    let subjects = finding.accesses.iter().map(|access| Subject {
        field: access.field.as_ref(),
        is_library_field: access.is_library_field,
        region: finding.region,
        function: access.function.as_deref(),
        code: access.code.as_deref(),
        is_in_library: access.is_in_library,
        offset: Some(access.offset),
    });
    // A known line can be `unknown` in a run with fewer samples, which is no new finding.
    let accepted_as = match finding.verdict {
        Verdict::Unknown => Verdict::ALL.map(Verdict::name).to_vec(),
        verdict => vec![verdict.name()],
    };
    Candidate {
        rule: finding.verdict.name(),
        accepted_as,
        is_about_code: false,
        percent: finding.cost.percent,
        in_toolchain: finding.in_toolchain,
        subjects: subjects.collect(),
        aspects: aspects(finding),
    }
}

/// What the gate is asked, before the sampler is known.
pub struct Request {
    pub gate: GateRequest,
    /// The threshold for hardware samples, whose costs are shares of something else than the timer's.
    pub least_hardware_percent: f64,
}

/// Adds the gate's outcome to the findings.
pub fn apply(Request { mut gate, least_hardware_percent }: Request, findings: &mut Findings) {
    if !findings.sampler.is_timed() {
        gate.least_percent = least_hardware_percent;
    }
    let candidates: Vec<Candidate> = findings.lines.iter().map(candidate).collect();
    let names_rules = gate.rules.iter().any(|&rule| rule != Verdict::FalseSharing.name());
    findings.gate = Some(gate.judge(&candidates, findings.cannot_judge.is_none(), names_rules, &mut findings.notes));
}
