//! Prices of decoded instructions, which need no processor that can run them.

use super::*;
use crate::arch::{Assembler, Reader};
use crate::tally::Precision::*;
use crate::tally::Tally;
use cere_process::Addr;
use iced_x86::Register::{
    K1, K2, RAX, RIP, RSI, TMM0, TMM1, TMM2, TMM3, TMM4, XMM0, XMM1, XMM2, YMM0, YMM1, YMM2, ZMM0, ZMM1, ZMM2, ZMM4,
    ZMM8,
};
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, InstructionInfoFactory, MemoryOperand};

fn memory() -> MemoryOperand {
    MemoryOperand::with_base(RSI)
}

fn masked(instruction: Result<Instruction, iced_x86::IcedError>) -> Result<Instruction, iced_x86::IcedError> {
    instruction.map(|mut instruction| {
        instruction.set_op_mask(K1);
        instruction
    })
}

/// The counts of one execution with `units` of the variable part, after a trip through the decoder.
#[track_caller]
fn run(instruction: Result<Instruction, iced_x86::IcedError>, units: u64) -> (Tally, Option<Amount>) {
    let mut encoder = Encoder::new(64);
    encoder.encode(&instruction.unwrap(), 0).unwrap();
    let decoded = Decoder::new(64, &encoder.take_buffer(), DecoderOptions::NONE).decode();
    let (price, mut tally) = (price(&decoded, InstructionInfoFactory::new().info(&decoded)), Tally::default());
    tally.charge(&price.fixed, 1);
    price.variable.inspect(|(_, each)| tally.charge(each, units));
    (tally, price.variable.map(|(amount, _)| amount))
}

fn lanes(lanes: u16) -> Option<Amount> {
    Some(Amount::MaskBits { mask: K1, lanes })
}

#[test]
fn wide_instructions_count_all_lanes_and_masked_ones_their_active_lanes() {
    let three = |code| Instruction::with3(code, ZMM0, ZMM4, ZMM8);
    for (instruction, precision, all, each, fma) in [
        (three(Code::EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er), Single, 16, 2, 1),
        (three(Code::EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er), Double, 8, 1, 0),
        (three(Code::EVEX_Vfmadd231ph_zmm_k1z_zmm_zmmm512b16_er), Half, 32, 2, 1),
        (three(Code::EVEX_Vfmaddcph_zmm_k1z_zmm_zmmm512b32_er), Half, 16, 8, 1),
        (three(Code::EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32), Bfloat16, 16, 4, 0),
        (Instruction::with3(Code::EVEX_V4fmaddps_zmm_k1z_zmmp3_m128, ZMM0, ZMM4, memory()), Single, 16, 8, 1),
        (Instruction::with4(Code::EVEX_Vcmppd_kr_k1_ymm_ymmm256b64_imm8, K2, YMM1, YMM2, 1), Double, 4, 1, 0),
        (Instruction::with3(Code::EVEX_Vaddsh_xmm_k1z_xmm_xmmm16_er, XMM0, XMM1, XMM2), Half, 1, 1, 0),
    ] {
        let ((whole, none), (part, amount)) = (run(instruction.clone(), 0), run(masked(instruction.clone()), 8));
        let expected = u64::from(all) * each;
        assert_eq!((whole[precision].unmasked, whole.flops(), none), (expected, expected, None), "{instruction:?}");
        assert_eq!((part[precision].masked, part.flops(), amount), (8 * each, 8 * each, lanes(all)), "{instruction:?}");
        assert_eq!((whole.fma_instructions, part.fma_instructions, part.instructions), (fma, fma, 1));
    }
}

#[test]
fn conversions_and_integer_products_count_nothing() {
    for code in [Code::EVEX_Vcvtne2ps2bf16_zmm_k1z_zmm_zmmm512b32, Code::EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32] {
        assert_eq!(run(masked(Instruction::with3(code, ZMM0, ZMM1, ZMM2)), 8).0.flops(), 0);
    }
    assert_eq!(run(Instruction::with3(Code::VEX_Tdpbssd_tmm_tmm_tmm, TMM0, TMM1, TMM2), 8).0.flops(), 0);
}

