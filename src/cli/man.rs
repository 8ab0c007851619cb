//! `percache man`

use std::fs;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Command};

use crate::sys::describe_error;

#[derive(Args, Debug)]
#[command(after_help = "Example:\n  percache man ~/.local/share/man/man1 && man percache-c2c")]
pub struct ManArgs {
    /// It is made if need be, and gets a page for each command
    folder: PathBuf,
}

pub fn run(ManArgs { folder }: &ManArgs, program: Command) -> anyhow::Result<()> {
    fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(program, folder)).map_err(|error| {
        anyhow!("cannot write to {}: {}\nChoose another folder.", folder.display(), describe_error(&error))
    })
}
