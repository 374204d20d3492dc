//! The names by which a row asks for branch fusion.
//!
//! The pass belongs to a side tool. Tuning knows it as it knows LLVM's own options: by name only.

/// The flag stands alone, or is followed by `=` and a technique.
pub const FLAG: &str = "--branch-fusion";
/// The first technique is the one that the flag alone means.
pub const TECHNIQUES: [&str; 4] = ["hybrid", "seme", "cfm", "none"];
/// This variable names the technique to the plugin inside clang.
pub const TECHNIQUE_VARIABLE: &str = "CERE_FUSION_TECHNIQUE";
/// The pass has this name in `opt`, where the technique follows between `<` and `>`.
pub const PASS: &str = "branch-fusion";

/// Returns the technique that `word` asks for, or `None` if it is not the [`FLAG`].
pub fn technique_of(word: &str) -> Result<Option<&'static str>, String> {
    if word == FLAG {
        return Ok(Some(TECHNIQUES[0]));
    }
    let Some((FLAG, name)) = word.split_once('=') else {
        return Ok(None);
    };
    match TECHNIQUES.into_iter().find(|&known| known == name) {
        Some(technique) => Ok(Some(technique)),
        None => Err(format!("`{name}` is no technique of branch fusion: give hybrid, seme, cfm or none")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_names_a_known_technique_or_means_hybrid() {
        assert_eq!(technique_of("--branch-fusion"), Ok(Some("hybrid")));
        assert_eq!(technique_of("--branch-fusion=cfm"), Ok(Some("cfm")));
        assert_eq!(technique_of("--branch-fusions"), Ok(None));
        assert_eq!(technique_of("-march=cfm"), Ok(None));
        assert!(technique_of("--branch-fusion=all").unwrap_err().contains("`all` is no technique"));
    }
}
