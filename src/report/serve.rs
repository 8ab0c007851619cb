//! What `serve` has to say at a scrape.

/// Names and values. A value may be any text.
pub type Labels = Vec<(&'static str, String)>;

/// Of one cgroup, or of a target that is none.
#[derive(Debug, Default)]
pub struct Figures {
    pub events: Vec<EventTotal>,
    /// Events that give a level rather than a running total.
    pub levels: Vec<Gauge>,
    pub metrics: Vec<MetricGauge>,
    /// The seconds that the metrics cover.
    pub window: Option<Gauge>,
    /// Each has a `reason`.
    pub missing_events: Vec<Labels>,
    pub missing_metrics: Vec<Labels>,
}

/// The counters of one event in one place, since the start. No field ever falls.
///
/// These are floats because the cycles of a large machine pass 2^64 within months.
#[derive(Debug, Default)]
pub struct EventTotal {
    pub labels: Labels,
    /// Turns a count into the event's unit.
    pub scale: f64,
    /// Whether the kernel times it, as it does all but tool events.
    pub is_timed: bool,
    pub counted: f64,
    /// It has read nothing but 0, which may be a hypervisor's doing.
    pub is_withheld: bool,
    /// The estimate of what passed while the event waited for a counter.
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
    /// Of its events, the least share of the time that one was counted.
    pub coverage: f64,
}

impl EventTotal {
    pub fn raw(&self) -> Option<f64> {
        (!self.is_withheld).then_some(self.counted * self.scale)
    }

    /// `None` for an event that has only ever waited, or is withheld.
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
