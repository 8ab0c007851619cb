//! A workload. Each argument `NAME=N` starts a thread of that name, which takes N to 2N page faults.

use std::hint::black_box;
use std::thread;

/// Large enough for a mapping of its own, and too small for a huge page.
const BLOCK_BYTES: usize = 256 << 10;

fn main() {
    for argument in std::env::args().skip(1) {
        let (name, faults) = argument.rsplit_once('=').expect("NAME=N");
        let faults: usize = faults.parse().expect("NAME=N");
        let work = move || (0..faults).for_each(|_| black_box(vec![0u8; BLOCK_BYTES].leak())[0] = 1);
        thread::Builder::new().name(name.to_owned()).spawn(work).unwrap().join().unwrap();
    }
}
