//! Advice and declarations for Go.
//!
//! Go has no way to align a field or a type, so data is kept apart by a blank field that is a whole cache line long.
//! Fields are quoted from the source if it is at hand, since the debug information lacks their tags.

use super::draft::{Draft, Entry};
use super::original::{self, Grammar, Original, Quoted};
use super::words::{capitalised, is_in_name, last_identifier, on_positional_initialisers, replace_runs};
use super::{Aligns, Dialect, Struct, Syntax, Target};
use crate::report::declaration::Form;
use crate::symbols::source_text::Sources;
use crate::symbols::{Layout, MemberRole};

pub const GRAMMAR: Grammar = Grammar { keyword: "type", brackets: "()[]{}", separators: &['\n', ';'], fields };

/// `a, b int` declares two fields, and `*sync.Mutex` declares one that is named `Mutex`.
fn fields(text: &str) -> Option<Vec<(String, String)>> {
    let (mut names, mut rest) = (Vec::new(), text);
    loop {
        let (name, after) = rest.split_at(rest.find(|letter| !is_in_name(letter)).unwrap_or(rest.len()));
        names.push(name);
        match after.trim_start().strip_prefix(',') {
            Some(more) => rest = more.trim_start(),
            None if after.starts_with(char::is_whitespace) && !after.trim_start().starts_with(['`', '"']) => {
                // The lines of a struct inside the struct have been joined, which Go does not allow.
                let is_whole = !after.contains("struct {") && !after.contains("interface {");
                let field = |name: &&str| ((*name).to_owned(), format!("{name} {}", after.trim_start()));
                return is_whole.then(|| names.iter().map(field).collect());
            }
            None => return Some(vec![(last_identifier(text.split(['`', '"']).next()?).to_owned(), text.to_owned())]),
        }
    }
}

pub struct Go;

impl Dialect for Go {
    fn how_to_separate(&self, target: Target, line_size: u64) -> String {
        match target {
            Target::Member | Target::Section => format!("with a field `_ [{line_size}]byte` in between"),
            Target::Variable => format!("as fields of one struct with `_ [{line_size}]byte` between them"),
            Target::Struct => format!("with a field `_ [{line_size}]byte` at its end"),
            Target::Element => format!("as a struct that ends in `_ [{line_size}]byte`"),
        }
    }

    fn how_to_align(&self, alignment: u64) -> String {
        format!("by padding it to a multiple of {alignment} bytes, since Go cannot align a type")
    }

    fn syntax(&self) -> Option<&dyn Syntax> {
        Some(self)
    }
}

/// The import path of the package that a named type belongs to.
fn package_of(name: &str) -> Option<&str> {
    Some(name.split('[').next()?.rsplit_once('.')?.0).filter(|package| !package.contains(' '))
}

/// Writes a type as code in the package `home` does: `sync/atomic.Int64` becomes `atomic.Int64`.
fn spelled(layout: &Layout, home: Option<&str>) -> Option<String> {
    let shortened = |run: &str| {
        let (dots, path) = run.split_at(run.len() - run.trim_start_matches('.').len());
        let Some((package, name)) = path.rsplit_once('.') else { return Some(run.to_owned()) };
        // A type that is local to a function has a number after its name.
        let name = name.split('·').next()?;
        let is_version = |part: &&str| part.strip_prefix('v').is_some_and(|digits| digits.parse::<u32>().is_ok());
        match package.rsplit('/').find(|part| !is_version(part))? {
            _ if Some(package) == home || package == "main" => Some(format!("{dots}{name}")),
            package => Some(format!("{dots}{}.{name}", package.split("%2e").next()?)),
        }
    };
    replace_runs(
        &layout.source.spelling.as_ref()?.before,
        |letter| is_in_name(letter) || "./%·".contains(letter),
        shortened,
    )
}

impl Syntax for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn aligns(&self) -> Aligns {
        Aligns::Nothing
    }

    fn type_name(&self, layout: &Layout) -> Option<String> {
        spelled(layout, None).filter(|name| !name.starts_with("struct {"))
    }

    fn new_name(&self, stem: &str, suffix: &str) -> String {
        last_identifier(stem).to_owned() + &capitalised(suffix)
    }

    fn new_variable(&self, stem: &str, suffix: &str) -> String {
        self.new_name(stem, suffix)
    }

    fn original(&self, of: &Struct<'_>, files: &[String], sources: &mut Sources) -> Option<Original> {
        original::search(of, last_identifier(of.definition.tag.as_ref()?), &GRAMMAR, files, sources)
    }

    fn write(&self, draft: &Draft<'_>, original: Option<&Original>, form: &mut Form) -> Option<String> {
        let (of, tag) = (draft.of, draft.of.definition.tag.as_ref()?);
        let is_nameless = tag.starts_with("struct {");
        if of.definition.is_generic
            && !is_nameless
            && (original.is_none() || draft.members().count() < of.members.len())
        {
            return None;
        }
        let mut body = String::new();
        for entry in &draft.entries {
            let text = match *entry {
                Entry::Padding(bytes) => format!("_ [{bytes}]byte"),
                Entry::Member(member, _) => {
                    let name = member.name.as_ref()?;
                    if let Some(quoted) = original.and_then(|found| found.members.get(name)) {
                        body += &quoted.lines("");
                        continue;
                    }
                    // The name of a package need not be the end of its path, if that has a hyphen.
                    let path = &member.layout.source.spelling.as_ref()?.before;
                    let kind =
                        spelled(&member.layout, package_of(tag)).filter(|_| !path.replace("<-", "").contains('-'))?;
                    if member.source.role == MemberRole::Embedded { kind } else { format!("{name} {kind}") }
                }
            };
            body += &Quoted { text, ..Quoted::default() }.lines("");
        }
        if is_nameless {
            *form = Form::Members;
            return Some(body);
        }
        let head = match (&draft.new_name, original) {
            (None, Some(found)) => found.head.clone(),
            (name, _) => format!("type {} struct", name.as_deref().unwrap_or(last_identifier(tag.split('·').next()?))),
        };
        Some(format!("{head} {{\n{body}}}\n"))
    }

    fn steps(&self, draft: &Draft<'_>, original: Option<&Original>) -> Vec<String> {
        let mut steps = Vec::new();
        if draft.new_name.is_none() {
            steps.extend(original.is_none().then(|| "Keep any tags that the fields have.".to_owned()));
            steps.push(match draft.moves_members() {
                true => on_positional_initialisers("{1, 2}"),
                false => {
                    "A literal that lists values by position, such as `{1, 2}`, now has to name its fields.".to_owned()
                }
            });
        }
        steps
    }
}
