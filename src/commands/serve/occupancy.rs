//! Labels the figures of resctrl for Prometheus.

use super::places::PlaceLabels;
use crate::report::occupancy::{FIGURES, OccupancyReport, Usage};
use crate::report::serve::{Figures, Gauge, Labels};

pub fn figures(report: &OccupancyReport, places: &mut PlaceLabels) -> Figures {
    let mut figures = Figures::default();
    let mut add = |gauges: &mut [Vec<Gauge>; 3], labels: &Labels, usage: &Usage| {
        for position in (0..FIGURES.len()).filter(|&position| report.is_monitored[position]) {
            match &usage[position] {
                Ok(value) => gauges[position].push(Gauge { labels: labels.clone(), value: *value }),
                Err(reason) => {
                    let why = [("figure", FIGURES[position].0.to_owned()), ("reason", reason.clone())];
                    figures.missing_usage.push([&labels[..], &why].concat());
                }
            }
        }
    };
    for cache in &report.caches {
        let labels = places.labels(&cache.place);
        add(&mut figures.cache_usage, &labels, &cache.total);
        for group in &cache.groups {
            let kind = if group.parent.is_some() { "monitoring" } else { "control" };
            let own = [("group", group.name.clone()), ("kind", kind.to_owned())];
            add(&mut figures.group_usage, &[&labels[..], &own].concat(), &group.usage);
        }
    }
    figures
}
