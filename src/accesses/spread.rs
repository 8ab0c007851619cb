//! Reads only a part of a large recording of hardware samples, for an analysis that needs no more.

use super::{Access, Sampled, Stream};
use crate::perfdata::PerfDataError;

impl Stream<'_> {
    /// Visits the samples of up to `most_blocks` blocks, from all over the file. The samples of the timer and ptrace
    /// are few, so all of those are visited.
    pub fn spread(self, most_blocks: usize, mut visit: impl FnMut(&Sampled)) -> Result<(), PerfDataError> {
        let blocks = self.recording.block_count();
        if self.recording.setting.sampler.is_timed() {
            return self.try_for_each(|sampled| {
                visit(sampled);
                Ok(())
            });
        }
        let (count, mut buffer) = (blocks.min(most_blocks), Vec::new());
        (0..count).try_for_each(|number| {
            self.recording.read_block(number * blocks / count, &mut buffer, &mut |sample| {
                visit(&Sampled { sample, accesses: Access::measured(sample).as_slice(), recovered: None });
            })
        })
    }
}
