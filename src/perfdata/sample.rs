//! Parses SAMPLE records, and the thread, time and CPU at the end of the other records.
//!
//! A sample does not describe its own layout. The `sample_type` of its event says which fields it has, and they come in
//! a fixed order. So in a recording of several events, [`Layouts`] first finds the event from the ID in the record.
//!
//! Reading samples is most of the work of a report. So the position of each field is worked out once for each event,
//! and reading a field cannot fail. The compiler can then leave out the fields that a pass does not use.

use std::ops::Range;

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::bytes::Cursor;
use super::records::SAMPLE;
use super::walk::{Record, Run};
use super::{Attr, Sampling};

/// One sample. A field that its event did not ask for is 0 or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// A position in the list of attributes.
    pub event: u32,
    pub mode: Mode,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub time: u64,
    pub period: u64,
    pub ip: u64,
    pub address: u64,
    pub physical: u64,
    pub data_page_size: u64,
    /// A `perf_mem_data_src`.
    pub source: u64,
    /// Whether an SPE trace marks the access as atomic. perf leaves that out of `source`, and so out of its tables.
    pub is_atomic_in_trace: bool,
    /// The latency of a load, in cycles.
    pub weight: u64,
    pub instruction_latency: u16,
    /// A retirement latency or a pipeline stage's latency, depending on the CPU model.
    pub third_latency: u16,
    /// Innermost first, with the kernel's context markers.
    pub callchain: Words<'a>,
    /// In the order of the bits of `Sampling::user_registers`. Empty unless the task had 64-bit registers.
    pub registers: Words<'a>,
    /// From the stack pointer upwards.
    pub stack: &'a [u8],
}

impl Sample<'_> {
    /// The call chain without the markers that say whose addresses follow.
    pub fn frames(&self) -> impl Iterator<Item = u64> {
        self.callchain.iter().filter(|&address| address < abi::PERF_CONTEXT_MAX)
    }
}

/// Where the sampled instruction ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Unknown,
    Kernel,
    User,
    Hypervisor,
    GuestKernel,
    GuestUser,
}

impl Mode {
    #[inline(always)]
    pub fn of(misc: u16) -> Self {
        use Mode::*;
        static MODES: [Mode; 8] = [Unknown, Kernel, User, Hypervisor, GuestKernel, GuestUser, Unknown, Unknown];
        MODES[usize::from(misc & 7)]
    }
}

/// Words in a record, which need not be aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Words<'a>(pub &'a [[u8; 8]]);

impl<'a> Words<'a> {
    #[inline(always)]
    fn take(cursor: &mut Cursor<'a>, count: u64) -> Option<Self> {
        Some(Self(cursor.take(usize::try_from(count).ok()?.checked_mul(8)?)?.as_chunks().0))
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + Clone + use<'a> {
        self.0.iter().map(|word| u64::from_ne_bytes(*word))
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

/// The thread, time and CPU that a record belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: Option<u32>,
}

/// The data source given to samples of an event that records none. Every part of it says "not available".
pub const NO_SOURCE: u64 = 0x1e_0508_0021;

/// The fields at the start of a sample, each of which is one 64-bit word.
const LEADING_PARTS: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_ADDR
    | abi::PERF_SAMPLE_ID
    | abi::PERF_SAMPLE_STREAM_ID
    | abi::PERF_SAMPLE_CPU
    | abi::PERF_SAMPLE_PERIOD;

/// The one-word fields between the parts of varying length and the registers at the interrupt.
const MIDDLE_PARTS: u32 = WEIGHT | abi::PERF_SAMPLE_DATA_SRC | abi::PERF_SAMPLE_TRANSACTION;
const WEIGHT: u32 = abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT;

/// The one-word fields after the registers at the interrupt, as far as they are needed.
const LAST_PARTS: u32 = abi::PERF_SAMPLE_PHYS_ADDR | abi::PERF_SAMPLE_CGROUP | abi::PERF_SAMPLE_DATA_PAGE_SIZE;

const VARIABLE_PARTS: u32 = abi::PERF_SAMPLE_READ
    | abi::PERF_SAMPLE_CALLCHAIN
    | abi::PERF_SAMPLE_RAW
    | abi::PERF_SAMPLE_BRANCH_STACK
    | abi::PERF_SAMPLE_REGS_USER
    | abi::PERF_SAMPLE_STACK_USER;

impl Sampling {
    #[inline(always)]
    pub fn has(&self, part: u32) -> bool {
        self.sample_type & u64::from(part) != 0
    }

