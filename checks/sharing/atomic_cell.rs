//! Two threads store to a cell each. crossbeam guards large cells with a table of locks, by address.

use crossbeam_utils::atomic::AtomicCell;

fn main() {
    let locks: usize = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("the number of locks");
    let cells: Vec<AtomicCell<[u64; 3]>> = (0..4000).map(|_| AtomicCell::new([0; 3])).collect();
    let with_lock = |from: usize, lock| cells[from..].iter().find(|cell| cell.as_ptr() as usize % locks == lock);
    // Of three neighbouring locks, two are on one line wherever the table starts.
    for first in [0, 1] {
        std::thread::scope(|scope| {
            for cell in [with_lock(0, first), with_lock(2000, first + 1)].map(Option::unwrap) {
                scope.spawn(move || (0..15_000_000).for_each(|value| cell.store([value; 3])));
            }
        });
    }
}
