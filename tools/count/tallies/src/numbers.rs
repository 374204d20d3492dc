//! Numbers as the user's locale writes them, and back.

use std::ffi::CStr;

/// What some locale puts between the digits of a number.
const MARKS: [char; 6] = [',', '.', '\'', '’', '\u{a0}', '\u{202f}'];

#[derive(Clone, Debug)]
pub struct Style {
    pub thousands: String,
    pub point: String,
}

impl Style {
    pub fn plain() -> Self {
        Self { thousands: String::new(), point: ".".into() }
    }

    /// From `LC_ALL`, `LC_NUMERIC` or `LANG`, whatever locale the program has set for itself.
    #[allow(unsafe_code)]
    pub fn of_user() -> Self {
        // SAFETY: the locale is ours alone, and its strings are copied before it is freed.
        unsafe {
            let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
            if locale.is_null() {
                return Self::plain();
            }
            let mark = |item| {
                let text = CStr::from_ptr(libc::nl_langinfo_l(item, locale)).to_str().ok();
                text.filter(|text| text.chars().all(|letter| MARKS.contains(&letter))).map(str::to_owned)
            };
            let style = mark(libc::THOUSEP).zip(mark(libc::RADIXCHAR));
            libc::freelocale(locale);
            style.map_or_else(Self::plain, |(thousands, point)| Self { thousands, point })
        }
    }

    /// Restyles digits with at most one `.`.
    pub fn write(&self, number: impl std::fmt::Display) -> String {
        let number = number.to_string();
        let (whole, decimals) = number.split_once('.').map_or((&*number, None), |(whole, rest)| (whole, Some(rest)));
        let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        groups.join(&self.thousands) + &decimals.map(|decimals| self.point.clone() + decimals).unwrap_or_default()
    }
}

/// The digits before and after the decimal point of a number from a report, in any locale. No figure has three
/// decimals, so a mark before three digits is between thousands.
pub fn read(word: &str) -> Option<(String, &str)> {
    let mut groups: Vec<_> = word.split(MARKS).collect();
    let is_digits = |group: &&str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    let is_number = groups.iter().all(is_digits);
    let has_decimals = groups.len() > 1 && groups[groups.len() - 1].len() != 3;
    let decimals = groups.pop_if(|_| has_decimals).unwrap_or_default();
    is_number.then(|| (groups.concat(), decimals))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_any_locale_writes_is_read_back() {
        for (thousands, point, written) in [(",", ".", "1,234,567.0312"), (".", ",", "1.234.567,0312")] {
            let style = Style { thousands: thousands.into(), point: point.into() };
            assert_eq!(style.write("1234567.0312"), written);
            assert_eq!(read(written), Some(("1234567".into(), "0312")));
            assert_eq!(read(&style.write(1280)), Some(("1280".into(), "")));
        }
        assert_eq!([read("64-bit"), read("80.0%"), read("")], [None, None, None]);
    }
}
