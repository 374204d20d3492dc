//! A thread's registers: as a signal handler finds them, and as a dump stores them.

use super::code::{BREAKPOINT, SYSTEM_CALL};
use super::system_call::signal_return;
use crate::{Addr, Span};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The size of the part of `fxsave`'s area that is the same on every processor.
const SSE_STATE_BYTES: usize = 416;

/// The registers of the code that a signal interrupted. Only the kernel makes one, for a signal handler.
#[repr(transparent)]
pub struct Context(libc::ucontext_t);

impl Context {
    fn register(&self, which: i32) -> u64 {
        self.0.uc_mcontext.gregs[which as usize] as u64
    }

    pub fn instruction(&self) -> Addr {
        Addr(self.register(libc::REG_RIP))
    }

    pub fn stack(&self) -> Addr {
        Addr(self.register(libc::REG_RSP))
    }

    pub fn frame(&self) -> Addr {
        Addr(self.register(libc::REG_RBP))
    }

    pub fn registers(&self) -> Registers {
        // SAFETY: the kernel's frame holds the floating-point state that it points to, and that starts with these bytes.
        let float = unsafe { core::slice::from_raw_parts(self.0.uc_mcontext.fpregs.cast(), SSE_STATE_BYTES) };
        Registers { general: self.0.uc_mcontext.gregs, float: float.to_vec() }
    }

    /// Returns the number and the arguments of the system call that seccomp has trapped.
    pub fn trapped_call(&self) -> (u64, [u64; 6]) {
        let arguments = [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10, libc::REG_R8, libc::REG_R9];
        (self.register(libc::REG_RAX), arguments.map(|which| self.register(which)))
    }

    /// Sets what the trapped call returns. Whoever installs a handler promises that it does this for no other signal.
    pub fn return_from_call(&mut self, result: i64) {
        self.0.uc_mcontext.gregs[libc::REG_RAX as usize] = result;
    }

    /// Has the trapped call made again when the handler returns. The same promise covers this.
    pub fn repeat_call(&mut self) {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] -= SYSTEM_CALL.len() as i64;
    }

    /// Returns the address of the breakpoint that has just raised its signal, if one has.
    pub fn breakpoint(&self) -> Addr {
        self.instruction() - BREAKPOINT.len() as u64
    }

    /// Goes on at that address, where the handler must have put the instruction back.
    pub fn resume_at_breakpoint(&mut self) {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] = self.breakpoint().0 as i64;
    }

    /// Returns the signals that the interrupted code had blocked.
    pub fn blocked_signals(&self) -> u64 {
        // SAFETY: the kernel's mask is the first word of the C library's.
        unsafe { (&raw const self.0.uc_sigmask).cast::<u64>().read() }
    }
}

/// The registers of a thread that has stopped where no vector register wider than SSE's is live.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    general: [i64; 23],
    float: Vec<u8>,
}

impl Registers {
    /// The room that [`Self::write_frame`] needs.
    pub(crate) const FRAME_BYTES: u64 = 4096;
    /// A function may use this many bytes below its stack pointer.
    const RED_ZONE: u64 = 128;

    /// Returns the registers of a thread that is about to call `function`.
    pub fn calling<T>(function: extern "C" fn(&'static T) -> !, argument: &'static T, stack: Span) -> Self {
        const USER_CODE_SEGMENT: i64 = 0x33;
        let mut general = [0; 23];
        general[libc::REG_RIP as usize] = function as usize as i64;
        general[libc::REG_RDI as usize] = Addr::of(argument).0 as i64;
        general[libc::REG_RSP as usize] = stack.end.0 as i64 - 8;
        general[libc::REG_CSGSFS as usize] = USER_CODE_SEGMENT;
        Self { general, float: Vec::new() }
    }

    pub fn instruction(&self) -> Addr {
        Addr(self.general[libc::REG_RIP as usize] as u64)
    }

    /// The bytes of the floating-point and vector registers.
    pub fn float_state(&mut self) -> &mut [u8] {
        &mut self.float
    }

    /// The lowest address of the thread's stack that is in use.
    pub fn stack(&self) -> Addr {
        Addr(self.general[libc::REG_RSP as usize] as u64) - Self::RED_ZONE
    }

    /// Lays out a signal frame that holds these registers, and returns the stack pointer from which a `ret` restores them all.
    ///
    /// # Safety
    /// `page` must be the start of a page of zeros that nothing else uses.
    pub(crate) unsafe fn write_frame(&self, page: Addr, signal_stack: Span, blocked_signals: u64) -> Addr {
        let context = page + 64;
        let return_address = context - 8;
        let float = page + Self::FRAME_BYTES / 2;
        let signal_stack =
            libc::stack_t { ss_sp: signal_stack.start.pointer(), ss_flags: 0, ss_size: signal_stack.len() as usize };
        // SAFETY: all three parts lie within the page and are aligned, and zeros are a valid context.
        unsafe {
            return_address.pointer::<usize>().write(signal_return());
            let frame = &mut *context.pointer::<libc::ucontext_t>();
            frame.uc_stack = signal_stack;
            frame.uc_mcontext.gregs = self.general;
            (&raw mut frame.uc_sigmask).cast::<u64>().write(blocked_signals);
            if self.float.len() == SSE_STATE_BYTES {
                float.pointer::<u8>().copy_from(self.float.as_ptr(), SSE_STATE_BYTES);
                frame.uc_mcontext.fpregs = float.pointer();
            }
        }
        return_address
    }
}
