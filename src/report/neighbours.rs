//! The cgroups that ran on each cache.

use std::rc::Rc;

use serde::Serialize;

use super::stat::Place;
use crate::sorting::OrderBy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ranking {
    /// By cache misses, with time breaking ties.
    #[default]
    Misses,
    /// By CPU time, with misses breaking ties.
    Time,
}

#[derive(Clone, Debug)]
pub struct NeighbourReport {
    /// In nanoseconds.
    pub elapsed: u64,
    /// The level of cache whose misses are counted, or why none are.
    pub miss_level: Result<u8, String>,
    pub ranking: Ranking,
    pub places: Vec<Neighbourhood>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Neighbourhood {
    pub place: Rc<Place>,
    /// In the order of the ranking. They do not overlap: no work is counted under two of them.
    pub cgroups: Vec<Neighbour>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Neighbour {
    /// `None` stands for everything that runs outside the cgroups which a container can see.
    pub cgroup: Option<String>,
    /// Whether some cgroups below this one are listed separately. If so, these figures exclude them.
    #[serde(rename = "rest")]
    pub is_rest: bool,
    /// The process or cgroup that is being watched is in it.
    #[serde(rename = "target")]
    pub is_target: bool,
    /// In seconds.
    pub time: Option<f64>,
    /// How many CPUs that time kept busy.
    pub cpus_used: Option<f64>,
    /// Its share of the time of all the cgroups that are listed for this place, from 0 to 1.
    pub time_share: Option<f64>,
    pub misses: Option<u64>,
    pub miss_share: Option<f64>,
    pub mpki: Option<f64>,
}

impl NeighbourReport {
    /// Sorts each place's cgroups. If no misses were counted, they are sorted by time whatever `ranking` is.
    pub fn rank(&mut self, ranking: Ranking) {
        self.ranking = if self.miss_level.is_ok() { ranking } else { Ranking::Time };
        for place in &mut self.places {
            place.cgroups.order_by(|left, right| {
                let by_time = right.time.unwrap_or(-1.0).total_cmp(&left.time.unwrap_or(-1.0));
                let by_misses = right.misses.cmp(&left.misses);
                let by_both = if ranking == Ranking::Time { by_time.then(by_misses) } else { by_misses.then(by_time) };
                by_both.then_with(|| left.cgroup.cmp(&right.cgroup))
            });
        }
    }
}
