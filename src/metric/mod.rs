//! The language of metric formulas, which is that of `MetricExpr` in the vendors' event tables.
//!
//! A formula passes through three stages:
//!
//! 1. `parse` turns its text into an [`Expression`].
//! 2. `bind` replaces the names in it by events, constants and other metrics, which gives a [`Formula`].
//! 3. `formula` evaluates that for each row of counts.
//!
//! This module knows nothing about the machine: the caller answers such questions through an [`Environment`]. A bound
//! formula needs no tables either, so a recording can store it and be reported on another machine.

mod bind;
mod formula;
mod parse;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::bind::{BindError, Binder, Definition, Environment, Lack, MAX_REFERENCE_DEPTH, Operand};
pub use self::formula::{Formula, Input, NoValue};
pub use self::parse::Expression;

/// On POWER, a metric's events may contain a `?`. This says whether it stands for each chip or for each core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AggregationMode {
    PerChip,
    PerCore,
}

impl AggregationMode {
    /// What one instance stands for.
    pub fn noun(self) -> &'static str {
        match self {
            Self::PerChip => "chip",
            Self::PerCore => "core",
        }
    }

    /// The files of `hv_24x7/interface` whose product is the number of instances.
    pub fn factors(self) -> &'static [&'static str] {
        match self {
            Self::PerChip => &["sockets", "chipspersocket"],
            Self::PerCore => &["sockets", "chipspersocket", "coresperchip"],
        }
    }
}

/// Under which conditions a metric's events must not be put in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Constraint {
    #[serde(rename = "NO_GROUP_EVENTS")]
    Always,
    #[serde(rename = "NO_GROUP_EVENTS_NMI", alias = "NO_NMI_WATCHDOG")]
    WithWatchdog,
    #[serde(rename = "NO_GROUP_EVENTS_SMT")]
    WithSmt,
    #[serde(rename = "NO_THRESHOLD_AND_NMI")]
    WithThresholdAndWatchdog,
}

/// Parses the name of an enum's variant. The error gives the bad value and the allowed ones.
fn variant<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.into()).map_err(|error| error.to_string())
}

impl FromStr for AggregationMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        variant(text)
    }
}

impl FromStr for Constraint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        variant(text)
    }
}
