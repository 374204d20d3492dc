//! The table of which instructions do floating-point operations, and how many.
//!
//! An instruction is looked up by its mnemonic alone. That lets one table serve both decoded instructions and the
//! files of Intel's emulator, SDE, which hold only names.

use crate::cost::Class::{self, *};
use crate::cost::Precision::{self, *};

/// Says how many times an instruction does the operations that its rule gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It does them once.
    Scalar,
    /// It does them in every lane of this many bytes.
    Lanes(u16),
    /// It does them for every product of two 32-bit cells of AMX tiles.
    Tiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub class: Class,
    pub flops: u16,
    pub precision: Precision,
    pub shape: Shape,
}

/// SSE, AVX, FMA, FMA4, XOP and AVX-512 spell a mnemonic as an optional `v`, a stem, perhaps a number (`231`, `14`) and
/// one of these endings.
const ENDINGS: [(&str, Precision, Shape); 6] = [
    ("ps", Single, Shape::Lanes(4)),
    ("pd", Double, Shape::Lanes(8)),
    ("ph", Half, Shape::Lanes(2)),
    ("ss", Single, Shape::Scalar),
    ("sd", Double, Shape::Scalar),
    ("sh", Half, Shape::Scalar),
];

/// Each row has a class, the operations in one lane, and the stems that it covers. A `*` matches any rest of a word.
const STEMS: &[(Class, u16, &str)] = &[
    (Add, 1, "add sub addsub hadd hsub"),
    (Multiply, 1, "mul"),
    (Fma, 2, "fmadd fmsub fnmadd fnmsub fmaddsub fmsubadd"),
    (Fma, 8, "4fmadd 4fnmadd"),
    (Divide, 1, "div rcp"),
    (Sqrt, 1, "sqrt rsqrt"),
    (Compare, 1, "cmp comi ucomi"),
    (MinMax, 1, "min max range"),
    (Special, 1, "round rndscale reduce frcz scalef getexp getmant fixupimm exp"),
    (FpLogic, 0, "and andn or xor test fpclass movmsk"),
    (FpMove, 0, "mov* maskmov broadcast blend* shuf unpck* perm* insert extract compress expand gather* scatter*"),
];

/// Whole mnemonics, which take precedence over the stems. Each row has the fields of a [`Rule`], and then its names.
const NAMES: &[(Class, u16, Precision, Shape, &str)] = &[
    // A dot product multiplies every pair in 16 bytes, and adds the products.
    (Dot, 7, Single, Shape::Lanes(16), "dpps vdpps"),
    (Dot, 3, Double, Shape::Lanes(16), "dppd vdppd"),
    (Dot, 4, Bfloat16, Shape::Lanes(4), "vdpbf16ps"),
    // These work on complex numbers, each of which is a pair of halves.
    (Multiply, 6, Half, Shape::Lanes(4), "vfmulcph vfcmulcph"),
    (Multiply, 6, Half, Shape::Scalar, "vfmulcsh vfcmulcsh"),
    (Fma, 8, Half, Shape::Lanes(4), "vfmaddcph vfcmaddcph"),
    (Fma, 8, Half, Shape::Scalar, "vfmaddcsh vfcmaddcsh"),
    // AMX.
    (Dot, 4, Bfloat16, Shape::Tiles, "tdpbf16ps"),
    (Dot, 4, Half, Shape::Tiles, "tdpfp16ps tcmmrlfp16ps tcmmimfp16ps"),
    // x87.
    (Add, 1, Extended, Shape::Scalar, "fadd faddp fiadd fsub fsubp fsubr fsubrp fisub fisubr"),
    (Multiply, 1, Extended, Shape::Scalar, "fmul fmulp fimul"),
    (Divide, 1, Extended, Shape::Scalar, "fdiv fdivp fdivr fdivrp fidiv fidivr fprem fprem1"),
    (Sqrt, 1, Extended, Shape::Scalar, "fsqrt"),
    (Compare, 1, Extended, Shape::Scalar, "fcom* fucom* ficom ficomp ftst"),
    (Special, 1, Extended, Shape::Scalar, "fsin fcos fptan fpatan f2xm1 fyl2x fyl2xp1 frndint fscale fxtract"),
    (Special, 2, Extended, Shape::Scalar, "fsincos"),
    (Convert, 0, Extended, Shape::Scalar, "fild fist fistp fisttp fbld fbstp"),
    (FpLogic, 0, Extended, Shape::Scalar, "fabs fchs fxam"),
    (FpMove, 0, Extended, Shape::Scalar, "fld fld1 fldz fldpi fldl* fst fstp fstpnce fxch fcmov*"),
    (
        FpControl,
        0,
        Extended,
        Shape::Scalar,
        "fldcw fldenv fnstcw fnstsw fnstenv fstcw fstsw fstenv fnsave fsave frstor",
    ),
    (FpControl, 0, Extended, Shape::Scalar, "fninit finit fnclex fclex fincstp fdecstp ffree ffreep fnop wait fwait"),
    (FpControl, 0, Extended, Shape::Scalar, "fneni feni fndisi fdisi fnsetpm fsetpm emms femms"),
    // 3DNow!
    (Add, 1, Single, Shape::Lanes(4), "pfadd pfsub pfsubr pfacc pfnacc pfpnacc"),
    (Multiply, 1, Single, Shape::Lanes(4), "pfmul"),
    (Divide, 1, Single, Shape::Scalar, "pfrcp"),
    (Divide, 1, Single, Shape::Lanes(4), "pfrcpit1 pfrcpit2"),
    (Sqrt, 1, Single, Shape::Scalar, "pfrsqrt"),
    (Sqrt, 1, Single, Shape::Lanes(4), "pfrsqit1"),
    (Compare, 1, Single, Shape::Lanes(4), "pfcmp*"),
    (MinMax, 1, Single, Shape::Lanes(4), "pfmin pfmax"),
    // These follow no pattern, and count no operations.
    (Convert, 0, Single, Shape::Scalar, "cvt* vcvt* vbcstne* pf2i* pi2f*"),
    (FpMove, 0, Single, Shape::Scalar, "movddup movshdup movsldup vmovddup vmovshdup vmovsldup pswapd"),
    (FpMove, 0, Single, Shape::Scalar, "vbroadcastf* vinsertf* vextractf* vshuff* vperm2f128"),
    (FpControl, 0, Single, Shape::Scalar, "ldmxcsr stmxcsr vldmxcsr vstmxcsr fxsave* fxrstor* xsave* xrstor*"),
];

