//! Names Java's code and objects, from what the recorder read out of each running JVM.
//!
//! Unlike a binary, a JVM changes as it runs, so every answer depends on the time:
//!
//! - The JVM reuses the addresses of code that it has discarded. An address belongs to the latest blob that had been
//!   sampled there by that time.
//! - Objects move. The recorder lists them by *epoch*, the time between two collections, with the span of the samples
//!   that are certain to lie in it. Around each collection there is a gap, in which an address alone says nothing.
//!   There, an access gets the object of a neighbouring epoch only if its instruction always touched that class.

mod layouts;
mod notes;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use self::layouts::ClassLayouts;
pub use self::layouts::{HEADER, simple_name};
use super::elf::Decoder;
use super::{Code, Instruction, Location, Lookup, Program, Reason, Symbol};
use crate::perfdata::jvm::{
    Blob, BlobId, BlobKind, Class, ClassId, HeapObject, INTERPRETER, JavaFrame, JvmFact, JvmRecord, Obstacle, Runtime,
    Shape, Site, is_jvm_library, is_library_class,
};
use crate::recording::{ProcessId, Recording, Tasks};
use crate::sorting::SortedMap;
use crate::symbols::{Frame, Language, Object, Variable};

/// Blobs are indexed by pages of this size.
const PAGE_BYTES: u64 = 4096;
/// A larger blob is damage. The largest real ones are the interpreter and the stubs.
const MAX_BLOB_BYTES: u64 = 4 << 20;
/// A damaged file must not make the index grow without bound.
const MAX_INDEX_ENTRIES: usize = 1 << 22;

/// What kind of Java memory an access is to. It decides which advice applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaMemory<'a> {
    /// An object, an array, or the static fields of a class.
    Object(&'a Class),
    CardTable {
        is_marked_conditionally: bool,
    },
}

/// Where the objects of one class were seen during a run.
pub struct Places {
    /// How many places there were for each one that an object had at the same time. It is 1 if they never moved.
    pub moves: usize,
    /// The most objects that were seen between two collections.
    pub most_at_once: usize,
    /// The size of all the places together.
    pub bytes: u64,
}

#[derive(Default)]
struct Epoch {
    first: u64,
    last: u64,
    objects: SortedMap<u64, HeapObject>,
}

impl Epoch {
    fn around(&self, address: u64) -> Option<HeapObject> {
        self.objects.at_or_before(&address).map(|(_, object)| *object).filter(|object| object.holds(address))
    }
}

#[derive(Default)]
struct Jvm<'a> {
    runtime: Option<&'a Runtime>,
    obstacle: Option<&'a Obstacle>,
    classes: HashMap<ClassId, ClassLayouts<'a>>,
    /// For each page, the blobs that reach into it, each with the time of its first sample.
    blobs: HashMap<u64, Vec<(u64, &'a Blob)>>,
    code: HashMap<BlobId, Code<'a>>,
    sites: HashMap<(BlobId, u64), &'a Site>,
    /// In the order of their times.
    epochs: Vec<Epoch>,
    /// Whether a report has wanted one of its names, so that it should say why some are missing.
    is_asked: AtomicBool,
}

pub struct Jvms<'a> {
    recording: &'a Recording,
    by_process: SortedMap<ProcessId, Jvm<'a>>,
    decoder: Decoder,
}

