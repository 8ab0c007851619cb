//! Looks closer at the findings of a recording, one at a time: their threads, call chains and source.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::contended::{Contended, Touch};
use super::findings::findings_with_touches;
use crate::analysis::source_line;
use crate::perfdata::PerfDataError;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::Recording;
use crate::report::findings::Findings;
use crate::report::line::{Call, CallChain, ChainOrigin, LineDetail, LineThread, Quotation};
use crate::symbols::source_text::Sources;

/// Of each chain, as the kernel's `perf_event_max_stack` has it by default.
const MAX_FRAMES: usize = 127;
/// Of one line, before they are named and merged.
const MAX_CHAINS: usize = 2000;
const MAX_QUOTATIONS: usize = 24;
/// Lines of source on each side.
const REACH: u32 = 3;

/// Samples, by the position of a touch in its line and by the return addresses, innermost first.
type Chains = HashMap<(usize, Vec<u64>), u64>;

pub struct Inspector<'a> {
    pub findings: Findings,
    symbolizer: &'a Symbolizer<'a>,
    sources: Sources,
    /// In the order of the findings, as are the chains, if the recording has any.
    lines: Vec<Contended>,
    recorded: Option<Vec<Chains>>,
}

/// A finding keeps only the nearest callers, so whole chains take another pass.
fn recorded_chains(recording: &Recording, lines: &[Contended]) -> Result<Option<Vec<Chains>>, PerfDataError> {
    if !recording.has_call_chains() {
        return Ok(None);
    }
    // A timer's sample has no address, and a touch knows only its first.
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

    /// `number` is a position in the findings.
    pub fn detail(&mut self, number: usize) -> LineDetail {
        let is_timed = self.findings.sampler.is_timed();
        let chain_origin = match (self.recorded.is_some(), is_timed) {
            (true, false) => ChainOrigin::Recorded,
            (true, true) => ChainOrigin::FirstRecorded,
            (false, true) => ChainOrigin::Unwound,
            (false, false) => ChainOrigin::None,
        };
        let ((chains, other_chain_samples), (quotations, other_places)) = (self.chains(number), self.quote(number));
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
        let mut by_thread = BTreeMap::<u32, Vec<&Touch>>::new();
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
        threads.sort_by_key(|thread| Reverse(thread.samples));
        threads
    }

    /// The function at a location, and those that it is inlined into.
    fn calls_at(&self, location: Location) -> Vec<Call> {
        let (symbolizer, frames) = (self.symbolizer, self.symbolizer.frames(location).unwrap_or_default());
        let unnamed = || {
            let mapping = symbolizer.mapping(location).filter(|mapping| mapping.has_file);
            let in_file = mapping
                .map(|file| format!("{}+{:#x}", symbolizer.file_name(file.file), file.file_offset(location.address)));
            symbolizer
                .symbol(location)
                .ok()
                .map(|symbol| symbol.name)
                .or(in_file)
                .unwrap_or_else(|| format!("{:#x}", location.address))
        };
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
        raw.sort_unstable();
        let (mut known, mut named) = (HashMap::default(), BTreeMap::<Vec<Call>, (u64, BTreeSet<u64>)>::new());
        for &(Reverse(samples), touch, callers) in raw.iter().take(MAX_CHAINS) {
            let (touch, mut calls) = (&touches[touch], Vec::new());
            // A return address itself may belong to the next source line.
            for address in [touch.ip].into_iter().chain(callers.iter().filter_map(|address| address.checked_sub(1))) {
                let location = Location { address, ..touch.data };
                calls.extend_from_slice(
                    known.entry((location.process, address)).or_insert_with(|| self.calls_at(location)),
                );
            }
            let (sum, offsets) = named.entry(calls).or_default();
            *sum += samples;
            offsets.insert(touch.data.address & (self.findings.line_size - 1));
        }
        let chain = |(calls, (samples, offsets))| CallChain { samples, offsets: Vec::from_iter(offsets), calls };
        let mut chains: Vec<CallChain> = named.into_iter().map(chain).collect();
        chains.sort_by_key(|chain| Reverse(chain.samples));
        (chains, raw.iter().skip(MAX_CHAINS).map(|(samples, ..)| samples.0).sum())
    }

    fn quote(&mut self, number: usize) -> (Vec<Quotation>, usize) {
        let mut places = BTreeMap::<(&str, u32), (u64, &Option<String>)>::new();
        for access in &self.findings.lines[number].accesses {
            let Some(place) = access.source_place() else { continue };
            places.entry(place).or_insert((0, &access.function)).0 += access.samples;
        }
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|(_, (samples, _))| Reverse(*samples));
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
