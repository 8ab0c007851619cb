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

/// The bits of an attribute's word of flags.
pub mod flag {
    pub const INHERIT: u64 = 1 << 1;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const NO_KERNEL_CHAIN: u64 = 1 << 21;
    pub const NO_USER_CHAIN: u64 = 1 << 22;
    pub const OWN_CLOCK: u64 = 1 << 25;
    pub const SWITCHES: u64 = 1 << 26;
    pub const BUILD_IDS: u64 = 1 << 34;
    /// mmap, comm, task, mmap_data, mmap2 and comm_exec
    pub const TASKS_AND_MAPPINGS: u64 = 1 << 8 | 1 << 9 | 1 << 13 | 1 << 17 | 1 << 23 | 1 << 24;

    pub fn when(is_set: bool, flag: u64) -> u64 {
        if is_set { flag } else { 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    pub encoding: Encoding,
    /// The sampling period, or the frequency if [`Sampling::has_frequency`]. It is 0 for an event that was only
    /// counted.
    pub sample_period: u64,
    /// `None` for an event that was counted.
    pub sampling: Option<Sampling>,
    pub ids: Vec<u64>,
}

/// What an event's samples hold, and which other records it asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampling {
    pub sample_type: u64,
    pub read_format: u64,
    /// The attribute's flag bits, except for those that [`Encoding`] holds.
    pub flags: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub user_stack_bytes: u32,
    pub clock: i32,
    pub interrupt_registers: u64,
}

impl Sampling {
    /// Whether the attribute's `sample_period` is in hertz.
    pub fn has_frequency(&self) -> bool {
        self.flags & flag::FREQUENCY != 0
    }

    pub fn is_inherited(&self) -> bool {
        self.flags & flag::INHERIT != 0
    }

    pub fn is_enabled_on_exec(&self) -> bool {
        self.flags & flag::ENABLE_ON_EXEC != 0
    }

    pub fn has_switch_records(&self) -> bool {
        self.flags & flag::SWITCHES != 0
    }

    /// Whether records other than samples end in a thread, a time and so on.
    pub fn identifies_all(&self) -> bool {
        self.flags & flag::SAMPLE_ID_ALL != 0
    }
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
    /// Reads a `perf_event_attr`. The IDs are stored elsewhere, and are left empty.
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes);
        let (type_id, _size, config, sample_period) = (cursor.u32()?, cursor.u32()?, cursor.u64()?, cursor.u64()?);
        let (sample_type, read_format, bits, _wakeup) = (cursor.u64()?, cursor.u64()?, cursor.u64()?, cursor.u32()?);
        let (breakpoint_access, config1, config2) = (cursor.u32()?, cursor.u64()?, cursor.u64().unwrap_or(0));
        let precise = (bits >> PRECISE_SHIFT & 3) as u8;
        let mut encoding = Encoding {
            type_id,
            config: [config, config1, config2, 0, 0],
            breakpoint_access,
            precise,
            ..Encoding::default()
        };
        let mut other_flags = bits & !(3 << PRECISE_SHIFT);
        for (bit, flag) in flags(&mut encoding) {
            *flag = bits >> bit & 1 == 1;
            other_flags &= !(1 << bit);
        }
        let sampling = (sample_period > 0 || sample_type & !u64::from(PERF_SAMPLE_IDENTIFIER) != 0).then(|| Sampling {
            sample_type,
            read_format,
            flags: other_flags,
            branch_sample_type: cursor.u64().unwrap_or(0),
            user_registers: cursor.u64().unwrap_or(0),
            user_stack_bytes: cursor.u32().unwrap_or(0),
            clock: cursor.u32().unwrap_or(0) as i32,
            interrupt_registers: cursor.u64().unwrap_or(0),
        });
        Some(Self { encoding, sample_period, sampling, ids: Vec::new() })
    }

    /// From an ATTR record, in which the IDs follow.
    pub(super) fn read_record(body: &[u8]) -> Option<Self> {
        let (size, mut cursor) = (Cursor(body.get(4..)?).u32()? as usize, Cursor(body));
        let attr = Self::read(cursor.take(size.max(LEAST_BYTES))?)?;
        Some(Self { ids: cursor.rest_as_u64s().collect(), ..attr })
    }

    /// Writes the `perf_event_attr`, but not the IDs.
    pub(super) fn write<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        self.write_with(PERF_SAMPLE_IDENTIFIER.into(), out)
    }

    /// Like [`Self::write`], but a counted event gets no sample type. perf requires one in a file, whereas in a pipe
    /// `perf script` would then expect samples.
    pub(super) fn write_for_pipe<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        self.write_with(0, out)
    }

    fn write_with<'a>(&self, counted_type: u64, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let (mut encoding, end) = (self.encoding, out.len() + WRITTEN_BYTES);
        let sampling = self.sampling.unwrap_or(Sampling {
            sample_type: counted_type,
            read_format: (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into(),
            ..Sampling::default()
        });
        let bits: u64 = flags(&mut encoding).into_iter().map(|(bit, flag)| u64::from(*flag) << bit).sum();
        let [config, config1, config2, ..] = encoding.config;
        out.u32(encoding.type_id).u32(WRITTEN_BYTES as u32).u64(config).u64(self.sample_period);
        out.u64(sampling.sample_type).u64(sampling.read_format);
        out.u64(sampling.flags | bits | u64::from(encoding.precise) << PRECISE_SHIFT)
            .u32(0)
            .u32(encoding.breakpoint_access)
            .u64(config1)
            .u64(config2);
        out.u64(sampling.branch_sample_type).u64(sampling.user_registers).u32(sampling.user_stack_bytes);
        out.u32(sampling.clock as u32).u64(sampling.interrupt_registers);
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
        assert_eq!(Attr::read(attr.write(&mut Vec::new())), Some(attr.clone()));
        let sampling = Sampling { sample_type: 7, flags: 1 << 18, user_registers: 9, clock: 1, ..Sampling::default() };
        let attr = Attr { sample_period: 100, sampling: Some(sampling), ..attr };
        assert_eq!(Attr::read(attr.write(&mut Vec::new())), Some(attr));
    }
}
