//! Finds what a thread's start routine is given, by looking at the calls that start it.
//!
//! A C thread receives a `void *`, and often uses it as a `long *` with no better name than `mine`. The array that it
//! points into may be on the stack of the thread that started it, where only the debug information of that thread's
//! function describes it. So the argument is traced on from each call to `pthread_create` in the same source file.

use super::FunctionAnalysis;
use super::calls::argument_register;
use super::values::Value;
use crate::disasm::{Effect, Flow, Function, Instruction};
use crate::symbols::dwarf::DebugInfo;
use crate::symbols::{Binary, ElfAddress};

/// At most this much of a source file's code is searched for the calls.
const MAX_SEARCHED_BYTES: usize = 1 << 18;
/// The functions that start a thread, each with the position of the start routine among its arguments. The routine's
/// own argument comes next.
const STARTERS: [(&str, usize); 2] = [("pthread_create", 2), ("thrd_create", 1)];

/// A function that starts threads with a given routine.
pub struct Creator {
    pub analysis: FunctionAnalysis,
    /// Each call's index, with the argument that it gives to the routine.
    pub calls: Vec<(usize, Value)>,
}

impl FunctionAnalysis {
    /// The functions that start this one as a thread.
    pub(super) fn creators(&self, binary: &Binary, info: &DebugInfo) -> &[Creator] {
        self.creators.get_or_init(|| self.find_creators(binary, info).unwrap_or_default())
    }

    fn find_creators(&self, binary: &Binary, info: &DebugInfo) -> Option<Vec<Creator>> {
        let routine = self.function.instructions().first()?.address;
        let entry = info.function_at(routine)?;
        let (arch, mut room) = (self.function.arch(), MAX_SEARCHED_BYTES);
        let mut creators = Vec::new();
        for start in entry.functions_in_unit() {
            let Some((start, code)) = binary.function_at(ElfAddress(start)) else { continue };
            room = room.checked_sub(code.len())?;
            let function = Function::decode(arch, start.0, code);
            // A routine that is also called directly may be given something else there.
            let refers =
                |it: &Instruction| it.flow == Flow::Call(Some(routine)) || may_take_address(it.effect, routine);
            if function.instructions().iter().any(refers) {
                let analysis = FunctionAnalysis::of(binary, start)?;
                let calls = analysis.calls_of(binary, routine);
                creators.extend((!calls.is_empty()).then_some(Creator { analysis, calls }));
            }
        }
        Some(creators)
    }

    /// The calls that run a routine, as a thread or directly, each with the argument that the routine gets.
    fn calls_of(&self, binary: &Binary, routine: u64) -> Vec<(usize, Value)> {
        let call = |index: usize| {
            let argument =
                |position| self.values.register(index, argument_register(self.function.arch(), None, position));
            let target = self.call_target(binary, index)?;
            if target.0 == routine {
                return Some((index, argument(0)?));
            }
            let name = binary.symbol_at(target)?.name;
            let &(_, position) = STARTERS.iter().find(|(starter, _)| name.split('@').next() == Some(starter))?;
            (argument(position)? == Value::ZERO.plus(routine.cast_signed())).then_some((index, argument(position + 1)?))
        };
        (0..self.function.instructions().len()).filter_map(call).collect()
    }
}

/// Whether an instruction may put an address in a register. On arm64 the first of two instructions gives only its page.
fn may_take_address(effect: Effect, address: u64) -> bool {
    const PAGE_BYTES: u64 = 4096;
    let taken = match effect {
        Effect::Constant { value, .. } => value,
        Effect::Address { address, .. } if address.pc_relative => address.displacement.cast_unsigned(),
        _ => return false,
    };
    taken == address || taken == address & !(PAGE_BYTES - 1)
}
