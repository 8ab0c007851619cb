//! Finds the place in the user's own source that an instruction belongs to, and words it.
//!
//! An access is often inside a library, such as a mutex or an inlined iterator, whose source line would not tell the
//! user what to change. So the access is charged to the nearest frame that is not a library's.

use std::path::Path;

use crate::program::{Location, Program, Symbolizer};
use crate::recording::is_kernel_address;
use crate::symbols::Frame;

/// `server.c:20`
pub fn source_line(frame: &Frame) -> Option<String> {
    Some(format!("{}:{}", Path::new(frame.file.as_ref()?).file_name()?.display(), frame.line?))
}

/// The frame that an instruction is charged to.
#[derive(Clone, Debug, Default)]
pub struct SourceSite {
    /// The instruction itself, or the call that led to it. `None` if nothing is known of either.
    pub location: Option<Location>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub source_path: Option<String>,
    /// The library function that the user's code called.
    pub via: Option<String>,
    /// The line in the library that holds the instruction, if the site is another frame.
    pub library_source: Option<String>,
    /// No frame of the user's own was found, so the site is the library function that holds the instruction.
    pub is_in_library: bool,
}

impl SourceSite {
    /// Searches outwards, through inlined functions and then `calls`, for the first frame that is not in a library.
    pub fn of(symbolizer: &Symbolizer, code: Location, calls: impl Iterator<Item = Location>) -> Self {
        let frames = |at: Location| symbolizer.frames(at).unwrap_or_default().into_iter().map(move |frame| (at, frame));
        let mut chain: Vec<(Location, Frame)> = frames(code).collect();
        let outermost_here = chain.len().checked_sub(1);
        let first_own = |chain: &[(Location, Frame)]| chain.iter().position(|(_, frame)| !frame.is_library);
        // An instruction with no frames is not known to be in a library, so its caller is not charged with it.
        if !chain.is_empty() || is_kernel_address(code.address) {
            for call in calls {
                if first_own(&chain).is_some() {
                    break;
                }
                chain.extend(frames(call));
            }
        }
        let symbol = |at| Some(symbolizer.symbol(at).ok()?.name);
        let Some(chosen) = first_own(&chain).or(outermost_here) else {
            return Self { function: symbol(code), ..Self::default() };
        };
        let (passed, (location, frame)) = (&chain[..chosen], &chain[chosen]);
        Self {
            location: Some(*location),
            function: frame.function.clone().or_else(|| symbol(*location)),
            source: source_line(frame),
            source_path: frame.file.clone().filter(|_| frame.line.is_some()),
            via: passed.last().filter(|_| !frame.is_library).and_then(|(_, frame)| frame.function.clone()),
            library_source: passed.first().and_then(|(_, frame)| source_line(frame)),
            is_in_library: frame.is_library,
        }
    }
}
