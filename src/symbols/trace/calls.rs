//! Works out what a call does: which registers it leaves unchanged, and which argument is the atomic or lock that it
//! operates on.

use std::collections::HashMap;

use super::blocks::Blocks;
use super::values::{Origin, Values};
use super::{FunctionAnalysis, ObjectOffset};
use crate::disasm::{Address, Arch, Flow, Function, Register};
use crate::symbols::descent::descend;
use crate::symbols::library::is_library_function;
use crate::symbols::{Binary, ElfAddress, Language};

/// A longer callee is not looked into.
const MAX_CALLEE_BYTES: usize = 1024;

pub struct Callee {
    /// In terms of the registers at the call.
    pub address: Address,
    pub size: Option<u64>,
    /// Its code or its name shows which argument it works on.
    is_certain: bool,
}

/// Whether the name of a library's function or type suggests a lock or an atomic. A guard does not count, since it only
/// points to its lock.
fn is_about_locking(name: &str) -> bool {
    let name = name.trim_start_matches('<').split('<').next().unwrap_or(name).to_ascii_lowercase();
    ["atomic", "mutex", "rwlock", "spin_", "cond", "barrier"].iter().any(|word| name.contains(word))
        && !name.contains("guard")
}

fn short_function(binary: &Binary, arch: Arch, start: ElfAddress) -> Option<Function> {
    let (found, code) = binary.function_at(start)?;
    (found == start && code.len() <= MAX_CALLEE_BYTES).then(|| Function::decode(arch, start.0, code))
}

/// The registers that each short callee leaves alone, which GCC goes on using across the call.
pub fn spared_registers(binary: &Binary, caller: &Function) -> HashMap<u64, u32> {
    let spared_by = |target: u64| {
        let callee = short_function(binary, caller.arch(), ElfAddress(target))?;
        callee.instructions().iter().enumerate().try_fold(u32::MAX, |spared, (index, instruction)| {
            let stays_inside = match instruction.flow {
                Flow::Jump(_) | Flow::Conditional { .. } => callee.target(index).is_some(),
                flow => flow != Flow::IndirectJump,
            };
            let written = (0..32).filter(|&number| instruction.written.contains(Register(number)));
            stays_inside.then(|| written.fold(spared, |spared, number| spared & !(1 << number)))
        })
    };
    let mut spared = HashMap::new();
    for instruction in caller.instructions() {
        if let Flow::Call(Some(target)) = instruction.flow {
            spared.entry(target).or_insert_with(|| spared_by(target).unwrap_or(0));
        }
    }
    spared
}

impl FunctionAnalysis {
    /// Where a call leads, if it is direct or goes through a slot that the loader fills.
    pub(super) fn call_target(&self, binary: &Binary, index: usize) -> Option<ElfAddress> {
        let instruction = &self.function.instructions()[index];
        let Flow::Call(target) = instruction.flow else { return None };
        target.map(ElfAddress).or_else(|| {
            let slot = self.values.exact(index, &instruction.memory().next()?.address)?;
            binary.linked_pointer(slot.offset.cast_unsigned()).filter(|_| slot.origin == Origin::Zero)
        })
    }
}

impl Callee {
    /// Recognises a function that operates on an atomic or a lock. Other functions give `None`, because they may access
    /// memory far from what their arguments point to.
    pub fn at(binary: &Binary, arch: Arch, target: ElfAddress) -> Option<Self> {
        Self::atomic_helper(binary, arch, target).or_else(|| {
            let (name, language) = (binary.symbol_at(target)?.name, binary.language(target));
            let first_argument = Register(if arch == Arch::X86_64 && language != Some(Language::Go) { 5 } else { 0 });
            (is_library_function(&name, language) && is_about_locking(&name)).then(|| Self {
                address: Address { base: Some(first_argument), ..Address::default() },
                size: None,
                is_certain: name.starts_with("pthread_"),
            })
        })
    }

    /// Recognises a short function whose atomic instructions all use one address from an argument. arm64's out-of-line
    /// atomics are such functions, and take the address as their last argument.
    fn atomic_helper(binary: &Binary, arch: Arch, target: ElfAddress) -> Option<Self> {
        let function = short_function(binary, arch, target)?;
        let values = Values::follow(&function, &Blocks::of(&function), HashMap::new())?;
        let mut atomics = function.instructions().iter().enumerate().filter_map(|(index, instruction)| {
            let operand = instruction.memory().find(|operand| operand.atomic)?;
            Some((values.exact(index, &operand.address), operand.size))
        });
        let first @ (Some(address), size) = atomics.next()? else { return None };
        let Origin::Entry(register) = address.origin else { return None };
        let address = Address { base: Some(Register(register)), displacement: address.offset, ..Address::default() };
        atomics.all(|other| other == first).then_some(Self { address, size: Some(size.into()), is_certain: true })
    }

    /// Whether the callee operates on this object. A first argument may instead point to space for the result, so
    /// unless the callee is certain, the object must have the type of a lock or an atomic.
    pub fn touches(&self, place: &ObjectOffset<'_>) -> bool {
        let steps = descend(&place.object, place.offset, None).steps;
        let parts = steps.iter().filter(|step| step.start == place.offset).map(|step| &step.kind);
        let mut kinds = parts.chain((place.offset == 0).then_some(&place.object));
        self.is_certain || kinds.any(|kind| kind.name().is_some_and(|name| is_about_locking(&name)))
    }
}
