//! The files behind a recording's mappings, each opened when it is first needed.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use crate::access::{FileId, KERNEL_NAME, Mapping, ProcessId, Recording, is_kernel_address};
use crate::perfdata::sideband::MappedFile;
use crate::symbols::{Binary, Build, ElfAddress, FileOffset, JitMap, Kernel, Search, Symbol, Unusable};

/// An address of code or data in one process. The time says which mapping held the address, since a process can map
/// one file after another in the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Spot {
    pub process: ProcessId,
    pub address: u64,
    pub time: u64,
}

/// Binaries that the recorder opened when they were mapped. They stay readable after their paths are deleted or reused.
pub type OpenBinaries = HashMap<MappedFile, Arc<Binary>>;

pub struct Binaries<'a> {
    pub recording: &'a Recording,
    search: Search,
    pub already_open: OpenBinaries,
    /// By [`FileId`].
    opened: Vec<OnceCell<Result<Binary, Unusable>>>,
    kernel: OnceCell<Result<Kernel, Unusable>>,
    /// By pid.
    jit_maps: RefCell<HashMap<u32, Option<JitMap>>>,
    /// For each mapping without a file, the code mapping whose `.bss` it may be.
    neighbours: RefCell<HashMap<(ProcessId, Mapping), Option<&'a Mapping>>>,
}

impl<'a> Binaries<'a> {
    pub fn new(recording: &'a Recording, search: Search) -> Self {
        let opened = recording.tasks.files().iter().map(|_| OnceCell::new()).collect();
        Self {
            recording,
            search,
            already_open: OpenBinaries::default(),
            opened,
            kernel: OnceCell::new(),
            jit_maps: RefCell::default(),
            neighbours: RefCell::default(),
        }
    }

    pub fn mapping(&self, spot: Spot) -> Option<&'a Mapping> {
        self.recording.tasks.mapping(spot.process, spot.address, spot.time)
    }

    pub fn path(&self, file: FileId) -> &'a Path {
        &self.recording.tasks.file(file).path
    }

    /// `pid` leads into the process's container, if it is still running.
    pub fn of(&self, mapping: &Mapping, pid: u32) -> Option<&Binary> {
        if !mapping.has_file || is_kernel_address(mapping.start) {
            return None;
        }
        let file = self.recording.tasks.file(mapping.file);
        if let Some(binary) = self.already_open.get(file) {
            return Some(binary);
        }
        let open = || {
            let build = Build::new(file.build_id.as_deref(), file.checksum, self.recording.modified());
            Binary::open_build(&self.search, &file.path, build, &[pid])
        };
        self.opened[mapping.file.0 as usize].get_or_init(open).as_ref().ok()
    }

    /// The binary that holds an address of code or of a global variable, `.bss` included.
    pub fn locate(&self, spot: Spot) -> Option<(&Binary, ElfAddress)> {
        if is_kernel_address(spot.address) {
            return self.kernel()?.image_at(spot.address);
        }
        let (mapping, pid) = (self.mapping(spot), spot.process.pid);
        if let Some(mapping) = mapping.filter(|mapping| mapping.has_file) {
            let binary = self.of(mapping, pid)?;
            return Some((binary, binary.address_of(FileOffset(mapping.file_offset(spot.address)))?));
        }
        let code = self.code_before(spot, mapping)?;
        let binary = self.of(code, pid)?;
        let bias = binary.load_bias(code.start, FileOffset(code.offset), true)?;
        Some((binary, ElfAddress(spot.address.wrapping_sub(bias)))).filter(|(_, address)| binary.holds(*address))
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        let Recording { tasks, setting, .. } = self.recording;
        let open = || {
            let own = tasks.kernel_mappings().iter().find_map(|mapping| {
                let file = tasks.file(mapping.file);
                Some((file, file.path.to_str()?.strip_prefix(KERNEL_NAME)?, mapping.offset))
            });
            let build_id = setting.kernel_build_id.as_deref().or_else(|| own?.0.build_id.as_deref());
            let anchor = own.map(|(_, symbol, address)| (symbol, address)).filter(|(symbol, _)| !symbol.is_empty());
            Kernel::open(&self.search, build_id, setting.kernel_release.as_deref(), anchor)
        };
        self.kernel.get_or_init(open).as_ref().ok()
    }

    /// With the spot's address in the symbol's own terms. Generated code is named by the process's JIT map.
    pub fn symbol(&self, spot: Spot) -> Option<(Symbol, u64)> {
        if is_kernel_address(spot.address) {
            return Some((self.kernel()?.symbol_at(spot.address)?, spot.address));
        } else if let Some((binary, address)) = self.locate(spot) {
            return Some((binary.symbol_at(address)?, address.0));
        }
        self.mapping(spot).filter(|mapping| mapping.is_executable && !mapping.has_file)?;
        let (mut maps, pid) = (self.jit_maps.borrow_mut(), spot.process.pid);
        let map = maps.entry(pid).or_insert_with(|| JitMap::open(&self.search, pid).ok());
        Some((map.as_ref()?.symbol_at(spot.address)?, spot.address))
    }

    /// The code mapping of the file that owns a spot, if any file does.
    pub fn owner(&self, spot: Spot) -> Option<&'a Mapping> {
        let mapping = self.mapping(spot);
        mapping.filter(|mapping| mapping.has_file).or_else(|| self.locate(spot).and(self.code_before(spot, mapping)))
    }

    fn code_before(&self, spot: Spot, mapping: Option<&Mapping>) -> Option<&'a Mapping> {
        /// No file's `.bss` starts further than this from its code.
        const REACH: u64 = 4 << 30;
        let find = |address| {
            let below = self.recording.tasks.code_below(spot.process, address, spot.time);
            below.filter(|code| address - code.start < REACH)
        };
        match mapping {
            _ if is_kernel_address(spot.address) => None,
            Some(mapping) if mapping.shared_memory.is_some() => None,
            Some(mapping) => {
                *self.neighbours.borrow_mut().entry((spot.process, *mapping)).or_insert_with(|| find(mapping.start))
            }
            None => find(spot.address),
        }
    }

    /// Why the files that were asked for gave no names, or fewer.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (file, opened) in self.recording.tasks.files().iter().zip(&self.opened) {
            let path = file.path.display();
            match opened.get() {
                None | Some(Err(Unusable::NotElf | Unusable::NotRegular)) => {}
                Some(Err(Unusable::Missing)) if !self.recording.tasks.is_program(file) => {}
                Some(Err(problem)) => {
                    notes.push(format!("{path} {problem}. For its names, give the recorded build with --symfs."));
                }
                Some(Ok(binary)) => notes.extend(binary.problems().iter().map(|problem| format!("{path}: {problem}"))),
            }
        }
        match (self.kernel.get(), &self.search.vmlinux) {
            (Some(Err(problem)), Some(path)) => {
                notes.push(format!("{} {problem}, so the kernel has no names.", path.display()))
            }
            (Some(Err(problem)), None) => notes
                .push(format!("The kernel here {problem}. For the recorded kernel's names, give it with --vmlinux.")),
            _ => {}
        }
        notes
    }
}
