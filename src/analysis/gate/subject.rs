//! What a baseline can know an access by, and the entry that is printed for it.
//!
//! A printed entry must be the same in the next run and after the next build, so it has no address, no offset in a cache
//! line, no array index and no hash. It must also be narrow, because whatever else it matches passes the gate unseen.
//!
//! | The data is | Its entry | Because |
//! |---|---|---|
//! | A global | `(global) slots[].count` | A function, a local variable or a type may have the same name |
//! | A field of the user's own type | `Slot.count` | That name means one thing in the whole program |
//! | Known by a local name, a generic type or a JDK class | `totals[] in count` | Other functions use that name for other data |
//! | Without a name | `(heap) in count` | The function alone would also match all the named data that it touches |
//! | Without a name, in code without symbols | `(heap) in app+0x1234` | The file alone would match everything in it |
//! | Any of the last three, in a library's function | None | `pthread_mutex_lock` would match every mutex |

use crate::field_path::{FieldPath, Step};
use crate::report::findings::Region;

/// Some data, and the code that touches it.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub field: Option<&'a FieldPath>,
    /// The field belongs to a library's class, whose objects serve many purposes.
    pub is_library_field: bool,
    pub region: Region,
    pub function: Option<&'a str>,
    /// The instruction, as `app+0x1234`.
    pub code: Option<&'a str>,
    /// The function is a library's, because its caller is not known.
    pub is_in_library: bool,
    /// From the start of the cache line. Entries may give it, but it is never printed.
    pub offset: Option<u64>,
}

/// Spells a name so that it survives as part of a line in a baseline, and in a terminal or the log of a CI job.
pub(super) fn spelled(name: &str) -> String {
    let mut text = String::new();
    for character in name.trim_matches(' ').chars() {
        let starts_word = text.is_empty() || text.ends_with(' ');
        match character {
            ' ' if starts_word => {}
            '#' if starts_word || text.ends_with('#') => text.extend(character.escape_unicode()),
            ':' if starts_word => text.extend(character.escape_unicode()),
            '`' => text.extend(character.escape_unicode()),
            '\\' | '\'' | '"' => text.push(character),
            _ => text.extend(character.escape_debug()),
        }
    }
    text
}

/// The name of a path, or one of its steps, as an entry has it.
pub(super) enum Part {
    Text(String),
    /// Any index or none, since another run may share other elements of the same array.
    Index,
}

pub(super) fn parts(path: &FieldPath) -> Vec<Part> {
    let name = path.enclosing().next().unwrap_or_default().to_string();
    // The index of a Java array goes into the brackets of its type.
    let is_indexed = matches!(path.steps().first(), Some(Step::Index(_)));
    let name =
        Part::Text(spelled(name.strip_suffix("[]").filter(|rest| is_indexed && !rest.is_empty()).unwrap_or(&name)));
    let steps = path.steps().iter().map(|step| match step {
        Step::Index(_) => Part::Index,
        Step::Member(_) | Step::Offset(_) => Part::Text(spelled(&step.to_string())),
    });
    [name].into_iter().chain(steps).collect()
}

/// Removes what a compiler or a runtime adds to a function's name as it sees fit: the suffix of a specialised copy, as
/// in `work.constprop.0`, and the address in the name of a JVM's hidden class.
fn as_in_source(function: &str) -> String {
    const COPIES: [&str; 6] = [".constprop.", ".isra.", ".part.", ".cold.", ".lto_priv.", ".llvm."];
    let is_numbered = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    let copies = COPIES.iter().filter_map(|mark| function.split_once(mark).filter(|(_, rest)| is_numbered(rest)));
    let name = copies.map(|(name, _)| name).min_by_key(|name| name.len()).unwrap_or(function);
    let plain = match name.split_once("/0x") {
        Some((class, rest)) => [class, rest.trim_start_matches(|digit: char| digit.is_ascii_hexdigit())].concat(),
        None => name.to_owned(),
    };
    // An entry needs some name after `in`.
    if plain.trim().is_empty() { function.to_owned() } else { plain }
}

/// `tests-874bd0dcb3f5a47f+0x1234` becomes `tests+0x1234`. Cargo changes that hash with the compiler and its flags.
fn without_cargo_hash(code: &str) -> String {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    let plain = code.rsplit_once('+').and_then(|(file, offset)| {
        let (name, _) = file.rsplit_once('-').filter(|(_, suffix)| is_hash(suffix))?;
        Some(format!("{name}+{offset}"))
    });
    plain.unwrap_or_else(|| code.to_owned())
}

