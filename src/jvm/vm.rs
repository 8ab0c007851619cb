//! One running JVM: its structures, and the settings that it chose when it started.

use std::ops::{Range, RangeInclusive};

use foldhash::HashMap;

use super::memory::{MAX_NAME_BYTES, Memory, Numbers, Reader, u32_at};
use super::structures::Structures;
use super::tables::{Exports, Tables};
use crate::perfdata::jvm::{Collector, Obstacle, Runtime};

/// The tables do not describe how streams and bytecodes are encoded, so other releases could give wrong names.
const KNOWN_RELEASES: RangeInclusive<u32> = 17..=25;
const MAX_FLAGS: u64 = 1 << 13;
const MAX_CODE_HEAPS: u32 = 8;

/// A JVM whose library is mapped, but which may not have a heap or a code cache yet.
pub struct Starting {
    reader: Reader,
    exports: Exports,
    tables: Option<Tables>,
}

/// How a 32-bit value stands for a pointer.
#[derive(Clone, Copy)]
pub struct Compression {
    base: u64,
    shift: u32,
}

impl Compression {
    pub fn expand(self, narrow: u32) -> u64 {
        self.base.wrapping_add(u64::from(narrow) << self.shift)
    }
}

/// Where an object's header says what its class is.
#[derive(Clone, Copy)]
pub enum Header {
    /// A pointer follows the mark word.
    Wide,
    /// A compressed pointer follows the mark word.
    Narrow(Compression),
    /// A compressed pointer is in the mark word, from this bit upwards.
    Compact(Compression, u32),
}

impl Header {
    pub fn bytes(self) -> u32 {
        match self {
            Self::Wide => 16,
            Self::Narrow(_) => 12,
            Self::Compact(..) => 8,
        }
    }
}

/// One part of the code cache. Its map has a byte for each segment, which leads back to the start of the blob.
pub struct CodeHeap {
    pub addresses: Range<u64>,
    pub segment_map: u64,
    pub segment_shift: u32,
}

pub struct Vm {
    pub reader: Reader,
    pub at: Structures,
    pub runtime: Runtime,
    pub header: Header,
    /// `None` if references are whole pointers.
    pub references: Option<Compression>,
    pub object_alignment: u64,
    pub code_heaps: Vec<CodeHeap>,
    /// Whether the compilers describe every instruction, as they do with `-XX:+DebugNonSafepoints`.
    pub describes_all_code: bool,
    /// The class `java.lang.Class`, and the offsets in its objects of the class that each stands for and of its size.
    pub mirror_class: u64,
    pub mirrored_class: u64,
    pub mirror_words: u64,
    release: u32,
    /// The addresses of the count of collections, and of the flag that is set during one.
    collections: u64,
    is_collecting: u64,
}

impl Starting {
    pub fn new(memory: Box<dyn Memory>, exports: Exports) -> Self {
        Self { reader: Reader::new(memory), exports, tables: None }
    }

    /// Says whether the JVM has started far enough to be read. [`Obstacle::Gone`] may only mean "not yet".
    pub fn check(&mut self) -> Result<(), Obstacle> {
        self.reader.forget();
        let tables = self.tables.take().or_else(|| Tables::read(&self.reader, &self.exports)).ok_or(Obstacle::Gone)?;
        let address = tables.address("Abstract_VM_Version::_vm_major_version").map_err(|_| Obstacle::Gone)?;
        match self.reader.u32(address, 0).ok_or(Obstacle::Gone)? {
            0 => return Err(Obstacle::Gone),
            release if !KNOWN_RELEASES.contains(&release) => return Err(Obstacle::Release(release)),
            _ => {}
        }
        // These are set after the heap, the code cache and the compression of pointers.
        let last_set = [tables.address(MIRROR_CLASS)?, tables.address(MIRRORED_CLASS)?];
        self.tables = Some(tables);
        let is_set = |&address: &u64| self.reader.u32(address, 0).is_some_and(|low_half| low_half != 0);
        if last_set.iter().all(is_set) { Ok(()) } else { Err(Obstacle::Gone) }
    }

