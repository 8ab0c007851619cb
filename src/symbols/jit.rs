//! The functions that a JIT compiler lists in `/tmp/perf-PID.map`.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::elf::{open_regular, unreadable};
use super::locate::{process_root, under};
use super::ranges::RangeMap;
use super::{ElfAddress, Frame, Search, Symbol, Unusable};

/// The most that is read of a map, and of each of its lines.
const MAX_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: u64 = 4 << 10;
/// How many functions that were at one address are compared.
const MAX_OVERLAPS: usize = 1 << 10;

pub struct JitMap {
    /// In the file's order, with runtime addresses.
    symbols: Vec<Symbol>,
    by_address: RangeMap<usize>,
}

impl JitMap {
    pub fn open(search: &Search, pid: u32) -> Result<Self, Unusable> {
        let map_of = |pid: u32| PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let candidates = match &search.symfs {
            Some(symfs) => vec![under(symfs, &map_of(pid))],
            // A process in a container writes to its own `/tmp`, under the id that it has there.
            None => vec![under(&process_root(pid), &map_of(inner_pid(pid).unwrap_or(pid))), map_of(pid)],
        };
        let mut failure = Unusable::Missing;
        for path in candidates {
            match Self::read(&path) {
                Ok(map) => return Ok(map),
                Err(reason) => failure = reason,
            }
        }
        Err(failure)
    }

    fn read(path: &Path) -> Result<Self, Unusable> {
        // Anyone can put a link in /tmp, and a container's would lead to the host's files.
        if path.is_symlink() {
            return Err(Unusable::NotRegular);
        }
        Self::parse(BufReader::new(open_regular(path)?.take(MAX_BYTES))).map_err(unreadable)
    }

    pub(super) fn parse(mut text: impl BufRead) -> std::io::Result<Self> {
        let (mut symbols, mut line) = (Vec::new(), Vec::new());
        while (&mut text).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") {
                text.skip_until(b'\n')?;
            }
            symbols.extend(parse_line(&String::from_utf8_lossy(&line)));
            line.clear();
        }
        let range = |symbol: &Symbol| symbol.start.0..symbol.start.0.saturating_add(symbol.size);
        Ok(Self { by_address: RangeMap::new(symbols.iter().map(range).zip(0..)), symbols })
    }

    /// Returns the function at an address. If the JIT compiler reused that memory, it is the one listed last.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        Some(self.symbols[self.by_address.at(address).take(MAX_OVERLAPS).max()?].clone())
    }
}

/// Reads the function and its file out of a name that Node or Python wrote in a map.
///
/// Node writes `JS:*add /app/main.js:5:19`: a kind, a mark for the compiler's tier, and the line and column at which
/// the function starts. Python writes `py::add:/app/main.py`.
pub fn frame_of_name(name: &str) -> Option<Frame> {
    let frame = |function: &str, file: Option<&str>, line, is_library| {
        let function = Some(if function.is_empty() { "(anonymous)" } else { function }.to_owned());
        Some(Frame { function, file: file.map(str::to_owned), line, is_library })
    };
    let (kind, rest) = name.split_once(':')?;
    match kind {
        "py" => {
            let (function, file) = rest.strip_prefix(':')?.split_once(':')?;
            frame(function, Some(file), None, file.starts_with("<frozen ") || file.contains("/lib/python3"))
        }
        "Builtin" | "BytecodeHandler" => frame(name, None, None, true),
        "JS" | "LazyCompile" | "Function" | "Script" | "Eval" => {
            let rest = rest.trim_start_matches(['*', '^', '~', '+', '\'']);
            // Both a function, such as `get size`, and a path may have spaces in them.
            let start = [" /", " file://", " node:"].iter().filter_map(|mark| rest.find(mark)).min();
            let (function, place) = rest.split_at(start.or_else(|| rest.rfind(' ')).unwrap_or(rest.len()));
            let (mut file, mut line) = (place.trim_start().trim_start_matches("file://"), None);
            for _ in ["column", "line"] {
                if let Some((before, Ok(number))) = file.rsplit_once(':').map(|(before, last)| (before, last.parse())) {
                    (file, line) = (before, Some(number));
                }
            }
            frame(function, Some(file).filter(|file| !file.is_empty()), line, file.starts_with("node:"))
        }
        _ => None,
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &str) -> Option<Symbol> {
    let (start, rest) = line.trim_start_matches('\u{feff}').trim().split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let number =
        |text: &str| u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text), 16).ok();
    Some(Symbol { name: name.trim_start().to_owned(), start: ElfAddress(number(start)?), size: number(size)? })
}

fn inner_pid(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().last()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_node_and_python_give_a_function_and_its_file() {
        let read = |name| {
            let Frame { function, file, line, is_library } = frame_of_name(name).unwrap();
            format!("{}|{}|{}|{is_library}", function.unwrap(), file.unwrap_or_default(), line.unwrap_or(0))
        };
        assert_eq!(read("JS:*countHits /app/main.js:5:19"), "countHits|/app/main.js|5|false");
        assert_eq!(read("LazyCompile:~get size /my app/a.js:7"), "get size|/my app/a.js|7|false");
        assert_eq!(read("JS:^ file:///app/main.mjs:1:1"), "(anonymous)|/app/main.mjs|1|false");
        assert_eq!(read("JS:*emit node:events:467:44"), "emit|node:events|467|true");
        assert_eq!(read("Builtin:AtomicsAdd"), "Builtin:AtomicsAdd||0|true");
        assert_eq!(read("py::Job.run:/app/main.py"), "Job.run|/app/main.py|0|false");
        assert_eq!(["void Main.run()", "app::run", "py:"].map(frame_of_name), [None, None, None]);
    }
}
