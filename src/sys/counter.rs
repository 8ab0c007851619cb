//! One descriptor of `perf_event_open`.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::checked;
use crate::event::Encoding;
use crate::perfdata::Attr;

/// Whose work is counted.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    Everyone,
    /// 0 is the calling thread.
    Thread(u32),
    /// The cgroup's open folder.
    Cgroup(&'a File),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenOptions {
    /// Also count the threads and processes that the owner starts.
    pub inherit: bool,
    pub enable_on_exec: bool,
    /// Read the whole group through its leader.
    pub grouped: bool,
    /// Write a READ record for each inheriting thread as it ends.
    pub report_exits: bool,
    /// Write FORK and COMM records.
    pub report_births: bool,
    /// Write an MMAP record for each mapping of code.
    pub report_code: bool,
    /// Take a sample after this many events. 0 only counts.
    pub sample_period: u64,
}

#[derive(Debug)]
pub struct Counter(File);

fn attributes(encoding: &Encoding, options: OpenOptions, leads: bool) -> perf_event_attr {
    let mut attr = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..Default::default() };
    attr.type_ = encoding.type_id;
    [attr.config, attr.config1, attr.config2, attr.config3, attr.config4] = encoding.config;
    attr.sample_period = options.sample_period;
    attr.bp_type = encoding.breakpoint_access;
    let group = if options.grouped { abi::PERF_FORMAT_GROUP } else { 0 };
    attr.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING | group).into();
    attr.set_exclude_user(encoding.exclude_user.into());
    attr.set_exclude_kernel(encoding.exclude_kernel.into());
    attr.set_exclude_hv(encoding.exclude_hypervisor.into());
    attr.set_exclude_idle(encoding.exclude_idle.into());
    attr.set_exclude_host(encoding.exclude_host.into());
    attr.set_exclude_guest(encoding.exclude_guest.into());
    attr.set_precise_ip(encoding.precise.into());
    attr.set_inherit(options.inherit.into());
    attr.set_inherit_stat(options.report_exits.into());
    attr.set_mmap(options.report_code.into());
    if options.report_births {
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_sample_id_all(1);
        attr.sample_type = abi::PERF_SAMPLE_TIME.into();
    }
    // Members follow their leader, so only it is switched or pinned.
    attr.set_disabled(leads.into());
    attr.set_enable_on_exec((leads && options.enable_on_exec).into());
    attr.set_pinned((leads && encoding.pinned).into());
    attr.set_exclusive((leads && encoding.exclusive).into());
    attr
}

impl Counter {
    /// Opens a counter, which starts disabled. If `cpu` is `None`, it follows its owner to every CPU.
    pub fn open(
        encoding: &Encoding,
        options: OpenOptions,
        owner: Owner,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        Self::open_with(attributes(encoding, options, leader.is_none()), owner, cpu, leader)
    }

    /// The same for an event that takes samples.
    pub fn open_sampler(event: &Attr, owner: Owner, cpu: Option<u32>, leader: Option<&Self>) -> io::Result<Self> {
        let options = OpenOptions { sample_period: event.sample_period, ..OpenOptions::default() };
        let (mut attr, sampling) =
            (attributes(&event.encoding, options, leader.is_none()), event.sampling.unwrap_or_default());
        (0..64).filter(|bit| sampling.flags >> bit & 1 == 1).for_each(|bit| attr._bitfield_1.set_bit(bit, true));
        (attr.sample_type, attr.read_format, attr.clockid) =
            (sampling.sample_type, sampling.read_format, sampling.clock);
        (attr.sample_regs_user, attr.sample_stack_user) = (sampling.user_registers, sampling.user_stack_bytes);
        Self::open_with(attr, owner, cpu, leader)
    }

    fn open_with(mut attr: perf_event_attr, owner: Owner, cpu: Option<u32>, leader: Option<&Self>) -> io::Result<Self> {
        let (pid, flags) = match owner {
            Owner::Everyone => (-1, 0),
            Owner::Thread(id) => (id as i32, 0),
            Owner::Cgroup(folder) => (folder.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
        };
        let (cpu, group) = (cpu.map_or(-1, |cpu| cpu as i32), leader.map_or(-1, |leader| leader.0.as_raw_fd()));
        // SAFETY: `attr` is initialised and as large as its `size` says.
        let fd = checked(unsafe {
            perf_event_open(&mut attr, pid, cpu, group, (flags | abi::PERF_FLAG_FD_CLOEXEC).into())
        })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        checked(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The number that its records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the request writes one 64-bit number.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// Sends its records to the ring of another counter on the same CPU.
    pub fn share_ring_of(&self, other: &Self) -> io::Result<()> {
        // SAFETY: the request takes no pointer.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), other.0.as_raw_fd()) }).map(drop)
    }

    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the kernel only reads the string, which outlives the call.
        checked(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) }).map(drop)
    }

    /// Reads the counter, and returns at most `words` values. `scratch` is reused to avoid an allocation for each read.
    #[inline(always)]
    pub fn read<'a>(&self, words: usize, scratch: &'a mut Vec<u8>) -> io::Result<impl Iterator<Item = u64> + use<'a>> {
        scratch.resize(words * 8, 0);
        let length = (&self.0).read(scratch)?;
        Ok(scratch[..length].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)))
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
