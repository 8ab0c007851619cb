//! Reads which methods were inlined into a compiled method, and where its safepoints are in their bytecodes.
//!
//! A compiled method has a descriptor for each call and safepoint. It leads to a *scope*: a method, a position in its
//! bytecodes, and the scope of its caller. Together, the scopes give the tree of inlined calls.

use std::sync::Arc;

use foldhash::HashMap;

use super::code::CodeBlob;
use super::memory::u32_at;
use super::methods::{Method, Methods};
use super::structures::BlobParts;
use super::vm::Vm;
use crate::perfdata::jvm::JavaFrame;

/// Deeper than the compilers inline.
const MAX_DEPTH: usize = 64;
const MAX_DESCRIPTORS: usize = 1 << 14;

/// A bytecode of one inlined call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    /// A position in [`Scopes::inlined`].
    pub inlined: usize,
    pub position: u32,
}

/// The compiled method itself, or one call that was inlined into it.
pub struct Inlined {
    pub method: Arc<Method>,
    /// It comes earlier in the list.
    pub caller: Option<Point>,
}

#[derive(Default)]
pub struct Scopes {
    pub inlined: Vec<Inlined>,
    /// Sorted. For a call, the address is the one that it returns to.
    pub described: Vec<(u64, Point)>,
}

struct Decoder<'a> {
    vm: &'a Vm,
    methods: &'a mut Methods,
    stream: Vec<u8>,
    /// The address of the list of methods that scopes refer to.
    metadata: u64,
    by_offset: HashMap<u32, Option<Point>>,
    by_call: HashMap<(Option<Point>, u64), usize>,
    scopes: Scopes,
}

impl Decoder<'_> {
    fn point(&mut self, offset: u32, depth: usize) -> Option<Point> {
        if let Some(&known) = self.by_offset.get(&offset) {
            return known;
        }
        let point = if depth < MAX_DEPTH { self.decode(offset, depth) } else { None };
        self.by_offset.insert(offset, point);
        point
    }

    fn decode(&mut self, offset: u32, depth: usize) -> Option<Point> {
        // The method and the position are stored plus one. The position -1 is the method's entry.
        let mut numbers = self.vm.numbers(self.stream.get(offset as usize..)?);
        let (caller, method, position) = (numbers.unsigned()?, numbers.unsigned()?, numbers.unsigned()?);
        let caller = if caller == 0 { None } else { Some(self.point(caller, depth + 1)?) };
        let address = self.vm.reader.pointer(self.metadata, 8 * u64::from(method.checked_sub(1)?))?;
        let (method, list) = (self.methods.get(self.vm, address)?, &mut self.scopes.inlined);
        let inlined = *self.by_call.entry((caller, address)).or_insert_with(|| {
            list.push(Inlined { method, caller });
            list.len() - 1
        });
        Some(Point { inlined, position: position.saturating_sub(1) })
    }
}

impl Scopes {
    pub fn read(vm: &Vm, methods: &mut Methods, blob: &CodeBlob) -> Option<Self> {
        let (reader, at, start) = (&vm.reader, &vm.at.blob, blob.addresses.start);
        let after = |base: u64, member: u64| Some(base + u64::from(reader.u32(start, member)?));
        let (descriptors, stream, metadata) = match at.parts {
            BlobParts::Inside { scopes, metadata, dependencies, .. } => {
                let descriptors = after(start, at.descriptors)?..after(start, dependencies)?;
                (descriptors.clone(), reader.pointer(start, scopes)?..descriptors.start, after(start, metadata)?)
            }
            BlobParts::Outside { immutable, immutable_size, scopes, mutable, relocation_size, .. } => {
                let block = reader.pointer(start, immutable)?;
                let stream = after(block, scopes)?..after(block, immutable_size)?;
                let metadata = after(reader.pointer(start, mutable)?, relocation_size)?;
                (after(block, at.descriptors)?..stream.start, stream, metadata)
            }
        };
        let [descriptors, stream] =
            [descriptors, stream].map(|it| reader.bytes(it.start, it.end.checked_sub(it.start)?));
        let (by_offset, by_call, scopes) = Default::default();
        let mut decoder = Decoder { vm, methods, stream: stream?, metadata, by_offset, by_call, scopes };
        // The compiled method comes first, even if no scope names it.
        let root = reader.pointer(start, at.method)?;
        decoder.scopes.inlined.push(Inlined { method: decoder.methods.get(vm, root)?, caller: None });
        decoder.by_call.insert((None, root), 0);

        let code = &blob.compiled.as_ref()?.code;
        for descriptor in descriptors?.chunks_exact(at.descriptor_size as usize).take(MAX_DESCRIPTORS) {
            let address = code.start + u64::from(u32_at(descriptor, at.descriptor_pc as usize)?);
            let scope = u32_at(descriptor, at.descriptor_scope as usize)?;
            let is_in_order = decoder.scopes.described.last().is_none_or(|(last, _)| *last < address);
            if scope != 0 && address <= code.end && is_in_order {
                let point = decoder.point(scope, 0);
                decoder.scopes.described.extend(point.map(|point| (address, point)));
            }
        }
        reader.add_work(decoder.by_offset.len() as u64 / 8);
        Some(decoder.scopes)
    }

    pub fn exactly_at(&self, address: u64) -> Option<Point> {
        let found = self.described.binary_search_by_key(&address, |(address, _)| *address);
        found.ok().map(|index| self.described[index].1)
    }

    /// The point and the calls that lead to it, innermost first.
    pub fn chain(&self, point: Point) -> impl Iterator<Item = Point> {
        std::iter::successors(Some(point), |point| self.inlined[point.inlined].caller).take(MAX_DEPTH)
    }

    pub fn frames(&self, vm: &Vm, point: Point) -> Vec<JavaFrame> {
        self.chain(point).map(|point| self.inlined[point.inlined].method.frame_at(vm, point.position)).collect()
    }
}
