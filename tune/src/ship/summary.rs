//! Writes the note that goes with the shipped files.

use super::outcome::Outcome;
use super::shipment::Shipment;
use crate::duel::Duel;
use crate::stages::signature::SIGNATURE;
use cere_pipeline::toolchain::Family;

/// Indents every line, which makes Markdown take it as it is.
fn as_code(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn results(duel: &Duel, tolerance: Option<f64>) -> String {
    match (duel.same_output, tolerance) {
        (None, _) => "The run shows no computed result, so none was compared.".into(),
        (_, None) => {
            "All that it prints and writes is the same, but for what differs between runs of the plain build.".into()
        }
        (_, Some(tolerance)) => {
            format!("All that it prints and writes is the same, with numbers within a relative {tolerance:e}.")
        }
    }
}

pub fn text(outcome: &Outcome, shipment: &Shipment, run_command: &str) -> String {
    let mut text = format!("<!-- {SIGNATURE} -->\n# Tuned flags\n\n");
    let Some(measured) = &outcome.measured else {
        return text + "Nothing was confirmed to beat the build's own flags, so these files add none.\n";
    };
    let runs = [(Some(run_command), Some(measured)), (outcome.check_command.as_deref(), outcome.check.as_ref())];
    for (command, duel) in runs.into_iter().filter_map(|(command, duel)| command.zip(duel)) {
        text +=
            &format!("The speed-up over the build's own flags is {duel}, with this command:\n\n{}\n", as_code(command));
        text += &format!("{}\n\n", results(duel, outcome.tolerance));
    }
    if outcome.may_round_differently {
        text += "These flags change how floating-point numbers are rounded, which another input may show.\n\n";
    } else if shipment.common.iter().any(|flag| flag.starts_with("-march=")) {
        text += "Source that asks for the width of the processor's vectors, as Eigen does, may add its numbers in another order with \
                 `-march`. Another input may show that.\n\n";
    }
    text += "The interval is a 95% one. It holds for this processor and this compiler:\n\n";
    text += &as_code(&format!("{}\n{}", outcome.processor, outcome.compiler));
    if shipment.common.iter().any(|flag| flag == "-march=native") {
        text += "\n`-march=native` means the processor that builds. The program may not run on an older one.\n";
    }

    text += "\n## Building\n\n";
    let (compilers, of_c) =
        if shipment.family == Family::Gnu { ("gcc and gfortran", "gcc") } else { ("clang and flang", "clang") };
    text += &format!("Use {compilers}, and start from a clean build. FOLDER is this folder.\n\n");
    text += &as_code(&format!(
        "make -f Makefile -f FOLDER/tuning.mk CC={of_c}\ncmake -DCMAKE_PROJECT_INCLUDE=FOLDER/tuning.cmake ..."
    ));
    if let Some(other) = &shipment.other_compiler {
        let mut subjects: Vec<_> = other.only.iter().map(|source| source.display().to_string()).collect();
        subjects.extend(other.only.is_empty().then(|| "Every command".into()));
        text += "\nThese files also change the compiler. A source that has one of its own gets only its own flags.\n\n";
        text += &as_code(&format!("{}: {}", subjects.join(", "), other.c.display()));
    }
    if let Some(reason) = &outcome.files_unused {
        text += "\nThese files were not checked, and the figures are of a build with the flags below. Unless you configure with \
                 CMake, add those flags yourself. The reason is:\n\n";
        text += &as_code(reason);
    }
    if shipment.has_patch {
        text +=
            &format!("\nFirst give the tuned loops their pragmas:\n\n{}", as_code("patch -p1 < FOLDER/tuning.patch"));
    }

    let mut common = shipment.common.clone();
    common.extend(shipment.has_profile.then(|| "-fprofile-use=FOLDER/tuning.profdata".into()));
    let groups = [("Every command", &common), ("C and C++", &shipment.c), ("Fortran", &shipment.fortran)];
    let all = groups.into_iter().chain(shipment.files.iter().map(|(name, flags)| (name.as_str(), flags)));
    text += "\n## Flags\n\n";
    for (name, flags) in all.filter(|(_, flags)| !flags.is_empty()) {
        text += &as_code(&format!("{name}: {}", flags.join(" ")));
    }
    if shipment.has_profile && shipment.family == Family::Gnu {
        text += "\ngcc finds each part of the profile by the path of its object, so build in the folder that was tuned. Elsewhere it \
                 warns, and builds without the profile.\n";
    }
    if shipment.has_profile {
        text += "\nA function that you edit may lose its part of the profile. It still builds, and the others keep theirs.\n";
    }
    text
}
