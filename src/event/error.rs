//! Why a name is not an event here, and what to do about it.

use super::syntax::SyntaxError;
use crate::machine::{Machine, TracefsError, pmu_name};

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("unknown event '{name}'\n{}", suggestion(.nearest, "`percache list` shows the events of this machine."))]
    Unknown { name: String, nearest: Vec<String> },
    #[error("'{name}' is an event of another CPU: it is in the tables for {models}, and {here}\n{}",
        suggestion(.nearest, "`percache list` shows the events of this machine."))]
    OtherCpu { name: String, models: String, here: String, nearest: Vec<String> },
    #[error(
        "'{name}' is not a generic or sysfs event, and no event table matches this CPU ({cpu})\nUse a raw code, as in r01c2 or cpu/event=0xc2,umask=0x1/, or add a newer kernel's tables with `percache tables import`."
    )]
    NoTable { name: String, cpu: String },
    #[error("'{event}' needs the {pmu} PMU, which this kernel does not offer\n{advice}")]
    MissingPmu { event: String, pmu: String, advice: String, driver_is_loaded: bool },
    #[error("unknown PMU or event '{name}' in '{event}'\n{}", suggestion(.nearest, "`percache doctor` shows the PMUs of this machine."))]
    UnknownPmu { event: String, name: String, nearest: Vec<String> },
    #[error("'{term}' in '{event}' is neither a term nor an event of the {pmu} PMU\n{}", suggestion(.nearest, &format!("Its terms are {terms}.")))]
    UnknownTerm { event: String, pmu: String, term: String, terms: String, nearest: Vec<String> },
    #[error("in '{event}', {problem}")]
    BadTerm { event: String, problem: String },
    #[error("'{event}' needs a value for '{term}'\nAdd it to the terms, as in {example}")]
    MissingParameter { event: String, term: String, example: String },
    #[error("'{event}' uses {feature}, which percache does not support\n{advice}")]
    Refused { event: String, feature: String, advice: &'static str },
    #[error("'{event}' uses the term '{term}', which percache does not support\n{advice}")]
    RefusedTerm { event: String, term: String, advice: &'static str },
    #[error("{option} leaves out every PMU that has '{event}'\nDrop the option, or name the PMU in the event.")]
    Filtered { event: String, option: String },
    #[error("cannot look up '{event}': {source}")]
    Tracefs { event: String, source: TracefsError },
}

impl EventError {
    /// Whether the command line is wrong, rather than this machine lacking something.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::MissingPmu { .. } | Self::Tracefs { .. } | Self::NoTable { .. })
    }
}

fn suggestion(nearest: &[String], otherwise: &str) -> String {
    if nearest.is_empty() { otherwise.to_owned() } else { format!("Did you mean {}?", nearest.join(", ")) }
}

/// The kernel module behind a PMU name or a table's PMU pattern.
pub fn driver_module(pmu: &str) -> Option<&'static str> {
    const MODULES: [(&str, &str); 18] = [
        ("amd_l3", "amd_uncore"),
        ("amd_l2", "amd_uncore"),
        ("amd_df", "amd_uncore"),
        ("amd_nb", "amd_uncore"),
        ("amd_umc", "amd_uncore"),
        ("uncore_", "intel_uncore"),
        ("cstate_", "intel_cstate"),
        ("power", "rapl"),
        ("arm_cmn", "arm_cmn"),
        ("arm_dsu", "arm_dsu_pmu"),
        ("arm_spe", "arm_spe_pmu"),
        ("hisi_sccl_l3c", "hisi_uncore_l3c_pmu"),
        ("hisi_sccl_hha", "hisi_uncore_hha_pmu"),
        ("hisi_sccl_ddrc", "hisi_uncore_ddrc_pmu"),
        ("hisi_sicl_cpa", "hisi_uncore_cpa_pmu"),
        ("ali_drw", "alibaba_uncore_drw_pmu"),
        ("imx8_ddr", "fsl_imx8_ddr_perf"),
        ("imx9_ddr", "fsl_imx9_ddr_perf"),
    ];
    let family = pmu_name::family(&pmu.replace(',', "_"));
    MODULES.iter().find(|(start, _)| family.starts_with(&pmu_name::family(start))).map(|(_, module)| *module)
}

pub fn no_core_pmu_advice(machine: &Machine) -> &'static str {
    if machine.is_virtual() {
        "This virtual machine has no hardware counters. Turn on its virtual PMU (with QEMU, `-cpu host`) or use bare \
         metal. Software events such as task-clock still work."
    } else {
        "The kernel found no hardware counters: `dmesg | grep -iE 'pmu|perf'` says why. Software events such as \
         task-clock still work."
    }
}

/// Whether the driver that would offer this PMU offers some other one.
pub fn driver_is_loaded(machine: &Machine, pmu: &str) -> bool {
    let is_offered = |module| machine.pmu_names().iter().any(|present| driver_module(present) == Some(module));
    driver_module(pmu).is_some_and(is_offered)
}

/// Advice for a PMU that is absent, or `None` if the name is not one of a known driver.
pub fn missing_pmu_advice(machine: &Machine, pmu: &str) -> Option<String> {
    if matches!(pmu, "cpu" | "cpu_core" | "cpu_atom" | "cpu_lowpower") || pmu.starts_with("armv8_") {
        let present: Vec<&str> = machine.core_pmus().iter().map(|pmu| pmu.name.as_str()).collect();
        return Some(match present[..] {
            [] => no_core_pmu_advice(machine).to_owned(),
            _ => format!("Name a core PMU of this machine: {}.", present.join(", ")),
        });
    }
    let module = driver_module(pmu)?;
    if driver_is_loaded(machine, pmu) {
        return Some(format!(
            "The {module} driver is loaded, but found no such unit. `percache doctor` shows the units that it found."
        ));
    }
    let caveat = if machine.is_virtual() { " (virtual machines seldom have this PMU)" } else { "" };
    Some(format!("Load its driver: sudo modprobe {module}{caveat}"))
}
