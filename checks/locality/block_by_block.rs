// The accesses are in no order and cover 16 MiB, but they stay for long in one block of 64 KiB after another.
use std::hint::black_box;

#[inline(never)]
fn stir(block: &mut [u32]) {
    let mut position = 1usize;
    for round in 0..500_000 {
        position = (position * 5 + 1 + block[position] as usize % 2) % block.len();
        block[position] ^= round;
    }
}

fn main() {
    let mut data = vec![1u32; 4 << 20];
    data.chunks_mut(16 << 10).take(160).for_each(stir);
    black_box(data);
}
