//! Stopping threads where they are, and starting them again from their registers in another process.

use crate::arch::{Context, Registers};
use crate::signal::Info;
use crate::sys::{self, Errno, Result};
use crate::{Access, Addr, ForeignMemory, Span, heap};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The first of the two signals that glibc keeps for itself. Through the C library, a program cannot block it.
pub const PARK_SIGNAL: i32 = 32;
/// The most threads that a capture or a replay runs.
pub const MAX_THREADS: usize = 1024;

const RUNNING: u32 = 0;
const ASKED: u32 = 1;
const PARKED: u32 = 2;
const RELEASED: u32 = 3;

/// Where one thread waits while it is parked. All zeros is a running thread.
#[derive(Default)]
#[repr(C)]
pub struct Berth {
    state: AtomicU32,
    context: AtomicU64,
}

/// The handler for [`PARK_SIGNAL`].
pub extern "C" fn on_park(_: i32, info: &Info, context: &mut Context) {
    // SAFETY: only `Berth::ask` queues this signal with a value, and the berth outlives its thread's stay.
    let Some(berth) = (unsafe { info.queued_value().pointer::<Berth>().as_ref() }) else { return };
    berth.context.store(Addr::of(context).0, Relaxed);
    berth.state.store(PARKED, Release);
    while berth.state.load(Acquire) == PARKED {
        futex(&berth.state, libc::FUTEX_WAIT, PARKED);
    }
    berth.state.store(RUNNING, Release);
}

fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as u64;
    // SAFETY: the kernel only reads the word.
    let _ = unsafe { sys::call(libc::SYS_futex, [word.as_ptr() as u64, operation, value.into()]) };
}

impl Berth {
    /// Asks `thread`, whose berth this is, to park. Does nothing if it has.
    pub fn ask(&self, thread: u64) -> Result<()> {
        self.wait_while(RELEASED);
        if self.state.compare_exchange(RUNNING, ASKED, Relaxed, Relaxed).is_err() {
            return Ok(());
        }
        let mut info = [0u64; 16];
        (info[0], info[1], info[3]) = (PARK_SIGNAL as u64, u64::from(libc::SI_QUEUE as u32), Addr::of(self).0);
        let arguments = [sys::process_id(), thread, PARK_SIGNAL as u64, info.as_ptr() as u64];
        // SAFETY: the kernel reads a `siginfo_t`, which the array spells out.
        let sent = unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, arguments) };
        sent.map(drop).inspect_err(|_| self.state.store(RUNNING, Relaxed))
    }

    /// After [`Self::ask`]: waits until the thread has parked.
    pub fn wait(&self) {
        self.wait_while(ASKED);
    }

    /// The same, and returns where it was.
    pub fn registers(&self) -> Option<Registers> {
        self.wait();
        let context = Addr(self.context.load(Relaxed)).pointer::<Context>();
        // SAFETY: the handler's frame, with the context, stays for as long as its thread is parked.
        (self.state.load(Acquire) == PARKED).then(|| unsafe { &*context }.registers())
    }

    pub fn release(&self) {
        if self.state.compare_exchange(PARKED, RELEASED, Release, Relaxed).is_ok() {
            futex(&self.state, libc::FUTEX_WAKE, 1);
        }
    }

    fn wait_while(&self, state: u32) {
        while self.state.load(Acquire) == state {
            sys::give_way();
        }
    }
}

/// Starts threads. Each has a stack for its signal handlers, by which a handler knows whom it has interrupted.
#[derive(Clone, Copy)]
pub struct Starter(Span);

impl Starter {
    const STACK_BYTES: u64 = 256 << 10;

    pub fn new() -> Result<Self> {
        // Each stack is mapped when its thread starts, since all together would count against `ulimit -v`.
        heap::reserve(Span::at(Addr(0), MAX_THREADS as u64 * Self::STACK_BYTES)).map(Self)
    }

    /// The number that the interrupted thread was started with. Zero for the process's first.
    pub fn number_of(self, context: &Context) -> usize {
        let at = Addr::of(context);
        if self.0.contains(at) { ((at - self.0.start) / Self::STACK_BYTES) as usize } else { 0 }
    }

    /// Starts thread `number`, from 1, and returns its id.
    ///
    /// # Safety
    /// `registers` and the storage at `pointer` are those of a thread that this process lacks, and each number is used once.
    pub unsafe fn start(self, number: usize, registers: &Registers, pointer: Addr, blocked: u64) -> Result<u64> {
        if number >= MAX_THREADS {
            return Err(Errno::EAGAIN);
        }
        let handlers = Span::at(self.0.start + number as u64 * Self::STACK_BYTES, Self::STACK_BYTES);
        // SAFETY: `new` has set these addresses aside, and they are this number's alone.
        unsafe { ForeignMemory::claim() }.occupy(handlers, Access::READ_WRITE)?;
        // The frame lies below the handlers' stack: the kernel refuses to change a stack that the thread is on.
        let (frame, rest) = (handlers.start, Span::new(handlers.start + Registers::FRAME_BYTES, handlers.end));
        let shared = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_SYSVSEM;
        let flags = (shared | libc::CLONE_THREAD | libc::CLONE_SETTLS) as u64;
        // No signal may reach the thread before it has that stack.
        let _held = crate::signal::Held::all();
        // SAFETY: the frame's memory is this number's alone. The new thread returns from the call into that frame, and
        // the caller vouches for what it then runs.
        unsafe {
            let stack = registers.write_frame(frame, rest, blocked);
            sys::call(libc::SYS_clone, [flags, stack.0, 0, 0, pointer.0])
        }
    }
}
