//! `mem report`: the findings and the overview as text, and perf's two layouts.

pub(super) mod findings;
pub(super) mod layout;
mod overview;
mod raw;
mod tables;

pub use self::findings::text;
pub use self::raw::RawStyle;
pub use self::tables::TableStyle;
use crate::report::locality::Locality;

/// The sentence with which a report opens.
pub fn opening(report: &Locality) -> String {
    report.overview.as_ref().map_or_else(|| findings::summary(report), overview::summary)
}

fn put_decimal(line: &mut Vec<u8>, number: impl itoa::Integer) {
    line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// With `0x`, and zeros in front up to `least_digits`.
#[inline]
fn put_hexadecimal(line: &mut Vec<u8>, number: u64, least_digits: usize) {
    let mut digits = [0; 16];
    for (at, digit) in digits.iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15];
    }
    line.extend_from_slice(b"0x");
    line.extend_from_slice(&digits[(number.leading_zeros() as usize / 4).min(16 - least_digits)..]);
}
