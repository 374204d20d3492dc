//! Writes numbers as the user's locale does, and reads them back from any locale.

use std::ffi::CStr;

/// The characters that some locale puts between the digits of a number.
const MARKS: [char; 6] = [',', '.', '\'', '’', '\u{a0}', '\u{202f}'];

/// The marks between thousands and before the decimals.
#[derive(Clone, Debug)]
pub struct Style {
    pub thousands: String,
    pub point: String,
}

impl Style {
    pub fn plain() -> Self {
        Self { thousands: String::new(), point: ".".into() }
    }

    /// Returns the style of `LC_ALL`, `LC_NUMERIC` or `LANG`, whatever locale the program has set for itself. A locale
    /// whose marks [`read`] would not know gets the plain style.
    #[allow(unsafe_code)]
    pub fn of_user() -> Self {
        // SAFETY: the locale is ours alone, and its strings are copied before it is freed.
        unsafe {
            let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
            if locale.is_null() {
                return Self::plain();
            }
            let thousands = known_mark(CStr::from_ptr(libc::nl_langinfo_l(libc::THOUSEP, locale)));
            let point = known_mark(CStr::from_ptr(libc::nl_langinfo_l(libc::RADIXCHAR, locale)));
            libc::freelocale(locale);
            match (thousands, point) {
                (Some(thousands), Some(point)) => Self { thousands, point },
                _ => Self::plain(),
            }
        }
    }

    /// Writes a number in this style. It must display as digits with at most one `.`.
    pub fn write(&self, number: impl std::fmt::Display) -> String {
        let number = number.to_string();
        match number.split_once('.') {
            Some((whole, decimals)) => self.group_digits(whole) + &self.point + decimals,
            None => self.group_digits(&number),
        }
    }

    fn group_digits(&self, digits: &str) -> String {
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        groups.join(&self.thousands)
    }
}

fn known_mark(text: &CStr) -> Option<String> {
    let text = text.to_str().ok()?;
    text.chars().all(|letter| MARKS.contains(&letter)).then(|| text.to_owned())
}

/// Reads a number from a report, in any locale, and returns its digits before and after the decimal point.
///
/// No figure of a report has three decimals, so a mark before three digits stands between thousands.
pub fn read(word: &str) -> Option<(String, &str)> {
    let groups: Vec<_> = word.split(MARKS).collect();
    let is_digits = |group: &&str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    if !groups.iter().all(is_digits) {
        return None;
    }
    let (&last, before) = groups.split_last()?;
    if !before.is_empty() && last.len() != 3 { Some((before.concat(), last)) } else { Some((groups.concat(), "")) }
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
