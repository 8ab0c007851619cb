//! The name of a byte of an object, as its author would write it.
//!
//! The walk in `descent` gives every step down to the byte. Many of those are the insides of a library's type, such as
//! the `UnsafeCell` in an `AtomicU64`, or have no name, such as a base class. Here they are left out, and a root is
//! chosen: the variable if there is one, or else the outermost of the user's own types, or else the pointer that led to
//! the object.

use super::descent::{Descent, End, Link, MemberShape, Step, TypeShape, descend};
use super::{Language, containers};
use crate::field_path::{self, FieldPath};

/// Stands for the name of a closure's type.
const CLOSURE: &str = "closure";
/// Stands for the name of the struct in which GCC hands the shared variables to an OpenMP region.
pub const OPENMP_BLOCK: &str = "omp_data";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Such as `table[3].stats.hits` or `Slot.count`. An index that is not known is `[]`.
    pub path: FieldPath,
    /// The last member in the path.
    pub member: Option<String>,
    /// The struct that declares that member, which is the innermost of the user's structs around the byte. It is
    /// `None` for a library's member, such as the count of an `Arc` or the link of a map's node.
    pub owner_type: Option<String>,
    /// The variable that holds the object or points to it, such as `slots` or `Pool.slots`.
    pub variable: Option<FieldPath>,
    /// The byte is in a struct that the compiler made for the variables of a closure or an OpenMP region.
    pub is_capture: bool,
    /// The byte is in an element of an array.
    pub array_element: bool,
    /// The size of an element of the innermost such array.
    pub element_size: Option<u64>,
    /// The name of that element's type.
    pub element_type: Option<String>,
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
            variable: Some(FieldPath::new(name)),
            is_capture: false,
            array_element: false,
            element_size: None,
            element_type: None,
            start: 0,
            size,
            root_start: Some(offset.cast_signed().wrapping_neg()),
            language,
        }
    }

    /// Ranks the names of one byte by how much they tell the user. A member is best, then a variable, and then a
    /// type alone. Among those, the longer path is better.
    pub fn detail(&self) -> (bool, bool, usize) {
        (self.member.is_some(), self.member.is_some() || self.variable.is_some(), self.path.steps().len())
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
    /// The object is whatever a library's function was given as its first argument. Only the call can name it.
    Argument,
}