    fn count(&self, parts: u32) -> usize {
        (self.sample_type & u64::from(parts)).count_ones() as usize
    }

    #[inline(always)]
    fn word(&self, part: u32, cursor: &mut Cursor) -> Option<u64> {
        if self.has(part) { cursor.u64() } else { Some(0) }
    }

    #[inline(always)]
    fn pair(&self, part: u32, cursor: &mut Cursor) -> Option<Option<(u32, u32)>> {
        if self.has(part) { Some(Some((cursor.u32()?, cursor.u32()?))) } else { Some(None) }
    }

    fn skip_counts(&self, cursor: &mut Cursor) -> Option<()> {
        let count = |parts: u32| u64::from((self.read_format & u64::from(parts)).count_ones());
        let members = if count(abi::PERF_FORMAT_GROUP) == 1 { cursor.u64()? } else { 1 };
        Words::take(cursor, count(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING))?;
        Words::take(cursor, members.checked_mul(1 + count(abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST))?).map(drop)
    }

    fn skip_branches(&self, cursor: &mut Cursor) -> Option<()> {
        let has = |part: u32| u64::from(self.branch_sample_type & u64::from(part) != 0);
        let words = cursor.u64()?.checked_mul(3 + has(abi::PERF_SAMPLE_BRANCH_COUNTERS))?;
        Words::take(cursor, words.checked_add(has(abi::PERF_SAMPLE_BRANCH_HW_INDEX))?).map(drop)
    }

    fn registers<'a>(mask: u64, cursor: &mut Cursor<'a>) -> Option<Words<'a>> {
        const WITH_SIMD: u64 = 4;
        let form = cursor.u64()?;
        let words = Words::take(cursor, if form == 0 { 0 } else { mask.count_ones().into() })?;
        // From Linux 7.3, vector and predicate registers can follow: the number and the words of each kind.
        if form & WITH_SIMD != 0 {
            let [vectors, vector_words, predicates, predicate_words] = [(); 4].map(|()| cursor.u64());
            let words = vectors?.checked_mul(vector_words?)?.checked_add(predicates?.checked_mul(predicate_words?)?)?;
            Words::take(cursor, words)?;
        }
        Some(if form & !WITH_SIMD == u64::from(abi::PERF_SAMPLE_REGS_ABI_64) { words } else { Words::default() })
    }

    /// The parts of varying length that come before the registers.
    fn read_chain<'a>(&self, cursor: &mut Cursor<'a>, sample: &mut Varying<'a>) -> Option<()> {
        if self.has(abi::PERF_SAMPLE_READ) {
            self.skip_counts(cursor)?;
        }
        let depth = self.word(abi::PERF_SAMPLE_CALLCHAIN, cursor)?;
        sample.callchain = Words::take(cursor, depth)?;
        if self.has(abi::PERF_SAMPLE_RAW) {
            let length = cursor.u32()?;
            cursor.take(length as usize)?;
        }
        if self.has(abi::PERF_SAMPLE_BRANCH_STACK) {
            self.skip_branches(cursor)?;
        }
        Some(())
    }

    fn read_registers_and_stack<'a>(&self, cursor: &mut Cursor<'a>, sample: &mut Varying<'a>) -> Option<()> {
        if self.has(abi::PERF_SAMPLE_REGS_USER) {
            sample.registers = Self::registers(self.user_registers, cursor)?;
        }
        let room = self.word(abi::PERF_SAMPLE_STACK_USER, cursor)?;
        if room > 0 {
            sample.stack = cursor.take(usize::try_from(room).ok()?)?.get(..usize::try_from(cursor.u64()?).ok()?)?;
        }
        Some(())
    }
}

/// The one-word fields of a sample, side by side: [`LEADING_PARTS`], [`MIDDLE_PARTS`] and [`LAST_PARTS`]. Any other
/// bytes may follow them.
type FixedFields = [u8; 8 * FIXED_WORDS];
const FIXED_WORDS: usize = 16;

/// How to get one field from [`FixedFields`] without a branch, whether the event has it or not.
#[derive(Clone, Copy, Debug, Default)]
struct Field {
    position: u8,
    /// 0 if the event lacks the field.
    mask: u64,
}

impl Field {
    #[inline(always)]
    fn of(&self, fields: &FixedFields) -> u64 {
        u64::from_ne_bytes(fields.as_chunks().0[usize::from(self.position) % FIXED_WORDS]) & self.mask
    }

