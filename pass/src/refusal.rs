//! What cannot move into a function of its own without changing the program's meaning.
//!
//! Each function here returns the reason, in words for the user, or `None` if the code can move.

use cere_llvm::{Block, Function, Opcode, Value};
use std::collections::HashSet;

/// The answer of these intrinsics depends on which frame they run in.
const FRAME_BOUND: [&str; 5] =
    ["llvm.returnaddress", "llvm.frameaddress", "llvm.addressofreturnaddress", "llvm.localescape", "llvm.eh.sjlj"];

fn instructions(blocks: &[Block]) -> impl Iterator<Item = Value> {
    blocks.iter().flat_map(|block| block.instructions())
}

/// The reasons that hold for every kind of region.
pub fn of_any_region(function: Function, blocks: &[Block]) -> Option<&'static str> {
    if function.has_attribute("presplitcoroutine") {
        Some("it is part of a coroutine")
    } else if function.has_attribute("naked") {
        Some("its function is naked")
    } else if function.is_only_for_inlining() {
        Some("its code also stands in a library, where no probe would count it")
    } else if instructions(blocks).any(|call| FRAME_BOUND.iter().any(|name| call.calls(name))) {
        Some("it asks for its own frame or return address")
    } else if instructions(blocks).any(Value::awaits_immediate) {
        Some("its inline assembly needs a constant that only inlining supplies")
    } else {
        None
    }
}

pub fn of_function(function: Function) -> Option<&'static str> {
    if function.is_variadic() {
        Some("it takes a variable number of arguments")
    } else if function.has_attribute("alwaysinline") {
        Some("it must be inlined")
    } else if function.has_attribute("noreturn") {
        Some("it never returns")
    } else if function.has_attribute("returns_twice") {
        Some("it returns twice")
    } else if function.instructions().any(Value::is_forced_tail_call) {
        Some("it ends in a forced tail call")
    } else {
        of_any_region(function, &function.blocks().collect::<Vec<_>>())
    }
}

/// The loop's header is the first of `blocks`.
pub fn of_loop(function: Function, blocks: &[Block]) -> Option<&'static str> {
    let header = blocks[0];
    let entries = header.predecessors().into_iter().map(Block::terminator);
    let jumps_by_address = |jump: Value| matches!(jump.opcode(), Opcode::LLVMIndirectBr | Opcode::LLVMCallBr);
    if blocks.iter().any(|block| block.is_address_taken()) || instructions(blocks).chain(entries).any(jumps_by_address)
    {
        return Some("it uses a computed goto or `asm goto`");
    }
    let body = LoopBody { function, header, blocks: blocks.iter().copied().collect() };
    instructions(blocks).find_map(|instruction| body.refusal(instruction)).or_else(|| of_any_region(function, blocks))
}

struct LoopBody {
    function: Function,
    header: Block,
    blocks: HashSet<Block>,
}

impl LoopBody {
    fn holds(&self, value: Value) -> bool {
        value.block().is_some_and(|block| self.blocks.contains(&block))
    }

    fn refusal(&self, instruction: Value) -> Option<&'static str> {
        let pad = instruction.landing_block();
        let lands_in_typed_catch = || pad.is_some_and(|pad| pad.instructions().any(Value::catches_by_type));
        if instruction.returns_twice() {
            Some("it calls `setjmp` or the like, which must return into a frame that still exists")
        } else if instruction.calls("llvm.eh.typeid.for") || lands_in_typed_catch() {
            Some("it is in or around a typed `catch`, whose type numbers hold within one function only")
        } else if pad.is_some() && self.function.has_attribute("alwaysinline") {
            Some("it may throw, in a function that must be inlined")
        } else if instruction.calls("llvm.va_start") || instruction.calls("llvm.va_end") {
            Some("it starts or ends a variable argument list")
        } else if self.shares_stack_with_outside(instruction) {
            Some("it takes stack memory (`alloca`) that outlives the loop")
        } else {
            None
        }
    }

    fn shares_stack_with_outside(&self, instruction: Value) -> bool {
        if instruction.opcode() == Opcode::LLVMAlloca {
            self.outlives_iteration(instruction)
        } else if instruction.calls("llvm.stacksave") {
            !instruction.users().all(|user| self.holds(user))
        } else {
            instruction.calls("llvm.stackrestore") && !self.holds(instruction.operand(0))
        }
    }

    /// Whether some path from `allocation` leaves the iteration without restoring the stack to a point before it.
    fn outlives_iteration(&self, allocation: Value) -> bool {
        let Some(first) = allocation.block() else { return true };
        let mut later_saves = HashSet::new();
        let mut seen = HashSet::new();
        let mut pending = vec![(first, Some(allocation))];
        'paths: while let Some((block, from)) = pending.pop() {
            for instruction in block.instructions_from(from) {
                if instruction.calls("llvm.stacksave") {
                    later_saves.insert(instruction);
                } else if instruction.calls("llvm.stackrestore") && !later_saves.contains(&instruction.operand(0)) {
                    continue 'paths;
                }
            }
            for next in block.successors() {
                if next == self.header || !self.blocks.contains(&next) {
                    return true;
                }
                if seen.insert(next) {
                    pending.push((next, None));
                }
            }
        }
        false
    }
}
