//! The flag `--debuginfod`, and the progress of its downloads.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::flags::usage;
use crate::cli::notes::{NoteStyle, Notes};
use crate::render::text::printable;
use crate::symbols::{Artifact, Debuginfod, Download};

#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct DownloadFlag {
    /// Download missing debug files from the servers in DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
}

impl DownloadFlag {
    /// `None` without the flag, whatever the environment says.
    pub fn client(&self) -> anyhow::Result<Option<Arc<Debuginfod>>> {
        match self.debuginfod.then(|| Debuginfod::new(progress())).transpose() {
            Ok(client) => Ok(client.map(Arc::new)),
            Err(lack) => usage(format!("--debuginfod cannot download anything: {lack}")),
        }
    }
}

/// Prints a line for each request. On a terminal, a second line counts the bytes until the download ends.
fn progress() -> impl Fn(Download) + Send + Sync {
    let counter = Mutex::new(ProgressBar::hidden());
    move |step| {
        let mut counter = counter.lock().unwrap_or_else(PoisonError::into_inner);
        match step {
            Download::Started { artifact, binary, server } => {
                let name = binary.file_name().unwrap_or_default().to_string_lossy();
                let what = if artifact == Artifact::DebugInfo { "the debug file of " } else { "" };
                let line = format!("Asking {server} for {what}{}.", printable(&name));
                Notes::new(NoteStyle::Prose, Vec::new()).print("", &line);
                let style = ProgressStyle::with_template("Downloading: {bytes} in {elapsed}");
                if let Some(style) = style.ok().filter(|_| std::io::stderr().is_terminal()) {
                    *counter = ProgressBar::no_length().with_style(style);
                }
            }
            Download::Received { bytes } => counter.set_position(bytes),
            Download::Ended => counter.finish_and_clear(),
        }
    }
}
