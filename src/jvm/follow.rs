//! Follows one JVM while it is sampled, and turns what the samples touch into the facts that a recording stores.
//!
//! **Objects move.** A header is read some milliseconds after the sample that led to it, and a collection in between
//! may have put another object there. The time between two collections is an *epoch*. A sample is used only if its
//! epoch was seen to have begun before it, and is seen to be still going on after the header has been read. Within an
//! epoch, an address belongs to one object only, so what was found holds for all of it.
//!
//! **The work is bounded.** Each sample earns an allowance of reads. When little is left, only the methods and the
//! lines that are sampled again and again are looked at. Decoding machine code is the dearest part, so a long method
//! is decoded as a whole only once it has had enough samples. Until then, each sample gets a short excerpt.

mod callers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::classes::{Classes, KnownClass, Part};
use super::code::{CodeBlob, MachineCode};
use super::heap::{FoundObject, Heap};
use super::methods::Methods;
use super::scopes::Scopes;
use super::source::{CompiledMethod, Touched};
use super::vm::{Starting, Vm};
use crate::disasm::{Arch, without_large_constants};
use crate::perfdata::jvm::{
    Blob, BlobId, BlobKind, ClassId, HeapObject, JavaFrame, JvmFact, Objects, Obstacle, Shape, Site, Target,
};

/// In the units of `Reader::work`. At the timer's fastest rate, a sample stands for 250 microseconds of the program.
const WORK_PER_SAMPLE: u64 = 2;
const WORK_IN_HAND: u64 = 20_000;
/// A blob with this many samples is worth more of the allowance, and its code is stored.
const HOT_SAMPLES: u32 = 8;
/// An excerpt of a method reaches this far on each side of its sample.
const EXCERPT_BYTES: u64 = 128;
/// Each sample in a method pays for decoding this much of it.
const BYTES_PER_SAMPLE: u64 = 32;
/// A method is decoded whatever its length if this many samples have waited for one of its instructions.
const BUSY_SITE_WAITS: u32 = 12;
/// An instruction's object is looked up this often. After that, only a line that an earlier sample waited for is.
const LOOKS_PER_SITE: u32 = 8;
const LINE_BYTES: u64 = 64;

/// At these sizes a table is emptied, and filled again on need.
const MAX_CODE_BYTES: usize = 512 << 10;
const MAX_BLOBS: usize = 1 << 14;
const MAX_METHODS: usize = 1 << 14;
const MAX_OF_AN_EPOCH: usize = 1 << 16;
/// docs/internals/limits.md states these. Past them, a recording gains no more of the kind.
const MAX_STORED_OBJECTS: usize = 1 << 20;
const MAX_STORED_SITES: usize = 1 << 17;
const MAX_STORED_CODE_BYTES: usize = 16 << 20;
/// So that a fact fits in one record.
const OBJECTS_PER_FACT: usize = 2000;

/// One sample of the JVM's process.
pub struct JvmSample<'a> {
    /// On the recording's clock.
    pub time: u64,
    /// The earliest that it can have been taken, on the clock that [`Follower::read`] is given.
    pub not_before: u64,
    pub ip: u64,
    /// In any order. Hardware samples have none.
    pub registers: Vec<u64>,
    /// From the stack pointer upwards.
    pub stack: &'a [u8],
    /// The values of the stack pointer and the frame pointer, if the sample has registers.
    pub stack_and_frame: Option<(u64, u64)>,
    pub accesses: Vec<JvmAccess>,
    /// Return addresses, innermost first. [`Follower::read`] replaces them for a sample in the interpreter
    /// or in a method of the JDK.
    pub callers: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct JvmAccess {
    pub instruction: u64,
    pub address: Option<u64>,
    /// The thread was waiting for this access, or it is a store, whose wait shows up elsewhere.
    pub may_wait: bool,
}

struct KnownBlob {
    id: BlobId,
    blob: CodeBlob,
    /// The last pass in which it was seen to be still there.
    checked_in: u64,
    samples: u32,
    has_busy_site: bool,
    is_announced: bool,
    is_code_stored: bool,
    /// The outer `None` means that it has not been read.
    code: Option<Option<Arc<MachineCode>>>,
    scopes: Option<Arc<Scopes>>,
    sites: HashMap<u64, KnownSite>,
}

