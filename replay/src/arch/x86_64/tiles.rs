//! The tile registers of Intel's AMX, which Linux gives only to a process that has asked for them.

use cere_process::sys;

/// Asks for the tile registers on behalf of the region, for all threads of this process.
///
/// An application asks once, long before its region, and the permission is in no dump. It costs nothing until a tile is
/// used. A kernel or a processor without AMX refuses, which matters only to a region that could not run there anyway.
pub fn allow_optional_registers() {
    const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;
    const XFEATURE_XTILEDATA: u64 = 18;
    // SAFETY: The call takes no memory.
    let _ = unsafe { sys::call(libc::SYS_arch_prctl, [ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA]) };
}
