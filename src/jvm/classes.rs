//! Reads the fields of a class, with their offsets, from the JVM's `Klass` structure.

use std::sync::Arc;

use foldhash::HashMap;

use super::memory::u16_at;
use super::structures::FieldTable;
use super::vm::Vm;
use crate::perfdata::jvm::{Class, ClassField, ClassId, Shape, ValueType};

const MAX_ANCESTORS: usize = 64;
/// The fields of a class past this many get no name.
const MAX_FIELDS: usize = 1024;
/// At this size the table of classes is emptied, and they are read again on need.
const MAX_KNOWN: usize = 1 << 14;
const STATIC: u32 = 0x8;

/// Which of a class's fields are meant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Instance,
    Statics,
}

pub struct KnownClass {
    pub class: Class,
    /// The addresses of the class and of its superclasses, nearest first.
    pub lineage: Vec<u64>,
}

impl KnownClass {
    pub fn field_at(&self, offset: u64) -> Option<&ClassField> {
        let (Shape::Instance { fields, .. } | Shape::Statics { fields, .. }) = &self.class.shape else { return None };
        fields.iter().find(|field| offset.wrapping_sub(field.offset.into()) < field.kind.bytes.into())
    }
}

#[derive(Default)]
pub struct Classes {
    /// Each with the address of its name, by which a class that has taken the place of an unloaded one is noticed.
    known: HashMap<(u64, Part), (u64, Arc<KnownClass>)>,
    next_id: ClassId,
}

impl Classes {
    /// `None` if no class is at the address.
    pub fn get(&mut self, vm: &Vm, address: u64, part: Part) -> Option<Arc<KnownClass>> {
        let name = vm.reader.pointer(address, vm.at.class.name)?;
        if let Some((_, class)) = self.known.get(&(address, part)).filter(|(known_name, _)| *known_name == name) {
            return Some(class.clone());
        }
        let class = Arc::new(read(vm, address, part, self.next_id)?);
        self.next_id = self.next_id.checked_add(1)?;
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert((address, part), (name, class.clone()));
        Some(class)
    }
}

fn read(vm: &Vm, address: u64, part: Part, id: ClassId) -> Option<KnownClass> {
    // For an instance, this is its size with a flag in the lowest bit. For an array it is negative, and its bytes are
    // the logarithm of an element's size, the element's type, the offset of the first element, and a tag.
    let layout = vm.reader.u32(address, vm.at.class.layout_helper)?;
    let mut lineage = vec![address];
    let shape = match (layout.to_le_bytes(), part) {
        ([size_shift @ 0..=3, _, first @ 12..=24, 0x80 | 0xc0], Part::Instance) => {
            let internal = vm.symbol(vm.reader.pointer(address, vm.at.class.name)?)?;
            let element = value_type(vm, internal.strip_prefix('[')?).filter(|it| it.bytes == 1 << size_shift)?;
            Shape::Array { first_element: first.into(), element }
        }
        ([.., 0], Part::Instance) => {
            own_pool(vm, address)?;
            let bytes = Some(layout & !7).filter(|&bytes| bytes >= vm.header.bytes())?;
            let superclass = |&class: &u64| vm.reader.pointer(class, vm.at.class.superclass);
            lineage = std::iter::successors(Some(address), superclass).take(MAX_ANCESTORS).collect();
            let mut fields = Vec::new();
            for (inherited, &class) in (0..).zip(&lineage) {
                let room = MAX_FIELDS - fields.len();
                fields.extend(declared(vm, class, part, room)?.into_iter().map(|it| ClassField { inherited, ..it }));
            }
            let fits = |field: &ClassField| {
                field.offset >= vm.header.bytes() && field.offset.saturating_add(field.kind.bytes.into()) <= bytes
            };
            let ancestors = lineage[1..].iter().map(|&class| vm.class_name(class)).collect::<Option<_>>()?;
            fields.iter().all(fits).then_some(Shape::Instance { bytes, ancestors, fields })?
        }
        ([.., 0], Part::Statics) => {
            let fields = declared(vm, address, part, MAX_FIELDS)?;
            let ends = fields.iter().map(|field| field.offset.saturating_add(field.kind.bytes.into()));
            Shape::Statics { bytes: ends.fold(vm.header.bytes(), u32::max), fields }
        }
        _ => return None,
    };
    let class = Class { id, name: vm.class_name(address)?, header_bytes: vm.header.bytes(), shape };
    Some(KnownClass { class, lineage })
}

