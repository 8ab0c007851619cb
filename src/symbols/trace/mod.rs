//! Finds the type of the object that an instruction accesses. This is how fields on the heap and the stack get names.
//!
//! A static variable can be looked up by its address, but an address on the heap says nothing about its type. So the
//! instruction's address operand is traced back to a variable that the debug information describes:
//!
//! 1. `blocks` splits the function into basic blocks.
//! 2. `values` finds which registers and stack slots hold the same value.
//! 3. `facts` finds which variables hold each value.
//! 4. `routes` follows the address back to those variables, through arithmetic, loads of pointers and calls. `threads`
//!    and `promoted` carry on where it reaches an argument that no variable describes well.
//! 5. `route` turns each way back into a byte of an object.
//!
//! Looking up only the instruction's base register would not be enough, because that register often holds a temporary
//! which no variable describes. Several routes may be found, and `choose` picks the most informative. If they disagree
//! about the field, it gives no name.

mod blocks;
mod calls;
mod facts;
mod promoted;
mod route;
mod routes;
mod sums;
mod threads;
mod undescribed;
mod values;

use std::cmp::Reverse;
use std::sync::OnceLock;

use self::blocks::Blocks;
use self::calls::Callee;
use self::facts::Facts;
use self::route::Route;
use self::routes::Tracer;
use self::threads::Creator;
pub use self::undescribed::KnownFunction;
use self::values::Values;
use super::descent::{End, descend};
use super::dwarf::{DebugInfo, Type};
use super::field::{self, Field, Label};
use super::{Binary, ElfAddress, Object};
use crate::disasm::{Flow, Function};

/// A longer function is not analysed. One of this length takes about 100 MB.
const MAX_INSTRUCTIONS: usize = 1 << 15;

/// A byte of an object whose type is still in DWARF.
type ObjectOffset<'a> = field::ObjectOffset<Type<'a>>;

/// All that is worked out about one function.
pub struct FunctionAnalysis {
    function: Function,
    blocks: Blocks,
    values: Values,
    facts: Facts,
    /// It takes just a `void *`, as a C thread's start routine does.
    may_start_thread: bool,
    creators: OnceLock<Vec<Creator>>,
}

struct Candidate<'a> {
    place: ObjectOffset<'a>,
    field: Field,
    is_guess: bool,
    is_live: bool,
    depth: usize,
}

impl FunctionAnalysis {
    pub fn of(binary: &Binary, instruction: ElfAddress) -> Option<Self> {
        let (start, code) = binary.function_at(instruction)?;
        let function = Function::decode(binary.arch()?, start.0, code);
        if function.instructions().len() > MAX_INSTRUCTIONS {
            return None;
        }
        let blocks = Blocks::of(&function);
        let values = Values::follow(&function, &blocks, calls::spared_registers(binary, &function))?;
        let described = binary.debug_info().and_then(|info| Some((info, info.function_at(instruction.0)?)));
        let may_start_thread = described.as_ref().is_some_and(|(info, entry)| info.takes_only_void_pointer(entry));
        let facts = described.map(|(info, entry)| Facts::gather(info, &entry, &function, &blocks, &values));
        let (facts, creators) = (facts.unwrap_or_default(), OnceLock::new());
        Some(Self { function, blocks, values, facts, may_start_thread, creators })
    }

    pub fn covers(&self, instruction: ElfAddress) -> bool {
        self.index_around(instruction).is_some()
    }

    fn index_around(&self, ElfAddress(address): ElfAddress) -> Option<usize> {
        let code = self.function.instructions();
        let index = code.partition_point(|instruction| instruction.address <= address).checked_sub(1)?;
        (address - code[index].address < code[index].length.into()).then_some(index)
    }

