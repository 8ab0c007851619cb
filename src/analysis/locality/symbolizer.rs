//! Symbolizes the addresses of samples, and names files and threads as perf does.
//!
//! [`SampleSymbolizer`] wraps the program's [`Symbolizer`]. It is asked about a [`MappingRef`] and an address, instead
//! of a process and a time. That pair is cheap to hash and is the same for all samples of an instruction, so the
//! workers of a pass can cache their results by it.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use crate::analysis::debug_info_advice;
use crate::field_path::FieldPath;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::{
    FileId, KERNEL_NAME, Locator, Mapping, Mode, ProcessId, Recording, Sample, Tasks, is_kernel_address,
};
use crate::symbols::{Field, Frame};

/// The mapping that holds an address, if there is one, and a process that has it. Two values are equal if they refer to
/// the same mapping, whatever their processes.
#[derive(Clone, Copy, Default)]
pub struct MappingRef<'a>(pub Option<&'a Mapping>, ProcessId);

impl<'a> MappingRef<'a> {
    #[inline]
    pub fn code(sample: &Sample, locator: &mut Locator<'a>) -> Self {
        Self(locator.code(sample, sample.ip), locator.process(sample)).in_mode(sample.mode, locator.tasks)
    }

    #[inline]
    pub fn data(sample: &Sample, locator: &mut Locator<'a>) -> Self {
        Self(locator.data(sample, sample.address), locator.process(sample))
    }

    /// Drops the mapping unless it suits the sample's CPU mode. perf searches only the kernel's mappings for a sample
    /// in the kernel, only the process's for one in user space, and none for a guest's.
    #[inline]
    pub fn in_mode(self, mode: Mode, tasks: &Tasks) -> Self {
        let is_kernels = |mapping| tasks.kernel_mappings().as_ptr_range().contains(&std::ptr::from_ref(mapping));
        Self(self.0.filter(|&mapping| mode == if is_kernels(mapping) { Mode::Kernel } else { Mode::User }), self.1)
    }

    /// Returns the address as perf shows it when it has no symbol, which is usually its offset in the mapped file.
    pub fn relative(self, address: u64) -> u64 {
        let is_relative = |it: &&Mapping| it.has_file || !is_kernel_address(address) && it.offset == 0;
        self.0.filter(is_relative).map_or(address, |mapping| mapping.file_offset(address))
    }

    pub fn location(self, address: u64) -> Option<Location> {
        self.0.map(|mapping| Location { process: self.1, address, time: mapping.time })
    }

    #[inline]
    pub fn identity(self) -> usize {
        self.0.map_or(0, |mapping| std::ptr::from_ref(mapping).addr())
    }
}

impl PartialEq for MappingRef<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for MappingRef<'_> {}

impl Hash for MappingRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.identity());
    }
}

/// perf's two names for a mapped file.
pub struct FileName {
    pub short: String,
    pub long: String,
}

/// The symbol around an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    /// The distance from the symbol's start to the address.
    pub offset: u64,
}

/// The type of the object that an instruction accesses, and the field within it.
pub struct AccessedType {
    pub name: String,
    /// The offset of the access in the object. `None` if it depends on an array index that is not known.
    pub offset: Option<u64>,
    pub path: FieldPath,
}