impl KnownBlob {
    fn new(id: BlobId, blob: CodeBlob, pass: u64) -> Self {
        Self {
            id,
            blob,
            checked_in: pass,
            samples: 0,
            has_busy_site: false,
            is_announced: false,
            is_code_stored: false,
            code: None,
            scopes: None,
            sites: HashMap::default(),
        }
    }

    /// Whether it is a compiled method whose samples have paid for decoding all of it.
    fn is_worth_decoding(&self) -> bool {
        let paid = 2 * EXCERPT_BYTES + u64::from(self.samples) * BYTES_PER_SAMPLE;
        self.blob.compiled.as_ref().is_some_and(|it| self.has_busy_site || it.code.end - it.code.start <= paid)
    }
}

/// Machine code from the code cache.
#[derive(Debug, PartialEq, Eq)]
pub struct CodePiece {
    pub start: u64,
    pub bytes: Vec<u8>,
    /// If it is not a whole method, it may start in the middle of an instruction.
    pub is_whole: bool,
}

#[derive(Default)]
struct KnownSite {
    looks: u32,
    waits: u32,
    seen: Seen,
    /// What the recording says of its target, if the recording has it.
    stored: Option<Option<Target>>,
    /// Whether its frames were found with the help of its target.
    is_settled: bool,
    frames: Vec<JavaFrame>,
}

/// What an instruction has touched so far.
#[derive(Clone, Default)]
enum Seen {
    #[default]
    Nothing,
    Always(Arc<KnownClass>, u32),
    CardTable,
    Various,
}

/// The time between two collections.
struct Epoch {
    collections: u32,
    /// When it was first seen, on the caller's clock.
    since: u64,
    /// The times of the first and the last of its samples.
    span: Option<(u64, u64)>,
    objects: BTreeMap<u64, FoundObject>,
    /// The time of the first sample that waited for each line.
    waits: HashMap<u64, u64>,
    /// Addresses at which no object was found.
    failures: HashSet<u64>,
    unstored: Vec<HeapObject>,
    has_news: bool,
}

pub struct Follower {
    vm: Vm,
    arch: Arch,
    classes: Classes,
    methods: Methods,
    /// By their starts.
    blobs: BTreeMap<u64, KnownBlob>,
    /// The addresses of the blob that was last looked up in this pass. Most lookups are for the same one again.
    latest_blob: Range<u64>,
    next_blob: BlobId,
    code_bytes: usize,
    pass: u64,
    /// `None` during a collection.
    epoch: Option<Epoch>,
    /// The reader may go on until it has done this much work.
    allowance: u64,
    stored_classes: HashSet<ClassId>,
    /// The address of each interpreted bytecode that the recording has, and that of its method.
    stored_bytecodes: HashSet<(u64, u64)>,
    stored_objects: usize,
    stored_sites: usize,
    stored_code_bytes: usize,
    facts: Vec<(u64, JvmFact)>,
}

impl Follower {
    /// `time` is on the recording's clock.
    pub fn new(starting: Starting, arch: Arch, time: u64) -> Result<Self, Obstacle> {
        let vm = starting.into_vm()?;
        Ok(Self {
            arch,
            classes: Classes::default(),
            methods: Methods::default(),
            blobs: BTreeMap::new(),
            latest_blob: 0..0,
            next_blob: 0,
            code_bytes: 0,
            pass: 0,
            epoch: None,
            allowance: vm.reader.work() + WORK_IN_HAND,
            stored_classes: HashSet::default(),
            stored_bytecodes: HashSet::default(),
            stored_objects: 0,
            stored_sites: 0,
            stored_code_bytes: 0,
            facts: vec![(time, JvmFact::Runtime(vm.runtime.clone()))],
            vm,
        })
    }

    /// Call it before each batch of samples is decoded.
    pub fn begin_pass(&mut self) {
        self.pass += 1;
        self.latest_blob = 0..0;
        self.vm.reader.forget();
        if self.methods.len() > MAX_METHODS {
            self.methods = Methods::default();
        }
        if self.blobs.len() > MAX_BLOBS {
            self.blobs.clear();
        }
        if self.code_bytes > MAX_CODE_BYTES {
            self.blobs.values_mut().for_each(|known| (known.code, known.scopes) = (None, None));
            self.code_bytes = 0;
        }
    }

