//! An event's `perf_event_attr` and counter IDs, as a recording holds them.

use perf_event_open_sys::bindings::{
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_SAMPLE_IDENTIFIER,
};

use super::bytes::{Cursor, Put};
use crate::event::Encoding;

/// perf 6.1 refuses anything larger, so `config3` and `config4` are left out.
pub const WRITTEN_BYTES: usize = 128;
/// The size of the first version.
pub const LEAST_BYTES: usize = 64;
const PRECISE_SHIFT: u32 = 15;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    pub encoding: Encoding,
    /// Or the frequency. 0 for an event that was counted.
    pub sample_period: u64,
    pub ids: Vec<u64>,
}

/// Each flag of an encoding, with its bit.
fn flags(encoding: &mut Encoding) -> [(u32, &mut bool); 8] {
    [
        (2, &mut encoding.pinned),
        (3, &mut encoding.exclusive),
        (4, &mut encoding.exclude_user),
        (5, &mut encoding.exclude_kernel),
        (6, &mut encoding.exclude_hypervisor),
        (7, &mut encoding.exclude_idle),
        (19, &mut encoding.exclude_host),
        (20, &mut encoding.exclude_guest),
    ]
}

impl Attr {
    /// Without its IDs.
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes);
        let (type_id, _size, config, sample_period) = (cursor.u32()?, cursor.u32()?, cursor.u64()?, cursor.u64()?);
        let (_sample_type, _read_format, bits, _wakeup) = (cursor.u64()?, cursor.u64()?, cursor.u64()?, cursor.u32()?);
        let (breakpoint_access, config1, config2) = (cursor.u32()?, cursor.u64()?, cursor.u64().unwrap_or(0));
        let precise = (bits >> PRECISE_SHIFT & 3) as u8;
        let mut encoding = Encoding {
            type_id,
            config: [config, config1, config2, 0, 0],
            breakpoint_access,
            precise,
            ..Encoding::default()
        };
        flags(&mut encoding).into_iter().for_each(|(bit, flag)| *flag = bits >> bit & 1 == 1);
        Some(Self { encoding, sample_period, ids: Vec::new() })
    }

    /// Without its IDs.
    pub(super) fn write<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        self.write_with(PERF_SAMPLE_IDENTIFIER.into(), out)
    }

    /// perf wants a sample type in a file, and in a pipe `perf script` takes one for a promise of samples.
    pub(super) fn write_for_pipe<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        self.write_with(0, out)
    }

    fn write_with<'a>(&self, sample_type: u64, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let (mut encoding, end) = (self.encoding, out.len() + WRITTEN_BYTES);
        let bits: u64 = flags(&mut encoding).into_iter().map(|(bit, flag)| u64::from(*flag) << bit).sum();
        let [config, config1, config2, ..] = encoding.config;
        out.u32(encoding.type_id).u32(WRITTEN_BYTES as u32).u64(config).u64(self.sample_period);
        out.u64(sample_type).u64((PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into());
        out.u64(bits | u64::from(encoding.precise) << PRECISE_SHIFT)
            .u32(0)
            .u32(encoding.breakpoint_access)
            .u64(config1)
            .u64(config2);
        out.resize(end, 0);
        out
    }

    pub(super) fn write_ids<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        self.ids.iter().fold(out, |out, &id| out.u64(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoding_round_trips() {
        let encoding = Encoding {
            config: [1, 2, 3, 0, 0],
            breakpoint_access: 4,
            precise: 2,
            exclude_guest: true,
            ..Encoding::new(5, 0).user_only()
        };
        let attr = Attr { encoding, ..Attr::default() };
        assert_eq!(Attr::read(attr.write(&mut Vec::new())), Some(attr));
    }
}
