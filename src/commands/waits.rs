//! What `summary` learns from timer samples: how much of the time waits for memory, and how much for other threads.
//!
//! It is the headline of `mem` and that of `c2c`, from the same code, on one recording.

use std::error::Error;

use crate::analysis::contention;
use crate::analysis::locality::{self, Filter, SampleSymbolizer};
use crate::collect::sampling::Outcome;
use crate::program::Symbolizer;
use crate::recording::Recording;
use crate::report::findings::MINOR_PERCENT;
use crate::report::summary::Waits;
use crate::symbols::Search;

/// Where a part of the run was out of sight, a large share is still worth showing, but a small one proves nothing.
fn unless_in_doubt(percent: f64, doubt: Option<String>) -> Result<f64, String> {
    doubt.filter(|_| percent < MINOR_PERCENT).map_or(Ok(percent), Err)
}

fn analyse(Outcome { file, capture, .. }: Outcome) -> Result<Waits, Box<dyn Error>> {
    let recording = Recording::open(file.ok_or("the recording was not kept")?, None)?;
    shares(Symbolizer::new(&recording, Search::default()).with_open_binaries(capture.binaries_of(&recording.tasks)))
}

fn shares(symbolizer: Symbolizer) -> Result<Waits, Box<dyn Error>> {
    let findings = contention::findings(&symbolizer, symbolizer.recording.setting.line_size, &[])?;
    let locality = locality::report(&SampleSymbolizer::new(symbolizer), &Filter::default(), 0)?;
    let too_few =
        || locality.beyond_l2_percent.is_none().then(|| "There are too few samples. Run for longer.".to_owned());
    Ok(Waits {
        beyond_l2: unless_in_doubt(
            locality.beyond_l2_percent.unwrap_or(0.0),
            locality.cannot_judge.clone().or_else(too_few),
        ),
        contention: unless_in_doubt(findings.cost_percent(), findings.why_absence_is_no_proof()),
    })
}

/// A recording that failed costs only these figures, which then say why they are missing.
pub fn of(recorded: Result<Outcome, impl Error + 'static>) -> Waits {
    recorded.map_err(Box::from).and_then(analyse).unwrap_or_else(|error| {
        let reason = format!("The timer could not sample the run: {error}");
        Waits { beyond_l2: Err(reason.clone()), contention: Err(reason) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The two shares of a stored recording, rounded, and the command to run next.
    fn of_stored(name: &str) -> ([Result<u32, String>; 2], &'static str) {
        let path = format!("{}/tests/fixtures/{name}.data", env!("CARGO_MANIFEST_DIR"));
        let recording = Recording::open(std::fs::File::open(path).unwrap(), None).unwrap();
        let waits = shares(Symbolizer::new(&recording, Search::default())).unwrap();
        let next = waits.next_step().0;
        ([waits.beyond_l2, waits.contention].map(|share| share.map(|percent| percent.round() as u32)), next)
    }

    #[test]
    fn a_slow_loop_waits_for_memory_and_false_sharing_for_other_threads() {
        assert_eq!(of_stored("samples-3/rust-scattered"), ([Ok(97), Ok(0)], "mem"));
        assert_eq!(of_stored("samples-3/cpp-sharing"), ([Ok(0), Ok(63)], "c2c"));
    }

    #[test]
    fn threads_that_never_ran_together_have_a_reason_and_not_a_share_of_zero() {
        let ([_, contention], next) = of_stored("samples-1/one-cpu");
        assert!(contention.is_err() && next == "mem", "{contention:?}");
    }
}
