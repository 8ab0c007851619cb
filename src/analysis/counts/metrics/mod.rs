//! Finds the metrics that the names after `-M` stand for, and binds their formulas to events.
//!
//! A [`Selector`] looks each name up in the vendor's tables, and then among percache's own `cache` metrics, which are
//! called portable because they have a definition for each vendor. Binding replaces each name in a formula by a
//! constant, by another metric's formula, or by a numbered *term* that stands for an event.
//!
//! The terms come from an [`EventSource`]. One source resolves events on this machine, and another finds them in a
//! recording, so `stat -M` and `stat report -M` share all the rest. A metric that lacks an event is kept, with the
//! reason, so that the report can say why it has no value.

mod names;
mod select;

pub use self::select::{BoundMetric, EventSource, MetricError, MetricOptions, Selector};

/// More chips or cores than any POWER machine has.
pub const MAX_INSTANCES: u32 = 4096;
