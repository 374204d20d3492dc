//! Marks in the stream of instructions, which tell a tool that counts instructions where to start and to stop.

use cere_process::Addr;
use cere_replay_protocol::MARKERS;
use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Expands to the assembly of Intel's `__SSC_MARK`, which does nothing unless a tool is watching.
macro_rules! mark {
    ($tag:literal) => {
        concat!("mov ebx, ", $tag, "\n .byte 0x64, 0x67, 0x90")
    };
}

pub fn mark<const TAG: u32>() {
    // SAFETY: The code restores the one register that it uses.
    unsafe {
        asm!("mov rcx, rbx", mark!("{tag}"), "mov rbx, rcx", tag = const TAG, out("rcx") _, options(nomem, nostack))
    }
}

/// The region must find the stack as the application left it, so the thunk keeps its two words here.
static MARKED_THUNK: AtomicU64 = AtomicU64::new(0);
static RETURN_ADDRESS: AtomicU64 = AtomicU64::new(0);

/// Returns a thunk that calls `thunk` between two marks, from the same registers and the same depth of stack.
pub fn between_marks(thunk: Addr) -> Addr {
    #[unsafe(naked)]
    unsafe extern "C" fn marked() {
        naked_asm!(
            "pop qword ptr [rip + {return_address}]",
            mark!("{start}"),
            "mov ebx, 0",
            "call [rip + {thunk}]",
            mark!("{stop}"),
            "jmp [rip + {return_address}]",
            return_address = sym RETURN_ADDRESS,
            thunk = sym MARKED_THUNK,
            start = const MARKERS[0],
            stop = const MARKERS[1],
        )
    }
    MARKED_THUNK.store(thunk.0, Relaxed);
    Addr::of(marked as *const ())
}
