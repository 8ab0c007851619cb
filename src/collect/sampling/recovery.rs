//! Works out the accesses of many samples, on several threads if there are enough of them.

use std::{io, thread};

use super::Request;
use super::live_code::ThreadCode;
use super::reloads::Reloads;
use crate::accesses::recover::Recoverer;
use crate::accesses::timeline::{TimedSample, Timeline};
use crate::disasm::Arch;
use crate::perfdata::Attr;
use crate::perfdata::sample::Layouts;
use crate::perfdata::walk::Record;
use crate::recording::worker_count;

/// Fewer samples than this are not worth another thread.
const SAMPLES_PER_THREAD: usize = 1024;

/// What one thread needs to work out accesses.
type Worker = (Recoverer, Option<Reloads>);

pub struct Recoverers {
    layouts: Layouts,
    /// Which registers the samples have.
    mask: u64,
    /// One for each thread that the work can be shared among.
    each: Vec<Worker>,
}

impl Recoverers {
    /// `attrs` describe the events as they are opened.
    pub fn new(request: &Request, attrs: &[Attr]) -> Self {
        let recoverer = |_| {
            (
                Recoverer::new(Arch::from_name(std::env::consts::ARCH)),
                (!request.for_sharing && !request.keeps_registers).then(Reloads::default),
            )
        };
        Self {
            layouts: Layouts::new(attrs),
            mask: attrs[0].sampling.unwrap_or_default().user_registers,
            each: (0..worker_count(usize::MAX)).map(recoverer).collect(),
        }
    }

    /// Works out the accesses of the samples, and returns them in the same order, in one part for each thread.
    pub fn recover(&mut self, samples: &mut [(Record, ThreadCode)]) -> io::Result<Vec<Timeline>> {
        let (layouts, mask) = (&self.layouts, self.mask);
        let recover_part = move |(samples, (recoverer, reloads)): (&mut [(Record, ThreadCode)], &mut Worker)| {
            let mut part = Timeline::default();
            for (record, code) in samples {
                let Some(sample) = layouts.sample(record.misc, record.body) else { continue };
                let found = recoverer.recover(&sample, mask, code);
                let more = reloads.as_mut().and_then(|reloads| reloads.add_to(found.accesses, &sample, mask, code));
                part.push(
                    TimedSample::new(&sample, found.decoding, found.callers),
                    more.as_deref().unwrap_or(found.accesses),
                );
            }
            part
        };
        let each = samples.len().div_ceil(self.each.len()).max(SAMPLES_PER_THREAD);
        let mut shares = samples.chunks_mut(each).zip(&mut self.each);
        thread::scope(|scope| {
            let own = shares.next();
            let start = |share| thread::Builder::new().spawn_scoped(scope, move || recover_part(share));
            let others = shares.map(start).collect::<io::Result<Vec<_>>>()?;
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
            Ok(own.map(recover_part).into_iter().chain(joined).collect())
        })
    }
}
