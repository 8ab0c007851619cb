//! Gives the details of one finding at a time: its threads, its call chains and its source code.
//!
//! The analysis keeps only the nearest callers of each access. If the recording has whole call chains, one more pass
//! collects those of the reported lines. They stay raw addresses until a finding's details are asked for, because
//! symbolizing is slow.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::contended::{Contended, Touch};
use super::findings::callers::code_name;
use super::findings::findings_with_touches;
use crate::analysis::source_line;
use crate::perfdata::PerfDataError;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::Recording;
use crate::report::findings::Findings;
use crate::report::line::{Call, CallChain, ChainOrigin, LineDetail, LineThread, Quotation};
use crate::sorting::{OrderBy, SortedMap, SortedSet};
use crate::symbols::source_text::Sources;

/// The most frames that are kept of a chain. It is the default of the kernel's `perf_event_max_stack`.
const MAX_FRAMES: usize = 127;
/// The most chains of one line that are symbolized. The samples of the others are only counted.
const MAX_CHAINS: usize = 2000;
const MAX_QUOTATIONS: usize = 24;
/// How many lines of source are quoted on each side of an access.
const REACH: u32 = 3;

/// Counts samples by the index of their touch in its line, and by their return addresses, innermost first.
type Chains = HashMap<(usize, Vec<u64>), u64>;

pub struct Inspector<'a> {
    pub findings: Findings,
    symbolizer: &'a Symbolizer<'a>,
    sources: Sources,
    /// The line behind each finding, in the same order.
    lines: Vec<Contended>,
    /// The call chains of each finding, if the recording has any.
    recorded: Option<Vec<Chains>>,
}

/// Collects the whole call chains of the samples on each line. Returns `None` if the recording has no chains.
fn recorded_chains(recording: &Recording, lines: &[Contended]) -> Result<Option<Vec<Chains>>, PerfDataError> {
    if !recording.has_call_chains() {
        return Ok(None);
    }
    // A timer sample has no data address to match a touch by. A touch does know the time of its first sample, so that
    // sample's chain stands for all of them.
    let is_timed = recording.setting.sampler.is_timed();
    let key = |process, tid, ip, address, time| (process, tid, if is_timed { (time, 0) } else { (ip, address) });
    let mut wanted = HashMap::<_, Vec<(usize, usize)>>::default();
    for (number, line) in lines.iter().enumerate() {
        for (position, Touch { data, tid, ip, .. }) in line.touches.iter().enumerate() {
            let touches = wanted.entry(key(data.process, *tid, *ip, data.address, data.time)).or_default();
            if is_timed || touches.is_empty() {
                touches.push((number, position));
            }
        }
    }
    let start = || vec![Chains::default(); lines.len()];
    let parts = recording.fold(start, |found, sample, locator| {
        let touches = wanted.get(&key(locator.process(sample), sample.tid, sample.ip, sample.address, sample.time));
        for &(number, position) in touches.into_iter().flatten() {
            let samples = if is_timed { lines[number].touches[position].samples } else { 1 };
            let callers = sample.frames().take(MAX_FRAMES).skip(1).filter(|&address| address != 0).collect();
            *found[number].entry((position, callers)).or_default() += samples;
        }
    })?;
    let mut all = start();
    for (number, chains) in parts.into_iter().flat_map(|part| part.into_iter().enumerate()) {
        chains.into_iter().for_each(|(chain, samples)| *all[number].entry(chain).or_default() += samples);
    }
    Ok(Some(all))
}

impl<'a> Inspector<'a> {
    /// Makes every pass over the samples, so that [`Self::detail`] is quick.
    pub fn new(
        symbolizer: &'a Symbolizer<'a>,
        line_size: u64,
        programs: &[String],
        sources: Sources,
    ) -> Result<Self, PerfDataError> {
        let (findings, lines) = findings_with_touches(symbolizer, line_size, programs)?;
        Ok(Self { recorded: recorded_chains(symbolizer.recording, &lines)?, findings, symbolizer, sources, lines })
    }

    /// Returns the details of the finding at index `number`.
    pub fn detail(&mut self, number: usize) -> LineDetail {
        let is_timed = self.findings.sampler.is_timed();
        let chain_origin = match (self.recorded.is_some(), is_timed) {
            (true, false) => ChainOrigin::Recorded,
            (true, true) => ChainOrigin::FirstRecorded,
            (false, true) => ChainOrigin::Unwound,
            (false, false) => ChainOrigin::None,
        };
        let (chains, other_chain_samples) = self.chains(number);
        let (quotations, other_places) = self.quote(number);
        LineDetail {
            threads: self.threads(number),
            chains,
            other_chain_samples,
            chain_origin,
            quotations,
            other_places,
        }
    }

