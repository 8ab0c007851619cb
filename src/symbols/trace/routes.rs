//! Finds the objects that an address may lie in, by tracing its value back to variables whose types are known.
//!
//! Each way back is a [`Route`]. A route ends at a fact about a variable, at the address of a static variable, or at
//! the result of a call. On the way it can pass through:
//!
//! - a sum, in which any unscaled term may be the pointer;
//! - a load, whose own address is traced to find the type of the pointer that was loaded;
//! - a merge, whose inputs are all traced. An input that leads back to the merge is a loop, and gives a stride.
//!
//! All routes are returned, and the parent module chooses among them.

use std::collections::HashSet;
use std::hash::Hash;

use super::facts::{Claim, Fact};
use super::sums::{MEMORY_OPERAND, Sum, gcd};
use super::values::{Origin, POINTER_BYTES, Value};
use super::{FunctionAnalysis, ObjectOffset};
use crate::disasm::{Effect, Flow};
use crate::field_path::{FieldPath, Step};
use crate::symbols::descent::{End, Link, descend};
use crate::symbols::dwarf::{DebugInfo, Die, Type};
use crate::symbols::field::{CLOSURE, Label};
use crate::symbols::{Binary, Language};

const MAX_DEPTH: usize = 24;
/// Bounds the values and facts that are looked at for one address.
const MAX_STEPS: usize = 2000;

/// An address, given as an offset from an object of known type. The offset may lie outside the object.
#[derive(Clone)]
pub struct Route<'a> {
    object: Type<'a>,
    offset: i64,
    stride: u64,
    is_element: bool,
    label: Label,
    /// The pointer was computed from another, so what lies past its object is probably the rest of a larger one.
    is_interior: bool,
    /// The variable that it starts from is live at the access.
    pub is_live: bool,
}

#[derive(Default)]
struct Found<'a> {
    routes: Vec<Route<'a>>,
    /// The loops that were found. Each is the origin of a merge that is still being traced, and the step per iteration.
    loops: Vec<(Origin, u64)>,
}

pub struct Tracer<'a> {
    binary: &'a Binary,
    info: &'a DebugInfo,
    analysis: &'a FunctionAnalysis,
    access: usize,
    is_on_path: Vec<bool>,
    /// The merges that are being followed, each with the offset that was asked about.
    open: Vec<Value>,
    steps: usize,
}

