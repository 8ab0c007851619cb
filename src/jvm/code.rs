//! Finds the blob of the code cache that holds an instruction, and reads a compiled method's machine code.

use std::ops::Range;

use super::memory::u32_at;
use super::methods::Methods;
use super::structures::BlobParts;
use super::vm::Vm;
use crate::disasm::{Arch, Function};
use crate::perfdata::jvm::{BlobKind, JavaFrame};

/// Each step back through the map of segments covers up to 254 of them.
const MAX_MAP_STEPS: usize = 1 << 12;
const FREE_SEGMENT: u8 = 0xff;
/// A longer method is not decoded as a whole.
const MAX_CODE_BYTES: u64 = 128 << 10;
/// What decoding costs, in the units of `Reader::work`. A huge method is charged less, so that the follower is not left
/// without an allowance for long.
const DECODED_BYTES_PER_WORK: u64 = 8;
const MAX_DECODING_WORK: u64 = 4000;

pub struct CodeBlob {
    /// From the start of its header.
    pub addresses: Range<u64>,
    pub kind: BlobKind,
    pub frame: JavaFrame,
    /// `None` for the interpreter and for stubs.
    pub compiled: Option<Compiled>,
    /// The offset of the number that tells it from a later blob in the same place, and that number.
    identity: (u64, u32),
}

pub struct Compiled {
    /// Without the stubs at the end.
    pub code: Range<u64>,
    /// From this address on, the method's frame is on the stack.
    pub frame_complete: u64,
    /// With the return address.
    pub frame_bytes: u64,
}

/// The part of a method's code that could be decoded.
pub struct MachineCode {
    pub start: u64,
    pub bytes: Vec<u8>,
    pub function: Function,
}

impl CodeBlob {
    pub fn around(vm: &Vm, methods: &mut Methods, address: u64) -> Option<Self> {
        let (reader, at) = (&vm.reader, &vm.at.blob);
        let start = blob_start(vm, address)?;
        let addresses =
            Some(start..start + u64::from(reader.u32(start, at.size)?)).filter(|it| it.contains(&address))?;
        let name = reader.text(reader.pointer(start, at.name)?)?;
        if !name.ends_with("nmethod") {
            let identity = (at.name, reader.u32(start, at.name)?);
            let frame = JavaFrame { method: name, ..JavaFrame::default() };
            return Some(Self { addresses, kind: BlobKind::Runtime, frame, compiled: None, identity });
        }
        let code_start = match at.parts {
            BlobParts::Inside { code, .. } => reader.pointer(start, code)?,
            BlobParts::Outside { code, .. } => start + u64::from(reader.u32(start, code)?),
        };
        let code = code_start..start + u64::from(reader.u32(start, at.stubs)?);
        if !addresses.contains(&code.start) || !(code.start..=addresses.end).contains(&code.end) {
            return None;
        }
        // It is 16 or 32 bits wide, depending on the release, and -1 if the compiler did not say.
        let frame_complete =
            code.start + u64::try_from(reader.u16(start, at.frame_complete)?.cast_signed()).unwrap_or(0);
        Some(Self {
            addresses,
            kind: if matches!(reader.u8(start, at.tier)?, 2 | 3) { BlobKind::Profiled } else { BlobKind::Compiled },
            frame: methods.get(vm, reader.pointer(start, at.method)?)?.frame.clone(),
            compiled: Some(Compiled {
                code,
                frame_complete,
                frame_bytes: 8 * u64::from(reader.u32(start, at.frame_words)?),
            }),
            identity: (at.compile_id, reader.u32(start, at.compile_id)?),
        })
    }

    /// Whether the JVM is known to have freed it. A process that has ended has not.
    ///
    /// The JVM does not wipe a free block, and takes new blobs from its end. The old header can therefore outlive its
    /// method, and then only the mark on its block tells.
    pub fn is_replaced(&self, vm: &Vm) -> bool {
        let (at, (offset, expected)) = (&vm.at.blob, self.identity);
        let position = at.block_header + offset;
        vm.reader.fresh(self.addresses.start - at.block_header, position + 4).is_some_and(|block| {
            block.get(at.block_is_used as usize) == Some(&0) || u32_at(&block, position as usize) != Some(expected)
        })
    }
}

fn blob_start(vm: &Vm, address: u64) -> Option<u64> {
    let heap = vm.code_heaps.iter().find(|heap| heap.addresses.contains(&address))?;
    let mut segment = (address - heap.addresses.start) >> heap.segment_shift;
    for _ in 0..MAX_MAP_STEPS {
        match vm.reader.u8(heap.segment_map, segment)? {
            FREE_SEGMENT => break,
            0 => {
                let block = heap.addresses.start + (segment << heap.segment_shift);
                return (vm.reader.u8(block, vm.at.blob.block_is_used)? != 0)
                    .then_some(block + vm.at.blob.block_header);
            }
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}

impl Compiled {
    /// The JVM retires a method by writing a jump over its first instruction, whose remains then do not decode. The
    /// code of such a method is taken from the end of its prologue.
    pub fn machine_code(&self, vm: &Vm, arch: Arch) -> Option<MachineCode> {
        let length = Some(self.code.end - self.code.start).filter(|&length| length <= MAX_CODE_BYTES)?;
        let all = vm.reader.fresh(self.code.start, length)?;
        vm.reader.add_work((length / DECODED_BYTES_PER_WORK).min(MAX_DECODING_WORK));
        [self.code.start, self.frame_complete].into_iter().find_map(|start| {
            let bytes = all.get((start - self.code.start) as usize..)?;
            let function = Function::decode(arch, start, bytes);
            function.index_of(self.frame_complete)?;
            let last = function.instructions().last()?;
            let bytes = bytes.get(..(last.address + u64::from(last.length) - start) as usize)?.to_vec();
            Some(MachineCode { start, bytes, function })
        })
    }
}
