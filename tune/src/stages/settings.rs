//! Reads a list of flags as settings, of which the last with each name is in effect.

use cere_pipeline::wrapper::arguments::takes_a_value;
use std::collections::BTreeMap;

const FOR_LINKER: &str = "-Wl,-plugin-opt=";

/// Each setting is one flag, with its value if that is a word of its own.
fn settings(mut flags: &[String]) -> impl Iterator<Item = &[String]> {
    std::iter::from_fn(move || {
        let length = if takes_a_value(flags.first()?) { 2 } else { 1 };
        flags.split_off(..length)
    })
}

/// Settings of one name replace each other, as `-O2` and `-Os` do.
fn name(setting: &[String]) -> &str {
    let word = &setting[setting.len() - 1];
    let option = word.strip_prefix(FOR_LINKER).unwrap_or(word);
    if option.starts_with("-O") {
        "-O"
    } else if option.starts_with("-W") {
        option
    } else {
        option.split_once('=').map_or(option, |(name, _)| name)
    }
}

/// An option for LLVM is one setting for the compiler, and another for the linker.
fn in_effect(flags: &[String]) -> BTreeMap<(bool, &str), &[String]> {
    settings(flags).map(|setting| ((setting[0].starts_with(FOR_LINKER), name(setting)), setting)).collect()
}

/// Returns the flags that give the linker the options that `flags` give to LLVM.
pub fn for_linker(flags: &[String]) -> impl Iterator<Item = String> {
    settings(flags).filter(|setting| setting[0] == "-mllvm").map(|setting| format!("{FOR_LINKER}{}", setting[1]))
}

/// Returns a setting of `wanted` that is not in effect in `flags`.
pub fn first_lost(wanted: &[String], flags: &[String]) -> Option<String> {
    let actual = in_effect(flags);
    let lost = in_effect(wanted).into_iter().find(|(name, setting)| actual.get(name) != Some(setting));
    lost.map(|(_, setting)| setting.join(" "))
}

/// Appends the settings of `more` that `flags` lacks.
pub fn add(flags: &mut Vec<String>, more: &[String]) {
    for setting in settings(more) {
        if settings(flags).all(|known| known != setting) {
            flags.extend_from_slice(setting);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_setting_is_lost_if_it_is_missing_or_a_later_one_replaces_it() {
        let lost = |wanted, flags| first_lost(&words(wanted), &words(flags));
        assert_eq!(lost("-O3 -Os", "-O2 -O3 -Os -g"), None);
        assert_eq!(lost("-O3 -Os", "-O3 -Os -O3").unwrap(), "-Os");
        assert_eq!(lost("-mllvm -a=1", "-mllvm -a=1 -mllvm -a=8").unwrap(), "-mllvm -a=1");
        assert_eq!(lost("-mllvm -a=1", "-O2").unwrap(), "-mllvm -a=1");
        assert_eq!(lost("-mllvm -a=1", "-mllvm -a=1 -Wl,-plugin-opt=-a=8"), None);
        assert_eq!(
            lost("-Wl,-plugin-opt=-a -Wno-error=a", "-Wl,-plugin-opt=-a -Wno-error=a -Wl,-plugin-opt=-b -Wno-error=b"),
            None
        );
    }

    #[test]
    fn a_setting_is_added_once_and_keeps_its_carrier() {
        let mut flags = words("-O2 -mllvm -a");
        add(&mut flags, &words("-mllvm -a -mllvm -b -O2"));
        assert_eq!(flags, words("-O2 -mllvm -a -mllvm -b"));
    }
}
