//! Samples with ptrace, for containers and kernels that refuse perf events.
//!
//! About every millisecond the tracer starts a *round*. It finds the threads that are running (`rounds`), stops them at
//! once, reads their registers (`stopped`) and lets them go. For `c2c` it leaves out those that share memory with no
//! other (`company`). The samples of a round share one time, which is how the analysis knows that they ran in parallel.
//! No kernel record announces a mapping here, so `spaces` reads /proc for them.
//!
//! A stop can cut a system call short, which is why this sampler is never chosen automatically.

mod company;
mod rounds;
mod spaces;
mod stopped;
mod tracer;

use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use perf_event_open_sys::bindings as abi;

use self::tracer::{Message, Tracer};
use super::error::usage;
use super::file::SampleFile;
use super::plan::{Plan, Planned};
use super::timer::{self, SECOND};
use super::workload::Workload;
use super::{Observer, Outcome, Rate, Request, SamplingError, header, registers};
use crate::collect::workload::{Target, cannot};
use crate::machine::policy::{self, Capability, Policy};
use crate::machine::{Machine, process};
use crate::perfdata::{Sampler, Sampling, flag};
use crate::sys::{describe_error, ptrace};

/// In nanoseconds. Four times as often would slow a program by more than half.
const USUAL_PERIOD: u64 = 1_000_000;
const LEAST_PERIOD: u64 = 100_000;

pub fn check_request(request: &Request) -> Result<(), SamplingError> {
    registers::check_request(request)?;
    let flags = [
        (matches!(request.target, Target::Cpus(_)) || request.only_cpus.is_some(), "-a, -C and -G"),
        (request.call_graph.is_some_and(|graph| !graph.stands_for_dwarf), "-g"),
        (request.switches, "--switch-events"),
        (request.clock.is_some(), "--clockid"),
        (request.control.is_some(), "--control"),
        (request.buffer_bytes != [None; 2], "-m"),
        (request.parts & abi::PERF_SAMPLE_CODE_PAGE_SIZE != 0, "--code-page-size"),
        (request.parts & abi::PERF_SAMPLE_IDENTIFIER != 0, "--sample-identifier"),
    ];
    match flags.into_iter().find(|(is_given, _)| *is_given) {
        Some((_, flag)) => usage(format!(
            "--sampler ptrace follows a command or --pid without perf events, so it cannot be used with {flag}\nDrop \
             one of them."
        )),
        None => period(request).map(drop),
    }
}

fn period(request: &Request) -> Result<u64, SamplingError> {
    let period = match request.rate {
        None => USUAL_PERIOD,
        Some(Rate::Highest) => LEAST_PERIOD,
        Some(Rate::Frequency { hertz, .. }) => SECOND / hertz,
        Some(Rate::Period(period)) => period,
    };
    if !(LEAST_PERIOD..=SECOND).contains(&period) {
        return usage(format!(
            "--sampler ptrace takes 1 to {} samples a second of each thread\nGive a rate in that range with -F.",
            SECOND / LEAST_PERIOD
        ));
    }
    Ok(period)
}

