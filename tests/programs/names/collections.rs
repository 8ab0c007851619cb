// After "=>" come the names that a line's instructions must have. Those after "maybe" may appear too.
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

#[derive(Clone, Default)]
struct Order {
    price: u64,
    note: [u64; 7],
}

#[derive(Default)]
struct Cache {
    lock: Mutex<Order>,
    index: RwLock<u64>,
    counts: Vec<AtomicU64>,
}

struct Link {
    weight: u64,
    next: Option<Box<Link>>,
}

impl Cache {
    #[inline(never)]
    fn touch(&self, i: usize) {
        self.counts[i].fetch_add(1, Relaxed); // => Cache.counts[] maybe Cache.counts
        black_box(self.lock.lock().is_ok()); // => Cache.lock
        black_box(self.index.read().is_ok()); // => Cache.index
    }
}

#[inline(never)]
fn scan(orders: &[Order]) -> u64 {
    let mut sum = 0;
    for order in orders {
        sum ^= order.price; // => Order.price
    }
    sum
}

#[inline(never)]
fn scan_by_adapters(orders: &Vec<Order>) -> u64 {
    orders.iter().map(|order| order.note[2] * 3).sum() // => Order.note[] maybe orders (Vec<Order> header)
}

#[inline(never)]
fn walk(mut link: &Link) -> u64 {
    let mut sum = 0;
    while let Some(next) = &link.next { // => Link.next
        sum ^= link.weight; // => Link.weight
        link = next;
    }
    sum
}

#[inline(never)]
fn column(grid: &Vec<Vec<u32>>, column: usize) -> u32 {
    let mut sum = 0;
    for row in 0..grid.len() {
        sum ^= grid[row][column]; // => grid[][] maybe grid[] (Vec<u32> header); grid (Vec<Vec<u32>> header)
    }
    sum
}

#[cfg(not(debug_assertions))]
#[inline(never)]
fn optimised(ages: &std::collections::HashMap<u64, u64>, values: &[u32], settings: &Arc<Order>) -> u64 {
    black_box(Arc::clone(settings)); // => Arc<Order>.strong
    let sum: u32 = values.iter().sum(); // => values[]
    ages.get(&sum.into()).map_or(0, |age| *age) // => ages.control[]; ages[].0; ages[].1 maybe ages (HashMap<u64, u64> header)
}

fn main() {
    let counters: Arc<Vec<AtomicU64>> = Arc::new((0..black_box(2)).map(AtomicU64::new).collect());
    let stripes: Vec<Mutex<u64>> = (0..black_box(2)).map(Mutex::new).collect();
    let on_stack = [AtomicU64::new(0), AtomicU64::new(0)];
    let slots: Arc<[AtomicU64]> = (0..black_box(2)).map(AtomicU64::new).collect();
    let me = black_box(1);
    let moved = std::thread::spawn(move || {
        for _ in 0..black_box(100) {
            counters[me].fetch_add(1, Relaxed); // => counters[] maybe counters (Vec<Atomic<u64>> header); closure.counters; closure.me
            slots[me].fetch_add(1, Relaxed); // => slots[] maybe closure.slots; closure.me
        }
    });
    moved.join().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..black_box(100) {
                black_box(stripes[me].lock().is_ok()); // => stripes[] maybe stripes (Vec<Mutex<u64>> header); closure.stripes; closure.me
                on_stack[me].fetch_add(1, Relaxed); // => on_stack[] maybe closure.on_stack; closure.me
            }
        });
    });
    black_box(&Cache::default()).touch(me);
    black_box(scan(black_box(&[])) + scan_by_adapters(black_box(&Vec::new())));
    black_box(walk(black_box(&Link { weight: 1, next: None })));
    black_box(column(black_box(&Vec::new()), me));
    #[cfg(not(debug_assertions))]
    black_box(optimised(black_box(&Default::default()), black_box(&[]), black_box(&Arc::default())));
}
