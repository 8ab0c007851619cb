//! A performance monitoring unit, as its sysfs folder describes it. Files are read on first use.

use std::cell::{OnceCell, RefCell};

use perf_event_open_sys::bindings::{PERF_TYPE_BREAKPOINT, PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT};

use super::CpuSet;
use super::sysfs::Folder;
use crate::sorting::{OrderBy, SortedMap};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PmuKind {
    /// Counts in each CPU, for tasks too. It has a CPU list on hybrid and Arm machines.
    Core(Option<CpuSet>),
    /// Counts for a whole domain, such as an L3 or a socket, through one CPU of each.
    Uncore(CpuSet),
    /// Takes no hardware counter, so it can join the group of any core PMU.
    Software,
    Other,
}

/// The bits of one `config` word that a term fills, low bits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub word: usize,
    pub bits: u64,
}

impl Format {
    /// Reads `config1:0-7,32-35`.
    fn parse(text: &str) -> Option<Self> {
        let (word, positions) = text.split_once(':')?;
        let positions: CpuSet = positions.parse().ok()?;
        let bits = positions.iter().try_fold(0, |bits, position| Some(bits | 1u64.checked_shl(position)?))?;
        Some(Self { word: Self::whole_word(word)?.word, bits })
    }

    /// The format of the terms `config` to `config4`.
    pub fn whole_word(name: &str) -> Option<Self> {
        let word = ["config", "config1", "config2", "config3", "config4"].iter().position(|known| *known == name)?;
        Some(Self { word, bits: u64::MAX })
    }

    pub fn max_value(self) -> u64 {
        u64::MAX.checked_shr(self.bits.count_zeros()).unwrap_or(0)
    }

    pub fn place(self, value: u64) -> u64 {
        let positions = (0..64).filter(|position| self.bits >> position & 1 == 1);
        positions.enumerate().map(|(index, position)| (value >> index & 1) << position).sum()
    }
}

/// An event that the driver names in sysfs.
#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    pub terms: String,
    pub scale: Option<f64>,
    pub unit: Option<String>,
    pub per_package: bool,
    /// A level, such as occupancy, rather than a running total.
    pub snapshot: bool,
}

#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    pub type_id: u32,
    pub kind: PmuKind,
    folder: Folder,
    formats: RefCell<SortedMap<String, Option<Format>>>,
    event_files: OnceCell<Vec<String>>,
}

/// The type that perf gives to the events it computes itself. No kernel PMU has it.
pub const TOOL_TYPE: u32 = 0xffff_fffe;

const ALIAS_ATTRIBUTES: [&str; 4] = [".scale", ".unit", ".per-pkg", ".snapshot"];

impl Pmu {
    /// The kernel's own PMUs have fixed types, so they work without sysfs.
    pub(super) fn read(name: &str, folder: Folder) -> Option<Self> {
        let (type_id, kind) = match name {
            "software" => (PERF_TYPE_SOFTWARE, PmuKind::Software),
            "tracepoint" => (PERF_TYPE_TRACEPOINT, PmuKind::Software),
            "breakpoint" => (PERF_TYPE_BREAKPOINT, PmuKind::Software),
            "tool" => (TOOL_TYPE, PmuKind::Software),
            _ => (folder.value("type")?, Self::read_kind(name, &folder)),
        };
        Some(Self::new(name, type_id, kind, folder))
    }

    pub(super) fn new(name: &str, type_id: u32, kind: PmuKind, folder: Folder) -> Self {
        Self { name: name.to_owned(), type_id, kind, folder, formats: RefCell::default(), event_files: OnceCell::new() }
    }

    fn read_kind(name: &str, folder: &Folder) -> PmuKind {
        match name {
            "cpu" | "cpum_cf" => PmuKind::Core(folder.value("cpus")),
            "msr" | "kprobe" | "uprobe" => PmuKind::Software,
            // SPE has a cpumask, yet it follows tasks.
            _ if name.starts_with("arm_spe") => PmuKind::Other,
            _ => match folder.value("cpumask") {
                Some(mask) => PmuKind::Uncore(mask),
                None => folder.value("cpus").map_or(PmuKind::Other, |cpus| PmuKind::Core(Some(cpus))),
            },
        }
    }

    pub fn is_core(&self) -> bool {
        matches!(self.kind, PmuKind::Core(_))
    }

    pub fn is_uncore(&self) -> bool {
        matches!(self.kind, PmuKind::Uncore(_))
    }

    /// Reads a file of the PMU's folder, such as `identifier` or `caps/slots`.
    pub fn attribute(&self, name: &str) -> Option<String> {
        self.folder.text(name)
    }

    /// The files of its `caps` folder, with their contents.
    pub fn capabilities(&self) -> Vec<(String, String)> {
        let folder = self.folder.join("caps");
        let mut found: Vec<_> =
            folder.names().into_iter().filter_map(|name| Some((name.clone(), folder.text(&name)?))).collect();
        found.order();
        found
    }

    pub fn format(&self, term: &str) -> Option<Format> {
        if let Some(known) = self.formats.borrow().get(term) {
            return *known;
        }
        let format = self.attribute(&format!("format/{term}")).and_then(|text| Format::parse(&text));
        self.formats.borrow_mut().insert(term.to_owned(), format);
        format
    }

    pub fn format_names(&self) -> Vec<String> {
        let mut names = self.folder.join("format").names();
        names.order();
        names
    }

    fn event_files(&self) -> &[String] {
        self.event_files.get_or_init(|| self.folder.join("events").names())
    }

    pub fn alias_names(&self) -> impl Iterator<Item = &str> {
        let files = self.event_files().iter().map(String::as_str);
        files.filter(|file| !ALIAS_ATTRIBUTES.iter().any(|suffix| file.ends_with(suffix)))
    }

    /// Finds an alias without regard to case.
    pub fn alias(&self, name: &str) -> Option<Alias> {
        let name = self.alias_names().find(|known| known.eq_ignore_ascii_case(name))?;
        let attribute = |suffix: &str| {
            let file = format!("{name}{suffix}");
            self.event_files().contains(&file).then(|| self.attribute(&format!("events/{file}"))).flatten()
        };
        Some(Alias {
            terms: attribute("")?,
            scale: attribute(".scale").and_then(|text| text.parse().ok()).filter(|scale: &f64| scale.is_finite()),
            unit: attribute(".unit"),
            per_package: attribute(".per-pkg").is_some(),
            snapshot: attribute(".snapshot").is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_field_takes_its_low_bits_first() {
        let format = Format::parse("config:0-7,32-35").unwrap();
        assert_eq!((format.place(0x1c2), format.max_value()), (0x1_0000_00c2, 0xfff));
    }

    #[test]
    fn formats_outside_the_attribute_are_unusable() {
        assert_eq!(Format::parse("config:60-64"), None);
        assert_eq!(Format::parse("config9:0"), None);
        assert_eq!(Format::parse("config2:0-63").unwrap().max_value(), u64::MAX);
    }
}
