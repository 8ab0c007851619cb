//! One way in which an address relates to an object of known type, and what follows from it.
//!
//! [`Route::place`] finds the byte of the object that the address means. [`Route::pointee`] goes on to what a pointer
//! at that address points to. If the pointer is inside a library's container, the container's type says more than the
//! pointer's own: that there are many elements, what their type is, and what kind of node holds them.

use std::hash::Hash;

use super::ObjectOffset;
use super::sums::gcd;
use super::values::POINTER_BYTES;
use crate::field_path::{FieldPath, Step};
use crate::symbols::Language;
use crate::symbols::containers::{self, NODE_KINDS};
use crate::symbols::descent::{self, End, Link, descend};
use crate::symbols::dwarf::Type;
use crate::symbols::field::{Field, Label, OPENMP_BLOCK, type_name};

/// An address, given as an offset from an object of known type. The offset may lie outside the object.
#[derive(Clone)]
pub struct Route<'a> {
    pub object: Type<'a>,
    pub offset: i64,
    pub stride: u64,
    pub is_element: bool,
    pub label: Label,
    /// The pointer was computed from another, so what lies past its object is probably the rest of a larger one.
    pub is_interior: bool,
    /// The variable that it starts from is live at the access.
    pub is_live: bool,
    /// How many steps back from the access the variable was found.
    pub depth: usize,
    table: Option<Table<'a>>,
}