    /// A number that changes when the result of [`Self::code_around`] does. `None` outside the code cache.
    pub fn version_of_code(&mut self, address: u64) -> Option<u64> {
        self.blob(address).map(|known| 2 * u64::from(known.id) + u64::from(known.is_worth_decoding()))
    }

    /// The compiled method in which an instruction starts at this address, or an excerpt of it.
    pub fn code_around(&mut self, address: u64) -> Option<CodePiece> {
        let known = self.blob(address)?;
        let (bounds, is_worth_decoding) = (known.blob.compiled.as_ref()?.code.clone(), known.is_worth_decoding());
        let start = address.saturating_sub(EXCERPT_BYTES).max(bounds.start);
        let length = (address + EXCERPT_BYTES).min(bounds.end).checked_sub(start).filter(|_| address < bounds.end)?;
        let excerpt =
            |this: &Self| Some(CodePiece { start, bytes: this.vm.reader.fresh(start, length)?, is_whole: false });
        let whole = |this: &mut Self| {
            let code = this.machine_code(address).filter(|code| code.function.index_of(address).is_some())?;
            Some(CodePiece { start: code.start, bytes: code.bytes.clone(), is_whole: true })
        };
        // Once the process has ended, only the methods that were read as a whole are left.
        if is_worth_decoding { whole(self).or_else(|| excerpt(self)) } else { excerpt(self).or_else(|| whole(self)) }
    }

    /// Looks up what a batch of samples ran and touched. It should be called often, even with no samples, since an
    /// epoch counts only from the call that first sees it. Returns whether a collection has run since the last call.
    pub fn read(&mut self, samples: &mut [JvmSample], now: impl Fn() -> u64) -> bool {
        let most = self.vm.reader.work() + WORK_IN_HAND;
        self.allowance = most.min(self.allowance) + WORK_PER_SAMPLE * samples.len() as u64;
        let mut has_collected = self.look_at_epoch(&now);
        for sample in samples.iter() {
            if let Some(known) = self.blob(sample.ip) {
                known.samples = known.samples.saturating_add(1);
                if let Some(access) = sample.accesses.first().filter(|access| access.may_wait)
                    && known.blob.addresses.contains(&access.instruction)
                {
                    let site = known.sites.entry(access.instruction).or_default();
                    site.waits = site.waits.saturating_add(1);
                    known.has_busy_site |= site.waits >= BUSY_SITE_WAITS;
                }
            }
        }
        let mut found = self.find_objects(samples);
        if !found.is_empty() && self.look_at_epoch(&now) {
            (found, has_collected) = (Vec::new(), true);
        }
        self.keep_objects(samples, found);
        for sample in samples {
            self.describe(sample);
        }
        has_collected
    }

    /// The facts that have been found, each with its time. With `all`, that includes those that are still growing.
    pub fn take_facts(&mut self, all: bool) -> Vec<(u64, JvmFact)> {
        if all {
            self.store_objects();
        }
        std::mem::take(&mut self.facts)
    }

    /// Whether more than this part of the allowance is left, in quarters.
    fn has_left(&self, quarters: u64) -> bool {
        self.allowance.saturating_sub(self.vm.reader.work()) > quarters * WORK_IN_HAND / 4
    }

    /// Returns whether the epoch is not the one that it was.
    fn look_at_epoch(&mut self, now: &impl Fn() -> u64) -> bool {
        let collections = self.vm.collections();
        if collections.is_some() && collections == self.epoch.as_ref().map(|epoch| epoch.collections) {
            return false;
        }
        self.store_objects();
        // The collection may have unloaded classes.
        self.methods = Methods::default();
        self.epoch = collections.map(|collections| Epoch {
            collections,
            since: if collections == 0 { 0 } else { now() },
            span: None,
            objects: BTreeMap::new(),
            waits: HashMap::default(),
            failures: HashSet::default(),
            unstored: Vec::new(),
            has_news: false,
        });
        true
    }

