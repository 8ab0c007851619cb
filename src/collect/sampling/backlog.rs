//! Runs the [`Converter`] on a thread of its own, behind a queue.
//!
//! Converting a sample usually takes microseconds, but the first one in a large binary may wait for the disk. The
//! kernel's buffers hold only a quarter of a second, so the thread that empties them must never wait with it.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use super::convert::{Converter, Pass};

/// With more than this waiting, the recorder waits too, and the kernel counts what its buffers then lose.
const MAX_WAITING_BYTES: usize = 256 << 20;

/// What one pass has become.
pub struct Converted {
    pub records: Vec<u8>,
    pub ends_round: bool,
    /// Of the pass's own records.
    raw_bytes: usize,
}

pub struct Backlog {
    passes: Sender<Pass>,
    results: Receiver<io::Result<Converted>>,
    waiting_passes: usize,
    waiting_bytes: usize,
}

impl Backlog {
    /// The thread ends when the backlog is dropped.
    pub fn start(mut converter: Converter) -> io::Result<Self> {
        let ((passes, arriving), (done, results)) = (mpsc::channel::<Pass>(), mpsc::channel());
        let work = move || {
            arriving.into_iter().try_for_each(|pass| {
                let (ends_round, raw_bytes) = (pass.ends_round, pass.records.len());
                done.send(converter.convert(pass).map(|records| Converted { records, ends_round, raw_bytes })).ok()
            })
        };
        thread::Builder::new().name("convert".to_owned()).spawn(work)?;
        Ok(Self { passes, results, waiting_passes: 0, waiting_bytes: 0 })
    }

    pub fn push(&mut self, pass: Pass) {
        self.waiting_passes += 1;
        self.waiting_bytes += pass.records.len();
        // If the thread has died, `next` says so.
        let _ = self.passes.send(pass);
    }

    /// The result of the oldest pass. `None` if that is not done yet, unless `waits` is set or the queue is too long.
    pub fn next(&mut self, waits: bool) -> io::Result<Option<Converted>> {
        let result = match self.waiting_passes {
            0 => return Ok(None),
            _ if waits || self.waiting_bytes > MAX_WAITING_BYTES => self.results.recv().map_err(io::Error::other)?,
            _ => match self.results.try_recv() {
                Err(mpsc::TryRecvError::Empty) => return Ok(None),
                received => received.map_err(io::Error::other)?,
            },
        };
        self.waiting_passes -= 1;
        self.waiting_bytes -= result.as_ref().map_or(0, |converted| converted.raw_bytes);
        result.map(Some)
    }
}
