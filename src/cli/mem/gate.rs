//! The flags of `mem --fail-on`.

use clap::Args;
use clap::builder::PossibleValuesParser;

use crate::analysis::gate::GateRequest;
use crate::cli::flags::percentage;
use crate::cli::gate::BaselineFlag;
use crate::report::findings::MINOR_PERCENT;
use crate::report::locality::Pattern;

/// Stands for every pattern that is a fault.
const ANY: &str = "any";

fn pattern_names() -> PossibleValuesParser {
    PossibleValuesParser::new([ANY].into_iter().chain(Pattern::ALL.map(Pattern::name)))
}

#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct GateFlags {
    /// Act as a gate for CI: exit with 3 if a finding has one of these patterns, and with 4 if the run cannot be judged.
    /// `any` means every pattern except streaming
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',', ignore_case = true, value_parser = pattern_names())]
    fail_on: Vec<String>,
    /// Do not fail on a finding with less than this share of its program's time or load latency [default: 10%]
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
        let is_given = |name: &str| self.fail_on.iter().any(|word| word.eq_ignore_ascii_case(name));
        let wanted =
            Pattern::ALL.into_iter().filter(|pattern| is_given(pattern.name()) || pattern.is_fault() && is_given(ANY));
        self.baseline.request(wanted.map(Pattern::name).collect(), self.threshold.unwrap_or(MINOR_PERCENT))
    }
}
