//! Stores in a new recording the names that its reports will need, since the binaries may be rebuilt or left behind.
//!
//! This file only feeds a [`Collector`] with the instructions and the data of each sample. It runs no report.

use std::fs::File;

use crate::accesses::{Origin, Sampled, Stream};
use crate::perfdata::{PerfDataError, add_feature, features};
use crate::program::{Collector, Location, Role, Symbolizer};
use crate::recording::{Locator, Sample};

/// `file` is the one that the program's recording was opened from, and can be written to.
pub fn keep_names(program: &Symbolizer, file: &File) -> Result<(), PerfDataError> {
    let recording = program.recording;
    if recording.other_samples.is_some() && !recording.setting.sampler.is_timed() {
        return Ok(());
    }
    let start = || Collector::new(program);
    let mut parts = Stream::new(recording, program).fold(start, add_accesses)?;
    if recording.has_call_chains() {
        parts.extend(recording.fold(start, add_call_chain)?);
    }
    let collector = parts.into_iter().reduce(Collector::merge).expect("a fold has a state");
    Ok(add_feature(file, features::NAMES, &collector.finish(recording.has_registers())?)?)
}

fn add_accesses(collector: &mut Collector, sampled: &Sampled, locator: &mut Locator) {
    let (process, time) = (locator.process(sampled.sample), sampled.sample.time);
    let at = |address| Location { process, address, time };
    collector.add_instruction(at(sampled.sample.ip), Role::Sampled);
    for access in sampled.accesses {
        match access.origin {
            Origin::Measured => {}
            Origin::Blamed | Origin::Polled | Origin::Awaited => {
                collector.add_instruction(at(access.instruction), Role::Blamed)
            }
            Origin::Recent | Origin::Imminent | Origin::OnPath | Origin::Guessed => {
                collector.add_instruction(at(access.instruction), Role::Context)
            }
        }
        access.address.into_iter().for_each(|address| collector.add_data(at(address)));
    }
    for address in sampled.callers().into_iter().filter_map(|address| address.checked_sub(1)) {
        collector.add_instruction(at(address), Role::Context);
    }
}

fn add_call_chain(collector: &mut Collector, sample: &Sample, locator: &mut Locator) {
    let (process, time) = (locator.process(sample), sample.time);
    for address in sample.frames().skip(1) {
        // perf's tables name the return address, and the browser names the call before it.
        collector.add_instruction(Location { process, address, time }, Role::Context);
        collector.add_instruction(Location { process, address: address.wrapping_sub(1), time }, Role::Context);
    }
}
