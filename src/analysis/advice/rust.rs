//! Advice and declarations for Rust.
//!
//! Rust's compiler orders the fields of a struct as it likes, unless the struct has `repr(C)`. So every declaration that
//! depends on an order has that attribute. Only a whole type can be aligned, so fields are kept apart by padding.
//!
//! Fields are quoted from the source if it is at hand. Otherwise they are written from the debug information, which
//! gives each type by its private path and has no lifetimes. That works for the standard library's types and for the
//! crate's own.

use super::draft::{Draft, Entry, RUST_PADDING_UNIT};
use super::original::{self, Grammar, Original};
use super::words::{capitalised, is_in_name, last_identifier, listed, replace_runs, without_default_arguments};
use super::{Aligns, Dialect, Struct, Syntax, Target};
use crate::report::declaration::Form;
use crate::symbols::source_text::Sources;
use crate::symbols::{Access, Contents, Layout, Member};

const DEFAULT_ARGUMENTS: [&str; 2] = ["alloc::alloc::Global", "std::hash::random::RandomState"];
const PRELUDE: [&str; 4] = ["alloc::boxed::Box", "alloc::string::String", "alloc::vec::Vec", "core::option::Option"];
/// The modules of the standard library that are public, besides those at its top.
const INNER_MODULES: [&str; 3] = ["atomic", "mpsc", "fd"];

pub const GRAMMAR: Grammar = Grammar { keyword: "struct", brackets: "()[]{}<>", separators: &[','], fields };

fn fields(text: &str) -> Option<Vec<(String, String)>> {
    let is_single = |&(at, _): &(usize, &str)| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
    let before = text[..text.match_indices(':').find(is_single)?.0].trim_end();
    Some(vec![(before[before.trim_end_matches(is_in_name).len()..].to_owned(), text.to_owned())])
}

pub struct Rust;

impl Dialect for Rust {
    fn how_to_separate(&self, target: Target, line_size: u64) -> String {
        match target {
            Target::Struct => self.how_to_align(line_size),
            Target::Section => format!("with padding in a `#[repr(C, align({line_size}))]` struct"),
            _ => format!("in a `#[repr(align({line_size}))]` wrapper such as `crossbeam_utils::CachePadded`"),
        }
    }

    fn how_to_align(&self, alignment: u64) -> String {
        format!("with `#[repr(align({alignment}))]` on the type")
    }

    fn syntax(&self) -> Option<&dyn Syntax> {
        Some(self)
    }
}

fn rewrite_paths(spelling: &str, rewrite: impl Fn(&str) -> Option<String>) -> Option<String> {
    replace_runs(
        &without_default_arguments(spelling, &DEFAULT_ARGUMENTS),
        |letter| letter == ':' || is_in_name(letter),
        rewrite,
    )
}

/// A path by which code in the module `home` can reach a type, whatever it imports. The public paths of another crate's
/// types are not known.
fn public_path(path: &str, home: Option<&str>) -> Option<String> {
    let Some((module, name)) = path.rsplit_once("::") else { return Some(path.to_owned()) };
    let modules: Vec<&str> = module.split("::").collect();
    match modules[..] {
        _ if PRELUDE.contains(&path) || Some(module) == home => Some(name.to_owned()),
        ["core" | "alloc" | "std", top, inner, ..] if INNER_MODULES.contains(&inner) => {
            Some(format!("std::{top}::{inner}::{name}"))
        }
        ["core" | "alloc" | "std", top, ..] if !["os", "sys", "ops"].contains(&top) || name.starts_with("Range") => {
            Some(format!("std::{top}::{name}"))
        }
        [own, ..] if home?.split("::").next() == Some(own) => Some(format!("crate{}", &path[own.len()..])),
        _ => None,
    }
}

/// Whether a type holds a reference, and so has a lifetime that the debug information does not give.
fn borrows(layout: &Layout, budget: &mut usize) -> bool {
    *budget = budget.saturating_sub(1);
    let is_vtable = |member: &&Member| member.name.as_deref() == Some("vtable");
    *budget == 0
        || layout.name.as_ref().is_some_and(|name| name.contains('&'))
        || match &layout.contents {
            Contents::Array { element, .. } => borrows(element, budget),
            Contents::Record(record) => {
                record.members.iter().filter(|own| !is_vtable(own)).any(|own| borrows(&own.layout, budget))
            }
            _ => false,
        }
}

fn field_type(layout: &Layout, home: Option<&str>) -> Option<String> {
    let spelling = &layout.source.spelling.as_ref()?.before;
    let is_writable = !spelling.contains('{') && !borrows(layout, &mut 4096);
    let text = rewrite_paths(spelling, |path| public_path(path, home)).filter(|_| is_writable)?;
    // Newer compilers describe `AtomicU64` as `Atomic<u64>`, which stable Rust may not write.
    let integers = ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "usize", "isize"];
    let text = integers
        .iter()
        .fold(text, |text, name| text.replace(&format!("::Atomic<{name}>"), &format!("::Atomic{}", capitalised(name))));
    (!text.contains("::Atomic<")).then_some(text)
}

