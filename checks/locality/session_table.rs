// Lookups land anywhere in a large `HashMap`. The twin serves the same requests from a table that fits in the cache.
use std::collections::HashMap;
use std::hint::black_box;

const SESSIONS: u64 = if cfg!(fixed) { 2_000 } else { 800_000 };

#[inline(never)]
fn serve(sessions: &HashMap<u64, u64>, requests: u64) -> u64 {
    (0..requests).filter_map(|request| sessions.get(&(request * 7919 % SESSIONS))).sum()
}

fn main() {
    let sessions: HashMap<u64, u64> = (0..SESSIONS).map(|session| (session, session)).collect();
    black_box(serve(black_box(&sessions), 3_000_000));
}
