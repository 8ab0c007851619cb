// Three faults of layout, chosen by the argument: scattered fields, a scan of one field, and elements across two lines.
#![allow(dead_code, unused_mut)]
use std::hint::black_box;

#[derive(Clone, Default)]
#[repr(C)]
struct Order {
    price: u64,
    customer: [u64; 9],
    quantity: u64,
    address: [u64; 10],
    state: u64,
    note: [u64; 10],
}

#[derive(Clone, Default)]
#[repr(C)]
struct Span {
    first: u64,
    middle: [u64; 4],
    last: u64,
}

const COUNT: usize = 1 << 19;

fn picks(turns: usize) -> impl Iterator<Item = usize> {
    let next = |pick: &u32| Some(pick.wrapping_mul(1664525).wrapping_add(1013904223));
    std::iter::successors(Some(1), next).take(turns).map(|pick| pick as usize)
}

#[inline(never)]
fn visit(orders: &[Order]) -> u64 {
    let mut sum = 0;
    for pick in picks(15_000_000) {
        let order = &orders[pick >> 13];
        sum += order.price * 3;
        sum += order.quantity ^ order.state;
    }
    sum
}

#[inline(never)]
fn scan(orders: &[Order], limit: u64) -> usize {
    orders.iter().filter(|order| order.price < limit).count()
}

#[inline(never)]
fn span(spans: &[Span]) -> u64 {
    picks(30_000_000).map(|pick| spans[pick >> 12].last ^ spans[pick >> 12].first).sum()
}

fn main() {
    let mode = std::env::args().nth(1).unwrap();
    if mode == "span" {
        black_box(span(black_box(&vec![Span { first: 1, ..Span::default() }; 2 * COUNT])));
        return;
    }
    // Memory that holds only zeros may never be touched, and all of it is then one page.
    let mut orders = vec![Order { price: 1, ..Order::default() }; COUNT];
    black_box(orders[0].note[0]);
    if mode == "visit" {
        black_box(visit(black_box(&orders)));
    }
    for limit in (0..150).filter(|_| mode == "scan") {
        black_box(scan(black_box(&orders), limit));
    }
}
