//! Reads the JVMs of a recording of hardware samples, whose records are otherwise written as they come.

use std::sync::Arc;

use super::capture::Captured;
use super::jvms::Jvms;
use crate::jvm::{JvmAccess, JvmSample};
use crate::perfdata::Sampling;
use crate::perfdata::emit::Emitter;
use crate::perfdata::jvm::is_jvm_library;
use crate::perfdata::records::SAMPLE;
use crate::perfdata::sample::Layouts;
use crate::perfdata::sideband::{self, Comm, MappedFile, Mmap, Task};
use crate::perfdata::walk::{Record, Records};
use crate::sorting::SortedMap;
use crate::sys::monotonic_time;

/// The records of one pass over the buffers, and the binaries of the mappings among them.
pub struct MeasuredPass<'a> {
    pub records: &'a [u8],
    pub binaries: &'a [(MappedFile, Arc<Captured>)],
    pub layouts: &'a Layouts,
    pub sampling: Sampling,
    pub ends_round: bool,
}

impl MeasuredPass<'_> {
    /// Adds what it finds to `out`. It costs nothing unless there is a JVM.
    pub fn read(&self, jvms: &mut Jvms, out: &mut Vec<u8>) {
        if jvms.is_empty() && !self.binaries.iter().any(|(file, _)| is_jvm_library(&file.path)) {
            return;
        }
        let mut newest = 0;
        for record in Records(self.records) {
            let time = self.layouts.origin_of(record).map_or(0, |origin| origin.time);
            newest = newest.max(time);
            self.follow_task(jvms, record, time);
        }
        jvms.begin_pass(monotonic_time());
        let mut by_pid = SortedMap::<u32, Vec<_>>::new();
        let samples = Records(self.records).filter(|record| record.kind == SAMPLE);
        for sample in samples.filter_map(|record| self.layouts.sample(record.misc, record.body)) {
            // Without its time, a sample could be from before any collection.
            if jvms.follower(sample.pid).is_some() && sample.time != 0 {
                let callers: Vec<u64> = sample.frames().skip(1).collect();
                let address = Some(sample.address).filter(|&address| address != 0);
                let accesses = vec![JvmAccess { instruction: sample.ip, address, may_wait: true }];
                let seen = JvmSample { accesses, ..jvms.sample(&sample, &[], &callers, newest) };
                by_pid.entry(sample.pid).or_default().push(seen);
            }
        }
        jvms.end_pass(&mut by_pid, self.ends_round, &mut Emitter { out, sampling: self.sampling, time: 0 });
    }

    fn follow_task(&self, jvms: &mut Jvms, Record { kind, misc, body }: Record, time: u64) -> Option<()> {
        match kind {
            sideband::MMAP2 => {
                let mmap = Mmap::read(kind, misc, body)?;
                let library = self.binaries.iter().find(|(file, _)| *file == mmap.file);
                jvms.note_mapping(&mmap, time, library.map(|(_, captured)| captured));
            }
            sideband::COMM => jvms.note_end(Comm::read(misc, body).filter(|comm| comm.is_exec)?.pid, time),
            sideband::EXIT => jvms.note_end(Task::read(body).filter(|task| task.pid == task.tid)?.pid, time),
            _ => {}
        }
        Some(())
    }
}
