//! Describes this machine and its processes, from what the kernel shows in /sys and /proc.
//!
//! [`Machine`] gives the topology, the caches, the CPU model and the performance monitoring units (PMUs). It reads each
//! part on first use and then keeps it. Reading everything at the start would be simpler, but that is thousands of
//! files on a large machine, and a short `stat` run needs almost none of them. What changes during a run, such as
//! processes and cgroups, is read afresh by the public submodules.
//!
//! A few terms recur here and in `event`:
//!
//! - A *core PMU* counts inside each CPU. A *hybrid* machine has several, one for each kind of core.
//! - An *uncore PMU* counts for a shared part, such as an L3 or a memory controller. Its numbered instances, such as
//!   `uncore_imc_0` and `uncore_imc_1`, are called *boxes*.
//! - A *scope* is the part of the machine that one row of a report stands for, such as one socket or one cache.

pub mod activity;
mod cache;
pub mod cgroup;
mod cpuid;
mod cpuset;
pub mod descendants;
pub mod kernel;
pub mod maps;
pub mod memory;
mod pmu;
pub mod pmu_name;
pub mod policy;
pub mod process;
pub mod resctrl;
mod scope;
mod sysfs;
mod topology;
mod tracefs;

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

pub use self::cache::{Cache, CacheDetail, CacheType, Geometry, parse_size};
pub use self::cpuid::CpuId;
use self::cpuid::CpuInfo;
pub use self::cpuset::{CpuSet, MAX_CPU};
pub use self::pmu::{Format, Pmu, PmuKind, TOOL_TYPE};
pub use self::scope::{CacheLabel, CacheLevel, Grouping, GroupingError, Scope, Scopes, domain_of_mask};
use self::sysfs::Folder;
pub use self::topology::{CoreKind, Cpu, Node, Parts, Topology};
pub use self::tracefs::{Tracefs, TracefsError};
use crate::sorting::{OrderBy, SortedMap};

#[derive(Debug, thiserror::Error)]
#[error("cannot read the list of CPUs in {}/devices/system/cpu\nMount sysfs there, or point SYSFS_PATH at it.", .0.display())]
pub struct NoSysfs(PathBuf);

pub struct Machine {
    sysfs: Folder,
    forced_cpu_id: Option<String>,
    mount_tracefs: fn() -> Option<PathBuf>,
    online: OnceCell<CpuSet>,
    cpuinfo: OnceCell<CpuInfo>,
    topology: RefCell<Option<(Parts, Rc<Topology>)>>,
    pmu_names: OnceCell<Vec<String>>,
    pmus: RefCell<SortedMap<String, Option<Rc<Pmu>>>>,
    core_pmus: OnceCell<Vec<Rc<Pmu>>>,
    tracefs: OnceCell<Result<Tracefs, TracefsError>>,
}

impl Machine {
    /// This machine. As in perf, SYSFS_PATH moves /sys, and PERF_CPUID names another CPU model.
    ///
    /// `mount_tracefs` is the last resort when tracepoints are needed and tracefs is not mounted.
    pub fn local(mount_tracefs: fn() -> Option<PathBuf>) -> Self {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        Self {
            sysfs: Folder::new(set("SYSFS_PATH").unwrap_or("/sys".into())),
            forced_cpu_id: set("PERF_CPUID").map(|id| id.to_string_lossy().into_owned()),
            mount_tracefs,
            online: OnceCell::new(),
            cpuinfo: OnceCell::new(),
            topology: RefCell::default(),
            pmu_names: OnceCell::new(),
            pmus: RefCell::default(),
            core_pmus: OnceCell::new(),
            tracefs: OnceCell::new(),
        }
    }

    /// The CPUs that were online at the first call.
    pub fn online(&self) -> Result<&CpuSet, NoSysfs> {
        let online = self.online.get_or_init(|| self.online_now());
        if online.is_empty() { Err(NoSysfs(self.sysfs.path().to_owned())) } else { Ok(online) }
    }

    /// The CPUs that are online, or could be brought online.
    pub fn present(&self) -> Result<CpuSet, NoSysfs> {
        self.sysfs.value("devices/system/cpu/present").map_or_else(|| self.online().cloned(), Ok)
    }

    pub fn smt_is_on(&self) -> Result<bool, NoSysfs> {
        let cpus = self.sysfs.join("devices/system/cpu");
        let has_sibling = |cpu| {
            cpus.value::<CpuSet>(&format!("cpu{cpu}/topology/thread_siblings_list")).is_some_and(|core| core.len() > 1)
        };
        cpus.value::<u8>("smt/active")
            .map_or_else(|| Ok(self.online()?.iter().any(has_sibling)), |active| Ok(active == 1))
    }

    pub fn online_now(&self) -> CpuSet {
        self.sysfs.value("devices/system/cpu/online").unwrap_or_default()
    }

