//! Records with perf events: opens them, starts the workload, and copies the buffers until it ends.

use std::time::{Duration, Instant};

use super::buffers::Buffers;
use super::file::{SampleFile, Stage, WRITE_EVERY};
use super::memory_events::blindness;
use super::open::{Opened, open};
use super::plan::{Plan, Role};
use super::snapshot::{self, Mapper};
use super::workload::{UNTIL_INTERRUPTED, Workload};
use super::{Choice, Observer, Outcome, RecordCounts, Request, SamplingError, header, registers, timer};
use crate::collect::workload::{Control, Start, Target};
use crate::event::Resolver;
use crate::machine::policy::{Capability, Policy};
use crate::machine::{Machine, process};
use crate::note::{Note, NoteKind};
use crate::perfdata::{Sampler, emit, sideband};
use crate::sys::Readiness;

/// The buffers are emptied this often, so that a binary is opened and generated code is read while they still exist.
const PASS_EVERY: Duration = Duration::from_millis(10);
const FIRST_SAMPLERS: &[Role] = &[Role::Samples, Role::Trace];

struct Run<'a> {
    request: &'a Request,
    observer: &'a mut dyn Observer,
    workload: &'a mut Workload,
    plan: Plan,
    buffers: Buffers,
    file: SampleFile,
    control: Option<Control>,
    /// The roles of the events that take samples, at the present rate.
    samplers: &'static [Role],
    /// When a delay ends.
    enable_at: Option<Instant>,
    /// When sampling was last switched on, if it is on, and for how long it had been on before that.
    sampling_since: Option<Instant>,
    sampled_before: Duration,
    /// The timer's rate drops once sampling has been on for this long.
    slow_from: Duration,
}

/// The hardware's events or, where the request allows it and they cannot be had or cannot see contention,
/// the timer's. The observer is told why the timer was chosen.
fn open_best(
    resolver: &Resolver,
    request: &Request,
    threads: &[u32],
    observer: &mut dyn Observer,
) -> Result<(Plan, Vec<Opened>), SamplingError> {
    let opened = |mut plan| open(resolver, request, &mut plan, threads).map(|counters| (plan, counters));
    if request.choice == Choice::Timer {
        return opened(timer::plan(resolver.machine, request, None)?);
    }
    let planned = Plan::for_hardware(resolver, request);
    if !request.allows_timer() {
        return planned.and_then(opened);
    }
    let mut events = planned.iter().flat_map(|plan| &plan.events).filter(|_| request.for_sharing);
    let mut kind = NoteKind::General;
    let (brief, reason) = match events.find_map(|event| blindness(resolver.machine, &event.pmu, &event.cpus)) {
        Some(blindness) => ("this CPU's memory samples cannot show contention", format!("{blindness}.")),
        None => match planned.and_then(opened) {
            Err(SamplingError::NoMemoryPmu { .. }) => {
                kind = NoteKind::NoMemoryPmu;
                ("no memory-sampling PMU here", "no PMU samples memory accesses here.".to_owned())
            }
            Err(SamplingError::Refused { event, reason }) => {
                ("the memory-sampling PMU was refused", format!("{event} cannot be opened: {reason}"))
            }
            result => return result,
        },
    };
    let mut plain = request.clone();
    let tuning = registers::take_tuning_flags(&mut plain);
    // These flags only tune the search for contention, but they change what `mem` is asked to measure.
    if let Some(flag) = tuning.first().filter(|_| !request.for_sharing) {
        return Err(SamplingError::Usage(format!(
            "{flag} needs a PMU that samples memory, and {reason}\nLeave it out to sample by timer."
        )));
    }
    let timer = opened(timer::plan(resolver.machine, &plain, Some(brief.to_owned()))?)?;
    observer.note(Note { kind, text: format!("Sampling by timer, since {reason}") });
    if !tuning.is_empty() {
        let verb = if tuning.len() == 1 { "has" } else { "have" };
        observer.note(format!("{} {verb} no effect on the timer.", tuning.join(", ")).into());
    }
    Ok(timer)
}