/// What else a container's pointer leads to, besides the object that its type says.
#[derive(Clone)]
enum Table<'a> {
    /// The object is a bucket of a C++ table, and points to a node of this type.
    Buckets(Type<'a>),
    /// The object is a control byte of a Rust table. The entries, of this type, lie below the first such byte.
    Control(Type<'a>, Label),
    /// The object is the block behind an `Arc<[T]>`. Elements of this type start at this offset in it.
    Tail(Type<'a>, i64),
}

impl<'a> Route<'a> {
    pub fn to(object: Type<'a>, offset: i64, label: Label) -> Self {
        let (is_element, is_interior, is_live) = (false, false, false);
        Self { object, offset, stride: 0, is_element, label, is_interior, is_live, depth: 0, table: None }
    }

    pub fn at(self, offset: i64) -> Self {
        Self { offset, ..self }
    }

    /// A key for removing duplicate routes, which arise when several variables hold the same pointer.
    pub fn key(&self) -> impl Hash + Eq + use<> {
        let flags = [self.is_element, self.is_interior, self.is_live];
        (self.object.id, self.offset, self.stride, self.label.clone(), flags)
    }

    /// Corrects the routes of an address that comes from one of several sources, such as the two arms of a branch.
    /// A variable names the address only if every source that has a name agrees. If the sources lie at different places
    /// in that variable, the index is not known.
    pub fn reconcile(sources: &mut [Vec<Self>]) {
        let named: Vec<Vec<Self>> = (sources.iter())
            .map(|routes| routes.iter().filter(|route| route.label != Label::None).cloned().collect::<Vec<_>>())
            .filter(|routes| !routes.is_empty())
            .collect();
        if named.len() < 2 {
            return;
        }
        for route in sources.iter_mut().flatten().filter(|route| route.label != Label::None) {
            let stride = named.iter().try_fold(route.stride, |stride, others| {
                let twins = others.iter().filter(|other| other.label == route.label);
                let twin = twins.min_by_key(|twin| twin.offset.abs_diff(route.offset))?;
                Some(gcd(gcd(stride, twin.stride), twin.offset.abs_diff(route.offset)))
            });
            match stride {
                Some(stride) => route.stride = stride,
                None => route.label = Label::None,
            }
        }
    }

    /// The start of what the pointer at this address points to.
    pub fn pointee(&self) -> Option<Self> {
        let size = Some(POINTER_BYTES as u64);
        let (place, _) = self.place(size)?;
        let descent = descend(&place.object, place.offset, size);
        let (pointer, start) = descent.steps.last().map_or((&place.object, 0), |step| (&step.kind, step.start));
        if !pointer.is_pointer() || start != place.offset || descent.end != End::Scalar {
            return None;
        }
        let path = place.field(size).and_then(source_path);
        let mut route = Self::to(pointer.inner()?, 0, path.clone().map_or(Label::None, Label::PointedToBy));
        (route.is_live, route.depth) = (self.is_live, self.depth);
        if is_reference(pointer, descent.steps.last()) {
            route.label = path.clone().map_or(Label::None, Label::Local);
        } else if route.object.is_array() && matches!(pointer.language, Some(Language::C | Language::Cpp)) {
            // In C, a pointer to an array is how the rows of a matrix are passed.
            route.is_element = true;
        }
        let owners = descent.steps.iter().rev().filter_map(descent::Step::owner).take_while(|owner| owner.is_library());
        let holders: Vec<(&Type, String)> = owners.filter_map(|owner| Some((owner, owner.name()?))).collect();
        let table = descent
            .steps
            .iter()
            .rev()
            .take(holders.len())
            .find_map(|step| containers::table_name(&step.owner()?.name()?, step.name()?));
        if let Some(table) = table {
            route.enter_table(table, path, &holders);
        } else if let Some(node) = node_type(&route.object, &holders) {
            route.object = node;
        } else if route.object.name().is_some_and(|name| name.starts_with("ArcInner<[")) {
            // The slice has no size, so the debug information describes it as its first element.
            let data = route.object.members().pop()?;
            route.table = Some(Table::Tail(data.type_in(&route.object)?, data.offset.try_into().ok()?));
        } else if let Some(Table::Buckets(node)) = &self.table {
            route.object = node.clone();
            route.label = Label::None;
        } else if let Some((sequence, name)) = holders.iter().find(|(_, name)| containers::is_sequence(name)) {
            let element = sequence.type_arguments().next().filter(|_| pointer.language == Some(Language::Rust));
            route.is_element = match element {
                // Rust's `Vec` keeps a pointer to bytes.
                Some(element) if name.starts_with("Vec") => {
                    route.object = element;
                    true
                }
                // The iterators of all of Rust's containers have one name, but only a slice's points to an element.
                Some(element) => element.is_same(&route.object),
                None => true,
            };
        }
        Some(route)
    }

    /// Makes this the route to an array that a container keeps for its own use. `container` is the container's path.
    fn enter_table(&mut self, table: &str, container: Option<FieldPath>, holders: &[(&Type<'a>, String)]) {
        let by_type = || {
            let outermost = type_name(holders.last()?.0).filter(|name| !name.starts_with('_'))?;
            Some(FieldPath::new(containers::spelled(&outermost)))
        };
        let path = container.clone().or_else(by_type).map(|path| path.then(Step::Member(table.to_owned())));
        self.label = path.map_or(Label::None, |path| Label::PointedToBy(path.into_root()));
        self.is_element = true;
        let entries = holders.iter().find(|(_, name)| name.starts_with("RawTable<"));
        self.table = match entries.and_then(|(holder, _)| holder.type_arguments().next()) {
            Some(entry) => Some(Table::Control(entry, container.map_or(Label::None, Label::PointedToBy))),
            None => self.object.inner().and_then(|base| node_type(&base, holders)).map(Table::Buckets),
        };
    }

    /// Finds the byte of an object that the address refers to, treating an address outside the object as one in a
    /// neighbouring array element. The flag is true if the existence of that array is only a guess.
    pub fn place(&self, size: Option<u64>) -> Option<(ObjectOffset<'a>, bool)> {
        if let Some(Table::Control(entry, label)) = self.table.as_ref().filter(|_| self.offset < 0) {
            return Self { object: entry.clone(), label: label.clone(), table: None, ..*self }.place(size);
        }
        if let Some(Table::Tail(element, start)) = &self.table
            && (self.stride != 0 || self.offset >= *start)
        {
            let (object, label, offset) = (element.clone(), self.label.clone(), self.offset.wrapping_sub(*start));
            return Self { object, label, offset, is_element: true, table: None, ..*self }.place(size);
        }
        let place = |offset, stride, is_element| ObjectOffset {
            object: self.object.clone(),
            offset,
            stride,
            is_element,
            label: self.label.clone(),
        };
        let object_size = self.object.size().filter(|&size| size > 0);
        let is_variable = matches!(self.label, Label::Static(_) | Label::Local(_));
        let steps_whole_objects = !is_variable && object_size.is_some_and(|size| self.stride.is_multiple_of(size));
        if let Ok(offset) = u64::try_from(self.offset) {
            let is_inside = offset < object_size.unwrap_or(self.object.is_opaque().into());
            if is_inside && (self.stride == 0 || steps_whole_objects) {
                return Some((place(offset, 0, self.is_element || self.stride != 0), false));
            }
            // A computed index needs an array inside the object. So does an offset past the object's end, for which the
            // array must be a flexible one.
            let steps = descend(&self.object, offset, size).steps;
            if steps.iter().any(|step| matches!(step.link, Link::Index { .. }) && self.stride.is_multiple_of(step.size))
            {
                return Some((place(offset, self.stride, self.is_element), false));
            }
        }
        let offset = self
            .offset
            .checked_rem_euclid(object_size.filter(|_| steps_whole_objects)?.try_into().ok()?)?
            .cast_unsigned();
        if self.is_element || self.stride != 0 {
            return Some((place(offset, 0, true), false));
        }
        // A pointer to a base class or to a header also leads past its end, so the access has to fit a member.
        let descent = descend(&self.object, offset, size);
        let fits = descent.is_exactly(offset, size) || !self.object.is_record() && object_size == size;
        let is_polymorphic = descend(&self.object, 0, None)
            .steps
            .iter()
            .any(|step| step.name().is_some_and(|name| name.starts_with("_vptr")));
        let is_c = matches!(self.object.language, Some(Language::C | Language::Cpp));
        let is_own = matches!(self.label, Label::PointedToBy(_)) && !self.is_interior && !self.object.is_library();
        (is_c && is_own && fits && self.offset > 0 && !is_polymorphic).then(|| (place(offset, 0, true), true))
    }
}

/// Returns how the source refers to a field, if it has a name and not only a type.
pub fn source_path(field: Field) -> Option<FieldPath> {
    // The source names a captured variable without the closure that holds it.
    let path = match field.path.steps() {
        [Step::Member(variable), rest @ ..] if field.is_capture => {
            rest.iter().cloned().fold(FieldPath::new(variable), FieldPath::then)
        }
        _ => field.path,
    };
    (field.member.is_some() || field.variable.is_some()).then(|| path.into_root())
}

/// Whether a pointer stands for a variable itself, so that the source reaches its target without a `*`. `step` is the
/// member that holds the pointer.
fn is_reference(pointer: &Type<'_>, step: Option<&descent::Step<Type<'_>>>) -> bool {
    let is_captured = step.and_then(descent::Step::name).is_some_and(|name| name.starts_with("_ref__"));
    let is_in_openmp_block =
        || step.and_then(descent::Step::owner).and_then(Type::name).as_deref() == Some(OPENMP_BLOCK);
    pointer.is_reference() || is_captured || pointer.inner().is_some_and(|it| it.is_array()) && is_in_openmp_block()
}

/// Returns the type of the whole node, if `target` is only the base class of a container's nodes. `holders` are the
/// library's types around the pointer, with their names.
fn node_type<'a>(target: &Type<'a>, holders: &[(&Type<'a>, String)]) -> Option<Type<'a>> {
    let target = target.name()?;
    let kind = NODE_KINDS.iter().find(|kind| kind.base == target)?;
    holders.iter().find_map(|(holder, name)| {
        if name.starts_with(kind.node) {
            return Some((*holder).clone());
        }
        let &(_, position) = kind.holders.iter().find(|(start, _)| name.starts_with(start))?;
        holder.instance_nearby(kind.node, &holder.type_arguments().nth(position)?)
    })
}
