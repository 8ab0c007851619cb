//! Advice and declarations for C and C++.

use super::draft::{Draft, Entry, stated_alignment};
use super::original::{self, Original};
use super::words::{capitalised, last_identifier, on_positional_initialisers, replace_runs, without_default_arguments};
use super::{Aligns, Dialect, Struct, Syntax, Target};
use crate::report::declaration::Form;
use crate::report::findings::Region;
use crate::symbols::source_text::Sources;
use crate::symbols::{Access, Contents, Layout, Member, MemberRole};

pub const C: Family = Family { is_cpp: false };
pub const CPP: Family = Family { is_cpp: true };

/// The arguments that the standard library's templates have by default.
const DEFAULT_ARGUMENTS: [&str; 6] =
    ["std::allocator<", "std::char_traits<", "std::default_delete<", "std::equal_to<", "std::hash<", "std::less<"];
/// The most members that one declaration may have, with those of the structs that are written out inside it.
const MAX_MEMBERS: usize = 4096;

pub struct Family {
    is_cpp: bool,
}

impl Family {
    fn specifier(&self, alignment: u64) -> String {
        format!("{}({alignment})", if self.is_cpp { "alignas" } else { "_Alignas" })
    }

    /// Undoes what compilers add to the name of a template's instance.
    fn tidied(&self, name: &str) -> String {
        let name = without_default_arguments(name, &DEFAULT_ARGUMENTS).replace("__cxx11::", "");
        let name = name.replace("std::basic_string<char>", "std::string");
        let integers = [("long long unsigned int", "unsigned long long"), ("long unsigned int", "unsigned long")];
        let name = integers.iter().fold(name, |name, (stated, usual)| name.replace(stated, usual));
        let shortened =
            |words: &str| Some(words.strip_suffix("long int").map_or(words.to_owned(), |rest| format!("{rest}long")));
        replace_runs(&name, |letter| letter == ' ' || super::words::is_in_name(letter), shortened).unwrap_or(name)
    }
}

impl Dialect for Family {
    fn how_to_separate(&self, target: Target, line_size: u64) -> String {
        let specifier = self.specifier(line_size);
        match target {
            Target::Member | Target::Section | Target::Variable => format!("with `{specifier}`"),
            Target::Struct => self.how_to_align(line_size),
            Target::Element if self.is_cpp => format!("as a `struct {specifier}` that holds it"),
            Target::Element => format!("as a struct that holds it with `{specifier}`"),
        }
    }

    fn how_to_align(&self, alignment: u64) -> String {
        format!("with `{}` on {}", self.specifier(alignment), if self.is_cpp { "the type" } else { "its first member" })
    }

    fn allocation(&self, region: Region, element: Option<&str>, alignment: u64) -> Option<String> {
        match region {
            Region::Mapping => {
                Some(format!("Place the data at an offset in the mapping that is a multiple of {alignment}."))
            }
            // The allocators of both languages align to 16 bytes by themselves.
            Region::Heap if alignment <= 16 => None,
            Region::Heap if self.is_cpp => Some(
                "`new` and the standard containers keep that alignment from C++17 on; `malloc` does not.".to_owned(),
            ),
            Region::Heap => {
                let size = element.map_or("size".to_owned(), |element| format!("n * sizeof({element})"));
                Some(format!(
                    "`malloc` does not keep that alignment, so allocate with `aligned_alloc({alignment}, {size})`. \
                     Unlike `calloc`, that does not zero the memory."
                ))
            }
            _ => None,
        }
    }

    fn syntax(&self) -> Option<&dyn Syntax> {
        Some(self)
    }
}

/// The lines between a struct's braces.
struct Body<'a> {
    family: &'a Family,
    of: &'a Struct<'a>,
    original: Option<&'a Original>,
    members_left: usize,
    text: String,
}

fn innermost_element(layout: &Layout) -> &Layout {
    match &layout.contents {
        Contents::Array { element, .. } => innermost_element(element),
        _ => layout,
    }
}

