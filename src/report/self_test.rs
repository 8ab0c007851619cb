//! What `doctor --self-test` found.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct SelfTest {
    pub trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Agrees,
    Disagrees,
    NotTested,
}

#[derive(Debug, Serialize)]
pub struct Trial {
    /// A stable key for scripts.
    pub name: String,
    pub title: String,
    pub outcome: Outcome,
    /// What was measured and expected, or why nothing was.
    pub detail: String,
}

impl SelfTest {
    pub fn count(&self, outcome: Outcome) -> usize {
        self.trials.iter().filter(|trial| trial.outcome == outcome).count()
    }
}
