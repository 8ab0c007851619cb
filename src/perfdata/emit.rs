//! Writes the records that the recorder makes up itself, for what the kernel does not report. Most are read by
//! [`super::sideband`].

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use perf_event_open_sys::bindings as abi;

use super::Sampling;
use super::bytes::Put;
use super::records::{AUXTRACE, SAMPLE, put_record};
use super::sample::Origin;
use super::sideband::{self, BUILD_ID_BYTES, BuildId, CodeCopy, Comm, MISC_FLAG, Mmap, Task, TimeConversion};
use super::walk::Record;

const KERNEL: u16 = abi::PERF_RECORD_MISC_KERNEL as u16;
const USER: u16 = abi::PERF_RECORD_MISC_USER as u16;
/// The process ID that marks the kernel's own mappings.
pub const NO_PROCESS: u32 = u32::MAX;
pub const TRACE_HEADER_BYTES: usize = 48;

fn put_with_misc(out: &mut Vec<u8>, kind: u32, misc: u16, body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) {
    let start = out.len();
    put_record(out, kind, body);
    out[start + 4..start + 6].copy_from_slice(&misc.to_ne_bytes());
}

/// With a NUL, and padded to 8 bytes.
fn put_name<'a>(out: &'a mut Vec<u8>, name: &[u8]) -> &'a mut Vec<u8> {
    out.bytes(name).bytes(&[0; 8][name.len() % 8..])
}

fn path_bytes(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_bytes();
    &bytes[..bytes.len().min(libc::PATH_MAX as usize - 1)]
}

fn padded_id(id: &[u8]) -> [u8; BUILD_ID_BYTES] {
    std::array::from_fn(|index| id.get(index).copied().unwrap_or(0))
}

/// Appends records in the form that the kernel gives them. Each ends with the thread, time and other identifying fields
/// that the first event's `sample_type` asks for.
pub struct Emitter<'a> {
    pub out: &'a mut Vec<u8>,
    pub sampling: Sampling,
    /// The time that the records get. With 0, they sort before every sample.
    pub time: u64,
}

impl Emitter<'_> {
    fn record(
        &mut self,
        kind: u32,
        misc: u16,
        (pid, tid): (u32, u32),
        body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>,
    ) {
        let parts = [(abi::PERF_SAMPLE_TIME, self.time), (abi::PERF_SAMPLE_CPU, 0), (abi::PERF_SAMPLE_IDENTIFIER, 0)];
        let words = parts.into_iter().filter(|(part, _)| self.sampling.has(*part)).map(|(_, word)| word);
        put_with_misc(self.out, kind, misc, |out| words.fold(body(out).u32(pid).u32(tid), Put::u64));
    }

    pub fn mmap(&mut self, mmap: &Mmap) {
        let Mmap { pid, tid, start, length, offset, is_writable, is_executable, is_shared, ref file } = *mmap;
        let id = file.build_id.as_deref().filter(|id| id.len() <= BUILD_ID_BYTES);
        let misc = if pid == NO_PROCESS { KERNEL } else { USER }
            | if is_executable { 0 } else { MISC_FLAG }
            | id.map_or(0, |_| sideband::MISC_MMAP_BUILD_ID);
        let protection = libc::PROT_READ
            | if is_writable { libc::PROT_WRITE } else { 0 }
            | if is_executable { libc::PROT_EXEC } else { 0 };
        let flags = if is_shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
        self.record(sideband::MMAP2, misc, (pid, tid), |out| {
            out.u32(pid).u32(tid).u64(start).u64(length).u64(offset);
            match id {
                Some(id) => out.bytes(&[id.len() as u8, 0, 0, 0]).bytes(&padded_id(id)),
                None => out.u32(file.device.0).u32(file.device.1).u64(file.inode).u64(0),
            };
            put_name(out.u32(protection as u32).u32(flags as u32), path_bytes(&file.path))
        });
    }

    pub fn comm(&mut self, Comm { pid, tid, name, is_exec }: &Comm) {
        let (misc, name) = (if *is_exec { MISC_FLAG } else { 0 }, &name.as_bytes()[..name.len().min(15)]);
        self.record(sideband::COMM, misc, (*pid, *tid), |out| put_name(out.u32(*pid).u32(*tid), name));
    }

    /// FORK or EXIT.
    pub fn task(&mut self, kind: u32, Task { pid, parent_pid, tid, parent_tid, time }: Task) {
        self.record(kind, 0, (pid, tid), |out| out.u32(pid).u32(parent_pid).u32(tid).u32(parent_tid).u64(time));
    }

    pub fn code_copy(&mut self, thread: (u32, u32), CodeCopy { start, bytes }: &CodeCopy) {
        self.text_poke(thread, *start, bytes);
    }

    /// Writes a TEXT_POKE record for user space. [`super::supplement`] explains what these carry.
    pub(super) fn text_poke(&mut self, thread: (u32, u32), address: u64, bytes: &[u8]) {
        let padding = &[0; 8][..(4 + bytes.len()).wrapping_neg() % 8];
        self.record(sideband::TEXT_POKE, USER, thread, |out| {
            out.u64(address).u16(0).u16(bytes.len() as u16).bytes(bytes).bytes(padding)
        });
    }

    pub fn lost(&mut self, id: u64, count: u64) {
        self.record(sideband::LOST, 0, (NO_PROCESS, NO_PROCESS), |out| out.u64(id).u64(count));
    }
}

