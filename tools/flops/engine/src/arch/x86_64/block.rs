//! Decodes a block: the instructions from an address up to the first that leaves the straight line.

use super::cost::{self, Price};
use crate::tally::Cost;
use cere_process::{Addr, PAGE};
use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory,
    Mnemonic, OpKind, Register,
};

pub const LONGEST_INSTRUCTION: usize = 15;
/// `fs addr32 nop`, which follows the move of a tag into `ebx`.
const MARKER: [u8; 3] = [0x64, 0x67, 0x90];

/// Why there is no block at an address.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The instruction runs on into memory that is not executable.
    Cut,
    Unfollowable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Marker,
    SystemCall,
    Branch,
}

pub struct Step {
    pub instruction: Instruction,
    pub kind: Kind,
    pub price: Price,
    /// A bit for each general register that it reads or writes.
    pub uses: u16,
}

pub struct Block<'a> {
    pub start: Addr,
    pub bytes: &'a [u8],
    /// The program may change these bytes without a system call.
    pub(super) volatile: bool,
    pub(super) steps: Vec<Step>,
}

impl Block<'_> {
    /// What one tick of each of the block's counters stands for. The first counts executions.
    pub fn counters(&self) -> impl Iterator<Item = Box<[Cost]>> {
        let variable = self.steps.iter().filter_map(|step| Some([step.price.variable?.1].into()));
        std::iter::once(self.steps.iter().map(|step| step.price.fixed).collect()).chain(variable)
    }

    /// Where its direct branch leads, if it ends in one.
    pub fn branch_target(&self) -> Option<Addr> {
        let last = &self.steps.last()?.instruction;
        (last.op0_kind() == OpKind::NearBranch64).then(|| Addr(last.near_branch64()))
    }
}

pub struct Reader {
    info: InstructionInfoFactory,
    markers: bool,
}

impl Reader {
    pub fn new(markers: bool) -> Self {
        Self { info: InstructionInfoFactory::new(), markers }
    }

    /// `bytes` are at `start`. All of the block's instructions start on one page. A volatile block ends with its first
    /// store, which may change what follows.
    pub fn read<'a>(&mut self, start: Addr, bytes: &'a [u8], volatile: bool) -> Result<Block<'a>, Obstacle> {
        let (mut decoder, mut steps, mut length) =
            (Decoder::with_ip(64, bytes, start.0, DecoderOptions::NONE), Vec::new(), 0);
        while (start + length as u64) - start.page_down() < PAGE {
            let instruction = decoder.decode();
            let info = self.info.info(&instruction);
            let obstacle = match decoder.last_error() {
                DecoderError::None => unfollowable(&instruction, info).map(|what| {
                    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
                    Obstacle::Unfollowable(format!("`{name}` {what}"))
                }),
                DecoderError::NoMoreBytes => Some(Obstacle::Cut),
                _ => {
                    let shown: Vec<_> = bytes[length..].iter().take(8).map(|byte| format!("{byte:02x}")).collect();
                    Some(Obstacle::Unfollowable(format!("no known instruction starts with {}", shown.join(" "))))
                }
            };
            match obstacle {
                Some(obstacle) if steps.is_empty() => return Err(obstacle),
                // The program may never get there.
                Some(_) => break,
                None => {}
            }
            let kind = match instruction.flow_control() {
                _ if self.markers && bytes[length..decoder.position()] == MARKER => Kind::Marker,
                _ if instruction.code() == Code::Syscall => Kind::SystemCall,
                FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => Kind::Plain,
                _ if matches!(instruction.mnemonic(), Mnemonic::Xabort | Mnemonic::Xend) => Kind::Plain,
                _ => Kind::Branch,
            };
            let general = info.used_registers().iter().map(|used| used.register()).filter(|one| one.is_gpr());
            let uses = general.fold(0, |uses, register| uses | 1 << register.full_register().number());
            let may_change_code = volatile && info.used_memory().iter().any(|memory| cost::writes(memory.access()));
            steps.push(Step { instruction, kind, price: cost::price(&instruction, info), uses });
            length = decoder.position();
            if kind != Kind::Plain || may_change_code || instruction.flow_control() == FlowControl::Exception {
                break;
            }
        }
        Ok(Block { start, bytes: &bytes[..length], volatile, steps })
    }
}

/// What keeps the translator from running this instruction faithfully.
fn unfollowable(instruction: &Instruction, info: &InstructionInfo) -> Option<&'static str> {
    let uses_gs = info.used_memory().iter().any(|memory| memory.segment() == Register::GS)
        || cost::registers(instruction).any(|register| register == Register::GS)
        || matches!(instruction.mnemonic(), Mnemonic::Lgs | Mnemonic::Rdgsbase | Mnemonic::Wrgsbase);
    let is_short = |kind| matches!(kind, OpKind::MemorySegESI | OpKind::MemoryESEDI);
    let is_near = instruction.op0_kind() == OpKind::NearBranch64
        || matches!(
            instruction.code(),
            Code::Jmp_rm64 | Code::Call_rm64 | Code::Retnq | Code::Retnq_imm16 | Code::Syscall
        );
    match instruction.flow_control() {
        _ if uses_gs => Some("uses the GS segment"),
        _ if instruction.memory_base() == Register::EIP
            || cost::is_repeated(instruction) && instruction.op_kinds().any(is_short) =>
        {
            Some("takes a 32-bit address")
        }
        _ if instruction.code() == Code::Int_imm8 && instruction.immediate8() == 0x80 => {
            Some("makes a 32-bit system call")
        }
        _ if matches!(instruction.mnemonic(), Mnemonic::Enclu | Mnemonic::Senduipi | Mnemonic::Stui) => {
            Some("enters code that cannot be seen")
        }
        _ if is_near || matches!(instruction.mnemonic(), Mnemonic::Xabort | Mnemonic::Xend) => None,
        FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => None,
        _ => Some("is no ordinary jump, call or return"),
    }
}