    fn blob(&mut self, address: u64) -> Option<&mut KnownBlob> {
        if self.latest_blob.contains(&address) {
            return self.blobs.get_mut(&self.latest_blob.start);
        }
        self.vm.code_heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        self.latest_blob = 0..0;
        let (vm, pass) = (&self.vm, self.pass);
        let known = self.blobs.range_mut(..=address).next_back().filter(|(_, it)| address < it.blob.addresses.end);
        let is_current = known.is_some_and(|(_, known)| {
            let is_current = known.checked_in == pass || !known.blob.is_replaced(vm);
            known.checked_in = if is_current { pass } else { 0 };
            is_current
        });
        if !is_current {
            self.has_left(0).then_some(())?;
            let blob = CodeBlob::around(&self.vm, &mut self.methods, address)?;
            let addresses = blob.addresses.clone();
            while let Some((&start, old)) = self.blobs.range(..addresses.end).next_back()
                && old.blob.addresses.end > addresses.start
            {
                self.blobs.remove(&start);
            }
            let id = self.new_blob_id()?;
            self.blobs.insert(addresses.start, KnownBlob::new(id, blob, pass));
        }
        let (_, known) = self.blobs.range_mut(..=address).next_back()?;
        self.latest_blob = known.blob.addresses.clone();
        Some(known)
    }

    fn new_blob_id(&mut self) -> Option<BlobId> {
        let id = self.next_blob;
        self.next_blob = id.checked_add(1)?;
        Some(id)
    }

    /// Whether the allowance permits a closer look at the blob around an address. Its last quarter is kept for the code
    /// that is likeliest to be in a finding, since a large program that is warming up would otherwise use it all.
    fn can_afford(&mut self, address: u64) -> bool {
        let kept_back = match self.blob(address).filter(|known| known.samples >= HOT_SAMPLES) {
            Some(known) => u64::from(!known.is_worth_decoding()),
            None => 2,
        };
        self.has_left(kept_back)
    }

    fn machine_code(&mut self, address: u64) -> Option<Arc<MachineCode>> {
        let start = self.blob(address)?.blob.addresses.start;
        if self.blobs[&start].code.is_none() && self.can_afford(address) {
            let known = self.blobs.get_mut(&start)?;
            let code = known.blob.compiled.as_ref().and_then(|compiled| compiled.machine_code(&self.vm, self.arch));
            self.code_bytes += code.as_ref().map_or(0, |code| code.bytes.len());
            known.code = Some(code.map(Arc::new));
        }
        self.blobs.get(&start)?.code.clone()?
    }

    fn scopes(&mut self, address: u64) -> Option<Arc<Scopes>> {
        let is_read = self.blob(address)?.scopes.is_some();
        (is_read || self.can_afford(address)).then(|| self.scopes_at_any_cost(address))?
    }

    fn scopes_at_any_cost(&mut self, address: u64) -> Option<Arc<Scopes>> {
        let start = self.blob(address)?.blob.addresses.start;
        if self.blobs[&start].scopes.is_none() {
            let known = self.blobs.get_mut(&start).filter(|known| known.blob.compiled.is_some())?;
            known.scopes = Some(Arc::new(Scopes::read(&self.vm, &mut self.methods, &known.blob).unwrap_or_default()));
        }
        self.blobs.get(&start)?.scopes.clone()
    }

    /// Each object that was found, with the instruction and the address that led to it. The result holds only if the
    /// epoch has not ended meanwhile.
    fn find_objects(&mut self, samples: &[JvmSample]) -> Vec<(u64, u64, FoundObject)> {
        let (mut found, mut new) = (Vec::new(), BTreeMap::new());
        let Some(mut epoch) = self.epoch.take_if(|_| self.vm.runtime.collector.can_be_followed()) else { return found };
        let since = epoch.since;
        for sample in samples.iter().filter(|sample| sample.not_before >= since) {
            for access in &sample.accesses {
                let Some(address) = access.address.filter(|it| self.vm.runtime.heap.contains(it)) else { continue };
                // The collector's own code also touches objects while it moves them, and the space between them.
                let Some(known) = self.blob(access.instruction) else { continue };
                let site = known.sites.entry(access.instruction).or_default();
                let is_new_site = site.looks < LOOKS_PER_SITE;
                site.looks = site.looks.saturating_add(1);
                if access.may_wait {
                    epoch.waits.entry(address / LINE_BYTES).or_insert(sample.time);
                }
                let is_busy_line = epoch.waits.get(&(address / LINE_BYTES)).is_some_and(|&first| first != sample.time);
                // A walk over a large heap has many such accesses in each sample, and no report names them.
                if !access.may_wait && !is_new_site && !is_busy_line {
                    continue;
                }
                let mut object = around(&epoch.objects, address).or_else(|| around(&new, address)).cloned();
                let is_due = is_busy_line && self.has_left(0) || is_new_site && self.can_afford(access.instruction);
                if object.is_none() && is_due && !epoch.failures.contains(&address) {
                    let may_search = self.has_left(1);
                    let mut heap = Heap { vm: &self.vm, classes: &mut self.classes };
                    object = heap.by_registers(address, &sample.registers);
                    if object.is_none() && may_search {
                        object = heap.by_search(address);
                        // A new instruction may yet bring a register that leads to it.
                        epoch.failures.extend((object.is_none() && !is_new_site).then_some(address));
                    }
                    new.extend(object.clone().map(|object| (object.start, object)));
                }
                found.extend(object.map(|object| (access.instruction, address, object)));
            }
        }
        self.epoch = Some(epoch);
        found
    }