impl<'a> Jvms<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let mut by_process = read(&recording.jvm_records, &recording.tasks);
        for process in recording.tasks.jvms() {
            by_process.entry(process).or_default();
        }
        Self { recording, by_process, decoder: Decoder::new(recording.setting.arch) }
    }

    fn of(&self, at: Location) -> Lookup<&Jvm<'a>> {
        self.by_process.get(&at.process).ok_or(Reason::NotCovered)
    }

    fn blob(&self, at: Location) -> Lookup<(&Jvm<'a>, &'a Blob)> {
        let jvm = self.of(at)?;
        jvm.is_asked.store(true, Ordering::Relaxed);
        Ok((jvm, jvm.blob(at).ok_or(Reason::NotCovered)?))
    }

    /// Whether a process is a JVM, even one that could not be read.
    pub fn is_jvm(&self, process: ProcessId) -> bool {
        self.by_process.contains_key(&process)
    }

    /// Whether an address is in the Java heap or the card table.
    pub fn is_managed(&self, data: Location) -> bool {
        let holds = |it: &Runtime| it.heap.contains(&data.address) || it.card_table.contains(&data.address);
        // ZGC keeps its heap in shared memory of this name.
        let (tasks, z_heap) = (&self.recording.tasks, "/memfd:java_heap");
        let path =
            || Some(tasks.file(tasks.mapping(data.process, data.address, data.time)?.file).path.to_string_lossy());
        self.of(data).is_ok_and(|jvm| jvm.runtime.is_some_and(holds) || path().is_some_and(|it| it.starts_with(z_heap)))
    }

    fn is_in_heap(&self, data: Location) -> bool {
        self.of(data).is_ok_and(|jvm| jvm.runtime.is_some_and(|runtime| runtime.heap.contains(&data.address)))
    }

    /// Whether an instruction was generated by a JVM, even by one that could not be read.
    pub fn is_java_code(&self, code: Location) -> bool {
        let mapping = || self.recording.tasks.mapping(code.process, code.address, code.time);
        self.is_jvm(code.process) && mapping().is_some_and(|mapping| mapping.is_executable && !mapping.has_file)
    }

    /// Whether the recording's facts about its JVM cover an instruction.
    pub(super) fn covers(&self, code: Location) -> bool {
        self.of(code).is_ok_and(|jvm| jvm.blob(code).is_some())
    }

    /// Whether an instruction is in the JVM's own library.
    pub fn is_runtime_code(&self, code: Location) -> bool {
        let tasks = &self.recording.tasks;
        let mapping = || tasks.mapping(code.process, code.address, code.time);
        self.is_jvm(code.process) && mapping().is_some_and(|mapping| is_jvm_library(&tasks.file(mapping.file).path))
    }

    /// Whether an access is one by which the interpreter or the first compiler's code counts, to find the hot methods.
    /// The counters lie outside the heap, in the process's private memory, where that code seldom touches anything else.
    /// Stubs do not count, as they also copy to and from the program's direct buffers.
    pub fn is_profiling(&self, code: Location, data: Location) -> bool {
        let counts = |blob: &Blob| match blob.kind {
            BlobKind::Profiled | BlobKind::Bytecode => true,
            BlobKind::Runtime => blob.frame.method == INTERPRETER,
            BlobKind::Compiled => false,
        };
        let mapping = self.recording.tasks.mapping(data.process, data.address, data.time);
        self.of(code).ok().and_then(|jvm| jvm.blob(code)).is_some_and(counts)
            && !self.is_managed(data)
            && mapping.is_none_or(|mapping| mapping.shared_memory.is_none())
    }

    /// Whether an instruction touches an object whose class is a library's, and so may hold anybody's data.
    pub fn is_library_object(&self, code: Location, data: Location) -> bool {
        matches!(self.memory(code, data), Some(JavaMemory::Object(class)) if is_library_class(&class.name))
    }

    /// What an instruction touches at an address.
    pub fn memory(&self, code: Location, data: Location) -> Option<JavaMemory<'a>> {
        let jvm = self.of(data).ok()?;
        if let Some(runtime) = jvm.runtime.filter(|runtime| runtime.card_table.contains(&data.address)) {
            return Some(JavaMemory::CardTable { is_marked_conditionally: runtime.marks_cards_conditionally });
        }
        let class = jvm.accessed(code, data).map(|object| object.class).or_else(|| Some(jvm.site(code)?.target?.class));
        Some(JavaMemory::Object(jvm.classes.get(&class.filter(|_| self.is_in_heap(data))?)?.class))
    }

    /// The object that an instruction touches at an address, positioned at that byte. If what lay there is not known,
    /// the instruction alone may tell the class and the field, though not an element's index.
    pub fn accessed_object(&self, code: Location, data: Location) -> Option<Object> {
        let jvm = self.of(data).ok()?;
        let variable = match jvm.accessed(code, data) {
            Some(object) => jvm.classes.get(&object.class)?.variable(&object, data.address),
            None if self.is_in_heap(data) => return self.object(code).ok(),
            None => self.variable(data).ok()?,
        };
        Some(Object { offset: data.address.wrapping_sub(variable.start), ..variable.object? })
    }

    pub fn places_of(&self, process: ProcessId, class: &Class) -> Places {
        let (mut sizes, mut most_at_once) = (HashMap::default(), 1);
        for epoch in self.by_process.get(&process).into_iter().flat_map(|jvm| &jvm.epochs) {
            let own = || epoch.objects.values().filter(|object| object.class == class.id);
            most_at_once = most_at_once.max(own().count());
            sizes.extend(own().map(|object| (object.start, object.bytes)));
        }
        let bytes = sizes.values().fold(0u64, |sum, &bytes| sum.saturating_add(bytes));
        Places { moves: sizes.len().div_ceil(most_at_once).max(1), most_at_once, bytes }
    }
}

