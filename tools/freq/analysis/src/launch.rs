//! A launch's shape and arguments.

use crate::scalar::{from_float, signed, to_float};
use cere_dumps_format::kernel::{Kind, Parameter, Type};

pub const WARP: usize = 32;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;

/// A shape that a GPU accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
}

impl Shape {
    /// The error says which limit is broken.
    pub fn new(grid: [u64; 3], block: [u64; 3]) -> Result<Self, String> {
        for (noun, sizes, limits) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            for ((size, limit), axis) in sizes.into_iter().zip(limits).zip(['x', 'y', 'z']) {
                if !(1..=limit.into()).contains(&size) {
                    return Err(format!("the {noun}'s {axis} is {size}, and must be from 1 to {limit}"));
                }
            }
        }
        match block.iter().product::<u64>() {
            threads if threads > MAX_THREADS.into() => {
                Err(format!("a block has {threads} threads, and may have at most {MAX_THREADS}"))
            }
            _ => Ok(Self { grid: grid.map(|size| size as u32), block: block.map(|size| size as u32) }),
        }
    }

    pub fn grid(self) -> [u32; 3] {
        self.grid
    }

    pub fn block(self) -> [u32; 3] {
        self.block
    }

    pub fn threads(self) -> u128 {
        self.grid.into_iter().chain(self.block).map(u128::from).product()
    }

    /// The `threadIdx` of each lane of each warp in a block.
    pub(crate) fn warps(self) -> Vec<Vec<[u32; 3]>> {
        let [x, y, z] = self.block;
        let threads: Vec<_> = (0..x * y * z).map(|thread| [thread % x, thread / x % y, thread / (x * y)]).collect();
        threads.chunks(WARP).map(<[_]>::to_vec).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub shape: Shape,
    /// The bits of each of the kernel's parameters, where known.
    pub arguments: Vec<Option<u64>>,
}

/// The error says what the parameter takes.
pub fn parse_argument(parameter: &Parameter, text: &str) -> Result<u64, String> {
    let (held, text) = (parameter.held, text.trim());
    if parameter.kind == Kind::Float {
        let bits = |text: &str| match held {
            Type::Float => text.parse::<f32>().ok().map(|number| from_float(held, number.into())),
            _ => text.parse().ok().map(f64::to_bits),
        };
        let overflows = |bits: &u64| to_float(held, *bits).is_infinite() && !text.to_lowercase().contains("inf");
        let parsed = bits(text).or_else(|| bits(text.strip_suffix(['f', 'F'])?));
        return parsed.filter(|bits| !overflows(bits)).ok_or(format!("a {}-bit floating-point number", held.bits()));
    }
    let (half, all) = (1i128 << (held.bits() - 1), i128::from(held.mask()));
    let (least, most) = match parameter.kind {
        Kind::Signed => (-half, half - 1),
        Kind::Integer => (-half, all),
        _ => (0, all),
    };
    let number = integer(text).filter(|number| (least..=most).contains(number));
    number.map(|number| number as u64 & held.mask()).ok_or_else(|| match parameter.kind {
        Kind::Pointer => "null, or 1 for any other pointer".into(),
        _ => format!("a whole number from {least} to {most}"),
    })
}

/// Decimal, `0x…`, `1e9`, or a word of C++.
fn integer(text: &str) -> Option<i128> {
    match (text, text.to_lowercase().split_once(['x', 'e'])) {
        ("true", _) => Some(1),
        ("false" | "null" | "nullptr" | "NULL", _) => Some(0),
        (_, Some((sign @ ("0" | "-0"), digits))) if text.contains(['x', 'X']) => {
            u64::from_str_radix(digits, 16).ok().map(|size| i128::from(size) * if sign == "0" { 1 } else { -1 })
        }
        (_, Some((digits, power))) if !text.contains(['x', 'X']) => {
            digits.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(power.parse().ok()?)?)
        }
        _ => text.parse().ok(),
    }
}

pub fn show_argument(parameter: &Parameter, bits: u64) -> String {
    match (parameter.kind, parameter.held) {
        (Kind::Float, Type::Float) => f32::from_bits(bits as u32).to_string(),
        (Kind::Float, _) => f64::from_bits(bits).to_string(),
        (Kind::Signed | Kind::Integer, held) => signed(held, bits).to_string(),
        (Kind::Unsigned | Kind::Pointer, _) => bits.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(kind: Kind, held: Type, text: &str) -> Option<String> {
        let parameter = Parameter { name: "n".into(), argument: 0, offset: 0, held, kind };
        parse_argument(&parameter, text).ok().map(|bits| show_argument(&parameter, bits))
    }

    #[test]
    fn an_argument_is_taken_only_if_its_type_holds_it() {
        let (int, float) = (Type::Int(32), Type::Float);
        for (kind, held, text, shown) in [
            (Kind::Signed, int, " -2147483648 ", Some("-2147483648")),
            (Kind::Signed, int, "2147483648", None),
            (Kind::Signed, int, "-0x1e", Some("-30")),
            (Kind::Signed, int, "2e9", Some("2000000000")),
            (Kind::Signed, int, "2x9", None),
            (Kind::Signed, int, "1.5", None),
            (Kind::Unsigned, int, "-1", None),
            (Kind::Unsigned, Type::Int(64), "0xFFFFFFFFFFFFFFFF", Some("18446744073709551615")),
            (Kind::Unsigned, Type::BOOL, "true", Some("1")),
            (Kind::Unsigned, Type::BOOL, "2", None),
            (Kind::Float, float, "0.1f", Some("0.1")),
            (Kind::Float, float, "-inf", Some("-inf")),
            (Kind::Float, float, "1e39", None),
        ] {
            assert_eq!(parse(kind, held, text).as_deref(), shown, "{text}");
        }
    }
}