impl Body<'_> {
    fn member(&mut self, member: &Member, alignment: Option<u64>, depth: usize) -> Option<()> {
        self.members_left = self.members_left.checked_sub(1)?;
        let spelling = member.layout.source.spelling.as_ref()?;
        let quoted = self.original.filter(|_| depth == 1).and_then(|found| found.members.get(member.name.as_ref()?));
        let (indent, element) = ("    ".repeat(depth), innermost_element(&member.layout));
        let is_anonymous = spelling.is_inline && member.name.is_none();
        // No specifier may align a bit field, and C++ ignores one that stands before an anonymous union.
        let (specified, attributed) = match alignment {
            Some(_) if member.bits.is_some() => (None, alignment),
            _ => (alignment, None),
        };
        let specifier = specified.map(|alignment| self.family.specifier(alignment) + " ").unwrap_or_default();
        let (first, after_keyword) =
            if is_anonymous && self.family.is_cpp { ("", &*specifier) } else { (&*specifier, "") };
        let mutable = if quoted.is_some_and(|quoted| quoted.is_mutable) { "mutable " } else { "" };
        self.text += &format!("{indent}{first}{mutable}{}", self.family.tidied(&spelling.before));
        if spelling.is_inline {
            // An alignment that the source gives the type is kept on the member, but cannot be on an element.
            let record = element.record().filter(|record| is_plain(element, &record.members))?;
            let space = if spelling.before.is_empty() { "" } else { " " };
            self.text += &format!("{space}{} {after_keyword}{{\n", if record.is_union { "union" } else { "struct" });
            record.members.iter().try_for_each(|inner| self.member(inner, stated_alignment(inner), depth + 1))?;
            self.text += &format!("{indent}}}");
        } else if element.source.place.as_ref().is_some_and(|place| self.of.spans(place, 0)) && !self.family.is_cpp {
            // The member's declaration also defines its type, and that definition would be lost.
            return None;
        }
        if let Some(name) = &member.name {
            let space = if spelling.before.ends_with(['*', '&']) { "" } else { " " };
            self.text += &format!("{space}{name}{}", self.family.tidied(&spelling.after));
        }
        self.text.extend(member.bits.map(|bits| format!(" : {}", bits.count)));
        self.text.extend(attributed.map(|alignment| format!(" __attribute__((aligned({alignment})))")));
        self.text += &format!("{};\n", quoted.map_or("", |quoted| &quoted.text));
        Some(())
    }
}

/// Whether a struct or union without a name has nothing but its members, laid out in the usual way.
fn is_plain(layout: &Layout, members: &[Member]) -> bool {
    let natural = members.iter().filter_map(Member::required_alignment).max();
    let is_aligned = |member: &Member| {
        member.bits.is_some()
            || member.required_alignment().is_some_and(|alignment| member.offset.is_multiple_of(alignment))
    };
    layout.alignment <= natural
        && members.iter().all(|member| member.source.role == MemberRole::Field && is_aligned(member))
        && layout.source.definition.as_ref().is_none_or(|definition| !definition.has_other_declarations)
}

