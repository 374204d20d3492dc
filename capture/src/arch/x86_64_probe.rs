//! The probe for a function whose signature nobody knows.
//!
//! The plugin's probe passes arguments on by their types. This one must pass on every register, since gcc keeps values in the
//! scratch registers that it knows a callee to leave alone. It must also leave the stack pointer where it is, since any number of
//! arguments may lie above the return address. Copying a fixed number of those would break a function that has more.
//!
//! So the probe takes the return address off the stack, keeps it in the thread's [`Call`], and calls the function's moved first
//! instructions from the same depth. For that time `rbx` points to the `Call`, and the unwinding table says so, which lets an
//! exception pass. A recursive entry goes around the probe, so one `Call` for each function is enough.
//!
//! An invocation that comes to the hook has its registers as its *frame* of arguments. That frame and the hook's lie where the
//! function will put its own. The thunk therefore keeps the two words of them that cannot be known, and builds both again afterwards.

use super::HookFrame;
use cere_dumps_format::patch::Patch;
use cere_dumps_format::plan::Switch;
use cere_process::arch::{PatchedFrame, jump_to};
use cere_process::{Addr, Span};
use std::arch::{asm, global_asm};
use std::mem::{MaybeUninit, offset_of};
use std::sync::atomic::AtomicU64;

/// What a thread keeps while it is in a patched function. Only the assembly below uses it.
#[repr(C)]
pub struct Call {
    /// The unwinding table has the offsets of these first two.
    callers_rbx: AtomicU64,
    return_address: AtomicU64,
    /// The address of [`Stub::moved`], by which the rest of the stub is found.
    moved: AtomicU64,
    thunk_return_address: AtomicU64,
    started: AtomicU64,
}

/// Whether a patched probe has called the hook, and not a compiled one.
pub fn is_patched(frame: &HookFrame) -> bool {
    shared_code().contains(frame.thunk)
}

/// Each patched function has one of these, within reach of a 32-bit distance.
#[repr(C, align(64))]
pub struct Stub {
    /// The function's first bytes jump here.
    entry: [u8; 64],
    moved: [u8; 64],
    pub switch: Switch,
    places: ThreadPlaces,
}

/// How far these lie from the thread pointer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadPlaces {
    pub call: u64,
    /// The probe's countdown, which the word that says that the thread is inside follows.
    pub cell: u64,
    pub busy: u64,
}

pub const NEAR_JUMP_BYTES: usize = 5;

fn distance(from: Addr, to: Addr) -> Option<i32> {
    i32::try_from(to.0.wrapping_sub(from.0) as i64).ok()
}

/// Returns the bytes that lead from the start of `function` to its stub, if that is near enough.
pub fn way_to_stub(function: Addr, stub: Addr, is_call: bool) -> Option<[u8; NEAR_JUMP_BYTES]> {
    let [first, second, third, fourth] = distance(function + NEAR_JUMP_BYTES as u64, stub)?.to_le_bytes();
    Some([if is_call { 0xe8 } else { 0xe9 }, first, second, third, fourth])
}

impl Stub {
    /// Makes the stub that is to stand `at` that address. Returns `None` if that is too far from what the `function` refers to.
    pub fn new(at: Addr, function: Addr, patch: &Patch, switch: Switch, places: ThreadPlaces) -> Option<Self> {
        let mut stub = Self { entry: [0xcc; _], moved: [0xcc; _], switch, places };
        let moved = patch.start.placed(function, at + offset_of!(Self, moved) as u64)?;
        stub.moved.get_mut(..moved.len())?.copy_from_slice(&moved);

        let to_moved = |code: &[u8], field_bytes| (offset_of!(Self, moved) - code.len() - field_bytes) as u32;
        let inside = ((places.cell + 4) as u32).to_le_bytes();
        let mut code = vec![0x64, 0x83, 0x3c, 0x25]; // cmp dword ptr fs:[inside], 0
        code.extend(inside);
        code.extend([0, 0x75]); // jne moved
        code.push(to_moved(&code, 1) as u8);
        code.extend([0x64, 0xc7, 0x04, 0x25]); // mov dword ptr fs:[inside], 1
        code.extend(inside);
        code.extend(1u32.to_le_bytes());
        code.extend([0x50, 0x48, 0x8d, 0x05]); // push rax; lea rax, [moved]
        code.extend(to_moved(&code, 4).to_le_bytes());
        code.extend([0xff, 0x25, 0, 0, 0, 0]); // jmp to the address that follows
        code.extend(shared_code().start.0.to_le_bytes());
        stub.entry[..code.len()].copy_from_slice(&code);
        Some(stub)
    }
}