pub fn record(
    resolver: &Resolver,
    request: &Request,
    workload: &mut Workload,
    observer: &mut dyn Observer,
) -> Result<Outcome, SamplingError> {
    let machine = resolver.machine;
    let control = request.control.as_ref().map(Control::open).transpose()?;
    let (mut plan, counters) = open_best(resolver, request, &workload.threads, observer)?;
    let only_thread = Some(&workload.threads).filter(|threads| threads.len() == 1).map(|threads| threads[0]);
    let buffers = Buffers::map(&plan, counters, request.buffer_bytes, only_thread)?;
    let ids = |listed: usize| {
        buffers.ids(|event| event == listed || listed == 0 && plan.events[event].role == Role::SlowTimer)
    };
    let attrs: Vec<_> = header::listed(&plan).map(|(index, event)| event.attr(ids(index))).collect();
    let mut file = SampleFile::create(request, header::preamble(machine, request, &plan, attrs.clone())?)?;

    let mut first = Vec::new();
    if file.is_pipe() {
        header::put_event_names(&plan, &attrs, &mut first);
    }
    if plan.events.iter().any(|event| event.role == Role::Trace) {
        match buffers.time_conversion() {
            Some(conversion) => conversion.write(&mut first),
            None => plan.notes.push(
                "This kernel cannot place SPE samples in time, so they may be given to the wrong threads. \
                 Use a newer one, or --sampler timer."
                    .to_owned(),
            ),
        }
    }
    header::put_trace_info(machine, &plan, &mut first)?;
    emit::mark(&mut first, sideband::FINISHED_ROUND);
    file.write_plain(&first)?;

    plan.notes.extend(plan.note_on_callers(request).map(str::to_owned));
    plan.notes.drain(..).for_each(|note| observer.note(note.into()));
    for event in &plan.events {
        let (name, cpus, config, parts) = (&event.name, &event.cpus, event.encoding.config, event.sampling.sample_type);
        let unit = if event.sampling.has_frequency() { "frequency" } else { "period" };
        observer.detail(&format!(
            "{name}: type {}, config {:#x}, config1 {:#x}, config2 {:#x}, precision {}, {unit} {}, sample type {parts:#x}, CPUs {cpus}",
            event.encoding.type_id, config[0], config[1], config[2], event.encoding.precise, event.period
        ));
    }
    let mut run = Run {
        request,
        observer,
        workload,
        plan,
        buffers,
        file,
        control,
        samplers: FIRST_SAMPLERS,
        slow_from: timer::FAST_FOR,
        enable_at: None,
        sampling_since: None,
        sampled_before: Duration::ZERO,
    };
    let ran = run.start(machine).and_then(|()| run.until_over()).and_then(|()| run.stop());
    run.file.finish(ran, run.plan.sampler)
}

/// Returns a warning, with its remedy, for each kind of loss that occurred.
fn warnings(counts: &RecordCounts) -> Vec<Note> {
    let RecordCounts { samples, lost, dropped, throttles, trace_gaps, collisions, .. } = *counts;
    let share = 100.0 * lost as f64 / (samples + lost).max(1) as f64;
    let mut notes = Vec::new();
    let mut warn = |count: u64, kind, text| notes.extend((count > 0).then_some(Note { kind, text }));
    let on_lost = format!(
        "{lost} samples or other records ({share:.1}%) were lost to full buffers. Record with larger buffers (-m), or \
         a lower rate (-F or -c)."
    );
    let on_throttles = format!(
        "The kernel paused sampling {throttles} times, because the rate was above kernel.perf_event_max_sample_rate."
    );
    let on_gaps = format!(
        "The trace has {trace_gaps} gaps, where its buffer was full. Record with a larger buffer (such as -m ,16M), or \
         a longer period (-c)."
    );
    let on_collisions = format!(
        "In {collisions} parts of the trace, the hardware skipped samples that came too close together. Give a longer \
         period with -c."
    );
    warn(lost, NoteKind::Loss, on_lost);
    warn(dropped, NoteKind::General, format!("The driver dropped {dropped} samples that the hardware had taken."));
    warn(throttles, NoteKind::Loss, on_throttles);
    warn(trace_gaps, NoteKind::Loss, on_gaps);
    warn(collisions, NoteKind::General, on_collisions);
    notes
}

