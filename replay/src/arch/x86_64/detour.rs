//! The jumps by which old functions lead to new ones.

use super::HOOK_STATE;
use cere_process::Addr;
use std::sync::atomic::Ordering::Relaxed;

/// The room that a [`detour`] takes.
pub const DETOUR_BYTES: u64 = 64;
const SHORT_JUMP: u8 = 0xe9;

/// Returns an instruction that ends in the distance to `to`, or `None` if that would not reach.
fn branch(opcode: &[u8], at: Addr, to: Addr) -> Option<Vec<u8>> {
    let distance = i32::try_from(to.0 as i64 - (at.0 as i64 + opcode.len() as i64 + 4)).ok()?;
    Some([opcode, &distance.to_le_bytes()].concat())
}

/// Returns a jump of five bytes, or `None` if it would not reach.
pub fn short_jump(at: Addr, to: Addr) -> Option<Vec<u8>> {
    branch(&[SHORT_JUMP], at, to)
}

/// Returns where the `code` at that address jumps to, if it starts with such a jump.
pub fn target_of_short_jump(code: &[u8], at: Addr) -> Option<Addr> {
    let distance = i32::from_le_bytes(*code.strip_prefix(&[SHORT_JUMP])?.first_chunk()?);
    Some(Addr((at.0 + 5).wrapping_add_signed(distance.into())))
}

/// Returns code for the address `at`, which goes to the `new` function within a step. Otherwise it goes on with the code that
/// `old` makes for the address that it is given. It changes no register, since gcc keeps values in those that a callee leaves alone.
pub fn detour(at: Addr, new: Addr, old: impl FnOnce(Addr) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let mut code = vec![0x80, 0x3c, 0x25]; // cmp byte ptr [is_in_step], 0
    code.extend((HOOK_STATE.is_in_step.load(Relaxed) as u32).to_le_bytes());
    code.push(0);
    code.extend(branch(&[0x0f, 0x85], at + code.len() as u64, new)?); // jne new
    code.extend(old(at + code.len() as u64)?);
    (code.len() as u64 <= DETOUR_BYTES).then_some(code)
}
