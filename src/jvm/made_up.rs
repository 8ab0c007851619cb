//! The memory of a small made-up JVM, for the property tests and the fuzzer to read and to damage.
//!
//! It has tables like HotSpot's, but offsets of its own, which shows that the reader assumes none. Its program is:
//!
//! ```text
//! class Base { long hits; }
//! class Counters extends Base {
//!     long misses; static int total;
//!     void count() {
//!         hits = 0;      // line 10
//!         misses = 0;    // line 11
//!     }
//! }
//! ```

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::memory::Memory;
use super::tables::{EXPORT_PREFIX, Exports};
use super::vm::MIRROR_CLASS;
use super::{Follower, JvmAccess, JvmSample, Starting};
use crate::disasm::Arch;
use crate::perfdata::jvm::{JvmFact, Obstacle};

const BASE: u64 = 1 << 20;
/// Each member gets this much room, which is enough for one that is a small structure itself.
const MEMBER_BYTES: u64 = 16;
const STRUCTURE_BYTES: u64 = 16 * MEMBER_BYTES;
const HEAP_BYTES: u64 = 2048;

/// The members of each structure, with those of its base classes.
const MEMBERS: [&str; 17] = [
    "Symbol::_length Symbol::_body",
    "- Array<u1>::_data",
    "- Array<Method*>::_data",
    "Klass::_layout_helper Klass::_name Klass::_super InstanceKlass::_constants InstanceKlass::_methods \
     InstanceKlass::_fieldinfo_stream",
    "ConstantPool::_pool_holder ConstantPool::_length ConstantPool::_tags ConstantPool::_resolved_klasses \
     ConstantPool::_source_file_name_index",
    "Method::_constMethod Method::_access_flags",
    "ConstMethod::_constants ConstMethod::_name_index ConstMethod::_signature_index ConstMethod::_flags \
     ConstMethod::_code_size ConstMethod::_constMethod_size",
    "HeapBlock::Header::_used",
    "CodeBlob::_name CodeBlob::_size CodeBlob::_frame_size CodeBlob::_frame_complete_offset CodeBlob::_code_begin \
     CompiledMethod::_method CompiledMethod::_scopes_data_begin nmethod::_compile_id nmethod::_comp_level \
     nmethod::_stub_offset nmethod::_scopes_pcs_offset nmethod::_metadata_offset nmethod::_dependencies_offset",
    "PcDesc::_pc_offset PcDesc::_scope_decode_offset",
    "JVMFlag::_name JVMFlag::_addr",
    "CollectedHeap::_total_collections CollectedHeap::_is_gc_active CollectedHeap::_reserved",
    "MemRegion::_start MemRegion::_word_size",
    "CardTableBarrierSet::_card_table CardTable::_byte_map CardTable::_byte_map_size",
    "GrowableArrayBase::_len GrowableArray<int>::_data",
    "CodeHeap::_log2_segment_size CodeHeap::_memory - CodeHeap::_segmap",
    "VirtualSpace::_low_boundary VirtualSpace::_high_boundary",
];

fn offset(member: &str) -> u64 {
    let position = MEMBERS.iter().find_map(|members| members.split(' ').position(|name| name == member));
    MEMBER_BYTES * position.expect("the member is listed") as u64
}

/// Clones share the bytes, so a test can change them while a reader has them.
#[derive(Clone, Default)]
pub struct Image(Arc<Mutex<Vec<u8>>>);

impl Memory for Image {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let bytes = self.0.lock().ok()?;
        let start = usize::try_from(address.checked_sub(BASE)?).ok()?;
        buffer.copy_from_slice(bytes.get(start..)?.get(..buffer.len())?);
        Some(())
    }
}

