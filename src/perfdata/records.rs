//! The records in which `stat record` stores counts, and the helper that frames every record.

use super::bytes::{Cursor, Put};
use super::{MAX_BODY_BYTES, RECORD_HEADER_BYTES};
use crate::machine::{CpuSet, MAX_CPU};

pub const SAMPLE: u32 = 9;
pub const ATTR: u32 = 64;
pub const TRACING_DATA: u32 = 66;
pub const AUXTRACE: u32 = 71;
pub const THREAD_MAP: u32 = 73;
pub const CPU_MAP: u32 = 74;
pub const STAT_CONFIG: u32 = 75;
pub const STAT: u32 = 76;
pub const STAT_ROUND: u32 = 77;
pub const EVENT_UPDATE: u32 = 78;
pub const FEATURE: u32 = 80;

/// Returns how many bytes of data follow a record without being counted in its size. Only two kinds have any.
pub(super) fn trailing_bytes(kind: u32, body: &[u8]) -> u64 {
    match kind {
        TRACING_DATA => Cursor(body).u32().map_or(0, u64::from),
        AUXTRACE => Cursor(body).u64().unwrap_or(0),
        _ => 0,
    }
}

/// Adds a record, padded to 8 bytes. A body that is too long is cut.
pub fn put_record(out: &mut Vec<u8>, kind: u32, body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) {
    let start = out.len();
    body(out.u32(kind).u32(0));
    let size = (out.len() - start).next_multiple_of(8).min(RECORD_HEADER_BYTES + MAX_BODY_BYTES);
    out.resize(start + size, 0);
    out[start + 6..start + 8].copy_from_slice(&(size as u16).to_ne_bytes());
}

/// One counter's totals since the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: u64,
    pub cpu: Option<u32>,
    /// A position in the thread map.
    pub thread: u32,
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Stat {
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (id, cpu, thread) = (cursor.u64()?, cursor.u32()?, cursor.u32()?);
        Some(Self {
            id,
            cpu: (cpu != u32::MAX).then_some(cpu),
            thread,
            value: cursor.u64()?,
            enabled: cursor.u64()?,
            running: cursor.u64()?,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_record(out, STAT, |out| {
            out.u64(self.id)
                .u32(self.cpu.unwrap_or(u32::MAX))
                .u32(self.thread)
                .u64(self.value)
                .u64(self.enabled)
                .u64(self.running)
        });
    }
}

/// Ends a set of [`Stat`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round<'a> {
    pub is_final: bool,
    pub time: u64,
    /// Text that perf does not read.
    pub trailer: &'a [u8],
}

impl<'a> Round<'a> {
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        Some(Self {
            is_final: cursor.u64()? == 1,
            time: cursor.u64()?,
            trailer: cursor.0.split(|&byte| byte == 0).next()?,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_record(out, STAT_ROUND, |out| out.u64(self.is_final.into()).u64(self.time).bytes(self.trailer));
    }
}

/// Tags and their values.
pub struct StatConfig(pub Vec<(u64, u64)>);

impl StatConfig {
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        (0..cursor.u64()?).map(|_| cursor.u64().zip(cursor.u64())).collect::<Option<_>>().map(Self)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_record(out, STAT_CONFIG, |out| {
            self.0.iter().fold(out.u64(self.0.len() as u64), |out, &(tag, value)| out.u64(tag).u64(value))
        });
    }
}

/// IDs and names. Empty when CPUs were counted.
pub struct ThreadMap(pub Vec<(u32, String)>);

impl ThreadMap {
    const NAME_BYTES: usize = 16;

    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let threads: Vec<_> =
            (0..cursor.u64()?).map(|_| cursor.u64().zip(cursor.text(Self::NAME_BYTES))).collect::<Option<_>>()?;
        Some(Self(threads.into_iter().filter_map(|(id, name)| Some((i32::try_from(id).ok()? as u32, name))).collect()))
    }

    /// One record has room for 2,729 threads.
    pub fn write(&self, out: &mut Vec<u8>) {
        let entries = self
            .0
            .iter()
            .map(|(id, name)| (u64::from(*id), name.as_str()))
            .take((MAX_BODY_BYTES - 8) / (8 + Self::NAME_BYTES));
        let entries: Vec<_> = if self.0.is_empty() { vec![(u64::MAX, "")] } else { entries.collect() };
        put_record(out, THREAD_MAP, |out| {
            entries
                .iter()
                .fold(out.u64(entries.len() as u64), |out, (id, name)| out.u64(*id).text(name, Self::NAME_BYTES))
        });
    }
}

