//! The findings of `doctor`.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub cpu_id: Option<String>,
    pub event_tables: Vec<String>,
    pub tables_from_kernel: Option<&'static str>,
    pub perf_event_paranoid: Option<i32>,
    pub capabilities: Vec<&'static str>,
    pub pmus: Vec<String>,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    /// A stable key for scripts.
    pub name: &'static str,
    pub title: &'static str,
    pub works: bool,
    /// What was found, or what is in the way and how to fix that.
    pub detail: Option<String>,
}
