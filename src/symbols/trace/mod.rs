//! Finds the type of the object that an instruction accesses. This is how fields on the heap and the stack get names.
//!
//! A static variable can be looked up by its address, but an address on the heap says nothing about its type. So the
//! instruction's address operand is traced back to a variable that the debug information describes:
//!
//! 1. `blocks` splits the function into basic blocks.
//! 2. `values` finds which registers and stack slots hold the same value.
//! 3. `facts` finds which variables hold each value.
//! 4. `routes` follows the address back to those variables, through arithmetic, loads of pointers and calls.
//!
//! Looking up only the instruction's base register would not be enough, because that register often holds a temporary
//! which no variable describes. Several routes may be found, and `choose` picks the most informative. If they disagree
//! about the field, it gives no name.

mod blocks;
mod calls;
mod facts;
mod routes;
mod sums;
mod values;

use std::cmp::Reverse;

use self::blocks::Blocks;
use self::calls::Callee;
use self::facts::Facts;
use self::routes::{Route, Tracer};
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
}

struct Candidate<'a> {
    place: ObjectOffset<'a>,
    field: Field,
    is_guess: bool,
    is_live: bool,
}

impl FunctionAnalysis {
    pub fn of(binary: &Binary, info: &DebugInfo, instruction: ElfAddress) -> Option<Self> {
        let entry = info.function_at(instruction.0)?;
        let (start, code) = binary.function_at(instruction)?;
        let function = Function::decode(binary.arch()?, start.0, code);
        if function.instructions().len() > MAX_INSTRUCTIONS {
            return None;
        }
        let blocks = Blocks::of(&function);
        let values = Values::follow(&function, &blocks, calls::spared_registers(binary, &function))?;
        let facts = Facts::gather(info, &entry, &function, &blocks, &values);
        Some(Self { function, blocks, values, facts })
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
        let place_of = |address, size| {
            choose(&Tracer::routes(binary, info, self, index, &self.address_sum(index, address)?), size)
        };
        let ObjectOffset { object, offset, stride, is_element, label } = if let Flow::Call(_) = instruction.flow {
            let callee = Callee::at(binary, self.function.arch(), self.call_target(binary, index)?)?;
            place_of(&callee.address, callee.size).filter(|place| callee.touches(place))?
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
        Some(Candidate { field: place.field(size)?, place, is_guess, is_live: route.is_live })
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
    prefer(&|candidate| !is_storage(&candidate.place, size));
    if !agree(&candidates) {
        candidates.retain(|candidate| candidate.is_live);
    }
    let is_element = |best: &ObjectOffset| {
        candidates.iter().any(|other| other.place.is_element && other.place.object.is_same(&best.object))
    };
    let best = candidates.iter().filter(|_| agree(&candidates)).min_by_key(|candidate| {
        let ObjectOffset { label, object, stride, .. } = &candidate.place;
        let is_labelled = candidate.field.member.is_some() || *label != Label::None;
        Reverse((is_labelled, object.size(), *stride == 0, matches!(label, Label::Static(_)), candidate.is_live))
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
