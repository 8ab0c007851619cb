//! The name of a byte of an object, as its author would write it.
//!
//! The walk in `descent` gives every step down to the byte. Many of those are the insides of a library's type, such as
//! the `UnsafeCell` in an `AtomicU64`, or have no name, such as a base class. Here they are left out, and a root is
//! chosen: the variable if there is one, or else the outermost of the user's own types, or else the pointer that led to
//! the object.

use super::Language;
use super::descent::{Descent, End, Link, MemberShape, Step, TypeShape, descend};
use crate::field_path::{self, FieldPath};

/// Stands for the name of a closure's type.
pub const CLOSURE: &str = "closure";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Such as `table[3].stats.hits` or `Slot.count`. An index that is not known is `[]`.
    pub path: FieldPath,
    /// The last member in the path.
    pub member: Option<String>,
    /// The struct that declares that member.
    pub owner_type: Option<String>,
    /// The byte is in an element of an array.
    pub array_element: bool,
    /// The size of an element of the innermost such array.
    pub element_size: Option<u64>,
    /// The start of the path's last part, relative to the byte that was asked about. It is zero or negative.
    pub start: i64,
    pub size: u64,
    /// The start of the path's root, relative to the same byte. It is `None` if an index in the path is not known.
    pub root_start: Option<i64>,
    pub language: Option<Language>,
}

