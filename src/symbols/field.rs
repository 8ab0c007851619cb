//! The name of a byte of an object, as its author would write it.

use serde::{Deserialize, Serialize};

use super::Language;
use super::dwarf::Type;
use super::layout::{Descent, End, Link, Step, descend};

/// Stands for the name of a closure's type.
pub const CLOSURE: &str = "closure";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Such as `table[3].stats.hits` or `Slot.count`. An index that is not known is `[]`.
    pub path: String,
    /// The variable, or the type of an object on the heap or stack.
    pub root: String,
    /// The last member in the path.
    pub member: Option<String>,
    /// The struct that declares that member.
    pub owner_type: Option<String>,
    /// The byte is in an element of an array.
    pub array_element: bool,
    /// Of the innermost such array.
    pub element_size: Option<u64>,
    /// Where the last thing in the path starts, from the byte that was asked about: zero or less.
    pub start: i64,
    pub size: u64,
    /// Where the root starts, likewise, unless an index on the way is not known.
    pub root_start: Option<i64>,
    pub language: Option<Language>,
}

impl Field {
    /// For a variable that only the symbol table knows.
    pub(super) fn in_symbol(name: &str, offset: u64, size: u64, language: Option<Language>) -> Self {
        Self {
            path: if offset == 0 { name.to_owned() } else { format!("{name}+{offset:#x}") },
            root: name.to_owned(),
            member: None,
            owner_type: None,
            array_element: false,
            element_size: None,
            start: 0,
            size,
            root_start: Some(offset.cast_signed().wrapping_neg()),
            language,
        }
    }
}

/// What is known of an object besides its type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Label {
    #[default]
    None,
    Static(String),
    /// These two are used only if the type says too little, as `long` does.
    Local(String),
    PointedToBy(String),
}

/// A byte of an object.
#[derive(Clone)]
pub struct Place<'a> {
    pub object: Type<'a>,
    pub offset: u64,
    /// If not zero, the offset may be out by any multiple of this, within an array.
    pub stride: u64,
    /// The object is one of many side by side.
    pub is_element: bool,
    pub label: Label,
}

impl<'a> Place<'a> {
    /// `None` for padding, and for a scalar of which nothing but the type is known.
    pub fn field(&self, size: Option<u64>) -> Option<Field> {
        let Descent { steps, end } = descend(&self.object, self.offset, size);
        let object_size = self.object.size().unwrap_or(0);
        let shown = shown_steps(&steps);
        let innermost = steps.last().map_or(&self.object, |step| &step.kind);
        let is_outside = self.offset >= object_size.max(1) && steps.iter().all(|step| step.owner().is_some());
        if is_outside || end == End::Padding && has_own_padding(innermost) {
            return None;
        }
        let first_own = steps.iter().zip(&shown).position(|(step, &shown)| shown && step.owner().is_some());
        let mut field = Field {
            array_element: self.is_element,
            element_size: self.is_element.then_some(object_size),
            size: object_size,
            ..Field::in_symbol("", 0, 0, self.object.language)
        };
        // The steps before the root are those through a library's wrapper, such as the block behind an `Arc`.
        let mut skipped = 0;
        (field.root, field.path) = match (&self.label, first_own) {
            (Label::Static(name), _) | (Label::Local(name), None) => (name.clone(), name.clone()),
            (_, Some(first)) => {
                skipped = outermost_holder(&steps, first);
                let name = type_name(steps[skipped].owner()?).unwrap_or_else(|| self.unnamed());
                (name.clone(), name)
            }
            (_, None) => self.without_own_members(&steps)?,
        };
        let root_start = skipped.checked_sub(1).map_or(0, |before| steps[before].start);
        let from_byte = |start: u64| start.wrapping_sub(self.offset).cast_signed();
        (field.start, field.root_start) = (from_byte(root_start), (self.stride == 0).then(|| from_byte(root_start)));
        for (number, step) in steps.iter().enumerate().filter(|&(number, _)| shown[number]) {
            let text = match &step.link {
                Link::Index { index, extent, .. } => {
                    (field.array_element, field.element_size) = (true, Some(step.size));
                    let is_known = self.stride == 0 || extent.is_some_and(|extent| extent <= self.stride);
                    if is_known { format!("[{index}]") } else { "[]".to_owned() }
                }
                Link::Member { owner, name, .. } => {
                    let name = member_name(name.as_deref()?, owner);
                    let mut owners = steps[..=number].iter().rev().filter_map(Step::owner);
                    field.owner_type = owners.find_map(type_name);
                    field.member = Some(name.clone());
                    format!(".{name}")
                }
            };
            if number >= skipped {
                field.path += &text;
                (field.start, field.size) = (from_byte(step.start), step.size);
            }
        }
        Some(field)
    }

