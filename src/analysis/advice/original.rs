//! Reads from a struct's source what its debug information leaves out.
//!
//! DWARF has no default initialisers, lifetimes, attributes or field tags, and a declaration that lost them would not
//! compile or would mean something else. This is no parser. It finds each member that the debug information lists, and
//! gives up unless it finds exactly those, so a macro or an edited file costs only the quotation.

use std::collections::HashMap;

use super::Struct;
use super::words::is_in_name;
use crate::symbols::Place;
use crate::symbols::source_text::Sources;

/// The most files that are searched for one definition.
const MAX_FILES: usize = 32;
/// The most bytes of one definition, or of one initialiser, that are read.
const MAX_DEFINITION_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Original {
    /// Only where the debug information has none.
    pub place: Option<Place>,
    /// What stands before the opening brace, such as `pub struct Queue<'a, T>`.
    pub head: String,
    /// By the name of each member.
    pub members: HashMap<String, Quoted>,
}

/// For Rust and Go, `text` is a field's whole declaration. For C++ it is only the default initialiser.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Quoted {
    /// The comments and attributes on the lines above it.
    pub above: Vec<String>,
    pub text: String,
    /// The comment at the end of its line.
    pub comment: Option<String>,
    pub is_mutable: bool,
}

/// Returns the positions at which `word` stands in `text` as a whole identifier.
fn occurrences<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> + 'a {
    let is_whole = move |&start: &usize| {
        !text[..start].ends_with(is_in_name) && !text[start + word.len()..].starts_with(is_in_name)
    };
    text.match_indices(word).map(|(start, _)| start).filter(is_whole)
}

/// Returns the position of the first of `ends` that is outside all brackets, strings and comments. `brackets` has each
/// opening bracket, followed by the closing one.
fn find_outside(text: &str, brackets: &str, ends: &[char]) -> Option<usize> {
    let (mut depth, mut position) = (0usize, 0);
    while let Some(letter) = text[position..].chars().next().filter(|_| position < MAX_DEFINITION_BYTES) {
        let rest = &text[position..];
        let through = |opening: usize, closing: &str| Some(opening + rest[opening..].find(closing)? + closing.len());
        position += match letter {
            _ if depth == 0 && ends.contains(&letter) => return Some(position),
            '/' if rest.starts_with("//") => rest.find('\n')?,
            '/' if rest.starts_with("/*") => through(2, "*/")?,
            '-' if rest.starts_with("->") => 2,
            '`' => through(1, "`")?,
            '\'' if rest[1..].chars().nth(1) == Some('\'') => through(1, "'")?,
            '"' => rest.match_indices('"').skip(1).find(|(end, _)| !rest[..*end].ends_with('\\'))?.0 + 1,
            _ => {
                match brackets.find(letter) {
                    Some(index) if index % 2 == 0 => depth += 1,
                    Some(_) => depth = depth.checked_sub(1)?,
                    None => {}
                }
                letter.len_utf8()
            }
        };
    }
    None
}

/// Finds the default initialiser of each member of a C++ class, on the line where the member is declared.
pub fn of_class(of: &Struct<'_>, sources: &mut Sources) -> Option<Original> {
    let mut original = Original::default();
    for member in of.fields().into_iter().map(|index| &of.members[index]) {
        let Some(name) = &member.name else { continue };
        let place = member.source.place.as_ref()?;
        let file = sources.text(&place.file).ok()?;
        let start: usize = file.split_inclusive('\n').take(place.line.checked_sub(1)? as usize).map(str::len).sum();
        let (text, line) = (&file[start..], file[start..].lines().next()?);
        let quoted = occurrences(line, name).find_map(|at| {
            let statement = line[..at].rsplit([';', '{']).next()?;
            let is_mutable = occurrences(statement, "mutable").next().is_some();
            Some(Quoted { text: initialiser(&text[at + name.len()..])?, is_mutable, ..Quoted::default() })
        });
        original.members.insert(name.clone(), quoted?);
    }
    Some(original)
}

/// `rest` follows a member's name. The result is empty if it has no initialiser, and `None` if this is no declaration.
fn initialiser(rest: &str) -> Option<String> {
    // The name of a pointer to a function stands in parentheses.
    let rest = rest.trim_start().trim_start_matches(')');
    let start = find_outside(rest, "()[]", &['=', '{', ';', ','])?;
    if rest[..start].trim_start().starts_with(|letter| !"[(:".contains(letter)) || rest.starts_with("::") {
        return None;
    }
    let rest = &rest[start..];
    let mut end = find_outside(rest, "()[]{}", &[';', ','])?;
    if rest[..end].matches('<').count() > rest[..end].matches('>').count() && !rest[..end].contains("<<") {
        end = find_outside(rest, "()[]{}", &[';'])?;
    }
    let text = rest[..end].lines().map(str::trim).collect::<Vec<_>>().join(" ");
    (!text.contains("//")).then(|| if text.starts_with('=') { format!(" {text}") } else { text })
}

/// How Rust or Go writes a struct.
pub struct Grammar {
    /// The word before the struct's name.
    pub keyword: &'static str,
    pub brackets: &'static str,
    pub separators: &'static [char],
    /// Returns the names that one field declares, each with a declaration of its own.
    pub fields: fn(&str) -> Option<Vec<NamedField>>,
}

/// A field's name, and its declaration.
type NamedField = (String, String);

