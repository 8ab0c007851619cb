//! The words for a finding's verdict and its cost, which every view uses.

use super::findings::percentage;
use crate::report::findings::{CostBasis, Finding, Verdict};

/// Waiting for less than this percentage of the CPU time is not worth a sentence.
const LEAST_WAITING: f64 = 1.0;

/// In lower case, such as `minor false sharing`.
pub fn verdict(finding: &Finding) -> String {
    let kind = match finding.verdict {
        Verdict::FalseSharing if finding.mixed => "false sharing (mixed)",
        Verdict::FalseSharing => "false sharing",
        Verdict::TrueSharing => "true sharing",
        Verdict::Unknown => return "unknown".to_owned(),
    };
    if finding.minor { format!("minor {kind}") } else { kind.to_owned() }
}

/// What the cost is a share of.
pub fn whole(basis: CostBasis) -> &'static str {
    match basis {
        CostBasis::CpuTime => "CPU time",
        CostBasis::Latency => "memory latency",
        CostBasis::Samples => "memory accesses",
    }
}

pub fn estimate(finding: &Finding) -> String {
    format!("costs up to {} of {} (estimate)", percentage(finding.cost.percent), whole(finding.cost.basis))
}

/// Says what the estimate rests on, and what it means for a mixed line, in whole sentences.
pub fn explanation(finding: &Finding) -> String {
    let cost = finding.cost;
    let [share, low, high] = [finding.percent, cost.low, cost.high].map(percentage);
    let mut text = match (cost.basis, low == high) {
        (CostBasis::Samples, _) => {
            "The samples have no latencies, so the estimate is the cache line's share of the samples.".to_owned()
        }
        (_, true) => format!("The cache line has {share} of the samples."),
        (_, false) => {
            format!("The cache line has {share} of the samples. The cost estimate's 95% interval is {low} to {high}.")
        }
    };
    if let Some(waiting) = cost.waiting.filter(|&waiting| waiting >= LEAST_WAITING) {
        text += &format!(
            " Threads also spin on it for {} of the CPU time, while they wait for another thread. That time is not \
             part of the cost.",
            percentage(waiting)
        );
    }
    if finding.mixed {
        text += " Threads also need some of the same bytes, so a new layout saves only a part of the cost.";
    }
    text
}
