//! The file that is being recorded, and the count of what goes into it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use super::generated::GeneratedCode;
use super::{Outcome, Request, SamplingError, Tally};
use crate::draft::RecordingDraft;
use crate::machine::maps;
use crate::perfdata::emit::{self, Compressor, Emitter, Trace};
use crate::perfdata::features::Features;
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::Layouts;
use crate::perfdata::sideband::{self, Aux, BuildId, MISC_FLAG, Mmap};
use crate::perfdata::walk::{Record, Records};
use crate::perfdata::{Destination, Preamble, Sampler, Sampling, Writer};
use crate::symbols::Binary;

/// The most that a killed recorder loses.
pub const WRITE_EVERY: Duration = Duration::from_millis(200);
const FIRST_WRITE_AFTER: Duration = Duration::from_millis(20);
/// So much is gathered from the CPUs for one write.
const WRITE_BYTES: usize = 1 << 20;
const MAX_BINARIES: usize = 1 << 16;

/// The first writes come sooner, since generated code can be copied only while its program lives.
pub fn write_pause(sampled: Duration) -> Duration {
    sampled.clamp(FIRST_WRITE_AFTER, WRITE_EVERY)
}

pub struct SampleFile {
    writer: Writer,
    draft: RecordingDraft,
    destination: Destination,
    /// Of the first event, which made-up records are taken to come from.
    sampling: Sampling,
    /// Whole records that are not written yet.
    pub pending: Vec<u8>,
    compressor: Option<Compressor>,
    scratch: Vec<u8>,
    round_has_records: bool,
    trace_offsets: Vec<u64>,
    /// `None` if they are not wanted. A path has no ID if its file has none, or changed during the run.
    build_ids: Option<BTreeMap<PathBuf, Option<Vec<u8>>>>,
    /// For samples whose addresses are worked out from their code.
    generated: Option<GeneratedCode>,
    pub tally: Tally,
    /// Whether a task has run a new program since this was last cleared.
    pub saw_exec: bool,
}

impl SampleFile {
    pub fn create(request: &Request, preamble: Preamble) -> Result<Self, SamplingError> {
        let (destination, sampling) = (request.destination.clone(), preamble.attrs[0].sampling.unwrap_or_default());
        let failed = |cause| SamplingError::Write { destination: destination.clone(), cause, has_records: false };
        let compressor = request.compression.map(Compressor::new).transpose().map_err(failed)?;
        let generated = (sampling.user_registers != 0).then(|| GeneratedCode::new(Layouts::new(&preamble.attrs)));
        let draft = RecordingDraft::new(&destination).map_err(failed)?;
        let writer = draft.medium().and_then(|medium| Writer::for_samples(medium, preamble)).map_err(failed)?;
        Ok(Self {
            writer,
            draft,
            destination,
            sampling,
            pending: Vec::new(),
            compressor,
            scratch: Vec::new(),
            round_has_records: false,
            trace_offsets: Vec::new(),
            build_ids: request.build_ids.then(BTreeMap::new),
            generated,
            tally: Tally::default(),
            saw_exec: false,
        })
    }

    pub fn is_pipe(&self) -> bool {
        self.writer.is_pipe()
    }

