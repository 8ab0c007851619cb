// A quote is 56 bytes, so most lie across two lines. A lookup reads `bid` and `ask`, at its two ends.
use std::hint::black_box;

#[derive(Clone)]
#[repr(C)]
#[cfg_attr(fixed, repr(align(64)))]
struct Quote {
    bid: u64,
    venue: [u8; 40],
    ask: u64,
}

#[inline(never)]
fn spreads(quotes: &[Quote], lookups: usize) -> u64 {
    let next = |state: &u64| Some(state.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1));
    let picks = std::iter::successors(Some(1), next).map(|state| &quotes[(state >> 44) as usize]);
    picks.take(lookups).map(|quote| quote.ask - quote.bid).sum()
}

fn main() {
    let quotes = vec![Quote { bid: 1, venue: [b'x'; 40], ask: 2 }; 1 << 20];
    black_box(spreads(black_box(&quotes), 30_000_000));
}
