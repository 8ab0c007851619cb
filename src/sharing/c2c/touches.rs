//! Finds the lines that moved between cores most, and gathers who touched which of their bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::census::Census;
use super::classes::Classes;
use super::verdict::{Use, judge};
use crate::access::{DataSource, Place, ProcessId, Recording};
use crate::machine::CpuId;
use crate::perfdata::{PerfDataError, Sampler};
use crate::report::c2c::Counter::*;
use crate::report::c2c::{HITMS, Metric};
use crate::report::findings::Transfers;
use crate::sharing::contended::{Analysis, CALLERS, Contended, Touch};
use crate::sharing::{Names, Spot};

/// A line is looked at if it has this many transfers, and one in [`LEAST_SHARE`] of its owner's.
const LEAST_TRANSFERS: u64 = 3;
const LEAST_SHARE: u64 = 400;
/// Of all owners together.
const MAX_LINES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct TouchKey {
    place: Place,
    tid: u32,
    ip: u64,
    process: ProcessId,
    address: u64,
    is_store: bool,
    is_locked: bool,
    callers: [u64; CALLERS],
}

#[derive(Clone, Debug, Default)]
struct TouchSums {
    first_time: Option<u64>,
    samples: u64,
    transfers: u64,
    hitms: u64,
    remote: u64,
    timed: u64,
    cycles: u64,
    cpus: HashSet<u32>,
}

impl TouchSums {
    fn merge(&mut self, other: Self) {
        self.first_time = self.first_time.into_iter().chain(other.first_time).min();
        self.samples += other.samples;
        self.transfers += other.transfers;
        self.hitms += other.hitms;
        self.remote += other.remote;
        self.timed += other.timed;
        self.cycles = self.cycles.saturating_add(other.cycles);
        self.cpus.extend(other.cpus);
    }
}

fn candidates(census: &Census) -> HashSet<Place> {
    let mut totals = BTreeMap::<_, u64>::new();
    census.moved.iter().for_each(|(line, moves)| *totals.entry(line.owner()).or_default() += moves.samples);
    let is_busy = |line: &Place, transfers: u64| transfers >= LEAST_TRANSFERS.max(totals[&line.owner()] / LEAST_SHARE);
    let mut lines: Vec<_> = census
        .moved
        .iter()
        .filter(|(line, moves)| is_busy(line, moves.samples))
        .map(|(line, moves)| (Reverse(moves.samples), *line))
        .collect();
    lines.sort_unstable();
    lines.into_iter().take(MAX_LINES).map(|(_, line)| line).collect()
}

fn gather(
    recording: &Recording,
    lines: &HashSet<Place>,
    line_size: u64,
) -> Result<Vec<(TouchKey, TouchSums)>, PerfDataError> {
    let start = || (Classes::new(Metric::AllHitms), HashMap::<TouchKey, TouchSums>::default());
    let parts = recording.fold(start, |(classes, touches), sample, locator| {
        let source = DataSource(sample.source);
        if sample.address == 0 || !source.is_load() && !source.is_store() {
            return;
        }
        let place = locator.place(sample, sample.address);
        if !lines.contains(&place.line(line_size)) {
            return;
        }
        let mut callers = [0; CALLERS];
        callers.iter_mut().zip(sample.frames().skip(1)).for_each(|(caller, address)| *caller = address);
        let (tid, ip, address, process) = (sample.tid, sample.ip, sample.address, locator.process(sample));
        let (is_store, is_locked) = (source.is_store(), source.is_locked());
        let sums =
            touches.entry(TouchKey { place, tid, ip, process, address, is_store, is_locked, callers }).or_default();
        sums.first_time = Some(sums.first_time.map_or(sample.time, |time| time.min(sample.time)));
        sums.samples += 1;
        sums.cpus.extend(sample.cpu);
        let class = classes.of(sample);
        if class.is_transfer {
            sums.transfers += 1;
            sums.hitms += u64::from(class.counters.sum(HITMS) > 0);
            sums.remote += u64::from(class.counters.sum(&[RemoteHitms, RemotePeerHits]) > 0);
            sums.timed += u64::from(sample.weight > 0);
            sums.cycles = sums.cycles.saturating_add(sample.weight);
        }
    })?;
    let mut touches = BTreeMap::<TouchKey, TouchSums>::new();
    parts.into_iter().flat_map(|(_, part)| part).for_each(|(key, sums)| touches.entry(key).or_default().merge(sums));
    Ok(touches.into_iter().collect())
}

