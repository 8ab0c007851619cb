//! The whole terminal, for `top` and the browser of `c2c`: drawing, keys, resizes and job control.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::keys::{self, Key};
use super::output::Output;
use crate::collect::workload::exit_status;
use crate::render::terminal::{Lines, Size};
use crate::sys::terminal::{self, RawMode};
use crate::sys::{self, Readiness, describe_error};

/// The alternate screen, without a cursor and without wrapping.
const TAKE_SCREEN: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const GIVE_BACK_SCREEN: &str = "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[m\x1b[2J";
/// How long the rest of an escape sequence may take. After that, the key was Esc.
const ESCAPE_WAIT: Duration = Duration::from_millis(50);
const USUAL_SIZE: (u16, u16) = (80, 24);
/// Of a larger terminal only this much is used.
const LARGEST_SIDE: u16 = 1000;

pub enum Input {
    Key(Key),
    /// The deadline has come, or the screen must be drawn again.
    None,
    /// With the status to exit with.
    End(u8),
}

/// A terminal that has been found, but not yet switched to the full screen.
pub struct Terminal {
    keyboard: File,
    display: File,
}

/// The terminal is given back when this is dropped.
pub struct Screen {
    mode: Option<RawMode>,
    terminal: Terminal,
    takes_colour: bool,
    /// What the terminal shows, if that is known.
    shown: Option<Buffer>,
    keys: VecDeque<Key>,
}

fn failure(error: io::Error) -> anyhow::Error {
    anyhow!("cannot use the terminal: {}", describe_error(&error))
}

impl Terminal {
    /// Finds the terminal. For the error message, `what` names the feature that needs it, and `advice` what works
    /// without one.
    pub fn find(what: &str, advice: &str) -> anyhow::Result<Self> {
        if !io::stdout().is_terminal() {
            bail!("{what} needs a terminal, and standard output is not one\n{advice}");
        } else if std::env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
            bail!("{what} needs a terminal that can move its cursor, and TERM is dumb\n{advice}");
        }
        let copy = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
        // Standard input may carry a recording.
        let keyboard = if io::stdin().is_terminal() { copy(&io::stdin()) } else { File::open("/dev/tty") };
        let Ok(keyboard) = keyboard else {
            bail!("{what} needs a keyboard: standard input is no terminal, and there is no /dev/tty\n{advice}");
        };
        Ok(Self { keyboard, display: copy(&io::stdout()).map_err(failure)? })
    }

    pub fn take(self) -> anyhow::Result<Screen> {
        let takes_colour = Output::file_or_standard_output(None)?.takes_colour();
        let mut screen = Screen { mode: None, terminal: self, takes_colour, shown: None, keys: VecDeque::new() };
        screen.enter().map_err(failure)?;
        Ok(screen)
    }
}

impl Screen {
    fn enter(&mut self) -> io::Result<()> {
        (self.mode, self.shown) = (None, None);
        let Terminal { keyboard, display } = &mut self.terminal;
        self.mode = Some(RawMode::enter(keyboard, display, GIVE_BACK_SCREEN)?);
        display.write_all(TAKE_SCREEN.as_bytes())
    }

    fn suspend(&mut self, whole_job: bool) -> io::Result<()> {
        self.mode = None;
        terminal::suspend(whole_job);
        self.enter()
    }

    /// Draws the lines. Only the cells that have changed are sent to the terminal.
    pub fn draw(&mut self, lines: impl FnOnce(Size) -> Lines) -> anyhow::Result<()> {
        let (width, height) = terminal::size(&self.terminal.display).unwrap_or(USUAL_SIZE);
        let area = Rect::new(0, 0, width.min(LARGEST_SIDE), height.min(LARGEST_SIDE));
        let (mut next, mut bytes) = (Buffer::empty(area), Vec::new());
        for (row, line) in (0..area.height).zip(lines(Size { width: area.width.into(), height: area.height.into() })) {
            next.set_line(0, row, &line, area.width);
        }
        if !self.takes_colour {
            next.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        let shown = self.shown.take().filter(|shown| shown.area == area).unwrap_or_else(|| {
            bytes.extend(CLEAR);
            Buffer::empty(area)
        });
        CrosstermBackend::new(&mut bytes).draw(shown.diff(&next).into_iter()).map_err(failure)?;
        self.shown = Some(next);
        match self.terminal.display.write_all(&bytes) {
            // The terminal has hung up, which the next wait will find out.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
            result => result.map_err(failure),
        }
    }

    /// Whether more keys are waiting, in which case a screen drawn now would be replaced at once.
    pub fn is_behind(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn wait(&mut self, deadline: Option<Instant>) -> anyhow::Result<Input> {
        self.next_input(deadline).map_err(failure)
    }

    fn next_input(&mut self, deadline: Option<Instant>) -> io::Result<Input> {
        let killed = |signal| Ok(Input::End(exit_status(None, Some(signal), false)));
        let Some(mode) = &self.mode else { return killed(libc::SIGHUP) };
        if self.keys.is_empty() {
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let keyboard = sys::wait_for_readiness(&[self.terminal.keyboard.as_fd(), mode.as_fd()], timeout)?[0];
            match mode.next_signal() {
                Some(libc::SIGWINCH) => self.shown = None,
                Some(libc::SIGTSTP) => self.suspend(false)?,
                // The shell used the terminal while this process was stopped, so it must be set up again.
                Some(libc::SIGCONT) => self.enter()?,
                Some(signal) => return killed(signal),
                None if keyboard == Readiness::Quiet || self.read_keys()? => {}
                None => return killed(libc::SIGHUP),
            }
        }
        match self.keys.pop_front() {
            Some(Key::Quit) => return Ok(Input::End(0)),
            Some(Key::Suspend) => self.suspend(true)?,
            Some(Key::Redraw) => self.shown = None,
            Some(key) => return Ok(Input::Key(key)),
            None => {}
        }
        Ok(Input::None)
    }

    /// Reads the waiting keys. Returns false if the terminal has hung up.
    fn read_keys(&mut self) -> io::Result<bool> {
        let (mut bytes, mut length) = ([0; 256], 0);
        loop {
            match self.terminal.keyboard.read(&mut bytes[length..]) {
                Ok(count @ 1..) => length += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
                _ => return Ok(false),
            }
            let is_cut = keys::parse(&bytes[..length], false).1 < length && length < bytes.len();
            if !is_cut || !sys::wait_for_input(&[self.terminal.keyboard.as_fd()], Some(ESCAPE_WAIT))?[0] {
                self.keys.extend(keys::parse(&bytes[..length], true).0);
                return Ok(true);
            }
        }
    }
}
