//! Tests on programs that are compiled as they run.

mod corrupt;
mod files;
mod globals;
mod lists;
mod objects;
mod plain;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::elf::Elf;
use super::table::{SymbolType, read_symbols};
use super::{Binary, ElfAddress, Field, Search};
use crate::disasm::Function;

/// A file's name and its text.
type Source = (&'static str, &'static str);

const C: Source = ("fields.c", include_str!("../../../tests/programs/names/fields.c"));
const CPP: Source = ("classes.cc", include_str!("../../../tests/programs/names/classes.cc"));
const RUST: Source = ("structs.rs", include_str!("../../../tests/programs/names/structs.rs"));
const GO: Source = ("structs.go", include_str!("../../../tests/programs/names/structs.go"));

/// A folder with a source file and the `program` made from it.
struct Program {
    folder: TempDir,
    source: Source,
    command: String,
}

impl Program {
    /// The command lacks only the files. The result is `None` if this machine cannot run it.
    fn build(source: Source, command: &str) -> Option<Self> {
        let program = Self { folder: TempDir::new().unwrap(), source, command: command.to_owned() };
        std::fs::write(program.file(source.0), source.1).unwrap();
        let built = program.run(&format!("{command} -o program {}", source.0));
        assert!(built || !["cc -g -O2", "rustc -g"].contains(&command), "`{command}` failed");
        built.then_some(program)
    }

    /// Says why the test is skipped if the tool is missing, or lacks an option.
    fn run(&self, command: &str) -> bool {
        let mut words = command.split(' ');
        let mut tool = Command::new(words.next().unwrap());
        let failure = match tool.args(words).env("GOCACHE", self.file("cache")).current_dir(&self.folder).output() {
            Ok(output) if output.status.success() => return true,
            Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
            Err(error) => error.to_string(),
        };
        eprintln!("skipped: `{command}` does not work here: {failure}");
        false
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn open(&self) -> Binary {
        open(&self.file("program"))
    }

    fn symbol(&self, name: &str) -> ElfAddress {
        let symbols = read_symbols(&Elf::open(&self.file("program")).unwrap(), None);
        let found = symbols.iter().find(|symbol| symbol.name() == name);
        ElfAddress(found.unwrap_or_else(|| panic!("`{}` made no {name}", self.command)).start)
    }

    fn line_with(&self, text: &str) -> u32 {
        self.source.1.lines().position(|line| line.contains(text)).unwrap() as u32 + 1
    }

    /// The accesses and calls in the functions whose names pass, each with its size.
    fn accesses(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<(ElfAddress, Option<u8>)> {
        let (binary, mut accesses) = (self.open(), Vec::new());
        for symbol in read_symbols(&Elf::open(&self.file("program")).unwrap(), None) {
            let Some(arch) = binary.arch().filter(|_| symbol.kind == SymbolType::Function && is_wanted(symbol.name()))
            else {
                continue;
            };
            let Some((start, code)) = binary.function_at(ElfAddress(symbol.start)) else { continue };
            for instruction in Function::decode(arch, start.0, code).instructions() {
                let size = instruction.memory().next().and_then(|operand| operand.size.try_into().ok());
                if size.is_some() || matches!(instruction.flow, crate::disasm::Flow::Call(_)) {
                    accesses.push((ElfAddress(instruction.address), size));
                }
            }
        }
        accesses
    }
}

fn open(path: &Path) -> Binary {
    Binary::open(&Search::default(), path, None, &[]).unwrap()
}

fn field_at(binary: &Binary, address: ElfAddress, size: Option<u8>) -> Option<Field> {
    binary.variable_at(address)?.field(address.0, size)
}

fn path_at(binary: &Binary, start: ElfAddress, offset: u64, size: u8) -> String {
    field_at(binary, ElfAddress(start.0 + offset), Some(size)).map_or("none".to_owned(), |field| field.path.to_string())
}
