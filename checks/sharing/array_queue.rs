//! One thread pushes and the other pops.

use crossbeam_queue::ArrayQueue;

const ITEMS: u64 = 10_000_000;

#[repr(align(128))]
struct Aligned(ArrayQueue<u64>);

fn main() {
    let queue = &Box::new(Aligned(ArrayQueue::new(4096))).0;
    std::thread::scope(|scope| {
        scope.spawn(|| (0..ITEMS).for_each(|item| while queue.push(item).is_err() {}));
        scope.spawn(|| (0..ITEMS).for_each(|_| while queue.pop().is_none() {}));
    });
}