impl<'a> Tracer<'a> {
    pub fn routes(
        binary: &'a Binary,
        info: &'a DebugInfo,
        analysis: &'a FunctionAnalysis,
        access: usize,
        address: &Sum,
    ) -> Vec<Route<'a>> {
        let is_on_path = analysis.blocks.on_a_path_with(analysis.blocks.around(access));
        Self { binary, info, analysis, access, is_on_path, open: Vec::new(), steps: 0 }
            .sum(address, 0, access, 0)
            .routes
    }

    fn spend(&mut self) -> bool {
        self.steps += 1;
        self.steps <= MAX_STEPS
    }

    /// Any term that is not scaled may be the pointer. `at` is the instruction that uses the address.
    fn sum(&mut self, sum: &Sum, offset: i64, at: usize, depth: usize) -> Found<'a> {
        let mut all = Found::default();
        for (position, &(pointer, _)) in sum.iter().enumerate().filter(|(_, (_, factor))| *factor == 1) {
            let others = sum.iter().enumerate().filter(|&(other, _)| other != position).map(|(_, &term)| term);
            let (constant, stride) = self.analysis.as_index(others);
            let mut found = self.value(pointer.plus(offset).plus(constant), at, depth + 1);
            found.spread(stride);
            all.append(found);
        }
        let mut seen = HashSet::new();
        all.routes.retain(|route| seen.insert(route.key()));
        all
    }

    fn value(&mut self, value: Value, at: usize, depth: usize) -> Found<'a> {
        let mut found = Found::default();
        if let Some(open) = self.open.iter().find(|open| open.origin == value.origin) {
            found.loops.push((value.origin, value.offset.abs_diff(open.offset)));
            return found;
        }
        if depth > MAX_DEPTH || !self.spend() {
            return found;
        }
        let analysis = self.analysis;
        let is_on_stack = analysis.values.is_on_stack(value);
        let mut used = HashSet::new();
        for fact in analysis.facts.about(value.origin) {
            // Stack slots are reused, so a fact about one applies only while its variable is live. Any other fact must
            // have been seen on a path with the access, since a `void *` can have another type in another branch.
            let applies = match fact.claim {
                Claim::Locates(_) if is_on_stack => fact.live.contains(&at) && value.offset >= fact.offset,
                _ => {
                    !is_on_stack
                        && self.is_on_path
                            [analysis.blocks.around(fact.seen_at.start)..=analysis.blocks.around(fact.seen_at.end - 1)]
                            .contains(&true)
                }
            };
            let key = (fact.variable, fact.claim, fact.position, fact.offset, fact.live.contains(&self.access));
            if applies && used.insert(key) && self.spend() {
                found.routes.extend(self.by_fact(fact, value.offset.wrapping_sub(fact.offset)));
            }
        }
        match value.origin {
            _ if is_on_stack => {}
            Origin::Zero => found.routes.extend(self.in_static(value.offset.cast_unsigned())),
            Origin::Entry(_) => {}
            Origin::Merge(_) => found.append(self.merge(value, at, depth)),
            Origin::Result(index, register) => match analysis.sum_behind(value.origin) {
                Some(sum) => found.append(self.sum(&sum, value.offset, at, depth)),
                None => {
                    let pointees = self.result(index as usize, register, depth).unwrap_or_default();
                    found.routes.extend(pointees.into_iter().map(|route| Route { offset: value.offset, ..route }));
                }
            },
        }
        found
    }

    fn merge(&mut self, value: Value, at: usize, depth: usize) -> Found<'a> {
        let mut found = Found::default();
        self.open.push(value);
        for input in self.analysis.values.merged(value.origin) {
            found.append(self.value(input.plus(value.offset), at, depth + 1));
        }
        self.open.pop();
        let own = found.loops.extract_if(.., |(origin, _)| *origin == value.origin);
        let stride = own.fold(0, |stride, (_, step)| gcd(stride, step));
        found.spread(stride);
        found
    }

    /// What the result of a load or a call points to.
    fn result(&mut self, index: usize, register: u8, depth: usize) -> Option<Vec<Route<'a>>> {
        let instruction = &self.analysis.function.instructions()[index];
        if let Flow::Call(_) = instruction.flow {
            let target = self.analysis.call_target(self.binary, index).filter(|_| register == 0)?;
            let result = Route::to(Type::of(self.info, &self.info.function_at(target.0)?)?, 0, Label::None);
            // A result that is larger than a pointer is returned in memory, or in registers in an order that is not
            // known.
            return (result.object.size()? == POINTER_BYTES as u64).then(|| result.pointee().into_iter().collect());
        }
        let operand = instruction.memory().next().filter(|operand| !operand.thread_local)?;
        let (half, halves) = match instruction.effect {
            Effect::Load { to, second } if to.0 == register => (0, 1 + i64::from(second.is_some())),
            Effect::Load { second: Some(second), .. } if second.0 == register => (1, 2),
            _ if register == MEMORY_OPERAND => (0, 1),
            _ => return None,
        };
        if i64::from(operand.size) != halves * POINTER_BYTES {
            return None;
        }
        let address = self.analysis.address_sum(index, &operand.address)?;
        let holders = self.sum(&address, half * POINTER_BYTES, index, depth).routes;
        Some(holders.iter().filter_map(Route::pointee).collect())
    }

    fn by_fact(&self, fact: &Fact, distance: i64) -> Option<Route<'a>> {
        let die = self.info.die(fact.variable)?;
        let variable = Route {
            is_live: fact.live.contains(&self.access),
            ..Route::to(
                Type::of(self.info, &die)?,
                fact.position.try_into().ok()?,
                own_name(&die).map_or(Label::None, Label::Local),
            )
        };
        match fact.claim {
            Claim::Holds => Some(Route { offset: distance, is_interior: fact.offset != 0, ..variable.pointee()? }),
            Claim::Locates(size) => (u64::try_from(distance).ok()? < size.or_else(|| variable.object.size())?)
                .then(|| Route { offset: variable.offset.wrapping_add(distance), ..variable }),
        }
    }

    fn in_static(&self, address: u64) -> Option<Route<'a>> {
        let symbol = self.binary.data_symbol(address)?;
        let (variable, offset) = self.info.static_at(address, Some(symbol.start))?;
        let label = Label::Static(variable.variable_name()?);
        Some(Route { is_live: true, ..Route::to(Type::of(self.info, &variable)?, offset.try_into().ok()?, label) })
    }
}

