//! Pieces of machine code that we write into the application or look for in it, and the place of our own code.

use crate::{Addr, Span};
use core::arch::asm;

/// Assembly that zeroes every register but `rdi` and `rsp`.
///
/// A region can copy leftovers of registers into its result, for example as a struct's padding. Starting every call from the
/// same registers makes even those bytes repeat.
#[macro_export]
macro_rules! clear_registers {
    () => {
        ".irp register, eax, ebx, ecx, edx, esi, ebp, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
         xor \\register, \\register
         .endr
         .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
         xorps xmm\\number, xmm\\number
         .endr"
    };
}

/// The instruction that returns from a function.
pub const RETURN: [u8; 1] = [0xc3];
/// The instruction that raises `SIGTRAP`.
pub const BREAKPOINT: [u8; 1] = [0xcc];

/// Stops in the debugger that is attached to this process. Without one, the process gets `SIGTRAP`.
pub fn stop_in_debugger() {
    // SAFETY: The instruction changes no register and no memory.
    unsafe { asm!("int3") };
}

/// The instruction that makes a system call.
pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

/// The machine code of a jump that reaches any address.
pub type Jump = [u8; 13];

/// Returns machine code that jumps to `target` from anywhere.
pub fn jump_to(target: Addr) -> Jump {
    let mut code = [0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3]; // movabs r11, target; jmp r11
    code[2..10].copy_from_slice(&target.0.to_le_bytes());
    code
}

/// The length of a call that names its target.
pub const DIRECT_CALL_BYTES: u64 = 5;

/// Returns the target of the call that ends at `return_address`, if `code` is a call that names one.
pub fn direct_call_target(code: &[u8], return_address: Addr) -> Option<Addr> {
    let distance = i32::from_le_bytes(code.strip_prefix(&[0xe8])?.try_into().ok()?);
    Some(Addr(return_address.0.checked_add_signed(distance.into())?))
}

/// The pages of the executable or library that holds this code, with its constants and variables.
///
/// It is inline so that only the objects that call it refer to the linker's symbols.
#[inline]
pub fn own_object() -> Span {
    let start;
    let end;
    // SAFETY: this only takes the addresses of two symbols that the linker defines.
    unsafe {
        asm!(
            ".hidden __ehdr_start, _end",
            "lea {}, [rip + __ehdr_start]",
            "lea {}, [rip + _end]",
            out(reg) start,
            out(reg) end,
        );
    }
    Span::new(Addr(start), Addr(end)).whole_pages()
}
