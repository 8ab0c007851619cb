//! The CPUs whose memory samples never say that another core answered a load.

use super::spe::Core;
use crate::machine::CpuId;

/// The reason why a CPU cannot report transfers between cores. It prints as a clause, without a full stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blindness {
    #[error("IBS on Zen 3 cannot tell a load that another core's cache served from a hit in L3")]
    Zen3,
    #[error("SPE on this kind of core does not say which loads another core's cache served")]
    SpeCore,
}

impl Blindness {
    pub fn of_ibs(cpu: &CpuId) -> Option<Self> {
        matches!(cpu, CpuId::X86 { family: 0x19, model: 0..0x10 | 0x20..0x60, .. }).then_some(Self::Zen3)
    }

    pub fn of_spe(core: Core) -> Option<Self> {
        (!core.names_other_cores()).then_some(Self::SpeCore)
    }
}
