//! Lists who called a lock or an atomic in a stripped program.
//!
//! Such an access has no source line, and its function is at best called `pthread_mutex_lock` or `LWLockAcquire`, which
//! does not say which lock it is. Its callers do, even where they are only offsets in a file.

use std::cmp::Reverse;

use crate::analysis::SourceSite;
use crate::analysis::contention::contended::Touch;
use crate::program::{Location, Program, Symbolizer};
use crate::sorting::OrderBy;

const MOST_CHAINS: usize = 4;

/// The symbol at an address, or else its place in its file, as in `app+0x1234`, or else the address.
pub fn code_name(location: Location, symbolizer: &Symbolizer) -> String {
    let in_file = || {
        let mapping = symbolizer.mapping(location).filter(|mapping| mapping.has_file)?;
        Some(format!("{}+{:#x}", symbolizer.file_name(mapping.file), mapping.file_offset(location.address)))
    };
    let symbol = symbolizer.symbol(location).ok().map(|symbol| symbol.name);
    symbol.or_else(in_file).unwrap_or_else(|| format!("{:#x}", location.address))
}

/// The access itself, or if that is in a library, the first of its callers that is not. It is the code whose names the
/// user would want.
pub fn own_code(touch: &Touch, symbolizer: &Symbolizer) -> Location {
    let mut outwards = [touch.code()].into_iter().chain(touch.calls());
    outwards.find(|&location| !symbolizer.is_library_code(location)).unwrap_or(touch.code())
}

/// Returns the busiest chains, each from the access outwards.
pub fn chains(touches: &[Touch], sites: &[SourceSite], symbolizer: &Symbolizer) -> Vec<Vec<String>> {
    if !touches.iter().any(|touch| touch.is_atomic || symbolizer.is_library_code(touch.code())) {
        return Vec::new();
    }
    let mut found: Vec<(Vec<String>, u64)> = Vec::new();
    for (touch, _) in touches.iter().zip(sites).filter(|(_, site)| site.source.is_none()) {
        let mut locations: Vec<Location> = [touch.code()].into_iter().chain(touch.calls()).collect();
        // The library's code that starts every thread says nothing, and nor does the inside of an interpreter.
        let is_telling = |&location: &Location| {
            let is_in_runtime =
                symbolizer.mapping(location).is_some_and(|it| it.has_file) && symbolizer.runtime(location).is_some();
            !is_in_runtime && !symbolizer.is_library_code(location)
        };
        locations.truncate(locations.iter().rposition(is_telling).map_or(0, |last| last + 1));
        if locations.len() < 2 {
            continue;
        }
        let chain: Vec<String> = locations.into_iter().map(|location| code_name(location, symbolizer)).collect();
        // The instructions of one unnamed function differ in their offsets, but have the same callers.
        match found.iter_mut().find(|(known, _)| known[1..] == chain[1..]) {
            Some((_, samples)) => *samples += touch.samples,
            None => found.push((chain, touch.samples)),
        }
    }
    found.order_by_key(|(_, samples)| Reverse(*samples));
    found.into_iter().take(MOST_CHAINS).map(|(chain, _)| chain).collect()
}