/// The file describes its samples as the timer's, so that perf reads them as a profile.
fn plan(machine: &Machine, period: u64) -> Result<Plan, SamplingError> {
    let sampling = Sampling {
        sample_type: (registers::PARTS | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into(),
        flags: flag::SAMPLE_ID_ALL | flag::TASKS_AND_MAPPINGS | flag::OWN_CLOCK,
        user_registers: stopped::MASK,
        user_stack_bytes: registers::STACK_BYTES,
        clock: libc::CLOCK_MONOTONIC,
        ..Sampling::default()
    };
    let event =
        Planned { name: "ptrace".to_owned(), ..timer::event(machine, period, sampling, machine.online()?.clone()) };
    Ok(Plan { sampler: Sampler::Ptrace, fallback: None, events: vec![event], notes: Vec::new() })
}

fn explain(error: &io::Error, thread: u32, is_own: bool) -> String {
    let remedy = || Policy::read().way_to_gain(Capability::Ptrace);
    match (process::status_number(thread, "TracerPid").filter(|&tracer| tracer != 0), policy::ptrace_scope()) {
        (Some(tracer), _) => {
            format!("process {tracer}, perhaps a debugger, is already tracing it. End that process first.")
        }
        (_, Some(3)) => "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot.".to_owned(),
        (_, Some(2)) => format!("kernel.yama.ptrace_scope is 2, which needs CAP_SYS_PTRACE. {}", remedy()),
        (_, Some(1)) if !is_own => "kernel.yama.ptrace_scope is 1, so percache may trace only a command that it \
             starts itself.\nGive the program as a command, or run: sudo sysctl kernel.yama.ptrace_scope=0"
            .to_owned(),
        _ if !is_own => format!("it belongs to another user, or forbids tracing. {}", remedy()),
        _ if Policy::read().under_seccomp => {
            "a seccomp filter blocks ptrace. Start the container with `--cap-add SYS_PTRACE`.".to_owned()
        }
        _ => format!("the kernel refused ({}).", describe_error(error)),
    }
}

/// Tries whether a child of percache may be traced. The error says what is in the way.
pub fn probe() -> Result<(), String> {
    let attempt = || {
        let child = crate::sys::Child::idle().map_err(|error| describe_error(&error))?;
        ptrace::seize(child.id(), false).map_err(|error| explain(&error, child.id(), true))
    };
    registers::MASK.map_or(Err("It decodes only x86-64 and arm64.".to_owned()), |_| attempt())
}

/// Attaches to the threads, and returns those that are now traced. A process may start more threads meanwhile, so they
/// are listed again until no new one turns up.
fn seize_all(request: &Request, workload: &Workload, notes: &Sender<Message>) -> Result<Vec<u32>, SamplingError> {
    const MAX_LISTINGS: usize = 100;
    let (mut seized, mut tried, mut found) = (Vec::new(), foldhash::HashSet::default(), workload.threads.clone());
    for listing in 0..MAX_LISTINGS {
        found.retain(|&thread| tried.insert(thread));
        if found.is_empty() {
            break;
        }
        for &thread in &found {
            match ptrace::seize(thread, request.inherit) {
                Ok(()) => seized.push(thread),
                // It has ended, or was started by a traced thread and so is traced already.
                Err(_) if listing > 0 || !process::is_running(thread) => {}
                Err(error) => {
                    let reason = explain(&error, thread, request.target == Target::Command);
                    if !process::status_number(thread, "Tgid").is_some_and(|pid| workload.descendants.contains(&pid)) {
                        return Err(SamplingError::Refused { event: format!("thread {thread} by ptrace"), reason });
                    } else if workload.descendants.contains(&thread) {
                        let _ = notes.send(Message::Note(format!("The child process {thread} is left out: {reason}")));
                    }
                }
            }
        }
        if matches!(request.target, Target::Processes(_)) {
            found = workload
                .running_processes()
                .into_iter()
                .flat_map(process::threads_of)
                .map(|thread| thread.id)
                .collect();
        }
    }
    Ok(seized)
}

pub fn record(
    machine: &Machine,
    request: &Request,
    workload: &mut Workload,
    observer: &mut dyn Observer,
) -> Result<Outcome, SamplingError> {
    let period = period(request)?;
    let plan = plan(machine, period)?;
    let preamble = header::preamble(machine, request, &plan, vec![plan.events[0].attr(vec![1])])?;
    let mut names = Vec::new();
    header::put_event_names(&plan, &preamble.attrs, &mut names);
    if request.call_graph.is_some() {
        let note = "--call-graph dwarf: ptrace records no call chains, so a stack size has no effect. Each finding \
             still shows its nearest callers.";
        observer.note(note.to_owned().into());
    }
    let (sender, messages) = mpsc::channel();
    let trace = move || {
        let seized = seize_all(request, workload, &sender)?;
        let mut file = SampleFile::create(request, preamble)?;
        let left_out = workload.descendants.iter().filter(|pid| !seized.contains(pid));
        left_out.chain(&workload.hidden_descendants).for_each(|&pid| file.assume_hidden(pid));
        let traced = file
            .write_plain(&names)
            .and_then(|()| Tracer::new(request, workload, &mut file, period, sender).run(&seized));
        file.finish(traced, Sampler::Ptrace)
    };
    // The tracer has a thread of its own, since the end of that thread frees every tracee without stopping any.
    thread::scope(|scope| {
        let tracer = thread::Builder::new().spawn_scoped(scope, trace).map_err(cannot("start the tracer"))?;
        for message in messages {
            match message {
                Message::Note(text) => observer.note(text.into()),
                Message::Progress(text) => observer.progress(text),
            }
        }
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
