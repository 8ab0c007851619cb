// After "=>" come the fields that a line's instructions touch.
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[repr(C)]
struct Meter {
    hits: AtomicU64,
    misses: Padded<AtomicU64>,
    books: Mutex<Books>,
    pair: (u64, u64),
    state: State,
}

#[repr(align(64))]
struct Padded<T> {
    value: T,
}

struct Books {
    owed: u64,
    paid: u64,
}

#[repr(u64)]
enum State {
    Idle,
    Busy { jobs: u64 },
}

const fn meter(state: State) -> Meter {
    let (misses, books) = (Padded { value: AtomicU64::new(0) }, Mutex::new(Books { owed: 0, paid: 0 }));
    Meter { hits: AtomicU64::new(0), misses, books, pair: (0, 0), state }
}

static METER: Meter = meter(State::Idle);

impl Meter {
    fn hit(&self) {
        self.hits.fetch_add(1, Relaxed); // => Meter.hits
    }
}

#[inline(never)]
fn pay(shelf: &mut Vec<Books>, index: usize) {
    shelf[index].paid += 1; // => Books.paid
    black_box(shelf);
}

fn main() {
    let shared = Arc::new(meter(State::Busy { jobs: 1 }));
    let theirs = shared.clone();
    let thread = std::thread::spawn(move || {
        for _ in 0..black_box(100) {
            theirs.misses.value.fetch_add(1, Relaxed); // => Meter.misses
        }
    });
    shared.hit();
    thread.join().unwrap();
    pay(black_box(&mut vec![Books { owed: 1, paid: 2 }]), black_box(0));
    black_box(&METER);
}
