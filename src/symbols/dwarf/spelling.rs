//! Writes a DWARF type as the source does.
//!
//! A C type is a chain of entries, from the outermost operator to a named type: `char *names[4]` is an array, of
//! pointers, to `char`. It is written from the named type outwards. A pointer adds `*` on the left of the declared name,
//! and an array or a function adds its brackets on the right. Since brackets bind more tightly, a pointer to an array or
//! to a function needs parentheses.
//!
//! rustc and Go's compiler put the whole spelling into the name of nearly every type.

use gimli::constants as dw;

use super::Die;
use super::types::lengths_of;
use crate::symbols::{Language, Spelling};

/// The most entries that are read for one type. A corrupt file can have a loop.
const MAX_ENTRIES: usize = 256;

pub fn spelling(die: &Die<'_>, language: Language) -> Option<Spelling> {
    let mut speller = Speller { language, entries_left: MAX_ENTRIES };
    match language {
        Language::C | Language::Cpp => speller.c_type(Some(die.clone())),
        Language::Rust => Some(named(speller.rust_type(die)?)),
        _ => die.name().map(named),
    }
}

fn named(name: String) -> Spelling {
    Spelling { before: name, ..Spelling::default() }
}

struct Speller {
    language: Language,
    entries_left: usize,
}

impl Speller {
    fn rust_type(&mut self, die: &Die<'_>) -> Option<String> {
        self.entries_left = self.entries_left.checked_sub(1)?;
        if die.tag() != dw::DW_TAG_array_type {
            return die.qualified_name();
        }
        let element = self.rust_type(&die.reference(dw::DW_AT_type)?)?;
        lengths_of(die).into_iter().rev().try_fold(element, |inner, length| Some(format!("[{inner}; {}]", length?)))
    }

    /// DWARF has no entry for `void`.
    fn c_type(&mut self, die: Option<Die<'_>>) -> Option<Spelling> {
        self.entries_left = self.entries_left.checked_sub(1)?;
        let Some(die) = die else { return Some(named("void".to_owned())) };
        let inner = die.reference(dw::DW_AT_type);
        match die.tag() {
            dw::DW_TAG_const_type => Some(qualified(self.c_type(inner)?, "const")),
            dw::DW_TAG_volatile_type => Some(qualified(self.c_type(inner)?, "volatile")),
            dw::DW_TAG_atomic_type => Some(qualified(self.c_type(inner)?, "_Atomic")),
            dw::DW_TAG_restrict_type => Some(qualified(self.c_type(inner)?, "__restrict")),
            dw::DW_TAG_pointer_type => pointer(self.c_type(inner)?, "*"),
            dw::DW_TAG_reference_type => pointer(self.c_type(inner)?, "&"),
            dw::DW_TAG_rvalue_reference_type => pointer(self.c_type(inner)?, "&&"),
            dw::DW_TAG_array_type if !die.has(dw::DW_AT_GNU_vector) => {
                let element = self.c_type(inner)?;
                let brackets = |length: Option<u64>| length.map_or("[]".to_owned(), |length| format!("[{length}]"));
                let after = lengths_of(&die).into_iter().map(brackets).collect::<String>() + &element.after;
                Some(Spelling { after, ..element })
            }
            dw::DW_TAG_subroutine_type => {
                let result = self.c_type(inner).filter(|result| !result.is_inline)?;
                Some(Spelling { after: format!("({}){}", self.parameters(&die)?, result.after), ..result })
            }
            // Clang gives all complex types one name.
            dw::DW_TAG_base_type if die.name()? == "complex" => match die.number(dw::DW_AT_byte_size)? {
                8 => Some(named("_Complex float".to_owned())),
                16 => Some(named("_Complex double".to_owned())),
                _ => None,
            },
            dw::DW_TAG_base_type => Some(named(usual_name(&die.name()?))),
            dw::DW_TAG_typedef | dw::DW_TAG_unspecified_type => self.scoped_name(&die).map(named),
            _ if die.has(dw::DW_AT_signature) => self.c_type(Some(die.reference(dw::DW_AT_signature)?)),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => self.tagged(&die, "struct"),
            dw::DW_TAG_union_type => self.tagged(&die, "union"),
            dw::DW_TAG_enumeration_type => self.tagged(&die, "enum").filter(|spelling| !spelling.is_inline),
            _ => None,
        }
    }

