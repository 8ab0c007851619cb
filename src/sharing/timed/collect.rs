//! Turns each sample into the accesses around it.

use foldhash::{HashMap, HashSet};

use super::FunctionAt;
use super::trail::{Outcome, Site, Thread, Tick, Touch, Trail};
use crate::access::{FileId, Locator, Mapping, ProcessId, Recording, Sample};
use crate::code::{Access, Base, Function, Interrupted, Recovery, Registers};
use crate::perfdata::PerfDataError;
use crate::program::{Code, Location};

/// How many instructions are emulated after a sample.
pub const LOOK_AHEAD: usize = 64;
/// Of one sample, besides the blamed access. It bounds the memory that a sample takes.
const MOST_WITNESSES: usize = 15;
/// Decoded code takes some 50 times its size, so a recording with more than this is read in several passes.
const CODE_BYTES_PER_PASS: usize = 2 << 20;

/// Where code is, as the same value in every process that maps it from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct CodePlace {
    file: FileId,
    /// For code without a file: whose it is, and since when.
    mapped: Option<(ProcessId, u64)>,
    position: u64,
}

impl CodePlace {
    fn new(process: ProcessId, mapping: &Mapping, address: u64) -> Self {
        match mapping.has_file {
            true => Self { file: mapping.file, mapped: None, position: mapping.file_offset(address) },
            false => Self { file: mapping.file, mapped: Some((process, mapping.time)), position: address },
        }
    }

    fn of(sample: &Sample, locator: &mut Locator) -> Option<Self> {
        let mapping = locator.code(sample, sample.ip)?;
        Some(Self::new(locator.process(sample), mapping, sample.ip))
    }
}

/// The functions that one pass over the recording works on.
#[derive(Default)]
struct Pass {
    functions: Vec<Function>,
    /// For each sampled place that this pass takes, a position in `functions`.
    places: HashMap<CodePlace, Option<usize>>,
    /// It also takes the samples that are in no mapping.
    is_last: bool,
}

pub fn collect(recording: &Recording, function_at: FunctionAt) -> Result<Trail, PerfDataError> {
    let (mut parts, mut pass, mut pass_bytes) = (Vec::new(), Pass::default(), 0);
    // The last function's start and length.
    let mut current: Option<(CodePlace, usize)> = None;
    for (place, location) in sampled_places(recording)? {
        let is_inside = |(start, length): &(CodePlace, usize)| {
            (start.file, start.mapped) == (place.file, place.mapped)
                && place.position.wrapping_sub(start.position) < *length as u64
        };
        if !current.as_ref().is_some_and(is_inside) {
            if pass_bytes >= CODE_BYTES_PER_PASS {
                parts.extend(std::mem::take(&mut pass).run(recording)?);
                pass_bytes = 0;
            }
            if place.mapped.is_some() {
                let excerpt = copied_code(recording, location);
                pass.places.insert(place, excerpt.as_ref().map(|_| pass.functions.len()));
                pass_bytes +=
                    excerpt.iter().flat_map(Function::instructions).map(|one| usize::from(one.length)).sum::<usize>();
                pass.functions.extend(excerpt);
                current = None;
                continue;
            }
            current = recording.setting.arch.and_then(|arch| {
                let Code { start, bytes } = function_at(location)?;
                let position = place.position.wrapping_sub(location.address.wrapping_sub(start));
                pass.functions.push(Function::decode(arch, position, bytes));
                pass_bytes += bytes.len();
                Some((CodePlace { position, ..place }, bytes.len()))
            });
        }
        pass.places.insert(place, current.map(|_| pass.functions.len() - 1));
    }
    parts.extend(Pass { is_last: true, ..pass }.run(recording)?);
    Ok(Trail::join(parts))
}

/// It serves this one address, since generated code has no bounds and may change around it.
fn copied_code(recording: &Recording, Location { process, address, time }: Location) -> Option<Function> {
    let copy = recording.copies.around(process.pid, address, time)?;
    Function::decode_excerpt(recording.setting.arch?, copy.start, &copy.bytes, address)
}

