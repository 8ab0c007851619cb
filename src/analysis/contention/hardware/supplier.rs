//! Whether another core supplied the data of a load, as far as its sampler can tell.
//!
//! The findings use this and not perf's counters, which miss some transfers (Lion Cove reports one as a miss in L3) and
//! invent others (AMD reports a core's own modified line in L3 as a HITM).

use perf_event_open_sys::bindings::*;

use crate::perfdata::Sampler;
use crate::recording::DataSource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supplier {
    /// The core's own caches, a shared cache or memory. A sample that is not a load gets this value too.
    NoOtherCore,
    /// Another core's cache, in which the line was modified: a HITM.
    Writer,
    /// Another core's cache, in an unknown state. On Arm, remote memory looks the same.
    Peer,
    /// On AMD: the line was modified somewhere in the core's own complex. That may be another core, or the L3 to
    /// which this core itself had evicted the line.
    OwnComplex,
    /// The load missed L1, and the sample does not say whether another core answered it.
    Unnamed,
}

impl Supplier {
    #[inline]
    pub fn of(source: DataSource, sampler: Sampler) -> Self {
        let is_in_complex = || sampler == Sampler::Ibs && source.is_in_own_complex();
        let is_l1_hit = || source.level(PERF_MEM_LVL_HIT) && source.level(PERF_MEM_LVL_L1 | PERF_MEM_LVL_LFB);
        if !source.is_load() {
            Self::NoOtherCore
        } else if source.snoop(PERF_MEM_SNOOP_HITM) {
            if is_in_complex() { Self::OwnComplex } else { Self::Writer }
        } else if source.extended_snoop(PERF_MEM_SNOOPX_PEER) {
            Self::Peer
        } else if is_in_complex() || sampler == Sampler::Spe && !source.names_snoop() && !is_l1_hit() {
            Self::Unnamed
        } else {
            Self::NoOtherCore
        }
    }
}
