//! Writes the file for CMake.

use super::shipment::Shipment;
use crate::stages::signature::SIGNATURE;
use anyhow::Result;
use std::path::Path;

/// This word precedes the flags of a file that the launcher gives to another compiler.
const MARK_OF_OWN_COMPILER: &str = "--tuning-other-compiler";

/// Quotes a text so that CMake takes it as it is.
fn quoted(text: &str) -> String {
    let mut fence = String::new();
    while format!("{text}]").contains(&format!("]{fence}]")) {
        fence.push('=');
    }
    format!("[{fence}[{text}]{fence}]")
}

/// CMake has chosen its compilers before it reads our file. So each of their commands goes through this script, if any is to change.
pub fn launcher(shipment: &Shipment) -> Result<Option<String>> {
    let Some(other) = &shipment.other_compiler else { return Ok(None) };
    let quote = |word: &str| shlex::try_quote(word).map(String::from);
    let [c, cxx] = [&other.c, &other.cxx].map(|compiler| quote(&compiler.to_string_lossy()));
    let shared =
        shipment.common.iter().chain(&shipment.c).map(|flag| quote(flag)).chain([Ok("-fprofile-use=*".into())]);
    let body = if other.only.is_empty() {
        format!(
            "if [ \"$1\" = CXX ]; then compiler={}; else compiler={}; fi\nshift 2\nexec \"$compiler\" \"$@\"\n",
            cxx?, c?
        )
    } else {
        let shared = shared.collect::<Result<Vec<_>, _>>()?.join(" | ");
        include_str!("launcher.sh")
            .replace("@MARK@", MARK_OF_OWN_COMPILER)
            .replace("@SHARED@", &shared)
            .replace("@COMPILER@", &c?)
    };
    Ok(Some(format!(
        "# {SIGNATURE}\n# CMake calls this with a language, its own compiler and that one's arguments.\n{body}"
    )))
}

pub fn script(shipment: &Shipment) -> String {
    let mut settings = Vec::new();
    for (name, flags) in [("COMMON", &shipment.common), ("C", &shipment.c), ("FORTRAN", &shipment.fortran)] {
        settings.push(format!("set(TUNING_{name} {})", quoted(&flags.join(" "))));
    }
    settings.push(format!("set(TUNING_HAS_PROFILE {})", if shipment.has_profile { "TRUE" } else { "FALSE" }));
    settings
        .push(format!("set(TUNING_HAS_LAUNCHER {})", if shipment.other_compiler.is_some() { "TRUE" } else { "FALSE" }));
    settings.push(format!("set(TUNING_SOURCES {})", shipment.files.len()));
    for (number, (name, flags)) in (1..).zip(&shipment.files) {
        settings.push(format!("set(TUNING_SOURCE_{number} {})", quoted(&format!("/{name}"))));
        let has_own_compiler =
            shipment.other_compiler.as_ref().is_some_and(|other| other.only.contains(Path::new(name)));
        let mark = if has_own_compiler { MARK_OF_OWN_COMPILER } else { "" };
        settings.push(format!("set(TUNING_FLAGS_{number} {})", quoted(format!("{mark} {}", flags.join(" ")).trim())));
    }
    format!("# {SIGNATURE}\n{}", include_str!("tuning.cmake").replacen("@SETTINGS@", &settings.join("\n  "), 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_own_quotes() {
        assert_eq!(quoted("a $b"), "[[a $b]]");
        assert_eq!(quoted("a]"), "[=[a]]=]");
        assert_eq!(quoted("]] ]=]"), "[==[]] ]=]]==]");
    }
}