    pub(super) fn into_vm(mut self) -> Result<Vm, Obstacle> {
        self.check()?;
        let tables = self.tables.as_ref().ok_or(Obstacle::Gone)?;
        let settings = Settings::new(&self.reader, tables)?;
        let (collected_heap, collector) = (settings.pointer("Universe::_collectedHeap")?, settings.collector());
        let runtime = Runtime {
            collector,
            heap: if collector == Collector::Z { 0..0 } else { settings.heap(collected_heap)? },
            card_table: match collector {
                Collector::Serial | Collector::Parallel | Collector::G1 => settings.card_table()?,
                _ => 0..0,
            },
            marks_cards_conditionally: settings.is_on("UseCondCardMark"),
        };
        let alignment = settings.flags.get("ObjectAlignmentInBytes").and_then(|&flag| self.reader.u32(flag, 0));
        let references = settings.is_on("UseCompressedOops").then(|| settings.compression("CompressedOops", "oop"));
        Ok(Vm {
            at: Structures::new(tables)?,
            runtime,
            header: settings.header()?,
            references: references.transpose()?,
            object_alignment: alignment.filter(|bytes| bytes.is_power_of_two()).unwrap_or(8).clamp(8, 256).into(),
            code_heaps: settings.code_heaps()?,
            describes_all_code: settings.is_on("DebugNonSafepoints"),
            mirror_class: settings.pointer(MIRROR_CLASS)?,
            mirrored_class: settings.number(MIRRORED_CLASS)?.into(),
            mirror_words: settings.number("java_lang_Class::_oop_size_offset")?.into(),
            release: settings.number("Abstract_VM_Version::_vm_major_version")?,
            collections: collected_heap + tables.offset("CollectedHeap::_total_collections")?,
            is_collecting: collected_heap
                + tables.offset("CollectedHeap::_is_stw_gc_active|CollectedHeap::_is_gc_active")?,
            reader: self.reader,
        })
    }
}

pub const MIRROR_CLASS: &str = "vmClasses::_klasses[static_cast<int>(vmClassID::Class_klass_knum)]";
const MIRRORED_CLASS: &str = "java_lang_Class::_klass_offset";

/// Reads the JVM's global variables and flags.
struct Settings<'a> {
    reader: &'a Reader,
    tables: &'a Tables,
    /// The address of each flag's value.
    flags: HashMap<String, u64>,
}

impl<'a> Settings<'a> {
    fn new(reader: &'a Reader, tables: &'a Tables) -> Result<Self, Obstacle> {
        let mut settings = Self { reader, tables, flags: HashMap::default() };
        let (first, size) = (settings.pointer("JVMFlag::flags")?, tables.size("JVMFlag")?);
        let (name, value) = (tables.offset("JVMFlag::_name")?, tables.offset("JVMFlag::_addr")?);
        let flag = |entry| Some((reader.text(reader.pointer(entry, name)?)?, reader.pointer(entry, value)?));
        let count = MAX_FLAGS.min(settings.number("JVMFlag::numFlags")?.into());
        settings.flags = (0..count).filter_map(|index| flag(first + index * size)).collect();
        // Without its flags, the JVM would seem to have every one of them off.
        if settings.flags.contains_key("UseCompressedOops") { Ok(settings) } else { Err(Obstacle::Gone) }
    }

    fn is_on(&self, flag: &str) -> bool {
        self.flags.get(flag).and_then(|&address| self.reader.u8(address, 0)).is_some_and(|value| value != 0)
    }

    fn pointer(&self, variable: &str) -> Result<u64, Obstacle> {
        self.reader.pointer(self.tables.address(variable)?, 0).ok_or(Obstacle::Gone)
    }

    fn number(&self, variable: &str) -> Result<u32, Obstacle> {
        self.reader.u32(self.tables.address(variable)?, 0).ok_or(Obstacle::Gone)
    }

    /// A member that holds an address or a size, and is never 0.
    fn member(&self, structure: u64, field: &str) -> Result<u64, Obstacle> {
        self.reader.pointer(structure, self.tables.offset(field)?).ok_or(Obstacle::Gone)
    }

    fn collector(&self) -> Collector {
        let flags = [
            ("UseSerialGC", Collector::Serial),
            ("UseParallelGC", Collector::Parallel),
            ("UseG1GC", Collector::G1),
            ("UseEpsilonGC", Collector::Epsilon),
            ("UseZGC", Collector::Z),
            ("UseShenandoahGC", Collector::Shenandoah),
        ];
        flags.into_iter().find(|(flag, _)| self.is_on(flag)).map_or(Collector::Unknown, |(_, collector)| collector)
    }

    fn heap(&self, collected_heap: u64) -> Result<Range<u64>, Obstacle> {
        let region = collected_heap + self.tables.offset("CollectedHeap::_reserved")?;
        let start = self.member(region, "MemRegion::_start")?;
        Ok(start..start + 8 * self.member(region, "MemRegion::_word_size")?)
    }

    fn card_table(&self) -> Result<Range<u64>, Obstacle> {
        let table = self.member(self.pointer("BarrierSet::_barrier_set")?, "CardTableBarrierSet::_card_table")?;
        let start = self.member(table, "CardTable::_byte_map")?;
        Ok(start..start + self.member(table, "CardTable::_byte_map_size")?)
    }

