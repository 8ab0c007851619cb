//! The events with which each kind of CPU samples loads and stores, under perf's names for them.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::error::usage;
use super::{Kinds, SamplingError};
use crate::event::Event;
use crate::machine::{CpuId, CpuSet, Machine, Pmu};
use crate::perfdata::Sampler;
use crate::recording::{Blindness, spe::Core};

/// In cycles.
const USUAL_LATENCY: u32 = 30;
const IBS_LATENCIES: RangeInclusive<u32> = 128..=2048;

const SEPARATE_NAMES: [(&str, Kinds); 2] = [("ldlat-loads", Kinds::LOADS), ("ldlat-stores", Kinds::STORES)];
const IBS_NAMES: [(&str, Kinds); 1] = [("mem-ldst", Kinds::BOTH)];
const SPE_NAMES: [(&str, Kinds); 3] =
    [("spe-load", Kinds::LOADS), ("spe-store", Kinds::STORES), ("spe-ldst", Kinds::BOTH)];

pub struct MemoryPmus {
    pub sampler: Sampler,
    pub pmus: Vec<Rc<Pmu>>,
}

pub fn is_spe(pmu_name: &str) -> bool {
    pmu_name.starts_with("arm_spe")
}

/// The register that identifies an Arm core's model, or 0 if it is unknown.
pub fn midr_of(machine: &Machine, cpu: u32) -> u32 {
    if let Some(CpuId::Arm64(midr)) = machine.cpu_id(Some(cpu)) { midr } else { 0 }
}

/// The bits of the events packet that an SPE unit implements, or 0 if its driver does not say.
pub fn spe_event_filter(pmu: &Pmu) -> u64 {
    let bits = pmu.attribute("caps/event_filter");
    bits.and_then(|bits| u64::from_str_radix(bits.trim_start_matches("0x"), 16).ok()).unwrap_or(0)
}

/// Why the samples of this PMU, on these CPUs, could not show a line moving between cores.
pub fn blindness(machine: &Machine, pmu: &Pmu, cpus: &CpuSet) -> Option<Blindness> {
    if is_spe(&pmu.name) {
        let events = spe_event_filter(pmu);
        cpus.iter().find_map(|cpu| Blindness::of_spe(Core::new(midr_of(machine, cpu).into(), events)))
    } else {
        machine.cpu_id(None).filter(|_| pmu.name == "ibs_op").and_then(|cpu| Blindness::of_ibs(&cpu))
    }
}

/// Whether this Intel event, at precision 3, would have to take turns with the stores among `all`.
///
/// On Sapphire Rapids and on both kinds of core in Alder Lake, only counter 0 gives precision 3, and the store event
/// is on it. Precision 2 has the same exact address and data source, on any counter.
pub fn would_take_the_stores_counter<'a>(event: &Event, mut all: impl Iterator<Item = &'a Event>) -> bool {
    const LOADS_AUX: u64 = 0x8203;
    const SMALL_CORE_LOADS: u64 = 0x5d0;
    const SMALL_CORE_STORES: u64 = 0x6d0;
    match event.encoding.config[0] {
        LOADS_AUX => event.pmu.alias("mem-loads-aux").is_some(),
        SMALL_CORE_LOADS => {
            all.any(|other| other.pmu.name == event.pmu.name && other.encoding.config[0] == SMALL_CORE_STORES)
        }
        _ => false,
    }
}

/// As in perf, a part of a name stands for every name that holds it.
fn kinds_named(word: &str, names: &[(&str, Kinds)]) -> Option<Kinds> {
    names.iter().filter(|(name, _)| !word.is_empty() && name.contains(word)).map(|(_, kinds)| *kinds).reduce(union)
}

fn union(left: Kinds, right: Kinds) -> Kinds {
    Kinds { loads: left.loads || right.loads, stores: left.stores || right.stores }
}

/// Whether a list of `-e` holds only perf's names for memory events, of any CPU.
pub fn are_named_in(list: &str) -> bool {
    let names = [&SEPARATE_NAMES[..], &IBS_NAMES, &SPE_NAMES].concat();
    list.split(',').all(|word| kinds_named(word, &names).is_some())
}

impl MemoryPmus {
    pub fn find(machine: &Machine) -> Result<Self, SamplingError> {
        let cores: Vec<_> =
            machine.core_pmus().iter().filter(|pmu| pmu.alias("mem-loads").is_some()).cloned().collect();
        let (sampler, pmus) = match (machine.pmu("ibs_op"), machine.pmus_where(is_spe), cores.first()) {
            (Some(ibs), ..) => (Sampler::Ibs, vec![ibs]),
            (_, spe, _) if !spe.is_empty() => (Sampler::Spe, spe),
            (_, _, Some(core)) if core.format("ldlat").is_some() => (Sampler::Pebs, cores),
            (_, _, Some(_)) => (Sampler::Power, cores),
            _ if machine.cpu_id(None).is_some_and(|id| id.architecture() == "arm64") => {
                let advice =
                    "There is no SPE PMU. If the CPU has one: `sudo modprobe arm_spe_pmu`, and boot with kpti=off.";
                return Err(SamplingError::NoMemoryPmu { advice: advice.to_owned() });
            }
            _ => {
                let advice = "There is no PMU that samples memory accesses. Virtual machines seldom have one.";
                return Err(SamplingError::NoMemoryPmu { advice: advice.to_owned() });
            }
        };
        Ok(Self { sampler, pmus })
    }

