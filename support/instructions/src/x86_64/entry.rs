//! Moves a function's first instructions elsewhere, so that a jump can take their place.

use iced_x86::{Code, Decoder, DecoderOptions, Encoder, FlowControl, Instruction, InstructionInfoFactory, Register};

/// The length of a jump that reaches 2 GiB.
pub const NEAR_JUMP_BYTES: usize = 5;
const DISTANCE_BYTES: usize = 4;

/// The first instructions of a function, and a jump to the rest of it.
#[derive(Debug, PartialEq)]
pub struct MovedEntry {
    /// How many of the function's bytes they have taken.
    pub original_bytes: usize,
    /// This is encoded as if it stood at the function's own address.
    pub code: Vec<u8>,
    /// The offset in `code` of each 32-bit distance from an instruction to a place in the function's file.
    pub distances: Vec<usize>,
    /// A moved call returns to code that has no unwinding table.
    pub has_call: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Immovable {
    /// The function ends, or jumps away, before there is room.
    NoRoom,
    /// The instruction is unknown, or cannot reach far.
    Instruction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BranchKind {
    Call,
    Jump,
    Conditional,
}

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// `function` is all of a function's code, which starts at `address`.
pub fn move_entry(function: &[u8], address: u64) -> Result<MovedEntry, Immovable> {
    let mut moved = MovedEntry { original_bytes: 0, code: Vec::new(), distances: Vec::new(), has_call: false };
    for instruction in decode(function, address) {
        moved.original_bytes += instruction.len();
        let has_room = moved.original_bytes >= NEAR_JUMP_BYTES;
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {}
            FlowControl::Return | FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                if !has_room {
                    break;
                }
            }
            FlowControl::Call | FlowControl::IndirectCall => moved.has_call = true,
            _ => return Err(Immovable::Instruction),
        }
        moved.add(instruction, address)?;
        if has_room {
            let back = Instruction::with_branch(Code::Jmp_rel32_64, instruction.next_ip());
            moved.add(back.map_err(|_| Immovable::Instruction)?, address)?;
            return Ok(moved);
        }
    }
    Err(Immovable::NoRoom)
}

/// The length of a call that names its target.
pub const NEAR_CALL_BYTES: usize = NEAR_JUMP_BYTES;

/// If `code` is such a call at `address`, returns a jump to the same target.
pub fn call_as_jump(code: &[u8], address: u64) -> Option<MovedEntry> {
    let call = decode(code, address).next().filter(|call| call.is_call_near() && call.len() == NEAR_CALL_BYTES)?;
    let mut moved = MovedEntry { original_bytes: call.len(), code: Vec::new(), distances: Vec::new(), has_call: false };
    moved.add(Instruction::with_branch(Code::Jmp_rel32_64, call.near_branch_target()).ok()?, address).ok()?;
    Some(moved)
}

impl MovedEntry {
    fn add(&mut self, mut instruction: Instruction, function: u64) -> Result<(), Immovable> {
        instruction.as_near_branch();
        let start = self.code.len();
        let mut encoder = Encoder::new(64);
        let length = encoder.encode(&instruction, function + start as u64).map_err(|_| Immovable::Instruction)?;
        if instruction.is_ip_rel_memory_operand() {
            self.distances.push(start + encoder.get_constant_offsets().displacement_offset());
        } else if instruction.is_jmp_near() || instruction.is_jcc_near() || instruction.is_call_near() {
            self.distances.push(start + length - DISTANCE_BYTES);
        }
        self.code.extend(encoder.take_buffer());
        Ok(())
    }
}

/// Lists the target of each branch in `code` that names one.
pub fn branches(code: &[u8], address: u64) -> impl Iterator<Item = (u64, BranchKind)> {
    decode(code, address).filter_map(|instruction| {
        let kind = match instruction.flow_control() {
            FlowControl::Call if instruction.is_call_near() => BranchKind::Call,
            FlowControl::UnconditionalBranch => BranchKind::Jump,
            FlowControl::ConditionalBranch => BranchKind::Conditional,
            _ => return None,
        };
        Some((instruction.near_branch_target(), kind))
    })
}

/// A word that an instruction copies from the stack.
pub struct StackRead {
    pub instruction: u64,
    /// The `distance` is from `rbp`, and otherwise from `rsp`.
    pub is_from_frame_pointer: bool,
    pub distance: i64,
}

pub fn stack_reads(code: &[u8], address: u64) -> impl Iterator<Item = StackRead> {
    let reads_stack = |instruction: &Instruction| {
        matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Push_rm64)
            && matches!(instruction.memory_base(), Register::RSP | Register::RBP)
            && instruction.memory_index() == Register::None
    };
    decode(code, address).filter(reads_stack).map(|instruction| StackRead {
        instruction: instruction.ip(),
        is_from_frame_pointer: instruction.memory_base() == Register::RBP,
        distance: instruction.memory_displacement64() as i64,
    })
}

/// Whether any instruction reads or writes a part of `rbx`.
pub fn uses_rbx(code: &[u8]) -> bool {
    let mut factory = InstructionInfoFactory::new();
    decode(code, 0).any(|instruction| {
        factory.info(&instruction).used_registers().iter().any(|used| used.register().full_register() == Register::RBX)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: u64 = 0x1000;

    #[test]
    fn a_short_branch_grows_and_keeps_its_target() {
        // test edi, edi; je +0x10; push rbx
        let moved = move_entry(&[0x85, 0xff, 0x74, 0x10, 0x53, 0x90], AT).unwrap();
        assert_eq!((moved.original_bytes, &moved.distances[..]), (5, &[4, 10][..]));
        let targets = Vec::from_iter(branches(&moved.code, AT));
        assert_eq!(targets, [(AT + 0x14, BranchKind::Conditional), (AT + 5, BranchKind::Jump)]);
    }

    #[test]
    fn the_distance_to_a_variable_is_found_before_a_constant() {
        // cmp dword [rip + 0x100], 7
        let moved = move_entry(&[0x83, 0x3d, 0, 1, 0, 0, 7, 0xc3], AT).unwrap();
        assert_eq!(moved.distances, [2, 8]);
    }

    #[test]
    fn a_call_a_counted_jump_and_an_early_end_cannot_move() {
        assert!(move_entry(&[0x50, 0xe8, 0, 0, 0, 0], AT).unwrap().has_call);
        assert_eq!(move_entry(&[0xe3, 0x10, 0x90, 0x90, 0x90], AT), Err(Immovable::Instruction));
        assert_eq!(move_entry(&[0x31, 0xc0, 0xc3, 0x90, 0x90], AT), Err(Immovable::NoRoom));
        assert_eq!(move_entry(&[0x90, 0x90], AT), Err(Immovable::NoRoom));
    }
}
