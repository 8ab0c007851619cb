// Structs whose declarations the tests write again. Each is replaced between its `begin` and `end` lines.
#![allow(dead_code, unused_imports, non_upper_case_globals)]
use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

mod jobs {
    #[derive(Debug, Default)]
    pub struct Job(pub u16);
}

#[derive(Debug, Default)]
// begin plain
pub struct Plain {
    flag: bool,
    /// How often it was found.
    pub hits: AtomicU64,
    names: HashMap<u32, Vec<String>>, // By number, of course.
    #[allow(clippy::type_complexity)]
    queue: Arc<Mutex<Option<Box<jobs::Job>>>>,
    pub(crate) bytes: [u8; 3],
    pair: (u8, u32),
}
// end

// begin generic
struct Window<'a, T: Copy> {
    items: &'a [T],
    first: T,
    convert: fn(T) -> u8,
}
// end

enum Either {
    Left(u64),
    Right(u8),
}

struct All {
    plain: Plain,
    generic: Window<'static, u16>,
    either: Either,
    // more
}

#[unsafe(no_mangle)]
static mut all: MaybeUninit<All> = MaybeUninit::uninit();

fn main() {
    std::hint::black_box(&raw const all);
}
