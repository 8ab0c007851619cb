//! The fix for a JavaScript, Python or .NET program.
//!
//! The instruction that waits is in the runtime's C or C++ code, or in code that it generated, and neither is the
//! user's to change. What JavaScript's workers and Python's processes share is a buffer of numbers, so the fix is the
//! distance between their indices in it.

use crate::analysis::contention::contended::{Contended, Touch};
use crate::program::{Location, Program, Symbolizer};
use crate::report::findings::{Region, Verdict};
use crate::sorting::SortedMap;
use crate::symbols::{Runtime, is_packaged};

/// The runtime that makes a line's accesses. `None` if native code of the user's makes any of them, as an extension may.
pub fn runtime_of(touches: &[Touch], symbolizer: &Symbolizer) -> Option<Runtime> {
    let is_system_code = |location: Location| {
        let is_installed = symbolizer.mapping(location).is_some_and(|it| is_packaged(symbolizer.path(it.file)));
        symbolizer.runtime(location).is_none() && (is_installed || symbolizer.is_library_code(location))
    };
    let maker = |touch: &Touch| [touch.code()].into_iter().chain(touch.calls()).find(|&at| !is_system_code(at));
    touches.iter().filter_map(maker).map(|location| symbolizer.runtime(location)).reduce(Option::and)?
}

/// Whether a line holds the program's data, and not the runtime's own, such as a lock or a collector's counter.
fn is_programs_data(runtime: Runtime, touches: &[Touch], region: Region, symbolizer: &Symbolizer) -> bool {
    let works_on_data = |touch: &Touch| {
        let is_outside_core = |location: Location| {
            let file = symbolizer.mapping(location).map(|mapping| symbolizer.path(mapping.file));
            symbolizer.runtime(location).is_some() && file.and_then(Runtime::of_binary).is_none()
        };
        let is_builtin = || symbolizer.symbol(touch.code()).map_or(true, |it| it.name.starts_with("Builtins_"));
        match runtime {
            // V8 keeps the hot parts of its library, such as `Atomics.add`, in its own file.
            Runtime::Node => {
                is_builtin() || [touch.code()].into_iter().chain(touch.calls().take(1)).any(is_outside_core)
            }
            Runtime::Python | Runtime::DotNet => is_outside_core(touch.code()),
        }
    };
    region == Region::Mapping || region != Region::Global && touches.iter().any(works_on_data)
}

/// The distance in bytes that keeps the threads apart wherever the buffer starts, and the size of one element.
fn spacing(touches: &[Touch], line_size: u64) -> (u64, Option<u64>) {
    let element = touches.iter().filter(|touch| touch.writes).filter_map(|touch| touch.size).min();
    let mut ranges = SortedMap::<u32, (u64, u64)>::new();
    for Touch { tid, data, .. } in touches.iter().filter(|touch| touch.writes) {
        let (first, last) = ranges.entry(*tid).or_insert((data.address, data.address));
        (*first, *last) = (data.address.min(*first), data.address.max(*last));
    }
    let has_several = ranges.values().any(|(first, last)| first != last);
    (line_size << u8::from(has_several), element.filter(|size| (1..=8).contains(size)))
}

pub fn advice(
    runtime: Runtime,
    line: &Contended,
    region: Region,
    line_size: u64,
    symbolizer: &Symbolizer,
) -> Option<String> {
    if line.verdict == Verdict::Unknown {
        return None;
    } else if !is_programs_data(runtime, &line.touches, region, symbolizer) {
        let start = if line.verdict == Verdict::FalseSharing { "use" } else { "Use" };
        return Some(format!(
            "{start} fewer threads, or separate processes. This cache line holds the runtime's own data, and your \
             program cannot change its layout."
        ));
    }
    let (user, buffer) = match runtime {
        Runtime::Node => ("worker", "the `SharedArrayBuffer`"),
        Runtime::Python if region == Region::Mapping => ("process", "the buffer from `multiprocessing`"),
        Runtime::Python => ("thread", "the shared array"),
        Runtime::DotNet if line.verdict == Verdict::FalseSharing => {
            return Some(format!(
                "keep the data of different threads {line_size} bytes apart: space their indices in an array, or give \
                 their fields a `[FieldOffset]` in a struct with `[StructLayout(LayoutKind.Explicit)]`."
            ));
        }
        Runtime::DotNet => ("thread", "an array"),
    };
    let (bytes, element) = spacing(&line.touches, line_size);
    let indices = match element {
        Some(size) => format!("with {size}-byte elements, {user} `n` starts at index `n * {}`", bytes / size),
        None => format!("{user} `n` starts at index `n * {bytes}`, divided by the size of an element"),
    };
    Some(match line.verdict {
        Verdict::FalseSharing if line.line_count > 1 => format!(
            "give each {user} one range of indices in {buffer}, a multiple of {line_size} bytes long, instead of \
             neighbouring elements."
        ),
        Verdict::FalseSharing => format!("space the indices in {buffer} {bytes} bytes apart: {indices}."),
        _ => format!(
            "Each {user} needs the same element, so spacing alone does not help. Give each its own element in {buffer}, \
             and combine them when the result is needed: {indices}."
        ),
    })
}
