//! How full each L3 is and how much memory traffic it has, in all and for each group of resctrl.

use std::rc::Rc;

use super::first_few;
use super::stat::Place;
use crate::machine::CpuSet;

/// The name and the unit of each figure.
pub const FIGURES: [(&str, &str); 3] =
    [(OCCUPANCY, "bytes"), ("l3_memory_bandwidth", "MB/s"), ("l3_local_bandwidth", "MB/s")];
pub const OCCUPANCY: &str = "l3_occupancy";
/// The most places that a remark names.
const MOST_PLACES: usize = 3;

/// The value of each of [`FIGURES`], or the reason why it has none.
pub type Usage = [Result<f64, String>; 3];

#[derive(Clone, Debug)]
pub struct OccupancyReport {
    /// The time that the bandwidths are over, in nanoseconds. Occupancy is that at its end.
    pub elapsed: u64,
    /// Which of [`FIGURES`] the CPU monitors at all.
    pub is_monitored: [bool; 3],
    pub caches: Vec<CacheUsage>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct CacheUsage {
    pub place: Rc<Place>,
    pub cpus: CpuSet,
    /// The sum over the control groups.
    pub total: Usage,
    /// Those that fill the most of the cache come first.
    pub groups: Vec<GroupUsage>,
}

#[derive(Clone, Debug)]
pub struct GroupUsage {
    /// Its path within resctrl.
    pub name: String,
    /// For a monitoring group, the control group whose figures include it.
    pub parent: Option<String>,
    pub usage: Usage,
    /// Its occupancy as a share of the cache's size, from 0 to 1.
    pub share: Option<f64>,
}

impl OccupancyReport {
    /// Whether there is any group besides the default one, which holds every task at first.
    pub fn has_groups(&self) -> bool {
        self.caches.iter().any(|cache| cache.groups.len() > 1)
    }

    /// The notes, and a sentence for each reason why a group lacks a figure that the CPU monitors.
    pub fn remarks(&self) -> Vec<String> {
        let mut by_reason: Vec<(&str, Vec<String>)> = Vec::new();
        for (cache, group) in self.caches.iter().flat_map(|cache| cache.groups.iter().map(move |it| (cache, it))) {
            let monitored = group.usage.iter().zip(self.is_monitored).filter(|(_, is_monitored)| *is_monitored);
            for reason in monitored.filter_map(|(value, _)| value.as_ref().err()) {
                let place = format!("{} on {}", group.name, cache.place);
                match by_reason.iter_mut().find(|(known, _)| known == reason) {
                    Some((_, places)) if places.last() == Some(&place) => {}
                    Some((_, places)) => places.push(place),
                    None => by_reason.push((reason, vec![place])),
                }
            }
        }
        let sentence = |(reason, places): (&str, Vec<String>)| {
            format!("A figure of the resctrl group {} is missing, because {reason}", first_few(&places, MOST_PLACES))
        };
        self.notes.iter().cloned().chain(by_reason.into_iter().map(sentence)).collect()
    }
}
