//! Converts between the working types and the stored ones.
//!
//! Texts, frames and layouts are each stored once, in a table that the rest refers to by position. [`TableWriter`]
//! fills the tables. [`TableReader`] trusts nothing in them: it checks every position, and bounds every text and list
//! that a lookup would copy.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::Damaged;
use super::format::{self, FrameId, LayoutId, Source, TextId};
use crate::field_path::{FieldPath, Step};
use crate::perfdata::sideband::MappedFile;
use crate::program::Operand;
use crate::recording::{Mapping, ProcessId};
use crate::symbols::{
    Access, Bits, Contents, Definition, Frame, Label, Language, Layout, MAX_LAYOUT_DEPTH, Member, MemberRole,
    MemberSource, Object, Place, Record, Segment, Spelling, TypeSource, Variable,
};

/// Longer texts are cut to this many characters. Members get fewer, since a union's names are joined.
const MAX_TEXT_LENGTH: usize = 16 << 10;
const MAX_MEMBER_NAME_LENGTH: usize = 512;
/// A type whose spelling has more bytes than this is read as one that has none.
const MAX_SPELLING_LENGTH: usize = 1024;
/// The most frames of one instruction, steps of one path, and dimensions of one array that are read.
const MAX_LIST_LENGTH: usize = 256;

/// Implements `From` in both directions between a working type and a stored one that has the same fields or variants.
macro_rules! convert_both_ways {
    (struct $name:ident { $($field:ident),* $(,)? }) => {
        impl From<$name> for format::$name {
            fn from(value: $name) -> Self {
                Self { $($field: value.$field),* }
            }
        }
        impl From<format::$name> for $name {
            fn from(value: format::$name) -> Self {
                Self { $($field: value.$field),* }
            }
        }
    };
    (enum $name:ident { $($variant:ident),* $(,)? }) => {
        impl From<$name> for format::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }
        impl From<format::$name> for $name {
            fn from(value: format::$name) -> Self {
                match value { $(format::$name::$variant => Self::$variant),* }
            }
        }
    };
}

convert_both_ways!(struct Operand { size, reads, writes, is_atomic, is_on_stack });
convert_both_ways!(struct Segment { address, offset, file_size, memory_size, align, executable });
convert_both_ways!(
    enum Language {
        C,
        Cpp,
        Rust,
        Go,
        Java,
    }
);
convert_both_ways!(
    enum Access {
        Public,
        Protected,
        Private,
    }
);
convert_both_ways!(
    enum MemberRole {
        Field,
        Base,
        Artificial,
        Embedded,
    }
);

impl Source {
    pub fn of_file(file: &MappedFile) -> Self {
        Self::File {
            path: file.path.to_string_lossy().into_owned(),
            build_id: file.build_id.as_ref().map(hex::encode),
            checksum: file.checksum,
            inode: file.build_id.is_none().then_some(file.inode),
        }
    }

    pub fn of_generated(process: ProcessId, mapping: &Mapping) -> Self {
        Self::Generated { pid: process.pid, generation: process.generation, since: mapping.time }
    }
}

