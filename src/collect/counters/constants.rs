//! The tool events that describe the machine or the target, and do not change during a run.

use super::StatError;
use crate::collect::workload::Target;
use crate::event::Tool;
use crate::machine::{CacheLabel, CpuSet, Grouping, Machine, Parts, Scopes};
use crate::sys;

/// Returns the value of a tool event. It is `None` for a time, and for a value that this machine does not report.
pub fn constant(tool: Tool, machine: &Machine, target: &Target) -> Result<Option<u64>, StatError> {
    let domains = |grouping: Grouping| -> Result<Vec<CpuSet>, StatError> {
        let topology = machine.topology(grouping.parts().unwrap_or(Parts::SOCKETS))?;
        Ok(Scopes::new(&topology, grouping, CacheLabel::FirstCpu)?.members().into_values().collect())
    };
    let count = |number: usize| Some(number as u64);
    Ok(match tool {
        Tool::Duration | Tool::UserTime | Tool::SystemTime => None,
        Tool::HasPmem => Some(machine.has_persistent_memory().into()),
        Tool::Cores => count(domains(Grouping::Core)?.len()),
        Tool::Cpus => count(machine.present()?.len()),
        Tool::CpusOnline => count(machine.online()?.len()),
        Tool::Dies => count(domains(Grouping::Die)?.len()),
        Tool::Packages => count(domains(Grouping::Socket)?.len()),
        Tool::Slots => machine.issue_slots().filter(|&slots| slots > 0),
        Tool::SmtOn => Some(machine.smt_is_on()?.into()),
        Tool::TscFrequency => {
            sys::tsc_frequency().filter(|_| !machine.is_described()).or_else(|| machine.nominal_frequency())
        }
        Tool::CoreWide => Some(match target {
            Target::Cpus(None) => 1,
            Target::Cpus(Some(cpus)) => domains(Grouping::Core)?
                .iter()
                .all(|core| !core.overlaps(cpus) || core.difference(cpus).is_empty())
                .into(),
            _ => 0,
        }),
        Tool::TargetCpu => Some(matches!(target, Target::Cpus(_)).into()),
    })
}
