//! Says how to change the layout of a program's data, in the program's own language. `c2c` and `mem` both use it.
//!
//! The caller decides *what* should change, as a [`Plan`]: which members go together, in what order, and what has to
//! start a cache line. This module works out *how*, in three steps.
//!
//! 1. `draft` turns the plan into a list of members, with alignments or with padding, whichever the language has.
//! 2. `offsets` computes where the compiler will put each of them.
//! 3. The language's [`Dialect`] writes the declaration.
//!
//! A declaration that does not compile, or that changes what the program means, is worse than none. So `offsets` first
//! lays out the struct as it is today, and a proposal is made only if that agrees with the debug information. This one
//! test rules out packed structs, unnamed bit fields, virtual bases and whatever else the model lacks. A dialect then
//! writes only what it can reproduce, and the caller falls back on an instruction in words.
//!
//! To support another language, add a file with its [`Dialect`], and a line to [`dialect`].

mod c;
mod draft;
mod go;
pub mod hot_struct;
mod offsets;
mod original;
mod rust;
#[cfg(test)]
mod tests;
pub mod words;

use std::path::Path;
use std::sync::Arc;

use self::draft::Draft;
pub use self::draft::{Plan, Struct};
pub use self::offsets::present_layout;
use self::original::Original;
#[cfg(any(test, fuzzing))]
pub use self::original::quote_in_each_language;
use crate::program::{Location, Program, Symbolizer};
use crate::report::declaration::{Declaration, Form, StructLayout};
use crate::report::findings::Region;
use crate::sorting::SortedSet;
use crate::symbols::source_text::Sources;
use crate::symbols::{Language, Layout, Place, Spelling};

/// The most instructions whose source files are searched for one definition.
const MAX_INSTRUCTIONS: usize = 512;

/// What is to get a cache line of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A member of a struct or class.
    Member,
    /// The first of a group of members, where the report also prints the struct's new declaration.
    Section,
    /// A static or local variable.
    Variable,
    /// Every object of a struct or class that the user can change.
    Struct,
    /// Each element of an array whose element type the user cannot change, or data of which nothing is known.
    Element,
}

/// The words and the syntax of one language. Every method has a default that suits a language of which nothing is
/// known, so a dialect gives only what it has to say.
pub trait Dialect {
    /// How to keep the target apart from its neighbours, as a phrase that completes "give it a cache line of its own,".
    fn how_to_separate(&self, _: Target, line_size: u64) -> String {
        format!("with {line_size} bytes of padding between them")
    }

    /// How to make each object of a struct start at a multiple of `alignment`, as a phrase like that above.
    fn how_to_align(&self, _alignment: u64) -> String {
        "by padding it".to_owned()
    }

    /// A sentence on how to get memory that keeps an alignment, if the language leaves that to the programmer.
    /// `element` is the type that is allocated, as the source spells it.
    fn allocation(&self, _: Region, _element: Option<&str>, _alignment: u64) -> Option<String> {
        None
    }

    /// `None` for a language whose declarations cannot be written.
    fn syntax(&self) -> Option<&dyn Syntax> {
        None
    }
}

/// What the source of a language can align.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aligns {
    Members,
    WholeTypes,
    Nothing,
}

/// Writes the declarations of one language.
pub trait Syntax {
    fn name(&self) -> &'static str;

    fn aligns(&self) -> Aligns;

    /// The name of a type as a sentence or a table gives it, such as `struct order`.
    fn type_name(&self, layout: &Layout) -> Option<String>;

    /// The name of a struct's definition, which has none of the qualifiers that one use of it may have.
    fn record_name(&self, layout: &Layout) -> Option<String> {
        self.type_name(layout)
    }

    /// A name for a new type, from words such as `totals` and `slot`.
    fn new_name(&self, stem: &str, suffix: &str) -> String;

    /// A name for a new variable, from words such as `sessions` and `cold`.
    fn new_variable(&self, stem: &str, suffix: &str) -> String {
        format!("{stem}_{suffix}")
    }