impl Label {
    pub fn variable(&self) -> Option<FieldPath> {
        match self {
            Self::None | Self::Argument => None,
            Self::Static(name) => Some(FieldPath::new(name)),
            Self::Local(path) | Self::PointedToBy(path) => Some(path.clone().into_root()),
        }
    }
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
        let mut field = Field {
            variable: self.label.variable(),
            array_element: self.is_element,
            element_size: self.is_element.then_some(object_size),
            element_type: self.is_element.then(|| element_name(&self.object)).flatten(),
            size: object_size,
            ..Field::in_symbol("", 0, 0, self.object.language())
        };
        let first_member = |is_wanted: fn(&T) -> bool| {
            steps.iter().zip(&shown).position(|(step, &shown)| shown && step.owner().is_some_and(is_wanted))
        };
        let first_own = first_member(|owner| !owner.name().is_some_and(|name| containers::is_tuple(&name)));
        if first_own.is_none()
            && !matches!(self.label, Label::Static(_))
            && let Some(field) = self.in_block(&steps, &field)
        {
            return Some(field);
        }
        // A tuple's type is the root only if no variable names the tuple.
        let is_named = matches!(self.label, Label::Local(_)) || self.is_element && field.variable.is_some();
        let first_own = first_own.or_else(|| first_member(|_| true).filter(|_| !is_named));
        // The steps before the root are those through a library's wrapper, such as the block behind an `Arc`.
        let mut skipped = 0;
        field.path = match (&self.label, first_own) {
            (Label::Static(name), _) => FieldPath::new(name),
            (Label::Local(path), None) => path.clone().into_root(),
            (_, Some(first)) => {
                skipped = outermost_holder(&steps, first);
                field.is_capture = steps[skipped].owner()?.is_closure();
                type_name(steps[skipped].owner()?).map_or_else(|| self.unnamed(), FieldPath::new)
            }
            (_, None) => self.without_own_members()?,
        };
        let root_start = skipped.checked_sub(1).map_or(0, |before| steps[before].start);
        let from_byte = |start: u64| start.wrapping_sub(self.offset).cast_signed();
        (field.start, field.root_start) = (from_byte(root_start), (self.stride == 0).then(|| from_byte(root_start)));
        if let Some(value) = steps.first().filter(|_| first_own.is_none() && self.is_counted()) {
            (field.start, field.size) = (from_byte(value.start), value.size);
        }
        for (number, step) in steps.iter().enumerate().filter(|&(number, _)| shown[number]) {
            let path_steps: Vec<field_path::Step> = match &step.link {
                Link::Index { .. } => {
                    (field.array_element, field.element_size) = (true, Some(step.size));
                    field.element_type = element_name(&step.kind);
                    vec![self.index_of(step)?]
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
        if field.member.is_none() {
            let innermost_shown = shown.iter().rposition(|&shown| shown);
            let parts = steps[innermost_shown.unwrap_or(0)..].iter().map(|step| &step.kind);
            let mut kinds = innermost_shown.is_none().then_some(&self.object).into_iter().chain(parts);
            if let Some(container) = kinds.find_map(|kind| library_name(kind).filter(|it| containers::has_header(it))) {
                field.path = field.path.header_of(containers::spelled(&container));
            }
        }
        Some(field)
    }

    /// Returns the index that a step takes, which is `[]` if it is computed at run time.
    fn index_of(&self, step: &Step<T>) -> Option<field_path::Step> {
        let Link::Index { index, extent, .. } = step.link else { return None };
        let is_known = self.stride == 0 || extent.is_some_and(|extent| extent <= self.stride);
        Some(field_path::Step::Index(is_known.then_some(index)))
    }

    /// Names a part of a block that a library allocated, such as a link in a map's node or the count of an `Arc`.
    fn in_block(&self, steps: &[Step<T>], unnamed: &Field) -> Option<Field> {
        // A map's entry may be known only through one of the wrappers between it and its node.
        let block_of = |kind: &T| containers::block_name(&library_name(kind)?);
        let wrappers = match block_of(&self.object) {
            Some(_) => 0,
            None => steps.iter().position(|step| is_entry(step.owner()))?,
        };
        let (block_start, steps) = (wrappers.checked_sub(1).map_or(0, |last| steps[last].start), &steps[wrappers..]);
        let block = block_of(steps.first()?.owner()?)?;
        let mut members = steps.iter().enumerate().filter_map(|(number, step)| {
            let member = containers::block_member(step.name()?)?;
            Some((number, member))
        });
        // What an `Arc` holds goes by the name of the variable, and has no member of the block.
        let is_counted_value = self.is_counted() && !matches!(steps.first()?.name()?, "strong" | "weak");
        let outer = members.next().filter(|_| !is_counted_value)?;
        // The value of a map's node is a pair, which has the key and the user's value.
        let (number, member) = members.find(|&(number, _)| is_entry(steps[number].owner())).unwrap_or(outer);
        // A node's base class does not say whose node it is, and the container's own header has that type too.
        let is_known = block.contains('<') || !block.ends_with("::node");
        let mut path = FieldPath::new(block).then(field_path::Step::Member(member.to_owned()));
        let mut part = &steps[number];
        if let Some((element, index)) = steps.get(number + 1).and_then(|next| Some((next, self.index_of(next)?))) {
            (part, path) = (element, path.then(index));
        }
        let start = part.start.wrapping_sub(self.offset).cast_signed();
        let root_start = (self.stride == 0).then(|| block_start.wrapping_sub(self.offset).cast_signed());
        let (member, variable) = (is_known.then(|| member.to_owned()), unnamed.variable.clone().filter(|_| is_known));
        Some(Field { path, member, variable, start, size: part.size, root_start, ..unnamed.clone() })
    }

    /// Whether the object is the block behind an `Arc` or an `Rc`.
    fn is_counted(&self) -> bool {
        let block = library_name(&self.object).and_then(|name| containers::block_name(&name));
        block.is_some_and(|block| block.starts_with("Arc<") || block.starts_with("Rc<"))
    }

    /// The root for a struct that has no name.
    fn unnamed(&self) -> FieldPath {
        self.label.variable().unwrap_or_else(|| FieldPath::new("(unnamed)"))
    }

    /// The path for a scalar, or for a library's type such as a lock.
    fn without_own_members(&self) -> Option<FieldPath> {
        let name = type_name(&self.object);
        let block = library_name(&self.object).and_then(|name| containers::block_name(&name));
        if let Some(block) = block {
            return Some(self.label.variable().filter(|_| self.is_counted()).unwrap_or(FieldPath::new(block)));
        }
        let Label::PointedToBy(pointer) = &self.label else {
            // A library's private types, such as `__atomic_base` and the cell in an atomic, mean nothing to the user.
            let is_public = |name: &String| !name.starts_with('_') && !name.starts_with("UnsafeCell<");
            let name = name.filter(|name| self.object.is_record() && !self.object.is_closure() && is_public(name));
            return name.map(|name| FieldPath::new(containers::spelled(&name)));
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

/// The name of a type that belongs to the language's own library.
fn library_name(kind: &impl TypeShape) -> Option<String> {
    kind.is_library().then(|| type_name(kind)).flatten()
}

fn is_entry(kind: Option<&impl TypeShape>) -> bool {
    kind.and_then(library_name).is_some_and(|name| name.starts_with("pair<") && containers::block_name(&name).is_some())
}

fn element_name(kind: &impl TypeShape) -> Option<String> {
    type_name(kind).map(|name| if kind.is_record() && !kind.is_library() { name } else { containers::spelled(&name) })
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
pub fn type_name(kind: &impl TypeShape) -> Option<String> {
    if kind.is_closure() && kind.name().is_none_or(|name| name != OPENMP_BLOCK) {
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
