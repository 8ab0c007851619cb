//! Turns the recorder's flags into a request.

use perf_event_open_sys::bindings as abi;

use super::Tool;
use super::args::{EventFlags, Frequency, RecordFlags, SampleFlags, SamplerName, TargetFlags};
use crate::cli::flags::{start_after, usage};
use crate::cli::type_flag::TypeFlag;
use crate::collect::sampling::{CallGraph, Choice, Kinds, Need, Privilege, Rate, Request};
use crate::collect::workload::{Launch, Target};
use crate::perfdata::{Destination, Sampler};

fn choice(name: SamplerName, keeps_registers: bool) -> anyhow::Result<Choice> {
    Ok(match name {
        SamplerName::Timer => Choice::Timer,
        SamplerName::Ptrace => Choice::Ptrace,
        SamplerName::Auto if keeps_registers => Choice::Timer,
        _ if keeps_registers => {
            return usage(
                "--keep-registers is for the timer and ptrace: hardware samples hold no registers\nLeave it out.",
            );
        }
        SamplerName::Auto => Choice::Auto,
        SamplerName::Hardware => Choice::Hardware(None),
        SamplerName::Pebs => Choice::Hardware(Some(Sampler::Pebs)),
        SamplerName::Ibs => Choice::Hardware(Some(Sampler::Ibs)),
        SamplerName::Spe => Choice::Hardware(Some(Sampler::Spe)),
        SamplerName::Power => Choice::Hardware(Some(Sampler::Power)),
    })
}

impl TargetFlags {
    pub fn wants_cpus(&self) -> bool {
        self.all_cpus || self.cpu.is_some() || self.cgroup.is_some()
    }

    pub fn wants_tasks(&self) -> bool {
        !self.pid.is_empty() || !self.tid.is_empty()
    }

    fn target(&self, has_command: bool) -> anyhow::Result<Target> {
        match self {
            _ if self.cpu.as_ref().is_some_and(|cpus| cpus.is_empty()) => {
                usage("-C names no CPU\nGive a list such as 0-3,8.")
            }
            _ if self.cgroup.as_ref().is_some_and(|name| name.contains(',')) => {
                usage("-G takes one cgroup here, for all events\nName a cgroup that holds them all.")
            }
            _ if !self.pid.is_empty() => Ok(Target::Processes(self.pid.clone())),
            _ if !self.tid.is_empty() => Ok(Target::Threads(self.tid.clone())),
            _ if has_command && !self.wants_cpus() => Ok(Target::Command),
            _ => Ok(Target::Cpus(self.cpu.clone())),
        }
    }
}

impl EventFlags {
    fn kinds(&self) -> Kinds {
        Kinds { loads: self.types != Some(TypeFlag::Stores), stores: self.types != Some(TypeFlag::Loads) }
    }

    fn rate(&self) -> Option<Rate> {
        self.count.map(Rate::Period).or(self.freq.map(|frequency| match frequency {
            Frequency::Hertz(hertz) => Rate::Frequency { hertz, strict: self.strict_freq },
            Frequency::Highest => Rate::Highest,
        }))
    }
}

/// Whether a mode of `--call-graph` is `dwarf`, with or without the size of the stack to copy.
fn is_dwarf(mode: &str) -> anyhow::Result<bool> {
    /// The kernel's limit, in bytes.
    const MAX_STACK: u32 = 65528;
    match mode.split_once(',') {
        Some(("dwarf", size)) if size.trim().parse().is_ok_and(|bytes| (1..=MAX_STACK).contains(&bytes)) => Ok(true),
        Some(("dwarf", size)) => {
            usage(format!("--call-graph dwarf has the stack size '{size}'\nGive 1 to {MAX_STACK} bytes, or no size."))
        }
        _ => Ok(mode == "dwarf"),
    }
}

impl SampleFlags {
    fn call_graph(&self) -> anyhow::Result<Option<CallGraph>> {
        let stands_for_dwarf = self.call_graph.as_deref().map_or(Ok(false), is_dwarf)?;
        let is_wanted = match self.call_graph.as_deref() {
            _ if stands_for_dwarf => true,
            None => self.chains,
            Some("fp") => true,
            Some("no") => false,
            Some(mode) => {
                return usage(format!(
                    "--call-graph {mode} is not supported: percache follows only frame pointers, to the kernel's depth\n\
                     Give fp, and build with -fno-omit-frame-pointer."
                ));
            }
        };
        if !is_wanted && (self.kernel_callchains || self.user_callchains) {
            return usage("--kernel-callchains and --user-callchains choose a part of each call chain\nAdd -g.");
        }
        Ok(is_wanted.then_some(CallGraph {
            user: !self.kernel_callchains,
            kernel: !self.user_callchains,
            stands_for_dwarf,
        }))
    }

    fn parts(&self) -> u32 {
        let parts = [
            (self.data_page_size, abi::PERF_SAMPLE_DATA_PAGE_SIZE),
            (self.code_page_size, abi::PERF_SAMPLE_CODE_PAGE_SIZE),
            (self.sample_cpu, abi::PERF_SAMPLE_CPU),
            (self.period, abi::PERF_SAMPLE_PERIOD),
            (self.sample_identifier, abi::PERF_SAMPLE_IDENTIFIER),
        ];
        parts.into_iter().filter_map(|(is_given, part)| is_given.then_some(part)).sum()
    }
}

pub fn request(tool: Tool, flags: &RecordFlags, destination: Destination) -> anyhow::Result<Request> {
    let RecordFlags { events, target, samples, recorder, command } = flags;
    Ok(Request {
        target: target.target(!command.is_empty())?,
        only_cpus: target.cpu.clone().filter(|_| target.wants_tasks()),
        cgroup: target.cgroup.clone(),
        command: command.clone(),
        favours_new_programs: false,
        launch: Launch::default(),
        diverts_output: destination == Destination::StandardOutput,
        inherit: !target.no_inherit,
        choice: choice(events.sampler, samples.keep_registers)?,
        events: events.event.clone(),
        kinds: if events.event.is_empty() { events.kinds() } else { Kinds::BOTH },
        least_latency: events.ldlat,
        privilege: match (events.all_user, events.all_kernel) {
            (true, _) => Privilege::User,
            (_, true) => Privilege::Kernel,
            _ => Privilege::AsAllowed,
        },
        rate: events.rate(),
        parts: samples.parts(),
        for_sharing: tool == Tool::C2c,
        weights: samples.weight,
        physical: match tool {
            _ if samples.phys_data => Need::Yes,
            Tool::C2c => Need::IfAllowed,
            Tool::Mem => Need::No,
        },
        call_graph: samples.call_graph()?,
        switches: samples.switch_events,
        keeps_registers: samples.keep_registers,
        build_ids: !recorder.no_buildid,
        clock: samples.clockid,
        start: start_after(target.delay, target.control.is_some())?,
        control: target.control.clone(),
        buffer_bytes: recorder.mmap_pages.unwrap_or_default(),
        compression: recorder.compression_level.filter(|&level| level > 0),
        destination,
        command_line: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
    })
}