    /// Like [`Self::of`], with another value than 0 for a field that the event lacks.
    #[inline(always)]
    fn or(&self, absent: u64, fields: &FixedFields) -> u64 {
        self.of(fields) | absent & !self.mask
    }
}

/// Where the fields of an event's samples are.
#[derive(Clone, Debug)]
struct Layout {
    sampling: Sampling,
    /// The period of samples that carry none.
    fixed_period: u64,
    /// The lengths of the three groups of [`FixedFields`].
    group_bytes: [usize; 3],
    /// A sample of at least this length starts with its [`FixedFields`]. It is `usize::MAX` if parts of varying length
    /// lie between the groups.
    least_plain_bytes: usize,
    ip: Field,
    thread: Field,
    time: Field,
    address: Field,
    cpu: Field,
    period: Field,
    weight: Field,
    /// The same word as `weight`, for the further latencies that its upper half may hold.
    latencies: Field,
    source: Field,
    physical: Field,
    data_page_size: Field,
}

impl Layout {
    fn new(attr: &Attr) -> Self {
        let sampling = attr.sampling.unwrap_or_default();
        let words = |parts: u32| sampling.count(parts & !WEIGHT) + usize::from(sampling.has(parts & WEIGHT));
        let field = |part: u32, before: u32| Field {
            position: words(before) as u8,
            mask: if sampling.has(part) { u64::MAX } else { 0 },
        };
        // The first fields are in the order of their bits, after the identifier.
        let first = |part: u32| field(part, (part - 1) | abi::PERF_SAMPLE_IDENTIFIER);
        let (weight, latencies) = (field(WEIGHT, LEADING_PARTS), field(abi::PERF_SAMPLE_WEIGHT_STRUCT, LEADING_PARTS));
        let all = LEADING_PARTS | MIDDLE_PARTS | LAST_PARTS;
        let varies = sampling.has(VARIABLE_PARTS | abi::PERF_SAMPLE_REGS_INTR);
        Self {
            sampling,
            fixed_period: attr.sample_period,
            group_bytes: [LEADING_PARTS, MIDDLE_PARTS, LAST_PARTS].map(|parts| 8 * words(parts)),
            least_plain_bytes: if varies { usize::MAX } else { 8 * words(all) },
            ip: first(abi::PERF_SAMPLE_IP),
            thread: first(abi::PERF_SAMPLE_TID),
            time: first(abi::PERF_SAMPLE_TIME),
            address: first(abi::PERF_SAMPLE_ADDR),
            cpu: field(abi::PERF_SAMPLE_CPU, LEADING_PARTS & !(abi::PERF_SAMPLE_CPU | abi::PERF_SAMPLE_PERIOD)),
            period: field(abi::PERF_SAMPLE_PERIOD, LEADING_PARTS & !abi::PERF_SAMPLE_PERIOD),
            weight: Field { mask: weight.mask & !(latencies.mask << 32), ..weight },
            latencies,
            source: field(abi::PERF_SAMPLE_DATA_SRC, LEADING_PARTS | WEIGHT),
            physical: field(abi::PERF_SAMPLE_PHYS_ADDR, LEADING_PARTS | MIDDLE_PARTS),
            data_page_size: field(abi::PERF_SAMPLE_DATA_PAGE_SIZE, all & !abi::PERF_SAMPLE_DATA_PAGE_SIZE),
        }
    }

