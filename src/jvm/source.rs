//! Works out which bytecode a memory access was compiled from, and so its source line.
//!
//! Unless the JVM runs with `-XX:+DebugNonSafepoints`, it describes only calls and safepoints. A tight loop may have
//! none, and taking the next one, as profilers do, often gives a line of another method. But a memory access says more
//! than an arbitrary instruction: it is known whether it reads, writes or is atomic, and usually which field it
//! touches. So the bytecodes are searched for one that does the same:
//!
//! 1. A search along the branches of the machine code finds the described points nearest to the instruction. Checks for
//!    null and for an array's bounds are among them, and lie right beside their accesses.
//! 2. Each inlined method is ranked by the distance to its nearest point, which is its *anchor*.
//! 3. The bytecodes of the methods are matched against the access. A small method may be inlined without leaving any
//!    scope, so the search also follows the calls in the nearest ones. A call to `Unsafe`, a `VarHandle` or an atomic
//!    class matches by what its name says that it does.
//! 4. The match with the lowest cost wins. Within a method, that is the one in its anchor's loop and nearest to it.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::bytecode::{Action, ElementKind};
use super::classes::KnownClass;
use super::methods::{Member, Method, Methods};
use super::scopes::{Point, Scopes};
use super::vm::Vm;
use crate::disasm::{Flow, Function};
use crate::perfdata::jvm::{Class, JavaFrame, Shape};

/// How many instructions the search for described points visits.
const MAX_VISITED: usize = 256;
/// How many of the nearest methods are searched, and in how many of those the calls are followed.
const MAX_SEARCHED: usize = 24;
const MAX_WITH_CALLS: usize = 4;
const MAX_CALL_DEPTH: u32 = 3;
const MAX_CALLS: u32 = 48;
/// HotSpot inlines no larger method, unless it is told to.
const MAX_INLINED_BYTES: u16 = 325;

/// Costs are in instructions of distance. This one is for each level of inlining between an anchor and a match.
const LEVEL_COST: u32 = 6;
/// For a match that does not name the field, or that only may compile to this kind of instruction.
const LOOSE_COST: u32 = 24;
/// For a method that the search through the machine code did not reach.
const UNREACHED_COST: u32 = MAX_VISITED as u32;
/// Without a match, a described point that is at most this far away gives the line.
const NEAR: u32 = 16;

/// What an instruction is known to touch.
#[derive(Clone, Copy)]
pub enum Touched<'a> {
    /// An object, at an offset.
    Object(&'a KnownClass, u64),
    CardTable,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Read,
    Write,
    Atomic,
}

/// What is sought, in the terms of bytecodes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted<'a> {
    Field(&'a str),
    Element(ElementKind),
    Lock,
    ReferenceStore,
    Anything,
}

/// The cost of a match, and the frames within the calls that were followed to reach it, innermost first.
type Match = (u32, Vec<JavaFrame>);

struct Search<'a> {
    vm: &'a Vm,
    methods: &'a mut Methods,
    wanted: Wanted<'a>,
    effect: Effect,
    object: Option<&'a KnownClass>,
    calls_left: u32,
}

pub struct CompiledMethod<'a> {
    pub vm: &'a Vm,
    pub scopes: &'a Scopes,
    pub function: &'a Function,
}

