//! Opens a plan's events, and settles for less where the kernel refuses.
//!
//! What a kernel accepts depends on its version, the CPU and the user's privileges, and it answers with a bare error
//! number. So the whole plan is tried, and after each refusal one thing that could have caused it is taken out: a
//! recent feature, a level of precision, or the kernel's own samples. If nothing is left to give up, the refusal
//! becomes an error that explains it.

use std::fs::File;
use std::io;

use perf_event_open_sys::bindings as abi;

use super::plan::{Plan, Planned, Role};
use super::{Need, Request, SamplingError};
use crate::collect::refusal::{self, Attempt, Reach, add_modifier, with_room};
use crate::collect::workload::{Target, TooFewDescriptors, cannot};
use crate::event::Resolver;
use crate::machine::cgroup::Hierarchy;
use crate::machine::policy::Policy;
use crate::perfdata::{Sampler, flag};
use crate::sys::{self, Counter, Owner, describe_error};

pub struct Opened {
    /// A position in the plan.
    pub event: usize,
    pub cpu: u32,
    pub id: u64,
    pub counter: Counter,
}

struct Failure {
    event: usize,
    cpu: u32,
    error: io::Error,
}

struct Opener<'a> {
    resolver: &'a Resolver<'a>,
    request: &'a Request,
    plan: &'a mut Plan,
    owners: Vec<Owner<'a>>,
    /// Why the events were confined to user space.
    denial: Option<String>,
}

/// `threads` is empty for whole CPUs. The plan is left with what was really opened.
pub fn open(
    resolver: &Resolver,
    request: &Request,
    plan: &mut Plan,
    threads: &[u32],
) -> Result<Vec<Opened>, SamplingError> {
    let cgroup = request.cgroup.as_deref().map(open_cgroup).transpose()?;
    let owners = match &cgroup {
        Some(folder) => vec![Owner::Cgroup(folder)],
        None if threads.is_empty() => vec![Owner::Everyone],
        None => threads.iter().copied().map(Owner::Thread).collect(),
    };
    let mut opener = Opener { resolver, request, plan, owners, denial: None };
    // Each refusal takes something from the plan for good, so this ends.
    loop {
        match opener.open_all() {
            Ok(opened) if opened.is_empty() => {
                let reason = "it ended before sampling could start.".to_owned();
                return Err(SamplingError::Refused { event: "the target".to_owned(), reason });
            }
            Ok(opened) => return Ok(opened),
            Err(failure) => opener.ask_for_less(&failure)?,
        }
    }
}

fn open_cgroup(name: &str) -> Result<File, SamplingError> {
    let path = Hierarchy::find()?.path_of(name)?;
    Ok(File::open(&path).map_err(cannot(format!("open the cgroup {}", path.display())))?)
}

/// Removes from an event the features that need Linux 6.0, or if it has none, those that need 5.12. Returns whether
/// anything was removed.
fn drop_newest_feature(event: &mut Planned) -> bool {
    let (before, sampling) = (event.sampling, &mut event.sampling);
    if sampling.read_format & u64::from(abi::PERF_FORMAT_LOST) != 0 {
        sampling.read_format &= !u64::from(abi::PERF_FORMAT_LOST);
        return true;
    }
    sampling.flags &= !flag::BUILD_IDS;
    if sampling.has(abi::PERF_SAMPLE_WEIGHT_STRUCT) {
        sampling.sample_type ^= u64::from(abi::PERF_SAMPLE_WEIGHT_STRUCT | abi::PERF_SAMPLE_WEIGHT);
    }
    *sampling != before
}

fn drop_physical_addresses(event: &mut Planned) {
    event.sampling.sample_type &= !u64::from(abi::PERF_SAMPLE_PHYS_ADDR);
    if let Some(format) = event.pmu.format("pa_enable") {
        event.encoding.config[format.word] &= !format.bits;
        event.name = event.name.replace("pa_enable=1", "pa_enable=0");
    }
}

