// A loop calls a method of each boxed shape, and the boxes lie in no order.
use std::hint::black_box;

trait Shape {
    fn area(&self) -> u64;
}

struct Rectangle {
    width: u64,
    height: u64,
}

impl Shape for Rectangle {
    fn area(&self) -> u64 {
        self.width * self.height
    }
}

#[inline(never)]
fn total_area(shapes: &[Box<dyn Shape>]) -> u64 {
    shapes.iter().map(|shape| shape.area()).sum()
}

fn main() {
    let mut shapes: Vec<Box<dyn Shape>> = (0..1_000_000).map(|width| Box::new(Rectangle { width, height: 2 }) as _).collect();
    let mut state = 7u32;
    for last in (1..shapes.len()).rev().filter(|_| !cfg!(fixed)) {
        state = state.wrapping_mul(747796405).wrapping_add(2891336453);
        shapes.swap(last, (state >> 8) as usize % last);
    }
    for _ in 0..40 {
        black_box(total_area(black_box(&shapes)));
    }
    std::mem::forget(shapes);
}