    fn keep_objects(&mut self, samples: &[JvmSample], found: Vec<(u64, u64, FoundObject)>) {
        let Some(mut epoch) = self.epoch.take() else { return };
        for sample in samples.iter().filter(|sample| sample.not_before >= epoch.since) {
            let (first, last) = epoch.span.unwrap_or((sample.time, sample.time));
            epoch.span = Some((first.min(sample.time), last.max(sample.time)));
            epoch.has_news |= !epoch.objects.is_empty();
        }
        let time = epoch.span.map_or(0, |(first, _)| first);
        for (instruction, address, object) in found {
            self.note_target(instruction, &object.class, address - object.start);
            if !epoch.objects.contains_key(&object.start) && self.stored_objects < MAX_STORED_OBJECTS {
                self.store_class(&object.class, time);
                self.stored_objects += 1;
                epoch.unstored.push(HeapObject {
                    start: object.start,
                    bytes: object.bytes,
                    class: object.class.class.id,
                });
                epoch.has_news = true;
                epoch.objects.insert(object.start, object);
            }
        }
        if epoch.objects.len() + epoch.waits.len() + epoch.failures.len() > MAX_OF_AN_EPOCH {
            (epoch.objects, epoch.waits, epoch.failures) = Default::default();
        }
        self.epoch = Some(epoch);
    }

    fn note_target(&mut self, instruction: u64, class: &Arc<KnownClass>, offset: u64) -> Option<()> {
        let offset = match class.class.shape {
            Shape::Array { first_element, .. } => offset.min(first_element.into()) as u32,
            _ => offset.try_into().ok()?,
        };
        let seen = match self.blob(instruction)?.sites.get(&instruction)?.seen.clone() {
            Seen::Nothing => Seen::Always(class.clone(), offset),
            Seen::Always(known, at) if at == offset && known.lineage[0] == class.lineage[0] => return None,
            Seen::Always(known, at) if at == offset => {
                self.common_ancestor(&known, class, offset).map_or(Seen::Various, |it| Seen::Always(it, offset))
            }
            _ => Seen::Various,
        };
        self.blob(instruction)?.sites.get_mut(&instruction)?.seen = seen;
        Some(())
    }

    /// The nearest class from which both inherit the field at an offset.
    fn common_ancestor(&mut self, one: &KnownClass, other: &KnownClass, offset: u32) -> Option<Arc<KnownClass>> {
        let address = one.lineage.iter().find(|address| other.lineage.contains(address))?;
        self.classes.get(&self.vm, *address, Part::Instance).filter(|it| it.field_at(offset.into()).is_some())
    }

    fn store_class(&mut self, class: &KnownClass, time: u64) {
        if self.stored_classes.insert(class.class.id) {
            self.facts.push((time, JvmFact::Class(class.class.clone())));
        }
    }

    fn store_objects(&mut self) {
        let Some(epoch) = self.epoch.as_mut().filter(|epoch| epoch.has_news) else { return };
        let Some((first, last)) = epoch.span else { return };
        epoch.has_news = false;
        loop {
            let objects = epoch.unstored.split_off(epoch.unstored.len().saturating_sub(OBJECTS_PER_FACT));
            self.facts
                .push((first, JvmFact::Objects(Objects { collections: epoch.collections, first, last, objects })));
            if epoch.unstored.is_empty() {
                return;
            }
        }
    }

