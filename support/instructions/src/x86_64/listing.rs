//! Lists machine code as a person reads it, without the addresses that differ between two builds.

use super::price::price;
use crate::cost::{Class, Cost};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction, InstructionInfoFactory, Mnemonic,
    OpKind,
};

/// Says where a function goes on after an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Flow {
    /// It goes on with the next instruction, as it also does after a call.
    Next,
    Conditional,
    Jump,
    Indirect,
    End,
}

/// One instruction of a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    pub address: u64,
    /// The instruction in AT&T's syntax. A direct jump or call is written without its target.
    pub text: String,
    pub target: Option<u64>,
    pub flow: Flow,
    /// Its class with its lanes, such as `add x4`, or else `load` or `store`. This is `None` for padding, and for
    /// instructions that only enter or leave a function.
    pub kind: Option<String>,
}

/// Decodes `code`, whose first byte is at `address`.
pub fn list(code: &[u8], address: u64) -> Vec<Listed> {
    let mut formatter = GasFormatter::new();
    formatter.options_mut().set_rip_relative_addresses(true);
    let mut infos = InstructionInfoFactory::new();
    let mut listing = Vec::new();
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let cost = price(&instruction, infos.info(&instruction)).fixed;
        let target = Some(instruction.near_branch_target()).filter(|&target| target != 0);
        listing.push(Listed {
            address: instruction.ip(),
            text: text_without_addresses(instruction, target.is_some(), &mut formatter),
            target,
            flow: flow(&instruction),
            kind: (!is_framing(&instruction)).then(|| kind(&cost)),
        });
    }
    listing
}

/// Returns each stretch of `code` that ends in a jump back to its own start.
pub fn backward_jumps(code: &[u8], address: u64) -> Vec<std::ops::Range<u64>> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jumps = instructions.filter(|one| matches!(flow(one), Flow::Conditional | Flow::Jump));
    let backward = jumps.filter(|jump| (address..=jump.ip()).contains(&jump.near_branch_target()));
    backward.map(|jump| jump.near_branch_target()..jump.next_ip()).collect()
}

/// Returns the width of the widest vectors that `code` computes with or stores, or `None` if it is scalar. Scalar code also copies,
/// clears and masks whole registers, so that does not count.
pub fn vector_bits(code: &[u8]) -> Option<u32> {
    let width = |instruction: Instruction| {
        let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        let is_packed =
            name.starts_with('p') || name.starts_with("movdq") || name.ends_with("ps") || name.ends_with("pd");
        let is_store = instruction.op0_kind() == OpKind::Memory && instruction.memory_size().size() >= 16;
        let only_moves_bits =
            ["mov", "xor", "pxor", "and", "or", "unpck", "shuf", "blend"].iter().any(|start| name.starts_with(start));
        let registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
        let bits =
            registers.filter(|register| register.is_vector_register()).map(|register| 8 * register.size() as u32);
        bits.max().filter(|_| is_packed && (is_store || !only_moves_bits))
    };
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().filter_map(width).max()
}

fn text_without_addresses(mut instruction: Instruction, has_target: bool, formatter: &mut GasFormatter) -> String {
    if instruction.is_ip_rel_memory_operand() {
        // The operand is then written as `(%rip)`, without a displacement.
        instruction.set_memory_displacement64(instruction.next_ip());
    }
    let mut text = String::new();
    if has_target {
        formatter.format_mnemonic(&instruction, &mut text);
    } else {
        formatter.format(&instruction, &mut text);
    }
    text
}

fn flow(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => Flow::Conditional,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::IndirectBranch => Flow::Indirect,
        FlowControl::Return | FlowControl::Exception => Flow::End,
        _ => Flow::Next,
    }
}

/// Says whether the instruction is padding, or only enters or leaves a function.
fn is_framing(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        Mnemonic::Nop | Mnemonic::Push | Mnemonic::Pop | Mnemonic::Ret | Mnemonic::Endbr64 | Mnemonic::Vzeroupper
    )
}

fn kind(cost: &Cost) -> String {
    let flops_per_lane = if cost.class == Class::Fma { 2 } else { 1 };
    let lanes = cost.unmasked_flops / flops_per_lane;
    match cost.class {
        class if lanes > 1 => format!("{} x{lanes}", class.name()),
        class if class <= Class::Convert || class == Class::Branch => class.name().into(),
        _ if cost.bytes_written > 0 => "store".into(),
        _ if cost.bytes_read > 0 => "load".into(),
        class => class.name().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_s_vectors_are_those_that_it_computes_with() {
        let scalar = [0x0f, 0x57, 0xc0, 0x66, 0x0f, 0x28, 0xc8, 0xf2, 0x0f, 0x58, 0xc1]; // xorps, movapd, addsd
        let packed = [0xc5, 0xfd, 0x58, 0xc1, 0x75, 0xfa]; // vaddpd on 256 bits, and a jump back to it
        let both = [&scalar[..], &packed].concat();
        assert_eq!([vector_bits(&scalar), vector_bits(&both)], [None, Some(256)]);
        assert_eq!(backward_jumps(&both, 100), Vec::from_iter(Some(111..117)));
    }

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