#[test]
fn masked_accesses_count_their_active_elements() {
    let bytes = |instruction| {
        let (tally, amount) = run(masked(instruction), 3);
        (tally.bytes_read, tally.bytes_written, amount)
    };
    let broadcast = MemoryOperand::with_base_displ_bcst_seg(RSI, 0, true, Register::None);
    let add = Code::EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er;
    assert_eq!(bytes(Instruction::with3(add, ZMM0, ZMM1, memory())), (24, 0, lanes(8)));
    assert_eq!(bytes(Instruction::with3(add, ZMM0, ZMM1, broadcast)), (8, 0, lanes(8)));
    assert_eq!(bytes(Instruction::with2(Code::EVEX_Vmovdqu8_zmmm512_k1z_zmm, memory(), ZMM0)), (0, 3, lanes(64)));
    assert_eq!(bytes(Instruction::with2(Code::EVEX_Vexpandps_ymm_k1z_ymmm256, YMM0, memory())), (12, 0, lanes(8)));
    assert_eq!(
        bytes(Instruction::with2(Code::EVEX_Vgatherqps_ymm_k1_vm64z, YMM0, MemoryOperand::with_base_index(RSI, ZMM1))),
        (12, 0, lanes(8))
    );
    assert_eq!(
        bytes(Instruction::with2(Code::EVEX_Vscatterdpd_vm32x_k1_xmm, MemoryOperand::with_base_index(RSI, XMM1), XMM0)),
        (0, 24, lanes(2))
    );
    assert_eq!(
        bytes(Instruction::with3(Code::EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32, ZMM0, ZMM1, memory())),
        (64, 0, None)
    );
}

#[test]
fn tiles_count_by_their_configured_size() {
    // Two rows of two results, from one pair each.
    let (product, amount) = run(Instruction::with3(Code::VEX_Tdpbf16ps_tmm_tmm_tmm, TMM0, TMM1, TMM2), 4);
    assert_eq!((product[Bfloat16].unmasked, amount), (16, Some(Amount::TileProducts { result: TMM0, left: TMM1 })));
    let rows = MemoryOperand::with_base_index(RSI, RAX);
    let (load, amount) = run(Instruction::with2(Code::VEX_Tileloadd_tmm_sibmem, TMM3, rows), 1024);
    assert_eq!((load.bytes_read, amount), (1024, Some(Amount::TileBytes(TMM3))));
    let (store, amount) = run(Instruction::with2(Code::VEX_Tilestored_sibmem_tmm, rows, TMM4), 64);
    assert_eq!((store.bytes_written, amount), (64, Some(Amount::TileBytes(TMM4))));
}

/// Every opcode under every kind of prefix, with a register, a `rip`-relative and an indexed operand.
fn encodings() -> impl Iterator<Item = Vec<u8>> {
    let escapes = [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
    let prefixes = [&[][..], &[0x66], &[0xf2], &[0xf3], &[0x48]];
    let legacy = prefixes.into_iter().flat_map(move |prefix| escapes.map(|escape| [prefix, escape].concat()));
    // The variable bits are the map, W, the length and the implied prefix.
    let vex = (0..48u8).map(|bits| vec![0xc4, 0xe1 + bits / 16, 0x78 | (bits & 8) << 4 | bits & 7]);
    let evex = (0..144u8)
        .map(|bits| vec![0x62, 0xf1 + bits / 8 % 6, 0x7c | (bits & 4) << 5 | bits & 3, 0x09 | (bits / 48) << 5]);
    let operands = [&[0xca][..], &[0x0d], &[0x15], &[0x25], &[0x0c, 0x16]];
    let opcodes =
        legacy.chain(vex).chain(evex).flat_map(|start| (0..=255).map(move |opcode| [&start[..], &[opcode]].concat()));
    opcodes.flat_map(move |start| operands.map(|operand| [&start[..], operand, &[0x10; 10]].concat()))
}

#[test]
fn the_translator_takes_every_encoding_and_adds_nothing_that_changes_a_live_flag() {
    let (start, mut reader, mut kinds) = (Addr(0x7f00_0000_0000), Reader::new(false), std::collections::HashSet::new());
    for bytes in encodings() {
        let original = Decoder::with_ip(64, &bytes, start.0, DecoderOptions::NONE).decode();
        let Ok(block) = reader.read(start, &bytes[..original.len()], false) else { continue };
        let mut code = Assembler::new(Addr(0x5500_0000_0000), 1 << 20);
        code.block(&block, 0);
        kinds.insert(original.code());
        if original.flow_control() != FlowControl::Next {
            continue;
        }
        let translated: Vec<_> = Decoder::new(64, &code.bytes, DecoderOptions::NONE).into_iter().collect();
        assert!(translated.iter().all(|one| !one.is_invalid() && one.memory_base() != RIP), "{original:?}");
        let changed = translated.iter().fold(0, |changed, one| changed | one.rflags_modified());
        assert_eq!(changed, original.rflags_modified(), "{:?}", original.code());
        let is_kept = translated.iter().any(|one| one.code() == original.code() && one.op_mask() == original.op_mask());
        assert!(is_kept || original.mnemonic() == Mnemonic::Lea, "{:?}", original.code());
        if let Some((Amount::MaskBits { mask, lanes }, _)) = block.steps[0].price.variable {
            let wanted = if lanes > 16 { Code::VEX_Kmovq_m64_kr } else { Code::VEX_Kmovw_m16_kr };
            assert!(lanes.is_power_of_two() && lanes <= 64, "{:?}", original.code());
            assert!(translated.iter().any(|one| one.code() == wanted && one.op1_register() == mask));
        }
    }
    assert!(kinds.len() > 3000, "{}", kinds.len());
}