/// The page of the code that all stubs share. It uses nothing else of this library, so a dump can hold it.
pub fn shared_code() -> Span {
    unsafe extern "C" {
        fn cere_probe();
    }
    Span::page_of(Addr::of(cere_probe as *const ()))
}

/// The offset of a field of [`Stub`] from its moved instructions.
macro_rules! in_stub {
    ($($field:tt)+) => {
        offset_of!(Stub, $($field)+) - offset_of!(Stub, moved)
    };
}

global_asm!(
    r#"
    .macro cere_move operation, instruction, register, place
    .ifc \operation, store
    \instruction [rsp + \place], \register
    .else
    \instruction \register, [rsp + \place]
    .endif
    .endm

    // This stores or loads the frame at the stack pointer. The first word is `rbx`.
    .macro cere_registers operation
        .set cere_place, 0
        .irp register, rbx, rcx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
            cere_move \operation, mov, \register, cere_place
            .set cere_place, cere_place + 8
        .endr
        .irp number, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
            cere_move \operation, movups, xmm\number, cere_place
            .set cere_place, cere_place + 16
        .endr
        cere_move \operation, mov, rax, {rax_and_rdx}
        cere_move \operation, mov, rdx, ({rax_and_rdx}+8)
        cere_move \operation, movups, xmm0, {xmm0_and_xmm1}
        cere_move \operation, movups, xmm1, ({xmm0_and_xmm1}+16)
    .endm

    // The table covers only this call. Our frame is empty, and an unwinder knows a frame by its stack pointer. It tells a signal's
    // frame apart, though, and expects of that one an address within the caller's instruction.
    .macro cere_call_function
        .cfi_startproc
        .cfi_signal_frame
        .cfi_def_cfa_offset 0
        // The return address is the value [rbx + 8] - 1, and `rbx` is saved at [rbx].
        .cfi_escape 0x16, 16, 5, 0x73, 8, 0x06, 0x31, 0x1c
        .cfi_escape 0x10, 3, 2, 0x73, 0
        call [rbx + {moved}]
        .cfi_endproc
    .endm

    .pushsection .text.cere_probe, "ax", @progbits
    .balign 4096
    .globl cere_probe
    .hidden cere_probe
    // The stub has pushed `rax`, and pointed it at its moved instructions.
    cere_probe:
        push rbx
        mov rbx, fs:[0]
        add rbx, [rax + {call}]
        mov [rbx + {moved}], rax
        mov rax, [rax + {cell}]
        sub dword ptr fs:[rax], 1
        pop qword ptr [rbx + {callers_rbx}]
        pop rax
        pop qword ptr [rbx + {return_address}]
        jc .Lcere_to_hook
    .Lcere_without_hook:
        cere_call_function
    .Lcere_return:
        push qword ptr [rbx + {return_address}]
        push qword ptr [rbx + {callers_rbx}]
        push rax
        // A coroutine may have moved to another thread, so the cell is found from the call.
        mov rax, [rbx + {moved}]
        sub rbx, [rax + {call}]
        add rbx, [rax + {cell}]
        mov dword ptr [rbx + 4], 0
        pop rax
        pop rbx
        ret

    .Lcere_to_hook:
        // A busy hook would call the thunk without a frame of its own.
        push rax
        mov rax, [rbx + {moved}]
        mov rax, [rax + {busy}]
        cmp qword ptr fs:[rax], 0
        pop rax
        jne .Lcere_without_hook
        sub rsp, {frame_and_return_address}
        cere_registers store
        mov rax, [rbx + {moved}]
        lea rdi, [rax + {switch}]
        mov rsi, rsp
        lea rdx, [rip + .Lcere_thunk]
        call [rax + {hook}]
    .Lcere_from_hook:
        mov rax, [rsp + {x87_count}]
        cmp eax, 1
        jb 3f
        je 2f
        fld tbyte ptr [rsp + {x87} + 16]
    2:  fld tbyte ptr [rsp + {x87}]
    3:  cere_registers load
        add rsp, {frame_and_return_address}
        jmp .Lcere_return

    .balign 16
    .Lcere_thunk:
        mov rbx, [rdi]
        // The function may read these two words as padding, and they differ between the application and a replay.
        mov rax, [rsp]
        mov [rbx + {thunk_return_address}], rax
        mov qword ptr [rsp], 0
        mov rax, [rsp + 8 + {hook_started}]
        mov [rbx + {started}], rax
        mov qword ptr [rsp + 8 + {hook_started}], 0
        mov rsp, rdi
        cere_registers load
        add rsp, {frame_and_return_address}
        cere_call_function
        sub rsp, {frame_and_return_address}
        cere_registers store
        xorps xmm0, xmm0
        movups [rsp + {x87}], xmm0
        movups [rsp + {x87} + 16], xmm0
        // The top of the x87 stack counts down from zero.
        fnstsw ax
        shr eax, 11
        neg eax
        and eax, 7
        cmp eax, 2
        jbe 2f
        xor eax, eax
    2:  mov [rsp + {x87_count}], rax
        cmp eax, 1
        jb 3f
        fstp tbyte ptr [rsp + {x87}]
        je 3f
        fstp tbyte ptr [rsp + {x87} + 16]
        // The registers that the hook has saved are not put back, since all of them are loaded from the frame after it.
    3:  mov rdi, rsp
        lea rax, [rip + .Lcere_from_hook]
        push rax
        sub rsp, {hook_frame_bytes} - 8
        mov rax, [rbx + {moved}]
        add rax, {switch}
        mov [rsp + {hook_switch}], rax
        mov [rsp + {hook_arguments}], rdi
        lea rax, [rip + .Lcere_thunk]
        mov [rsp + {hook_thunk}], rax
        mov rax, [rbx + {started}]
        mov [rsp + {hook_started}], rax
        push qword ptr [rbx + {thunk_return_address}]
        ret
    .balign 4096
    .popsection
    "#,
    call = const in_stub!(places.call),
    cell = const in_stub!(places.cell),
    busy = const in_stub!(places.busy),
    switch = const in_stub!(switch),
    hook = const in_stub!(switch.hook),
    callers_rbx = const offset_of!(Call, callers_rbx),
    return_address = const offset_of!(Call, return_address),
    moved = const offset_of!(Call, moved),
    thunk_return_address = const offset_of!(Call, thunk_return_address),
    started = const offset_of!(Call, started),
    rax_and_rdx = const offset_of!(PatchedFrame, rax_and_rdx),
    xmm0_and_xmm1 = const offset_of!(PatchedFrame, xmm0_and_xmm1),
    x87_count = const offset_of!(PatchedFrame, x87_count),
    x87 = const offset_of!(PatchedFrame, x87),
    frame_and_return_address = const size_of::<PatchedFrame>() + 8,
    hook_frame_bytes = const size_of::<HookFrame>(),
    hook_switch = const offset_of!(HookFrame, switch),
    hook_arguments = const offset_of!(HookFrame, arguments),
    hook_thunk = const offset_of!(HookFrame, thunk),
    hook_started = const offset_of!(HookFrame, started),
);

