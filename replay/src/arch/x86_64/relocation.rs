//! The ELF relocations of x86-64 that compiled variants use.

use cere_process::Addr;
use object::elf;

/// The room that each symbol's [`slot`] takes.
pub const SLOT_BYTES: u64 = 16;
/// Where in a slot its jump starts.
const JUMP_OFFSET: u64 = 8;

/// Returns a slot's bytes: a symbol's address, as in a linker's GOT, and then code that jumps there, as in its PLT.
pub fn slot(target: Addr) -> [u8; 14] {
    let mut slot = [0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0x25, 0xf2, 0xff, 0xff, 0xff]; // jmp [rip - 14]
    slot[..JUMP_OFFSET as usize].copy_from_slice(&target.0.to_le_bytes());
    slot
}

/// Whether a relocation of this kind only calls its symbol, so that nobody sees the address.
pub fn is_call(kind: elf::RelocationType) -> bool {
    kind == elf::R_X86_64_PLT32
}

/// A place in an object that refers to a symbol.
pub struct Fixup {
    pub at: Addr,
    /// The symbol's address, or a thread-local variable's distance from the thread pointer.
    pub target: Addr,
    /// The address of the symbol's [`slot`].
    pub slot: Addr,
    /// The address of the first slot, which stands for the start of the GOT.
    pub table: Addr,
    pub addend: i64,
}

impl Fixup {
    /// Returns the value to store, and how many of its bytes. Returns `None` if it does not fit, or if the kind is
    /// unknown.
    pub fn resolve(&self, kind: elf::RelocationType) -> Option<(i64, usize)> {
        let distance = |target: Addr, origin: Addr| target.0 as i64 + self.addend - origin.0 as i64;
        let in_4_bytes = |value: i64| i32::try_from(value).is_ok().then_some((value, 4));
        let in_8_bytes = |value: i64| Some((value, 8));
        match kind {
            elf::R_X86_64_64 => in_8_bytes(distance(self.target, Addr(0))),
            elf::R_X86_64_32 | elf::R_X86_64_32S | elf::R_X86_64_TPOFF32 => in_4_bytes(distance(self.target, Addr(0))),
            elf::R_X86_64_PC32 | elf::R_X86_64_GOTPC32 => in_4_bytes(distance(self.target, self.at)),
            elf::R_X86_64_PC64 | elf::R_X86_64_GOTPC64 => in_8_bytes(distance(self.target, self.at)),
            elf::R_X86_64_PLT32 => {
                let direct = in_4_bytes(distance(self.target, self.at));
                let through_slot = in_4_bytes(distance(self.slot + JUMP_OFFSET, self.at));
                direct.or(through_slot)
            }
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX | elf::R_X86_64_GOTTPOFF => {
                in_4_bytes(distance(self.slot, self.at))
            }
            elf::R_X86_64_GOTOFF64 => in_8_bytes(distance(self.target, self.table)),
            elf::R_X86_64_GOT64 => in_8_bytes(distance(self.slot, self.table)),
            _ => None,
        }
    }
}
