//! The cgroups that ran on each cache.

use std::rc::Rc;

use serde::Serialize;

use super::stat::Place;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ranking {
    /// Then by time.
    #[default]
    Misses,
    /// Then by misses.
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
    /// In the order of the ranking. No work is in two of them.
    pub cgroups: Vec<Neighbour>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Neighbour {
    /// `None` is what runs outside the cgroups that a container can see.
    pub cgroup: Option<String>,
    /// Cgroups below it are counted apart, and these figures leave them out.
    #[serde(rename = "rest")]
    pub is_rest: bool,
    /// The process or cgroup that is being watched is in it.
    #[serde(rename = "target")]
    pub is_target: bool,
    /// In seconds.
    pub time: Option<f64>,
    /// How many CPUs that time kept busy.
    pub cpus_used: Option<f64>,
    /// Of all that are listed for this place, from 0 to 1.
    pub time_share: Option<f64>,
    pub misses: Option<u64>,
    pub miss_share: Option<f64>,
    pub mpki: Option<f64>,
}

impl NeighbourReport {
    /// Without misses, it is by time whatever is asked.
    pub fn rank(&mut self, ranking: Ranking) {
        self.ranking = if self.miss_level.is_ok() { ranking } else { Ranking::Time };
        for place in &mut self.places {
            place.cgroups.sort_by(|left, right| {
                let by_time = right.time.unwrap_or(-1.0).total_cmp(&left.time.unwrap_or(-1.0));
                let by_misses = right.misses.cmp(&left.misses);
                let by_both = if ranking == Ranking::Time { by_time.then(by_misses) } else { by_misses.then(by_time) };
                by_both.then_with(|| left.cgroup.cmp(&right.cgroup))
            });
        }
    }
}
