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
#[inline(always)]
fn put_hexadecimal(line: &mut Vec<u8>, number: u64, least_digits: usize) {
    let digits =
        (u128::from(eight_digits((number >> 32) as u32)) << 64 | u128::from(eight_digits(number as u32))).to_be_bytes();
    line.extend(*b"0x");
    line.extend_from_slice(&digits[(number.leading_zeros() as usize / 4).min(16 - least_digits)..]);
}

/// Returns the hexadecimal digits of a number as the bytes of a word, all worked out at once.
#[inline(always)]
fn eight_digits(number: u32) -> u64 {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let mut digits = u64::from(number);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | digits << 4) & (15 * EACH_BYTE);
    let is_letter = (digits + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    digits + u64::from(b'0') * EACH_BYTE + is_letter * u64::from(b'a' - b'0' - 10)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn hexadecimal_numbers_read_as_the_standard_library_writes_them(number: u64, shift in 0..64, least in 1..=16usize) {
            let (number, mut line) = (number >> shift, Vec::new());
            super::put_hexadecimal(&mut line, number, least);
            prop_assert_eq!(String::from_utf8(line).unwrap(), format!("0x{number:0least$x}"));
        }
    }
}
