//! A launch's shape and arguments, and how arguments are written as text.

use crate::scalar::{from_float, signed, to_float};
use cere_freq_kernel::{Kind, Parameter, Type};

/// The number of threads in a warp, which are called its lanes.
pub const WARP: usize = 32;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;

/// The sizes of a grid and of its thread blocks, within the limits that a GPU accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
}

impl Shape {
    /// The error says which limit is broken.
    pub fn new(grid: [u64; 3], block: [u64; 3]) -> Result<Self, String> {
        let grid = within_limits("grid", grid, MAX_GRID)?;
        let block = within_limits("block", block, MAX_BLOCK)?;
        let threads: u32 = block.iter().product();
        if threads > MAX_THREADS {
            return Err(format!("a block has {threads} threads, and may have at most {MAX_THREADS}"));
        }
        Ok(Self { grid, block })
    }

    pub fn grid(self) -> [u32; 3] {
        self.grid
    }

    pub fn block(self) -> [u32; 3] {
        self.block
    }

    /// Returns the number of threads in the whole grid.
    pub fn threads(self) -> u128 {
        self.grid.into_iter().chain(self.block).map(u128::from).product()
    }

    /// Returns the `threadIdx` of each lane of each warp in a thread block.
    pub(crate) fn warps(self) -> Vec<Vec<[u32; 3]>> {
        let [x, y, z] = self.block;
        let threads: Vec<_> = (0..x * y * z).map(|thread| [thread % x, thread / x % y, thread / (x * y)]).collect();
        threads.chunks(WARP).map(<[_]>::to_vec).collect()
    }
}

fn within_limits(noun: &str, sizes: [u64; 3], limits: [u32; 3]) -> Result<[u32; 3], String> {
    for ((size, limit), axis) in sizes.into_iter().zip(limits).zip(['x', 'y', 'z']) {
        if !(1..=limit.into()).contains(&size) {
            return Err(format!("the {noun}'s {axis} is {size}, and must be from 1 to {limit}"));
        }
    }
    Ok(sizes.map(|size| size as u32))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub shape: Shape,
    /// The bits of each of the kernel's parameters, where they are known.
    pub arguments: Vec<Option<u64>>,
}

/// Returns the bits of an argument that a user typed. The error says what the parameter takes.
pub fn parse_argument(parameter: &Parameter, text: &str) -> Result<u64, String> {
    let held = parameter.held;
    let text = text.trim();
    if parameter.kind == Kind::Float {
        return parse_float(held, text).ok_or_else(|| format!("a {}-bit floating-point number", held.bits()));
    }
    let half_range = 1i128 << (held.bits() - 1);
    let greatest_unsigned = i128::from(held.mask());
    let (least, most) = match parameter.kind {
        Kind::Signed => (-half_range, half_range - 1),
        Kind::Integer => (-half_range, greatest_unsigned),
        _ => (0, greatest_unsigned),
    };
    match parse_integer(text) {
        Some(number) if (least..=most).contains(&number) => Ok(number as u64 & held.mask()),
        _ if parameter.kind == Kind::Pointer => Err("null, or 1 for any other pointer".into()),
        _ => Err(format!("a whole number from {least} to {most}")),
    }
}

/// Reads a number, with or without C's suffix `f`. One that is too large for the type is refused.
fn parse_float(held: Type, text: &str) -> Option<u64> {
    let parse = |text: &str| match held {
        Type::Float => text.parse::<f32>().ok().map(|number| from_float(held, number.into())),
        _ => text.parse().ok().map(f64::to_bits),
    };
    let bits = parse(text).or_else(|| parse(text.strip_suffix(['f', 'F'])?))?;
    let overflows = to_float(held, bits).is_infinite() && !text.to_lowercase().contains("inf");
    if overflows { None } else { Some(bits) }
}

/// Reads a decimal number, one like `0x1f` or `1e9`, or a word of C++ such as `true` or `nullptr`.
fn parse_integer(text: &str) -> Option<i128> {
    match text {
        "true" => return Some(1),
        "false" | "null" | "nullptr" | "NULL" => return Some(0),
        _ => {}
    }
    let text = text.to_lowercase();
    if let Some((prefix, digits)) = text.split_once('x') {
        let magnitude = i128::from(u64::from_str_radix(digits, 16).ok()?);
        return match prefix {
            "0" => Some(magnitude),
            "-0" => Some(-magnitude),
            _ => None,
        };
    }
    if let Some((digits, exponent)) = text.split_once('e') {
        let power = 10i128.checked_pow(exponent.parse().ok()?)?;
        return digits.parse::<i128>().ok()?.checked_mul(power);
    }
    text.parse().ok()
}

/// Writes an argument's bits as the number that they stand for.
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
        let int = Type::Int(32);
        let float = Type::Float;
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
