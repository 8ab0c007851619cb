//! Decides whether a recording can be shown in a grouping.
//!
//! A grouping that the user asks for and the file cannot give is an error. If the file cannot give its own recorded
//! grouping, as when perf left the topology out of a pipe, the nearest one is used and a note says so.

use super::{Replay, ReplayError};
use crate::analysis::counts::Plan;
use crate::machine::{Cache, CacheLabel, CacheLevel, CacheType, Grouping, GroupingError, Scopes, Topology};

/// Why a recording cannot give rows for some grouping.
struct Obstacle {
    cause: String,
    advice: &'static str,
}

impl Replay {
    /// Why the recording cannot give rows for this grouping, if it cannot.
    fn obstacle(&self, grouping: Grouping) -> Option<Obstacle> {
        let (plan, topology) = (&self.plan, &self.machine.topology);
        let (cause, advice) = match grouping {
            Grouping::Global => return None,
            Grouping::Thread if plan.separate_threads => return None,
            Grouping::Thread => ("its threads were not counted separately", "Record with --per-thread, -p or -t."),
            _ if counts_on_any_cpu(plan) => (
                "its counts were not kept separately for each CPU",
                "Record with -a, or with a grouping such as --per-cache.",
            ),
            Grouping::Cpu => return None,
            _ if topology.cpus.is_empty() => ("it does not describe its machine", "Use -A for a row for each CPU."),
            Grouping::Cluster if !self.is_own => ("perf does not record clusters", "Use another grouping."),
            Grouping::Node if topology.nodes.is_empty() && !self.is_own => {
                ("it does not describe its machine's nodes", "Use another grouping.")
            }
            _ => {
                return Scopes::new(topology, grouping, CacheLabel::FirstCpu)
                    .err()
                    .map(|error| Obstacle { cause: error.cause("its machine"), advice: error.advice() });
            }
        };
        Some(Obstacle { cause: cause.to_owned(), advice })
    }

    /// The grouping that was asked for, or else the nearest to the recorded one that the file supports.
    pub fn grouping(&mut self, asked: Option<Grouping>) -> Result<Grouping, ReplayError> {
        let grouping = asked.unwrap_or(self.config.grouping);
        let Some(Obstacle { cause, advice }) = self.obstacle(grouping) else { return Ok(grouping) };
        if asked.is_some() {
            return Err(ReplayError::Ungroupable { grouping, reason: format!("{cause}\n{advice}") });
        }
        let topology = &mut self.machine.topology;
        let (nearest, rows) = match (grouping, Scopes::new(topology, grouping, CacheLabel::FirstCpu).err()) {
            _ if counts_on_any_cpu(&self.plan) || grouping == Grouping::Thread => {
                (Grouping::Global, "These are totals.")
            }
            _ if topology.cpus.is_empty() => (Grouping::Cpu, "There is a row for each CPU instead."),
            (Grouping::Cluster, _) => (grouping, "Each die is shown as one cluster."),
            (_, Some(GroupingError::NoSuchLevel { wanted, .. })) => {
                (Grouping::Cache(CacheLevel::Absent(wanted)), "As perf did, each row sums a die.")
            }
            (Grouping::Cache(CacheLevel::Level(1)), _) => {
                topology.caches = private_caches(topology);
                (grouping, "")
            }
            _ => (Grouping::Die, "There is a row for each die instead."),
        };
        self.notes.push(
            format!("The recording was made per {}, but {cause}. {rows}", grouping.noun()).trim_end().to_owned().into(),
        );
        Ok(nearest)
    }
}

fn counts_on_any_cpu(plan: &Plan) -> bool {
    plan.events.iter().any(|event| event.cpus.is_none() && event.refusal.is_none())
}

/// Makes up an L1 cache for each core, for a recording that lists no caches. Every CPU that perf runs on has that.
fn private_caches(topology: &Topology) -> Vec<Cache> {
    let cores =
        Scopes::new(topology, Grouping::Core, CacheLabel::FirstCpu).map(|scopes| scopes.members()).unwrap_or_default();
    let cache = |cpus| Cache {
        level: 1,
        kind: Some(CacheType::Data),
        id: None,
        cpus,
        cpus_reported: false,
        geometry: Default::default(),
    };
    cores.into_values().map(cache).collect()
}
