//! `percache tables`

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Subcommand};
use serde_json::json;

use super::flags::{PlainFormat, ReportFlags};
use super::output::Output;
use crate::draft::Draft;
use crate::event_tables::convert::{Converter, Descriptions};
use crate::event_tables::import::{self, Import};
use crate::event_tables::{Tables, built_in_version};
use crate::render::json_document;
use crate::render::text::{counted, wrapped};
use crate::sys::describe_error;

#[derive(Args, Debug)]
#[command(after_help = "Example:\n  percache tables import linux-7.4.tar.xz")]
pub struct TablesArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand, Debug)]
enum Action {
    /// Add event descriptions, tables for newer CPUs, or your own events and metrics
    #[command(after_help = "Example:\n  percache tables import linux-7.4.tar.xz")]
    Import {
        /// A kernel tree, a tarball, or a folder of JSON files. Without a mapfile.csv, they apply to this CPU
        source: PathBuf,
    },
    /// Show the built-in tables and the imports
    #[command(after_help = "Example:\n  percache tables status --format json")]
    Status(ReportFlags<PlainFormat>),
    /// Remove imports
    #[command(after_help = "Example:\n  percache tables remove")]
    Remove {
        /// The imports to remove, as `percache tables status` names them [default: all]
        names: Vec<String>,
    },
    /// Make the built-in tables; tables/generate.sh runs this
    #[command(hide = true)]
    Generate { tree: PathBuf, release: String, folder: PathBuf },
}

fn say(lines: impl IntoIterator<Item = String>, path: Option<&std::path::Path>) -> anyhow::Result<()> {
    let text: String = lines.into_iter().map(|line| wrapped(&line, "", "  ")).collect();
    Output::file_or_standard_output(path)?.send(|out| out.write_all(text.as_bytes()))
}

fn describe(import: &Import, tables: &Tables) -> String {
    let manifest = &import.manifest;
    let release = manifest.release.as_ref().map(|release| format!(" (Linux {release})")).unwrap_or_default();
    let state = match tables.cpu() {
        _ if !import.is_readable() => "It is not used, because a newer percache made it: import it again.",
        Some(cpu) if import.applies_to(cpu) => "It applies to this CPU.",
        _ => "It has no table for this CPU.",
    };
    let (events, metrics) = (counted(manifest.events, "event"), counted(manifest.metrics, "metric"));
    format!("{}: {events} and {metrics} from {}{release}\n{state}", import.name, manifest.source)
}

fn status(flags: &ReportFlags<PlainFormat>, tables: &Tables) -> anyhow::Result<()> {
    let (imports, cpu) = (import::installed(), tables.cpu().map(ToString::to_string));
    if flags.wants_json("tables")? {
        let of_import = |import: &Import| {
            let (manifest, applies) = (&import.manifest, tables.cpu().is_some_and(|cpu| import.applies_to(cpu)));
            json!({"name": import.name, "source": manifest.source, "release": manifest.release, "events": manifest.events, "metrics": manifest.metrics, "applies": applies})
        };
        let imports: Vec<_> = imports.iter().map(of_import).collect();
        let folder = import::data_folder().map(|folder| folder.display().to_string());
        let body = json!({"cpu_id": cpu, "tables": tables.models(), "built_in": built_in_version(), "folder": folder, "imports": imports});
        return Output::file_or_standard_output(flags.output.as_deref())?.send(|out| json_document(out, &body));
    }
    let in_use = if tables.models().is_empty() { "no table".to_owned() } else { tables.models().join(", ") };
    let overview = [
        format!("This CPU ({}) uses {in_use}.", cpu.as_deref().unwrap_or("model unknown")),
        built_in_version().map_or("This build has no built-in tables.".to_owned(), |release| {
            format!("Built in: the tables of Linux {release}, without descriptions.")
        }),
        match import::data_folder().filter(|_| !imports.is_empty()) {
            Some(folder) => format!("Imports in {} (the first takes priority):", folder.display()),
            None => "Nothing is imported. `percache tables import KERNEL_SOURCE` adds descriptions and newer CPUs."
                .to_owned(),
        },
    ];
    say(overview.into_iter().chain(imports.iter().map(|import| describe(import, tables))), flags.output.as_deref())
}

pub fn run(args: &TablesArgs, tables: &Tables) -> anyhow::Result<()> {
    match &args.action {
        Action::Import { source } => {
            say([format!("Imported {}", describe(&import::import(source, tables.cpu())?, tables))], None)
        }
        Action::Status(flags) => status(flags, tables),
        Action::Remove { names } => match &import::remove(names)?[..] {
            [] => say(["Nothing is imported.".to_owned()], None),
            removed => say([format!("Removed {}.", removed.join(", "))], None),
        },
        Action::Generate { tree, release, folder } => {
            let mut converter = Converter::new(release, Descriptions::Drop);
            converter.add_tree(tree)?;
            let save = |path: PathBuf, text: &String| {
                std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
                Draft::save(&path, text.as_bytes())
            };
            converter
                .files
                .iter()
                .try_for_each(|(name, text)| save(folder.join(name), text))
                .map_err(|error| anyhow!("cannot write to {}: {}", folder.display(), describe_error(&error)))
        }
    }
}
