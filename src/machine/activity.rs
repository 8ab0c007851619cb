//! Reads whether a thread is running, and on which CPU, cheaply enough to ask a thousand times a second.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A file of /proc that is read again and again.
struct ProcFile {
    path: PathBuf,
    kept: Option<File>,
}

impl ProcFile {
    fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = match &self.kept {
            Some(file) => file.read_at(buffer, 0),
            None => File::open(&self.path).and_then(|file| file.read_at(buffer, 0)),
        };
        Some(&buffer[..length.ok()?])
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct ThreadState {
    pub name: String,
    /// On a CPU, or waiting for one.
    pub is_runnable: bool,
    pub cpu: u32,
}

impl ThreadState {
    fn parse(stat: &[u8]) -> Option<Self> {
        const FIELDS_FROM_STATE_TO_CPU: usize = 36;
        let (open, close) = (memchr::memchr(b'(', stat)?, memchr::memrchr(b')', stat)?);
        let mut fields = str::from_utf8(stat.get(close + 2..)?).ok()?.split(' ');
        Some(Self {
            name: String::from_utf8_lossy(stat.get(open + 1..close)?).into_owned(),
            is_runnable: fields.next()? == "R",
            cpu: fields.nth(FIELDS_FROM_STATE_TO_CPU - 1)?.parse().ok()?,
        })
    }
}

pub struct Activity {
    schedule: ProcFile,
    stat: ProcFile,
}

impl Activity {
    pub fn of(process: u32, thread: u32) -> Self {
        let gauge = |name| ProcFile { path: format!("/proc/{process}/task/{thread}/{name}").into(), kept: None };
        Self { schedule: gauge("schedstat"), stat: gauge("stat") }
    }

    /// Keeps the two files open. That costs two descriptors, and makes reading several times faster.
    pub fn keep_open(&mut self) {
        for gauge in [&mut self.schedule, &mut self.stat] {
            gauge.kept = File::open(&gauge.path).ok();
        }
    }

    /// Returns how long the thread has run, in nanoseconds. Not every kernel records this.
    pub fn run_time(&self) -> Option<u64> {
        let mut buffer = [0; 80];
        str::from_utf8(self.schedule.read(&mut buffer)?).ok()?.split(' ').next()?.parse().ok().filter(|&time| time > 0)
    }

    pub fn place(&self) -> Option<ThreadState> {
        ThreadState::parse(self.stat.read(&mut [0; 1024])?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let fields: Vec<String> = (4..=52).map(|number| number.to_string()).collect();
        let stat = format!("7 (a) S (b) R {}\n", fields.join(" "));
        assert_eq!(
            ThreadState::parse(stat.as_bytes()),
            Some(ThreadState { name: "a) S (b".into(), is_runnable: true, cpu: 39 })
        );
    }
}
