//! Reads the memory mappings of a running process from /proc, and the files and bytes behind them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{fs, io};

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// As in `rw-p`.
    pub access: [u8; 4],
    pub offset: u64,
    pub device: (u32, u32),
    pub inode: u64,
    /// Empty for anonymous memory.
    pub path: PathBuf,
}

impl Region {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (field()?.split_once('-')?, field()?, field()?);
        let ((major, minor), inode) = (field()?.split_once(':')?, field()?);
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            access: access.as_bytes().try_into().ok()?,
            offset: hex(offset)?,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }

    pub fn is_executable(&self) -> bool {
        self.access[2] == b'x'
    }
}

/// Returns the mappings of a thread's process, sorted by address. A thread that has ended has none.
pub fn regions(thread: u32) -> io::Result<Vec<Region>> {
    Ok(fs::read(format!("/proc/{thread}/maps"))?.split(|&byte| byte == b'\n').filter_map(Region::parse).collect())
}

/// Reads a thread's memory without stopping it. This needs the permission to trace the thread.
pub fn read_memory(thread: u32, span: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (span.end - span.start) as usize];
    fs::File::open(format!("/proc/{thread}/mem"))?.read_exact_at(&mut bytes, span.start)?;
    Ok(bytes)
}

/// The program that a thread runs, even if its file is gone.
pub fn program_of(thread: u32) -> PathBuf {
    format!("/proc/{thread}/exe").into()
}

/// The file behind one mapping, even if it is deleted. Opening it takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
pub fn mapped_file(process: u32, addresses: Range<u64>) -> PathBuf {
    format!("/proc/{process}/map_files/{:x}-{:x}", addresses.start, addresses.end).into()
}

/// Where to read the file that a thread has mapped under this name, in a container too.
pub fn file_of(thread: u32, name: &std::path::Path) -> PathBuf {
    let (program, root) = (program_of(thread), PathBuf::from(format!("/proc/{thread}/root")));
    // The kernel adds this to the link if the program has been deleted since it was mapped.
    let mut if_deleted = name.as_os_str().to_owned();
    if_deleted.push(" (deleted)");
    if fs::read_link(&program).is_ok_and(|path| path == name || path == if_deleted) {
        program
    } else if root.exists() {
        root.join(name.strip_prefix("/").unwrap_or(name))
    } else {
        name.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_spaces_and_any_bytes_or_be_absent() {
        let region = Region::parse(b"1000-3000 r-xp 00002000 fe:01 77      /my dir/\xff (deleted)").unwrap();
        assert_eq!(
            (region.start, region.end, region.offset, region.device, region.inode),
            (0x1000, 0x3000, 0x2000, (254, 1), 77)
        );
        assert_eq!(region.path.as_os_str().as_bytes(), b"/my dir/\xff (deleted)");
        assert_eq!(Region::parse(b"1000-3000 rw-p 00000000 00:00 0 ").unwrap().path, PathBuf::new());
    }
}
