//! The x86-64 processor, under Linux and glibc.

mod cache;
mod clock;
mod code;
mod features;
mod float;
mod patched_frame;
mod registers;
mod system_call;
mod thread;

pub use cache::{CACHE_LINE, core_cache_bytes, finish_evictions, shared_cache_bytes};
pub(crate) use cache::{evict_lines, load_lines};
pub use clock::{clock, clock_cycles, crowding};
pub use code::{
    BREAKPOINT, DIRECT_CALL_BYTES, Jump, RETURN, SYSTEM_CALL, direct_call_target, jump_to, own_object, stop_in_debugger,
};
pub use features::Features;
pub use float::{FloatControl, Rounding};
pub use patched_frame::PatchedFrame;
pub use registers::{Context, Registers};
pub use system_call::own_calls;
pub(crate) use system_call::{AUDIT_ARCHITECTURE, signal_return, system_call, system_call_site};
pub use thread::{BorrowedThread, RSEQ_SIGNATURE, THREAD_HAS_COMPANY, THREAD_ID, THREAD_STORAGE_LIST, thread_pointer};