impl CompiledMethod<'_> {
    /// The frames of the instruction at an address, innermost first. Empty if nothing says where it comes from.
    pub fn frames(&self, methods: &mut Methods, address: u64, touched: Touched) -> Vec<JavaFrame> {
        let Self { vm, scopes, function } = *self;
        let Some(index) = function.index_of(address) else { return Vec::new() };
        let nearest = self.nearest_points(index);
        let matched = self.search(methods, index, touched).and_then(|search| self.best_match(search, &nearest));
        // A descriptor that is not a safepoint's covers the code before its address.
        let covering = || scopes.described.get(scopes.described.partition_point(|(end, _)| *end <= address));
        let near = || match vm.describes_all_code {
            true => covering().map(|(_, point)| *point),
            false => nearest.first().filter(|(distance, _)| *distance <= NEAR).map(|(_, point)| *point),
        };
        matched.or_else(|| Some(scopes.frames(vm, near()?))).unwrap_or_default()
    }

    fn search<'a>(&'a self, methods: &'a mut Methods, index: usize, touched: Touched<'a>) -> Option<Search<'a>> {
        let stack_pointer = Some(self.function.arch().stack_pointer());
        let operand = self.function.instructions()[index].memory().find(|it| it.address.base != stack_pointer)?;
        let effect = match operand {
            _ if operand.atomic => Effect::Atomic,
            _ if operand.writes => Effect::Write,
            _ => Effect::Read,
        };
        let (wanted, object) = match touched {
            Touched::Object(class, offset) => (wanted_in(class, offset, effect)?, Some(class)),
            Touched::CardTable => (Wanted::ReferenceStore, None),
            Touched::Unknown => (Wanted::Anything, None),
        };
        Some(Search { vm: self.vm, methods, wanted, effect, object, calls_left: MAX_CALLS })
    }

    /// The described points around an instruction, each with its distance, nearest first. Branches are followed in both
    /// directions. The search does not go past a call, since many never return.
    fn nearest_points(&self, start: usize) -> Vec<(u32, Point)> {
        let (code, mut points) = (self.function.instructions(), Vec::new());
        let (mut queue, mut seen) = (VecDeque::from([(0, start)]), HashSet::from_iter([start]));
        while let Some((distance, index)) = queue.pop_front().filter(|_| seen.len() < MAX_VISITED) {
            let instruction = &code[index];
            let is_call = |index: usize| matches!(code[index].flow, Flow::Call(_));
            // A safepoint's poll is described at its start, and anything else at its end.
            let follows_call = index.checked_sub(1).is_some_and(is_call);
            let at_start = self.scopes.exactly_at(instruction.address).filter(|_| !follows_call);
            let at_end = || self.scopes.exactly_at(instruction.address + u64::from(instruction.length));
            let point = if is_call(index) || self.vm.describes_all_code { at_end() } else { at_start };
            points.extend(point.map(|point| (distance, point)));
            if is_call(index) {
                continue;
            }
            let continues = matches!(instruction.flow, Flow::Next | Flow::Conditional { .. }) && index + 1 < code.len();
            let after = continues.then_some(index + 1).into_iter().chain(self.function.target(index));
            let neighbours = after.chain(self.function.predecessors(index));
            queue.extend(neighbours.filter(|&next| seen.insert(next)).map(|next| (distance + 1, next)));
        }
        self.vm.reader.add_work(seen.len() as u64 / 32);
        points
    }

    /// The inlined methods with their costs and anchors, cheapest first.
    fn anchors(&self, nearest: &[(u32, Point)]) -> Vec<(u32, Point)> {
        let unreached = |inlined| (UNREACHED_COST, Point { inlined, position: 0 });
        let mut anchors: Vec<(u32, Point)> = (0..self.scopes.inlined.len()).map(unreached).collect();
        for &(distance, point) in nearest {
            for (level, point) in (0..).zip(self.scopes.chain(point)) {
                let cost = distance + level * LEVEL_COST;
                if cost < anchors[point.inlined].0 {
                    anchors[point.inlined] = (cost, point);
                }
            }
        }
        let cheapest = |_| {
            let position = (0..anchors.len()).min_by_key(|&position| anchors[position].0)?;
            Some(anchors.swap_remove(position))
        };
        (0..MAX_SEARCHED).map_while(cheapest).collect()
    }

    fn best_match(&self, mut search: Search, nearest: &[(u32, Point)]) -> Option<Vec<JavaFrame>> {
        let mut best: Option<(Match, Point)> = None;
        for (rank, (distance, anchor)) in self.anchors(nearest).into_iter().enumerate() {
            let least = best.as_ref().map_or(u32::MAX, |((cost, _), _)| *cost);
            if distance >= least {
                break;
            }
            let depth = if rank < MAX_WITH_CALLS { MAX_CALL_DEPTH } else { 0 };
            let method = &self.scopes.inlined[anchor.inlined].method;
            if let Some((position, (cost, inner))) = search.in_method(method, anchor.position, depth)
                && distance + cost < least
            {
                best = Some(((distance + cost, inner), Point { position, ..anchor }));
            }
        }
        let ((_, mut frames), point) = best?;
        frames.extend(self.scopes.frames(self.vm, point));
        Some(frames)
    }
}

/// `None` for an access that no bytecode asks for, such as a check of an object's class.
fn wanted_in(class: &KnownClass, offset: u64, effect: Effect) -> Option<Wanted<'_>> {
    const MARK_WORD_BYTES: u64 = 8;
    match &class.class.shape {
        _ if offset < MARK_WORD_BYTES => Some(Wanted::Lock).filter(|_| effect != Effect::Read || offset == 0),
        Shape::Array { first_element, element } => {
            (offset >= u64::from(*first_element)).then(|| Wanted::Element(ElementKind::of(&element.name)))
        }
        _ => Some(Wanted::Field(&class.field_at(offset)?.name)),
    }
}

