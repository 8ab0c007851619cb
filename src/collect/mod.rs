//! Gets counts and samples from a running Linux kernel.
//!
//! Everything that opens a perf event, traces a process or starts the user's command is here. What it collects is
//! understood by `analysis`, which needs no kernel, so that a recording gives the same report on any machine.

pub mod counters;
mod features;
pub mod refusal;
pub mod sampling;
pub mod workload;
