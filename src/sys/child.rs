//! Starts a workload in two steps, so that counters can be opened on it before its first instruction.
//!
//! The child is forked, and then waits on a pipe. The parent opens its counters, and writes a byte to let the child
//! call `exec`. A second pipe closes when `exec` succeeds, and carries the error number if it fails.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{mem, ptr};

use super::process::{mask_of, restore_descriptor_limit, set_affinity};
use super::{Signals, checked, wait_for_input};
use crate::machine::CpuSet;
use crate::machine::process::CpuTime;

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub time: CpuTime,
}

/// A child that is dropped while held never runs its command.
pub struct Child {
    pid: libc::pid_t,
    /// A byte down the first pipe starts the command. The second brings back why `exec` failed.
    held: Option<(PipeWriter, PipeReader)>,
}

pub struct ExecReport(PipeReader);

impl ExecReport {
    /// Whether [`Self::failure`] would return at once.
    pub fn has_arrived(&self) -> bool {
        wait_for_input(&[self.0.as_fd()], Some(Duration::ZERO)).is_ok_and(|ready| ready[0])
    }

    /// Waits until the command has replaced the child or failed to.
    pub fn failure(mut self) -> Option<io::Error> {
        let mut code = [0; 4];
        self.0.read_exact(&mut code).ok().map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(code)))
    }
}

/// Returns percache's own environment with these variables set, each as `NAME=value`.
fn environment_with(settings: &[(OsString, OsString)]) -> io::Result<Vec<CString>> {
    let kept = std::env::vars_os().filter(|(name, _)| settings.iter().all(|(set, _)| set != name));
    let entry = |(name, value): (OsString, OsString)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat());
    Ok(kept.chain(settings.iter().cloned()).map(entry).collect::<Result<_, _>>()?)
}

/// While this is on, a descendant whose parent ends becomes a child of this process, and not of `init`.
pub fn adopt_orphans(is_on: bool) {
    // SAFETY: the request takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, libc::c_ulong::from(is_on)) };
}

/// Whether this process has any child, running or ended. It reaps none.
pub fn has_children() -> bool {
    // SAFETY: all zeros is a valid `siginfo_t`, and the pointer is to a live one.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut mem::zeroed(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) == 0 }
}

impl Child {
    /// Forks a child that waits to run `command`, which must not be empty. With `divert_output`, its standard output
    /// goes to standard error.
    pub fn hold(command: &[OsString], signals: &Signals, divert_output: bool) -> io::Result<Self> {
        Self::hold_on(command, signals, [None, divert_output.then_some(io::stderr().as_fd()), None], &[])
    }

    /// `streams` replace its standard input, output and error. `settings` are added to its environment.
    pub fn hold_on(
        command: &[OsString],
        signals: &Signals,
        streams: [Option<BorrowedFd>; 3],
        settings: &[(OsString, OsString)],
    ) -> io::Result<Self> {
        let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let environment = if settings.is_empty() { Vec::new() } else { environment_with(settings)? };
        let [pointers, variables]: [Vec<_>; 2] =
            [&words, &environment].map(|list| list.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect());
        let ((mut go_reader, go_writer), (failure_reader, mut failure_writer)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child allocates nothing and takes no lock before it calls `exec` or `_exit`.
        let pid = checked(unsafe { libc::fork() })?;
        if pid > 0 {
            return Ok(Self { pid, held: Some((go_writer, failure_reader)) });
        }
        drop(go_writer);
        signals.restore_in_child();
        restore_descriptor_limit();
        for (target, source) in (0..).zip(streams).filter_map(|(target, source)| Some((target, source?))) {
            // SAFETY: dup2 takes no pointer, and the child has no use for the descriptor that it replaces.
            unsafe { libc::dup2(source.as_raw_fd(), target) };
        }
        if go_reader.read_exact(&mut [0]).is_ok() {
            // SAFETY: `pointers` and `variables` are null-terminated lists of C strings that are still alive.
            unsafe {
                match settings.is_empty() {
                    true => libc::execvp(pointers[0], pointers.as_ptr()),
                    false => libc::execvpe(pointers[0], pointers.as_ptr(), variables.as_ptr()),
                }
            };
            let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let _ = failure_writer.write(&code.to_ne_bytes());
        }
        // SAFETY: `_exit` skips the parent's exit handlers, which must not run twice.
        unsafe { libc::_exit(127) }
    }

    /// Forks a child that does nothing until it is dropped. It is used to test what may be done to another process.
    pub fn idle() -> io::Result<Self> {
        let ((mut go_reader, go_writer), (failure_reader, _)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child allocates nothing and takes no lock before it calls `_exit`.
        let pid = checked(unsafe { libc::fork() })?;
        if pid > 0 {
            return Ok(Self { pid, held: Some((go_writer, failure_reader)) });
        }
        drop(go_writer);
        let _ = go_reader.read(&mut [0]);
        // SAFETY: `_exit` skips the parent's exit handlers, which must not run twice.
        unsafe { libc::_exit(0) }
    }

    /// Takes charge of a process that is a child of this one, and that nothing else will wait for.
    pub fn adopted(id: u32) -> Self {
        Self { pid: id as libc::pid_t, held: None }
    }

    /// Confines it to these CPUs. The threads and processes that it starts later inherit that.
    pub fn pin(&self, cpus: &CpuSet) -> io::Result<()> {
        set_affinity(self.pid, &mask_of(cpus.iter()))
    }

    pub fn id(&self) -> u32 {
        self.pid as u32
    }

    /// Starts the command, and returns once it has replaced the child or failed to.
    pub fn release(&mut self) -> io::Result<()> {
        if let Some(error) = self.release_at_once().and_then(ExecReport::failure) {
            self.wait()?;
            return Err(error);
        }
        Ok(())
    }

    /// Starts the command without waiting for `exec`. A tracer must use this, because the child may stop before `exec`.
    pub fn release_at_once(&mut self) -> Option<ExecReport> {
        let (mut go, failure) = self.held.take()?;
        // If a signal has already killed the child, its status says so.
        go.write_all(&[1]).ok().map(|()| ExecReport(failure))
    }

    pub fn signal(&self, number: i32) {
        // SAFETY: kill takes no pointer. A child that is not yet reaped keeps its pid.
        unsafe { libc::kill(self.pid, number) };
    }

    pub fn wait(&mut self) -> io::Result<Exit> {
        self.reap(0)?.ok_or_else(|| io::ErrorKind::WouldBlock.into())
    }

    pub fn try_wait(&mut self) -> io::Result<Option<Exit>> {
        self.reap(libc::WNOHANG)
    }

    fn reap(&mut self, flags: i32) -> io::Result<Option<Exit>> {
        // SAFETY: all zeros is a valid `rusage`.
        let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
        // SAFETY: both pointers are to live values of the right types.
        let reaped = checked(unsafe { libc::wait4(self.pid, &mut status, flags, &mut usage) })?;
        let nanoseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
        let time = CpuTime { user: nanoseconds(usage.ru_utime), system: nanoseconds(usage.ru_stime) };
        Ok((reaped > 0).then(|| Exit { status: ExitStatus::from_raw(status), time }))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.held.take().is_some() {
            let _ = self.wait();
        }
    }
}
