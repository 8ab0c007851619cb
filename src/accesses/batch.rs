//! Converts recovered samples to the form in which a recording stores them, and back.
//!
//! Times and addresses are stored as differences. A loop that walks through memory then gives nearly the same bytes in
//! every sample, which compress well.

use std::io;

use super::timeline::{TimedSample, Timeline};
use super::{Access, AccessKind, Callers, Decoding, Origin};
use crate::perfdata::emit::Emitter;
use crate::perfdata::supplement::{Batch, StoredAccess, StoredCode, StoredSample, StoredSwitch};
use crate::recording::Switch;

/// Gives the step from `last` to `value`, which becomes the last.
fn step_to(value: u64, last: &mut u64) -> i64 {
    value.wrapping_sub(std::mem::replace(last, value)).cast_signed()
}

fn take_step(step: i64, last: &mut u64) -> u64 {
    *last = last.wrapping_add_signed(step);
    *last
}

/// Gathers samples and switches, and writes a record whenever it has enough for one.
pub struct BatchWriter {
    batch: Batch,
    last_sample_time: u64,
    last_switch_time: u64,
    compressor: zstd::bulk::Compressor<'static>,
}

impl BatchWriter {
    pub fn new() -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        // Without a checksum, a damaged batch could decode to wrong addresses.
        compressor.include_checksum(true)?;
        Ok(Self { batch: Batch::default(), last_sample_time: 0, last_switch_time: 0, compressor })
    }

    pub fn add_sample(&mut self, sample: &TimedSample, accesses: &[Access], out: &mut Emitter) -> io::Result<()> {
        let from_ip = |address: u64| address.wrapping_sub(sample.ip).cast_signed();
        let callers = sample.callers.into_iter().take_while(|&caller| caller != 0);
        self.batch.samples.push(StoredSample {
            time_step: step_to(sample.time, &mut self.last_sample_time),
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu.unwrap_or(0),
            period: sample.period,
            ip: sample.ip,
            code: match sample.decoding {
                Decoding::Decoded => StoredCode::Decoded,
                Decoding::Undecodable => StoredCode::Undecodable,
                Decoding::FileMissing => StoredCode::FileMissing,
            },
            access_count: accesses.len() as u8,
            caller_count: callers.clone().count() as u8,
        });
        self.batch.callers.extend(callers.map(from_ip));
        let mut last_address = 0;
        self.batch.accesses.extend(accesses.iter().map(|access| StoredAccess {
            instruction: from_ip(access.instruction),
            address_step: access.address.map(|address| step_to(address, &mut last_address)),
            size: access.size.unwrap_or(0),
            flags: flags_of(access),
        }));
        if self.batch.is_full() { self.flush(out) } else { Ok(()) }
    }

    pub fn add_switch(&mut self, Switch { cpu, time, pid, tid, is_out }: Switch, out: &mut Emitter) -> io::Result<()> {
        let time_step = step_to(time, &mut self.last_switch_time);
        self.batch.switches.push(StoredSwitch { time_step, pid, tid, cpu, is_out });
        if self.batch.is_full() { self.flush(out) } else { Ok(()) }
    }

    pub fn flush(&mut self, out: &mut Emitter) -> io::Result<()> {
        (self.last_sample_time, self.last_switch_time) = (0, 0);
        std::mem::take(&mut self.batch).write(&mut self.compressor, out)
    }
}

/// How each origin is stored in the bits of [`StoredAccess::ORIGIN`]. Any other value is read as `OnPath`.
const ORIGINS: [(Origin, u8); 7] = [
    (Origin::OnPath, 0x00),
    (Origin::Blamed, 0x10),
    (Origin::Guessed, 0x20),
    (Origin::Imminent, 0x30),
    (Origin::Recent, 0x40),
    (Origin::Polled, 0x50),
    (Origin::Awaited, 0x60),
];

fn flags_of(access: &Access) -> u8 {
    let flags = [
        (access.kind.reads(), StoredAccess::READS),
        (access.kind.writes(), StoredAccess::WRITES),
        (access.is_atomic, StoredAccess::ATOMIC),
        (access.is_on_stack, StoredAccess::ON_STACK),
    ];
    let origin = ORIGINS.iter().filter(|(origin, _)| *origin == access.origin).map(|(_, bits)| *bits);
    flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).chain(origin).sum()
}

