//! Works out the accesses and the callers of one timer or ptrace sample from its registers.
//!
//! The emulator in `code` does the work on one decoded function. This file finds and decodes the function, keeps it
//! for the next sample, and chooses which of the emulator's accesses are worth keeping. The recorder and the reader
//! both use it, and differ only in where they get the code from, which is the [`ProcessCode`] trait.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Access, AccessKind, Callers, Decoding, Origin};
use crate::disasm::{
    self, Arch, Base, Function, Interrupted, Recovery, Registers, ReturnAddress, Timing, call_before, return_addresses,
};
use crate::perfdata::supplement::MAX_ACCESSES_PER_SAMPLE;
use crate::recording::Sample;
use crate::sorting::SortedMap;

/// How many instructions are emulated after a sample.
const LOOK_AHEAD: usize = 64;
/// Decoded code takes some 50 times its size. At either of these limits it is dropped, and decoded again on need.
const MAX_CODE_BYTES: usize = 512 << 10;
const MAX_POSITIONS: usize = 1 << 16;

/// Where an instruction lies, as the same value in every process that maps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CodePosition {
    pub module: Module,
    /// In a file, the offset. In generated code, the address.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Module {
    /// Any number that tells one build of one file from all others.
    File(u32),
    /// Code without a file. `version` changes when the code at an address may have.
    Generated { pid: u32, version: u64 },
}

pub struct CodeBytes {
    /// The address of the first byte in the running program.
    pub start: u64,
    pub bytes: Vec<u8>,
    /// If not, the bytes were cut out of the process's memory, and need not start at an instruction.
    pub is_whole_function: bool,
}

/// The code of a sample's process, at the time of the sample.
pub trait ProcessCode {
    /// `None` if no code is known to be mapped at the address. It is asked several times for every sample.
    fn position(&mut self, address: u64) -> Option<CodePosition>;
    /// The code around an address, or why there is none. It is asked only for code that is not decoded yet.
    fn read(&mut self, address: u64) -> Result<CodeBytes, Decoding>;
}

/// Its addresses are the offsets of a [`CodePosition`].
#[derive(Clone)]
struct Decoded {
    function: Arc<Function>,
    is_whole: bool,
}

#[derive(Default)]
struct Functions {
    by_position: HashMap<CodePosition, Result<Decoded, Decoding>>,
    /// Whole functions by their start, each with its length.
    by_start: SortedMap<CodePosition, (u64, Decoded)>,
    code_bytes: usize,
}

impl Functions {
    /// Also gives what must be added to the function's addresses to get those of the running program.
    fn around(&mut self, arch: Arch, address: u64, code: &mut impl ProcessCode) -> Result<(Decoded, u64), Decoding> {
        let position = code.position(address).ok_or(Decoding::Undecodable)?;
        let bias = address.wrapping_sub(position.offset);
        if let Some(known) = self.by_position.get(&position) {
            return Ok((known.clone()?, bias));
        }
        if self.code_bytes > MAX_CODE_BYTES || self.by_position.len() >= MAX_POSITIONS {
            *self = Self::default();
        }
        let found = match self.by_start.at_or_before(&position) {
            Some((start, (length, decoded)))
                if start.module == position.module && position.offset - start.offset < *length =>
            {
                Ok(decoded.clone())
            }
            _ => code.read(address).and_then(|bytes| self.decode(arch, position, bias, bytes)),
        };
        self.by_position.insert(position, found.clone());
        Ok((found?, bias))
    }

    /// Like [`Self::around`], but only for code whose function is known from its start to its end.
    fn whole(&mut self, arch: Arch, address: u64, code: &mut impl ProcessCode) -> Option<(Arc<Function>, u64)> {
        let (decoded, bias) = self.around(arch, address, code).ok()?;
        decoded.is_whole.then_some((decoded.function, bias))
    }

    /// Unwinds as far as the first caller in generated code, such as the JavaScript function that called a builtin.
    /// That code has no known start, so its own frame cannot be measured.
    fn callers(&mut self, arch: Arch, thread: Interrupted, code: &mut impl ProcessCode) -> Callers {
        let (mut callers, mut last) = (Callers::default(), None);
        let found = return_addresses(arch, thread, |address| self.whole(arch, address, code));
        for (caller, found) in callers.iter_mut().zip(found) {
            match found {
                ReturnAddress::Checked(address) => *caller = address,
                ReturnAddress::Unchecked(address) => last = Some((caller, address)),
            }
        }
        if let Some((caller, address)) = last {
            let is_call = match self.around(arch, address, code) {
                Ok((excerpt, bias)) => call_before(&excerpt.function, address.wrapping_sub(bias)).is_some(),
                // Generated code cannot be read once its process has ended. That the address is in it must then do.
                Err(_) => code.position(address).is_some_and(|at| matches!(at.module, Module::Generated { .. })),
            };
            *caller = if is_call { address } else { 0 };
        }
        callers
    }

