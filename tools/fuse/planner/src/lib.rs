//! Branch fusion, as pure functions of a description of one function's code.
//!
//! A [`fork::Fork`] is two sides of which one runs at a time. [`cfm`] and [`seme`] pair their blocks, [`align`] pairs
//! the instructions of two blocks, and a [`plan::Plan`] says what to emit and guesses what that saves. The plugin
//! carries plans out and measures them.
#![forbid(unsafe_code)]

mod align;
mod arch;
mod cfm;
pub mod code;
pub mod fork;
pub mod note;
pub mod plan;
mod planner;
mod seme;
#[cfg(test)]
mod tests;

pub use planner::plan;

/// The wrappers' flag, alone or with `=` and a technique.
pub const FLAG: &str = "--branch-fusion";
/// The pass's name in `opt`'s pipelines, alone or with a technique between `<` and `>`.
pub const PASS: &str = "branch-fusion";
/// The technique's name, from a wrapper to the plugin.
pub const TECHNIQUE: &str = "CERE_FUSION_TECHNIQUE";
/// `-Os` or `-Oz`, for a front end that does not mark functions so itself.
pub const SIZE_LEVEL: &str = "CERE_FUSION_LEVEL";
/// Set under `-flto`: the compiler leaves fusion to the linker.
pub const AT_LINK: &str = "CERE_FUSION_AT_LINK";
/// All that asks the plugin for something.
pub const VARIABLES: [&str; 4] = [TECHNIQUE, SIZE_LEVEL, AT_LINK, note::WANTED];
/// For testing the transformation: fuse whatever can be, even if the code grows.
pub const REGARDLESS: &str = "CERE_FUSION_REGARDLESS";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Technique {
    None,
    Cfm,
    Seme,
    Hybrid,
}

impl Technique {
    pub const ALL: [Self; 4] = [Self::None, Self::Cfm, Self::Seme, Self::Hybrid];

    pub fn name(self) -> &'static str {
        ["none", "cfm", "seme", "hybrid"][self as usize]
    }

    /// What it tries at each fork. Of two that do equally well, the first counts.
    pub fn parts(self) -> &'static [Self] {
        [&[][..], &[Self::Cfm], &[Self::Seme], &[Self::Cfm, Self::Seme]][self as usize]
    }

    /// `None` for a word that is not the [`FLAG`].
    pub fn of_flag(word: &str) -> Option<Result<Self, String>> {
        match word.strip_prefix(FLAG)? {
            "" => Some(Ok(Self::Hybrid)),
            rest => Some(rest.strip_prefix('=')?.parse()),
        }
    }
}

impl std::str::FromStr for Technique {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|one| one.name() == name);
        known.ok_or_else(|| format!("`{name}` is no technique of branch fusion: give hybrid, seme, cfm or none"))
    }
}
