//! Names the functions that compilers outline from OpenMP's regions, after the function that the user wrote.
//!
//! GCC calls them `main._omp_fn.0`, and newer versions of Clang `main.omp_outlined`. Older versions say only
//! `.omp_outlined.`, and nothing links that to its parent. But the parent starts the region with code that the line
//! table charges to the `#pragma`, which is the nearest line that is not after the region's own.

use std::cmp::Reverse;

use gimli::constants as dw;

use super::{DebugInfo, Die};
use crate::symbols::demangle::{openmp_parent, openmp_region};

/// How many rows of the line table are tried in the search for a region's parent.
const MAX_ROWS: usize = 512;

impl DebugInfo {
    /// The name to show for a function or an inlined call at an address.
    pub(super) fn readable_name(&self, function: &Die<'_>, address: u64) -> Option<String> {
        let name = function.name();
        match name.as_deref().and_then(openmp_parent) {
            None => function.function_name(),
            Some("") => {
                let mut known = self.region_parents.lock().ok()?;
                let parent = known.entry(function.id()).or_insert_with(|| self.parent_of_region(function, address));
                parent.as_deref().map(openmp_region).or(name)
            }
            Some(parent) => Some(openmp_region(parent)),
        }
    }

    fn parent_of_region(&self, region: &Die<'_>, address: u64) -> Option<String> {
        let place = region.place()?;
        let unit = self.main.unit(*self.units_at(address).first()?)?;
        let is_same_file = |file: usize| unit.files().get(file).is_some_and(|path| **path == *place.file);
        let rows = unit.lines().rows().filter(|&(_, file, line)| line <= place.line && is_same_file(file));
        let mut nearest: std::collections::BinaryHeap<_> = rows.map(|(at, _, line)| (line, Reverse(at))).collect();
        std::iter::from_fn(|| nearest.pop()).take(MAX_ROWS).find_map(|(_, Reverse(at))| {
            let innermost = self.calls_at(at).pop().filter(|call| call.holder_of(dw::DW_AT_name).is_some())?;
            openmp_parent(&innermost.name()?).is_none().then(|| innermost.function_name())?
        })
    }
}
