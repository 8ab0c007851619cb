//! The ring buffers through which the kernel hands over a counter's records and trace data.
//!
//! The kernel writes at the *head* of a ring, and percache reads from its *tail*. Both are byte counts that only grow,
//! and are kept in the mapping's first page. The data is copied out before the tail moves, since the kernel may then
//! overwrite it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::Counter;
use crate::perfdata::sideband::TimeConversion;

pub fn page_bytes() -> usize {
    // SAFETY: sysconf takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
}

impl Mapping {
    fn new(counter: &Counter, offset: usize, bytes: usize) -> io::Result<Self> {
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, counter.as_fd().as_raw_fd());
        // SAFETY: a new mapping, at an address of the kernel's choice, overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, fd, offset as _) };
        let start =
            NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { start, bytes })
    }

    /// Moves what lies between `tail` and `head` to `out`. The ring is all but the first `skipped` bytes.
    /// Gives the position that the data had in the stream.
    fn drain(&self, skipped: usize, [head, tail]: [&AtomicU64; 2], out: &mut Vec<u8>) -> u64 {
        let (end, start, size) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed), self.bytes - skipped);
        let waiting = (end.wrapping_sub(start) as usize).min(size);
        let offset = start as usize % size;
        let before_wrap = waiting.min(size - offset);
        for (offset, length) in [(offset, before_wrap), (0, waiting - before_wrap)] {
            // SAFETY: the span is inside the mapping, and the kernel leaves it alone until the tail passes it.
            out.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.start.as_ptr().add(skipped + offset), length)
            });
        }
        tail.store(end, Ordering::Release);
        start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// The mapped buffers of one counter. The mapping keeps the counter open.
pub struct Ring {
    /// The AUX area, which must be unmapped first.
    trace: Option<Mapping>,
    /// A page of header, and then the records.
    records: Mapping,
    page_bytes: usize,
}

impl Ring {
    /// `data_bytes` is rounded up to a power of two of pages.
    pub fn map(counter: &Counter, data_bytes: usize) -> io::Result<Self> {
        let page_bytes = page_bytes();
        let records = Mapping::new(counter, 0, page_bytes + data_bytes.max(page_bytes).next_power_of_two())?;
        Ok(Self { trace: None, records, page_bytes })
    }

    fn header(&self) -> *mut perf_event_mmap_page {
        self.records.start.as_ptr().cast()
    }

    /// Adds the area that the hardware writes its trace to. `bytes` is rounded like that of the records.
    pub fn map_trace(&mut self, counter: &Counter, bytes: usize) -> io::Result<()> {
        let (header, bytes) = (self.header(), bytes.max(self.page_bytes).next_power_of_two());
        // SAFETY: the header is mapped and writable, and the kernel reads these fields only in the call below.
        unsafe {
            (&raw mut (*header).aux_offset).write_volatile(self.records.bytes as u64);
            (&raw mut (*header).aux_size).write_volatile(bytes as u64);
        }
        self.trace = Some(Mapping::new(counter, self.records.bytes, bytes)?);
        Ok(())
    }

    /// Moves the records that are waiting, all of them whole, to the end of `out`.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        let header = self.header();
        // SAFETY: both fields are aligned, mapped until drop, and only ever accessed atomically.
        let ends =
            unsafe { [&raw mut (*header).data_head, &raw mut (*header).data_tail].map(|end| AtomicU64::from_ptr(end)) };
        self.records.drain(self.page_bytes, ends, out);
    }

    /// The same for trace data. Gives its position in the whole trace.
    pub fn drain_trace_into(&mut self, out: &mut Vec<u8>) -> u64 {
        let header = self.header();
        // SAFETY: both fields are aligned, mapped until drop, and only ever accessed atomically.
        let ends =
            unsafe { [&raw mut (*header).aux_head, &raw mut (*header).aux_tail].map(|end| AtomicU64::from_ptr(end)) };
        self.trace.as_ref().map_or(0, |trace| trace.drain(0, ends, out))
    }

    /// `None` where the kernel does not say how the hardware's clock relates to its own.
    pub fn time_conversion(&self) -> Option<TimeConversion> {
        const HAS_ZERO: u64 = 1 << 4;
        const IS_NARROW: u64 = 1 << 5;
        const TRIES: usize = 10_000;
        let header = self.header();
        // SAFETY: the header is mapped, any bits are valid for it, and a copy that the kernel changed meanwhile
        // is thrown away.
        let attempt = || unsafe {
            let version = || (&raw const (*header).lock).read_volatile();
            let before = version();
            fence(Ordering::Acquire);
            let page = header.read_volatile();
            fence(Ordering::Acquire);
            (before % 2 == 0 && version() == before).then_some((page, page.__bindgen_anon_1.capabilities))
        };
        let (page, capabilities) = (0..TRIES).find_map(|_| attempt())?;
        (capabilities & HAS_ZERO != 0).then(|| TimeConversion {
            shift: page.time_shift.into(),
            multiplier: page.time_mult.into(),
            zero: page.time_zero,
            narrow: (capabilities & IS_NARROW != 0).then_some((page.time_cycles, page.time_mask)),
        })
    }
}
