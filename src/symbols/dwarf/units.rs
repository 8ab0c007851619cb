//! The units of one file: the binary's own debug file, the one that `dwz` shares, or a split one.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use gimli::{AttributeValue, DebugTypeSignature, Dwarf, DwarfPackage, SectionId, UnitHeader, UnitOffset, UnitType};
use gimli::{DwLang, Endianity, Reader as _, Section};
use object::{Object, ObjectSection};

use super::die::Die;
use super::index::Index;
use super::lines::{self, Lines};
use crate::symbols::elf::{Elf, Reader, bounded_text};
use crate::symbols::locate::Problems;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnitFile {
    Main,
    Shared,
    /// With the number of its skeleton in the main file.
    Split(usize),
}

/// Parsed on first use. `None` if that fails.
type LazyUnit = OnceLock<Option<Box<Unit>>>;

pub struct Units {
    pub dwarf: Dwarf<Reader>,
    pub source: UnitFile,
    pub shared: Option<Arc<Units>>,
    /// Those of `.debug_info` in order, and then those of `.debug_types`.
    slots: Vec<(UnitHeader<Reader>, LazyUnit)>,
    type_units: HashMap<DebugTypeSignature, (usize, UnitOffset)>,
    /// Where each unit's part of `.debug_addr` starts, with the unit's number.
    address_bases: OnceLock<Vec<(usize, usize)>>,
    path: PathBuf,
    problems: Problems,
    corrupt: OnceLock<()>,
}

pub struct Unit {
    pub number: usize,
    pub header: gimli::Unit<Reader>,
    pub split: OnceLock<Option<Box<Units>>>,
    language: OnceLock<Option<DwLang>>,
    index: OnceLock<Index>,
    files: OnceLock<Vec<String>>,
    lines: OnceLock<Lines>,
}

#[derive(Clone, Copy)]
pub struct UnitRef<'a> {
    pub units: &'a Units,
    pub unit: &'a Unit,
}

/// Whether a section is ever read. The others are not loaded, which saves decompressing them.
fn is_needed(section: SectionId) -> bool {
    !matches!(section, SectionId::DebugMacinfo | SectionId::DebugMacro | SectionId::DebugNames)
}

pub fn package(elf: Elf) -> Option<DwarfPackage<Reader>> {
    let section = |id: SectionId| elf.section(id.dwo_name().unwrap_or("none")).map_err(|_| gimli::Error::Io);
    DwarfPackage::load(section, elf.reader(Vec::new())).ok()
}

impl Units {
    pub fn load(elf: &Elf, source: UnitFile, shared: Option<Arc<Units>>, problems: &Problems) -> Self {
        let section = |id: SectionId| {
            let contents = is_needed(id).then(|| elf.section(id.name())).transpose().unwrap_or_else(|cause| {
                problems.note(format!("the debug information in {} is corrupt: {cause}", elf.path.display()));
                None
            });
            Ok::<_, std::convert::Infallible>(contents.unwrap_or_else(|| elf.reader(Vec::new())))
        };
        let Ok(mut dwarf) = Dwarf::load(section);
        if let Some(shared) = &shared {
            dwarf.set_sup(Dwarf { debug_str: shared.dwarf.debug_str.clone(), ..empty_dwarf(elf) });
        }
        Self { shared, ..Self::new(dwarf, source, &elf.path, problems) }
    }

    /// Reads a `.dwo` file, if it is the one that a skeleton stands for.
    pub fn load_split(elf: &Elf, skeleton: UnitRef<'_>) -> Option<Self> {
        let headers = elf.headers()?;
        // Each type unit may have a section of its own, all of the same name.
        let section = |id: SectionId| {
            let parts = headers.sections().filter(|section| section.name().ok() == id.dwo_name());
            let mut parts = parts.map(|section| elf.contents(&section)).collect::<Result<Vec<_>, _>>()?;
            Ok::<_, String>(match parts.len() {
                1 => parts.remove(0),
                _ => elf.reader(parts.iter().flat_map(|part| part.iter().copied()).collect()),
            })
        };
        let mut dwarf = Dwarf::load(section).ok()?;
        dwarf.make_dwo(&skeleton.units.dwarf);
        Self::split(dwarf, &elf.path, skeleton)
    }

    pub fn split(dwarf: Dwarf<Reader>, path: &Path, skeleton: UnitRef<'_>) -> Option<Self> {
        let units = Self::new(dwarf, UnitFile::Split(skeleton.unit.number), path, &skeleton.units.problems);
        let number = units.first_compile_unit()?;
        let mut unit = units.parse(number).filter(|unit| unit.header.dwo_id == skeleton.unit.header.dwo_id)?;
        unit.header.copy_relocated_attributes(&skeleton.unit.header);
        unit.files = skeleton.files().to_vec().into();
        units.slots[number].1.get_or_init(|| Some(unit));
        Some(units)
    }

