//! `percache man`

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::anyhow;
use clap::{Args, Command};
use clap_mangen::Man;

use crate::draft::Draft;
use crate::sys::describe_error;

#[derive(Args, Debug)]
#[command(after_help = "Example:\n  percache man ~/.local/share/man/man1 && man percache-c2c")]
pub struct ManArgs {
    /// The folder for the pages, one for each command. It is created if it does not exist
    folder: PathBuf,
}

/// Writes the pages of a command and of all the commands under it.
fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_pages(inner, folder))?;
    let (page, mut text) = (Man::new(command.clone()), Vec::new());
    page.render(&mut text)?;
    Draft::save(&folder.join(page.get_filename()), &text)
}

pub fn run(ManArgs { folder }: &ManArgs, program: Command) -> anyhow::Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    fs::create_dir_all(folder).and_then(|()| write_pages(&program, folder)).map_err(|error| {
        anyhow!("cannot write to {}: {}\nChoose another folder.", folder.display(), describe_error(&error))
    })
}