    fn decode(&mut self, arch: Arch, position: CodePosition, bias: u64, code: CodeBytes) -> Result<Decoded, Decoding> {
        let start = code.start.wrapping_sub(bias);
        self.code_bytes += code.bytes.len();
        if !code.is_whole_function {
            // An excerpt serves this one address, since generated code has no bounds and may change around it.
            let function = Function::decode_excerpt(arch, start, &code.bytes, position.offset);
            return Ok(Decoded { function: Arc::new(function.ok_or(Decoding::Undecodable)?), is_whole: false });
        }
        let decoded = Decoded { function: Arc::new(Function::decode(arch, start, &code.bytes)), is_whole: true };
        self.by_start.insert(CodePosition { offset: start, ..position }, (code.bytes.len() as u64, decoded.clone()));
        Ok(decoded)
    }
}

pub struct Recoverer {
    /// `None` for an architecture whose code cannot be decoded.
    arch: Option<Arch>,
    functions: Functions,
    emulator: Recovery,
    accesses: Vec<Access>,
}

/// What was worked out from one sample.
pub struct Recovered<'a> {
    pub decoding: Decoding,
    /// The blamed one comes first, if there is one.
    pub accesses: &'a [Access],
    /// Only a sample that has accesses is unwound.
    pub callers: Callers,
}

impl Recoverer {
    pub fn new(arch: Option<Arch>) -> Self {
        Self { arch, functions: Functions::default(), emulator: Recovery::new(LOOK_AHEAD), accesses: Vec::new() }
    }

    /// `mask` says which registers the sample has.
    pub fn recover(&mut self, sample: &Sample, mask: u64, code: &mut impl ProcessCode) -> Recovered<'_> {
        self.accesses.clear();
        let (decoding, callers) = match self.emulate_and_unwind(sample, mask, code) {
            Ok(callers) => (Decoding::Decoded, callers),
            Err(why) => (why, Callers::default()),
        };
        Recovered { decoding, accesses: &self.accesses, callers }
    }

    fn emulate_and_unwind(
        &mut self,
        sample: &Sample,
        mask: u64,
        code: &mut impl ProcessCode,
    ) -> Result<Callers, Decoding> {
        // A task that runs 32-bit code has no registers here.
        let arch = self.arch.filter(|_| !sample.registers.is_empty()).ok_or(Decoding::Undecodable)?;
        let (decoded, bias) = self.functions.around(arch, sample.ip, code)?;
        let registers = Registers::from_perf(arch, mask, sample.registers.iter());
        let thread = Interrupted { ip: sample.ip, registers: &registers, stack: sample.stack };
        let path = self.emulator.accesses(&decoded.function, bias, thread).ok_or(Decoding::Undecodable)?;
        let has_accesses = path.iter().any(is_shareable);

        let mut callers = Callers::default();
        if has_accesses || self.emulator.is_at_fence() {
            callers = self.functions.callers(arch, thread, code);
            let mut function_at = |address| self.functions.whole(arch, address, code);
            let path = self.emulator.with_awaited_stores((&decoded.function, bias), &callers, &mut function_at);
            choose(arch, path, &mut self.accesses);
        }
        Ok(callers)
    }
}

/// Where the base of a thread-local is unknown, it is taken to be private to its thread.
fn is_shareable(access: &disasm::RecoveredAccess) -> bool {
    access.address.is_some() || !access.thread_local
}

/// Keeps the blamed access, and as many of the others on the path as fit, each once.
fn choose(arch: Arch, path: &[disasm::RecoveredAccess], chosen: &mut Vec<Access>) {
    let shareable = || path.iter().filter(|access| is_shareable(access));
    let main = shareable().find(|access| access.timing == Timing::Polled).or_else(|| shareable().find(|it| it.blamed));
    let certain = || shareable().filter(|access| !access.is_guess);
    let guessed = path.iter().filter(|access| access.is_guess && access.address.is_some());
    // A stack frame is seldom shared, and unoptimised code would fill the list with it, so it comes last.
    let by_importance = (main.into_iter())
        .chain(shareable().filter(|access| access.timing == Timing::Awaited && access.base != Base::StackPointer))
        .chain(certain().chain(guessed).filter(|access| access.base == Base::Other))
        .chain(certain().filter(|access| access.base != Base::Other));
    for access in by_importance {
        // A value that cannot be an address is the program's data, which must not be stored.
        let address = access.address.filter(|&address| arch.is_user_address(address));
        if chosen.len() == MAX_ACCESSES_PER_SAMPLE {
            break;
        } else if chosen.iter().any(|known| (known.instruction, known.address) == (access.instruction, address)) {
            continue;
        }
        chosen.push(Access {
            instruction: access.instruction,
            address,
            size: Some(access.size),
            kind: AccessKind::new(access.reads, access.writes),
            is_atomic: access.atomic,
            is_on_stack: access.base == Base::StackPointer,
            origin: match access.timing {
                Timing::Polled => Origin::Polled,
                _ if access.blamed && chosen.is_empty() => Origin::Blamed,
                Timing::Awaited => Origin::Awaited,
                Timing::Recent => Origin::Recent,
                Timing::Imminent => Origin::Imminent,
                Timing::Ahead if access.is_guess => Origin::Guessed,
                Timing::Ahead => Origin::OnPath,
            },
        });
    }
}