    fn unnamed(&self) -> String {
        match &self.label {
            Label::Local(name) | Label::PointedToBy(name) => name.clone(),
            _ => "(unnamed)".to_owned(),
        }
    }

    /// The root and path for a scalar, or for a library's type such as a lock.
    fn without_own_members(&self, steps: &[Step<'_>]) -> Option<(String, String)> {
        let name = type_name(&self.object);
        let counted = name.as_ref().and_then(|name| name.strip_prefix("ArcInner"));
        if let Some(arguments) = counted {
            let root = format!("Arc{arguments}");
            match (steps.first()?.name()?, &self.label) {
                ("data", Label::PointedToBy(pointer)) => return Some((pointer.clone(), pointer.clone())),
                ("data", _) => return Some((root.clone(), root)),
                (count, _) => return Some((root.clone(), format!("{root}.{count}"))),
            }
        }
        match &self.label {
            Label::PointedToBy(pointer) if self.is_element => Some((pointer.clone(), format!("{pointer}[]"))),
            Label::PointedToBy(pointer) if self.object.is_array() => Some((pointer.clone(), pointer.clone())),
            Label::PointedToBy(pointer) => Some((pointer.clone(), format!("*{pointer}"))),
            _ => name.filter(|_| self.object.is_record() && !self.object.is_closure()).map(|name| (name.clone(), name)),
        }
    }
}

/// Goes outwards from a member through base classes and anonymous members, to the step of the whole struct.
fn outermost_holder(steps: &[Step<'_>], member: usize) -> usize {
    let is_part = |step: &&Step| step.name().is_none() && step.owner().is_some_and(|owner| !owner.is_library());
    member - steps[..member].iter().rev().take_while(is_part).count()
}

/// A gap in a library's type, a wrapper or an enum is part of the member that has that type.
fn has_own_padding(kind: &Type<'_>) -> bool {
    !kind.is_record()
        || !(kind.is_library() || is_wrapper(kind) || kind.members().iter().any(|member| member.is_variant))
}

/// A Rust struct that only dresses one value: a newtype, or a generic one such as `CachePadded<T>`.
fn is_wrapper(kind: &Type<'_>) -> bool {
    if kind.language != Some(Language::Rust) || kind.is_closure() {
        return false;
    }
    let [only] = &kind.members()[..] else { return false };
    only.name().is_some_and(|name| name == "__0")
        || only.type_in(kind).is_some_and(|inner| kind.type_arguments().any(|argument| argument.is_same(&inner)))
}

/// Which steps the user would write.
fn shown_steps(steps: &[Step<'_>]) -> Vec<bool> {
    let is_own_member = |step: &Step| match &step.link {
        Link::Member { owner, name: Some(name), .. } => match owner.language {
            Some(Language::Rust | Language::Go) => !owner.is_library() && !is_wrapper(owner),
            // The public members of C's and C++'s libraries, such as `tv_sec` and `first`, are shown.
            _ => !(name.starts_with('_') && owner.is_library()),
        },
        _ => false,
    };
    let mut shown: Vec<bool> = steps.iter().map(is_own_member).collect();
    for (number, step) in steps.iter().enumerate() {
        let Link::Index { array, .. } = &step.link else { continue };
        // An array inside a library's type is the user's if the user chose its type, as in `std::array<long, 4>`.
        let is_chosen = |owner: &Type| {
            owner.type_arguments().any(|argument| argument.is_same(array) || argument.is_same(&step.kind))
        };
        shown[number] = number == 0
            || shown[number - 1]
            || shown[number..].contains(&true)
            || steps[number - 1]
                .owner()
                .is_some_and(|owner| is_chosen(owner) || is_wrapper(owner) && !owner.is_library());
    }
    shown
}

fn member_name(name: &str, owner: &Type<'_>) -> String {
    if owner.is_closure() {
        // Rust captures `stats.hits` as `_ref__stats__hits`, and GCC captures `stats` as `__stats`.
        return name.trim_start_matches("_ref__").trim_start_matches("__").replace("__", ".");
    }
    let position = name.strip_prefix("__").filter(|digits| digits.parse::<u32>().is_ok());
    position.filter(|_| owner.language == Some(Language::Rust)).unwrap_or(name).to_owned()
}

/// Without the paths of its arguments: `Queue<Job>` for `Queue<app::jobs::Job>`.
fn type_name(kind: &Type<'_>) -> Option<String> {
    if kind.is_closure() {
        return Some(CLOSURE.to_owned());
    }
    let name = kind.name()?;
    let mut short = String::new();
    for part in name.split("::") {
        short
            .truncate(short.trim_end_matches(|letter: char| letter.is_alphanumeric() || "_{}#".contains(letter)).len());
        short += part;
    }
    Some(short.replace(", Global>", ">"))
}
