//! `percache tables`

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Subcommand};

use crate::sys::describe_error;
use crate::table::convert::{Prose, convert_tree, write_files};

#[derive(Args, Debug)]
pub struct TablesArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand, Debug)]
enum Action {
    /// Make the built-in tables; tables/generate.sh runs this
    #[command(hide = true)]
    Generate {
        /// The kernel's tools/perf/pmu-events/arch
        tree: PathBuf,
        /// The kernel's release
        release: String,
        folder: PathBuf,
        /// Keep the vendors' descriptions, for a private build
        #[arg(long)]
        descriptions: bool,
    },
}

pub fn run(args: &TablesArgs) -> anyhow::Result<()> {
    let Action::Generate { tree, release, folder, descriptions } = &args.action;
    let files = convert_tree(tree, release, if *descriptions { Prose::Keep } else { Prose::Drop })?;
    write_files(&files, folder)
        .map_err(|error| anyhow!("cannot write to {}: {}", folder.display(), describe_error(&error)))
}
