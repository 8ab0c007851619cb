//! Puts the terminal in raw mode, and restores it however the program ends: normally, by a signal or by a panic.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::{Mutex, Once, PoisonError};
use std::{mem, ptr};

use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU};

use super::checked;

/// The signals to intercept. Each would otherwise end or stop the process in raw mode, or calls for a redraw.
const SIGNALS: [i32; 11] =
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGTSTP, SIGCONT, SIGWINCH];

/// How to give the terminal back.
struct Undo {
    keyboard: File,
    display: File,
    modes: libc::termios,
    farewell: &'static str,
}

/// This is global so that the panic hook can reach it. A release build aborts on a panic, so `Drop` would not run.
static UNDO: Mutex<Option<Undo>> = Mutex::new(None);

/// A terminal that has hung up needs nothing, so failures are of no interest.
fn undo() {
    if let Some(mut undo) = UNDO.try_lock().ok().and_then(|mut undo| undo.take()) {
        let _ = undo.display.write_all(undo.farewell.as_bytes());
        // SAFETY: the modes are ones that the kernel filled in.
        unsafe { libc::tcsetattr(undo.keyboard.as_raw_fd(), libc::TCSANOW, &undo.modes) };
    }
}

/// While this exists, keys arrive one at a time without echo, and signals are queued for [`Self::next_signal`].
pub struct RawMode {
    signals: File,
    earlier_mask: libc::sigset_t,
}

impl RawMode {
    /// Enters raw mode. `farewell` is written to `display` when the mode ends. Only one `RawMode` may exist at a time.
    pub fn enter(keyboard: &File, display: &File, farewell: &'static str) -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                undo();
                report(panic);
            }));
        });
        let (keyboard, display, fd) = (keyboard.try_clone()?, display.try_clone()?, keyboard.as_raw_fd());
        // SAFETY: all zeros is valid for these C structs, every pointer is to a live one, and the descriptor is new.
        unsafe {
            // A job in the background stops here until it has the terminal, and can be killed meanwhile.
            while let Err(error) = checked(libc::tcdrain(fd)) {
                if error.kind() != io::ErrorKind::Interrupted {
                    return Err(error);
                }
            }
            let (mut modes, mut wanted, mut earlier_mask) =
                mem::zeroed::<(libc::termios, libc::sigset_t, libc::sigset_t)>();
            checked(libc::tcgetattr(fd, &mut modes))?;
            for number in SIGNALS {
                libc::sigaddset(&mut wanted, number);
            }
            let signals =
                File::from_raw_fd(checked(libc::signalfd(-1, &wanted, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?);
            // The terminal must be given back even if the shell has already taken it.
            libc::sigaddset(&mut wanted, SIGTTOU);
            checked(libc::sigprocmask(libc::SIG_BLOCK, &wanted, &mut earlier_mask))?;
            let mode = Self { signals, earlier_mask };
            *UNDO.lock().unwrap_or_else(PoisonError::into_inner) = Some(Undo { keyboard, display, modes, farewell });
            libc::cfmakeraw(&mut modes);
            checked(libc::tcsetattr(fd, libc::TCSANOW, &modes))?;
            Ok(mode)
        }
    }

    pub fn next_signal(&self) -> Option<i32> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.signals).read_exact(&mut info).ok()?;
        Some(i32::from_ne_bytes(info.as_chunks().0[mem::offset_of!(libc::signalfd_siginfo, ssi_signo) / 4]))
    }
}

/// Readable when a signal waits.
impl AsFd for RawMode {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        undo();
        // SAFETY: the mask is one that the kernel filled in.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.earlier_mask, ptr::null_mut()) };
    }
}

/// Stops this process, or its whole job as Ctrl-Z does, and returns once it is continued.
pub fn suspend(whole_job: bool) {
    // SAFETY: the calls take no pointer.
    unsafe { libc::kill(if whole_job { 0 } else { libc::getpid() }, SIGTSTP) };
}

/// Columns and lines, if the terminal states them.
pub fn size(display: &File) -> Option<(u16, u16)> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`.
    checked(unsafe { libc::ioctl(display.as_raw_fd(), libc::TIOCGWINSZ, &mut size) }).ok()?;
    (size.ws_col > 0 && size.ws_row > 0).then_some((size.ws_col, size.ws_row))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn echoes(terminal: &File) -> bool {
        // SAFETY: all zeros is a valid `termios`, and the pointer is to a live one.
        unsafe {
            let mut modes = mem::zeroed::<libc::termios>();
            assert_eq!(libc::tcgetattr(terminal.as_raw_fd(), &mut modes), 0);
            modes.c_lflag & libc::ECHO != 0
        }
    }

    #[test]
    fn a_panic_gives_the_terminal_back_although_nothing_is_dropped() {
        let (mut outer, mut inner) = (0, 0);
        // SAFETY: the first two pointers are to live numbers, and the others may be null.
        if unsafe { libc::openpty(&mut outer, &mut inner, ptr::null_mut(), ptr::null(), ptr::null()) } != 0 {
            return io::stderr().write_all(b"SKIPPED the terminal after a panic: there are no terminals\n").unwrap();
        }
        // SAFETY: both descriptors are new.
        let [mut outer, inner] = [outer, inner].map(|fd| unsafe { File::from_raw_fd(fd) });
        mem::forget(RawMode::enter(&inner, &inner, "bye").unwrap());
        assert!(!echoes(&inner));
        assert!(std::panic::catch_unwind(|| panic!("on purpose")).is_err());
        assert!(echoes(&inner));
        let mut said = [0; 3];
        outer.read_exact(&mut said).unwrap();
        assert_eq!(&said, b"bye");
    }
}
