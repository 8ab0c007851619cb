//! `doctor`: tries each thing that percache can do, and says what stands in the way of those that fail.

use crate::collect::counters::Prober;
use crate::collect::refusal::Reach;
use crate::collect::sampling::memory_events::MemoryPmus;
use crate::collect::sampling::{self, SamplingError};
use crate::event::{Resolver, driver_module, missing_pmu_advice, no_core_pmu_advice};
use crate::event_tables::{self, Tables};
use crate::machine::cgroup::Hierarchy;
use crate::machine::policy::{self, Policy};
use crate::machine::{CacheDetail, Machine, Parts, pmu_name};
use crate::perfdata::Sampler;
use crate::report::doctor::{Check, Diagnosis};
use crate::sorting::{SortedMap, SortedSet};
use crate::sys;

/// A sampling period that is long enough for every PMU to accept.
const SAMPLE_PERIOD: u64 = 0x10_0000;

/// The result of one check: an optional detail if it works, or the reason why it does not.
type CheckResult = Result<Option<String>, String>;

struct Doctor<'a> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    prober: Prober<'a>,
}

pub fn diagnose(machine: &Machine, tables: &Tables) -> Diagnosis {
    let resolver = Resolver::new(machine, tables, None);
    let doctor = Doctor { machine, tables, prober: Prober::new(&resolver) };
    let (prober, policy) = (&doctor.prober, Policy::read());
    let plain = |result: &Result<(), String>| result.clone().map(|()| None);
    let timer = prober.event("cpu-clock:u", Reach::OwnTask, SAMPLE_PERIOD);
    let fallback =
        if timer.is_ok() { "\n`percache mem` and `percache c2c` still work: they sample by timer." } else { "" };
    let findings = [
        ("count-user", "Count your own programs, per cache", plain(prober.user_space())),
        ("count-kernel", "Count their work in the kernel too", plain(prober.kernel())),
        ("count-cpus", "Count whole CPUs (-a, -C)", plain(prober.whole_cpus())),
        ("count-cgroups", "Count cgroups (-G)", doctor.cgroups()),
        ("hardware", "Hardware events", doctor.core_pmu()),
        ("uncore", "Shared caches and memory controllers", doctor.uncore()),
        ("event-table", "The vendor's event names", doctor.event_table()),
        ("tracepoints", "Tracepoints", doctor.tracepoints()),
        ("caches", "Cache topology", doctor.caches()),
        ("resctrl", "L3 occupancy and memory bandwidth", doctor.resctrl()),
        ("descriptors", "Enough file descriptors", doctor.descriptors()),
        ("sample-timer", "Sample by timer", plain(&timer)),
        ("sample-ptrace", "Sample by ptrace (--sampler ptrace)", sampling::probe_ptrace().map(|()| None)),
        (
            "sample-memory",
            "Sample loads and stores in hardware",
            doctor.memory_sampling().map_err(|why| why + fallback),
        ),
    ];
    let check = |(name, title, finding): (_, _, CheckResult)| Check {
        name,
        title,
        works: finding.is_ok(),
        detail: finding.unwrap_or_else(Some),
    };
    let capabilities = [(policy.has_perfmon, "CAP_PERFMON"), (policy.has_sys_admin, "CAP_SYS_ADMIN")];
    Diagnosis {
        kernel: policy::kernel_release(),
        cpu: machine.model_name().map(str::to_owned),
        cpu_id: machine.cpu_id(None).map(|id| id.to_string()),
        event_tables: tables.models().to_vec(),
        tables_from_kernel: event_tables::built_in_version(),
        perf_event_paranoid: policy.paranoid,
        capabilities: capabilities.into_iter().filter_map(|(held, name)| held.then_some(name)).collect(),
        pmus: count_boxes(machine.pmu_names().iter()),
        checks: findings.into_iter().map(check).collect(),
    }
}

/// As in `uncore_cha (52 boxes)`.
fn count_boxes<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut families: SortedMap<String, Vec<&String>> = SortedMap::new();
    names.for_each(|name| families.entry(pmu_name::family(name)).or_default().push(name));
    let describe = |(family, boxes): (String, Vec<&String>)| match boxes[..] {
        [only] => only.clone(),
        _ => format!("{family} ({} boxes)", boxes.len()),
    };
    families.into_iter().map(describe).collect()
}