/// A sample of an event that asks for IP, TID, TIME, CPU, PERIOD, REGS_USER and STACK_USER, and no more.
pub struct RegisterSample<'a> {
    pub origin: Origin,
    pub ip: u64,
    pub period: u64,
    pub registers: &'a [u64],
    pub stack: &'a [u8],
}

impl RegisterSample<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let (Origin { pid, tid, time, cpu }, stack) = (self.origin, self.stack.as_chunks::<8>().0.as_flattened());
        put_with_misc(out, SAMPLE, USER, |out| {
            out.u64(self.ip).u32(pid).u32(tid).u64(time).u32(cpu.unwrap_or(0)).u32(0).u64(self.period);
            self.registers.iter().copied().fold(out.u64(abi::PERF_SAMPLE_REGS_ABI_64.into()), Put::u64);
            out.u64(stack.len() as u64);
            if stack.is_empty() { out } else { out.bytes(stack).u64(stack.len() as u64) }
        });
    }
}

impl BuildId {
    /// Writes an entry of the build ID feature, unless the ID is too long for the format.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let is_kernel = !self.path.is_absolute();
        let misc = sideband::MISC_BUILD_ID_SIZE | if is_kernel { KERNEL } else { USER };
        if self.id.len() <= BUILD_ID_BYTES {
            put_with_misc(out, 0, misc, |out| {
                out.u32(NO_PROCESS).bytes(&padded_id(&self.id)).bytes(&[self.id.len() as u8, 0, 0, 0]);
                put_name(out, path_bytes(&self.path))
            });
        }
    }
}

impl TimeConversion {
    pub fn write(&self, out: &mut Vec<u8>) {
        let (recent, mask) = self.narrow.unwrap_or_default();
        put_record(out, sideband::TIME_CONV, |out| {
            out.u64(self.shift).u64(self.multiplier).u64(self.zero).u64(recent).u64(mask);
            out.bytes(&[1, self.narrow.is_some().into()])
        });
    }
}

/// Writes a record as it is.
pub fn copy(out: &mut Vec<u8>, Record { kind, misc, body }: Record) {
    put_with_misc(out, kind, misc, |out| out.bytes(body));
}

/// Writes a record without a part of its body.
pub fn copy_without(out: &mut Vec<u8>, Record { kind, misc, body }: Record, part: std::ops::Range<usize>) {
    put_with_misc(out, kind, misc, |out| out.bytes(&body[..part.start]).bytes(&body[part.end..]));
}

/// A record with no body, such as FINISHED_ROUND.
pub fn mark(out: &mut Vec<u8>, kind: u32) {
    put_record(out, kind, |out| out);
}

/// What AUXTRACE_INFO says about one CPU of an SPE recording.
pub struct SpeCpu {
    pub number: u32,
    pub midr: u32,
    /// `None` for a CPU without SPE.
    pub pmu_type: Option<u32>,
    pub least_interval: u64,
    pub event_filter: u64,
}

/// Writes the AUXTRACE_INFO record for Arm SPE, in version 2 of its layout.
pub fn spe_info(out: &mut Vec<u8>, pmu_type: u32, cpus: &[SpeCpu]) {
    const ARM_SPE: u32 = 4;
    const CPU_MAGIC: u64 = 0x1010_1010_1010_1010;
    const CPU_BYTES: usize = 7 * 8;
    let cpus = &cpus[..cpus.len().min(super::MAX_BODY_BYTES / CPU_BYTES - 1)];
    put_record(out, sideband::AUXTRACE_INFO, |out| {
        out.u32(ARM_SPE).u32(0).u64(2).u64(4).u64(pmu_type.into()).u64(cpus.len() as u64);
        cpus.iter().fold(out, |out, cpu| {
            out.u64(CPU_MAGIC).u64(cpu.number.into()).u64(4).u64(cpu.midr.into());
            out.u64(cpu.pmu_type.map_or(u64::MAX, u64::from)).u64(cpu.least_interval).u64(cpu.event_filter)
        })
    });
}

