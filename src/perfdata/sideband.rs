//! The records around samples: mappings, tasks, switches, losses and trace data.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings as abi;

use super::bytes::Cursor;

pub use abi::{
    PERF_RECORD_AUX as AUX, PERF_RECORD_COMM as COMM, PERF_RECORD_EXIT as EXIT, PERF_RECORD_FORK as FORK,
    PERF_RECORD_ITRACE_START as ITRACE_START, PERF_RECORD_LOST as LOST, PERF_RECORD_LOST_SAMPLES as LOST_SAMPLES,
    PERF_RECORD_MMAP as MMAP, PERF_RECORD_MMAP2 as MMAP2, PERF_RECORD_SWITCH as SWITCH,
    PERF_RECORD_SWITCH_CPU_WIDE as SWITCH_CPU_WIDE, PERF_RECORD_TEXT_POKE as TEXT_POKE,
    PERF_RECORD_THROTTLE as THROTTLE,
};

pub const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const AUXTRACE_INFO: u32 = 70;
pub const TIME_CONV: u32 = 79;
pub const COMPRESSED: u32 = 81;
pub const COMPRESSED2: u32 = 83;

/// A bit of a record's `misc` field, whose meaning depends on the record. In MMAP it marks data rather than code, in
/// COMM an exec, in FORK that the mappings are not to be copied, and in SWITCH that the thread leaves the CPU.
pub const MISC_FLAG: u16 = 1 << 13;
pub(super) const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
pub(super) const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
pub(super) const BUILD_ID_BYTES: usize = 20;

/// Whether Linux 7.3 or its perf writes records of this kind.
pub fn is_known(kind: u32) -> bool {
    matches!(kind, 1..=22 | 64..=86)
}

/// A mapped file, or the kernel's name for other memory, such as `//anon` or `[heap]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: PathBuf,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    pub build_id: Option<Vec<u8>>,
    /// The CRC-32 of the whole file. The recorder takes it of a binary that has no build ID, to tell it from a later
    /// build.
    pub checksum: Option<u32>,
}

impl MappedFile {
    pub fn is_on_disk(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        let others: [&[u8]; 5] = [b"//", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/memfd:"];
        path.starts_with(b"/") && !others.iter().any(|prefix| path.starts_with(prefix))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mmap {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    pub file: MappedFile,
}

impl Mmap {
    /// From MMAP or MMAP2.
    pub fn read(kind: u32, misc: u16, body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (pid, tid, start, length, offset) =
            (cursor.u32()?, cursor.u32()?, cursor.u64()?, cursor.u64()?, cursor.u64()?);
        let is_data = misc & MISC_FLAG != 0;
        let mut mmap =
            Self { pid, tid, start, length, offset, is_writable: is_data, is_executable: !is_data, ..Self::default() };
        if kind == MMAP2 {
            let mut identity = Cursor(cursor.take(24)?);
            if misc & MISC_MMAP_BUILD_ID != 0 {
                let length = usize::from(identity.take(4)?[0]);
                mmap.file.build_id = identity.take(length).filter(|id| !id.is_empty()).map(<[u8]>::to_vec);
            } else {
                (mmap.file.device, mmap.file.inode) = ((identity.u32()?, identity.u32()?), identity.u64()?);
            }
            let (protection, flags) = (cursor.u32()? as i32, cursor.u32()? as i32);
            // Writers before Linux 3.16 left both at 0.
            if flags != 0 {
                mmap.is_writable = protection & libc::PROT_WRITE != 0;
                mmap.is_executable = protection & libc::PROT_EXEC != 0;
                mmap.is_shared = flags & libc::MAP_SHARED != 0;
            }
        }
        mmap.file.path = cursor.path();
        Some(mmap)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comm {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub is_exec: bool,
}

impl Comm {
    pub fn read(misc: u16, body: &[u8]) -> Option<Self> {
        // The kernel keeps 15 bytes, and /proc shows up to 63 for its own threads.
        const MAX_BYTES: usize = 64;
        let mut cursor = Cursor(body);
        let (pid, tid) = (cursor.u32()?, cursor.u32()?);
        Some(Self { pid, tid, name: cursor.text(cursor.0.len().min(MAX_BYTES))?, is_exec: misc & MISC_FLAG != 0 })
    }
}

/// FORK or EXIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
    pub time: u64,
}

impl Task {
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (pid, parent_pid, tid, parent_tid) = (cursor.u32()?, cursor.u32()?, cursor.u32()?, cursor.u32()?);
        Some(Self { pid, parent_pid, tid, parent_tid, time: cursor.u64()? })
    }
}

/// The build ID of a binary, from a BUILD_ID record in a pipe or from an entry of the build ID feature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildId {
    pub path: PathBuf,
    pub id: Vec<u8>,
}

impl BuildId {
    pub fn read(misc: u16, body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (_pid, id, size) = (cursor.u32()?, cursor.take(BUILD_ID_BYTES)?, cursor.take(4)?[0]);
        let id = if misc & MISC_BUILD_ID_SIZE != 0 { id.get(..size.into())? } else { id };
        Some(Self { path: cursor.path(), id: id.to_vec() })
    }
}

/// Code that has no file, copied from a process's memory. It is one of the records of [`super::supplement`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeCopy {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl CodeCopy {
    /// One copy serves the samples in an aligned block of this size.
    pub const BLOCK_BYTES: u64 = 128;

    pub fn block_of(address: u64) -> u64 {
        address & !(Self::BLOCK_BYTES - 1)
    }
}

/// How many samples a LOST or LOST_SAMPLES record stands for.
pub fn lost_count(kind: u32, body: &[u8]) -> Option<u64> {
    Cursor(body.get(if kind == LOST { 8 } else { 0 }..)?).u64()
}

/// What an AUX record says of the trace data that it announces.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aux {
    pub has_gap: bool,
    pub has_collision: bool,
}