impl Image {
    fn length(&self) -> u64 {
        self.0.lock().unwrap().len() as u64
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.0.lock().unwrap()[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// As when the process ends.
    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    fn reserve(&self, length: u64) -> u64 {
        let start = self.length();
        self.0.lock().unwrap().resize((start + length).next_multiple_of(8) as usize, 0);
        BASE + start
    }

    fn add(&self, bytes: &[u8]) -> u64 {
        let address = self.reserve(bytes.len() as u64);
        self.write(address, bytes);
        address
    }

    fn words(&self, words: &[u64]) -> u64 {
        self.add(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    fn text(&self, text: &str) -> u64 {
        self.add(&[text.as_bytes(), &[0]].concat())
    }

    fn set(&self, structure: u64, members: &[(&str, u64)]) -> u64 {
        members.iter().for_each(|(name, value)| self.write(structure + offset(name), &value.to_le_bytes()));
        structure
    }

    fn structure(&self, members: &[(&str, u64)]) -> u64 {
        self.set(self.reserve(STRUCTURE_BYTES), members)
    }

    /// A symbol and an `Array` both have a length and then their contents.
    fn counted(&self, bytes: &[u8]) -> u64 {
        self.add(&[&u128::to_le_bytes(bytes.len() as u128)[..], bytes].concat())
    }

    /// `fields` are a name, a signature, an offset and access flags. The pool has their names and signatures in turn
    /// from index 1, followed by `more`, each with its tag.
    fn class(&self, name: &str, layout: u64, parent: u64, fields: &[(&str, &str, u8, u8)], more: &[(u8, u64)]) -> u64 {
        let name = self.counted(name.as_bytes());
        let class =
            self.structure(&[("Klass::_layout_helper", layout), ("Klass::_name", name), ("Klass::_super", parent)]);
        let (mut entries, mut stream) = (vec![(0, 0)], vec![fields.len() as u8, 0]);
        for &(name, signature, offset, access) in fields {
            stream.extend([entries.len() as u8, entries.len() as u8 + 1, offset, access, 0]);
            entries.extend([name, signature].map(|text| (1, self.counted(text.as_bytes()))));
        }
        let (tags, slots): (Vec<u8>, Vec<u64>) = entries.into_iter().chain(more.iter().copied()).unzip();
        let pool = self.structure(&[
            ("ConstantPool::_pool_holder", class),
            ("ConstantPool::_length", slots.len() as u64),
            ("ConstantPool::_tags", self.counted(&tags)),
            ("ConstantPool::_source_file_name_index", slots.len() as u64 - 1),
        ]);
        self.words(&slots);
        let stream = self.counted(&stream.iter().map(|number| number + 1).collect::<Vec<_>>());
        self.set(class, &[("InstanceKlass::_constants", pool), ("InstanceKlass::_fieldinfo_stream", stream)])
    }

    /// Puts the header of an object at an address. `length` matters only for an array.
    pub fn put_object(&self, address: u64, class: u64, length: u32) {
        self.write(address, &[&1u64.to_le_bytes()[..], &(class as u32).to_le_bytes(), &length.to_le_bytes()].concat());
    }
}

pub struct MadeUpJvm {
    pub image: Image,
    exports: Exports,
    /// The addresses of the variables that hold the release, the count of collections, and the flag for G1.
    pub release: u64,
    pub collections: u64,
    pub uses_g1: u64,
    /// The classes `Counters` and `long[]`.
    pub classes: [u64; 2],
    /// In the heap: a `Counters`, a `long[100]`, and the object that holds `Counters.total`.
    pub objects: [u64; 3],
    /// The instructions of `count` that store to `hits` and to `misses`.
    pub stores: [u64; 2],
    pub count: Count,
}

/// The addresses of the parts of the method `count`.
pub struct Count {
    pub method: u64,
    pub bytecodes: u64,
    blob: u64,
    code: u64,
}

impl MadeUpJvm {
    pub fn new() -> Self {
        let image = Image::default();
        let symbol = |text: &str| (1, image.counted(text.as_bytes()));
        let object = image.class("java/lang/Object", 16, 0, &[], &[]);
        let mirror_class = image.class("java/lang/Class", 32, object, &[], &[]);
        let base = image.class("app/Base", 24, object, &[("hits", "J", 16, 0)], &[]);
        let pair = |low: u64, high: u64| low | high << 16;
        // From index 5: the class, and a reference to each field. The names of the method and the file come last.
        let pool = [symbol("app/Counters"), (7, pair(0, 5)), symbol("hits"), (12, pair(7, 2)), (12, pair(1, 2))];
        let pool = [&pool[..], &[(9, pair(6, 8)), (9, pair(6, 9)), symbol("count"), symbol("Counters.java")]].concat();
        let counters = image.class("app/Counters", 32, base, &[("misses", "J", 24, 0), ("total", "I", 32, 8)], &pool);
        let longs = image.class("[J", 0xc010_0b03, object, &[], &[]);

        let heap = image.reserve(HEAP_BYTES);
        let objects = [heap + 64, heap + 96, heap + 912];
        for (address, class) in objects.into_iter().zip([counters, longs, mirror_class]) {
            image.put_object(address, class, if class == longs { 100 } else { u32::MAX });
        }
        image.write(objects[2] + 16, &[counters.to_le_bytes(), 5u64.to_le_bytes()].concat());
        let collected_heap = image.structure(&[]);
        let reserved = [("MemRegion::_start", heap), ("MemRegion::_word_size", HEAP_BYTES / 8)];
        image.set(collected_heap + offset("CollectedHeap::_reserved"), &reserved);
        let cards = image.structure(&[("CardTable::_byte_map", image.reserve(8)), ("CardTable::_byte_map_size", 8)]);
        let (code_heaps, count) = code_cache(&image, counters);

        let (release, uses_g1, on) = (image.words(&[21]), image.words(&[1]), image.words(&[1]));
        let flags = [("UseCompressedOops", on), ("UseCompressedClassPointers", on), ("UseG1GC", uses_g1)];
        let flags = flags.map(|(name, value)| [("JVMFlag::_name", image.text(name)), ("JVMFlag::_addr", value)]);
        let variables = [
            (MIRROR_CLASS, mirror_class),
            ("java_lang_Class::_klass_offset", 16),
            ("java_lang_Class::_oop_size_offset", 24),
            ("Universe::_collectedHeap", collected_heap),
            ("BarrierSet::_barrier_set", image.set(cards, &[("CardTableBarrierSet::_card_table", cards)])),
            ("CodeCache::_heaps", code_heaps),
            ("JVMFlag::flags", flags.map(|flag| image.structure(&flag))[0]),
            ("JVMFlag::numFlags", 3),
            ("CompressedOops::_base", 0),
            ("CompressedOops::_shift", 3),
            ("CompressedKlassPointers::_base", 0),
            ("CompressedKlassPointers::_shift", 0),
        ];
        let mut variables = variables.map(|(name, value)| (name, image.words(&[value]))).to_vec();
        variables.push(("Abstract_VM_Version::_vm_major_version", release));
        let exports = tables(&image, &variables);
        // Memory is read in blocks, and a real mapping ends with a whole one.
        image.reserve(1024);
        let (classes, stores) = ([counters, longs], [count.code, count.code + 4]);
        Self { image, exports, release, collections: collected_heap, uses_g1, classes, objects, stores, count }
    }

    /// Makes the compiled code of `count` pass for the interpreter's.
    pub fn interpret(&self) {
        self.image.set(self.count.blob, &[("CodeBlob::_name", self.image.text("Interpreter"))]);
        self.image.reserve(1024);
    }

    /// Marks the block of `count` as free, and leaves its contents as they are.
    pub fn free_code(&self) {
        self.image.write(self.count.blob - STRUCTURE_BYTES + offset("HeapBlock::Header::_used"), &[0]);
    }

    pub fn follow(&self) -> Result<Follower, Obstacle> {
        Follower::new(Starting::new(Box::new(self.image.clone()), self.exports.clone()), Arch::X86_64, 0)
    }
}

/// Returns the list of the code cache's heaps, and the one method that is in it.
fn code_cache(image: &Image, class: u64) -> (u64, Count) {
    let mut pool = [0; 8];
    image.read(class + offset("InstanceKlass::_constants"), &mut pool);
    // Twice `aload_0, lconst_0, putfield`, and `return`. Then the table of lines: 10 from position 0, and 11 from 5.
    let body = [42, 9, 181, 0, 0, 42, 9, 217, 1, 0, 177, 255, 1, 21, 5 << 3 | 1, 0];
    let constant_part = image.structure(&[
        ("ConstMethod::_constants", u64::from_le_bytes(pool)),
        ("ConstMethod::_name_index", 12),
        ("ConstMethod::_flags", 1),
        ("ConstMethod::_code_size", 11),
        ("ConstMethod::_constMethod_size", (STRUCTURE_BYTES + body.len() as u64) / 8),
    ]);
    let bytecodes = image.add(&body);
    let method = image.structure(&[("Method::_constMethod", constant_part)]);

    let name = image.text("nmethod");
    let block = image.structure(&[("HeapBlock::Header::_used", 1)]);
    let blob = image.structure(&[("CodeBlob::_name", name), ("CompiledMethod::_method", method)]);
    // mov [rsi+16], rax;  mov [rsi+24], rax;  test [r10], eax;  ret
    let code = image.add(&[0x48, 0x89, 0x46, 0x10, 0x48, 0x89, 0x46, 0x18, 0x41, 0x85, 0x02, 0xc3]);
    let (metadata, scopes) = (image.words(&[method]), image.add(&[0xff, 1, 2, 12]));
    let descriptor = image.structure(&[("PcDesc::_pc_offset", 8), ("PcDesc::_scope_decode_offset", 1)]);
    let end = descriptor + STRUCTURE_BYTES;
    let parts = [
        ("CodeBlob::_size", end - blob),
        ("CodeBlob::_code_begin", code),
        ("nmethod::_stub_offset", code + 12 - blob),
        ("nmethod::_metadata_offset", metadata - blob),
        ("CompiledMethod::_scopes_data_begin", scopes),
        ("nmethod::_scopes_pcs_offset", descriptor - blob),
        ("nmethod::_dependencies_offset", end - blob),
        ("nmethod::_comp_level", 4),
    ];
    image.set(blob, &parts);

    let (heap, map) = (image.structure(&[("CodeHeap::_log2_segment_size", 7)]), image.add(&[0, 1, 2, 3, 4, 5, 6, 7]));
    let bounds = |low, high| [("VirtualSpace::_low_boundary", low), ("VirtualSpace::_high_boundary", high)];
    image.set(heap + offset("CodeHeap::_memory"), &bounds(block, end));
    image.set(heap + offset("CodeHeap::_segmap"), &bounds(map, map + 8));
    (
        image.structure(&[("GrowableArrayBase::_len", 1), ("GrowableArray<int>::_data", image.words(&[heap]))]),
        Count { method, bytecodes, blob, code },
    )
}

fn tables(image: &Image, variables: &[(&str, u64)]) -> Exports {
    let field = |name: &str, is_static: u64, value: u64| {
        // One name has `::` within its brackets.
        let (owner, _) = name.split('[').next()?.rsplit_once("::")?;
        Some(vec![image.text(owner), image.text(&name[owner.len() + 2..]), is_static, value, value])
    };
    let members = MEMBERS.iter().flat_map(|members| members.split(' ')).filter_map(|name| field(name, 0, offset(name)));
    let fields = members.chain(variables.iter().filter_map(|&(name, address)| field(name, 1, address)));
    let types = ["ConstantPool", "ConstMethod", "HeapBlock", "PcDesc", "JVMFlag"];
    type Rows = Vec<Vec<u64>>;
    let lists: [(&str, &[&str], Rows); 4] = [
        ("Struct", &["TypeName", "FieldName", "IsStatic", "Offset", "Address"], fields.collect()),
        ("Type", &["TypeName", "Size"], types.map(|name| vec![image.text(name), STRUCTURE_BYTES]).into()),
        ("IntConstant", &["Name", "Value"], vec![vec![image.text("ConstMethod::_has_linenumber_table"), 1]]),
        ("LongConstant", &["Name", "Value"], Vec::new()),
    ];
    let mut exports = HashMap::default();
    for (table, columns, entries) in lists {
        let mut export =
            |name: String, value| exports.insert(format!("{EXPORT_PREFIX}{table}{name}"), image.words(&[value]));
        export("s".to_owned(), image.words(&[entries.concat(), vec![0]].concat()));
        export("EntryArrayStride".to_owned(), 8 * columns.len() as u64);
        (0..).zip(columns).for_each(|(index, column)| _ = export(format!("Entry{column}Offset"), 8 * index));
    }
    exports
}

/// Gives a follower one pass of samples at a time, each an instruction, its address and a register. Returns the facts.
pub fn run_pass(follower: &mut Follower, time: u64, now: u64, accesses: &[(u64, u64, u64)]) -> Vec<JvmFact> {
    follower.begin_pass();
    let sample = |&(instruction, address, register): &(u64, u64, u64)| JvmSample {
        time,
        not_before: time,
        ip: instruction,
        registers: vec![register],
        stack: &[0; 64],
        stack_and_frame: Some((0, 0)),
        accesses: vec![JvmAccess { instruction, address: Some(address), may_wait: true }],
        callers: vec![instruction + 4],
    };
    follower.read(&mut accesses.iter().map(sample).collect::<Vec<_>>(), || now);
    follower.take_facts(true).into_iter().map(|(_, fact)| fact).collect()
}

/// Damages the image and reads all that samples can lead to. Each four bytes of `damage` are a position, how many bytes
/// to change, and their new value.
pub fn read_damaged(damage: &[u8]) -> Vec<JvmFact> {
    let jvm = MadeUpJvm::new();
    for &[low, high, count, value] in damage.as_chunks().0 {
        let position = u64::from(u16::from_le_bytes([low, high])) % (jvm.image.length() - 8);
        jvm.image.write(BASE + position, &[value; 8][..=usize::from(count % 8)]);
    }
    let Ok(mut follower) = jvm.follow() else { return Vec::new() };
    let ([counters, array, statics], [hits, misses]) = (jvm.objects, jvm.stores);
    let accesses = [(hits, counters + 16, counters / 8), (misses, array + 400, 0), (misses, statics + 32, statics)];
    follower.code_around(hits);
    (1..4).flat_map(|time| run_pass(&mut follower, time, time, &accesses)).collect()
}