/// Adds the samples and switches of a batch to a timeline.
pub(super) fn read_into(batch: &Batch, timeline: &mut Timeline) {
    let (mut stored_accesses, mut stored_callers) = (batch.accesses.iter(), batch.callers.iter());
    let (mut time, mut accesses) = (0, Vec::new());
    for &StoredSample { time_step, pid, tid, cpu, period, ip, code, access_count, caller_count } in &batch.samples {
        let mut last_address = 0;
        accesses.clear();
        accesses.extend(stored_accesses.by_ref().take(access_count.into()).map(|stored| {
            let has = |flag: u8| stored.flags & flag != 0;
            Access {
                instruction: ip.wrapping_add_signed(stored.instruction),
                address: stored.address_step.map(|step| take_step(step, &mut last_address)),
                size: Some(stored.size),
                kind: AccessKind::new(has(StoredAccess::READS), has(StoredAccess::WRITES)),
                is_atomic: has(StoredAccess::ATOMIC),
                is_on_stack: has(StoredAccess::ON_STACK),
                origin: (ORIGINS.iter().find(|(_, bits)| *bits == stored.flags & StoredAccess::ORIGIN))
                    .map_or(Origin::OnPath, |(origin, _)| *origin),
            }
        }));
        let mut callers = Callers::default();
        for (caller, &from_ip) in callers.iter_mut().zip(stored_callers.by_ref().take(caller_count.into())) {
            *caller = ip.wrapping_add_signed(from_ip);
        }
        let decoding = match code {
            StoredCode::Decoded => Decoding::Decoded,
            StoredCode::Undecodable => Decoding::Undecodable,
            StoredCode::FileMissing => Decoding::FileMissing,
        };
        // The sampling event is the first of a recording that percache made.
        let (time, event) = (take_step(time_step, &mut time), 0);
        timeline.push(TimedSample { time, pid, tid, cpu: Some(cpu), event, period, ip, decoding, callers }, &accesses);
    }
    let mut time = 0;
    timeline.switches.extend(batch.switches.iter().map(|&StoredSwitch { time_step, pid, tid, cpu, is_out }| Switch {
        cpu,
        time: take_step(time_step, &mut time),
        pid,
        tid,
        is_out,
    }));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::Sampling;
    use crate::perfdata::supplement::Supplement;
    use crate::perfdata::walk::Records;

    fn written(timeline: &Timeline) -> Vec<u8> {
        let (mut records, mut writer) = (Vec::new(), BatchWriter::new().unwrap());
        let out = &mut Emitter { out: &mut records, sampling: Sampling::default(), time: 0 };
        for index in 0..timeline.sample_count() {
            writer.add_sample(timeline.sample(index), timeline.accesses_of(index), out).unwrap();
        }
        timeline.switches.iter().for_each(|&switch| writer.add_switch(switch, out).unwrap());
        writer.flush(out).unwrap();
        records
    }

    fn read(records: &[u8]) -> Option<Timeline> {
        let mut timeline = Timeline::default();
        for record in Records(records) {
            let Supplement::Batch(packed) = Supplement::read(record.body)? else { return None };
            read_into(&packed.unpack()?, &mut timeline);
        }
        Some(timeline)
    }

    /// Every number comes from `number`.
    fn timeline_of(samples: usize, accesses: usize, mut number: impl FnMut() -> u64) -> Timeline {
        let mut timeline = Timeline::default();
        for _ in 0..samples {
            let [time, ids, period, ip, caller] = [(); 5].map(|()| number());
            let (pid, tid) = (ids as u32, (ids >> 32) as u32);
            let access = |_| {
                let bits = number();
                Access {
                    instruction: number(),
                    address: Some(number()).filter(|_| bits & 7 != 7),
                    size: Some((bits >> 16) as u16),
                    kind: AccessKind::new(bits & 8 != 0, bits & 16 != 0),
                    is_atomic: bits & 32 != 0,
                    is_on_stack: bits & 64 != 0,
                    origin: ORIGINS[(bits >> 8) as usize % ORIGINS.len()].0,
                }
            };
            let (callers, decoding) = ([caller | 1, ip | 1, 0, 0], Decoding::FileMissing);
            let sample = TimedSample { time, pid, tid, cpu: Some(tid), event: 0, period, ip, decoding, callers };
            timeline.push(sample, &(0..accesses).map(access).collect::<Vec<_>>());
            timeline.switches.push(Switch { cpu: pid, time: period, pid, tid, is_out: ip & 1 == 1 });
        }
        timeline
    }

    #[test]
    fn noise_and_perfect_repeats_both_fit_in_records_and_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for accesses in [0, 16] {
            for timeline in [timeline_of(3000, accesses, || random.u64(..)), timeline_of(3000, accesses, || 0)] {
                assert!(read(&written(&timeline)) == Some(timeline));
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_damaged_batch_is_refused_or_stays_within_its_bounds(
            (seed, samples, accesses) in (any::<u64>(), 1..6usize, 0..=16usize),
            (position, byte) in any::<(prop::sample::Index, u8)>(),
        ) {
            let mut random = fastrand::Rng::with_seed(seed);
            let timeline = timeline_of(samples, accesses, || random.u64(..));
            let mut records = written(&timeline);
            prop_assert_eq!(read(&records), Some(timeline));
            let position = position.index(records.len());
            records[position] = byte;
            let damaged = read(&records).unwrap_or_default();
            prop_assert!(damaged.sample_count() * 4 <= records.len());
            prop_assert!((0..damaged.sample_count()).all(|index| damaged.accesses_of(index).len() <= 16));
        }
    }
}