    /// The online CPUs that a thread's cpuset allows.
    pub fn cpus_open_to(&self, thread: u32) -> Result<CpuSet, NoSysfs> {
        let online = self.online()?;
        let allowed = cgroup::cpuset_of(&self.sysfs, thread).map(|cpus| cpus.intersection(online));
        Ok(allowed.filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| online.clone()))
    }

    /// The topology, with at least these parts.
    pub fn topology(&self, mut parts: Parts) -> Result<Rc<Topology>, NoSysfs> {
        if let Some((known, topology)) = &*self.topology.borrow() {
            parts = parts.union(*known);
            if parts == *known {
                return Ok(topology.clone());
            }
        }
        let online = self.online()?;
        let kind = |pmu: &Rc<Pmu>| match &pmu.kind {
            PmuKind::Core(Some(cpus)) if self.is_hybrid() => {
                Some(CoreKind { pmu: pmu.name.clone(), cpus: cpus.intersection(online) })
            }
            _ => None,
        };
        let core_kinds = self.core_pmus().iter().filter_map(kind).collect();
        let topology = Rc::new(Topology::read(&self.sysfs, online, core_kinds, parts));
        self.topology.replace(Some((parts, topology.clone())));
        Ok(topology)
    }

    fn cpuinfo(&self) -> &CpuInfo {
        self.cpuinfo.get_or_init(CpuInfo::read)
    }

    /// Returns the model of the given CPU, or of the first online one. Only Arm machines mix models.
    pub fn cpu_id(&self, cpu: Option<u32>) -> Option<CpuId> {
        if let Some(forced) = &self.forced_cpu_id {
            return CpuId::parse(forced);
        }
        let cpu = cpu.or_else(|| self.online().ok()?.first()).unwrap_or(0);
        match self.sysfs.text(&format!("devices/system/cpu/cpu{cpu}/regs/identification/midr_el1")) {
            Some(midr) => CpuId::parse(&midr),
            None => CpuId::from_cpuinfo(self.cpuinfo()),
        }
    }

    pub fn model_name(&self) -> Option<&str> {
        self.cpuinfo().get("model name").or(self.cpuinfo().get("cpu"))
    }

    /// The frequency of x86's time-stamp counter in hertz: from a model name that ends in `@ 2.10GHz`, or else from the
    /// kernel's own calibration, which it shows as two BogoMIPS for each megahertz.
    pub fn nominal_frequency(&self) -> Option<u64> {
        let named = || self.model_name()?.rsplit_once("@ ")?.1.strip_suffix("GHz")?.parse::<f64>().ok();
        let calibrated = || Some(self.cpuinfo().get("bogomips")?.parse::<f64>().ok()? / 2000.0);
        named().or_else(calibrated).map(|gigahertz| (gigahertz * 1e9).round() as u64)
    }

    /// Whether PERF_CPUID overrides the CPU model. If so, the real CPU says nothing about the machine that is
    /// described.
    pub fn is_described(&self) -> bool {
        self.forced_cpu_id.is_some()
    }

    /// Only x86 tells a guest that it is one, so only there can a hypervisor be ruled out.
    pub fn may_be_virtual(&self) -> bool {
        self.is_described() || self.is_virtual() || self.cpuinfo().get("flags").is_none()
    }

    pub fn is_virtual(&self) -> bool {
        self.cpuinfo().get("flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == "hypervisor"))
    }

    pub fn has_persistent_memory(&self) -> bool {
        self.sysfs.has("firmware/acpi/tables/NFIT")
    }

    /// How many operations an Arm core issues in a cycle, where its driver says.
    pub fn issue_slots(&self) -> Option<u64> {
        let text = self.core_pmus().first()?.attribute("caps/slots")?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    }

    /// Returns the names of all PMUs, sorted so that `uncore_cha_2` comes before `uncore_cha_10`.
    pub fn pmu_names(&self) -> &[String] {
        self.pmu_names.get_or_init(|| {
            let mut names = self.sysfs.join("bus/event_source/devices").names();
            names.order_by(|left, right| pmu_name::compare(left, right));
            names
        })
    }

    pub fn pmu(&self, name: &str) -> Option<Rc<Pmu>> {
        if let Some(known) = self.pmus.borrow().get(name) {
            return known.clone();
        }
        let pmu = Pmu::read(name, self.sysfs.join("bus/event_source/devices").join(name)).map(Rc::new);
        self.pmus.borrow_mut().insert(name.to_owned(), pmu.clone());
        pmu
    }

    /// Returns one of the kernel's built-in PMUs. `name` must be `software`, `tracepoint` or `breakpoint`.
    pub fn kernel_pmu(&self, name: &'static str) -> Rc<Pmu> {
        self.pmu(name).expect("the kernel's own PMUs need no sysfs folder")
    }

    /// The PMUs whose names pass the test, core PMUs first.
    pub fn pmus_where(&self, test: impl Fn(&str) -> bool) -> Vec<Rc<Pmu>> {
        let names = self.pmu_names().iter().filter(|name| test(name));
        let mut pmus: Vec<_> = names.filter_map(|name| self.pmu(name)).collect();
        pmus.order_by_key(|pmu| !pmu.is_core());
        pmus
    }

    /// Returns the core PMUs. Most virtual machines have none.
    pub fn core_pmus(&self) -> &[Rc<Pmu>] {
        self.core_pmus.get_or_init(|| match self.pmu("cpu") {
            Some(only) => vec![only],
            None => {
                self.pmus_where(|name| !name.starts_with("uncore_")).into_iter().filter(|pmu| pmu.is_core()).collect()
            }
        })
    }

    /// Returns a placeholder for a machine with no core PMU. Generic events are opened on it, so that the kernel itself
    /// says whether it supports them.
    pub fn absent_core_pmu(&self) -> Rc<Pmu> {
        let folder = self.sysfs.join("bus/event_source/devices/cpu");
        Rc::new(Pmu::new("cpu", PERF_TYPE_RAW, PmuKind::Core(None), folder))
    }

    pub fn is_hybrid(&self) -> bool {
        self.core_pmus().len() > 1
    }

    pub fn resctrl(&self) -> Result<resctrl::Resctrl, resctrl::NoResctrl> {
        resctrl::Resctrl::find(&self.sysfs)
    }

    pub fn tracefs(&self) -> Result<&Tracefs, TracefsError> {
        self.tracefs.get_or_init(|| Tracefs::find(&self.sysfs, self.mount_tracefs)).as_ref().map_err(Clone::clone)
    }
}