    fn new(dwarf: Dwarf<Reader>, source: UnitFile, path: &Path, problems: &Problems) -> Self {
        let (mut plain, mut types) = (dwarf.units(), dwarf.type_units());
        let mut units = Self {
            dwarf,
            source,
            shared: None,
            slots: Vec::new(),
            type_units: HashMap::default(),
            address_bases: OnceLock::new(),
            path: path.to_owned(),
            problems: problems.clone(),
            corrupt: OnceLock::new(),
        };
        while let Some(header) = units.check(plain.next()).flatten().or_else(|| units.check(types.next())?) {
            if let UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } = header.type_()
            {
                units.type_units.insert(type_signature, (units.slots.len(), type_offset));
            }
            units.slots.push((header, OnceLock::new()));
        }
        units
    }

    /// Notes a file's first error.
    pub fn check<T>(&self, result: gimli::Result<T>) -> Option<T> {
        let note = |error: &gimli::Error| {
            let note =
                || self.problems.note(format!("the debug information in {} is corrupt: {error}", self.path.display()));
            self.corrupt.get_or_init(note);
        };
        result.inspect_err(note).ok()
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    fn parse(&self, number: usize) -> Option<Box<Unit>> {
        Some(Box::new(Unit {
            number,
            header: self.check(self.dwarf.unit(self.slots.get(number)?.0.clone()))?,
            split: OnceLock::new(),
            language: OnceLock::new(),
            index: OnceLock::new(),
            files: OnceLock::new(),
            lines: OnceLock::new(),
        }))
    }

    pub fn unit(&self, number: usize) -> Option<UnitRef<'_>> {
        let unit = self.slots.get(number)?.1.get_or_init(|| self.parse(number)).as_ref()?;
        Some(UnitRef { units: self, unit })
    }

    fn first_compile_unit(&self) -> Option<usize> {
        let is_type =
            |header: &UnitHeader<Reader>| matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. });
        self.slots.iter().position(|(header, _)| !is_type(header))
    }

    pub fn split_unit(&self) -> Option<UnitRef<'_>> {
        self.unit(self.first_compile_unit()?)
    }

    /// The number of the unit around an offset in `.debug_info`.
    pub fn number_at(&self, offset: usize) -> Option<usize> {
        let before = |header: &UnitHeader<Reader>| header.debug_info_offset().is_some_and(|start| start.0 <= offset);
        self.slots.partition_point(|(header, _)| before(header)).checked_sub(1)
    }

    /// The unit whose part of `.debug_addr` has an offset.
    pub fn owner_of_address(&self, offset: usize) -> Option<usize> {
        let bases = self.address_bases.get_or_init(|| {
            let bases = (0..self.len()).filter_map(|number| Some((self.unit(number)?.unit.header.addr_base.0, number)));
            let mut bases: Vec<_> = bases.collect();
            bases.sort_unstable();
            bases
        });
        Some(bases[..bases.partition_point(|&(base, _)| base <= offset)].last()?.1)
    }

    pub fn is_big_endian(&self) -> bool {
        self.dwarf.debug_info.reader().endian().is_big_endian()
    }

    pub fn die_at(&self, offset: gimli::DebugInfoOffset) -> Option<Die<'_>> {
        let unit = self.unit(self.number_at(offset.0)?)?;
        unit.die(offset.to_unit_offset(&unit.unit.header)?)
    }

    pub fn type_with(&self, signature: DebugTypeSignature) -> Option<Die<'_>> {
        let &(number, offset) = self.type_units.get(&signature)?;
        self.unit(number)?.die(offset)
    }

    /// The contents of `.debug_aranges`, with unit numbers.
    pub fn listed_ranges(&self) -> Vec<(Range<u64>, usize)> {
        let mut ranges = Vec::new();
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let Some(number) = self.number_at(header.debug_info_offset().0) else { continue };
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.push((entry.range().begin..entry.range().end, number));
            }
        }
        ranges
    }
}

fn empty_dwarf(elf: &Elf) -> Dwarf<Reader> {
    let Ok(dwarf) = Dwarf::load(|_| Ok::<_, std::convert::Infallible>(elf.reader(Vec::new())));
    dwarf
}

impl<'a> UnitRef<'a> {
    pub fn gimli(self) -> gimli::UnitRef<'a, Reader> {
        self.unit.header.unit_ref(&self.units.dwarf)
    }

    pub fn die(self, offset: UnitOffset) -> Option<Die<'a>> {
        Some(Die::new(self, self.units.check(self.unit.header.entry(offset))?))
    }

    pub fn root(self) -> Option<Die<'a>> {
        self.die(self.unit.header.root_offset())
    }

    pub fn text(self, value: AttributeValue<Reader>) -> Option<String> {
        Some(bounded_text(&self.gimli().attr_string(value).ok()?))
    }

    /// Where the compiler ran.
    pub fn folder(self) -> String {
        bounded_text(self.unit.header.comp_dir.as_deref().unwrap_or_default())
    }

    pub fn language(self) -> Option<DwLang> {
        *self.unit.language.get_or_init(|| match self.root()?.value(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        })
    }

    pub fn index(self) -> &'a Index {
        self.unit.index.get_or_init(|| Index::read(self))
    }

    /// Full paths, by the numbers that attributes and line rows use.
    pub fn files(self) -> &'a [String] {
        self.unit.files.get_or_init(|| lines::files(self))
    }

    pub fn lines(self) -> &'a Lines {
        self.unit.lines.get_or_init(|| Lines::read(self))
    }

    pub fn source_at(self, address: u64) -> Option<(Option<String>, Option<u32>)> {
        let (file, line) = self.lines().at(address)?;
        Some((self.files().get(file).filter(|path| !path.is_empty()).cloned(), line))
    }
}