/// Searches some files for the one definition of a Rust or Go struct that has the right fields.
pub fn search(
    of: &Struct<'_>,
    name: &str,
    grammar: &Grammar,
    files: &[String],
    sources: &mut Sources,
) -> Option<Original> {
    let opening = format!("{} {name}", grammar.keyword);
    let mut found = Vec::new();
    for path in files.iter().take(MAX_FILES) {
        let Ok(text) = sources.text(path) else { continue };
        for at in occurrences(text, &opening).take(MAX_FILES) {
            let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
            let is_modifier = |word: &str| word.starts_with("pub");
            if !text[start..at].split_whitespace().all(is_modifier) {
                continue;
            }
            let line = text[..at].matches('\n').count().try_into().ok()?;
            let place = Some(Place { file: path.as_str().into(), line: u32::checked_add(line, 1)? });
            found.extend(definition(&text[start..], grammar).map(|original| Original { place, ..original }));
        }
    }
    let names = || of.members.iter().filter_map(|member| member.name.as_deref()).filter(|&name| name != "_");
    found.retain(|own| own.members.len() == names().count() && names().all(|name| own.members.contains_key(name)));
    found.pop().filter(|_| found.is_empty())
}

fn definition(text: &str, grammar: &Grammar) -> Option<Original> {
    let open = find_outside(text, "()[]", &['{', ';'])?;
    let rest = text[open..].strip_prefix('{')?;
    // Every field ends with a separator once one is added for the last.
    let body = format!("{}\n{}", &rest[..find_outside(rest, "()[]{}", &['}'])?], grammar.separators[0]);
    let head = text[..open].split_whitespace().collect::<Vec<_>>().join(" ");
    let mut original = Original { head, ..Original::default() };
    let (mut rest, mut above, mut last) = (body.as_str(), Vec::new(), None::<String>);
    while let Some(end) = find_outside(rest, grammar.brackets, grammar.separators) {
        let (mut code, mut comment) = (Vec::new(), None);
        for (number, line) in rest[..end].split('\n').map(str::trim).enumerate() {
            // `find_outside` skips comments, so each `//` is replaced by two NULs. That keeps all positions the same.
            let remark = find_outside(&line.replace("//", "\0\0"), "", &['\0']);
            let (before, remark) = line.split_at(remark.unwrap_or(line.len()));
            let previous = last.as_ref().and_then(|name| original.members.get_mut(name));
            match previous.filter(|_| number == 0 && !grammar.separators.contains(&'\n')) {
                _ if line.is_empty() => {}
                // Rust's comment at the end of a line comes after the comma, and so starts the next field's text.
                Some(previous) if before.is_empty() => previous.comment = Some(remark.to_owned()),
                _ if before.is_empty() || before.starts_with("#[") && before.ends_with(']') => {
                    above.push(line.to_owned())
                }
                _ => {
                    code.push(before.trim_end());
                    comment = Some(remark.to_owned()).filter(|remark| !remark.is_empty());
                }
            }
        }
        let fields = if code.is_empty() { Vec::new() } else { (grammar.fields)(&code.join(" "))? };
        for (name, text) in fields.into_iter().filter(|(name, _)| name != "_") {
            let quoted = Quoted { above: std::mem::take(&mut above), text, comment: comment.take(), is_mutable: false };
            if original.members.insert(last.insert(name).clone(), quoted).is_some() {
                return None;
            }
        }
        rest = &rest[end + 1..];
    }
    Some(original)
}

/// For the fuzzer: reads a text as a definition in Rust and in Go, and as what follows the name of a C++ member.
#[cfg(any(test, fuzzing))]
pub fn quote_in_each_language(text: &str) -> Vec<String> {
    let definitions = [super::rust::GRAMMAR, super::go::GRAMMAR].map(|grammar| definition(text, &grammar));
    let members = definitions.into_iter().flatten().flat_map(|original| original.members.into_values());
    members.map(|quoted| quoted.lines(",")).chain(initialiser(text)).collect()
}

impl Quoted {
    /// A Rust or Go field's lines, indented. `end` follows the declaration.
    pub fn lines(&self, end: &str) -> String {
        let comment = self.comment.as_ref().map(|comment| format!(" {comment}")).unwrap_or_default();
        let own = format!("{}{end}{comment}", self.text);
        self.above.iter().chain([&own]).map(|line| format!("    {}\n", line.replace('\t', " "))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_is_found_after_a_tag_that_holds_slashes() {
        let source = "type Link struct {\n\tURL string `doc:\"http://é\"` // where\n}";
        let field = &definition(source, &super::super::go::GRAMMAR).unwrap().members["URL"];
        assert_eq!((&*field.text, field.comment.as_deref()), ("URL string `doc:\"http://é\"`", Some("// where")));
    }

    #[test]
    fn an_initialiser_ends_where_its_declarator_does() {
        let cases = [
            (";", Some("")),
            (" = 0, other = 1;", Some(" = 0")),
            ("[4]{1, 2}; // note", Some("{1, 2}")),
            (" : 3 = 1;", Some(" = 1")),
            (")(int, int) = nullptr;", Some(" = nullptr")),
            (" = std::pair<int, int>{1, 2};", Some(" = std::pair<int, int>{1, 2}")),
            (" = \"a;b\";", Some(" = \"a;b\"")),
            (" GUARDED_BY(lock) = 0;", None),
            ("> other;", None),
        ];
        for (rest, expected) in cases {
            assert_eq!(initialiser(rest).as_deref(), expected, "{rest}");
        }
    }
}