/// In order, each with its first sighting.
fn sampled_places(recording: &Recording) -> Result<Vec<(CodePlace, Location)>, PerfDataError> {
    let parts = recording.fold(HashMap::default, |places: &mut HashMap<_, Location>, sample, locator| {
        if let Some(place) = CodePlace::of(sample, locator) {
            let sighting = Location { process: locator.process(sample), address: sample.ip, time: sample.time };
            places.entry(place).and_modify(|first| *first = sighting.min(*first)).or_insert(sighting);
        }
    })?;
    let mut places: Vec<_> = parts.into_iter().flatten().collect();
    places.sort_unstable();
    places.dedup_by_key(|(place, _)| *place);
    Ok(places)
}

struct Collector {
    trail: Trail,
    recovery: Recovery,
    /// Of one sample: each instruction's address, and the one that it touched.
    seen: HashSet<(u64, Option<u64>)>,
}

impl Pass {
    fn run(&self, recording: &Recording) -> Result<Vec<Trail>, PerfDataError> {
        let start =
            || Collector { trail: Trail::default(), recovery: Recovery::new(LOOK_AHEAD), seen: HashSet::default() };
        let collectors = recording.fold(start, |collector, sample, locator| {
            let code = match CodePlace::of(sample, locator) {
                Some(place) => self.places.get(&place).map(|function| {
                    function.map(|function| (&self.functions[function], sample.ip.wrapping_sub(place.position)))
                }),
                None => self.is_last.then_some(None),
            };
            if let Some((code, mask)) = code.zip(recording.timer_registers(sample)) {
                collector.add(sample, locator, code, mask);
            }
        })?;
        Ok(collectors.into_iter().map(|collector| collector.trail).collect())
    }
}

impl Collector {
    /// `code` is the sample's function and its load bias, and `mask` says which registers it has.
    fn add(&mut self, sample: &Sample, locator: &mut Locator, code: Option<(&Function, u64)>, mask: u64) {
        let thread = self.trail.threads.number(Thread { process: locator.process(sample), tid: sample.tid });
        // A task that runs 32-bit code has no registers here.
        let code = code.filter(|_| !sample.registers.is_empty());
        let outcome = code.and_then(|(function, bias)| self.add_touches(sample, locator, function, bias, mask));
        self.trail.ticks.push(Tick {
            time: sample.time,
            thread,
            cpu: sample.cpu.unwrap_or(0),
            period: sample.period.try_into().unwrap_or(u32::MAX),
            outcome: outcome.unwrap_or(Outcome::Undecoded),
        });
    }

    fn add_touches(
        &mut self,
        sample: &Sample,
        locator: &mut Locator,
        function: &Function,
        bias: u64,
        mask: u64,
    ) -> Option<Outcome> {
        let registers = Registers::from_perf(function.arch(), mask, sample.registers.iter());
        let sampled = Interrupted { ip: sample.ip, registers: &registers, stack: sample.stack };
        let accesses = self.recovery.accesses(function, bias, sampled)?;
        let process = locator.process(sample);
        let is_shareable = |access: &&Access| access.address.is_some() || !access.thread_local;
        let blamed = accesses.iter().filter(is_shareable).find(|access| access.blamed);
        let certain = || accesses.iter().filter(is_shareable).filter(|access| !access.is_guess);
        // A frame is seldom shared, and unoptimised code would fill the list with it.
        let is_outside_frame = |access: &&Access| access.base == Base::Other;
        let guesses = accesses.iter().filter(|access| access.is_guess && access.address.is_some());
        let witnesses = (certain().chain(guesses).filter(is_outside_frame))
            .chain(certain().filter(|access| !is_outside_frame(access)));
        self.seen.clear();
        let distinct =
            blamed.into_iter().chain(witnesses).filter(|access| self.seen.insert((access.instruction, access.address)));
        let tick = self.trail.ticks.len() as u32;
        for &Access { instruction, address, size, writes, atomic, base, blamed, is_guess, .. } in
            distinct.take(1 + MOST_WITNESSES)
        {
            let is_on_stack = base == Base::StackPointer;
            let site = self.trail.sites.number(Site { process, instruction, size, writes, atomic, is_on_stack });
            if let Some(address) = address {
                let place = locator.place(sample, address);
                self.trail.note_address(process, place, address);
                let touches = if is_guess { &mut self.trail.guesses } else { &mut self.trail.touches };
                touches.push(Touch::new(place, tick, site, blamed));
            } else {
                self.trail.lost.push(Touch::new((), tick, site, blamed));
            }
        }
        Some(match blamed.map(|access| access.address) {
            None => Outcome::NoAccess,
            Some(None) => Outcome::AddressLost,
            Some(Some(_)) => Outcome::Addressed,
        })
    }
}