impl Field {
    /// For a variable that only the symbol table knows.
    pub fn in_symbol(name: &str, offset: u64, size: u64, language: Option<Language>) -> Self {
        let symbol = FieldPath::new(name);
        Self {
            path: if offset == 0 { symbol } else { symbol.then(field_path::Step::Offset(offset)) },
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Label {
    #[default]
    None,
    /// The object is this static variable.
    Static(String),
    /// The object is this local variable, or what this reference refers to. It is used only if the type says too
    /// little, as `long` does.
    Local(FieldPath),
    /// The object is reached through this pointer. It too is used only if the type says too little.
    PointedToBy(FieldPath),
}

/// A byte of an object.
#[derive(Clone)]
pub struct ObjectOffset<T> {
    pub object: T,
    pub offset: u64,
    /// If not zero, the offset may be out by any multiple of this, within an array.
    pub stride: u64,
    /// The object is one of many side by side.
    pub is_element: bool,
    pub label: Label,
}

impl<T: TypeShape> ObjectOffset<T> {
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
            ..Field::in_symbol("", 0, 0, self.object.language())
        };
        // The steps before the root are those through a library's wrapper, such as the block behind an `Arc`.
        let mut skipped = 0;
        field.path = match (&self.label, first_own) {
            (Label::Static(name), _) => FieldPath::new(name),
            (Label::Local(path), None) => path.clone().into_root(),
            (_, Some(first)) => {
                skipped = outermost_holder(&steps, first);
                type_name(steps[skipped].owner()?).map_or_else(|| self.unnamed(), FieldPath::new)
            }
            (_, None) => self.without_own_members(&steps)?,
        };
        let root_start = skipped.checked_sub(1).map_or(0, |before| steps[before].start);
        let from_byte = |start: u64| start.wrapping_sub(self.offset).cast_signed();
        (field.start, field.root_start) = (from_byte(root_start), (self.stride == 0).then(|| from_byte(root_start)));
        for (number, step) in steps.iter().enumerate().filter(|&(number, _)| shown[number]) {
            let path_steps: Vec<field_path::Step> = match &step.link {
                Link::Index { index, extent, .. } => {
                    (field.array_element, field.element_size) = (true, Some(step.size));
                    let is_known = self.stride == 0 || extent.is_some_and(|extent| extent <= self.stride);
                    vec![field_path::Step::Index(is_known.then_some(*index))]
                }
                Link::Member { owner, name, .. } => {
                    let names = member_names(name.as_deref()?, owner);
                    let mut owners = steps[..=number].iter().rev().filter_map(Step::owner);
                    field.owner_type = owners.find_map(type_name);
                    field.member = Some(names.join("."));
                    names.into_iter().map(field_path::Step::Member).collect()
                }
            };
            if number >= skipped {
                field.path = path_steps.into_iter().fold(field.path, FieldPath::then);
                (field.start, field.size) = (from_byte(step.start), step.size);
            }
        }
        Some(field)
    }

    /// The root for a struct that has no name.
    fn unnamed(&self) -> FieldPath {
        match &self.label {
            Label::Local(path) | Label::PointedToBy(path) => path.clone().into_root(),
            _ => FieldPath::new("(unnamed)"),
        }
    }

    /// The path for a scalar, or for a library's type such as a lock.
    fn without_own_members(&self, steps: &[Step<T>]) -> Option<FieldPath> {
        let name = type_name(&self.object);
        if let Some(arguments) = name.as_ref().and_then(|name| name.strip_prefix("ArcInner")) {
            let arc = FieldPath::new(format!("Arc{arguments}"));
            return Some(match (steps.first()?.name()?, &self.label) {
                ("data", Label::PointedToBy(pointer)) => pointer.clone().into_root(),
                ("data", _) => arc,
                (count, _) => arc.then(field_path::Step::Member(count.to_owned())),
            });
        }
        let Label::PointedToBy(pointer) = &self.label else {
            return name.filter(|_| self.object.is_record() && !self.object.is_closure()).map(FieldPath::new);
        };
        let pointer = pointer.clone().into_root();
        Some(if self.is_element {
            pointer.then(field_path::Step::Index(None))
        } else if self.object.is_array() {
            pointer
        } else {
            pointer.dereferenced()
        })
    }
}

/// Goes outwards from a member through base classes and anonymous members, to the step of the whole struct.
fn outermost_holder<T: TypeShape>(steps: &[Step<T>], member: usize) -> usize {
    let is_part = |step: &&Step<T>| step.name().is_none() && step.owner().is_some_and(|owner| !owner.is_library());
    member - steps[..member].iter().rev().take_while(is_part).count()
}

/// A gap in a library's type, a wrapper or an enum is part of the member that has that type.
fn has_own_padding(kind: &impl TypeShape) -> bool {
    !kind.is_record() || !(kind.is_library() || kind.is_wrapper() || kind.members().iter().any(MemberShape::is_variant))
}

/// Returns, for each step, whether it would appear in the user's source code.
fn shown_steps<T: TypeShape>(steps: &[Step<T>]) -> Vec<bool> {
    let is_own_member = |step: &Step<T>| match &step.link {
        Link::Member { owner, name: Some(name), .. } => match owner.language() {
            Some(Language::Rust | Language::Go) => !owner.is_library() && !owner.is_wrapper(),
            // The public members of C's and C++'s libraries, such as `tv_sec` and `first`, are shown.
            _ => !(name.starts_with('_') && owner.is_library()),
        },
        _ => false,
    };
    let mut shown: Vec<bool> = steps.iter().map(is_own_member).collect();
    for (number, step) in steps.iter().enumerate() {
        let Link::Index { array, .. } = &step.link else { continue };
        // An array inside a library's type is the user's if the user chose its type, as in `std::array<long, 4>`.
        shown[number] = number == 0
            || shown[number - 1]
            || shown[number..].contains(&true)
            || steps[number - 1]
                .owner()
                .is_some_and(|owner| owner.is_chosen_array(array) || owner.is_wrapper() && !owner.is_library());
    }
    shown
}

/// The member as the source spells it. A closure's one member can stand for several steps in the source.
fn member_names(name: &str, owner: &impl TypeShape) -> Vec<String> {
    if owner.is_closure() {
        // Rust captures `stats.hits` as `_ref__stats__hits`, and GCC captures `stats` as `__stats`.
        return name.trim_start_matches("_ref__").trim_start_matches("__").split("__").map(str::to_owned).collect();
    }
    let position = name.strip_prefix("__").filter(|digits| digits.parse::<u32>().is_ok());
    vec![position.filter(|_| owner.language() == Some(Language::Rust)).unwrap_or(name).to_owned()]
}

/// Returns a type's name without the module paths of its arguments: `Queue<Job>` for `Queue<app::jobs::Job>`.
fn type_name(kind: &impl TypeShape) -> Option<String> {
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
