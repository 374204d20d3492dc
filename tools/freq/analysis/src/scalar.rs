//! Computes each operation on known operands, to the bit, as a GPU would.

use crate::lattice::Bounds;
use cere_freq_kernel::{Operation, Relation, Sign, Type};
use std::cmp::Ordering;

/// Reads bits as a signed integer.
pub fn signed(held: Type, bits: u64) -> i64 {
    let unused = 64 - held.bits();
    (bits << unused) as i64 >> unused
}

/// Reads bits as a signed or an unsigned integer.
pub fn number(sign: Sign, held: Type, bits: u64) -> i128 {
    if sign == Sign::Signed { signed(held, bits).into() } else { bits.into() }
}

/// Returns the least and the greatest number of an integer type.
pub fn limits(sign: Sign, held: Type) -> Bounds {
    let least = if sign == Sign::Signed { -(1 << (held.bits() - 1)) } else { 0 };
    Bounds { least, most: least + i128::from(held.mask()) }
}

pub fn to_float(held: Type, bits: u64) -> f64 {
    if held == Type::Float { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

pub fn from_float(held: Type, number: f64) -> u64 {
    if held == Type::Float { (number as f32).to_bits().into() } else { number.to_bits() }
}

/// Whether a comparison holds for operands in this order. `None` stands for unordered ones.
pub fn holds(relation: Relation, order: Option<Ordering>) -> bool {
    match order {
        Some(Ordering::Less) => relation.less,
        Some(Ordering::Equal) => relation.equal,
        Some(Ordering::Greater) => relation.greater,
        None => relation.unordered,
    }
}

/// Pads up to three operands with zeros, for [`apply`].
pub fn padded(operands: &[u64]) -> [u64; 3] {
    std::array::from_fn(|index| operands.get(index).copied().unwrap_or(0))
}

/// Applies an operation whose first operand has the type `from`, and whose result has the type `to`. Returns `None`
/// where LLVM leaves the result undefined, except that signed overflow wraps.
///
/// Single precision is computed in double, which has so many more digits that the second rounding changes no sum,
/// product, quotient or root.
#[inline(always)]
pub fn apply(operation: Operation, from: Type, to: Type, [a, b, c]: [u64; 3]) -> Option<u64> {
    use Operation::*;
    let unused = 64 - from.bits();
    let float = |bits| to_float(from, bits);
    let int = |sign, bits| number(sign, from, bits);
    let shift = || (b < from.bits().into()).then_some(b);
    let sign_bit = || 1u64 << (from.bits() - 1);
    // The least number divided by -1 does not fit in its type.
    let divisor = || Some(signed(from, b)).filter(|&divisor| divisor != 0 && (divisor != -1 || a != sign_bit()));
    let bits = match operation {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        MulHigh(sign) => (int(sign, a).wrapping_mul(int(sign, b)) >> from.bits()) as u64,
        Div(Sign::Signed) => (signed(from, a) / divisor()?) as u64,
        Rem(Sign::Signed) => (signed(from, a) % divisor()?) as u64,
        Div(Sign::Unsigned) => a.checked_div(b)?,
        Rem(Sign::Unsigned) => a.checked_rem(b)?,
        Shl => a << shift()?,
        Shr(sign) => (int(sign, a) >> shift()?) as u64,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Min(sign) => int(sign, a).min(int(sign, b)) as u64,
        Max(sign) => int(sign, a).max(int(sign, b)) as u64,
        Abs => signed(from, a).unsigned_abs(),
        CountOnes => a.count_ones().into(),
        LeadingZeros => (a.leading_zeros() - unused).into(),
        TrailingZeros => a.trailing_zeros().min(from.bits()).into(),
        ReverseBits => a.reverse_bits() >> unused,
        Compare(sign, relation) => holds(relation, Some(int(sign, a).cmp(&int(sign, b)))).into(),
        Select if a & 1 == 1 => b,
        Select => c,
        Resize(sign) => int(sign, a) as u64,
        ToFloat(sign) if to == Type::Float => (int(sign, a) as f32).to_bits().into(),
        ToFloat(sign) => (int(sign, a) as f64).to_bits(),
        ToInt(sign) => {
            let whole = float(a) as i128;
            if float(a).is_nan() || !limits(sign, to).values().contains(&whole) {
                return None;
            }
            whole as u64
        }
        FResize => from_float(to, float(a)),
        FAdd => from_float(to, float(a) + float(b)),
        FSub => from_float(to, float(a) - float(b)),
        FMul => from_float(to, float(a) * float(b)),
        FDiv => from_float(to, float(a) / float(b)),
        FRem => from_float(to, float(a) % float(b)),
        FNeg => a ^ sign_bit(),
        FAbs => a & (from.mask() >> 1),
        FMin => from_float(to, float(a).min(float(b))),
        FMax => from_float(to, float(a).max(float(b))),
        Fma if to == Type::Float => (float(a) as f32).mul_add(float(b) as f32, float(c) as f32).to_bits().into(),
        Fma => float(a).mul_add(float(b), float(c)).to_bits(),
        Sqrt => from_float(to, float(a).sqrt()),
        Floor => from_float(to, float(a).floor()),
        Ceil => from_float(to, float(a).ceil()),
        Trunc => from_float(to, float(a).trunc()),
        Round => from_float(to, float(a).round()),
        Rint => from_float(to, float(a).round_ties_even()),
        FCompare(relation) => holds(relation, float(a).partial_cmp(&float(b))).into(),
    };
    Some(bits & to.mask())
}
