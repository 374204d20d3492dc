//! What a region is, and what it is called.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The same in every build and in every unit that compiles the region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct RegionId(pub u64);

/// Starts the names of the inline frames by which debug information tells which region an instruction is in.
const LABEL: &str = "cere region ";

impl RegionId {
    pub fn label(self) -> String {
        format!("{LABEL}{self}")
    }

    pub fn from_label(name: &str) -> Option<Self> {
        u64::from_str_radix(name.strip_prefix(LABEL)?, 16).ok().map(Self)
    }
}

impl fmt::Display for RegionId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Loop,
    Function,
    /// A parallel region, with all of its threads.
    OpenMp,
}

/// Where a region stands in the source. Its identity follows from this alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub kind: Kind,
    /// Absolute, without symbolic links.
    pub file: String,
    /// Mangled.
    pub function: String,
    pub line: u32,
    pub column: u32,
    /// Counts the function's earlier loops at the same line and column, as a macro or loop versioning makes them.
    pub repeat: u32,
}

impl Place {
    pub fn id(&self) -> RegionId {
        let Self { kind, file, function, line, column, repeat } = self;
        RegionId(digest(format!("{}\0{file}\0{function}\0{line}\0{column}\0{repeat}", *kind as u8).as_bytes()))
    }
}

/// A hash that is the same on every machine and in every release.
pub fn digest(bytes: &[u8]) -> u64 {
    blake3::hash(bytes).as_bytes()[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A loop, function or parallel region that the plugin found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub place: Place,
    pub end_line: u32,
    /// The line in its name: a loop's condition, or its first statement when it tests last or never.
    pub name_line: u32,
    /// The enclosing loop, or else the function. For the function that is a parallel region's body, that region.
    pub parent: Option<RegionId>,
    /// Why it cannot be outlined.
    pub refusal: Option<String>,
}

/// What the plugin reports for one compiled source file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unit {
    /// As typed on the compiler's command line.
    pub typed_path: String,
    pub absolute_path: String,
    /// Every site in a survey build; only the planned ones in an outlined build.
    pub sites: Vec<Site>,
}
crate::record!(Unit, b"CEREUNIT", "list of loops");

/// A name is part of file names, which hold 255 bytes.
const LONGEST_NAME: usize = 200;

/// `text` as it appears in a region's name.
pub fn name_safe(text: &str) -> String {
    text.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect()
}

/// How the names of a unit's regions start.
pub fn name_prefix(typed_path: &str) -> String {
    let extension = std::path::Path::new(typed_path).extension().map_or(0, |extension| extension.len() + 1);
    name_safe(&format!("__cere__{}_", &typed_path[..typed_path.len() - extension]))
}

impl Site {
    /// CERE's name for this site when `typed_path` is compiled. Two sites can have the same one.
    pub fn base_name(&self, typed_path: &str) -> String {
        let mut name = name_prefix(typed_path) + &name_safe(&self.place.function);
        if name.len() > LONGEST_NAME {
            name = format!("{}_{:016x}", &name[..LONGEST_NAME - 17], digest(name.as_bytes()));
        }
        format!("{name}_{}", self.name_line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(path: &str, function: &str, line: u32) -> String {
        let place =
            Place { kind: Kind::Loop, file: "/x".into(), function: function.into(), line, column: 1, repeat: 0 };
        Site { place, end_line: line, name_line: line, parent: None, refusal: None }.base_name(path)
    }

    #[test]
    fn names_are_those_of_cere() {
        assert_eq!(name("src/sub-dir/my.file+x.c", "f", 19), "__cere__src_sub_dir_my_file_x_f_19");
        assert_eq!(name("../src/k2.cpp", "_ZN2ns1K3runEi", 5), "__cere_____src_k2__ZN2ns1K3runEi_5");
        assert_eq!(name("/home/me/k.cpp", "_ZN2ns1K3runEi", 5), "__cere___home_me_k__ZN2ns1K3runEi_5");
        assert_eq!(name("fft3d.f", "swarztrauber_", 27), "__cere__fft3d_swarztrauber__27");
    }

    #[test]
    fn a_name_fits_in_a_file_name_and_needs_no_quotes() {
        assert_eq!(name("é \"q\";.c", "f", 1), "__cere_____q___f_1");
        let long = |last: &str| name("a.cpp", &("x".repeat(900) + last), 7);
        assert!(long("a").len() < 210 && long("a") != long("b"));
    }
}
