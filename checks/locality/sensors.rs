// A chain of iterators reads only `reading`, 4 bytes of each 120.
use std::hint::black_box;

#[derive(Clone)]
struct Sensor {
    reading: u32,
    #[cfg(not(fixed))]
    _history: [u32; 29],
}

#[inline(never)]
fn alarms(sensors: &[Sensor], limit: u32) -> usize {
    sensors.iter().filter(|sensor| sensor.reading > limit).count()
}

fn main() {
    let sensor = Sensor {
        reading: 7,
        #[cfg(not(fixed))]
        _history: [1; 29],
    };
    let sensors = vec![sensor; 500_000];
    black_box((0..200).map(|limit| alarms(black_box(&sensors), limit)).sum::<usize>());
}
