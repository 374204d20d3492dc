//! The techniques of branch fusion, under the names that users type.

/// The wrappers' flag. It stands alone, or is followed by `=` and a technique.
pub const FLAG: &str = "--branch-fusion";

/// How the blocks of two sides are paired. The names are those of HyBF, which introduced both techniques.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Technique {
    /// Nothing is fused.
    None,
    /// Control-flow melding pairs regions that have the same shape.
    Cfm,
    /// Single-entry, multiple-exit fusion pairs similar blocks of sides that have any shape.
    Seme,
    /// Both are planned at each fork, and the better one is kept.
    Hybrid,
}

impl Technique {
    pub const ALL: [Self; 4] = [Self::None, Self::Cfm, Self::Seme, Self::Hybrid];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Cfm => "cfm",
            Self::Seme => "seme",
            Self::Hybrid => "hybrid",
        }
    }

    /// Returns the techniques that this one tries at each fork. Of two that do equally well, the first is kept.
    pub fn parts(self) -> &'static [Self] {
        match self {
            Self::None => &[],
            Self::Cfm => &[Self::Cfm],
            Self::Seme => &[Self::Seme],
            Self::Hybrid => &[Self::Cfm, Self::Seme],
        }
    }

    /// Reads a word of a command line. Returns `None` if the word is not the [`FLAG`].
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
        let known = Self::ALL.into_iter().find(|technique| technique.name() == name);
        known.ok_or_else(|| format!("`{name}` is no technique of branch fusion: give hybrid, seme, cfm or none"))
    }
}
