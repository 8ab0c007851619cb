//! Writes the mappings of the traced processes, which no kernel record announces under ptrace.
//!
//! A sampled process's /proc/PID/maps is read again from time to time: soon after a change, and ever more seldom while
//! nothing changes. New mappings are dated back to the reading before, so that the samples in between find them.

use std::io::ErrorKind;

use foldhash::HashMap;

use crate::collect::sampling::file::SampleFile;
use crate::collect::sampling::snapshot::Mapper;
use crate::machine::maps::{self, Region};
use crate::sys::monotonic_time;

/// In nanoseconds. The time between readings doubles from the first to the second while nothing changes.
const LEAST_REST: u64 = 2_000_000;
const MOST_REST: u64 = 100_000_000;
/// Keeps the readings of a process with very many mappings to a twentieth of the time.
const REST_PER_READING_TIME: u64 = 20;

#[derive(Default)]
struct Space {
    /// The mappings at the last reading, sorted by address. All of them have been written.
    regions: Vec<Region>,
    /// The time of the last reading.
    read_at: u64,
    rest: u64,
    /// A thread that was sampled since the last reading.
    sampled: Option<u32>,
    /// Whether a sample since then was in code or on a stack that is unknown.
    is_stale: bool,
}

impl Space {
    fn position(&self, address: u64) -> Option<&Region> {
        self.regions
            .get(self.regions.partition_point(|region| region.end <= address))
            .filter(|region| region.start <= address)
    }
}

pub struct Spaces {
    by_process: HashMap<u32, Space>,
    mapper: Mapper,
    /// Readers sort by time within rounds, so nothing is dated before the last one ended.
    earliest: u64,
    /// The first process whose mappings were refused.
    pub hidden: Option<u32>,
}

impl Spaces {
    pub fn new(with_build_ids: bool) -> Self {
        Self { by_process: HashMap::default(), mapper: Mapper::new(with_build_ids), earliest: 0, hidden: None }
    }

    /// The process is new, or runs a new program, since this time.
    pub fn begin(&mut self, process: u32, time: u64) {
        self.by_process.insert(process, Space { read_at: time, ..Space::default() });
    }

    pub fn end(&mut self, process: u32) {
        self.by_process.remove(&process);
    }

    pub fn note_sample(&mut self, (process, thread): (u32, u32), (ip, stack): (u64, u64)) {
        let space = self.by_process.entry(process).or_default();
        space.sampled = Some(thread);
        space.is_stale |= !space.position(ip).is_some_and(Region::is_executable) || space.position(stack).is_none();
    }

    /// For a thread that runs and is not sampled.
    pub fn note_running(&mut self, process: u32, thread: u32) {
        self.by_process.entry(process).or_default().sampled = Some(thread);
    }

    /// Reads the mappings of the processes that are due. With `ends_round`, that is every process that was sampled.
    pub fn refresh(&mut self, file: &mut SampleFile, ends_round: bool) {
        let now = monotonic_time();
        for (&process, space) in &mut self.by_process {
            let is_due =
                ends_round || space.is_stale && self.hidden != Some(process) || now >= space.read_at + space.rest;
            let Some(thread) = space.sampled.take_if(|_| is_due) else { continue };
            let (start, time) = (monotonic_time(), space.read_at.max(self.earliest) + 1);
            let regions = match maps::regions(thread) {
                Ok(regions) if !regions.is_empty() => regions,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.hidden.get_or_insert(process);
                    space.regions.clone()
                }
                // The thread has ended. Another sample will bring another.
                _ => continue,
            };
            let least_rest = LEAST_REST.max(REST_PER_READING_TIME * (monotonic_time() - start));
            space.rest =
                if regions == space.regions { (2 * space.rest).min(MOST_REST).max(least_rest) } else { least_rest };
            // What is new is dated back, so that the samples since the last reading find it.
            self.mapper.put(
                (process, thread),
                &regions,
                |region| space.position(region.start) != Some(region),
                &mut file.emitter(time),
            );
            (space.regions, space.read_at, space.is_stale) = (regions, start, false);
        }
        if ends_round {
            self.earliest = now;
        }
    }
}