    fn compression(&self, owner: &str, kind: &str) -> Result<Compression, Obstacle> {
        let names = |part| format!("{owner}::{part}|{owner}::_narrow_{kind}.{part}");
        let base = self.reader.u64(self.tables.address(&names("_base"))?, 0).ok_or(Obstacle::Gone)?;
        Ok(Compression { base, shift: self.number(&names("_shift"))? % 32 })
    }

    fn header(&self) -> Result<Header, Obstacle> {
        let compression = || self.compression("CompressedKlassPointers", "klass");
        Ok(if self.is_on("UseCompactObjectHeaders") {
            Header::Compact(compression()?, self.tables.constant("markWord::klass_shift")?.clamp(32, 63) as u32)
        } else if self.is_on("UseCompressedClassPointers") {
            Header::Narrow(compression()?)
        } else {
            Header::Wide
        })
    }

    fn code_heaps(&self) -> Result<Vec<CodeHeap>, Obstacle> {
        let (list, offset) = (self.pointer("CodeCache::_heaps")?, |field| self.tables.offset(field));
        let count = self.reader.u32(list, offset("GrowableArrayBase::_len")?).ok_or(Obstacle::Gone)?;
        let elements = self.member(list, "GrowableArray<int>::_data")?;
        let heap = |index: u32| {
            let heap = self.reader.pointer(elements, 8 * u64::from(index)).ok_or(Obstacle::Gone)?;
            let (memory, map) = (heap + offset("CodeHeap::_memory")?, heap + offset("CodeHeap::_segmap")?);
            let shift = self.reader.u32(heap, offset("CodeHeap::_log2_segment_size")?).ok_or(Obstacle::Gone)?;
            Ok(CodeHeap {
                addresses: self.member(memory, "VirtualSpace::_low_boundary")?
                    ..self.member(memory, "VirtualSpace::_high_boundary")?,
                segment_map: self.member(map, "VirtualSpace::_low_boundary")?,
                segment_shift: shift % 32,
            })
        };
        (0..count.min(MAX_CODE_HEAPS)).map(heap).collect()
    }
}

impl Vm {
    /// How many collections have begun. `None` during one, and once the process has ended.
    ///
    /// A collection sets its flag before it raises the count, and clears it when every object is in its new place. The
    /// count is read on both sides of the flag, so that a collection cannot slip between the reads.
    pub fn collections(&self) -> Option<u32> {
        let count = || u32_at(&self.reader.fresh(self.collections, 4)?, 0);
        let before = count()?;
        (self.reader.fresh(self.is_collecting, 1)? == [0] && count()? == before).then_some(before)
    }

    pub fn numbers<'a>(&self, bytes: &'a [u8]) -> Numbers<'a> {
        Numbers { bytes, excluded: u8::from(self.release >= 20) }
    }

    /// The text of a `Symbol`.
    pub fn symbol(&self, symbol: u64) -> Option<String> {
        let length = self.reader.u16(symbol, self.at.symbol_length).filter(|&length| length > 0)?;
        let bytes = self.reader.bytes(symbol + self.at.symbol_text, MAX_NAME_BYTES.min(length.into()))?;
        // The JVM's variant of UTF-8 has no zero byte, so one shows that this is no symbol.
        (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The word in a slot of a constant pool.
    pub fn pool_slot(&self, pool: u64, index: u32) -> Option<u64> {
        self.reader.u32(pool, self.at.pool.length).filter(|&length| (1..length).contains(&index))?;
        self.reader.u64(pool, self.at.pool.size + 8 * u64::from(index))
    }

    pub fn pool_text(&self, pool: u64, index: u32) -> Option<String> {
        self.symbol(self.pool_slot(pool, index).filter(|&symbol| super::memory::is_address(symbol))?)
    }

    /// The bytes of an `Array` of small numbers, each of `element_bytes`, that a member of a structure points to.
    pub fn small_array(&self, structure: u64, member: u64, element_bytes: u64) -> Option<Vec<u8>> {
        let array = self.reader.pointer(structure, member)?;
        self.reader.bytes(array + self.at.small_elements, element_bytes * u64::from(self.reader.u32(array, 0)?))
    }

    /// The name of a class as its source spells it, but with `$` before the name of a nested one.
    pub fn class_name(&self, class: u64) -> Option<String> {
        let internal = self.symbol(self.reader.pointer(class, self.at.class.name)?)?;
        // The name of a hidden class ends with an address, which differs from run to run.
        let name = internal.split("+0x").next().unwrap_or(&internal);
        Some(if name.starts_with('[') { super::classes::type_name(name) } else { name.replace('/', ".") })
    }
}