/// Runs `work`, and then puts back those parts of the vector registers that a frame of arguments lacks. The C library's string
/// functions change them.
pub fn keeping_wide_registers(work: impl FnOnce()) {
    /// These are the upper halves of AVX, and the masks, upper halves and further registers of AVX-512.
    const PARTS: u32 = 0b1110_0100;
    const HEADER: usize = 512;
    #[repr(C, align(64))]
    struct Area([MaybeUninit<u8>; 4096]);

    if !std::is_x86_feature_detected!("avx") {
        return work();
    }
    let mut area = Area([MaybeUninit::uninit(); _]);
    area.0[HEADER..HEADER + 64].fill(MaybeUninit::new(0));
    // SAFETY: a processor with AVX has this instruction, and the area is aligned and has room for these parts.
    unsafe { asm!("xsave [{}]", in(reg) &raw mut area, in("eax") PARTS, in("edx") 0) };
    work();
    // SAFETY: the area is as it was saved, and this library's own code keeps nothing in those parts.
    unsafe { asm!("xrstor [{}]", in(reg) &raw const area, in("eax") PARTS, in("edx") 0) };
}

/// Returns the bytes that make an empty function jump to `target`, if `code` is one and its padding has room for them.
pub fn diverted_empty_function(code: &[u8; 16], target: Addr) -> Option<Vec<u8>> {
    const END_OF_BRANCH: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    const BYTES_OF_PADDING: [u8; 11] = [0x00, 0x0f, 0x1f, 0x2e, 0x40, 0x44, 0x66, 0x80, 0x84, 0x90, 0xcc];
    let body = code.strip_prefix(&END_OF_BRANCH).unwrap_or(code);
    let padding = body.strip_prefix(&[0xc3]).or(body.strip_prefix(&[0xf3, 0xc3]))?;
    padding.iter().all(|byte| BYTES_OF_PADDING.contains(byte)).then(|| jump_to(target).into())
}
