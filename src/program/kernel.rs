//! Answers about the recorded kernel. A `vmlinux` gives all that any binary does; a list of symbols gives only names.

use std::sync::OnceLock;

use super::elf::{Decoder, Loaded};
use super::{Code, Instruction, Location, Lookup, Program, Reason, Symbol};
use crate::recording::{KERNEL_NAME, Recording, is_kernel_address};
use crate::symbols::{Frame, Kernel, Language, Object, Search, Unusable, Variable};

pub struct RecordedKernel<'a> {
    recording: &'a Recording,
    pub search: Search,
    opened: OnceLock<Result<Kernel, Unusable>>,
    decoder: Decoder,
}

impl<'a> RecordedKernel<'a> {
    pub fn new(recording: &'a Recording, search: Search) -> Self {
        Self { recording, search, opened: OnceLock::new(), decoder: Decoder::new(recording.setting.arch) }
    }

    /// Why the kernel has no names, if a lookup has needed them.
    pub fn problem(&self) -> Option<&Unusable> {
        self.opened.get()?.as_ref().err()
    }

    fn kernel(&self, at: Location) -> Lookup<&Kernel> {
        if !is_kernel_address(at.address) {
            return Err(Reason::NotCovered);
        }
        self.opened.get_or_init(|| self.open()).as_ref().map_err(|problem| Reason::Unusable(problem.clone()))
    }

    fn open(&self) -> Result<Kernel, Unusable> {
        let Recording { tasks, setting, .. } = self.recording;
        // The kernel moves at each boot. Its mapping is named after a symbol, and gives that symbol's address.
        let own = tasks.kernel_mappings().iter().find_map(|mapping| {
            let file = tasks.file(mapping.file);
            Some((file, file.path.to_str()?.strip_prefix(KERNEL_NAME)?, mapping.offset))
        });
        let build_id = setting.kernel_build_id.as_deref().or_else(|| own?.0.build_id.as_deref());
        let anchor = own.map(|(_, symbol, address)| (symbol, address)).filter(|(symbol, _)| !symbol.is_empty());
        Kernel::open(&self.search, build_id, setting.kernel_release.as_deref(), anchor)
    }

    fn image(&self, at: Location) -> Lookup<Loaded<'_>> {
        let (binary, address) = self.kernel(at)?.image_at(at.address).ok_or(Reason::NoDebugInfo)?;
        Ok(Loaded::new(binary, address, at))
    }
}

impl Program for RecordedKernel<'_> {
    fn has_debug_info(&self, at: Location) -> Lookup<bool> {
        Ok(self.image(at)?.binary.has_debug_info())
    }

    fn symbol(&self, at: Location) -> Lookup<Symbol> {
        let symbol = self.kernel(at)?.symbol_at(at.address).ok_or(Reason::NoSymbol)?;
        Ok(Symbol { name: symbol.name, start: symbol.start.0, size: symbol.size })
    }

    fn code(&self, at: Location) -> Lookup<Code<'_>> {
        self.image(at)?.code()
    }

    fn instruction(&self, at: Location) -> Lookup<Instruction> {
        self.decoder.instruction(self.image(at)?)
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        self.image(at)?.frames()
    }

    fn language(&self, at: Location) -> Lookup<Language> {
        self.image(at)?.language()
    }

    fn variable(&self, at: Location) -> Lookup<Variable> {
        self.kernel(at)?.variable_at(at.address).ok_or(Reason::NoSymbol)
    }

    fn object(&self, instruction: Location) -> Lookup<Object> {
        self.image(instruction)?.object()
    }
}
