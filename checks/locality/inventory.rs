// A sale changes `stock` and `sold` of an item that is picked at random. They lie two lines apart.
use std::hint::black_box;

#[derive(Clone)]
#[repr(C, align(64))]
struct Item {
    stock: i64,
    #[cfg(fixed)]
    sold: i64,
    description: [u8; 160],
    #[cfg(not(fixed))]
    sold: i64,
}

#[inline(never)]
fn sell(items: &mut [Item], sales: &[u32]) {
    for &sale in sales {
        let item = &mut items[sale as usize];
        item.stock -= 1;
        item.sold += i64::from(sale & 3);
    }
}

fn main() {
    let mut items = vec![Item { stock: 1000, sold: 0, description: [b' '; 160] }; 1 << 18];
    let mix = |sale: u32| (sale ^ sale >> 13).wrapping_mul(0x85eb_ca6b);
    let sales: Vec<u32> = (0..1_000_000).map(|sale| mix(mix(sale)) >> 14).collect();
    (0..20).for_each(|_| sell(black_box(&mut items), black_box(&sales)));
}
