//! Reads a binary's DWARF debug information: its functions, source lines, variables and types.
//!
//! DWARF is divided into *units*, usually one for each compiled file, and each is a tree of *entries* (DIEs). The units
//! may be in the binary, in a separate debug file, in a file that `dwz` shares between binaries, or in split `.dwo` and
//! `.dwp` files, for which the binary has only *skeleton* units. [`DebugInfo`] hides where they are.
//!
//! A unit is parsed only when something in it is asked for. `.debug_aranges` says which unit covers an address.

mod die;
mod index;
mod layouts;
mod lines;
mod location;
mod openmp;
mod source;
mod spelling;
mod types;
mod units;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::{HashMap, HashSet};
use gimli::{DwarfPackage, constants as dw};

pub use self::die::{Die, DieId};
pub use self::layouts::Layouts;
pub use self::location::{Base, Piece, Role};
pub use self::types::{Member, Type};
use self::units::{Unit, UnitFile, UnitRef, Units};
use self::variables::Static;
pub use self::variables::{Local, locals};
use super::elf::{Elf, Reader};
use super::locate::FileFinder;
use super::ranges::RangeMap;
use super::{Frame, Language};

/// The deepest nesting of blocks and inlined calls that is followed.
const MAX_SCOPES: usize = 256;
/// How many definitions are kept for one name of a struct.
const MAX_NAMESAKES: usize = 32;

pub struct DebugInfo {
    main: Units,
    binary: PathBuf,
    finder: FileFinder,
    /// The units that `.debug_aranges` lists, by their code.
    listed: RangeMap<usize>,
    /// The rest, which have to be opened to learn what they cover.
    unlisted: OnceLock<RangeMap<usize>>,
    package: OnceLock<Option<DwarfPackage<Reader>>>,
    /// By the start of their symbols.
    hinted_statics: Mutex<HashMap<u64, Option<Static>>>,
    /// By address.
    all_statics: OnceLock<Vec<Static>>,
    /// By unqualified name.
    records: OnceLock<HashMap<String, Vec<DieId>>>,
    /// For each OpenMP region that had to be searched for, the function that holds it.
    region_parents: Mutex<HashMap<DieId, Option<String>>>,
}

impl DebugInfo {
    pub fn load(elf: &Elf, binary: &Path, finder: &FileFinder) -> Option<Self> {
        if !elf.has_section(".debug_info") {
            return None;
        }
        let shared = finder.shared_debug_file(elf);
        let shared = shared.map(|elf| Arc::new(Units::load(&elf, UnitFile::Shared, None, &finder.problems)));
        let main = Units::load(elf, UnitFile::Main, shared, &finder.problems);
        let listed = RangeMap::new(main.listed_ranges());
        let (binary, finder) = (binary.to_owned(), finder.clone());
        Some(Self {
            main,
            binary,
            finder,
            listed,
            unlisted: OnceLock::new(),
            package: OnceLock::new(),
            hinted_statics: Mutex::default(),
            all_statics: OnceLock::new(),
            records: OnceLock::new(),
            region_parents: Mutex::default(),
        })
    }

    /// The units of the main file that claim an address. Several do where the linker merged their functions.
    fn units_at(&self, address: u64) -> Vec<usize> {
        let listed: Vec<usize> = self.listed.at(address).collect();
        if !listed.is_empty() {
            return listed;
        }
        let unlisted = self.unlisted.get_or_init(|| {
            let listed: HashSet<usize> = self.listed.values().collect();
            let units = (0..self.main.len()).filter(|number| !listed.contains(number));
            let roots = units.filter_map(|number| Some((number, self.main.unit(number)?.root()?)));
            RangeMap::new(roots.flat_map(|(number, root)| root.ranges().into_iter().map(move |range| (range, number))))
        });
        unlisted.at(address).collect()
    }

