//! What the reports of `mem` and `c2c` have in common: opening a recording of samples.

mod downloads;

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub use self::downloads::DownloadFlag;
use super::flags::usage;
use crate::collect::sampling::Capture;
use crate::program::Symbolizer;
use crate::recording::{Progress, Recording};
use crate::symbols::Search;
use crate::sys::describe_error;

/// The progress bar appears only after this long.
const PATIENCE: Duration = Duration::from_millis(300);

#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct SymbolFlags {
    /// Look for binaries and debug files under this folder first
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
    /// The recorded kernel's ELF file
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    #[command(flatten)]
    pub downloads: DownloadFlag,
}

impl SymbolFlags {
    pub fn search(&self) -> anyhow::Result<Search> {
        let exists = |flag: &str, path: Option<&Path>| match path.map(|path| (path, path.metadata())) {
            Some((path, Err(error))) => {
                usage(format!("{flag} {}: {}\nCheck the path.", path.display(), describe_error(&error)))
            }
            _ => Ok(()),
        };
        exists("--symfs", self.symfs.as_deref()).and(exists("--vmlinux", self.vmlinux.as_deref()))?;
        Ok(Search { symfs: self.symfs.clone(), vmlinux: self.vmlinux.clone(), debuginfod: self.downloads.client()? })
    }
}

/// `capture` has the binaries of a recording that has just been made, as they were when they ran.
pub fn symbolizer<'a>(recording: &'a Recording, search: Search, capture: Option<&Capture>) -> Symbolizer<'a> {
    let binaries = capture.map(|capture| capture.binaries_of(&recording.tasks)).unwrap_or_default();
    Symbolizer::new(recording, search).with_open_binaries(binaries)
}

/// One bar for each pass, which clears itself at the end of the pass.
pub fn progress() -> Option<Progress> {
    let start = std::io::stderr().is_terminal().then(Instant::now)?;
    let style = ProgressStyle::with_template("Reading samples {bar:40} {percent}%").ok()?;
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    Some(Box::new(move |done, total| match done < total {
        _ if start.elapsed() < PATIENCE => {}
        true => {
            if bar.is_finished() {
                bar.reset();
            }
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
        false => bar.finish_and_clear(),
    }))
}

/// An error completes a sentence that starts with the file's name.
pub fn open_recording(file: File) -> Result<Recording, crate::perfdata::PerfDataError> {
    Recording::open(file, progress())
}