impl Opener<'_> {
    fn open_all(&self) -> Result<Vec<Opened>, Failure> {
        let (mut opened, mut first) = (Vec::<Opened>::new(), 0);
        for group in self.plan.events.chunk_by(|_, next| next.is_member) {
            for (cpu, &owner) in group[0].cpus.iter().flat_map(|cpu| self.owners.iter().map(move |owner| (cpu, owner)))
            {
                let leader = opened.len();
                for (event, planned) in (first..).zip(group) {
                    // Whatever happens in a cgroup may run on mappings that were made outside it.
                    let is_outside = planned.role == Role::Tracking && matches!(owner, Owner::Cgroup(_));
                    let (owner, attr) = (if is_outside { Owner::Everyone } else { owner }, planned.attr(Vec::new()));
                    let open =
                        || Counter::open_sampler(&attr, owner, Some(cpu), opened.get(leader).map(|own| &own.counter));
                    match with_room(open).and_then(|counter| Ok((counter.id()?, counter))) {
                        Ok((id, counter)) => opened.push(Opened { event, cpu, id, counter }),
                        // The thread has ended since it was listed.
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                        Err(error) => return Err(Failure { event, cpu, error }),
                    }
                }
            }
            first += group.len();
        }
        Ok(opened)
    }

    /// Whether the kernel finds fault with a plain software event that asks for the same features.
    fn is_kernel_too_old(&self, failure: &Failure) -> bool {
        let mut attr = self.plan.events[failure.event].attr(Vec::new());
        attr.encoding =
            crate::event::Encoding::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into()).user_only();
        Counter::open_sampler(&attr, Owner::Thread(0), None, None)
            .is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
    }

    fn ask_for_less(&mut self, failure: &Failure) -> Result<(), SamplingError> {
        let code = failure.error.raw_os_error().unwrap_or(0);
        if matches!(code, libc::EMFILE | libc::ENFILE) {
            const SPARE: usize = 32;
            let needed =
                self.plan.events.iter().map(|event| event.cpus.len() * self.owners.len()).sum::<usize>() + SPARE;
            return Err(TooFewDescriptors { needed, limit: sys::descriptor_limit() }.into());
        }
        let reason = self.explain(failure);
        let is_relaxed = match code {
            libc::EACCES | libc::EPERM => self.ask_for_less_privilege(failure.event, &reason),
            libc::EINVAL if self.is_kernel_too_old(failure) => {
                self.plan.events.iter_mut().map(drop_newest_feature).filter(|&is_dropped| is_dropped).count() > 0
            }
            libc::EINVAL | libc::EOPNOTSUPP => self.ask_less_of_the_pmu(failure.event),
            _ => false,
        };
        match self.plan.sampler {
            _ if is_relaxed => Ok(()),
            Sampler::Timer if matches!(self.request.target, Target::Cpus(_)) => {
                Err(SamplingError::Refused { event: "by timer".to_owned(), reason })
            }
            Sampler::Timer => Err(SamplingError::TimerRefused { reason }),
            _ => Err(SamplingError::Refused { event: self.plan.events[failure.event].name.clone(), reason }),
        }
    }

    /// Samples in the kernel and physical addresses need the same privilege, so both are given up at once. An older SPE
    /// driver demands more privilege for the addresses.
    fn ask_for_less_privilege(&mut self, failed: usize, reason: &str) -> bool {
        let Planned { encoding, sampling, .. } = self.plan.events[failed];
        let (sees_kernel, has_physical) = (!encoding.exclude_kernel, sampling.has(abi::PERF_SAMPLE_PHYS_ADDR));
        let needs_kernel = encoding.exclude_user || self.request.call_graph.is_some_and(|graph| !graph.user);
        if needs_kernel || self.request.physical == Need::Yes || !(sees_kernel || has_physical) {
            return false;
        }
        let may_see_kernel = || Policy::read().paranoid.is_some_and(|level| level <= 1);
        let keeps_kernel = has_physical && self.plan.events[failed].role == Role::Trace && may_see_kernel();
        for event in &mut self.plan.events {
            drop_physical_addresses(event);
            if !keeps_kernel && !event.encoding.exclude_kernel && !event.encoding.exclude_user {
                event.encoding = event.encoding.user_only();
                add_modifier(&mut event.name, 'u');
            }
        }
        let loss = match (sees_kernel && !keeps_kernel, has_physical) {
            (true, true) => "Sampling user space only, and without physical addresses",
            (true, false) => "Sampling user space only",
            _ => "Sampling without physical addresses",
        };
        self.plan.notes.push(format!("{loss}: {reason}"));
        self.denial = Some(reason.to_owned());
        true
    }

    fn ask_less_of_the_pmu(&mut self, failed: usize) -> bool {
        let event = &mut self.plan.events[failed];
        let filters = event.encoding.exclude_user || event.encoding.exclude_kernel || event.encoding.exclude_hypervisor;
        // Most IBS units cannot tell user space from the kernel, and the driver does it for them if asked.
        let software_filter =
            event.pmu.format("swfilt").filter(|format| event.encoding.config[format.word] & format.bits == 0);
        if let Some(format) = software_filter.filter(|_| filters) {
            event.encoding.config[format.word] |= format.place(1);
        } else if event.encoding.precise > event.least_precision {
            event.encoding.precise -= 1;
        } else {
            return false;
        }
        true
    }

    fn explain(&self, failure: &Failure) -> String {
        let Planned { mut encoding, ref pmu, sampling, .. } = self.plan.events[failure.event];
        let reach = match self.request.target {
            _ if self.request.cgroup.is_some() => Reach::Cgroup,
            Target::Cpus(_) => Reach::Cpu(failure.cpu),
            Target::Command => Reach::OwnTask,
            _ => Reach::OtherTask,
        };
        const NMI_CLOCKS: [i32; 2] = [libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_RAW];
        let code = failure.error.raw_os_error().unwrap_or(0);
        let (is_denial, is_ibs) = (refusal::is_denial(&failure.error), pmu.name.starts_with("ibs_"));
        if !is_denial && is_ibs && pmu.format("swfilt").is_none() && (encoding.exclude_kernel || encoding.exclude_user)
        {
            let fix = self.denial.as_deref().unwrap_or("Drop --all-user or --all-kernel.");
            return format!("before Linux 6.14, IBS cannot sample only user space or only the kernel. {fix}");
        } else if code == libc::EINVAL
            && is_ibs
            && pmu.format("swfilt").is_none()
            && matches!(reach, Reach::OwnTask | Reach::OtherTask)
        {
            return "before Linux 6.2, IBS samples only whole CPUs. Add -a.".to_owned();
        } else if code == libc::ENODATA && pmu.alias("mem-loads-aux").is_some() {
            return format!(
                "this CPU samples loads only in a group, as in {{{0}/mem-loads-aux/,{0}/mem-loads,ldlat=50/}}:P",
                pmu.name
            );
        } else if code == libc::EINVAL
            && (is_ibs || pmu.is_core())
            && self.request.clock.is_some_and(|id| !NMI_CLOCKS.contains(&id))
        {
            return "the PMU takes only the clocks monotonic and monotonic_raw. Change --clockid.".to_owned();
        } else if !is_denial && encoding.precise > 0 && !self.resolver.machine.core_pmus().is_empty() {
            return format!(
                "the {} PMU refused precise samples ({}). Virtual machines seldom support them.",
                pmu.name,
                describe_error(&failure.error)
            );
        }
        encoding.exclude_kernel &= !(is_denial && sampling.has(abi::PERF_SAMPLE_PHYS_ADDR));
        let Resolver { machine, tables, .. } = self.resolver;
        refusal::explain(&failure.error, &Attempt { encoding: &encoding, pmu, reach }, machine, tables)
            .replace("counting", "sampling")
    }
}
