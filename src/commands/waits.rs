//! What `summary` learns from timer samples: how much of the time waits for memory, and how much for other threads.
//!
//! It is the headline of `mem` and that of `c2c`, from the same code, on one recording.

use std::error::Error;

use crate::analysis::contention;
use crate::analysis::locality::{self, Filter, SampleSymbolizer};
use crate::collect::sampling::Outcome;
use crate::program::Symbolizer;
use crate::recording::Recording;
use crate::report::findings::Findings;
use crate::report::summary::Waits;
use crate::symbols::Search;

/// Adds up the costs of the contended lines. Each is a share of its own program, so it is weighted by that program's
/// part of the run. A total of 0 is given only if the samples could have shown a line.
fn contention_percent(findings: &Findings) -> Result<f64, String> {
    if let Some(reason) = findings.why_absence_is_no_proof().filter(|_| findings.lines.is_empty()) {
        return Err(reason);
    }
    let (mut lost, mut all) = (0.0, 0.0);
    for program in &findings.programs {
        let own = findings.lines.iter().filter(|line| line.pids.first().is_some_and(|pid| program.pids.contains(pid)));
        let seconds = program.cpu_seconds.unwrap_or(0.0);
        lost += seconds * own.fold(0.0, |sum, line| sum + line.cost.percent).min(100.0);
        all += seconds;
    }
    if all > 0.0 { Ok(lost / all) } else { Err("There are no samples. Run for longer.".to_owned()) }
}

fn analyse(Outcome { file, capture, .. }: Outcome) -> Result<Waits, Box<dyn Error>> {
    let recording = Recording::open(file.ok_or("it was not kept")?, None)?;
    let symbolizer =
        Symbolizer::new(&recording, Search::default()).with_open_binaries(capture.binaries_of(&recording.tasks));
    let findings = contention::findings(&symbolizer, recording.setting.line_size, &[])?;
    let locality = locality::report(&SampleSymbolizer::new(symbolizer), &Filter::default(), 0)?;
    let unknown =
        || locality.cannot_judge.clone().unwrap_or_else(|| "There are too few samples. Run for longer.".into());
    Ok(Waits { beyond_l2: locality.beyond_l2_percent.ok_or_else(unknown), contention: contention_percent(&findings) })
}

/// A recording that failed costs only these figures, which then say why they are missing.
pub fn of(recorded: Result<Outcome, impl Error + 'static>) -> Waits {
    recorded.map_err(Box::from).and_then(analyse).unwrap_or_else(|error| {
        let reason = format!("The timer could not sample the run: {error}");
        Waits { beyond_l2: Err(reason.clone()), contention: Err(reason) }
    })
}
