//! Where and when a recording was made, which tells the recordings of a fleet apart.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::features::{self, Features};
use crate::machine::policy;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub host: Option<String>,
    /// In microseconds since 1970.
    pub began: Option<u64>,
}

impl Provenance {
    pub fn here_and_now() -> Self {
        let began = SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_micros() as u64);
        Self { host: policy::host_name(), began }
    }

    /// Of a recording that has no private block.
    pub fn of_foreign(features: &Features) -> Self {
        Self { host: features.string(features::HOST), began: None }
    }
}
