//! The tables in which HotSpot describes its own structures.
//!
//! `libjvm.so` exports a pointer to each table, and variables that give the size of an entry and the offsets of its
//! columns. An entry without a name ends a table.

use std::fs::File;

use foldhash::HashMap;
use object::{Object, ObjectSymbol};

use super::memory::{Reader, is_address};
use crate::perfdata::jvm::Obstacle;
use crate::sys::SharedBytes;

/// The start of the name of every symbol that is needed.
pub const EXPORT_PREFIX: &str = "gHotSpotVM";
/// The real tables have about a thousand entries.
const MAX_ENTRIES: u64 = 1 << 14;
/// No structure that is read is larger, so a larger offset or size is damage.
const MAX_OFFSET: u64 = 1 << 16;

/// The addresses of the exported symbols in the process, by their whole names.
pub type Exports = HashMap<String, u64>;

/// `bias` is what the loader added to the library's addresses. The result is empty for any library but HotSpot's.
pub fn exports(library: &File, bias: u64) -> Exports {
    let Ok(bytes) = SharedBytes::map(library) else { return Exports::default() };
    let Ok(file) = object::File::parse(&*bytes) else { return Exports::default() };
    let export = |symbol: object::Symbol| {
        let name = symbol.name().ok().filter(|name| name.starts_with(EXPORT_PREFIX))?;
        Some((name.to_owned(), symbol.address().wrapping_add(bias)))
    };
    file.dynamic_symbols().filter_map(export).collect()
}

/// Fields are named `Type::field`.
#[derive(Default)]
pub struct Tables {
    offsets: HashMap<String, u64>,
    statics: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
    constants: HashMap<String, u64>,
}

struct Table<'a> {
    reader: &'a Reader,
    exports: &'a Exports,
    name: &'a str,
}

impl Table<'_> {
    fn variable(&self, suffix: &str) -> Option<u64> {
        self.reader.u64(*self.exports.get(&format!("{EXPORT_PREFIX}{}{suffix}", self.name))?, 0)
    }

    fn column(&self, name: &str) -> Option<u64> {
        self.variable(&format!("Entry{name}Offset"))
    }

    /// The address of each entry, with its text in the column that ends the table.
    fn entries(&self, name_column: &str) -> Option<impl Iterator<Item = (u64, String)>> {
        let first = self.variable("s").filter(|&first| is_address(first))?;
        let stride = self.variable("EntryArrayStride").filter(|stride| (8..=256).contains(stride))?;
        let column = self.column(name_column)?;
        let named = move |entry| Some((entry, self.reader.text(self.reader.pointer(entry, column)?)?));
        Some((0..MAX_ENTRIES).map(move |index| first + index * stride).map_while(named))
    }
}

impl Tables {
    /// `None` until the library has been loaded and initialised.
    pub fn read(reader: &Reader, exports: &Exports) -> Option<Self> {
        let (table, mut tables) = (|name| Table { reader, exports, name }, Self::default());
        let fields = table("Struct");
        let [name, is_static, offset, address] =
            ["FieldName", "IsStatic", "Offset", "Address"].map(|column| fields.column(column));
        for (entry, owner) in fields.entries("TypeName")? {
            let name = format!("{owner}::{}", reader.text(reader.pointer(entry, name?)?)?);
            match reader.u32(entry, is_static?)? {
                0 => tables.offsets.insert(name, reader.u64(entry, offset?)?),
                _ => tables.statics.insert(name, reader.u64(entry, address?)?),
            };
        }
        let types = table("Type");
        let size = types.column("Size")?;
        for (entry, name) in types.entries("TypeName")? {
            tables.sizes.insert(name, reader.u64(entry, size)?);
        }
        for constants in [table("IntConstant"), table("LongConstant")] {
            // Every constant that is used fits in the low half of a long one.
            let value = constants.column("Value")?;
            for (entry, name) in constants.entries("Name")? {
                tables.constants.insert(name, reader.u32(entry, value)?.into());
            }
        }
        Some(tables)
    }

    pub fn offset(&self, names: &str) -> Result<u64, Obstacle> {
        first_of(&self.offsets, names, |offset| offset < MAX_OFFSET)
    }

    pub fn address(&self, names: &str) -> Result<u64, Obstacle> {
        first_of(&self.statics, names, is_address)
    }

    pub fn size(&self, names: &str) -> Result<u64, Obstacle> {
        first_of(&self.sizes, names, |size| (1..MAX_OFFSET).contains(&size))
    }

    pub fn constant(&self, names: &str) -> Result<u64, Obstacle> {
        first_of(&self.constants, names, |_| true)
    }
}

/// `names` lists the names that an entry has had in different releases, with `|` between them.
fn first_of(table: &HashMap<String, u64>, names: &str, is_sound: fn(u64) -> bool) -> Result<u64, Obstacle> {
    let found = names.split('|').find_map(|name| table.get(name).copied()).filter(|&value| is_sound(value));
    found.ok_or_else(|| Obstacle::Lacks(names.split('|').next().unwrap_or(names).to_owned()))
}