    /// Takes a sample apart into its fixed fields and the parts of varying length between them.
    fn gather<'a>(&self, body: &'a [u8]) -> Option<(FixedFields, Varying<'a>)> {
        let (cursor, mut varying) = (&mut Cursor(body), Varying::default());
        let (mut fields, mut filled) = ([0; _], 0);
        let mut copy = |group: usize, cursor: &mut Cursor| {
            let bytes = cursor.take(self.group_bytes[group])?;
            fields[filled..][..bytes.len()].copy_from_slice(bytes);
            filled += bytes.len();
            Some(())
        };
        copy(0, cursor)?;
        self.sampling.read_chain(cursor, &mut varying)?;
        self.sampling.read_registers_and_stack(cursor, &mut varying)?;
        copy(1, cursor)?;
        if self.sampling.has(abi::PERF_SAMPLE_REGS_INTR) {
            Sampling::registers(self.sampling.interrupt_registers, cursor)?;
        }
        copy(2, cursor)?;
        Some((fields, varying))
    }

    #[inline(always)]
    fn read<'a>(&self, event: u32, misc: u16, fields: &FixedFields, varying: Varying<'a>) -> Sample<'a> {
        let Varying { callchain, registers, stack } = varying;
        let (pid, tid) = halves(self.thread.or(u64::MAX, fields));
        Sample {
            event,
            mode: Mode::of(misc),
            pid,
            tid,
            cpu: if self.cpu.mask == 0 { None } else { Some(halves(self.cpu.of(fields)).0) },
            time: self.time.of(fields),
            period: self.period.or(self.fixed_period, fields),
            ip: self.ip.of(fields),
            address: self.address.of(fields),
            physical: self.physical.of(fields),
            data_page_size: self.data_page_size.of(fields),
            source: self.source.or(NO_SOURCE, fields),
            is_atomic_in_trace: false,
            weight: self.weight.of(fields),
            instruction_latency: (self.latencies.of(fields) >> 32) as u16,
            third_latency: (self.latencies.of(fields) >> 48) as u16,
            callchain,
            registers,
            stack,
        }
    }
}

/// Splits a word into the two 32-bit numbers that it held in the record.
#[inline(always)]
fn halves(word: u64) -> (u32, u32) {
    let (low, high) = (word as u32, (word >> 32) as u32);
    if cfg!(target_endian = "little") { (low, high) } else { (high, low) }
}

/// The parts of a [`Sample`] whose lengths vary.
#[derive(Clone, Copy, Default)]
struct Varying<'a> {
    callchain: Words<'a>,
    registers: Words<'a>,
    stack: &'a [u8],
}

const CACHED_IDS: usize = 4096;

/// Knows which event a record belongs to, and so how to read it.
#[derive(Clone, Debug, Default)]
pub struct Layouts {
    events: Vec<Layout>,
    event_of: HashMap<u64, u32>,
    /// A direct-mapped cache of `event_of`. The kernel hands out IDs in sequence, so they seldom collide.
    by_low_bits: Vec<(u64, u32)>,
    sample_id: Field,
    /// Where the event's ID is, in words: from the start of a sample, and from the end of any other record. It is
    /// `None` if there is only one event, or the records have no IDs.
    id_positions: Option<(usize, usize)>,
}

impl Layouts {
    pub fn new(attrs: &[Attr]) -> Self {
        let events: Vec<_> = attrs.iter().map(Layout::new).collect();
        let before_id = abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ADDR;
        // Every event of a file has its ID at the same place.
        let id_positions = match &events[..] {
            [Layout { sampling: first, .. }, _, ..] if first.has(abi::PERF_SAMPLE_IDENTIFIER) => Some((0, 1)),
            [Layout { sampling: first, .. }, _, ..] if first.has(abi::PERF_SAMPLE_ID) => {
                Some((first.count(before_id), 1 + first.count(abi::PERF_SAMPLE_STREAM_ID | abi::PERF_SAMPLE_CPU)))
            }
            _ => None,
        };
        let ids = (0..).zip(attrs).flat_map(|(event, attr)| attr.ids.iter().map(move |&id| (id, event)));
        // The records that a recorder makes up itself have the ID 0.
        let event_of: HashMap<u64, u32> = [(0, 0)].into_iter().chain(ids).collect();
        let mut by_low_bits = vec![(0, event_of[&0]); CACHED_IDS];
        event_of.iter().for_each(|(&id, &event)| by_low_bits[id as usize % CACHED_IDS] = (id, event));
        let sample_id = match id_positions {
            Some((position, _)) => Field { position: position as u8, mask: u64::MAX },
            None => {
                by_low_bits[0] = (0, 0);
                Field::default()
            }
        };
        Self { events, event_of, by_low_bits, sample_id, id_positions }
    }

    pub fn event_with_id(&self, id: u64) -> Option<u32> {
        self.event_of.get(&id).copied()
    }