fn read<'a>(records: &'a [JvmRecord], tasks: &Tasks) -> SortedMap<ProcessId, Jvm<'a>> {
    let (mut jvms, mut entries) = (SortedMap::<ProcessId, Jvm>::new(), 0);
    let mut epochs = SortedMap::<(ProcessId, u32), Epoch>::new();
    for record in records {
        let process = tasks.process(record.pid, record.time).0;
        let jvm = jvms.entry(process).or_default();
        match &record.fact {
            JvmFact::Runtime(runtime) => jvm.runtime = Some(runtime),
            JvmFact::Unreadable(obstacle) => jvm.obstacle = Some(obstacle),
            JvmFact::Class(class) => _ = jvm.classes.insert(class.id, ClassLayouts::new(class)),
            JvmFact::Blob(blob @ Blob { addresses, .. }) => {
                if addresses.end.wrapping_sub(addresses.start) <= MAX_BLOB_BYTES && entries < MAX_INDEX_ENTRIES {
                    for page in addresses.start / PAGE_BYTES..=addresses.end / PAGE_BYTES {
                        jvm.blobs.entry(page).or_default().push((record.time, blob));
                        entries += 1;
                    }
                }
            }
            JvmFact::Code { blob, start, bytes } => _ = jvm.code.insert(*blob, Code { start: *start, bytes }),
            JvmFact::Site(site) => _ = jvm.sites.insert((site.blob, site.address), site),
            JvmFact::Objects(listed) => {
                let epoch = epochs.entry((process, listed.collections)).or_default();
                (epoch.first, epoch.last) = (listed.first, listed.last);
                epoch.objects.extend(listed.objects.iter().map(|object| (object.start, *object)));
            }
        }
    }
    epochs.into_iter().for_each(|((process, _), epoch)| jvms.entry(process).or_default().epochs.push(epoch));
    jvms
}

impl<'a> Jvm<'a> {
    /// A time before the first sample at an address, such as that of its mapping, gives the first blob there.
    fn blob(&self, at: Location) -> Option<&'a Blob> {
        let in_page = self.blobs.get(&(at.address / PAGE_BYTES))?.iter();
        let mut there = in_page.filter(|(_, blob)| blob.addresses.contains(&at.address));
        there.clone().rfind(|(since, _)| *since <= at.time).or_else(|| there.next()).map(|(_, blob)| *blob)
    }

    fn site(&self, code: Location) -> Option<&'a Site> {
        self.sites.get(&(self.blob(code)?.id, code.address)).copied()
    }

    /// The epoch that is certain to hold a time, or else the position of the next one.
    fn epoch(&self, time: u64) -> Result<&Epoch, usize> {
        let next = self.epochs.partition_point(|epoch| epoch.last < time);
        self.epochs.get(next).filter(|epoch| epoch.first <= time).ok_or(next)
    }

    fn accessed(&self, code: Location, data: Location) -> Option<HeapObject> {
        let next = match self.epoch(data.time) {
            Ok(epoch) => return epoch.around(data.address),
            Err(next) => next,
        };
        let target = self.site(code)?.target?;
        let expected = self.classes.get(&target.class)?.class;
        let fits = |object: &HeapObject| {
            let offset = data.address - object.start;
            match self.classes.get(&object.class).map(|known| &known.class.shape) {
                Some(&Shape::Array { first_element, .. }) => {
                    object.class == target.class && offset.min(first_element.into()) == u64::from(target.offset)
                }
                Some(Shape::Instance { ancestors, .. }) if ancestors.contains(&expected.name) => {
                    offset == u64::from(target.offset)
                }
                _ => object.class == target.class && offset == u64::from(target.offset),
            }
        };
        let neighbours = [next.checked_sub(1), Some(next)].map(|epoch| self.epochs.get(epoch?)?.around(data.address));
        match neighbours.map(|object| object.filter(fits)) {
            [Some(before), Some(after)] if before != after => None,
            [before, after] => before.or(after),
        }
    }
}