    /// Reads from the source what the debug information leaves out. `files` may hold the definition.
    fn original(&self, of: &Struct<'_>, files: &[String], sources: &mut Sources) -> Option<Original>;

    /// Returns the text, or `None` if it might not compile. It may lower `form` from `Whole` to `Members`.
    fn write(&self, draft: &Draft<'_>, original: Option<&Original>, form: &mut Form) -> Option<String>;

    /// What else has to change with the declaration.
    fn steps(&self, draft: &Draft<'_>, original: Option<&Original>) -> Vec<String>;
}

struct Unknown;

impl Dialect for Unknown {}

pub fn dialect(language: Option<Language>) -> &'static dyn Dialect {
    match language {
        Some(Language::C) => &c::C,
        Some(Language::Cpp) => &c::CPP,
        Some(Language::Rust) => &rust::Rust,
        Some(Language::Go) => &go::Go,
        _ => &Unknown,
    }
}

/// The name of a type as its language writes it in a sentence.
pub fn type_name(layout: &Layout) -> Option<String> {
    dialect(layout.language).syntax().and_then(|syntax| syntax.type_name(layout)).or_else(|| layout.name.clone())
}

/// Like [`type_name`], without qualifiers. It is `None` for a struct that has no name.
pub fn record_name(layout: &Layout) -> Option<String> {
    let name = dialect(layout.language).syntax().and_then(|syntax| syntax.record_name(layout));
    name.or_else(|| layout.name.clone()).filter(|name| !name.starts_with("struct {"))
}

/// Each unit of a program describes a type again, and so does each use of it with other qualifiers.
pub fn is_same_type(one: &Layout, other: &Layout) -> bool {
    let members = |layout: &Layout| layout.record().map(|record| record.members.len());
    (&one.name, one.size, &one.source.place, members(one))
        == (&other.name, other.size, &other.source.place, members(other))
}

/// The user's own source files that some instructions were compiled from.
pub fn source_files(symbolizer: &Symbolizer, code: impl Iterator<Item = Location>) -> Vec<String> {
    let frames = code.take(MAX_INSTRUCTIONS).flat_map(|code| symbolizer.frames(code).unwrap_or_default());
    let files: SortedSet<String> = frames.filter(|frame| !frame.is_library).filter_map(|frame| frame.file).collect();
    files.into_iter().collect()
}

/// `server.c:20`
pub fn short_place(place: &Place) -> String {
    format!("{}:{}", Path::new(&*place.file).file_name().unwrap_or_default().display(), place.line)
}

/// A new layout for a struct.
pub struct Proposal {
    /// One, or two for a split.
    pub layouts: Vec<StructLayout>,
    /// `None` if it cannot be written safely.
    pub declaration: Option<Declaration>,
}

/// Makes proposals for one finding.
pub struct Proposer<'a> {
    pub line_size: u64,
    pub sources: &'a mut Sources,
    /// The source files of the code that uses the data. Rust's and Go's debug information does not say where a type is
    /// defined, so these are searched for it.
    pub files: Vec<String>,
}

impl Proposer<'_> {
    /// Lays out a struct anew.
    pub fn rearrange(&mut self, of: &Struct<'_>, plan: &Plan) -> Option<Proposal> {
        self.propose(of, vec![Draft::new(of, plan, self.line_size)?], Form::Whole)
    }

    /// Splits a struct in two. The hot part keeps its name, so the code that uses only those members need not change.
    pub fn split(&mut self, of: &Struct<'_>, hot: &Plan, cold: &Plan) -> Option<Proposal> {
        let syntax = dialect(of.layout.language).syntax()?;
        let new_name = Some(syntax.new_name(of.layout.name.as_deref().unwrap_or(&of.name), "cold"));
        let cold = Draft { new_name, ..Draft::new(of, cold, self.line_size)? };
        self.propose(of, vec![Draft::new(of, hot, self.line_size)?, cold], Form::Whole)
    }

    /// Declares a struct that holds one `value` of a type which the user cannot change, on cache lines of its own.
    /// `stem` is the name of the array that it is for.
    pub fn slot_for(&mut self, element: &Arc<Layout>, stem: &str) -> Option<Declaration> {
        let name = dialect(element.language).syntax()?.new_name(stem, "slot");
        let layout = draft::holder_of(element, &name)?;
        let of = Struct::new(&layout, None)?;
        let draft = Draft::new(&of, &Plan::isolating(&of, self.line_size), self.line_size)?;
        self.propose(&of, vec![Draft { new_name: Some(name), ..draft }], Form::New)?.declaration
    }

    /// Where a struct is defined.
    pub fn place_of(&mut self, layout: &Layout) -> Option<Place> {
        layout.source.place.clone().or_else(|| {
            let syntax = dialect(layout.language).syntax()?;
            syntax.original(&Struct::new(layout, None)?, &self.files, self.sources)?.place
        })
    }

    fn propose(&mut self, of: &Struct<'_>, drafts: Vec<Draft<'_>>, mut form: Form) -> Option<Proposal> {
        let syntax = dialect(of.layout.language).syntax()?;
        let layouts = drafts.iter().map(offsets::future_layout).collect::<Option<Vec<_>>>()?;
        let original = (form != Form::New).then(|| syntax.original(of, &self.files, self.sources)).flatten();
        if of.shares_its_statement {
            form = Form::Members;
        }
        let texts: Option<Vec<String>> =
            drafts.iter().map(|draft| syntax.write(draft, original.as_ref(), &mut form)).collect();
        // The second part of a split is a whole type, which cannot be pasted among the members of the first.
        let texts = texts.filter(|texts| texts.len() == 1 || form == Form::Whole);
        let place = of.layout.source.place.as_ref().or(original.as_ref().and_then(|found| found.place.as_ref()));
        let steps = words::distinct(drafts.iter().flat_map(|draft| syntax.steps(draft, original.as_ref())));
        let declaration = texts.filter(|_| has_plain_names(of.layout)).map(|texts| Declaration {
            type_name: layouts[0].name.clone(),
            language: syntax.name(),
            form,
            text: texts.join("\n"),
            source: place.map(short_place),
            source_path: place.map(|place| place.file.to_string()),
            steps,
            layouts: layouts.clone(),
        });
        Some(Proposal { layouts, declaration })
    }
}

/// Names come from the profiled program. One with a line feed in it could pose as a line of code, or of the report.
fn has_plain_names(layout: &Layout) -> bool {
    let is_plain = |text: &String| !text.contains(char::is_control);
    let is_spelled_plainly = |Spelling { before, after, .. }: &Spelling| is_plain(before) && is_plain(after);
    let definition = layout.source.definition.iter().flat_map(|own| own.tag.iter().chain(&own.typedef));
    let members = layout.record().map_or(&[][..], |record| &record.members);
    layout.name.iter().chain(definition).all(is_plain)
        && members.iter().all(|member| {
            member.name.iter().all(is_plain) && member.layout.source.spelling.iter().all(is_spelled_plainly)
        })
}
