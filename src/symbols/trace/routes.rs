//! Finds the objects that an address may lie in, by tracing its value back to variables whose types are known.
//!
//! Each way back is a [`Route`]. A route ends at a fact about a variable, at the address of a static variable, or at
//! the result of a call. On the way it can pass through:
//!
//! - a sum, in which any unscaled term may be the pointer;
//! - a load, whose own address is traced to find the type of the pointer that was loaded;
//! - a merge, whose inputs are all traced. An input that leads back to the merge is a loop, and gives a stride;
//! - the argument of a thread's start routine, which is traced on in the function that started the thread.
//!
//! All routes are returned, and the parent module chooses among them.

use foldhash::HashSet;

use super::FunctionAnalysis;
use super::calls::{Accessor, REGISTER_ARGUMENTS, argument_register};
use super::facts::{Claim, Fact};
use super::promoted::promoted;
use super::route::Route;
use super::sums::{MEMORY_OPERAND, Sum, gcd};
use super::values::{Origin, POINTER_BYTES, UPDATED_SLOT, Value};
use crate::disasm::{Effect, Flow, Register};
use crate::field_path::{FieldPath, Step};
use crate::symbols::dwarf::{DebugInfo, Die, Type};
use crate::symbols::field::Label;
use crate::symbols::{Binary, Language, containers};

const MAX_DEPTH: usize = 24;
/// Bounds the values and facts that are looked at for one address.
const MAX_STEPS: usize = 2000;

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
    /// Whether to trace a start routine's argument in other functions.
    pub asks_creators: bool,
}

impl<'a> Tracer<'a> {
    /// `access` is the index of the instruction whose address is traced.
    pub fn new(binary: &'a Binary, info: &'a DebugInfo, analysis: &'a FunctionAnalysis, access: usize) -> Self {
        let is_on_path = analysis.blocks.on_a_path_with(analysis.blocks.around(access));
        Self { binary, info, analysis, access, is_on_path, open: Vec::new(), steps: 0, asks_creators: false }
    }

