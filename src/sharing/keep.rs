//! Stores in a new recording what its reports need from the binaries, which may be rebuilt or left behind.

use std::fs::File;

use super::mem::{self, Filter, Namer};
use super::{Names, findings};
use crate::access::Recording;
use crate::perfdata::{PerfDataError, add_feature, features};

const BYTES_FOR_FINDINGS: usize = 192 << 20;
/// `mem` asks about every address in a global array, and the first of them name it well enough.
const BYTES_FOR_MEM: usize = 16 << 20;
const LISTED_BY_MEM: usize = 1000;

/// `file` is the one that `recording` was opened from, and can be written to.
pub fn keep_names(recording: &Recording, file: &File) -> Result<(), PerfDataError> {
    let everything = Filter::default();
    let (names, has_addresses) = (Names::learning(recording, BYTES_FOR_FINDINGS), recording.other_samples.is_none());
    if !has_addresses && !recording.setting.sampler.is_timed() {
        return Ok(());
    }
    findings(&names, recording.setting.line_size, &[])?;
    let namer = Namer::of(names.with_room(BYTES_FOR_MEM));
    if has_addresses {
        mem::overview(&namer, &everything, LISTED_BY_MEM)?;
    }
    let section = namer.names().to_section()?;
    Ok(add_feature(file, features::NAMES, &section)?)
}