impl Doctor<'_> {
    fn cgroups(&self) -> CheckResult {
        self.prober.whole_cpus().clone()?;
        Hierarchy::find().map(|_| None).map_err(|error| error.to_string())
    }

    fn core_pmu(&self) -> CheckResult {
        if self.machine.core_pmus().is_empty() {
            return Err(no_core_pmu_advice(self.machine).to_owned());
        }
        self.prober.event("instructions:u", Reach::OwnTask, 0)?;
        let watchdog = "The NMI watchdog holds one counter. To free it: `sudo sysctl kernel.nmi_watchdog=0`";
        Ok(policy::nmi_watchdog_is_on().then(|| watchdog.to_owned()))
    }

    fn uncore(&self) -> CheckResult {
        let present = self.machine.pmus_where(|_| true);
        let loaded: SortedSet<_> = present.iter().filter_map(|pmu| driver_module(&pmu.name)).collect();
        let expected: SortedSet<&str> =
            self.tables.events().filter(|found| found.row.compat.is_empty()).map(|found| found.row.pmu).collect();
        if let Some(pmu) =
            expected.into_iter().find(|pmu| driver_module(pmu).is_some_and(|module| !loaded.contains(module)))
        {
            return Err(format!(
                "There is no {pmu} PMU.\n{}",
                missing_pmu_advice(self.machine, pmu).unwrap_or_default()
            ));
        }
        let uncore: Vec<_> = present.iter().filter(|pmu| pmu.is_uncore()).map(|pmu| &pmu.name).collect();
        if uncore.is_empty() {
            return Err("The kernel offers no uncore PMU on this machine.".to_owned());
        }
        self.prober.whole_cpus().clone().map(|()| Some(count_boxes(uncore.into_iter()).join(", ")))
    }

    fn event_table(&self) -> CheckResult {
        match self.tables.models() {
            [] => Err("No event table matches this CPU. Generic, raw and sysfs events still count. `percache tables \
                 import` adds the tables of a newer kernel."
                .to_owned()),
            models => Ok(Some(models.join(", "))),
        }
    }

    fn tracepoints(&self) -> CheckResult {
        self.machine.tracefs().map_err(|error| error.to_string())?;
        self.prober.kernel().clone().map(|()| None)
    }

    fn caches(&self) -> CheckResult {
        let topology = self
            .machine
            .topology(Parts { cores: false, caches: CacheDetail::LastLevel })
            .map_err(|error| error.to_string())?;
        let Some(level) = topology.caches.iter().map(|cache| cache.level).max() else {
            return Err("The kernel describes no caches. Use --per-core, --per-die or --per-socket.".to_owned());
        };
        let last: Vec<_> = topology.caches.iter().filter(|cache| cache.level == level).collect();
        let caveat = match (last.iter().all(|cache| cache.cpus_reported), last.iter().all(|cache| cache.id.is_some())) {
            (false, _) => "; the kernel does not say which CPUs share them, so one for each core is assumed",
            (true, false) => ", without instance IDs",
            (true, true) => "",
        };
        Ok(Some(format!("{} L{level}{caveat}", last.len())))
    }

    fn resctrl(&self) -> CheckResult {
        let resctrl = self.machine.resctrl().map_err(|error| error.to_string())?;
        Ok(Some(format!("resctrl has {}", resctrl.monitored_events().collect::<Vec<_>>().join(", "))))
    }

    fn descriptors(&self) -> CheckResult {
        const TYPICAL_EVENTS: u64 = 16;
        let (limit, cpus) = (sys::descriptor_limit(), self.machine.online().map_or(1, |online| online.len() as u64));
        if limit >= TYPICAL_EVENTS * cpus {
            return Ok(None);
        }
        let wanted = (4 * TYPICAL_EVENTS * cpus).next_power_of_two();
        Err(format!(
            "The hard limit of {limit} open files allows about {} events on each of {cpus} CPUs. Raise it with `sudo \
             prlimit --nofile={wanted} --pid $$`, or start the container with `--ulimit nofile={wanted}`.",
            limit / cpus
        ))
    }

    fn memory_sampling(&self) -> CheckResult {
        let found = MemoryPmus::find(self.machine).map_err(|error| match error {
            SamplingError::NoMemoryPmu { advice } => advice,
            other => other.to_string(),
        })?;
        let name = &found.pmus[0].name;
        let (method, event) = match found.sampler {
            Sampler::Ibs if found.pmus[0].format("swfilt").is_some() => ("AMD IBS", format!("{name}/swfilt/u")),
            Sampler::Ibs => ("AMD IBS", format!("{name}//")),
            Sampler::Spe => ("Arm SPE", format!("{name}//u")),
            Sampler::Pebs => ("Intel PEBS", format!("{name}/mem-loads/upp")),
            _ => ("POWER marked events", format!("{name}/mem-loads/u")),
        };
        self.prober.event(&event, Reach::OwnTask, SAMPLE_PERIOD).map(|()| Some(method.to_owned()))
    }
}
