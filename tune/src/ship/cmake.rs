//! Writes the file for CMake.

use super::launcher::MARK_OF_OWN_COMPILER;
use super::shipment::Shipment;
use crate::stages::signature::SIGNATURE;
use std::path::Path;

/// Quotes a text so that CMake takes it as it is.
fn quoted(text: &str) -> String {
    let mut fence = String::new();
    while format!("{text}]").contains(&format!("]{fence}]")) {
        fence.push('=');
    }
    format!("[{fence}[{text}]{fence}]")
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
