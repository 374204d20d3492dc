//! Writes the fragment for GNU make.

use super::launcher::MARK_OF_OWN_COMPILER;
use super::shipment::{LAUNCHER_FILE, Shipment};
use crate::stages::signature::SIGNATURE;
use cere_dumps_format::plan::OtherCompiler;
use cere_pipeline::wrapper::arguments::{C_FAMILY_EXTENSIONS, FORTRAN_EXTENSIONS};

/// Nearly every makefile has these variables, and has them last in its commands.
pub const USUAL: Variables = Variables { c: "CFLAGS CXXFLAGS", fortran: "FFLAGS FCFLAGS" };
/// A rule that has none of those still names its compiler by a variable.
pub const WITH_COMPILERS: Variables = Variables { c: "CC CXX CFLAGS CXXFLAGS", fortran: "FC F77 F90 FFLAGS FCFLAGS" };

/// The variables that get the flags of each language.
#[derive(Clone, Copy)]
pub struct Variables {
    c: &'static str,
    fortran: &'static str,
}

/// A rule that compiles and links may end with `LDFLAGS`. So that has the flags of its sources' language, which the common ones must not undo.
fn flags_of_sources() -> String {
    let fortran = FORTRAN_EXTENSIONS.map(|ending| format!("%.{ending} %.{}", ending.to_uppercase())).join(" ");
    let c = C_FAMILY_EXTENSIONS.map(|ending| format!("%.{ending}")).join(" ");
    format!("$(if $(filter {fortran},$^),$(TUNING_FORTRAN),$(if $(filter {c},$^),$(TUNING_C)))")
}

/// Our flags hold no letter that means anything to make or to a shell. Only paths do, and `define` keeps those as they are.
pub fn fragment(shipment: &Shipment, variables: Variables) -> String {
    let mut text = format!("# {SIGNATURE}\n{}", include_str!("start.mk"));
    let mut common = shipment.common.join(" ");
    if shipment.has_profile {
        text += include_str!("profile.mk");
        common += " -fprofile-use=$(TUNING_PROFILE)";
    }
    text += &format!("TUNING_COMMON = {common}\n");
    text += &format!(
        "TUNING_C = {}\nTUNING_FORTRAN = {}\nTUNING_FILE =\n",
        shipment.c.join(" "),
        shipment.fortran.join(" ")
    );

    for (number, (name, flags)) in (1..).zip(&shipment.files) {
        text += &format!("\ndefine TUNING_SOURCE_{number}\n/{name}|\nendef\n");
        text += &format!(
            "TUNING_FILE += $(if $(findstring $(value TUNING_SOURCE_{number}),$(realpath $<)|),{})\n",
            flags.join(" ")
        );
    }

    text += "\n# The flags follow the makefile's own in every rule.\n";
    for (names, of_language) in
        [(variables.c, "$(TUNING_C)"), (variables.fortran, "$(TUNING_FORTRAN)"), ("LDFLAGS", &flags_of_sources())]
    {
        for name in names.split(' ') {
            text += &format!("%: private override {name} += $(TUNING_COMMON) {of_language} $(TUNING_FILE)\n");
        }
    }
    text + &shipment.other_compiler.as_ref().map(other_compiler).unwrap_or_default()
}

/// make can give one rule another compiler only by the name of its target. A name with unusual letters gets no rule, which the
/// check of the shipped files then finds.
fn other_compiler(OtherCompiler { c, cxx, only }: &OtherCompiler) -> String {
    let is_plain = |text: &&str| text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_./+-".contains(letter));
    let [Some(c), Some(cxx)] = [c, cxx].map(|compiler| compiler.to_str().filter(is_plain)) else {
        return String::new();
    };
    if only.is_empty() {
        return format!("\n# Another compiler is faster.\noverride CC = {c}\noverride CXX = {cxx}\n");
    }
    let mut text = "\n# Another compiler is faster for these files, and gets only their own flags.\n".to_owned();
    let launcher = format!(r"'$(subst ','\'',$(TUNING_FOLDER))/{LAUNCHER_FILE}'");
    for stem in only.iter().filter_map(|source| source.file_stem()?.to_str().filter(is_plain)) {
        text += &format!("{stem}.o %/{stem}.o: private override CC = sh {launcher} C cc {MARK_OF_OWN_COMPILER}\n");
    }
    text
}
