//! Turns a block into code that does the same, and counts.
//!
//! Instructions are copied as they are, but for those that depend on their own address. The stack holds the program's
//! own return addresses, so unwinders see nothing of this. A direct branch becomes a link. An indirect one takes the
//! target's low bits into a table of entries; an entry checks that it is the right one, and else tries the next.

use super::assembler::{Assembler, own, sum};
use super::block::{Block, Kind, Step};
use super::layout::{self, TARGET};
use super::meter::overwrites_flags;
use super::registers::{CALL_GADGET, TRAP_CALL, TRAP_KEY};
use super::state::{Excess, Pc, Progress, State, Trap};
use cere_process::Addr;
use iced_x86::Register::{
    self, AH, BH, CX, EAX, ECX, FS, R8, R9, R9D, R10, R11, R14, R15, RAX, RBX, RCX, RDI, RDX, RIP, RSI, RSP,
};
use iced_x86::{Code, FlowControl, Instruction, MemoryOperand, Mnemonic, OpKind};

/// Which word of the table an indirect branch to `target` reads.
pub fn table_index(target: Addr) -> u32 {
    (target.0 as u16).into()
}

/// What follows a translated block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It runs on into whatever comes next in the arena, which must do what the program does at this address.
    RunsOn(Addr),
    /// It made a call, which is likely to return to this address.
    Returns(Addr),
    Closed,
}

/// On the way from an indirect branch to its entry, and from anywhere to a trap.
fn searching() -> State {
    State { saved: 1 << RAX.number() | 1 << RCX.number(), ..State::default() }
}

impl Assembler {
    /// The start of an arena.
    pub fn routines(&mut self) {
        for (offset, trap) in [(layout::LOOKUP_TRAP, Trap::Lookup), (layout::LINK_TRAP, Trap::Link)] {
            self.pad_to(offset);
            self.state = searching();
            self.trap(trap);
        }
        self.pad_to(layout::FAULT);
        self.state = State { trap: Some(Trap::Fault), ..State::default() };
        self.emit(Ok(Instruction::with(Code::Hlt)));
        self.pad_to(layout::GADGET);
        self.raw(&CALL_GADGET);
    }

