//! What `serve` has to say at a scrape.

/// Names and values. A value may be any text.
pub type Labels = Vec<(&'static str, String)>;

/// The figures of one cgroup, or of the whole target if it is not divided into cgroups.
#[derive(Debug, Default)]
pub struct Figures {
    pub events: Vec<EventTotal>,
    /// Events that give a level rather than a running total.
    pub levels: Vec<Gauge>,
    pub metrics: Vec<MetricGauge>,
    /// The length of the window that the metrics cover, in seconds.
    pub window: Option<Gauge>,
    /// The events that are not being counted. Here and in `missing_metrics`, the labels include a `reason`.
    pub missing_events: Vec<Labels>,
    pub missing_metrics: Vec<Labels>,
    /// Each of [`super::occupancy::FIGURES`], for the L3s and for the groups of resctrl on them.
    pub cache_usage: [Vec<Gauge>; 3],
    pub group_usage: [Vec<Gauge>; 3],
    /// Those that have no value, with the labels `figure` and `reason`.
    pub missing_usage: Vec<Labels>,
}

/// The counters of one event in one place, since the start. No field ever falls.
///
/// These are floats because the cycles of a large machine pass 2^64 within months.
#[derive(Debug, Default)]
pub struct EventTotal {
    pub labels: Labels,
    /// Turns a count into the event's unit.
    pub scale: f64,
    /// Whether the kernel reports its enabled and running times. It does so for all but tool events.
    pub is_timed: bool,
    pub counted: f64,
    /// It has only ever read 0, which may mean that a hypervisor withholds the event.
    pub is_withheld: bool,
    /// An estimate of the events that occurred while it was waiting for a counter.
    pub missed: f64,
    /// In nanoseconds.
    pub enabled: f64,
    pub running: f64,
}

#[derive(Debug)]
pub struct Gauge {
    pub labels: Labels,
    pub value: f64,
}

#[derive(Debug)]
pub struct MetricGauge {
    pub labels: Labels,
    pub value: f64,
    /// The lowest coverage among its events: the share of the time for which that event was counted.
    pub coverage: f64,
}

impl EventTotal {
    pub fn raw(&self) -> Option<f64> {
        (!self.is_withheld).then_some(self.counted * self.scale)
    }

    /// Returns the count plus the estimate. It is `None` if the event has never had a counter, or is withheld.
    pub fn scaled(&self) -> Option<f64> {
        let is_known = !self.is_withheld && (self.running > 0.0 || self.enabled == 0.0);
        is_known.then(|| (self.counted + self.missed).round() * self.scale)
    }

    pub fn enabled_seconds(&self) -> Option<f64> {
        self.is_timed.then_some(self.enabled / 1e9)
    }

    pub fn running_seconds(&self) -> Option<f64> {
        self.is_timed.then_some(self.running / 1e9)
    }
}