impl Aux {
    pub fn read(body: &[u8]) -> Option<Self> {
        let flags = Cursor(body.get(16..)?).u64()?;
        let has = |flag: u32| flags & u64::from(flag) != 0;
        Some(Self { has_gap: has(abi::PERF_AUX_FLAG_TRUNCATED), has_collision: has(abi::PERF_AUX_FLAG_COLLISION) })
    }
}

/// Whose trace data follows an AUXTRACE record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceOwner {
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
}

impl TraceOwner {
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body.get(28..)?);
        let [tid, cpu] = [cursor.u32()?, cursor.u32()?].map(|id| (id != u32::MAX).then_some(id));
        Some(Self { tid, cpu })
    }
}

/// Turns the hardware's timestamps into the times of the other records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeConversion {
    pub shift: u64,
    pub multiplier: u64,
    pub zero: u64,
    /// A recent reading and the mask of its bits, for a counter that is narrower than 64 bits.
    pub narrow: Option<(u64, u64)>,
}

impl TimeConversion {
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (shift, multiplier, zero) = (cursor.u64().filter(|&shift| shift < 64)?, cursor.u64()?, cursor.u64()?);
        let narrow = cursor.u64().zip(cursor.u64()).filter(|_| cursor.0.get(1).is_some_and(|&is_short| is_short != 0));
        Some(Self { shift, multiplier, zero, narrow })
    }

    #[inline(always)]
    pub fn time(&self, ticks: u64) -> u64 {
        let ticks = self.narrow.map_or(ticks, |(recent, mask)| recent.wrapping_add(ticks.wrapping_sub(recent) & mask));
        self.zero.wrapping_add(((u128::from(ticks) * u128::from(self.multiplier)) >> self.shift) as u64)
    }
}

/// The bytes of the zstd stream in a COMPRESSED or COMPRESSED2 record.
pub fn compressed_bytes(kind: u32, body: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor(body);
    let length = if kind == COMPRESSED2 { usize::try_from(cursor.u64()?).ok()? } else { body.len() };
    cursor.take(length)
}
