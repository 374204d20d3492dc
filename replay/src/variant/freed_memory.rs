//! Wipes each block that a region frees, during the calls whose memory is compared.
//!
//! What freed memory holds is no result, and it differs between variants. An exception, for one, leaves code addresses
//! there. Our `free` runs on the application's stack and thread-local storage, and must neither wait nor panic.

use crate::libraries::Libraries;
use crate::patch::Patch;
use anyhow::Result;
use cere_process::chunks::{HAS_OWN_MAPPING, HEADER_BYTES, usable_by};
use cere_process::{Addr, ForeignMemory, Lock, Span, SpanSet};

struct Wiper {
    memory: ForeignMemory,
    /// This leads from the C library's `free` to ours.
    patch: Patch,
    /// Only these pages are wiped. A block may also have pages that are not in the dump.
    writable: SpanSet,
    /// A hash of the addresses and sizes of the blocks that have been freed.
    digest: u64,
}

static WIPER: Lock<Option<Wiper>> = Lock::new(None);

fn with_wiper<T>(action: impl FnOnce(&mut Wiper) -> T) -> Option<T> {
    WIPER.try_with(|wiper| wiper.as_mut().map(action))?
}

/// Prepares for [`wipe_during`]. Nothing will be wiped unless the allocator is glibc's, since only its blocks are known
/// here.
pub fn install(memory: ForeignMemory, libraries: &Libraries, writable: SpanSet) -> Result<()> {
    if let Some(free) = libraries.find("__libc_free") {
        let patch = Patch::leading_to(memory, free, wipe_and_free as *const ()).map_err(anyhow::Error::msg)?;
        WIPER.try_with(|wiper| *wiper = Some(Wiper { memory, patch, writable, digest: 0 }));
    }
    Ok(())
}

/// Runs `call`, and returns a digest of the blocks that it has freed.
pub fn wipe_during<T>(call: impl FnOnce() -> Result<T>) -> Result<u64> {
    with_wiper(|wiper| wiper.patch.apply());
    let called = call();
    let digest = with_wiper(|wiper| {
        wiper.patch.remove();
        std::mem::take(&mut wiper.digest)
    });
    called?;
    Ok(digest.unwrap_or_default())
}

impl Wiper {
    fn wipe(&mut self, block: Addr) {
        let header = self.memory.word(block - HEADER_BYTES);
        self.digest = (self.digest.rotate_left(7) ^ block.0).wrapping_mul(header | 1);
        // A block with a mapping of its own is about to be unmapped.
        if header & HAS_OWN_MAPPING == 0 {
            for part in self.writable.within(Span::at(block, usable_by(header))) {
                self.memory.fill(part, 0);
            }
        }
    }
}

extern "C" fn wipe_and_free(block: Addr) {
    let real_free = with_wiper(|wiper| {
        if block != Addr(0) {
            wiper.wipe(block);
        }
        wiper.patch.remove();
        wiper.patch.function
    });
    if let Some(real_free) = real_free {
        // SAFETY: That is the address of the captured C library's `free`, which is whole again.
        unsafe { std::mem::transmute::<u64, extern "C" fn(Addr)>(real_free.0)(block) };
        with_wiper(|wiper| wiper.patch.apply());
    }
}