    /// Returns the unit that holds a main unit's entries. That is the unit itself, or its split unit if it is a
    /// skeleton.
    fn full_unit(&self, number: usize) -> Option<UnitRef<'_>> {
        let unit = self.main.unit(number)?;
        Some(self.split_units(unit).and_then(Units::split_unit).unwrap_or(unit))
    }

    fn full_units(&self) -> impl Iterator<Item = UnitRef<'_>> {
        (0..self.main.len()).filter_map(|number| self.full_unit(number))
    }

    pub fn die(&self, id: DieId) -> Option<Die<'_>> {
        let units = match id.source {
            UnitFile::Main => &self.main,
            UnitFile::Shared => self.main.shared.as_ref()?,
            UnitFile::Split(skeleton) => self.split_units(self.main.unit(skeleton)?)?,
        };
        units.unit(id.unit)?.die(gimli::UnitOffset(id.offset))
    }

    /// Finds the definition of a type that is only declared here. Compilers describe a class in full in only some of
    /// the units that use it.
    fn definition_of(&self, declaration: &Die<'_>) -> Option<Die<'_>> {
        let records = self.records.get_or_init(|| {
            let shared =
                self.main.shared.iter().flat_map(|units| (0..units.len()).filter_map(|number| units.unit(number)));
            let mut records: HashMap<String, Vec<DieId>> = HashMap::default();
            for unit in self.full_units().chain(shared) {
                for record in unit.index().records.iter().filter_map(|&offset| unit.die(offset)) {
                    let Some(name) = record.name() else { continue };
                    let namesakes = records.entry(name).or_default();
                    namesakes.extend((namesakes.len() < MAX_NAMESAKES).then(|| record.id()));
                }
            }
            records
        });
        let name = declaration.qualified_name();
        let namesakes = records.get(&declaration.name()?)?.iter().filter_map(|&id| self.die(id));
        let mut definitions = namesakes.filter(|record| record.qualified_name() == name);
        // In C, different files may define different structs with one name. If their sizes differ, none is chosen.
        let first = definitions.next()?;
        definitions.all(|other| other.number(dw::DW_AT_byte_size) == first.number(dw::DW_AT_byte_size)).then_some(first)
    }

    fn split_units<'a>(&'a self, skeleton: UnitRef<'a>) -> Option<&'a Units> {
        let Unit { header, split, .. } = skeleton.unit;
        let id = header.dwo_id?;
        let find = || {
            let package = self.package.get_or_init(|| self.finder.packages(&self.binary).find_map(units::package));
            let packed = package.as_ref().and_then(|package| package.find_cu(id, &self.main.dwarf).ok()?);
            if let Some(units) = packed.and_then(|dwarf| Units::split(dwarf, &self.binary, skeleton)) {
                return Some(Box::new(units));
            }
            let name = skeleton.text(header.dwo_name().ok()??)?;
            let path = Path::new(&skeleton.folder()).join(name);
            let units = self.finder.split_files(&self.binary, &path).find_map(|elf| Units::load_split(&elf, skeleton));
            if units.is_none() {
                self.finder.problems.note(format!("the debug file {} is missing, or another build", path.display()));
            }
            units.map(Box::new)
        };
        split.get_or_init(find).as_deref()
    }

    /// The function whose code is at an address.
    pub fn function_at(&self, address: u64) -> Option<Die<'_>> {
        self.units_at(address).into_iter().find_map(|number| {
            let unit = self.full_unit(number)?;
            unit.die(unit.index().functions.at(address).next()?)
        })
    }

    pub fn language(&self, address: u64) -> Option<Language> {
        match self.function_at(address) {
            Some(function) => function.language(),
            None => self.full_unit(*self.units_at(address).first()?)?.root()?.language(),
        }
    }

    /// The function at an address, and then the calls that are inlined there, outermost first.
    fn calls_at(&self, address: u64) -> Vec<Die<'_>> {
        let scopes = std::iter::successors(self.function_at(address), |scope| inner_scope(scope, address));
        scopes.take(MAX_SCOPES).filter(|scope| scope.tag() != dw::DW_TAG_lexical_block).collect()
    }

    /// Whether a function has the parameters of a C thread's start routine.
    pub fn takes_only_void_pointer(&self, function: &Die<'_>) -> bool {
        let mut parameters = function.children().filter(|child| child.tag() == dw::DW_TAG_formal_parameter);
        let first = parameters.next().and_then(|parameter| Type::of(self, &parameter));
        first.is_some_and(|kind| kind.is_pointer() && kind.inner().is_none()) && parameters.next().is_none()
    }

    /// Innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let mut units = self.units_at(address).into_iter().filter_map(|number| self.main.unit(number));
        let (mut file, mut line) = units.find_map(|unit| unit.source_at(address)).unwrap_or_default();
        let calls = self.calls_at(address);
        if calls.is_empty() {
            return file.map(|file| Frame { file: Some(file), line, ..Frame::default() }).into_iter().collect();
        }
        let frame = |call: &Die| {
            let frame =
                Frame { function: self.readable_name(call, address), file: file.take(), line, is_library: false };
            file = call.file(dw::DW_AT_call_file).map(str::to_owned);
            line = call.number(dw::DW_AT_call_line).and_then(|line| line.try_into().ok()).filter(|&line| line != 0);
            frame
        };
        calls.iter().rev().map(frame).collect()
    }
}

/// The block or inlined call directly inside `scope` that holds an address.
fn inner_scope<'a>(scope: &Die<'a>, address: u64) -> Option<Die<'a>> {
    let holds = |scope: &Die| scope.is_inner_scope() && scope.ranges().iter().any(|range| range.contains(&address));
    // A block with no addresses of its own can still have calls in it.
    let is_bare = |block: &Die| block.tag() == dw::DW_TAG_lexical_block && block.ranges().is_empty();
    scope
        .children()
        .find_map(|child| if is_bare(&child) { child.children().find(holds) } else { Some(child).filter(holds) })
}
