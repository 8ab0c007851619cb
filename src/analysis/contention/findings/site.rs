//! Finds the place in the user's own code that an access belongs to.
//!
//! A contended access is often inside a library, such as a mutex or an inlined atomic, whose source line would not tell
//! the user what to change. So the access is charged to the nearest frame that is not a library's.

use crate::analysis::contention::contended::Touch;
use crate::analysis::source_line;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::is_kernel_address;
use crate::symbols::Frame;

#[derive(Clone, Debug, Default)]
pub struct SourceSite {
    pub function: Option<String>,
    pub source: Option<String>,
    pub source_path: Option<String>,
    /// The library function that the user's code called.
    pub via: Option<String>,
    /// No frame of the user's own was found, so the site is in a library.
    pub is_in_library: bool,
    /// The instruction, as `app+0x1234`.
    pub code: Option<String>,
}

impl SourceSite {
    /// Searches outwards, through inlined functions and then callers, for the first frame that is not in a library.
    pub fn of(touch: &Touch, symbolizer: &Symbolizer) -> Self {
        let instruction = touch.code();
        let locations = [instruction].into_iter().chain(touch.calls());
        let mut passed: Vec<(Location, Frame)> = Vec::new();
        let mut own = None;
        for (location, frame) in locations
            .flat_map(|location| symbolizer.frames(location).into_iter().flatten().map(move |frame| (location, frame)))
        {
            // An instruction with no frames is not known to be in a library, so its caller is not charged with it.
            if passed.is_empty() && location != instruction && !is_kernel_address(touch.ip) {
                break;
            } else if !frame.is_library {
                own = Some((location, frame));
                break;
            }
            passed.push((location, frame));
        }
        let via = own.as_ref().and_then(|_| passed.last()?.1.function.clone());
        let innermost_function = || passed.into_iter().rfind(|(location, _)| *location == instruction);
        let (location, frame) = own.or_else(innermost_function).unwrap_or((instruction, Frame::default()));
        let mapping =
            symbolizer.mapping(instruction).filter(|mapping| mapping.has_file && !is_kernel_address(touch.ip));
        Self {
            is_in_library: frame.is_library,
            source: source_line(&frame),
            source_path: frame.file.filter(|_| frame.line.is_some()),
            function: frame.function.or_else(|| Some(symbolizer.symbol(location).ok()?.name)),
            via,
            code: mapping
                .map(|mapping| format!("{}+{:#x}", symbolizer.file_name(mapping.file), mapping.file_offset(touch.ip))),
        }
    }
}