fn frame(frame: &JavaFrame) -> Frame {
    let JavaFrame { class, method, file, line } = frame;
    let folder = class.rsplit_once('.').map(|(package, _)| package.replace('.', "/") + "/").unwrap_or_default();
    Frame {
        function: Some(if class.is_empty() { method.clone() } else { format!("{}.{method}", simple_name(class)) }),
        file: file.as_ref().map(|file| folder + file),
        line: *line,
        is_library: class.is_empty() || is_library_class(class),
    }
}

impl Program for Jvms<'_> {
    fn has_debug_info(&self, at: Location) -> Lookup<bool> {
        self.blob(at).map(|_| true)
    }

    fn symbol(&self, at: Location) -> Lookup<Symbol> {
        let Blob { addresses, frame: JavaFrame { class, method, .. }, .. } = self.blob(at)?.1;
        let name = if class.is_empty() { method.clone() } else { format!("{class}.{method}") };
        Ok(Symbol { name, start: addresses.start, size: addresses.end - addresses.start })
    }

    fn code(&self, at: Location) -> Lookup<Code<'_>> {
        let (jvm, blob) = self.blob(at)?;
        let holds = |code: &Code| at.address.wrapping_sub(code.start) < code.bytes.len() as u64;
        jvm.code.get(&blob.id).copied().filter(holds).ok_or(Reason::NoSymbol)
    }

    fn instruction(&self, at: Location) -> Lookup<Instruction> {
        self.decoder.instruction_in(self.code(at)?, at.address)
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        let (jvm, blob) = self.blob(at)?;
        let inlined = jvm.site(at).map(|site| &site.frames[..]).filter(|frames| !frames.is_empty());
        Ok(inlined.unwrap_or(std::slice::from_ref(&blob.frame)).iter().map(frame).collect())
    }

    fn language(&self, at: Location) -> Lookup<Language> {
        if self.is_java_code(at) { Ok(Language::Java) } else { Err(Reason::NotCovered) }
    }

    fn variable(&self, at: Location) -> Lookup<Variable> {
        let jvm = self.of(at)?;
        let runtime = jvm.runtime.ok_or(Reason::NotCovered)?;
        if runtime.card_table.contains(&at.address) {
            return Ok(layouts::card(at.address));
        } else if !runtime.heap.contains(&at.address) {
            return Err(Reason::NotCovered);
        }
        let object = jvm.epoch(at.time).ok().and_then(|epoch| epoch.around(at.address)).ok_or(Reason::NoSymbol)?;
        Ok(jvm.classes.get(&object.class).ok_or(Reason::NoSymbol)?.variable(&object, at.address))
    }

    fn object(&self, instruction: Location) -> Lookup<Object> {
        let (jvm, _) = self.blob(instruction)?;
        let target = jvm.site(instruction).and_then(|site| site.target).ok_or(Reason::UnknownType)?;
        Ok(jvm.classes.get(&target.class).ok_or(Reason::UnknownType)?.object(target.offset.into()))
    }
}
