// A recursive sum follows `left` and `right` through boxes that were allocated in no order.
use std::hint::black_box;

#[derive(Default)]
struct Node {
    left: Option<Box<Node>>,
    right: Option<Box<Node>>,
    value: u64,
}

fn build(spare: &mut impl Iterator<Item = Box<Node>>, depth: u32) -> Option<Box<Node>> {
    let mut node = (depth > 0).then(|| spare.next())??;
    *node = Node { left: build(spare, depth - 1), right: build(spare, depth - 1), value: 1 };
    Some(node)
}

#[inline(never)]
fn sum(node: &Node) -> u64 {
    node.value + node.left.as_deref().map_or(0, sum) * 3 % 7 + node.right.as_deref().map_or(0, sum) * 5 % 11
}

fn main() {
    const DEPTH: u32 = 19;
    let mut nodes: Vec<Box<Node>> = (0..1 << DEPTH).map(|_| Box::default()).collect();
    let mut state = 1u64;
    for last in (1..nodes.len()).rev().filter(|_| !cfg!(fixed)) {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        nodes.swap(last, (state >> 33) as usize % last);
    }
    let root = build(&mut nodes.into_iter(), DEPTH).unwrap();
    for _ in 0..20 {
        black_box(sum(black_box(&root)));
    }
    std::mem::forget(root);
}
