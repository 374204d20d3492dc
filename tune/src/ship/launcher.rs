//! Writes the script through which a build's commands reach another compiler.
//!
//! CMake has chosen its compilers before it reads our file, and a makefile may hand one compiler's flags down to any rule.

use super::shipment::Shipment;
use crate::stages::signature::SIGNATURE;
use anyhow::Result;
use std::path::Path;

/// The script gives a command with this word to the other compiler.
pub const MARK_OF_OWN_COMPILER: &str = "--tuning-other-compiler";

/// Returns `None` if the build keeps its compiler.
pub fn script(shipment: &Shipment) -> Result<Option<String>> {
    let Some(other) = &shipment.other_compiler else { return Ok(None) };
    let quote = |word: &str| shlex::try_quote(word).map(String::from);
    let c = quote(&other.c.to_string_lossy())?;
    let body = if other.only.is_empty() {
        let cxx = quote(&other.cxx.to_string_lossy())?;
        format!("if [ \"$1\" = CXX ]; then compiler={cxx}; else compiler={c}; fi\nshift 2\nexec \"$compiler\" \"$@\"\n")
    } else {
        let shared = shipment.common.iter().chain(&shipment.c).map(|flag| quote(flag));
        let shared = shared.chain([Ok("-fprofile-use=*".into())]).collect::<Result<Vec<_>, _>>()?;
        // All files of the other compiler have the same flags.
        let own = shipment.files.iter().filter(|(name, _)| other.only.contains(Path::new(name))).take(1);
        include_str!("launcher.sh")
            .replace("@MARK@", MARK_OF_OWN_COMPILER)
            .replace("@SHARED@", &shared.join(" | "))
            .replace("@OWN@", &shlex::try_join(own.flat_map(|(_, flags)| flags).map(String::as_str))?)
            .replace("@COMPILER@", &c)
    };
    Ok(Some(format!(
        "# {SIGNATURE}\n# Its arguments are a language, the build's own compiler, and that one's arguments.\n{body}"
    )))
}