    /// `None` for a sample that is too short, or of an unknown event.
    pub fn sample<'a>(&self, misc: u16, body: &'a [u8]) -> Option<Sample<'a>> {
        let (event, layout, fields, varying) = self.take_apart(body)?;
        Some(layout.read(event, misc, &fields, varying))
    }

    #[inline(never)]
    fn take_apart<'a>(&self, body: &'a [u8]) -> Option<(u32, &Layout, FixedFields, Varying<'a>)> {
        let event = self.event_of_sample(body)?;
        let layout = self.events.get(event as usize)?;
        let (fields, varying) = layout.gather(body)?;
        Some((event, layout, fields, varying))
    }

    /// Like [`Self::sample`], for a hot loop. A sample with no part of varying length is read in place.
    #[inline(always)]
    pub fn sample_of_run<'a>(&self, run: &Run<'a>, position: u32) -> Option<Sample<'a>> {
        let (misc, onward) = run.record(position)?;
        let parts;
        let (event, layout, fields, varying) = if let Some(fields) = onward.first_chunk()
            && let id = self.sample_id.of(fields)
            && let Some(&(cached, event)) = self.by_low_bits.get(id as usize % CACHED_IDS)
            && let Some(layout) = self.events.get(event as usize)
            && cached == id
            && run.body_bytes >= layout.least_plain_bytes
        {
            (event, layout, fields, Varying::default())
        } else {
            parts = self.take_apart(onward.get(..run.body_bytes)?)?;
            (parts.0, parts.1, &parts.2, parts.3)
        };
        Some(layout.read(event, misc, fields, varying))
    }

    fn event_of_sample(&self, body: &[u8]) -> Option<u32> {
        match self.id_positions {
            Some((position, _)) => self.event_with_id(Cursor(body.get(8 * position..)?).u64()?),
            None => Some(0),
        }
    }

    /// Where the user's registers and the copy of the stack lie in a sample.
    pub fn registers_and_stack(&self, body: &[u8]) -> Option<Range<usize>> {
        let sampling = &self.events.get(self.event_of_sample(body)? as usize)?.sampling;
        let (cursor, unused) = (&mut Cursor(body.get(8 * sampling.count(LEADING_PARTS)..)?), &mut Varying::default());
        sampling.read_chain(cursor, unused)?;
        let start = body.len() - cursor.0.len();
        sampling.read_registers_and_stack(cursor, unused)?;
        Some(start..body.len() - cursor.0.len())
    }

    /// Returns the thread, time and CPU of any record that the kernel wrote.
    #[inline(always)]
    pub fn origin_of(&self, Record { kind, misc, body }: Record) -> Option<Origin> {
        if kind != SAMPLE {
            return self.origin(body);
        }
        self.sample(misc, body).map(|Sample { pid, tid, time, cpu, .. }| Origin { pid, tid, time, cpu })
    }

    /// Returns the thread, time and CPU at the end of a kernel record that is not a sample. Old kernels omit them.
    #[inline(always)]
    pub fn origin(&self, body: &[u8]) -> Option<Origin> {
        let last_words = |count: usize| Some(Cursor(&body[body.len().checked_sub(8 * count)?..]));
        let event = match self.id_positions {
            Some((_, position)) => self.event_with_id(last_words(position)?.u64()?)?,
            None => 0,
        };
        let sampling = Some(&self.events.get(event as usize)?.sampling).filter(|sampling| sampling.identifies_all())?;
        let ids = abi::PERF_SAMPLE_ID | abi::PERF_SAMPLE_STREAM_ID;
        let rest = abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU | abi::PERF_SAMPLE_IDENTIFIER;
        let cursor = &mut last_words(sampling.count(ids | rest))?;
        let (pid, tid) = sampling.pair(abi::PERF_SAMPLE_TID, cursor)?.unwrap_or_default();
        let time = sampling.word(abi::PERF_SAMPLE_TIME, cursor)?;
        cursor.take(8 * sampling.count(ids))?;
        Some(Origin { pid, tid, time, cpu: sampling.pair(abi::PERF_SAMPLE_CPU, cursor)?.map(|(cpu, _)| cpu) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::bytes::{Put, built};
    use super::super::records::put_record;
    use super::super::walk::Records;
    use super::*;

    fn layouts(sampling: Sampling) -> Layouts {
        Layouts::new(&[Attr { sample_period: 7, sampling: Some(sampling), ..Attr::default() }])
    }

    #[test]
    fn the_fields_behind_parts_of_any_length_are_found() {
        let sample_type =
            abi::PERF_SAMPLE_IP | VARIABLE_PARTS | abi::PERF_SAMPLE_WEIGHT_STRUCT | abi::PERF_SAMPLE_DATA_SRC;
        let sampling = Sampling {
            sample_type: sample_type.into(),
            read_format: (abi::PERF_FORMAT_GROUP | abi::PERF_FORMAT_ID).into(),
            branch_sample_type: abi::PERF_SAMPLE_BRANCH_HW_INDEX.into(),
            user_registers: 0b101,
            ..Sampling::default()
        };
        let (counts, chain, raw, branches) = ([2, 9, 9, 9, 9], [1, 0xc0de], [4], [1, 9, 9, 9, 9]);
        let (registers, stack, tail) = ([2, 11, 12], [16, 13, 9, 8], [3 << 48 | 2 << 32 | 1, 0x142]);
        let words = [&[0x400][..], &counts, &chain, &raw, &branches, &registers, &stack, &tail].concat();
        let body = built(|out| words.into_iter().fold(out, Put::u64));
        let sample = layouts(sampling).sample(2, &body).unwrap();
        assert_eq!((sample.mode, sample.ip, sample.period, sample.source), (Mode::User, 0x400, 7, 0x142));
        assert_eq!((sample.weight, sample.instruction_latency, sample.third_latency), (1, 2, 3));
        assert!(sample.callchain.iter().eq([0xc0de]) && sample.registers.iter().eq([11, 12]));
        assert_eq!(sample.stack, 13u64.to_ne_bytes());
        assert_eq!(layouts(sampling).registers_and_stack(&body), Some(8 * 14..8 * 21));
        assert_eq!(layouts(sampling).sample(2, &body[..body.len() - 1]), None);
    }

    #[test]
    fn each_field_is_found_whichever_others_the_event_asks_for() {
        let in_order = [
            abi::PERF_SAMPLE_IDENTIFIER,
            abi::PERF_SAMPLE_IP,
            abi::PERF_SAMPLE_TIME,
            abi::PERF_SAMPLE_ADDR,
            abi::PERF_SAMPLE_ID,
            abi::PERF_SAMPLE_STREAM_ID,
            abi::PERF_SAMPLE_PERIOD,
            abi::PERF_SAMPLE_WEIGHT,
            abi::PERF_SAMPLE_DATA_SRC,
            abi::PERF_SAMPLE_TRANSACTION,
            abi::PERF_SAMPLE_PHYS_ADDR,
            abi::PERF_SAMPLE_CGROUP,
            abi::PERF_SAMPLE_DATA_PAGE_SIZE,
        ];
        for choice in 0..1 << in_order.len() {
            let parts: Vec<u32> =
                (0..).zip(in_order).filter(|(bit, _)| choice >> bit & 1 == 1).map(|it| it.1).collect();
            let sampling = Sampling { sample_type: parts.iter().sum::<u32>().into(), ..Sampling::default() };
            // Each field holds its own bit.
            let body = built(|out| parts.iter().map(|&part| u64::from(part)).fold(out, Put::u64));
            let Sample { ip, time, address, period, weight, source, physical, data_page_size, .. } =
                layouts(sampling).sample(0, &body).unwrap();
            let expected = [(1, 0), (2, 0), (3, 0), (6, 7), (7, 0), (8, NO_SOURCE), (10, 0), (12, 0)]
                .map(|(at, absent)| if sampling.has(in_order[at]) { in_order[at].into() } else { absent });
            assert_eq!([ip, time, address, period, weight, source, physical, data_page_size], expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn a_sample_that_is_read_reads_the_same_with_more_behind_it(
            sample_type in prop_oneof![any::<u32>(), any::<u32>().prop_map(|all| all & (LEADING_PARTS | MIDDLE_PARTS))],
            (read_format, mask) in any::<(u8, u8)>(),
            words in prop::collection::vec(prop_oneof![4 => 0..3u64, 1 => any::<u64>()], 0..60),
        ) {
            let layouts = layouts(Sampling {
                sample_type: sample_type.into(),
                read_format: read_format.into(),
                user_registers: mask.into(),
                flags: u64::MAX,
                ..Sampling::default()
            });
            let body = built(|out| words.into_iter().fold(out, Put::u64));
            let longer = [&body[..], &[0xff; 8]].concat();
            prop_assert!(layouts.origin(&body).is_some() || body.len() < 48);
            if let Some(sample) = layouts.sample(0, &body) {
                prop_assert_eq!(Some(sample), layouts.sample(0, &longer));
            }
            // With enough bytes behind its record, a sample may be read in place.
            let mut block = Vec::new();
            put_record(&mut block, SAMPLE, |out| out.bytes(&body));
            block.extend([0xff; size_of::<FixedFields>()]);
            let run = Records(&block).next_run().unwrap();
            prop_assert_eq!(layouts.sample_of_run(&run, 0), layouts.sample(0, &body));
        }
    }
}
