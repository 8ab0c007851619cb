//! How reports refer to a place in the source.

use std::path::Path;

use crate::symbols::Frame;

/// `server.c:20`
pub fn source_line(frame: &Frame) -> Option<String> {
    Some(format!("{}:{}", Path::new(frame.file.as_ref()?).file_name()?.display(), frame.line?))
}
