//! What fused code spends on telling its two sides apart, in bytes of x86-64.

/// The size of a jump.
pub const JUMP: i32 = 2;
/// The size of a guard, which tests the selector and jumps on it.
pub const GUARD: i32 = 5;
/// The size of a test of the selector with a conditional move.
pub const SELECT: i32 = 7;
/// The cost of having two arms leave their values in one register.
pub const JOIN: i32 = 2;
/// The cost of keeping a branch's condition in a register, to serve as the selector.
pub const KEPT_CONDITION: i32 = 4;
/// The cost of setting a flag on the way into each side, and of keeping it, to serve as the selector.
pub const KEPT_FLAG: i32 = 7;
/// What each test of the selector tends to cost beyond the figures above, in moves, spills and long jumps.
pub const TEST_SLACK: i32 = 2;
/// The same allowance for each pair of blocks.
pub const PAIR_SLACK: i32 = 1;