impl Search<'_> {
    /// The best match in a method, with its position. `depth` says how deep to follow calls.
    fn in_method(&mut self, method: &Method, anchor: u32, depth: u32) -> Option<(u32, Match)> {
        let actions = method.actions(self.vm);
        self.vm.reader.add_work(1 + actions.len() as u64 / 32);
        let loops = actions.iter().filter_map(|&(end, action)| match action {
            Action::Loop(start) => Some(start..=end).filter(|body| body.contains(&anchor)),
            _ => None,
        });
        let own_loop = loops.min_by_key(|body| body.end() - body.start());
        let entry = (method.is_synchronized && self.wanted == Wanted::Lock).then(|| (0, (0, Vec::new())));
        let matches = actions.iter().filter_map(|&(position, action)| {
            let (cost, frames) = self.matches(method, action, depth)?;
            let is_outside = own_loop.as_ref().is_some_and(|body| !body.contains(&position));
            Some((position, (cost + u32::from(is_outside) * LOOSE_COST, frames)))
        });
        matches.chain(entry).min_by_key(|(position, (cost, _))| (*cost, position.abs_diff(anchor)))
    }

    fn matches(&mut self, method: &Method, action: Action, depth: u32) -> Option<Match> {
        let cost = match (action, self.wanted) {
            (Action::Field { member, writes }, Wanted::Field(_) | Wanted::ReferenceStore | Wanted::Anything) => {
                let cost = self.cost_of(if writes { Effect::Write } else { Effect::Read })?;
                let field = self.methods.member(self.vm, method, false, member)?;
                match self.wanted {
                    Wanted::Field(name) => (field.name == name).then_some(cost)?,
                    Wanted::ReferenceStore => field.is_reference.then_some(cost)?,
                    _ => cost,
                }
            }
            (Action::Element { kind, writes }, wanted) => {
                let is_wanted = [Wanted::Element(kind), Wanted::Anything].contains(&wanted)
                    || (wanted, kind) == (Wanted::ReferenceStore, ElementKind::Reference);
                self.cost_of(if writes { Effect::Write } else { Effect::Read }).filter(|_| is_wanted)?
            }
            (Action::Lock, Wanted::Lock) => 0,
            (Action::Lock, Wanted::Anything) if self.effect == Effect::Atomic => LOOSE_COST,
            (Action::Call { member }, _) => return self.in_call(method, member, depth),
            _ => return None,
        };
        Some((cost, Vec::new()))
    }

    /// `None` if a bytecode with this effect cannot have become the instruction.
    fn cost_of(&self, bytecode: Effect) -> Option<u32> {
        match (bytecode, self.effect) {
            // The mark of a card is read first if it is conditional.
            (bytecode, _) if self.wanted == Wanted::ReferenceStore => (bytecode != Effect::Read).then_some(0),
            (bytecode, instruction) if bytecode == instruction => Some(0),
            // A volatile store can be an exchange, and an atomic update can be a loop that reads first.
            (Effect::Write, Effect::Atomic) | (Effect::Atomic, Effect::Read) => Some(LOOSE_COST),
            _ => None,
        }
    }

    fn in_call(&mut self, caller: &Method, member: u16, depth: u32) -> Option<Match> {
        let called = self.methods.member(self.vm, caller, true, member)?;
        if is_accessor(&called.class) {
            let cost = self.cost_of(effect_of(&called.name)?)? + self.cost_of_accessor(&called)?;
            let (class, method) = (called.class.replace('/', "."), called.name.clone());
            return Some((cost, vec![JavaFrame { class, method, file: None, line: None }]));
        }
        self.calls_left = self.calls_left.checked_sub(1).filter(|_| depth > 0)?;
        let receiver = self.object.map_or(&[][..], |class| &class.lineage);
        let callee = self.methods.callee(self.vm, caller, &called, receiver)?;
        if callee.code_bytes > MAX_INLINED_BYTES {
            return None;
        }
        let (position, (cost, mut frames)) = self.in_method(&callee, 0, depth - 1)?;
        frames.push(callee.frame_at(self.vm, position));
        Some((cost + LEVEL_COST, frames))
    }

    /// `None` if the method cannot touch what is sought. One that could touch anything costs more.
    fn cost_of_accessor(&self, called: &Member) -> Option<u32> {
        match self.wanted {
            Wanted::Lock => None,
            Wanted::Anything | Wanted::ReferenceStore => Some(LEVEL_COST),
            _ if !called.class.starts_with(ATOMIC_CLASSES) => Some(LEVEL_COST),
            Wanted::Element(_) => called.class.ends_with("Array").then_some(0),
            Wanted::Field(_) if called.class.ends_with("FieldUpdater") => Some(LEVEL_COST),
            Wanted::Field(_) => {
                let Class { name, shape, .. } = &self.object?.class;
                let ancestors = if let Shape::Instance { ancestors, .. } = shape { &ancestors[..] } else { &[] };
                let wanted = called.class.replace('/', ".");
                (*name == wanted || ancestors.contains(&wanted)).then_some(0)
            }
        }
    }
}

const ATOMIC_CLASSES: &str = "java/util/concurrent/atomic/Atomic";

/// Whether a class's methods are the JDK's ways to access memory, which the compilers turn into single instructions.
fn is_accessor(class: &str) -> bool {
    class.starts_with(ATOMIC_CLASSES)
        || ["java/lang/invoke/VarHandle", "jdk/internal/misc/Unsafe", "sun/misc/Unsafe"].contains(&class)
}

/// What a method of `Unsafe`, `VarHandle` or an atomic class does to memory, going by its name.
fn effect_of(method: &str) -> Option<Effect> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| method.starts_with(prefix));
    if starts(&["getAnd", "compareAnd", "weakCompareAnd"]) || method.ends_with("AndGet") {
        Some(Effect::Atomic)
    } else if starts(&["put", "set", "lazySet"]) {
        Some(Effect::Write)
    } else {
        (starts(&["get"]) || method.ends_with("Value")).then_some(Effect::Read)
    }
}
