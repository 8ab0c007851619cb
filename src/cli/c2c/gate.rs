//! The flags of `c2c --fail-on`.

use clap::Args;

use crate::analysis::contention::gate::Request;
use crate::cli::flags::{one_of, percentage};
use crate::cli::gate::BaselineFlag;
use crate::report::findings::{HARDWARE_MINOR_PERCENT, MINOR_PERCENT, Verdict};

/// The default of `compare --threshold`, in percent of a program's samples.
pub const DEFAULT_THRESHOLD: f64 = 1.0;
pub const VERDICTS: [(&str, Verdict); 3] = [
    (Verdict::FalseSharing.name(), Verdict::FalseSharing),
    (Verdict::TrueSharing.name(), Verdict::TrueSharing),
    (Verdict::Unknown.name(), Verdict::Unknown),
];

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct GateFlags {
    /// Act as a gate for CI: exit with 3 if a finding has one of these verdicts, and with 4 if the run cannot be judged
    #[arg(long, value_name = "VERDICTS", value_delimiter = ',', ignore_case = true, value_parser = one_of(&VERDICTS))]
    fail_on: Vec<Verdict>,
    /// Do not fail on a finding whose estimated cost is below this [default: 10%, or 1% for hardware samples]
    #[arg(long, value_name = "PERCENT", requires = "fail_on", value_parser = percentage)]
    threshold: Option<f64>,
    #[command(flatten)]
    pub baseline: BaselineFlag,
}

impl GateFlags {
    pub fn is_wanted(&self) -> bool {
        !self.fail_on.is_empty()
    }

    pub fn request(&self) -> anyhow::Result<Option<Request>> {
        let rules = self.fail_on.iter().map(|verdict| verdict.name()).collect();
        let gate = self.baseline.request(rules, self.threshold.unwrap_or(MINOR_PERCENT))?;
        Ok(gate.map(|gate| Request { gate, least_hardware_percent: self.threshold.unwrap_or(HARDWARE_MINOR_PERCENT) }))
    }
}
