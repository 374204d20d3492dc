//! Machine code as a person reads it, without the addresses that differ between two builds.

use super::cost::price;
use crate::tally::Class;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, InstructionInfoFactory, Mnemonic};

/// Where a function goes on after an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Flow {
    /// Also after a call.
    Next,
    Conditional,
    Jump,
    Indirect,
    End,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub address: u64,
    /// In AT&T's syntax. A direct jump or call lacks its target.
    pub text: String,
    pub target: Option<u64>,
    pub flow: Flow,
    /// Its class with its lanes, such as `add x4`, or `load` or `store`. Padding, and what only enters or leaves a
    /// function, has none.
    pub kind: Option<String>,
}

pub fn list(code: &[u8], address: u64) -> Vec<Listed> {
    let (mut formatter, mut infos) = (GasFormatter::new(), InstructionInfoFactory::new());
    formatter.options_mut().set_rip_relative_addresses(true);
    let listed = |mut instruction: iced_x86::Instruction| {
        let cost = price(&instruction, infos.info(&instruction)).fixed;
        let lanes = cost.unmasked / if cost.class == Class::Fma { 2 } else { 1 };
        let kind = match cost.class {
            class if lanes > 1 => format!("{} x{lanes}", class.name()),
            class if class <= Class::Convert || class == Class::Branch => class.name().into(),
            _ if cost.written > 0 => "store".into(),
            _ if cost.read > 0 => "load".into(),
            class => class.name().into(),
        };
        let is_framing = matches!(
            instruction.mnemonic(),
            Mnemonic::Nop | Mnemonic::Push | Mnemonic::Pop | Mnemonic::Ret | Mnemonic::Endbr64 | Mnemonic::Vzeroupper
        );
        let (target, mut text) = (Some(instruction.near_branch_target()).filter(|&target| target != 0), String::new());
        if instruction.is_ip_rel_memory_operand() {
            instruction.set_memory_displacement64(instruction.next_ip());
        }
        match target {
            Some(_) => formatter.format_mnemonic(&instruction, &mut text),
            None => formatter.format(&instruction, &mut text),
        }
        let flow = match instruction.flow_control() {
            FlowControl::ConditionalBranch => Flow::Conditional,
            FlowControl::UnconditionalBranch => Flow::Jump,
            FlowControl::IndirectBranch => Flow::Indirect,
            FlowControl::Return | FlowControl::Exception => Flow::End,
            _ => Flow::Next,
        };
        Listed { address: instruction.ip(), text, target, flow, kind: (!is_framing).then_some(kind) }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(listed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_are_told_apart_by_class_width_and_memory() {
        let code = [
            0x55, // push
            0xf2, 0x0f, 0x10, 0x05, 0x40, 0, 0, 0, // movsd from memory
            0xf2, 0x0f, 0x58, 0xc1, // addsd
            0xc5, 0xfd, 0x58, 0xc1, // vaddpd on 256 bits
            0x48, 0x89, 0x07, // mov to memory
            0xeb, 0xeb, // jmp
        ];
        let listed = list(&code, 0x1000);
        let kinds: Vec<_> = listed.iter().map(|one| one.kind.as_deref().unwrap_or("-")).collect();
        assert_eq!(kinds, ["-", "load", "add", "add x4", "store", "branch"]);
        assert_eq!((&*listed[1].text, &*listed[5].text, listed[5].target), ("movsd (%rip),%xmm0", "jmp", Some(0x1001)));
    }
}