/// Empty for "any CPU".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuMap(pub CpuSet);

impl CpuMap {
    const LIST: u16 = 0;
    const MASK: u16 = 1;
    const RANGE: u16 = 2;

    pub fn read(body: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (form, count) = (cursor.u16()?, cursor.u16()?);
        let cpus: Vec<u32> = match form {
            Self::LIST => (0..count).map(|_| cursor.u16().map(u32::from)).collect::<Option<_>>()?,
            Self::RANGE => (cursor.u16()?.into()..=cursor.u16()?.into()).collect(),
            Self::MASK => {
                let width = if cursor.u16()? == 4 { 32 } else { 64 };
                let words: Vec<u64> = match width {
                    32 => (0..count).map(|_| cursor.u32().map(u64::from)).collect::<Option<_>>()?,
                    _ => cursor.take(4).and_then(|_| (0..count).map(|_| cursor.u64()).collect())?,
                };
                (0..words.len() as u32 * width)
                    .filter(|cpu| words[(cpu / width) as usize] >> (cpu % width) & 1 == 1)
                    .collect()
            }
            _ => return None,
        };
        Some(Self(cpus.into_iter().filter(|&cpu| cpu <= MAX_CPU).collect()))
    }

    fn put<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let cpus: Vec<u16> =
            if self.0.is_empty() { vec![u16::MAX] } else { self.0.iter().map(|cpu| cpu as u16).collect() };
        cpus.iter().fold(out.u16(Self::LIST).u16(cpus.len() as u16), |out, &cpu| out.u16(cpu))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_record(out, CPU_MAP, |out| self.put(out));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Unit(String),
    Scale(f64),
    Name(String),
    Cpus(CpuMap),
}

impl Update {
    /// With the ID of one of the event's counters.
    pub fn read(body: &[u8]) -> Option<(u64, Self)> {
        let mut cursor = Cursor(body);
        let (kind, id) = (cursor.u64()?, cursor.u64()?);
        let update = match kind {
            0 => Self::Unit(cursor.text(cursor.0.len())?),
            1 => Self::Scale(Some(f64::from_bits(cursor.u64()?)).filter(|scale| scale.is_finite())?),
            2 => Self::Name(cursor.text(cursor.0.len())?),
            3 => Self::Cpus(CpuMap::read(cursor.0)?),
            _ => return None,
        };
        Some((id, update))
    }

    pub fn write(&self, id: u64, out: &mut Vec<u8>) {
        // perf takes the record to be at least as large as its largest fixed form.
        let room = |text: &str| (text.len() + 1).clamp(24, MAX_BODY_BYTES - 16);
        put_record(out, EVENT_UPDATE, |out| match self {
            Self::Unit(unit) => out.u64(0).u64(id).text(unit, room(unit)),
            Self::Scale(scale) => out.u64(1).u64(id).u64(scale.to_bits()).u64(0).u64(0),
            Self::Name(name) => out.u64(2).u64(id).text(name, room(name)),
            Self::Cpus(cpus) => cpus.put(out.u64(3).u64(id)).u64(0).u64(0),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::bytes::built;
    use super::*;

    #[test]
    fn all_four_forms_of_cpu_map_are_read() {
        let read = |body: Vec<u8>| CpuMap::read(&body).unwrap().0.to_string();
        assert_eq!(read(built(|out| CpuMap("1,4-5".parse().unwrap()).put(out))), "1,4-5");
        assert_eq!(read(built(|out| CpuMap::default().put(out))), "");
        assert_eq!(read(built(|out| out.u16(2).u16(0).u16(3).u16(9))), "3-9");
        assert_eq!(read(built(|out| out.u16(1).u16(2).u16(4).u32(0b110).u32(1))), "1-2,32");
        assert_eq!(read(built(|out| out.u16(1).u16(2).u16(8).u32(0).u64(1 << 40).u64(1))), "40,64");
    }
}