/// The instruction adds the size, and that a load is the first half of an update.
fn touch(key: &TouchKey, sums: &TouchSums, names: &Names) -> Touch {
    let data = Spot { process: key.process, address: key.address, time: sums.first_time.unwrap_or(0) };
    let operation =
        names.binaries.recording.setting.arch.and_then(|arch| names.operation(Spot { address: key.ip, ..data }, arch));
    // An instruction that cannot have made the sample means that the address skidded.
    let operation = operation.filter(|operation| if key.is_store { operation.writes } else { operation.reads });
    let mut cpus: Vec<u32> = sums.cpus.iter().copied().collect();
    cpus.sort_unstable();
    Touch {
        data,
        size: operation.map(|operation| operation.size.into()),
        writes: key.is_store || key.is_locked || operation.is_some_and(|operation| operation.writes),
        is_atomic: key.is_locked || operation.is_some_and(|operation| operation.is_atomic),
        is_on_stack: operation.is_some_and(|operation| operation.is_on_stack),
        tid: key.tid,
        ip: key.ip,
        callers: key.callers,
        cpus,
        samples: sums.samples,
    }
}

/// `None` for a line that is only read.
fn contended(sampled: &[(TouchKey, TouchSums)], census: &Census, names: &Names) -> Option<Contended> {
    let touches: Vec<Touch> = sampled.iter().map(|(key, sums)| touch(key, sums, names)).collect();
    let uses = touches.iter().zip(sampled).map(|(touch, (key, sums))| Use {
        tid: touch.tid,
        position: key.place.position,
        size: touch.size,
        writes: touch.writes,
        samples: sums.samples,
        transfers: sums.transfers,
    });
    let mut total = TouchSums::default();
    sampled.iter().for_each(|(_, sums)| total.merge(sums.clone()));
    let (verdict, reason, evidence) = judge(&uses.collect::<Vec<_>>(), total.hitms > 0)?;
    let processes: BTreeSet<_> = sampled.iter().map(|(key, _)| key.process).collect();
    let mean_latency = total.cycles.saturating_add(total.timed / 2).checked_div(total.timed);
    Some(Contended {
        verdict,
        reason: reason.map(str::to_owned),
        evidence,
        samples: total.samples,
        program_samples: processes
            .iter()
            .flat_map(|&process| census.threads.range((process, 0)..=(process, u32::MAX)))
            .map(|(_, sums)| sums.samples)
            .sum(),
        line_count: 1,
        transfers: Some(Transfers { count: total.transfers, remote: total.remote, mean_latency }),
        touches,
    })
}

/// Why the samples could not show a contended line, even if there were one.
fn blindness(recording: &Recording, census: &Census) -> Option<&'static str> {
    if census.all[Loads] == 0 {
        Some(
            "No sample is a load with a data source, and only those show a line moving. Record with `percache c2c record`.",
        )
    } else if !census.moved.is_empty() {
        (census.all[Stores] == 0 && census.has_peer_hits()).then_some(
            "No store was sampled, and a peer hit does not say whether a line was written to. Record stores too.",
        )
    } else {
        let is_zen3 =
            matches!(recording.setting.cpu, Some(CpuId::X86 { family: 0x19, model: 0..0x10 | 0x20..0x60, .. }));
        (recording.setting.sampler == Sampler::Ibs && is_zen3)
            .then_some("Zen 3 does not report loads from another core's cache. Record with `--sampler timer`.")
    }
}

pub fn analyse(
    names: &Names,
    line_size: u64,
    is_selected: impl Fn(ProcessId) -> bool,
) -> Result<Analysis, PerfDataError> {
    let recording = names.binaries.recording;
    let census = Census::take(recording, line_size, Metric::AllHitms)?;
    let touches = gather(recording, &candidates(&census), line_size)?;
    let by_line = touches.chunk_by(|left, right| left.0.place.line(line_size) == right.0.place.line(line_size));
    let by_line = by_line.filter(|line| line.iter().any(|(key, _)| is_selected(key.process)));
    let selected = || census.threads.iter().filter(|((process, _), _)| is_selected(*process));
    let mut lines: Vec<Contended> = by_line.filter_map(|line| contended(line, &census, names)).collect();
    lines.sort_by_key(|line| Reverse(line.transfers.map(|transfers| transfers.count)));
    Ok(Analysis {
        samples: selected().map(|(_, sums)| sums.samples).sum(),
        threads: selected().map(|((_, tid), _)| tid).collect::<BTreeSet<_>>().len(),
        transfers: Some(selected().map(|(_, sums)| sums.transfers).sum()),
        cannot_judge: blindness(recording, &census).map(str::to_owned),
        lines,
        ..Analysis::default()
    })
}
