//! The caches of this machine.

use super::{Error, ErrorKind};
use crate::machine::{CacheType, Machine, Parts};

/// What a cache holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheKind {
    /// Data only.
    Data,
    /// Code only.
    Instruction,
    /// Both.
    Unified,
}

/// One cache instance. What the kernel does not report is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// 1 is nearest to the core.
    pub level: u8,
    /// What it holds.
    pub kind: Option<CacheKind>,
    /// The kernel's instance ID, which is unique within a level and kind.
    pub id: Option<u32>,
    /// The online CPUs that share it, in order. Never empty. Where the kernel does not say, one core is assumed.
    pub cpus: Vec<u32>,
    /// In bytes.
    pub size: Option<u64>,
    /// In bytes.
    pub line_size: Option<u32>,
}

/// Each cache instance of this machine, once. Some virtual machines describe none.
///
/// ```
/// for cache in percache::caches()? {
///     println!("L{} of {:?} bytes, shared by CPUs {:?}", cache.level, cache.size, cache.cpus);
///     assert!(!cache.cpus.is_empty());
/// }
/// # Ok::<(), percache::Error>(())
/// ```
///
/// # Errors
///
/// If sysfs does not list the CPUs.
pub fn caches() -> Result<Vec<Cache>, Error> {
    let topology =
        Machine::local(|| None).topology(Parts::ALL).map_err(|error| Error::new(ErrorKind::NoTopology, error))?;
    let caches = topology.caches.iter().map(|cache| Cache {
        level: cache.level,
        kind: cache.kind.map(|kind| match kind {
            CacheType::Data => CacheKind::Data,
            CacheType::Instruction => CacheKind::Instruction,
            CacheType::Unified => CacheKind::Unified,
        }),
        id: cache.id,
        cpus: cache.cpus.iter().collect(),
        size: cache.geometry.size,
        line_size: cache.geometry.line_size,
    });
    Ok(caches.collect())
}