    /// Stores the blobs and the instructions of a sample, as far as the recording lacks them.
    fn describe(&mut self, sample: &mut JvmSample) {
        self.store_blob(sample.ip, sample.time);
        for access in &sample.accesses {
            self.store_site(access, sample.time);
        }
        if !sample.accesses.is_empty() && !sample.stack.is_empty() {
            self.find_callers(sample);
        }
        for &caller in &sample.callers {
            self.store_call(caller, sample.time);
        }
    }

    fn store_blob(&mut self, address: u64, time: u64) -> Option<()> {
        let known = self.blob(address)?;
        let (id, is_code_due) = (known.id, known.samples >= HOT_SAMPLES && !known.is_code_stored);
        if !std::mem::replace(&mut known.is_announced, true) {
            let CodeBlob { addresses, kind, frame, .. } = &known.blob;
            let blob = Blob { id, addresses: addresses.clone(), kind: *kind, frame: frame.clone() };
            self.facts.push((time, JvmFact::Blob(blob)));
        }
        if is_code_due && self.stored_code_bytes < MAX_STORED_CODE_BYTES {
            let code = self.machine_code(address)?;
            self.blob(address)?.is_code_stored = true;
            self.stored_code_bytes += code.bytes.len();
            let bytes = without_large_constants(self.arch, &code.bytes);
            self.facts.push((time, JvmFact::Code { blob: id, start: code.start, bytes }));
        }
        Some(())
    }

    fn store_site(&mut self, access: &JvmAccess, time: u64) -> Option<()> {
        let address = access.instruction;
        let is_card = access.address.is_some_and(|address| self.vm.runtime.card_table.contains(&address));
        // The interpreter's instructions serve every method.
        let site = self.blob(address).filter(|it| it.blob.kind != BlobKind::Runtime)?.sites.entry(address).or_default();
        if is_card {
            site.seen = Seen::CardTable;
        }
        let (seen, was_settled) = (site.seen.clone(), site.is_settled);
        let (touched, target) = match &seen {
            Seen::Always(class, offset) => {
                (Touched::Object(class, (*offset).into()), Some(Target { class: class.class.id, offset: *offset }))
            }
            Seen::CardTable => (Touched::CardTable, None),
            Seen::Nothing | Seen::Various => (Touched::Unknown, None),
        };
        let is_settled = !matches!(seen, Seen::Nothing);
        let needs_frames = site.stored.is_none() || is_settled && !was_settled;
        // A target that has proved wrong must be taken back, whatever the limits say.
        let is_taken_back = site.stored.flatten().is_some_and(|stored| Some(stored) != target);
        if !is_taken_back && (!needs_frames || self.stored_sites >= MAX_STORED_SITES || !self.can_afford(address)) {
            return None;
        }
        let frames = needs_frames.then(|| self.frames(address, touched).unwrap_or_default());
        if let Seen::Always(class, _) = &seen {
            self.store_class(class, time);
        }
        let known = self.blob(address)?;
        let site = known.sites.get_mut(&address)?;
        (site.stored, site.is_settled) = (Some(target), is_settled);
        frames.into_iter().for_each(|frames| site.frames = frames);
        let site = Site { blob: known.id, address, frames: site.frames.clone(), target };
        self.push_site(site, time)
    }

    fn push_site(&mut self, site: Site, time: u64) -> Option<()> {
        self.store_blob(site.address, time);
        self.stored_sites += 1;
        self.facts.push((time, JvmFact::Site(site)));
        Some(())
    }

    fn frames(&mut self, address: u64, touched: Touched) -> Option<Vec<JavaFrame>> {
        // A site is described only once, so it must not go without its scopes because the code took the allowance.
        let (code, scopes) = (self.machine_code(address)?, self.scopes_at_any_cost(address)?);
        let method = CompiledMethod { vm: &self.vm, scopes: &scopes, function: &code.function };
        Some(method.frames(&mut self.methods, address, touched))
    }
}

fn around(objects: &BTreeMap<u64, FoundObject>, address: u64) -> Option<&FoundObject> {
    objects.range(..=address).next_back().map(|(_, object)| object).filter(|object| object.holds(address))
}
