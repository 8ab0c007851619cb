// It reads one field of each large struct, but the time goes to square roots.
use std::hint::black_box;

#[derive(Clone)]
struct Body {
    radius: f64,
    _name: [u8; 200],
}

#[inline(never)]
fn settle(bodies: &[Body], start: f64) -> f64 {
    bodies.iter().fold(start, |speed, body| (0..30).fold(speed, |speed, _| (speed + body.radius).sqrt()))
}

fn main() {
    let bodies = vec![Body { radius: 2.0, _name: [0; 200] }; 200_000];
    black_box((0..10).fold(1.0, |speed, _| settle(black_box(&bodies), speed)));
}
