//! The offsets and sizes of the HotSpot structures that are read, looked up once in the JVM's own tables.
//!
//! Every difference between releases that the tables show is settled here.

use super::tables::Tables;
use crate::perfdata::jvm::Obstacle;

pub struct Structures {
    pub symbol_length: u64,
    pub symbol_text: u64,
    /// Where the elements of an `Array` start. Its length comes first.
    pub small_elements: u64,
    pub pointer_elements: u64,
    pub class: ClassOffsets,
    pub pool: PoolOffsets,
    pub method: MethodOffsets,
    pub blob: BlobOffsets,
}

/// Of `Klass` and `InstanceKlass`.
pub struct ClassOffsets {
    pub layout_helper: u64,
    pub name: u64,
    pub superclass: u64,
    pub pool: u64,
    pub methods: u64,
    pub fields: FieldTable,
}

pub enum FieldTable {
    /// Six 16-bit numbers for each field, up to JDK 20.
    Slots {
        array: u64,
        count: u64,
    },
    Stream {
        array: u64,
    },
}

/// Of `ConstantPool`.
pub struct PoolOffsets {
    pub size: u64,
    pub holder: u64,
    pub length: u64,
    pub tags: u64,
    pub resolved_classes: u64,
    pub source_file: u64,
    /// From JDK 22, rewritten bytecodes number a pool's fields and its methods separately.
    pub numbers_fields_apart: bool,
}

/// Of `Method`, and from `pool` on of `ConstMethod`, which the bytecodes and the table of lines follow.
pub struct MethodOffsets {
    pub constant_part: u64,
    pub access_flags: u64,
    pub pool: u64,
    pub name: u64,
    pub signature: u64,
    pub flags: u64,
    pub has_lines: u64,
    pub code_bytes: u64,
    pub total_words: u64,
    pub size: u64,
}

/// Of `CodeBlob` and `nmethod`.
pub struct BlobOffsets {
    pub block_header: u64,
    pub block_is_used: u64,
    pub name: u64,
    pub size: u64,
    pub frame_words: u64,
    pub frame_complete: u64,
    pub method: u64,
    pub compile_id: u64,
    pub tier: u64,
    pub stubs: u64,
    pub descriptors: u64,
    pub descriptor_size: u64,
    pub descriptor_pc: u64,
    pub descriptor_scope: u64,
    pub parts: BlobParts,
}

/// Where a compiled method keeps its code, its scopes and its list of methods.
pub enum BlobParts {
    /// All within the blob.
    Inside { code: u64, scopes: u64, metadata: u64, dependencies: u64 },
    /// In JDK 25, two blocks outside the code cache hold all but the code.
    Outside { code: u64, immutable: u64, immutable_size: u64, scopes: u64, mutable: u64, relocation_size: u64 },
}

impl Structures {
    pub fn new(tables: &Tables) -> Result<Self, Obstacle> {
        let offset = |names| tables.offset(names);
        Ok(Self {
            symbol_length: offset("Symbol::_length")?,
            symbol_text: offset("Symbol::_body")?,
            small_elements: offset("Array<u1>::_data")?,
            pointer_elements: offset("Array<Method*>::_data")?,
            class: ClassOffsets {
                layout_helper: offset("Klass::_layout_helper")?,
                name: offset("Klass::_name")?,
                superclass: offset("Klass::_super")?,
                pool: offset("InstanceKlass::_constants")?,
                methods: offset("InstanceKlass::_methods")?,
                fields: match offset("InstanceKlass::_fieldinfo_stream") {
                    Ok(array) => FieldTable::Stream { array },
                    Err(_) => FieldTable::Slots {
                        array: offset("InstanceKlass::_fields")?,
                        count: offset("InstanceKlass::_java_fields_count")?,
                    },
                },
            },
            pool: PoolOffsets {
                size: tables.size("ConstantPool")?,
                holder: offset("ConstantPool::_pool_holder")?,
                length: offset("ConstantPool::_length")?,
                tags: offset("ConstantPool::_tags")?,
                resolved_classes: offset("ConstantPool::_resolved_klasses")?,
                source_file: offset("ConstantPool::_source_file_name_index")?,
                numbers_fields_apart: offset("ConstantPoolCache::_resolved_field_entries").is_ok(),
            },
            method: MethodOffsets {
                constant_part: offset("Method::_constMethod")?,
                access_flags: offset("Method::_access_flags")?,
                pool: offset("ConstMethod::_constants")?,
                name: offset("ConstMethod::_name_index")?,
                signature: offset("ConstMethod::_signature_index")?,
                flags: offset("ConstMethod::_flags._flags|ConstMethod::_flags")?,
                has_lines: tables
                    .constant("ConstMethodFlags::_misc_has_linenumber_table|ConstMethod::_has_linenumber_table")?,
                code_bytes: offset("ConstMethod::_code_size")?,
                total_words: offset("ConstMethod::_constMethod_size")?,
                size: tables.size("ConstMethod")?,
            },
            blob: BlobOffsets::new(tables)?,
        })
    }
}

impl BlobOffsets {
    fn new(tables: &Tables) -> Result<Self, Obstacle> {
        let offset = |names| tables.offset(names);
        Ok(Self {
            block_header: tables.size("HeapBlock")?,
            block_is_used: offset("HeapBlock::Header::_used")?,
            name: offset("CodeBlob::_name")?,
            size: offset("CodeBlob::_size")?,
            frame_words: offset("CodeBlob::_frame_size")?,
            frame_complete: offset("CodeBlob::_frame_complete_offset")?,
            method: offset("nmethod::_method|CompiledMethod::_method")?,
            compile_id: offset("nmethod::_compile_id")?,
            tier: offset("nmethod::_comp_level")?,
            stubs: offset("nmethod::_stub_offset")?,
            descriptors: offset("nmethod::_scopes_pcs_offset")?,
            descriptor_size: tables.size("PcDesc")?,
            descriptor_pc: offset("PcDesc::_pc_offset")?,
            descriptor_scope: offset("PcDesc::_scope_decode_offset")?,
            parts: match offset("CompiledMethod::_scopes_data_begin") {
                Ok(scopes) => BlobParts::Inside {
                    code: offset("CodeBlob::_code_begin")?,
                    scopes,
                    metadata: offset("nmethod::_metadata_offset")?,
                    dependencies: offset("nmethod::_dependencies_offset")?,
                },
                Err(_) => BlobParts::Outside {
                    code: offset("CodeBlob::_code_offset")?,
                    immutable: offset("nmethod::_immutable_data")?,
                    immutable_size: offset("nmethod::_immutable_data_size")?,
                    scopes: offset("nmethod::_scopes_data_offset")?,
                    mutable: offset("CodeBlob::_mutable_data")?,
                    relocation_size: offset("CodeBlob::_relocation_size")?,
                },
            },
        })
    }
}
