//! The value of every counter at one instant.
//!
//! The values are neither scaled nor summed, so that any grouping can be applied to them later.

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::machine::process::CpuTime;

/// One counter's totals since the start of the run. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub value: u64,
    /// For how long the event was enabled.
    pub enabled: u64,
    /// For how long the event was really counting. This is less than `enabled` if it had to share the hardware with
    /// other events, which is called multiplexing.
    pub running: u64,
}

impl Count {
    #[inline(always)]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value.saturating_add(other.value),
            enabled: self.enabled.saturating_add(other.enabled),
            running: self.running.saturating_add(other.running),
        }
    }

    pub fn coverage(self) -> f64 {
        crate::report::stat::coverage(self.running, self.enabled)
    }

    /// Returns the value, extrapolated over the time that the event spent waiting for a hardware counter.
    #[inline(always)]
    pub fn scaled(self) -> u64 {
        match self.running {
            0 => 0,
            running if running >= self.enabled => self.value,
            running => (self.value as f64 * self.enabled as f64 / running as f64) as u64,
        }
    }
}

/// What the counts lack because the kernel dropped counters, as it does for a setuid program. Recordings store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dropped {
    /// The work of some program that the command started.
    Part,
    /// The command's own process, or most of its work. What is left is no measure of the command.
    Command,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Nanoseconds since the start of the run.
    pub time: u64,
    /// The nanoseconds of `time` for which counting was switched on.
    pub counting_time: u64,
    /// Indexed by the event's position in the plan, and then as [`Plan::sites`] is.
    pub counts: Vec<Vec<Count>>,
    /// Whether this is the last reading of its run.
    pub last: bool,
    /// The CPU time that a command used, once it has ended.
    pub command_time: Option<CpuTime>,
    /// A command's status, once it has ended. As in the shell, a signal gives 128 plus its number.
    pub exit_status: Option<u8>,
    /// Whether the run ended before its command had finished by itself, as with `--timeout` or Ctrl-C.
    pub stopped: bool,
    pub dropped: Option<Dropped>,
}

impl Reading {
    pub fn zero(plan: &Plan) -> Self {
        let counts = plan.events.iter().map(|event| vec![Count::default(); plan.sites(event).len()]);
        Self { counts: counts.collect(), ..Self::default() }
    }
}

/// Counters never see the start of a command before `exec`, nor the freeing of its memory. So a command must use
/// this many times the CPU time that was counted, and this many nanoseconds more, to prove that they were dropped.
const UNSEEN_FACTOR: u64 = 4;
const UNSEEN_NANOSECONDS: u64 = 20_000_000;

/// Whether the counters ran for only a small part of a command's CPU time. That proves a loss only if they were on
/// from the command's start to its end, on every CPU, and followed its children.
pub fn misses_most(plan: &Plan, run: &Reading) -> bool {
    let counters = plan.events.iter().zip(&run.counts).filter(|(event, _)| event.encoding.tool().is_none());
    let times = counters.map(|(_, counts)| counts.iter().map(|count| count.enabled).fold(0, u64::saturating_add));
    let seen = times.max().filter(|&seen| seen > 0);
    run.command_time.zip(seen).is_some_and(|(used, seen)| {
        used.user.saturating_add(used.system) > seen.saturating_mul(UNSEEN_FACTOR).saturating_add(UNSEEN_NANOSECONDS)
    })
}
