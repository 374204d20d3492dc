//! Writes numbers for a person to read.

/// Writes a whole number with commas between its thousands.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Writes a number with its noun, as in "1 region" and "2,000 regions".
pub fn count(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", grouped(number))
}

/// Writes three significant digits, without trailing zeros.
pub fn rounded(value: f64) -> String {
    format!("{value:.2e}").parse::<f64>().unwrap_or(value).to_string()
}

/// Writes three significant digits, with k, M, G and so on.
pub fn short(value: f64) -> String {
    let (number, prefix) = scaled(value);
    format!("{number}{prefix}")
}

pub fn bytes(number: u64) -> String {
    let (number, prefix) = scaled(number as f64);
    format!("{number} {prefix}B")
}

fn scaled(mut value: f64) -> (String, &'static str) {
    let mut prefix = "";
    for larger_prefix in ["k", "M", "G", "T", "P", "E"] {
        // From here on, three digits would round to 1000.
        if value >= 999.5 {
            value /= 1e3;
            prefix = larger_prefix;
        }
    }
    (rounded(value), prefix)
}

pub fn duration(seconds: f64) -> String {
    if seconds < 0.9995 { format!("{} ms", rounded(seconds * 1e3)) } else { format!("{} s", rounded(seconds)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [0.0, 0.012_34, 999.4, 999.6, 1234.0, 999_999.0].map(short),
            ["0", "0.0123", "999", "1k", "1.23k", "1M"]
        );
        assert_eq!([0.9996, 0.25].map(duration), ["1 s", "250 ms"]);
        assert_eq!([0, 999, 1000, 12_345_678].map(grouped), ["0", "999", "1,000", "12,345,678"]);
    }
}