    fn tagged(&self, die: &Die<'_>, keyword: &str) -> Option<Spelling> {
        match (die.name(), self.language) {
            (None, _) => Some(Spelling { is_inline: true, ..Spelling::default() }),
            (Some(name), Language::C) => Some(named(format!("{keyword} {name}"))),
            _ => self.scoped_name(die).map(named),
        }
    }

    /// The name with its namespaces and classes. A type that is local to a function is used only there, so the function
    /// is left out.
    fn scoped_name(&self, die: &Die<'_>) -> Option<String> {
        let mut name = die.name()?;
        if self.language == Language::Cpp {
            let is_named_scope = |scope: &Die| scope.tag() != dw::DW_TAG_subprogram && !scope.is_inner_scope();
            let is_inline = |scope: &Die| scope.has(dw::DW_AT_export_symbols);
            for scope in die.enclosing().take_while(is_named_scope).filter(|scope| !is_inline(scope)) {
                name = scope.name().map_or(name.clone(), |scope| format!("{scope}::{name}"));
            }
        }
        let name = name.replace("(anonymous namespace)::", "");
        let unwritable = ["<lambda", "(lambda", "<unnamed", "(unnamed", ")::"];
        (!unwritable.iter().any(|mark| name.contains(mark))).then_some(name)
    }

    fn parameters(&mut self, function: &Die<'_>) -> Option<String> {
        let is_prototype = self.language == Language::Cpp || function.has(dw::DW_AT_prototyped);
        let mut parameters = Vec::new();
        for child in function.children().take(MAX_ENTRIES).filter(|_| is_prototype) {
            if child.tag() == dw::DW_TAG_unspecified_parameters {
                parameters.push("...".to_owned());
            } else {
                let parameter = self.c_type(child.reference(dw::DW_AT_type)).filter(|kind| !kind.is_inline)?;
                parameters.push(parameter.before + &parameter.after);
            }
        }
        let needs_void = parameters.is_empty() && is_prototype && self.language == Language::C;
        Some(if needs_void { "void".to_owned() } else { parameters.join(", ") })
    }
}

fn pointer(target: Spelling, operator: &str) -> Option<Spelling> {
    let space = if target.before.ends_with(['*', '&']) { "" } else { " " };
    let (open, close) = if target.after.starts_with(['[', '(']) { ("(", ")") } else { ("", "") };
    (!target.is_inline).then(|| Spelling {
        before: format!("{}{space}{open}{operator}", target.before),
        after: format!("{close}{}", target.after),
        is_inline: false,
    })
}

/// A pointer's qualifiers follow its `*`, and any other type's come first. gcc states those of an array twice: on the
/// array, and on its elements.
fn qualified(inner: Spelling, qualifier: &str) -> Spelling {
    let outside_arguments = inner.before.rfind('>').map_or(0, |end| end + 1);
    let before = match inner.before[outside_arguments..].rsplit_once(['*', '&']) {
        Some((_, present)) if present.contains(qualifier) => return inner,
        Some((_, "")) => format!("{}{qualifier}", inner.before),
        Some(_) => format!("{} {qualifier}", inner.before),
        None if inner.before.split(' ').take_while(|word| !word.contains('<')).any(|word| word == qualifier) => {
            return inner;
        }
        None => format!("{qualifier} {}", inner.before).trim_end().to_owned(),
    };
    Spelling { before, ..inner }
}

/// gcc has its own order for the words of a type, such as `long unsigned int`.
fn usual_name(name: &str) -> String {
    let words: Vec<&str> = name.split(' ').collect();
    let has = |word| words.contains(&word);
    let is_needed = |word: &&str| *word != "unsigned" && (*word != "int" || !has("long") && !has("short"));
    let rest = words.iter().copied().filter(is_needed).map(|word| if word == "complex" { "_Complex" } else { word });
    has("unsigned").then_some("unsigned").into_iter().chain(rest).collect::<Vec<_>>().join(" ")
}
