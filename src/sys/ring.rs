//! The ring buffer through which the kernel hands over a counter's records.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::Counter;

/// It keeps its counter open.
pub struct Ring {
    header: NonNull<perf_event_mmap_page>,
    page_bytes: usize,
    data_bytes: usize,
}

impl Ring {
    /// `data_bytes` is rounded up to a power of two of pages.
    pub fn map(counter: &Counter, data_bytes: usize) -> io::Result<Self> {
        // SAFETY: sysconf takes no pointer.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let data_bytes = data_bytes.max(page_bytes).next_power_of_two();
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, counter.as_fd().as_raw_fd());
        // SAFETY: a new mapping, at an address of the kernel's choice, overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), page_bytes + data_bytes, access, libc::MAP_SHARED, fd, 0) };
        let header =
            NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { header, page_bytes, data_bytes })
    }

    /// Moves the records that are waiting, all of them whole, to the end of `out`.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        let header = self.header.as_ptr();
        // SAFETY: both fields are aligned, mapped until drop, and only ever accessed atomically.
        let (head, tail) = unsafe {
            (AtomicU64::from_ptr(&raw mut (*header).data_head), AtomicU64::from_ptr(&raw mut (*header).data_tail))
        };
        let (end, start) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let waiting = (end.wrapping_sub(start) as usize).min(self.data_bytes);
        let offset = start as usize % self.data_bytes;
        let before_wrap = waiting.min(self.data_bytes - offset);
        for (offset, length) in [(offset, before_wrap), (0, waiting - before_wrap)] {
            // SAFETY: the span is inside the mapping, and the kernel leaves it alone until the tail passes it.
            out.extend_from_slice(unsafe {
                std::slice::from_raw_parts(header.cast::<u8>().add(self.page_bytes + offset), length)
            });
        }
        tail.store(end, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.header.as_ptr().cast(), self.page_bytes + self.data_bytes) };
    }
}
