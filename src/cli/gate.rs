//! What the gates of `c2c`, `mem` and `compare` share: the baseline's file, and the exit statuses.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{anyhow, bail};
use clap::Args;

use super::failure::{CANNOT_JUDGE, FAILED_GATE};
use super::overwrite;
use crate::analysis::gate::{Baseline, GateRequest};
use crate::report::findings::GateOutcome;
use crate::sys::describe_error;

const MAX_BASELINE_BYTES: u64 = 1 << 20;

/// It goes beside a flag whose ID is `fail_on`.
#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct BaselineFlag {
    /// Do not fail on the findings listed in this file. A failing gate prints the lines to put in it
    #[arg(long, value_name = "FILE", requires = "fail_on")]
    baseline: Option<PathBuf>,
    /// Read once, since it may be a pipe.
    #[arg(skip)]
    text: OnceLock<String>,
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
            "the baseline {} is not UTF-8 text of at most 1 MiB\nSave it as UTF-8, with one entry on each line.",
            path.display()
        );
    }
    Ok(text.into_owned())
}

impl BaselineFlag {
    /// Refuses an `-o` that would overwrite the baseline.
    pub fn spare_from(&self, output: Option<&Path>) -> anyhow::Result<()> {
        overwrite::spare_input(output, self.baseline.as_deref(), "the baseline")
    }

    /// Reads the baseline. Returns `None` if there are no rules to fail on.
    pub fn request(&self, rules: Vec<&'static str>, least_percent: f64) -> anyhow::Result<Option<GateRequest>> {
        if let Some(path) = self.baseline.as_ref().filter(|_| self.text.get().is_none()) {
            let _ = self.text.set(read_baseline(path)?);
        }
        let baseline = self.text.get().map(|text| Baseline::parse(text)).unwrap_or_default();
        Ok((!rules.is_empty()).then_some(GateRequest { rules, least_percent, baseline }))
    }
}

pub fn exit_status(outcome: GateOutcome) -> u8 {
    match outcome {
        GateOutcome::Passed => 0,
        GateOutcome::Failed => FAILED_GATE,
        GateOutcome::CannotJudge => CANNOT_JUDGE,
    }
}
