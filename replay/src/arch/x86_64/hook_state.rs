//! The state that the hook for a slice's steps shares with the loader.

use std::sync::atomic::{AtomicI64, AtomicU64};

/// What the hook works with. A step starts with every register cleared, so all of it is in memory.
#[repr(C)]
pub struct HookState {
    /// The address of a byte that is not zero while a step runs. It lies in the first 2 GiB, so a detour needs no register to read it.
    pub is_in_step: AtomicU64,
    /// The address of the word that the first step must clear, so that later ones come to the hook.
    pub busy: AtomicU64,
    /// The room that a step's thunk needs between itself and the probe. Only a patched one needs any.
    pub room_for_thunk: AtomicU64,
    /// A table with a `Callee` for each region of steps. While this is zero, all steps go through their thunks.
    pub callees: AtomicU64,
    /// The entry of that table for the present step.
    pub(super) callee: AtomicU64,
    /// Where the next `LoggedStep` goes, and where the log ends. The slice is over when the log is full.
    pub next_entry: AtomicU64,
    pub log_end: AtomicU64,
    /// A list of pairs, each a thunk of the application and the one to call in its place. It ends in a zero.
    pub thunks: AtomicU64,
    /// The top of the stack that steps run on. While this is zero, they stay on the application's.
    pub step_stack: AtomicU64,
    /// The cycles that the loader's answers to system calls have added so far.
    pub delay: AtomicI64,
    /// A table with `ARGUMENT_WORDS` words for each region, which get the arguments of its last step. While this is zero,
    /// they are not kept.
    pub arguments: AtomicU64,
    /// The hook's frame for the present step, or for the last one.
    pub frame: AtomicU64,
    pub(super) thunk: AtomicU64,
    pub(super) started: AtomicU64,
    pub(super) return_address: AtomicU64,
}

// SAFETY: Zeros are valid in every field.
pub static HOOK_STATE: HookState = unsafe { std::mem::zeroed() };