    fn threads(&self, number: usize) -> Vec<LineThread> {
        let mut by_thread = SortedMap::<u32, Vec<&Touch>>::new();
        self.lines[number].touches.iter().for_each(|touch| by_thread.entry(touch.tid).or_default().push(touch));
        let thread = |(tid, touches): (u32, Vec<&Touch>)| LineThread {
            tid,
            pid: touches[0].data.process.pid,
            name: self.symbolizer.recording.tasks.name_within(tid, touches[0].data.process).map(str::to_owned),
            cpus: touches.iter().flat_map(|touch| touch.cpus.iter().copied()).collect(),
            samples: touches.iter().map(|touch| touch.samples).sum(),
            writes: touches.iter().filter(|touch| touch.writes).map(|touch| touch.samples).sum(),
        };
        let mut threads: Vec<LineThread> = by_thread.into_iter().map(thread).collect();
        threads.order_by_key(|thread| Reverse(thread.samples));
        threads
    }

    /// Returns the function at a location, followed by the functions that it is inlined into.
    fn calls_at(&self, location: Location) -> Vec<Call> {
        let frames = self.symbolizer.frames(location).unwrap_or_default();
        let unnamed = || code_name(location, self.symbolizer);
        let call = |depth: usize| Call {
            function: frames.get(depth).and_then(|frame| frame.function.clone()).unwrap_or_else(unnamed),
            source: frames.get(depth).and_then(source_line),
            is_inlined: depth + 1 < frames.len(),
        };
        (0..frames.len().max(1)).map(call).collect()
    }

    fn chains(&self, number: usize) -> (Vec<CallChain>, u64) {
        let touches = &self.lines[number].touches;
        let mut raw: Vec<(Reverse<u64>, usize, &[u64])> = match &self.recorded {
            Some(all) => {
                all[number].iter().map(|((touch, callers), &sum)| (Reverse(sum), *touch, &callers[..])).collect()
            }
            None => {
                (0..).zip(touches).map(|(index, touch)| (Reverse(touch.samples), index, &touch.callers[..])).collect()
            }
        };
        raw.order();
        let mut known = HashMap::default();
        let mut named = SortedMap::<Vec<Call>, (u64, SortedSet<u64>)>::new();
        for &(Reverse(samples), touch, callers) in raw.iter().take(MAX_CHAINS) {
            let (touch, mut calls) = (&touches[touch], Vec::new());
            // Look up the byte before each return address, since the address itself may belong to the next source line.
            for address in [touch.ip].into_iter().chain(callers.iter().filter_map(|address| address.checked_sub(1))) {
                let location = Location { address, ..touch.data };
                calls.extend_from_slice(
                    known.entry((location.process, address)).or_insert_with(|| self.calls_at(location)),
                );
            }
            let (sum, offsets) = named.entry(calls).or_default();
            *sum += samples;
            // The same memory may lie at another address in another process, but always at the same place in a page.
            let finding = &self.findings.lines[number];
            offsets.insert(touch.data.address.wrapping_sub(finding.address) % (2 * self.findings.line_size));
        }
        let chain = |(calls, (samples, offsets))| CallChain { samples, offsets: Vec::from_iter(offsets), calls };
        let mut chains: Vec<CallChain> = named.into_iter().map(chain).collect();
        chains.order_by_key(|chain| Reverse(chain.samples));
        (chains, raw.iter().skip(MAX_CHAINS).map(|(samples, ..)| samples.0).sum())
    }

    fn quote(&mut self, number: usize) -> (Vec<Quotation>, usize) {
        let mut places = SortedMap::<(&str, u32), (u64, &Option<String>)>::new();
        for access in &self.findings.lines[number].accesses {
            let Some(place) = access.source_place() else { continue };
            places.entry(place).or_insert((0, &access.function)).0 += access.samples;
        }
        let mut places = Vec::from_iter(places);
        places.order_by_key(|(_, (samples, _))| Reverse(*samples));
        let quotation = |&((path, line), (_, function)): &((&str, u32), (u64, &Option<String>))| {
            let excerpt = self.sources.around(path, line, REACH);
            Quotation {
                function: function.clone(),
                path: path.to_owned(),
                line,
                is_newer: excerpt.as_ref().is_ok_and(|excerpt| excerpt.is_newer),
                text: excerpt.map(|excerpt| excerpt.lines).map_err(|why| why.to_string()),
            }
        };
        (places.iter().take(MAX_QUOTATIONS).map(quotation).collect(), places.len().saturating_sub(MAX_QUOTATIONS))
    }
}
