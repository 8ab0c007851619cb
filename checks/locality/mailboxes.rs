// Each mailbox is exactly 8 KiB, so the `unread` of all 40 falls in one set. They are visited in no order.
use std::hint::black_box;

#[derive(Clone)]
#[repr(C)]
struct Mailbox {
    unread: u64,
    letters: [u64; if cfg!(fixed) { 1023 + 8 } else { 1023 }],
}

#[inline(never)]
fn deliver(mailboxes: &mut [Mailbox], addresses: &[u8]) {
    for &address in addresses {
        mailboxes[usize::from(address)].unread += 1;
    }
}

fn main() {
    let mut mailboxes = vec![Mailbox { unread: 0, letters: std::array::from_fn(|_| 0) }; 40];
    let addresses: Vec<u8> = (0..2000u32).map(|letter| ((letter.pow(2).wrapping_mul(2654435761) >> 16) % 40) as u8).collect();
    (0..100_000).for_each(|_| deliver(black_box(&mut mailboxes), black_box(&addresses)));
}