    pub fn names(&self) -> &'static [(&'static str, Kinds)] {
        match self.sampler {
            Sampler::Ibs => &IBS_NAMES,
            Sampler::Spe => &SPE_NAMES,
            _ => &SEPARATE_NAMES,
        }
    }

    /// Whether the memory events that the lists of `-e` name ask for loads, for stores, or for both.
    pub fn kinds_in<'a>(&self, words: impl Iterator<Item = &'a str>) -> Result<Kinds, SamplingError> {
        let mut kinds = Kinds { loads: false, stores: false };
        for word in words {
            let Some(named) = kinds_named(word, self.names()) else {
                let names: Vec<&str> = self.names().iter().map(|(name, _)| *name).collect();
                return usage(format!("'{word}' is a memory event of another CPU\nThis one has {}.", names.join(", ")));
            };
            kinds = union(kinds, named);
        }
        Ok(kinds)
    }

    fn check_latency(&self, kinds: Kinds, cycles: u32) -> Result<(), SamplingError> {
        match self.sampler {
            _ if !kinds.loads => usage("--ldlat is for loads, and only stores are sampled\nDrop it."),
            Sampler::Power => usage("--ldlat is not available on POWER, which samples loads of any latency\nDrop it."),
            Sampler::Ibs if cycles == 0 => Ok(()),
            Sampler::Ibs if !self.ibs_has_threshold() => {
                usage("--ldlat is not available here: IBS can filter by latency only from Zen 5 on\nDrop it.")
            }
            Sampler::Ibs if !IBS_LATENCIES.contains(&cycles) => usage(format!(
                "--ldlat {cycles} is outside the range that IBS accepts\nGive 128 to 2048, or 0 for every operation."
            )),
            _ => Ok(()),
        }
    }

    fn ibs_has_threshold(&self) -> bool {
        self.pmus[0].attribute("caps/ldlat").is_some_and(|value| value != "0")
    }

    /// The events to open, as they would be typed. `for_sharing` is set for `c2c`, which must see who writes to a line.
    pub fn events(
        &self,
        kinds: Kinds,
        least_latency: Option<u32>,
        for_sharing: bool,
    ) -> Result<Vec<String>, SamplingError> {
        least_latency.map_or(Ok(()), |cycles| self.check_latency(kinds, cycles))?;
        let events: Vec<String> =
            self.pmus.iter().flat_map(|pmu| self.events_on(pmu, kinds, least_latency, for_sharing)).flatten().collect();
        if events.is_empty() {
            return usage("this CPU cannot sample stores\nSample its loads, with -t load.");
        }
        Ok(events)
    }

    fn events_on(&self, pmu: &Pmu, kinds: Kinds, least_latency: Option<u32>, for_sharing: bool) -> [Option<String>; 2] {
        let (name, latency) = (&pmu.name, least_latency.unwrap_or(USUAL_LATENCY));
        let separate = |loads, precision| {
            let has_stores = kinds.stores && pmu.alias("mem-stores").is_some();
            [kinds.loads.then_some(loads), has_stores.then(|| format!("{name}/mem-stores/{precision}"))]
        };
        match self.sampler {
            Sampler::Ibs if self.ibs_has_threshold() => {
                [Some(format!("{name}/ldlat={}/", least_latency.unwrap_or(0))), None]
            }
            Sampler::Ibs => [Some(format!("{name}//")), None],
            Sampler::Spe => {
                let filters = match kinds {
                    Kinds::STORES => "store_filter=1".to_owned(),
                    Kinds::LOADS => format!("load_filter=1,min_latency={latency}"),
                    // The latency filter applies to stores too, and a store is quick even when its line is elsewhere.
                    // Jitter keeps the fixed period from picking the same instruction of a short loop every time.
                    _ if for_sharing && least_latency.is_none() => {
                        let jitter = if pmu.format("jitter").is_some() { ",jitter=1" } else { "" };
                        format!("load_filter=1,store_filter=1{jitter}")
                    }
                    _ => format!("load_filter=1,store_filter=1,min_latency={latency}"),
                };
                [Some(format!("{name}/ts_enable=1,pa_enable=1,{filters}/")), None]
            }
            Sampler::Power => separate(format!("{name}/mem-loads/"), ""),
            // These cores give a load's source only while the other event is on a counter.
            _ if pmu.alias("mem-loads-aux").is_some() => {
                separate(format!("{{{name}/mem-loads-aux/,{name}/mem-loads,ldlat={latency}/}}:P"), "P")
            }
            _ => separate(format!("{name}/mem-loads,ldlat={latency}/P"), "P"),
        }
    }

    /// Returns notes on the points in which the hardware will not do what the flags ask.
    pub fn caveat(&self, kinds: Kinds, least_latency: Option<u32>, for_sharing: bool) -> Option<&'static str> {
        match self.sampler {
            Sampler::Ibs if least_latency.is_some_and(|cycles| cycles > 0) => Some(
                "With --ldlat, IBS samples no stores, so the report will not show which threads write to a cache \
                     line.",
            ),
            Sampler::Ibs if kinds != Kinds::BOTH => Some(
                "IBS cannot choose between loads and stores, so both are recorded. To see only one kind, give -t \
                     to the report.",
            ),
            Sampler::Spe if for_sharing && kinds == Kinds::BOTH && least_latency.is_some_and(|cycles| cycles > 0) => {
                Some(
                    "With --ldlat, SPE drops nearly all stores too, so the report may not show which threads write \
                     to a cache line.",
                )
            }
            _ => None,
        }
    }
}
