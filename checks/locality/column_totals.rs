// The inner loop takes one cell from each row of a `Vec<Vec<u64>>`.
use std::hint::black_box;

#[inline(never)]
fn weighted_total(table: &[Vec<u64>], width: usize) -> u64 {
    let mut total = 0u64;
    #[cfg(not(fixed))]
    for column in 0..width {
        for row in 0..table.len() {
            total = total.wrapping_add(table[row][column] * column as u64);
        }
    }
    #[cfg(fixed)]
    for row in table {
        for column in 0..width {
            total = total.wrapping_add(row[column] * column as u64);
        }
    }
    total
}

fn main() {
    let table = vec![vec![1; 1500]; 4000];
    for _ in 0..14 {
        black_box(weighted_total(black_box(&table), black_box(1500)));
    }
}
