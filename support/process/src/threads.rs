//! Stopping threads where they are, and starting them again from their registers in another process.
//!
//! A thread is parked by a signal whose handler waits. The kernel has then put all of the thread's registers on its stack,
//! where another thread can read them. To start a thread from such registers, we lay out the same kind of signal frame and
//! let the new thread return from it.

use crate::arch::{Context, Registers};
use crate::signal::{Held, Info};
use crate::sys::{self, Errno, Result};
use crate::{Access, Addr, Span, heap, raw};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The first of the two signals that glibc keeps for itself. A program cannot block it through the C library.
pub const PARK_SIGNAL: i32 = 32;
/// The most threads that a capture or a replay runs.
pub const MAX_THREADS: usize = 1024;

// A thread goes through these states in order, and then starts again.
const RUNNING: u32 = 0;
const ASKED: u32 = 1;
const PARKED: u32 = 2;
const RELEASED: u32 = 3;

/// The place where one thread waits while it is parked. If it is all zeros, the thread is running.
#[derive(Default)]
#[repr(C)]
pub struct ParkingSpot {
    state: AtomicU32,
    /// The address of the [`Context`] in the handler's frame.
    context: AtomicU64,
}

/// The handler for [`PARK_SIGNAL`]. It must be installed for no other signal.
pub extern "C" fn on_park(_: i32, info: &Info, context: &mut Context) {
    // SAFETY: only `ParkingSpot::ask` queues this signal with a value, which is a `&'static ParkingSpot`.
    let Some(spot) = (unsafe { info.queued_value().pointer::<ParkingSpot>().as_ref() }) else { return };
    spot.context.store(Addr::of(context).0, Relaxed);
    spot.state.store(PARKED, Release);
    while spot.state.load(Acquire) == PARKED {
        futex(&spot.state, libc::FUTEX_WAIT, PARKED);
    }
    spot.state.store(RUNNING, Release);
}

fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as u64;
    // SAFETY: to wait and to wake, the kernel only reads the word.
    let _ = unsafe { sys::call(libc::SYS_futex, [word.as_ptr() as u64, operation, value.into()]) };
}

impl ParkingSpot {
    /// Asks `thread`, to which this spot belongs, to park. It does nothing if the thread is parked or has been asked.
    pub fn ask(&'static self, thread: u64) -> Result<()> {
        self.wait_while(RELEASED);
        if self.state.compare_exchange(RUNNING, ASKED, Relaxed, Relaxed).is_err() {
            return Ok(());
        }
        let info = Info::queued(PARK_SIGNAL, Addr::of(self));
        let arguments = [sys::process_id(), thread, PARK_SIGNAL as u64, &raw const info as u64];
        // SAFETY: the kernel only reads `info`.
        if let Err(errno) = unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, arguments) } {
            self.state.store(RUNNING, Relaxed);
            return Err(errno);
        }
        Ok(())
    }

    /// Waits until a thread that has been asked has parked.
    pub fn wait(&self) {
        self.wait_while(ASKED);
    }

    /// Waits in the same way, and returns the registers of the thread if it is parked.
    ///
    /// # Safety
    /// No other thread may release this one meanwhile.
    pub unsafe fn registers(&self) -> Option<Registers> {
        self.wait();
        if self.state.load(Acquire) != PARKED {
            return None;
        }
        // SAFETY: the handler's frame, which holds the context, stays for as long as its thread is parked.
        let context = unsafe { &*Addr(self.context.load(Relaxed)).pointer::<Context>() };
        Some(context.registers())
    }

    /// Lets the thread run on, if it is parked.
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

/// Starts threads. Each gets its own stack for signal handlers, by which a handler knows which thread it has interrupted.
#[derive(Clone, Copy)]
pub struct Starter {
    signal_stacks: Span,
}

impl Starter {
    const STACK_BYTES: u64 = 256 << 10;

    pub fn new() -> Result<Self> {
        // Each stack is mapped when its thread starts, since all together would count against `ulimit -v`.
        let signal_stacks = heap::reserve_stacks(MAX_THREADS as u64 * Self::STACK_BYTES)?;
        Ok(Self { signal_stacks })
    }

    /// Returns the number that the interrupted thread was started with, or zero for the process's first thread.
    pub fn number_of(self, context: &Context) -> usize {
        let address = Addr::of(context);
        if !self.signal_stacks.contains(address) {
            return 0;
        }
        ((address - self.signal_stacks.start) / Self::STACK_BYTES) as usize
    }

    /// Starts a thread with `number`, which counts from 1, and returns the kernel's id for it.
    ///
    /// # Safety
    /// `registers` and the storage at `thread_pointer` must be those of a thread that this process lacks.
    pub unsafe fn start(
        self,
        number: usize,
        registers: &Registers,
        thread_pointer: Addr,
        blocked_signals: u64,
    ) -> Result<u64> {
        if number >= MAX_THREADS {
            return Err(Errno::EAGAIN);
        }
        let room = Span::at(self.signal_stacks.start + number as u64 * Self::STACK_BYTES, Self::STACK_BYTES);
        raw::occupy(room, Access::READ_WRITE)?;
        // The frame lies below the signal stack, because the kernel refuses to install a stack that the thread is on.
        let signal_stack = Span::new(room.start + Registers::FRAME_BYTES, room.end);
        let shared = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_SYSVSEM;
        let flags = (shared | libc::CLONE_THREAD | libc::CLONE_SETTLS) as u64;
        // No signal may reach the thread before it has that stack.
        let _held = Held::all();
        // SAFETY: the frame's page has just been mapped. The new thread returns from the call into that frame, and the caller
        // vouches for what it then runs.
        unsafe {
            let stack = registers.write_frame(room.start, signal_stack, blocked_signals);
            sys::call(libc::SYS_clone, [flags, stack.0, 0, 0, thread_pointer.0])
        }
    }
}
