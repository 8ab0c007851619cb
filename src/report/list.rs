//! The entries of `list`.

use std::rc::Rc;

use crate::event::catalog::Listed;
use crate::event_tables::MetricRow;
use crate::sorting::SortedMap;

#[derive(Default)]
pub struct Listing<'a> {
    pub events: Vec<ListedEvent<'a>>,
    /// The metrics by group. Those without a group are under `""`. A row's `pmu` is the metric's kind of core.
    pub metrics: SortedMap<&'a str, Vec<MetricRow<'a>>>,
    /// Whether only the groups' names are wanted.
    pub groups_only: bool,
}

impl<'a> Listing<'a> {
    /// Returns each metric once, sorted by name.
    pub fn distinct_metrics(&self) -> Vec<MetricRow<'a>> {
        let all = self.metrics.values().flatten().filter(|_| !self.groups_only);
        all.map(|row| ((row.name, row.pmu), *row)).collect::<SortedMap<_, _>>().into_values().collect()
    }

    pub fn group_names(&self) -> impl Iterator<Item = &'a str> + '_ {
        self.metrics.keys().copied().filter(|group| !group.is_empty())
    }
}

pub struct ListedEvent<'a> {
    pub event: Listed<'a>,
    /// Why it cannot be opened here.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// A few words, to stand beside the name.
    pub brief: &'static str,
    pub reason: Rc<str>,
}
