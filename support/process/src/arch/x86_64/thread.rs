//! The thread pointer, and what glibc keeps around it.

use super::system_call::system_call;
use crate::Addr;
use core::arch::asm;
use syscalls::Errno;

/// The signature with which glibc registers its restartable sequences.
pub const RSEQ_SIGNATURE: u64 = 0x5305_3053;

/// The offset in glibc's thread control block of the pointer to the thread's list of storage blocks, the DTV.
pub const THREAD_STORAGE_LIST: u64 = 0x8;
/// The offset in that block of the flag that says that the process has several threads.
pub const THREAD_HAS_COMPANY: u64 = 0x18;
/// The offset in that block of the kernel's id for the thread.
pub const THREAD_ID: u64 = 0x2d0;

/// The address of this thread's control block, from which thread-local storage is addressed.
pub fn thread_pointer() -> Addr {
    let pointer;
    // SAFETY: the ABI keeps the block's own address in its first word.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    Addr(pointer)
}

/// While this lives, the calling thread runs with another thread's local storage.
pub struct BorrowedThread {
    own_pointer: Addr,
}

impl BorrowedThread {
    /// # Safety
    /// Until the result is dropped, no Rust code and no C library of ours may use thread-local storage or `errno`. It must be
    /// dropped on the calling thread.
    pub unsafe fn enter(pointer: Addr) -> Result<Self, Errno> {
        let own_pointer = thread_pointer();
        // SAFETY: the caller promises that nothing of ours follows the new pointer.
        unsafe { set_thread_pointer(pointer) }?;
        Ok(Self { own_pointer })
    }
}

impl Drop for BorrowedThread {
    fn drop(&mut self) {
        // SAFETY: this is the pointer that the thread had before.
        let _ = unsafe { set_thread_pointer(self.own_pointer) };
    }
}

/// # Safety
/// Whatever uses thread-local storage from now on must find its own at `pointer`.
unsafe fn set_thread_pointer(pointer: Addr) -> Result<u64, Errno> {
    const ARCH_SET_FS: u64 = 0x1002;
    // SAFETY: the caller's promise covers the call's only effect.
    unsafe { system_call(libc::SYS_arch_prctl, &[ARCH_SET_FS, pointer.0, 0, 0, 0, 0]) }
}