impl Run<'_> {
    fn start(&mut self, machine: &Machine) -> Result<(), SamplingError> {
        let (is_command, at_once) = (self.request.target == Target::Command, self.request.start == Start::AtOnce);
        if self.plan.sees_kernel() && !snapshot::put_kernel(machine, &mut self.file.emitter(0)) {
            self.observer.note(
                "The kernel hides its addresses from this user, so samples in the kernel will have no \
                 names.\nTo show them: sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1"
                    .to_owned()
                    .into(),
            );
        }
        // Tracking is on before /proc is read, so that no mapping falls between the two.
        let samplers_track = self.plan.events.iter().all(|event| event.role != Role::Tracking);
        if !is_command {
            self.buffers.switch(if samplers_track { self.samplers } else { &[Role::Tracking] }, true)?;
        }
        let (mut mapper, mut hidden) = (Mapper::new(self.request.build_ids), 0);
        let of_cpus = matches!(self.request.target, Target::Cpus(_)).then(process::all_processes);
        for pid in of_cpus.into_iter().flatten().chain(self.workload.running_processes()) {
            hidden += usize::from(!mapper.put_process(pid, &mut self.file.emitter(0)));
            self.file.write_if_large()?;
        }
        if hidden > 0 {
            self.observer.note(
                format!(
                    "The mappings of {hidden} processes cannot be read, so their samples will have no names. {}",
                    Policy::read().way_to_gain(Capability::Ptrace)
                )
                .into(),
            );
        }
        self.file.end(Stage::CompleteRound)?;
        self.file.take_converted(true)?;
        if let Some(command) = self.workload.child.as_ref().filter(|_| is_command) {
            self.file.assume_hidden(command.id());
        }
        self.workload.hidden_descendants.iter().for_each(|&pid| self.file.assume_hidden(pid));
        match self.request.start {
            Start::AtOnce if is_command => self.buffers.assume_running(self.samplers),
            Start::AtOnce => self.buffers.switch(self.samplers, true)?,
            Start::After(delay) => self.enable_at = Some(Instant::now() + delay),
            Start::OnCommand => {}
        }
        self.sampling_since = at_once.then(Instant::now);
        if !at_once {
            self.observer.progress("Events disabled");
        } else if self.workload.child.is_none() {
            self.observer.progress(UNTIL_INTERRUPTED);
        }
        self.workload.release(self.request)?;
        self.file.publish()
    }

    fn switch(&mut self, on: bool) -> Result<(), SamplingError> {
        self.buffers.switch(self.samplers, on)?;
        self.sampled_before += self.sampling_since.map(|since| since.elapsed()).unwrap_or_default();
        (self.sampling_since, self.enable_at) = (on.then(Instant::now), None);
        self.observer.progress(if on { "Events enabled" } else { "Events disabled" });
        Ok(())
    }

    fn sampled_time(&self) -> Option<Duration> {
        self.sampling_since.map(|since| self.sampled_before + since.elapsed())
    }

    /// Changes between the fast and the slow timer. The new one is switched on before the old one is switched off,
    /// because these events also report tasks and mappings, and none may be missed.
    fn adjust_rate(&mut self) -> Result<(), SamplingError> {
        let has_slow_timer = self.plan.events.iter().any(|event| event.role == Role::SlowTimer);
        let Some(sampled) = self.sampled_time().filter(|_| has_slow_timer) else { return Ok(()) };
        if std::mem::take(&mut self.file.saw_new_task) && self.request.favours_new_programs {
            self.slow_from = sampled + timer::FAST_FOR;
        }
        let due = if sampled < self.slow_from { FIRST_SAMPLERS } else { &[Role::SlowTimer] };
        if self.samplers != due {
            self.buffers.switch(due, true)?;
            self.buffers.switch(std::mem::replace(&mut self.samplers, due), false)?;
        }
        Ok(())
    }

    fn until_over(&mut self) -> Result<(), SamplingError> {
        let mut write_at = Instant::now();
        loop {
            if self.workload.is_over()? {
                // The records of the command's last children must be in before those can be looked for.
                self.buffers.drain(&mut self.file, Stage::Pass)?;
                if !(self.workload.may_have_leftovers(self.request) && self.file.awaits_leftovers()) {
                    return Ok(());
                }
            }
            let delay = self.enable_at.map(|end| end.saturating_duration_since(Instant::now()));
            let control = self.control.as_ref().and_then(Control::descriptor);
            let others: Vec<_> = control.into_iter().chain(self.workload.descriptors()).collect();
            let pace = self.file.pace().unwrap_or(PASS_EVERY);
            let ready = self.buffers.wait(&others, delay.unwrap_or(pace).min(pace))?;
            if control.is_some() && ready[0] != Readiness::Quiet {
                self.obey()?;
            }
            if self.enable_at.is_some_and(|end| end <= Instant::now()) {
                self.switch(true)?;
            }
            let is_due = write_at <= Instant::now();
            self.buffers.drain(&mut self.file, if is_due { Stage::Round } else { Stage::Pass })?;
            if is_due {
                write_at = Instant::now() + WRITE_EVERY;
            }
            self.adjust_rate()?;
        }
    }

    fn obey(&mut self) -> Result<(), SamplingError> {
        for command in self.control.as_mut().map(Control::receive).unwrap_or_default() {
            match command.as_str() {
                "enable" | "disable" => self.switch(command == "enable")?,
                "ping" => {}
                _ => {
                    self.observer.progress(&format!("Unknown control command '{command}': use enable, disable or ping"))
                }
            }
            self.control.iter_mut().for_each(Control::acknowledge);
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<(), SamplingError> {
        self.buffers.switch(&[Role::Samples, Role::Trace, Role::SlowTimer, Role::Tracking], false)?;
        self.buffers.drain(&mut self.file, Stage::Pass)?;
        let (lost, id) = self.buffers.lost(&self.plan);
        let unreported = lost.saturating_sub(self.file.counts.lost);
        if self.plan.sampler == Sampler::Power {
            // Its driver adds the samples that it cannot interpret to this count.
            self.file.counts.dropped += unreported;
        } else if unreported > 0 {
            self.file.emitter(0).lost(id, unreported);
        }
        self.file.end(Stage::Recording)?;
        if self.enable_at.is_some() {
            self.observer.note(
                "Nothing was sampled: the run ended before the delay did. Give -D a shorter delay.".to_owned().into(),
            );
        }
        warnings(&self.file.counts).into_iter().for_each(|warning| self.observer.note(warning));
        Ok(())
    }
}