    /// Adds to the pending records.
    pub fn emitter(&mut self, time: u64) -> Emitter<'_> {
        Emitter { out: &mut self.pending, sampling: self.sampling, time }
    }

    pub fn is_published(&self) -> bool {
        self.draft.is_published()
    }

    fn has_records(&self) -> bool {
        self.is_published() && self.tally.file_bytes > 0
    }

    fn failure(&self, cause: io::Error) -> SamplingError {
        SamplingError::Write { destination: self.destination.clone(), cause, has_records: self.has_records() }
    }

    /// Gives the file its name. Call it once the workload has started: until then a failure costs no earlier file.
    pub fn publish(&mut self) -> Result<(), SamplingError> {
        let published = self.draft.publish(&mut self.writer);
        published.map_err(|cause| SamplingError::Write {
            destination: self.destination.clone(),
            cause,
            has_records: false,
        })
    }

    /// For perf's own records, which are never compressed.
    pub fn write_plain(&mut self, records: &[u8]) -> Result<(), SamplingError> {
        self.writer.write(records).map_err(|cause| self.failure(cause))?;
        self.tally.file_bytes = self.writer.offset();
        Ok(())
    }

    pub fn write_trace(&mut self, trace: &Trace) -> Result<(), SamplingError> {
        let (offset, mut bytes) = (self.writer.offset(), std::mem::take(&mut self.scratch));
        bytes.clear();
        trace.write(&mut bytes);
        self.write_plain(&bytes)?;
        self.trace_offsets.push(offset);
        self.tally.trace_bytes += trace.bytes.len() as u64;
        (self.scratch, self.round_has_records) = (bytes, true);
        Ok(())
    }

    pub fn write_if_large(&mut self) -> Result<(), SamplingError> {
        if self.pending.len() < WRITE_BYTES { Ok(()) } else { self.write_pending(false) }
    }

    /// Tells readers that every CPU has been looked at once more, so that they can sort what came before.
    pub fn end_round(&mut self) -> Result<(), SamplingError> {
        if self.round_has_records || !self.pending.is_empty() { self.write_pending(true) } else { Ok(()) }
    }

    fn write_pending(&mut self, ends_round: bool) -> Result<(), SamplingError> {
        let mut records = std::mem::take(&mut self.pending);
        Records(&records).for_each(|record| self.count(record));
        if let Some(generated) = &mut self.generated {
            // Each CPU's records come in a row, so a mapping may stand after its samples.
            Records(&records).filter(|record| record.kind == SAMPLE).for_each(|sample| generated.note_sample(sample));
            generated.put_copies(&mut Emitter { out: &mut records, sampling: self.sampling, time: 0 });
        }
        if let Some(compressor) = &mut self.compressor {
            self.scratch.clear();
            compressor.compress(&records, &mut self.scratch).map_err(|cause| self.failure(cause))?;
            std::mem::swap(&mut records, &mut self.scratch);
        }
        if ends_round {
            emit::mark(&mut records, sideband::FINISHED_ROUND);
        }
        self.write_plain(&records)?;
        records.clear();
        (self.pending, self.round_has_records) = (records, !ends_round);
        Ok(())
    }

    fn count(&mut self, Record { kind, misc, body }: Record) {
        let (tally, lost) = (&mut self.tally, || sideband::lost_count(kind, body).unwrap_or(0));
        match kind {
            SAMPLE => tally.samples += 1,
            sideband::LOST => tally.lost += lost(),
            sideband::LOST_SAMPLES => tally.dropped += lost(),
            sideband::COMM => self.saw_exec |= misc & MISC_FLAG != 0,
            sideband::THROTTLE => tally.throttles += 1,
            sideband::AUX => {
                let Aux { has_gap, has_collision } = Aux::read(body).unwrap_or_default();
                tally.trace_gaps += u64::from(has_gap);
                tally.collisions += u64::from(has_collision);
            }
            sideband::MMAP2 if misc & MISC_FLAG == 0 => {
                if let Some(mmap) = Mmap::read(kind, misc, body) {
                    self.generated.iter_mut().for_each(|generated| generated.note_mapping(&mmap));
                    self.note_binary(mmap);
                }
            }
            _ => {}
        }
    }

    fn note_binary(&mut self, Mmap { pid, tid, file, .. }: Mmap) {
        let Some(known) = self.build_ids.as_mut().filter(|known| known.len() < MAX_BINARIES) else { return };
        let path = if pid == emit::NO_PROCESS { super::snapshot::kernel_binary_name(file.path) } else { file.path };
        match known.get_mut(&path) {
            Some(earlier) if file.build_id.is_some() && *earlier != file.build_id => *earlier = None,
            Some(_) => {}
            // Before Linux 5.12 the record has no ID. The file is read at once, while it is likely to be the same.
            None if file.build_id.is_none() && file.inode != 0 => {
                let source = maps::file_of(tid, &path);
                let is_same = source.metadata().is_ok_and(|found| found.ino() == file.inode);
                known.insert(path, is_same.then(|| Binary::build_id_of(&source)).flatten());
            }
            None => _ = known.insert(path, file.build_id),
        }
    }

    /// Call it after a failure too.
    pub fn finish(mut self, sampler: Sampler) -> Result<Outcome, SamplingError> {
        let named = if self.is_published() { self.publish() } else { Ok(()) };
        let (mut last, has_records) = (Features::default(), self.has_records());
        let ids: Vec<BuildId> =
            self.build_ids.into_iter().flatten().filter_map(|(path, id)| Some(BuildId { path, id: id? })).collect();
        if !ids.is_empty() {
            last.set_build_ids(&ids);
        }
        if sampler == Sampler::Spe {
            last.set_trace_index(&self.trace_offsets);
        }
        let failed = |cause| SamplingError::Write { destination: self.destination, cause, has_records };
        let finished = self.writer.finish_with(last).map_err(failed);
        Ok(Outcome { status: 0, sampler, tally: self.tally, file: named.and(finished)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_run_is_written_several_times_before_the_usual_pace_sets_in() {
        let times = std::iter::successors(Some(Duration::ZERO), |&time| Some(time + write_pause(time)));
        let milliseconds: Vec<_> = times.take(8).map(|time| time.as_millis()).collect();
        assert_eq!(milliseconds, [0, 20, 40, 80, 160, 320, 520, 720]);
    }
}
