//! Which argument of a call is the atomic or lock that the callee works on.

use super::blocks::Blocks;
use super::values::{Origin, Values};
use crate::code::{Address, Arch, Function, Register};
use crate::symbols::field::Place;
use crate::symbols::layout::descend;
use crate::symbols::{Binary, ElfAddress, Language};

/// A longer function does more than one atomic operation.
const MAX_HELPER_BYTES: usize = 512;

pub struct Callee {
    /// In terms of the registers at the call.
    pub address: Address,
    pub size: Option<u64>,
    /// Its code or its name shows what it does.
    is_known: bool,
}

fn sounds_shared(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace("block", "").replace("clock", "");
    ["atomic", "mutex", "lock", "cond", "sem_"].iter().any(|word| name.contains(word))
}

impl Callee {
    pub fn at(binary: &Binary, arch: Arch, target: Option<u64>) -> Self {
        let target = target.map(ElfAddress);
        target.and_then(|target| Self::atomic_helper(binary, arch, target)).unwrap_or_else(|| {
            let is_go = target.is_some_and(|target| binary.language(target) == Some(Language::Go));
            let first_argument = Register(if arch == Arch::X86_64 && !is_go { 5 } else { 0 });
            let name = target.and_then(|target| binary.symbol_at(target)).map(|symbol| symbol.name);
            Self {
                address: Address { base: Some(first_argument), ..Address::default() },
                size: None,
                is_known: name.is_some_and(|name| name.starts_with("pthread_") && sounds_shared(&name)),
            }
        })
    }

    /// Such as arm64's out-of-line atomics, which take the address last.
    fn atomic_helper(binary: &Binary, arch: Arch, target: ElfAddress) -> Option<Self> {
        let (_, code) =
            binary.function_at(target).filter(|&(start, code)| start == target && code.len() <= MAX_HELPER_BYTES)?;
        let function = Function::decode(arch, target.0, code);
        let values = Values::follow(&function, &Blocks::of(&function))?;
        let mut atomics = function.instructions().iter().enumerate().filter_map(|(index, instruction)| {
            let operand = instruction.memory().find(|operand| operand.atomic)?;
            Some((values.exact(index, &operand.address), operand.size))
        });
        let first @ (Some(address), size) = atomics.next()? else { return None };
        let Origin::Entry(register) = address.origin else { return None };
        let address = Address { base: Some(Register(register)), displacement: address.offset, ..Address::default() };
        atomics.all(|other| other == first).then_some(Self { address, size: Some(size.into()), is_known: true })
    }

    /// Any other function may well follow its argument to somewhere else, unless that is a lock or an atomic.
    pub fn touches(&self, place: &Place<'_>) -> bool {
        let steps = descend(&place.object, place.offset, None).steps;
        let parts = steps.iter().filter(|step| step.start == place.offset).map(|step| &step.kind);
        let mut kinds = parts.chain((place.offset == 0).then_some(&place.object));
        self.is_known
            || kinds.any(|kind| {
                kind.is_library()
                    && kind.name().is_some_and(|name| sounds_shared(name.split('<').next().unwrap_or(&name)))
            })
    }
}
