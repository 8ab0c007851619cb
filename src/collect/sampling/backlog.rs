//! Runs the [`Converter`] and the [`Finisher`], each on a thread of its own behind a queue.
//!
//! Converting a sample usually takes microseconds, but the first one in a large binary may wait for the disk. The
//! kernel's buffers hold only a quarter of a second, so the thread that empties them must never wait with it.
//!
//! The converter can ask the finisher to rest for a while, so that the recorder leaves the CPUs to a program that has
//! just started. The rest ends early whenever the recorder waits for a result.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::convert::{Converter, Finisher, Pass, Prepared};

/// With more than this waiting, the recorder waits too, and the kernel counts what its buffers then lose.
const MAX_WAITING_BYTES: usize = 256 << 20;

/// What one pass has become.
pub struct Converted {
    pub records: Vec<u8>,
    pub ends_round: bool,
    /// Of the pass's own records.
    raw_bytes: usize,
}

/// A pass on its way from the converter to the finisher.
struct Halfway {
    prepared: io::Result<Prepared>,
    ends_round: bool,
    raw_bytes: usize,
    /// When the finisher may start on it.
    not_before: Option<Instant>,
}

pub struct Backlog {
    passes: Sender<Pass>,
    results: Receiver<io::Result<Converted>>,
    pace: Arc<Mutex<Option<Duration>>>,
    finisher: Thread,
    /// It is set while the recorder waits for the finisher.
    is_awaited: Arc<AtomicBool>,
    waiting_passes: usize,
    waiting_bytes: usize,
}

impl Backlog {
    /// The threads end when the backlog is dropped.
    pub fn start((mut converter, mut finisher): (Converter, Finisher)) -> io::Result<Self> {
        let ((passes, arriving), (done, results)) = (mpsc::channel::<Pass>(), mpsc::channel());
        let (halfway, prepared) = mpsc::channel::<Halfway>();
        let pace = Arc::new(Mutex::default());
        let wanted_pace = Arc::clone(&pace);
        let prepare = move || {
            arriving.into_iter().try_for_each(|pass| {
                let (ends_round, raw_bytes) = (pass.ends_round, pass.records.len());
                let prepared = converter.prepare(pass);
                *wanted_pace.lock().ok()? = converter.pace();
                halfway.send(Halfway { prepared, ends_round, raw_bytes, not_before: converter.quiet_until() }).ok()
            })
        };
        let is_awaited = Arc::new(AtomicBool::new(false));
        let must_hurry = Arc::clone(&is_awaited);
        let finish = move || {
            prepared.into_iter().try_for_each(|Halfway { prepared, ends_round, raw_bytes, not_before }| {
                while let Some(rest) = not_before.and_then(|time| time.checked_duration_since(Instant::now()))
                    && !must_hurry.load(Ordering::SeqCst)
                {
                    thread::park_timeout(rest);
                }
                let records = prepared.and_then(|prepared| finisher.finish(prepared));
                done.send(records.map(|records| Converted { records, ends_round, raw_bytes })).ok()
            })
        };
        thread::Builder::new().name("convert".to_owned()).spawn(prepare)?;
        let finisher = thread::Builder::new().name("finish".to_owned()).spawn(finish)?.thread().clone();
        Ok(Self { passes, results, pace, finisher, is_awaited, waiting_passes: 0, waiting_bytes: 0 })
    }

    /// See [`Converter::pace`].
    pub fn pace(&self) -> Option<Duration> {
        *self.pace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&mut self, pass: Pass) {
        self.waiting_passes += 1;
        self.waiting_bytes += pass.records.len();
        // If a thread has died, `next` says so.
        let _ = self.passes.send(pass);
    }

    /// The result of the oldest pass. `None` if that is not done yet, unless `waits` is set or the queue is too long.
    pub fn next(&mut self, waits: bool) -> io::Result<Option<Converted>> {
        let result = match self.waiting_passes {
            0 => return Ok(None),
            _ if waits || self.waiting_bytes > MAX_WAITING_BYTES => {
                self.is_awaited.store(true, Ordering::SeqCst);
                self.finisher.unpark();
                let result = self.results.recv();
                self.is_awaited.store(false, Ordering::SeqCst);
                result.map_err(io::Error::other)?
            }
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
