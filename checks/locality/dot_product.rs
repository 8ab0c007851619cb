// Two large vectors are read in order, and every byte is used.
use std::hint::black_box;

#[inline(never)]
fn dot(left: &[u32], right: &[u32]) -> u32 {
    left.iter().zip(right).fold(0, |sum, (one, other)| sum.wrapping_add(one.wrapping_mul(*other)))
}

fn main() {
    let (left, right) = (vec![3; 8_000_000], vec![5; 8_000_000]);
    for _ in 0..100 {
        black_box(dot(black_box(&left), black_box(&right)));
    }
}
