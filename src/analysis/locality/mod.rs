//! Says which data a program waits for, why, and where its loads and stores found their data.
//!
//! [`report`] is the default view of `mem report`. For every sampler, `patterns` finds the loops that wait for memory
//! and makes the data profile. For hardware samples, `overview` adds what they measured. In one pass, it gives each
//! sample a level (`levels`) and a function and an object (`sites`), and counts it in a histogram of latencies.
//! `annotate` describes single samples in the same terms, for `export`.
//!
//! Symbolizing is far slower than reading a sample, so all of these look each instruction up once and cache the result. perf's
//! tables for `mem` share `filter`, `symbolizer` and `numbering` with this folder.

mod annotate;
pub(super) mod filter;
pub mod gate;
mod levels;
pub(super) mod numbering;
mod overview;
mod patterns;
mod sites;
pub(super) mod symbolizer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::annotate::{Annotated, Annotator};
pub use self::filter::{Filter, Operation};
pub use self::patterns::locality as without_overview;
pub use self::symbolizer::SampleSymbolizer;
use crate::perfdata::PerfDataError;
use crate::report::locality::Locality;

/// Builds the default view of `mem report`, with up to `limit` rows in each list.
pub fn report<'a>(
    symbolizer: &'a SampleSymbolizer<'a>,
    filter: &'a Filter,
    limit: usize,
) -> Result<Locality, PerfDataError> {
    let is_measured = !symbolizer.recording.setting.sampler.is_timed();
    let overview = is_measured.then(|| overview::overview(symbolizer, filter, limit)).transpose()?;
    let mut report = patterns::locality(symbolizer, filter, limit)?;
    report.samples = overview.as_ref().map_or(report.samples, |overview| overview.samples);
    if report.examined < report.samples {
        report.notes.push(format!(
            "The findings and the data profile are based on {} samples, taken from all parts of the recording.",
            report.examined
        ));
    }
    let Some(mut overview) = overview else { return Ok(report) };
    report.notes.retain(|note| !overview.notes.contains(note));
    report.notes.splice(..0, std::mem::take(&mut overview.notes));
    Ok(Locality { overview: Some(overview), ..report })
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