fn visibility(access: Option<Access>) -> &'static str {
    match access {
        Some(Access::Public) => "pub ",
        Some(Access::Protected) => "pub(crate) ",
        Some(Access::Private) | None => "",
    }
}

fn is_tuple(of: &Struct<'_>) -> bool {
    of.members[0].name.as_deref() == Some("__0")
}

/// The module that a type is defined in.
fn module_of(layout: &Layout) -> Option<&str> {
    Some(layout.source.spelling.as_ref()?.before.split('<').next()?.rsplit_once("::")?.0)
}

impl Syntax for Rust {
    fn name(&self) -> &'static str {
        "Rust"
    }

    fn aligns(&self) -> Aligns {
        Aligns::WholeTypes
    }

    fn type_name(&self, layout: &Layout) -> Option<String> {
        rewrite_paths(&layout.source.spelling.as_ref()?.before, |path| path.rsplit("::").next().map(str::to_owned))
    }

    fn new_name(&self, stem: &str, suffix: &str) -> String {
        capitalised(last_identifier(stem)) + &capitalised(suffix)
    }

    fn original(&self, of: &Struct<'_>, files: &[String], sources: &mut Sources) -> Option<Original> {
        original::search(of, last_identifier(of.definition.tag.as_ref()?), &GRAMMAR, files, sources)
    }

    fn write(&self, draft: &Draft<'_>, original: Option<&Original>, form: &mut Form) -> Option<String> {
        let (of, old_name) = (draft.of, last_identifier(draft.of.definition.tag.as_ref()?));
        let name = draft.new_name.as_deref().unwrap_or(old_name);
        let has_parameters = original.map_or(of.definition.is_generic, |found| found.head.contains('<'));
        // A tuple's fields are named by their positions, and each part of a split would have to use every parameter.
        if of.definition.tag.as_ref()?.starts_with('(')
            || is_tuple(of) && !draft.is_order_free
            || has_parameters && (original.is_none() || draft.members().count() < of.members.len())
        {
            return None;
        }
        let head = match original {
            Some(found) => found.head.replacen(&format!("struct {old_name}"), &format!("struct {name}"), 1),
            None => format!("{}struct {name}", visibility(of.definition.access)),
        };
        let hints = (!draft.is_order_free)
            .then(|| "C".to_owned())
            .into_iter()
            .chain(draft.alignment.map(|bytes| format!("align({bytes})")));
        let (open, close) = if is_tuple(of) { ("(", ");") } else { (" {", "}") };
        let mut text = format!("#[repr({})]\n{head}{open}\n", hints.collect::<Vec<_>>().join(", "));
        let mut paddings = draft.paddings().into_iter();
        for entry in &draft.entries {
            text += &match (entry, original) {
                (Entry::Padding(_), _) => {
                    let (name, bytes) = paddings.next()?;
                    let widest =
                        draft.members().filter_map(|member| member.source.access).min_by_key(|&access| access as u8);
                    format!("    {}{name}: [u64; {}],\n", visibility(widest), bytes / RUST_PADDING_UNIT)
                }
                (Entry::Member(member, _), Some(found)) => found.members.get(member.name.as_ref()?)?.lines(","),
                (Entry::Member(member, _), None) => {
                    let label = if is_tuple(of) { String::new() } else { format!("{}: ", member.name.as_ref()?) };
                    // A new type is added to whichever module has the array, so it reaches the crate's types from the root.
                    let home = if *form == Form::New { None } else { module_of(of.layout) };
                    format!("    {}{label}{},\n", visibility(member.source.access), field_type(&member.layout, home)?)
                }
            };
        }
        Some(text + close + "\n")
    }

    fn steps(&self, draft: &Draft<'_>, original: Option<&Original>) -> Vec<String> {
        let mut steps = Vec::new();
        let fields: Vec<String> = draft
            .paddings()
            .iter()
            .map(|(name, bytes)| format!("{name}: [0; {}]", bytes / RUST_PADDING_UNIT))
            .collect();
        if !fields.is_empty() {
            let name = draft.new_name.as_ref().unwrap_or(&draft.of.name);
            steps.push(format!("Add {} wherever a `{}` is built.", listed(&fields), last_identifier(name)));
        }
        if let Some(name) = draft.new_name.as_ref().filter(|_| draft.members().count() < draft.of.members.len()) {
            steps.push(format!(
                "Give `{name}` the same `derive` as `{}`, and build one of each for every element.",
                draft.of.name
            ));
        } else if draft.new_name.is_none() && !draft.is_order_free && draft.members().count() == draft.of.members.len()
        {
            steps.push("Without `repr(C)`, the compiler would be free to put the fields in another order.".to_owned());
        }
        if draft.new_name.is_none() && original.is_none() && !is_tuple(draft.of) {
            steps.push("Keep any attributes and `pub` that the fields have.".to_owned());
        }
        steps
    }
}
