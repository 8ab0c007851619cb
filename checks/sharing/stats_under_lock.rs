// Each thread takes a lock of its own, on a private line, and updates a statistic that lies beside the other's.
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[repr(align(128))]
struct Queue(Mutex<u64>);

#[cfg_attr(padded, repr(align(128)))]
struct Latest(AtomicU64);

#[repr(align(128))]
struct Board([Latest; 2]);

static QUEUES: [Queue; 2] = [const { Queue(Mutex::new(0)) }; 2];
static BOARD: Board = Board([const { Latest(AtomicU64::new(0)) }; 2]);

fn main() {
    std::thread::scope(|scope| {
        for (queue, latest) in QUEUES.iter().zip(&BOARD.0) {
            scope.spawn(move || {
                for step in 0..20_000_000 {
                    let mut length = queue.0.lock().unwrap();
                    *length += 1;
                    latest.0.store(step, Relaxed);
                }
            });
        }
    });
}