impl Syntax for Family {
    fn name(&self) -> &'static str {
        if self.is_cpp { "C++" } else { "C" }
    }

    fn aligns(&self) -> Aligns {
        Aligns::Members
    }

    fn type_name(&self, layout: &Layout) -> Option<String> {
        let spelling = layout.source.spelling.as_ref().filter(|spelling| !spelling.is_inline)?;
        Some(self.tidied(&format!("{}{}", spelling.before, spelling.after)))
    }

    fn record_name(&self, layout: &Layout) -> Option<String> {
        let tag = layout.source.definition.as_ref().and_then(|definition| definition.tag.as_ref());
        let keyword = if layout.record()?.is_union { "union" } else { "struct" };
        match tag.filter(|_| !self.is_cpp) {
            Some(tag) => Some(format!("{keyword} {tag}")),
            None => layout.name.as_deref().map(|name| self.tidied(name)),
        }
    }

    fn new_name(&self, stem: &str, suffix: &str) -> String {
        let stem = last_identifier(stem);
        match self.is_cpp && (suffix == "slot" || stem.starts_with(char::is_uppercase)) {
            true => capitalised(stem) + &capitalised(suffix),
            false => format!("{}_{suffix}", stem.trim_end_matches("_t")),
        }
    }

    fn original(&self, of: &Struct<'_>, _: &[String], sources: &mut Sources) -> Option<Original> {
        self.is_cpp.then(|| original::of_class(of, sources))?
    }

    fn write(&self, draft: &Draft<'_>, original: Option<&Original>, form: &mut Form) -> Option<String> {
        let (of, definition) = (draft.of, draft.of.definition);
        let is_nameless = definition.tag.is_none() && definition.typedef.is_none();
        if definition.is_generic {
            return None;
        } else if is_nameless || definition.has_other_declarations {
            *form = Form::Members;
        }
        let is_whole = *form != Form::Members;
        let on_type = draft.alignment.filter(|_| self.is_cpp && is_whole);
        let default = if definition.is_class { Access::Private } else { Access::Public };
        let access_of = |member: &Member| member.source.access.unwrap_or(default);
        let mut access = if is_whole { default } else { access_of(draft.members().next()?) };
        let mut body = Body { family: self, of, original, members_left: MAX_MEMBERS, text: String::new() };
        for (position, entry) in draft.entries.iter().enumerate() {
            let &Entry::Member(member, stated) = entry else { return None };
            if std::mem::replace(&mut access, access_of(member)) != access {
                // Among a class's methods, a label would change the access of whatever follows.
                is_whole.then_some(())?;
                body.text += ["public:\n", "protected:\n", "private:\n"][access as usize];
            }
            // If only the members are replaced, the type keeps the alignment that it has.
            let is_needed = |&asked: &u64| if is_whole { on_type.is_none() } else { Some(asked) > of.own_alignment() };
            let for_type = draft.alignment.filter(|asked| position == 0 && is_needed(asked));
            body.member(
                member,
                stated.max(for_type).filter(|&asked| Some(asked) >= member.layout.required_alignment()),
                1,
            )?;
        }
        if !is_whole {
            return Some(body.text);
        }
        let renamed = |name: &Option<String>| name.as_ref().map(|name| draft.new_name.as_ref().unwrap_or(name).clone());
        let tag = renamed(&definition.tag);
        let typedef = renamed(&definition.typedef).filter(|_| draft.new_name.is_none() || tag.is_none());
        let head = [
            typedef.as_ref().map(|_| "typedef".to_owned()),
            Some(if definition.is_class { "class" } else { "struct" }.to_owned()),
            on_type.map(|alignment| self.specifier(alignment)),
            tag,
        ];
        let head = head.into_iter().flatten().collect::<Vec<_>>().join(" ");
        Some(format!("{head} {{\n{}}}{};\n", body.text, typedef.map(|name| format!(" {name}")).unwrap_or_default()))
    }

    fn steps(&self, draft: &Draft<'_>, original: Option<&Original>) -> Vec<String> {
        let mut steps = Vec::new();
        if draft.new_name.is_some() {
            return steps;
        }
        let has_inline_type = |member: &Member| member.layout.source.spelling.as_ref().is_some_and(|own| own.is_inline);
        if self.is_cpp && (original.is_none() || draft.members().any(has_inline_type)) {
            steps.push("Keep any default initialisers and `mutable` that the members have.".to_owned());
        }
        if draft.moves_members() {
            steps.push(on_positional_initialisers("{1, 2}"));
            steps.extend(
                self.is_cpp.then(|| "Note that C++ constructs and destroys the members in the new order.".to_owned()),
            );
        }
        steps
    }
}