    pub fn routes(&mut self, address: &Sum) -> Vec<Route<'a>> {
        self.steps = 0;
        self.sum(address, 0, self.access, 0).routes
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
        let mut seen = HashSet::default();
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
        let mut used = HashSet::default();
        for fact in analysis.facts.about(value.origin) {
            // Stack slots are reused, so a fact about one applies only while its variable is live.
            let applies = match fact.claim {
                Claim::LeadsTo => false,
                Claim::Locates(_) if is_on_stack => fact.live.contains(&at) && value.offset >= fact.offset,
                _ => !is_on_stack && self.was_seen_on_path(fact),
            };
            let key = (fact.variable, fact.claim, fact.position, fact.offset, fact.live.contains(&self.access));
            if applies && used.insert(key) && self.spend() {
                let mut route = self.by_fact(fact, value.offset.wrapping_sub(fact.offset));
                route.iter_mut().for_each(|route| route.depth = depth);
                found.routes.extend(route);
            }
        }
        match value.origin {
            _ if is_on_stack => {}
            Origin::Zero => found.routes.extend(self.in_static(value.offset.cast_unsigned())),
            Origin::Entry(register) => {
                if self.asks_creators && register == argument_register(analysis.function.arch(), None, 0).0 {
                    found.routes.extend(self.given_by_creators(value.offset, depth));
                }
                found.routes.extend(self.part_of_parameter(Register(register)).map(|route| route.at(value.offset)));
            }
            Origin::Merge(_) => {
                let mut merged = self.merge(value, at, depth);
                // A pointer that is advanced within its stack slot is taken to move by whole elements.
                let is_updated = |input: &Value| matches!(input.origin, Origin::Result(_, UPDATED_SLOT));
                if analysis.values.merged(value.origin).iter().any(is_updated) {
                    merged.spread(found.routes.first().and_then(|own| own.object.size()).unwrap_or(1));
                }
                found.append(merged);
            }
            Origin::Result(index, register) => match analysis.sum_behind(value.origin) {
                Some(sum) => found.append(self.sum(&sum, value.offset, at, depth)),
                None => {
                    let pointees = self.result(index as usize, register, depth).unwrap_or_default();
                    found.routes.extend(pointees.into_iter().map(|route| route.at(value.offset)));
                }
            },
        }
        found
    }

    /// A fact applies only if it was seen on a path with the access, since a `void *` can have another type in another
    /// branch.
    fn was_seen_on_path(&self, fact: &Fact) -> bool {
        let blocks = &self.analysis.blocks;
        self.is_on_path[blocks.around(fact.seen_at.start)..=blocks.around(fact.seen_at.end - 1)].contains(&true)
    }

    fn merge(&mut self, value: Value, at: usize, depth: usize) -> Found<'a> {
        let mut found = Found::default();
        self.open.push(value);
        let mut sources = Vec::new();
        for input in self.analysis.values.merged(value.origin) {
            let mut input = self.value(input.plus(value.offset), at, depth + 1);
            // An input that only advances the pointer is no rival to the one that the pointer starts from.
            if input.loops.is_empty() {
                sources.push(std::mem::take(&mut input.routes));
            }
            found.append(input);
        }
        self.open.pop();
        Route::reconcile(&mut sources);
        found.routes.extend(sources.into_iter().flatten());
        let own = found.loops.extract_if(.., |(origin, _)| *origin == value.origin);
        let stride = own.fold(0, |stride, (_, step)| gcd(stride, step));
        found.spread(stride);
        found
    }

    /// What an argument register points to, if the optimiser has put a part of a parameter there.
    fn part_of_parameter(&self, register: Register) -> Option<Route<'a>> {
        let code = &self.analysis.function;
        let start = code.instructions().first()?.address;
        let function =
            self.info.function_at(start).filter(|it| it.ranges().first().is_some_and(|it| it.start == start))?;
        // Go's compiler does not split parameters. It only fails to describe some.
        let is_argument = (0..REGISTER_ARGUMENTS).any(|at| argument_register(code.arch(), None, at) == register);
        (is_argument && function.language()? != Language::Go).then(|| promoted(self.info, &function, register))?
    }

    /// The routes of a start routine's argument plus an offset. There are none unless every call gives some.
    fn given_by_creators(&self, offset: i64, depth: usize) -> Vec<Route<'a>> {
        let mut sources = Vec::new();
        for creator in self.analysis.creators(self.binary, self.info) {
            for &(call, argument) in &creator.calls {
                let mut tracer = Tracer::new(self.binary, self.info, &creator.analysis, call);
                let mut routes = tracer.value(argument.plus(offset), call, depth + 1).routes;
                routes.retain(|route| route.label != Label::None);
                if routes.is_empty() {
                    return routes;
                }
                sources.push(routes);
            }
        }
        Route::reconcile(&mut sources);
        sources.into_iter().flatten().collect()
    }

    /// What the result of a call points to.
    fn returned(&mut self, index: usize, depth: usize) -> Option<Route<'a>> {
        let target = self.analysis.call_target(self.binary, index)?;
        let result = Type::of(self.info, &self.info.function_at(target.0)?)?;
        // A result that is larger than a pointer is returned in memory, or in registers in an order that is not known.
        // A slice is the exception, since its pointer comes first.
        let is_slice = || result.name().is_some_and(|name| name.starts_with('&') && containers::is_sequence(&name));
        if result.size()? != POINTER_BYTES as u64 && !is_slice() {
            return None;
        }
        let mut route = Route::to(result, 0, Label::None).pointee()?;
        route.depth = depth;
        // Unoptimised code calls a function for `rows[i]`, and the result goes by the name of the container.
        if let Some(accessor) = Accessor::named(&self.binary.symbol_at(target)?.name) {
            let container =
                self.analysis.values.register(index, argument_register(self.analysis.function.arch(), None, 0))?;
            let routes = self.value(container, index, depth + 1).routes;
            accessor.label(&mut route, super::choose(&routes, None).and_then(|place| place.field(None)));
        }
        Some(route)
    }

    /// What the result of a load or a call points to.
    fn result(&mut self, index: usize, register: u8, depth: usize) -> Option<Vec<Route<'a>>> {
        let instruction = &self.analysis.function.instructions()[index];
        if let Flow::Call(_) = instruction.flow {
            return (register == 0).then(|| self.returned(index, depth).into_iter().collect());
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
        let mut routes: Vec<Route> = holders.iter().filter_map(Route::pointee).collect();
        // A closure's pointer to a variable may have no type of its own, and appear only in that variable's location.
        if let [(pointer, 1)] = address[..]
            && let pointer = pointer.plus(half * POINTER_BYTES)
            && !self.analysis.values.is_on_stack(pointer)
        {
            let leads_on = |fact: &&Fact| {
                fact.claim == Claim::LeadsTo && fact.offset == pointer.offset && self.was_seen_on_path(fact)
            };
            let mut seen = HashSet::default();
            let facts = self.analysis.facts.about(pointer.origin).iter().filter(leads_on);
            routes.extend(facts.filter(|fact| seen.insert(fact.variable)).filter_map(|fact| self.by_fact(fact, 0)));
        }
        Some(routes)
    }

    fn by_fact(&self, fact: &Fact, distance: i64) -> Option<Route<'a>> {
        let die = self.info.die(fact.variable)?;
        let label = own_label(&die);
        let mut variable = Route::to(Type::of(self.info, &die)?, fact.position.try_into().ok()?, label);
        variable.is_live = fact.live.contains(&self.access);
        match fact.claim {
            Claim::Holds => {
                let mut target = variable.pointee()?.at(distance);
                target.is_interior = fact.offset != 0;
                // Go describes a variable that has moved to the heap as a pointer named `&total`.
                if let Label::PointedToBy(path) = &target.label
                    && die.name().is_some_and(|name| name.starts_with('&'))
                {
                    target.label = Label::Local(path.clone());
                }
                Some(target)
            }
            Claim::LeadsTo => (fact.position == 0).then_some(variable),
            Claim::Locates(size) => {
                // An array whose length is computed at run time has no size.
                let unbounded = || variable.object.is_array().then_some(u64::MAX);
                let size = size.or_else(|| variable.object.size()).or_else(unbounded)?;
                let offset = variable.offset.wrapping_add(distance);
                (u64::try_from(distance).ok()? < size).then(|| variable.at(offset))
            }
        }
    }

    fn in_static(&self, address: u64) -> Option<Route<'a>> {
        let symbol = self.binary.data_symbol(address)?;
        let (variable, offset) = self.info.static_at(address, Some(symbol.start))?;
        let label = Label::Static(variable.variable_name()?);
        let mut route = Route::to(Type::of(self.info, &variable)?, offset.try_into().ok()?, label);
        (route.is_live, route.depth) = (true, MAX_DEPTH);
        Some(route)
    }
}

pub fn own_label(variable: &Die<'_>) -> Label {
    own_name(variable).map_or(Label::None, Label::Local)
}

/// The name of a variable, if it would mean something to the user.
fn own_name(variable: &Die<'_>) -> Option<FieldPath> {
    let name = variable.name().filter(|_| !variable.is_declared_in_library())?;
    let is_rust = variable.language() == Some(Language::Rust);
    // Compilers make variables of their own, for `for` loops above all: `__for_begin`, `.omp.iv`, `~r0` and `iter`.
    let is_made_up = name.starts_with("__") || name.starts_with(['.', '~']) || is_rust && name == "iter";
    if is_made_up || matches!(&*name, "self" | "this") {
        return None;
    } else if !is_rust || name.starts_with('_') {
        return Some(FieldPath::new(name.trim_start_matches('&')));
    }
    // Inside a closure, Rust calls the captured `stats.hits` `stats__hits`.
    let mut parts = name.split("__");
    let outermost = FieldPath::new(parts.next()?);
    Some(parts.fold(outermost, |path, member| path.then(Step::Member(member.to_owned()))))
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
