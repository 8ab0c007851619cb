//! The registers of a stopped thread, on each architecture.

pub use self::own::MASK;
use crate::sys::ptrace::{self, RegisterFile};

pub struct Stopped {
    thread: u32,
    file: RegisterFile,
}

impl Stopped {
    /// `None` for a 32-bit program, or a thread that has been killed.
    pub fn read(thread: u32) -> Option<Self> {
        let mut file = [0; _];
        (ptrace::registers(thread, &mut file).ok()?.len() == own::WORDS).then_some(Self { thread, file })
    }
}

#[cfg(target_arch = "x86_64")]
mod own {
    use super::Stopped;
    use crate::collect::sampling::registers;
    use crate::sys::ptrace;

    /// perf's register FS is never filled in on x86-64, so percache puts the base of that segment there.
    pub const MASK: u64 = registers::MASK.unwrap() | 1 << 14;
    /// In the order of the mask's bits.
    const SAMPLED: [i32; MASK.count_ones() as usize] = {
        use libc::*;
        [RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, RIP, EFLAGS, FS_BASE, R8, R9, R10, R11, R12, R13, R14, R15]
    };
    pub const WORDS: usize = size_of::<libc::user_regs_struct>() / 8;
    /// Asks the kernel to run the call again, unless a signal handler runs first.
    const RESTART_UNLESS_HANDLED: i64 = -514;
    /// The system calls that fail with EINTR at any stop, before they have done anything: waits, and sockets with a timeout.
    const CUT_SHORT: [i64; 23] = {
        use libc::*;
        const SYS_IO_PGETEVENTS: i64 = 333;
        [
            SYS_epoll_wait,
            SYS_epoll_pwait,
            SYS_epoll_pwait2,
            SYS_rt_sigtimedwait,
            SYS_semop,
            SYS_semtimedop,
            SYS_io_getevents,
            SYS_IO_PGETEVENTS,
            SYS_io_uring_enter,
            SYS_read,
            SYS_readv,
            SYS_recvfrom,
            SYS_recvmsg,
            SYS_recvmmsg,
            SYS_write,
            SYS_writev,
            SYS_sendto,
            SYS_sendmsg,
            SYS_sendmmsg,
            SYS_sendfile,
            SYS_accept,
            SYS_accept4,
            SYS_connect,
        ]
    };

    impl Stopped {
        fn get(&self, register: i32) -> u64 {
            self.file[register as usize]
        }

        pub fn ip_and_stack(&self) -> (u64, u64) {
            (self.get(libc::RIP), self.get(libc::RSP))
        }

        pub fn sampled(&self) -> Vec<u64> {
            SAMPLED.map(|register| self.get(register)).to_vec()
        }

        pub fn is_in_system_call(&self) -> bool {
            self.get(libc::ORIG_RAX) as i64 >= 0
        }

        /// Keeps the program from seeing an EINTR that it would not have seen untraced.
        pub fn restart_interrupted_call(&mut self) {
            let (call, result) = (self.get(libc::ORIG_RAX) as i64, self.get(libc::RAX) as i64);
            if result == -i64::from(libc::EINTR) && CUT_SHORT.contains(&call) {
                self.file[libc::RAX as usize] = RESTART_UNLESS_HANDLED as u64;
                let _ = ptrace::set_registers(self.thread, &mut self.file[..WORDS]);
            }
        }
    }
}

/// For arm64. No other architecture gets as far as tracing.
#[cfg(not(target_arch = "x86_64"))]
mod own {
    use super::Stopped;
    use crate::sys::ptrace;

    pub const MASK: u64 = (1 << 33) - 1;
    const SP: usize = 31;
    const PC: usize = 32;
    pub const WORDS: usize = 34;

    impl Stopped {
        pub fn ip_and_stack(&self) -> (u64, u64) {
            (self.file[PC], self.file[SP])
        }

        pub fn sampled(&self) -> Vec<u64> {
            self.file[..=PC].to_vec()
        }

        /// The kernel has forgotten the call by now, and left the thread just after it, or on it to run it again.
        pub fn is_in_system_call(&self) -> bool {
            const SVC: [u8; 4] = 0xd400_0001u32.to_le_bytes();
            ptrace::read_memory(self.thread, self.file[PC].wrapping_sub(4), &mut [0; 8]).as_chunks().0.contains(&SVC)
        }

        /// Here the result has overwritten the first argument, so no call can be run again.
        pub fn restart_interrupted_call(&mut self) {}
    }
}
