//! The flags of `c2c --fail-on`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{anyhow, bail};
use clap::Args;

use crate::analysis::contention::gate::{Baseline, GateRequest};
use crate::cli::failure::{CANNOT_JUDGE, FAILED_GATE};
use crate::cli::flags::{one_of, percentage};
use crate::report::findings::{GateOutcome, Verdict};
use crate::sys::describe_error;

pub const DEFAULT_THRESHOLD: f64 = 1.0;
const MAX_BASELINE_BYTES: u64 = 1 << 20;
pub const VERDICTS: [(&str, Verdict); 3] =
    [("false-sharing", Verdict::FalseSharing), ("true-sharing", Verdict::TrueSharing), ("unknown", Verdict::Unknown)];

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct GateFlags {
    /// Exit with 3 on a finding with one of these verdicts, and with 4 if the run cannot be judged
    #[arg(long, value_name = "VERDICTS", value_delimiter = ',', ignore_case = true, value_parser = one_of(&VERDICTS))]
    fail_on: Vec<Verdict>,
    /// Let a line pass that has less than this share of its program's samples [default: 1%]
    #[arg(long, value_name = "PERCENT", requires = "fail_on", value_parser = percentage)]
    threshold: Option<f64>,
    /// Let the findings pass that this file lists, by field or as FUNCTION+OFFSET
    #[arg(long, value_name = "FILE", requires = "fail_on")]
    pub baseline: Option<PathBuf>,
    /// Read once, since it may be a pipe.
    #[arg(skip)]
    baseline_text: OnceLock<String>,
}

fn read_baseline(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BASELINE_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        anyhow!(
            "the baseline {} cannot be read: {}\nCheck the path after --baseline.",
            path.display(),
            describe_error(&error)
        )
    })?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if bytes.len() as u64 > MAX_BASELINE_BYTES || is_malformed || text.contains('\0') {
        bail!(
            "the baseline {} is not UTF-8 text of at most 1 MiB\nGive it one field, or FUNCTION+OFFSET, a line.",
            path.display()
        );
    }
    Ok(text.into_owned())
}

impl GateFlags {
    pub fn is_wanted(&self) -> bool {
        !self.fail_on.is_empty()
    }

    pub fn request(&self) -> anyhow::Result<Option<GateRequest>> {
        if let Some(path) = self.baseline.as_ref().filter(|_| self.baseline_text.get().is_none()) {
            let _ = self.baseline_text.set(read_baseline(path)?);
        }
        Ok(self.is_wanted().then(|| GateRequest {
            verdicts: self.fail_on.clone(),
            least_percent: self.threshold.unwrap_or(DEFAULT_THRESHOLD),
            baseline: self.baseline_text.get().map(|text| Baseline::parse(text)).unwrap_or_default(),
        }))
    }
}

pub fn exit_status(outcome: GateOutcome) -> u8 {
    match outcome {
        GateOutcome::Passed => 0,
        GateOutcome::Failed => FAILED_GATE,
        GateOutcome::CannotJudge => CANNOT_JUDGE,
    }
}