impl Subject<'_> {
    /// The function, or else the instruction, as it is printed after `in`.
    pub(super) fn place(&self) -> Option<String> {
        let place = self.function.map(as_in_source).or_else(|| self.code.map(without_cargo_hash))?;
        Some(spelled(&place))
    }

    /// What stands for the data where it has no name, and comes before the name of a global.
    pub(super) fn stand_in(&self) -> &'static str {
        match self.region {
            Region::Global => "(global)",
            Region::Heap => "(heap)",
            Region::Stack => "(stack)",
            Region::Mapping => "(mapping)",
            Region::Kernel => "(kernel)",
            Region::Unknown => "(unknown)",
        }
    }

    fn is_global(&self) -> bool {
        matches!(self.region, Region::Global | Region::Kernel)
    }

    /// Whether the path means the same data in whichever function it appears.
    fn is_unique(&self, path: &FieldPath) -> bool {
        let is_generic = self.is_library_field || path.name.contains(['<', '[']);
        self.is_global() || !is_generic && path.members().next().is_some()
    }

    /// Returns the entry that accepts it, if there is one that is narrow enough. With `is_about_code`, the finding is
    /// a fault of the code that touches the data, so the entry always names that code.
    pub(super) fn entry(&self, is_about_code: bool) -> Option<String> {
        let text = |part| match part {
            Part::Text(text) => text,
            Part::Index => "[]".to_owned(),
        };
        let name = |path: &FieldPath| String::from_iter(parts(&path.clone().without_offset()).into_iter().map(text));
        let data = match self.field.map(name) {
            Some(name) if self.is_global() => format!("{} {name}", self.stand_in()),
            Some(name) => name,
            None => self.stand_in().to_owned(),
        };
        match (self.field.is_some_and(|path| self.is_unique(path)), self.place()) {
            (true, Some(place)) if is_about_code => Some(format!("{data} in {place}")),
            (true, _) => Some(data),
            (false, place) => place.filter(|_| !self.is_in_library).map(|place| format!("{data} in {place}")),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn on_heap<'a>(field: Option<&'a FieldPath>, function: &'a str) -> Subject<'a> {
        Subject {
            field,
            is_library_field: false,
            region: Region::Heap,
            function: Some(function),
            code: None,
            is_in_library: false,
            offset: Some(8),
        }
    }

    #[test]
    fn an_entry_has_nothing_that_moves_and_names_the_function_where_the_data_is_ambiguous() {
        let entry = |path: &str| on_heap(Some(&FieldPath::parse(path)), "work").entry(false).unwrap();
        assert_eq!(entry("Table.rows[3].hits"), "Table.rows[].hits");
        assert_eq!(entry("totals[2]"), "totals[] in work");
        assert_eq!(entry("Mutex<u64>.data"), "Mutex<u64>.data in work");
        let atomic = FieldPath::parse("AtomicLong.value");
        let of_jdk = Subject { is_library_field: true, ..on_heap(Some(&atomic), "work") };
        assert_eq!(of_jdk.entry(false).unwrap(), "AtomicLong.value in work");
        let array = FieldPath::new("long[]").then(Step::Index(Some(3)));
        assert_eq!(on_heap(Some(&array), "work").entry(false).unwrap(), "long[] in work");
        let untyped = FieldPath::parse("table+0x18");
        assert_eq!(
            Subject { region: Region::Global, ..on_heap(Some(&untyped), "work") }.entry(false).unwrap(),
            "(global) table"
        );
    }

    #[test]
    fn unnamed_data_goes_by_code_that_is_the_programs_own() {
        let entry = |function| on_heap(None, function).entry(false);
        assert_eq!(entry("work.isra.0.constprop.2").unwrap(), "(heap) in work");
        assert_eq!([".isra.0", "/0x7f"].map(|name| entry(name).unwrap()), ["(heap) in .isra.0", "(heap) in /0x7f"]);
        assert_eq!(entry("main.part.Sum").unwrap(), "(heap) in main.part.Sum");
        assert_eq!(entry("App$$Lambda/0x00007f2c.run").unwrap(), "(heap) in App$$Lambda.run");
        assert_eq!(Subject { is_in_library: true, ..on_heap(None, "pthread_mutex_lock") }.entry(false), None);
        let stripped = Subject { function: None, code: Some("my-tests-874bd0dcb3f5a47f+0x12"), ..on_heap(None, "") };
        assert_eq!(stripped.entry(false).unwrap(), "(heap) in my-tests+0x12");
    }
}
