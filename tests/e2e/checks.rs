//! These assertions and readers of JSON show the whole text or value when they fail.

use serde_json::Value;

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}

#[track_caller]
pub fn assert_starts_with(text: &str, start: &str) {
    assert!(text.starts_with(start), "{start:?} is not the start of:\n{text}");
}

#[track_caller]
pub fn assert_ends_with(text: &str, end: &str) {
    assert!(text.ends_with(end), "{end:?} is not the end of:\n{text}");
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, margin: f64) {
    assert!((found - expected).abs() < margin, "{found} is not within {margin} of {expected}");
}

/// Requires that the replay of a region left the same bytes as the application did.
#[track_caller]
pub fn assert_verified(region: &Value) {
    assert_eq!(region["verified"], true, "{region:#}");
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value:#} is no number"))
}

#[track_caller]
pub fn integer(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value:#} is no integer"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value:#} is no string"))
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value:#} is no array"))
}

/// Returns the region of a JSON result that has this name.
#[track_caller]
pub fn region_named<'a>(result: &'a Value, name: &str) -> &'a Value {
    let found = list(&result["regions"]).iter().find(|region| region["name"] == name);
    found.unwrap_or_else(|| panic!("{name} is not in {result:#}"))
}