/// The constant pool of a class. It points back to the class, which no other memory is likely to do.
fn own_pool(vm: &Vm, class: u64) -> Option<u64> {
    let pool = vm.reader.pointer(class, vm.at.class.pool)?;
    (vm.reader.pointer(pool, vm.at.pool.holder)? == class).then_some(pool)
}

/// A field as the JVM stores it. The name and the signature are positions in the constant pool.
struct StoredField {
    name: u32,
    signature: u32,
    offset: u32,
    access: u32,
}

/// The first `most` fields that the class's own source declares. Those that the JVM adds are left out.
fn declared(vm: &Vm, class: u64, part: Part, most: usize) -> Option<Vec<ClassField>> {
    let pool = own_pool(vm, class)?;
    let stored = match vm.at.class.fields {
        FieldTable::Slots { array, count } => {
            from_slots(&vm.small_array(class, array, 2)?, vm.reader.u16(class, count)?)?
        }
        FieldTable::Stream { array } => from_stream(vm, &vm.small_array(class, array, 1)?)?,
    };
    let named = |field: StoredField| {
        let kind = value_type(vm, &vm.pool_text(pool, field.signature)?)?;
        Some(ClassField { name: vm.pool_text(pool, field.name)?, offset: field.offset, kind, inherited: 0 })
    };
    let is_wanted = |field: &StoredField| (field.access & STATIC != 0) == (part == Part::Statics);
    stored.into_iter().filter(is_wanted).take(most).map(named).collect()
}

fn from_slots(bytes: &[u8], count: u16) -> Option<Vec<StoredField>> {
    const TAG_BITS: u32 = 2;
    let field = |index: usize| {
        let slot = |number: usize| u16_at(bytes, 12 * index + 2 * number).map(u32::from);
        let offset = (slot(4)? | slot(5)? << 16) >> TAG_BITS;
        Some(StoredField { access: slot(0)?, name: slot(1)?, signature: slot(2)?, offset })
    };
    (0..count.into()).map(field).collect()
}

fn from_stream(vm: &Vm, bytes: &[u8]) -> Option<Vec<StoredField>> {
    /// The flags that each add a number: an initial value, a generic signature, and a group for `@Contended`.
    const HAS_EXTRA: u32 = 0b1_0101;
    let mut numbers = vm.numbers(bytes);
    let (count, _added_by_the_jvm) = (numbers.unsigned()?, numbers.unsigned()?);
    let field = |_| {
        let [name, signature, offset, access, flags] = [(); 5].map(|()| numbers.unsigned());
        for _ in 0..(flags? & HAS_EXTRA).count_ones() {
            numbers.unsigned()?;
        }
        Some(StoredField { name: name?, signature: signature?, offset: offset?, access: access? })
    };
    (0..count).map(field).collect()
}

fn primitive(signature: &str) -> Option<(&'static str, u8)> {
    Some(match signature {
        "Z" => ("boolean", 1),
        "B" => ("byte", 1),
        "C" => ("char", 2),
        "S" => ("short", 2),
        "I" => ("int", 4),
        "F" => ("float", 4),
        "J" => ("long", 8),
        "D" => ("double", 8),
        _ => return None,
    })
}

/// `long[]` for the signature `[J`, and `java.lang.String` for `Ljava/lang/String;`.
pub fn type_name(signature: &str) -> String {
    let element = signature.trim_start_matches('[');
    let class = || element.strip_prefix('L').unwrap_or(element).trim_end_matches(';').replace('/', ".");
    primitive(element).map_or_else(class, |(name, _)| name.to_owned()) + &"[]".repeat(signature.len() - element.len())
}

fn value_type(vm: &Vm, signature: &str) -> Option<ValueType> {
    let is_reference = signature.starts_with(['L', '[']);
    let bytes = match vm.references {
        _ if !is_reference => primitive(signature)?.1,
        Some(_) => 4,
        None => 8,
    };
    Some(ValueType { name: type_name(signature), bytes, is_reference })
}
