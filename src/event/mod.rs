//! Turns the event names that users type into the encodings that the kernel is asked to count.
//!
//! The text of `-e` passes through four stages:
//!
//! 1. `syntax` parses it, without looking at the machine.
//! 2. `resolve` finds the PMUs that each name stands for, and makes one [`Event`] for each.
//! 3. `terms` fills in each event's [`Encoding`]. A *term* is a setting such as `umask=0x1`, whose bits the PMU's
//!    `format` folder in sysfs describes.
//! 4. `grouping` rearranges the groups so that the kernel accepts them.
//!
//! Nothing here opens a counter. `catalog` lists all known names, and `meaning` says what the generic cache events
//! really count on each vendor's CPUs.

mod capacity;
pub mod catalog;
mod error;
pub mod generic;
mod grouping;
pub mod meaning;
mod modifiers;
mod resolve;
mod suggest;
pub mod syntax;
mod terms;

use std::rc::Rc;

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE};
use serde::{Deserialize, Serialize};

pub use self::capacity::first_without_a_counter;
pub use self::error::{EventError, driver_module, missing_pmu_advice, no_core_pmu_advice};
pub use self::generic::Tool;
pub use self::grouping::{Group, regroup};
pub use self::modifiers::Modifiers;
pub use self::resolve::{PmuFilter, Resolver};
pub use self::suggest::nearest;
use crate::machine::{CpuSet, Pmu, TOOL_TYPE};

/// The part of a `perf_event_attr` that says what to count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Encoding {
    pub type_id: u32,
    /// `config` to `config4`. A breakpoint has its address in the second and its length in the third.
    pub config: [u64; 5],
    pub breakpoint_access: u32,
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub exclude_hypervisor: bool,
    pub exclude_idle: bool,
    pub exclude_host: bool,
    pub exclude_guest: bool,
    pub pinned: bool,
    pub exclusive: bool,
    pub precise: u8,
}

impl Encoding {
    pub fn new(type_id: u32, config: u64) -> Self {
        Self { type_id, config: [config, 0, 0, 0, 0], ..Self::default() }
    }

    pub fn user_only(self) -> Self {
        Self { exclude_user: false, exclude_kernel: true, exclude_hypervisor: true, ..self }
    }

    /// Makes up a name from the encoding, for a recorded event whose own name was not stored.
    pub fn name(&self) -> String {
        let config = self.config[0];
        let of = |events: &[generic::Generic], config| {
            events.iter().find(|event| event.config == config).map(|event| event.names[0].to_owned())
        };
        let known = match self.type_id {
            PERF_TYPE_HARDWARE => of(&generic::HARDWARE, config & 0xffff_ffff),
            PERF_TYPE_SOFTWARE => of(&generic::SOFTWARE, config),
            PERF_TYPE_HW_CACHE => generic::cache_events()
                .into_iter()
                .find(|(_, known, _)| *known == config & 0xffff_ffff)
                .map(|(name, ..)| name),
            PERF_TYPE_RAW => Some(format!("r{config:x}")),
            _ => self.tool().map(|tool| tool.name().to_owned()),
        };
        let privilege =
            [(self.exclude_kernel, ":u"), (self.exclude_user, ":k")].into_iter().find(|(excluded, _)| *excluded);
        known.unwrap_or_else(|| format!("{}:{config:#x}", self.type_id)) + privilege.map_or("", |(_, suffix)| suffix)
    }

    pub fn tool(&self) -> Option<Tool> {
        Tool::from_config(self.config[0]).filter(|_| self.type_id == TOOL_TYPE)
    }
}

/// One event on one PMU. A name that several PMUs know resolves to one `Event` for each.
#[derive(Clone, Debug)]
pub struct Event {
    /// As typed, or the value of its `name=` term.
    pub name: String,
    pub named_by_user: bool,
    pub pmu: Rc<Pmu>,
    pub encoding: Encoding,
    pub modifiers: Modifiers,
    pub scale: f64,
    pub unit: String,
    /// A number that is shared by all the events which one typed name resolved to.
    pub origin: usize,
    /// Every CPU of a die reads the same counter.
    pub per_package: bool,
    /// A level rather than a running total.
    pub snapshot: bool,
    /// The `percore` term.
    pub per_core: bool,
    /// The `cpu=` terms.
    pub only_cpus: Option<CpuSet>,
    /// Whether it has a `period=` term or the `S` modifier, which mean nothing to a count.
    pub asks_for_samples: bool,
    /// The value of the `period=` term.
    pub sample_period: u64,
    pub filter: Option<String>,
    pub cgroup: Option<String>,
}

impl Event {
    fn new(name: &str, pmu: Rc<Pmu>) -> Self {
        Self {
            name: name.to_owned(),
            named_by_user: false,
            encoding: Encoding::new(pmu.type_id, 0),
            pmu,
            modifiers: Modifiers::default(),
            scale: 1.0,
            unit: String::new(),
            origin: 0,
            per_package: false,
            snapshot: false,
            per_core: false,
            only_cpus: None,
            asks_for_samples: false,
            sample_period: 0,
            filter: None,
            cgroup: None,
        }
    }
}