/// Says whether one of the space-separated `patterns` matches `word`.
fn any_matches(patterns: &str, word: &str) -> bool {
    patterns.split(' ').any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => word.starts_with(start),
        None => pattern == word,
    })
}

/// Returns the rule for a lower-case mnemonic, or `None` if it has nothing to do with floating point.
///
/// The caller must tell the string instructions `movsd` and `cmpsd` from the SSE instructions of the same names.
pub fn rule(mnemonic: &str) -> Option<Rule> {
    for &(class, flops, precision, shape, names) in NAMES {
        if any_matches(names, mnemonic) {
            return Some(Rule { class, flops, precision, shape });
        }
    }
    let &(ending, precision, shape) = ENDINGS.iter().find(|(ending, ..)| mnemonic.ends_with(ending))?;
    let stem = mnemonic.strip_prefix('v').unwrap_or(mnemonic).strip_suffix(ending)?;
    let stem = stem.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let &(class, flops, _) = STEMS.iter().find(|(.., stems)| any_matches(stems, stem))?;
    Some(Rule { class, flops, precision, shape })
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Code, CpuidFeature, DecoderOptions, EncodingKind, MemorySize};

    /// Returns every instruction that the decoder can give in 64-bit code, with its mnemonic.
    fn known() -> impl Iterator<Item = (Code, String)> {
        let is_decoded = |code: &Code| {
            let form = code.op_code();
            form.is_instruction()
                && form.mode64()
                && form.decoder_option() == DecoderOptions::NONE
                && form.encoding() != EncodingKind::MVEX
        };
        Code::values().filter(is_decoded).map(|code| (code, format!("{:?}", code.mnemonic()).to_lowercase()))
    }

    /// Returns the decoder's own opinion of what the instruction's memory operand holds.
    fn operand_precision(code: Code) -> Option<Precision> {
        match code.op_code().memory_size().element_type() {
            MemorySize::Float16 | MemorySize::Packed32_Float16 => Some(Half),
            MemorySize::BFloat16 | MemorySize::Packed32_BFloat16 => Some(Bfloat16),
            MemorySize::Float32 => Some(Single),
            MemorySize::Float64 => Some(Double),
            MemorySize::Float80 | MemorySize::Float128 => Some(Extended),
            _ => None,
        }
    }

    #[test]
    fn every_floating_point_instruction_that_the_decoder_knows_is_classified() {
        use CpuidFeature::*;
        let units = [
            FPU,
            FPU287,
            FPU387,
            FMA,
            FMA4,
            F16C,
            AVX512_4FMAPS,
            AVX512_BF16,
            AVX512ER,
            AMX_BF16,
            AMX_FP16,
            AMX_COMPLEX,
        ];
        let integer = ["p", "vp", "tdpb"];
        let mut floating = 0;
        for (code, name) in known() {
            let has_vectors = format!("{code:?}").contains("mm");
            let is_named_so = has_vectors
                && ENDINGS.iter().any(|ending| name.ends_with(ending.0))
                && (name.starts_with("vperm") || !integer.iter().any(|start| name.starts_with(start)));
            if operand_precision(code).is_some()
                || is_named_so
                || units.iter().any(|unit| code.cpuid_features().contains(unit))
            {
                assert!(rule(&name).is_some(), "{code:?}");
                floating += 1;
            }
        }
        assert!(floating > 1500, "{floating}");
    }

    #[test]
    fn an_instruction_that_counts_has_the_precision_of_its_operands() {
        for (code, name) in known().filter(|(code, _)| !code.is_string_instruction()) {
            let Some(rule) = rule(&name) else { continue };
            assert_eq!(rule.flops > 0, rule.class < Convert, "{code:?}");
            let has_operand = code.op_code().memory_size() != MemorySize::Unknown;
            // The second operand of `vfixupimm` is a table of integers.
            if rule.flops > 0 && rule.precision != Extended && has_operand && !name.starts_with("vfixupimm") {
                assert_eq!(operand_precision(code), Some(rule.precision), "{code:?}");
            }
            assert!(rule.precision != Extended || name.starts_with('f') || rule.flops == 0, "{code:?}");
        }
    }

    #[test]
    fn every_word_of_the_tables_is_the_name_of_an_instruction() {
        let names: Vec<_> = known().map(|(_, name)| name).collect();
        // SDE says `fwait` where the decoder says `wait`.
        for word in NAMES.iter().flat_map(|row| row.4.split(' ')).filter(|&word| word != "fwait") {
            assert!(names.iter().any(|name| any_matches(word, name)), "{word}");
        }
        for word in STEMS.iter().flat_map(|row| row.2.split(' ')).map(|word| word.trim_end_matches('*')) {
            assert!(names.iter().any(|name| name.trim_start_matches('v').starts_with(word)), "{word}");
        }
    }
}