pub struct SampleSymbolizer<'a> {
    pub recording: &'a Recording,
    program: Symbolizer<'a>,
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl<'a> SampleSymbolizer<'a> {
    pub fn new(program: Symbolizer<'a>) -> Self {
        Self { recording: program.recording, program }
    }

    pub fn program(&self) -> &Symbolizer<'a> {
        &self.program
    }

    pub(in crate::analysis) fn command(&self, tid: u32, time: u64) -> Cow<'a, str> {
        self.numbered_command(tid, self.recording.tasks.name_number(tid, time))
    }

    pub(in crate::analysis) fn numbered_command(&self, tid: u32, name: Option<u32>) -> Cow<'a, str> {
        match name {
            Some(name) => self.recording.tasks.name(name).into(),
            None if tid == 0 => "swapper".into(),
            None => format!(":{}", tid as i32).into(),
        }
    }

    /// Returns perf's names for a mapped file. For plain anonymous memory, `mapping_ref` may be empty.
    pub(in crate::analysis) fn file(&self, file: FileId, mapping_ref: MappingRef) -> FileName {
        let long = self.recording.tasks.file(file).path.to_string_lossy().into_owned();
        let is_generated =
            mapping_ref.0.is_some_and(|it| it.is_executable && !it.has_file && !is_kernel_address(it.start));
        if long.starts_with(KERNEL_NAME) {
            FileName { short: KERNEL_NAME.to_owned(), long: KERNEL_NAME.to_owned() }
        } else if is_generated && long != "[vdso]" {
            FileName {
                short: format!("[JIT] tid {}", mapping_ref.1.pid),
                long: format!("/tmp/perf-{}.map", mapping_ref.1.pid),
            }
        } else if let Some((module, _)) = last_part(&long).split_once(".ko")
            && mapping_ref.0.is_some_and(|mapping| is_kernel_address(mapping.start))
        {
            FileName { short: format!("[{}]", module.replace('-', "_")), long }
        } else {
            FileName { short: last_part(&long).to_owned(), long }
        }
    }

    pub(in crate::analysis) fn binary(&self, mapping_ref: MappingRef) -> Option<FileName> {
        mapping_ref.0.map(|mapping| self.file(mapping.file, mapping_ref))
    }

    pub(in crate::analysis) fn symbol(&self, mapping_ref: MappingRef, address: u64) -> Option<Symbol> {
        let symbol = self.program.symbol(mapping_ref.location(address)?).ok()?;
        Some(Symbol { name: symbol.name, offset: address.wrapping_sub(symbol.start) })
    }

    /// Returns the function at an instruction and those that it is inlined into, innermost first.
    pub(in crate::analysis) fn frames(&self, code: MappingRef, ip: u64) -> Vec<Frame> {
        code.location(ip).and_then(|location| self.program.frames(location).ok()).unwrap_or_default()
    }

    /// Returns the name of an instruction's source file, without its folder, and its line number.
    pub(in crate::analysis) fn line(&self, code: MappingRef, ip: u64) -> Option<(String, u32)> {
        let frame = self.frames(code, ip).into_iter().next()?;
        Some((last_part(&frame.file?).to_owned(), frame.line?))
    }

    pub(in crate::analysis) fn debug_info_advice(&self, (code, ip): (MappingRef, u64)) -> Option<String> {
        debug_info_advice(&self.program, code.location(ip)?)
    }

    pub(in crate::analysis) fn accessed_type(&self, code: MappingRef, ip: u64) -> Option<AccessedType> {
        let Field { path, root_start, .. } = self.program.field_near(code.location(ip)?, 0, None).ok()?;
        Some(AccessedType { name: path.root().to_string(), offset: root_start.map(i64::unsigned_abs), path })
    }

    /// The name of the static variable or field at an address, without indices, so that an array is one object.
    pub(in crate::analysis) fn global(&self, data: MappingRef, address: u64) -> Option<String> {
        let location = data.location(address)?;
        match self.program.field_at(location, None) {
            // Without a type, the path ends in an offset. Drop it, or each offset would be an object of its own.
            Ok(field) => Some(field.path.without_offset().without_indices().to_string()),
            Err(_) => Some(self.program.symbol(location).ok()?.name),
        }
    }
}

/// perf's letter for the source of a symbol: the kernel, a JIT map, a file, or none.
pub fn symbol_source_letter(mapping_ref: MappingRef, has_symbol: bool) -> u8 {
    match mapping_ref.0.filter(|_| has_symbol) {
        Some(mapping) if is_kernel_address(mapping.start) => b'k',
        Some(mapping) if !mapping.has_file => b'j',
        Some(_) => b'd',
        None => b'!',
    }
}
