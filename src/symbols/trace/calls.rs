//! Works out what a call does: which registers it leaves unchanged, and which argument is the atomic or lock that it
//! operates on, and whether it only returns a part of a container.

use foldhash::HashMap;

use super::blocks::Blocks;
use super::route::{Route, source_path};
use super::values::{Origin, Values};
use super::{FunctionAnalysis, ObjectOffset};
use crate::disasm::{Address, Arch, Flow, Function, Register};
use crate::symbols::descent::descend;
use crate::symbols::library::{is_about_locking, is_c_lock_function, is_library_function};
use crate::symbols::{Binary, ElfAddress, Field, Label, Language};

/// A longer callee is not looked into.
const MAX_CALLEE_BYTES: usize = 1024;

pub struct Callee {
    /// Where the lock may be, in terms of the registers at the call, with the most likely first.
    pub addresses: Vec<Address>,
    pub size: Option<u64>,
    /// Its code or its name shows which argument it works on.
    is_certain: bool,
    /// It is a method of one of Rust's locks that hold their data.
    is_given_data_too: bool,
}

/// A library's function that returns a pointer into the container that it is called on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accessor {
    /// It returns an element of a sequence whose elements lie elsewhere.
    Element,
    /// It returns an element of a `std::array`.
    ArrayElement,
    /// It returns what a C++ smart pointer points to.
    Target,
    /// It returns what an `Arc` holds, which Rust's source calls by the name of the `Arc`.
    Contents,
}

impl Accessor {
    pub fn named(function: &str) -> Option<Self> {
        let (owner, method) = function.trim_start_matches('<').rsplit_once("::")?;
        let is_of = |types: &[&str]| types.iter().any(|start| owner.starts_with(start));
        let sequences = ["std::vector<", "std::deque<", "std::span<", "std::unique_ptr<", "alloc::vec::Vec<"];
        match method {
            "operator[]" | "at" if is_of(&["std::array<"]) => Some(Self::ArrayElement),
            "operator[]" | "at" | "index" | "index_mut" if is_of(&sequences) => Some(Self::Element),
            "data" | "front" | "back" | "begin" if is_of(&["std::vector<"]) => Some(Self::Element),
            "deref" | "deref_mut" if is_of(&["alloc::vec::Vec<"]) => Some(Self::Element),
            "deref" if is_of(&["alloc::sync::Arc<", "alloc::rc::Rc<"]) => Some(Self::Contents),
            "operator*" | "operator->" | "get" if is_of(&["std::unique_ptr<", "std::__shared_ptr"]) => {
                Some(Self::Target)
            }
            _ => None,
        }
    }

    /// Names the route of the function's result after the field that the container starts at.
    pub fn label(self, result: &mut Route<'_>, container: Option<Field>) {
        result.is_element |= matches!(self, Self::Element | Self::ArrayElement);
        let path = container.and_then(|mut field| {
            // The first byte of an array has the path of its first element.
            if self == Self::ArrayElement {
                let depth = field.path.steps_below_root().len().checked_sub(1)?;
                field.path = field.path.down_to(depth);
                field.element_size.filter(|&size| Some(size) == result.object.size() && size == field.size)?;
            }
            source_path(field)
        });
        result.label = path.map_or(
            Label::None,
            if self == Self::Contents && !result.is_element { Label::Local } else { Label::PointedToBy },
        );
    }
}

/// How many arguments are passed in registers on every architecture.
pub const REGISTER_ARGUMENTS: usize = 6;

/// The register of the argument at a position, which is below [`REGISTER_ARGUMENTS`].
pub fn argument_register(arch: Arch, language: Option<Language>, position: usize) -> Register {
    Register(match arch {
        Arch::X86_64 if language == Some(Language::Go) => [0, 3, 2, 5, 4, 8][position],
        Arch::X86_64 => [5, 4, 1, 2, 8, 9][position],
        Arch::Arm64 => position as u8,
    })
}

/// Whether a function is the constructor of one of C++'s guards, which is given the guard and then its lock.
fn makes_guard(function: &str) -> bool {
    let guards = ["lock_guard", "unique_lock", "scoped_lock", "shared_lock"];
    function.rsplit_once(">::").is_some_and(|(_, method)| guards.contains(&method))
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
    let mut spared = HashMap::default();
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
            let (is_certain, makes_guard) = (is_c_lock_function(&name), makes_guard(&name));
            let is_given_data_too =
                language == Some(Language::Rust) && ["Mutex<", "RwLock<"].iter().any(|lock| name.contains(lock));
            // Rust's `lock` returns a large value, so its first argument says where to put that.
            let positions = usize::from(makes_guard)..=usize::from(makes_guard || is_given_data_too);
            let address = |at| Address { base: Some(argument_register(arch, language, at)), ..Address::default() };
            (is_certain || is_library_function(&name, language) && (makes_guard || is_about_locking(&name))).then(
                || Self { addresses: positions.map(address).collect(), size: None, is_certain, is_given_data_too },
            )
        })
    }

    /// Recognises a short function whose atomic instructions all use one address from an argument. arm64's out-of-line
    /// atomics are such functions, and take the address as their last argument.
    fn atomic_helper(binary: &Binary, arch: Arch, target: ElfAddress) -> Option<Self> {
        let function = short_function(binary, arch, target)?;
        let values = Values::follow(&function, &Blocks::of(&function), HashMap::default())?;
        let mut atomics = function.instructions().iter().enumerate().filter_map(|(index, instruction)| {
            let operand = instruction.memory().find(|operand| operand.atomic)?;
            Some((values.exact(index, &operand.address), operand.size))
        });
        let first @ (Some(address), size) = atomics.next()? else { return None };
        let Origin::Entry(register) = address.origin else { return None };
        let address = Address { base: Some(Register(register)), displacement: address.offset, ..Address::default() };
        atomics.all(|other| other == first).then_some(Self {
            addresses: vec![address],
            size: Some(size.into()),
            is_certain: true,
            is_given_data_too: false,
        })
    }

    /// Returns the start of the lock or atomic that the callee operates on, given where its argument points.
    /// A first argument may instead point to space for the result, so unless the callee is certain, the place must have
    /// the type of a lock or an atomic.
    pub fn lock_at<'a>(&self, mut place: ObjectOffset<'a>) -> Option<ObjectOffset<'a>> {
        let steps = descend(&place.object, place.offset, None).steps;
        let parts = steps.iter().filter(|step| step.start == place.offset).map(|step| &step.kind);
        let mut kinds = (place.offset == 0).then_some(&place.object).into_iter().chain(parts);
        let lock = kinds.find(|kind| {
            kind.name().is_some_and(|name| is_about_locking(&name)) && (!self.is_given_data_too || kind.is_library())
        });
        let is_lock = self.is_certain || lock.is_some();
        // Rust may put a mutex's data before the word that is locked.
        let members = lock.filter(|_| self.is_given_data_too).map(|lock| lock.members()).unwrap_or_default();
        let word = members.iter().find(|member| matches!(member.name().as_deref(), Some("inner" | "raw")));
        place.offset = place.offset.checked_add(word.map_or(0, |word| word.offset))?;
        is_lock.then_some(place)
    }
}
