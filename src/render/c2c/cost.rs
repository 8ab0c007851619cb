//! The words for a finding's verdict and its cost, which every view uses.

use super::findings::percentage;
use crate::render::said::Said;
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

/// Says what the estimate rests on, in whole sentences. What holds for every finding is said only for the first.
pub fn explanation(finding: &Finding, said: &mut Said) -> Vec<String> {
    const NO_LATENCIES: &str =
        "The samples have no latencies, so each estimate is a cache line's share of the samples.";
    const ON_SPINNING: &str = "Spinning is waiting for another thread, and is not part of the cost.";
    let cost = finding.cost;
    let [share, low, high] = [finding.percent, cost.low, cost.high].map(percentage);
    let mut sentences = Vec::from_iter(match (cost.basis, low == high) {
        (CostBasis::Samples, _) => said.once(NO_LATENCIES).map(str::to_owned),
        (_, true) => Some(format!("The finding has {share} of the samples.")),
        (_, false) => Some(format!(
            "The finding has {share} of the samples. The cost estimate's 95% interval is {low} to {high}."
        )),
    });
    if let Some(waiting) = cost.waiting.filter(|&waiting| waiting >= LEAST_WAITING) {
        sentences.push(format!("Threads spin on it for {} of the CPU time.", percentage(waiting)));
        sentences.extend(said.once(ON_SPINNING).map(str::to_owned));
    }
    sentences
}
