//! Stops threads and reads their registers with ptrace.
//!
//! Every call must come from the thread that called [`seize`]. When that thread ends, for whatever reason, the kernel
//! lets all the traced threads run on.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{io, mem, ptr};

use super::checked;

const EVENT_STOP: i32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has ended, and needs no answer.
    Ended(ExitStatus),
    /// It was interrupted, is new, or was woken from a group stop.
    Trap,
    /// Its process was stopped, as by SIGSTOP.
    Group,
    /// It is about to get this signal.
    Signal(i32),
    /// It has started this thread or process.
    Started(u32),
    /// It has run a new program, and had this ID before.
    Exec(u32),
}

/// `data` is a number, or the address of what `request` needs.
unsafe fn request(request: libc::c_uint, thread: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller vouches for `data`.
    checked(unsafe { libc::ptrace(request as _, thread as libc::pid_t, address, data) }).map(drop)
}

fn plain_request(number: libc::c_uint, thread: u32, data: i32) -> io::Result<()> {
    // SAFETY: the requests that come here take no pointer.
    unsafe { request(number, thread, 0, data as usize) }
}

/// Starts tracing a thread, without stopping it. With `follow`, the threads and processes that it starts are traced
/// too.
pub fn seize(thread: u32, follow: bool) -> io::Result<()> {
    let births = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    plain_request(libc::PTRACE_SEIZE as _, thread, libc::PTRACE_O_TRACEEXEC | if follow { births } else { 0 })
}

pub fn interrupt(thread: u32) -> io::Result<()> {
    plain_request(libc::PTRACE_INTERRUPT as _, thread, 0)
}

/// Lets a thread go on as it would have without the stop. One that was killed meanwhile needs nothing.
pub fn resume(thread: u32, stop: Stop) {
    let _ = match stop {
        Stop::Ended(_) => Ok(()),
        Stop::Group => plain_request(libc::PTRACE_LISTEN as _, thread, 0),
        Stop::Signal(number) => plain_request(libc::PTRACE_CONT as _, thread, number),
        _ => plain_request(libc::PTRACE_CONT as _, thread, 0),
    };
}

/// The next stop or end that is waiting, of a tracee or a child.
pub fn next_stop() -> Option<(u32, Stop)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    let thread = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::WNOHANG) };
    let thread = u32::try_from(thread).ok().filter(|&thread| thread > 0)?;
    let other_thread = || {
        let mut message: libc::c_ulong = thread.into();
        // SAFETY: the request writes one `unsigned long`.
        let _ = unsafe { request(libc::PTRACE_GETEVENTMSG as _, thread, 0, (&raw mut message).expose_provenance()) };
        message as u32
    };
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended(ExitStatus::from_raw(status)),
        (0, signal) => Stop::Signal(signal),
        (EVENT_STOP, libc::SIGTRAP) => Stop::Trap,
        (EVENT_STOP, _) => Stop::Group,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec(other_thread()),
        _ => Stop::Started(other_thread()),
    };
    Some((thread, stop))
}

/// The words of the kernel's `user_regs_struct`, with room for that of any architecture.
pub type RegisterFile = [u64; 64];

/// Gives how many bytes the kernel used.
fn transfer(number: libc::c_uint, thread: u32, words: &mut [u64]) -> io::Result<usize> {
    let mut span = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: mem::size_of_val(words) };
    // SAFETY: the span is that of `words`, and both outlive the call.
    unsafe { request(number, thread, libc::NT_PRSTATUS as usize, (&raw mut span).expose_provenance()) }?;
    Ok(span.iov_len)
}

/// Reads the registers of a stopped thread. A 32-bit program gives fewer words.
pub fn registers(thread: u32, file: &mut RegisterFile) -> io::Result<&mut [u64]> {
    let bytes = transfer(libc::PTRACE_GETREGSET as _, thread, file)?;
    Ok(&mut file[..bytes / 8])
}

#[cfg(target_arch = "x86_64")]
pub fn set_registers(thread: u32, words: &mut [u64]) -> io::Result<()> {
    transfer(libc::PTRACE_SETREGSET as _, thread, words).map(drop)
}

/// Fills as much of `buffer` as is mapped and allowed. The thread need not be traced.
pub fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> &[u8] {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: the local span is that of `buffer`, and the other is only an address in the other process.
    let length = unsafe { libc::process_vm_readv(thread as libc::pid_t, &local, 1, &remote, 1, 0) };
    &buffer[..length.max(0) as usize]
}