/// The name of a variable, if it would mean something to the user.
fn own_name(variable: &Die<'_>) -> Option<FieldPath> {
    let name =
        variable.name().filter(|name| !matches!(&**name, "self" | "this") && !variable.is_declared_in_library())?;
    // Inside a closure, Rust calls the captured `stats.hits` `stats__hits`.
    if variable.language() != Some(Language::Rust) || name.starts_with('_') {
        return Some(FieldPath::new(name));
    }
    let mut parts = name.split("__");
    let outermost = FieldPath::new(parts.next()?);
    Some(parts.fold(outermost, |path, member| path.then(Step::Member(member.to_owned()))))
}

/// The source names a captured variable without the closure that holds it.
fn without_closure(path: FieldPath) -> FieldPath {
    match path.steps() {
        [Step::Member(variable), rest @ ..] if path.name == CLOSURE => {
            rest.iter().cloned().fold(FieldPath::new(variable), FieldPath::then)
        }
        _ => path,
    }
}

impl Found<'_> {
    fn append(&mut self, mut other: Self) {
        self.routes.append(&mut other.routes);
        self.loops.append(&mut other.loops);
    }

    fn spread(&mut self, stride: u64) {
        self.routes.iter_mut().for_each(|route| route.stride = gcd(route.stride, stride));
        self.loops.iter_mut().for_each(|(_, step)| *step = gcd(*step, stride));
    }
}

impl<'a> Route<'a> {
    fn to(object: Type<'a>, offset: i64, label: Label) -> Self {
        Self { object, offset, stride: 0, is_element: false, label, is_interior: false, is_live: false }
    }

    /// A key for removing duplicate routes, which arise when several variables hold the same pointer.
    fn key(&self) -> impl Hash + Eq + use<> {
        (
            self.object.id,
            self.offset,
            self.stride,
            self.label.clone(),
            [self.is_element, self.is_interior, self.is_live],
        )
    }

    /// The start of what the pointer at this address points to.
    fn pointee(&self) -> Option<Self> {
        let size = Some(POINTER_BYTES as u64);
        let (place, _) = self.place(size)?;
        let descent = descend(&place.object, place.offset, size);
        let (pointer, start) = descent.steps.last().map_or((&place.object, 0), |step| (&step.kind, step.start));
        if !pointer.is_pointer() || start != place.offset || descent.end != End::Scalar {
            return None;
        }
        let language = pointer.language;
        let containers = descent.steps.iter().rev().filter_map(|step| step.owner());
        let is_sequence = |owner: &&Type| {
            let starts = ["Vec<", "VecDeque<", "vector<", "span<", "&[", "&mut [", "[]", "alloc::boxed::Box<["];
            owner.name().is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
        };
        let sequence =
            containers.take_while(|owner| language == Some(Language::Go) || owner.is_library()).find(is_sequence);
        // Rust's `Vec` keeps a pointer to bytes.
        let element =
            sequence.filter(|_| language == Some(Language::Rust)).and_then(|owner| owner.type_arguments().next());
        let named = place.field(size).filter(|field| field.member.is_some() || place.label != Label::None);
        let is_capture =
            descent.steps.last().and_then(|step| step.name()).is_some_and(|name| name.starts_with("_ref__"));
        let label = named.map_or(Label::None, |field| {
            let path = without_closure(field.path).into_root();
            if is_capture || pointer.is_reference() { Label::Local(path) } else { Label::PointedToBy(path) }
        });
        let object = element.or_else(|| pointer.inner())?;
        Some(Self { is_element: sequence.is_some(), is_live: self.is_live, ..Self::to(object, 0, label) })
    }

    /// Finds the byte of an object that the address refers to, treating an address outside the object as one in a
    /// neighbouring array element. The flag is true if the existence of that array is only a guess.
    pub fn place(&self, size: Option<u64>) -> Option<(ObjectOffset<'a>, bool)> {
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
