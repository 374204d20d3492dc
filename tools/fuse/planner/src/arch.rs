//! What fused code spends on telling its sides apart, in bytes of x86-64.

/// A jump.
pub const JUMP: i32 = 2;
/// Testing the selector, and jumping on it.
pub const GUARD: i32 = 5;
/// Testing the selector, and a conditional move.
pub const SELECT: i32 = 7;
/// Two arms that leave their values in one register.
pub const JOIN: i32 = 2;
/// Keeping a branch's condition in a register.
pub const KEPT_CONDITION: i32 = 4;
/// Setting a flag on the way into each side, and keeping it.
pub const KEPT_FLAG: i32 = 7;
/// What each test of the selector, and each pair of blocks, tends to cost beyond all that: moves, spills, long jumps.
pub const TEST_SLACK: i32 = 2;
pub const PAIR_SLACK: i32 = 1;