    pub fn object_of(&self, binary: &Binary, info: &DebugInfo, instruction: ElfAddress) -> Option<Object> {
        let index = self.index_around(instruction)?;
        let instruction = &self.function.instructions()[index];
        let mut tracer = Tracer::new(binary, info, self, index);
        let mut place_of = |address, size| {
            let address = self.address_sum(index, address)?;
            let detail = |place: &Option<ObjectOffset>| Some(place.as_ref()?.field(size)?.detail());
            let own = choose(&tracer.routes(&address), size);
            if detail(&own).is_some_and(|(has_member, ..)| has_member) || !self.may_start_thread {
                return own;
            }
            tracer.asks_creators = true;
            let given = choose(&tracer.routes(&address), size);
            if detail(&given) >= detail(&own) { given } else { own }
        };
        let ObjectOffset { object, offset, stride, is_element, label } = if let Flow::Call(_) = instruction.flow {
            let callee = Callee::at(binary, self.function.arch(), self.call_target(binary, index)?)?;
            callee.addresses.iter().find_map(|address| callee.lock_at(place_of(address, callee.size)?))?
        } else {
            let operand = instruction.memory().next().filter(|operand| !operand.thread_local)?;
            place_of(&operand.address, Some(operand.size.into()))?
        };
        Some(Object { layout: binary.layout_of(&object), offset, stride, is_element, label })
    }
}

fn choose<'a>(routes: &[Route<'a>], size: Option<u64>) -> Option<ObjectOffset<'a>> {
    let candidate = |route: &Route<'a>| {
        let (place, is_guess) = route.place(size)?;
        Some(Candidate { field: place.field(size)?, place, is_guess, is_live: route.is_live, depth: route.depth })
    };
    let mut candidates: Vec<Candidate> = routes.iter().filter_map(candidate).collect();
    let mut prefer = |is_better: &dyn Fn(&Candidate) -> bool| {
        if candidates.iter().any(is_better) {
            candidates.retain(is_better);
        }
    };
    // Prefer the candidates that name a member. A pointer to a `long` or an atomic does not contradict a pointer to the
    // struct around it. Nor does a union or a byte buffer contradict the type that is stored in it.
    prefer(&|candidate| {
        candidate.field.member.is_some() && !candidate.is_guess || matches!(candidate.place.label, Label::Static(_))
    });
    prefer(&|candidate| candidate.field.member.is_some());
    // The user's own struct says more than the node of a container that holds it.
    prefer(&|candidate| candidate.field.owner_type.is_some());
    prefer(&|candidate| !is_storage(&candidate.place, size));
    if !agree(&candidates) {
        candidates.retain(|candidate| candidate.is_live);
    }
    let is_element = |best: &ObjectOffset| {
        candidates.iter().any(|other| other.place.is_element && other.place.object.is_same(&best.object))
    };
    let best = candidates.iter().filter(|_| agree(&candidates)).min_by_key(|candidate| {
        let Candidate { place: ObjectOffset { label, object, offset, stride, .. }, field, .. } = candidate;
        let (has_member, is_named, steps) = field.detail();
        // With no member to show, the longest path and then the earliest variable are best: `grid[][]` says more than
        // `row[]` or `*cell`. Of a library's types, the outermost is the one that the user chose.
        let plain = (!has_member)
            .then(|| (steps, is_named.then_some(candidate.depth), descend(object, *offset, size).steps.len()));
        let is_static = matches!(label, Label::Static(_));
        let variable = field.variable.as_ref().map(|_| (field.array_element, candidate.depth));
        Reverse((is_named, object.size(), plain, *stride == 0, is_static, variable, candidate.is_live))
    })?;
    Some(ObjectOffset { is_element: is_element(&best.place), ..best.place.clone() })
}

fn is_storage(place: &ObjectOffset<'_>, size: Option<u64>) -> bool {
    let descent = descend(&place.object, place.offset, size);
    descent.end == End::Undecided || descent.steps.last().is_some_and(|step| step.owner().is_none() && step.size == 1)
}

fn agree(candidates: &[Candidate<'_>]) -> bool {
    let key = |Candidate { field, .. }: &'_ Candidate| {
        (field.member.clone(), field.member.as_ref().and(field.owner_type.clone()))
    };
    candidates.windows(2).all(|pair| key(&pair[0]) == key(&pair[1]))
}
