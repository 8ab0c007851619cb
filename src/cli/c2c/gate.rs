//! The flags of `c2c --fail-on`.

use clap::Args;

use crate::analysis::gate::GateRequest;
use crate::cli::flags::{one_of, percentage};
use crate::cli::gate::BaselineFlag;
use crate::report::findings::Verdict;

pub const DEFAULT_THRESHOLD: f64 = 1.0;
pub const VERDICTS: [(&str, Verdict); 3] = [
    (Verdict::FalseSharing.name(), Verdict::FalseSharing),
    (Verdict::TrueSharing.name(), Verdict::TrueSharing),
    (Verdict::Unknown.name(), Verdict::Unknown),
];

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct GateFlags {
    /// Exit with 3 on a finding with one of these verdicts, and with 4 if the run cannot be judged
    #[arg(long, value_name = "VERDICTS", value_delimiter = ',', ignore_case = true, value_parser = one_of(&VERDICTS))]
    fail_on: Vec<Verdict>,
    /// Let a line pass that has less than this share of its program's samples [default: 1%]
    #[arg(long, value_name = "PERCENT", requires = "fail_on", value_parser = percentage)]
    threshold: Option<f64>,
    #[command(flatten)]
    pub baseline: BaselineFlag,
}

impl GateFlags {
    pub fn is_wanted(&self) -> bool {
        !self.fail_on.is_empty()
    }

    pub fn request(&self) -> anyhow::Result<Option<GateRequest>> {
        let rules = self.fail_on.iter().map(|verdict| verdict.name()).collect();
        self.baseline.request(rules, self.threshold.unwrap_or(DEFAULT_THRESHOLD))
    }
}
