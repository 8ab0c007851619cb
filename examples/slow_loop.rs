//! Adds up orders that it visits at random. Each visit loads three cache lines, though its three fields would fit in one.
//!
//! `examples/demo mem` runs it under percache. Built with `--cfg reordered`, the three fields are side by side.

use std::hint::black_box;

#[cfg(not(reordered))]
#[repr(C)]
struct Order {
    price: u64,
    customer: [u8; 88],
    quantity: u64,
    address: [u8; 80],
    discount: u64,
}

#[cfg(reordered)]
#[repr(C)]
struct Order {
    price: u64,
    quantity: u64,
    discount: u64,
    customer: [u8; 88],
    address: [u8; 80],
}

#[inline(never)]
fn revenue(orders: &[Order], wanted: &[u32]) -> u64 {
    let mut total = 0;
    for &number in wanted {
        let order = &orders[number as usize];
        total += order.price * order.quantity - order.discount;
    }
    total
}

fn main() {
    const COUNT: u32 = 1 << 20;
    let order = |price| Order { price, quantity: 2, discount: 0, customer: [b' '; 88], address: [b' '; 80] };
    let orders: Vec<Order> = (0..COUNT.into()).map(order).collect();
    // Mixing the bits of each number gives an order that the prefetcher cannot follow.
    let mixed = |number: u32| (number ^ number >> 9).wrapping_mul(0x9e37_79b9) % COUNT;
    let wanted: Vec<u32> = (0..COUNT).map(mixed).map(mixed).collect();
    let total: u64 = (0..40).map(|_| revenue(black_box(&orders), &wanted)).sum();
    println!("The revenue is {total}.");
}