/// A piece of one CPU's trace.
pub struct Trace<'a> {
    pub bytes: &'a [u8],
    /// The offset of these bytes in the CPU's whole trace.
    pub position: u64,
    /// Any number that grows from one piece to the next.
    pub reference: u64,
    /// Which of the recording's buffers it comes from.
    pub buffer: u32,
    pub cpu: u32,
    /// The one thread that is traced, if there is only one at the start.
    pub thread: Option<u32>,
}

impl Trace<'_> {
    /// An AUXTRACE record, and the data behind it.
    pub fn write(&self, out: &mut Vec<u8>) {
        let padded = self.bytes.len().next_multiple_of(8);
        put_record(out, AUXTRACE, |out| {
            out.u64(padded as u64).u64(self.position).u64(self.reference);
            out.u32(self.buffer).u32(self.thread.unwrap_or(u32::MAX)).u32(self.cpu)
        });
        out.bytes(self.bytes).bytes(&[0; 8][..padded - self.bytes.len()]);
    }
}

/// Turns records into COMPRESSED ones, each of which holds one whole zstd frame.
pub struct Compressor(zstd::bulk::Compressor<'static>);

impl Compressor {
    /// A piece of this size fits in a record even if it does not compress at all.
    pub const PIECE_BYTES: usize = 60 << 10;

    pub fn new(level: i32) -> std::io::Result<Self> {
        zstd::bulk::Compressor::new(level).map(Self)
    }

    pub fn compress(&mut self, records: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
        const SKIPPABLE_FRAME: u32 = 0x184d_2a50;
        for piece in records.chunks(Self::PIECE_BYTES) {
            let frame = self.0.compress(piece)?;
            // perf 7.3 needs records to be aligned, but perf 6.1 does not know COMPRESSED2, the kind of record that can
            // be padded. So the padding goes in a skippable frame, which zstd ignores.
            let padding = (frame.len().next_multiple_of(8) - frame.len()) as u32;
            put_record(out, sideband::COMPRESSED, |out| {
                out.bytes(&frame).bytes(&SKIPPABLE_FRAME.to_le_bytes()).bytes(&padding.to_le_bytes())
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::sample::Layouts;
    use super::super::sideband::MappedFile;
    use super::super::walk::Records;
    use super::super::{Attr, sideband};
    use super::*;

    fn sampling() -> Sampling {
        let parts = abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU;
        let parts = parts | abi::PERF_SAMPLE_PERIOD | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
        Sampling { sample_type: parts.into(), flags: 1 << 18, user_registers: 0b11, ..Sampling::default() }
    }

    fn layouts() -> Layouts {
        Layouts::new(&[Attr { sampling: Some(sampling()), ..Attr::default() }])
    }

    #[test]
    fn a_mapping_reads_back_with_its_time_whatever_the_length_of_its_name() {
        for length in 0..20 {
            let path = "/".repeat(length).into();
            let file = match length % 2 {
                0 => MappedFile { path, device: (8, 1), inode: 7, ..MappedFile::default() },
                _ => MappedFile { path, build_id: Some(vec![9; length]), ..MappedFile::default() },
            };
            let (mut out, mmap) = (Vec::new(), Mmap { pid: 3, length: 4096, is_shared: true, file, ..Mmap::default() });
            Emitter { out: &mut out, sampling: sampling(), time: 55 }.mmap(&mmap);
            let record = Records(&out).next().unwrap();
            assert_eq!(Mmap::read(record.kind, record.misc, record.body), Some(mmap));
            assert_eq!(layouts().origin(record.body).map(|origin| (origin.pid, origin.time)), Some((3, 55)));
        }
    }

    #[test]
    fn a_sample_reads_back_with_or_without_a_stack() {
        for stack in [&[][..], &[7; 16]] {
            let (mut out, origin) = (Vec::new(), Origin { pid: 1, tid: 2, time: 3, cpu: Some(4) });
            RegisterSample { origin, ip: 5, period: 6, registers: &[8, 9], stack }.write(&mut out);
            let record = Records(&out).next().unwrap();
            let sample = layouts().sample(record.misc, record.body).unwrap();
            assert_eq!((sample.tid, sample.time, sample.cpu, sample.ip, sample.period), (2, 3, Some(4), 5, 6));
            assert!(sample.registers.iter().eq([8, 9]) && sample.stack == stack);
        }
    }

    #[test]
    fn noise_is_compressed_into_aligned_records_that_make_one_stream() {
        let noise: Vec<u8> = (0..200_003u64).map(|number| crc32fast::hash(&number.to_ne_bytes()) as u8).collect();
        let mut out = Vec::new();
        Compressor::new(1).unwrap().compress(&noise, &mut out).unwrap();
        assert!(Records(&out).all(|record| record.kind == sideband::COMPRESSED && record.body.len() % 8 == 0));
        let stream: Vec<u8> = Records(&out).flat_map(|record| record.body).copied().collect();
        assert_eq!(zstd::decode_all(&stream[..]).unwrap(), noise);
    }
}
