//! The results of each command, as plain data without a format.
//!
//! The analyses and commands fill these types in, and `render` turns them into text, JSON, HTML and so on. Every format
//! thus shows the same figures. A figure that could not be measured is `None` or carries a reason, and is never 0.
//!
//! Types that derive `Serialize` are written as they are by `--format json`, so their field names are part of the
//! interface.

pub mod c2c;
pub mod compare;
pub mod declaration;
pub mod doctor;
pub mod findings;
pub mod grid;
pub mod latency;
pub mod line;
pub mod list;
pub mod locality;
pub mod mem;
pub mod metric;
pub mod neighbours;
pub mod occupancy;
pub mod place;
pub mod self_test;
pub mod serve;
pub mod sharing_cost;
pub mod stat;
pub mod summary;
pub mod top;
pub mod topology;

/// The version of every `--format json` document. Keys are only ever added within one.
pub const JSON_SCHEMA: u32 = 1;

/// A list for a sentence, such as "a, b and 3 more".
pub fn first_few(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > most { format!("{shown} and {} more", names.len() - most) } else { shown }
}

/// Returns `part` as a percentage of `whole`, or 0 if `whole` is 0.
#[inline]
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