    /// `rax` and `rcx` must be borrowed.
    fn trap(&mut self, trap: Trap) {
        self.borrow(&[R9, R11]);
        self.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, TRAP_CALL as u32));
        self.emit(Instruction::with2(Code::Mov_r32_imm32, R9D, TRAP_KEY));
        self.emit(Ok(Instruction::with(Code::Syscall)));
        // The tracer sees the address after the call, and moves on from there. It is reached only if a filter of the
        // program's has kept the call from the tracer.
        self.state.trap = Some(trap);
        self.emit(Ok(Instruction::with(Code::Ud2)));
    }

    fn aim_at(&mut self, target: Addr) {
        self.state = State::at(target);
        self.borrow(&[RAX, RCX]);
        self.set(RCX, target.0);
        self.store(own(TARGET), RCX);
    }

    /// Where links lead while `target` has no translation.
    pub fn stub(&mut self, target: Addr) {
        self.aim_at(target);
        self.jump(layout::LINK_TRAP);
    }

    /// Takes indirect branches to `target`, and sends others to the entry at `next`.
    pub fn entry(&mut self, target: Addr, next: u32) {
        self.state = searching();
        self.load(RAX, own(TARGET));
        self.jump_unless_rax_is(target.0, next);
        self.give_back(&[RAX, RCX]);
        self.leave(target);
    }

    fn jump_unless_rax_is(&mut self, expected: u64, destination: u32) {
        self.set(RCX, expected.wrapping_neg());
        self.lea(RCX, sum(RCX, RAX));
        self.jump_unless_rcx_is_zero(destination);
    }

    /// Traps unless the program's memory still holds the block.
    fn check_bytes(&mut self, block: &Block) {
        self.aim_at(block.start);
        let (mut address, mut rest) = (block.start, block.bytes);
        while !rest.is_empty() {
            // The program may have turned alignment checks on.
            let size = 1 << address.0.trailing_zeros().min(rest.len().ilog2()).min(3);
            let (code, register) = match size {
                1 => (Code::Movzx_r32_rm8, EAX),
                2 => (Code::Movzx_r32_rm16, EAX),
                4 => (Code::Mov_r32_rm32, EAX),
                _ => (Code::Mov_r64_rm64, RAX),
            };
            self.set(RAX, address.0);
            self.emit(Instruction::with2(code, register, MemoryOperand::with_base(RAX)));
            let expected = rest[..size].iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            self.jump_unless_rax_is(expected, layout::LINK_TRAP);
            (address, rest) = (address + size as u64, &rest[size..]);
        }
        self.give_back(&[RAX, RCX]);
    }

    /// The block's counters are numbered from `counter`, in the order of `Block::counters`.
    pub fn block(&mut self, block: &Block, counter: u32) -> Exit {
        if block.volatile {
            self.check_bytes(block);
        }
        let free_flags = block.steps.iter().position(|step| overwrites_flags(&step.instruction));
        let used = block.steps.iter().fold(0, |used, step| used | step.uses);
        let (mut variable, progress) = (counter, Some(Progress { counter, done: 0, counted: false }));
        self.state = State { progress, ..State::at(block.start) };
        for (index, step) in block.steps.iter().enumerate() {
            if index == free_flags.unwrap_or(0) {
                self.tick(counter, free_flags.is_some());
            }
            if let Some((amount, _)) = step.price.variable {
                variable += 1;
                self.add_amount(variable, amount);
            }
            let (instruction, next) = (&step.instruction, Addr(step.instruction.next_ip()));
            let bytes = &block.bytes[(instruction.ip() - block.start.0) as usize..][..instruction.len()];
            match step.kind {
                Kind::Plain => self.copy(step, bytes, used),
                Kind::Branch => return self.branch(instruction, bytes),
                Kind::SystemCall => {
                    self.raw(bytes);
                    self.state = State { pc: Pc::AfterCall(next), ..State::default() };
                    self.set(RCX, next.0);
                    // The code after it may have been changed meanwhile, so it must be reached through a link.
                    self.leave(next);
                    return Exit::Closed;
                }
                Kind::Marker => {
                    self.borrow(&[RAX, RCX]);
                    self.trap(Trap::Marker { length: bytes.len() as u8 });
                    return Exit::Closed;
                }
            }
        }
        Exit::RunsOn(block.start + block.bytes.len() as u64)
    }

    fn finished(&mut self, instruction: &Instruction) {
        self.state.pc = Pc::At(Addr(instruction.next_ip()));
        self.state.progress.iter_mut().for_each(|progress| progress.done += 1);
        if !matches!(self.state.excess, Some(Excess::Repetitions(_))) {
            self.state.excess = None;
        }
    }

    /// `used` are the registers that the block uses, whose borrowing would lengthen its dependency chains.
    fn copy(&mut self, step: &Step, bytes: &[u8], used: u16) {
        let (mut instruction, mut borrowed) = (step.instruction, None);
        if instruction.memory_base() != RIP {
            self.raw(bytes);
        } else if instruction.code() == Code::Lea_r64_m {
            self.set(instruction.op0_register(), instruction.memory_displacement64());
        } else {
            if !self.reach(&mut instruction) {
                // `ah` and its like cannot stand beside the upper eight registers.
                let has_high_byte = super::cost::registers(&instruction).any(|one| (AH..=BH).contains(&one));
                let choice = [R11, R10, R9, R8, R15, R14, RSI, RDI, RBX, RDX, RCX];
                let choice = &choice[if has_high_byte { 6 } else { 0 }..];
                let without = |taken: u16| choice.iter().copied().find(|one| taken >> one.number() & 1 == 0);
                let base = without(used).or(without(step.uses)).expect("no instruction uses all of these");
                self.borrow(&[base]);
                self.address_through(base, &mut instruction);
                borrowed = Some(base);
            }
            self.emit(Ok(instruction));
        }
        self.finished(&instruction);
        self.give_back(borrowed.as_slice());
        self.settle_amount();
    }

    /// Whether the arena can name the operand that is relative to `rip` without a register; then it is made so.
    fn reach(&self, instruction: &mut Instruction) -> bool {
        let address = instruction.memory_displacement64();
        if address <= i32::MAX as u64 {
            instruction.set_memory_base(Register::None);
            instruction.set_memory_displ_size(8);
            return true;
        }
        address.abs_diff(self.arena.0 + u64::from(self.offset())) < i32::MAX as u64 - 64
    }

    fn address_through(&mut self, base: Register, instruction: &mut Instruction) {
        self.set(base, instruction.memory_displacement64());
        instruction.set_memory_base(base);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(0);
    }

    fn branch(&mut self, instruction: &Instruction, bytes: &[u8]) -> Exit {
        let (next, target) = (Addr(instruction.next_ip()), Addr(instruction.near_branch_target()));
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => self.leave(target),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                self.link(&[0x0f, 0x7f + instruction.condition_code() as u8], target);
                return Exit::RunsOn(next);
            }
            // `loop` and `jrcxz` have a short form only.
            FlowControl::ConditionalBranch => {
                self.skip(&bytes[..bytes.len() - 1], |this| this.leave(next));
                self.leave(target);
            }
            FlowControl::Call => {
                self.push(next.0, |this| this.leave(target));
                return Exit::Returns(next);
            }
            FlowControl::IndirectCall => {
                self.fetch_target(instruction);
                self.push(next.0, Self::search);
                return Exit::Returns(next);
            }
            _ if instruction.mnemonic() == Mnemonic::Xbegin => {
                // A transaction may always abort at once, and a trap inside would abort it anyway.
                self.borrow(&[RAX]);
                self.set(RAX, 0);
                self.leave(target);
            }
            FlowControl::Return => {
                self.fetch_target(instruction);
                self.lea(RSP, MemoryOperand::with_base_displ(RSP, instruction.stack_pointer_increment().into()));
                self.search();
            }
            _ => {
                self.fetch_target(instruction);
                self.search();
            }
        }
        Exit::Closed
    }

    /// Leaves an indirect branch's target in `rcx` and the `TARGET` word.
    fn fetch_target(&mut self, branch: &Instruction) {
        self.borrow(&[RAX, RCX]);
        if branch.flow_control() == FlowControl::Return {
            self.load(RCX, MemoryOperand::with_base(RSP));
        } else if branch.op0_kind() == OpKind::Register {
            self.emit(Instruction::with2(Code::Mov_r64_rm64, RCX, branch.op0_register()));
        } else {
            let operand = MemoryOperand::new(
                branch.memory_base(),
                branch.memory_index(),
                branch.memory_index_scale(),
                branch.memory_displacement64() as i64,
                branch.memory_displ_size(),
                false,
                if branch.segment_prefix() == FS { FS } else { Register::None },
            );
            let mut load = Instruction::with2(Code::Mov_r64_rm64, RCX, operand).expect("a load takes any operand");
            if load.memory_base() == RIP && !self.reach(&mut load) {
                self.address_through(RCX, &mut load);
            }
            self.emit(Ok(load));
        }
        self.store(own(TARGET), RCX);
    }

    fn search(&mut self) {
        self.state = searching();
        self.emit(Instruction::with2(Code::Movzx_r32_rm16, ECX, CX));
        self.lea(RAX, MemoryOperand::with_base_displ(RIP, self.arena.0 as i64));
        let word = MemoryOperand::with_base_index_scale_displ_size(RAX, RCX, 4, layout::TABLE.into(), 8);
        self.emit(Instruction::with2(Code::Mov_r32_rm32, ECX, word));
        self.lea(RAX, sum(RAX, RCX));
        self.emit(Instruction::with1(Code::Jmp_rm64, RAX));
    }
}