/// A list in which equal values have one position.
struct Interner<T> {
    values: Vec<T>,
    positions: HashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), positions: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    fn position(&mut self, value: T) -> u32 {
        *self.positions.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

#[derive(Default)]
pub struct TableWriter {
    texts: Interner<String>,
    frames: Interner<format::Frame>,
    /// Each unit of a binary describes its types again, so equal layouts are merged.
    layouts: Interner<format::Layout>,
    /// The layouts that have been written, by address. Holding each one keeps its address from being reused.
    written: HashMap<*const Layout, (LayoutId, Arc<Layout>)>,
}

impl TableWriter {
    pub fn text(&mut self, text: &str) -> TextId {
        self.texts.position(text.to_owned())
    }

    pub fn frame(&mut self, frame: &Frame) -> FrameId {
        let function = frame.function.as_deref().map(|name| self.text(name));
        let file = frame.file.as_deref().map(|path| self.text(path));
        self.frames.position(format::Frame { function, file, line: frame.line, is_library: frame.is_library })
    }

    /// `start` is the variable's address in its image.
    pub fn variable(&mut self, variable: &Variable, start: u64) -> format::Variable {
        format::Variable {
            start,
            size: variable.size,
            symbol: variable.symbol.as_ref().map(|(name, offset)| (self.text(name), *offset)),
            language: variable.language.map(Into::into),
            object: variable.object.as_ref().map(|object| self.object(object)),
            place: self.place(variable.place.as_ref()),
        }
    }

    pub fn object(&mut self, object: &Object) -> format::Object {
        let label = match &object.label {
            Label::None => None,
            Label::Argument => Some(format::Label::Argument),
            Label::Static(name) => Some(format::Label::Static(self.text(name))),
            Label::Local(path) => Some(format::Label::Local(self.text(&path.name), self.steps(path))),
            Label::PointedToBy(path) => Some(format::Label::PointedToBy(self.text(&path.name), self.steps(path))),
        };
        let Object { offset, stride, is_element, .. } = *object;
        format::Object { layout: self.layout(&object.layout), offset, stride, is_element, label }
    }

    fn steps(&mut self, path: &FieldPath) -> Vec<format::Step> {
        let step = |step: &Step| match step {
            Step::Member(name) => format::Step::Member(self.text(name)),
            Step::Index(index) => format::Step::Index(*index),
            Step::Offset(offset) => format::Step::Offset(*offset),
        };
        path.steps().iter().map(step).collect()
    }

    fn layout(&mut self, layout: &Arc<Layout>) -> LayoutId {
        if let Some(&(id, _)) = self.written.get(&Arc::as_ptr(layout)) {
            return id;
        }
        let contents = match &layout.contents {
            Contents::Scalar => format::Contents::Scalar,
            Contents::Opaque => format::Contents::Opaque,
            Contents::Pointer { target } => format::Contents::Pointer { target: target.clone() },
            Contents::Array { element, lengths } => {
                format::Contents::Array { element: self.layout(element), lengths: lengths.clone() }
            }
            &Contents::Record(Record { ref members, is_union, is_library, is_closure, is_wrapper }) => {
                let members = members.iter().map(|member| self.member(member)).collect();
                format::Contents::Record { members, is_union, is_library, is_closure, is_wrapper }
            }
        };
        let source = self.type_source(&layout.source);
        let id = self.layouts.position(format::Layout {
            name: layout.name.clone(),
            size: layout.size,
            alignment: layout.alignment,
            language: layout.language.map(Into::into),
            contents,
            source,
        });
        self.written.insert(Arc::as_ptr(layout), (id, layout.clone()));
        id
    }

    fn member(&mut self, member: &Member) -> format::Member {
        format::Member {
            name: member.name.clone(),
            offset: member.offset,
            bits: member.bits.map(|bits| (bits.first, bits.count)),
            is_variant: member.is_variant,
            is_chosen_array: member.is_chosen_array,
            layout: self.layout(&member.layout),
            source: format::MemberSource {
                place: self.place(member.source.place.as_ref()),
                alignment: member.source.alignment,
                access: member.source.access.map(Into::into),
                role: member.source.role.into(),
            },
        }
    }

    fn place(&mut self, place: Option<&Place>) -> Option<format::Place> {
        place.map(|place| (self.text(&place.file), place.line))
    }

    fn type_source(&mut self, source: &TypeSource) -> format::TypeSource {
        let spelling = source.spelling.as_ref();
        format::TypeSource {
            spelling: spelling.map(|type_| (self.text(&type_.before), self.text(&type_.after), type_.is_inline)),
            place: self.place(source.place.as_ref()),
            natural_alignment: source.natural_alignment,
            definition: source.definition.as_ref().map(|definition| format::Definition {
                tag: definition.tag.as_deref().map(|name| self.text(name)),
                typedef: definition.typedef.as_deref().map(|name| self.text(name)),
                is_class: definition.is_class,
                access: definition.access.map(Into::into),
                is_generic: definition.is_generic,
                has_other_declarations: definition.has_other_declarations,
            }),
        }
    }

    pub fn into_section(self, images: Vec<format::Image>, is_complete: bool) -> format::Section {
        let Self { texts, frames, layouts, .. } = self;
        format::Section { is_complete, texts: texts.values, frames: frames.values, layouts: layouts.values, images }
    }
}

/// Its methods return `None` where the section refers to something that it does not have.
pub struct TableReader {
    texts: Vec<Arc<str>>,
    frames: Vec<format::Frame>,
    /// Each with the number of its levels.
    layouts: Vec<(Arc<Layout>, usize)>,
}

fn cut(mut text: String, most_characters: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(most_characters) {
        text.truncate(end);
    }
    text
}

impl TableReader {
    pub fn new(texts: Vec<String>, frames: Vec<format::Frame>, layouts: Vec<format::Layout>) -> Result<Self, Damaged> {
        let texts = texts.into_iter().map(|text| cut(text, MAX_TEXT_LENGTH).into()).collect();
        let mut tables = Self { texts, frames, layouts: Vec::new() };
        for layout in layouts {
            tables.layouts.push(tables.next_layout(layout).ok_or(Damaged)?);
        }
        Ok(tables)
    }

    /// Only the layouts before this one exist yet, so no section can describe a type that contains itself.
    fn next_layout(&self, layout: format::Layout) -> Option<(Arc<Layout>, usize)> {
        let mut depth = 0;
        let mut part = |id: LayoutId| {
            let (layout, part_depth) = self.layouts.get(id as usize)?;
            depth = depth.max(*part_depth);
            Some(layout.clone())
        };
        let type_name = |name: Option<String>| name.map(|name| cut(name, MAX_TEXT_LENGTH));
        let contents = match layout.contents {
            format::Contents::Scalar => Contents::Scalar,
            format::Contents::Opaque => Contents::Opaque,
            format::Contents::Pointer { target } => Contents::Pointer { target: type_name(target) },
            format::Contents::Array { lengths, .. } if lengths.len() > MAX_LIST_LENGTH => return None,
            format::Contents::Array { element, lengths } => Contents::Array { element: part(element)?, lengths },
            format::Contents::Record { members, is_union, is_library, is_closure, is_wrapper } => {
                let member = |format::Member { name, offset, bits, is_variant, is_chosen_array, layout, source }| {
                    let name = name.map(|name| cut(name, MAX_MEMBER_NAME_LENGTH));
                    let bits = bits.map(|(first, count)| Bits { first, count });
                    let source = MemberSource {
                        place: self.place(source.place),
                        alignment: source.alignment,
                        access: source.access.map(Into::into),
                        role: source.role.into(),
                    };
                    Some(Member { name, offset, bits, is_variant, is_chosen_array, layout: part(layout)?, source })
                };
                let members = members.into_iter().map(member).collect::<Option<_>>()?;
                Contents::Record(Record { members, is_union, is_library, is_closure, is_wrapper })
            }
        };
        let format::Layout { name, size, alignment, language, source, .. } = layout;
        let (language, source) = (language.map(Into::into), self.type_source(source));
        let layout = Layout { name: type_name(name), size, alignment, language, contents, source };
        (depth < MAX_LAYOUT_DEPTH).then(|| (Arc::new(layout), depth + 1))
    }

    fn place(&self, place: Option<format::Place>) -> Option<Place> {
        let (file, line) = place?;
        Some(Place { file: self.texts.get(file as usize)?.clone(), line })
    }

    fn type_source(&self, source: format::TypeSource) -> TypeSource {
        // Any number of layouts may refer to one text, so each gets only a short copy.
        let short = |id: TextId| self.texts.get(id as usize).filter(|text| text.len() <= MAX_SPELLING_LENGTH);
        let text = |id: TextId| short(id).map(|text| text.to_string());
        let spelling =
            |(before, after, is_inline)| Some(Spelling { before: text(before)?, after: text(after)?, is_inline });
        TypeSource {
            spelling: source.spelling.and_then(spelling),
            place: self.place(source.place),
            natural_alignment: source.natural_alignment,
            definition: source.definition.map(|definition| Definition {
                tag: definition.tag.and_then(text),
                typedef: definition.typedef.and_then(text),
                is_class: definition.is_class,
                access: definition.access.map(Into::into),
                is_generic: definition.is_generic,
                has_other_declarations: definition.has_other_declarations,
            }),
        }
    }

    pub fn text(&self, id: TextId) -> Option<String> {
        self.texts.get(id as usize).map(|text| text.to_string())
    }

    pub fn frames(&self, ids: &[FrameId]) -> Option<Vec<Frame>> {
        let frame = |&id: &FrameId| {
            let format::Frame { function, file, line, is_library } = *self.frames.get(id as usize)?;
            let [function, file] = [function, file].map(|id| self.text(id?));
            Some(Frame { function, file, line, is_library })
        };
        ids.iter().take(MAX_LIST_LENGTH).map(frame).collect()
    }

    /// `start` is the variable's address in the process.
    pub fn variable(&self, variable: &format::Variable, start: u64) -> Variable {
        Variable {
            start,
            size: variable.size,
            symbol: variable.symbol.and_then(|(name, offset)| Some((self.text(name)?, offset))),
            language: variable.language.map(Into::into),
            object: variable.object.as_ref().and_then(|object| self.object(object)),
            place: self.place(variable.place),
        }
    }

    pub fn object(&self, object: &format::Object) -> Option<Object> {
        let label = match &object.label {
            None => Label::None,
            Some(format::Label::Argument) => Label::Argument,
            Some(format::Label::Static(name)) => Label::Static(self.text(*name)?),
            Some(format::Label::Local(name, steps)) => Label::Local(self.path(*name, steps)?),
            Some(format::Label::PointedToBy(name, steps)) => Label::PointedToBy(self.path(*name, steps)?),
        };
        let format::Object { layout, offset, stride, is_element, .. } = *object;
        Some(Object { layout: self.layouts.get(layout as usize)?.0.clone(), offset, stride, is_element, label })
    }

    fn path(&self, name: TextId, steps: &[format::Step]) -> Option<FieldPath> {
        let mut path = FieldPath::new(self.text(name)?);
        for step in steps.iter().take(MAX_LIST_LENGTH) {
            path = path.then(match *step {
                format::Step::Member(name) => Step::Member(self.text(name)?),
                format::Step::Index(index) => Step::Index(index),
                format::Step::Offset(offset) => Step::Offset(offset),
            });
        }
        Some(path.into_root())
    }
}
