//! Describes Java's classes as layouts, so that their fields are named as those of any other language are.

use std::sync::{Arc, OnceLock};

use crate::perfdata::jvm::{Class, ClassField, HeapObject, Shape, ValueType};
use crate::symbols::{Contents, Label, Language, Layout, Member, Object, Record, Variable};

/// The name of the part of an object that holds its lock, its hash code and its class. No field can have it.
pub const HEADER: &str = "(header)";
const CARD_TABLE: &str = "(card table)";
const LENGTH_BYTES: u64 = 4;

/// `HashMap$Node` for `java.util.HashMap$Node`.
pub fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// The layouts are made when they are first needed, since few of a recording's classes are ever reported.
pub struct ClassLayouts<'a> {
    pub class: &'a Class,
    /// For an array, only its header and its length.
    fields: OnceLock<Arc<Layout>>,
    elements: OnceLock<Arc<Layout>>,
}

fn layout(name: Option<&str>, size: Option<u64>, contents: Contents) -> Arc<Layout> {
    let (name, language) = (name.map(|name| simple_name(name).to_owned()), Some(Language::Java));
    Arc::new(Layout { name, size, alignment: None, language, contents, source: Default::default() })
}

fn value(kind: &ValueType) -> Arc<Layout> {
    let target = Some(simple_name(&kind.name).to_owned());
    let contents = if kind.is_reference { Contents::Pointer { target } } else { Contents::Scalar };
    layout(Some(&kind.name), Some(kind.bytes.into()), contents)
}

fn member(name: &str, offset: u64, layout: Arc<Layout>) -> Member {
    let name = Some(name.to_owned());
    Member { name, offset, bits: None, is_variant: false, is_chosen_array: false, layout, source: Default::default() }
}

impl<'a> ClassLayouts<'a> {
    pub fn new(class: &'a Class) -> Self {
        Self { class, fields: OnceLock::new(), elements: OnceLock::new() }
    }

    /// Inherited fields are members like the class's own, since the JVM mixes them to fill gaps.
    fn fields(&self) -> Arc<Layout> {
        let Class { name, header_bytes, shape, .. } = self.class;
        let named = |field: &ClassField| member(&field.name, field.offset.into(), value(&field.kind));
        let make = || {
            let header_bytes = u64::from(*header_bytes);
            let mut members = vec![member(HEADER, 0, layout(None, Some(header_bytes), Contents::Scalar))];
            let bytes = match shape {
                Shape::Instance { bytes, fields, .. } | Shape::Statics { bytes, fields } => {
                    members.extend(fields.iter().map(named));
                    bytes
                }
                Shape::Array { first_element, .. } => {
                    let length = layout(Some("int"), Some(LENGTH_BYTES), Contents::Scalar);
                    members.push(member("length", header_bytes, length));
                    first_element
                }
            };
            let record = Record { members, is_union: false, is_library: false, is_closure: false, is_wrapper: false };
            layout(Some(name), Some((*bytes).into()), Contents::Record(record))
        };
        self.fields.get_or_init(make).clone()
    }

    /// The part of an object that holds an offset, positioned at the part's start, and the offset of that start.
    fn part(&self, offset: u64) -> (Object, u64) {
        let label = Label::Static(simple_name(&self.class.name).to_owned());
        let (layout, start, label) = match &self.class.shape {
            Shape::Array { first_element, element } if offset >= u64::from(*first_element) => {
                let contents = || Contents::Array { element: value(element), lengths: vec![None] };
                let layout = self.elements.get_or_init(|| layout(Some(&self.class.name), None, contents()));
                (layout.clone(), u64::from(*first_element), label)
            }
            Shape::Statics { .. } => (self.fields(), 0, label),
            _ => (self.fields(), 0, Label::None),
        };
        (Object { layout, offset: 0, stride: 0, is_element: false, label }, start)
    }

    /// What an instruction touches that is known to go to this offset, or to some element of this array.
    pub fn object(&self, offset: u64) -> Object {
        match (self.part(offset), &self.class.shape) {
            ((part, 1..), Shape::Array { element, .. }) => Object { stride: element.bytes.into(), ..part },
            ((part, _), _) => Object { offset, ..part },
        }
    }

    /// The part of an object of this class that holds an address.
    pub fn variable(&self, object: &HeapObject, address: u64) -> Variable {
        let (part, offset) = self.part(address.wrapping_sub(object.start));
        variable(object.start.wrapping_add(offset), object.bytes.saturating_sub(offset), part)
    }
}

fn variable(start: u64, size: u64, object: Object) -> Variable {
    Variable { start, size, symbol: None, language: Some(Language::Java), object: Some(object), place: None }
}

/// One byte of the card table. Its index would mean nothing to the user, and differs from run to run.
pub fn card(address: u64) -> Variable {
    let (layout, label) = (layout(Some("byte"), Some(1), Contents::Scalar), Label::Static(CARD_TABLE.to_owned()));
    variable(address, 1, Object { layout, offset: 0, stride: 0, is_element: false, label })
}
