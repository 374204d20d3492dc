//! What counting knows of x86-64, which is the intrinsics of `<immintrin.h>` that have no portable form in IR.

use crate::access::{Access, Extent, Places};
use crate::shim::Shape;
use cere_count::cost::Direction;
use cere_llvm::Value;

pub const TARGET: &str = "x86_64";

pub fn access(call: Value, intrinsic: &str) -> Option<Access> {
    let name = intrinsic.strip_prefix("x86.")?;
    let operand = |index| call.operand(index);
    let indexed = |base| Some(Places::Indexed { base, indices: operand(2), scale: operand(4).as_unsigned()? });
    let (moved, mask, places) = match name {
        _ if name.contains(".maskload.") => (call, operand(1), Places::Consecutive(operand(0))),
        _ if name.contains(".maskstore.") => (operand(2), operand(1), Places::Consecutive(operand(0))),
        "sse2.maskmov.dqu" => (operand(0), operand(1), Places::Consecutive(operand(2))),
        _ if name.starts_with("avx2.gather.") || name.starts_with("avx512.mask.gather") => {
            (call, operand(3), indexed(operand(1))?)
        }
        _ if name.starts_with("avx512.mask.scatter") => (operand(3), operand(1), indexed(operand(0))?),
        "sse3.ldu.dq" | "avx.ldu.dq.256" => {
            let extent = Extent::Whole { pointer: operand(0), alignment: 1 };
            return Some(Access { direction: Direction::Load, shape: Shape::of(call, call), extent });
        }
        _ => return None,
    };
    Some(Access::masked(call, moved, mask, places))
}

/// How many floating-point operations an intrinsic makes in each lane of its result, if it makes any.
pub fn flops_per_lane(intrinsic: &str) -> Option<u64> {
    let mut parts = intrinsic.strip_prefix("x86.")?.split('.').skip(1);
    match (parts.next()?, parts.next()?) {
        ("vfmadd" | "vfmaddsub", _) => Some(2),
        ("add" | "sub" | "mul" | "div" | "addsub" | "hadd" | "hsub", "ph" | "ps" | "pd") => Some(1),
        _ => None,
    }
}
